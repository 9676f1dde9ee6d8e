//! Penalised linear models, solved as a batch.
//!
//! Each model minimises F = Σ s·loss(Wx + b) + ½ Σ ridgeⱼ wⱼ² + Σ lassoⱼ |wⱼ|. It starts from the solution on a row
//! sample and goes on by L-BFGS (Liu and Nocedal, 1989), or by its proximal form with an L1 term, on top of the
//! cheapest Hessian that makes good progress. Models advance in step, so one gradient pass serves all of them.
//!
//! [`working`], [`span`] and [`margin`] first shrink a problem to the columns or rows that decide it.

mod batch;
mod curvature;
mod descent;
mod face;
mod factor;
mod finish;
mod history;
mod interior;
mod ladder;
mod lasso;
mod line;
mod margin;
mod metric;
mod objective;
mod proximal;
mod rare;
mod saddle;
mod sketch;
mod span;
mod survey;
mod variances;
mod working;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use batch::solve;
pub(crate) use variances::variances;

use crate::backend::{Affine, Loss, Target, Weighting};
use crate::vector::{add_scaled, difference, dot};

/// Why a solver stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stop {
    /// The estimated distance to the optimum is within the accuracy promise.
    Optimum,
    /// The limit on iterations was reached first.
    IterationLimit,
    /// Rounding errors ended progress first.
    NoProgress,
    /// There is no penalty and the classes can be separated, wholly or in part, so no optimum exists.
    Separable,
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Optimum => "reached the optimum",
            Self::IterationLimit => "stopped at the limit on iterations",
            Self::NoProgress => {
                "rounding errors ended progress; rescale the columns or add a stronger penalty"
            }
            Self::Separable => "the classes are separable, so no optimum exists",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Intercept {
    Free,
    Absent,
    /// Penalised as the coefficient of a constant column of this value.
    Penalised(f64),
}

/// The features that the penalty and the intercept refer to: (x − `anchor`) / `scale`, on the leading columns.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Units {
    pub anchor: Vec<f64>,
    pub scale: Vec<f64>,
}

impl Units {
    pub fn plain(columns: usize) -> Self {
        Self { anchor: vec![0.0; columns], scale: vec![1.0; columns] }
    }
}

/// One model to fit.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub target: Target,
    pub units: Arc<Units>,
    pub intercept: Intercept,
    pub l2: f64,
    pub l1: f64,
    pub most_iterations: usize,
    /// The map and the intercepts of a nearby solution.
    pub start: Option<Arc<(Affine, Vec<f64>)>>,
}

/// Models with one loss, over one matrix.
pub(crate) struct Problems {
    pub loss: Loss,
    pub weightings: Vec<Weighting>,
    pub models: Vec<Problem>,
    /// Take small problems on to rounding level.
    pub polish: bool,
}

#[derive(Clone)]
pub(crate) struct Solution {
    /// Decision values from the columns of the matrix.
    pub map: Affine,
    /// The decision values at the anchor.
    pub intercept: Vec<f64>,
    pub objective: f64,
    pub iterations: usize,
    pub stop: Stop,
    /// Whether it was found by [`margin::near_margin`].
    pub near_margin: bool,
}
