//! A table's columns, or its encoded features, as a row source.

use std::path::Path;

use ndarray::{ArrayViewMut2, aview1};

use super::{Block, RowSource};
use crate::real::any_beyond;
use crate::table::{FittedEncoder, Kind, Numbers, ReadOptions, Table};
use crate::{AnyLabel, Error, Precision, Real, Result};

/// The rows of a file that [`Table::open`] takes. Every pass reads it again, and fails if it has changed.
pub struct RowFile {
    table: Table,
    names: Vec<String>,
    /// The positions of the columns behind X.
    selected: Vec<usize>,
    encoder: Option<FittedEncoder>,
}

impl From<Table> for RowFile {
    /// X is every column but a stored index.
    fn from(table: Table) -> Self {
        let names: Vec<String> = table.columns().map(|(name, _)| name.into()).collect();
        let selected = (0..names.len()).filter(|&at| !table.is_index(at)).collect();
        Self { table, names, selected, encoder: None }
    }
}

impl RowFile {
    /// Opens `path`, with every column in X but a stored index.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Table::open(path, &ReadOptions::default()).map(Self::from)
    }

    /// All its columns, for labels and for [`Encoder::fit`](crate::table::Encoder::fit).
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The names of all columns in the file.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The names of the columns of X.
    pub fn features(&self) -> Vec<String> {
        let own = || self.selected.iter().map(|&at| self.names[at].clone()).collect();
        self.encoder.as_ref().map_or_else(own, FittedEncoder::feature_names)
    }

    /// The names of the columns of X that do not hold numbers. Reading X fails until they are left out or encoded.
    pub fn not_numeric(&self) -> Vec<String> {
        let is_word = |&&at: &&usize| self.encoder.is_none() && self.table.precision(at).is_none();
        self.selected.iter().filter(is_word).map(|&at| self.names[at].clone()).collect()
    }

    /// Makes X these columns, in this order, as they are stored.
    pub fn select(self, names: &[impl AsRef<str>]) -> Result<Self> {
        Ok(Self { selected: self.table.positions(names)?, encoder: None, ..self })
    }

    /// Leaves these columns out of X, which is then as stored.
    pub fn without(mut self, names: &[impl AsRef<str>]) -> Result<Self> {
        let dropped = self.table.positions(names)?;
        self.selected.retain(|at| !dropped.contains(at));
        Ok(Self { encoder: None, ..self })
    }

    /// Makes X the features of `encoder`: text one-hot, and missing values filled.
    pub fn encoded(self, encoder: FittedEncoder) -> Result<Self> {
        Ok(Self { selected: encoder.positions(&self.table)?, encoder: Some(encoder), ..self })
    }

    fn lacks(&self, name: &str, what: &str, row: usize) -> Error {
        Error::Column { column: name.into(), problem: format!("has no {what} in {}", self.table.place(row)) }
    }

    /// A column's sorted distinct values, and each row's index among them. Whole numbers become integers.
    pub fn labels(&self, name: &str) -> Result<(Vec<AnyLabel>, Vec<u32>)> {
        let (at, found) = (self.table.position(name)?, self.table.labels(name)?);
        if found.missing > 0 {
            let row = found.rows.iter().zip(0..).take_while(|&(&row, place)| row == place).count();
            return Err(self.lacks(name, "label", row));
        }
        let kind = self.table.columns().nth(at).map(|column| column.1);
        let label = |text: &String| match (kind, self.table.precision(at), text.parse(), text.parse()) {
            (Some(Kind::Text), Some(_), ..) => AnyLabel::Bool(text == "True"),
            (Some(Kind::Number), _, Ok(whole), _) => AnyLabel::Integer(whole),
            (Some(Kind::Number), _, _, Ok(value)) if text.contains('.') => AnyLabel::Float(value),
            _ => AnyLabel::Text(text.clone()),
        };
        let (classes, ranks) = crate::labels::encode(&found.classes.iter().map(label).collect::<Vec<_>>());
        Ok((classes, found.codes.into_iter().map(|code| ranks[code as usize]).collect()))
    }

    /// A column of one [part](RowSource::parts) as text, such as identifiers; `None` for a missing value.
    pub fn text(&self, name: &str, part: usize) -> Result<Vec<Option<String>>> {
        match self.table.parts().len() {
            parts if part < parts => self.table.text_of(name, part..part + 1),
            parts => Err(Error::parameter("part", part, format!("the file has {parts} parts"))),
        }
    }

    /// A column of numbers, such as sample weights.
    pub fn numbers(&self, name: &str) -> Result<Vec<f64>> {
        let values = self.table.numbers(name)?;
        values
            .iter()
            .position(|value| value.is_nan())
            .map_or(Ok(values), |row| Err(self.lacks(name, "number", row)))
    }

    fn read_as<T: Real>(
        &self,
        part: usize,
        visit: &mut (dyn FnMut(Block<'_>) -> Result<()> + Send),
    ) -> Result<()> {
        let is_numeric = self.selected.iter().all(|&at| self.table.precision(at).is_some());
        let fills = self.encoder.as_ref().map(FittedEncoder::fills);
        match (self.table.stored(), &self.encoder, fills) {
            (Some(stored), _, fills @ (None | Some(Some(_)))) if is_numeric => {
                stored.read(part, &self.selected, &mut |mut x: ArrayViewMut2<'_, T>, _: Vec<Numbers>| {
                    if let Some(Some(fills)) = &fills
                        && any_beyond(x.view(), f64::INFINITY)
                    {
                        x.zip_mut_with(&aview1(fills), |value, &fill| {
                            *value = if value.f64().is_nan() { T::of(fill) } else { *value }
                        });
                    }
                    visit(x.view().into())
                })
            }
            (_, Some(encoder), _) => {
                encoder.encode_part::<T>(&self.table, &self.selected, part, &mut |x| visit(x.into()))
            }
            _ => Err(Error::Column {
                column: self.not_numeric().first().cloned().unwrap_or_default(),
                problem: "does not hold numbers; leave it out, or encode the table".into(),
            }),
        }
    }
}

impl RowSource for RowFile {
    fn columns(&self) -> usize {
        self.encoder.as_ref().map_or(self.selected.len(), FittedEncoder::n_features)
    }

    fn precision(&self) -> Precision {
        self.table.precision_of(&self.selected)
    }

    fn parts(&self) -> Vec<usize> {
        self.table.parts()
    }

    fn read(&self, part: usize, visit: &mut (dyn FnMut(Block<'_>) -> Result<()> + Send)) -> Result<()> {
        match self.precision() {
            Precision::Single => self.read_as::<f32>(part, visit),
            Precision::Double => self.read_as::<f64>(part, visit),
        }
    }
}
