//! What every method is given, and what it gives back.

use std::sync::Arc;

use super::objective::{Objective, Point, batch};
use super::problem::{Problem, Problems, Start};
use super::stop::Ending;
use super::survey::Survey;
use crate::backend::{Affine, Batch, Census, Passes};
use crate::error::Result;

pub(super) struct Context<'a> {
    pub passes: &'a Passes<'a>,
    pub problems: &'a Problems,
    pub survey: Survey<'a>,
}

/// What found a solution.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Method {
    Descent,
    /// Descent that needed `f64` passes over `f32` rows.
    PreciseDescent,
    Margin,
}

#[derive(Clone)]
pub(crate) struct Solution {
    /// Decision values from the columns of the matrix.
    pub map: Affine,
    /// The decision values at the anchor.
    pub intercept: Vec<f64>,
    pub objective: f64,
    pub iterations: usize,
    pub ending: Ending,
    pub method: Method,
}

impl Solution {
    pub fn as_start(&self) -> Option<Arc<Start>> {
        Some(Arc::new(Start { map: self.map.clone(), intercept: self.intercept.clone() }))
    }
}

impl<'a> Context<'a> {
    pub fn new(passes: &'a Passes<'a>, census: &'a Census, problems: &'a Problems) -> Result<Self> {
        Ok(Self { passes, problems, survey: Survey::new(passes, census, problems)? })
    }

    pub fn objective(&self, problem: &Problem) -> Objective {
        Objective::new(problem, self.problems, &self.survey)
    }

    /// See [`Survey::measure`].
    pub fn measure(&self) -> Result<()> {
        self.survey.measure(self.passes, &self.problems.weightings)
    }

    /// The request for some models at the given parameters.
    pub fn batch(&self, models: &[(&Objective, &[f64])]) -> Batch {
        batch(models, &self.survey.origin, &self.problems.weightings)
    }

    /// One model at `theta`, by a gradient pass.
    pub fn evaluate(&self, passes: &Passes<'_>, objective: &Objective, theta: Vec<f64>) -> Result<Point> {
        let gradient = passes.gradient(self.batch(&[(objective, &theta)]))?;
        Ok(objective.point(theta, &gradient, 0))
    }
}
