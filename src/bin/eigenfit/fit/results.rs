//! The figures of a fit: what `--json` prints, and what the terminal and the report show.

use eigenfit::backend::Evaluation;
use eigenfit::{AnyLabel, Average, Metric};
use ndarray::{Array2, Axis};
use serde::{Serialize, Serializer};

use super::holdout::{Holdout, TEST, trains};
use super::inference::Term;
use super::target::{Target, tally};
use super::{Fitted, Options};
use crate::Outcome;
use crate::console::counted;
use crate::summary::Summary;

/// With fewer test rows, one row moves the accuracy by more than three points.
const ROUGH: usize = 30;

/// Scores in the order in which they are shown.
pub struct Scores(pub Vec<(Metric, f64)>);

impl Serialize for Scores {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(metric, score)| (metric.to_string(), score)))
    }
}

#[derive(Serialize)]
pub struct Candidate {
    pub name: String,
    /// `None` without a penalty.
    #[serde(rename = "C")]
    c: Option<f64>,
    l1_ratio: f64,
    /// Components or features, averaged over the folds.
    inputs: f64,
    /// NaN, which JSON shows as null, without cross-validation.
    pub mean: f64,
    pub deviation: f64,
    pub rank: usize,
    folds: Vec<f64>,
}

/// One output of the model, by feature.
#[derive(Serialize)]
pub struct Coefficients {
    pub class: AnyLabel,
    pub intercept: f64,
    pub per_unit: Vec<f64>,
    pub per_deviation: Vec<f64>,
}

#[derive(Serialize)]
pub struct Results {
    #[serde(flatten)]
    pub summary: Summary,
    pub target: String,
    pub classes: Vec<AnyLabel>,
    pub class_rows: Vec<usize>,
    pub positive: Option<AnyLabel>,
    unlabelled_rows: usize,
    pub training_rows: usize,
    pub test_rows: usize,
    pub folds: usize,
    pub metric: String,
    pub candidates: Vec<Candidate>,
    pub chosen: usize,
    components: Option<usize>,
    scored_on: &'static str,
    pub scores: Scores,
    pub majority_class: AnyLabel,
    pub baseline: Scores,
    /// True class × predicted class.
    pub confusion: Vec<Vec<f64>>,
    pub coefficients: Vec<Coefficients>,
    pub threshold: Option<f64>,
    pub inference: Option<Vec<Term>>,
    device: String,
}

/// What is worth showing for this many classes, with the metric that chose among them.
fn metrics(classes: usize, probabilities: bool, choosing: Metric) -> Vec<Metric> {
    let mut metrics = vec![Metric::Accuracy, Metric::BalancedAccuracy];
    match classes {
        2 => metrics.extend(
            [Metric::Precision, Metric::Recall, Metric::F1]
                .map(|of| of(Average::Binary))
                .into_iter()
                .chain([Metric::RocAuc]),
        ),
        _ => metrics.push(Metric::F1(Average::Macro)),
    }
    metrics.extend(probabilities.then_some(Metric::LogLoss));
    metrics.extend((!metrics.contains(&choosing)).then_some(choosing));
    metrics
}

/// The same rows under a model that ignores X: it predicts `majority`, with the training shares as probabilities.
fn ignoring_x(evaluation: &Evaluation, priors: &[f64], majority: usize) -> Evaluation {
    let (truth, total) = (evaluation.confusion.sum_axis(Axis(1)), priors.iter().sum::<f64>());
    let mut confusion = Array2::zeros(evaluation.confusion.dim());
    confusion.column_mut(majority).assign(&truth);
    Evaluation {
        confusion,
        log_loss: truth.iter().zip(priors).map(|(weight, prior)| -weight * (prior / total).ln()).sum(),
        scores: truth.iter().zip(0..).map(|(&weight, class)| (0.0, class, weight)).collect(),
    }
}

