//! Files as row sources.

#[cfg(unix)]
mod guard;
mod mapping;
mod npy;
#[cfg(feature = "parquet")]
mod parquet;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::{Block, RowSource};
use crate::files::file_error;
use crate::threads::on_threads;
use crate::{AnyLabel, Error, Precision, Result};

/// What a file format provides. Columns are given by position.
trait Format: Send + Sync {
    fn names(&self) -> Vec<String>;

    fn parts(&self) -> Vec<usize>;

    /// The narrowest type that holds a column, or `None` if it does not hold numbers.
    fn precision(&self, column: usize) -> Option<Precision>;

    fn read(
        &self,
        part: usize,
        columns: &[usize],
        precision: Precision,
        visit: &mut (dyn FnMut(Block<'_>) -> Result<()> + Send),
    ) -> Result<()>;

    /// Shows each cell of a column in one part; `None` for a missing one.
    fn cells(&self, part: usize, column: usize, visit: &mut dyn FnMut(Option<AnyLabel>)) -> Result<()>;
}

/// A memory-mapped `.npy` matrix, a Parquet file, or a folder of Parquet files with the same columns.
///
/// The columns of a `.npy` file are named `column_1`, `column_2`, …. A file that changes while it is open gives an
/// error. On Unix that includes truncation, for which opening a file installs a handler for `SIGBUS`.
pub struct RowFile {
    path: PathBuf,
    format: Box<dyn Format>,
    names: Vec<String>,
    /// The positions of the columns of X.
    selected: Vec<usize>,
}

impl RowFile {
    /// Opens `path`, with every column in X.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mapping = if path.is_dir() { None } else { Some(mapping::Mapping::open(path)?) };
        let format: Box<dyn Format> = match mapping {
            Some(mapping) if mapping.as_ref().starts_with(b"\x93NUMPY") => Box::new(npy::Npy::new(mapping)?),
            #[cfg(feature = "parquet")]
            None => Box::new(parquet::Parquet::folder(path)?),
            #[cfg(feature = "parquet")]
            Some(mapping) if mapping.as_ref().starts_with(b"PAR1") => {
                Box::new(parquet::Parquet::new(vec![mapping])?)
            }
            _ => return Err(file_error(path, "only .npy and Parquet files can be streamed")),
        };
        let names = format.names();
        // pandas stores a frame's index as such a column.
        let selected = (0..names.len()).filter(|&at| !names[at].starts_with("__index_level_")).collect();
        Ok(Self { path: path.into(), format, names, selected })
    }

    /// The names of all columns in the file.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The names of the columns of X.
    pub fn features(&self) -> Vec<String> {
        self.selected.iter().map(|&at| self.names[at].clone()).collect()
    }

    /// The names of the columns of X that do not hold numbers. Reading X fails until they are left out.
    pub fn not_numeric(&self) -> Vec<String> {
        self.selected
            .iter()
            .filter(|&&at| self.format.precision(at).is_none())
            .map(|&at| self.names[at].clone())
            .collect()
    }

    /// Makes X these columns, in this order.
    pub fn select(self, names: &[impl AsRef<str>]) -> Result<Self> {
        Ok(Self { selected: self.positions(names)?, ..self })
    }

    /// Leaves these columns out of X.
    pub fn without(mut self, names: &[impl AsRef<str>]) -> Result<Self> {
        let dropped = self.positions(names)?;
        self.selected.retain(|at| !dropped.contains(at));
        Ok(self)
    }

    fn positions(&self, names: &[impl AsRef<str>]) -> Result<Vec<usize>> {
        let known: HashMap<&str, usize> = self.names.iter().map(String::as_str).zip(0..).collect();
        let find = |name: &str| {
            known.get(name).copied().ok_or_else(|| self.column_error(name, "is not in the file"))
        };
        names.iter().map(|name| find(name.as_ref())).collect()
    }

    fn column_error(&self, name: &str, problem: &str) -> Error {
        file_error(&self.path, format!("column {name:?} {problem}"))
    }

    /// Fills one value per row from a column's cells, with a state for each part.
    fn column<V: Copy + Default + Send, S: Default + Send>(
        &self,
        name: &str,
        what: &str,
        value: impl Fn(&mut S, AnyLabel) -> Option<V> + Sync,
    ) -> Result<(Vec<V>, Vec<S>)> {
        let (column, parts) = (self.positions(&[name])?[0], self.format.parts());
        let mut values = Vec::new();
        let rows: usize = parts.iter().sum();
        values
            .try_reserve_exact(rows)
            .map_err(|_| Error::OutOfMemory { bytes: rows.saturating_mul(size_of::<V>()) })?;
        values.resize(rows, V::default());
        let (mut rest, mut start, mut slots) = (&mut values[..], 0, Vec::new());
        for &len in &parts {
            slots.push((start, rest.split_off_mut(..len).unwrap_or_default()));
            start += len;
        }
        let fill = |(part, (start, out)): (usize, (usize, &mut [V]))| {
            let (mut state, mut row, mut bad) = (S::default(), 0, None);
            self.format.cells(part, column, &mut |cell| {
                match (cell.and_then(|cell| value(&mut state, cell)), out.get_mut(row)) {
                    (Some(value), Some(out)) => *out = value,
                    _ => bad = bad.or(Some(row)),
                }
                row += 1;
            })?;
            match bad.or((row < out.len()).then_some(row)) {
                Some(row) => Err(self.column_error(name, &format!("has no {what} in row {}", start + row))),
                None => Ok(state),
            }
        };
        let states = on_threads(|| {
            slots.into_par_iter().enumerate().map(fill).collect::<Vec<_>>().into_iter().collect()
        })?;
        Ok((values, states))
    }

    /// A column's sorted distinct values, and each row's index among them. Whole numbers become integers.
    pub fn labels(&self, name: &str) -> Result<(Vec<AnyLabel>, Vec<u32>)> {
        let (mut codes, parts) = self.column(name, "label", |seen: &mut BTreeMap<AnyLabel, u32>, cell| {
            let label = match cell {
                AnyLabel::Float(value) if !value.is_finite() => return None,
                AnyLabel::Float(value) if value.fract() == 0.0 && value.abs() < 9e18 => {
                    AnyLabel::Integer(value as i64)
                }
                other => other,
            };
            let next = seen.len() as u32;
            Some(*seen.entry(label).or_insert(next))
        })?;
        let mut classes: Vec<AnyLabel> = parts.iter().flat_map(BTreeMap::keys).cloned().collect();
        classes.sort_unstable();
        classes.dedup();
        let mut rest = codes.iter_mut();
        for (seen, rows) in parts.iter().zip(self.format.parts()) {
            let mut numbers = vec![0; seen.len()];
            seen.iter().for_each(|(label, &code)| {
                numbers[code as usize] = classes.partition_point(|c| c < label) as u32
            });
            rest.by_ref().take(rows).for_each(|code| *code = numbers[*code as usize]);
        }
        Ok((classes, codes))
    }

    /// A column of one [part](RowSource::parts) as text, such as identifiers; `None` for a missing value.
    pub fn text(&self, name: &str, part: usize) -> Result<Vec<Option<String>>> {
        let (column, parts, mut cells) = (self.positions(&[name])?[0], self.format.parts().len(), Vec::new());
        if part >= parts {
            return Err(Error::parameter("part", part, format!("the file has {parts} parts")));
        }
        self.format.cells(part, column, &mut |cell| cells.push(cell.map(|cell| cell.to_string())))?;
        Ok(cells)
    }

    /// A column of numbers, such as sample weights.
    pub fn numbers(&self, name: &str) -> Result<Vec<f64>> {
        let number = |(): &mut (), cell| match cell {
            AnyLabel::Integer(value) => Some(value as f64),
            AnyLabel::Float(value) if value.is_finite() => Some(value),
            _ => None,
        };
        Ok(self.column(name, "number", number)?.0)
    }
}

impl RowSource for RowFile {
    fn columns(&self) -> usize {
        self.selected.len()
    }

    fn precision(&self) -> Precision {
        self.selected.iter().filter_map(|&at| self.format.precision(at)).max().unwrap_or(Precision::Single)
    }

    fn parts(&self) -> Vec<usize> {
        self.format.parts()
    }

    fn read(&self, part: usize, visit: &mut (dyn FnMut(Block<'_>) -> Result<()> + Send)) -> Result<()> {
        match self.not_numeric().first() {
            Some(name) => Err(self.column_error(name, "does not hold numbers; leave it out")),
            None => self.format.read(part, &self.selected, self.precision(), visit),
        }
    }
}
