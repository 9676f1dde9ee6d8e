//! The recent steps of a model, which correct its Hessian as in L-BFGS.

use std::collections::VecDeque;

use super::*;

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
