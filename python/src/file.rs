//! Files whose rows are streamed, and labels as files hold them.

use std::path::PathBuf;

use eigenfit::source::{RowFile, RowSource, Streamed};
use eigenfit::{AnyLabel, Precision};
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;

use crate::call::brief;
use crate::encoder::Encoder;
use crate::error::raise;
use crate::settings::Place;

#[derive(FromPyObject, IntoPyObject)]
pub enum PlainLabel {
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
}

macro_rules! convert_labels {
    ($($from:ident => $to:ident),*) => {$(
        impl From<$from> for $to {
            fn from(label: $from) -> Self {
                match label {
                    $from::Bool(value) => Self::Bool(value),
                    $from::Integer(value) => Self::Integer(value),
                    $from::Float(value) => Self::Float(value),
                    $from::Text(value) => Self::Text(value),
                }
            }
        }
    )*};
}
convert_labels!(AnyLabel => PlainLabel, PlainLabel => AnyLabel);

pub enum Opened {
    F32(Streamed<RowFile, f32>),
    F64(Streamed<RowFile, f64>),
}

/// An open file, or folder of Parquet files.
#[pyclass(frozen, module = "eigenfit._native")]
pub struct File(pub Opened);

impl File {
    /// The columns that are not in X.
    pub fn unselected(&self) -> Vec<String> {
        let selected = std::collections::HashSet::<String>::from_iter(self.source().features());
        self.source().names().iter().filter(|name| !selected.contains(*name)).cloned().collect()
    }

    pub fn source(&self) -> &RowFile {
        match &self.0 {
            Opened::F32(x) => x.source(),
            Opened::F64(x) => x.source(),
        }
    }
}

#[pymethods]
impl File {
    #[new]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        columns: Option<Vec<String>>,
        exclude: Vec<String>,
        encoder: Option<Bound<'_, Encoder>>,
    ) -> PyResult<Self> {
        let encoder = encoder.map(|encoder| encoder.get().0.clone());
        let open = || {
            let file = columns.iter().try_fold(RowFile::open(path)?, |file, names| file.select(names))?;
            encoder.into_iter().try_fold(file.without(&exclude)?, RowFile::encoded)
        };
        let file = py.detach(open).map_err(raise)?;
        Ok(Self(match file.precision() {
            Precision::Single => Opened::F32(Streamed::new(file).single()),
            Precision::Double => Opened::F64(Streamed::new(file)),
        }))
    }

    #[getter]
    fn rows(&self) -> usize {
        self.source().parts().iter().sum()
    }

    #[getter]
    fn features(&self) -> Vec<String> {
        self.source().features()
    }

    #[getter]
    fn single(&self) -> bool {
        matches!(self.0, Opened::F32(_))
    }

    fn labels<'py>(
        &self,
        py: Python<'py>,
        name: &str,
        place: Place,
    ) -> PyResult<(Vec<PlainLabel>, Bound<'py, PyArray1<u32>>)> {
        let (classes, codes) = brief(py, &place, |device| device.install(|| self.source().labels(name)))?;
        Ok((classes.into_iter().map(Into::into).collect(), codes.into_pyarray(py)))
    }

    fn numbers<'py>(&self, py: Python<'py>, name: &str, place: Place) -> PyResult<Bound<'py, PyArray1<f64>>> {
        Ok(brief(py, &place, |device| device.install(|| self.source().numbers(name)))?.into_pyarray(py))
    }
}
