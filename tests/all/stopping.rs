//! When a fit ends, and what it says about that: tolerances, warm starts, bounds and separation.

use std::assert_matches;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use eigenfit::prelude::*;
use eigenfit::synthetic::Synthetic;
use eigenfit::{Error, Separation, Stop};
use ndarray::{Array2, s};

use crate::common::{devices, noise};

#[test]
fn a_looser_tolerance_takes_fewer_steps_and_its_bound_holds() {
    let (x, labels) = Synthetic::new(3000, 40).classes(4).labelled::<f64>();
    for l1_ratio in [0.0, 1.0] {
        let fit = |tolerance| {
            let settings = LogisticRegression::new().l1_ratio(l1_ratio).tolerance(tolerance);
            settings.fit(&Device::cpu(), &x, &labels).unwrap().convergence()
        };
        let (exact, loose) = (fit(0.0), fit(0.05));
        assert_eq!(fit(1e-12), exact);
        assert!(l1_ratio > 0.0 || loose.iterations < exact.iterations);
        let (bound, excess) = (loose.excess.unwrap().share, 1.0 - exact.objective / loose.objective);
        assert!(0.0 < excess && excess <= bound && bound <= 0.05, "{excess:e}, {bound:e}");
    }
    for tolerance in [-1.0, f64::NAN, f64::INFINITY] {
        let error = LinearSvc::new().tolerance(tolerance).fit(&Device::cpu(), &x, &labels);
        assert_matches!(error, Err(Error::Parameter { name, .. }) if name == "tolerance");
    }
}

#[test]
fn a_ridge_gives_a_proof_and_no_penalty_an_estimate() {
    for rows in [500, 60_000] {
        let (x, labels) = Synthetic::new(rows, 6).raw(true).labelled::<f32>();
        for device in devices() {
            let excess = |settings: LogisticRegression| {
                settings.fit(&device, &x, &labels).unwrap().convergence().excess.unwrap()
            };
            let (ridge, none) =
                (excess(LogisticRegression::new()), excess(LogisticRegression::unpenalised()));
            assert!(ridge.proved && !none.proved && ridge.share.max(none.share) <= 1e-6, "{ridge}; {none}");
        }
    }
}

#[test]
fn every_bound_on_the_way_lies_below_the_optimum() {
    let (x, labels) = Synthetic::new(20_000, 30).classes(3).labelled::<f64>();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let sink = seen.clone();
    let device = Device::cpu().with_progress(move |progress| {
        sink.lock().unwrap().extend(progress.standing);
        ControlFlow::Continue(())
    });
    let optimum =
        LogisticRegression::new().c(0.01).fit(&device, &x, &labels).unwrap().convergence().objective;
    let seen = seen.lock().unwrap();
    assert!(seen.iter().any(|standing| standing.bound < 1e-3));
    assert!(
        seen.iter().all(|standing| standing.objective * (1.0 - standing.bound) <= optimum * (1.0 + 1e-12))
    );
}

#[test]
fn a_warm_start_saves_steps_and_changes_no_optimum() {
    let (x, labels) = Synthetic::new(2000, 120).classes(3).raw(true).labelled::<f64>();
    let device = Device::cpu();
    let other = LogisticRegression::new().fit(&device, &x.slice(s![.., ..5]), &labels).unwrap();
    macro_rules! check {
        ($settings:expr) => {
            let cold = $settings.fit(&device, &x, &labels).unwrap();
            let warm = $settings.warm_start(&cold).fit(&device, &x, &labels).unwrap().convergence();
            assert!(warm.iterations < cold.convergence().iterations / 2);
            assert!((warm.objective / cold.convergence().objective - 1.0).abs() < 1e-8);
            assert_eq!($settings.warm_start(&other).fit(&device, &x, &labels).unwrap(), cold);
        };
    }
    check!(LogisticRegression::new());
    check!(LogisticRegression::new().l1_ratio(1.0).intercept(false));
    check!(LinearSvc::new().c(0.01));
}

#[test]
fn partial_separation_is_named_with_any_number_of_classes_or_columns() {
    for (rows, columns, classes) in [(600, 3, 2), (1000, 3, 30), (2000, 4, 50), (6000, 90, 48)] {
        let mut x: Array2<f64> = noise(rows, columns, 3);
        let labels: Vec<usize> = (0..rows).map(|row| row % classes).collect();
        x.column_mut(2)
            .iter_mut()
            .enumerate()
            .for_each(|(row, x)| *x = f64::from(row % classes == 1 && row < 10 * classes));
        let error = LogisticRegression::unpenalised().fit(&Device::cpu(), &x, &labels).unwrap_err();
        assert_eq!(error, Error::Separable { column: Some(2), class: "1".into() });
        let kept = LogisticRegression::unpenalised().accept_unconverged(true);
        let single = kept.fit(&Device::cpu(), &x.mapv(|v| v as f32), &labels).unwrap().convergence();
        assert_eq!(single.separation, Some(Separation { column: Some(2), class: 1 }));
    }
}

#[test]
fn a_separable_fold_is_not_a_table_without_an_optimum() {
    let x = Array2::from_shape_fn((40, 1), |(row, _)| row as f64);
    let labels: Vec<bool> = (0..40).map(|row| row >= 20 || row == 3).collect();
    let pipeline = Pipeline::from(LogisticRegression::unpenalised());
    let search = GridSearch::new([pipeline.clone()]).fit(&Device::cpu(), &x, &labels).unwrap();
    assert_eq!(
        (search.model.convergence().stop, search.comparison.choice().stop),
        (Stop::Optimum, Stop::Separable)
    );
    assert!(search.to_string().contains("a fold are separable"));
    let error = pipeline.cross_validate(&Device::cpu(), &x, &labels, Folds::default(), Metric::Accuracy);
    assert!(error.unwrap_err().to_string().contains("a fold are separable"));
}
