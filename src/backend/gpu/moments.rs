//! Column moments: `shaders/moments.wgsl`.

use super::job::Job;
use super::kernel::Kernel;
use super::tables::Tables;
use super::walk::Source;
use crate::backend::{Moments, Weighting};
use crate::error::Result;

impl Job<'_, '_> {
    pub fn moments(&mut self, source: &Source<'_>, weightings: &[Weighting]) -> Result<Vec<Moments>> {
        let across = source.stride().next_power_of_two().min(32);
        let (tiles, lanes) = (source.stride().div_ceil(across), self.threads() / across);
        let tables = Tables::of_weightings(self, weightings);
        let total = self.total(weightings.len() * tiles, 2 * across + 1);
        self.walk(source, 0, &mut |job, _, call| {
            let mut call = tables.bind(job, call)?;
            (call.params.across, call.params.tiles, call.params.mode) = (across as u32, tiles as u32, 1);
            job.sum(Kernel::Moments, &call, total, 4 * lanes, 32)
        })?;
        self.finish(|totals| {
            let edge = 4 * across;
            let moments = |w: usize| {
                let column =
                    |j: usize, part: usize| totals.get(total, w * tiles + j / edge, part * edge + j % edge);
                let [sums, squares]: [Vec<f64>; 2] =
                    [0, 1].map(|part| (0..source.columns()).map(|j| column(j, part)).collect());
                tables.frame(source.frame, w).moments(&vec![column(0, 2); source.columns()], &sums, &squares)
            };
            Ok((0..weightings.len()).map(moments).collect())
        })
    }
}
