//! `eigenfit fit`: holds out a test set, cross-validates the candidates on the other rows, and scores the choice.

mod holdout;
mod inference;
mod labels;
mod options;
mod results;
mod show;
mod target;
mod threshold;

use eigenfit::backend::{Batch, Evaluation, Loss, Passes, RowData, Weighting};
use eigenfit::plot::Plot;
use eigenfit::table::ReadOptions;
use eigenfit::{
    AnyLabel, Comparison, Device, FittedPipeline, Fold, Model, ModelFile, Pipeline, StandardScaler,
};

pub use options::Options;

use self::holdout::{Holdout, TEST, trains};
use self::results::Results;
use self::target::Target;
use self::threshold::Threshold;
use crate::console::Progress;
use crate::input::{Features, Input};
use crate::matrix::{Matrix, Rows, explain};
use crate::{Outcome, outputs, pca};

/// The training rows or the test rows. In a streamed file, the others are there too, with weight 0.
struct Side<'a> {
    x: Rows<'a>,
    codes: Vec<u32>,
    weights: Option<Vec<f64>>,
    /// The groups that the folds weigh.
    groups: Vec<u32>,
}

impl<'a> Side<'a> {
    fn new(x: Rows<'a>, target: &Target, holdout: &Holdout, belongs: fn(u32) -> bool) -> Self {
        let (streamed, roles) = (matches!(x, Rows::File(_)), &holdout.roles);
        let rows = || (0..roles.len()).filter(|&row| streamed || belongs(roles[row]));
        let own = |values: &[u32], row: usize| if belongs(roles[row]) { values[row] } else { 0 };
        let weight = |row: usize| {
            f64::from(belongs(roles[row])) * target.weights.as_ref().map_or(1.0, |weights| weights[row])
        };
        Self {
            x,
            codes: rows().map(|row| own(&target.codes, row)).collect(),
            weights: (streamed || target.weights.is_some()).then(|| rows().map(weight).collect()),
            groups: rows().map(|row| if trains(roles[row]) { own(roles, row) } else { 0 }).collect(),
        }
    }

    fn passes(&self, device: &Device, classes: usize, groups: usize) -> eigenfit::Result<Passes<'_>> {
        let rows = RowData {
            weights: self.weights.as_deref(),
            groups: Some(&self.groups),
            n_groups: groups,
            ..RowData::labelled(&self.codes, classes)
        };
        device.prepare(&self.x, rows)
    }
}

/// What the passes over X found.
struct Fitted {
    model: FittedPipeline<AnyLabel>,
    /// What was fitted, and the search that chose it if there was one.
    pipeline: Pipeline,
    comparison: Option<Comparison>,
    /// Without a penalty: the standard errors, or why there are none.
    terms: Option<Result<Vec<inference::Term>, String>>,
    /// On the test rows, or without any on each fold's held-out rows.
    evaluation: Evaluation,
    /// Of each feature, on the training rows.
    deviations: Vec<f64>,
    /// The weight of each class there.
    priors: Vec<f64>,
}

fn evaluate(
    passes: &Passes<'_>,
    model: &FittedPipeline<AnyLabel>,
    by_group: Vec<f64>,
) -> eigenfit::Result<Evaluation> {
    let classes = model.classes().len();
    let loss = if classes > 2 { Loss::Softmax(classes) } else { Loss::Logistic };
    let weightings = vec![Weighting { by_group, by_class: Vec::new() }];
    Ok(passes
        .evaluate(Batch { weightings, ..Batch::new(loss, model.affine().clone()) }, classes == 2)?
        .remove(0))
}

/// Each fold's model on its held-out rows, together.
fn pooled(
    passes: &Passes<'_>,
    models: &[FittedPipeline<AnyLabel>],
    folds: &[Fold],
) -> eigenfit::Result<Evaluation> {
    let mut total = evaluate(passes, &models[0], folds[0].test.clone())?;
    total.scores.retain(|score| score.2 > 0.0);
    for (model, fold) in models.iter().zip(folds).skip(1) {
        let part = evaluate(passes, model, fold.test.clone())?;
        total.confusion += &part.confusion;
        total.log_loss += part.log_loss;
        total.scores.extend(part.scores.into_iter().filter(|score| score.2 > 0.0));
    }
    Ok(total)
}

