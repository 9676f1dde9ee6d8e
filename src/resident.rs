//! A matrix that stays on a device between calls.

use std::sync::Arc;

use ndarray::ArrayRef2;

use crate::backend::gpu::Matrix;
use crate::backend::{Passes, RowData};
use crate::data::{BlockVisitor, Data};
use crate::device::{Device, Work};
use crate::error::Result;
use crate::real::Number;

/// A matrix uploaded once by [`Device::upload`], and accepted wherever X is. Each call brings its own labels,
/// weights and folds. It borrows the host's rows too, so it also works, as a plain matrix, on any other device.
#[derive(Clone)]
pub struct Resident<'a, T> {
    x: &'a ArrayRef2<T>,
    matrix: Option<Arc<Matrix>>,
}

impl Device {
    /// Puts `x` on the GPU once, for any number of calls. Where the CPU will do the work, this only borrows `x`.
    pub fn upload<'a, T: Number>(&self, x: &'a ArrayRef2<T>) -> Result<Resident<'a, T>> {
        Ok(Resident { x, matrix: self.upload_view(T::view(x.view()))? })
    }
}

impl<T: Number> Data for Resident<'_, T> {
    type Element = T::Real;

    fn passes<'a>(&'a self, device: &Device, rows: RowData<'a>, work: Work) -> Result<Passes<'a>> {
        device.prepare_resident(T::view(self.x.view()), rows, work, self.matrix.as_ref())
    }

    fn for_each_block(&self, device: &Device, visit: &mut BlockVisitor<'_, T::Real>) -> Result<()> {
        self.x.for_each_block(device, visit)
    }

    fn size(&self) -> (usize, usize) {
        self.x.dim()
    }
}
