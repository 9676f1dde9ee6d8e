//! X, in memory or streamed, behind one type so that every command is written once.

use std::ops::Range;

use eigenfit::backend::{Affine, Passes, RowData};
use eigenfit::source::{RowFile, Streamed};
use eigenfit::{BlockVisitor, Data, Device, Error, Real, Sparse, View, Work};
use ndarray::{Array2, Axis};

use crate::Outcome;

/// About as many rows as a scatter plot draws.
const SAMPLE: usize = 3600;

pub enum Matrix {
    Double(Array2<f64>),
    Single(Array2<f32>),
    Sparse(Sparse<'static, f64>),
    File(Box<Streamed<RowFile>>),
}

#[derive(Clone, Copy)]
pub enum Rows<'a> {
    Memory(View<'a>),
    File(&'a Streamed<RowFile>),
}

impl Matrix {
    pub fn all(&self) -> Rows<'_> {
        match self {
            Self::Double(x) => Rows::Memory(View::F64(x.view())),
            Self::Single(x) => Rows::Memory(View::F32(x.view())),
            Self::Sparse(x) => Rows::Memory(x.view()),
            Self::File(file) => Rows::File(file),
        }
    }

    /// These rows of a matrix in memory. A file cannot be cut, so weights must pick its rows.
    pub fn part(&self, rows: Range<usize>) -> Rows<'_> {
        match self.all() {
            Rows::Memory(x) => Rows::Memory(x.rows(rows)),
            file => file,
        }
    }
}

impl Rows<'_> {
    /// Shows every block in order as `f64`, with the number of its first row. Sparse rows are one block.
    pub fn visit(
        &self,
        device: &Device,
        mut visit: impl FnMut(usize, View<'_>) -> Outcome + Send,
    ) -> Outcome {
        if let Self::Memory(x @ View::Sparse(_)) = self {
            return visit(0, *x);
        }
        let (mut own, mut first) = (None, 0);
        let visited = self.for_each_block(device, &mut |x| {
            first += x.nrows();
            visit(first - x.nrows(), View::F64(x)).map_err(|error| {
                own = Some(error);
                Error::Cancelled
            })
        });
        own.map_or_else(|| Ok(visited?), Err)
    }

    /// The numbers of a few thousand rows, spread evenly over those that are `eligible`, and their images under `map`.
    pub fn sample(
        &self,
        device: &Device,
        eligible: impl Fn(usize) -> bool + Sync,
        map: &Affine,
    ) -> Outcome<(Vec<usize>, Array2<f64>)> {
        const GOLDEN: f64 = 0.618_033_988_749_895;
        let rate = SAMPLE as f64 / (0..self.size().0).filter(|&row| eligible(row)).count() as f64;
        let (mut rows, mut values) = (Vec::new(), Array2::zeros((0, map.outputs())));
        self.visit(device, |first, x| {
            let images =
                f64::unwrap(x.passes(device, RowData::default(), Work::once(0))?.project(map.clone())?);
            // An irrational step cannot fall in with rows that repeat in a cycle.
            for row in (first..first + x.dim().0)
                .filter(|&row| (row as f64 * GOLDEN).fract() < rate && eligible(row))
            {
                rows.push(row);
                values.push(Axis(0), images.row(row - first))?;
            }
            Ok(())
        })?;
        Ok((rows, values))
    }
}

impl Data for Rows<'_> {
    type Element = f64;

    fn passes<'a>(&'a self, device: &Device, rows: RowData<'a>, work: Work) -> eigenfit::Result<Passes<'a>> {
        match self {
            Self::Memory(x) => x.passes(device, rows, work),
            Self::File(file) => file.passes(device, rows, work),
        }
    }

    fn size(&self) -> (usize, usize) {
        match self {
            Self::Memory(x) => x.dim(),
            Self::File(file) => file.size(),
        }
    }

    fn for_each_block(&self, device: &Device, visit: &mut BlockVisitor<'_, f64>) -> eigenfit::Result<()> {
        match self {
            Self::Memory(x) => x.blocks(device, visit),
            Self::File(file) => file.for_each_block(device, visit),
        }
    }
}

/// An error about X, in the table's terms. Row 0 of X was `first_row`.
pub fn explain(
    error: Error,
    features: &[String],
    first_row: usize,
) -> Box<dyn std::error::Error + Send + Sync> {
    match error {
        Error::NonFinite { row, column } if column < features.len() => format!(
            "column {:?} is missing or infinite in row {}, and the model has nothing to fill it with",
            features[column],
            first_row + row
        )
        .into(),
        Error::Overflow { column } if column < features.len() => {
            format!("column {:?} holds values too large to compute with; rescale it", features[column]).into()
        }
        Error::Separable { column: Some(column), .. } if column < features.len() => {
            let named = format!("by column {:?}", features[column]);
            error.to_string().replace(&format!("by column {column}"), &named).into()
        }
        Error::Parameter { name, value, allowed } if name == "n_components" => {
            format!("--components {value} is not possible here: {allowed}").into()
        }
        other => other.into(),
    }
}
