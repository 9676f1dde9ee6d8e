//! A fitted model. It is held as what a model file holds, so that a pickle is such a file.

use std::path::PathBuf;

use eigenfit::backend::{Affine, Moments, Report, RowData};
use eigenfit::prelude::*;
use eigenfit::{
    AnyLabel, Convergence, Error, FittedPca, FittedScaler, Model as Kind, ModelFile, Real, Result, Stop,
    Values,
};
use ndarray::{AsArray, Dimension};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1, PyReadonlyArray2, ToPyArray};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::{brief, interruptible};
use crate::encoder::Encoder;
use crate::error::raise;
use crate::file::PlainLabel;
use crate::rows::{Matrix, either, to_numpy};
use crate::settings::{Place, ScalerSettings};
use crate::sparse::{Checked, Compressed, to_parts};

type Vector<'py> = PyReadonlyArray1<'py, f64>;

#[pyclass(frozen, module = "eigenfit._native")]
pub struct Model(ModelFile);

enum Output {
    Values(Values),
    Indices(Vec<u32>),
}

impl Model {
    pub fn of_scaler(scaler: FittedScaler) -> Self {
        Self(ModelFile::new(Kind::Scaler(scaler)))
    }

    pub fn of_pca(pca: FittedPca) -> Self {
        Self(ModelFile::new(Kind::Pca(pca)))
    }

    pub fn of_classifier(classifier: impl Into<FittedPipeline<AnyLabel>>) -> Self {
        Self(ModelFile::new(Kind::Classifier(classifier.into())))
    }

    pub fn as_classifier(&self) -> Option<&FittedClassifier<AnyLabel>> {
        if let Kind::Classifier(model) = &self.0.model { Some(model) } else { None }
    }

    fn lacks(&self, what: &str) -> Error {
        Error::Model(format!("a {} has no {what}", self.0.model.kind()))
    }

    fn compute<D: Data>(&self, method: &str, device: &Device, x: &D) -> Result<Output> {
        let values = match (&self.0.model, method) {
            (Kind::Scaler(scaler), "transform") => scaler.transform(device, x),
            (Kind::Scaler(scaler), "inverse_transform") => scaler.inverse_transform(device, x),
            (Kind::Pca(pca), "transform") => pca.transform(device, x),
            (Kind::Pca(pca), "inverse_transform") => pca.inverse_transform(device, x),
            (Kind::Classifier(model), "decision_function") => model.decision_values(device, x),
            (Kind::Classifier(model), "predict_proba") => model.probabilities(device, x),
            (Kind::Classifier(model), "predict_log_proba") => model.log_probabilities(device, x),
            (Kind::Classifier(model), "predict") => {
                return model.predict_indices(device, x).map(Output::Indices);
            }
            _ => Err(self.lacks(method)),
        };
        values.map(Real::wrap).map(Output::Values)
    }
}

/// scikit-learn's PCA does not scale, so one that does becomes a scaler and a plain one.
fn split(pca: &FittedPca) -> Result<Vec<Model>> {
    let Some(scale) = pca.scale() else { return Ok(vec![Model::of_pca(pca.clone())]) };
    let (columns, weight) = (scale.len(), pca.weight());
    let squares = scale.iter().map(|scale| scale * scale * weight).collect();
    let moments = Moments { weight: vec![weight; columns], mean: pca.mean().to_vec(), squares };
    let plain = FittedPca::from_parts(
        vec![0.0; columns],
        pca.components().to_owned(),
        pca.explained_variance().to_vec(),
        [pca.total_variance(), pca.noise_variance(), weight],
        pca.whitens(),
    );
    Ok(vec![Model::of_scaler(StandardScaler::new().from_moments(&moments)?), Model::of_pca(plain?)])
}

#[pymethods]
impl Model {
    #[new]
    fn from_json(json: &str) -> PyResult<Self> {
        ModelFile::from_json(json.as_bytes()).map(Self).map_err(raise)
    }

