//! Products of few, long rows on the host, in `f64`.
//!
//! The rows are read where they lie and widened a band of columns at a time, so X is never copied.

use std::ops::Range;

use ndarray::{Array1, Array2, ArrayView2, Axis, aview1, s};
use rayon::prelude::*;

use super::dense::{add_gram, add_product, mirror};
use crate::backend::{RowData, Weighting};
use crate::error::Result;
use crate::parts::{reduce_tree, split_evenly, steps};
use crate::real::{Number, expect_room, zeros};
use crate::view::{View, either};
use crate::watch::Watch;

/// Columns widened at a time.
const BAND: usize = 512;

/// The matrix F with the rows root·(x − centre)·factor.
pub(crate) struct WideRows<'a> {
    x: View<'a>,
    centre: &'a [f64],
    /// One for each of the leading columns that F has.
    factor: &'a [f64],
    /// The rows of X that it has.
    pub kept: Vec<usize>,
    pub roots: Array1<f64>,
    /// The x of one more row, whose root is 1.
    pub last: Option<&'a [f64]>,
}

impl<'a> WideRows<'a> {
    /// The rows that `weighting` keeps, with the roots of their weights.
    pub fn new(
        (x, data): (View<'a>, RowData<'_>),
        weighting: &Weighting,
        centre: &'a [f64],
        factor: &'a [f64],
    ) -> Self {
        let weight = |row: usize| data.weighted(row, weighting);
        let kept: Vec<usize> = (0..x.dim().0).filter(|&row| weight(row) > 0.0).collect();
        Self {
            x,
            centre,
            factor,
            roots: kept.iter().map(|&row| weight(row).sqrt()).collect(),
            kept,
            last: None,
        }
    }

    fn rows(&self) -> usize {
        self.kept.len() + usize::from(self.last.is_some())
    }

    /// Some columns of F, in the layout of X.
    pub fn band(&self, columns: Range<usize>) -> Array2<f64> {
        let (centre, factor) = (&self.centre[columns.clone()], &self.factor[columns.clone()]);
        let (last, rows) = (self.last.map(|last| &last[columns.clone()]), self.kept.iter().zip(&self.roots));
        let mut band = Vec::with_capacity(self.rows() * columns.len());
        let shaped = |shape, band| Array2::from_shape_vec(shape, band).expect("each line is whole");
        either!(self.x, x => {
            let x = x.slice(s![.., columns.clone()]);
            if x.strides()[0] == 1 {
                for (j, column) in x.columns().into_iter().enumerate() {
                    band.extend(rows.clone().map(|(&row, root)| (column[row].f64() - centre[j]) * factor[j] * root));
                    band.extend(last.map(|last| (last[j] - centre[j]) * factor[j]));
                }
                return shaped((columns.len(), self.rows()), band).reversed_axes();
            }
            for (&row, root) in rows {
                let line = x.row(row);
                let line = line.as_standard_layout();
                let values = line.as_slice().unwrap_or_default().iter().zip(centre).zip(factor);
                band.extend(values.map(|((value, centre), factor)| (value.f64() - centre) * factor * root));
            }
        }, x => for (&row, root) in rows {
            let start = band.len();
            band.extend(centre.iter().zip(factor).map(|(centre, factor)| -centre * factor * root));
            for (j, value) in x.row(row).filter(|entry| columns.contains(&entry.0)) {
                let j = j - columns.start;
                band[start + j] = (value - centre[j]) * factor[j] * root;
            }
        });
        band.extend(last.into_iter().flat_map(|last| (&aview1(last) - &aview1(centre)) * aview1(factor)));
        shaped((self.rows(), columns.len()), band)
    }

    /// FFᵀ.
    pub fn gram(&self, watch: &Watch) -> Result<Array2<f64>> {
        let n = self.rows();
        let sum = |columns: Range<usize>| {
            let mut gram = Array2::zeros((n, n));
            for columns in steps(columns, BAND).take_while(|_| watch.check().is_ok()) {
                add_gram(gram.view_mut(), self.band(columns).view());
            }
            gram
        };
        // Even with every part in progress at once, their sums are a quarter of X.
        let parts = split_evenly(self.factor.len(), (8 * n).max(2 * BAND), BAND);
        let in_progress = parts.len().min(2 * rayon::current_num_threads());
        expect_room(8.0 * (in_progress + 2) as f64 * (n * (n + BAND)) as f64)?;
        let mut gram = reduce_tree(&parts, &sum, &|all, next| *all += &next);
        mirror(gram.view_mut());
        watch.outcome().map(|()| gram)
    }

    /// `left`·F.
    pub fn combined(&self, left: ArrayView2<'_, f64>, watch: &Watch) -> Result<Array2<f64>> {
        let mut out = zeros(left.nrows(), self.factor.len())?;
        let bands: Vec<_> =
            out.axis_chunks_iter_mut(Axis(1), BAND).zip(steps(0..self.factor.len(), BAND)).collect();
        bands.into_par_iter().try_for_each(|(out, band)| {
            watch.check().map(|()| add_product(out, 1.0, left, self.band(band).view()))
        })?;
        Ok(out)
    }
}
