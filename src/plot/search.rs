//! The scores of a search, as bars.

use super::{Candidate, Plot};
use crate::{Comparison, Result};

impl Plot {
    /// [`Plot::scores`] of a search. Each bar is named by the steps that not all candidates share.
    pub fn search(comparison: &Comparison) -> Result<Self> {
        let names: Vec<String> = comparison.candidates.iter().map(|c| c.pipeline.to_string()).collect();
        let shared =
            |step: &&str| names.len() > 1 && names.iter().all(|name| name.split(", ").any(|s| s == *step));
        let bar = |(candidate, name): (&crate::Candidate, &String)| Candidate {
            name: name.split(", ").filter(|step| !shared(step)).collect::<Vec<_>>().join(", "),
            mean: candidate.score().mean,
            deviation: candidate.score().deviation,
        };
        let bars: Vec<_> = comparison.candidates.iter().zip(&names).map(bar).collect();
        Self::scores(comparison.metrics[0], &bars, comparison.best, comparison.chosen, comparison.bound)
    }
}
