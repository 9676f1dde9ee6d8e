//! The covariance matrix C = Σ s·(x − mean)(x − mean)ᵀ / (Σ s − ddof), p × p, from one pass over the rows.

use ndarray::{Array2, ArrayView2};
use serde::{Deserialize, Serialize};

use crate::backend::{Passes, Report, RowData, Weighting};
use crate::data::Data;
use crate::device::{Device, Work};
use crate::error::{Result, check_stored};
use crate::spread::{divisor, is_constant, rounding};

/// The settings of a covariance estimate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Covariance {
    ddof: usize,
}

impl Default for Covariance {
    fn default() -> Self {
        Self::new()
    }
}

impl Covariance {
    /// The unbiased estimate.
    pub fn new() -> Self {
        Self { ddof: 1 }
    }

    /// What the divisor lacks of the summed weight. Default 1; 0 gives the maximum-likelihood estimate.
    pub fn ddof(self, ddof: usize) -> Self {
        Self { ddof }
    }

    /// Estimates the covariance of the columns of `x`.
    pub fn fit(&self, device: &Device, x: &(impl Data + ?Sized)) -> Result<FittedCovariance> {
        self.fit_passes(&x.passes(device, RowData::default(), Work::once(x.size().1.div_ceil(2)))?)
    }

    /// The same for rows that are already on a device or behind a backend.
    pub fn fit_passes(&self, passes: &Passes<'_>) -> Result<FittedCovariance> {
        let scatter = passes.scatter_of(&Weighting::default())?;
        let matrix = scatter.matrix / divisor(scatter.weight, self.ddof)?;
        let (rounding, report) = (rounding(passes.stored()), passes.report());
        Ok(FittedCovariance { mean: scatter.mean, matrix, weight: scatter.weight, rounding, report })
    }
}

/// The means and covariances of some columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FittedCovariance {
    mean: Vec<f64>,
    matrix: Array2<f64>,
    weight: f64,
    /// See [`rounding`].
    #[serde(default = "crate::spread::unstated_rounding")]
    rounding: f64,
    report: Report,
}

impl FittedCovariance {
    /// The mean of each column.
    pub fn mean(&self) -> &[f64] {
        &self.mean
    }

    /// The covariances, columns × columns.
    pub fn matrix(&self) -> ArrayView2<'_, f64> {
        self.matrix.view()
    }

    /// Pearson's correlations. A constant column has 1 with itself and 0 with the others.
    pub fn correlation(&self) -> Array2<f64> {
        let inverse = |(&variance, &mean)| {
            if is_constant(variance, mean, self.rounding) { 0.0 } else { f64::sqrt(variance).recip() }
        };
        let inverse: Vec<f64> = self.matrix.diag().iter().zip(&self.mean).map(inverse).collect();
        Array2::from_shape_fn(self.matrix.dim(), |(i, j)| {
            if i == j { 1.0 } else { (self.matrix[[i, j]] * (inverse[i] * inverse[j])).clamp(-1.0, 1.0) }
        })
    }

    /// The summed weight of the rows; without weights, their number.
    pub fn weight(&self) -> f64 {
        self.weight
    }

    /// Where the fit ran.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Checks the shapes and values of a deserialised model.
    pub fn check(&self) -> Result<()> {
        let p = self.matrix.nrows();
        check_stored("mean", &self.mean, p, f64::MIN)?;
        check_stored("matrix", &self.matrix, p.saturating_mul(p), f64::MIN)?;
        check_stored("the diagonal of matrix", self.matrix.diag(), p, 0.0)?;
        check_stored("rounding", [&self.rounding], 1, 0.0)?;
        check_stored("weight", [&self.weight], 1, f64::MIN_POSITIVE)
    }
}
