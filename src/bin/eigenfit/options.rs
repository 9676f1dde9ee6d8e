//! The flags that several commands share.

use eigenfit::table::ReadOptions;
use eigenfit::{Device, Pca};

use crate::Outcome;
use crate::console::Progress;

/// A fault in the command itself, which gives exit code 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

pub fn usage<T>(message: impl Into<String>) -> Outcome<T> {
    Err(Usage(message.into()).into())
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reading")]
pub struct Reading {
    /// The text's encoding, such as windows-1252 [default: UTF-8, or what a byte-order mark says]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// The character between fields, or "tab" [default: found from the file]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    delimiter: Option<char>,
    /// The decimal mark, "." or "," [default: found from the file]
    #[arg(long, value_name = "CHAR")]
    decimal: Option<char>,
    /// The first row names the columns, even if it looks like data
    #[arg(long)]
    header: bool,
    /// No row names the columns; they become column_1, column_2, ...
    #[arg(long, conflicts_with = "header")]
    no_header: bool,
    /// Lines above the header [default: found from the file]
    #[arg(long, value_name = "N")]
    skip_lines: Option<usize>,
    /// Columns to read as text even if they hold numbers, such as postcodes
    #[arg(long, value_name = "COLUMNS")]
    pub text: Vec<String>,
    /// Read Parquet, .npy or safetensors block by block instead of into memory; a folder always is
    #[arg(long)]
    pub stream: bool,
}

fn delimiter(text: &str) -> Result<char, &'static str> {
    match text {
        "tab" | "\\t" => Ok('\t'),
        _ => text.parse().or(Err("give one character, or \"tab\"")),
    }
}

impl Reading {
    /// With `more_text` read as text too.
    pub fn options<'a>(&'a self, more_text: impl IntoIterator<Item = &'a String>) -> ReadOptions {
        let parts = self.text.iter().flat_map(|list| list.split(',')).map(String::from);
        ReadOptions {
            encoding: self.encoding.clone(),
            delimiter: self.delimiter,
            decimal: self.decimal,
            header: (self.header || self.no_header).then_some(self.header),
            skip_lines: self.skip_lines,
            text: self.text.iter().chain(more_text).cloned().chain(parts).collect(),
            every_row: false,
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Columns")]
pub struct Columns {
    /// Columns to leave out, separated by commas
    #[arg(long, value_name = "COLUMNS")]
    pub ignore: Vec<String>,
    /// Columns to use even though they would be left out
    #[arg(long, value_name = "COLUMNS")]
    pub keep: Vec<String>,
    /// The most categories of a text column that get a feature
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    pub max_categories: u32,
    /// Leave the columns in their own units instead of dividing each by its standard deviation
    #[arg(long)]
    no_scale: bool,
    /// Standardise the columns of a sparse file too, which otherwise keep their units
    #[arg(long, conflicts_with = "no_scale")]
    scale: bool,
}

impl Columns {
    /// Dividing a rare word's column by its deviation would let it outweigh all others.
    pub fn scales(&self, is_sparse_file: bool) -> bool {
        self.scale || !(self.no_scale || is_sparse_file)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Device")]
pub struct Computing {
    /// Where to compute
    #[arg(long, default_value = "auto", value_parser = ["auto", "cpu", "gpu"])]
    device: String,
}

impl Computing {
    pub fn device(&self, progress: &Progress) -> Outcome<Device> {
        Ok(progress.watch(Device::named(&self.device)?))
    }
}

/// A count, a share of the variance, or `all`.
pub fn components(text: &str) -> Result<Pca, &'static str> {
    match (text.trim(), text.trim().parse::<usize>(), text.trim().parse::<f64>()) {
        ("all", ..) => Ok(Pca::all()),
        (_, Ok(count @ 1..), _) => Ok(Pca::new(count)),
        (_, _, Ok(share)) if share > 0.0 && share < 1.0 => Ok(Pca::fraction(share)),
        _ => Err("give a count such as 5, a share of the variance such as 0.95, or \"all\""),
    }
}
