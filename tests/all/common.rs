//! What the tests share.

use eigenfit::Device;
use ndarray::{ArrayView, AsArray, Dimension};

/// Every device that a test should pass on.
pub fn devices() -> Vec<Device> {
    std::iter::once(Device::cpu()).chain(gpu()).collect()
}

/// The GPU, with counters of its own. Without one, says so once, or fails if `EIGENFIT_REQUIRE_GPU` is set.
pub fn gpu() -> Option<Device> {
    static SAID: std::sync::Once = std::sync::Once::new();
    let explain = |error: &eigenfit::Error| {
        assert!(
            std::env::var_os("EIGENFIT_REQUIRE_GPU").is_none(),
            "EIGENFIT_REQUIRE_GPU is set, but: {error}"
        );
        // libtest captures `eprintln!`, but not the stream itself.
        let notice = format!("\n*** THE GPU TESTS DID NOT RUN ***\n{error}\n\n");
        SAID.call_once(|| std::io::Write::write_all(&mut std::io::stderr(), notice.as_bytes()).unwrap());
    };
    Device::gpu().inspect_err(explain).ok()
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
