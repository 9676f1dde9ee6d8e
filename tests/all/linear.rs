//! Fits of both classifiers against the accuracy promise, on ordinary and on awkward inputs.

use eigenfit::backend::{Reference, RowData};
use eigenfit::prelude::*;
use eigenfit::synthetic::Synthetic;
use eigenfit::{FittedClassifier, Stop};
use ndarray::{Array2, Axis, aview1, concatenate, s};

use crate::common::{dataset, devices, noise};
use crate::optimum::{Spec, judge};

/// Fits `x` as `f64` and as `f32` on every device, and holds each fit to the promise.
#[track_caller]
fn assert_optimal(
    spec: Spec,
    x: &Array2<f64>,
    labels: &[u32],
    weights: Option<&[f64]>,
) -> FittedClassifier<u32> {
    let single = x.mapv(|v| v as f32);
    let ones = vec![1.0; x.nrows()];
    let mut models = Vec::new();
    for device in devices() {
        let fit = spec.classifier();
        let fits = match weights {
            None => [fit.fit(&device, x, labels), fit.fit(&device, &single, labels)],
            Some(w) => {
                [fit.fit(&device, &x.weighted(w), labels), fit.fit(&device, &single.weighted(w), labels)]
            }
        };
        for (model, (x, promise)) in fits.into_iter().zip([(x.clone(), 1e-8), (single.mapv(f64::from), 1e-6)])
        {
            let model = model.unwrap_or_else(|error| panic!("{spec:?}, promise {promise:e}: {error}"));
            let promise = if model.report().device == "cpu" { promise } else { 1e-6 };
            let (objective, excess) = judge(spec, x.view(), labels, Some(weights.unwrap_or(&ones)), &model);
            assert!(excess <= promise, "{spec:?}: {excess:e} above the optimum after {}", model.report());
            let reported = model.convergence().objective / if spec.hinge { spec.c } else { 1.0 };
            assert!(
                (reported / objective - 1.0).abs() < 1e-3,
                "{spec:?}: reported {reported}, is {objective}"
            );
            assert_eq!(model.convergence().stop, Stop::Optimum);
            models.push(model);
        }
    }
    models.remove(0)
}

fn both(x: &Array2<f64>, labels: &[u32]) {
    for spec in [Spec::LOGISTIC, Spec::SVC] {
        assert_optimal(spec, x, labels, None);
    }
}

fn every_setting() -> Vec<Spec> {
    let penalties = [
        (false, 1.0, 0.0),
        (false, 1e-3, 0.0),
        (false, 0.1, 1.0),
        (false, 0.1, 0.5),
        (true, 1.0, 0.0),
        (true, 0.03, 1.0),
    ];
    let spec = |(hinge, c, l1_ratio)| [true, false].map(|intercept| Spec { hinge, c, l1_ratio, intercept });
    penalties.into_iter().flat_map(spec).collect()
}

#[test]
fn small_fits_reach_the_optimum_under_every_setting() {
    for (classes, raw) in [(2, false), (2, true), (4, false), (3, true)] {
        let (x, labels) = Synthetic::new(300, 6).classes(classes).raw(raw).seed(classes as u64).labelled();
        let weights: Vec<f64> = (0..300).map(|row| f64::from(row % 4) * 0.7).collect();
        for spec in every_setting() {
            assert_optimal(spec, &x, &labels, raw.then_some(&weights));
        }
    }
}

#[test]
fn fits_that_start_from_a_sample_reach_the_optimum() {
    for (classes, raw) in [(2, true), (3, false)] {
        let (x, labels) = Synthetic::new(12_000, 9).classes(classes).raw(raw).labelled();
        for spec in every_setting().into_iter().step_by(if raw { 1 } else { 3 }) {
            assert_optimal(spec, &x, &labels, None);
        }
    }
}

#[test]
fn an_ordinary_fit_takes_few_passes() {
    let (x, labels) = Synthetic::new(60_000, 40).raw(true).labelled::<f32>();
    for device in devices() {
        let report = LogisticRegression::new().fit(&device, &x, &labels).unwrap().report().clone();
        assert!(report.passes <= 7, "{report}");
    }
}