fn fit(
    device: &Device,
    (options, mut candidates): (&Options, Vec<Pipeline>),
    (train, test): (&Side<'_>, Option<Side<'_>>),
    (target, holdout): (&Target, &Holdout),
    features: &Features,
) -> eigenfit::Result<Fitted> {
    let (classes, folds) = (target.classes.len(), &holdout.folds);
    let passes = train.passes(device, classes, folds[0].train.len())?;
    let (mut model, pipeline, comparison, on_folds) = if holdout.cross_validates {
        let pools = test.is_none() || matches!(options.threshold, Some(Threshold::BestFor(_)));
        let search =
            options.search(candidates).keep_fold_models(pools).fit_passes(&passes, target.labels(), folds)?;
        let on_folds =
            search.fold_models.get(search.comparison.chosen).map(|models| pooled(&passes, models, folds));
        (
            search.model,
            search.comparison.choice().pipeline.clone(),
            Some(search.comparison),
            on_folds.transpose()?,
        )
    } else {
        let only = candidates.remove(0);
        (only.fit_passes(&passes, target.labels())?, only, None, None)
    };
    let threshold = match (options.threshold, &on_folds) {
        (Some(Threshold::Given(value)), _) => Some(value),
        (Some(Threshold::BestFor(metric)), Some(Evaluation { scores, .. })) => {
            let cut = threshold::best_cut(scores, metric)?;
            Some(if model.has_probabilities() { probability(cut) } else { cut })
        }
        _ => None,
    };
    model = model.with_threshold(threshold)?;
    let mut evaluation = match (test, on_folds) {
        (Some(test), _) => evaluate(&test.passes(device, classes, 1)?, &model, Vec::new())?,
        (None, on_folds) => on_folds.expect("without a test set, the folds are scored"),
    };
    if threshold.is_some() {
        evaluation.confusion = threshold::confusion(&evaluation.scores, model.cut());
    }
    let scaler = model.scaler().cloned().map_or_else(|| StandardScaler::new().fit_passes(&passes), Ok)?;
    let terms = options.infers().map(|infers| match infers {
        Ok(()) => inference::infer(&passes, model.classes(), features, scaler.mean()),
        Err(why) => Ok(Err(why)),
    });
    let deviations = scaler.variance().into_iter().map(f64::sqrt).collect();
    let priors = passes.census()?.weight.sum_axis(ndarray::Axis(0)).to_vec();
    Ok(Fitted { terms: terms.transpose()?, model, pipeline, comparison, evaluation, deviations, priors })
}

fn probability(log_odds: f64) -> f64 {
    1.0 / (1.0 + (-log_odds).exp())
}

/// Training rows on the first two components, if the model has them.
fn scatter(
    device: &Device,
    model: &FittedPipeline<AnyLabel>,
    train: &Side<'_>,
    target: &Target,
) -> Outcome<Option<Plot>> {
    let Some(components) = model.pca() else { return Ok(None) };
    let whole =
        model.scaler().map_or(Ok(components.clone()), |scaler| components.clone().preceded_by(scaler))?;
    let is_trained = |row: usize| train.weights.as_ref().is_none_or(|weights| weights[row] > 0.0);
    pca::scatter(device, (train.x, is_trained), &whole, |row| &target.classes[train.codes[row] as usize])
}

pub fn run(options: &Options) -> Outcome {
    // Flags that do not go together are refused before anything is read.
    options.candidates(false)?;
    outputs::check(
        &Vec::from_iter([&*options.data].into_iter().chain(options.labels.as_deref())),
        &[("--out", options.out.as_deref()), ("--report", options.report.as_deref())],
    )?;
    let progress = Progress::start();
    let device = options.computing.device(&progress)?;
    // Two files must stay in step, so neither may skip a row.
    let reading =
        ReadOptions { every_row: options.labels.is_some(), ..options.reading.options(&options.groups) };
    let labels =
        options.labels.as_ref().map(|path| Input::load(path, path.is_dir(), &reading)).transpose()?;
    let input = Input::open(&options.data, &options.reading, &reading, labels.as_ref())?;
    let align = |(labels, path)| labels::align(labels, &input, (path, &reading), options.target.as_ref());
    let labels = labels.zip(options.labels.as_deref()).map(align).transpose()?;

    progress.stage("Preparing");
    let candidates = options.candidates(input.sparse.is_some())?;
    let target = Target::read(&input, labels.as_ref(), options)?;
    if let (Some(_), count @ 3..) = (options.threshold, target.classes.len()) {
        return Err(format!("--threshold needs two classes, and {:?} has {count}", target.name).into());
    }
    options.metric().check(target.classes.len())?;
    let has_choice = candidates.len() > 1 || matches!(options.threshold, Some(Threshold::BestFor(_)));
    let holdout = Holdout::new(&target, options, has_choice)?;
    let (training, tested) = (holdout.count(trains), holdout.count(|role| role == TEST));
    let rows = |side: fn(u32) -> bool| {
        (0..).zip(&holdout.roles).filter(move |(_, role)| side(**role)).map(|(row, _)| row)
    };
    let order: Vec<usize> = rows(trains).chain(rows(|role| role == TEST)).collect();
    let features =
        input.features(&options.data, &options.columns, &target.reserved, Some(&order[..training]))?;
    let x: Matrix = input.into_matrix(features.encoder.as_ref(), Some(&order))?;
    drop(order);

    progress.stage("Fitting");
    let train = Side::new(x.part(0..training), &target, &holdout, trains);
    let test = (tested > 0)
        .then(|| Side::new(x.part(training..training + tested), &target, &holdout, |role| role == TEST));
    let fitted = fit(&device, (options, candidates), (&train, test), (&target, &holdout), &features);
    let mut fitted = fitted.map_err(|error| explain(error, &features.summary.features, 0))?;

    let results = Results::new(options, features.summary, &target, &holdout, &mut fitted)?;
    let scatter = match options.report {
        Some(_) => scatter(&device, &fitted.model, &train, &target)?,
        None => None,
    };
    let document = show::document(options, &results, &fitted, scatter)?;
    let title = format!("Predicting {} from {}", target.name, results.summary.file);
    let report = options.report.as_ref().map(|_| document.html(&title)).transpose()?;
    let text = if options.json { outputs::json(&results)? } else { document.terminal() };
    let model = Model::Classifier(fitted.model);
    let file = ModelFile { columns: Some(results.summary.features), encoder: features.encoder, model };
    options.out.iter().try_for_each(|path| file.save(path))?;
    report.iter().try_for_each(|html| outputs::write_text(options.report.as_deref(), html))?;
    progress.finish();
    outputs::write_text(None, &text)
}
