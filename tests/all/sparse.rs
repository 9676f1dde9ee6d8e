//! Sparse X: its checks, and fits that must equal those on the same values held densely.

use eigenfit::prelude::*;
use eigenfit::{Error, Stop};
use ndarray::{Array2, Axis};

use crate::common::{assert_close, compressed, devices, noise};

/// Rows like short documents, whose first columns are frequent, with labels that depend on them.
fn documents(rows: usize, columns: usize, classes: usize) -> (Array2<f64>, Vec<usize>) {
    let (chance, size) = (noise(rows, columns, 1), noise(rows, columns, 2));
    let x = Array2::from_shape_fn((rows, columns), |(i, j)| {
        let is_there = chance[[i, j]] > 0.3 * (1.0 + j as f64).ln() + 0.3 && i % 50 != 7;
        if is_there { f64::from((0.3 + 0.1 * size[[i, j]]) as f32) } else { 0.0 }
    });
    let scores = x.dot(&noise(columns, classes, 3)) + 0.5 * noise(rows, classes, 4);
    let best =
        |row: ndarray::ArrayView1<'_, f64>| (0..classes).max_by(|&a, &b| row[a].total_cmp(&row[b])).unwrap();
    (x, scores.rows().into_iter().map(best).collect())
}

#[test]
fn broken_parts_are_refused_with_their_row() {
    let problem = |starts: &[i32], indices: &[i64]| {
        Sparse::new(4, starts, indices, vec![1.0; 3]).map(|x| x.dim()).map_err(|error| error.to_string())
    };
    assert_eq!(problem(&[0, 1, 1, 3], &[3, 2, 0]), Ok((3, 4)));
    for (starts, indices, cause) in [
        (
            &[0, 1, 3][..],
            &[0, 1, 4][..],
            "row 1 of the sparse X has the column index 4, but there are 4 columns",
        ),
        (&[0, 1, 3], &[-1, 1, 2], "row 0 of the sparse X has the column index -1"),
        (&[0, 2, 1, 3], &[0, 1, 2], "row 1 of the sparse X runs from 2 to 1"),
        (&[0, 1, 9], &[0, 1, 2], "row 1 of the sparse X runs from 1 to 9"),
        (&[-2, 3], &[0, 1, 2], "row 0 of the sparse X runs from -2 to 3"),
        (&[], &[0, 1, 2], "length of the row pointer"),
        (&[0, 2], &[0, 1], "number of column indices"),
    ] {
        assert!(problem(starts, indices).unwrap_err().contains(cause), "{cause}");
    }
}

#[test]
fn repeated_indices_add_up_and_stored_zeros_are_zeros() {
    let x =
        Sparse::new(3, &[0, 3, 3, 5, 6][..], &[2, 0, 2, 1, 0, 0][..], &[1.0, 4.0, 2.0, 0.0, -1.0, 5.0][..])
            .unwrap();
    let dense = ndarray::array![[4.0, 0.0, 3.0], [0.0, 0.0, 0.0], [-1.0, 0.0, 0.0], [5.0, 0.0, 0.0]];
    let [found, expected] =
        [Covariance::new().fit(&Device::cpu(), &x), Covariance::new().fit(&Device::cpu(), &dense)];
    assert_close(found.unwrap().matrix(), expected.unwrap().matrix(), 1e-14);
}