    fn __getnewargs__(&self) -> PyResult<(String,)> {
        Ok((self.0.to_json().map_err(raise)?,))
    }

    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        py.detach(|| ModelFile::load(path)).map(Self).map_err(raise)
    }

    /// Writes these steps as one file.
    #[staticmethod]
    fn save(
        py: Python<'_>,
        path: PathBuf,
        steps: Vec<Bound<'_, Self>>,
        classes: Vec<PlainLabel>,
        columns: Option<Vec<String>>,
        encoder: Option<Bound<'_, Encoder>>,
    ) -> PyResult<()> {
        let encoder = encoder.map(|encoder| encoder.get().0.clone());
        let mut kinds = steps.iter().map(|step| step.get().0.model.clone()).peekable();
        let scaler = kinds.next_if(|kind| matches!(kind, Kind::Scaler(_)));
        let pca = kinds.next_if(|kind| matches!(kind, Kind::Pca(_)));
        let model = match (scaler, pca, kinds.next(), kinds.next()) {
            (Some(only), None, None, None) | (None, Some(only), None, None) => Ok(only),
            (Some(Kind::Scaler(scaler)), Some(Kind::Pca(pca)), None, None) => {
                pca.preceded_by(&scaler).map(Kind::Pca)
            }
            (scaler, pca, Some(Kind::Classifier(last)), None) if last.classes().len() == classes.len() => {
                let scaler = if let Some(Kind::Scaler(scaler)) = scaler { Some(scaler) } else { None };
                let pca = if let Some(Kind::Pca(pca)) = pca { Some(pca) } else { None };
                let mut classes = classes.into_iter();
                let last = last.last_step().map_labels(|number| classes.next().map_or(number, Into::into));
                FittedPipeline::from_steps(scaler, pca, last).map(Kind::Classifier)
            }
            _ => Err(Error::Model(
                "a file holds a scaler, a PCA and a classifier in that order, each optional".into(),
            )),
        };
        py.detach(|| ModelFile { columns, encoder, model: model? }.save(path)).map_err(raise)
    }

    #[staticmethod]
    fn scaler(
        settings: ScalerSettings,
        mean: Vec<f64>,
        squares: Vec<f64>,
        weight: Vec<f64>,
    ) -> PyResult<Self> {
        StandardScaler::from(settings)
            .from_moments(&Moments { weight, mean, squares })
            .map(Self::of_scaler)
            .map_err(raise)
    }

    #[staticmethod]
    fn pca(
        mean: Vec<f64>,
        components: PyReadonlyArray2<'_, f64>,
        variance: Vec<f64>,
        totals: [f64; 3],
        whiten: bool,
    ) -> PyResult<Self> {
        let components = components.as_array().as_standard_layout().into_owned();
        FittedPca::from_parts(mean, components, variance, totals, whiten).map(Self::of_pca).map_err(raise)
    }

    #[staticmethod]
    #[pyo3(signature = (coef, bias, logistic, threshold = None, origin = None))]
    fn classifier(
        coef: PyReadonlyArray2<'_, f64>,
        bias: Vec<f64>,
        logistic: bool,
        threshold: Option<f64>,
        origin: Option<Vec<f64>>,
    ) -> PyResult<Self> {
        let coef = coef.as_array().as_standard_layout().into_owned();
        let classes = (0..coef.nrows().max(2) as i64).map(AnyLabel::Integer).collect();
        let map = Affine { origin: origin.unwrap_or_else(|| vec![0.0; coef.ncols()]), coef, bias };
        FittedClassifier::from_affine(map, classes, logistic)
            .and_then(|model| model.with_threshold(threshold))
            .map(Self::of_classifier)
            .map_err(raise)
    }

    /// The scaler of the rows of both.
    fn merge(&self, other: &Self) -> PyResult<Self> {
        match (&self.0.model, &other.0.model) {
            (Kind::Scaler(first), Kind::Scaler(second)) => first.merge(second).map(Self::of_scaler),
            _ => Err(self.lacks("merge")),
        }
        .map_err(raise)
    }

    /// Whether these are the values that it transforms or predicts by.
    fn holds(&self, given: Vec<Vector<'_>>) -> bool {
        fn same<'a, D: Dimension>(given: &Vector<'_>, own: impl AsArray<'a, f64, D>) -> bool {
            let own = own.into();
            let own = own.as_standard_layout();
            given.as_slice().ok().zip(own.as_slice()).is_some_and(|(given, own)| {
                given.len() == own.len() && given.iter().zip(own).fold(true, |all, (a, b)| all & (a == b))
            })
        }
        match (&self.0.model, &given[..]) {
            (Kind::Scaler(scaler), [shift, scale]) => {
                same(shift, &scaler.shift()) && same(scale, &scaler.scale())
            }
            (Kind::Pca(pca), [mean, components, variance, whiten]) => {
                same(mean, pca.mean())
                    && same(components, pca.components())
                    && same(variance, pca.explained_variance())
                    && same(whiten, &[f64::from(pca.whitens())][..])
            }
            (Kind::Classifier(model), [coef, intercept, threshold]) => {
                same(threshold, model.threshold().as_slice())
                    && same(coef, model.coefficients())
                    && same(intercept, model.intercept())
            }
            _ => false,
        }
    }

    /// Each step as a model of its own, without the encoder.
    fn steps(&self) -> PyResult<Vec<Self>> {
        Ok(match &self.0.model {
            Kind::Pca(pca) => split(pca).map_err(raise)?,
            Kind::Classifier(all) => {
                let all = all.clone().with_sorted_classes();
                let mut steps = Vec::from_iter(all.scaler().cloned().map(Self::of_scaler));
                steps.extend(all.pca().map_or(Ok(Vec::new()), split).map_err(raise)?);
                steps.push(Self::of_classifier(all.last_step()));
                steps
            }
            other => vec![Self(ModelFile::new(other.clone()))],
        })
    }

    fn attributes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let all = PyDict::new(py);
        macro_rules! set {
            ($($name:ident: $value:expr),* $(,)?) => {{ $(all.set_item(stringify!($name), $value)?;)* }};
        }
        let vector = |values: &[f64]| PyArray1::from_slice(py, values);
        let Report { device, moved_to_cpu, passes, passes_by_device } = match &self.0.model {
            Kind::Scaler(scaler) => {
                let settings = scaler.settings();
                set! {
                    mean: vector(scaler.mean()),
                    variance: vector(&scaler.variance()),
                    scale: vector(&scaler.scale()),
                    weight: vector(scaler.weight()),
                    with_mean: settings == settings.with_mean(true),
                    with_std: settings == settings.with_std(true),
                }
                scaler.report()
            }
            Kind::Pca(pca) => {
                set! {
                    mean: vector(pca.mean()),
                    components: pca.components().to_pyarray(py),
                    variance: vector(pca.explained_variance()),
                    ratio: vector(&pca.explained_variance_ratio()),
                    singular_values: vector(&pca.singular_values()),
                    noise_variance: pca.noise_variance(),
                    weight: pca.weight(),
                    rank: pca.rank(),
                    whiten: pca.whitens(),
                }
                pca.report()
            }
            Kind::Classifier(model) => {
                let Convergence { stop, iterations, excess, separation, .. } = model.convergence();
                set! {
                    classes: model.classes().iter().cloned().map(PlainLabel::from).collect::<Vec<_>>(),
                    coef: model.coefficients().to_pyarray(py),
                    intercept: vector(model.intercept()),
                    origin: vector(&model.affine().origin),
                    c: model.c(),
                    threshold: model.threshold(),
                    logistic: model.has_probabilities(),
                    iterations: iterations,
                    problem: (stop != Stop::Optimum).then(|| stop.to_string()),
                    excess: excess.map(|excess| excess.share),
                    proved: excess.is_some_and(|excess| excess.proved),
                    separation: separation.map(|at| (at.column, at.class)),
                }
                model.report()
            }
            Kind::Covariance(_) => return Err(raise(self.lacks("estimator in Python"))),
        };
        set!(kind: self.0.model.kind(), device: device, moved_to_cpu: moved_to_cpu, passes: passes);
        set!(passes_by_device: passes_by_device);
        Ok(all)
    }

    /// Runs the estimator method of this name. `predict` gives class numbers.
    fn apply<'py>(
        &self,
        py: Python<'py>,
        method: &str,
        x: Matrix<'py>,
        place: Place,
    ) -> PyResult<Bound<'py, PyAny>> {
        let x = x.borrow(RowData::default())?;
        let compute = |device: &Device| either!(&x, x => self.compute(method, device, x));
        let output = match x.is_in_memory() {
            true => brief(py, &place, compute),
            false => interruptible(py, place, |device, _| compute(device)),
        };
        Ok(match output? {
            Output::Values(values) => to_numpy(py, values),
            Output::Indices(indices) => indices.into_pyarray(py).into_any(),
        })
    }

    /// A scaler's transform of sparse rows, or its inverse.
    fn rescale<'py>(
        &self,
        py: Python<'py>,
        x: Compressed<'py>,
        inverse: bool,
    ) -> PyResult<[Bound<'py, PyAny>; 3]> {
        let Kind::Scaler(scaler) = &self.0.model else { return Err(raise(self.lacks("sparse transform"))) };
        fn apply<T: Real>(
            scaler: &FittedScaler,
            x: Sparse<'_, T>,
            inverse: bool,
        ) -> PyResult<Sparse<'static, T>> {
            if inverse { scaler.inverse_transform_sparse(&x) } else { scaler.transform_sparse(&x) }
                .map_err(raise)
        }
        Ok(match x.borrow()? {
            Checked::F32(x) => to_parts(py, py.detach(|| apply(scaler, x, inverse))?),
            Checked::F64(x) => to_parts(py, py.detach(|| apply(scaler, x, inverse))?),
        })
    }

    #[getter]
    fn columns(&self) -> Option<Vec<String>> {
        self.0.columns.clone()
    }

    #[getter]
    fn encoder(&self) -> Option<Encoder> {
        self.0.encoder.clone().map(Encoder)
    }
}
