//! A model's current Hessian, and the step that it proposes.

use rayon::prelude::*;

use super::curvature::Block;
use super::factor::{Factor, Grade};
use super::history::History;
use super::objective::{Objective, Point};
use super::proximal::{Quadratic, slope};
use super::*;

/// Parameters from which a solve is worth a thread.
const SHARED_SOLVE: usize = 512;

enum Kind {
    Smooth(Vec<Factor>),
    Proximal(Quadratic),
}

pub(super) struct Metric {
    kind: Kind,
    /// See [`Block::dominance`].
    pub dominance: f64,
}

#[derive(Clone)]
pub(super) struct Step {
    pub direction: Vec<f64>,
    /// Minus the slope along it: twice the fall in the objective that the Hessian predicts.
    pub decrement: f64,
    /// How many times too small rounding in the Hessian may have made the decrement.
    pub blur: f64,
    /// The work of finding a proximal step, which can exceed that of many passes.
    pub cost: f64,
    /// False if the search for a proximal step gave up, so that a small decrement proves nothing.
    pub settled: bool,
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

impl Metric {
    /// `None` if the curvature is not finite.
    pub fn new(mut blocks: Vec<Block>, objective: &Objective, spread: &[f64], grade: Grade) -> Option<Self> {
        let dominance = blocks.iter().map(|block| block.dominance(objective, spread)).fold(1.0, f64::max);
        blocks.iter_mut().for_each(|block| block.complete(objective));
        let kind = if objective.is_smooth() {
            let blocks = blocks.into_par_iter().with_min_len(1 + 64 / objective.stride());
            Kind::Smooth(blocks.map(|block| Factor::new(block, objective, grade)).collect::<Option<_>>()?)
        } else {
            Kind::Proximal(Quadratic::new(blocks, objective, grade.noise()))
        };
        Some(Self { kind, dominance })
    }

    /// Shortens proximal steps along directions of little curvature, and makes exact those that gain less than `slight`.
    pub fn tune(&mut self, damping: f64, slight: f64) {
        if let Kind::Proximal(quadratic) = &mut self.kind {
            (quadratic.damping, quadratic.slight) = (damping, slight);
        }
    }

    /// The gradient without the part that the intercept's constraint balances.
    pub fn reduced(&self, objective: &Objective, gradient: &[f64]) -> Vec<f64> {
        let mut reduced = gradient.to_vec();
        match &self.kind {
            Kind::Smooth(factors) => each_part(factors, objective, &mut reduced, Factor::reduce),
            Kind::Proximal(_) => {
                let slopes = slope(objective, gradient);
                for (out, slopes) in
                    reduced.chunks_mut(objective.stride()).zip(slopes.chunks(objective.columns + 1))
                {
                    out[..slopes.len()].copy_from_slice(slopes);
                }
            }
        }
        reduced
    }

    pub fn step(&self, objective: &Objective, point: &Point, history: &History, rescale: Rescale) -> Step {
        let factors = match &self.kind {
            Kind::Proximal(quadratic) => return quadratic.step(objective, point, history, rescale),
            Kind::Smooth(factors) => factors,
        };
        let solve = |vector: &mut [f64]| {
            each_part(factors, objective, vector, Factor::solve);
            objective.centre(vector);
        };
        let scale = || {
            history.pairs.back().filter(|_| rescale != Rescale::Never).map_or(1.0, |pair| {
                let mut response = pair.change.clone();
                solve(&mut response);
                rescale.limit(pair.curvature / dot(&response, &pair.change))
            })
        };
        let gradient = self.reduced(objective, &point.gradient);
        let mut direction: Vec<f64> = gradient.iter().map(|g| -g).collect();
        history.solve(&mut direction, |vector| {
            let (scale, ()) = if vector.len() < SHARED_SOLVE {
                (scale(), solve(vector))
            } else {
                rayon::join(scale, || solve(vector))
            };
            vector.iter_mut().for_each(|v| *v *= scale);
        });
        let blur = factors.iter().map(|factor| factor.blur).fold(1.0, f64::max);
        Step { decrement: -dot(&gradient, &direction), direction, blur, cost: 0.0, settled: true }
    }
}

fn each_part(
    factors: &[Factor],
    objective: &Objective,
    vector: &mut [f64],
    apply: fn(&Factor, &Objective, &mut [f64]),
) {
    let len = factors[0].outputs * objective.stride();
    let parts = factors.par_iter().zip(vector.par_chunks_exact_mut(len));
    parts
        .with_min_len(1 + (SHARED_SOLVE / len).pow(2))
        .for_each(|(factor, part)| apply(factor, objective, part));
}

impl Step {
    pub fn is_descent(&self) -> bool {
        self.decrement.is_finite() && self.direction.iter().all(|d| d.is_finite())
    }

    /// The parameters after `length` times this step.
    pub fn from(&self, point: &Point, length: f64) -> Vec<f64> {
        point.theta.iter().zip(&self.direction).map(|(theta, d)| theta + length * d).collect()
    }
}
