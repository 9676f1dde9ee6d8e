//! A table in memory.

use std::collections::{HashMap, HashSet};

use ndarray::{Array2, ArrayView1, Axis, s};
use rayon::prelude::*;

use super::cell::{MISSING, Notation, Words, is_gap, loose, parse_with, tidy, word_of};
use crate::error::{Error, Result, expect_count};
use crate::real::zeros;
use crate::threads::on_threads;

/// Neighbouring columns that one thread fills: a cache line of each row.
pub(super) const STRIP: usize = 8;

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Numbers, or nothing at all.
    Number,
    /// Text.
    Text,
    /// Typed dates or times, whose values are not read.
    Date,
    /// Lists, structures or raw bytes, whose values are not read.
    Unsupported,
}

/// The values of one column for [`Table::from_columns`].
#[derive(Clone, Debug)]
pub enum Cells<'a> {
    /// NaN is missing.
    Numbers(ArrayView1<'a, f64>),
    /// Integers, which keep every digit as identifiers or labels.
    Integers(ArrayView1<'a, i64>),
    /// `None` is missing, and so are the marks that are missing in a file.
    Text(Vec<Option<&'a str>>),
}

#[derive(Clone, Debug)]
pub(super) struct Column {
    pub name: String,
    pub kind: Kind,
    /// What its word cells stand for.
    pub words: Vec<String>,
    pub notation: Notation,
}

impl Column {
    pub fn new(name: String, kind: Kind) -> Self {
        Self { name, kind, words: Vec::new(), notation: Notation::default() }
    }

    /// A word as a number, NaN for a mark of a missing one, and `None` for a stray word.
    fn value(&self, word: &str) -> Option<f64> {
        if is_gap(word) { Some(MISSING) } else { self.notation.parse(word) }
    }

    pub fn error(&self, problem: impl ToString) -> Error {
        Error::Column { column: self.name.clone(), problem: problem.to_string() }
    }

    pub fn expect_values(&self) -> Result<()> {
        match self.kind {
            Kind::Number | Kind::Text => Ok(()),
            Kind::Date | Kind::Unsupported => Err(self.error("holds neither numbers nor text")),
        }
    }
}

/// Named columns of numbers or text, at eight bytes a cell. Rows count from 0, without header and blank lines.
#[derive(Clone, Debug)]
pub struct Table {
    pub(super) columns: Vec<Column>,
    /// Row-major.
    pub(super) cells: Array2<f64>,
    /// A row and its line in the file, wherever it is not on the line after the previous row's.
    pub(super) lines: Vec<(usize, usize)>,
    pub(super) notes: Vec<String>,
}

impl Table {
    pub(super) fn new(mut columns: Vec<Column>, cells: Array2<f64>) -> Self {
        let (mut taken, mut repeats) = (HashSet::new(), HashMap::new());
        for (at, column) in columns.iter_mut().enumerate() {
            let given = tidy(&column.name);
            let name = if given.is_empty() { format!("Unnamed: {at}") } else { given.into_owned() };
            column.name = name.clone();
            while !taken.insert(column.name.clone()) {
                column.name =
                    format!("{name}.{}", repeats.entry(name.clone()).and_modify(|n| *n += 1).or_insert(1));
            }
        }
        Self { columns, cells, lines: Vec::new(), notes: Vec::new() }
    }

    /// From named columns of equal length.
    pub fn from_columns<'a>(
        columns: impl IntoIterator<Item = (impl Into<String>, Cells<'a>)>,
    ) -> Result<Self> {
        let (names, given): (Vec<String>, Vec<_>) =
            columns.into_iter().map(|(name, c)| (name.into(), c)).unzip();
        let shape = |cells: &Cells<'_>| match cells {
            Cells::Numbers(values) => (values.len(), Kind::Number),
            Cells::Integers(values) => (values.len(), Kind::Number),
            Cells::Text(values) => (values.len(), Kind::Text),
        };
        let rows = shape(given.first().ok_or_else(|| Error::shape("number of columns", "at least 1", 0))?).0;
        let mut columns = Vec::new();
        for (name, (len, kind)) in names.into_iter().zip(given.iter().map(shape)) {
            expect_count(&format!("rows of column {name:?}"), rows, len)?;
            columns.push(Column::new(name, kind));
        }
        let source = |at: usize| {
            let (cells, mut rows) = (&given[at], 0..);
            Ok(move |count: usize, words: &mut Words, out: &mut Vec<f64>| {
                out.extend(rows.by_ref().take(count).map(|row| match cells {
                    Cells::Numbers(values) => words.number(values[row]),
                    Cells::Integers(values) => words.integer(values[row].into()),
                    Cells::Text(values) => words.cell(&tidy(values[row].unwrap_or_default())),
                }));
                Ok(())
            })
        };
        on_threads(|| Self::gather(columns, rows, source))
    }

    /// Builds a table from a source for each column, which appends its next so many cells to a list.
    pub(super) fn gather<S: FnMut(usize, &mut Words, &mut Vec<f64>) -> Result<()>>(
        mut columns: Vec<Column>,
        rows: usize,
        source: impl Fn(usize) -> Result<S> + Sync,
    ) -> Result<Self> {
        const BATCH: usize = 2048;
        let mut cells = zeros::<f64>(rows, columns.len())?;
        let strips: Vec<_> =
            cells.axis_chunks_iter_mut(Axis(1), STRIP).zip(columns.chunks_mut(STRIP)).collect();
        let filled = strips.into_par_iter().enumerate().map(|(strip, (mut cells, columns))| {
            let open = |j: usize| Ok((source(strip * STRIP + j)?, Words::default()));
            let (mut sources, mut next) =
                ((0..columns.len()).map(open).collect::<Result<Vec<_>>>()?, Vec::new());
            for mut batch in cells.axis_chunks_iter_mut(Axis(0), BATCH) {
                for (mut column, (source, words)) in batch.columns_mut().into_iter().zip(&mut sources) {
                    next.clear();
                    source(column.len(), words, &mut next)?;
                    expect_count("cells of a column", column.len(), next.len())?;
                    column.assign(&ArrayView1::from(&next));
                }
            }
            columns.iter_mut().zip(sources).for_each(|(column, (_, words))| column.words = words.into_list());
            Ok(())
        });
        filled.collect::<Vec<Result<()>>>().into_iter().collect::<Result<()>>()?;
        Ok(Self::new(columns, cells))
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.cells.nrows()
    }

    /// Each column's name and kind. A nameless column is `Unnamed: 3`, and a repeated name gains `.1`, `.2`, ….
    pub fn columns(&self) -> impl ExactSizeIterator<Item = (&str, Kind)> {
        self.columns.iter().map(|column| (&column.name[..], column.kind))
    }

    /// What the reader decided that a user may want to know, such as lines skipped above the header.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Where a row came from, for messages: `line 12` of a text file, or else `row 10`.
    pub fn place(&self, row: usize) -> String {
        match self.lines[..self.lines.partition_point(|&(first, _)| first <= row)].last() {
            Some((first, line)) => format!("line {}", line + row - first),
            None => format!("row {row}"),
        }
    }

    /// The index of the column of this name, or of the only one that differs just in case, spaces or underscores.
    pub fn position(&self, name: &str) -> Result<usize> {
        Finder::new(self.columns().map(|(name, _)| name)).find(name).ok_or_else(|| self.lacks(name))
    }

    pub(super) fn lacks(&self, name: &str) -> Error {
        let mut names: Vec<String> = self.columns().take(40).map(|(name, _)| format!("{name:?}")).collect();
        names.extend((self.columns.len() > names.len()).then(|| "…".into()));
        let problem = format!("is not in the table, whose columns are {}", names.join(", "));
        Error::Column { column: name.into(), problem }
    }

    /// The value of each word of a column that is used as numbers, or an error at its first stray word.
    pub(super) fn word_values(&self, at: usize) -> Result<Vec<f64>> {
        let column = &self.columns[at];
        column.expect_values()?;
        let values: Vec<Option<f64>> = column.words.par_iter().map(|word| column.value(word)).collect();
        if values.contains(&None) {
            let stray =
                |(row, &cell): (usize, &f64)| Some(row).zip(word_of(cell).filter(|&w| values[w].is_none()));
            if let Some((row, word)) = self.cells.column(at).iter().enumerate().find_map(stray) {
                let (word, place) = (&column.words[word], self.place(row));
                let advice = match parse_with(word, true).and(parse_with(word, false)) {
                    Some(_) => "which has two readings; say which decimal mark the file uses (--decimal)",
                    None => {
                        "which is not a finite number; correct it, leave it empty, or read the column as text"
                    }
                };
                let word: String = word.chars().take(60).collect();
                return Err(column.error(format!("holds numbers, but {place} has {word:?}, {advice}")));
            }
        }
        Ok(values.into_iter().map(|value| value.unwrap_or(MISSING)).collect())
    }

    /// A column that was blank where its kind was guessed, and then held no number, is text.
    pub(super) fn settle_kinds(&mut self) {
        for (column, cells) in self.columns.iter_mut().zip(self.cells.columns()) {
            let numeric = |word: &String| parse_with(word, true).or(parse_with(word, false)).is_some();
            if column.kind == Kind::Number
                && !column.words.is_empty()
                && !column.words.iter().any(numeric)
                && cells.iter().all(|cell| cell.is_nan())
            {
                column.kind = Kind::Text;
            }
        }
    }

    /// Drops a last row that adds up the others, as spreadsheets append: two of its first four numbers must do so.
    pub(super) fn drop_totals(&mut self) {
        let Some(last) = self.rows().checked_sub(1) else { return };
        let adds_up = |column: ArrayView1<'_, f64>| {
            let terms = column.iter().take(last).filter(|value| !value.is_nan() && **value != 0.0);
            let (sum, count) = terms.fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
            // Few terms can add up by chance, and a total may be rounded.
            count >= 5 && (sum - column[last]).abs() <= 1e-4 * sum.abs()
        };
        let numbers = self.cells.columns().into_iter().filter(|column| column[last].is_normal());
        let numbers: Vec<_> = numbers.take(4).collect();
        if numbers.into_par_iter().filter(|&column| adds_up(column)).count() >= 2 {
            self.notes.push(format!("skipped {}, which holds the totals of the columns", self.place(last)));
            self.cells.slice_collapse(s![..last, ..]);
        }
    }

    pub(super) fn check_rows(&self, rows: &[usize]) -> Result<()> {
        match rows.iter().find(|&&row| row >= self.rows()) {
            Some(row) => Err(Error::parameter("row", row, format!("the table has {} rows", self.rows()))),
            None => Ok(()),
        }
    }
}

/// Looks names up exactly, or else loosely where only one fits.
pub(super) struct Finder<'a> {
    exact: HashMap<&'a str, usize>,
    loose: HashMap<String, Option<usize>>,
}

impl<'a> Finder<'a> {
    pub fn new(names: impl IntoIterator<Item = &'a str>) -> Self {
        let mut finder = Self { exact: HashMap::new(), loose: HashMap::new() };
        for (at, name) in names.into_iter().enumerate() {
            finder.exact.entry(name).or_insert(at);
            finder.loose.entry(loose(name)).and_modify(|only| *only = None).or_insert(Some(at));
        }
        finder
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.exact.get(&*tidy(name)).copied().or_else(|| *self.loose.get(&loose(name))?)
    }
}
