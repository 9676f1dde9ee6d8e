//! The library's data generator, so that benchmarks in both languages use the same rows.

use eigenfit::synthetic::Synthetic;
use numpy::{IntoPyArray, PyArray1, PyArray2};
use pyo3::prelude::*;

#[pyfunction]
pub fn synthetic(
    py: Python<'_>,
    rows: usize,
    columns: usize,
    classes: usize,
    raw: bool,
) -> (Bound<'_, PyArray2<f32>>, Bound<'_, PyArray1<u32>>) {
    let (x, labels) = py.detach(|| Synthetic::new(rows, columns).classes(classes).raw(raw).labelled());
    (x.into_pyarray(py), labels.into_pyarray(py))
}
