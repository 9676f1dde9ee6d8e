//! A Hessian over the variables u of a proximal step.

use ndarray::{Array2, Axis};

use crate::real::flat_mut;
use crate::solver::dense::add_product;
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
    /// Vectors whose outer products belong to it too, but would drown the parts.
    pub offsets: Vec<Vec<f64>>,
    /// Variables per part.
    pub order: usize,
    pub noise: f64,
    /// A share of the diagonal that is added to it, as by Levenberg and Marquardt.
    pub damping: f64,
    /// A step that gains less than this may be the last, and is solved exactly.
    pub exact_below: f64,
}

/// The most times that a column's offset may multiply its curvature within a part.
const MOST_DROWNING: f64 = 1e4;

/// Takes a Hessian over [c, w] to one over u, and returns the [`Quadratic::offsets`] that it lacks.
fn at_anchor(matrix: &mut Array2<f64>, reach: &[f64]) -> Vec<Vec<f64>> {
    let (order, side) = (matrix.nrows(), reach.len() + 1);
    let (own, mut terms) = (matrix.diag().to_owned(), Array2::zeros((order / side, order)));
    // Eliminating each c leaves a matrix that the change of variables does not touch.
    for (k, mut term) in terms.rows_mut().into_iter().enumerate() {
        let pivot = matrix[[k * side; 2]];
        if pivot > 1e-14 * own[k * side] {
            term.assign(&(&matrix.row(k * side) / pivot.sqrt()));
            add_product(
                matrix.view_mut(),
                -1.0,
                term.view().insert_axis(Axis(1)),
                term.view().insert_axis(Axis(0)),
            );
        }
        matrix.row_mut(k * side).fill(0.0);
        matrix.column_mut(k * side).fill(0.0);
    }
    for output in flat_mut(&mut terms).chunks_exact_mut(side) {
        let c = output[0];
        add_scaled(&mut output[1..], -c, reach);
    }
    let drowning = (terms.pow2().sum_axis(Axis(0)) / own).fold(0.0, |most: f64, &times| most.max(times));
    let kept = (MOST_DROWNING / drowning).min(1.0);
    add_product(matrix.view_mut(), kept, terms.t(), terms.view());
    terms
        .rows()
        .into_iter()
        .filter(|_| kept < 1.0)
        .map(|term| (&term * (1.0 - kept).sqrt()).to_vec())
        .collect()
}

impl Quadratic {
    pub fn new(blocks: Vec<Block>, objective: &Objective, noise: f64) -> Self {
        let side = objective.columns + 1;
        let reach =
            if objective.is_constrained() { objective.reach.clone() } else { vec![0.0; objective.columns] };
        let (order, mut offsets) = (side * objective.outputs() / blocks.len(), Vec::new());
        let part = |(index, block): (usize, Block)| match block {
            Block::Diagonal { weight, mean, mut diagonal, .. } => {
                diagonal.insert(0, objective.ridge[side]);
                let tilt =
                    [1.0].into_iter().chain(difference(&mean, &reach)).map(|v| v * weight.sqrt()).collect();
                Part::Diagonal { diagonal, tilt }
            }
            Block::Dense(mut matrix) => {
                matrix.diag_mut().mapv_inplace(|v| v * (1.0 + noise));
                if objective.is_constrained() {
                    offsets.extend(at_anchor(&mut matrix, &reach).into_iter().map(|term| {
                        let mut whole = vec![0.0; side * objective.outputs()];
                        whole[index * order..][..order].copy_from_slice(&term);
                        whole
                    }));
                }
                matrix.diag_mut().iter_mut().step_by(side).for_each(|v| *v += objective.ridge[side]);
                Part::Dense(matrix)
            }
        };
        let parts = blocks.into_iter().enumerate().map(part).collect();
        Self { parts, offsets, order, noise, damping: 0.0, exact_below: 0.0 }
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
