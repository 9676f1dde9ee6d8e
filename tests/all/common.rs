//! What the tests share.

use eigenfit::Device;
use ndarray::{ArrayView, AsArray, Dimension};

/// Every device that a test should pass on.
pub fn devices() -> Vec<Device> {
    vec![Device::cpu()]
}

/// Asserts |found − expected| ≤ `tolerance` × the largest expected magnitude. NaN fails.
#[track_caller]
pub fn assert_close<'a, 'b, D: Dimension>(
    found: impl AsArray<'a, f64, D>,
    expected: impl AsArray<'b, f64, D>,
    tolerance: f64,
) {
    let (found, expected): (ArrayView<f64, D>, ArrayView<f64, D>) = (found.into(), expected.into());
    assert_eq!(found.shape(), expected.shape());
    let limit = tolerance * expected.fold(0.0, |largest: f64, v| largest.max(v.abs()));
    for (i, (a, b)) in found.iter().zip(&expected).enumerate() {
        assert!((a - b).abs() <= limit, "element {i}: found {a:e}, expected {b:e}, allowed error {limit:e}");
    }
}
