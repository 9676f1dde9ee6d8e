//! What the passes share: the rows in their frame, and how work on them is divided.

use std::ops::Range;

use rayon::prelude::*;

use super::kept::Rows;
use super::linear::{GROUP_OUTPUTS, Linear};
use super::panel::Source;
use super::sparse::Transposes;
use super::vector::MOST_LANES;
use crate::backend::frame::Frame;
use crate::backend::{Batch, RowData};
use crate::parts::split_evenly;
use crate::real::Real;
use crate::watch::Watch;

/// Rows whose sums stay in the working precision before they are added in `f64`.
pub(super) const SLAB: usize = 2048;

/// Multiply-adds that are worth a task: some tens of microseconds.
pub(super) const TASK_WORK: usize = 1 << 21;

/// What reading one value of X costs, in multiply-adds.
pub(super) const READ_WORK: usize = 16;

/// One pass in arithmetic `T`.
pub(super) struct Job<'a, T> {
    pub source: Source<'a, T>,
    pub data: RowData<'a>,
    pub frame: &'a Frame,
    pub watch: &'a Watch,
    pub transposes: &'a Transposes,
}

impl<T: Real> Job<'_, T> {
    /// Row ranges for a pass that does `work` multiply-adds per row and holds `bytes` per range.
    ///
    /// Even with every range in progress at once, they hold no more than an eighth of X and 32 MiB.
    pub fn parts(&self, work: usize, bytes: usize, least_rows: usize) -> Vec<Range<usize>> {
        let (n, p) = (self.source.x.dim().0, self.source.x.row_values());
        let budget = n.saturating_mul(p) / 8 * self.source.x.precision().pick(4, 8) + (32 << 20);
        let most = (budget / bytes.max(1)).max(1);
        // Columns are read at full speed only in long runs.
        let least_rows = if self.source.column_major { least_rows.max((n / 2).min(256)) } else { least_rows };
        let least = (TASK_WORK / (work + (p + 4) * READ_WORK)).max(least_rows).max(n.div_ceil(most));
        // Long ranges, where there are many, spend less on starting up.
        split_evenly(n, least.max((n / 256).min(16 * least)), MOST_LANES)
    }

    /// The outputs of some models of a batch.
    pub fn linear(&self, batch: &Batch, models: &[usize], normalise: bool) -> Linear<T> {
        let outputs = outputs_of(batch, models);
        Linear::new(&self.source, (&batch.map, &outputs), (&self.frame.shift, &self.frame.scale), normalise)
    }

    pub fn fill_labels(&self, rows: Rows<'_>, out: &mut [T]) {
        let convert = |label: u32| T::of((label as i32).into());
        match (self.data.labels, rows) {
            (None, _) => {}
            (Some(labels), Rows::Run { start, len }) => out
                .iter_mut()
                .zip(&labels[start..start + len])
                .for_each(|(out, &label)| *out = convert(label)),
            (Some(labels), Rows::List(list)) => {
                out.iter_mut().zip(list).for_each(|(out, &row)| *out = convert(labels[row]))
            }
        }
    }
}

/// The outputs of some models of a batch, by number.
pub(super) fn outputs_of(batch: &Batch, models: &[usize]) -> Vec<usize> {
    models.iter().flat_map(|&model| batch.outputs_of(&(model..model + 1))).collect()
}

/// The models of a batch, with those of one weighting together.
pub(super) fn by_weighting(batch: &Batch) -> Vec<usize> {
    let mut models: Vec<usize> = (0..batch.targets.len()).collect();
    models.sort_by_key(|&model| batch.targets[model].weighting);
    models
}

/// Near-equal groups of models with this many outputs each, small enough to share a panel.
pub(super) fn groups_of(models: &[usize], width: usize) -> std::slice::Chunks<'_, usize> {
    let most = (GROUP_OUTPUTS / width).max(1);
    // Whole register tiles, where a model is one output.
    let size = models.len().div_ceil(models.len().div_ceil(most));
    models.chunks(if width == 1 { size.next_multiple_of(8) } else { size })
}

/// Maps the items in parallel, keeping their order. A single one needs no thread pool.
pub(super) fn map_each<I: Send, R: Send>(items: Vec<I>, map: impl Fn(I) -> R + Send + Sync) -> Vec<R> {
    if items.len() > 1 {
        items.into_par_iter().map(map).collect()
    } else {
        items.into_iter().map(map).collect()
    }
}
