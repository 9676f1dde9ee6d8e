//! `eigenfit pca`: the principal components of a table's numbers.

use std::io::Write;
use std::path::PathBuf;

use eigenfit::backend::Affine;
use eigenfit::plot::Plot;
use eigenfit::table::{Encoder, Labels, Reason};
use eigenfit::{Data, Device, FittedPca, Model, ModelFile, Pca};
use ndarray::{ArrayView1, Axis};
use serde::Serialize;

use crate::console::{Progress, counted};
use crate::document::{Document, Grid, MOST_TABLED, figure};
use crate::input::Input;
use crate::matrix::{Rows, explain};
use crate::options::{Columns, Computing, Reading, components, usage};
use crate::sheet::Sheet;
use crate::summary::Summary;
use crate::{Outcome, outputs};

/// A column with more distinct values cannot colour a plot legibly.
const MOST_COLOURS: usize = 100;
/// The leading components whose loadings are tabled, and those that are plotted.
const TABLED: usize = 20;
const PLOTTED: usize = 2;

#[derive(clap::Args)]
pub struct Options {
    /// CSV, TSV, Parquet, .npy, safetensors, svmlight or sparse .npz, a folder of Parquet files, or - for standard input
    data: PathBuf,
    /// A count such as 2, a share of the variance such as 0.95, or "all" [default: 0.95, or up to 50 for a sparse file]
    #[arg(long, value_name = "N", value_parser = components)]
    components: Option<Pca>,
    /// Give each score unit variance
    #[arg(long)]
    whiten: bool,
    /// A column of classes: it is left out, colours the plot and is copied to the scores
    #[arg(short, long, visible_alias = "label", value_name = "COLUMN")]
    target: Option<String>,
    /// Columns to leave out and copy to the scores [default: the identifier, if there is one]
    #[arg(long, value_name = "COLUMNS")]
    id: Vec<String>,
    /// Write the scores as CSV; - is standard output
    #[arg(short, long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Save the model, for `predict`
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// Write a report as one HTML file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    columns: Columns,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    computing: Computing,
}

#[derive(Serialize)]
struct Results<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    scaled: bool,
    components: usize,
    explained_variance: &'a [f64],
    explained_variance_ratio: Vec<f64>,
    cumulative_ratio: Vec<f64>,
    /// Components × features.
    loadings: Vec<Vec<f64>>,
    device: &'a str,
}

/// The columns of categories that `--keep` does not name. They are mostly classes, which would distort the components.
fn categories(input: &Input, options: &Options, reserved: &[String]) -> Outcome<Vec<String>> {
    let (table, mut words) = (&input.table, input.not_numeric());
    let named =
        [reserved, &input.find_all(&options.columns.keep)?, &input.find_all(&options.columns.ignore)?]
            .concat();
    words.retain(|name| !named.contains(name));
    let others = input.names().into_iter().filter(|name| !words.contains(name));
    // The encoder tells categories from identifiers, dates and free text, and fails if there are none.
    let encoder = Some(&words)
        .filter(|words| !words.is_empty())
        .and_then(|_| Encoder::new().ignore(others).fit(table, None).ok());
    Ok(encoder.iter().flat_map(|encoder| encoder.sources()).map(|source| source.column.clone()).collect())
}

