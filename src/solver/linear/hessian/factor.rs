//! The inverse of one block of a Hessian, restricted to steps that keep the intercept's constraint.

use std::sync::Arc;

use ndarray::{Array2, Axis, aview_mut1, aview1, s};

use super::blocks::Block;
use super::class_rows::ClassRows;
use super::sketch::Sketch;
use crate::solver::damped::Damped;
use crate::solver::dense::{Cholesky, add_product, product};
use crate::solver::linear::objective::Objective;
use crate::vector::{add_scaled, dot};

/// How well a Hessian is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::solver::linear) enum Grade {
    /// From `f32` sums. What they cannot resolve is damped.
    Single,
    /// As coarse, for a fit in `f64`. The noise is taken off the diagonal, so no curvature is overstated, and a matrix
    /// that does not survive this is refused.
    Rough,
    Double,
}

impl Grade {
    /// The error in a direction's curvature, as a share of what the diagonal alone would give it.
    pub fn noise(self) -> f64 {
        if self == Self::Double { 1e-15 } else { 1e-6 }
    }
}

enum Inverse {
    Dense(Cholesky),
    ClassRows(ClassRows),
    Diagonal { weight: f64, mean: Vec<f64>, diagonal: Vec<f64>, woodbury: Option<(Arc<Sketch>, Cholesky)> },
}

pub(in crate::solver::linear) struct Factor {
    inverse: Inverse,
    pub outputs: usize,
    /// See [`Damped::overstatement`].
    pub overstatement: f64,
    /// With A the constraints' normals: the rows of (H⁻¹A)ᵀ, and the factor of AᵀH⁻¹A.
    constraints: Option<(Vec<Vec<f64>>, Cholesky)>,
}

impl Factor {
    pub fn new(block: Block, objective: &Objective, grade: Grade) -> Option<Self> {
        let side = objective.columns + 1;
        let (inverse, outputs, overstatement) = match block {
            Block::Diagonal { weight, mean, diagonal, sketch } => {
                let woodbury = sketch.and_then(|sketch| {
                    let top = sketch.top.slice(s![.., ..objective.columns]);
                    let core = product((&top / &aview1(&diagonal)).view(), top.t())
                        + Array2::<f64>::eye(top.nrows()) / weight;
                    Some((sketch, Damped::new(core, 1e-15)?.cholesky))
                });
                (Inverse::Diagonal { weight, mean, diagonal, woodbury }, 1, 1.0)
            }
            Block::Dense(mut matrix) if grade == Grade::Rough => {
                matrix.diag_mut().mapv_inplace(|entry| entry * (1.0 - grade.noise()));
                (Inverse::Dense(Cholesky::new(matrix.view())?), matrix.nrows() / side, 1.0)
            }
            Block::Dense(matrix) => {
                let outputs = matrix.nrows() / side;
                let damped = Damped::new(matrix, grade.noise())?;
                let overstatement = damped.overstatement(|i| objective.ridge[i % side]);
                (Inverse::Dense(damped.cholesky), outputs, overstatement)
            }
        };
        Self::constrained(inverse, outputs, overstatement, objective)
    }

    pub fn of_class_rows(rows: ClassRows, objective: &Objective) -> Option<Self> {
        Self::constrained(Inverse::ClassRows(rows), 1, 1.0, objective)
    }

    fn constrained(
        inverse: Inverse,
        outputs: usize,
        overstatement: f64,
        objective: &Objective,
    ) -> Option<Self> {
        let mut factor = Self { inverse, outputs, overstatement, constraints: None };
        if objective.is_constrained() {
            let response = |k: usize| {
                let mut normal = vec![0.0; outputs * objective.stride()];
                add_normal(objective, &mut normal, k, 1.0);
                factor.solve_freely(objective, &mut normal);
                normal
            };
            let responses: Vec<Vec<f64>> = (0..outputs).map(response).collect();
            let coupling = Array2::from_shape_fn((outputs, outputs), |(k, l)| {
                along_normal(objective, &responses[k][l * objective.stride()..])
            });
            factor.constraints = Some((responses, Damped::new(coupling, 1e-16)?.cholesky));
        }
        Some(factor)
    }