#[test]
fn unscaled_breast_cancer_reaches_its_optimum() {
    let (x, labels) = dataset("breast_cancer");
    let model = assert_optimal(Spec::LOGISTIC, &x, &labels, None);
    assert!((model.convergence().objective - 53.79).abs() < 0.005);
    for spec in [
        Spec::SVC,
        Spec { c: 1e4, ..Spec::LOGISTIC },
        Spec { l1_ratio: 1.0, ..Spec::LOGISTIC },
        Spec { l1_ratio: 1.0, ..Spec::SVC },
    ] {
        assert_optimal(spec, &x, &labels, None);
    }
}

#[test]
fn nearly_separable_digits_reach_their_optimum() {
    let (x, labels) = dataset("digits");
    let rows: Vec<usize> = (0..900).filter(|&row| [1, 3, 8].contains(&labels[row])).collect();
    let labels: Vec<u32> = rows.iter().map(|&row| labels[row] / 3).collect();
    let x = x.select(Axis(0), &rows);
    for spec in
        [Spec::LOGISTIC, Spec::SVC, Spec { c: 1e3, ..Spec::SVC }, Spec { l1_ratio: 1.0, ..Spec::LOGISTIC }]
    {
        assert_optimal(spec, &x, &labels, None);
    }
}

#[test]
fn timestamp_columns_do_not_stall_either_classifier() {
    for rows in [400, 10_000] {
        let (x, labels) = Synthetic::new(rows, 5).labelled::<f64>();
        let start = noise(rows, 1, 1) * 1e7 + 1.7e9;
        let end = &start + &(&x.slice(s![.., ..1]) * 2e4) + 9e4;
        for x in [concatenate![Axis(1), start, x], concatenate![Axis(1), start, x.slice(s![.., 1..]), end]] {
            both(&x, &labels);
            assert_optimal(Spec { intercept: false, ..Spec::LOGISTIC }, &x, &labels, None);
            assert_optimal(Spec { l1_ratio: 1.0, ..Spec::SVC }, &x, &labels, None);
        }
    }
}

#[test]
fn forty_five_positives_sorted_last_are_not_missed() {
    let mut x = noise(100_000, 4, 2);
    x.slice_mut(s![99_955.., ..2]).mapv_inplace(|v| v + 2.0);
    both(&x, &(0..100_000).map(|row| u32::from(row >= 99_955)).collect::<Vec<_>>());
}

#[test]
fn rare_and_complete_one_hot_columns_reach_the_optimum() {
    let (x, mut labels) = Synthetic::new(20_000, 4).labelled::<f64>();
    let level = |row: usize| if row.is_multiple_of(97) { 3 + row / 97 % 20 } else { row % 3 };
    (0..20_000).filter(|&row| level(row) > 15).for_each(|row| labels[row] = 1);
    let x =
        concatenate![Axis(1), x, Array2::from_shape_fn((20_000, 23), |(row, j)| f64::from(level(row) == j))];
    both(&x, &labels);
    assert_optimal(Spec { c: 1e4, ..Spec::LOGISTIC }, &x, &labels, None);
}

#[test]
fn heavy_tails_reach_the_optimum() {
    let (x, labels) = Synthetic::new(15_000, 8).labelled::<f64>();
    both(&(x / noise(15_000, 8, 3).abs()), &labels);
}

