//! What the classifiers promise beside the optimum: conventions, predictions, inference and errors.

use std::assert_matches;

use std::ops::ControlFlow;

use eigenfit::prelude::*;
use eigenfit::synthetic::Synthetic;
use eigenfit::{Error, Stop};
use ndarray::{Array2, Axis, array, aview1, concatenate, s};

use crate::common::{assert_close, dataset, devices};

fn classifiers() -> [Classifier; 2] {
    [LogisticRegression::new().into(), LinearSvc::new().into()]
}

#[test]
fn integer_weights_equal_repeated_rows() {
    let (x, labels) = Synthetic::new(200, 4).classes(3).raw(true).labelled::<f64>();
    let weights: Vec<f64> = (0..200).map(|row| f64::from(row % 4)).collect();
    let rows: Vec<usize> = (0..200).flat_map(|row| vec![row; row % 4]).collect();
    let repeated: Vec<u32> = rows.iter().map(|&row| labels[row]).collect();
    let balanced = ClassWeight::Balanced;
    for device in devices() {
        for fit in [
            LogisticRegression::new().class_weight(balanced.clone()).into(),
            LinearSvc::new().class_weight(balanced.clone()).into(),
        ] {
            let fit: Classifier = fit;
            let weighted = fit.fit(&device, &x.weighted(&weights), &labels).unwrap();
            let expected = fit.fit(&device, &x.select(Axis(0), &rows), &repeated).unwrap();
            assert_close(weighted.coefficients(), expected.coefficients(), 1e-9);
            assert_close(weighted.intercept(), expected.intercept(), 1e-9);
        }
    }
}

#[test]
fn class_weights_weigh_rows_and_only_the_positive_side_against_the_rest() {
    let (x, labels) = Synthetic::new(200, 4).classes(3).labelled::<f64>();
    let (device, factors) = (Device::cpu(), [0.5, 3.0, 1.5]);
    let given = ClassWeight::Given(factors.to_vec());
    let weights: Vec<f64> = labels.iter().map(|&k| factors[k as usize]).collect();
    let model = LogisticRegression::new().class_weight(given.clone()).fit(&device, &x, &labels).unwrap();
    let expected = LogisticRegression::new().fit(&device, &x.weighted(&weights), &labels).unwrap();
    assert_close(model.coefficients(), expected.coefficients(), 1e-10);
    assert!(model.intercept().iter().sum::<f64>().abs() < 1e-12);

    let model = LinearSvc::new().class_weight(given).fit(&device, &x, &labels).unwrap();
    let second: Vec<bool> = labels.iter().map(|&k| k == 1).collect();
    let expected =
        LinearSvc::new().class_weight(ClassWeight::Given(vec![1.0, 3.0])).fit(&device, &x, &second).unwrap();
    assert_close(model.coefficients().row(1), expected.coefficients().row(0), 1e-10);
}

#[test]
fn the_svc_intercept_is_the_coefficient_of_a_constant_column() {
    let (x, labels) = Synthetic::new(200, 3).raw(true).labelled::<f64>();
    let wider = concatenate![Axis(1), x, Array2::from_elem((200, 1), 7.0)];
    for l1 in [false, true] {
        let svc = LinearSvc::new().l1(l1);
        let model = svc.clone().intercept_scaling(7.0).fit(&Device::cpu(), &x, &labels).unwrap();
        let expected = svc.intercept(false).fit(&Device::cpu(), &wider, &labels).unwrap();
        assert_close(model.coefficients(), expected.coefficients().slice(s![.., ..3]), 1e-7);
        assert_close(model.intercept(), &[7.0 * expected.coefficients()[[0, 3]]], 1e-7);
        assert_eq!(expected.intercept(), [0.0]);
    }
}

#[test]
fn a_class_without_weight_gets_no_probability() {
    let (x, labels) = Synthetic::new(300, 3).classes(4).labelled::<f64>();
    let weights: Vec<f64> = labels.iter().map(|&k| f64::from(k != 3)).collect();
    let rows: Vec<usize> = (0..300).filter(|&row| labels[row] != 3).collect();
    let kept: Vec<u32> = rows.iter().map(|&row| labels[row]).collect();
    for device in devices() {
        let model = LogisticRegression::new().fit(&device, &x.weighted(&weights), &labels).unwrap();
        let expected = LogisticRegression::new().fit(&device, &x.select(Axis(0), &rows), &kept).unwrap();
        let found = model.probabilities(&Device::cpu(), &x).unwrap();
        assert_close(found.slice(s![.., ..3]), &expected.probabilities(&Device::cpu(), &x).unwrap(), 1e-8);
    }
}

