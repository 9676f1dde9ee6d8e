//! Dense linear algebra. This is the only file that touches faer.
//!
//! faer's bits depend on its degree of parallelism, so the degree here depends on the shape alone.

use std::cell::Cell;
use std::sync::Mutex;

use faer::diag::DiagMut;
use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::linalg::cholesky::llt;
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::matmul::matmul;
use faer::linalg::qr::no_pivoting::factor as qr;
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::{Accum, MatMut, MatRef, Par};
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, aview_mut1, s};
use rayon::prelude::*;

use crate::error::{Error, Result};
use crate::parts::steps;
use crate::real::expect_room;
use crate::watch::Watch;

/// Multiply-adds below which a product is not worth another thread.
const SERIAL_PRODUCT: usize = 1 << 22;

/// From this order on, an eigendecomposition takes long enough for a user to cancel it.
const LONG_EIGEN: usize = 1024;

fn as_faer<'a, T>(a: ArrayView2<'a, T>) -> MatRef<'a, T> {
    // SAFETY: the pointer, shape and strides are those of a view that lives for 'a.
    unsafe { MatRef::from_raw_parts(a.as_ptr(), a.nrows(), a.ncols(), a.strides()[0], a.strides()[1]) }
}

fn as_faer_mut<'a, T>(mut a: ArrayViewMut2<'a, T>) -> MatMut<'a, T> {
    let ((rows, columns), strides) = (a.dim(), (a.strides()[0], a.strides()[1]));
    // SAFETY: as above, and the view, which is consumed, was the only access to its elements.
    unsafe { MatMut::from_raw_parts_mut(a.as_mut_ptr(), rows, columns, strides.0, strides.1) }
}

/// The parallelism for factoring a matrix of this order.
fn parallelism(order: usize) -> Par {
    if order < 384 { Par::Seq } else { Par::rayon((order / 128).next_power_of_two().min(64)) }
}

fn with_stack<R>(size: StackReq, work: impl FnOnce(&mut MemStack) -> R) -> Result<R> {
    let mut buffer = MemBuffer::try_new(size).map_err(|_| Error::OutOfMemory { bytes: size.size_bytes() })?;
    Ok(work(MemStack::new(&mut buffer)))
}

/// Has each thread of this pool take its buffer for products now, as faer aborts if it later finds no room.
pub(crate) fn reserve_buffers() -> Result<()> {
    /// Twice the usual last-level cache.
    const BUFFER: f64 = 64e6;
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    thread_local!(static RESERVED: Cell<bool> = const { Cell::new(false) });
    if RESERVED.get() || rayon::current_thread_index().is_none() {
        return Ok(());
    }
    let reserve = |_: rayon::BroadcastContext<'_>| {
        let (_turn, a) = (ONE_AT_A_TIME.lock(), Array2::zeros((64, 64)));
        expect_room(BUFFER).map(|()| _ = product(a.view(), a.view()))
    };
    rayon::broadcast(reserve).into_iter().collect::<Result<()>>()?;
    rayon::broadcast(|_| RESERVED.set(true));
    Ok(())
}

/// A square of zeros, in huge pages if it is large.
pub(crate) fn square(order: usize) -> Array2<f64> {
    crate::real::zeros(order, order).unwrap_or_else(|_| Array2::zeros((order, order)))
}

/// The matrix product a·b, row-major.
pub(crate) fn product(a: ArrayView2<'_, f64>, b: ArrayView2<'_, f64>) -> Array2<f64> {
    let mut out = Array2::zeros((a.nrows(), b.ncols()));
    add_product(out.view_mut(), 1.0, a, b);
    out
}

/// a·b in `f32` on the calling thread, row-major, for work that only steers.
pub(crate) fn rough_product(a: ArrayView2<'_, f32>, b: ArrayView2<'_, f32>) -> Array2<f32> {
    let mut out = Array2::zeros((a.nrows(), b.ncols()));
    let (transposed, a, b) = (as_faer_mut(out.view_mut().reversed_axes()), as_faer(a), as_faer(b));
    matmul(transposed, Accum::Replace, b.transpose(), a.transpose(), 1.0, Par::Seq);
    out
}