#[test]
fn values_that_are_not_finite_are_named_on_every_route() {
    let (mut dense, labels) = documents(600, 900, 2);
    let model = LinearSvc::new().fit(&Device::cpu(), &compressed::<f64>(&dense), &labels).unwrap();
    dense[[411, 800]] = f64::NAN;
    let (x, fault) = (compressed::<f64>(&dense), Error::NonFinite { row: 411, column: 800 });
    let weights = Vec::from_iter((0..600).map(|row| f64::from(row != 411)));
    for device in devices() {
        assert_eq!(LinearSvc::new().fit(&device, &x, &labels).unwrap_err(), fault);
        assert_eq!(Pca::new(2).fit(&device, &x).unwrap_err(), fault);
        assert_eq!(model.predict(&device, &x).unwrap_err(), fault);
        assert_eq!(
            model.predict(&device, &x.rows(410..412)).unwrap_err(),
            Error::NonFinite { row: 1, column: 800 }
        );
        assert_eq!(StandardScaler::new().fit(&device, &x).unwrap().weight()[799..=800], [600.0, 599.0]);
    }
    assert_eq!(LinearSvc::new().fit(&Device::cpu(), &x.weighted(&weights), &labels).unwrap_err(), fault);
}

#[test]
fn every_classifier_reaches_the_dense_optimum_with_the_same_bits_at_any_thread_count() {
    let logistic = LogisticRegression::new;
    let all: [Classifier; 9] = [
        logistic().into(),
        logistic().c(300.0).class_weight(ClassWeight::Balanced).into(),
        logistic().intercept(false).into(),
        logistic().l1_ratio(1.0).c(3.0).into(),
        logistic().l1_ratio(0.5).intercept(false).into(),
        LinearSvc::new().into(),
        LinearSvc::new().c(20.0).intercept_scaling(10.0).into(),
        LinearSvc::new().l1(true).c(0.3).into(),
        LinearSvc::new().hinge(true).into(),
    ];
    for classes in [2, 3] {
        let (dense, labels) = documents(700, 600, classes);
        let (x, weights) =
            (compressed::<f64>(&dense), Vec::from_iter((0..700).map(|row| f64::from(row % 4))));
        for classifier in &all {
            let expected = classifier.fit(&Device::cpu(), &dense.weighted(&weights), &labels).unwrap();
            let on = |threads| {
                classifier.fit(&Device::cpu().with_threads(threads), &x.weighted(&weights), &labels)
            };
            let found = on(1).unwrap();
            assert_eq!(found.convergence().stop, Stop::Optimum, "{classifier}");
            assert_close(&[found.convergence().objective], &[expected.convergence().objective], 1e-8);
            assert_close(
                &found.decision_values(&Device::cpu(), &x).unwrap(),
                &expected.decision_values(&Device::cpu(), &dense).unwrap(),
                5e-3,
            );
            assert_eq!(found, on(3).unwrap());
        }
    }
}

#[test]
fn a_timestamp_beside_word_counts_keeps_the_promise_on_every_device() {
    let (mut dense, labels) = documents(500, 300, 2);
    for (row, stamp) in dense.column_mut(5).iter_mut().enumerate() {
        *stamp = f64::from(1.7e9_f32 + 128.0 * (row * 37 % 101 + 30 * labels[row]) as f32);
    }
    let pca = Pca::new(4).fit(&Device::cpu(), &dense).unwrap();
    for device in devices() {
        for classifier in [Classifier::from(LogisticRegression::new()), LinearSvc::new().into()] {
            let expected = classifier.fit(&Device::cpu(), &dense, &labels).unwrap();
            let found = classifier.fit(&device, &compressed::<f32>(&dense), &labels).unwrap();
            assert_close(&[found.convergence().objective], &[expected.convergence().objective], 1e-6);
            let values =
                expected.decision_values(&device, &compressed::<f32>(&dense)).unwrap().mapv(f64::from);
            assert_close(&values, &expected.decision_values(&Device::cpu(), &dense).unwrap(), 1e-5);
        }
        for solver in [PcaSolver::Covariance, PcaSolver::Power] {
            let found = Pca::new(4).solver(solver).fit(&device, &compressed::<f32>(&dense)).unwrap();
            let ratios = found.explained_variance().iter().zip(pca.explained_variance()).map(|(a, b)| a / b);
            assert_close(&Vec::from_iter(ratios), &[1.0; 4], 1e-4);
        }
    }
}

