//! `eigenfit fit`: holds out a test set, cross-validates the candidates on the other rows, and scores the choice.

mod holdout;
mod options;
mod results;
mod show;
mod target;

use eigenfit::backend::{Batch, Evaluation, Loss, Passes, RowData, Weighting};
use eigenfit::plot::Plot;
use eigenfit::{
    AnyLabel, Device, FittedPipeline, FittedSearch, GridSearch, Model, ModelFile, StandardScaler,
};

pub use options::Options;

use self::holdout::{Holdout, TEST, trains};
use self::results::Results;
use self::target::Target;
use crate::console::Progress;
use crate::input::Input;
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
    search: FittedSearch<AnyLabel>,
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

fn fit(
    device: &Device,
    search: GridSearch,
    (train, test): (&Side<'_>, Option<Side<'_>>),
    target: &Target,
    holdout: &Holdout,
) -> eigenfit::Result<Fitted> {
    let (classes, folds) = (target.classes.len(), &holdout.folds);
    let passes = train.passes(device, classes, folds[0].train.len())?;
    let search = search.keep_fold_models(test.is_none()).fit_passes(&passes, target.labels(), folds)?;
    let evaluation = match test {
        Some(test) => evaluate(&test.passes(device, classes, 1)?, &search.model, Vec::new())?,
        None => {
            let mut total = Evaluation {
                confusion: ndarray::Array2::zeros((classes, classes)),
                log_loss: 0.0,
                scores: Vec::new(),
            };
            for (model, fold) in search.fold_models[search.comparison.chosen].iter().zip(folds) {
                let part = evaluate(&passes, model, fold.test.clone())?;
                total.confusion += &part.confusion;
                total.log_loss += part.log_loss;
                total.scores.extend(part.scores.into_iter().filter(|score| score.2 > 0.0));
            }
            total
        }
    };
    let variances = match search.model.scaler() {
        Some(scaler) => scaler.variance(),
        None => StandardScaler::new().fit_passes(&passes)?.variance(),
    };
    let priors = passes.census()?.weight.sum_axis(ndarray::Axis(0)).to_vec();
    Ok(Fitted { search, evaluation, deviations: variances.into_iter().map(f64::sqrt).collect(), priors })
}

/// Training rows on the first two components, if the model has them.
fn scatter(
    device: &Device,
    model: &FittedPipeline<AnyLabel>,
    train: &Side<'_>,
    target: &Target,
) -> Outcome<Option<Plot>> {
    let Some(components) = model.pca() else { return Ok(None) };
    let (rows, mut x) =
        train.x.sample(device, |row| train.weights.as_ref().is_none_or(|weights| weights[row] > 0.0))?;
    if let Some(scaler) = model.scaler() {
        x = scaler.transform(device, &Rows::Memory(x.view()))?;
    }
    let labels: Vec<&str> = rows.iter().map(|&row| &target.classes[train.codes[row] as usize][..]).collect();
    pca::scatter(device, components, x.view(), &labels)
}

pub fn run(options: &Options) -> Outcome {
    let search = options.search()?;
    outputs::check(
        &[&options.data],
        &[("--out", options.out.as_deref()), ("--report", options.report.as_deref())],
    )?;
    let progress = Progress::start();
    let device = options.computing.device(&progress)?;
    let input = Input::open(&options.data, &options.reading, &options.reading.options(&options.groups))?;

    progress.stage("Preparing");
    let target = Target::read(&input, options)?;
    options.metric().check(target.classes.len())?;
    let holdout = Holdout::new(&target, options)?;
    let (training, tested) = (holdout.count(trains), holdout.count(|role| role == TEST));
    let order: Option<Vec<usize>> = matches!(input, Input::Table(_)).then(|| {
        let rows = |side: fn(u32) -> bool| {
            (0..).zip(&holdout.roles).filter(move |(_, role)| side(**role)).map(|(row, _)| row)
        };
        rows(trains).chain(rows(|role| role == TEST)).collect()
    });
    let features = input.features(
        &options.data,
        &options.columns,
        &target.reserved,
        order.as_ref().map(|rows| &rows[..training]),
    )?;
    let x: Matrix = input.into_matrix(&features, order.as_deref())?;
    drop(order);

    progress.stage("Fitting");
    let train = Side::new(x.part(0..training), &target, &holdout, trains);
    let test = (tested > 0)
        .then(|| Side::new(x.part(training..training + tested), &target, &holdout, |role| role == TEST));
    let fitted = fit(&device, search, (&train, test), &target, &holdout);
    let fitted = fitted.map_err(|error| explain(error, &features.summary.features, 0))?;

    let results = Results::new(options, features.summary, &target, &holdout, &fitted)?;
    let scatter = match options.report {
        Some(_) => scatter(&device, &fitted.search.model, &train, &target)?,
        None => None,
    };
    let document = show::document(options, &results, &fitted, scatter)?;
    let title = format!("Predicting {} from {}", target.name, results.summary.file);
    let report = options.report.as_ref().map(|_| document.html(&title)).transpose()?;
    let text = if options.json { outputs::json(&results)? } else { document.terminal() };
    let model = Model::Classifier(fitted.search.model);
    let file = ModelFile { columns: Some(results.summary.features), encoder: features.encoder, model };
    options.out.iter().try_for_each(|path| file.save(path))?;
    report.iter().try_for_each(|html| outputs::write_text(options.report.as_deref(), html))?;
    progress.finish();
    outputs::write_text(None, &text)
}
