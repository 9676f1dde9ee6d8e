//! From curvature passes to the Hessian of the loss, over [c, w] of each output.

use std::sync::Arc;

use ndarray::{Array1, Array2, aview_mut1, s};
use rayon::prelude::*;

use super::sketch::Sketch;
use crate::backend::{Loss, Scatter};
use crate::solver::dense::square;
use crate::solver::linear::cost::Form;
use crate::solver::linear::objective::Objective;
use crate::solver::linear::problem::Intercept;
use crate::solver::linear::survey::{Columns, Survey};
use crate::vector::{add_scaled, difference};

/// The curvature among the parameters of one or more consecutive outputs.
pub(in crate::solver::linear) enum Block {
    Dense(Array2<f64>),
    /// Σ diagonalⱼ·wⱼ² + weight·((c + mean·w)² + ‖sketch.top·w‖²), for one output.
    Diagonal {
        weight: f64,
        mean: Vec<f64>,
        diagonal: Vec<f64>,
        sketch: Option<Arc<Sketch>>,
    },
}

/// The pairs of outputs whose scatter a form needs.
pub(in crate::solver::linear) fn pairs(form: Form, outputs: usize) -> Vec<(usize, usize)> {
    if form == Form::Joint && outputs > 1 {
        // The blocks on the diagonal are sums of these, as pₖ(1 − pₖ) = Σ pₖpₗ over l ≠ k.
        (0..outputs).flat_map(|k| (0..k).map(move |l| (k, l))).collect()
    } else {
        (0..outputs).map(|k| (k, k)).collect()
    }
}

/// Σ s·[1, x − origin][1, x − origin]ᵀ over the leading columns.
pub(crate) fn about_origin(scatter: &Scatter, origin: &[f64], columns: usize) -> Array2<f64> {
    let mut mean = vec![1.0];
    mean.extend(difference(&scatter.mean[..columns], origin));
    let mut out = square(columns + 1);
    let rows = crate::real::flat_mut(&mut out).par_chunks_exact_mut(columns + 1).enumerate();
    rows.with_min_len(1 + (1 << 16) / (columns + 1)).for_each(|(i, row)| {
        if i > 0 {
            aview_mut1(&mut row[1..]).assign(&scatter.matrix.slice(s![i - 1, ..columns]));
        }
        if scatter.weight > 0.0 {
            add_scaled(row, scatter.weight * mean[i], &mean);
        }
    });
    out
}

/// The blocks of a Hessian, from the scatter of each of [`pairs`].
pub(in crate::solver::linear) fn dense(
    objective: &Objective,
    survey: &Survey<'_>,
    form: Form,
    sampled: bool,
    scatters: &[Scatter],
) -> Vec<Block> {
    let (side, outputs) = (objective.columns + 1, objective.outputs());
    let moments = survey.moments(objective.target.weighting).filter(|_| sampled);
    let parts = scatters.iter().map(|scatter| {
        let mut part = about_origin(scatter, &survey.origin, objective.columns);
        // A column whose rows the sample missed would take a step that only the penalty limits.
        for (j, variance) in moments.iter().flat_map(|all| all.variance[..side - 1].iter().enumerate()) {
            let least = if survey.is_sparse(j) { 0.5 * part[[0, 0]] * variance } else { 0.0 };
            part[[j + 1; 2]] = part[[j + 1; 2]].max(least);
        }
        part
    });
    if form == Form::Joint {
        vec![Block::Dense(joint(parts, outputs, side))]
    } else {
        parts.map(Block::Dense).collect()
    }
}

/// The whole Hessian, from a square of this `side` for each of the joint [`pairs`].
pub(super) fn joint(
    mut parts: impl Iterator<Item = Array2<f64>>,
    outputs: usize,
    side: usize,
) -> Array2<f64> {
    if outputs == 1 {
        return parts.next().expect("one output has one pair");
    }
    let mut joint = square(outputs * side);
    for ((k, l), part) in pairs(Form::Joint, outputs).into_iter().zip(parts) {
        for (row, column, sign) in [(k, k, 1.0), (l, l, 1.0), (k, l, -1.0), (l, k, -1.0)] {
            let (row, column) = (row * side, column * side);
            joint.slice_mut(s![row..row + side, column..column + side]).scaled_add(sign, &part);
        }
    }
    joint
}

