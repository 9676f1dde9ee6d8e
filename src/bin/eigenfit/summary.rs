//! The data as it was understood.

use std::path::Path;

use eigenfit::table::{Encoding, FittedEncoder, Reason};
use serde::Serialize;

use crate::console::{counted, listed};
use crate::document::{Document, Grid};
use crate::input::Input;
use crate::outputs::is_standard;

/// A column that gives features.
#[derive(Serialize)]
struct Used {
    column: String,
    /// Empty for numbers.
    categories: Vec<String>,
    /// Among the rows that were learned from.
    missing: usize,
    fill: Option<f64>,
}

#[derive(Serialize)]
struct LeftOut {
    column: String,
    reason: String,
}

#[derive(Serialize)]
pub struct Summary {
    pub file: String,
    pub rows: usize,
    streamed: bool,
    columns: Vec<Used>,
    left_out: Vec<LeftOut>,
    pub features: Vec<String>,
    /// What a user should know before trusting the results.
    pub notes: Vec<String>,
}

impl Summary {
    pub fn new(path: &Path, input: &Input) -> Self {
        Self {
            file: if is_standard(path) { "standard input".into() } else { path.display().to_string() },
            rows: input.table.rows(),
            streamed: input.is_streamed,
            columns: Vec::new(),
            left_out: Vec::new(),
            features: Vec::new(),
            notes: input.table.notes().to_vec(),
        }
    }

    pub fn leave_out(&mut self, column: &str, reason: impl ToString) {
        self.left_out.push(LeftOut { column: column.into(), reason: reason.to_string() });
    }

    /// The first column that was left out as an identifier.
    pub fn identifier(&self) -> Option<&String> {
        let reason = Reason::Identifier.to_string();
        self.left_out.iter().find(|out| out.reason == reason).map(|out| &out.column)
    }

    pub fn describe(&mut self, encoder: &FittedEncoder, max_categories: usize) {
        self.features = encoder.feature_names();
        encoder.left_out().iter().for_each(|out| self.leave_out(&out.column, out.reason));
        for source in encoder.sources() {
            let (categories, fill) = match &source.encoding {
                Encoding::Number { fill } => (Vec::new(), Some(*fill)),
                Encoding::OneHot { categories, .. } => (categories.clone(), None),
            };
            if categories.len() == max_categories {
                self.notes.push(format!(
                    "column {:?} reached --max-categories {max_categories}; any rarer ones have no feature",
                    source.column
                ));
            }
            self.columns.push(Used {
                column: source.column.clone(),
                categories,
                missing: source.missing_rows,
                fill,
            });
        }
    }

    fn names(&self, keep: impl Fn(&Used) -> bool) -> Option<String> {
        let mut names = self.columns.iter().filter(|used| keep(used)).map(|used| &used.column).peekable();
        names.peek().is_some().then(|| listed(names))
    }

    pub fn show(&self, document: &mut Document) {
        document.heading("Data");
        document.text(format!(
            "{}: {}{}; {} from {}.",
            self.file,
            counted(self.rows, "row"),
            if self.streamed { ", streamed" } else { "" },
            counted(self.features.len(), "feature"),
            if self.columns.is_empty() {
                "a sparse matrix".into()
            } else {
                counted(self.columns.len(), "column")
            },
        ));
        let mut reasons: Vec<&String> = Vec::new();
        for reason in self.left_out.iter().map(|out| &out.reason) {
            if !reasons.contains(&reason) {
                reasons.push(reason);
                let columns = self.left_out.iter().filter(|out| out.reason == *reason).map(|out| &out.column);
                document.text(format!("Left out ({reason}): {}.", listed(columns)));
            }
        }
        if let Some(names) = self.names(|used| !used.categories.is_empty()) {
            document.text(format!("One feature for each category: {names}."));
        }
        if let Some(names) = self.names(|used| used.missing > 0 && used.fill.is_some()) {
            document.text(format!("Missing values filled with the mean: {names}."));
        }
        let mut grid = Grid::new(["column", "read as", "missing"]).text_columns(2);
        for Used { column, categories, missing, .. } in &self.columns {
            let kind = if categories.is_empty() {
                "numbers".into()
            } else {
                format!("categories {}", listed(categories))
            };
            grid.row([column.clone(), kind, missing.to_string()]);
        }
        for LeftOut { column, reason } in &self.left_out {
            grid.row([column.clone(), format!("left out: {reason}"), String::new()]);
        }
        if !self.columns.is_empty() {
            document.details("Every column", grid);
        }
    }
}
