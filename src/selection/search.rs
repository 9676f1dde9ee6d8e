//! The grid search.

use std::fmt;

use ndarray::AsArray;

use super::scoring::score;
use super::{Candidate, Comparison, Rule, Scores};
use crate::backend::{Passes, RowData, Weighting};
use crate::error::expect_count;
use crate::linear::labelled;
use crate::pipeline::{Space, Task};
use crate::{Data, Device, Error, FittedPipeline, Fold, Folds, Label, Metric, Pipeline, Result, Stop};

/// Cross-validates any list of pipelines as one batch, chooses one, and fits it to all rows.
///
/// Every step of a candidate is fitted on the training rows of each fold only. Sample weights count in fits and in
/// scores.
///
/// ```
/// use eigenfit::prelude::*;
///
/// let (x, labels) = eigenfit::synthetic::Synthetic::new(600, 16).classes(3).labelled::<f32>();
/// let candidates = [2, 4, 8].map(|k| Pipeline::new().pca(Pca::new(k)).classify(LinearSvc::new().c(0.01)));
/// let search = GridSearch::new(candidates).choose(Rule::WithinOneDeviation).fit(&Device::cpu(), &x, &labels)?;
/// println!("{search}");
/// assert_eq!(search.comparison.choice().score().folds.len(), 5);
/// # Ok::<(), eigenfit::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GridSearch {
    candidates: Vec<Pipeline>,
    folds: Folds,
    metrics: Vec<Metric>,
    rule: Rule,
    train_scores: bool,
    keep_fold_models: bool,
}

/// The result of a [`GridSearch`]. It displays as the table of its comparison.
#[derive(Clone, Debug, PartialEq)]
pub struct FittedSearch<L> {
    /// The scores and the choice.
    pub comparison: Comparison,
    /// The choice, fitted to all rows.
    pub model: FittedPipeline<L>,
    /// By candidate, then fold; empty without [`GridSearch::keep_fold_models`].
    pub fold_models: Vec<Vec<FittedPipeline<L>>>,
}

/// What one candidate gave on one fold.
struct Outcome<L> {
    test: Vec<f64>,
    train: Vec<f64>,
    features: usize,
    stop: Stop,
    model: Option<FittedPipeline<L>>,
}

impl GridSearch {
    /// A search over pipelines or bare classifiers.
    pub fn new(candidates: impl IntoIterator<Item = impl Into<Pipeline>>) -> Self {
        Self {
            candidates: candidates.into_iter().map(Into::into).collect(),
            folds: Folds::default(),
            metrics: vec![Metric::Accuracy],
            rule: Rule::Best,
            train_scores: false,
            keep_fold_models: false,
        }
    }

    /// Default five stratified folds, unshuffled.
    pub fn folds(self, folds: impl Into<Folds>) -> Self {
        Self { folds: folds.into(), ..self }
    }

    /// The score that chooses. Default [`Metric::Accuracy`].
    pub fn metric(mut self, metric: Metric) -> Self {
        self.metrics[0] = metric;
        self
    }

    /// Adds a score that is only reported.
    pub fn also_score(mut self, metric: Metric) -> Self {
        self.metrics.push(metric);
        self
    }

    /// Default [`Rule::Best`].
    pub fn choose(self, rule: Rule) -> Self {
        Self { rule, ..self }
    }

    /// Whether to score the training rows too. Default `false`.
    pub fn train_scores(self, train_scores: bool) -> Self {
        Self { train_scores, ..self }
    }

    /// Whether to fill [`FittedSearch::fold_models`]. Default `false`.
    pub fn keep_fold_models(self, keep_fold_models: bool) -> Self {
        Self { keep_fold_models, ..self }
    }

    /// Scores the candidates, chooses one, and fits it to all rows.
    pub fn fit<'a, L: Label + 'a>(
        &self,
        device: &Device,
        x: &(impl Data + ?Sized),
        labels: impl AsArray<'a, L>,
    ) -> Result<FittedSearch<L>> {
        self.with_passes(device, x, labels, Self::fit_passes)
    }

