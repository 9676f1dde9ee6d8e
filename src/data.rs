//! What estimators accept as X.

use ndarray::{ArrayBase, ArrayRef2, ArrayView2, Ix2};

use crate::backend::{Passes, RowData};
use crate::device::{Device, Work};
use crate::error::Result;
use crate::real::{Number, Real};

/// Receives the blocks of [`Data::for_each_block`].
pub type BlockVisitor<'a, T> = dyn FnMut(ArrayView2<'_, T>) -> Result<()> + Send + 'a;

/// Rows to fit or to predict: an ndarray matrix of [`Number`]s in any layout, a [`Sparse`](crate::Sparse) one, or a
/// wrapper of either.
pub trait Data: Sync {
    /// The type of transforms and probabilities.
    type Element: Real;

    /// Readies the rows for passes on `device`, with `rows` beside them.
    fn passes<'a>(&'a self, device: &Device, rows: RowData<'a>, work: Work) -> Result<Passes<'a>>;

    /// Rows and columns.
    fn size(&self) -> (usize, usize);

    /// Shows every row to `visit`, in order, as dense blocks in host memory, and stops at its first error.
    ///
    /// The default fetches a copy of all rows through a pass. A source that holds or reads blocks should show those.
    fn for_each_block(&self, device: &Device, visit: &mut BlockVisitor<'_, Self::Element>) -> Result<()> {
        let all = self.passes(device, RowData::default(), Work::once(0))?.sample(vec![1.0])?;
        all.x.view().blocks(device, visit)
    }

    /// The same rows, each counted as often as its weight says.
    fn weighted<'a>(&'a self, weights: &'a [f64]) -> Weighted<'a, Self> {
        Weighted { data: self, weights }
    }
}

impl Device {
    /// Readies `x` for any number of passes.
    pub fn prepare<'a>(&self, x: &'a (impl Data + ?Sized), rows: RowData<'a>) -> Result<Passes<'a>> {
        x.passes(self, rows, Work::MANY_PASSES)
    }
}

impl<T: Number> Data for ArrayRef2<T> {
    type Element = T::Real;

    fn passes<'a>(&'a self, device: &Device, rows: RowData<'a>, work: Work) -> Result<Passes<'a>> {
        device.prepare_for(T::view(self.view()), rows, work)
    }

    fn for_each_block(&self, device: &Device, visit: &mut BlockVisitor<'_, T::Real>) -> Result<()> {
        T::view(self.view()).blocks(device, visit)
    }

    fn size(&self) -> (usize, usize) {
        self.dim()
    }
}

impl<T: Number, S: ndarray::Data<Elem = T> + Sync> Data for ArrayBase<S, Ix2> {
    type Element = T::Real;

    fn passes<'a>(&'a self, device: &Device, rows: RowData<'a>, work: Work) -> Result<Passes<'a>> {
        (**self).passes(device, rows, work)
    }

    fn for_each_block(&self, device: &Device, visit: &mut BlockVisitor<'_, T::Real>) -> Result<()> {
        (**self).for_each_block(device, visit)
    }

    fn size(&self) -> (usize, usize) {
        self.dim()
    }
}

/// Rows with sample weights. Made by [`Data::weighted`].
pub struct Weighted<'a, D: ?Sized> {
    data: &'a D,
    weights: &'a [f64],
}

impl<D: Data + ?Sized> Data for Weighted<'_, D> {
    type Element = D::Element;

    fn passes<'a>(&'a self, device: &Device, rows: RowData<'a>, work: Work) -> Result<Passes<'a>> {
        self.data.passes(device, RowData { weights: rows.weights.or(Some(self.weights)), ..rows }, work)
    }

    fn for_each_block(&self, device: &Device, visit: &mut BlockVisitor<'_, D::Element>) -> Result<()> {
        self.data.for_each_block(device, visit)
    }

    fn size(&self) -> (usize, usize) {
        self.data.size()
    }
}
