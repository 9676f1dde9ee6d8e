//! `eigenfit predict`: finds a model's columns in a table, and writes its results for every row.

use std::collections::HashSet;
use std::path::PathBuf;

use eigenfit::ModelFile;
use eigenfit::source::{RowFile, Streamed};
use eigenfit::table::{FittedEncoder, ReadOptions, Table, suggests_identifier};
use ndarray::Array2;
use rayon::prelude::*;

use crate::console::{Progress, counted, listed, tell};
use crate::input::Input;
use crate::matrix::Matrix;
use crate::options::{Computing, Reading};
use crate::sheet::Sheet;
use crate::{Outcome, outputs, sparse};

#[derive(clap::Args)]
pub struct Options {
    /// A model saved by `fit`, by `pca`, or from Rust or Python
    model: PathBuf,
    /// CSV, TSV, Parquet, .npy, safetensors, svmlight or sparse .npz, a folder of Parquet files, or - for standard input
    data: PathBuf,
    /// Write the CSV here [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Columns to copy to the output [default: the identifier, if there is one]
    #[arg(long, value_name = "COLUMNS")]
    id: Vec<String>,
    /// The index that an svmlight file gives the model's first column [default: as when the model was fitted]
    #[arg(long, value_name = "0|1", value_parser = clap::value_parser!(u8).range(0..=1))]
    first_index: Option<u8>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    computing: Computing,
}

/// The columns that may name rows.
fn row_names(input: &Input) -> Vec<String> {
    let names = input.names().into_iter().enumerate();
    names
        .filter(|(at, name)| input.table.is_index(*at) || suggests_identifier(name))
        .map(|(_, name)| name)
        .collect()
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
    let skipped = row_names(input);
    names.retain(|name| !(words.contains(name) || carried.contains(name) || skipped.contains(name)));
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

pub fn run(options: &Options) -> Outcome {
    let out = options.out.as_deref().filter(|path| !outputs::is_standard(path));
    outputs::check(&[&options.model, &options.data], &[("--out", out)])?;
    let file: ModelFile = ModelFile::load(&options.model)?;
    let progress = Progress::start();
    let device = options.computing.device(&progress)?;
    let mut reading = ReadOptions { every_row: true, ..options.reading.options(&options.id) };
    if let Some(encoder) = &file.encoder {
        reading = encoder.read_options(reading);
    }
    let mut input = Input::open(&options.data, &options.reading, &reading, None)?;
    // Each row is needed once, so loading would gain nothing.
    input.is_streamed |= !outputs::is_standard(&options.data) && Table::can_open(&options.data);

    let (mut carried, mut notes) = (input.find_all(&options.id)?, input.table.notes().to_vec());
    let numbered = input
        .sparse
        .as_ref()
        .map(|data| sparse::columns_for(&file, data, options.first_index))
        .transpose()?;
    let columns = numbered
        .clone()
        .map_or_else(|| columns(&file, &input, &carried, &mut notes), |at| Ok(sparse::names(at)))?;
    if carried.is_empty() && numbered.is_none() {
        let known =
            file.encoder.iter().flat_map(FittedEncoder::identifiers).filter_map(|name| input.find(name).ok());
        let likely = row_names(&input).into_iter().filter(|name| !columns.contains(name));
        carried.extend(known.chain(likely).next());
    }
    let carried = carried.iter().map(|name| input.carry(name)).collect::<Outcome<_>>()?;
    let features = file.encoder.as_ref().map_or_else(|| columns.clone(), FittedEncoder::feature_names);
    let sheet = Sheet { model: &file.model, features: &features, carried };

    let x = match &file.encoder {
        Some(encoder) => {
            notes.extend(encoder.notes(&input.table)?);
            input.into_matrix(Some(encoder), None)?
        }
        None if let Some((data, columns)) = input.sparse.as_ref().zip(numbered) => {
            let (x, unknown) = data.select(None, columns)?;
            notes.extend((unknown > 0).then(|| {
                format!("left out for having an index unknown to the model: {}", counted(unknown, "value"))
            }));
            Matrix::Sparse(x)
        }
        None if input.is_streamed => {
            Matrix::File(Box::new(Streamed::new(RowFile::from(input.table).select(&columns)?)))
        }
        None => {
            let values: Vec<_> = columns.par_iter().map(|name| input.numbers(name, |_| true)).collect();
            let mut x = Array2::zeros((0, input.table.rows()));
            for column in values {
                x.push_row(ndarray::aview1(&column?))?;
            }
            Matrix::Double(x.reversed_axes())
        }
    };
    let written = sheet.write(out, &device, x.all(), &progress);
    progress.finish();
    notes.iter().for_each(|note| tell("note", note));
    written
}
