//! One leaf of a Parquet schema: what it holds, and its values as cells.

use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result};
use parquet::record::Field;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

use super::Convert;
use crate::parts::steps;
use crate::real::{Precision, Real};
use crate::table::Kind;

/// Rows of lists that are spread over their columns at a time.
const TILE: usize = 64;
/// The first lists that show whether all have one length.
const PROBED: usize = 256;

/// What its values are, and the narrowest type that holds them if they are numbers or booleans. `None` if all are null.
pub(super) fn holds(leaf: &ColumnDescriptor) -> Option<(Kind, Option<Precision>)> {
    use {ConvertedType as C, LogicalType as L};
    let number = |precision| (Kind::Number, Some(precision));
    Some(match (leaf.physical_type(), leaf.converted_type(), leaf.logical_type_ref()) {
        (.., Some(L::Unknown)) => return None,
        (.., Some(L::Date | L::Time(_) | L::Timestamp(_)))
        | (Type::INT96, ..)
        | (_, C::DATE | C::TIME_MILLIS | C::TIME_MICROS | C::TIMESTAMP_MILLIS | C::TIMESTAMP_MICROS, _) => {
            (Kind::Date, None)
        }
        (Type::FLOAT, ..)
        | (_, C::INT_8 | C::INT_16 | C::UINT_8 | C::UINT_16, _)
        | (.., Some(L::Float16)) => number(Precision::Single),
        (Type::INT32 | Type::INT64 | Type::DOUBLE, ..) | (_, C::DECIMAL, _) => number(Precision::Double),
        (Type::BOOLEAN, ..) => (Kind::Text, Some(Precision::Single)),
        (_, C::UTF8 | C::ENUM, _) => (Kind::Text, None),
        _ => (Kind::Unsupported, None),
    })
}

/// Parquet's definition and repetition levels.
type Levels = [Vec<i16>; 2];

/// How many rows there were of those asked for, and their values.
fn records<D: DataType>(reader: &mut ColumnReaderImpl<D>, rows: usize) -> Result<(usize, Vec<D::T>, Levels)> {
    let (mut values, mut defined, mut repeated) =
        (Vec::with_capacity(rows), Vec::with_capacity(rows), Vec::new());
    let (rows, ..) = reader.read_records(rows, Some(&mut defined), Some(&mut repeated), &mut values)?;
    Ok((rows, values, [defined, repeated]))
}

/// The definition levels of each row's list. `None` for a null or empty one.
fn lists<'a>(leaf: &ColumnDescriptor, levels: &'a Levels) -> impl Iterator<Item = Option<&'a [i16]>> {
    let (mut defined, present) = (&levels[0][..], leaf.max_def_level());
    let lists =
        levels[1].chunk_by(|_, &next| next > 0).filter_map(move |list| defined.split_off(..list.len()));
    lists.map(move |list| (list.len() > 1 || list[0] == present).then_some(list))
}

/// The length of the first lists, if they all have the same.
pub(super) fn list_length(reader: ColumnReader, leaf: &ColumnDescriptor) -> Result<Option<usize>> {
    let levels = match reader {
        ColumnReader::Int32ColumnReader(mut r) => records(&mut r, PROBED)?.2,
        ColumnReader::Int64ColumnReader(mut r) => records(&mut r, PROBED)?.2,
        ColumnReader::FloatColumnReader(mut r) => records(&mut r, PROBED)?.2,
        ColumnReader::DoubleColumnReader(mut r) => records(&mut r, PROBED)?.2,
        ColumnReader::FixedLenByteArrayColumnReader(mut r) => records(&mut r, PROBED)?.2,
        _ => return Ok(None),
    };
    let mut lengths = lists(leaf, &levels).flatten().map(<[i16]>::len);
    Ok(lengths.next().filter(|&first| lengths.all(|length| length == first)))
}

/// Where a leaf's values go, or those at one place of its lists.
pub(super) struct Out<'a, T, C> {
    pub place: usize,
    pub cells: &'a mut [T],
    pub convert: &'a mut C,
}

