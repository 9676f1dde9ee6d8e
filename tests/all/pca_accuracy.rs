//! PCA on the inputs that other libraries get wrong, with every solver on every device.

use eigenfit::synthetic::Synthetic;
use eigenfit::{Device, FittedPca, Pca, PcaSolver, Real, StandardScaler};
use ndarray::{Array2, Axis, array, s};

use crate::common::{devices, noise, seeded};
use crate::exact::*;

/// Fits with both solvers on every device, and gives the tolerance that is promised there.
fn each_fit<T: Real>(pca: Pca, x: &Array2<T>, mut check: impl FnMut(&Device, FittedPca, f64)) {
    for device in devices() {
        let single = size_of::<T>() == 4 || device.adapter().is_some();
        for solver in [PcaSolver::Covariance, PcaSolver::Power] {
            check(&device, pca.solver(solver).fit(&device, x).unwrap(), if single { 1e-4 } else { 1e-8 });
        }
    }
}

fn assert_right<T: Real>(pca: Pca, x: &Array2<T>) {
    let expected = variances(x);
    each_fit(pca.whiten(true), x, |device, fitted, tolerance| {
        assert_variances(&fitted, &expected, tolerance);
        assert_white(
            &fitted.transform(device, x).unwrap(),
            fitted.n_components(),
            100.0 * tolerance.max(1e-7),
        );
    });
}

fn single(x: &Array2<f64>) -> Array2<f32> {
    x.mapv(|v| v as f32)
}

/// With 12 columns, one size that goes on to rounding level and one that stops at the tolerance.
const SIZES: [usize; 2] = [300, 45_000];

#[test]
fn large_means_are_as_if_centred() {
    for rows in SIZES {
        let x = Synthetic::new(rows, 12).matrix::<f64>() * 2.0;
        assert_right(Pca::all(), &single(&(&x + &decades(3.0, 6.0, 12))));
        assert_right(Pca::new(3), &(&x + 1e8));
    }
}

#[test]
fn columns_of_any_scale_keep_every_eigenvalue() {
    for rows in SIZES {
        let x = Synthetic::new(rows, 12).matrix::<f64>();
        assert_right(Pca::all(), &single(&(&x * &decades(-4.0, 4.0, 12))));
        assert_right(Pca::all(), &(&x * &decades(20.0, -20.0, 12)));
    }
}

#[test]
fn the_units_of_the_whole_matrix_do_not_matter() {
    let x = Synthetic::new(200, 40).matrix::<f64>();
    for power in [-25, 25] {
        assert_right(Pca::new(3), &single(&(&x * 10f64.powi(power))));
    }
    for power in [-100, 100] {
        let (x, device) = (&x * 10f64.powi(power), Device::cpu());
        for solver in [PcaSolver::Covariance, PcaSolver::Power] {
            assert_variances(&Pca::new(3).solver(solver).fit(&device, &x).unwrap(), &variances(&x), 1e-10);
        }
    }
}

#[test]
fn singular_values_may_span_eight_decades() {
    for rows in SIZES {
        let expected = decades(0.0, -16.0, 11).to_vec();
        let x = with_variances(rows, 12, &expected);
        // Storing X moves the last eigenvalue by up to 1e-8.
        each_fit(Pca::new(11), &x, |_, fitted, tolerance| {
            assert_variances(&fitted, &expected, 2.0 * tolerance)
        });
        assert_right(Pca::new(11), &single(&with_variances(rows, 12, &decades(0.0, -9.0, 11).to_vec())));
    }
}

#[test]
fn one_dominant_column_does_not_spoil_a_few_components_of_many() {
    let mut x = Synthetic::new(1000, 150).matrix::<f64>();
    x.column_mut(70).mapv_inplace(|v| 1.7e9 + 1e8 * v);
    assert_right(Pca::new(5), &x);
    assert_right(Pca::new(5), &single(&x));
    let tail = variances(&x)[1..].iter().sum::<f64>() / 149.0;
    each_fit(Pca::new(1), &x, |_, fitted, _| {
        assert!((fitted.noise_variance() / tail - 1.0).abs() < 1e-3, "{:?}", fitted.solver());
    });
}

#[test]
fn the_difference_of_two_large_columns_is_not_lost() {
    for seed in 0..2 {
        let mut x = Synthetic::new(45_000, 12).seed(seed).matrix::<f64>() * 0.1;
        let start = &x.column(0) * 1e6;
        x.column_mut(0).assign(&start);
        x.column_mut(1).zip_mut_with(&start, |v, start| *v = start + 30.0 * *v);
        assert_right(Pca::new(2), &single(&x));
    }
}