#[test]
fn one_huge_value_does_not_hide_its_column() {
    for rows in [500, 12_000] {
        let (clean, labels) = Synthetic::new(rows, 4).labelled::<f64>();
        for spec in [Spec::LOGISTIC, Spec::SVC] {
            let expected =
                spec.classifier().fit(&Device::cpu(), &clean.slice(s![1.., ..]), &labels[1..]).unwrap();
            let column =
                (0..4).max_by_key(|&j| (expected.coefficients()[[0, j]].abs() * 1e6) as u64).unwrap();
            let agrees = (expected.coefficients()[[0, column]] > 0.0) == (labels[0] == 1);
            let mut x = clean.clone();
            // On the right side of the boundary the row costs nothing, so the optimum is that of the other rows.
            x[[0, column]] = if agrees { 1e12 } else { -1e12 };
            for device in devices() {
                let model = spec.classifier().fit(&device, &x.mapv(|v| v as f32), &labels).unwrap();
                let excess = model.convergence().objective / expected.convergence().objective - 1.0;
                assert!(excess.abs() < 2e-6, "{spec:?}, {rows} rows: {excess:e}");
            }
            // On the wrong side it holds the coefficient at 0.
            x[[0, column]] *= -1.0;
            let others: Vec<usize> = (0..4).filter(|&j| j != column).collect();
            let without = clean.select(Axis(1), &others);
            let expected =
                spec.classifier().fit(&Device::cpu(), &without.slice(s![1.., ..]), &labels[1..]).unwrap();
            for device in devices() {
                let model = spec.classifier().fit(&device, &x.mapv(|v| v as f32), &labels).unwrap();
                let excess = model.convergence().objective / expected.convergence().objective - 1.0;
                assert!(excess.abs() < 2e-6, "{spec:?}, {rows} rows, wrong side: {excess:e}");
            }
        }
    }
}

#[test]
fn duplicate_and_constant_columns_are_harmless_with_or_without_a_penalty() {
    let (x, labels) = Synthetic::new(600, 3).labelled::<f64>();
    let x = concatenate![
        Axis(1),
        x,
        x.slice(s![.., ..1]),
        Array2::from_elem((600, 1), 14.62),
        Array2::zeros((600, 1))
    ];
    for (c, intercept) in [(1.0, true), (1.0, false), (f64::INFINITY, true), (f64::INFINITY, false)] {
        let model = assert_optimal(Spec { c, intercept, ..Spec::LOGISTIC }, &x, &labels, None);
        assert!(model.coefficients().iter().all(|v| v.abs() < 20.0), "{}", model.coefficients());
    }
}

#[test]
fn columns_in_extreme_units_reach_the_optimum() {
    let (x, labels) = Synthetic::new(500, 5).labelled::<f64>();
    let x = x * aview1(&[1e-10, 1e-4, 1.0, 1e8, 1e25]);
    both(&x, &labels);
    assert_optimal(Spec { c: f64::INFINITY, ..Spec::LOGISTIC }, &x, &labels, None);
}

#[test]
fn two_nearly_equal_columns_among_many_independent_ones_are_resolved() {
    let mut x = noise(1500, 300, 6);
    let labels: Vec<u32> =
        x.rows().into_iter().map(|row| u32::from(row[0] + row[1] > 2.0 * row[299])).collect();
    let start = &noise(1500, 1, 7).column(0) * 1e5;
    x.column_mut(299).assign(&start);
    x.column_mut(0).scaled_add(1.0, &start);
    both(&x, &labels);
}

/// The columns add up to almost nothing, and that remainder decides the class. Rounded rows would not show it.
#[test]
fn a_faint_direction_spread_over_many_columns_is_found() {
    let (mut x, signal) = (noise(900, 260, 8), noise(900, 2, 9));
    x += &(&signal.column(0) * 1e-5 - x.mean_axis(Axis(1)).unwrap()).insert_axis(Axis(1));
    x.column_mut(1).scaled_add(3.0, &signal.column(1));
    x.column_mut(2).scaled_add(-3.0, &signal.column(1));
    let labels: Vec<u32> =
        (0..900).map(|i| u32::from(signal[[i, 0]] > ((i * 7 % 11) as f64 - 5.0))).collect();
    let spec = Spec { c: 1e8, ..Spec::LOGISTIC };
    let model = spec.classifier().fit(&Device::cpu(), &x, &labels).unwrap();
    assert!(judge(spec, x.view(), &labels, None, &model).1 <= 1e-8);
}

