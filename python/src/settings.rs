//! The named tuples of `_settings.py`, as the library's parameters.

use eigenfit::prelude::*;
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

use crate::model::Model;

#[derive(FromPyObject)]
pub struct Place {
    name: String,
    threads: usize,
    pub report: Option<Py<PyAny>>,
}

impl Place {
    pub fn device(&self) -> eigenfit::Result<Device> {
        Ok(Device::named(&self.name)?.with_threads(self.threads))
    }
}

#[pyfunction]
pub fn adapters(py: Python<'_>) -> Vec<(String, &'static str)> {
    py.detach(Device::adapters).into_iter().map(|adapter| (adapter.name, adapter.kind)).collect()
}

#[derive(FromPyObject)]
pub struct ScalerSettings {
    with_mean: bool,
    with_std: bool,
}

impl From<ScalerSettings> for StandardScaler {
    fn from(settings: ScalerSettings) -> Self {
        Self::new().with_mean(settings.with_mean).with_std(settings.with_std)
    }
}

#[derive(FromPyObject)]
pub struct PcaSettings {
    components: Option<usize>,
    fraction: Option<f64>,
    whiten: bool,
    solver: String,
}

impl From<PcaSettings> for Pca {
    fn from(settings: PcaSettings) -> Self {
        let pca = settings.components.map(Self::new).or(settings.fraction.map(Self::fraction));
        pca.unwrap_or_else(Self::all).whiten(settings.whiten).solver(match &*settings.solver {
            "covariance" => PcaSolver::Covariance,
            "power" => PcaSolver::Power,
            _ => PcaSolver::Auto,
        })
    }
}

#[derive(FromPyObject)]
pub struct ClassifierSettings {
    logistic: bool,
    c: f64,
    l1_ratio: f64,
    intercept: bool,
    intercept_scaling: Option<f64>,
    balanced: bool,
    class_weights: Option<Vec<f64>>,
    tolerance: f64,
    most_iterations: usize,
    start: Option<Py<Model>>,
    hinge: bool,
}

impl From<ClassifierSettings> for Classifier {
    fn from(settings: ClassifierSettings) -> Self {
        let unlisted = if settings.balanced { ClassWeight::Balanced } else { ClassWeight::Equal };
        let start = settings.start.as_ref().and_then(|start| start.get().as_classifier());
        macro_rules! finish {
            ($model:expr) => {
                start
                    .into_iter()
                    .fold($model, |model, start| model.warm_start(start))
                    .c(settings.c)
                    .intercept(settings.intercept)
                    .class_weight(settings.class_weights.map_or(unlisted, ClassWeight::Given))
                    .tolerance(settings.tolerance)
                    .most_iterations(settings.most_iterations)
                    .accept_unconverged(true)
                    .into()
            };
        }
        let logistic = LogisticRegression::new().l1_ratio(settings.l1_ratio);
        match (settings.logistic, settings.intercept_scaling) {
            (true, None) => finish!(logistic),
            (true, Some(scaling)) => finish!(logistic.penalise_intercept(scaling)),
            (false, scaling) => {
                finish!(
                    LinearSvc::new()
                        .hinge(settings.hinge)
                        .l1(settings.l1_ratio > 0.0)
                        .intercept_scaling(scaling.unwrap_or(1.0))
                )
            }
        }
    }
}

#[derive(FromPyObject)]
pub struct PipelineSettings {
    scaler: Option<ScalerSettings>,
    pca: Option<PcaSettings>,
    classifier: ClassifierSettings,
}

impl From<PipelineSettings> for Pipeline {
    fn from(settings: PipelineSettings) -> Self {
        let mut pipeline = Self::new().classify(settings.classifier);
        if let Some(scaler) = settings.scaler {
            pipeline = pipeline.scale(scaler.into());
        }
        if let Some(pca) = settings.pca {
            pipeline = pipeline.pca(pca.into());
        }
        pipeline
    }
}

#[derive(FromPyObject)]
pub enum FoldSettings<'py> {
    Counted { folds: usize, stratified: bool, seed: Option<u32> },
    Listed(Vec<(PyReadonlyArray1<'py, usize>, PyReadonlyArray1<'py, usize>)>),
}

impl From<FoldSettings<'_>> for Folds {
    fn from(settings: FoldSettings<'_>) -> Self {
        match settings {
            FoldSettings::Counted { folds, stratified: true, seed } => {
                seed.into_iter().fold(StratifiedKFold::new(folds), StratifiedKFold::shuffle).into()
            }
            FoldSettings::Counted { folds, stratified: false, seed } => {
                seed.into_iter().fold(KFold::new(folds), KFold::shuffle).into()
            }
            FoldSettings::Listed(splits) => {
                let list = |rows: &PyReadonlyArray1<'_, usize>| rows.as_array().to_vec();
                Self::Given(
                    splits
                        .iter()
                        .map(|(train, test)| Split { train: list(train), test: list(test) })
                        .collect(),
                )
            }
        }
    }
}
