//! Standard errors, and PCA batch by batch.

use eigenfit::prelude::*;
use eigenfit::{AnyLabel, Estimate, FittedPipeline, RowSummary};
use pyo3::prelude::*;

use crate::call::interruptible;
use crate::error::{Class, raise};
use crate::model::Model;
use crate::rows::{Rows, either};
use crate::settings::{ClassifierSettings, PcaSettings, Place};

/// An estimate's value, standard error, z, p-value and interval.
type Figures = [f64; 6];

/// The model, and for each class after the first the figures of any intercept and of each column.
#[pyfunction]
pub fn infer(
    py: Python<'_>,
    rows: Rows<'_>,
    place: Place,
    settings: ClassifierSettings,
    level: f64,
) -> PyResult<(Model, Vec<Vec<Figures>>)> {
    let (x, classes, classifier) =
        (rows.borrow()?, Class::all(&rows.class_names), Classifier::from(settings));
    let work = Pipeline::work(&[classifier.clone().into()], x.columns(), classes.len(), 1);
    let figures = |estimate: &Estimate| {
        let (low, high) = estimate.interval(level)?;
        Ok([estimate.value, estimate.standard_error, estimate.z(), estimate.p_value(), low, high])
    };
    interruptible(py, place, |device, caller| {
        let found = classifier.infer_passes(&x.through(caller).passes(device, work)?, classes)?;
        let class = |(k, columns): (usize, &Vec<Estimate>)| {
            found.intercepts.get(k).into_iter().chain(columns).map(figures).collect()
        };
        let table = found.coefficients.iter().enumerate().map(class).collect::<eigenfit::Result<_>>()?;
        let model = found.model.map_labels(|class| AnyLabel::Integer(class.number));
        Ok((Model::of_classifier(FittedPipeline::from_steps(None, None, model)?), table))
    })
}

#[pyclass(frozen, module = "eigenfit._native")]
pub struct Summary(RowSummary);

#[pymethods]
impl Summary {
    #[new]
    fn from_bytes(bytes: &[u8]) -> PyResult<Self> {
        postcard::from_bytes(bytes)
            .map(Self)
            .map_err(|error| raise(eigenfit::Error::Model(error.to_string())))
    }

    fn __getnewargs__(&self) -> PyResult<(Vec<u8>,)> {
        Ok((postcard::to_stdvec(&self.0).map_err(|error| raise(eigenfit::Error::Model(error.to_string())))?,))
    }

    #[staticmethod]
    fn of(py: Python<'_>, rows: Rows<'_>, place: Place, earlier: Option<&Self>) -> PyResult<Self> {
        let x = rows.borrow()?;
        interruptible(py, place, |device, caller| {
            let summary = either!(x.through(caller), x => RowSummary::of(device, &x))?;
            earlier.map_or(Ok(summary.clone()), |earlier| earlier.0.merge(&summary)).map(Self)
        })
    }

    #[getter]
    fn rows(&self) -> u64 {
        self.0.rows()
    }

    fn fit_pca(&self, py: Python<'_>, place: Place, settings: PcaSettings) -> PyResult<Model> {
        interruptible(py, place, |device, _| {
            Pca::from(settings).fit_summary(device, &self.0).map(Model::of_pca)
        })
    }
}