    /// Scores the candidates and chooses one, without the last fit.
    pub fn compare<'a, L: Label + 'a>(
        &self,
        device: &Device,
        x: &(impl Data + ?Sized),
        labels: impl AsArray<'a, L>,
    ) -> Result<Comparison> {
        self.with_passes(device, x, labels, Self::compare_passes)
    }

    /// [`GridSearch::fit`] for rows that carry their own class numbers and groups. `folds` replaces this search's.
    pub fn fit_passes<L: Label>(
        &self,
        passes: &Passes<'_>,
        classes: Vec<L>,
        folds: &[Fold],
    ) -> Result<FittedSearch<L>> {
        let (mut comparison, fold_models) = self.score_passes(passes, &classes, folds)?;
        let model = comparison.choice().pipeline.fit_passes(passes, classes)?;
        comparison.report = passes.report();
        Ok(FittedSearch { comparison, model, fold_models })
    }

    /// [`GridSearch::compare`] for such rows.
    pub fn compare_passes<L: Label>(
        &self,
        passes: &Passes<'_>,
        classes: Vec<L>,
        folds: &[Fold],
    ) -> Result<Comparison> {
        Ok(self.score_passes(passes, &classes, folds)?.0)
    }

    /// [`GridSearch::compare_passes`], with the [`FittedSearch::fold_models`].
    pub fn score_passes<L: Label>(
        &self,
        passes: &Passes<'_>,
        classes: &[L],
        folds: &[Fold],
    ) -> Result<(Comparison, Vec<Vec<FittedPipeline<L>>>)> {
        passes.install(|| self.run(passes, classes, folds))
    }

    fn with_passes<'a, L: Label + 'a, R>(
        &self,
        device: &Device,
        x: &(impl Data + ?Sized),
        labels: impl AsArray<'a, L>,
        work: impl FnOnce(&Self, &Passes<'_>, Vec<L>, &[Fold]) -> Result<R>,
    ) -> Result<R> {
        let (classes, codes) = labelled(device, labels.into())?;
        expect_count("number of labels", x.size().0, codes.len())?;
        self.check(classes.len())?;
        let plan = device.host().install(|| self.folds.plan(&codes, &classes))?;
        let rows = RowData {
            groups: Some(&plan.groups),
            n_groups: plan.n_groups,
            ..RowData::labelled(&codes, classes.len())
        };
        let amount = Pipeline::work(&self.candidates, x.size().1, classes.len(), plan.folds.len());
        work(self, &x.passes(device, rows, amount)?, classes, &plan.folds)
    }

    fn check(&self, classes: usize) -> Result<()> {
        if self.candidates.is_empty() {
            return Err(Error::shape("number of candidates", "at least 1", 0));
        }
        for classifier in self.candidates.iter().map(Pipeline::classifier) {
            classifier.check(classes)?;
            if self.metrics.contains(&Metric::LogLoss) && !classifier.has_probabilities() {
                return Err(Error::parameter(
                    "metric",
                    Metric::LogLoss,
                    "a linear SVC gives no probabilities",
                ));
            }
        }
        self.metrics.iter().try_for_each(|metric| metric.check(classes.max(2)))
    }

    fn run<L: Label>(
        &self,
        passes: &Passes<'_>,
        classes: &[L],
        folds: &[Fold],
    ) -> Result<(Comparison, Vec<Vec<FittedPipeline<L>>>)> {
        self.check(classes.len())?;
        let census = passes.census()?;
        Fold::check_all(folds, census.rows.nrows())?;
        let weighting = |by_group: &Vec<f64>| Weighting { by_group: by_group.clone(), by_class: Vec::new() };
        let (train, test): (Vec<_>, Vec<_>) =
            folds.iter().map(|fold| (weighting(&fold.train), weighting(&fold.test))).unzip();
        let task = Task {
            passes,
            census: &census,
            classes,
            candidates: &self.candidates,
            row_sets: &train,
            is_final: false,
        };
        let outcomes = task.run(|space: &Space<'_>| {
            let on_test = score(space, &test, &self.metrics, classes)?;
            let on_train =
                if self.train_scores { score(space, &train, &self.metrics, classes)? } else { Vec::new() };
            let outcomes =
                space.members.iter().zip(on_test).enumerate().map(|(index, (member, test))| Outcome {
                    test,
                    train: on_train.get(index).cloned().unwrap_or_default(),
                    features: member.steps.pca.as_ref().map_or(passes.columns(), |pca| pca.n_components()),
                    stop: member.model.convergence.stop,
                    // Folds run side by side, so a count of passes taken here would depend on timing.
                    model: self
                        .keep_fold_models
                        .then(|| FittedPipeline::new(space, member, classes, Default::default())),
                });
            Ok(outcomes.collect())
        })?;
        let mut comparison = self.summarise(&outcomes, passes);
        self.rule.apply(&mut comparison)?;
        let reported = |mut model: FittedPipeline<L>| {
            model.whole.report = comparison.report.clone();
            model
        };
        let models = |folds: Vec<Outcome<L>>| {
            folds.into_iter().filter_map(|outcome| outcome.model).map(reported).collect()
        };
        let fold_models = outcomes.into_iter().filter(|_| self.keep_fold_models).map(models).collect();
        Ok((comparison, fold_models))
    }

