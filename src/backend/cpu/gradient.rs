//! The gradient pass: for each block of rows, Z = W·Uᵀ, the losses, and G += loss′(Z)·U while U is in cache.

use std::ops::Range;

use super::job::{Job, SLAB, by_weighting, groups_of, map_each};
use super::kept::Rows;
use super::linear::{Block, FEW_OUTPUTS, Linear, Plan};
use super::losses::{Scored, residuals};
use super::vector::{Buffer, MOST_LANES, flush};
use crate::backend::reply::add_to;
use crate::backend::{Batch, Gradient, Loss, Target};
use crate::parts::{reduce_tree, steps};
use crate::real::{Real, flat_mut};

/// What a loss costs for one output of one row, in multiply-adds.
const LOSS_WORK: usize = 40;

/// Models that share each panel.
struct Group<'a, T> {
    batch: &'a Batch,
    targets: Vec<Target>,
    linear: Linear<T>,
    plan: Plan,
}

impl<T: Real> Job<'_, T> {
    pub fn gradient(&self, batch: &Batch) -> Gradient {
        let (p, width, outputs) = (self.source.columns(), batch.loss.width(), batch.map.outputs());
        let models = by_weighting(batch);
        let groups: Vec<&[usize]> = groups_of(&models, width).collect();
        let work = groups[0].len() * width * (2 * p + LOSS_WORK);
        // Each range of rows pays for clearing and merging its own sums.
        let (n, least) = (self.source.x.dim().0, 32 * outputs.clamp(2, 4));
        let rows =
            (n / 16).clamp(least.min(32 + n / 8), if outputs > FEW_OUTPUTS { 1024 } else { 2 * least });
        let parts = self.parts(work, outputs * p * (8 + size_of::<T>()), rows);
        let results = map_each(groups, |models| {
            let linear = self.linear(batch, models, batch.loss == Loss::Squares);
            let plan = Plan::new(&self.source, linear.outputs(), true);
            let group =
                Group { batch, targets: models.iter().map(|&m| batch.targets[m]).collect(), linear, plan };
            let sums = reduce_tree(&parts, &|rows| self.gradient_sums(&group, rows), &|a, b| add_to(a, &b));
            (models, group.linear, sums)
        });

        let mut out = Gradient::empty(models.len(), outputs, p);
        let unscale: Vec<f64> = self.frame.scale.iter().map(|scale| 1.0 / scale).collect();
        for (models, linear, sums) in results {
            let (coef, totals) = sums.split_at(linear.outputs() * linear.stride);
            for (i, (&model, totals)) in models.iter().zip(totals.chunks(width + 1)).enumerate() {
                let unit = linear.units[i * width];
                out.loss[model] = totals[0] * unit * unit;
                for k in 0..width {
                    let (output, sums) = (model * width + k, &coef[(i * width + k) * linear.stride..]);
                    out.bias[output] = totals[k + 1] * unit;
                    let line = flat_mut(&mut out.coef)[output * p..].iter_mut().zip(&unscale);
                    line.zip(sums).for_each(|((out, unscale), sum)| *out = sum * unscale * unit);
                }
            }
        }
        self.frame.gradient(out, &batch.map.origin)
    }

    /// The lines of G, followed by each model's loss and summed residuals.
    fn gradient_sums(&self, group: &Group<'_, T>, rows: Range<usize>) -> Vec<f64> {
        let Group { batch, targets, linear, plan } = group;
        let (width, outputs) = (batch.loss.width(), linear.outputs());
        let mut block = Block::new(&self.source, *plan, outputs);
        let stride = block.stride;
        let shared = || targets.chunk_by(|a, b| a.weighting == b.weighting);
        let (mut labels, mut weights) = (Buffer::new(stride), Buffer::new(shared().count() * stride));
        let mut coef = Buffer::new(outputs * linear.stride);
        let mut lanes = Buffer::<T>::new((targets.len() + outputs) * MOST_LANES);
        let mut sums = vec![0.0; coef.len() + targets.len() + outputs];
        let (mut active, mut runs) = (Vec::new(), Vec::<Range<usize>>::new());
        for slab in steps(rows, SLAB.next_multiple_of(plan.rows)).take_while(|_| self.watch.check().is_ok()) {
            for range in steps(slab, plan.rows) {
                // Models whose weighting drops the whole block sit it out.
                active.clear();
                runs.clear();
                let mut first = 0;
                for (i, (targets, line)) in shared().zip(weights.chunks_mut(stride)).enumerate() {
                    let (line, padding) = line.split_at_mut(range.len());
                    let weighting = &batch.weightings[targets[0].weighting];
                    self.data.fill_weights(range.start, weighting, 1.0 / self.frame.weight_unit, line);
                    padding.fill(T::default());
                    let end = first + targets.len();
                    if line.iter().any(|&weight| weight > T::default()) {
                        active.push((i, first..end));
                        match runs.last_mut() {
                            Some(run) if run.end == first * width => run.end = end * width,
                            _ => runs.push(first * width..end * width),
                        }
                    }
                    first = end;
                }
                if active.is_empty() {
                    continue;
                }
                let rows = Rows::run(range);
                self.fill_labels(rows, &mut labels);
                block.forward(linear, rows, &runs);
                for (i, models) in &active {
                    residuals(
                        self.source.simd,
                        (batch.loss, &targets[models.clone()]),
                        Scored { rows: rows.len(), stride, labels: &labels },
                        &weights[i * stride..],
                        &mut block.z[models.start * width * stride..],
                        &mut lanes[models.start * (width + 1) * MOST_LANES..],
                    );
                }
                block.backward(rows, &runs, (&mut coef, linear.stride));
            }
            flush(&mut coef, &mut sums);
            for (total, lanes) in sums[coef.len()..].iter_mut().zip(lanes.chunks_mut(MOST_LANES)) {
                *total += lanes.iter_mut().map(|lane| std::mem::take(lane).f64()).sum::<f64>();
            }
        }
        sums
    }
}
