//! Metrics against scikit-learn 1.9.1's figures and against their definitions.

use eigenfit::backend::Evaluation;
use eigenfit::metrics::*;
use eigenfit::{Error, Result};
use ndarray::{Array2, array};

use crate::common::assert_close;

const TRUTH: [u8; 10] = [0, 0, 1, 1, 2, 2, 2, 0, 1, 2];
const PREDICTED: [u8; 10] = [0, 1, 1, 1, 2, 0, 2, 0, 0, 1];
const SCORES: [f64; 10] = [0.1, 0.4, 0.4, 0.8, 0.3, 0.1, 0.9, 0.7, 0.35, 0.8];
const WEIGHTS: Option<&[f64]> = Some(&[1.0, 2.0, 0.5, 1.0, 3.0, 1.0, 0.0, 2.0, 1.5, 1.0]);

fn three(confusion: &Confusion<impl eigenfit::Label>, average: Average) -> [f64; 3] {
    [confusion.precision(average), confusion.recall(average), confusion.f1(average)].map(Result::unwrap)
}

fn evaluation(rows: &[(f64, u32, f64)]) -> Evaluation {
    let mut out = Evaluation { confusion: Array2::zeros((2, 2)), log_loss: 0.0, scores: rows.to_vec() };
    for &(z, class, weight) in rows {
        out.confusion[[class as usize, usize::from(z > 0.0)]] += weight;
        out.log_loss += weight * (if class == 1 { -z } else { z }).exp().ln_1p();
    }
    out
}

#[test]
fn weighted_counts_equal_scikit_learn() {
    let confusion = Confusion::new(&TRUTH, &PREDICTED, WEIGHTS).unwrap();
    assert_eq!(confusion.to_string(), "[[3, 2, 0], [1.5, 1.5, 0], [1, 1, 3]]");
    assert_eq!(accuracy(&TRUTH, &PREDICTED, WEIGHTS), Ok(7.5 / 13.0));
    assert_close(&[balanced_accuracy(&TRUTH, &PREDICTED, WEIGHTS).unwrap()], &[17.0 / 30.0], 1e-15);
    assert_close(&three(&confusion, Average::Macro), &[62.0 / 99.0, 17.0 / 30.0, 0.5738095238095239], 1e-15);
    let expected = [0.6713286713286712, 0.5769230769230769, 0.6005494505494505];
    assert_close(&three(&confusion, Average::Weighted), &expected, 1e-15);
    assert_close(
        &three(&confusion.against_rest(&1).unwrap(), Average::Binary),
        &[1.0 / 3.0, 0.5, 0.4],
        1e-15,
    );
    assert_eq!(f1(&TRUTH, &PREDICTED, Average::Macro, WEIGHTS), confusion.f1(Average::Macro));
}

#[test]
fn weighted_rankings_and_log_loss_equal_scikit_learn() {
    let curve = roc_curve(&TRUTH, &SCORES, &1, WEIGHTS).unwrap();
    assert_eq!(curve.thresholds, [f64::INFINITY, 0.8, 0.7, 0.4, 0.35, 0.3, 0.1]);
    assert_close(&curve.false_positive_rate, &[0.0, 0.1, 0.3, 0.5, 0.5, 0.8, 1.0], 1e-15);
    assert_close(&curve.true_positive_rate, &[0.0, 1.0 / 3.0, 1.0 / 3.0, 0.5, 1.0, 1.0, 1.0], 1e-15);
    let probabilities = Array2::from_shape_fn((10, 2), |(row, k)| [SCORES[row], 1.0 - SCORES[row]][k]);
    let found = [
        roc_auc(&TRUTH, &SCORES, &1, WEIGHTS),
        average_precision(&TRUTH, &SCORES, &1, WEIGHTS),
        log_loss(&TRUTH.map(|class| class == 1), &probabilities, &[true, false], WEIGHTS),
    ];
    assert_close(&found.map(Result::unwrap), &[2.0 / 3.0, 0.3926282051282051, 0.6596771335191621], 1e-15);
}

