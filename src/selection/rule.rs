//! Rules for choosing a candidate from its scores.

use std::fmt;
use std::sync::Arc;

use super::Comparison;
use super::comparison::TIE;
use crate::{Error, Result};

/// How a search chooses. The simplest candidate has the fewest components, then the strongest penalty.
#[derive(Clone, Default)]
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
        let near =
            comparison.candidates.iter().enumerate().filter(|(_, c)| sign * (c.score().mean - bound) >= -TIE);
        let simplest = near.min_by(|(_, a), (_, b)| {
            let by_penalty = a.pipeline.classifier().c().total_cmp(&b.pipeline.classifier().c());
            a.features.total_cmp(&b.features).then(by_penalty).then(a.score().rank.cmp(&b.score().rank))
        });
        (comparison.chosen, comparison.bound) =
            (simplest.map_or(comparison.best, |(index, _)| index), Some(bound));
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
