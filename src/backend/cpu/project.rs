//! The project pass: an affine map of every row, written row by row.
//!
//! It needs no look at the data first. The shift is the map's origin as the working type holds it, with the rest
//! folded into the bias, and each column's scale is that of its largest coefficient.

use ndarray::Array2;

use super::job::{READ_WORK, TASK_WORK, map_each};
use super::kept::Rows;
use super::linear::{Block, Linear, Plan};
use super::link::link;
use super::panel::Source;
use super::sparse::project_few;
use super::transpose::transpose;
use super::vector::MOST_LANES;
use crate::backend::frame::{power_of_two, probe_rows};
use crate::backend::{Affine, Host, Prediction};
use crate::error::Result;
use crate::parts::{split_evenly, steps};
use crate::real::{Precision, Real, all_finite, flat_mut, zeros};
use crate::sparse::{Shifts, SparseView};
use crate::view::View;

/// The fewest rows that are worth a task.
pub(super) fn least_rows(x: View<'_>, outputs: usize) -> usize {
    let p = x.row_values();
    (TASK_WORK / (p * outputs + (p + outputs) * READ_WORK)).max(48)
}

/// Whether these sparse rows meet so few coefficients that readying all of them would not pay.
fn are_few(x: SparseView<'_>) -> bool {
    2 * (x.stored() + x.dim().0) < x.dim().1
}

/// The map's origin, in the columns of `x` that need a shift.
fn sparse_shifts(x: SparseView<'_>, map: &Affine) -> Shifts {
    let medians = Shifts::medians(x, &probe_rows(x.dim().0, None));
    Shifts::new(x.dim().1, medians.into_iter().map(|(column, _)| (column, map.origin[column])))
}

fn frame<T: Real>(x: View<'_>, map: &Affine) -> (Vec<f64>, Vec<f64>) {
    let p = x.dim().1;
    if let Some(x) = x.sparse() {
        let mut shift = vec![0.0; p];
        sparse_shifts(x, map).columns.into_iter().for_each(|(column, origin)| shift[column] = origin);
        return (shift, vec![1.0; p]);
    }
    let mut scale = vec![0.0; p];
    for row in map.coef.rows() {
        ndarray::aview_mut1(&mut scale).zip_mut_with(&row, |top: &mut f64, coef| *top = top.max(coef.abs()));
    }
    let limit = T::PRECISION.pick(126, 1000);
    scale.iter_mut().for_each(|top| *top = if *top > 0.0 { power_of_two(*top, limit) } else { 1.0 });
    (map.origin.iter().map(|&origin| T::of(origin).f64()).collect(), scale)
}

/// The mapped rows, or the `prediction` from them, made while they are in cache. `None` if one is not finite.
pub(super) fn project<T: Real>(
    x: View<'_>,
    host: &Host,
    map: &Affine,
    prediction: Option<Prediction>,
) -> Result<Option<Array2<T>>> {
    if let Some(x) =
        x.sparse().filter(|&x| are_few(x) || (T::PRECISION == Precision::Single && !x.is_moderate()))
    {
        let found = Some(project_few(x, &sparse_shifts(x, map), map)?).filter(|z| all_finite(z.view()));
        return match (found, prediction) {
            (Some(z), Some(kind)) => host.link(z, kind).map(Some),
            (found, _) => Ok(found),
        };
    }
    let (n, outputs, simd, (shift, scale)) = (x.dim().0, map.outputs(), host.simd, frame::<T>(x, map));
    let source = Source::<T>::new(x, simd, &shift, &scale);
    let linear = Linear::new(&source, (map, &Vec::from_iter(0..outputs)), (&shift, &scale), false);
    let (plan, width) =
        (Plan::new(&source, outputs, false), prediction.map_or(outputs, |kind| kind.width(outputs)));

    let mut out = zeros::<T>(n, width)?;
    let least = least_rows(x, outputs);
    let parts = split_evenly(n, least.max((n / 512).min(4 * least)), MOST_LANES);
    let tasks = parts.iter().cloned().zip(flat_mut(&mut out).chunks_mut(parts[0].len().max(1) * width));
    let finite = map_each(tasks.collect(), |(rows, out)| {
        host.watch.check()?;
        let mut block = Block::new(&source, plan, outputs.max(width));
        Ok(steps(rows, plan.rows).zip(out.chunks_mut(plan.rows * width)).all(|(rows, out)| {
            block.forward_all(&linear, Rows::run(rows.clone()));
            if let Some(kind) = prediction {
                if !block.is_finite(outputs, rows.len()) {
                    return false;
                }
                link(simd, kind, &mut block.z, (block.stride, outputs), rows.len());
            }
            let z = (&*block.z, block.stride);
            transpose(simd, (width, rows.len()), z, (&mut *out, width), &mut block.panel.ahead);
            prediction.is_some() || super::losses::all_finite(simd, out)
        }))
    });
    Ok(finite.into_iter().collect::<Result<Vec<bool>>>()?.into_iter().all(|finite| finite).then_some(out))
}