#[test]
fn integer_weights_equal_repeated_rows_and_their_unit_does_not_matter() {
    let row = |i: usize| (((i * i) % 1009) as f64 / 300.0 - 1.5, u32::from(i % 7 < 3), (i % 4) as f64);
    let weighted: Vec<_> = (0..90_000).map(row).collect();
    let repeated: Vec<_> = weighted.iter().flat_map(|&(z, k, s)| vec![(z, k, 1.0); s as usize]).collect();
    let scores = |rows: &[_]| Metric::ALL.map(|metric| metric.score(&evaluation(rows)).unwrap());
    let expected = scores(&repeated);
    for unit in [1.0, 1e-200, 1e200] {
        let scaled: Vec<_> = weighted.iter().map(|&(z, k, s)| (z, k, s * unit)).collect();
        assert_close(&scores(&scaled), &expected, 1e-11);
    }
}

#[test]
fn auc_is_exact_on_forty_million_rows_with_scores_a_ten_billionth_apart() {
    const ROWS: usize = 40_000_000;
    let truth: Vec<bool> = (0..ROWS).map(|row| row % 2 == 0).collect();
    let scores: Vec<f64> = (0..ROWS).map(|row| 0.5 - row as f64 * 1e-10).collect();
    let half = (ROWS / 2) as f64;
    assert_eq!(roc_auc(&truth, &scores, &true, None), Ok((half + 1.0) / (2.0 * half)));
    assert_eq!(accuracy(&truth, &vec![true; ROWS], None), Ok(0.5));
}

#[test]
fn signed_zeros_and_infinities_tie_and_weightless_rows_are_ignored() {
    let scores = [0.0, -0.0, f64::NAN, f64::NEG_INFINITY, f64::NEG_INFINITY];
    let weights: Option<&[f64]> = Some(&[1.0, 1.0, 0.0, 1.0, 1.0]);
    assert_eq!(roc_auc(&[1, 0, 1, 1, 0], &scores, &1, weights), Ok(0.5));
    assert_eq!(roc_curve(&[1, 0, 1, 1, 0], &scores, &1, weights).unwrap().thresholds.len(), 3);
}

#[test]
fn an_absent_class_gives_a_right_score_or_names_itself() {
    let absent = |result: Result<f64>| match result {
        Err(Error::Class { class, .. }) => class,
        other => panic!("{other:?}"),
    };
    let negatives = evaluation(&[(-1.0, 0, 1.0), (-2.0, 0, 1.0)]);
    for metric in Metric::ALL {
        match metric.check(3) {
            Ok(()) if metric.higher_is_better() => assert_eq!(metric.score(&negatives), Ok(1.0), "{metric}"),
            Ok(()) => assert!(metric.score(&negatives).unwrap() > 0.0),
            Err(_) => assert_eq!(absent(metric.score(&negatives)), "1", "{metric}"),
        }
    }
    let positives = evaluation(&[(1.0, 1, 1.0), (-2.0, 1, 1.0)]);
    assert_eq!(absent(Metric::RocAuc.score(&positives)), "0");
    assert_eq!(Metric::AveragePrecision.score(&positives), Ok(1.0));
    assert_eq!(Metric::Recall(Average::Macro).score(&positives), Ok(0.5));
    assert_eq!(precision(&[0, 1], &[0, 0], Average::Binary, None), Ok(0.0));
}

#[test]
fn names_round_trip_and_bad_input_is_named() {
    for metric in Metric::ALL {
        assert_eq!(metric.to_string().parse(), Ok(metric));
    }
    assert_eq!("Neg-Log-Loss".parse(), Ok(Metric::LogLoss));
    let cases = [
        ("f2".parse::<Metric>().map(|_| 0.0), "f1_macro"),
        (accuracy(&[1, 2], &[1], None), "number of predictions"),
        (accuracy::<u8>(&[], &[], None), "at least 1"),
        (accuracy(&[1, 2], &[1, 2], Some(&[1.0, -1.0])), "row 1"),
        (accuracy(&[1, 2], &[1, 2], Some(&[0.0, 0.0])), "total weight"),
        (recall(&TRUTH, &PREDICTED, Average::Binary, None), "3 classes"),
        (roc_auc(&[0, 1], &[0.5, f32::NAN], &1, None), "score of row 1"),
        (roc_auc(&["a", "b"], &[0.5, 0.1], &"c", None), "class \"c\""),
        (log_loss(&[0, 2], &array![[0.5, 0.5], [0.5, 0.5]], &[0, 1], None), "class 2 of row 1"),
        (log_loss(&[0], &array![[0.5, 1.5]], &[0, 1], None), "probability of row 0"),
    ];
    for (result, expected) in cases {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