/// Adds `factor`·a·b to `out`.
pub(crate) fn add_product(
    out: ArrayViewMut2<'_, f64>,
    factor: f64,
    a: ArrayView2<'_, f64>,
    b: ArrayView2<'_, f64>,
) {
    // Large products are cut into at most about 128 pieces, each large enough to repay its packing.
    // A product with one vector is bound by memory, and so worth sharing sooner.
    let least = if out.nrows().min(out.ncols()) == 1 { SERIAL_PRODUCT / 32 } else { SERIAL_PRODUCT };
    let piece = (out.len().saturating_mul(a.ncols()) / 128).max(least);
    add_pieces(out, factor, a, b, piece);
}

fn add_pieces(
    mut out: ArrayViewMut2<'_, f64>,
    factor: f64,
    a: ArrayView2<'_, f64>,
    b: ArrayView2<'_, f64>,
    piece: usize,
) {
    let ((m, n), k) = (out.dim(), a.ncols());
    let half = |len: usize| (len / 2).next_multiple_of(8);
    let add = |out: ArrayViewMut2<'_, f64>, a: ArrayView2<'_, f64>, b: ArrayView2<'_, f64>| {
        add_pieces(out, factor, a, b, piece)
    };
    if out.len().saturating_mul(k) <= piece {
        // faer is fastest on a column-major result, which the transpose of ours is.
        matmul(
            as_faer_mut(out.reversed_axes()),
            Accum::Add,
            as_faer(b.t()),
            as_faer(a.t()),
            factor,
            Par::Seq,
        );
    } else if k > 4 * m.max(n) {
        let (a, b) = (a.split_at(Axis(1), half(k)), b.split_at(Axis(0), half(k)));
        let mut second = Array2::zeros((m, n));
        rayon::join(|| add(out.view_mut(), a.0, b.0), || add(second.view_mut(), a.1, b.1));
        out += &second;
    } else if m > n {
        let (out, a) = (out.split_at(Axis(0), half(m)), a.split_at(Axis(0), half(m)));
        rayon::join(|| add(out.0, a.0, b), || add(out.1, a.1, b));
    } else {
        let (out, b) = (out.split_at(Axis(1), half(n)), b.split_at(Axis(1), half(n)));
        rayon::join(|| add(out.0, a, b.0), || add(out.1, a, b.1));
    }
}

/// Adds a·aᵀ to the lower triangle of `out`. What the upper triangle holds afterwards is not defined.
pub(crate) fn add_gram(out: ArrayViewMut2<'_, f64>, a: ArrayView2<'_, f64>) {
    if a.nrows() <= 96 {
        return add_product(out, 1.0, a, a.t());
    }
    let half = (a.nrows() / 2).next_multiple_of(8);
    let (a, (top, bottom)) = (a.split_at(Axis(0), half), out.split_at(Axis(0), half));
    let (first, (cross, second)) = (top.split_at(Axis(1), half).0, bottom.split_at(Axis(1), half));
    rayon::join(
        || add_product(cross, 1.0, a.1, a.0.t()),
        || rayon::join(|| add_gram(first, a.0), || add_gram(second, a.1)),
    );
}

/// Copies the lower triangle of a square matrix to the upper.
pub(crate) fn mirror(mut a: ArrayViewMut2<'_, f64>) {
    for band in steps(0..a.nrows(), 16) {
        for j in 0..band.end {
            (band.start.max(j + 1)..band.end).for_each(|i| a[[j, i]] = a[[i, j]]);
        }
    }
}

