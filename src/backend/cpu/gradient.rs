//! The gradient pass: for each block of rows, Z = W·Uᵀ, the losses, and G += loss′(Z)·U while U is in cache.

use std::ops::Range;

use super::job::{Job, SLAB, by_weighting, groups_of, map_each, outputs_of};
use super::kept::Rows;
use super::linear::{Block, FEW_OUTPUTS, Linear, Plan};
use super::losses::{Scored, residuals};
use super::vector::{Buffer, MOST_LANES, flush};
use crate::backend::reply::add_to;
use crate::backend::{Batch, Gradient, Loss, Target};
use crate::error::Result;
use crate::parts::{reduce_tree, steps};
use crate::real::{Real, flat_mut};
use crate::vector::for_each_run;

/// What a loss costs for one output of one row, in multiply-adds.
const LOSS_WORK: usize = 40;

/// Models that share each panel.
pub(super) struct Group<'a, T> {
    batch: &'a Batch,
    models: &'a [usize],
    targets: Vec<Target>,
    pub linear: Linear<T>,
    pub plan: Plan,
}

impl<'a, T: Real> Group<'a, T> {
    fn new(job: &Job<'_, T>, batch: &'a Batch, models: &'a [usize]) -> Self {
        let linear = job.linear(batch, models, batch.loss == Loss::Squares);
        let plan = Plan::new(&job.source, linear.outputs(), true);
        Self { batch, models, targets: models.iter().map(|&m| batch.targets[m]).collect(), linear, plan }
    }

    /// The number of its sums besides G: each model's loss, followed by its summed residuals.
    pub fn totals(&self) -> usize {
        self.targets.len() + self.linear.outputs()
    }

    fn outputs(&self) -> Vec<usize> {
        outputs_of(self.batch, self.models)
    }

    /// Writes those sums, and what each output has been divided by.
    fn finish(&self, totals: &[f64], out: &mut Gradient, units: &mut [f64]) {
        let width = self.batch.loss.width();
        for (i, (&model, totals)) in self.models.iter().zip(totals.chunks(width + 1)).enumerate() {
            let (unit, outputs) = (self.linear.units[i * width], model * width..(model + 1) * width);
            out.loss[model] = totals[0] * unit * unit;
            out.bias[outputs.clone()].iter_mut().zip(&totals[1..]).for_each(|(bias, sum)| *bias = sum * unit);
            units[outputs].fill(unit);
        }
    }
}

/// One task's space for taking blocks of rows to the derivatives of a group's losses.
pub(super) struct Residuals<'a, 'x, T> {
    job: &'a Job<'x, T>,
    group: &'a Group<'a, T>,
    /// Its lines of Z hold the residuals of the last rows, for the outputs in `runs`. The others have none.
    pub block: Block<'a, 'x, T>,
    pub runs: Vec<Range<usize>>,
    /// The line of weights and the models of each weighting that keeps any of the rows.
    active: Vec<(usize, Range<usize>)>,
    labels: Buffer<T>,
    weights: Buffer<T>,
    lanes: Buffer<T>,
}

impl<'a, 'x, T: Real> Residuals<'a, 'x, T> {
    pub fn new(job: &'a Job<'x, T>, group: &'a Group<'a, T>) -> Self {
        let block = Block::new(&job.source, group.plan, group.linear.outputs());
        let weightings = group.targets.chunk_by(|a, b| a.weighting == b.weighting).count();
        let [labels, weights, lanes] =
            [block.stride, weightings * block.stride, group.totals() * MOST_LANES].map(Buffer::new);
        Self { job, group, block, runs: Vec::new(), active: Vec::new(), labels, weights, lanes }
    }

    pub fn compute(&mut self, range: Range<usize>) {
        let Self {
            job,
            group: Group { batch, targets, linear, .. },
            block,
            runs,
            active,
            labels,
            weights,
            lanes,
        } = self;
        let (width, stride, mut first) = (batch.loss.width(), block.stride, 0);
        active.clear();
        runs.clear();
        let shared = targets.chunk_by(|a, b| a.weighting == b.weighting);
        for (i, (targets, line)) in shared.zip(weights.chunks_mut(stride)).enumerate() {
            let (line, padding) = line.split_at_mut(range.len());
            let weighting = &batch.weightings[targets[0].weighting];
            job.data.fill_weights(range.start, weighting, 1.0 / job.frame.weight_unit, line);
            padding.fill(T::default());
            let end = first + targets.len();
            // Models whose weighting drops the whole block sit it out.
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
            return;
        }
        let rows = Rows::run(range);
        job.fill_labels(rows, labels);
        block.forward(linear, rows, runs);
        for (i, models) in &*active {
            residuals(
                job.source.simd,
                (batch.loss, &targets[models.clone()]),
                Scored { rows: rows.len(), stride, labels },
                &weights[i * stride..],
                &mut block.z[models.start * width * stride..],
                &mut lanes[models.start * (width + 1) * MOST_LANES..],
            );
        }
    }

