//! Coefficients of columns that mostly hold one value, whose curvature a Hessian can overstate many times.
//!
//! A sample can miss the few rows that differ. And where a class is absent from those rows, its coefficient slides
//! along the tail of the loss and loses its curvature, while the objective barely moves.

use super::curvature::Block;
use super::objective::{Objective, Point};
use super::survey::Survey;

/// One such coefficient, as a Hessian saw it.
struct Coefficient {
    index: usize,
    value: f64,
    /// The curvature that was measured, and that which steps assume.
    measured: f64,
    assumed: f64,
    /// A typical value in the rows that differ.
    size: f64,
}

#[derive(Default)]
pub(super) struct Rare {
    coefficients: Vec<Coefficient>,
    /// How many times the measured curvature may exceed the true one, on account of the sample.
    inflation: f64,
}

impl Rare {
    /// Notes the Hessian at `theta`. A sample's is raised, or a column that it missed would take a step that only the
    /// penalty limits.
    pub fn new(
        blocks: &mut [Block],
        objective: &Objective,
        theta: &[f64],
        survey: &Survey<'_>,
        sampled: bool,
    ) -> Self {
        let moments = survey.moments(objective.target.weighting).filter(|_| sampled);
        let (side, mut output, mut coefficients) = (objective.columns + 1, 0, Vec::new());
        for block in blocks {
            let Block::Dense(matrix) = block else { continue };
            for first in (0..matrix.nrows()).step_by(side) {
                for j in (0..objective.columns).filter(|&j| survey.sparse[j]) {
                    let (at, index) = (first + 1 + j, output * objective.stride() + 1 + j);
                    let least =
                        moments.map_or(0.0, |moments| 0.5 * matrix[[first, first]] * moments.variance[j]);
                    let (measured, assumed) = (matrix[[at, at]], matrix[[at, at]].max(least));
                    // Values of either sign cancel in the sum, which can only overstate their size.
                    let size = if measured > 0.0 {
                        (measured / matrix[[first, at]].abs()).min(10.0 * survey.spread[j])
                    } else {
                        0.0
                    };
                    matrix[[at, at]] = assumed;
                    coefficients.push(Coefficient { index, value: theta[index], measured, assumed, size });
                }
                output += 1;
            }
        }
        let inflation = survey.sample.as_ref().filter(|_| sampled).map_or(1.0, |sample| sample.inflation);
        Self { coefficients, inflation }
    }

    /// What could be gained along the coefficients whose curvature may be far less than assumed, given the `slopes` of
    /// the smooth part along each parameter.
    pub fn gap(&self, objective: &Objective, point: &Point, slopes: &[f64]) -> f64 {
        let gain = |&Coefficient { index, value, measured, assumed, size }: &Coefficient| {
            let (w, j) = (point.theta[index], index % objective.stride());
            let left = if w == value { measured } else { measured * (-size * (w - value).abs()).exp() };
            if 1.25 * (left + objective.ridge[j]) >= assumed + objective.ridge[j] {
                return 0.0;
            }
            let (slope, lasso) = (slopes[index], objective.lasso.get(j).copied().unwrap_or(0.0));
            // On a tail, the loss curves by at least its slope over the coefficient.
            let (pull, tail) = match w {
                0.0 => ((slope.abs() - lasso).max(0.0), 0.0),
                _ => (slope + lasso.copysign(w), lasso.min(slope.abs()) / w.abs()),
            };
            // A tail gains twice what a parabola does, and the rest is the margin that the decrement has too.
            4.0 * pull * pull / (left / self.inflation + objective.ridge[j] + tail).max(1e-12 * assumed)
        };
        self.coefficients.iter().map(gain).sum()
    }
}