fn take<D: DataType, T: Real, C>(
    reader: &mut ColumnReaderImpl<D>,
    (leaf, width): (&ColumnDescriptor, usize),
    outs: &mut [Out<'_, T, C>],
    cell: impl Fn(&D::T, &mut C) -> f64,
) -> Result<()> {
    let wanted = outs[0].cells.len();
    let (rows, values, levels) = records(reader, wanted)?;
    if rows < wanted {
        return Err(ParquetError::EOF("it has too few values".into()));
    }
    let is_list = leaf.max_rep_level() > 0;
    if is_list && let Some(list) = lists(leaf, &levels).flatten().find(|list| list.len() != width) {
        return Err(ParquetError::General(format!(
            "its first lists hold {width} values, and one holds {}",
            list.len()
        )));
    }
    if values.len() == rows * width {
        for tile in steps(0..rows, if is_list { TILE } else { rows }) {
            for Out { place, cells, convert } in &mut *outs {
                let pairs = cells[tile.clone()].iter_mut();
                match &values[tile.start * width + *place..] {
                    values if is_list => pairs
                        .zip(values.iter().step_by(width))
                        .for_each(|(out, v)| *out = T::of(cell(v, convert))),
                    values => pairs.zip(values).for_each(|(out, v)| *out = T::of(cell(v, convert))),
                }
            }
        }
        return Ok(());
    }
    let (mut values, mut row) = (values.iter(), Vec::with_capacity(width));
    let mut fill = |(index, defined): (usize, Option<&[i16]>)| {
        let value = |&level: &i16| (level == leaf.max_def_level()).then(|| values.next()).flatten();
        row.clear();
        row.extend(defined.unwrap_or_default().iter().map(value));
        for Out { place, cells, convert } in &mut *outs {
            cells[index] = T::of(row.get(*place).copied().flatten().map_or(f64::NAN, |v| cell(v, convert)));
        }
    };
    match is_list {
        true => lists(leaf, &levels).take(rows).enumerate().for_each(&mut fill),
        false => levels[0].chunks(1).map(Some).take(rows).enumerate().for_each(&mut fill),
    }
    Ok(())
}

/// Writes the next cells, NaN for a missing one. `width` is the length of the leaf's lists, or 1.
pub(super) fn read<T: Real, C: Convert>(
    reader: &mut ColumnReader,
    leaf: &ColumnDescPtr,
    width: usize,
    outs: &mut [Out<'_, T, C>],
) -> Result<()> {
    let decimal = (leaf.converted_type() == ConvertedType::DECIMAL).then(|| 10f64.powi(leaf.type_scale()));
    let unsigned = matches!(leaf.converted_type(), ConvertedType::UINT_32 | ConvertedType::UINT_64);
    let is_half = leaf.logical_type_ref() == Some(&LogicalType::Float16);
    let is_date = matches!(holds(leaf), Some((Kind::Date, _)));
    let date = |field: Field, convert: &mut C| convert.text(&field.to_string());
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
        (None, &[low, high]) if is_half => convert.number(half::f16::from_le_bytes([low, high]).to_f64()),
        _ => convert.text(&String::from_utf8_lossy(bytes)),
    };
    use ColumnReader as R;
    let shape = (&**leaf, width);
    match reader {
        R::BoolColumnReader(r) => take(r, shape, outs, |&v, c| c.boolean(v)),
        R::Int32ColumnReader(r) => take(r, shape, outs, |&v, c| match is_date {
            true => date(Field::convert_int32(leaf, v), c),
            false => integer(if unsigned { (v as u32).into() } else { v.into() }, c),
        }),
        R::Int64ColumnReader(r) => take(r, shape, outs, |&v, c| match is_date {
            true => date(Field::convert_int64(leaf, v), c),
            false => integer(if unsigned { (v as u64).into() } else { v.into() }, c),
        }),
        R::Int96ColumnReader(r) => take(r, shape, outs, |&v, c| date(Field::convert_int96(leaf, v), c)),
        R::FloatColumnReader(r) => take(r, shape, outs, |&v, c| c.number(v.into())),
        R::DoubleColumnReader(r) => take(r, shape, outs, |&v, c| c.number(v)),
        R::ByteArrayColumnReader(r) => take(r, shape, outs, |v, c| bytes(v.data(), c)),
        R::FixedLenByteArrayColumnReader(r) => take(r, shape, outs, |v, c| bytes(v.data(), c)),
    }
}
