//! Compressed rows, borrowed from SciPy.

use eigenfit::{Real, Sparse};
use numpy::{Element, IntoPyArray, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::error::raise;

#[derive(FromPyObject)]
enum Pattern<'py> {
    Narrow((PyReadonlyArray1<'py, i32>, PyReadonlyArray1<'py, i32>)),
    Wide((PyReadonlyArray1<'py, i64>, PyReadonlyArray1<'py, i64>)),
}

#[derive(FromPyObject)]
enum Stored<'py> {
    F64(PyReadonlyArray1<'py, f64>),
    F32(PyReadonlyArray1<'py, f32>),
}

/// `Compressed` of `_storage.py`.
#[derive(FromPyObject)]
pub struct Compressed<'py> {
    pattern: Pattern<'py>,
    values: Stored<'py>,
    columns: usize,
}

pub enum Checked<'a> {
    F32(Sparse<'a, f32>),
    F64(Sparse<'a, f64>),
}

impl Compressed<'_> {
    pub fn borrow(&self) -> PyResult<Checked<'_>> {
        match &self.values {
            Stored::F32(values) => self.with(values.as_slice()?).map(Checked::F32),
            Stored::F64(values) => self.with(values.as_slice()?).map(Checked::F64),
        }
    }

    fn with<'a, T: Real>(&'a self, values: &'a [T]) -> PyResult<Sparse<'a, T>> {
        match &self.pattern {
            Pattern::Narrow((starts, indices)) => {
                Sparse::new(self.columns, starts.as_slice()?, indices.as_slice()?, values)
            }
            Pattern::Wide((starts, indices)) => {
                Sparse::new(self.columns, starts.as_slice()?, indices.as_slice()?, values)
            }
        }
        .map_err(raise)
    }
}

/// The values, indices and row pointer, as SciPy takes them.
pub fn to_parts<'py, T: Real + Element>(py: Python<'py>, x: Sparse<'_, T>) -> [Bound<'py, PyAny>; 3] {
    let (starts, indices, values) = x.into_parts();
    let (starts, indices) = (
        Vec::from_iter(starts.into_iter().map(|at| at as i64)),
        Vec::from_iter(indices.into_iter().map(u32::cast_signed)),
    );
    [
        values.into_pyarray(py).into_any(),
        indices.into_pyarray(py).into_any(),
        starts.into_pyarray(py).into_any(),
    ]
}
