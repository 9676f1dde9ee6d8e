//! Parquet, through its column readers.

use std::io::Read;

use bytes::Bytes;
use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::ColumnDescriptor;

use super::{Outcome, Stream};
use crate::error::Error;
use crate::table::cell::{MISSING, Words, tidy};
use crate::table::store::{Column, Kind, Table};

fn kind(leaf: &ColumnDescriptor) -> Kind {
    use ConvertedType as C;
    let logical = leaf.logical_type_ref();
    let timed = matches!(logical, Some(LogicalType::Date | LogicalType::Time(_) | LogicalType::Timestamp(_)));
    match (leaf.physical_type(), leaf.converted_type()) {
        _ if leaf.max_rep_level() > 0 => Kind::Unsupported,
        _ if timed => Kind::Date,
        (Type::INT96, _) | (_, C::DATE | C::TIME_MILLIS | C::TIME_MICROS) => Kind::Date,
        (_, C::TIMESTAMP_MILLIS | C::TIMESTAMP_MICROS) => Kind::Date,
        (Type::INT32 | Type::INT64 | Type::FLOAT | Type::DOUBLE, _) | (_, C::DECIMAL) => Kind::Number,
        _ if logical == Some(&LogicalType::Float16) => Kind::Number,
        (Type::BOOLEAN, _) | (_, C::UTF8 | C::ENUM) => Kind::Text,
        _ => Kind::Unsupported,
    }
}

/// Appends up to `count` cells, and returns how many.
fn take<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    leaf: &ColumnDescriptor,
    count: usize,
    out: &mut Vec<f64>,
    cell: impl FnMut(T::T) -> f64,
) -> Result<usize, ParquetError> {
    let (mut levels, mut values) = (Vec::new(), Vec::new());
    let (rows, ..) = reader.read_records(count, Some(&mut levels), None, &mut values)?;
    let mut cells = values.into_iter().map(cell);
    match leaf.max_def_level() {
        0 => out.extend(cells),
        present => out.extend(
            levels.iter().map(|&level| (level == present).then(|| cells.next()).flatten().unwrap_or(MISSING)),
        ),
    }
    Ok(rows)
}

fn take_any(
    reader: &mut ColumnReader,
    leaf: &ColumnDescriptor,
    count: usize,
    words: &mut Words,
    out: &mut Vec<f64>,
) -> Result<usize, ParquetError> {
    let decimal = (leaf.converted_type() == ConvertedType::DECIMAL).then(|| 10f64.powi(leaf.type_scale()));
    let unsigned = matches!(leaf.converted_type(), ConvertedType::UINT_32 | ConvertedType::UINT_64);
    let integer = |value: i128, words: &mut Words| match decimal {
        Some(unit) if unit != 1.0 => words.number(value as f64 / unit),
        _ => words.integer(value),
    };
    let bytes = |bytes: &[u8], words: &mut Words| match (decimal, bytes) {
        // Big-endian two's complement, of up to 32 bytes.
        (Some(unit), [first, rest @ ..]) => {
            let digit = |value: i128, &byte: &u8| value.checked_mul(256)?.checked_add(byte.into());
            let rough =
                || rest.iter().fold(f64::from(*first as i8), |value, &byte| value * 256.0 + f64::from(byte));
            match rest.iter().try_fold(i128::from(*first as i8), digit) {
                Some(value) => integer(value, words),
                None => words.number(rough() / unit),
            }
        }
        (None, &[low, high]) if leaf.logical_type_ref() == Some(&LogicalType::Float16) => {
            words.number(half::f16::from_le_bytes([low, high]).to_f64())
        }
        _ => words.cell(&tidy(&String::from_utf8_lossy(bytes))),
    };
    match reader {
        ColumnReader::BoolColumnReader(r) => {
            take(r, leaf, count, out, |v| words.cell(if v { "True" } else { "False" }))
        }
        ColumnReader::Int32ColumnReader(r) => {
            take(r, leaf, count, out, |v| integer(if unsigned { (v as u32).into() } else { v.into() }, words))
        }
        ColumnReader::Int64ColumnReader(r) => {
            take(r, leaf, count, out, |v| integer(if unsigned { (v as u64).into() } else { v.into() }, words))
        }
        ColumnReader::Int96ColumnReader(r) => take(r, leaf, count, out, |_| MISSING),
        ColumnReader::FloatColumnReader(r) => take(r, leaf, count, out, |v| words.number(v.into())),
        ColumnReader::DoubleColumnReader(r) => take(r, leaf, count, out, |v| words.number(v)),
        ColumnReader::ByteArrayColumnReader(r) => take(r, leaf, count, out, |v| bytes(v.data(), words)),
        ColumnReader::FixedLenByteArrayColumnReader(r) => {
            take(r, leaf, count, out, |v| bytes(v.data(), words))
        }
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
            if matches!(kind(leaf), Kind::Date | Kind::Unsupported) {
                out.resize(count, MISSING);
            }
            while out.len() < count {
                let taken =
                    reader.as_mut().map(|reader| take_any(reader, leaf, count - out.len(), words, out));
                if taken.transpose()?.unwrap_or(0) == 0 {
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
