//! The curvature pass: a scatter whose weights are the second derivatives of models' losses.

use std::ops::Range;

use fearless_simd::Simd;
use fearless_simd::prelude::*;

use super::job::{Job, SLAB, groups_of};
use super::kept::{Kept, Rows};
use super::linear::{Block, GROUP_OUTPUTS, Linear, Plan};
use super::losses::{Scored, curvatures};
use super::monomials::{self, Monomials};
use super::scatter::{Squarer, Sums};
use super::vector::{Buffer, Vector, get, put, splat, stride_for};
use crate::backend::{Batch, Loss, Scatter};
use crate::error::{Error, Result};
use crate::parts::steps;
use crate::real::Real;
use crate::simd::{SimdLevel, with_simd};

impl<T: Real> Job<'_, T> {
    /// [`Error::Overflow`] stands for any non-finite weight; the caller finds out which value is to blame.
    pub fn curvature(&self, batch: &Batch, pairs: &[(usize, usize)], rough: bool) -> Result<Vec<Scatter>> {
        let together = if monomials::pays(&self.source, GROUP_OUTPUTS, GROUP_OUTPUTS as f64) {
            GROUP_OUTPUTS
        } else {
            1
        };
        self.scatters((batch.targets.len(), pairs.len()), (together, rough), &|models, rows, mut sums| {
            for models in groups_of(&Vec::from_iter(models), batch.loss.width()) {
                let these;
                (these, sums) = sums.split_at_mut(models.len() * pairs.len());
                self.add_curvatures(batch, models, (pairs, rough), rows.clone(), these)?;
            }
            Ok(())
        })
    }

    fn add_curvatures(
        &self,
        batch: &Batch,
        models: &[usize],
        (pairs, rough): (&[(usize, usize)], bool),
        rows: Range<usize>,
        sums: &mut [Sums],
    ) -> Result<()> {
        let (linear, width) = (self.linear(batch, models, false), batch.loss.width());
        let step = if linear.outputs() > 16 && self.source.columns() < 32 { SLAB / 2 } else { SLAB };
        let (stride, at_once) =
            (stride_for::<T>(rows.len().min(step)), sums.len().div_ceil(sums.len().div_ceil(GROUP_OUTPUTS)));
        let [mut seconds, mut base, mut weights] =
            [linear.outputs(), 1, at_once].map(|lines| Buffer::<T>::new(lines * stride));
        let (mut kept, mut squarer, mut monomials) = (Kept::default(), None, None);
        for slab in steps(rows.clone(), step) {
            self.second_derivatives(batch, models, &linear, slab.clone(), (&mut seconds, stride));
            let mut filled = None;
            for (chunk, sums) in sums.chunks_mut(at_once).enumerate() {
                let mut count = 0.0;
                for (i, weights) in (chunk * at_once..).zip(weights.chunks_mut(stride).take(sums.len())) {
                    let (model, (k, l)) = (i / pairs.len(), pairs[i % pairs.len()]);
                    let weighting = batch.targets[models[model]].weighting;
                    if filled.replace(weighting) != Some(weighting) {
                        let (line, padding) = base.split_at_mut(slab.len());
                        self.data.fill_weights(
                            slab.start,
                            &batch.weightings[weighting],
                            1.0 / self.frame.weight_unit,
                            line,
                        );
                        padding.fill(T::default());
                    }
                    let lines = [k, l].map(|output| &seconds[(model * width + output) * stride..]);
                    let factor = match batch.loss {
                        Loss::Softmax(_) if k == l => Factor::Variance,
                        Loss::Softmax(_) => Factor::Product,
                        _ => Factor::Plain,
                    };
                    count += weigh(
                        self.source.simd,
                        factor,
                        lines,
                        &base,
                        &mut weights[..stride_for::<T>(slab.len())],
                    );
                }
                self.watch.check()?;
                if count.is_nan() {
                    return Err(Error::Overflow { column: 0 });
                }
                if monomials::pays(&self.source, sums.len(), count / slab.len() as f64) {
                    let monomials = monomials.get_or_insert_with(|| Monomials::new(&self.source, at_once));
                    monomials.add(slab.clone(), (&weights, stride), sums)?;
                    continue;
                }
                let squarer = squarer.get_or_insert_with(|| Squarer::new(&self.source, rows.len(), rough));
                for (weights, sums) in weights.chunks(stride).zip(sums) {
                    self.watch.check()?;
                    kept.select_by(slab.start, &weights[..slab.len()]);
                    squarer.add(&kept, sums)?;
                }
            }
        }
        Ok(())
    }

    /// Writes what [`curvatures`] gives, one line per output.
    fn second_derivatives(
        &self,
        batch: &Batch,
        models: &[usize],
        linear: &Linear<T>,
        slab: Range<usize>,
        (seconds, len): (&mut [T], usize),
    ) {
        let plan = Plan::new(&self.source, linear.outputs(), false);
        let mut block = Block::new(&self.source, plan, linear.outputs());
        let (stride, mut labels) = (block.stride, Buffer::new(block.stride));
        for range in steps(slab.clone(), plan.rows) {
            let (at, rows) = (range.start - slab.start, Rows::run(range));
            self.fill_labels(rows, &mut labels);
            block.forward_all(linear, rows);
            let scored = Scored { rows: rows.len(), stride, labels: &labels };
            for (&model, z) in models.iter().zip(block.z.chunks_mut(batch.loss.width() * stride)) {
                curvatures(self.source.simd, (batch.loss, &batch.targets[model]), scored, z);
            }
            for (to, from) in seconds.chunks_mut(len).zip(block.z.chunks(stride)) {
                to[at..][..rows.len()].copy_from_slice(&from[..rows.len()]);
            }
        }
    }
}

/// How two lines from [`curvatures`] give a second derivative.
#[derive(Clone, Copy)]
enum Factor {
    /// It is the first line.
    Plain,
    /// p(1 − p).
    Variance,
    /// pₖpₗ.
    Product,
}

/// Writes `base` times the second derivative. Returns how many products are positive, or NaN if one is not finite.
#[inline(never)]
fn weigh<T: Real>(level: SimdLevel, factor: Factor, lines: [&[T]; 2], base: &[T], out: &mut [T]) -> f64 {
    with_simd!(level, simd => weigh_lines(simd, factor, lines, base, out))
}

#[inline(always)]
fn weigh_lines<T: Real, S: Simd>(
    simd: S,
    factor: Factor,
    lines: [&[T]; 2],
    base: &[T],
    out: &mut [T],
) -> f64 {
    let (zero, one) = (splat::<T, S>(simd, 0.0), splat::<T, S>(simd, 1.0));
    // Products of smaller weights would be subnormal, which is slow.
    let (least, mut count) = (splat::<T, S>(simd, T::PRECISION.pick(1e-30, 1e-280)), zero);
    for at in (0..out.len()).step_by(Vector::<T, S>::LEN) {
        let (a, b, base) = (get(simd, lines[0], at), get(simd, lines[1], at), get(simd, base, at));
        let second = match factor {
            Factor::Plain => a,
            Factor::Variance => a.abs() * (one - a.abs()),
            // The largest probability is stored less 1, and may be −0.
            Factor::Product => {
                a.is_sign_negative().select(a + one, a) * b.is_sign_negative().select(b + one, b)
            }
        };
        let weight = (base.simd_eq(zero) | second.simd_lt(least)).select(zero, base * second);
        count += weight.mul_add(zero, weight.simd_gt(zero).select(one, zero));
        put(simd, out, at, weight);
    }
    count.reduce_sum().f64()
}
