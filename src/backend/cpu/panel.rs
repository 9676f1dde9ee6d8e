//! A block of X in cache: centred, scaled, padded to whole vectors, and laid out by row, by column or both.

use std::ops::Range;

use ndarray::ArrayView2;

use super::ahead::Ahead;
use super::centre::{Centring, Lines, centre};
use super::kept::Rows;
use super::transpose::{THIN, transpose};
use super::vector::{Buffer, MOST_LANES, stride_for};
use crate::real::{Number, Real};
use crate::simd::{SimdLevel, with_simd};
use crate::sparse::Shifts;
use crate::view::{View, either};

/// A panel that fits a first-level cache, beside the rows it is loaded from.
const LIGHT_BYTES: usize = 12 << 10;

/// A panel that fits any second-level cache, beside the next one.
pub(super) const PANEL_BYTES: usize = 128 << 10;

/// X, read as (x − shift)·scale in arithmetic `T`.
pub(super) struct Source<'a, T> {
    pub x: View<'a>,
    pub simd: SimdLevel,
    pub shift: Buffer<T>,
    pub scale: Buffer<T>,
    /// Neighbours in memory are in one column, not in one row.
    pub column_major: bool,
    /// The shift of sparse rows, which have no scale.
    pub shifts: Shifts,
}

impl<'a, T: Real> Source<'a, T> {
    pub fn new(x: View<'a>, simd: SimdLevel, shift: &[f64], scale: &[f64]) -> Self {
        if x.sparse().is_some() {
            let shifts = Shifts::of(shift);
            return Self {
                x,
                simd,
                shift: Buffer::new(0),
                scale: Buffer::new(0),
                column_major: false,
                shifts,
            };
        }
        let (down, across) = either!(x, x => (x.strides()[0].unsigned_abs(), x.strides()[1].unsigned_abs()));
        let column_major = x.dim().1 == 1 || (x.dim().0 > 1 && down < across);
        let (shift, scale) = (Buffer::padded(shift.iter().copied()), Buffer::padded(scale.iter().copied()));
        Self { x, simd, shift, scale, column_major, shifts: Shifts::default() }
    }

    pub fn columns(&self) -> usize {
        self.x.dim().1
    }

    /// Whether a panel by column costs less to load than one by row.
    pub fn prefers_columns(&self) -> bool {
        self.column_major || self.columns() <= THIN
    }

    /// The rows and columns of a panel that is read only a few times, and so should stay in the nearest cache.
    pub fn light_block(&self) -> (usize, usize) {
        let (p, size) = (self.columns(), size_of::<T>());
        let rows = (LIGHT_BYTES / (p * size)).next_multiple_of(MOST_LANES).clamp(MOST_LANES, 256);
        // Columns are read at full speed only in long runs.
        match (self.column_major, p) {
            (true, ..=128) => (rows.max(1024 / size), p),
            (true, _) => (2048 / size, MOST_LANES),
            (false, _) => (rows, p.min(PANEL_BYTES / (MOST_LANES * size))),
        }
    }
}

/// The layouts that a panel is wanted in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    Rows,
    Columns,
    Both,
}

/// Padding holds zeros or other values of X, so it is harmless once multiplied by 0.
pub(super) struct Panel<'a, 'x, T> {
    pub source: &'a Source<'x, T>,
    pub by_row: Buffer<T>,
    pub row_stride: usize,
    pub by_column: Buffer<T>,
    pub column_stride: usize,
    pub ahead: Ahead,
    /// Whether `ahead` has been fetching the rows that are now being loaded.
    expected: bool,
    capacity: (usize, usize),
}

impl<'a, 'x, T: Real> Panel<'a, 'x, T> {
    pub fn new(source: &'a Source<'x, T>, rows: usize, columns: usize) -> Self {
        Self {
            source,
            by_row: Buffer::new(0),
            row_stride: stride_for::<T>(columns),
            by_column: Buffer::new(0),
            column_stride: stride_for::<T>(rows),
            ahead: Ahead::idle(),
            expected: false,
            capacity: (rows, columns),
        }
    }

    /// From the coming load on, fetches the panel that is to follow it.
    pub fn expect(&mut self, rows: Rows<'_>, columns: Range<usize>) {
        let (span, x) = (rows.span(), self.source.x);
        // Fetching mostly rows that are not wanted would waste the memory bus.
        self.expected = self.source.column_major || span.len() <= 2 * rows.len();
        let (first, down, across) = either!(x, x => {
            let first = x.get((span.start, columns.start)).map(|first| std::ptr::from_ref(first).addr());
            (first, x.strides()[0], x.strides()[1])
        });
        let Some(first) = first.filter(|_| self.expected && down > 0 && across > 0) else { return };
        let bytes = |stride: isize| stride as usize * x.value_bytes();
        let (down, across) =
            ((span.len().min(x.dim().0 - span.start), bytes(down)), (columns.len(), bytes(across)));
        let ((runs, stride), (len, step)) =
            if self.source.column_major { (across, down) } else { (down, across) };
        self.ahead.aim(first, runs, len * step, stride);
    }

    /// [`Panel::expect`] for the columns after these, or else for the first columns of the rows after these.
    pub fn expect_after(&mut self, rows: Rows<'_>, columns: &Range<usize>) {
        let (p, span) = (self.source.columns(), rows.span());
        if columns.end < p {
            self.expect(rows, columns.end..p.min(columns.end + columns.len()));
        } else if self.source.column_major || span.len() <= 2 * rows.len() {
            self.expect(Rows::run(span.end..span.end + span.len()), 0..p.min(self.capacity.1));
        } else {
            self.expected = false;
        }
    }

