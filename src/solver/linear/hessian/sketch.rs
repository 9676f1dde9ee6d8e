//! A diagonal-plus-low-rank covariance, for data too wide for a Hessian.
//!
//! The low-rank part is the Nyström approximation C·Ω(ΩᵀCΩ)⁻¹ΩᵀC (Frangella, Tropp and Udell, 2023), from one power
//! step. The test vectors Ω are rows of X, which already lean towards the leading directions.

use ndarray::{Array2, Axis, aview1};

use crate::backend::{Affine, Batch, Loss};
use crate::error::Result;
use crate::real::Real;
use crate::solver::dense::{product, symmetric_eigen};
use crate::solver::linear::context::Context;

/// The covariance is about `top`ᵀ·`top` + diag(`rest`).
pub(in crate::solver::linear) struct Sketch {
    pub top: Array2<f64>,
    pub rest: Vec<f64>,
}

impl Sketch {
    /// `None` where too few rows or columns make it worth its cost. [`Context::measure`] must have run.
    pub fn new(Context { passes, problems, survey }: &Context<'_>, index: usize) -> Result<Option<Self>> {
        let (weighting, Some(moments)) = (&problems.weightings[index], survey.moments(index)) else {
            return Ok(None);
        };
        // Each step reads `top` four times in f64, which should stay well below a pass.
        let rank = (passes.rates().stored(survey.rows) / 48.0).min(56.0).min(passes.columns() as f64 / 8.0);
        if rank < 4.0 || survey.uncorrelated {
            return Ok(None);
        }
        let rates = vec![rank / survey.census.weight.sum(); survey.census.weight.ncols()];
        let drawn = passes.sample(rates)?;
        let kept = (0..drawn.labels.len())
            .filter(|&row| weighting.factor(drawn.groups[row], drawn.labels[row]) > 0.0);
        let kept: Vec<usize> = kept.take(64).collect();
        // A column with outliers is left to the diagonal, whose variance ignores them.
        let inverse = |j: usize| {
            if moments.variance[j] > 0.0 && !moments.capped[j] { 1.0 / moments.variance[j] } else { 0.0 }
        };
        let inverse: Vec<f64> = (0..passes.columns()).map(inverse).collect();
        let mean: Vec<f64> =
            survey.origin.iter().zip(&moments.mean).map(|(origin, mean)| origin + mean).collect();
        let mut tests = (f64::unwrap(drawn.x).select(Axis(0), &kept) - aview1(&mean)) * aview1(&inverse);
        for mut test in tests.rows_mut() {
            let norm =
                test.iter().zip(&moments.variance).map(|(v, variance)| v * v * variance).sum::<f64>().sqrt();
            test.mapv_inplace(|v| if norm > 0.0 { v / norm } else { 0.0 });
        }
        if kept.is_empty() {
            return Ok(None);
        }
        let request = Batch {
            weightings: vec![weighting.clone()],
            ..Batch::new(Loss::Squares, Affine::linear(mean, tests.clone()))
        };
        let weight: f64 = survey.census.class_weights(weighting).iter().sum();
        let usable: Vec<f64> = inverse.iter().map(|&v| if v > 0.0 { 1.0 / weight } else { 0.0 }).collect();
        let images = passes.gradient(request)?.coef * aview1(&usable);
        let (values, mut vectors) = symmetric_eigen(product(tests.view(), images.t()).view())?;
        for (mut vector, &value) in vectors.rows_mut().into_iter().zip(&values) {
            vector *= if value > 1e-5 * values[0] && value > 0.0 { value.powf(-0.5) } else { 0.0 };
        }
        let top = product(vectors.view(), images.view()).as_standard_layout().into_owned();
        // With fewer rows than columns, what is left lies in only that many directions.
        let crowding = (passes.columns() as f64 / survey.rows).max(1.0);
        let explained = top.fold_axis(Axis(0), 0.0, |sum, v| sum + v * v);
        let rest = moments
            .variance
            .iter()
            .zip(&explained)
            .map(|(all, explained)| (all - explained).max(1e-3 * all) * crowding);
        Ok(Some(Self { top, rest: rest.collect() }))
    }
}
