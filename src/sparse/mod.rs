//! Compressed sparse rows: the checked matrix that users make, and the forms that kernels read.

mod lines;
mod view;

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};

pub(crate) use self::lines::{Lines, Position, Shifts, sparse_dot};
pub use self::view::SparseView;
use self::view::{Positions, Stored};
use crate::backend::{Passes, RowData};
use crate::data::{BlockVisitor, Data};
use crate::device::{Device, Work};
use crate::error::{Error, Result, expect_count};
use crate::parts::{reduce_tree, split_evenly};
use crate::real::{Precision, Real, expect_room};
use crate::threads::on_threads;
use crate::view::View;

/// Columns are numbered in 31 bits.
const MOST_COLUMNS: usize = i32::MAX as usize;

/// An integer of 32 or 64 bits, which the parts of a [`Sparse`] matrix count in.
pub trait SparseIndex: bytemuck::Pod + std::fmt::Display {}

impl SparseIndex for u32 {}
impl SparseIndex for i32 {}
impl SparseIndex for u64 {}
impl SparseIndex for i64 {}
impl SparseIndex for usize {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Indices<'a> {
    Narrow(Cow<'a, [u32]>),
    Wide(Cow<'a, [u64]>),
}

impl<'a> Indices<'a> {
    /// A negative number becomes one that is far too large.
    fn of<I: SparseIndex>(indices: Cow<'a, [I]>) -> Self {
        fn cast<'a, I: SparseIndex, U: bytemuck::Pod>(indices: Cow<'a, [I]>) -> Cow<'a, [U]> {
            match indices {
                Cow::Borrowed(indices) => Cow::Borrowed(bytemuck::cast_slice(indices)),
                Cow::Owned(indices) => Cow::Owned(bytemuck::cast_vec(indices)),
            }
        }
        if size_of::<I>() == 4 { Self::Narrow(cast(indices)) } else { Self::Wide(cast(indices)) }
    }

    fn borrow(&self) -> Positions<'_> {
        match self {
            Self::Narrow(indices) => Positions::Narrow(indices),
            Self::Wide(indices) => Positions::Wide(indices),
        }
    }
}

/// A matrix of compressed sparse rows (CSR), accepted wherever X is.
///
/// ```
/// use eigenfit::prelude::*;
///
/// // [[1, 0, 2], [0, 0, 3], [0, 4, 0]]
/// let (starts, indices, values) = ([0, 2, 3, 4], [0, 2, 2, 1], [1.0, 2.0, 3.0, 4.0]);
/// let x = Sparse::new(3, &starts[..], &indices[..], &values[..])?;
/// let model = LinearSvc::new().fit(&Device::cpu(), &x, &["a", "a", "b"])?;
/// assert_eq!(model.predict(&Device::cpu(), &x.rows(1..3))?, ["a", "b"]);
/// # Ok::<(), eigenfit::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sparse<'a, T: Clone> {
    columns: usize,
    starts: Indices<'a>,
    indices: Indices<'a>,
    values: Cow<'a, [T]>,
}

impl<'a, T: Real> Sparse<'a, T> {
    /// Row i has `values[k]` in column `indices[k]`, for each k in `starts[i]..starts[i + 1]`.
    ///
    /// Slices are read in place and vectors are kept. The indices of a row may come in any order. The values of a
    /// repeated one add up, which takes a copy.
    pub fn new<S: SparseIndex, I: SparseIndex>(
        columns: usize,
        starts: impl Into<Cow<'a, [S]>>,
        indices: impl Into<Cow<'a, [I]>>,
        values: impl Into<Cow<'a, [T]>>,
    ) -> Result<Self> {
        let (starts, indices) = (Indices::of(starts.into()), Indices::of(indices.into()));
        let matrix = Self { columns, starts, indices, values: values.into() };
        expect_count("number of column indices of X", matrix.values.len(), matrix.indices.borrow().len())?;
        if has_repeats(matrix.erased())? { merged(matrix.erased()) } else { Ok(matrix) }
    }

