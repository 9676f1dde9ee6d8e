//! Loss and gradient: in one read of X where the sums fit in registers (`shaders/gradient.wgsl` and
//! `shaders/batch.wgsl`), else by two products.

use std::sync::atomic::Ordering;

use ndarray::aview1;
use rayon::prelude::*;

use super::basis::gains;
use super::decide::Decide;
use super::job::{Call, Grid, Job, READ};
use super::kernel::{Kernel, Output, Product};
use super::packed::{Framed, X_GAIN};
use super::params;
use super::product::Tiled;
use super::scratch::Role;
use super::settings::Fault;
use super::shapes::Shapes;
use super::sparse::multiply;
use super::tables::{Tables, link_of};
use super::walk::Source;
use crate::backend::{Batch, Gradient, Loss};
use crate::error::Result;
use crate::real::{all_finite, flat_mut};

/// Matrix units see residuals times a gain, and carry them well from a mean loss per row on: for a classifier, whose
/// residuals are at most about a weight, and for a power step, whose scores can be large.
const CLASSIFIER_RANGE: (f64, f64) = (256.0, 1e-4);
const POWER_RANGE: (f64, f64) = (4.0, 1e-3);

/// `None` if matrix units did not carry the residuals.
pub fn gradient(job: &mut Job<'_>, source: &Source<'_>, batch: &Batch) -> Result<Option<Gradient>> {
    let (mut map, frame, width) = (Framed::new(&batch.map, source.frame), source.frame, batch.loss.width());
    let mut range = CLASSIFIER_RANGE;
    if batch.loss == Loss::Squares {
        // Only a power step, being homogeneous, can be scaled into the range of `f32`.
        (map.gains, range) = (gains(&batch.map, &frame.scale, &map.biases), POWER_RANGE);
    }
    let (gains, tables) = (map.gains.clone(), Tables::of_batch(job, &source.data, batch, &[]));
    let mut sums = Gradient::empty(batch.targets.len(), map.outputs(), source.columns());
    let kernels = if source.shapes.is_sparse {
        Vec::new()
    } else {
        kernels(job, source, batch.loss, batch.targets.len())?
    };
    match kernels[..] {
        [] => sparse_products(job, source, batch.loss, (map, &tables), &mut sums)?,
        [kernel] => fused(job, source, (kernel, range.0), (map, &tables), &mut sums)?,
        _ => two_products(job, source, (batch.loss, range.0), (map, &tables), &mut sums)?,
    }
    if kernels.iter().any(|kernel| kernel.is_on_units()) {
        let least = range.1 * source.matrix.rows as f64;
        if !(sums.loss.iter().all(|&loss| loss >= least)
            && all_finite(sums.coef.view())
            && all_finite(aview1(&sums.bias)))
        {
            return Ok(None);
        }
    }
    let unit = |output: usize| tables.unit(batch.targets[output / width].weighting) / gains[output];
    let unscale: Vec<f64> = frame.scale.iter().map(|scale| 1.0 / scale).collect();
    for_each_output(&mut sums, |output, row, bias| {
        row.iter_mut().zip(&unscale).for_each(|(v, unscale)| *v *= unit(output) * unscale);
        *bias *= unit(output);
    });
    for (model, loss) in sums.loss.iter_mut().enumerate() {
        // A total that overflows comes back as NaN.
        *loss =
            if loss.is_finite() { *loss * unit(model * width) / gains[model * width] } else { f64::INFINITY };
    }
    Ok(Some(frame.gradient(sums, &batch.map.origin)))
}

fn for_each_output(sums: &mut Gradient, write: impl Fn(usize, &mut [f64], &mut f64) + Sync) {
    let columns = sums.coef.ncols();
    let rows = flat_mut(&mut sums.coef).par_chunks_mut(columns).zip(&mut sums.bias).enumerate();
    rows.with_min_len(1 + (1 << 14) / columns).for_each(|(output, (row, bias))| write(output, row, bias));
}

/// The kernels for a batch. It shrinks as its models converge, so those of smaller batches are compiled now too.
fn kernels(job: &Job<'_>, source: &Source<'_>, loss: Loss, models: usize) -> Result<Vec<Kernel>> {
    let (context, settings, shapes, columns) =
        (&job.space.context, &job.space.settings, &source.shapes, source.columns());
    let shuffles = settings.tiles.subgroups
        && context.subgroup > 1
        && !context.distrusts_subgroups.load(Ordering::Relaxed);
    let subgroup = match settings.fault {
        _ if !shuffles => 1,
        Some(Fault::SmallSubgroups) => 2 * context.subgroup,
        _ => context.pipeline_subgroup(settings)?,
    };
    let of = |models: usize| {
        let fused = link_of(loss).and_then(|link| shapes.fused(models, columns, link, subgroup));
        fused.map(|kernel| vec![kernel]).unwrap_or_else(|| {
            let tile = shapes.scatter(models * loss.width(), columns);
            let mut kernels = Decide::kernels(shapes, loss, models, Output::Residuals);
            kernels.push(Kernel::Scatter { tile, product: Product::Residuals, diagonal: false });
            kernels
        })
    };
    let smaller =
        Shapes::smaller_batches(models * loss.width()).map(|outputs| (outputs / loss.width()).max(1));
    let missing = smaller.chain([models]).flat_map(of).filter(|&kernel| !context.is_compiled(kernel));
    let missing: std::collections::HashSet<Kernel> = missing.collect();
    missing.into_par_iter().try_for_each(|kernel| context.pipeline(kernel, settings).map(drop))?;
    Ok(of(models))
}

