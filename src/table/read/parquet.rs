//! Parquet, through its column readers.

use std::io::Read;

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::ColumnDescriptor;

use super::{Outcome, Stream};
use crate::error::Error;
use crate::table::cell::{MISSING, Words, tidy};
use crate::table::parquet_cells::{self, Convert, kind};
use crate::table::store::{Column, Kind, Table};

impl Convert for Words {
    fn number(&mut self, value: f64) -> f64 {
        Words::number(self, value)
    }

    fn integer(&mut self, value: i128) -> f64 {
        Words::integer(self, value)
    }

    fn boolean(&mut self, value: bool) -> f64 {
        self.cell(if value { "True" } else { "False" })
    }

    fn text(&mut self, bytes: &[u8]) -> f64 {
        self.cell(&tidy(&String::from_utf8_lossy(bytes)))
    }
}

pub(super) fn read(mut stream: Stream<'_>) -> Outcome<Table> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes)?;
    let file = SerializedFileReader::new(Bytes::from(bytes))?;
    let metadata = file.metadata().file_metadata();
    let leaves = metadata.schema_descr().columns();
    let column = |leaf: &ColumnDescriptor| match kind(leaf) {
        Kind::Unsupported => Column::new(leaf.path().parts()[0].clone(), Kind::Unsupported),
        kind => Column::new(leaf.path().string(), kind),
    };
    let groups =
        (0..file.num_row_groups()).map(|group| file.get_row_group(group)).collect::<Result<Vec<_>, _>>()?;
    let source = |at: usize| {
        let (leaf, mut groups, mut reader) = (&leaves[at], groups.iter(), None);
        let mut next = move |count: usize, words: &mut Words, out: &mut Vec<f64>| {
            let mut filled =
                if matches!(kind(leaf), Kind::Date | Kind::Unsupported) { count } else { out.len() };
            out.resize(count, MISSING);
            while filled < count {
                if let Some(reader) = &mut reader {
                    filled += parquet_cells::read(reader, leaf, words, &mut out[filled..])?;
                }
                if filled < count {
                    let group = groups.next().ok_or_else(|| ParquetError::EOF("too few values".into()))?;
                    reader = Some(group.get_column_reader(at)?);
                }
            }
            Ok(())
        };
        Ok(move |count: usize, words: &mut Words, out: &mut Vec<f64>| {
            next(count, words, out).map_err(|error: ParquetError| Error::Column {
                column: leaf.path().string(),
                problem: format!("cannot be read: {error}"),
            })
        })
    };
    Ok(Table::gather(
        leaves.iter().map(|leaf| column(leaf)).collect(),
        metadata.num_rows().try_into()?,
        source,
    )?)
}
