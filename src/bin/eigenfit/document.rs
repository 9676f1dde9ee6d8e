//! Results as headings, sentences, tables and plots, shown on the terminal or as one HTML page.
//!
//! Everything in a document is plain text until it is shown, so escaping happens here alone.

use eigenfit::plot::Plot;

use crate::Outcome;
use crate::console::printable;

/// With more features than this, a table of them all is left to `--json`.
pub const MOST_TABLED: usize = 10_000;

/// A page with more rows in one table would be too slow to open.
const MOST_ROWS: usize = 2000;

/// A table whose first columns hold text, and the others numbers.
pub struct Grid {
    /// The header comes first.
    rows: Vec<Vec<String>>,
    text_columns: usize,
    marked: Option<usize>,
    omitted: usize,
}

impl Grid {
    pub fn new(header: impl IntoIterator<Item = impl ToString>) -> Self {
        let rows = vec![header.into_iter().map(|name| name.to_string()).collect()];
        Self { rows, text_columns: 1, marked: None, omitted: 0 }
    }

    pub fn text_columns(self, text_columns: usize) -> Self {
        Self { text_columns, ..self }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        if self.rows.len() > MOST_ROWS {
            self.omitted += 1;
        } else {
            self.rows.push(cells.into_iter().collect());
        }
    }

    /// Marks the latest row as the chosen one.
    pub fn mark(&mut self) {
        self.marked = (self.omitted == 0).then(|| self.rows.len() - 1);
    }

    fn footnote(&self) -> Option<String> {
        (self.omitted > 0).then(|| format!("{} more rows are in the output of --json.", self.omitted))
    }

    fn terminal(&self) -> String {
        let rows: Vec<Vec<String>> =
            self.rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(60);
        let (widths, mut text) = ((0..rows[0].len()).map(width).collect::<Vec<_>>(), String::new());
        for (index, row) in rows.iter().enumerate() {
            let pad = |(column, (cell, &width)): (usize, (&String, &usize))| match column < self.text_columns
            {
                true => format!("  {cell:<width$}"),
                false => format!("  {cell:>width$}"),
            };
            text += row.iter().zip(&widths).enumerate().map(pad).collect::<String>().trim_end();
            text += if self.marked == Some(index) { "  <- chosen\n" } else { "\n" };
        }
        text + &self.footnote().map_or(String::new(), |note| format!("  {note}\n"))
    }

    fn html(&self) -> String {
        let mut html = String::from("<div class=\"scroll\"><table>\n");
        for (index, row) in self.rows.iter().enumerate() {
            let chosen = self.marked == Some(index);
            html += if chosen { "<tr class=\"chosen\">" } else { "<tr>" };
            for (column, cell) in row.iter().enumerate() {
                let tag = if index == 0 { "th" } else { "td" };
                let class = if column < self.text_columns { " class=\"text\"" } else { "" };
                let mark = if chosen && column == 0 { " (chosen)" } else { "" };
                html += &format!("<{tag}{class}>{}{mark}</{tag}>", escape(cell));
            }
            html += "</tr>\n";
        }
        html + "</table></div>\n" + &self.footnote().map_or(String::new(), |note| format!("<p>{note}</p>\n"))
    }
}

enum Block {
    Heading(String),
    Text(String),
    Note(String),
    Table(Grid),
    /// A folded table, on the page only.
    Details(String, Grid),
    /// On the page only.
    Plot(Box<Plot>),
}

#[derive(Default)]
pub struct Document(Vec<Block>);

fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// Four decimals, or four significant digits where those would be too few or too many.
pub fn figure(value: f64) -> String {
    if value == 0.0 || (1e-3..1e7).contains(&value.abs()) {
        format!("{:.4}", value + 0.0)
    } else {
        format!("{value:.3e}")
    }
}

impl Document {
    pub fn heading(&mut self, text: impl Into<String>) {
        self.0.push(Block::Heading(text.into()));
    }

    pub fn text(&mut self, text: impl Into<String>) {
        self.0.push(Block::Text(text.into()));
    }

    pub fn notes(&mut self, notes: &[String]) {
        if !notes.is_empty() {
            self.heading("Notes");
            self.0.extend(notes.iter().cloned().map(Block::Note));
        }
    }

    pub fn table(&mut self, grid: Grid) {
        self.0.push(Block::Table(grid));
    }

    pub fn details(&mut self, title: impl Into<String>, grid: Grid) {
        self.0.push(Block::Details(title.into(), grid));
    }

    pub fn plot(&mut self, plot: Plot) {
        self.0.push(Block::Plot(Box::new(plot)));
    }

    pub fn terminal(&self) -> String {
        let show = |block: &Block| match block {
            Block::Heading(text) => format!("\n{}\n", printable(text)),
            Block::Text(text) => format!("  {}\n", printable(text)),
            Block::Note(text) => format!("  - {}\n", printable(text)),
            Block::Table(grid) => format!("\n{}", grid.terminal()),
            Block::Details(..) | Block::Plot(_) => String::new(),
        };
        self.0.iter().map(show).collect::<String>().trim_start().into()
    }

    /// A page that loads nothing and runs nothing.
    pub fn html(&self, title: &str) -> Outcome<String> {
        let mut body = String::new();
        for block in &self.0 {
            body += &match block {
                Block::Heading(text) => format!("<h2>{}</h2>\n", escape(text)),
                Block::Text(text) => format!("<p>{}</p>\n", escape(text)),
                Block::Note(text) => format!("<p class=\"note\">{}</p>\n", escape(text)),
                Block::Table(grid) => grid.html(),
                Block::Details(title, grid) => {
                    format!("<details><summary>{}</summary>\n{}</details>\n", escape(title), grid.html())
                }
                Block::Plot(plot) => format!("<figure>{}</figure>\n", plot.svg()?),
            };
        }
        let (title, version) = (escape(title), env!("CARGO_PKG_VERSION"));
        Ok(format!(include_str!("report.html"), title = title, body = body, version = version))
    }
}