/// The eigenvalues of a symmetric matrix, falling, and its unit eigenvectors as rows. Reads the lower triangle.
pub(crate) fn symmetric_eigen(a: ArrayView2<'_, f64>) -> Result<(Vec<f64>, Array2<f64>)> {
    let n = a.nrows();
    let failed = || Error::NotConverged("a symmetric eigendecomposition failed".into());
    if !a.iter().all(|v| v.is_finite()) {
        return Err(failed());
    }
    // Negated, so that faer's rising order is our falling one, and scaled, so that no square overflows.
    let unit = -a.fold(f64::MIN_POSITIVE, |largest, v| largest.max(v.abs())).log2().floor().exp2();
    let par = parallelism(n);
    let size = evd::self_adjoint_evd_scratch::<f64>(n, ComputeEigenvectors::Yes, par, Default::default());
    expect_room(8.0 * a.len() as f64)?;
    let scaled = a.mapv(|v| v / unit);
    let decompose = move || {
        reserve_buffers()?;
        expect_room(size.size_bytes() as f64 + 8.0 * scaled.len() as f64)?;
        let (mut values, mut vectors) = (vec![0.0; n], Array2::zeros((n, n)));
        with_stack(size, |stack| {
            let (s, u) =
                (DiagMut::from_slice_mut(&mut values), as_faer_mut(vectors.view_mut().reversed_axes()));
            evd::self_adjoint_evd(as_faer(scaled.view()), s, Some(u), par, stack, Default::default())
        })?
        .map_err(|_| failed())?;
        values.iter_mut().for_each(|value| *value *= unit);
        Ok((values, vectors))
    };
    if n < LONG_EIGEN { decompose() } else { Watch::current().beside(decompose) }
}

/// Replaces the column b by T⁻¹·b, where T is the lower or else the upper triangle of `matrix`.
fn substitute(matrix: ArrayView2<'_, f64>, lower: bool, b: ArrayViewMut2<'_, f64>) {
    if matrix.nrows() <= 512 {
        let solve = if lower { solve_lower_triangular_in_place } else { solve_upper_triangular_in_place };
        return solve(as_faer(matrix), as_faer_mut(b), Par::Seq);
    }
    let half = (matrix.nrows() / 2).next_multiple_of(8);
    let (top, bottom) = b.split_at(Axis(0), half);
    let (top, bottom) = ((0..half, top), (half..matrix.nrows(), bottom));
    let ((first, mut solved), (second, mut rest)) = if lower { (top, bottom) } else { (bottom, top) };
    substitute(matrix.slice(s![first.clone(), first.clone()]), lower, solved.view_mut());
    add_product(rest.view_mut(), -1.0, matrix.slice(s![second.clone(), first]), solved.view());
    substitute(matrix.slice(s![second.clone(), second]), lower, rest);
}

fn update(upper: ArrayViewMut2<'_, f64>, mut rows: Array2<f64>) {
    let mut ones = vec![1.0; rows.nrows()];
    let (lower, columns) = (as_faer_mut(upper.reversed_axes()), as_faer_mut(rows.view_mut().reversed_axes()));
    // Adding squares only raises the pivots, and what is not finite shows in the solves.
    _ = llt::update::rank_r_update_clobber(lower, columns, DiagMut::from_slice_mut(&mut ones));
}

/// The factorisation A = L·Lᵀ of a symmetric positive definite matrix.
#[derive(Clone, Debug)]
pub(crate) struct Cholesky {
    /// Lᵀ on and above the diagonal, so that L is column-major.
    upper: Array2<f64>,
}

