//! The scatter and curvature passes. Each gives `None` if matrix units did not carry its values.

use rayon::prelude::*;

use super::decide::Decide;
use super::job::{Call, Job};
use super::kernel::{Output, Product};
use super::packed::Framed;
use super::product::Tiled;
use super::tables::Tables;
use super::totals::Totals;
use super::walk::Source;
use crate::backend::frame::Frame;
use crate::backend::{Batch, Loss, Scatter, Weighting};
use crate::error::Result;
use crate::real::{flat_mut, zeros};

/// How far the diagonal from matrix units may lie from that of plain arithmetic. Further means that weights took some
/// values out of the range of `f16`.
const EXACT_AGREEMENT: f64 = 4e-6;
const ROUGH_AGREEMENT: f64 = 1.5e-3;

fn collect(tiled: &Tiled, totals: Totals<'_>, set: usize, frame: &Frame) -> Result<Option<Scatter>> {
    let p = frame.shift.len();
    let mut matrix = zeros::<f64>(p, p)?;
    let rows = flat_mut(&mut matrix).par_chunks_mut(p).enumerate().with_min_len(1 + (1 << 14) / p);
    rows.for_each(|(i, row)| tiled.row(totals, set, i, &mut row[..=i]));
    let (sums, squares): (Vec<f64>, Vec<f64>) = (0..p).map(|i| tiled.sums(totals, set, i).into()).unzip();
    let agrees = tiled.tile.units.is_none_or(|units| {
        let share = if units.exact { EXACT_AGREEMENT } else { ROUGH_AGREEMENT };
        matrix.diag().iter().zip(&squares).all(|(found, plain)| (found - plain).abs() <= share * plain)
    });
    Ok(agrees.then(|| frame.scatter(tiled.weight(totals, set), &sums, matrix)))
}

pub fn scatter(
    job: &mut Job<'_>,
    source: &Source<'_>,
    weightings: &[Weighting],
) -> Result<Option<Vec<Scatter>>> {
    let (tables, columns) = (Tables::of_weightings(job, &source.data, weightings), source.columns());
    let tile = source.shapes.scatter(columns, columns);
    let tiled = Tiled::triangles(job, tile, Product::Weightings, columns, weightings.len());
    source.walk(job, 0, &mut |job, _, call| {
        let call = tables.bind(job, call)?;
        tiled.add(job, &call)
    })?;
    job.finish(|totals| {
        let scatter = |set: usize| collect(&tiled, totals, set, &tables.frame(source.frame, set));
        (0..weightings.len()).into_par_iter().map(scatter).collect()
    })
}

pub fn curvature(
    job: &mut Job<'_>,
    source: &Source<'_>,
    batch: &Batch,
    pairs: &[(usize, usize)],
) -> Result<Option<Vec<Scatter>>> {
    let (shapes, columns, is_softmax) =
        (&source.shapes, source.columns(), matches!(batch.loss, Loss::Softmax(_)));
    // The only pair that another loss has may be asked for more than once.
    let (distinct, tables) =
        (if is_softmax { pairs.len() } else { 1 }, Tables::of_batch(job, &source.data, batch, pairs));
    let (output, product) = if is_softmax {
        (Output::Chances, Product::Chances)
    } else {
        (Output::Curvatures, Product::Curvatures)
    };
    let decide = Decide::new(job, Framed::new(&batch.map, source.frame), shapes, batch.loss, output)?;
    let tile = shapes.scatter(columns, columns);
    let mut tiled = Tiled::triangles(job, tile, product, columns, batch.targets.len() * distinct);
    let params = &mut tiled.params;
    [params.value_quads, params.width, params.pairs, params.pair_count] =
        [decide.map.quads, batch.loss.width(), tables.pairs, distinct].map(|v| v as u32);
    source.walk(job, decide.map.row_bytes(), &mut |job, _, call| {
        let call = tables.bind(job, call)?;
        let input = Some(decide.run(job, &call)?);
        tiled.add(job, &Call { input, ..call })
    })?;
    job.finish(|totals| {
        let scatter = |index: usize| {
            let model = index / pairs.len();
            let frame = tables.frame(source.frame, batch.targets[model].weighting);
            collect(&tiled, totals, model * distinct + index % distinct, &frame)
        };
        (0..batch.targets.len() * pairs.len()).into_par_iter().map(scatter).collect()
    })
}
