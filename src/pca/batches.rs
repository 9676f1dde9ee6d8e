//! PCA batch by batch. Scatters merge exactly, so the result is that of all the rows together.

use ndarray::{Array1, Array2, Axis};
use serde::{Deserialize, Serialize};

use super::{FittedPca, Pca};
use crate::backend::{RowData, Scatter, Weighting};
use crate::data::Data;
use crate::device::{Device, Work};
use crate::error::{Error, Result, expect_count};
use crate::real::{Precision, Real};
use crate::solver::dense::symmetric_eigen;
use crate::spread::{is_constant, rounding};

/// All that PCA needs of some rows: columns × columns values, however many the rows are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RowSummary {
    scatter: Scatter,
    rows: u64,
    /// The narrowest type that any came in.
    stored: Precision,
}

impl RowSummary {
    /// Summarises `x` in one pass, in `f64`.
    pub fn of<D: Data + ?Sized>(device: &Device, x: &D) -> Result<Self> {
        let passes = x.passes(device, RowData::default(), Work::once(0))?;
        let scatter = passes.in_double().scatter_of(&Weighting::default())?;
        Ok(Self { scatter, rows: passes.census()?.rows.sum(), stored: D::Element::PRECISION })
    }

    /// The number of rows of positive weight.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The summary of the rows of both.
    pub fn merge(&self, other: &Self) -> Result<Self> {
        expect_count("columns of X", self.scatter.mean.len(), other.scatter.mean.len())?;
        let stored = self.stored.pick(Precision::Single, other.stored);
        let mut merged = Self { rows: self.rows + other.rows, stored, scatter: self.scatter.clone() };
        merged.scatter.merge(&other.scatter, 1.0);
        match merged.scatter.matrix.diag().iter().position(|squares| !squares.is_finite()) {
            Some(column) => Err(Error::Overflow { column }),
            None => Ok(merged),
        }
    }

    /// As few rows as have this scatter about 0, at equal weights.
    fn equivalent_rows(&self) -> Result<Array2<f64>> {
        let Scatter { weight, mean, matrix } = &self.scatter;
        let varies = |(&squares, &mean): (&f64, &f64)| {
            !is_constant(squares / weight, mean, rounding(Precision::Double))
        };
        let norm = |column: (&f64, &f64)| if varies(column) { column.0.sqrt() } else { 0.0 };
        let norms = Array1::from_iter(matrix.diag().iter().zip(mean).map(norm));
        let inverse = norms.mapv(|norm| if norm > 0.0 { norm.recip() } else { 0.0 });
        let (values, vectors) =
            symmetric_eigen((matrix * &inverse * inverse.view().insert_axis(Axis(1))).view())?;
        // Below this a direction is the rounding of the sums, or of the stored values.
        let least = (1e-14 * values[0]).max(self.stored.pick(1e-12, 0.0));
        let count = (self.rows as usize).clamp(1, mean.len() + 1);
        // Helmert's contrasts: direction k is 1 in the rows before k + 1, and balances them in that one.
        let (mut rows, mut later) = (Array2::zeros((count, mean.len())), Array1::<f64>::zeros(mean.len()));
        for k in (1..count).rev() {
            let squares = if values[k - 1] > least { values[k - 1] * count as f64 / weight } else { 0.0 };
            let direction = &vectors.row(k - 1) * &norms * (squares / (k * (k + 1)) as f64).sqrt();
            rows.row_mut(k).assign(&(&later - &direction * k as f64));
            later += &direction;
        }
        rows.row_mut(0).assign(&later);
        Ok(rows)
    }
}

impl Pca {
    /// Fits the rows behind a summary.
    ///
    /// A scatter squares the columns, so a direction with under 1e-14 of their variance counts as null.
    pub fn fit_summary(&self, device: &Device, summary: &RowSummary) -> Result<FittedPca> {
        let rows = device.install(|| summary.equivalent_rows())?;
        let weights = vec![summary.scatter.weight / rows.nrows() as f64; rows.nrows()];
        let fitted = self.fit(&device.on_cpu(), &rows.weighted(&weights))?;
        Ok(fitted.moved_to(summary.scatter.mean.clone(), summary.scatter.weight))
    }
}
