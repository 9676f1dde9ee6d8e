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

/// The GPU, set to use its matrix units. Without them, says so once, or fails if `EIGENFIT_REQUIRE_MATRIX_UNITS` is set.
#[cfg(feature = "gpu")]
pub fn matrix_units() -> Option<Device> {
    static SAID: std::sync::Once = std::sync::Once::new();
    let found = gpu().filter(|device| device.adapter().is_some_and(|adapter| adapter.has_matrix_units));
    if found.is_none() {
        assert!(
            std::env::var_os("EIGENFIT_REQUIRE_MATRIX_UNITS").is_none(),
            "the adapter has no matrix units"
        );
        let notice =
            b"\n*** THE TESTS OF MATRIX UNITS DID NOT RUN ***\nThe adapter has none; Mesa 26's does.\n\n";
        SAID.call_once(|| std::io::Write::write_all(&mut std::io::stderr(), notice).unwrap());
    }
    Some(found?.with_matrix_units(eigenfit::MatrixUnits::On))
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

/// The columns of a file in `data`, and the number of each row's label among the sorted labels.
pub fn dataset(name: &str) -> (ndarray::Array2<f64>, Vec<u32>) {
    let file = csv::Reader::from_path(format!("{}/data/{name}.csv", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let rows: Vec<_> = file.into_records().map(Result::unwrap).collect();
    let last = rows[0].len() - 1;
    let classes: std::collections::BTreeSet<&str> = rows.iter().map(|row| &row[last]).collect();
    let labels = rows.iter().map(|row| classes.range(..&row[last]).count() as u32).collect();
    (ndarray::Array2::from_shape_fn((rows.len(), last), |(i, j)| rows[i][j].parse().unwrap()), labels)
}

/// Independent standard normal values.
pub fn noise(rows: usize, columns: usize, seed: u32) -> ndarray::Array2<f64> {
    let mut generator = rand_mt::Mt::new(seed);
    let mut uniform = || (f64::from(generator.next_u32()) + 0.5) / 2f64.powi(32);
    let normal = || (-2.0 * uniform().ln()).sqrt() * (std::f64::consts::TAU * uniform()).cos();
    ndarray::Array2::from_shape_simple_fn((rows, columns), normal)
}

/// Settings for a property test that runs the same cases every time.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(0);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Default::default()
    }
}

/// The values that are not 0, with each row's from the last column to the first.
pub fn compressed<T: eigenfit::Real>(x: &ndarray::Array2<f64>) -> eigenfit::Sparse<'static, T> {
    let (mut starts, mut indices, mut values) = (vec![0_usize], Vec::<u32>::new(), Vec::new());
    for row in x.rows() {
        for j in (0..row.len()).rev().filter(|&j| row[j] != 0.0) {
            indices.push(j as u32);
            values.push(T::of(row[j]));
        }
        starts.push(values.len());
    }
    eigenfit::Sparse::new(x.ncols(), starts, indices, values).unwrap()
}