    fn summarise<L>(&self, outcomes: &[Vec<Outcome<L>>], passes: &Passes<'_>) -> Comparison {
        let candidate = |(pipeline, folds): (&Pipeline, &Vec<Outcome<L>>)| Candidate {
            pipeline: pipeline.clone(),
            features: folds.iter().map(|fold| fold.features).sum::<usize>() as f64 / folds.len() as f64,
            test: Vec::new(),
            train: Vec::new(),
            stop: folds.iter().map(|fold| fold.stop).max().unwrap_or(Stop::Optimum),
        };
        let mut candidates: Vec<Candidate> = self.candidates.iter().zip(outcomes).map(candidate).collect();
        for (m, &metric) in self.metrics.iter().enumerate() {
            let ranked = |side: fn(&Outcome<L>) -> &[f64]| {
                Scores::ranked(
                    outcomes.iter().map(|folds| folds.iter().map(|fold| side(fold)[m]).collect()).collect(),
                    metric,
                )
            };
            candidates.iter_mut().zip(ranked(|fold| &fold.test)).for_each(|(c, scores)| c.test.push(scores));
            if self.train_scores {
                candidates
                    .iter_mut()
                    .zip(ranked(|fold| &fold.train))
                    .for_each(|(c, scores)| c.train.push(scores));
            }
        }
        let best = candidates.iter().position(|candidate| candidate.score().rank == 1).unwrap_or(0);
        let (metrics, columns, report) = (self.metrics.clone(), passes.columns(), passes.report());
        Comparison { metrics, candidates, best, chosen: best, bound: None, columns, report }
    }
}

impl Pipeline {
    /// This pipeline's held-out score on each fold.
    pub fn cross_validate<'a, L: Label + 'a>(
        &self,
        device: &Device,
        x: &(impl Data + ?Sized),
        labels: impl AsArray<'a, L>,
        folds: impl Into<Folds>,
        metric: Metric,
    ) -> Result<Scores> {
        let search = GridSearch::new([self.clone()]).folds(folds).metric(metric);
        let mut candidate = search.compare(device, x, labels)?.candidates.remove(0);
        match candidate.problem().filter(|_| !self.classifier().accept_unconverged) {
            Some(problem) => Err(Error::NotConverged(problem)),
            None => Ok(candidate.test.remove(0)),
        }
    }
}

impl<L> fmt::Display for FittedSearch<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.comparison.fmt(f)
    }
}
