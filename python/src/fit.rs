//! Fits and searches.

use eigenfit::prelude::*;
use eigenfit::{AnyLabel, Comparison, Fold, FoldPlan, Real, Scores, Work};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::call::interruptible;
use crate::error::{Class, raise};
use crate::model::Model;
use crate::rows::{Rows, either, to_numpy};
use crate::settings::{
    ClassifierSettings, FoldSettings, PcaSettings, PipelineSettings, Place, ScalerSettings,
};

fn numbered(pipeline: FittedPipeline<Class>) -> Model {
    Model::of_classifier(pipeline.map_labels(|class| AnyLabel::Integer(class.number)))
}

#[pyfunction]
pub fn fit_scaler(py: Python<'_>, rows: Rows<'_>, place: Place, settings: ScalerSettings) -> PyResult<Model> {
    let (x, scaler) = (rows.borrow()?, StandardScaler::from(settings));
    interruptible(py, place, |device, caller| {
        scaler.fit_passes(&x.through(caller).passes(device, Work::once(1))?).map(Model::of_scaler)
    })
}

#[pyfunction]
pub fn fit_pca<'py>(
    py: Python<'py>,
    rows: Rows<'py>,
    place: Place,
    settings: PcaSettings,
    transform: bool,
) -> PyResult<(Model, Option<Bound<'py, PyAny>>)> {
    let (x, pca) = (rows.borrow()?, Pca::from(settings));
    let (fitted, scores) = interruptible(py, place, |device, caller| {
        either!(x.through(caller), x => match transform {
            true => pca.fit_transform(device, &x).map(|(fitted, scores)| (fitted, Some(Real::wrap(scores)))),
            false => Ok((pca.fit(device, &x)?, None)),
        })
    })?;
    Ok((Model::of_pca(fitted), scores.map(|scores| to_numpy(py, scores))))
}

#[pyfunction]
pub fn fit_pipeline(
    py: Python<'_>,
    rows: Rows<'_>,
    place: Place,
    settings: PipelineSettings,
) -> PyResult<Model> {
    let (x, classes, pipeline) = (rows.borrow()?, Class::all(&rows.class_names), Pipeline::from(settings));
    let work = Pipeline::work(std::slice::from_ref(&pipeline), x.columns(), classes.len(), 1);
    interruptible(py, place, |device, caller| {
        pipeline.fit_passes(&x.through(caller).passes(device, work)?, classes).map(numbered)
    })
}

/// A model for each bit of the class numbers.
#[pyfunction]
pub fn fit_bits(
    py: Python<'_>,
    rows: Rows<'_>,
    place: Place,
    settings: ClassifierSettings,
) -> PyResult<Vec<Model>> {
    let (x, classifier, bits) = (rows.borrow()?, Classifier::from(settings), rows.class_names.len().ilog2());
    let work = Pipeline::work(&[classifier.clone().into()], x.columns(), 2, bits as usize);
    let models = interruptible(py, place, |device, caller| {
        classifier.fit_bits(&x.through(caller).passes(device, work)?)
    })?;
    Ok(models.into_iter().map(|model| Model::of_classifier(model.map_labels(AnyLabel::Bool))).collect())
}

/// Folds as groups of rows.
#[pyclass(frozen, module = "eigenfit._native")]
pub struct Plan {
    #[pyo3(get)]
    groups: Py<PyArray1<u32>>,
    #[pyo3(get)]
    n_groups: usize,
    folds: Vec<Fold>,
}

#[pymethods]
impl Plan {
    #[new]
    fn new(
        py: Python<'_>,
        labels: PyReadonlyArray1<'_, u32>,
        class_names: Vec<String>,
        place: Place,
        folds: FoldSettings<'_>,
    ) -> PyResult<Self> {
        let (codes, classes, folds) = (labels.as_slice()?, Class::all(&class_names), Folds::from(folds));
        let FoldPlan { groups, n_groups, folds } =
            interruptible(py, place, |device, _| device.install(|| folds.plan(codes, &classes)))?;
        Ok(Self { groups: groups.into_pyarray(py).unbind(), n_groups, folds })
    }

    #[getter]
    fn n_folds(&self) -> usize {
        self.folds.len()
    }
}

/// What a search hands to its `choose`, as a dict. Scores go by candidate, metric and fold.
#[derive(IntoPyObject)]
struct Outcome {
    test: Vec<Vec<Vec<f64>>>,
    train: Vec<Vec<Vec<f64>>>,
    features: Vec<f64>,
    problems: Vec<Option<String>>,
    models: Vec<Vec<Model>>,
    device: String,
}

impl Outcome {
    fn new(
        Comparison { candidates, report, .. }: Comparison,
        models: Vec<Vec<FittedPipeline<Class>>>,
    ) -> Self {
        let folds = |metrics: &[Scores]| metrics.iter().map(|scores| scores.folds.clone()).collect();
        Self {
            test: candidates.iter().map(|candidate| folds(&candidate.test)).collect(),
            train: candidates.iter().map(|candidate| folds(&candidate.train)).collect(),
            features: candidates.iter().map(|candidate| candidate.features).collect(),
            problems: candidates.iter().map(|candidate| candidate.problem()).collect(),
            models: models.into_iter().map(|folds| folds.into_iter().map(numbered).collect()).collect(),
            device: report.device,
        }
    }
}

#[derive(FromPyObject)]
pub struct SearchSettings {
    candidates: Vec<PipelineSettings>,
    metrics: Vec<String>,
    train_scores: bool,
    keep_models: bool,
}

/// Python chooses in mid-call, so that the last fit finds X still on its device.
#[pyfunction]
pub fn search(
    py: Python<'_>,
    rows: Rows<'_>,
    place: Place,
    settings: SearchSettings,
    plan: &Plan,
    choose: Py<PyAny>,
) -> PyResult<Option<Model>> {
    let (x, classes, folds) = (rows.borrow()?, Class::all(&rows.class_names), &plan.folds);
    let candidates: Vec<Pipeline> = settings.candidates.into_iter().map(Into::into).collect();
    let mut search = GridSearch::new(candidates.clone())
        .train_scores(settings.train_scores)
        .keep_fold_models(settings.keep_models);
    for (index, name) in settings.metrics.iter().enumerate() {
        let metric = name.parse().map_err(raise)?;
        search = if index == 0 { search.metric(metric) } else { search.also_score(metric) };
    }
    let work = Pipeline::work(&candidates, x.columns(), classes.len(), folds.len());
    interruptible(py, place, |device, caller| {
        let x = x.through(caller);
        let passes = x.passes(device, work)?;
        let (comparison, models) = search.score_passes(&passes, &classes, folds)?;
        let outcome = Outcome::new(comparison, models);
        let chosen: Option<usize> = caller.ask(move |py| choose.bind(py).call1((outcome,))?.extract())?;
        let chosen = chosen.and_then(|index| candidates.get(index));
        chosen.map(|pipeline| pipeline.fit_passes(&passes, classes).map(numbered)).transpose()
    })
}

#[pyfunction]
pub fn simplest(candidates: Vec<(f64, [f64; 3])>, bound: f64) -> Option<usize> {
    Rule::simplest(&candidates, bound)
}