#[test]
fn a_flat_spectrum_is_within_the_promise() {
    let x = noise(1000, 600, 0);
    let all = Pca::all().fit(&Device::cpu(), &x).unwrap();
    let scores = centred(&x).dot(&all.components().t());
    assert_variances(&all, &(scores.pow2().sum_axis(Axis(0)) / 999.0).to_vec(), 1e-10);
    each_fit(Pca::new(10), &single(&x), |_, fitted, _| {
        assert_variances(&fitted, all.explained_variance(), 1e-4)
    });
    let fitted = Pca::new(10).solver(PcaSolver::Power).fit(&Device::cpu(), &x).unwrap();
    assert_variances(&fitted, all.explained_variance(), 1e-8);
}

#[test]
fn repeated_eigenvalues_are_all_found() {
    let expected: Vec<f64> = (0..199).map(|i| if i < 20 { 2.0 } else { 20.0 / i as f64 }).collect();
    let x = with_variances(600, 200, &expected);
    each_fit(Pca::new(22), &x, |_, fitted, tolerance| assert_variances(&fitted, &expected, tolerance));
}

fn assert_rank<T: Real>(pca: Pca, x: &Array2<T>, expected: &[f64], rank: usize) {
    let expected: Vec<f64> = expected[..rank].iter().copied().chain([0.0; 100]).collect();
    each_fit(pca.whiten(true), x, |device, fitted, tolerance| {
        assert_eq!((fitted.rank(), fitted.noise_variance()), (rank, 0.0), "{:?}", fitted.solver());
        assert_variances(&fitted, &expected, tolerance);
        assert_white(&fitted.transform(device, x).unwrap(), rank, 1e-3);
    });
}

#[test]
fn null_directions_whiten_to_zero_and_lower_the_rank() {
    for (rows, scales) in SIZES.into_iter().flat_map(|rows| [(rows, 0.0), (rows, 3.0)]) {
        let (mut x, labels) = Synthetic::new(rows, 12).classes(3).labelled::<f64>();
        x *= &decades(scales, -scales, 12);
        for (mut row, label) in x.rows_mut().into_iter().zip(labels) {
            (row[1], row[4], row[5]) = (row[0], 14.62, row[2] + 3.0 * row[3]);
            (0..3).for_each(|class| row[6 + class] = f64::from(label as usize == class));
        }
        let expected = variances(&x);
        assert_rank(Pca::all(), &x, &expected, 8);
        assert_rank(Pca::all(), &single(&x), &expected, 8);
    }
}

#[test]
fn a_copied_column_of_nanoseconds_leaves_ordinary_columns_alone() {
    let mut x = Synthetic::new(300, 6).matrix::<f64>();
    x.rows_mut()
        .into_iter()
        .for_each(|mut row| (row[1], row[4]) = (1.7e18 + 1e16 * row[1], 1.7e18 + 1e16 * row[1]));
    let mut merged = x.select(Axis(1), &[0, 1, 2, 3, 5]);
    merged.column_mut(1).mapv_inplace(|v| v * 2f64.sqrt());
    assert_rank(Pca::all(), &x, &variances(&merged), 5);
}

#[test]
fn low_rank_and_constant_matrices_have_null_components() {
    for (rows, columns) in [(900, 200), (30, 3000)] {
        let x = with_variances(rows, columns, &[3.0, 2.0, 1.0]) + 1.0;
        assert_rank(Pca::new(6), &x, &[3.0, 2.0, 1.0], 3);
        assert_rank(Pca::new(6), &single(&x), &[3.0, 2.0, 1.0], 3);
    }
    for shape in [(9, 4), (4, 9)] {
        assert_rank(Pca::all(), &Array2::from_elem(shape, 14.62), &[], 0);
        assert_rank(Pca::fraction(0.5), &Array2::from_elem(shape, 14.62f32), &[], 0);
    }
}

#[test]
fn fewer_rows_than_columns_give_one_null_direction() {
    for x in [Synthetic::new(20, 300).matrix::<f64>(), Synthetic::new(20, 300).raw(true).matrix()] {
        assert_rank(Pca::all(), &x, &variances(&x), 19);
        assert_rank(Pca::all(), &single(&x), &variances(&single(&x)), 19);
    }
    // Only five columns are large, so the other eigenvalues are those of the small columns, 1e24 times less.
    let mut x = Synthetic::new(20, 300).matrix::<f64>();
    x.slice_mut(s![.., ..5]).mapv_inplace(|v| v * 1e12);
    each_fit(Pca::all().whiten(true), &x, |device, fitted, _| {
        assert_white(&fitted.transform(device, &x).unwrap(), 19, 1e-4)
    });
}

#[test]
fn very_wide_data_needs_no_square_matrix() {
    // Its covariance would take 80 GB.
    let x = Synthetic::new(50, 100_000).matrix::<f32>();
    let mut expected = variances(&x);
    expected[49] = 0.0;
    for device in devices() {
        assert_variances(&Pca::all().fit(&device, &x).unwrap(), &expected, 1e-4);
    }
    assert_variances(&Pca::new(2).solver(PcaSolver::Power).fit(&Device::cpu(), &x).unwrap(), &expected, 1e-4);
}

