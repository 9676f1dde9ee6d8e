//! The curvature pass: a scatter whose weights are the second derivatives of models' losses.

use std::ops::Range;

use super::job::{Job, SLAB, groups_of};
use super::kept::{Kept, Rows};
use super::linear::{Block, Linear, Plan};
use super::losses::{Scored, curvatures};
use super::scatter::{Squarer, Sums};
use super::vector::Buffer;
use crate::backend::tree::steps;
use crate::backend::{Batch, Loss, Scatter};
use crate::error::{Error, Result};
use crate::real::Real;

impl<T: Real> Job<'_, T> {
    pub fn curvature(&self, batch: &Batch, pairs: &[(usize, usize)]) -> Result<Vec<Scatter>> {
        self.scatters(batch.targets.len(), pairs.len(), &|models, rows, mut sums| {
            for models in groups_of(&Vec::from_iter(models), batch.loss.width()) {
                let these;
                (these, sums) = sums.split_at_mut(models.len() * pairs.len());
                self.add_curvatures(batch, models, pairs, rows.clone(), these)?;
            }
            Ok(())
        })
    }

    fn add_curvatures(
        &self,
        batch: &Batch,
        models: &[usize],
        pairs: &[(usize, usize)],
        rows: Range<usize>,
        sums: &mut [Sums],
    ) -> Result<()> {
        let (linear, width, len) =
            (self.linear(batch, models, false), batch.loss.width(), rows.len().min(SLAB));
        let mut seconds = vec![T::default(); linear.outputs() * len];
        let (mut kept, mut squarer) = (Kept::default(), Squarer::new(&self.source, rows.len()));
        for slab in steps(rows, SLAB) {
            self.second_derivatives(batch, models, &linear, slab.clone(), (&mut seconds, len));
            for ((&model, seconds), sums) in
                models.iter().zip(seconds.chunks(width * len)).zip(sums.chunks_mut(pairs.len()))
            {
                let weighting = &batch.weightings[batch.targets[model].weighting];
                for (&(k, l), sums) in pairs.iter().zip(sums) {
                    kept.weigh(&self.data, slab.clone(), weighting, 1.0 / self.frame.weight_unit);
                    let (first, second) = (&seconds[k * len..], &seconds[l * len..]);
                    // The largest probability is stored less 1, and may be −0.
                    let chance = |v: f64| v + if v.is_sign_negative() { 1.0 } else { 0.0 };
                    let finite = match batch.loss {
                        Loss::Softmax(_) if k == l => {
                            scale(&mut kept.weights, first, second, |p, _| p.abs() * (1.0 - p.abs()))
                        }
                        Loss::Softmax(_) => {
                            scale(&mut kept.weights, first, second, |p, q| chance(p) * chance(q))
                        }
                        _ => scale(&mut kept.weights, first, second, |second, _| second),
                    };
                    if !finite {
                        // The caller finds out which value is to blame.
                        return Err(Error::Overflow { column: 0 });
                    }
                    kept.compact();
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

/// Multiplies each positive weight by a factor made from two lines. Returns whether the products are finite.
fn scale<T: Real>(weights: &mut [f64], first: &[T], second: &[T], factor: impl Fn(f64, f64) -> f64) -> bool {
    // Products of smaller weights would be subnormal, which is slow.
    let least = T::PRECISION.pick(1e-30, 1e-280);
    let mut finite = true;
    for (weight, (a, b)) in weights.iter_mut().zip(first.iter().zip(second)) {
        let factor = factor(a.f64(), b.f64());
        *weight = if (*weight > 0.0) & !(factor < least) { *weight * factor } else { 0.0 };
        finite &= *weight < f64::INFINITY;
    }
    finite
}
