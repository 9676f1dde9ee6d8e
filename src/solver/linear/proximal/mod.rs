//! The proximal Newton step (Lee, Sun and Saunders, 2014): minimise g·d + ½ dᵀBd + Σ lassoⱼ |uⱼ + dⱼ|.
//!
//! The variables of an output are u = [intercept, w], with the intercept that the penalty sees, so there is no
//! constraint. [`lasso`] does the minimising.

mod face;
mod lasso;
mod quadratic;

use self::lasso::Search;
pub(super) use self::quadratic::Quadratic;
use super::history::{History, Rescale, Step};
use super::objective::{Objective, Point};
use super::problem::Intercept;
use crate::vector::{add_scaled, difference, dot};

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
fn slope(objective: &Objective, gradient: &[f64]) -> Vec<f64> {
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

/// The scale and the signed rank-one terms that make B agree with the recent steps, as BFGS does.
fn corrections(
    base: &Quadratic,
    objective: &Objective,
    history: &History,
    rescale: Rescale,
) -> (f64, Vec<(f64, Vec<f64>)>) {
    if !base.offsets.is_empty() {
        // Corrections would cancel against these.
        return (1.0, base.offsets.iter().map(|term| (1.0, term.clone())).collect());
    }
    let scale = history.pairs.back().map_or(1.0, |pair| {
        let step = position(objective, &pair.step);
        1.0 / rescale.limit(dot(&step, &base.times(&step)) / pair.curvature)
    });
    let mut terms: Vec<(f64, Vec<f64>)> = Vec::new();
    for pair in history.pairs.iter().skip(history.pairs.len().saturating_sub(10)) {
        let step = position(objective, &pair.step);
        let mut image: Vec<f64> = base.times(&step).iter().map(|v| v * scale).collect();
        terms.iter().for_each(|(weight, term)| add_scaled(&mut image, weight * dot(term, &step), term));
        let curvature = dot(&image, &step);
        // A far softer step would leave B indefinite by rounding.
        if curvature > 0.0 && pair.curvature > 1e-8 * curvature {
            terms.extend([(-1.0 / curvature, image), (1.0 / pair.curvature, slope(objective, &pair.change))]);
        }
    }
    (scale, terms)
}

pub(super) fn step(
    base: &Quadratic,
    objective: &Objective,
    point: &Point,
    history: &History,
    rescale: Rescale,
) -> Step {
    let (start, gradient) = (position(objective, &point.theta), slope(objective, &point.gradient));
    let mut lasso = position(objective, &objective.lasso);
    if objective.intercept == Intercept::Absent {
        lasso[0] = f64::INFINITY;
    }
    let (scale, terms) = corrections(base, objective, history, rescale);
    let mut search =
        Search::new(base, (scale, &terms), lasso.repeat(objective.outputs()), &start, gradient.clone());
    let is_exact = search.run(objective);
    let moves = difference(&search.at, &start);
    let mut direction = vec![0.0; point.theta.len()];
    for (out, moves) in
        direction.chunks_exact_mut(objective.stride()).zip(moves.chunks_exact(objective.columns + 1))
    {
        out[..moves.len()].copy_from_slice(moves);
        out[moves.len()] = if objective.is_constrained() { moves[0] } else { 0.0 };
    }
    objective.constrain(&mut direction);
    let fall = |i: usize| gradient[i] * moves[i] + search.lasso[i] * (search.at[i].abs() - start[i].abs());
    let decrement = -(0..moves.len()).filter(|&i| moves[i] != 0.0).map(fall).sum::<f64>();
    Step {
        direction,
        decrement,
        overstatement: search.overstatement,
        cost: search.cost,
        is_exact,
        flattest: search.flattest,
    }
}
