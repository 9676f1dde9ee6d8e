//! A model's current Hessian, and the step that it proposes.

use rayon::prelude::*;

use crate::solver::linear::hessian::blocks::Block;
use crate::solver::linear::hessian::class_rows::ClassRows;
use crate::solver::linear::hessian::factor::{Factor, Grade};
use crate::solver::linear::hessian::outliers::Outliers;
use crate::solver::linear::history::{History, Rescale, Step};
use crate::solver::linear::objective::{Objective, Point};
use crate::solver::linear::proximal::{self, Quadratic};
use crate::vector::dot;

/// Parameters from which a solve is worth a thread.
const SHARED_SOLVE: usize = 512;

pub(super) enum Metric {
    Smooth(Vec<Factor>, Option<Outliers>),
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
        blocks
            .map(|block| Factor::new(block, objective, grade))
            .collect::<Option<_>>()
            .map(|factors| Self::Smooth(factors, None))
    }

    pub fn of_class_rows(blocks: Vec<ClassRows>, objective: &Objective) -> Option<Self> {
        let factors = blocks.into_par_iter().map(|rows| Factor::of_class_rows(rows, objective));
        factors.collect::<Option<_>>().map(|factors| Self::Smooth(factors, None))
    }

    /// The same, with exact curvature for the columns that hold huge cells.
    pub fn with(self, outliers: Option<Outliers>) -> Self {
        if let Self::Smooth(factors, _) = self { Self::Smooth(factors, outliers) } else { self }
    }

    /// The parameters that take Newton steps of their own, which the history must not see.
    pub fn outliers(&self) -> &[usize] {
        if let Self::Smooth(_, Some(outliers)) = self { &outliers.indices } else { &[] }
    }

    /// See the fields of [`Quadratic`].
    pub fn tune(&mut self, damping: f64, exact_below: f64) {
        if let Self::Proximal(quadratic) = self {
            (quadratic.damping, quadratic.exact_below) = (damping, exact_below);
        }
    }

    pub fn step(&self, objective: &Objective, point: &Point, history: &History, rescale: Rescale) -> Step {
        let (factors, outliers) = match self {
            Self::Proximal(quadratic) => {
                return proximal::step(quadratic, objective, point, history, rescale);
            }
            Self::Smooth(factors, outliers) => (factors, outliers),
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
        let indices = outliers.as_ref().map_or(&[][..], |outliers| &outliers.indices);
        let mut newton = Vec::from_iter(indices.iter().map(|&i| std::mem::take(&mut direction[i])));
        history.solve(&mut direction, |vector| {
            let (scale, ()) = if vector.len() < SHARED_SOLVE {
                (scale(), solve(vector))
            } else {
                rayon::join(scale, || solve(vector))
            };
            vector.iter_mut().for_each(|v| *v *= scale);
        });
        if let Some(outliers) = outliers {
            outliers.factor.solve(&mut newton);
            indices.iter().zip(newton).for_each(|(&i, value)| direction[i] = value);
            each_part(factors, objective, &mut direction, Factor::restore);
            objective.centre(&mut direction);
        }
        objective.constrain(&mut direction);
        let overstatement = factors.iter().map(|factor| factor.overstatement).fold(1.0, f64::max);
        Step {
            decrement: -dot(&gradient, &direction),
            direction,
            overstatement,
            cost: 0.0,
            is_exact: true,
            flattest: 1.0,
        }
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
