//! The curvature of a softmax with many classes, each of which is unsure of only a few rows.
//!
//! A class's block is Σ h·aaᵀ + ridge over the standardised rows a, with h = s·p(1 − p). Its rows of largest h are kept
//! and the others lumped into a diagonal D, so the Woodbury identity inverts it by a matrix of the kept rows' order:
//! D⁻¹ − D⁻¹Aᵀ(1/h + AD⁻¹Aᵀ)⁻¹AD⁻¹. It only steers, so the rows are `f32`.

use std::sync::Arc;

use ndarray::{Array2, ArrayView1, Axis, aview1, s};
use rayon::prelude::*;

use crate::error::Result;
use crate::real::{flat_mut, zeros};
use crate::solver::damped::Damped;
use crate::solver::dense::{Cholesky, rough_product};
use crate::solver::linear::context::Context;
use crate::solver::linear::cost::class_rows;
use crate::solver::linear::objective::Objective;
use crate::vector::{add_scaled, dot};

/// A row may add at most this many times the diagonal's curvature, or the identity would cancel in `f32`.
const STIFFEST: f64 = 1e4;
/// The diagonal has at least this share of the kept rows' weight.
const LEAST_REST: f64 = 1e-3;
/// The share of the other rows' weight that it gets, as most directions have far less variance than the mean.
const REST_SHARE: f64 = 0.3;
/// Decision values are scaled by this, so that rows about to matter already have some curvature.
const TEMPERING: f32 = 0.85;
/// Standardised values are cut off here, so that their squares are finite.
const FURTHEST: f64 = 1e6;
/// Rows in one task.
const BAND: usize = 256;

/// All rows as [1, (x − mean) / deviation], on the host.
pub(in crate::solver::linear) struct Standardised {
    rows: Array2<f32>,
    /// From the origin.
    mean: Vec<f64>,
    deviation: Vec<f64>,
    /// Each row's group, label and weight.
    sources: Vec<(u32, u32, f64)>,
}

/// The inverse of one class's block.
pub(in crate::solver::linear) struct ClassRows {
    all: Arc<Standardised>,
    kept: Vec<usize>,
    /// D^(−1/2).
    give: Vec<f32>,
    core: Cholesky,
}

impl Standardised {
    pub fn new(context: &Context<'_>) -> Result<Self> {
        context.measure()?;
        let (survey, columns) = (&context.survey, context.passes.columns());
        let moments = survey.moments(0).expect("measured above");
        let deviation: Vec<f64> =
            moments.variance.iter().map(|&v| if v > 0.0 { v.sqrt() } else { 1.0 }).collect();
        let all = context.passes.sample(vec![f64::MAX; survey.census.rows.ncols()])?;
        let (x, mut rows) = (all.x.view(), zeros::<f32>(all.labels.len(), columns + 1)?);
        flat_mut(&mut rows).par_chunks_exact_mut(columns + 1).enumerate().for_each(|(i, row)| {
            let value = |j: usize| (x.get(i, j) - survey.origin[j] - moments.mean[j]) / deviation[j];
            let values = std::iter::once(1.0).chain((0..columns).map(value));
            row.iter_mut()
                .zip(values)
                .for_each(|(out, value)| *out = value.clamp(-FURTHEST, FURTHEST) as f32);
        });
        let sources = (0..all.labels.len()).map(|i| (all.groups[i], all.labels[i], all.weights[i])).collect();
        Ok(Self { rows, mean: moments.mean.clone(), deviation, sources })
    }

    fn row(&self, index: usize, side: usize) -> &[f32] {
        &self.rows.as_slice().unwrap_or_default()[index * self.rows.ncols()..][..side]
    }

