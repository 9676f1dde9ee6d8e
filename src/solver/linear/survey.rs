//! What the solver learns about the matrix before its first pass: class weights, a row sample and each column's scale.

use std::sync::OnceLock;

use rayon::prelude::*;

use super::*;
use crate::backend::{Census, Passes, Sample};
use crate::error::Result;

/// A sample holds at most this many values, and at most a quarter of X.
const MOST_SAMPLED_VALUES: f64 = 32e6;

pub(super) struct Survey<'a> {
    pub census: &'a Census,
    /// Rows of positive weight.
    pub rows: f64,
    /// Absent where the matrix is too small to gain from one.
    pub sample: Option<Sample>,
    /// Each column's median.
    pub origin: Vec<f64>,
    /// A typical distance from the median, blind to outliers; infinite where none was seen.
    pub spread: Vec<f64>,
    /// Columns that mostly hold one value, which a sample can miss.
    pub sparse: Vec<bool>,
    /// For each weighting, each column's mean and variance over all rows.
    moments: OnceLock<Vec<(Vec<f64>, Vec<f64>)>>,
}

/// How many rows to sample, if any: enough for a Hessian within about a tenth of the true one.
fn sample_size(rows: f64, columns: f64, classes: f64) -> Option<f64> {
    let least = (100.0 * columns).max(2000.0) * (classes / 10.0).max(1.0);
    // Up to the size whose Hessian costs a sixth of a pass.
    let wanted = (5.0 * rows / columns).min((400.0 * columns).max(rows / 64.0)).min(131_072.0).max(least);
    let size = wanted.min(0.24 * rows).min(MOST_SAMPLED_VALUES / columns);
    (size >= (4.0 * columns).max(2000.0)).then_some(size)
}

/// Chances per unit of weight that draw about `size` rows, and favour rare classes.
fn rates(census: &Census, size: f64) -> Vec<f64> {
    let weights = census.class_weights(&Weighting::default());
    let total: f64 = weights.iter().sum();
    let share = |weight: f64| (weight / total).max(0.5 / weights.len() as f64);
    let shares: f64 = weights.iter().map(|&weight| share(weight)).sum();
    weights.iter().map(|&w| if w > 0.0 { size * share(w) / shares / w } else { 0.0 }).collect()
}

/// The median, spread and sparseness of some values of a column.
fn describe(values: &mut [f64]) -> (f64, f64, bool) {
    if values.is_empty() {
        return (0.0, f64::INFINITY, true);
    }
    let median = *values.select_nth_unstable_by((values.len() - 1) / 2, f64::total_cmp).1;
    values.iter_mut().for_each(|value| *value = (*value - median).abs());
    let equal = values.iter().filter(|&&distance| distance == 0.0).count();
    let sparse = equal * 4 >= values.len() * 3;
    if equal == values.len() {
        return (median, f64::INFINITY, sparse);
    }
    let rank = equal + (values.len() - equal - 1) * 3 / 4;
    (median, *values.select_nth_unstable_by(rank, f64::total_cmp).1, sparse)
}

impl<'a> Survey<'a> {
    pub fn new(passes: &Passes<'_>, census: &'a Census) -> Result<Self> {
        let (rows, columns) = (census.rows.sum() as f64, passes.columns());
        let probes: usize = if columns > 1024 { 19 } else { 63 };
        let size = sample_size(rows, columns as f64, census.rows.ncols() as f64);
        let drawn = passes.sample(rates(census, size.unwrap_or(probes as f64)))?;
        let x = drawn.x.view();
        let step = (x.dim().0 / probes).max(1);
        let column = |values: &mut Vec<f64>, j: usize| {
            values.clear();
            // The first pass over all rows names a non-finite value by its place.
            values.extend((0..x.dim().0).step_by(step).map(|row| x.get(row, j)).filter(|v| v.is_finite()));
            let (median, spread, sparse) = describe(values);
            (median, (spread, sparse))
        };
        let (origin, (spread, sparse)) =
            (0..columns).into_par_iter().with_min_len(256).map_init(Vec::new, column).unzip();
        let usable = size.is_some() && x.dim().0 > columns && x.find(|v| !v.is_finite()).is_none();
        Ok(Self {
            census,
            rows,
            sample: usable.then_some(drawn),
            origin,
            spread,
            sparse,
            moments: OnceLock::new(),
        })
    }

    /// Reads the moments of all rows, unless they are known.
    pub fn measure(&self, passes: &Passes<'_>, weightings: &[Weighting]) -> Result<()> {
        if self.moments.get().is_none() {
            let all = passes.moments(weightings.to_vec(), false)?;
            let capped = |variance: Vec<f64>| {
                // An outlier adds no curvature once the model has moved.
                variance.iter().zip(&self.spread).map(|(v, spread)| v.min(100.0 * spread * spread)).collect()
            };
            self.moments.get_or_init(|| {
                all.into_iter().map(|m| (difference(&m.mean, &self.origin), capped(m.variance()))).collect()
            });
        }
        Ok(())
    }

    /// Each column's mean, from the origin, and variance, once [`Survey::measure`] has run.
    pub fn moments(&self, weighting: usize) -> Option<&(Vec<f64>, Vec<f64>)> {
        self.moments.get().map(|all| &all[weighting])
    }
}