impl Cholesky {
    /// `None` unless `a`, of which both triangles must be filled, is positive definite and finite.
    pub fn new(a: ArrayView2<'_, f64>) -> Option<Self> {
        let (order, mut upper, par) = (a.nrows(), square(a.nrows()), parallelism(a.nrows()));
        let rows = crate::real::flat_mut(&mut upper).par_chunks_mut(order.max(1)).enumerate();
        rows.with_min_len(1 + (1 << 16) / order.max(1))
            .for_each(|(i, row)| aview_mut1(&mut row[i..]).assign(&a.slice(s![i, i..])));
        let size = llt::factor::cholesky_in_place_scratch::<f64>(a.nrows(), par, Default::default());
        let lower = as_faer_mut(upper.view_mut().reversed_axes());
        let factor = |stack: &mut MemStack| {
            llt::factor::cholesky_in_place(lower, Default::default(), par, stack, Default::default())
        };
        factor(MemStack::new(&mut MemBuffer::new(size))).ok()?;
        upper.diag().iter().all(|&v| v > 0.0 && v.is_finite()).then_some(Self { upper })
    }

    /// The factor of aᵀa by a QR decomposition, which resolves twice the digits that the product would keep.
    pub fn of_rows(a: ArrayView2<'_, f64>) -> Option<Self> {
        let mut upper = a.to_owned();
        let (order, par) = (a.ncols(), parallelism(a.ncols()));
        let block = qr::recommended_block_size::<f64>(a.nrows(), order);
        let size = qr::qr_in_place_scratch::<f64>(a.nrows(), order, block, par, Default::default());
        let (matrix, mut reflections) = (as_faer_mut(upper.view_mut()), faer::Mat::zeros(block, order));
        with_stack(size, |stack| {
            qr::qr_in_place(matrix, reflections.as_mut(), par, stack, Default::default())
        })
        .ok()?;
        let upper = Array2::from_shape_fn((order, order), |(i, j)| {
            if j < i { 0.0 } else { upper[[i, j]] * upper[[i, i]].signum() }
        });
        upper.diag().iter().all(|&v| v > 0.0 && v.is_finite()).then_some(Self { upper })
    }

    /// Adds the outer product of each row to A, without the rounding of the sum.
    pub fn add_rows(&mut self, rows: Array2<f64>) {
        update(self.upper.view_mut(), rows);
    }

    /// Replaces b by A⁻¹·b.
    pub fn solve(&self, b: &mut [f64]) {
        substitute(self.upper.t(), true, aview_mut1(b).insert_axis(Axis(1)));
        self.solve_upper(b);
    }

    /// Replaces b by L⁻ᵀ·b.
    pub fn solve_upper(&self, b: &mut [f64]) {
        substitute(self.upper.view(), false, aview_mut1(b).insert_axis(Axis(1)));
    }

    /// Gives A the identity's rows and columns at `indices`, so that a solve holds those variables still.
    pub fn hold(&mut self, indices: &[usize]) {
        let mut indices = indices.to_vec();
        indices.sort_unstable();
        // faer updates by four vectors in one sweep.
        for some in indices.chunks(4) {
            some.iter().for_each(|&i| self.upper.slice_mut(s![..=i, i]).fill(0.0));
            let mut rest = self.upper.slice_mut(s![some[0].., some[0]..]);
            let mut couplings = Array2::zeros((some.len(), rest.ncols()));
            for (mut coupling, i) in couplings.rows_mut().into_iter().zip(some.iter().map(|i| i - some[0])) {
                coupling.slice_mut(s![i..]).assign(&rest.slice(s![i, i..]));
                rest.slice_mut(s![i, i..]).fill(0.0);
                rest[[i, i]] = 1.0;
            }
            update(rest, couplings);
        }
    }

    /// L, with zeros above the diagonal.
    pub fn lower(&self) -> Array2<f64> {
        Array2::from_shape_fn(self.upper.dim(), |(i, j)| if j <= i { self.upper[[j, i]] } else { 0.0 })
    }

    /// A⁻¹, both triangles.
    pub fn inverse(&self) -> Array2<f64> {
        let n = self.upper.nrows();
        let (mut out, par) = (Array2::zeros((n, n)), parallelism(n));
        let mut buffer = MemBuffer::new(llt::inverse::inverse_scratch::<f64>(n, par));
        let lower = as_faer_mut(out.view_mut().reversed_axes());
        llt::inverse::inverse(lower, as_faer(self.upper.t()), par, MemStack::new(&mut buffer));
        mirror(out.view_mut().reversed_axes());
        out
    }