    fn solve_freely(&self, objective: &Objective, vector: &mut [f64]) {
        let (side, stride) = (objective.columns + 1, objective.stride());
        match &self.inverse {
            Inverse::ClassRows(rows) => rows.solve(objective, &mut vector[..side]),
            Inverse::Dense(cholesky) if self.outputs == 1 => cholesky.solve(&mut vector[..side]),
            Inverse::Dense(cholesky) => {
                let mut packed: Vec<f64> =
                    vector.chunks_exact(stride).flat_map(|v| &v[..side]).copied().collect();
                cholesky.solve(&mut packed);
                let outputs = vector.chunks_exact_mut(stride).zip(packed.chunks_exact(side));
                outputs.for_each(|(output, packed)| output[..side].copy_from_slice(packed));
            }
            Inverse::Diagonal { weight, mean, diagonal, woodbury } => {
                let (c, w) = vector[..side].split_at_mut(1);
                w.iter_mut()
                    .zip(mean.iter().zip(diagonal))
                    .for_each(|(w, (mean, d))| *w = (*w - mean * c[0]) / d);
                if let Some((sketch, core)) = woodbury {
                    let (top, mut along) =
                        (sketch.top.slice(s![.., ..w.len()]), vec![0.0; sketch.top.nrows()]);
                    add_product(
                        aview_mut1(&mut along).insert_axis(Axis(1)),
                        1.0,
                        top,
                        aview1(w).insert_axis(Axis(1)),
                    );
                    core.solve(&mut along);
                    let excess = product(aview1(&along).insert_axis(Axis(0)), top);
                    w.iter_mut()
                        .zip(excess.iter().zip(diagonal))
                        .for_each(|(w, (excess, d))| *w -= excess / d);
                }
                c[0] = c[0] / weight - dot(mean, w);
            }
        }
        let ridge = objective.ridge[side];
        vector
            .iter_mut()
            .skip(side)
            .step_by(stride)
            .for_each(|b| *b = if ridge > 0.0 { *b / ridge } else { 0.0 });
    }

    /// Takes out of a gradient what the constraints balance, which leaves a vector that is 0 at the optimum.
    pub fn reduce(&self, objective: &Objective, gradient: &mut [f64]) {
        if let Some((responses, coupling)) = &self.constraints {
            let mut multipliers: Vec<f64> =
                responses.iter().map(|response| dot(response, gradient)).collect();
            coupling.solve(&mut multipliers);
            multipliers
                .iter()
                .enumerate()
                .for_each(|(k, multiplier)| add_normal(objective, gradient, k, -multiplier));
        }
    }

    /// The transpose of [`Factor::reduce`]: moves the other parameters so that a step keeps the constraints.
    pub fn restore(&self, objective: &Objective, step: &mut [f64]) {
        if let Some((responses, coupling)) = &self.constraints {
            let mut excess = Vec::from_iter(
                step.chunks_exact(objective.stride()).map(|output| along_normal(objective, output)),
            );
            coupling.solve(&mut excess);
            responses.iter().zip(excess).for_each(|(response, excess)| add_scaled(step, -excess, response));
        }
    }

    /// Turns a gradient into minus its Newton step.
    pub fn solve(&self, objective: &Objective, vector: &mut [f64]) {
        self.reduce(objective, vector);
        self.solve_freely(objective, vector);
        objective.constrain(vector);
    }
}

fn along_normal(objective: &Objective, output: &[f64]) -> f64 {
    output[0] + dot(&objective.reach, &output[1..=objective.columns]) - output[objective.columns + 1]
}

/// Adds a multiple of the normal [1, reach, −1] of output `k`'s constraint.
fn add_normal(objective: &Objective, vector: &mut [f64], k: usize, times: f64) {
    let output = &mut vector[k * objective.stride()..][..objective.stride()];
    output[0] += times;
    add_scaled(&mut output[1..], times, &objective.reach);
    output[objective.columns + 1] -= times;
}