#[test]
fn two_standardised_columns_have_one_sign_in_any_row_order() {
    let x = single(&noise(500, 2, 0).dot(&array![[1.0, -0.3], [0.0, 7.0]]));
    for step in [1, 3, 7, 11, 13, 17, 19, 23] {
        let shuffled = x.select(Axis(0), &(0..500).map(|i| i * step % 500).collect::<Vec<_>>());
        let z = StandardScaler::new()
            .fit(&Device::cpu(), &shuffled)
            .unwrap()
            .transform(&Device::cpu(), &shuffled)
            .unwrap();
        each_fit(Pca::all(), &z, |_, fitted, _| {
            assert!(fitted.components().column(0).iter().all(|&v| v > 0.7))
        });
    }
}

proptest::proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn any_shape_scale_and_offset_is_within_the_promise(
        rows in 2..70usize,
        columns in 1..50usize,
        share in 0.0..1f64,
        spread in 0.0..4f64,
        offset in 0.0..100f64,
        seed in 0..1000u32,
    ) {
        let x = (noise(rows, columns, seed) + offset) * decades(-spread, spread, columns);
        let pca = Pca::new(1 + (share * (rows - 1).min(columns) as f64) as usize);
        assert_right(pca, &x);
        assert_right(pca, &single(&x));
    }
}

#[test]
fn a_direction_of_a_single_row_is_found() {
    let mut x = Synthetic::new(4000, 400).matrix::<f64>();
    for (row, column) in [(17, 5), (2001, 50), (3333, 399)] {
        x.row_mut(row).fill(0.0);
        x.column_mut(column).fill(0.0);
        x[[row, column]] = 45.0 + column as f64 / 40.0;
    }
    let expected = Pca::all().fit(&Device::cpu(), &x).unwrap();
    let found = Pca::new(3).solver(PcaSolver::Power).fit(&Device::cpu(), &single(&x)).unwrap();
    assert_variances(&found, expected.explained_variance(), 1e-4);
}

/// With fewer rows than columns the space also holds null directions, which must not be taken for a gap.
#[test]
fn an_eigenvalue_just_above_a_flat_spectrum_is_found() {
    // Rows are orthogonal waves, in pairs of opposite sign so that the mean is 0.
    let wave = |(row, column): (usize, usize)| {
        let size = if row < 2 { 1.001 } else { 1.0 } * if row % 2 == 0 { 1.0 } else { -1.0 };
        (size * (std::f64::consts::PI * (row / 2 + 1) as f64 * (column as f64 + 0.5) / 600.0).cos()) as f32
    };
    let x = ndarray::Array2::from_shape_fn((560, 600), wave);
    for solver in [eigenfit::PcaSolver::Auto, eigenfit::PcaSolver::Power] {
        let pca = eigenfit::Pca::new(1).solver(solver).fit(&eigenfit::Device::cpu(), &x).unwrap();
        crate::common::assert_close(pca.explained_variance(), &[1.001 * 1.001 * 600.0 / 559.0], 1e-4);
    }
}

/// A block sees only as many directions of a cluster as it has vectors.
#[test]
fn every_member_of_a_cluster_is_found() {
    for (members, width) in [(5, 0.0), (9, 0.0), (14, 0.0), (5, 1e-9), (9, 1e-5), (6, 1e-3), (300, 1e-6)] {
        let variance = |i: usize| match i.saturating_sub(members + 1) {
            _ if i < 2 => 3.0 - i as f64,
            0 => 1.0 - width * i as f64 / members as f64,
            beyond => 0.7 / beyond as f64,
        };
        let all: Vec<f64> = (0..320).map(variance).collect();
        for (variances, count) in [(&all[..], 16), (&all[2..members + 2], 2)] {
            let x = with_variances(330, 700, variances);
            for solver in [PcaSolver::Power, PcaSolver::Covariance] {
                let pca = Pca::new(count).solver(solver);
                assert_variances(&pca.fit(&Device::cpu(), &x).unwrap(), variances, 1e-8);
                assert_variances(&pca.fit(&Device::cpu(), &single(&x)).unwrap(), variances, 1e-4);
            }
        }
    }
}

#[test]
fn equal_eigenvalues_beside_null_directions_converge() {
    for (rows, columns, count) in [(89, 204, 4), (143, 339, 5), (142, 606, 26)] {
        let variances: Vec<f64> = (1..rows).map(|i| if i == 1 { 1.01 } else { 1.0 }).collect();
        let (x, pca) =
            (with_variances(rows, columns, &variances) + 1.0, Pca::new(count).solver(PcaSolver::Power));
        assert_variances(&pca.fit(&Device::cpu(), &x).unwrap(), &variances, 1e-8);
        assert_variances(&pca.fit(&Device::cpu(), &single(&x)).unwrap(), &variances, 1e-4);
    }
}