/// A Hessian from the column variances and a sketch, at this `value` of the objective.
pub(in crate::solver::linear) fn diagonal(
    objective: &Objective,
    Columns { mean, variance, .. }: &Columns,
    sketch: Option<&Arc<Sketch>>,
    value: f64,
) -> Vec<Block> {
    let variance = sketch.map_or(variance, |sketch| &sketch.rest);
    let block = |share: &f64| {
        let per_row =
            if objective.loss == Loss::SquaredHinge { 2.0 } else { (share * (1.0 - share)).max(1e-12) };
        let weight = objective.weight * per_row * (value / objective.cold_value()).clamp(1e-12, 1.0);
        let diagonal = variance[..objective.columns].iter().map(|variance| weight * variance).collect();
        Block::Diagonal {
            weight,
            mean: mean[..objective.columns].to_vec(),
            diagonal,
            sketch: sketch.cloned(),
        }
    };
    objective.shares.iter().map(block).collect()
}

impl Block {
    /// Adds the ridge, and curvature wherever the objective is flat, without changing any Newton step.
    pub fn complete(&mut self, objective: &Objective) {
        let side = objective.columns + 1;
        let fill = |j: usize, value: f64, weight: f64| {
            let penalised = value + objective.ridge[j];
            match j {
                // With no active row, only the intercept's own penalty curves c.
                0 if value <= 0.0 => objective.ridge[side].max(1e-12 * objective.weight),
                // A constant column moves c through the constraint, and so has the curvature of c. With a penalty,
                // that alone must decide among several such columns.
                1.. if value <= 0.0 && objective.is_constrained() && objective.reach[j - 1] != 0.0 => {
                    let share = if objective.unpenalised { 1e-6 } else { 1e-20 };
                    penalised.max(share * weight * objective.reach[j - 1].powi(2)).max(f64::MIN_POSITIVE)
                }
                _ if penalised > 0.0 => penalised,
                _ => 1.0,
            }
        };
        match self {
            Self::Diagonal { weight, diagonal, .. } => {
                diagonal.iter_mut().enumerate().for_each(|(j, value)| *value = fill(j + 1, *value, *weight));
            }
            Self::Dense(matrix) => {
                for i in 0..matrix.nrows() {
                    matrix[[i, i]] = fill(i % side, matrix[[i, i]], matrix[[i - i % side; 2]]);
                }
                if objective.intercept == Intercept::Absent && objective.is_smooth() {
                    stiffen_constraint(matrix, objective);
                }
                if matrix.nrows() > side {
                    stiffen_common_shift(matrix, objective);
                }
            }
        }
    }
}

/// Columns that are collinear about the origin may differ about 0. No step leaves the constraint, so curvature across it
/// changes none, and keeps that direction from looking flat.
fn stiffen_constraint(matrix: &mut Array2<f64>, objective: &Objective) {
    let normal = Array1::from_iter([1.0].iter().chain(&objective.reach).copied());
    for mut block in matrix.exact_chunks_mut([normal.len(); 2]).into_iter().step_by(objective.outputs() + 1) {
        let length = (&normal * &normal / block.diag()).sum();
        block
            .rows_mut()
            .into_iter()
            .zip(&normal)
            .for_each(|(mut row, n)| row.scaled_add(n / length, &normal));
    }
}

/// Moving every class of a softmax alike changes no probability; this gives that direction curvature too.
fn stiffen_common_shift(matrix: &mut Array2<f64>, objective: &Objective) {
    let (side, outputs) = (objective.columns + 1, objective.outputs());
    // An L1 term does use the common shift of the coefficients, to make zeros.
    let shifts = if objective.is_smooth() { side } else { usize::from(!objective.is_constrained()) };
    for j in 0..shifts {
        let total: f64 = (0..outputs).map(|k| matrix[[k * side + j; 2]]).sum();
        let by_share = j == 0 && !objective.is_constrained();
        let share = |k: usize| if by_share { objective.shares[k] } else { 1.0 / outputs as f64 };
        for (k, l) in (0..outputs).flat_map(|k| (0..outputs).map(move |l| (k, l))) {
            matrix[[k * side + j, l * side + j]] += total * share(k) * share(l);
        }
    }
}