    /// Each class's block at `theta`; `None` if one is not finite.
    pub fn blocks(
        self: &Arc<Self>,
        context: &Context<'_>,
        objective: &Objective,
        theta: &[f64],
    ) -> Option<Vec<ClassRows>> {
        let (side, weighting) =
            (objective.columns + 1, &context.problems.weightings[objective.target.weighting]);
        let coef = Array2::from_shape_fn((objective.outputs(), side), |(k, j)| {
            let output = &theta[k * objective.stride()..][..side];
            (if j == 0 {
                output[0] + dot(&output[1..], &self.mean[..side - 1])
            } else {
                output[j] * self.deviation[j - 1]
            }) as f32
        });
        let band = |(index, sources): (usize, &[(u32, u32, f64)])| {
            let rows = self.rows.slice(s![index * BAND..index * BAND + sources.len(), ..side]);
            let mut z = rough_product(rows, coef.t());
            for (mut z, &(group, label, weight)) in z.rows_mut().into_iter().zip(sources) {
                let top = z.fold(f32::MIN, |top, &z| top.max(z));
                z.mapv_inplace(|z| libm::expf(((z - top) * TEMPERING).max(-40.0)));
                let (total, weight) =
                    (z.sum(), (weight * weighting.factor(group, label) / objective.row_weight) as f32);
                z.mapv_inplace(|e| weight * e * (total - e) / (total * total));
            }
            z.t().as_standard_layout().into_owned()
        };
        let bands: Vec<Array2<f32>> = self.sources.par_chunks(BAND).enumerate().map(band).collect();
        let block = |k: usize| {
            let curvatures: Vec<f32> = bands.iter().flat_map(|band| band.row(k)).copied().collect();
            ClassRows::new(self.clone(), objective, aview1(&curvatures))
        };
        (0..objective.outputs()).into_par_iter().map(block).collect()
    }
}

impl ClassRows {
    /// From each row's h, in units of the mean weight.
    fn new(all: Arc<Standardised>, objective: &Objective, curvatures: ArrayView1<'_, f32>) -> Option<Self> {
        let (side, count) = (objective.columns + 1, class_rows(objective).min(curvatures.len() - 1));
        let mut kept: Vec<usize> = (0..curvatures.len()).collect();
        kept.select_nth_unstable_by(count, |&a, &b| curvatures[b].total_cmp(&curvatures[a]));
        let h = |&row: &usize| f64::from(curvatures[row]).max(1e-30);
        let rest = kept[count..]
            .iter()
            .map(h)
            .sum::<f64>()
            .max(LEAST_REST * kept[..count].iter().map(h).sum::<f64>());
        let mut kept = kept[..count].to_vec();
        kept.sort_unstable();
        let ridge =
            |j: usize| objective.ridge[j] / objective.row_weight / all.deviation[j.max(1) - 1].powi(2);
        let give: Vec<f32> = (0..side).map(|j| (REST_SHARE * rest + ridge(j)).powf(-0.5) as f32).collect();
        let rows = all.rows.slice(s![.., ..side]).select(Axis(0), &kept) * aview1(&give);
        let mut core = rough_product(rows.view(), rows.t()).mapv(f64::from);
        core.diag_mut()
            .iter_mut()
            .zip(&kept)
            .for_each(|(own, row)| *own += (1.0 / h(row)).max(*own / STIFFEST));
        Some(Self { all, kept, give, core: Damped::new(core, 1e-7)?.cholesky })
    }

    /// Multiplies a vector over [c, w] by the inverse.
    pub fn solve(&self, objective: &Objective, vector: &mut [f64]) {
        let (Standardised { mean, deviation, .. }, side) = (&*self.all, vector.len());
        let (c, w) = vector.split_at_mut(1);
        w.iter_mut().zip(mean.iter().zip(deviation)).for_each(|(w, (mean, sd))| *w = (*w - mean * c[0]) / sd);
        let give = || self.give.iter().map(|&give| f64::from(give * give));
        vector.iter_mut().zip(give()).for_each(|(v, give)| *v *= give);
        // Gradients near the optimum can be too small for `f32`.
        let size = vector.iter().fold(f64::MIN_POSITIVE, |size, v| size.max(v.abs()));
        let mut narrow: Vec<f32> = vector.iter().map(|v| (v / size) as f32).collect();
        let rows = || self.kept.iter().map(|&row| self.all.row(row, side));
        let mut along: Vec<f64> = rows().map(|row| f64::from(dot(row, &narrow))).collect();
        self.core.solve(&mut along);
        narrow.fill(0.0);
        rows().zip(along).for_each(|(row, along)| add_scaled(&mut narrow, along as f32, row));
        for ((v, excess), give) in vector.iter_mut().zip(narrow).zip(give()) {
            *v = (*v - size * give * f64::from(excess)) / objective.row_weight;
        }
        let (c, w) = vector.split_at_mut(1);
        w.iter_mut().zip(deviation).for_each(|(w, sd)| *w /= sd);
        c[0] -= dot(&mean[..side - 1], w);
    }
}
