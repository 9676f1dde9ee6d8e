//! A table, and the features made from it.

use std::collections::HashSet;
use std::path::Path;

use eigenfit::source::{RowFile, Streamed};
use eigenfit::table::{Contents, Encoder, FittedEncoder, Kind, ReadOptions, SparseFile, Table};
use eigenfit::{Error, Precision};

use crate::matrix::Matrix;
use crate::options::{Columns, Reading, Usage, usage};
use crate::outputs::is_standard;
use crate::sheet::Carried;
use crate::summary::Summary;
use crate::{Outcome, sparse};

pub struct Input {
    /// For a sparse file, what its rows have beside X.
    pub table: Table,
    pub sparse: Option<SparseFile>,
    /// Whether X is read from the file in every pass.
    pub is_streamed: bool,
}

/// Which columns give features, and how.
pub struct Features {
    /// A sparse file needs none.
    pub encoder: Option<FittedEncoder>,
    pub summary: Summary,
}

impl Input {
    /// `--text` may also name columns of the table `beside` it.
    pub fn open(
        path: &Path,
        reading: &Reading,
        options: &ReadOptions,
        beside: Option<&Self>,
    ) -> Outcome<Self> {
        if reading.stream && is_standard(path) {
            return usage("--stream reads a file many times, so it cannot take standard input");
        }
        let input = Self::load(path, reading.stream || path.is_dir(), options)?;
        for name in
            reading.text.iter().filter(|list| input.find(list).is_err()).flat_map(|list| list.split(','))
        {
            if beside.is_none_or(|labels| labels.find(name).is_err()) {
                input.table.positions(&[name])?;
            }
        }
        Ok(input)
    }

    pub fn load(path: &Path, is_streamed: bool, options: &ReadOptions) -> Outcome<Self> {
        let is_left = is_streamed || !is_standard(path) && Table::can_open(path);
        match if is_left {
            Table::open(path, options).map(Contents::Table)
        } else {
            Contents::read(path, options)
        } {
            Ok(Contents::Table(table)) => Ok(Self { table, sparse: None, is_streamed }),
            Ok(Contents::Sparse(file)) => {
                Ok(Self { table: file.beside.clone(), sparse: Some(file), is_streamed })
            }
            Err(error @ Error::Parameter { .. }) => Err(Usage(error.to_string()).into()),
            Err(error) => Err(error.into()),
        }
    }

    pub fn names(&self) -> Vec<String> {
        self.table.columns().map(|(name, _)| name.into()).collect()
    }

    /// The columns that do not hold numbers.
    pub fn not_numeric(&self) -> Vec<String> {
        self.table.columns().filter(|(_, kind)| *kind != Kind::Number).map(|(name, _)| name.into()).collect()
    }

    /// The column's own spelling of `name`.
    pub fn find(&self, name: &str) -> Outcome<String> {
        Ok(self.table.columns().nth(self.table.position(name)?).map_or(name, |column| column.0).into())
    }

    /// The same for lists with commas. A name may itself hold a comma.
    pub fn find_all(&self, lists: &[String]) -> Outcome<Vec<String>> {
        let (names, mut found) = (self.names(), Vec::new());
        for list in lists {
            let parts = || self.table.positions(&Vec::from_iter(list.split(',').map(str::trim)));
            found.extend(
                self.table.positions(&[list]).or_else(|_| parts())?.iter().map(|&at| names[at].clone()),
            );
        }
        Ok(found)
    }

    /// A column that must have a number in every row that is `needed`.
    pub fn numbers(&self, name: &str, needed: impl Fn(usize) -> bool) -> Outcome<Vec<f64>> {
        let values = self.table.numbers(name)?;
        match (0..values.len()).find(|&row| values[row].is_nan() && needed(row)) {
            Some(row) => Err(format!("column {name:?} has no value in {}", self.table.place(row)).into()),
            None => Ok(values),
        }
    }

    /// A column to copy to the output.
    pub fn carry(&self, name: &str) -> Outcome<Carried> {
        let name = self.find(name)?;
        Ok(Carried::new(if self.is_streamed { Vec::new() } else { self.table.text(&name)? }, name))
    }

    /// Chooses the features among the columns that are not `reserved`, learning from `rows` or from all.
    pub fn features(
        &self,
        path: &Path,
        columns: &Columns,
        reserved: &[String],
        rows: Option<&[usize]>,
    ) -> Outcome<Features> {
        if let Some(file) = &self.sparse {
            if !(columns.ignore.is_empty() && columns.keep.is_empty()) {
                return usage(
                    "--ignore and --keep name columns of a table, and this file is a sparse matrix",
                );
            }
            let mut summary = Summary::new(path, self);
            summary.features = sparse::names(sparse::columns(file));
            return Ok(Features { encoder: None, summary });
        }
        let (ignored, kept) = (self.find_all(&columns.ignore)?, self.find_all(&columns.keep)?);
        if let Some(name) = kept.iter().find(|name| reserved.contains(name) || ignored.contains(name)) {
            return usage(format!("--keep names {name:?}, which another flag takes out of the features"));
        }
        let mut summary = Summary::new(path, self);
        ignored.iter().for_each(|name| summary.leave_out(name, "named by --ignore"));
        let unused: HashSet<&String> = reserved.iter().chain(&ignored).collect();
        let encoder = Encoder::new().ignore(unused).keep(kept);
        let encoder = encoder.max_categories(columns.max_categories as usize).fit(&self.table, rows)?;
        summary.describe(&encoder, columns.max_categories as usize);
        Ok(Features { encoder: Some(encoder), summary })
    }

    /// X. In memory it has only the rows in `order`; streamed it has all.
    pub fn into_matrix(self, encoder: Option<&FittedEncoder>, order: Option<&[usize]>) -> Outcome<Matrix> {
        let Some(encoder) = encoder else {
            let file = self.sparse.as_ref().ok_or("a table needs an encoder")?;
            return Ok(Matrix::Sparse(file.select(order, sparse::columns(file))?.0));
        };
        Ok(if self.is_streamed {
            Matrix::File(Box::new(Streamed::new(RowFile::from(self.table).encoded(encoder.clone())?)))
        } else if encoder.is_mostly_zeros() {
            Matrix::Sparse(encoder.transform_sparse(&self.table, order)?)
        } else if encoder.precision(&self.table)? == Precision::Single {
            Matrix::Single(encoder.transform(&self.table, order)?)
        } else {
            Matrix::Double(encoder.transform_into(self.table, order)?)
        })
    }
}
