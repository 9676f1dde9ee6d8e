//! What the scaler, the covariance and PCA agree on about the spread of a column.

use crate::error::{Error, Result};

/// Σ s − `ddof`, which must be positive.
pub(crate) fn divisor(weight: f64, ddof: usize) -> Result<f64> {
    let divisor = weight - ddof as f64;
    if divisor > 0.0 && divisor.is_finite() {
        return Ok(divisor);
    }
    Err(Error::parameter(
        "the number of rows (n_samples, the sum of the sample weights)",
        weight,
        format!(
            "it must be finite and exceed {ddof}; weights count rows, so rescale them if they are shares or all zero"
        ),
    ))
}

/// Whether a column's spread is no more than the rounding of its `f64` mean.
pub(crate) fn is_constant(variance: f64, mean: f64) -> bool {
    variance.sqrt() <= 2.0 * f64::EPSILON * mean.abs()
}