    /// Rows and columns.
    pub fn dim(&self) -> (usize, usize) {
        self.erased().dim()
    }

    /// Some consecutive rows, without a copy.
    ///
    /// # Panics
    /// If they do not lie in the matrix, as slicing does.
    pub fn rows(&self, range: Range<usize>) -> Sparse<'_, T> {
        let lend = |positions| match positions {
            Positions::Narrow(all) => Indices::Narrow(Cow::Borrowed(all)),
            Positions::Wide(all) => Indices::Wide(Cow::Borrowed(all)),
        };
        let SparseView { starts, indices, .. } = self.erased().rows(range);
        Sparse {
            columns: self.columns,
            starts: lend(starts),
            indices: lend(indices),
            values: (&*self.values).into(),
        }
    }

    /// A copy of these rows, in this order.
    pub fn select(&self, rows: &[usize]) -> Result<Sparse<'static, T>> {
        let x = self.erased();
        match rows.iter().find(|&&row| row >= x.dim().0) {
            Some(row) => Err(Error::parameter("row", row, format!("the matrix has {} rows", x.dim().0))),
            None => x.copy_of_rows(rows),
        }
    }

    /// The columns and values that a row stores.
    pub fn row(&self, row: usize) -> impl Iterator<Item = (usize, T)> {
        self.erased().row(row).map(|(column, value)| (column, T::of(value)))
    }

    /// The three parts that [`Sparse::new`] takes.
    pub fn into_parts(self) -> (Vec<usize>, Vec<u32>, Vec<T>) {
        let Lines { starts, indices, values } = self.erased().lines::<T>(&Shifts::default());
        (starts, indices.into_owned(), values.into_owned())
    }

    /// The same matrix, for a [`RowSource`](crate::source::RowSource) or a backend.
    pub fn view(&self) -> View<'_> {
        View::Sparse(self.erased())
    }

    /// The same pattern with the values `map(column, value)`.
    pub(crate) fn map(&self, map: impl Fn(usize, f64) -> f64) -> Result<Sparse<'static, T>> {
        let x = self.erased();
        let mut out = Builder::with_room(self.columns, x.stored())?;
        (0..x.dim().0).for_each(|row| out.push(x.row(row).map(|(j, value)| (j, map(j, value)))));
        Ok(out.finish())
    }

    fn erased(&self) -> SparseView<'_> {
        let values = match T::PRECISION {
            Precision::Single => Stored::F32(bytemuck::cast_slice(&self.values)),
            Precision::Double => Stored::F64(bytemuck::cast_slice(&self.values)),
        };
        SparseView {
            columns: self.columns,
            starts: self.starts.borrow(),
            indices: self.indices.borrow(),
            values,
        }
    }
}

impl<T: Real> Data for Sparse<'_, T> {
    type Element = T;

    fn passes<'a>(&'a self, device: &Device, rows: RowData<'a>, work: Work) -> Result<Passes<'a>> {
        device.prepare_for(self.view(), rows, work)
    }

    fn for_each_block(&self, device: &Device, visit: &mut BlockVisitor<'_, T>) -> Result<()> {
        self.view().blocks(device, visit)
    }

    fn size(&self) -> (usize, usize) {
        self.dim()
    }
}

