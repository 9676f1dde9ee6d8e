//! A matrix that stays on a device between calls.

use std::sync::Arc;

use ndarray::ArrayRef2;

use crate::backend::gpu::Matrix;
use crate::backend::{Passes, RowData};
use crate::data::{BlockVisitor, Data, Work};
use crate::device::Device;
use crate::error::Result;
use crate::real::Real;

/// A matrix uploaded once by [`Device::upload`], and accepted wherever X is. Each call brings its own labels,
/// weights and folds. It borrows the host's rows too, so it also works, as a plain matrix, on any other device.
#[derive(Clone)]
pub struct Resident<'a, T> {
    x: &'a ArrayRef2<T>,
    matrix: Option<Arc<Matrix>>,
}

impl<'a, T> Resident<'a, T> {
    pub(crate) fn new(x: &'a ArrayRef2<T>, matrix: Option<Arc<Matrix>>) -> Self {
        Self { x, matrix }
    }
}

impl<T: Real> Data for Resident<'_, T> {
    type Element = T;

    fn passes<'a>(&'a self, device: &Device, rows: RowData<'a>, work: Work) -> Result<Passes<'a>> {
        let passes = device.prepare_resident(T::view(self.x.view()), rows, work, self.matrix.as_ref())?;
        Ok(passes.stored_as(T::PRECISION))
    }

    fn for_each_block(&self, device: &Device, visit: &mut BlockVisitor<'_, T>) -> Result<()> {
        self.x.for_each_block(device, visit)
    }

    fn size(&self) -> (usize, usize) {
        self.x.dim()
    }
}
