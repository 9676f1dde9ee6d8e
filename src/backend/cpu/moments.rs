//! The moments pass: Σ s·u and Σ s·u² of each column, and the weight of the values that are present.

use std::ops::Range;

use fearless_simd::Simd;
use fearless_simd::prelude::*;

use super::job::{Job, SLAB};
use super::kept::Kept;
use super::level::with_simd;
use super::panel::{Layout, Panel};
use super::vector::{Buffer, MOST_LANES, Vector, add_at, flush, get, splat};
use crate::backend::reply::add_to;
use crate::backend::tree::{reduce_tree, steps};
use crate::backend::{Moments, Weighting};
use crate::real::Real;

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
        let mut totals = vec![0.0; weightings.len() * (SUMS * stride + 1)];
        for slab in steps(rows, SLAB / 2) {
            for (weighting, totals) in weightings.iter().zip(totals.chunks_mut(SUMS * stride + 1)) {
                kept.weigh(&self.data, slab.clone(), weighting, 1.0 / self.frame.weight_unit);
                kept.compact();
                for at in steps(0..kept.len(), height) {
                    let rows = kept.rows().part(at.clone());
                    weights.clear();
                    weights.extend(kept.weights[at].iter().map(|&weight| T::of(weight)));
                    panel.begin(rows);
                    for columns in steps(0..p, width) {
                        panel.load(rows, columns.clone(), None, Layout::Rows);
                        add_panel(
                            &mut panel,
                            columns.len(),
                            &weights,
                            skip_nan,
                            (&mut short[columns.start..], stride),
                        );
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

#[inline(never)]
fn add_panel<T: Real>(
    panel: &mut Panel<'_, '_, T>,
    width: usize,
    weights: &[T],
    skip_nan: bool,
    sums: (&mut [T], usize),
) {
    with_simd!(panel.source.simd, simd => if skip_nan {
        add_columns::<T, _, true>(simd, panel, width, weights, sums)
    } else {
        add_columns::<T, _, false>(simd, panel, width, weights, sums)
    })
}

#[inline(always)]
fn add_columns<T: Real, S: Simd, const SKIP_NAN: bool>(
    simd: S,
    panel: &mut Panel<'_, '_, T>,
    width: usize,
    weights: &[T],
    (sums, stride): (&mut [T], usize),
) {
    let (zero, by_row) = (splat::<T, S>(simd, 0.0), &*panel.by_row);
    for j in (0..width).step_by(Vector::<T, S>::LEN) {
        // Short chains, since rounding errors of equal terms do not cancel.
        for (run, weights) in weights.chunks(32).enumerate() {
            let mut cursor = panel.ahead.pace(weights.len(), 4);
            let [mut values, mut squares, mut present, mut missing] = [zero; SUMS];
            for (i, &weight) in weights.iter().enumerate() {
                cursor.fetch();
                let mut u = get(simd, by_row, (run * 32 + i) * panel.row_stride + j);
                if SKIP_NAN {
                    let absent = u.is_nan();
                    u = absent.select(zero, u);
                    (present, missing) =
                        (absent.select(present, present + weight), absent.select(missing + weight, missing));
                }
                let weighted = u * weight;
                (values, squares) = (values + weighted, weighted.mul_add(u, squares));
            }
            add_at(simd, sums, j, values);
            add_at(simd, sums, stride + j, squares);
            if SKIP_NAN {
                add_at(simd, sums, 2 * stride + j, present);
                add_at(simd, sums, 3 * stride + j, missing);
            }
        }
    }
}