/// Checks the row pointer and the indices, and says whether a row has a column twice.
fn has_repeats(x: SparseView<'_>) -> Result<bool> {
    if x.columns > MOST_COLUMNS {
        return Err(Error::shape("columns of a sparse X", format!("at most {MOST_COLUMNS}"), x.columns));
    }
    let rows = x
        .starts
        .len()
        .checked_sub(1)
        .ok_or_else(|| Error::shape("length of the row pointer", "at least 1", 0))?;
    let check = |rows: Range<usize>| {
        let (mut seen, mut repeats) = (Vec::<u64>::new(), false);
        for row in rows {
            let (span, stored) = (x.span(row), x.indices.len());
            if span.start > span.end || span.end > stored {
                let [start, end] = [row, row + 1].map(|at| x.starts.signed(at));
                let problem =
                    format!("runs from {start} to {end}, which is no part of the {stored} stored values");
                return Err(Error::Sparse { row, problem });
            }
            seen.resize(x.columns.div_ceil(64), 0);
            for at in span.clone() {
                let column = x.indices.get(at);
                if column >= x.columns {
                    let problem = format!(
                        "has the column index {}, but there are {} columns",
                        x.indices.signed(at),
                        x.columns
                    );
                    return Err(Error::Sparse { row, problem });
                }
                repeats |= seen[column / 64] >> (column % 64) & 1 == 1;
                seen[column / 64] |= 1 << (column % 64);
            }
            span.for_each(|at| seen[x.indices.get(at) / 64] = 0);
        }
        Ok(repeats)
    };
    let parts = split_evenly(rows, rows.saturating_mul(1 << 16) / x.indices.len().max(1), 1);
    if parts.len() == 1 {
        return check(0..rows);
    }
    let merge = |first: &mut Result<bool>, second: Result<bool>| {
        *first = first.clone().and_then(|any| Ok(any | second?))
    };
    on_threads(|| reduce_tree(&parts, &check, &merge))
}

/// A copy in which the values of each repeated index are added up.
fn merged<T: Real>(x: SparseView<'_>) -> Result<Sparse<'static, T>> {
    let (mut out, mut entries) = (Builder::with_room(x.columns, x.stored())?, Vec::new());
    for row in 0..x.dim().0 {
        entries.clear();
        entries.extend(x.row(row));
        entries.sort_by_key(|entry| entry.0);
        out.push(
            entries
                .chunk_by(|a, b| a.0 == b.0)
                .map(|same| (same[0].0, same.iter().map(|entry| entry.1).sum())),
        );
    }
    Ok(out.finish())
}

/// Makes a matrix row by row, from entries that are known to be in range and distinct.
pub(crate) struct Builder<T> {
    columns: usize,
    starts: Vec<u64>,
    indices: Vec<u32>,
    values: Vec<T>,
}

impl<T: Real> Builder<T> {
    pub fn with_room(columns: usize, entries: usize) -> Result<Self> {
        expect_room(entries as f64 * (4 + size_of::<T>()) as f64)?;
        Ok(Self {
            columns,
            starts: vec![0],
            indices: Vec::with_capacity(entries),
            values: Vec::with_capacity(entries),
        })
    }

    pub fn push(&mut self, row: impl Iterator<Item = (usize, f64)>) {
        for (column, value) in row {
            self.indices.push(column as u32);
            self.values.push(T::of(value));
        }
        self.starts.push(self.values.len() as u64);
    }

    pub fn finish(self) -> Sparse<'static, T> {
        let Self { columns, starts, indices, values } = self;
        Sparse {
            columns,
            starts: Indices::Wide(starts.into()),
            indices: Indices::Narrow(indices.into()),
            values: values.into(),
        }
    }
}

/// An owned [`Sparse`] matrix of either element type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum SparseValues {
    F32(Sparse<'static, f32>),
    F64(Sparse<'static, f64>),
}

impl SparseValues {
    pub(crate) fn view(&self) -> SparseView<'_> {
        match self {
            Self::F32(x) => x.erased(),
            Self::F64(x) => x.erased(),
        }
    }

    /// Puts the rows of `other` below these.
    pub(crate) fn append(&mut self, other: SparseView<'_>) -> Result<()> {
        fn both<T: Real>(parts: [SparseView<'_>; 2]) -> Result<Sparse<'static, T>> {
            let mut out = Builder::with_room(parts[0].columns, parts[0].stored() + parts[1].stored())?;
            parts.iter().for_each(|x| (0..x.dim().0).for_each(|row| out.push(x.row(row))));
            Ok(out.finish())
        }
        expect_count("columns of a block of rows", self.view().columns, other.columns)?;
        *self = match self {
            Self::F32(x) => Self::F32(both([x.erased(), other])?),
            Self::F64(x) => Self::F64(both([x.erased(), other])?),
        };
        Ok(())
    }
}