#[test]
fn separable_classes_without_a_penalty_have_no_optimum() {
    let (x, labels) = dataset("iris");
    let setosa: Vec<u32> = labels.iter().map(|&k| k.min(1)).collect();
    // Only the rows of one rare level are separable here.
    let (large, mut mixed) = Synthetic::new(15_000, 3).labelled::<f64>();
    mixed[..4].fill(1);
    let partly =
        concatenate![Axis(1), large, Array2::from_shape_fn((15_000, 1), |(row, _)| f64::from(row < 4))];
    for device in devices() {
        for (x, labels) in [(&x, &setosa), (&x, &labels), (&partly, &mixed)] {
            let fit = LogisticRegression::unpenalised();
            assert_matches!(fit.fit(&device, x, labels), Err(Error::Separable { .. }));
            let model = fit.accept_unconverged(true).fit(&device, &x.mapv(|v| v as f32), labels).unwrap();
            assert_eq!(model.convergence().stop, Stop::Separable);
        }
        assert_eq!(
            LogisticRegression::unpenalised().fit(&device, &large, &mixed).unwrap().convergence().stop,
            Stop::Optimum
        );
    }
}

#[test]
fn predictions_agree_with_the_coefficients_and_keep_tiny_probabilities() {
    let (x, labels) = (array![[-1.0], [-0.5], [0.5], [1.0]], ["no", "no", "yes", "yes"]);
    for device in devices() {
        let model = LogisticRegression::new().fit(&device, &x, &labels).unwrap();
        let far = array![[(-240.0 / model.coefficients()[[0, 0]]) as f32], [2.0]];
        assert!((model.decision_values(&device, &far).unwrap()[[0, 0]] + 240.0).abs() < 1e-3);
        assert!((model.log_probabilities(&device, &far).unwrap()[[0, 1]] + 240.0).abs() < 1e-3);
        let expected = 1.0 / (1.0 + (-2.0 * model.coefficients()[[0, 0]]).exp());
        assert_close(
            model.probabilities(&device, &far).unwrap().mapv(f64::from).row(1),
            &[1.0 - expected, expected],
            1e-6,
        );
        assert_eq!(model.predict(&device, &far).unwrap(), ["no", "yes"]);
        let svc = LinearSvc::new().fit(&device, &x, &labels).unwrap();
        assert!(svc.probabilities(&device, &x).unwrap_err().to_string().contains("only logistic"));
    }
}

#[test]
fn many_classes_are_predicted_in_parts_like_the_whole() {
    let (mut x, labels) = Synthetic::new(20_000, 3).classes(30).labelled::<f32>();
    let device = Device::cpu();
    let model = LogisticRegression::new().fit(&device, &x.slice(s![..2000, ..]), &labels[..2000]).unwrap();
    let z = model.decision_values(&device, &x).unwrap();
    for (z, k) in z.rows().into_iter().zip(model.predict_indices(&device, &x).unwrap()) {
        assert!(z.iter().all(|&other| other <= z[k as usize]));
    }
    x[[19_000, 1]] = f32::NAN;
    assert_eq!(model.predict(&device, &x), Err(Error::NonFinite { row: 19_000, column: 1 }));
}

#[test]
fn fits_have_the_same_bits_at_any_thread_count() {
    let (x, labels) = Synthetic::new(30_000, 12).classes(3).labelled::<f32>();
    for fit in classifiers() {
        let on = |threads| fit.fit(&Device::cpu().with_threads(threads), &x, &labels).unwrap();
        assert_eq!(on(1), on(5));
    }
}

