//! The command line: from a table to a cross-validated model, predictions, components and a report.

mod bench;
mod console;
mod document;
mod fit;
mod input;
mod matrix;
mod options;
mod outputs;
mod pca;
mod predict;
mod sheet;
mod sparse;
mod summary;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use eigenfit::Device;
use eigenfit::backend::SimdLevel;

use console::printable;
use options::Usage;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// PCA and linear classifiers for tables, on any GPU or the CPU
#[derive(Parser)]
#[command(
    version,
    after_help = "\
Examples:
  eigenfit fit data.csv --target diagnosis --out model.json --report report.html
  eigenfit predict model.json new.csv
  eigenfit pca data.csv --components 0.95 --out scores.csv"
)]
enum Command {
    /// Choose a classifier by cross-validation, and score it on held-out rows
    Fit(Box<fit::Options>),
    /// Apply a saved model to a table, and write CSV
    Predict(predict::Options),
    /// Find the principal components of a table
    Pca(pca::Options),
    /// Check and time every pass and fit on synthetic data
    Bench(bench::Options),
    /// List the CPU and the GPUs
    Devices,
}

fn devices(out: &mut dyn Write) -> Outcome {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    writeln!(out, "cpu  {cores} cores, {}", SimdLevel::best().name())?;
    match Device::gpu() {
        Ok(gpu) => {
            let chosen = gpu.adapter().map(|adapter| adapter.to_string());
            for adapter in Device::adapters().iter().map(ToString::to_string) {
                let mark = if chosen.as_ref() == Some(&adapter) { " (--device gpu)" } else { "" };
                writeln!(out, "gpu  {}{mark}", printable(&adapter))?;
            }
        }
        Err(why) => writeln!(out, "{why}")?,
    }
    Ok(())
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Fit(options) => fit::run(&options),
        Command::Predict(options) => predict::run(&options),
        Command::Pca(options) => pca::run(&options),
        Command::Bench(options) => bench::run(&options, &mut io::stdout()),
        Command::Devices => devices(&mut io::stdout()),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    console::tell("error", &error.to_string());
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}
