//! Rows that do not fit in memory.
//!
//! A [`RowSource`] shows its rows block by block, as often as asked. [`Streamed`] makes it the X of any estimator: each
//! pass runs on every block, and the small results merge, so the solvers and their answers are those of a matrix in
//! memory.

#[cfg(feature = "table")]
mod file;
mod generated;
mod stream;

use std::marker::PhantomData;

use ndarray::ArrayView2;

#[cfg(feature = "table")]
pub use file::RowFile;
pub use generated::Generated;

use crate::backend::{Passes, RowData};
use crate::{BlockVisitor, Data, Device, Number, Precision, Real, Result, View, Work};

/// Consecutive rows of a source.
#[derive(Clone, Copy, Debug)]
pub struct Block<'a> {
    /// Their values. A block may be empty.
    pub x: View<'a>,
    /// Their class numbers, if the source has [classes](RowSource::classes).
    pub labels: Option<&'a [u32]>,
}

impl<'a, T: Number> From<ArrayView2<'a, T>> for Block<'a> {
    fn from(x: ArrayView2<'a, T>) -> Self {
        Self { x: T::view(x), labels: None }
    }
}

/// Rows in parts that can be read independently, in any order and at the same time.
pub trait RowSource: Send + Sync {
    /// The columns of every block.
    fn columns(&self) -> usize;

    /// The element type of every block.
    fn precision(&self) -> Precision;

    /// The number of rows in each part.
    fn parts(&self) -> Vec<usize>;

    /// Shows the rows of one part to `visit`, in order, in blocks of any size; some megabytes are best. It must show
    /// the same rows every time, or fail.
    fn read(&self, part: usize, visit: &mut (dyn FnMut(Block<'_>) -> Result<()> + Send)) -> Result<()>;

    /// The number of classes, if blocks carry labels. Those serve calls that are given no labels of their own, such as
    /// `fit_passes` after [`Device::prepare`].
    fn classes(&self) -> Option<usize> {
        None
    }
}

/// A [`RowSource`] as the X of a call. Transforms and probabilities come as `T`.
///
/// ```
/// use eigenfit::prelude::*;
/// use eigenfit::source::{Generated, Streamed};
/// use eigenfit::synthetic::Synthetic;
///
/// let rows = Streamed::new(Generated::new(Synthetic::new(10_000, 16)));
/// assert_eq!(Pca::new(2).fit(&Device::cpu(), &rows)?.components().dim(), (2, 16));
/// # Ok::<(), eigenfit::Error>(())
/// ```
pub struct Streamed<S, T = f64> {
    source: S,
    /// Where each part starts, and then the number of rows.
    starts: Vec<usize>,
    results: PhantomData<T>,
}

impl<S: RowSource> Streamed<S> {
    /// Results come as `f64`. The arithmetic follows the source either way.
    pub fn new(source: S) -> Self {
        let mut starts = vec![0];
        source
            .parts()
            .into_iter()
            .for_each(|rows| starts.push(rows.saturating_add(starts[starts.len() - 1])));
        Self { source, starts, results: PhantomData }
    }

    /// Results come as `f32`.
    pub fn single(self) -> Streamed<S, f32> {
        Streamed { source: self.source, starts: self.starts, results: PhantomData }
    }
}

impl<S: RowSource, T: Real> Streamed<S, T> {
    /// The source.
    pub fn source(&self) -> &S {
        &self.source
    }

    /// Shows every block to `visit` in order, with the number of its first row. This is how to transform or predict
    /// when the result does not fit in memory either. An error that names a row of the block is renumbered.
    pub fn visit(
        &self,
        device: &Device,
        mut visit: impl FnMut(usize, ArrayView2<'_, T>) -> Result<()> + Send,
    ) -> Result<()> {
        let mut first_row = 0;
        self.for_each_block(device, &mut |x| {
            first_row += x.nrows();
            visit(first_row - x.nrows(), x).map_err(|error| error.offset_rows(first_row - x.nrows()))
        })
    }
}

impl<S: RowSource, T: Real> Data for Streamed<S, T> {
    type Element = T;

    fn passes<'a>(&'a self, device: &Device, rows: RowData<'a>, _work: Work) -> Result<Passes<'a>> {
        let stream = stream::Stream::new(&self.source, &self.starts, device, rows)?;
        Ok(stream.into_passes().stored_as(self.source.precision()))
    }

    fn for_each_block(&self, device: &Device, visit: &mut BlockVisitor<'_, T>) -> Result<()> {
        let mut show = |_, Block { x, .. }: Block<'_>| x.blocks(device, visit);
        let mut parts = 0..self.starts.len() - 1;
        device
            .host()
            .install(|| parts.try_for_each(|part| stream::read(&self.source, &self.starts, part, &mut show)))
    }

    fn size(&self) -> (usize, usize) {
        (self.starts[self.starts.len() - 1], self.source.columns())
    }
}

/// Rows per block: about 16 MiB, and for wide rows enough to outweigh a p × p result, up to 128 MiB.
pub(crate) fn block_rows(columns: usize, precision: Precision) -> usize {
    let row = columns.max(1) * precision.pick(4, 8);
    ((16 << 20) / row).max((16 * columns).min((128 << 20) / row)).max(1)
}
