//! `eigenfit predict`: finds a model's columns in a table, and writes its results for every row.

use std::collections::HashSet;
use std::path::PathBuf;

use eigenfit::ModelFile;
use eigenfit::source::Streamed;
use eigenfit::table::{Encoding, FittedEncoder, suggests_identifier};
use ndarray::Array2;
use rayon::prelude::*;

use crate::console::{Progress, counted, listed, tell};
use crate::input::Input;
use crate::matrix::Matrix;
use crate::options::{Computing, Reading};
use crate::sheet::Sheet;
use crate::{Outcome, outputs};

#[derive(clap::Args)]
pub struct Options {
    /// A model saved by `fit`, by `pca`, or from Rust or Python
    model: PathBuf,
    /// CSV, TSV, Parquet or .npy, a folder of Parquet files, or - for standard input
    data: PathBuf,
    /// Write the CSV here [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Columns to copy to the output [default: the identifier, if there is one]
    #[arg(long, value_name = "COLUMNS")]
    id: Vec<String>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    computing: Computing,
}

/// The columns that the model reads: by its names, or without any by position.
fn columns(
    file: &ModelFile,
    input: &Input,
    carried: &[String],
    notes: &mut Vec<String>,
) -> Outcome<Vec<String>> {
    if let Some(encoder) = &file.encoder {
        return Ok(encoder.sources().iter().map(|source| source.column.clone()).collect());
    }
    let (mut names, wanted) = (input.names(), file.model.columns());
    if let Some(own) = &file.columns {
        let exact: HashSet<&String> = names.iter().collect();
        let find = |name: &String| if exact.contains(name) { Ok(name.clone()) } else { input.find(name) };
        let found = own.iter().map(find).collect::<Outcome<Vec<_>>>()?;
        // A loose match may not take another's column, as `X` would for a missing `x`.
        return match own.iter().zip(&found).find(|(name, found)| name != found && own.contains(found)) {
            Some((name, _)) => Err(format!("column {name:?} is not in the table").into()),
            None => Ok(found),
        };
    }
    let words = input.not_numeric();
    names.retain(|name| !(words.contains(name) || carried.contains(name) || suggests_identifier(name)));
    if names.len() != wanted {
        let found = format!("{} of numbers: {}", counted(names.len(), "column"), listed(&names));
        return Err(format!(
            "the model has no column names and needs {wanted} in order; the table has {found}"
        )
        .into());
    }
    notes.push(format!("the model has no column names, so it reads these in order: {}", listed(&names)));
    Ok(names)
}

/// The fill values of an encoder that can serve a streamed file.
fn fills(encoder: &FittedEncoder) -> Outcome<Vec<f64>> {
    let fills = encoder.sources().iter().map(|source| match source.encoding {
        Encoding::Number { fill } => Ok(fill),
        Encoding::OneHot { .. } => Err(format!(
            "the model reads column {:?} as text, and only numbers can be streamed",
            source.column
        )
        .into()),
    });
    fills.collect()
}

pub fn run(options: &Options) -> Outcome {
    let out = options.out.as_deref().filter(|path| !outputs::is_standard(path));
    outputs::check(&[&options.model, &options.data], &[("--out", out)])?;
    let file: ModelFile = ModelFile::load(&options.model)?;
    let progress = Progress::start();
    let device = options.computing.device(&progress)?;
    let mut reading = options.reading.options(&options.id);
    if let Some(encoder) = &file.encoder {
        reading = encoder.read_options(reading);
    }
    let input = Input::open(&options.data, &options.reading, &reading)?;

    let (mut carried, mut notes) = (input.find_all(&options.id)?, input.notes());
    let columns = columns(&file, &input, &carried, &mut notes)?;
    if carried.is_empty() {
        let known =
            file.encoder.iter().flat_map(FittedEncoder::identifiers).filter_map(|name| input.find(name).ok());
        let likely =
            input.names().into_iter().filter(|name| suggests_identifier(name) && !columns.contains(name));
        carried.extend(known.chain(likely).next());
    }
    let carried = carried.iter().map(|name| input.carry(name)).collect::<Outcome<_>>()?;
    let features = file.encoder.as_ref().map_or_else(|| columns.clone(), FittedEncoder::feature_names);
    let mut sheet = Sheet { model: &file.model, features: &features, fills: None, carried };

    let x = match (input, &file.encoder) {
        (Input::Table(table), Some(encoder)) => {
            for (column, rows) in encoder.unseen(&table)? {
                let rows = counted(rows, "row");
                notes.push(format!(
                    "column {column:?} has a category unknown to the model in {rows}, where it counts as none"
                ));
            }
            let filled = encoder.filled(&table)?;
            if !filled.is_empty() {
                let values = counted(filled.iter().map(|column| column.1).sum(), "missing value");
                notes.push(format!(
                    "filled {values} with the training mean, in {}",
                    listed(filled.iter().map(|column| &column.0))
                ));
            }
            Matrix::Memory(encoder.transform_into(table, None)?)
        }
        (Input::File(rows), encoder) => {
            sheet.fills = encoder.as_ref().map(fills).transpose()?;
            Matrix::File(Streamed::new(rows.select(&columns)?))
        }
        (table, None) => {
            let values: Vec<_> = columns.par_iter().map(|name| table.numbers(name, |_| true)).collect();
            let mut x = Array2::zeros((0, table.rows()));
            for column in values {
                x.push_row(ndarray::aview1(&column?))?;
            }
            Matrix::Memory(x.reversed_axes())
        }
    };
    let written = sheet.write(out, &device, x.all(), &progress);
    progress.finish();
    notes.iter().for_each(|note| tell("note", note));
    written
}
