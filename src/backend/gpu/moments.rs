//! Sums of each column: `shaders/moments.wgsl`.

use super::job::{Grid, Job, READ};
use super::kernel::{Kernel, Measure, THREADS};
use super::packed::X_GAIN;
use super::params;
use super::tables::Tables;
use super::walk::Source;
use crate::backend::{Moments, Weighting};
use crate::error::Result;

/// From `LEAST` on, a value split in two `f16` keeps all its 22 bits. `MOST` leaves room for the root of a weight.
const LEAST: f64 = 0.125 / X_GAIN;
const MOST: f64 = 32_768.0 / X_GAIN;

/// The three sums of every column, for each weighting.
fn measure(
    job: &mut Job<'_>,
    source: &Source<'_>,
    measure: Measure,
    (tables, sets): (&Tables, usize),
) -> Result<Vec<[Vec<f64>; 3]>> {
    let across = source.quads().next_power_of_two().min(32);
    let (tiles, lanes) = (source.quads().div_ceil(across), THREADS / across);
    let total = job.total(sets * tiles, 3 * across);
    let params = params::Moments {
        across: across as u32,
        tiles: tiles as u32,
        least: LEAST as f32,
        most: MOST as f32,
    };
    source.walk(job, 0, &mut |job, rows, call| {
        let grid =
            Grid::new(rows.len(), total.items, 4 * lanes, (128 * lanes, 128 * lanes), 4 * across * READ);
        let call = tables.bind(job, call)?;
        job.run(Kernel::Moments(measure), params, &call, grid, Some(total))
    })?;
    job.finish(|totals| {
        let sums = |set: usize, part: usize| {
            let mut sums = vec![0.0; source.columns()];
            for (tile, out) in sums.chunks_mut(4 * across).enumerate() {
                totals.read(total, set * tiles + tile, part * 4 * across, out);
            }
            sums
        };
        Ok((0..sets).map(|set| [0, 1, 2].map(|part| sums(set, part))).collect())
    })
}

pub fn moments(job: &mut Job<'_>, source: &Source<'_>, weightings: &[Weighting]) -> Result<Vec<Moments>> {
    let tables = Tables::of_weightings(job, &source.data, weightings);
    let all = measure(job, source, Measure::Moments, (&tables, weightings.len()))?.into_iter().enumerate();
    Ok(all
        .map(|(set, [weight, sums, squares])| {
            tables.frame(source.frame, set).moments(&weight, &sums, &squares)
        })
        .collect())
}

/// Whether `f16` holds every value, and carries a fair share of each column's well. The others are then too small to
/// matter beside those.
pub fn fits_halves(job: &mut Job<'_>, source: &Source<'_>) -> Result<bool> {
    let tables = Tables::of_weightings(job, &source.data, &[Weighting::default()]);
    let [varied, carried, too_large] = measure(job, source, Measure::Range, (&tables, 1))?.swap_remove(0);
    Ok((0..varied.len()).all(|j| too_large[j] == 0.0 && 4.0 * carried[j] >= varied[j]))
}
