//! Orthogonal rows: a singular value decomposition that keeps small values accurate, and orthonormal bases.
//!
//! [`orthogonalise`] is a block form of one-sided Jacobi. It only ever multiplies from the left by a matrix that is
//! orthogonal to rounding level, so each column suffers an error relative to its own norm, and singular values are as
//! accurate as the column-scaled matrix allows (Demmel and Veselić, "Jacobi's method is more accurate than QR", 1992).

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};

use crate::backend::rows::uniform;
use crate::error::Result;
use crate::solver::dense::{add_gram, add_product, product, symmetric_eigen};

/// One eigendecomposition settles the squared norms down to this share of the largest, orthogonal to ε / `LEVEL`.
const LEVEL: f64 = 1e-4;

pub(super) fn squared_norms(rows: ArrayView2<'_, f64>) -> Vec<f64> {
    rows.rows().into_iter().map(|row| row.dot(&row)).collect()
}

pub(super) fn divide_rows(rows: &mut Array2<f64>, divisors: impl IntoIterator<Item = f64>) {
    for (mut row, divisor) in rows.rows_mut().into_iter().zip(divisors) {
        row *= if divisor > 0.0 { divisor.recip() } else { 0.0 };
    }
}

/// Rows of seeded noise. Different `seed`s give different rows.
pub(super) fn random_rows(rows: usize, columns: usize, seed: usize) -> Array2<f64> {
    Array2::from_shape_fn((rows, columns), |(i, j)| {
        uniform(((seed as u64) << 44) + (i * columns + j) as u64) - 0.5
    })
}

/// Removes from `rows` their parts along the orthogonal rows of `basis`, which have these squared norms.
fn project_once(rows: ArrayViewMut2<'_, f64>, basis: ArrayView2<'_, f64>, squares: Option<&[f64]>) {
    let mut parts = product(rows.view(), basis.t());
    if let Some(squares) = squares {
        parts /= &ndarray::aview1(squares);
    }
    add_product(rows, -1.0, parts.view(), basis);
}

/// The same, repeated until rounding has left nothing there. `None` stands for unit rows.
pub(super) fn project_out(
    mut rows: ArrayViewMut2<'_, f64>,
    basis: ArrayView2<'_, f64>,
    squares: Option<&[f64]>,
) {
    if basis.nrows() == 0 {
        return;
    }
    let mut before = squared_norms(rows.view());
    // Each round gains about 16 digits, so these span the range of `f64` squares.
    for _ in 0..20 {
        project_once(rows.view_mut(), basis, squares);
        let after = squared_norms(rows.view());
        if after.iter().zip(&before).all(|(after, before)| 16.0 * after >= *before) {
            return;
        }
        before = after;
    }
}

/// Follows [`project_out`] where the variance along `basis` is up to `ratio` times that along `rows`.
///
/// A part of ε along the basis would then show in the rows' scores. When the ratio comes from the scales of the
/// columns, further rounds keep shrinking that part, as it sits in entries that are tiny themselves.
pub(super) fn deepen(
    mut rows: ArrayViewMut2<'_, f64>,
    basis: ArrayView2<'_, f64>,
    squares: Option<&[f64]>,
    ratio: f64,
) {
    let rounds = ((ratio.min(f64::MAX).log10() - 6.0) / 20.0).ceil() as usize;
    (0..rounds).for_each(|_| project_once(rows.view_mut(), basis, squares));
}

/// Rotates `rows` among themselves until they are orthogonal. Returns those with a squared norm above `floor`,
/// longest first, and those squared norms: the squared singular values.
pub(crate) fn orthogonalise(mut rows: Array2<f64>, floor: f64) -> Result<(Vec<f64>, Array2<f64>)> {
    let mut squares: Vec<f64> = Vec::new();
    while squares.len() < rows.nrows() {
        let (done, mut rest) = rows.view_mut().split_at(Axis(0), squares.len());
        if let Some(longest) = squares.first() {
            project_out(rest.view_mut(), done.view(), Some(&squares));
            let next = squared_norms(rest.view()).into_iter().fold(f64::MIN_POSITIVE, f64::max);
            deepen(rest.view_mut(), done.view(), Some(&squares), longest / next);
        }
        let mut gram = Array2::zeros((rest.nrows(), rest.nrows()));
        add_gram(gram.view_mut(), rest.view());
        if gram.diag().sum() <= floor.max(f64::MIN_POSITIVE) {
            break;
        }
        let (values, rotation) = symmetric_eigen(gram.view())?;
        let settled = values.iter().take_while(|&&value| value > floor.max(LEVEL * values[0])).count();
        if settled == 0 {
            break;
        }
        let rotated = product(rotation.view(), rest.view());
        squares.extend(squared_norms(rotated.slice(s![..settled, ..])));
        if done.nrows() == 0 { rows = rotated } else { rest.assign(&rotated) }
    }
    rows.slice_collapse(s![..squares.len(), ..]);
    Ok(sorted(squares, rows))
}

/// Orders values from the largest down, and rows with them.
pub(super) fn sorted(values: Vec<f64>, rows: Array2<f64>) -> (Vec<f64>, Array2<f64>) {
    if values.is_sorted_by(|a, b| a >= b) {
        return (values, rows);
    }
    let mut order: Vec<usize> = (0..values.len()).collect();
    order.sort_by(|&a, &b| values[b].total_cmp(&values[a]));
    (order.iter().map(|&i| values[i]).collect(), rows.select(Axis(0), &order))
}

/// An orthonormal basis for what `rows` add to the orthonormal `bases`, which they must be orthogonal to already.
pub(super) fn orthonormal(mut rows: Array2<f64>, bases: &[ArrayView2<'_, f64>]) -> Result<Array2<f64>> {
    let norms = squared_norms(rows.view());
    divide_rows(&mut rows, norms.into_iter().map(f64::sqrt));
    loop {
        let squares;
        (squares, rows) = orthogonalise(rows, 1e-28)?;
        divide_rows(&mut rows, squares.iter().map(|square| square.sqrt()));
        // Stretching a short row also stretches what rounding left of the basis in it.
        if squares.last().is_none_or(|&shortest| shortest > 1e-3) {
            return Ok(rows);
        }
        bases.iter().for_each(|basis| project_out(rows.view_mut(), basis.view(), None));
    }
}

/// Adds orthonormal rows until there are `count`, starting with the axes that no row has a part along.
pub(crate) fn complete(mut rows: Array2<f64>, count: usize) -> Result<Array2<f64>> {
    let (have, columns) = rows.dim();
    if have >= count {
        return Ok(rows);
    }
    let used = rows.fold_axis(Axis(0), false, |used, &v| *used || v != 0.0);
    let free: Vec<usize> = (0..columns).filter(|&j| !used[j]).take(count - have).collect();
    let mut extra = Array2::from_shape_fn((free.len(), columns), |(i, j)| f64::from(free[i] == j));
    for seed in 0.. {
        rows.append(Axis(0), extra.view()).expect("the rows have one length");
        if rows.nrows() >= count {
            break;
        }
        extra = random_rows(count - rows.nrows(), columns, seed);
        project_out(extra.view_mut(), rows.view(), None);
        extra = orthonormal(extra, &[rows.view()])?;
    }
    Ok(rows)
}
