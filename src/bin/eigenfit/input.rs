//! A table, in memory or left in its file, and the features made from it.

use std::collections::HashSet;
use std::path::Path;

use eigenfit::Error;
use eigenfit::source::{RowFile, RowSource, Streamed};
use eigenfit::table::{
    Encoder, FittedEncoder, Kind, Labels, ReadOptions, Reason, Table, suggests_identifier,
};

use crate::Outcome;
use crate::console::listed;
use crate::matrix::Matrix;
use crate::options::{Columns, Reading, usage};
use crate::outputs::is_standard;
use crate::sheet::Carried;
use crate::summary::Summary;

pub enum Input {
    Table(Table),
    File(RowFile),
}

/// Which columns give features, and how.
pub struct Features {
    /// Only a table in memory has one.
    pub encoder: Option<FittedEncoder>,
    pub summary: Summary,
}

impl Input {
    pub fn open(path: &Path, reading: &Reading, options: &ReadOptions) -> Outcome<Self> {
        if reading.stream && is_standard(path) {
            return usage("--stream reads a file many times, so it cannot take standard input");
        }
        if reading.stream || path.is_dir() {
            return Ok(Self::File(RowFile::open(path)?));
        }
        let input = Self::Table(Table::read(path, options).map_err(|error| match error {
            Error::Parameter { .. } => Box::new(crate::options::Usage(error.to_string())) as _,
            other => Box::<dyn std::error::Error + Send + Sync>::from(other),
        })?);
        input.find_all(&reading.text)?;
        Ok(input)
    }

    pub fn rows(&self) -> usize {
        match self {
            Self::Table(table) => table.rows(),
            Self::File(file) => file.parts().iter().sum(),
        }
    }

    pub fn names(&self) -> Vec<String> {
        match self {
            Self::Table(table) => table.columns().map(|(name, _)| name.into()).collect(),
            Self::File(file) => file.names().to_vec(),
        }
    }

    /// The columns that do not hold numbers.
    pub fn not_numeric(&self) -> Vec<String> {
        match self {
            Self::Table(table) => table
                .columns()
                .filter(|(_, kind)| *kind != Kind::Number)
                .map(|(name, _)| name.into())
                .collect(),
            Self::File(file) => file.not_numeric(),
        }
    }

    /// The column's own spelling of `name`.
    pub fn find(&self, name: &str) -> Outcome<String> {
        match self {
            Self::Table(table) => Ok(table.columns().nth(table.position(name)?).map_or(name, |c| c.0).into()),
            Self::File(file) if file.names().iter().any(|known| known == name) => Ok(name.into()),
            Self::File(file) => {
                Err(format!("column {name:?} is not in the file, whose columns are {}", listed(file.names()))
                    .into())
            }
        }
    }

    /// The same for lists with commas. A name may itself hold a comma.
    pub fn find_all(&self, lists: &[String]) -> Outcome<Vec<String>> {
        let mut found = Vec::new();
        for list in lists {
            match self.find(list) {
                Ok(name) => found.push(name),
                Err(_) => list
                    .split(',')
                    .try_for_each(|name| self.find(name.trim()).map(|name| found.push(name)))?,
            }
        }
        Ok(found)
    }

    /// Where a row is, for messages.
    pub fn place(&self, row: usize) -> String {
        match self {
            Self::Table(table) => table.place(row),
            Self::File(_) => format!("row {row}"),
        }
    }

    pub fn notes(&self) -> Vec<String> {
        match self {
            Self::Table(table) => table.notes().to_vec(),
            Self::File(_) => Vec::new(),
        }
    }

    pub fn labels(&self, name: &str) -> Outcome<Labels> {
        match self {
            Self::Table(table) => Ok(table.labels(name)?),
            Self::File(file) => {
                let (classes, codes) = file.labels(name)?;
                let classes = classes.iter().map(ToString::to_string).collect();
                Ok(Labels { classes, rows: (0..codes.len()).collect(), codes, missing: 0 })
            }
        }
    }

    /// A column that must have a number in every row that is `needed`.
    pub fn numbers(&self, name: &str, needed: impl Fn(usize) -> bool) -> Outcome<Vec<f64>> {
        let values = match self {
            Self::Table(table) => table.numbers(name)?,
            Self::File(file) => file.numbers(name)?,
        };
        match (0..values.len()).find(|&row| values[row].is_nan() && needed(row)) {
            Some(row) => Err(format!("column {name:?} has no value in {}", self.place(row)).into()),
            None => Ok(values),
        }
    }

    /// A column to copy to the output.
    pub fn carry(&self, name: &str) -> Outcome<Carried> {
        let name = self.find(name)?;
        Ok(match self {
            Self::Table(table) => Carried::new(table.text(&name)?, name),
            Self::File(_) => Carried::new(Vec::new(), name),
        })
    }

    /// Chooses the features among the columns that are not `reserved`, learning from `rows` or from all.
    pub fn features(
        &self,
        path: &Path,
        columns: &Columns,
        reserved: &[String],
        rows: Option<&[usize]>,
    ) -> Outcome<Features> {
        let (ignored, kept) = (self.find_all(&columns.ignore)?, self.find_all(&columns.keep)?);
        if let Some(name) = kept.iter().find(|name| reserved.contains(name) || ignored.contains(name)) {
            return usage(format!("--keep names {name:?}, which another flag takes out of the features"));
        }
        let mut summary = Summary::new(path, self);
        ignored.iter().for_each(|name| summary.leave_out(name, "named by --ignore"));
        let unused: HashSet<&String> = reserved.iter().chain(&ignored).collect();
        let encoder = match self {
            Self::Table(table) => {
                let encoder = Encoder::new().ignore(unused).keep(kept);
                let encoder = encoder.max_categories(columns.max_categories as usize).fit(table, rows)?;
                summary.describe(&encoder, columns.max_categories as usize);
                Some(encoder)
            }
            Self::File(file) => {
                let words = file.not_numeric();
                for name in file.features().into_iter().filter(|name| !unused.contains(name)) {
                    if !kept.contains(&name) && names_rows(file, &name)? {
                        summary.leave_out(&name, Reason::Identifier);
                    } else if !kept.contains(&name) && words.contains(&name) {
                        summary.leave_out(&name, "not numbers, and only those can be streamed");
                    } else {
                        summary.add_numbers(name);
                    }
                }
                if summary.features.is_empty() {
                    return Err(format!("{} has no column of numbers left to use", path.display()).into());
                }
                None
            }
        };
        Ok(Features { encoder, summary })
    }

    /// X. A table keeps only the rows in `order`; a file keeps all.
    pub fn into_matrix(self, features: &Features, order: Option<&[usize]>) -> Outcome<Matrix> {
        Ok(match (self, &features.encoder) {
            (Self::Table(table), Some(encoder)) => Matrix::Memory(encoder.transform_into(table, order)?),
            (Self::Table(_), None) => unreachable!("a table's features have an encoder"),
            (Self::File(file), _) => Matrix::File(Streamed::new(file.select(&features.summary.features)?)),
        })
    }
}

/// Whether a streamed column is an identifier, by its name and its first part.
fn names_rows(file: &RowFile, name: &str) -> Outcome<bool> {
    if !suggests_identifier(name) || file.parts().is_empty() {
        return Ok(false);
    }
    let cells = file.text(name, 0)?;
    let distinct: HashSet<&String> = cells.iter().flatten().collect();
    let fractions = distinct.iter().any(|cell| cell.parse().is_ok_and(|value: f64| value.fract() != 0.0));
    Ok(!fractions && (2 * distinct.len() > cells.len() || distinct.len() > 100))
}
