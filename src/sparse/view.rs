//! Borrowed sparse rows, whatever the types of their parts.

use std::borrow::Cow;
use std::ops::Range;

use ndarray::aview1;

use super::{Builder, Lines, Shifts, Sparse, SparseValues};
use crate::error::Result;
use crate::real::{Precision, Real, all_finite};

#[derive(Clone, Copy, Debug)]
pub(super) enum Positions<'a> {
    Narrow(&'a [u32]),
    Wide(&'a [u64]),
}

impl Positions<'_> {
    pub fn len(self) -> usize {
        match self {
            Self::Narrow(all) => all.len(),
            Self::Wide(all) => all.len(),
        }
    }

    #[inline]
    pub fn get(self, at: usize) -> usize {
        match self {
            Self::Narrow(all) => all[at] as usize,
            Self::Wide(all) => all[at].try_into().unwrap_or(usize::MAX),
        }
    }

    /// As its owner most likely wrote it.
    pub fn signed(self, at: usize) -> i64 {
        match self {
            Self::Narrow(all) => all[at].cast_signed().into(),
            Self::Wide(all) => all[at].cast_signed(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Stored<'a> {
    F32(&'a [f32]),
    F64(&'a [f64]),
}

impl Stored<'_> {
    #[inline]
    fn get(self, at: usize) -> f64 {
        match self {
            Self::F32(all) => all[at].into(),
            Self::F64(all) => all[at],
        }
    }
}

/// The rows of a [`Sparse`] matrix. Every index is in range, and no row has one twice.
#[derive(Clone, Copy, Debug)]
pub struct SparseView<'a> {
    pub(super) columns: usize,
    pub(super) starts: Positions<'a>,
    pub(super) indices: Positions<'a>,
    pub(super) values: Stored<'a>,
}

impl<'a> SparseView<'a> {
    /// Rows and columns.
    pub fn dim(&self) -> (usize, usize) {
        (self.starts.len() - 1, self.columns)
    }

    /// How many values it stores.
    pub fn stored(&self) -> usize {
        self.entries().len()
    }

    /// The columns and values that a row stores.
    #[inline]
    pub fn row(self, row: usize) -> impl ExactSizeIterator<Item = (usize, f64)> + Clone {
        self.span(row).map(move |at| (self.indices.get(at), self.values.get(at)))
    }

    pub(crate) fn precision(&self) -> Precision {
        if matches!(self.values, Stored::F32(_)) { Precision::Single } else { Precision::Double }
    }

    pub(crate) fn rows(self, range: Range<usize>) -> Self {
        let starts = match self.starts {
            Positions::Narrow(all) => Positions::Narrow(&all[range.start..=range.end]),
            Positions::Wide(all) => Positions::Wide(&all[range.start..=range.end]),
        };
        Self { starts, ..self }
    }

    #[inline]
    pub(super) fn span(&self, row: usize) -> Range<usize> {
        self.starts.get(row)..self.starts.get(row + 1)
    }

    fn entries(&self) -> Range<usize> {
        self.starts.get(0)..self.starts.get(self.starts.len() - 1)
    }

    /// Consecutive ranges of rows that cover it, each of at most `rows` rows and, unless it is one row, `entries` values.
    pub(crate) fn split(&self, rows: usize, entries: usize) -> Vec<Range<usize>> {
        let (mut parts, mut start) = (Vec::new(), 0);
        while start < self.dim().0 {
            let (limit, most) =
                (self.starts.get(start) + entries, start + 1..=(start + rows).min(self.dim().0));
            let fitting = match self.starts {
                Positions::Narrow(all) => all[most].partition_point(|&end| end as usize <= limit),
                Positions::Wide(all) => all[most].partition_point(|&end| end as usize <= limit),
            };
            parts.push(start..start + fitting.max(1));
            start += fitting.max(1);
        }
        parts
    }

    pub(crate) fn is_finite(&self) -> bool {
        match self.values {
            Stored::F32(all) => all_finite(aview1(&all[self.entries()])),
            Stored::F64(all) => all_finite(aview1(&all[self.entries()])),
        }
    }

    /// Whether `f32` can multiply and square its values without a scale.
    pub(crate) fn is_moderate(&self) -> bool {
        let Stored::F32(all) = self.values else { return false };
        let is_extreme = |size: f32| (size > 1e15) | ((size < 1e-15) & (size > 0.0));
        !all[self.entries()].iter().fold(false, |any, value| any | is_extreme(value.abs()))
    }

    /// The largest magnitude in each column.
    pub(crate) fn largest(&self) -> Vec<f64> {
        let mut largest = vec![0.0_f64; self.columns];
        for at in self.entries() {
            let most = &mut largest[self.indices.get(at)];
            *most = most.max(self.values.get(at).abs());
        }
        largest
    }

    /// The rows less `shifts`, as kernels read them. Parts that have the right types already are not copied.
    pub(crate) fn lines<T: Real>(self, shifts: &Shifts) -> Lines<'a, T> {
        let (entries, rows) = (self.entries(), self.dim().0);
        if !shifts.is_empty() {
            return shifts.subtracted((0..rows).map(|row| self.row(row)));
        }
        let indices = match self.indices {
            Positions::Narrow(all) => Cow::Borrowed(&all[entries.clone()]),
            Positions::Wide(all) => all[entries.clone()].iter().map(|&index| index as u32).collect(),
        };
        let values = match (self.values, T::PRECISION) {
            (Stored::F32(all), Precision::Single) => {
                Cow::Borrowed(bytemuck::cast_slice(&all[entries.clone()]))
            }
            (Stored::F64(all), Precision::Double) => {
                Cow::Borrowed(bytemuck::cast_slice(&all[entries.clone()]))
            }
            (values, _) => entries.clone().map(|at| T::of(values.get(at))).collect(),
        };
        Lines {
            starts: (0..=rows).map(|row| self.starts.get(row) - entries.start).collect(),
            indices,
            values,
        }
    }

    pub(super) fn copy_of_rows<T: Real>(self, rows: &[usize]) -> Result<Sparse<'static, T>> {
        let mut out = Builder::with_room(self.columns, rows.iter().map(|&row| self.span(row).len()).sum())?;
        rows.iter().for_each(|&row| out.push(self.row(row)));
        Ok(out.finish())
    }

    pub(crate) fn select_rows(self, rows: &[usize]) -> Result<SparseValues> {
        match self.precision() {
            Precision::Single => self.copy_of_rows(rows).map(SparseValues::F32),
            Precision::Double => self.copy_of_rows(rows).map(SparseValues::F64),
        }
    }

    /// A copy of some distinct columns.
    pub(crate) fn select_columns(self, columns: &[usize]) -> Result<SparseValues> {
        fn copy<T: Real>(x: SparseView<'_>, columns: &[usize]) -> Result<Sparse<'static, T>> {
            let (mut out, mut places) = (Builder::with_room(columns.len(), 0)?, vec![0_u32; x.columns]);
            columns.iter().zip(1..).for_each(|(&column, place)| places[column] = place);
            let moved =
                |(column, value): (usize, f64)| Some(((places[column] as usize).checked_sub(1)?, value));
            (0..x.dim().0).for_each(|row| out.push(x.row(row).filter_map(moved)));
            Ok(out.finish())
        }
        match self.precision() {
            Precision::Single => copy(self, columns).map(SparseValues::F32),
            Precision::Double => copy(self, columns).map(SparseValues::F64),
        }
    }
}
