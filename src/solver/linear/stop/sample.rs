//! A tighter gap, from passes over the sample alone.
//!
//! The tangent ignores all curvature of the loss, so on n rows its gap is about n times the true one. But the sample's
//! rows are among all rows, and what they add to their own tangent the whole loss adds too. With S the sample's loss
//! scaled up to all rows, κ its largest scale, and any step d,
//!
//! c = (∇S(θ + κd) − ∇S(θ)) / κ gives gap ≤ κ·c·d − B/κ + the gap at θ with the gradient g + c,
//!
//! where B is what S has risen above its tangent at θ + κd.
//!
//! So d is moved by quasi-Newton steps until c cancels g. The bound is then κ times Newton's prediction, but it rests on
//! the rows' slopes at the far end of the step, so curvature that the step takes away does not count.

use crate::solver::linear::history::History;
use crate::solver::linear::objective::{Objective, Point};
use crate::vector::{add_scaled, difference, dot};

pub(in crate::solver::linear) struct SampleProof {
    inflation: f64,
    /// The sample's loss and gradient at θ, once it is known.
    base: Option<Point>,
    /// The step d, its last change, and the gradient before that change.
    step: Vec<f64>,
    change: Vec<f64>,
    before: Vec<f64>,
    pub history: History,
}

impl SampleProof {
    pub fn new(inflation: f64, point: &Point) -> Self {
        let (step, before) = (vec![0.0; point.theta.len()], point.gradient.clone());
        Self { inflation, base: None, change: step.clone(), step, before, history: History::default() }
    }

    /// Adds to d.
    pub fn advance(&mut self, change: Vec<f64>) {
        add_scaled(&mut self.step, 1.0, &change);
        self.change = change;
    }

    /// Where the sample's gradient is needed next.
    pub fn trial(&self, point: &Point) -> Vec<f64> {
        let mut theta = point.theta.clone();
        add_scaled(&mut theta, if self.base.is_some() { self.inflation } else { 0.0 }, &self.step);
        theta
    }

    /// Takes the sample's objective there. After the first, returns κ·c·d − B/κ; θ with g + c; and θ + d, from which
    /// to step on.
    pub fn take(
        &mut self,
        objective: &Objective,
        point: &Point,
        mut sampled: Point,
    ) -> Option<(f64, Point, Point)> {
        sampled.value -= objective.penalty(&sampled.theta);
        let Some(base) = &self.base else {
            self.base = Some(sampled);
            return None;
        };
        let mut ahead = point.clone();
        add_scaled(&mut ahead.theta, 1.0, &self.step);
        add_scaled(&mut ahead.gradient, 1.0 / self.inflation, &difference(&sampled.gradient, &base.gradient));
        self.history.push(std::mem::take(&mut self.change), difference(&ahead.gradient, &self.before));
        self.before.clone_from(&ahead.gradient);
        // Gradients include the ridge's.
        let ridge =
            Vec::from_iter(objective.ridge.iter().cycle().zip(&self.step).map(|(ridge, step)| ridge * step));
        let corrected = Point { gradient: difference(&ahead.gradient, &ridge), ..point.clone() };
        let turn =
            (self.inflation * dot(&difference(&corrected.gradient, &point.gradient), &self.step)).abs();
        let rise = (sampled.value - base.value) / self.inflation - dot(&base.gradient, &self.step)
            + dot(&ridge, &point.theta);
        // A parabola gives half, and more than that may be rounding.
        Some((turn - rise.max(0.0).min(turn / 2.0), corrected, ahead))
    }
}