#[test]
fn power_iteration_keeps_the_noise_variance_of_words_beside_timestamps() {
    let (mut x, _) = documents(400, 600, 2);
    let times = noise(400, 2, 5);
    x.column_mut(7).assign(&(1.7e9 + 3e6 * &times.column(0)));
    x.column_mut(9).assign(&(1.7e9 + 3e6 * &times.column(0) + 1e5 * &times.column(1)));
    let [found, exact] = [PcaSolver::Power, PcaSolver::Covariance]
        .map(|solver| Pca::new(6).solver(solver).fit(&Device::cpu(), &compressed::<f64>(&x)).unwrap());
    assert_eq!(found.solver(), PcaSolver::Power);
    assert!((found.noise_variance() / exact.noise_variance() - 1.0).abs() < 1e-6);
    let ratios = found.explained_variance().iter().zip(exact.explained_variance()).map(|(a, b)| a / b);
    ratios.for_each(|ratio| assert!((ratio - 1.0).abs() < 1e-8, "{ratio}"));
}

#[test]
fn searches_scale_and_reduce_sparse_rows_as_they_do_dense_ones() {
    let (dense, labels) = documents(400, 500, 3);
    let scaled = || Pipeline::new().scale(StandardScaler::new());
    let search = GridSearch::new([
        Pipeline::new().classify(LinearSvc::new()),
        scaled().classify(LogisticRegression::new().c(0.01)),
        scaled().classify(LinearSvc::new().c(0.001)),
        scaled().pca(Pca::new(5)),
    ]);
    let search = search.folds(StratifiedKFold::new(3)).metric(Metric::Accuracy);
    let means =
        |found: eigenfit::Comparison| Vec::from_iter(found.candidates.iter().map(|one| one.score().mean));
    let expected = means(search.compare(&Device::cpu(), &dense, &labels).unwrap());
    for device in devices() {
        assert_close(
            &means(search.compare(&device, &compressed::<f64>(&dense), &labels).unwrap()),
            &expected,
            0.01,
        );
    }
}

#[test]
fn a_scaler_that_does_not_centre_keeps_rows_sparse() {
    let (dense, device) = (documents(60, 40, 2).0, Device::cpu());
    let x = compressed::<f64>(&dense);
    let scaler = StandardScaler::new().with_mean(false).fit(&device, &x).unwrap();
    let scaled = scaler.transform_sparse(&x).unwrap();
    let deviations = dense.std_axis(Axis(0), 0.0);
    assert!(
        (0..60)
            .all(|i| scaled.row(i).all(|(j, value)| (value * deviations[j] - dense[[i, j]]).abs() < 1e-14))
    );
    assert_eq!(scaled.into_parts().1, x.clone().into_parts().1);
    let centring = StandardScaler::new().fit(&device, &x).unwrap();
    assert_close(
        &centring.transform(&device, &x).unwrap(),
        &centring.transform(&device, &dense).unwrap(),
        0.0,
    );
    assert!(matches!(centring.transform_sparse(&x), Err(Error::Parameter { .. })));
}

#[test]
fn a_matrix_far_too_large_to_be_dense_is_fitted_and_sent_once() {
    let (rows, columns) = (20_000, 300_000);
    let labels = Vec::from_iter((0..rows).map(|row| row % 2));
    let indices = Vec::from_iter((0..rows).flat_map(|row| [row % 2 + 2 * (row % 7), 100 + row * 13]));
    let x =
        Sparse::new(columns, Vec::from_iter((0..=rows).map(|row| 2 * row)), indices, vec![0.7_f32; 2 * rows])
            .unwrap();
    for device in devices() {
        let model = LogisticRegression::new().fit(&device, &x, &labels).unwrap();
        assert!(
            device.adapter().is_none()
                || (device.counters().uploads == 1 && model.report().passes_by_device["gpu"] > 3)
        );
        assert_eq!(model.predict(&device, &x).unwrap(), labels);
    }
}