impl Results {
    pub fn new(
        options: &Options,
        mut summary: Summary,
        target: &Target,
        holdout: &Holdout,
        fitted: &mut Fitted,
    ) -> Outcome<Self> {
        let terms = fitted.terms.take();
        let Fitted { model, pipeline, comparison, evaluation, deviations, priors, .. } = &*fitted;
        let (classes, report) =
            (model.classes(), comparison.as_ref().map_or(model.report(), |all| &all.report));
        let test_rows = holdout.count(|role| role == TEST);
        let notes = &mut summary.notes;
        notes.extend(
            target
                .notes
                .iter()
                .chain(&holdout.notes)
                .cloned()
                .chain(comparison.iter().flat_map(|all| all.notes())),
        );
        let inference = terms.and_then(|terms| {
            terms.map_err(|why| notes.push(format!("there are no standard errors: {why}"))).ok()
        });
        notes.extend(report.moved_to_cpu.iter().map(|why| format!("the work moved to the CPU: {why}")));
        if (1..ROUGH).contains(&test_rows) {
            notes.push(format!(
                "the test set has only {}, so its scores are rough",
                counted(test_rows, "row")
            ));
        }

        let majority = (0..priors.len()).rev().max_by(|&a, &b| priors[a].total_cmp(&priors[b])).unwrap_or(0);
        let (blind, mut scores, mut baseline) =
            (ignoring_x(evaluation, priors, majority), Vec::new(), Vec::new());
        for metric in metrics(classes.len(), model.has_probabilities(), options.metric()) {
            match metric.score(evaluation).and_then(|score| Ok((score, metric.score(&blind)?))) {
                Ok((score, base)) => {
                    scores.push((metric, score));
                    baseline.push((metric, base));
                }
                Err(eigenfit::Error::Class { .. }) => {
                    notes.push(format!("{metric} is undefined: the scored rows lack a class"))
                }
                Err(error) => return Err(error.into()),
            }
        }
        let rare = 1 - majority.min(1);
        if classes.len() == 2 && model.threshold().is_none() && evaluation.confusion.column(rare).sum() == 0.0
        {
            notes.push(format!(
                "the model never predicts {}; --threshold f1 moves the cut between the classes",
                classes[rare]
            ));
        }
        if scores[0].1 <= baseline[0].1 && model.threshold().is_none() {
            notes.push("the model is no more accurate than always predicting the largest class".into());
        }

        let unscored = |pipeline: &eigenfit::Pipeline| Candidate {
            name: pipeline.to_string(),
            c: Some(pipeline.classifier().c()).filter(|c| c.is_finite()),
            l1_ratio: pipeline.classifier().l1_ratio(),
            inputs: model.pca().map_or(deviations.len(), |pca| pca.n_components()) as f64,
            mean: f64::NAN,
            deviation: f64::NAN,
            rank: 1,
            folds: Vec::new(),
        };
        let candidate = |candidate: &eigenfit::Candidate| {
            let eigenfit::Scores { mean, deviation, rank, folds, .. } = candidate.score().clone();
            Candidate {
                inputs: candidate.features,
                mean,
                deviation,
                rank,
                folds,
                ..unscored(&candidate.pipeline)
            }
        };
        let (outputs, per_unit) = (&classes[classes.len() - model.intercept().len()..], model.coefficients());
        let coefficients =
            outputs.iter().zip(model.intercept()).zip(per_unit.rows()).map(|((class, &intercept), row)| {
                let per_deviation =
                    row.iter().zip(deviations).map(|(value, deviation)| value * deviation).collect();
                Coefficients { class: class.clone(), intercept, per_unit: row.to_vec(), per_deviation }
            });
        Ok(Self {
            summary,
            target: target.name.clone(),
            classes: classes.to_vec(),
            class_rows: tally(target.codes.iter().copied(), classes.len()),
            positive: (classes.len() == 2).then(|| classes[1].clone()),
            unlabelled_rows: target.unlabelled,
            training_rows: holdout.count(trains),
            test_rows,
            folds: comparison.as_ref().map_or(0, |_| holdout.folds.len()),
            metric: options.metric().to_string(),
            candidates: comparison.as_ref().map_or_else(
                || vec![unscored(pipeline)],
                |all| all.candidates.iter().map(candidate).collect(),
            ),
            chosen: comparison.as_ref().map_or(0, |all| all.chosen),
            components: model.pca().map(|pca| pca.n_components()),
            scored_on: if test_rows > 0 { "test" } else { "folds" },
            scores: Scores(scores),
            majority_class: classes[majority].clone(),
            baseline: Scores(baseline),
            confusion: evaluation.confusion.rows().into_iter().map(|row| row.to_vec()).collect(),
            coefficients: coefficients.collect(),
            threshold: model.threshold(),
            inference,
            device: report.device.clone(),
        })
    }
}
