//! The project pass: an affine map of every row, written row by row.
//!
//! It needs no look at the data first. The shift is the map's origin as the working type holds it, with the rest
//! folded into the bias, and each column's scale is that of its largest coefficient.

use ndarray::Array2;

use super::job::{READ_WORK, TASK_WORK, map_each};
use super::kept::Rows;
use super::linear::{Block, Linear, Plan};
use super::panel::Source;
use super::transpose::transpose;
use super::vector::MOST_LANES;
use crate::backend::frame::power_of_two;
use crate::backend::{Affine, Host};
use crate::error::Result;
use crate::parts::{split_evenly, steps};
use crate::real::{Real, View, flat_mut, zeros};

/// The fewest rows that are worth a task.
pub(super) fn least_rows(map: &Affine) -> usize {
    let (outputs, p) = map.coef.dim();
    (TASK_WORK / (p * outputs + (p + outputs) * READ_WORK)).max(48)
}

/// `None` if a result is not finite.
pub(super) fn project<T: Real>(x: View<'_>, host: &Host, map: &Affine) -> Result<Option<Array2<T>>> {
    let ((n, p), outputs, simd) = (x.dim(), map.outputs(), host.simd);
    let shift: Vec<f64> = map.origin.iter().map(|&origin| T::of(origin).f64()).collect();
    let mut scale = vec![0.0; p];
    for row in map.coef.rows() {
        ndarray::aview_mut1(&mut scale).zip_mut_with(&row, |top: &mut f64, coef| *top = top.max(coef.abs()));
    }
    let limit = T::PRECISION.pick(126, 1000);
    scale.iter_mut().for_each(|top| *top = if *top > 0.0 { power_of_two(*top, limit) } else { 1.0 });
    let source = Source::<T>::new(x, simd, &shift, &scale);
    let linear = Linear::new(map, &Vec::from_iter(0..outputs), &shift, &scale, false);
    let plan = Plan::new(&source, outputs, false);

    let mut out = zeros::<T>(n, outputs)?;
    let least = least_rows(map);
    let parts = split_evenly(n, least.max((n / 128).min(4 * least)), MOST_LANES);
    let tasks = parts.iter().cloned().zip(flat_mut(&mut out).chunks_mut(parts[0].len().max(1) * outputs));
    let finite = map_each(tasks.collect(), |(rows, out)| {
        host.watch.check()?;
        let mut block = Block::new(&source, plan, outputs);
        Ok(steps(rows, plan.rows).zip(out.chunks_mut(plan.rows * outputs)).all(|(rows, out)| {
            block.forward_all(&linear, Rows::run(rows.clone()));
            let z = (&*block.z, block.stride);
            transpose(simd, (outputs, rows.len()), z, (&mut *out, outputs), &mut block.panel.ahead);
            super::losses::all_finite(simd, out)
        }))
    });
    Ok(finite.into_iter().collect::<Result<Vec<bool>>>()?.into_iter().all(|finite| finite).then_some(out))
}