    /// The squared diagonal of L: what each column adds to the ones before it.
    pub fn pivots(&self) -> Vec<f64> {
        self.upper.diag().iter().map(|v| v * v).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Host;
    use crate::synthetic::Synthetic;

    fn assert_near(found: &Array2<f64>, expected: &Array2<f64>) {
        let limit = 1e-11 * expected.fold(0.0, |largest: f64, v| largest.max(v.abs()));
        assert!(found.dim() == expected.dim() && (found - expected).iter().all(|v| v.abs() <= limit));
    }

    fn definite(n: usize) -> Array2<f64> {
        let x = Synthetic::new(2 * n + 3, n).matrix::<f64>();
        product(x.t(), x.view())
    }

    #[test]
    fn products_of_any_shape_and_layout_match_ndarray() {
        for (m, k, n) in [(1, 1, 1), (3, 0, 2), (301, 170, 257), (9, 70_001, 13), (5, 7, 200_003)] {
            let (a, b) = (Synthetic::new(k, m).matrix::<f64>(), Synthetic::new(k, n).seed(1).matrix::<f64>());
            let b = b.slice(s![..;-1, ..]);
            assert_near(&product(a.t(), b), &a.t().dot(&b));
        }
    }

    #[test]
    fn factorisations_rebuild_their_matrix() {
        for n in [1, 2, 17, 130, 600] {
            let a = definite(n);
            let (values, vectors) = symmetric_eigen((&a * 1e200).view()).unwrap();
            assert!(values.is_sorted_by(|a, b| a >= b));
            let values = ndarray::Array1::from(values) * 1e-200;
            assert_near(&(&vectors.t() * &values).dot(&vectors), &a);

            let factor = Cholesky::new(a.view()).unwrap();
            assert_near(&factor.inverse().dot(&a), &Array2::eye(n));
            let mut first = a.row(0).to_vec();
            factor.solve(&mut first);
            assert!(first.iter().enumerate().all(|(i, v)| (v - f64::from(i == 0)).abs() < 1e-10));
            let log_determinant: f64 = factor.pivots().iter().map(|v| v.ln()).sum();
            assert!((log_determinant - values.ln().sum()).abs() < 1e-8);

            let (mut factor, mut a) = (factor, a);
            let (few, many): (Vec<usize>, Vec<usize>) = (0..n).rev().step_by(3).partition(|i| i % 7 == 2);
            for indices in [few, many] {
                factor.hold(&indices);
                for i in indices {
                    a.row_mut(i).fill(0.0);
                    a.column_mut(i).fill(0.0);
                    a[[i, i]] = 1.0;
                }
                assert_near(&factor.lower().dot(&factor.lower().t()), &a);
            }
        }
    }

    #[test]
    fn unusable_matrices_are_refused() {
        for corner in [-1.0, 0.25, f64::NAN, f64::INFINITY] {
            assert!(Cholesky::new(ndarray::array![[1.0, 0.5], [0.5, corner]].view()).is_none());
        }
        assert!(symmetric_eigen(ndarray::array![[f64::NAN]].view()).is_err());
        assert_eq!(symmetric_eigen(Array2::zeros((3, 3)).view()).unwrap().0, [0.0; 3]);
    }

    #[test]
    fn bits_depend_neither_on_threads_nor_on_concurrent_calls() {
        let a = definite(400);
        let factor = |_| (symmetric_eigen(a.view()).unwrap(), Cholesky::new(a.view()).unwrap().inverse());
        let on = |threads, calls| -> Vec<_> {
            Host { threads, ..Host::default() }
                .install(|| Ok((0..calls).into_par_iter().map(factor).collect()))
                .unwrap()
        };
        let alone = on(1, 1);
        assert!(on(3, 5).iter().all(|result| *result == alone[0]));
    }
}
