//! Matrices whose type and kind of storage are known only at run time.

use std::ops::Range;

use half::{bf16, f16};
use ndarray::{Array2, ArrayView2, Axis, s};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::backend::{Passes, RowData};
use crate::data::BlockVisitor;
use crate::device::{Device, Work};
use crate::error::{Error, Result};
use crate::parts::steps;
use crate::real::{Number, Precision, Real, all_finite, flat_mut, zeros};
use crate::sparse::{SparseValues, SparseView};

/// A borrowed matrix: dense in any layout, or compressed rows.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum View<'a> {
    F32(ArrayView2<'a, f32>),
    F64(ArrayView2<'a, f64>),
    F16(ArrayView2<'a, f16>),
    Bf16(ArrayView2<'a, bf16>),
    U8(ArrayView2<'a, u8>),
    I8(ArrayView2<'a, i8>),
    Sparse(SparseView<'a>),
}

/// An owned matrix. Only a sample of sparse rows is sparse.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Values {
    F32(Array2<f32>),
    F64(Array2<f64>),
    Sparse(SparseValues),
}

/// Evaluates one generic expression on whichever dense matrix a [`View`] holds, and another on a sparse one.
///
/// Only code that is never given sparse rows may leave the second out.
macro_rules! either {
    ($view:expr, $x:ident => $dense:expr, $s:pat => $sparse:expr $(,)?) => {
        match $view {
            $crate::view::View::F32($x) => $dense,
            $crate::view::View::F64($x) => $dense,
            $crate::view::View::F16($x) => $dense,
            $crate::view::View::Bf16($x) => $dense,
            $crate::view::View::U8($x) => $dense,
            $crate::view::View::I8($x) => $dense,
            $crate::view::View::Sparse($s) => $sparse,
        }
    };
    ($view:expr, $x:ident => $dense:expr) => {
        $crate::view::either!($view, $x => $dense, _ => unreachable!("sparse rows have kernels of their own"))
    };
}
pub(crate) use either;

impl<'a> View<'a> {
    /// Rows and columns.
    pub fn dim(&self) -> (usize, usize) {
        either!(self, x => x.dim(), x => x.dim())
    }

    /// The arithmetic that its values call for.
    pub fn precision(&self) -> Precision {
        if self.value_bytes() == 8 { Precision::Double } else { Precision::Single }
    }

    /// A block of consecutive rows.
    pub fn rows(self, range: Range<usize>) -> View<'a> {
        either!(self, x => Number::view(x.slice_move(s![range, ..])), x => Self::Sparse(x.rows(range)))
    }

    /// The same matrix under a shorter lifetime; `ArrayView2` does not shorten by itself.
    pub fn reborrow(&self) -> View<'_> {
        either!(self, x => Number::view(x.view()), x => View::Sparse(*x))
    }

    pub(crate) fn sparse(self) -> Option<SparseView<'a>> {
        if let Self::Sparse(x) = self { Some(x) } else { None }
    }

    /// The size of one stored value.
    pub(crate) fn value_bytes(&self) -> usize {
        fn of<T>(_: &ArrayView2<'_, T>) -> usize {
            size_of::<T>()
        }
        either!(self, x => of(x), x => x.precision().pick(4, 8))
    }

    /// How many values it stores.
    pub(crate) fn stored(&self) -> usize {
        either!(self, x => x.len(), x => x.stored())
    }

    /// The values that an average row stores.
    pub(crate) fn row_values(&self) -> usize {
        self.stored().div_ceil(self.dim().0.max(1))
    }

    pub(crate) fn get(&self, row: usize, column: usize) -> f64 {
        either!(self,
            x => x[[row, column]].f64(),
            x => x.row(row).find(|entry| entry.0 == column).map_or(0.0, |entry| entry.1),
        )
    }

    /// Writes a row over zeros.
    pub(crate) fn copy_row<T: Real>(&self, row: usize, out: &mut [T]) {
        either!(self,
            x => {
                let line = x.row(row);
                match line.as_slice() {
                    Some(line) => out.iter_mut().zip(line).for_each(|(o, v)| *o = T::of(v.f64())),
                    None => out.iter_mut().zip(line).for_each(|(o, v)| *o = T::of(v.f64())),
                }
            },
            x => x.row(row).for_each(|(column, value)| out[column] = T::of(value)),
        )
    }

    pub(crate) fn is_finite(&self) -> bool {
        let (rows, stored) = (self.dim().0, self.stored().max(1));
        let blocks: Vec<_> = steps(0..rows, 1 + rows.saturating_mul(1 << 18) / stored).collect();
        blocks.into_par_iter().all(|rows| either!(self.rows(rows), x => all_finite(x), x => x.is_finite()))
    }

    /// The first column of a row whose value `is_bad`, which 0 must not be.
    pub(crate) fn find_in_row(&self, row: usize, is_bad: &dyn Fn(f64) -> bool) -> Option<usize> {
        either!(self,
            x => x.row(row).iter().position(|v| is_bad(v.f64())),
            x => x.row(row).filter(|entry| is_bad(entry.1)).map(|entry| entry.0).min(),
        )
    }

    /// The first value that `is_bad`, in row order.
    pub(crate) fn find(&self, is_bad: &(dyn Fn(f64) -> bool + Sync)) -> Option<(usize, usize)> {
        let in_row = |row: usize| self.find_in_row(row, is_bad).map(|column| (row, column));
        // Brief calls run outside any pool, and must not start rayon's global one.
        match rayon::current_thread_index() {
            Some(_) => (0..self.dim().0).into_par_iter().with_min_len(1024).find_map_first(in_row),
            None => (0..self.dim().0).find_map(in_row),
        }
    }

    /// Explains a non-finite result: the first non-finite input, else the largest one.
    pub(crate) fn blame(&self, allow_nan: bool) -> Error {
        if let Some((row, column)) = self.find(&|v| v.is_infinite() || (v.is_nan() && !allow_nan)) {
            return Error::NonFinite { row, column };
        }
        let largest = either!(self,
            x => x.fold_axis(Axis(0), 0.0, |m: &f64, v| m.max(v.f64().abs())).to_vec(),
            x => x.largest(),
        );
        let column = (0..largest.len()).max_by(|&a, &b| largest[a].total_cmp(&largest[b])).unwrap_or(0);
        Error::Overflow { column }
    }

    /// A dense, row-major copy of `count` rows, the `i`th being `row(i)`.
    pub(crate) fn gather<T: Real>(
        &self,
        count: usize,
        row: &(dyn Fn(usize) -> usize + Sync),
    ) -> Result<Array2<T>> {
        let columns = self.dim().1;
        let mut out = zeros::<T>(count, columns)?;
        // A few rows at a time, so that a column-major source is read by cache line.
        let step = 16;
        let blocks = flat_mut(&mut out).par_chunks_mut(step * columns.max(1)).enumerate();
        blocks.with_min_len(1 + 4096 / columns.max(1)).for_each(|(block, out)| {
            for (i, out) in out.chunks_exact_mut(columns).enumerate() {
                self.copy_row(row(block * step + i), out);
            }
        });
        Ok(out)
    }

    /// A copy of some rows, in their own precision and as sparse as they are.
    pub(crate) fn select(&self, rows: &[usize]) -> Result<Values> {
        Ok(match (self, self.precision()) {
            (Self::Sparse(x), _) => Values::Sparse(x.select_rows(rows)?),
            (_, Precision::Single) => Values::F32(self.gather(rows.len(), &|i| rows[i])?),
            (_, Precision::Double) => Values::F64(self.gather(rows.len(), &|i| rows[i])?),
        })
    }

    /// [`Data::passes`](crate::Data::passes), for implementing it.
    pub fn passes<'p>(&'p self, device: &Device, rows: RowData<'p>, work: Work) -> Result<Passes<'p>> {
        device.prepare_for(self.reborrow(), rows, work)
    }

    /// Shows the rows to `visit` as dense blocks of `T`, which are copies unless the matrix is one itself.
    pub fn blocks<T: Real>(self, device: &Device, visit: &mut BlockVisitor<'_, T>) -> Result<()> {
        let (rows, columns) = self.dim();
        T::typed(self).map(&mut *visit).unwrap_or_else(|| {
            steps(0..rows, 1 + (1 << 21) / columns.max(1)).try_for_each(|block| {
                visit(device.install(|| self.gather(block.len(), &|i| block.start + i))?.view())
            })
        })
    }
}

impl Values {
    /// Borrows the matrix.
    pub fn view(&self) -> View<'_> {
        match self {
            Self::F32(x) => View::F32(x.view()),
            Self::F64(x) => View::F64(x.view()),
            Self::Sparse(x) => View::Sparse(x.view()),
        }
    }

    /// Puts the rows of `other` below these.
    pub(crate) fn append(&mut self, other: Values) -> Result<()> {
        let appended = match (&mut *self, other) {
            (Self::Sparse(x), Self::Sparse(other)) => return x.append(other.view()),
            (Self::Sparse(_), other) => {
                *self = Self::F64(f64::unwrap(self.clone()));
                return self.append(other);
            }
            (Self::F32(x), other) => x.append(Axis(0), f32::unwrap(other).view()),
            (Self::F64(x), other) => x.append(Axis(0), f64::unwrap(other).view()),
        };
        appended.map_err(|error| Error::Backend(format!("blocks of rows do not fit together: {error}")))
    }
}
