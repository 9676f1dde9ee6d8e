//! Sparse rows or columns in the one form that kernels read, and the columns that are centred on the way there.

use std::borrow::Cow;

use super::SparseView;
use crate::real::Real;

/// A column is shifted if its median is this many times as large as the range of its middle half.
const LARGE_OFFSET: f64 = 4.0;

/// A place along a line: `u32`, or `u16` within a band of rows.
pub(crate) trait Position: Copy + Default + Send + Sync + 'static {
    fn of(index: usize) -> Self;
    fn get(self) -> usize;
}

macro_rules! position {
    ($($t:ty),*) => {$(
        impl Position for $t {
            #[inline(always)]
            fn of(index: usize) -> Self {
                index as $t
            }
            #[inline(always)]
            fn get(self) -> usize {
                self as usize
            }
        }
    )*};
}
position!(u16, u32);

/// Line i has `values[k]` at place `indices[k]`, for each k in `starts[i]..starts[i + 1]`.
pub(crate) struct Lines<'a, T: Real, I: Position = u32> {
    pub starts: Vec<usize>,
    pub indices: Cow<'a, [I]>,
    pub values: Cow<'a, [T]>,
}

impl<T: Real, I: Position> Lines<'_, T, I> {
    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline(always)]
    pub fn parts(&self, line: usize) -> (&[I], &[T]) {
        let span = self.starts[line]..self.starts[line + 1];
        (&self.indices[span.clone()], &self.values[span])
    }

    #[inline(always)]
    pub fn line(&self, line: usize) -> impl Iterator<Item = (usize, f64)> + Clone {
        let (indices, values) = self.parts(line);
        indices.iter().zip(values).map(|(index, value)| (index.get(), value.f64()))
    }

    /// The product of a line with a dense vector.
    #[inline(always)]
    pub fn dot<U: Real>(&self, line: usize, dense: &[U]) -> f64 {
        sparse_dot(self.parts(line), |index| dense[index].f64())
    }

    /// The places below `width` that any line has, rising, and a line for each across these.
    pub fn transposed<J: Position>(&self, width: usize) -> (Vec<u32>, Lines<'static, T, J>) {
        let mut next = vec![0_usize; width];
        self.indices.iter().for_each(|index| next[index.get()] += 1);
        let (mut used, mut starts) = (Vec::new(), vec![0]);
        for (place, next) in next.iter_mut().enumerate().filter(|(_, count)| **count > 0) {
            let start = starts[used.len()];
            starts.push(start + std::mem::replace(next, start));
            used.push(place as u32);
        }
        let (mut indices, mut values) =
            (vec![J::default(); self.values.len()], vec![T::default(); self.values.len()]);
        for line in 0..self.len() {
            let (places, own) = self.parts(line);
            for (place, &value) in places.iter().zip(own) {
                let at = &mut next[place.get()];
                (indices[*at], values[*at]) = (J::of(line), value);
                *at += 1;
            }
        }
        (used, Lines { starts, indices: indices.into(), values: values.into() })
    }
}

/// Σ value·`dense(index)`, in two chains.
#[inline(always)]
pub(crate) fn sparse_dot<T: Real, I: Position>(
    (indices, values): (&[I], &[T]),
    dense: impl Fn(usize) -> f64,
) -> f64 {
    let ((indices, last_index), (values, last_value)) = (indices.as_chunks::<2>(), values.as_chunks::<2>());
    let term = |index: I, value: T| value.f64() * dense(index.get());
    let first = last_index.first().zip(last_value.first()).map_or(0.0, |(&index, &value)| term(index, value));
    let pairs = indices.iter().zip(values);
    let sums =
        pairs.fold((first, 0.0), |sums, (i, v)| (sums.0 + term(i[0], v[0]), sums.1 + term(i[1], v[1])));
    sums.0 + sums.1
}

/// What is subtracted from a few columns, which makes them full.
///
/// Only a nearly full column can have an offset that is large beside its spread, so rows grow by little. The others are
/// multiplied as they are, and centred afterwards in `f64`.
#[derive(Clone, Default)]
pub(crate) struct Shifts {
    pub columns: Vec<(usize, f64)>,
    /// For each column, 1 more than its place in that list, or else 0.
    places: Vec<u32>,
}

impl Shifts {
    /// Keeps those that are not 0, among this many columns.
    pub fn new(width: usize, shifts: impl Iterator<Item = (usize, f64)>) -> Self {
        let columns: Vec<(usize, f64)> = shifts.filter(|shift| shift.1 != 0.0).collect();
        let mut places = vec![0; if columns.is_empty() { 0 } else { width }];
        columns.iter().zip(1..).for_each(|(shift, place)| places[shift.0] = place);
        Self { columns, places }
    }

    /// From a shift for every column.
    pub fn of(shift: &[f64]) -> Self {
        Self::new(shift.len(), shift.iter().copied().enumerate())
    }

    /// The columns that have a large offset in these rows of `x`, each with its median.
    pub fn medians(x: SparseView<'_>, rows: &[usize]) -> Vec<(usize, f64)> {
        let finite = rows.iter().flat_map(|&row| x.row(row)).filter(|entry| entry.1.is_finite());
        let mut entries: Vec<(usize, f64)> = finite.collect();
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let median = |column: &[(usize, f64)]| {
            let at = |quarters: usize| column[(column.len() - 1) * quarters / 4].1;
            let is_full = 4 * column.len() >= 3 * rows.len();
            (is_full && at(2).abs() > LARGE_OFFSET * (at(3) - at(1))).then(|| (column[0].0, at(2)))
        };
        entries.chunk_by(|a, b| a.0 == b.0).filter_map(median).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub fn has(&self, column: usize) -> bool {
        self.places.get(column).is_some_and(|&place| place > 0)
    }

    pub(super) fn subtracted<T: Real>(
        &self,
        rows: impl Iterator<Item = impl Iterator<Item = (usize, f64)>>,
    ) -> Lines<'static, T> {
        let (mut starts, mut indices, mut values) = (vec![0], Vec::new(), Vec::new());
        for row in rows {
            let first = values.len();
            indices.extend(self.columns.iter().map(|shift| shift.0 as u32));
            values.extend(self.columns.iter().map(|shift| T::of(-shift.1)));
            for (column, value) in row {
                if let Some(place) = (self.places[column] as usize).checked_sub(1) {
                    values[first + place] = T::of(value - self.columns[place].1);
                } else {
                    indices.push(column as u32);
                    values.push(T::of(value));
                }
            }
            starts.push(values.len());
        }
        Lines { starts, indices: indices.into(), values: values.into() }
    }
}
