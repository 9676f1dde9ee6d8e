//! Loss and gradient: one read of X for one model (`shaders/gradient.wgsl`), else two products round `shaders/loss.wgsl`.

use rayon::prelude::*;

use super::job::{Call, Job};
use super::kernel::{Kernel, Params};
use super::layout::VEC;
use super::matrix::gains;
use super::project::Packed;
use super::scatter::Product;
use super::scratch::Role;
use super::tables::{MOST_CLASSES, Tables};
use super::walk::Source;
use crate::backend::frame::Frame;
use crate::backend::{Batch, Gradient, Loss};
use crate::error::Result;
use crate::real::flat_mut;

/// A batch in the coordinates of the kernels.
struct Models<'b> {
    batch: &'b Batch,
    tables: Tables,
    biases: Vec<f64>,
    /// Factors on the outputs. Only a power step, being homogeneous, can be scaled into the range of `f32`.
    gains: Vec<f64>,
}

impl Models<'_> {
    /// From the kernels' sums to the caller's coordinates.
    fn unscale(&self, mut sums: Gradient, frame: &Frame) -> Gradient {
        let (batch, width) = (self.batch, self.batch.loss.width());
        let unit =
            |output: usize| self.tables.unit(batch.targets[output / width].weighting) / self.gains[output];
        for (output, mut row) in sums.coef.rows_mut().into_iter().enumerate() {
            let unit = unit(output);
            row.iter_mut().zip(&frame.scale).for_each(|(v, scale)| *v *= unit / scale);
            sums.bias[output] *= unit;
        }
        for (model, loss) in sums.loss.iter_mut().enumerate() {
            // A total that overflows comes back as NaN.
            *loss = if loss.is_finite() {
                *loss * unit(model * width) / self.gains[model * width]
            } else {
                f64::INFINITY
            };
        }
        frame.gradient(sums, &batch.map.origin)
    }
}

impl Job<'_, '_> {
    pub fn gradient(&mut self, source: &Source<'_>, batch: &Batch) -> Result<Gradient> {
        let (map, biases) = (&batch.map, batch.map.at(&source.frame.shift));
        let gains = if batch.loss == Loss::Squares {
            gains(map, source.frame, &biases)
        } else {
            vec![1.0; map.outputs()]
        };
        let models = Models { batch, tables: Tables::of_batch(self, batch, &[])?, biases, gains };
        let mut sums = Gradient::empty(batch.targets.len(), map.outputs(), source.columns());
        let team = source.stride().div_ceil(4).next_power_of_two();
        let shuffles = self.gpu.settings.tiles.subgroups && team <= self.gpu.context.subgroup;
        let kernel = if shuffles { Kernel::GradientSubgroup } else { Kernel::Gradient };
        let fusable = team <= self.threads() && !matches!(batch.loss, Loss::Softmax(_));
        if fusable {
            // A batch shrinks as its models converge; compile now what its last one will need.
            self.gpu.context.pipeline(kernel, &self.gpu.settings)?;
        }
        if fusable && map.outputs() == 1 {
            self.fused(source, &models, (kernel, team), &mut sums)?;
        } else {
            self.two_products(source, &models, &mut sums)?;
        }
        Ok(models.unscale(sums, source.frame))
    }

    fn fused(
        &mut self,
        source: &Source<'_>,
        models: &Models<'_>,
        (kernel, team): (Kernel, usize),
        sums: &mut Gradient,
    ) -> Result<()> {
        let (input, words) = self.input(4 * source.stride() + 4);
        let narrow = |value: f64| ((value * models.gains[0]) as f32).to_ne_bytes();
        let coef = models.batch.map.coef.iter().zip(&source.frame.scale);
        words.iter_mut().zip(coef).for_each(|(word, (c, scale))| *word = narrow(c / scale));
        words[4 * source.stride()] = narrow(models.biases[0]);
        let total = self.total(1, 4 * team + 1);
        self.walk(source, 0, &mut |job, _, call| {
            let call =
                Call { params: Params { across: team as u32, ..call.params }, aux: job.bind(input)?, ..call };
            let call = models.tables.bind(job, call)?;
            job.sum(kernel, &call, total, job.threads() / team, 64)
        })?;
        self.finish(|totals| {
            sums.coef.iter_mut().enumerate().for_each(|(j, v)| *v = totals.get(total, 0, j));
            (sums.loss[0], sums.bias[0]) =
                (totals.get(total, 0, 16 * team), totals.get(total, 0, 16 * team + 1));
            Ok(())
        })
    }

    fn two_products(&mut self, source: &Source<'_>, models: &Models<'_>, sums: &mut Gradient) -> Result<()> {
        let (batch, count) = (models.batch, models.batch.targets.len());
        let map = Packed::new(self, &batch.map, source.frame, &models.biases, Some(&models.gains));
        let across = count.next_power_of_two().min(32);
        let losses = self.total(count.div_ceil(across), across);
        let product = Product::rectangle(self, batch.map.outputs(), source.columns());
        self.walk(source, map.stride * VEC, &mut |job, _, call| {
            let values = Some(job.project_to(Role::Values, &map, &call)?);
            let [aux_stride, count, width] = [map.stride, count, across].map(|v| v as u32);
            let call =
                Call { params: Params { aux_stride, count, across: width, ..call.params }, values, ..call };
            let call = models.tables.bind(job, call)?;
            let most_rows = (MOST_CLASSES / batch.loss.width()).min(32);
            job.sum(Kernel::Loss, &call, losses, job.threads() / across, most_rows)?;
            product.add(job, Call { aux: call.values, values: None, ..call })
        })?;
        self.finish(|totals| {
            let rows =
                flat_mut(&mut sums.coef).par_chunks_mut(source.columns()).zip(&mut sums.bias).enumerate();
            rows.with_min_len(1 + (1 << 14) / source.columns()).for_each(|(output, (row, bias))| {
                product.row(totals, 0, output, row);
                *bias = product.sum(totals, 0, output);
            });
            sums.loss =
                (0..count).map(|model| totals.get(losses, model / across, model % across * 4)).collect();
            Ok(())
        })
    }
}
