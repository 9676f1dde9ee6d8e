//! What the solver learns about the matrix before its first pass: class weights, a row sample and each column's scale.

use std::sync::OnceLock;

use ndarray::{Array1, Array2, Axis};

use super::problem::Problems;
use crate::backend::probes::{Line, describe_columns, sort};
use crate::backend::{Census, Moments, Passes, Sampled, Weighting};
use crate::error::Result;
use crate::solver::dense::product;
use crate::vector::difference;

/// A sample holds at most this many values, and at most a quarter of X.
const MOST_SAMPLED_VALUES: f64 = 32e6;

/// A ridge too weak to bound a gap by.
const FAINT_RIDGE: f64 = 1e-10;

pub(super) struct Survey<'a> {
    pub census: &'a Census,
    /// Rows of positive weight.
    pub rows: f64,
    /// Absent where the matrix is too small to gain from one.
    pub sample: Option<Sampled<'a>>,
    /// Each column's median.
    pub origin: Vec<f64>,
    /// A typical distance from the median, blind to outliers; infinite where none was seen.
    pub spread: Vec<f64>,
    /// The share of the rows that differ from the median.
    pub varied: Vec<f64>,
    /// Whether there are many columns, and they look nearly independent.
    pub uncorrelated: bool,
    /// One per weighting.
    moments: OnceLock<Vec<Columns>>,
}

/// Each column's moments over all rows.
pub(super) struct Columns {
    /// From the origin.
    pub mean: Vec<f64>,
    pub variance: Vec<f64>,
    /// Where the variance was lowered, since an outlier adds no curvature once the model has moved.
    pub capped: Vec<bool>,
    /// The columns whose variance huge cells have raised a millionfold.
    pub huge: Vec<usize>,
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

/// The median, spread and varied share of some columns, from their sorted values.
fn describe<const N: usize>(lines: &mut [Line]) -> [(f64, (f64, f64)); N] {
    let Some(&median) = lines.get(lines.len().saturating_sub(1) / 2) else {
        return [(0.0, (f64::INFINITY, 0.0)); N];
    };
    for line in &mut *lines {
        *line = std::array::from_fn(|j| if line[j] == median[j] { 0.0 } else { (line[j] - median[j]).abs() });
    }
    sort(lines);
    std::array::from_fn(|j| {
        let equal = lines.iter().take_while(|line| line[j] == 0.0).count();
        let rank = equal + (lines.len() - equal).saturating_sub(1) * 3 / 4;
        (
            median[j],
            (lines.get(rank).map_or(f64::INFINITY, |line| line[j]), 1.0 - equal as f64 / lines.len() as f64),
        )
    })
}

/// The mean squared eigenvalue of the correlation matrix, from the products of a few rows: 1 for independent columns.
fn coupling(mut rows: Array2<f64>) -> f64 {
    let mean = rows.sum_axis(Axis(0)) / rows.nrows() as f64;
    rows -= &mean;
    let deviations = rows.std_axis(Axis(0), 1.0);
    rows *= &deviations.mapv(|deviation| if deviation > 0.0 { 1.0 / deviation } else { 0.0 });
    let products = product(rows.view(), rows.t());
    let pairs: Array1<f64> = products.indexed_iter().filter(|((i, j), _)| j < i).map(|(_, v)| *v).collect();
    pairs.var(1.0) / deviations.iter().filter(|&&deviation| deviation > 0.0).count() as f64
}

impl<'a> Survey<'a> {
    pub fn new(passes: &'a Passes<'a>, census: &'a Census, problems: &Problems) -> Result<Self> {
        let weightings = &problems.weightings;
        let (rows, columns) = (census.rows.sum() as f64, passes.columns());
        let probes: usize = if columns > 1024 { 19 } else { 63 };
        let classes =
            if problems.models.iter().any(|model| model.target.is_bit) { 2 } else { census.rows.ncols() };
        let size = sample_size(rows, columns as f64, classes as f64);
        let sample = size.map(|size| passes.sampled(rates(census, size), census)).transpose()?;
        let sample = sample.filter(|sample| sample.passes.rows() > columns);
        let drawn = match &sample {
            Some(sample) => sample.passes.sample(rates(census, 2.0 * probes as f64))?,
            None => passes.sample(rates(census, probes as f64))?,
        };
        let x = drawn.x.view();
        // Rows that every model holds out say nothing about where the others lie.
        let used =
            |&row: &usize| weightings.iter().any(|w| w.factor(drawn.groups[row], drawn.labels[row]) > 0.0);
        let probed: Vec<usize> = (0..x.dim().0).filter(used).collect();
        let count = probed.len().min(probes + 1);
        let probed: Vec<usize> = (0..count).map(|i| probed[i * probed.len() / count]).collect();
        let (mut origin, (spread, varied)) =
            describe_columns(x, &probed, &|_, lines| describe(lines)).into_iter().unzip();
        if probed.len() < 3 {
            origin = passes.moments_of(&weightings[0], false)?.mean;
        }
        let worth_asking = (256..=4096).contains(&columns) && probed.len() >= 12;
        let uncorrelated = worth_asking && coupling(x.gather(probed.len(), &|i| probed[i])?) < 1.5;
        let mut survey =
            Self { census, rows, sample, origin, spread, varied, uncorrelated, moments: OnceLock::new() };
        // With no penalty to go by, the stop needs the scale of every column.
        let is_bare = problems.models.iter().any(|model| model.l1 == 0.0 && model.l2 < FAINT_RIDGE);
        if is_bare && survey.spread.contains(&f64::INFINITY) {
            survey.measure(passes, weightings)?;
            let all = survey.moments.get().expect("measured above");
            for (j, spread) in survey.spread.iter_mut().enumerate().filter(|(_, spread)| spread.is_infinite())
            {
                let variance = all.iter().fold(0.0, |most, columns| columns.variance[j].max(most));
                *spread = if variance > 0.0 { (probes as f64 * variance).sqrt() } else { f64::INFINITY };
            }
        }
        Ok(survey)
    }

    /// Whether a column mostly holds one value, so that a sample can miss the rest.
    pub fn is_sparse(&self, column: usize) -> bool {
        self.varied[column] <= 0.25
    }

    /// Reads the moments of all rows, unless they are known.
    pub fn measure(&self, passes: &Passes<'_>, weightings: &[Weighting]) -> Result<()> {
        if self.moments.get().is_none() {
            let all = passes.moments(weightings.to_vec(), false)?;
            let columns = |moments: Moments| {
                let cap = |(variance, spread): (f64, &f64)| {
                    if variance > 100.0 * spread * spread {
                        (spread * spread, true)
                    } else {
                        (variance, false)
                    }
                };
                let (variance, capped) = moments.variance().into_iter().zip(&self.spread).map(cap).unzip();
                // An outlier drags the mean as well.
                let offsets = difference(&moments.mean, &self.origin).into_iter().zip(&self.spread);
                let mean = offsets.map(|(mean, spread)| if mean.abs() > 3.0 * spread { 0.0 } else { mean });
                let ratios =
                    moments.variance().into_iter().zip(&self.spread).map(|(v, spread)| v / spread / spread);
                let huge = ratios.enumerate().filter(|(_, ratio)| *ratio > 1e6).map(|(j, _)| j).collect();
                Columns { mean: mean.collect(), variance, capped, huge }
            };
            self.moments.get_or_init(|| all.into_iter().map(columns).collect());
        }
        Ok(())
    }

    /// The moments under a weighting, once [`Survey::measure`] has run.
    pub fn moments(&self, weighting: usize) -> Option<&Columns> {
        self.moments.get().map(|all| &all[weighting])
    }
}
