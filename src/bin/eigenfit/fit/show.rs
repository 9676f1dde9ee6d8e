//! The results of a fit as a document.

use eigenfit::metrics::roc_curve;
use eigenfit::plot::Plot;
use eigenfit::{Comparison, Confusion, Metric};
use ndarray::aview1;

use super::options::Choice;
use super::results::{Coefficients, Results};
use super::threshold::Threshold;
use super::{Fitted, Options, inference, probability};
use crate::Outcome;
use crate::console::counted;
use crate::document::{Document, Grid, figure};
use crate::pca::by_size;

/// With more classes, a confusion matrix is too wide for text, and tables by class show only the first ones.
const WIDE: usize = 20;
/// With more classes, a plot of coefficients for each is too many.
const PLOTTED: usize = 6;
const LARGEST: usize = 10;

pub fn document(
    options: &Options,
    results: &Results,
    fitted: &Fitted,
    scatter: Option<Plot>,
) -> Outcome<Document> {
    let mut document = Document::default();
    results.summary.show(&mut document);
    classes(&mut document, options, results);
    fitted.comparison.iter().try_for_each(|all| candidates(&mut document, options, results, all))?;
    scores(&mut document, results, fitted, options.report.is_some())?;
    coefficients(&mut document, results, fitted.model.has_probabilities())?;
    results.inference.iter().for_each(|terms| inference::show(&mut document, terms, &results.classes[0]));
    if let Some(pca) = fitted.model.pca() {
        document.heading("Components");
        let share = 100.0 * pca.explained_variance_ratio().iter().sum::<f64>();
        document.text(format!(
            "The model uses {}, with {share:.2}% of the variance.",
            counted(pca.n_components(), "component")
        ));
        document.plot(Plot::variance(&pca.explained_variance_ratio())?);
        scatter.into_iter().for_each(|plot| document.plot(plot));
    }
    document.heading("Model");
    let (name, training) = (&results.candidates[results.chosen].name, results.training_rows);
    document.text(match results.test_rows {
        0 => format!("{name}, fitted on all {training} usable rows."),
        _ => format!("{name}, fitted on the {training} training rows only (--test-size 0 fits on all rows)."),
    });
    if let Some((threshold, positive)) = results.threshold.zip(results.positive.as_ref()) {
        let what = if fitted.model.has_probabilities() { "probability" } else { "decision value" };
        let why = match options.threshold {
            Some(Threshold::BestFor(metric)) => format!(", which gave the best {metric} on the folds"),
            _ => String::new(),
        };
        document.text(format!("It predicts {positive} above a {what} of {}{why}.", figure(threshold)));
    }
    document.text(
        options
            .out
            .as_ref()
            .map_or("Not saved; --out saves it.".into(), |path| format!("Saved as {}.", path.display())),
    );
    document.notes(&results.summary.notes);
    Ok(document)
}

fn classes(document: &mut Document, options: &Options, results: &Results) {
    let sizes = results.classes.iter().zip(&results.class_rows).take(WIDE);
    let mut sizes: Vec<String> = sizes.map(|(class, rows)| format!("{class} ({rows})")).collect();
    sizes
        .extend((results.classes.len() > WIDE).then(|| format!("and {} more", results.classes.len() - WIDE)));
    let positive =
        results.positive.as_ref().map_or(String::new(), |class| format!(" The positive class is {class}."));
    document.text(format!("Classes of \"{}\": {}.{positive}", results.target, sizes.join(", ")));
    let how = options
        .groups
        .as_ref()
        .map_or("stratified by class".into(), |name| format!("in whole groups of {name:?}"));
    let (training, test) =
        (counted(results.training_rows, "training row"), counted(results.test_rows, "test row"));
    let folds = if results.folds > 0 { format!(" in {} folds", results.folds) } else { String::new() };
    document.text(format!("{training}{folds} and {test}, {how}, seed {}.", options.seed));
    if let Some(name) = &options.weights {
        document.text(format!("Each row counts as often as {name:?} says, in the fit and in the scores."));
    }
}

fn candidates(
    document: &mut Document,
    options: &Options,
    results: &Results,
    comparison: &Comparison,
) -> Outcome {
    document.heading("Cross-validation");
    let better = if options.metric().higher_is_better() { "higher" } else { "lower" };
    let rule = match options.rule {
        Choice::Best => "the best mean",
        Choice::OneSd => "the simplest within one standard deviation of the best",
        Choice::OneSe => "the simplest within one standard error of the best",
    };
    document.text(format!(
        "Scored by {} ({better} is better), in {}. The choice is {rule}.",
        results.metric, comparison.report
    ));
    let mut grid = Grid::new(["candidate", "mean", "deviation", "rank"]);
    for (index, candidate) in results.candidates.iter().enumerate() {
        grid.row([
            candidate.name.clone(),
            figure(candidate.mean),
            figure(candidate.deviation),
            candidate.rank.to_string(),
        ]);
        if index == results.chosen {
            grid.mark();
        }
    }
    document.table(grid);
    document.plot(Plot::search(comparison)?);
    Ok(())
}

/// A summed weight, which is a whole number unless weights are given.
fn weight(value: f64) -> String {
    if value.fract() == 0.0 { value.to_string() } else { format!("{value:.2}") }
}