/// Copies with the other label fix most of the objective, so the solver may stop while the other rows' curvature is
/// next to nothing. A Newton step from there can run far into them.
#[test]
fn conflicting_copies_among_separable_rows_reach_the_optimum() {
    for seed in 0..6 {
        let mut x = (noise(90, 200, seed).dot(&noise(200, 200, 99)) * 4.0).mapv(|v| v as f32);
        let labels: Vec<u32> = x.rows().into_iter().map(|row| u32::from(row[0] > row[1])).collect();
        let copies = x.slice(s![60.., ..]).to_owned();
        x.slice_mut(s![..30, ..]).assign(&copies);
        let (spec, x) = (Spec { c: 800.0, ..Spec::LOGISTIC }, concatenate![Axis(1), x, x]);
        let model = spec.classifier().fit(&Device::cpu(), &x, &labels).unwrap();
        let narrow = x.slice(s![.., ..200]).mapv(f64::from);
        let optimum = Spec { c: 1600.0, ..spec }.classifier().fit(&Device::cpu(), &narrow, &labels).unwrap();
        let z = model.decision_values(&Device::cpu(), &x.mapv(f64::from)).unwrap();
        let loss =
            z.iter().zip(&labels).map(|(z, &label)| (z * (1.0 - 2.0 * f64::from(label))).exp().ln_1p());
        let value = loss.sum::<f64>() + model.coefficients().pow2().sum() / 1600.0;
        assert!(value / optimum.convergence().objective - 1.0 <= 1e-6, "seed {seed}: {value}");
    }
}

/// Early steps make more coefficients non-zero than there are rows, so the Hessian of those is singular.
#[test]
fn a_weak_l1_penalty_on_few_rows_reaches_the_optimum() {
    for seed in 0..40 {
        let x = noise(27, 81, seed).dot(&noise(81, 81, 99)) * 3.0;
        let labels: Vec<u32> = (0..27).map(|row| row % 2).collect();
        let model = LogisticRegression::new().c(20.0).l1_ratio(1.0).fit(&Device::cpu(), &x, &labels).unwrap();
        let p = model.probabilities(&Device::cpu(), &x).unwrap();
        let pulls = (&p.column(1) - &aview1(&labels).mapv(f64::from)).dot(&x) * 20.0;
        for (pull, &w) in pulls.iter().zip(model.coefficients()) {
            let excess = if w == 0.0 { pull.abs() - 1.0 } else { (pull + w.signum()).abs() };
            assert!(excess < 1e-4, "seed {seed}: {pull} on {w}");
        }
    }
}

#[test]
fn a_weak_l1_penalty_on_nearly_equal_columns_reaches_the_optimum_in_f32() {
    let (mut x, labels) = Synthetic::new(2000, 8).classes(4).labelled::<f64>();
    let near = &x.column(1) * &(1.0 + 1e-4 * &noise(2000, 1, 3).column(0));
    x.column_mut(0).assign(&near);
    let (single, model) = (x.mapv(|v| v as f32), LogisticRegression::new().c(2e3).l1_ratio(1.0));
    let found = model.fit(&Device::cpu(), &single, &labels).unwrap().convergence();
    let expected = model.fit(&Device::cpu(), &single.mapv(f64::from), &labels).unwrap().convergence();
    assert!((found.objective / expected.objective - 1.0).abs() <= 1e-6, "{found:?} for {expected:?}");
}

#[test]
fn hessians_of_rounded_rows_reach_the_optimum() {
    let (x, labels) = Synthetic::new(1500, 257).raw(true).labelled::<f64>();
    assert_optimal(Spec::LOGISTIC, &x, &labels, None);
}

#[test]
fn more_columns_than_rows_reach_the_optimum() {
    let (x, labels) = Synthetic::new(60, 300).raw(true).labelled::<f64>();
    both(&x, &labels);
    assert_optimal(Spec { l1_ratio: 1.0, ..Spec::LOGISTIC }, &x, &labels, None);
}

#[test]
fn few_long_rows_reach_the_optimum_in_their_span() {
    let (x, labels) = Synthetic::new(40, 520).raw(true).labelled::<f64>();
    let weights: Vec<f64> = (0..40).map(|row| f64::from(row % 5)).collect();
    let by_column = x.t().as_standard_layout().into_owned().reversed_axes();
    for (spec, x) in
        [(Spec::LOGISTIC, &x), (Spec { intercept: false, ..Spec::LOGISTIC }, &by_column), (Spec::SVC, &x)]
    {
        let spec = Spec { c: 1e-4, ..spec };
        let model = spec.classifier().fit(&Device::cpu(), &x.weighted(&weights), &labels).unwrap();
        assert!(judge(spec, x.view(), &labels, Some(&weights), &model).1 <= 1e-8, "{spec:?}");
        assert_eq!(model.report().passes, 1, "{spec:?}");
    }
}

