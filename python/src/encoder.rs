//! The step from a table's named columns to features.

use eigenfit::table::{self, Cells, FittedEncoder, Table};
use eigenfit::{Error, Result};
use numpy::{IntoPyArray, PyArray2, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::call::brief;
use crate::error::raise;
use crate::file::File;
use crate::settings::Place;

#[derive(FromPyObject)]
enum Column<'py> {
    Numbers(PyReadonlyArray1<'py, f64>),
    Integers(PyReadonlyArray1<'py, i64>),
    Text(Vec<Option<String>>),
}

#[derive(FromPyObject)]
enum Columns<'py> {
    File(Bound<'py, File>),
    Frame(Vec<(String, Column<'py>)>),
}

impl Columns<'_> {
    fn with_table<R: Send>(
        &self,
        py: Python<'_>,
        place: &Place,
        work: impl FnOnce(&Table) -> Result<R> + Send,
    ) -> PyResult<R> {
        let (file, frame) = match self {
            Self::File(file) => (Some(file.get().source().table()), &[][..]),
            Self::Frame(columns) => (None, &columns[..]),
        };
        let cells = Vec::from_iter(frame.iter().map(|(name, column)| match column {
            Column::Numbers(values) => (name, Cells::Numbers(values.as_array())),
            Column::Integers(values) => (name, Cells::Integers(values.as_array())),
            Column::Text(values) => (name, Cells::Text(values.iter().map(Option::as_deref).collect())),
        }));
        brief(py, place, |device| {
            device.install(|| match file {
                Some(table) => work(table),
                None => work(&Table::from_columns(cells)?),
            })
        })
    }
}

#[pyclass(frozen, module = "eigenfit._native")]
pub struct Encoder(pub FittedEncoder);

#[pymethods]
impl Encoder {
    #[new]
    fn from_json(json: &str) -> PyResult<Self> {
        serde_json::from_str(json).map(Self).map_err(|error| raise(Error::Model(error.to_string())))
    }

    fn __getnewargs__(&self) -> PyResult<(String,)> {
        Ok((serde_json::to_string(&self.0).map_err(|error| raise(Error::Model(error.to_string())))?,))
    }

    /// Of a file, it learns from the columns of X and from those to `keep`.
    #[staticmethod]
    fn fit(
        py: Python<'_>,
        x: Columns<'_>,
        keep: Vec<String>,
        max_categories: usize,
        place: Place,
    ) -> PyResult<Self> {
        let ignored = if let Columns::File(file) = &x { file.get().unselected() } else { Vec::new() };
        let ignored = ignored.into_iter().filter(|name| !keep.contains(name));
        let encoder = table::Encoder::new().ignore(ignored).keep(keep.clone()).max_categories(max_categories);
        x.with_table(py, &place, |table| encoder.fit(table, None)).map(Self)
    }

    #[getter]
    fn columns(&self) -> Vec<String> {
        self.0.sources().iter().map(|source| source.column.clone()).collect()
    }

    #[getter]
    fn features(&self) -> Vec<String> {
        self.0.feature_names()
    }

    #[getter]
    fn left_out(&self) -> Vec<(String, String)> {
        self.0.left_out().iter().map(|out| (out.column.clone(), out.reason.to_string())).collect()
    }

    fn notes(&self, py: Python<'_>, x: Columns<'_>, place: Place) -> PyResult<Vec<String>> {
        x.with_table(py, &place, |table| self.0.notes(table))
    }

    /// The features, and the notes.
    fn encode<'py>(
        &self,
        py: Python<'py>,
        x: Columns<'py>,
        place: Place,
    ) -> PyResult<(Bound<'py, PyArray2<f64>>, Vec<String>)> {
        let (x, notes) =
            x.with_table(py, &place, |table| Ok((self.0.transform(table, None)?, self.0.notes(table)?)))?;
        Ok((x.into_pyarray(py), notes))
    }
}