    /// Moves what has been summed so far to the group's [totals](Group::totals).
    pub fn flush(&mut self, totals: &mut [f64]) {
        for (total, lanes) in totals.iter_mut().zip(self.lanes.chunks_mut(MOST_LANES)) {
            *total += lanes.iter_mut().map(|lane| std::mem::take(lane).f64()).sum::<f64>();
        }
    }
}

impl<T: Real> Job<'_, T> {
    pub fn gradient(&self, batch: &Batch) -> Result<Gradient> {
        let (p, outputs, models) = (self.source.columns(), batch.map.outputs(), by_weighting(batch));
        let groups: Vec<&[usize]> = groups_of(&models, batch.loss.width()).collect();
        let (mut out, mut units) = (Gradient::empty(models.len(), outputs, p), vec![1.0; outputs]);
        if let Some(x) = self.source.x.sparse() {
            for group in groups.into_iter().map(|models| Group::new(self, batch, models)) {
                let totals = self.sparse_gradient(x, (&group, &group.outputs()), out.coef.view_mut())?;
                group.finish(&totals, &mut out, &mut units);
            }
        } else {
            for (group, sums) in self.dense_gradient(batch, groups) {
                let (coef, totals) = sums.split_at(group.linear.outputs() * group.linear.stride);
                for (output, sums) in group.outputs().into_iter().zip(coef.chunks(group.linear.stride)) {
                    flat_mut(&mut out.coef)[output * p..][..p].copy_from_slice(&sums[..p]);
                }
                group.finish(totals, &mut out, &mut units);
            }
        }
        let unscale: Vec<f64> = self.frame.scale.iter().map(|scale| 1.0 / scale).collect();
        for_each_run(flat_mut(&mut out.coef), p, |output, line| {
            line.iter_mut().zip(&unscale).for_each(|(sum, unscale)| *sum = *sum * unscale * units[output])
        });
        Ok(self.frame.gradient(out, &batch.map.origin))
    }

    /// For each group, the lines of G followed by its totals.
    fn dense_gradient<'b>(
        &self,
        batch: &'b Batch,
        groups: Vec<&'b [usize]>,
    ) -> Vec<(Group<'b, T>, Vec<f64>)> {
        let ((n, p), outputs) = (self.source.x.dim(), batch.map.outputs());
        let work = groups[0].len() * batch.loss.width() * (2 * p + LOSS_WORK);
        // Each range of rows pays for clearing and merging its own sums.
        let least = 32 * outputs.clamp(2, 4);
        let rows =
            (n / 16).clamp(least.min(32 + n / 8), if outputs > FEW_OUTPUTS { 1024 } else { 2 * least });
        let parts = self.parts(work, outputs * p * (8 + size_of::<T>()), rows);
        map_each(groups, |models| {
            let group = Group::new(self, batch, models);
            let sums = reduce_tree(&parts, &|rows| self.gradient_sums(&group, rows), &|a, b| add_to(a, &b));
            (group, sums)
        })
    }

    fn gradient_sums(&self, group: &Group<'_, T>, rows: Range<usize>) -> Vec<f64> {
        let Group { linear, plan, .. } = group;
        let (mut residuals, mut coef) =
            (Residuals::new(self, group), Buffer::new(linear.outputs() * linear.stride));
        let mut sums = vec![0.0; coef.len() + group.totals()];
        for slab in steps(rows, SLAB.next_multiple_of(plan.rows)).take_while(|_| self.watch.check().is_ok()) {
            for range in steps(slab, plan.rows) {
                residuals.compute(range.clone());
                if !residuals.runs.is_empty() {
                    residuals.block.backward(Rows::run(range), &residuals.runs, (&mut coef, linear.stride));
                }
            }
            flush(&mut coef, &mut sums);
            residuals.flush(&mut sums[coef.len()..]);
        }
        sums
    }
}
