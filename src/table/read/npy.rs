//! NumPy's `.npy`: a vector or a matrix of numbers, in either order.

use std::io::Read;

use ndarray_npy::ReadableElement;
use ndarray_npy::npy::header::Header;

use super::{Outcome, Stream};
use crate::real::zeros;
use crate::table::cell::Words;
use crate::table::store::{Column, Kind, Table};

/// Elements read at a time.
const BATCH: usize = 1 << 16;
/// A damaged header may claim any shape, and each column costs memory before its values are read.
const MOST_COLUMNS: usize = 1 << 24;

pub(super) fn read(mut stream: Stream<'_>) -> Outcome<Table> {
    let header = Header::from_reader(&mut stream)?;
    let integer = |value: i128, words: &mut Words| words.integer(value);
    macro_rules! by_type {
        ($($code:literal $t:ty => $cell:expr),*) => {
            match header.type_descriptor.as_string().map(|name| name.trim_start_matches(['<', '>', '|'])) {
                $(Some($code) => read_as(stream, &header, |value: $t, words| $cell(value.into(), words)),)*
                _ => Err(format!("the array's type is {}; save it as float64", header.type_descriptor).into()),
            }
        };
    }
    let float = |value: f64, words: &mut Words| words.number(value);
    by_type!(
        "f8" f64 => float, "f4" f32 => float, "b1" bool => float,
        "i8" i64 => integer, "i4" i32 => float, "i2" i16 => float, "i1" i8 => float,
        "u8" u64 => integer, "u4" u32 => float, "u2" u16 => float, "u1" u8 => float
    )
}

fn read_as<T: ReadableElement>(
    mut stream: Stream<'_>,
    header: &Header,
    cell: impl Fn(T, &mut Words) -> f64,
) -> Outcome<Table> {
    let (rows, width) = match header.shape[..] {
        [rows] => (rows, 1),
        [rows, width @ ..=MOST_COLUMNS] => (rows, width),
        _ => return Err(format!("an array of shape {:?} is not a table", header.shape).into()),
    };
    let mut cells = zeros::<f64>(rows, width)?;
    let mut words: Vec<Words> = (0..width).map(|_| Words::default()).collect();
    let (fortran, (mut row, mut column)) = (header.layout.is_fortran(), (0, 0));
    for batch in crate::parts::steps(0..cells.len(), BATCH) {
        let bytes = stream.by_ref().take((batch.len() * size_of::<T>()) as u64);
        let values = T::read_to_end_exact_vec(bytes, &header.type_descriptor, batch.len());
        for value in values.map_err(|error| format!("the array is cut short or damaged: {error}"))? {
            cells[[row, column]] = cell(value, &mut words[column]);
            (row, column) = match fortran {
                true if row + 1 == rows => (0, column + 1),
                true => (row + 1, column),
                false if column + 1 == width => (row + 1, 0),
                false => (row, column + 1),
            };
        }
    }
    let column = |(words, at): (Words, usize)| Column {
        words: words.into_list(),
        ..Column::new(format!("column_{at}"), Kind::Number)
    };
    Ok(Table::new(words.into_iter().zip(1..).map(column).collect(), cells))
}