fn scores(document: &mut Document, results: &Results, fitted: &Fitted, plots: bool) -> Outcome {
    if results.test_rows > 0 {
        document.heading("Test scores");
        document.text(format!(
            "On {} that took no part in fitting or choosing.",
            counted(results.test_rows, "row")
        ));
    } else {
        document.heading("Cross-validated scores");
        document.text(
            "On the held-out rows of every fold. They also made the choice, so the scores may flatter.",
        );
    }
    document.text(format!("The majority baseline always predicts {}.", results.majority_class));
    let mut grid = Grid::new(["metric", "model", "baseline"]);
    for ((metric, score), (_, base)) in results.scores.0.iter().zip(&results.baseline.0) {
        grid.row([metric.to_string(), figure(*score), figure(*base)]);
    }
    document.table(grid);

    document.heading("Confusion matrix");
    let names = || results.classes.iter().map(ToString::to_string);
    if results.classes.len() <= WIDE {
        document.text("Rows are the true classes, and columns the predicted ones.");
        let mut grid = Grid::new([String::new()].into_iter().chain(names()));
        for (name, row) in names().zip(&results.confusion) {
            grid.row([name].into_iter().chain(row.iter().copied().map(weight)));
        }
        document.table(grid);
    } else {
        document.text("It is too wide for text; --report draws it and --json lists it.");
    }
    let matrix = &fitted.evaluation.confusion;
    let mut grid = Grid::new(["class", "true", "predicted", "precision", "recall"]);
    for (k, name) in names().enumerate() {
        let (actual, predicted) = (matrix.row(k).sum(), matrix.column(k).sum());
        let share = |total: f64| if total > 0.0 { figure(matrix[[k, k]] / total) } else { String::new() };
        grid.row([name, weight(actual), weight(predicted), share(predicted), share(actual)]);
    }
    document.details("Scores by class", grid);
    document.plot(Plot::confusion(&Confusion::from_matrix(results.classes.clone(), matrix.clone())?)?);
    // The curves sort every row, so they are made only for a report.
    if let Some(positive) = results
        .positive
        .as_ref()
        .filter(|_| plots && results.scores.0.iter().any(|score| score.0 == Metric::RocAuc))
    {
        let (values, truth, weights): (Vec<f64>, Vec<u32>, Vec<f64>) =
            fitted.evaluation.scores.iter().copied().collect();
        let curve = roc_curve(&truth, &values, &1, Some(&weights))?;
        document.plot(Plot::roc(&[(positive, &curve)])?);
        document.plot(Plot::precision_recall(positive, &curve, matrix.row(1).sum() / matrix.sum())?);
        if fitted.model.has_probabilities() {
            let rows = fitted
                .evaluation
                .scores
                .iter()
                .map(|&(value, class, weight)| (probability(value), class == 1, weight));
            document.plot(Plot::calibration(positive, rows)?);
        }
    }
    Ok(())
}

fn coefficients(document: &mut Document, results: &Results, logistic: bool) -> Outcome {
    let (names, outputs) = (&results.summary.features, &results.coefficients);
    document.heading("Largest coefficients");
    let what = if logistic && outputs.len() == 1 { "log-odds" } else { "decision value" };
    let whose = results.positive.as_ref().map_or("a class".into(), |class| format!("class {class}"));
    document.text(format!(
        "How much the {what} of {whose} rises when a feature rises by one standard deviation."
    ));
    let each = if outputs.len() == 1 { LARGEST } else { 3 };
    let mut largest = Grid::new(["class", "feature", "per deviation", "per unit"]).text_columns(2);
    for Coefficients { class, per_unit, per_deviation, .. } in outputs.iter().take(WIDE) {
        for j in by_size(aview1(per_deviation)).into_iter().take(each).filter(|&j| per_deviation[j] != 0.0) {
            largest.row([class.to_string(), names[j].clone(), figure(per_deviation[j]), figure(per_unit[j])]);
        }
    }
    document.table(largest);
    let unused = (0..names.len()).filter(|&j| outputs.iter().all(|output| output.per_unit[j] == 0.0)).count();
    if unused > 0 {
        document.text(format!(
            "The coefficients of {unused} of the {} are exactly 0.",
            counted(names.len(), "feature")
        ));
    }
    for Coefficients { class, per_deviation, .. } in outputs.iter().filter(|_| outputs.len() <= PLOTTED) {
        let plot = Plot::coefficients(names, per_deviation)?.title(format!("Coefficients of {class}"));
        document.plot(plot.axes("Per standard deviation", ""));
    }
    if names.len() > crate::document::MOST_TABLED {
        return Ok(());
    }
    let shown = &outputs[..outputs.len().min(WIDE)];
    let table = |value: &dyn Fn(&Coefficients, usize) -> f64| {
        let mut grid = Grid::new(
            ["feature".into()].into_iter().chain(shown.iter().map(|output| output.class.to_string())),
        );
        for (j, name) in names.iter().enumerate() {
            grid.row([name.clone()].into_iter().chain(shown.iter().map(|output| figure(value(output, j)))));
        }
        grid
    };
    let which = if shown.len() < outputs.len() {
        format!("Coefficients of the first {WIDE} classes")
    } else {
        "Every coefficient".into()
    };
    document.details(format!("{which}, per standard deviation"), table(&|output, j| output.per_deviation[j]));
    let mut per_unit = table(&|output, j| output.per_unit[j]);
    per_unit
        .row(["(intercept)".into()].into_iter().chain(shown.iter().map(|output| figure(output.intercept))));
    document.details(format!("{which}, per unit"), per_unit);
    Ok(())
}
