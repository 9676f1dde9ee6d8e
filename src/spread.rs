//! What the scaler, the covariance and PCA agree on about the spread of a column.

use crate::error::{Error, Result};
use crate::real::Precision;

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

/// The deviation, as a share of the mean, that rounding can give a column which is constant in exact arithmetic.
///
/// `f64` has digits to spare for the errors of a longer calculation. In `f32`, real data at an offset of a million
/// times its deviation is only eight spacings wide.
pub(crate) fn rounding(stored: Precision) -> f64 {
    stored.epsilon() * stored.pick(2.0, 16.0)
}

/// Whether a column's deviation is no more than a share `rounding` of its mean.
pub(crate) fn is_constant(variance: f64, mean: f64, rounding: f64) -> bool {
    variance.sqrt() <= rounding * mean.abs()
}

/// The rounding of a saved model that does not state its own.
pub(crate) fn unstated_rounding() -> f64 {
    2.0 * f64::EPSILON
}
