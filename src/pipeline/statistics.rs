//! The moments and scatter of every fold's training rows, from one pass.
//!
//! The pass measures each group of rows, and a fold merges the groups that it trains on. Subtracting its test rows
//! from the total instead would let one held-out outlier swamp the rest.

use crate::backend::{Moments, Passes, Scatter, Weighting};
use crate::error::Result;

/// Scatter matrices may take this many bytes, or half as many as X.
const SCATTER_BYTES: usize = 128 << 20;
/// Products in the scatter of a small problem.
const SMALL: usize = 4 << 20;

pub(super) struct Statistics<'a> {
    row_sets: &'a [Weighting],
    /// The indices of those that were measured, rising.
    sets: &'a [usize],
    /// Whether the parts are groups; otherwise they are the sets of rows themselves.
    by_group: bool,
    moments: Vec<Moments>,
    scatters: Vec<Scatter>,
}

impl<'a> Statistics<'a> {
    pub fn new(
        passes: &Passes<'_>,
        row_sets: &'a [Weighting],
        sets: &'a [usize],
        scaler: bool,
        scatter: bool,
    ) -> Result<Self> {
        // Small problems are exact to rounding on every device.
        let exact = (passes.rows() * passes.columns().pow(2) <= SMALL).then(|| passes.in_double());
        let passes = exact.as_ref().unwrap_or(passes);
        let groups = row_sets[0].by_group.len();
        let by_group = sets.len() > 1 && groups <= 2 * sets.len();
        let only = |group| Weighting {
            by_group: (0..groups).map(|g| f64::from(g == group)).collect(),
            by_class: Vec::new(),
        };
        let parts = || {
            if by_group {
                (0..groups).map(only).collect()
            } else {
                sets.iter().map(|&set| row_sets[set].clone()).collect()
            }
        };
        let bytes = 8 * if by_group { groups } else { sets.len() } * passes.columns().pow(2);
        let mut all = Self { row_sets, sets, by_group, moments: Vec::new(), scatters: Vec::new() };
        if scatter && bytes <= SCATTER_BYTES.max(2 * passes.stored_values()) {
            all.scatters = passes.scatter(parts())?;
            all.moments = all.scatters.iter().map(Scatter::moments).collect();
        } else if scaler {
            all.moments = passes.moments(parts(), false)?;
        }
        Ok(all)
    }

    fn merged<T: Clone>(
        &self,
        parts: &[T],
        set: usize,
        empty: impl FnOnce() -> T,
        merge: fn(&mut T, &T, f64),
    ) -> T {
        if !self.by_group {
            return parts[self.sets.partition_point(|&other| other < set)].clone();
        }
        let mut total = empty();
        let kept = parts.iter().zip(&self.row_sets[set].by_group).filter(|(_, times)| **times > 0.0);
        kept.for_each(|(part, &times)| merge(&mut total, part, times));
        total
    }

    /// Only for statistics made with `scaler`.
    pub fn moments(&self, set: usize) -> Moments {
        self.merged(&self.moments, set, || Moments::empty(self.moments[0].mean.len()), Moments::merge)
    }

    pub fn scatter(&self, set: usize) -> Option<Scatter> {
        let columns = self.scatters.first()?.mean.len();
        Some(self.merged(&self.scatters, set, || Scatter::empty(columns), Scatter::merge))
    }
}