pub fn run(options: &Options) -> Outcome {
    let out = options.out.as_deref().filter(|path| !outputs::is_standard(path));
    let scores_on_stdout = options.out.is_some() && out.is_none();
    if scores_on_stdout && options.json {
        return usage("--json and --out - cannot share standard output");
    }
    let files =
        [("--out", out), ("--model", options.model.as_deref()), ("--report", options.report.as_deref())];
    outputs::check(&[&options.data], &files)?;
    let progress = Progress::start();
    let device = options.computing.device(&progress)?;
    let input = Input::open(&options.data, &options.reading, &options.reading.options(&options.id), None)?;

    let (mut copied, target) =
        (input.find_all(&options.id)?, options.target.as_ref().map(|name| input.find(name)).transpose()?);
    let mut reserved: Vec<String> = copied.iter().chain(&target).cloned().collect();
    let categories =
        if input.sparse.is_some() { Vec::new() } else { categories(&input, options, &reserved)? };
    reserved.extend(categories.iter().cloned());
    let mut features = input.features(&options.data, &options.columns, &reserved, None).map_err(|error| {
        match (error.downcast_ref(), categories.is_empty()) {
            (Some(eigenfit::Error::Shape { .. }), false) => {
                format!("{error}; text is used only if --keep names it").into()
            }
            _ => error,
        }
    })?;
    let summary = &mut features.summary;
    copied.iter().for_each(|name| summary.leave_out(name, Reason::Identifier));
    target.iter().for_each(|name| summary.leave_out(name, "the target"));
    categories.iter().for_each(|name| summary.leave_out(name, "text, which --keep would encode"));
    if copied.is_empty() {
        copied.extend(summary.identifier().cloned());
    }
    copied.extend(target.clone());
    let carried = copied
        .iter()
        .filter(|_| options.out.is_some())
        .map(|name| input.carry(name))
        .collect::<Outcome<_>>()?;
    let colours = target.iter().chain(&categories).filter(|_| options.report.is_some());
    let colours = colours
        .filter_map(|name| input.table.labels(name).ok())
        .find(|labels| labels.classes.len() <= MOST_COLOURS);
    let is_sparse_file = input.sparse.is_some();
    let x = input.into_matrix(features.encoder.as_ref(), None)?;

    progress.stage("Fitting");
    let (rows, columns) = x.all().size();
    // Most of the variance of text takes thousands of components.
    let usual = if is_sparse_file { Pca::new(rows.min(columns).clamp(1, 50)) } else { Pca::fraction(0.95) };
    let (pca, names) =
        (options.components.unwrap_or(usual).whiten(options.whiten), &features.summary.features);
    let pca = if !options.columns.scales(is_sparse_file) {
        pca.fit(&device, &x.all())
    } else {
        pca.fit_scaled(&device, &x.all())
    };
    let pca = pca.map_err(|error| explain(error, names, 0))?;
    let scatter = match options.report {
        Some(_) => coloured_scatter(&device, x.all(), &pca, colours)?,
        None => None,
    };
    let document = show(&features.summary, &pca, scatter)?;
    let text =
        if options.json { outputs::json(&results(&features.summary, &pca))? } else { document.terminal() };
    let title = format!("Principal components of {}", features.summary.file);
    let report = options.report.as_ref().map(|_| document.html(&title)).transpose()?;

    let file = ModelFile { columns: Some(names.clone()), encoder: features.encoder, model: Model::Pca(pca) };
    let write_scores = |path| {
        Sheet { model: &file.model, features: names, carried }.write(path, &device, x.all(), &progress)
    };
    let write_rest = || -> Outcome {
        options.model.iter().try_for_each(|path| file.save(path))?;
        report.iter().try_for_each(|html| outputs::write_text(options.report.as_deref(), html))
    };
    // Files come before standard output, whose reader may leave early.
    if scores_on_stdout {
        write_rest()?;
        write_scores(None)?;
        progress.finish();
        return Ok(std::io::stderr().write_all(text.as_bytes())?);
    }
    if out.is_some() {
        write_scores(out)?;
    }
    write_rest()?;
    progress.finish();
    outputs::write_text(None, &text)
}

fn results<'a>(summary: &'a Summary, pca: &'a FittedPca) -> Results<'a> {
    Results {
        summary,
        scaled: pca.scale().is_some(),
        components: pca.n_components(),
        explained_variance: pca.explained_variance(),
        explained_variance_ratio: pca.explained_variance_ratio(),
        cumulative_ratio: pca.cumulative_ratio(),
        loadings: pca.components().rows().into_iter().map(|row| row.to_vec()).collect(),
        device: &pca.report().device,
    }
}

