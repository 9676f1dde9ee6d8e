//! The coordinates that kernels compute in, and the way back from them.
//!
//! Kernels see u = (x − shift)·scale. The shift is a median, so it is a stored value that outliers cannot move, and
//! products of u do not cancel. The scale is a power of two, so it is exact, and squares of u stay in range.
//! Sparse rows have a shift only in the columns that need one, and no scale.

use ndarray::{Array2, ArrayViewMut2, Axis};
use rayon::prelude::*;

use super::probes::{Line, describe_columns};
use super::reply::{Gradient, Moments, Scatter};
use super::rows::{RowData, uniform};
use crate::real::flat_mut;
use crate::sparse::Shifts;
use crate::vector::for_each_run;
use crate::view::View;

/// The median of this many rows lies within about a quarter of a deviation of the centre.
const PROBES: usize = 31;

#[derive(Clone, Debug)]
pub(crate) struct Frame {
    pub shift: Vec<f64>,
    pub scale: Vec<f64>,
    /// Kernels see weights divided by this power of two.
    pub weight_unit: f64,
}

/// The largest power of two not above a positive `value`, within 2^±`limit`.
pub(crate) fn power_of_two(value: f64, limit: i64) -> f64 {
    let exponent = ((value.to_bits() >> 52) as i64 - 1023).clamp(-limit, limit);
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// Rows spread over the matrix in proportion to their weight.
pub(crate) fn probe_rows(rows: usize, weights: Option<&[f64]>) -> Vec<usize> {
    let position = |i: usize| (i as f64 + uniform(i as u64)) / PROBES as f64;
    let Some(weights) = weights else {
        let spread = (0..PROBES).map(|i| (position(i) * rows as f64) as usize);
        return if rows <= PROBES { (0..rows).collect() } else { spread.collect() };
    };
    let step = 4096;
    let sums: Vec<f64> = weights.par_chunks(step).with_min_len(16).map(|part| part.iter().sum()).collect();
    let total: f64 = sums.iter().sum();
    let locate = |parts: &[f64], left: &mut f64| {
        parts.iter().position(|&part| {
            let found = *left < part;
            *left -= if found { 0.0 } else { part };
            found
        })
    };
    let find = |i: usize| {
        let mut left = position(i) * total;
        let start = locate(&sums, &mut left)? * step;
        Some(start + locate(&weights[start..], &mut left)?)
    };
    (0..PROBES).filter_map(find).collect()
}

impl Frame {
    pub fn of(x: View<'_>, data: &RowData<'_>) -> Self {
        let ((rows, columns), limit) = (x.dim(), x.precision().pick(120, 500));
        let probes = probe_rows(rows, data.weights);
        if let View::Sparse(x) = x {
            let mut shift = vec![0.0; columns];
            Shifts::medians(x, &probes).into_iter().for_each(|(column, median)| shift[column] = median);
            return Self { shift, scale: vec![1.0; columns], weight_unit: 1.0 }.weighted_as(data, &probes);
        }
        let column = |first: usize, lines: &[Line], lane: usize| {
            let Some(last) = lines.iter().rposition(|line| line[lane].is_finite()) else {
                // Mostly missing: any stored value is nearer the centre than 0 is.
                let mut values = (0..rows).map(|row| x.get(row, (first + lane).min(columns - 1)));
                return (values.find(|v| v.is_finite()).unwrap_or(0.0), 1.0);
            };
            let at = |quarters: usize| lines[last * quarters / 4][lane];
            let spreads = [at(3) - at(1), at(2).abs(), at(4) - at(0)];
            (at(2), 1.0 / power_of_two(spreads.into_iter().find(|&s| s > 0.0).unwrap_or(1.0), limit))
        };
        let some = |first: usize, lines: &mut [Line]| std::array::from_fn(|lane| column(first, lines, lane));
        let (shift, scale) = describe_columns(x, &probes, &some).into_iter().unzip();
        Self { shift, scale, weight_unit: 1.0 }.weighted_as(data, &probes)
    }

    /// The same frame, with a unit of weight that suits these rows.
    pub fn weighted_as(self, data: &RowData<'_>, probes: &[usize]) -> Self {
        let typical = probes.iter().map(|&row| data.weight(row)).fold(0.0, f64::max);
        Self { weight_unit: if typical > 0.0 { power_of_two(typical, 1000) } else { 1.0 }, ..self }
    }

    /// From Σ s, Σ s·u and Σ s·u² of each column.
    pub fn moments(&self, weight: &[f64], sums: &[f64], squares: &[f64]) -> Moments {
        let mut out = Moments::empty(self.shift.len());
        for j in (0..self.shift.len()).filter(|&j| weight[j] > 0.0) {
            let mean = sums[j] / weight[j];
            let centred = squares[j] - mean * sums[j];
            out.weight[j] = weight[j] * self.weight_unit;
            out.mean[j] = self.shift[j] + mean / self.scale[j];
            out.squares[j] = not_negative(centred) / self.scale[j] / self.scale[j] * self.weight_unit;
        }
        out
    }

    /// From Σ s, Σ s·u and the lower triangle of Σ s·uuᵀ.
    pub fn scatter(&self, weight: f64, sums: &[f64], mut matrix: Array2<f64>) -> Scatter {
        let p = self.shift.len();
        let mean: Vec<f64> =
            sums[..p].iter().map(|sum| if weight > 0.0 { sum / weight } else { 0.0 }).collect();
        let unscale: Vec<f64> = self.scale.iter().map(|scale| 1.0 / scale).collect();
        let flat = flat_mut(&mut matrix);
        flat.par_chunks_mut(p).enumerate().with_min_len(256).for_each(|(i, row)| {
            let factor = unscale[i] * self.weight_unit;
            for j in 0..=i {
                row[j] = (row[j] - sums[i] * mean[j]) * unscale[j] * factor;
            }
            row[i] = not_negative(row[i]);
        });
        mirror(matrix.view_mut());
        let mean = (0..p).map(|j| self.shift[j] + mean[j] * unscale[j]).collect();
        Scatter { weight: weight * self.weight_unit, mean, matrix }
    }

    /// From sums of residual × (x − shift) to those about `origin`.
    pub fn gradient(&self, mut sums: Gradient, origin: &[f64]) -> Gradient {
        for_each_run(flat_mut(&mut sums.coef), origin.len(), |output, row| {
            for ((v, shift), origin) in row.iter_mut().zip(&self.shift).zip(origin) {
                *v = (*v + sums.bias[output] * (shift - origin)) * self.weight_unit;
            }
        });
        sums.loss.iter_mut().chain(&mut sums.bias).for_each(|v| *v *= self.weight_unit);
        sums
    }
}

/// Copies the lower triangle of a square matrix to the upper.
fn mirror(mut matrix: ArrayViewMut2<'_, f64>) {
    let p = matrix.nrows();
    if p <= 128 {
        return (0..p).for_each(|i| (0..i).for_each(|j| matrix[[j, i]] = matrix[[i, j]]));
    }
    let (top, bottom) = matrix.split_at(Axis(0), p / 2);
    let ((first, mut upper), (lower, second)) =
        (top.split_at(Axis(1), p / 2), bottom.split_at(Axis(1), p / 2));
    // Bands of a few cache lines, so that both sides are read and written by whole lines.
    let bands: Vec<_> =
        upper.axis_chunks_iter_mut(Axis(0), 16).zip(lower.axis_chunks_iter(Axis(1), 16)).collect();
    bands.into_par_iter().with_min_len(8).for_each(|(mut to, from)| {
        for (mut to, from) in to.axis_chunks_iter_mut(Axis(1), 64).zip(from.axis_chunks_iter(Axis(0), 64)) {
            to.assign(&from.t());
        }
    });
    rayon::join(|| mirror(first), || mirror(second));
}

/// Clears a rounding error below zero, but keeps NaN, which `max` would hide.
fn not_negative(value: f64) -> f64 {
    if value < 0.0 && value.is_finite() { 0.0 } else { value }
}
