//! Confusion matrices and log losses: verdicts, then `shaders/tally.wgsl`.

use ndarray::Array2;

use super::decide::Decide;
use super::job::{Call, Grid, Job, READ};
use super::kernel::{Kernel, Output, THREADS};
use super::packed::Framed;
use super::params;
use super::tables::Tables;
use super::walk::Source;
use crate::backend::{Batch, Evaluation, Loss, Target};
use crate::error::Result;
use crate::real::flat_mut;

/// Leaves each model's scores empty.
pub fn evaluate(job: &mut Job<'_>, source: &Source<'_>, batch: &Batch) -> Result<Vec<Evaluation>> {
    let (width, classes) = (batch.loss.width(), batch.loss.width().max(2));
    let targets: Vec<_> =
        batch.targets.iter().map(|t| Target { weighting: t.weighting, ..Target::default() }).collect();
    let tables = Tables::new(job, &source.data, &batch.weightings, &targets, &[]);
    let loss = if width == 1 { Loss::Logistic } else { batch.loss };
    let decide =
        Decide::new(job, Framed::new(&batch.map, source.frame), &source.shapes, loss, Output::Verdicts)?;
    let across = (classes * classes).div_ceil(4).next_power_of_two().min(THREADS);
    let (tiles, lanes) = ((classes * classes).div_ceil(4 * across), THREADS / across);
    let total = job.total(targets.len() * tiles, across);
    let [pitch, width, classes, across, tiles] =
        [4 * decide.map.quads, width, classes, across, tiles].map(|v| v as u32);
    let params = params::Tally { pitch, width, classes, across, tiles };
    source.walk(job, decide.map.row_bytes(), &mut |job, rows, call| {
        let call = tables.bind(job, call)?;
        let input = Some(decide.run(job, &call)?);
        let grid =
            Grid::new(rows.len(), total.items, lanes, (128 * lanes, 512 * lanes), READ * across as usize);
        job.run(Kernel::Tally, params, &Call { input, ..call }, grid, Some(total))
    })?;
    job.finish(|totals| {
        let evaluation = |(model, log_loss): (usize, f64)| {
            let unit = source.frame.weight_unit * tables.unit(targets[model].weighting);
            let mut confusion = Array2::zeros([classes as usize; 2]);
            for (tile, out) in flat_mut(&mut confusion).chunks_mut(4 * across as usize).enumerate() {
                totals.read(total, model * tiles as usize + tile, 0, out);
            }
            Evaluation { confusion: confusion * unit, log_loss: log_loss * unit, scores: Vec::new() }
        };
        Ok(decide.losses(totals).into_iter().enumerate().map(evaluation).collect())
    })
}