/// Too wide for any Hessian. Repeating each column m times, divided by √m, leaves an L2 optimum as it was.
#[test]
fn very_wide_fits_equal_their_narrow_equivalent() {
    let (narrow, labels) = Synthetic::new(200, 50).classes(3).labelled::<f64>();
    let wide = Array2::from_shape_fn((200, 5000), |(row, j)| narrow[[row, j % 50]] / 10.0);
    let padded = concatenate![Axis(1), narrow, noise(200, 4950, 4) * 1e-3];
    let lasso = |spec: Spec| Spec { l1_ratio: 1.0, ..spec };
    for (spec, x) in [
        (Spec::LOGISTIC, &wide),
        (Spec::SVC, &wide),
        (lasso(Spec::LOGISTIC), &padded),
        (lasso(Spec::SVC), &padded),
    ] {
        let expected =
            spec.classifier().fit(&Device::cpu(), &narrow, &labels).unwrap().convergence().objective;
        // A backend that does not lend its rows leaves all the work to descent.
        let remote = Device::cpu().attach(Reference::new(x.view(), RowData::labelled(&labels, 3)));
        let far =
            (spec.l1_ratio == 0.0).then(|| spec.classifier().fit_passes(&remote, vec![0, 1, 2]).unwrap());
        for model in far.into_iter().chain([spec.classifier().fit(&Device::cpu(), x, &labels).unwrap()]) {
            let excess = model.convergence().objective / expected - 1.0;
            assert!(excess.abs() < 1e-8, "{spec:?}: {excess:e} after {}", model.report());
        }
    }
}

#[test]
fn an_l1_penalty_gives_exact_zeros() {
    let (x, labels) = Synthetic::new(12_000, 4).labelled::<f64>();
    let x = concatenate![Axis(1), x, noise(12_000, 6, 5) * 0.1];
    for spec in [Spec::LOGISTIC, Spec::SVC] {
        let model = assert_optimal(Spec { l1_ratio: 1.0, c: 0.01, ..spec }, &x, &labels, None);
        assert_eq!(model.coefficients().slice(s![0, 4..]).to_vec(), [0.0; 6]);
        assert!(model.coefficients().iter().any(|&v| v != 0.0));
    }
}

/// Its coefficient then slides along the tail of the loss, and loses the curvature that a Hessian saw.
#[test]
fn a_class_may_be_absent_from_rare_columns() {
    for (seed, classes, c, l1_ratio) in
        [(2, 5, 3e3, 0.0), (19, 3, 1e3, 0.0), (30, 5, 3e3, 0.0), (2, 5, 3e3, 1.0)]
    {
        let mut x = noise(14_000, 40, seed);
        for (j, mut column) in x.columns_mut().into_iter().enumerate().skip(3) {
            column.mapv_inplace(|v| f64::from(v > 1.0 + j as f64 / 21.0));
        }
        let mut w = noise(40, classes, seed + 10) / 2.0;
        w.slice_mut(s![5..;4, 0]).fill(-30.0);
        let z = x.dot(&w) + noise(14_000, classes, seed + 20);
        let best =
            |z: ndarray::ArrayView1<f64>| (0..classes).max_by(|&a, &b| z[a].total_cmp(&z[b])).unwrap() as u32;
        let (labels, spec): (Vec<u32>, _) =
            (z.rows().into_iter().map(best).collect(), Spec { c, l1_ratio, ..Spec::LOGISTIC });
        let (device, single) = (Device::cpu(), x.mapv(|v| v as f32));
        let fits =
            [spec.classifier().fit(&device, &x, &labels), spec.classifier().fit(&device, &single, &labels)];
        for (fit, promise) in fits.into_iter().zip([1e-8, 1e-6]) {
            let excess = judge(spec, x.view(), &labels, None, &fit.unwrap()).1;
            // The stop aims well inside the promise, so a near miss is a fault too.
            assert!(excess <= promise / 2.0, "{spec:?}: {excess:e}");
        }
    }
}
