//! The moments of sparse columns, in `f64`: those of the stored values by West's update (1979), merged with the zeros.

use std::ops::Range;

use rayon::prelude::*;

use crate::backend::{Moments, RowData, Weighting};
use crate::parts::reduce_tree;
use crate::sparse::SparseView;

#[derive(Clone, Copy, Default)]
struct Column {
    /// The weight of the rows that store a value, and of those among them where it is present.
    stored: f64,
    present: f64,
    /// Values are taken less the first, so that an offset costs no digits.
    first: f64,
    mean: f64,
    squares: f64,
}

pub fn moments(
    x: SparseView<'_>,
    data: &RowData<'_>,
    weightings: &[Weighting],
    skip_nan: bool,
) -> Vec<Moments> {
    let width = x.dim().1;
    let of_rows = |weighting: &Weighting, rows: Range<usize>| {
        let (mut columns, mut total) = (vec![Column::default(); width], 0.0);
        for (row, weight) in rows.map(|row| (row, data.weighted(row, weighting))).filter(|row| row.1 > 0.0) {
            total += weight;
            for (j, value) in x.row(row) {
                let column = &mut columns[j];
                column.stored += weight;
                if !(skip_nan && value.is_nan()) {
                    column.first = if column.present == 0.0 { value } else { column.first };
                    let (step, before) = (value - column.first - column.mean, column.present);
                    column.present += weight;
                    let moved = step * (weight / column.present);
                    column.mean += moved;
                    column.squares += before * step * moved;
                }
            }
        }
        let each = |value: &dyn Fn(&Column) -> f64| columns.iter().map(value).collect();
        let mut all = Moments {
            weight: each(&|c| c.present),
            mean: each(&|c| c.first + c.mean),
            squares: each(&|c| c.squares),
        };
        // A full column has added the same weights in the same order, so it gets no zeros at all.
        all.merge(&Moments { weight: each(&|c| (total - c.stored).max(0.0)), ..Moments::empty(width) }, 1.0);
        all
    };
    // Each part pays for columns of its own.
    let parts = x.split(usize::MAX / 2, (16 * width).max(1 << 16));
    let of_all = |weighting| reduce_tree(&parts, &|rows| of_rows(weighting, rows), &|a, b| a.merge(&b, 1.0));
    weightings.par_iter().map(of_all).collect()
}