/// Both kernels take models in groups. A group's input is each model's coefficients, then biases, and for matrix units
/// factors; its result is each model's gradient, then losses, then summed residuals.
fn fused(
    job: &mut Job<'_>,
    source: &Source<'_>,
    (kernel, gain): (Kernel, f64),
    (map, tables): (Framed<'_>, &Tables),
    sums: &mut Gradient,
) -> Result<()> {
    // Models per group, groups per workgroup, padded columns, rows per step, and the longest run.
    let (group, groups, columns, step, longest) = match kernel {
        Kernel::Batch { threads, columns, step, units, .. } => {
            (units.side, threads / units.subgroup, columns, step, 4096)
        }
        Kernel::Gradient { threads, team, models, .. } => {
            (models, 1, 16 * team, threads / team, 64 * threads / team)
        }
        _ => unreachable!("no other kernel is fused"),
    };
    let (on_units, line, items) =
        (kernel.is_on_units(), group.max(4), map.outputs().div_ceil(group * groups));
    let (map, size) = (map.stored_for(on_units), group * columns + 2 * line);
    let (input, words) = job.input(items * groups * size);
    words.par_chunks_mut(size).enumerate().with_min_len(1 + (1 << 14) / size).for_each(|(index, words)| {
        for (k, model) in (index * group..).take(group).enumerate() {
            words[k * columns..][..columns]
                .iter_mut()
                .enumerate()
                .for_each(|(j, word)| *word = map.coefficient(model, j));
            (words[group * columns + k], words[group * columns + line + k]) =
                (map.bias(model), map.factor(model));
        }
    });
    let total = job.total(items, groups * size / 4);
    source.walk(job, 0, &mut |job, rows, call| {
        let call = Call { input: job.bind(input)?, ..tables.bind(job, call)? };
        let grid =
            Grid::new(rows.len(), items, step, (longest, longest), columns * (2 * group * groups).max(READ));
        if on_units {
            job.run(
                kernel,
                params::Batch { x_gain: X_GAIN as f32, residual_gain: gain as f32 },
                &call,
                grid,
                Some(total),
            )
        } else {
            job.run(kernel, params::Gradient { group_quads: size as u32 / 4 }, &call, grid, Some(total))
        }
    })?;
    job.finish(|totals| {
        let place = |model: usize| (model / (group * groups), model / group % groups * size, model % group);
        let unit = if on_units { 1.0 / (X_GAIN * gain) } else { 1.0 };
        for_each_output(sums, |model, row, bias| {
            let (item, start, k) = place(model);
            totals.read(total, item, start + k * columns, row);
            row.iter_mut().for_each(|value| *value *= unit);
            *bias = totals.get(total, item, start + group * columns + line + k);
        });
        let loss = |(item, start, k)| totals.get(total, item, start + group * columns + k);
        sums.loss = (0..sums.loss.len()).map(place).map(loss).collect();
        Ok(())
    })
}

fn two_products(
    job: &mut Job<'_>,
    source: &Source<'_>,
    (loss, gain): (Loss, f64),
    (map, tables): (Framed<'_>, &Tables),
    sums: &mut Gradient,
) -> Result<()> {
    let (shapes, size) = (&source.shapes, sums.coef.dim());
    let decide = Decide::new(job, map, shapes, loss, Output::Residuals)?;
    let tiled = Tiled::rectangle(job, shapes.scatter(size.0, size.1), size, gain);
    source.walk(job, decide.map.row_bytes(), &mut |job, _, call| {
        let call = tables.bind(job, call)?;
        let input = Some(decide.run(job, &call)?);
        tiled.add(job, &Call { input, ..call })
    })?;
    job.finish(|totals| {
        for_each_output(sums, |output, row, bias| {
            tiled.row(totals, 0, output, row);
            let [sum, overflows] = tiled.sums(totals, 0, output);
            *bias = if overflows == 0.0 { sum } else { f64::NAN };
        });
        sums.loss = decide.losses(totals);
        Ok(())
    })
}

fn sparse_products(
    job: &mut Job<'_>,
    source: &Source<'_>,
    loss: Loss,
    (map, tables): (Framed<'_>, &Tables),
    sums: &mut Gradient,
) -> Result<()> {
    let decide = Decide::new(job, map, &source.shapes, loss, Output::Residuals)?;
    let total = job.total(source.columns() + 1, decide.map.quads);
    source.walk(job, 0, &mut |job, _, call| {
        let call = tables.bind(job, call)?;
        let (residuals, band) = (decide.run(job, &call)?, call.band.clone().expect("the rows are sparse"));
        let products = multiply(job, (&call, &band.by_column), (residuals, total.quads), Role::Parts)?;
        job.add(&products, total)
    })?;
    job.finish(|totals| {
        for_each_output(sums, |output, row, bias| {
            row.iter_mut().chain([bias]).enumerate().for_each(|(j, sum)| *sum = totals.get(total, j, output));
        });
        sums.loss = decide.losses(totals);
        Ok(())
    })
}