    /// Loads some columns of some rows, each row times its factor. The columns start on a whole vector.
    pub fn load(&mut self, rows: Rows<'_>, columns: Range<usize>, factors: Option<&[T]>, layout: Layout) {
        let Source { x, simd, shift, scale, column_major, .. } = self.source;
        let (height, width) = (rows.len(), columns.len());
        assert!(height <= self.capacity.0 && width <= self.capacity.1);
        assert!(rows.span().end <= x.dim().0 && columns.end <= x.dim().1);
        let is_run = matches!(rows, Rows::Run { .. });
        let are_rows = match layout {
            Layout::Rows => !(*column_major && is_run),
            _ => !self.source.prefers_columns(),
        };
        if self.by_row.is_empty() && (are_rows || layout != Layout::Columns) {
            self.by_row = Buffer::new(self.capacity.0.next_multiple_of(4) * self.row_stride);
        }
        if self.by_column.is_empty() && (!are_rows || layout != Layout::Rows) {
            self.by_column = Buffer::new(self.capacity.1.next_multiple_of(4) * self.column_stride);
        }
        let (by_row, by_column) =
            ((&mut *self.by_row, self.row_stride), (&mut *self.by_column, self.column_stride));
        let (first, second, count, len) =
            if are_rows { (by_row, by_column, height, width) } else { (by_column, by_row, width, height) };
        let direct = T::typed(*x).and_then(|x| lines_in(x, are_rows, rows, &columns, !self.expected));
        if direct.is_none() {
            let (to, ahead) = ((&mut *first.0, first.1), &mut self.ahead);
            // SAFETY: the rows rise, so the assertion above puts them all inside X.
            either!(x, x => with_simd!(simd, _simd => unsafe {
                gather(x, are_rows, rows, columns.clone(), to, ahead)
            }));
        }
        let to = first.0.as_mut_ptr_range();
        let lines = direct.unwrap_or(Lines {
            base: to.start,
            stride: first.1 as isize,
            which: Rows::run(0..count),
            len,
            readable: to.end,
            scattered: false,
        });
        let centring = Centring { shift: &shift[columns.start..], scale: &scale[columns.start..], factors };
        // SAFETY: the rows rise, so the assertions above put them all inside both X and the panel.
        unsafe { centre(*simd, are_rows, &lines, centring, (to.start, first.1), &mut self.ahead) };
        if layout != if are_rows { Layout::Rows } else { Layout::Columns } {
            transpose(*simd, (count, len), (first.0, first.1), second, &mut self.ahead);
        }
    }
}

/// The block as rows or as columns of X, if those are contiguous.
fn lines_in<'a, T>(
    x: ArrayView2<'_, T>,
    are_rows: bool,
    rows: Rows<'a>,
    columns: &Range<usize>,
    scattered: bool,
) -> Option<Lines<'a, T>> {
    let (base, stride, which, len) = match (rows, x.strides()) {
        (_, &[down, 1]) if are_rows => (x.as_ptr().wrapping_add(columns.start), down, rows, columns.len()),
        (Rows::Run { start, len }, &[1, across]) if !are_rows => {
            (x.as_ptr().wrapping_add(start), across, Rows::run(columns.clone()), len)
        }
        _ => return None,
    };
    // The gaps of a strided view may belong to someone else.
    let readable = x.as_slice_memory_order().map_or(std::ptr::null(), |all| all.as_ptr_range().end);
    Some(Lines { base, stride, which, len, readable, scattered })
}

/// Values that [`gather`] copies between prefetches.
const PIECE: usize = 8;

/// Copies a block whatever its strides and type.
///
/// # Safety
/// The rows and columns must lie inside `x`.
#[inline(always)]
unsafe fn gather<U: Number, T: Real>(
    x: &ArrayView2<'_, U>,
    are_rows: bool,
    rows: Rows<'_>,
    columns: Range<usize>,
    (to, stride): (&mut [T], usize),
    ahead: &mut Ahead,
) {
    let (which, along) = if are_rows { (rows, Rows::run(columns)) } else { (Rows::run(columns), rows) };
    let [between, step] = [!are_rows, are_rows].map(|axis| x.strides()[usize::from(axis)]);
    let mut cursor = ahead.pace(which.len() * along.len().div_ceil(PIECE), PIECE / 2);
    for (i, to) in to.chunks_mut(stride).take(which.len()).enumerate() {
        let line = x.as_ptr().wrapping_offset(which.get(i) as isize * between);
        let (pieces, rest) = to[..along.len()].as_chunks_mut::<PIECE>();
        macro_rules! read {
            ($at:expr, $step:expr) => {
                // SAFETY: the caller vouches for every row and column.
                T::of(unsafe { *line.wrapping_offset(($at as isize).wrapping_mul($step)) }.f64())
            };
        }
        macro_rules! copy {
            ($step:expr, $i:ident => $at:expr) => {
                for (piece, to) in pieces.iter_mut().enumerate() {
                    cursor.fetch();
                    let mut values = [T::default(); PIECE];
                    for (value, $i) in values.iter_mut().zip(piece * PIECE..) {
                        *value = read!($at, $step);
                    }
                    *to = values;
                }
            };
        }
        match (along, step) {
            (Rows::Run { start, .. }, 1) => copy!(1, i => start.wrapping_add(i)),
            (Rows::Run { start, .. }, _) => copy!(step, i => start.wrapping_add(i)),
            (Rows::List(list), _) => copy!(step, i => list[i]),
        }
        for (to, i) in rest.iter_mut().zip(pieces.len() * PIECE..) {
            *to = read!(along.get(i), step);
        }
    }
    cursor.finish();
}
