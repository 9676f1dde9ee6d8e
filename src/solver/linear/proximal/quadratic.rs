//! A Hessian over the variables u of a proximal step.

use ndarray::Array2;

use crate::real::flat_mut;
use crate::solver::linear::hessian::blocks::Block;
use crate::solver::linear::objective::Objective;
use crate::vector::{add_scaled, difference, dot};

pub(super) enum Part {
    Dense(Array2<f64>),
    /// diag(`diagonal`) + `tilt`·`tilt`ᵀ.
    Diagonal {
        diagonal: Vec<f64>,
        tilt: Vec<f64>,
    },
}

/// A block-diagonal Hessian over u.
pub(in crate::solver::linear) struct Quadratic {
    pub(super) parts: Vec<Part>,
    /// Variables per part.
    pub order: usize,
    pub noise: f64,
    /// A share of the diagonal that is added to it, as by Levenberg and Marquardt.
    pub damping: f64,
    /// A step that gains less than this may be the last, and is solved exactly.
    pub exact_below: f64,
}

impl Quadratic {
    pub fn new(blocks: Vec<Block>, objective: &Objective, noise: f64) -> Self {
        let side = objective.columns + 1;
        let reach =
            if objective.is_constrained() { objective.reach.clone() } else { vec![0.0; objective.columns] };
        let part = |block: Block| match block {
            Block::Diagonal { weight, mean, mut diagonal, .. } => {
                diagonal.insert(0, objective.ridge[side]);
                let tilt =
                    [1.0].into_iter().chain(difference(&mean, &reach)).map(|v| v * weight.sqrt()).collect();
                Part::Diagonal { diagonal, tilt }
            }
            Block::Dense(mut matrix) => {
                matrix.diag_mut().mapv_inplace(|v| v * (1.0 + noise));
                for _side in 0..2 * usize::from(objective.is_constrained()) {
                    for output in flat_mut(&mut matrix).chunks_exact_mut(side) {
                        let c = output[0];
                        add_scaled(&mut output[1..], -c, &reach);
                    }
                    matrix = matrix.t().as_standard_layout().into_owned();
                }
                matrix.diag_mut().iter_mut().step_by(side).for_each(|v| *v += objective.ridge[side]);
                Part::Dense(matrix)
            }
        };
        let order = side * objective.outputs() / blocks.len();
        Self { parts: blocks.into_iter().map(part).collect(), order, noise, damping: 0.0, exact_below: 0.0 }
    }

    pub fn entry(&self, i: usize, j: usize) -> f64 {
        let (row, column) = (i % self.order, j % self.order);
        match &self.parts[i / self.order] {
            _ if i / self.order != j / self.order => 0.0,
            Part::Dense(matrix) => matrix[[row, column]],
            Part::Diagonal { diagonal, tilt } => {
                tilt[row] * tilt[column] + if i == j { diagonal[row] } else { 0.0 }
            }
        }
    }

    pub fn times(&self, vector: &[f64]) -> Vec<f64> {
        let mut out = vec![0.0; vector.len()];
        for ((part, out), v) in
            self.parts.iter().zip(out.chunks_exact_mut(self.order)).zip(vector.chunks_exact(self.order))
        {
            match part {
                Part::Dense(matrix) => {
                    let rows = matrix.as_slice().unwrap_or_default().chunks_exact(self.order).zip(v);
                    rows.filter(|(_, v)| **v != 0.0).for_each(|(row, v)| add_scaled(out, *v, row));
                }
                Part::Diagonal { diagonal, tilt } => {
                    out.iter_mut().zip(diagonal.iter().zip(v)).for_each(|(out, (d, v))| *out = d * v);
                    add_scaled(out, dot(tilt, v), tilt);
                }
            }
        }
        out
    }
}
