//! A model's current Hessian, and the step that it proposes.

use rayon::prelude::*;

use crate::solver::linear::hessian::blocks::Block;
use crate::solver::linear::hessian::class_rows::ClassRows;
use crate::solver::linear::hessian::factor::{Factor, Grade};
use crate::solver::linear::hessian::history::{History, Rescale, Step};
use crate::solver::linear::objective::{Objective, Point};
use crate::solver::linear::proximal::{self, Quadratic};
use crate::vector::dot;

/// Parameters from which a solve is worth a thread.
const SHARED_SOLVE: usize = 512;

pub(super) enum Metric {
    Smooth(Vec<Factor>),
    Proximal(Quadratic),
}

impl Metric {
    /// `None` if the curvature is not finite.
    pub fn new(mut blocks: Vec<Block>, objective: &Objective, grade: Grade) -> Option<Self> {
        blocks.iter_mut().for_each(|block| block.complete(objective));
        if !objective.is_smooth() {
            return Some(Self::Proximal(Quadratic::new(blocks, objective, grade.noise())));
        }
        let blocks = blocks.into_par_iter().with_min_len(1 + 64 / objective.stride());
        blocks.map(|block| Factor::new(block, objective, grade)).collect::<Option<_>>().map(Self::Smooth)
    }

    pub fn of_class_rows(blocks: Vec<ClassRows>, objective: &Objective) -> Option<Self> {
        let factors = blocks.into_par_iter().map(|rows| Factor::of_class_rows(rows, objective));
        factors.collect::<Option<_>>().map(Self::Smooth)
    }

    /// See the fields of [`Quadratic`].
    pub fn tune(&mut self, damping: f64, exact_below: f64) {
        if let Self::Proximal(quadratic) = self {
            (quadratic.damping, quadratic.exact_below) = (damping, exact_below);
        }
    }

    pub fn step(&self, objective: &Objective, point: &Point, history: &History, rescale: Rescale) -> Step {
        let factors = match self {
            Self::Proximal(quadratic) => {
                return proximal::step(quadratic, objective, point, history, rescale);
            }
            Self::Smooth(factors) => factors,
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
        let mut gradient = point.gradient.clone();
        each_part(factors, objective, &mut gradient, Factor::reduce);
        let mut direction: Vec<f64> = gradient.iter().map(|g| -g).collect();
        history.solve(&mut direction, |vector| {
            let (scale, ()) = if vector.len() < SHARED_SOLVE {
                (scale(), solve(vector))
            } else {
                rayon::join(scale, || solve(vector))
            };
            vector.iter_mut().for_each(|v| *v *= scale);
        });
        objective.constrain(&mut direction);
        let overstatement = factors.iter().map(|factor| factor.overstatement).fold(1.0, f64::max);
        Step { decrement: -dot(&gradient, &direction), direction, overstatement, cost: 0.0, is_exact: true }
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
