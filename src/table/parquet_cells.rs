//! The cells of a Parquet column, for tables in memory and for files read in blocks alike.

use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::ParquetError;
use parquet::schema::types::ColumnDescriptor;

use super::Kind;
use crate::real::Real;

/// How each kind of value becomes a cell. By default numbers stay themselves.
pub(crate) trait Convert {
    fn number(&mut self, value: f64) -> f64 {
        value
    }

    fn integer(&mut self, value: i128) -> f64 {
        value as f64
    }

    fn boolean(&mut self, value: bool) -> f64 {
        value.into()
    }

    fn text(&mut self, _bytes: &[u8]) -> f64 {
        f64::NAN
    }
}

/// What a table takes the column for. Booleans are text.
pub(crate) fn kind(leaf: &ColumnDescriptor) -> Kind {
    use ConvertedType as C;
    let logical = leaf.logical_type_ref();
    let timed = matches!(logical, Some(LogicalType::Date | LogicalType::Time(_) | LogicalType::Timestamp(_)));
    match (leaf.physical_type(), leaf.converted_type()) {
        _ if leaf.max_rep_level() > 0 => Kind::Unsupported,
        _ if timed => Kind::Date,
        (Type::INT96, _) | (_, C::DATE | C::TIME_MILLIS | C::TIME_MICROS) => Kind::Date,
        (_, C::TIMESTAMP_MILLIS | C::TIMESTAMP_MICROS) => Kind::Date,
        (Type::INT32 | Type::INT64 | Type::FLOAT | Type::DOUBLE, _) | (_, C::DECIMAL) => Kind::Number,
        _ if is_half(leaf) => Kind::Number,
        (Type::BOOLEAN, _) | (_, C::UTF8 | C::ENUM) => Kind::Text,
        _ => Kind::Unsupported,
    }
}

pub(crate) fn is_half(leaf: &ColumnDescriptor) -> bool {
    leaf.logical_type_ref() == Some(&LogicalType::Float16)
}

fn take<D: DataType, T: Real>(
    reader: &mut ColumnReaderImpl<D>,
    leaf: &ColumnDescriptor,
    out: &mut [T],
    cell: impl FnMut(&D::T) -> f64,
) -> Result<usize, ParquetError> {
    let (mut levels, mut values) = (Vec::with_capacity(out.len()), Vec::with_capacity(out.len()));
    let (rows, ..) = reader.read_records(out.len(), Some(&mut levels), None, &mut values)?;
    let mut cells = values.iter().map(cell);
    if values.len() == rows {
        out.iter_mut().zip(cells).for_each(|(out, cell)| *out = T::of(cell));
    } else {
        let cells =
            levels.iter().map(|&level| (level == leaf.max_def_level()).then(|| cells.next()).flatten());
        out.iter_mut().zip(cells).for_each(|(out, cell)| *out = T::of(cell.unwrap_or(f64::NAN)));
    }
    Ok(rows)
}

/// Writes the next cells, NaN for a missing one, and returns how many: fewer than `out` holds only at the end.
pub(crate) fn read<T: Real, C: Convert>(
    reader: &mut ColumnReader,
    leaf: &ColumnDescriptor,
    convert: &mut C,
    out: &mut [T],
) -> Result<usize, ParquetError> {
    let decimal = (leaf.converted_type() == ConvertedType::DECIMAL).then(|| 10f64.powi(leaf.type_scale()));
    let unsigned = matches!(leaf.converted_type(), ConvertedType::UINT_32 | ConvertedType::UINT_64);
    let integer = |value: i128, convert: &mut C| match decimal {
        Some(unit) if unit != 1.0 => convert.number(value as f64 / unit),
        _ => convert.integer(value),
    };
    let bytes = |bytes: &[u8], convert: &mut C| match (decimal, bytes) {
        // Big-endian two's complement, of up to 32 bytes.
        (Some(unit), [first, rest @ ..]) => {
            let digit = |value: i128, &byte: &u8| value.checked_mul(256)?.checked_add(byte.into());
            let rough =
                || rest.iter().fold(f64::from(*first as i8), |value, &byte| value * 256.0 + f64::from(byte));
            match rest.iter().try_fold(i128::from(*first as i8), digit) {
                Some(value) => integer(value, convert),
                None => convert.number(rough() / unit),
            }
        }
        (None, &[low, high]) if is_half(leaf) => {
            convert.number(half::f16::from_le_bytes([low, high]).to_f64())
        }
        _ => convert.text(bytes),
    };
    match reader {
        ColumnReader::BoolColumnReader(r) => take(r, leaf, out, |&v| convert.boolean(v)),
        ColumnReader::Int32ColumnReader(r) if unsigned => {
            take(r, leaf, out, |&v| integer((v as u32).into(), convert))
        }
        ColumnReader::Int64ColumnReader(r) if unsigned => {
            take(r, leaf, out, |&v| integer((v as u64).into(), convert))
        }
        ColumnReader::Int32ColumnReader(r) => take(r, leaf, out, |&v| integer(v.into(), convert)),
        ColumnReader::Int64ColumnReader(r) => take(r, leaf, out, |&v| integer(v.into(), convert)),
        ColumnReader::Int96ColumnReader(r) => take(r, leaf, out, |_| f64::NAN),
        ColumnReader::FloatColumnReader(r) => take(r, leaf, out, |&v| convert.number(v.into())),
        ColumnReader::DoubleColumnReader(r) => take(r, leaf, out, |&v| convert.number(v)),
        ColumnReader::ByteArrayColumnReader(r) => take(r, leaf, out, |v| bytes(v.data(), convert)),
        ColumnReader::FixedLenByteArrayColumnReader(r) => take(r, leaf, out, |v| bytes(v.data(), convert)),
    }
}
