//! The two element types, and matrices of either.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, Axis, s};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::parts::steps;

/// The arithmetic that a pass runs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Precision {
    /// `f32` products, with sums finished in `f64`.
    Single,
    /// `f64` throughout.
    Double,
}

impl Precision {
    /// The spacing of numbers just above 1.
    pub fn epsilon(self) -> f64 {
        self.pick(f32::EPSILON.into(), f64::EPSILON)
    }

    pub(crate) fn pick<T>(self, single: T, double: T) -> T {
        if self == Self::Single { single } else { double }
    }
}

/// `f32` or `f64`.
pub trait Real: fearless_simd::SimdFloatElement + bytemuck::Pod + Send + Sync {
    /// Which of the two this is.
    const PRECISION: Precision;
    /// The nearest value of this type.
    fn of(value: f64) -> Self;
    /// The same value as `f64`.
    fn f64(self) -> f64;
    /// Erases the element type of a view.
    fn view(x: ArrayView2<'_, Self>) -> View<'_>;
    /// Recovers a view, if it holds this type.
    fn typed(x: View<'_>) -> Option<ArrayView2<'_, Self>>;
    /// Erases the element type of a matrix.
    fn wrap(x: Array2<Self>) -> Values;
    /// Recovers a matrix, converting it if it holds the other type.
    fn unwrap(x: Values) -> Array2<Self>;
}

macro_rules! real {
    ($t:ty, $precision:ident, $same:ident, $other:ident) => {
        impl Real for $t {
            const PRECISION: Precision = Precision::$precision;
            #[inline(always)]
            fn of(value: f64) -> Self {
                value as $t
            }
            #[inline(always)]
            fn f64(self) -> f64 {
                self.into()
            }
            fn view(x: ArrayView2<'_, Self>) -> View<'_> {
                View::$same(x)
            }
            fn typed(x: View<'_>) -> Option<ArrayView2<'_, Self>> {
                if let View::$same(x) = x { Some(x) } else { None }
            }
            fn wrap(x: Array2<Self>) -> Values {
                Values::$same(x)
            }
            fn unwrap(x: Values) -> Array2<Self> {
                match x {
                    Values::$same(x) => x,
                    Values::$other(x) => x.mapv(|v| v as $t),
                }
            }
        }
    };
}
real!(f32, Single, F32, F64);
real!(f64, Double, F64, F32);

/// A borrowed matrix of either element type, in any layout.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum View<'a> {
    F32(ArrayView2<'a, f32>),
    F64(ArrayView2<'a, f64>),
}

/// An owned matrix of either element type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Values {
    F32(Array2<f32>),
    F64(Array2<f64>),
}

/// Evaluates one generic expression on whichever matrix a [`View`] holds.
macro_rules! either {
    ($view:expr, $x:ident => $body:expr) => {
        match $view {
            $crate::real::View::F32($x) => $body,
            $crate::real::View::F64($x) => $body,
        }
    };
}
pub(crate) use either;

impl<'a> View<'a> {
    /// Rows and columns.
    pub fn dim(&self) -> (usize, usize) {
        either!(self, x => x.dim())
    }

    /// The element type.
    pub fn precision(&self) -> Precision {
        if matches!(self, Self::F32(_)) { Precision::Single } else { Precision::Double }
    }

    /// A block of consecutive rows.
    pub fn rows(self, range: Range<usize>) -> View<'a> {
        either!(self, x => Real::view(x.slice_move(s![range, ..])))
    }

    /// The same matrix under a shorter lifetime; `ArrayView2` does not shorten by itself.
    pub fn reborrow(&self) -> View<'_> {
        either!(self, x => Real::view(x.view()))
    }

    pub(crate) fn get(&self, row: usize, column: usize) -> f64 {
        either!(self, x => x[[row, column]].f64())
    }

    pub(crate) fn is_finite(&self) -> bool {
        let blocks: Vec<_> = steps(0..self.dim().0, 1 + (1 << 18) / self.dim().1.max(1)).collect();
        let is_finite = |rows| either!(self.rows(rows), x => all_finite(x));
        blocks.into_par_iter().all(is_finite)
    }

    /// The first value that `is_bad`, in row order.
    pub(crate) fn find(&self, is_bad: impl Fn(f64) -> bool + Sync) -> Option<(usize, usize)> {
        let in_row = |row: usize| {
            either!(self, x => x.row(row).iter().position(|v| is_bad(v.f64()))).map(|column| (row, column))
        };
        // Brief calls run outside any pool, and must not start rayon's global one.
        match rayon::current_thread_index() {
            Some(_) => (0..self.dim().0).into_par_iter().with_min_len(1024).find_map_first(in_row),
            None => (0..self.dim().0).find_map(in_row),
        }
    }

    /// Explains a non-finite result: the first non-finite input, else the largest one.
    pub(crate) fn blame(&self, allow_nan: bool) -> Error {
        if let Some((row, column)) = self.find(|v| v.is_infinite() || (v.is_nan() && !allow_nan)) {
            return Error::NonFinite { row, column };
        }
        let largest = either!(self, x => x.fold_axis(Axis(0), 0.0, |m: &f64, v| m.max(v.f64().abs())));
        let column = (0..largest.len()).max_by(|&a, &b| largest[a].total_cmp(&largest[b])).unwrap_or(0);
        Error::Overflow { column }
    }

    /// A row-major copy of `count` rows, the `i`th being `row(i)`.
    pub(crate) fn gather<T: Real>(
        &self,
        count: usize,
        row: impl Fn(usize) -> usize + Sync,
    ) -> Result<Array2<T>> {
        let columns = self.dim().1;
        let mut out = zeros::<T>(count, columns)?;
        // A few rows at a time, so that a column-major source is read by cache line.
        let step = 16;
        let blocks = flat_mut(&mut out).par_chunks_mut(step * columns.max(1)).enumerate();
        blocks.with_min_len(1 + 4096 / columns.max(1)).for_each(|(block, out)| {
            for (i, out) in out.chunks_exact_mut(columns).enumerate() {
                either!(self, x => {
                    let line = x.row(row(block * step + i));
                    match line.as_slice() {
                        Some(line) => out.iter_mut().zip(line).for_each(|(o, v)| *o = T::of(v.f64())),
                        None => out.iter_mut().zip(line).for_each(|(o, v)| *o = T::of(v.f64())),
                    }
                });
            }
        });
        Ok(out)
    }

    /// [`View::gather`] into the given element type.
    pub(crate) fn gather_as(
        &self,
        precision: Precision,
        count: usize,
        row: impl Fn(usize) -> usize + Sync,
    ) -> Result<Values> {
        Ok(match precision {
            Precision::Single => Values::F32(self.gather(count, row)?),
            Precision::Double => Values::F64(self.gather(count, row)?),
        })
    }
}

impl Values {
    /// Borrows the matrix.
    pub fn view(&self) -> View<'_> {
        match self {
            Self::F32(x) => View::F32(x.view()),
            Self::F64(x) => View::F64(x.view()),
        }
    }

    /// Puts the rows of `other` below these.
    pub(crate) fn append(&mut self, other: Values) -> Result<()> {
        match self {
            Self::F32(x) => x.append(Axis(0), f32::unwrap(other).view()),
            Self::F64(x) => x.append(Axis(0), f64::unwrap(other).view()),
        }
        .map_err(|error| Error::Backend(format!("blocks of rows do not fit together: {error}")))
    }
}

/// Without a branch, so that it vectorises.
pub(crate) fn all_finite<T: Real, D: ndarray::Dimension>(values: ndarray::ArrayView<'_, T, D>) -> bool {
    values.fold(true, |all, value| all & value.f64().is_finite())
}

/// A row-major matrix of zeros, or an error where `Array2::zeros` would abort.
pub(crate) fn zeros<T: Real>(rows: usize, columns: usize) -> Result<Array2<T>> {
    let len = rows.saturating_mul(columns);
    let bytes = len.saturating_mul(size_of::<T>());
    expect_room(bytes as f64)?;
    let mut data =
        bytemuck::allocation::try_zeroed_vec::<T>(len).map_err(|()| Error::OutOfMemory { bytes })?;
    prefer_huge_pages(&mut data);
    Array2::from_shape_vec((rows, columns), data).map_err(|_| Error::OutOfMemory { bytes })
}

/// Whether any value is NaN or as large as `limit`. It reads in the order of memory.
pub(crate) fn any_beyond<T: Real>(x: ArrayView2<'_, T>, limit: f64) -> bool {
    // Magnitudes order as their bits do, so one that reaches the limit carries into the sign. That vectorises.
    macro_rules! carries {
        ($run:expr, $bits:ty, $limit:expr) => {{
            let (magnitude, run) = (<$bits>::MAX >> 1, bytemuck::cast_slice::<T, $bits>($run));
            let room = magnitude - $limit.to_bits() + 1;
            run.iter().fold(0, |any, bits| any | (bits & magnitude).wrapping_add(room)) > magnitude
        }};
    }
    let reaches = |run: &[T]| match T::PRECISION {
        Precision::Single => carries!(run, u32, limit as f32),
        Precision::Double => carries!(run, u64, limit),
    };
    let x = if x.strides()[0] == 1 { x.reversed_axes() } else { x };
    x.rows().into_iter().any(|run| run.as_slice().map_or_else(|| reaches(&run.to_vec()), reaches))
}

/// Fails unless this many more bytes can be allocated.
///
/// A failed allocation aborts the process, and most are made in libraries. So each step whose memory grows with the
/// input first asks here for what it will take at its peak.
pub(crate) fn expect_room(bytes: f64) -> Result<()> {
    /// Steps below this size are not worth the system call. The slack left by larger ones covers them.
    const SMALL: f64 = (1 << 20) as f64;
    const SLACK: f64 = (16 << 20) as f64;
    if bytes < SMALL {
        return Ok(());
    }
    let mut room = Vec::<u8>::new();
    let reserved = room.try_reserve_exact((bytes + SLACK) as usize);
    std::hint::black_box(&mut room);
    reserved.map_err(|_| Error::OutOfMemory { bytes: bytes as usize })
}

/// Faulting a large result in 4 KiB pages costs more than computing it.
pub(crate) fn prefer_huge_pages<T>(_data: &mut [T]) {
    #[cfg(target_os = "linux")]
    if size_of_val(_data) >= 4 << 20 {
        let start = _data.as_mut_ptr().cast::<u8>();
        let skip = start.align_offset(1 << 16);
        // SAFETY: the range lies inside the slice, and this advice changes no contents.
        unsafe { libc::madvise(start.add(skip).cast(), size_of_val(_data) - skip, libc::MADV_HUGEPAGE) };
    }
}

pub(crate) fn flat_mut<T>(x: &mut Array2<T>) -> &mut [T] {
    x.as_slice_mut().expect("matrices made here are row-major")
}
