//! Files that hold a sparse matrix, not a table.

use std::ops::Range;

use crate::error::Result;
use crate::sparse::{Builder, Sparse};
use crate::table::Table;

/// A model is dense, so one stray index must not call for billions of coefficients.
pub(super) const MOST_COLUMNS: usize = 1 << 24;

/// An svmlight or libsvm file, or a `.npz` of SciPy's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SparseFile {
    /// The matrix. An svmlight file's index j is column j, whether or not it counts from 0.
    pub x: Sparse<'static, f64>,
    /// What else the rows have: an svmlight file's [`label`](Self::LABEL) and any `qid`, or else their numbers as `row`.
    pub beside: Table,
    /// Whether it is an svmlight file, which does not say how many columns there are.
    pub is_svmlight: bool,
}

impl SparseFile {
    /// The name of an svmlight file's first field.
    pub const LABEL: &str = "label";

    /// Whether any row stores a value in this column.
    pub fn uses(&self, column: usize) -> bool {
        (0..self.x.dim().0).any(|row| self.x.row(row).any(|entry| entry.0 == column))
    }

    /// These columns of `rows`, or of all rows, with the number of values that lay outside. They may reach beyond `x`.
    pub fn select(
        &self,
        rows: Option<&[usize]>,
        columns: Range<usize>,
    ) -> Result<(Sparse<'static, f64>, usize)> {
        self.beside.check_rows(rows.unwrap_or_default())?;
        let (mut out, mut outside) = (Builder::with_room(columns.len(), self.x.view().stored())?, 0);
        for row in (0..rows.map_or(self.x.dim().0, <[_]>::len)).map(|i| rows.map_or(i, |rows| rows[i])) {
            let inside = |entry: &(usize, f64)| columns.contains(&entry.0);
            outside += self.x.row(row).filter(|entry| !inside(entry)).count();
            out.push(self.x.row(row).filter(inside).map(|(j, value)| (j - columns.start, value)));
        }
        Ok((out.finish(), outside))
    }
}
