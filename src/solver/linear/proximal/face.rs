//! Minimises a quadratic over variables that must keep their signs, dropping each one that reaches zero.
//!
//! The matrix is often singular, as along a softmax's common shift. A Newton step is then huge until a variable is
//! dropped, and nothing of it can be kept without cancelling, so each step is solved anew from the updated factor.

use ndarray::Array2;

use crate::solver::dense::Cholesky;
use crate::vector::{add_scaled, dot};

pub(super) struct Face {
    pub matrix: Array2<f64>,
    pub cholesky: Cholesky,
    pub at: Vec<f64>,
    /// Of the sign that each variable must keep, or 0 for one that is free.
    pub signs: Vec<f64>,
    /// Minus the gradient.
    pub pull: Vec<f64>,
}

impl Face {
    /// Returns the gain, and the number of Newton steps.
    pub fn minimise(&mut self) -> (f64, usize) {
        let (mut gain, mut steps, mut held) = (0.0, 0, Vec::new());
        loop {
            let (mut step, before) = (self.pull.clone(), held.len());
            self.cholesky.solve(&mut step);
            (gain, steps) = (gain + self.follow(step, &mut held), steps + 1);
            if held.len() == before {
                return (gain, steps);
            }
            self.cholesky.hold(&held[before..]);
            held.iter().for_each(|&a| self.pull[a] = 0.0);
        }
    }

    /// Follows a Newton step for as long as it goes down, leaving behind the variables that reach zero.
    fn follow(&mut self, mut step: Vec<f64>, held: &mut Vec<usize>) -> f64 {
        let shrinking = (0..step.len()).filter(|&a| self.signs[a] * step[a] < 0.0);
        let mut stops: Vec<_> = shrinking.map(|a| ((-self.at[a] / step[a]).max(0.0), a)).collect();
        stops.retain(|stop| stop.0 < 1.0);
        stops.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let (mut image, mut gone, mut gain, before) = (self.pull.clone(), 0.0, 0.0, held.len());
        for (reach, stop) in stops.into_iter().map(|(reach, a)| (reach, Some(a))).chain([(1.0, None)]) {
            let (fall, bend, length) = (dot(&self.pull, &step), dot(&image, &step), reach - gone);
            if held.len() > before && (stop.is_none() || fall <= length * bend) {
                break;
            }
            add_scaled(&mut self.at, length, &step);
            add_scaled(&mut self.pull, -length, &image);
            (gain, gone) = (gain + length * (fall - 0.5 * length * bend), reach);
            if let Some(a) = stop {
                add_scaled(&mut image, -step[a], self.matrix.row(a).as_slice().unwrap_or_default());
                (self.at[a], step[a]) = (0.0, 0.0);
                held.push(a);
            }
        }
        gain
    }
}
