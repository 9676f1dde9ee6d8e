//! A table: its columns, and where its rows are.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ndarray::{Array2, ArrayView1, Axis, s};
use rayon::prelude::*;

use super::cell::{MISSING, Notation, Words, is_gap, is_missing, loose, tidy};
use super::roles::is_index_name;
use super::stored::{Convert, Stored};
use crate::error::{Error, Result, expect_count};
use crate::parts::steps;
use crate::real::{Precision, zeros};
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
    /// Typed dates or times, which can be labels or identifiers.
    Date,
    /// Raw bytes, or lists other than of equally many numbers, whose values are not read.
    Unsupported,
}

/// The values of one column for [`Table::from_columns`].
#[derive(Clone, Debug)]
pub enum Cells<'a> {
    /// NaN is missing.
    Numbers(ArrayView1<'a, f64>),
    /// Integers, which keep every digit as identifiers or labels.
    Integers(ArrayView1<'a, i64>),
    /// `None` and empty text are missing.
    Text(Vec<Option<&'a str>>),
}

#[derive(Clone, Debug)]
pub(super) struct Column {
    pub name: String,
    pub kind: Kind,
    pub notation: Notation,
    /// The narrowest type that holds it, if a binary format stores it as numbers or booleans.
    pub precision: Option<Precision>,
    /// Whether it holds the index or the row names of the frame that was saved.
    pub is_index: bool,
}

impl Column {
    pub fn new(name: String, kind: Kind) -> Self {
        Self { name, kind, notation: Notation::default(), precision: None, is_index: false }
    }

    /// A word as a number, NaN for a mark of a missing one, and `None` for a stray word.
    pub fn value(&self, word: &str) -> Option<f64> {
        match self.kind {
            Kind::Text if self.precision.is_some() => Some(f64::from(word == "True")),
            _ if is_gap(word) || is_missing(word) => Some(MISSING),
            _ => self.notation.parse(word),
        }
    }

    pub fn error(&self, problem: impl ToString) -> Error {
        Error::Column { column: self.name.clone(), problem: problem.to_string() }
    }

    pub fn expect_values(&self) -> Result<()> {
        if self.kind == Kind::Unsupported {
            Err(self.error("holds neither numbers nor text"))
        } else {
            Ok(())
        }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Rows {
    /// Row-major cells, and each column's words.
    Held {
        cells: Array2<f64>,
        words: Vec<Vec<String>>,
    },
    Stored(Arc<Stored>),
}

/// Named columns of numbers or text. Rows count from 0, without header and blank lines.
///
/// Text files take eight bytes a cell. Binary formats stay as they are stored, and are decoded where they are used.
#[derive(Clone, Debug)]
pub struct Table {
    pub(super) columns: Vec<Column>,
    pub(super) rows: Rows,
    /// Where each part starts, and then the number of rows.
    pub(super) starts: Vec<usize>,
    /// A row and its line in the file, wherever it is not on the line after the previous row's.
    pub(super) lines: Vec<(usize, usize)>,
    pub(super) notes: Vec<String>,
}

impl Table {
    pub(super) fn new(mut columns: Vec<Column>, rows: Rows) -> Self {
        let (mut taken, mut repeats) = (HashSet::new(), HashMap::new());
        for (at, column) in columns.iter_mut().enumerate() {
            let given = tidy(&column.name);
            let name = if given.is_empty() { format!("Unnamed: {at}") } else { given.into_owned() };
            column.is_index |= is_index_name(&name);
            column.name = name.clone();
            while !taken.insert(column.name.clone()) {
                column.name =
                    format!("{name}.{}", repeats.entry(name.clone()).and_modify(|n| *n += 1).or_insert(1));
            }
        }
        let parts = match &rows {
            Rows::Held { cells, .. } => vec![cells.nrows()],
            Rows::Stored(stored) => stored.parts(),
        };
        let mut starts = vec![0];
        parts.into_iter().for_each(|rows| starts.push(starts[starts.len() - 1] + rows));
        Self { columns, rows, starts, lines: Vec::new(), notes: Vec::new() }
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
        let mut cells = zeros::<f64>(rows, columns.len())?;
        let strips: Vec<_> = cells.axis_chunks_iter_mut(Axis(1), STRIP).zip(given.chunks(STRIP)).collect();
        let words = strips.into_par_iter().flat_map_iter(|(mut cells, given)| {
            let mut words: Vec<Words> = given.iter().map(|_| Words::default()).collect();
            for rows in steps(0..rows, 2048) {
                for (j, words) in words.iter_mut().enumerate() {
                    for (cell, row) in cells.slice_mut(s![rows.clone(), j]).into_iter().zip(rows.clone()) {
                        *cell = match &given[j] {
                            Cells::Numbers(values) => words.number(values[row]),
                            Cells::Integers(values) => words.integer(values[row].into()),
                            Cells::Text(values) => words.cell(&tidy(values[row].unwrap_or_default())),
                        };
                    }
                }
            }
            words.into_iter().map(Words::into_list)
        });
        let words = on_threads(|| Ok(words.collect()))?;
        Ok(Self::new(columns, Rows::Held { cells, words }))
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.starts[self.starts.len() - 1]
    }

    pub(crate) fn parts(&self) -> Vec<usize> {
        self.starts.array_windows().map(|[start, end]| end - start).collect()
    }

    pub(crate) fn stored(&self) -> Option<&Stored> {
        if let Rows::Stored(stored) = &self.rows { Some(stored) } else { None }
    }

    /// Each column's name and kind. A nameless column is `Unnamed: 3`, and a repeated name gains `.1`, `.2`, ….
    pub fn columns(&self) -> impl ExactSizeIterator<Item = (&str, Kind)> {
        self.columns.iter().map(|column| (&column.name[..], column.kind))
    }

    /// Whether the column at this position holds the index or the row names of the frame that was saved.
    pub fn is_index(&self, at: usize) -> bool {
        self.columns.get(at).is_some_and(|column| column.is_index)
    }

    pub(crate) fn precision(&self, at: usize) -> Option<Precision> {
        self.columns[at].precision
    }

    pub(crate) fn precision_of(&self, columns: &[usize]) -> Precision {
        columns
            .iter()
            .map(|&at| self.precision(at).unwrap_or(Precision::Double))
            .max()
            .unwrap_or(Precision::Single)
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

    pub(super) fn finder(&self) -> Finder<'_> {
        Finder::new(self.columns().map(|(name, _)| name))
    }

    /// The index of the column of this name, or of the only one that differs just in case, spaces or underscores.
    pub fn position(&self, name: &str) -> Result<usize> {
        self.finder().find(name).ok_or_else(|| self.lacks(name))
    }

    /// The same for several names. That of a list or a tensor stands for `name[0]`, `name[1]`, ….
    pub fn positions(&self, names: &[impl AsRef<str>]) -> Result<Vec<usize>> {
        let (finder, mut found) = (self.finder(), Vec::new());
        for name in names.iter().map(AsRef::as_ref) {
            let before = found.len();
            match finder.find(name) {
                Some(at) => found.push(at),
                None => found.extend((0..).map_while(|j| finder.find(&format!("{name}[{j}]")))),
            }
            if found.len() == before {
                return Err(self.lacks(name));
            }
        }
        Ok(found)
    }

    pub(super) fn lacks(&self, name: &str) -> Error {
        let mut names: Vec<String> = self.columns().take(40).map(|(name, _)| format!("{name:?}")).collect();
        names.extend((self.columns.len() > names.len()).then(|| "…".into()));
        let problem = format!("is not in the table, whose columns are {}", names.join(", "));
        Error::Column { column: name.into(), problem }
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

    pub fn find_exactly(&self, name: &str) -> Option<usize> {
        self.exact.get(&*tidy(name)).copied()
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.find_exactly(name).or_else(|| *self.loose.get(&loose(name))?)
    }
}
