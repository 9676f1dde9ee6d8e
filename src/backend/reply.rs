//! What passes return, and how the results of two blocks of rows become one.
//!
//! Moments and scatter merge by the pairwise update of Chan, Golub and LeVeque (1979); the rest add or append.

use ndarray::Array2;
use serde::{Deserialize, Serialize};

use super::nearest::Nearest;
use super::request::Weighting;
use crate::error::{Error, Result};
use crate::view::Values;

/// Rows of positive weight, tallied as groups × classes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Census {
    /// How many there are.
    pub rows: Array2<u64>,
    /// Their summed weight.
    pub weight: Array2<f64>,
}

impl Census {
    /// The weight of each class under a weighting.
    pub fn class_weights(&self, weighting: &Weighting) -> Vec<f64> {
        let mut totals = vec![0.0; self.weight.ncols()];
        for ((group, class), weight) in self.weight.indexed_iter() {
            totals[class] += weight * weighting.factor(group as u32, class as u32);
        }
        totals
    }

    /// The number of rows that a weighting keeps.
    pub fn rows_kept(&self, weighting: &Weighting) -> u64 {
        let kept =
            self.rows.indexed_iter().filter(|((g, c), _)| weighting.factor(*g as u32, *c as u32) > 0.0);
        kept.map(|(_, rows)| rows).sum()
    }
}

/// Some rows, with what travels with them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// The rows.
    pub x: Values,
    /// Their classes.
    pub labels: Vec<u32>,
    /// Their groups.
    pub groups: Vec<u32>,
    /// Their weights, divided by the chance of being drawn, so that sums estimate those over all rows.
    pub weights: Vec<f64>,
    /// One over the smallest such chance.
    pub inflation: f64,
}

/// Weighted statistics of each column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Moments {
    /// Σ s, over the values that are present.
    pub weight: Vec<f64>,
    /// Σ s·x / Σ s.
    pub mean: Vec<f64>,
    /// Σ s·(x − mean)².
    pub squares: Vec<f64>,
}

/// Weighted statistics of each pair of columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scatter {
    /// Σ s.
    pub weight: f64,
    /// Σ s·x / Σ s.
    pub mean: Vec<f64>,
    /// Σ s·(x − mean)(x − mean)ᵀ, both triangles.
    pub matrix: Array2<f64>,
}

/// The summed loss of a batch and its derivatives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gradient {
    /// One per model.
    pub loss: Vec<f64>,
    /// By the coefficients, in their shape.
    pub coef: Array2<f64>,
    /// By the biases.
    pub bias: Vec<f64>,
}

/// How one model did on some rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evaluation {
    /// Weight by true class (rows) and predicted class (columns).
    pub confusion: Array2<f64>,
    /// The weighted sum of −log p(true class).
    pub log_loss: f64,
    /// Decision value of the last output, true class and weight of each row, if asked for.
    pub scores: Vec<(f64, u32, f64)>,
}

/// The result of a [`Pass`](super::Pass).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Reply {
    Census(Census),
    Sample(Sample),
    Moments(Vec<Moments>),
    Scatter(Vec<Scatter>),
    Gradient(Gradient),
    Project(Values),
    Evaluate(Vec<Evaluation>),
    Nearest(Nearest),
}

pub(crate) fn add_to(total: &mut [f64], part: &[f64]) {
    total.iter_mut().zip(part).for_each(|(total, part)| *total += part);
}

/// The share of the second part in a merged mean.
fn share(first: f64, second: f64) -> f64 {
    if second > 0.0 { second / (first + second) } else { 0.0 }
}

impl Moments {
    pub(crate) fn empty(columns: usize) -> Self {
        Self { weight: vec![0.0; columns], mean: vec![0.0; columns], squares: vec![0.0; columns] }
    }

    /// Takes in the rows of `other`, each counted `times` times.
    pub fn merge(&mut self, other: &Self, times: f64) {
        for j in 0..self.mean.len() {
            let (share, step) =
                (share(self.weight[j], times * other.weight[j]), other.mean[j] - self.mean[j]);
            self.squares[j] += times * other.squares[j] + self.weight[j] * share * step * step;
            self.mean[j] += share * step;
            self.weight[j] += times * other.weight[j];
        }
    }

    /// Each column's variance, with divisor Σ s.
    pub fn variance(&self) -> Vec<f64> {
        self.squares.iter().zip(&self.weight).map(|(squares, weight)| squares / weight).collect()
    }
}

impl Scatter {
    pub(crate) fn empty(columns: usize) -> Self {
        Self { weight: 0.0, mean: vec![0.0; columns], matrix: Array2::zeros((columns, columns)) }
    }

