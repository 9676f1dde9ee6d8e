//! The products of sparse rows with themselves. Each thread has rows of the result to itself.

use ndarray::Array2;
use rayon::prelude::*;

use crate::backend::cpu::kept::Kept;
use crate::real::{Real, flat_mut};
use crate::sparse::{Lines, Shifts, SparseView};

/// Adds Σ s·uuᵀ to the lower triangle of `matrix`, and Σ s·u to `sums`.
pub fn add_squares<T: Real>(
    (x, shifts): (SparseView<'_>, &Shifts),
    kept: &Kept,
    matrix: &mut Array2<f64>,
    sums: &mut [f64],
) {
    let (span, width) = (kept.rows().span(), sums.len());
    let mut weights = vec![0.0; span.len()];
    kept.weights
        .iter()
        .enumerate()
        .for_each(|(i, &weight)| weights[kept.rows().get(i) - span.start] = weight);
    let (columns, by_column): (_, Lines<'_, T>) = x.rows(span.clone()).lines(shifts).transposed(width);
    // Turning them back sorts each row, so that a product can stop at the diagonal.
    let (rows, sorted): (_, Lines<'_, T>) = by_column.transposed(span.len());
    let mut lines = vec![0; span.len()];
    rows.iter().enumerate().for_each(|(line, &row)| lines[row as usize] = line);
    let tasks = flat_mut(matrix).par_chunks_mut(width).zip(sums).enumerate();
    tasks.with_min_len(1 + (width << 10) / by_column.values.len().max(1)).for_each(|(column, (out, sum))| {
        let Ok(own) = columns.binary_search(&(column as u32)) else { return };
        for (row, value) in by_column.line(own).filter(|entry| weights[entry.0] > 0.0) {
            let factor = weights[row] * value;
            *sum += factor;
            for (other, value) in sorted.line(lines[row]).take_while(|entry| entry.0 <= own) {
                out[columns[other] as usize] += factor * value;
            }
        }
    });
}
