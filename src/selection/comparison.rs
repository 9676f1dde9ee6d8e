//! The scores of a search, and its choice.

use std::fmt;

use crate::backend::Report;
use crate::{Metric, Pipeline, Stop};

/// Mean scores this near are equal: the same fold scores in another order can differ by rounding.
pub(super) const TIE: f64 = 1e-13;

/// One candidate's scores by one metric.
#[derive(Clone, Debug, PartialEq)]
pub struct Scores {
    /// One per fold.
    pub folds: Vec<f64>,
    /// Their mean.
    pub mean: f64,
    /// Their standard deviation, with the number of folds as divisor.
    pub deviation: f64,
    /// 1 for the best mean. Equal means share a rank.
    pub rank: usize,
}

impl Scores {
    /// Summarises and ranks the fold scores of every candidate.
    pub(super) fn ranked(candidates: Vec<Vec<f64>>, metric: Metric) -> Vec<Self> {
        let mean = |folds: &[f64]| folds.iter().sum::<f64>() / folds.len() as f64;
        let sign = if metric.higher_is_better() { -1.0 } else { 1.0 };
        let mut costs: Vec<f64> = candidates.iter().map(|folds| sign * mean(folds)).collect();
        costs.sort_unstable_by(f64::total_cmp);
        let summary = |folds: Vec<f64>| {
            let centre = mean(&folds);
            let squares: Vec<f64> = folds.iter().map(|score| (score - centre).powi(2)).collect();
            let rank = 1 + costs.partition_point(|&cost| cost < sign * centre - TIE * centre.abs());
            Self { mean: centre, deviation: mean(&squares).sqrt(), rank, folds }
        };
        candidates.into_iter().map(summary).collect()
    }

    /// The deviation over the square root of the number of folds.
    pub fn standard_error(&self) -> f64 {
        self.deviation / (self.folds.len() as f64).sqrt()
    }
}

/// One pipeline and how it did.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    /// Its settings.
    pub pipeline: Pipeline,
    /// The components or columns that its classifier saw, averaged over the folds.
    pub features: f64,
    /// On held-out rows, one for each of [`Comparison::metrics`].
    pub test: Vec<Scores>,
    /// The same on training rows; empty unless asked for.
    pub train: Vec<Scores>,
    /// The worst way in which one of its fits ended.
    pub stop: Stop,
}

impl Candidate {
    /// Its held-out scores by the metric that chooses.
    pub fn score(&self) -> &Scores {
        &self.test[0]
    }

    /// Why one of its fits is short of an optimum, if any is.
    pub fn problem(&self) -> Option<String> {
        match self.stop {
            Stop::Optimum => None,
            Stop::Separable => {
                Some("the training rows of a fold are separable, though all rows may not be".into())
            }
            stop => Some(format!("on a fold, {stop}")),
        }
    }
}

/// The scores of every candidate, and the choice. It displays as a table.
#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    /// The first one chooses.
    pub metrics: Vec<Metric>,
    /// In the order given.
    pub candidates: Vec<Candidate>,
    /// The index of the first candidate with the best mean.
    pub best: usize,
    /// The index of the candidate that the rule chose.
    pub chosen: usize,
    /// The worst mean that the rule allowed, if it has such a bound.
    pub bound: Option<f64>,
    /// Columns of X.
    pub columns: usize,
    /// Where the search ran, and its passes.
    pub report: Report,
}

impl Comparison {
    /// The candidate that the rule chose.
    pub fn choice(&self) -> &Candidate {
        &self.candidates[self.chosen]
    }

    /// Says where the choice lies at an edge of the grid, beyond which there may be a better one, and which scores
    /// come from fits that are short of an optimum.
    pub fn notes(&self) -> Vec<String> {
        let choice = self.choice();
        let edge = |what: &str, limits: [f64; 2], of: fn(&Candidate) -> f64| {
            let kind = |candidate: &Candidate| candidate.pipeline.classifier().has_probabilities();
            let others = || self.candidates.iter().filter(|other| kind(other) == kind(choice)).map(of);
            let (below, above) = (others().any(|v| v < of(choice)), others().any(|v| v > of(choice)));
            let (end, further) = if below { ("largest", "larger") } else { ("smallest", "smaller") };
            (below != above && !limits.contains(&of(choice))).then(|| {
                format!(
                    "the choice has the {end} {what} of the grid; a {further} one may do as well or better"
                )
            })
        };
        let c = edge("C", [0.0, f64::INFINITY], |candidate| candidate.pipeline.classifier().c());
        let components =
            edge("number of components", [1.0, self.columns as f64], |candidate| candidate.features);
        let unfinished = self.candidates.iter().filter_map(|candidate| {
            Some(format!("{} is scored by its last iterate: {}", candidate.pipeline, candidate.problem()?))
        });
        c.into_iter().chain(components).chain(unfinished).collect()
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.candidates.iter().map(|c| c.pipeline.to_string().len()).fold(9, usize::max);
        let title = format!("mean {}", self.metrics[0]);
        writeln!(f, "{:width$}  {title}  deviation  rank", "candidate")?;
        for (index, candidate) in self.candidates.iter().enumerate() {
            let Scores { mean, deviation, rank, .. } = candidate.score();
            let mark = if index == self.chosen { "  <- chosen" } else { "" };
            writeln!(
                f,
                "{pipeline:width$}  {mean:>0$.6}  {deviation:>9.6}  {rank:>4}{mark}",
                title.len(),
                pipeline = candidate.pipeline
            )?;
        }
        self.bound.iter().try_for_each(|bound| writeln!(f, "bound: {bound:.6}"))?;
        self.notes().iter().try_for_each(|note| writeln!(f, "note: {note}"))
    }
}