    /// Takes in the rows of `other`, each counted `times` times.
    pub fn merge(&mut self, other: &Self, times: f64) {
        let share = share(self.weight, times * other.weight);
        let step: Vec<f64> = other.mean.iter().zip(&self.mean).map(|(b, a)| b - a).collect();
        for ((mut row, other), a) in self.matrix.rows_mut().into_iter().zip(other.matrix.rows()).zip(&step) {
            let cross = self.weight * share;
            row.iter_mut()
                .zip(other)
                .zip(&step)
                .for_each(|((v, other), b)| *v += times * other + cross * (a * b));
        }
        self.mean.iter_mut().zip(&step).for_each(|(mean, step)| *mean += share * step);
        self.weight += times * other.weight;
    }

    /// The diagonal.
    pub fn moments(&self) -> Moments {
        let weight = vec![self.weight; self.mean.len()];
        Moments { weight, mean: self.mean.clone(), squares: self.matrix.diag().to_vec() }
    }
}

impl Gradient {
    pub(crate) fn empty(models: usize, outputs: usize, columns: usize) -> Self {
        Self { loss: vec![0.0; models], coef: Array2::zeros((outputs, columns)), bias: vec![0.0; outputs] }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        add_to(&mut self.loss, &other.loss);
        add_to(&mut self.bias, &other.bias);
        self.coef += &other.coef;
    }
}

impl Evaluation {
    pub(crate) fn merge(&mut self, other: Self) {
        self.confusion += &other.confusion;
        self.log_loss += other.log_loss;
        self.scores.extend(other.scores);
    }
}

impl Reply {
    /// The reply for these rows followed by those of `other`.
    pub fn merge(mut self, other: Reply) -> Result<Reply> {
        let same_shape = self.shape() == other.shape();
        match (&mut self, other) {
            (Self::Census(a), Self::Census(b)) if same_shape => {
                a.rows += &b.rows;
                a.weight += &b.weight;
            }
            (Self::Sample(a), Self::Sample(b)) => {
                a.x.append(b.x)?;
                a.labels.extend(b.labels);
                a.groups.extend(b.groups);
                a.weights.extend(b.weights);
                a.inflation = a.inflation.max(b.inflation);
            }
            (Self::Moments(a), Self::Moments(b)) if same_shape => {
                a.iter_mut().zip(&b).for_each(|(a, b)| a.merge(b, 1.0))
            }
            (Self::Scatter(a), Self::Scatter(b)) if same_shape => {
                a.iter_mut().zip(&b).for_each(|(a, b)| a.merge(b, 1.0))
            }
            (Self::Gradient(a), Self::Gradient(b)) if same_shape => a.merge(&b),
            (Self::Nearest(a), Self::Nearest(b)) => a.merge(b),
            (Self::Project(a), Self::Project(b)) => a.append(b)?,
            (Self::Evaluate(a), Self::Evaluate(b)) if same_shape => {
                a.iter_mut().zip(b).for_each(|(a, b)| a.merge(b))
            }
            _ => return Err(Error::Backend("replies of different passes or shapes cannot be merged".into())),
        }
        Ok(self)
    }

    /// Merges the replies of consecutive blocks, in order, stopping at the first error.
    pub fn merge_all(replies: impl IntoIterator<Item = Result<Reply>>) -> Result<Reply> {
        let mut replies = replies.into_iter();
        let first = replies.next().unwrap_or_else(|| Err(Error::shape("rows of X", "at least 1", 0)))?;
        replies.try_fold(first, |total, reply| total.merge(reply?))
    }

    fn shape(&self) -> (usize, usize) {
        match self {
            Self::Census(census) => census.rows.dim(),
            Self::Moments(all) => (all.len(), all.first().map_or(0, |first| first.mean.len())),
            Self::Scatter(all) => (all.len(), all.first().map_or(0, |first| first.mean.len())),
            Self::Gradient(gradient) => gradient.coef.dim(),
            Self::Evaluate(all) => (all.len(), all.first().map_or(0, |first| first.confusion.len())),
            Self::Sample(_) | Self::Project(_) | Self::Nearest(_) => (0, 0),
        }
    }

    /// False if a sum met a non-finite input or overflowed. A loss may overflow: its step is then rejected.
    pub(crate) fn is_finite(&self) -> bool {
        let finite = |v: &f64| v.is_finite();
        match self {
            Self::Moments(all) => all.iter().all(|m| m.mean.iter().chain(&m.squares).all(finite)),
            Self::Scatter(all) => all.iter().all(|s| s.mean.iter().chain(s.matrix.diag()).all(finite)),
            Self::Gradient(gradient) => gradient.coef.iter().all(finite),
            Self::Census(_) | Self::Sample(_) | Self::Project(_) | Self::Evaluate(_) | Self::Nearest(_) => {
                true
            }
        }
    }
}