fn coloured_scatter(
    device: &Device,
    x: Rows<'_>,
    pca: &FittedPca,
    colours: Option<Labels>,
) -> Outcome<Option<Plot>> {
    let name = |row: usize| match &colours {
        Some(labels) => labels
            .rows
            .binary_search(&row)
            .map_or("(missing)", |at| &labels.classes[labels.codes[at] as usize]),
        None => "rows",
    };
    scatter(device, (x, |_| true), pca, name)
}

/// Some of the `eligible` rows on the first two components, if there are two.
pub fn scatter<'n>(
    device: &Device,
    (x, eligible): (Rows<'_>, impl Fn(usize) -> bool + Sync),
    pca: &FittedPca,
    label: impl Fn(usize) -> &'n str,
) -> Outcome<Option<Plot>> {
    let [first, second, ..] = pca.explained_variance_ratio()[..] else { return Ok(None) };
    let Affine { origin, coef, .. } = pca.affine();
    let (rows, scores) =
        x.sample(device, eligible, &Affine::linear(origin, coef.select(Axis(0), &[0, 1])))?;
    let labels: Vec<&str> = rows.into_iter().map(label).collect();
    let plot = Plot::scatter(&scores, &labels)?;
    let axis = |k: usize, share: f64| format!("PC{k} ({} of the variance)", percent(share));
    let title = format!("{} on the first two components", counted(labels.len(), "row"));
    Ok(Some(plot.title(title).axes(axis(1, first), axis(2, second))))
}

fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}

/// The positions of `values`, largest in size first.
pub fn by_size(values: ArrayView1<'_, f64>) -> Vec<usize> {
    let mut order: Vec<usize> = (0..values.len()).collect();
    order.sort_by(|&a, &b| values[b].abs().total_cmp(&values[a].abs()));
    order
}

fn show(summary: &Summary, pca: &FittedPca, scatter: Option<Plot>) -> Outcome<Document> {
    let (mut document, names, loadings) = (Document::default(), &summary.features, pca.components());
    let (shares, cumulative) = (pca.explained_variance_ratio(), pca.cumulative_ratio());
    summary.show(&mut document);
    document.heading("Components");
    document.text(match pca.scale() {
        Some(_) => "Each column was centred and divided by its standard deviation (--no-scale only centres).",
        None => "Each column was centred and not scaled, so those with the largest spread count most.",
    });
    let (count, total) =
        (counted(pca.n_components(), "component"), percent(cumulative[cumulative.len() - 1]));
    document.text(format!("{count} with {total} of the variance; {}.", pca.report()));
    let mut grid =
        Grid::new(["component", "largest loadings", "variance", "share", "cumulative"]).text_columns(2);
    for (k, component) in loadings.rows().into_iter().enumerate() {
        let largest: Vec<String> = by_size(component)
            .iter()
            .take(2)
            .map(|&j| format!("{} {:+.2}", names[j], component[j]))
            .collect();
        let variance = figure(pca.explained_variance()[k]);
        grid.row([
            format!("PC{}", k + 1),
            largest.join(", "),
            variance,
            percent(shares[k]),
            percent(cumulative[k]),
        ]);
    }
    document.table(grid);
    document.plot(Plot::variance(&shares)?);
    scatter.into_iter().for_each(|plot| document.plot(plot));
    for (k, component) in (1..=PLOTTED).zip(loadings.rows()) {
        document.plot(
            Plot::coefficients(names, component)?.title(format!("Loadings of PC{k}")).axes("Loading", ""),
        );
    }
    if names.len() <= MOST_TABLED {
        let tabled = pca.n_components().min(TABLED);
        let mut grid =
            Grid::new(["feature".into()].into_iter().chain((1..=tabled).map(|k| format!("PC{k}"))));
        for (name, column) in names.iter().zip(loadings.columns()) {
            grid.row(
                [name.clone()]
                    .into_iter()
                    .chain(column.iter().take(tabled).map(|value| format!("{value:.4}"))),
            );
        }
        document.details(format!("Every loading of the first {}", counted(tabled, "component")), grid);
    }
    document.notes(&summary.notes);
    Ok(document)
}
