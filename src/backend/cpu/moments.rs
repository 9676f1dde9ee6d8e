//! The moments pass: Σ s·u and Σ s·u² of each column, and the weight of the values that are present.

use std::ops::Range;

use fearless_simd::Simd;
use fearless_simd::prelude::*;

use super::job::{Job, SLAB};
use super::kept::Kept;
use super::panel::{Layout, Panel};
use super::vector::{Buffer, MOST_LANES, Vector, add_at, flush, get, splat};
use crate::backend::reply::add_to;
use crate::backend::{Moments, Weighting};
use crate::parts::{reduce_tree, steps};
use crate::real::Real;
use crate::simd::with_simd;

/// Lines of sums: values, squares, weight present and weight missing.
const SUMS: usize = 4;

impl<T: Real> Job<'_, T> {
    pub fn moments(&self, weightings: &[Weighting], skip_nan: bool) -> Vec<Moments> {
        let stride = self.source.columns().next_multiple_of(MOST_LANES);
        let parts = self.parts(0, weightings.len() * SUMS * stride * 8, 128);
        let sums =
            reduce_tree(&parts, &|rows| self.moment_sums(weightings, skip_nan, rows), &|a, b| add_to(a, &b));
        let finish = |sums: &[f64]| {
            let [values, squares, present, missing] =
                [0, 1, 2, 3].map(|line| &sums[line * stride..][..stride]);
            let weight = present
                .iter()
                .zip(missing)
                .map(|(&present, &missing)| if missing > 0.0 { present } else { sums[SUMS * stride] });
            self.frame.moments(&weight.collect::<Vec<_>>(), values, squares)
        };
        sums.chunks(SUMS * stride + 1).map(finish).collect()
    }

    /// For each weighting, the lines of sums and then the total weight.
    fn moment_sums(&self, weightings: &[Weighting], skip_nan: bool, rows: Range<usize>) -> Vec<f64> {
        let (p, (height, width)) = (self.source.columns(), self.source.light_block());
        let (stride, height) = (p.next_multiple_of(MOST_LANES), height.min(rows.len().max(1)));
        let (mut kept, mut panel) = (Kept::default(), Panel::new(&self.source, height, width));
        let (mut short, mut weights) = (Buffer::new(SUMS * stride), Vec::new());
        let layout = if self.source.prefers_columns() { Layout::Columns } else { Layout::Rows };
        let mut totals = vec![0.0; weightings.len() * (SUMS * stride + 1)];
        for slab in steps(rows, SLAB / 2) {
            for (weighting, totals) in weightings.iter().zip(totals.chunks_mut(SUMS * stride + 1)) {
                kept.select(&self.data, slab.clone(), weighting, 1.0 / self.frame.weight_unit);
                for at in steps(0..kept.len(), height) {
                    let rows = kept.rows().part(at.clone());
                    weights.clear();
                    weights.extend(kept.weights[at].iter().map(|&weight| T::of(weight)));
                    weights.resize(rows.len().next_multiple_of(MOST_LANES), T::default());
                    for columns in steps(0..p, width) {
                        panel.expect_after(rows, &columns);
                        panel.load(rows, columns.clone(), None, layout);
                        let (shape, sums) =
                            ((rows.len(), columns.len()), (&mut short[columns.start..], stride));
                        add_panel(&mut panel, (layout, skip_nan), shape, &weights, sums);
                    }
                }
                if kept.len() > 0 {
                    flush(&mut short, totals);
                    totals[SUMS * stride] += kept.total();
                }
            }
        }
        totals
    }
}

/// The weights end in zeros.
#[inline(never)]
fn add_panel<T: Real>(
    panel: &mut Panel<'_, '_, T>,
    kind: (Layout, bool),
    shape: (usize, usize),
    weights: &[T],
    sums: (&mut [T], usize),
) {
    with_simd!(panel.source.simd, simd => match kind {
        (Layout::Rows, false) => add_lines::<T, _, true, false>(simd, panel, shape, weights, sums),
        (Layout::Rows, true) => add_lines::<T, _, true, true>(simd, panel, shape, weights, sums),
        (_, false) => add_lines::<T, _, false, false>(simd, panel, shape, weights, sums),
        (_, true) => add_lines::<T, _, false, true>(simd, panel, shape, weights, sums),
    })
}

/// A vector holds some columns of one row if `BY_ROW`, else some rows of one column.
#[inline(always)]
fn add_lines<T: Real, S: Simd, const BY_ROW: bool, const SKIP_NAN: bool>(
    simd: S,
    panel: &mut Panel<'_, '_, T>,
    (height, width): (usize, usize),
    weights: &[T],
    (sums, stride): (&mut [T], usize),
) {
    let (zero, lanes) = (splat::<T, S>(simd, 0.0), Vector::<T, S>::LEN);
    let (values, (down, across), (rows_at_once, columns_at_once)) = if BY_ROW {
        (&*panel.by_row, (panel.row_stride, 1), (1, lanes))
    } else {
        (&*panel.by_column, (1, panel.column_stride), (lanes, 1))
    };
    let mut cursor = panel.ahead.pace(height.div_ceil(rows_at_once) * width.div_ceil(columns_at_once), 4);
    for j in (0..width).step_by(columns_at_once) {
        // Short chains, since the rounding errors of equal terms do not cancel.
        for start in (0..height).step_by(32 * rows_at_once) {
            let mut parts = [zero; SUMS];
            for i in (start..height.min(start + 32 * rows_at_once)).step_by(rows_at_once) {
                cursor.fetch();
                let weight =
                    if BY_ROW { Vector::<T, S>::splat(simd, weights[i]) } else { get(simd, weights, i) };
                let mut u = get(simd, values, i * down + j * across);
                if SKIP_NAN {
                    let absent = u.is_nan();
                    u = absent.select(zero, u);
                    parts[2] += absent.select(zero, weight);
                    parts[3] += absent.select(weight, zero);
                }
                let weighted = u * weight;
                (parts[0], parts[1]) = (parts[0] + weighted, weighted.mul_add(u, parts[1]));
            }
            for (line, part) in parts[..if SKIP_NAN { SUMS } else { 2 }].iter().enumerate() {
                if BY_ROW {
                    add_at(simd, sums, line * stride + j, *part);
                } else {
                    sums[line * stride + j] += part.reduce_sum();
                }
            }
        }
    }
    cursor.finish();
}
