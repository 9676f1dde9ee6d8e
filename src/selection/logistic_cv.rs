//! Logistic regression with its penalty chosen by cross-validation.

use ndarray::AsArray;

use super::{Comparison, FittedSearch, GridSearch, Rule};
use crate::{Data, Device, Folds, Label, LogisticRegression, Metric, Result};

/// Fits every C on every fold as one batch, and refits the best on all rows.
///
/// Candidates with equal scores are ranked by log loss, so that separable classes get confident probabilities and
/// not those of the strongest penalty.
#[derive(Clone, Debug)]
pub struct LogisticRegressionCv {
    model: LogisticRegression,
    cs: Vec<f64>,
    l1_ratios: Vec<f64>,
    folds: Folds,
    metric: Metric,
}

impl Default for LogisticRegressionCv {
    fn default() -> Self {
        let (model, cs) = (LogisticRegression::new(), Self::spaced(10));
        Self { model, cs, l1_ratios: Vec::new(), folds: Folds::default(), metric: Metric::Accuracy }
    }
}

impl LogisticRegressionCv {
    /// Ten Cs from 1e-4 to 1e4, five stratified folds, accuracy.
    pub fn new() -> Self {
        Self::default()
    }

    /// This many Cs from 1e-4 to 1e4, evenly spaced in their logarithm.
    pub fn spaced(count: usize) -> Vec<f64> {
        (0..count).map(|i| 10f64.powf(-4.0 + 8.0 * i as f64 / (count - 1).max(1) as f64)).collect()
    }

    /// The other settings of each candidate.
    pub fn model(self, model: LogisticRegression) -> Self {
        Self { model, ..self }
    }

    /// The Cs to try.
    pub fn cs(self, cs: impl IntoIterator<Item = f64>) -> Self {
        Self { cs: cs.into_iter().collect(), ..self }
    }

    /// The L1 ratios to try, each with every C. Default: only the model's own.
    pub fn l1_ratios(self, ratios: impl IntoIterator<Item = f64>) -> Self {
        Self { l1_ratios: ratios.into_iter().collect(), ..self }
    }

    /// Default five stratified folds, unshuffled.
    pub fn folds(self, folds: impl Into<Folds>) -> Self {
        Self { folds: folds.into(), ..self }
    }

    /// Default [`Metric::Accuracy`].
    pub fn metric(self, metric: Metric) -> Self {
        Self { metric, ..self }
    }

    /// The search that this is. Its candidates run through the Cs for each L1 ratio in turn.
    pub fn search(&self) -> GridSearch {
        let ratios = if self.l1_ratios.is_empty() { &[self.model.0.l1_ratio][..] } else { &self.l1_ratios };
        let with = |ratio: f64| self.cs.iter().map(move |&c| self.model.clone().c(c).l1_ratio(ratio));
        let search = GridSearch::new(ratios.iter().copied().flat_map(with));
        search
            .folds(self.folds.clone())
            .metric(self.metric)
            .also_score(Metric::LogLoss)
            .choose(Rule::custom(best_by_log_loss))
    }

    /// Chooses C and fits the rows of `x`. The chosen C is `model.c()` of the result.
    pub fn fit<'a, L: Label + 'a>(
        &self,
        device: &Device,
        x: &(impl Data + ?Sized),
        labels: impl AsArray<'a, L>,
    ) -> Result<FittedSearch<L>> {
        self.search().fit(device, x, labels)
    }
}

fn best_by_log_loss(comparison: &Comparison) -> usize {
    let ranks = |index: &usize| [0, 1].map(|metric| comparison.candidates[*index].test[metric].rank);
    (0..comparison.candidates.len()).min_by_key(ranks).unwrap_or(0)
}
