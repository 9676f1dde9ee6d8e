//! Rules for choosing a candidate from its scores.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use super::comparison::TIE;
use super::{Candidate, Comparison, Scores};
use crate::{Error, Result};

/// How a search chooses. The simplest candidate has the fewest components, then the strongest penalty.
#[derive(Clone, Default)]
#[non_exhaustive]
pub enum Rule {
    /// The first candidate with the best mean score.
    #[default]
    Best,
    /// The simplest whose mean is within the best one's standard deviation of it.
    WithinOneDeviation,
    /// The same with its standard error: the deviation over the square root of the number of folds.
    WithinOneError,
    /// Your own: see [`Rule::custom`].
    Custom(Arc<dyn Fn(&Comparison) -> usize + Send + Sync>),
}

impl Rule {
    /// Takes the candidate whose index `choose` returns.
    pub fn custom(choose: impl Fn(&Comparison) -> usize + Send + Sync + 'static) -> Self {
        Self::Custom(Arc::new(choose))
    }

    /// Among scores that reach `bound`, the index of the first of least size. Higher scores are better, and a size is
    /// the number of components, then C, then the rank.
    pub fn simplest(candidates: &[(f64, [f64; 3])], bound: f64) -> Option<usize> {
        let near = (0..candidates.len()).filter(|&index| candidates[index].0 - bound >= -TIE);
        near.min_by(|&a, &b| candidates[a].1.partial_cmp(&candidates[b].1).unwrap_or(Ordering::Equal))
    }

    /// Sets the choice, and the bound if this rule has one.
    pub(super) fn apply(&self, comparison: &mut Comparison) -> Result<()> {
        let (best, count) = (comparison.candidates[comparison.best].score(), comparison.candidates.len());
        let margin = match self {
            Self::Best => return Ok(()),
            Self::WithinOneDeviation => best.deviation,
            Self::WithinOneError => best.standard_error(),
            Self::Custom(choose) => {
                comparison.chosen = choose(comparison);
                if comparison.chosen >= count {
                    let allowed = format!("there are {count} candidates");
                    return Err(Error::parameter("the chosen index", comparison.chosen, allowed));
                }
                return Ok(());
            }
        };
        let sign = if comparison.metrics[0].higher_is_better() { 1.0 } else { -1.0 };
        let bound = best.mean - sign * margin;
        let standing = |candidate: &Candidate| {
            let Scores { mean, rank, .. } = candidate.score();
            (sign * mean, [candidate.features, candidate.pipeline.classifier().c(), *rank as f64])
        };
        let simplest =
            Self::simplest(&Vec::from_iter(comparison.candidates.iter().map(standing)), sign * bound);
        (comparison.chosen, comparison.bound) = (simplest.unwrap_or(comparison.best), Some(bound));
        Ok(())
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Best => "Best",
            Self::WithinOneDeviation => "WithinOneDeviation",
            Self::WithinOneError => "WithinOneError",
            Self::Custom(_) => "Custom",
        })
    }
}
