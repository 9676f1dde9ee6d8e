//! A slow, plain PCA that shares nothing with the engine, and matrices with a chosen spectrum.

use std::f64::consts::PI;

use eigenfit::{FittedPca, Real};
use ndarray::{Array1, Array2, Axis, s};

/// The stored values as `f64`, centred twice so that a large mean leaves nothing behind.
pub fn centred<T: Real>(x: &Array2<T>) -> Array2<f64> {
    (0..2).fold(x.mapv(T::f64), |x, _| &x - &x.mean_axis(Axis(0)).unwrap())
}

/// The eigenvalues of the covariance, falling, by one-sided Jacobi, which is accurate for columns of any scale.
pub fn variances<T: Real>(x: &Array2<T>) -> Vec<f64> {
    let (n, p) = x.dim();
    let mut lines = if n < p { centred(x) } else { centred(x).t().as_standard_layout().into_owned() };
    for _sweep in 0..40 {
        let mut turned = false;
        for (i, j) in (0..n.min(p)).flat_map(|i| (0..i).map(move |j| (i, j))) {
            let (mut a, mut b) = lines.multi_slice_mut((s![i, ..], s![j, ..]));
            let (aa, bb, ab) = (a.dot(&a), b.dot(&b), a.dot(&b));
            if ab.abs() > 1e-14 * aa.sqrt() * bb.sqrt() {
                let (sin, cos) = (0.5 * (2.0 * ab / (aa - bb)).atan()).sin_cos();
                a.iter_mut()
                    .zip(&mut b)
                    .for_each(|(a, b)| (*a, *b) = (cos * *a + sin * *b, cos * *b - sin * *a));
                turned = true;
            }
        }
        if !turned {
            break;
        }
    }
    let mut values: Vec<f64> =
        lines.rows().into_iter().map(|line| line.dot(&line) / (n - 1) as f64).collect();
    values.sort_by(|a, b| b.total_cmp(a));
    values
}

/// Orthonormal rows of cosines, each orthogonal to the constants.
fn cosines(count: usize, len: usize) -> Array2<f64> {
    let angle = |k: usize, i: usize| PI * ((k + 1) * (2 * i + 1) % (4 * len)) as f64 / (2 * len) as f64;
    Array2::from_shape_fn((count, len), |(k, i)| (2.0 / len as f64).sqrt() * angle(k, i).cos())
}

/// A matrix whose covariance has these eigenvalues, fewer than its rows and columns, along dense directions.
pub fn with_variances(rows: usize, columns: usize, variances: &[f64]) -> Array2<f64> {
    let singular: Array1<f64> = variances.iter().map(|v| (v * (rows - 1) as f64).sqrt()).collect();
    (&cosines(variances.len(), rows).t() * &singular).dot(&cosines(variances.len(), columns))
}

/// `count` values from 10^`from` to 10^`to` in equal ratios.
pub fn decades(from: f64, to: f64, count: usize) -> Array1<f64> {
    Array1::linspace(from, to, count).mapv(|power| 10f64.powf(power))
}

/// Asserts that each kept variance is within `tolerance` of its own expected value, and that the components are
/// orthonormal. NaN fails.
#[track_caller]
pub fn assert_variances(pca: &FittedPca, expected: &[f64], tolerance: f64) {
    let how = format!("{:?}, {}", pca.solver(), pca.report());
    assert!(pca.n_components() <= expected.len());
    for (i, (found, expected)) in pca.explained_variance().iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= tolerance * expected, "{i}: {found:e} for {expected:e} ({how})");
    }
    let off = pca.components().dot(&pca.components().t()) - Array2::<f64>::eye(pca.n_components());
    assert!(off.iter().all(|v| v.abs() < 1e-8), "not orthonormal ({how})");
}

/// Asserts that whitened scores are uncorrelated with variance 1, up to `rank`, and exactly 0 beyond.
#[track_caller]
pub fn assert_white<T: Real>(scores: &Array2<T>, rank: usize, tolerance: f64) {
    let scores = scores.mapv(T::f64);
    for ((i, j), v) in (scores.t().dot(&scores) / (scores.nrows() - 1) as f64).indexed_iter() {
        assert!((v - f64::from(i == j && i < rank)).abs() <= tolerance, "scores {i} and {j}: {v:e}");
    }
    assert!(scores.slice(s![.., rank..]).iter().all(|&v| v == 0.0));
}
