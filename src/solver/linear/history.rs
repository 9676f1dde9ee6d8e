//! A step, and the recent ones, which correct a model's Hessian as in L-BFGS.

use std::collections::VecDeque;

use crate::real::all_finite;
use crate::solver::linear::objective::Point;
use crate::vector::{add_scaled, dot, zip_map};

pub(super) struct Pair {
    pub step: Vec<f64>,
    /// The change of the gradient over the step.
    pub change: Vec<f64>,
    /// Their product.
    pub curvature: f64,
}

#[derive(Default)]
pub(super) struct History {
    /// The newest last.
    pub pairs: VecDeque<Pair>,
}

impl History {
    pub fn push(&mut self, step: Vec<f64>, change: Vec<f64>) {
        let curvature = dot(&step, &change);
        if curvature > 0.0 && curvature.is_finite() {
            // At most about 32 MB for a very wide model.
            if self.pairs.len() >= (2_000_000 / step.len()).clamp(8, 24) {
                self.pairs.pop_front();
            }
            self.pairs.push_back(Pair { step, change, curvature });
        }
    }

    /// Forgets all but the newest steps.
    pub fn keep(&mut self, count: usize) {
        self.pairs.drain(..self.pairs.len().saturating_sub(count));
    }

    /// Multiplies by the corrected inverse Hessian, given the product with the uncorrected one.
    pub fn solve(&self, vector: &mut [f64], base: impl FnOnce(&mut [f64])) {
        let mut weights = Vec::with_capacity(self.pairs.len());
        for pair in self.pairs.iter().rev() {
            let weight = dot(&pair.step, vector) / pair.curvature;
            add_scaled(vector, -weight, &pair.change);
            weights.push(weight);
        }
        base(vector);
        for (pair, weight) in self.pairs.iter().zip(weights.iter().rev()) {
            add_scaled(vector, weight - dot(&pair.change, vector) / pair.curvature, &pair.step);
        }
    }
}

pub(super) struct Step {
    pub direction: Vec<f64>,
    /// Minus the slope along it: twice the fall in the objective that the Hessian predicts.
    pub decrement: f64,
    /// How many times too small rounding in the Hessian may have made the decrement.
    pub overstatement: f64,
    /// The least pivot of a proximal step's factor, as a share of its diagonal entry.
    pub flattest: f64,
    /// The work of finding a proximal step, which can exceed that of many passes.
    pub cost: f64,
    /// False if the search for a proximal step gave up, so that a small decrement proves nothing.
    pub is_exact: bool,
}

/// How the Hessian may be rescaled to match the curvature along the last step.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rescale {
    Never,
    /// Curvature mostly falls as a fit improves, while a stiff step only shows what a sample missed.
    Softer,
    Freely,
}

impl Rescale {
    /// The factor on the inverse Hessian.
    pub fn limit(self, factor: f64) -> f64 {
        match self {
            Self::Softer if factor.is_finite() => factor.max(1.0),
            Self::Freely if factor.is_finite() && factor > 0.0 => factor,
            _ => 1.0,
        }
    }
}

impl Step {
    pub fn is_finite(&self) -> bool {
        self.decrement.is_finite() && all_finite(ndarray::aview1(&self.direction))
    }

    /// The parameters after `length` times this step.
    pub fn from(&self, point: &Point, length: f64) -> Vec<f64> {
        zip_map(&point.theta, &self.direction, |theta, d| theta + length * d)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_corrected_inverse_maps_the_last_change_to_its_step() {
        let mut history = History::default();
        history.push(vec![1.0, 0.0, 2.0], vec![3.0, 1.0, 1.0]);
        history.push(vec![0.5, -1.0, 0.0], vec![1.0, -4.0, 0.5]);
        history.push(vec![1.0, 0.0, 0.0], vec![-1.0, 0.0, 0.0]);
        let mut vector = [1.0, -4.0, 0.5];
        history.solve(&mut vector, |_| {});
        assert!(vector.iter().zip([0.5, -1.0, 0.0]).all(|(a, b)| (a - b).abs() < 1e-14));
    }
}
