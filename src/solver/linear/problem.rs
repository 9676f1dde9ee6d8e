//! What the solver is asked.

use std::sync::Arc;

use ndarray::Axis;

use crate::backend::{Affine, Loss, Target, Weighting};
use crate::real::Precision;

/// How far above its optimum an objective may end by default, relatively.
pub(crate) fn promise(precision: Precision) -> f64 {
    precision.pick(1e-6, 1e-8)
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

/// A model to start from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Start {
    pub map: Affine,
    /// The decision values at the anchor.
    pub intercept: Vec<f64>,
}

impl Start {
    /// One output as a model of its own.
    pub fn output(&self, k: usize) -> Self {
        let Affine { origin, coef, bias } = &self.map;
        let map = Affine { origin: origin.clone(), coef: coef.select(Axis(0), &[k]), bias: vec![bias[k]] };
        Self { map, intercept: vec![self.intercept[k]] }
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
    /// How far above its optimum the objective may end, relatively.
    pub tolerance: f64,
    pub most_iterations: usize,
    pub start: Option<Arc<Start>>,
    /// Whether the loss is the plain hinge, for which the batch's squared one only finds a start.
    pub is_hinge: bool,
}

impl Problem {
    /// Whether the user has traded accuracy for time.
    pub fn is_loose(&self) -> bool {
        self.tolerance > promise(Precision::Single)
    }
}

/// Models with one loss, over one matrix.
pub(crate) struct Problems {
    pub loss: Loss,
    pub weightings: Vec<Weighting>,
    pub models: Vec<Problem>,
    /// Take small problems on to rounding level.
    pub polish: bool,
}
