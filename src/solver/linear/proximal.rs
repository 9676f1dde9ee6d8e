//! The proximal Newton step (Lee, Sun and Saunders, 2014): minimise g·d + ½ dᵀBd + Σ lassoⱼ |uⱼ + dⱼ|.
//!
//! The variables of an output are u = [intercept, w], with the intercept that the penalty sees, so there is no
//! constraint. [`lasso`] does the minimising.

use ndarray::Array2;

use super::curvature::Block;
use super::history::History;
use super::lasso::Search;
use super::metric::{Rescale, Step};
use super::objective::{Objective, Point};
use super::*;
use crate::real::flat_mut;

pub(super) enum Part {
    Dense(Array2<f64>),
    /// diag(`diagonal`) + `tilt`·`tilt`ᵀ.
    Diagonal {
        diagonal: Vec<f64>,
        tilt: Vec<f64>,
    },
}

/// A block-diagonal Hessian over u.
pub(super) struct Quadratic {
    pub parts: Vec<Part>,
    /// Variables per part.
    pub order: usize,
    pub noise: f64,
    /// A share of the diagonal that is added to it, as by Levenberg and Marquardt.
    pub damping: f64,
    /// A step that gains less than this may be the last.
    pub slight: f64,
}

/// A step or a position over u.
fn position(objective: &Objective, theta: &[f64]) -> Vec<f64> {
    let first = if objective.is_constrained() { objective.columns + 1 } else { 0 };
    let outputs = theta.chunks_exact(objective.stride());
    outputs
        .flat_map(|output| std::iter::once(&output[first]).chain(&output[1..=objective.columns]))
        .copied()
        .collect()
}

/// A gradient over u.
pub(super) fn slope(objective: &Objective, gradient: &[f64]) -> Vec<f64> {
    let mut out = position(objective, gradient);
    if objective.is_constrained() {
        for (out, output) in
            out.chunks_exact_mut(objective.columns + 1).zip(gradient.chunks_exact(objective.stride()))
        {
            out[0] += output[0];
            add_scaled(&mut out[1..], -output[0], &objective.reach);
        }
    }
    out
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
        Self { parts: blocks.into_iter().map(part).collect(), order, noise, damping: 0.0, slight: 0.0 }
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

    fn times(&self, vector: &[f64]) -> Vec<f64> {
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

    /// The scale and the signed rank-one terms that make B agree with the recent steps, as BFGS does.
    fn corrections(
        &self,
        objective: &Objective,
        history: &History,
        rescale: Rescale,
    ) -> (f64, Vec<(f64, Vec<f64>)>) {
        let scale = history.pairs.back().map_or(1.0, |pair| {
            let step = position(objective, &pair.step);
            1.0 / rescale.limit(dot(&step, &self.times(&step)) / pair.curvature)
        });
        let mut terms: Vec<(f64, Vec<f64>)> = Vec::new();
        for pair in history.pairs.iter().skip(history.pairs.len().saturating_sub(10)) {
            let step = position(objective, &pair.step);
            let mut image: Vec<f64> = self.times(&step).iter().map(|v| v * scale).collect();
            terms.iter().for_each(|(weight, term)| add_scaled(&mut image, weight * dot(term, &step), term));
            let curvature = dot(&image, &step);
            // A far softer step would leave B indefinite by rounding.
            if curvature > 0.0 && pair.curvature > 1e-8 * curvature {
                terms.extend([
                    (-1.0 / curvature, image),
                    (1.0 / pair.curvature, slope(objective, &pair.change)),
                ]);
            }
        }
        (scale, terms)
    }

    pub fn step(&self, objective: &Objective, point: &Point, history: &History, rescale: Rescale) -> Step {
        let (start, gradient) = (position(objective, &point.theta), slope(objective, &point.gradient));
        let mut lasso = position(objective, &objective.lasso);
        if objective.intercept == Intercept::Absent {
            lasso[0] = f64::INFINITY;
        }
        let (scale, terms) = self.corrections(objective, history, rescale);
        let mut search =
            Search::new(self, (scale, &terms), lasso.repeat(objective.outputs()), &start, gradient.clone());
        let settled = search.run(objective, self.slight);
        let moves = difference(&search.at, &start);
        let mut direction = vec![0.0; point.theta.len()];
        for (out, moves) in
            direction.chunks_exact_mut(objective.stride()).zip(moves.chunks_exact(objective.columns + 1))
        {
            out[..moves.len()].copy_from_slice(moves);
            out[moves.len()] = if objective.is_constrained() { moves[0] } else { 0.0 };
        }
        objective.constrain(&mut direction);
        let fall =
            |i: usize| gradient[i] * moves[i] + search.lasso[i] * (search.at[i].abs() - start[i].abs());
        let decrement = -(0..moves.len()).filter(|&i| moves[i] != 0.0).map(fall).sum::<f64>();
        Step { direction, decrement, blur: search.blur, cost: search.cost, settled }
    }
}