#[test]
fn bad_input_is_named() {
    let (x, labels) = Synthetic::new(12_000, 3).labelled::<f32>();
    for (device, fit) in devices().iter().flat_map(|device| classifiers().map(|fit| (device, fit))) {
        let message = |result: eigenfit::Result<_>| result.map(drop).unwrap_err().to_string();
        for (row, value) in [(0, f32::NAN), (11_999, f32::INFINITY)] {
            let mut bad = x.clone();
            bad.slice_mut(s![row.., 2]).fill(value);
            assert_eq!(fit.fit(device, &bad, &labels), Err(Error::NonFinite { row, column: 2 }));
        }
        assert!(message(fit.fit(device, &x, &labels[1..])).contains("labels: expected 12000, found 11999"));
        assert!(message(fit.fit(device, &x.slice(s![..0, ..]), &labels[..0])).contains("rows of X"));
        assert!(message(fit.fit(device, &x, &vec![7; 12_000])).contains("class 7 is the only one"));
        let mut weights: Vec<f64> = labels.iter().map(|&k| f64::from(k)).collect();
        assert!(message(fit.fit(device, &x.weighted(&weights), &labels)).contains("class 0 has no weight"));
        assert!(message(fit.fit(device, &x.weighted(&[0.0; 12_000]), &labels)).contains("all zero"));
        weights[5] = -1.0;
        assert_eq!(
            fit.fit(device, &x.weighted(&weights), &labels),
            Err(Error::Weight { row: 5, value: -1.0 })
        );
        let model = fit.fit(device, &x, &labels).unwrap();
        assert!(
            model.predict(device, &x.slice(s![.., ..2])).unwrap_err().to_string().contains("columns of X")
        );
    }
    let logistic = LogisticRegression::new;
    let settings: [(Classifier, &str); 7] = [
        (logistic().c(0.0).into(), "C = 0"),
        (logistic().c(f64::NAN).into(), "C = NaN"),
        (LinearSvc::new().c(f64::INFINITY).into(), "C = inf"),
        (logistic().l1_ratio(1.5).into(), "l1_ratio = 1.5"),
        (logistic().class_weight(ClassWeight::Given(vec![1.0])).into(), "class weights"),
        (logistic().class_weight(ClassWeight::Given(vec![1.0, -2.0])).into(), "class_weight = -2"),
        (logistic().most_iterations(0).into(), "limit on iterations"),
    ];
    for (fit, expected) in settings {
        let message = fit.fit(&Device::cpu(), &x, &labels).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn the_callback_cancels_a_fit() {
    let (x, labels) = Synthetic::new(500, 3).labelled::<f32>();
    let device = Device::cpu()
        .with_progress(|p| if p.passes < 2 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) });
    assert_eq!(LogisticRegression::new().fit(&device, &x, &labels), Err(Error::Cancelled));
}

/// The figures are from statsmodels' `Logit` and `MNLogit`.
#[test]
fn inference_agrees_with_statsmodels() {
    let (x, labels) = dataset("iris");
    let fit = LogisticRegression::unpenalised();
    for device in devices() {
        let found = fit.infer(&device, &x.slice(s![50.., ..]), &labels[50..]).unwrap();
        let (intercept, last) = (found.intercepts[0], found.coefficients[0][3]);
        let (low, high) = last.interval(0.95).unwrap();
        let found = [
            intercept.value,
            intercept.standard_error,
            last.value,
            last.standard_error,
            last.p_value(),
            low,
            high,
        ];
        assert_close(&(&aview1(&found) / &aview1(&BINARY)), &[1.0; 7], 1e-7);
        assert_eq!(last.odds_ratio(), last.value.exp());

        let found = fit.infer(&device, &x.slice(s![.., 1..2]), &labels).unwrap();
        let found = [found.intercepts[1], found.coefficients[0][0], found.coefficients[1][0]]
            .map(|e| [e.value, e.standard_error]);
        assert_close(&(&aview1(found.as_flattened()) / &aview1(&SOFTMAX)), &[1.0; 6], 1e-7);
    }
}

#[test]
fn inference_names_what_prevents_it() {
    let (x, labels) = Synthetic::new(300, 3).raw(true).labelled::<f64>();
    let (device, fit) = (Device::cpu(), LogisticRegression::unpenalised());
    for extra in [&x.slice(s![.., ..1]) * 2.0 - x.slice(s![.., 2..]), Array2::from_elem((300, 1), 3.0)] {
        assert_eq!(
            fit.infer(&device, &concatenate![Axis(1), x, extra], &labels),
            Err(Error::Collinear { column: 3 })
        );
    }
    let separable: Vec<bool> = x.column(0).iter().map(|&v| v > x[[0, 0]]).collect();
    assert_matches!(fit.infer(&device, &x, &separable), Err(Error::Separable { .. }));
    assert!(
        LogisticRegression::new().infer(&device, &x, &labels).unwrap_err().to_string().contains("no penalty")
    );
}

const BINARY: [f64; 7] =
    [-42.63780381, 25.70766083, 18.28613689, 9.74261214, 0.0605285906, -0.8090320216, 37.3813058];
const SOFTMAX: [f64; 6] = [12.9973244, 2.688316442, -6.11896154, 0.9912252199, -4.079098098, 0.843559365];
