//! NumPy's `.npy` and safetensors: vectors and matrices of numbers with the same rows.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Range;

use ndarray::{Array2, ArrayViewMut2, Axis, s};
use ndarray_npy::npy::header::Header;
use rayon::prelude::*;

use super::bytes::{Reader, Source};
use super::{Convert, Visitor};
use crate::error::Result;
use crate::parts::steps;
use crate::real::{Precision, Real, any_beyond, flat_mut, zeros};
use crate::source::block_rows;
use crate::table::cell::INEXACT;
use crate::table::store::{Column, Kind};

/// A damaged header may claim any shape, and each column costs memory before its values are read.
const MOST_COLUMNS: usize = 1 << 24;
/// Values that one thread reads at a time.
const RUN: usize = 1 << 16;

/// A type of value: NumPy's letter for its kind, or `B` for bfloat16, and its bytes.
#[derive(Clone, Copy, Debug)]
struct Element {
    kind: char,
    size: usize,
    is_swapped: bool,
}

impl Element {
    fn new(kind: char, size: usize, is_big_endian: bool) -> Option<Self> {
        let is_known =
            matches!((kind, size), ('f', 2 | 4 | 8) | ('B', 2) | ('i' | 'u', 1 | 2 | 4 | 8) | ('b', 1));
        is_known.then_some(Self { kind, size, is_swapped: is_big_endian != cfg!(target_endian = "big") })
    }

    fn precision(self) -> Precision {
        if self.size <= 2 || self.size == 4 && self.kind == 'f' {
            Precision::Single
        } else {
            Precision::Double
        }
    }

    fn bytes(self, mut reader: Reader, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count * self.size];
        reader.read_exact(&mut bytes)?;
        if self.is_swapped {
            bytes.chunks_mut(self.size).for_each(<[u8]>::reverse);
        }
        Ok(bytes)
    }

    fn read<T: Real>(self, mut reader: Reader, out: &mut [T]) -> io::Result<()> {
        fn widen<T: Real, const N: usize>(bytes: &[u8], out: &mut [T], value: impl Fn([u8; N]) -> f64) {
            out.iter_mut().zip(bytes.as_chunks().0).for_each(|(out, &bytes)| *out = T::of(value(bytes)));
        }
        if self.kind == 'f' && self.size == size_of::<T>() && !self.is_swapped {
            return reader.read_exact(bytemuck::cast_slice_mut(out));
        }
        let bytes = self.bytes(reader, out.len())?;
        match (self.kind, self.size) {
            ('f', 2) => widen(&bytes, out, |v| half::f16::from_ne_bytes(v).to_f32_const().into()),
            ('B', _) => widen(&bytes, out, |v| half::bf16::from_ne_bytes(v).to_f32().into()),
            ('f', 4) => widen(&bytes, out, |v| f32::from_ne_bytes(v).into()),
            ('f', _) => widen(&bytes, out, f64::from_ne_bytes),
            ('i', 1) => widen(&bytes, out, |v| i8::from_ne_bytes(v).into()),
            ('i', 2) => widen(&bytes, out, |v| i16::from_ne_bytes(v).into()),
            ('i', 4) => widen(&bytes, out, |v| i32::from_ne_bytes(v).into()),
            ('i', _) => widen(&bytes, out, |v| i64::from_ne_bytes(v) as f64),
            (_, 1) => widen(&bytes, out, |[v]| v.into()),
            (_, 2) => widen(&bytes, out, |v| u16::from_ne_bytes(v).into()),
            (_, 4) => widen(&bytes, out, |v| u32::from_ne_bytes(v).into()),
            _ => widen(&bytes, out, |v| u64::from_ne_bytes(v) as f64),
        }
        Ok(())
    }
}

/// Values in row order. A matrix in column order is one of these for each column.
#[derive(Clone, Copy, Debug)]
struct Array {
    offset: u64,
    width: usize,
    element: Element,
}

impl Array {
    fn reader(&self, file: &Reader, value: usize) -> Reader {
        file.starting_at(self.offset + (value * self.element.size) as u64)
    }

    fn read<T: Real>(&self, file: &Reader, first_row: usize, out: &mut [T]) -> io::Result<()> {
        out.par_chunks_mut(RUN).enumerate().try_for_each(|(run, out)| {
            self.element.read(self.reader(file, first_row * self.width + run * RUN), out)
        })
    }
}

#[derive(Debug)]
pub(crate) struct Arrays {
    source: Source,
    rows: usize,
    arrays: Vec<Array>,
    /// Each column's array, and its place in a row of that.
    columns: Vec<(usize, usize)>,
}

/// An array as a header describes it.
struct Described {
    name: String,
    shape: Vec<usize>,
    offset: u64,
    element: Element,
    is_column_major: bool,
}

impl Arrays {
    pub(super) fn npy(source: Source) -> Result<(Self, Vec<Column>)> {
        let (described, len) = source.with(|mut file| {
            let header = Header::from_reader(&mut file).map_err(|error| source.error(error))?;
            let element = header.type_descriptor.as_string().and_then(|code| {
                let mut letters = code.trim_start_matches(['<', '>', '|', '=']).chars();
                Element::new(letters.next()?, letters.as_str().parse().ok()?, code.starts_with('>'))
            });
            let element = element.ok_or_else(|| {
                source.error(format!(
                    "the array's type is {}; save numbers as float64, and text as CSV",
                    header.type_descriptor
                ))
            })?;
            let (name, is_column_major) = (String::new(), header.layout.is_fortran());
            Ok((Described { name, shape: header.shape, offset: file.at, element, is_column_major }, file.len))
        })?;
        Self::new(source, len, vec![described])
    }

    pub(super) fn safetensors(source: Source) -> Result<(Self, Vec<Column>)> {
        #[derive(serde::Deserialize)]
        struct Tensor {
            dtype: String,
            shape: Vec<usize>,
            data_offsets: [u64; 2],
        }
        let (described, len) = source.with(|mut file| {
            let damaged = |error: serde_json::Error| source.error(format!("the header is damaged: {error}"));
            let mut length = [0; 8];
            file.read_exact(&mut length).map_err(|error| source.error(error))?;
            let (length, len) = (u64::from_le_bytes(length), file.len);
            let mut header: BTreeMap<String, serde_json::Value> =
                serde_json::from_reader(io::BufReader::new(file.take(length))).map_err(damaged)?;
            header.remove("__metadata__");
            let describe = |(name, tensor)| {
                let Tensor { dtype, shape, data_offsets } =
                    serde_json::from_value(tensor).map_err(damaged)?;
                let element = match (&dtype[..], dtype.to_lowercase().split_at_checked(1)) {
                    ("BF16", _) => Element::new('B', 2, false),
                    ("BOOL", _) => Element::new('b', 1, false),
                    (_, parts) => parts.and_then(|(kind, bits)| {
                        Element::new(kind.chars().next()?, bits.parse::<usize>().ok()? / 8, false)
                    }),
                };
                let element = element.ok_or_else(|| {
                    source.error(format!("tensor {name:?} has type {dtype}; save it as F32"))
                })?;
                let offset = data_offsets[0].saturating_add(8 + length);
                Ok(Described { name, shape, offset, element, is_column_major: false })
            };
            Ok((header.into_iter().map(describe).collect::<Result<Vec<_>>>()?, len))
        })?;
        Self::new(source, len, described)
    }

    fn new(source: Source, len: u64, described: Vec<Described>) -> Result<(Self, Vec<Column>)> {
        let rows = described.first().and_then(|first| first.shape.first()).copied().unwrap_or(0);
        let (mut all, mut columns) =
            (Self { source, rows, arrays: Vec::new(), columns: Vec::new() }, Vec::new());
        for Described { name, shape, offset, element, is_column_major } in &described {
            let width = match shape[..] {
                [own] | [own, _] if own != rows => {
                    let first = &described[0].name;
                    return Err(all
                        .source
                        .error(format!("tensor {name:?} has {own} rows, and {first:?} has {rows}")));
                }
                [_] => 1,
                [_, width] if width <= MOST_COLUMNS - columns.len() => width,
                _ => return Err(all.source.error(format!("an array of shape {shape:?} is not a table"))),
            };
            if u128::from(*offset) + rows as u128 * (width * element.size) as u128 > len.into() {
                return Err(all.source.error("the array is cut short or damaged"));
            }
            for j in 0..width {
                if j == 0 || *is_column_major {
                    let offset = offset + (j * rows * element.size) as u64;
                    all.arrays.push(Array {
                        offset,
                        width: if *is_column_major { 1 } else { width },
                        element: *element,
                    });
                }
                all.columns.push((all.arrays.len() - 1, if *is_column_major { 0 } else { j }));
                let name = match (described.len(), shape.len()) {
                    (1, _) => format!("column_{}", j + 1),
                    (_, 1) => name.clone(),
                    _ => format!("{name}[{j}]"),
                };
                columns
                    .push(Column { precision: Some(element.precision()), ..Column::new(name, Kind::Number) });
            }
        }
        Ok((all, columns))
    }

    fn part_rows(&self) -> usize {
        block_rows(self.columns.len(), Precision::Single)
    }

    pub(super) fn parts(&self) -> Vec<usize> {
        steps(0..self.rows, self.part_rows()).map(|part| part.len()).collect()
    }

    pub(super) fn read<T: Real, C: Convert>(
        &self,
        part: usize,
        columns: &[usize],
        visit: &mut Visitor<'_, T, C>,
    ) -> Result<()> {
        let part = part * self.part_rows()..((part + 1) * self.part_rows()).min(self.rows);
        // Narrow rows go in blocks that stay in cache.
        let step = (8 * RUN / self.columns.len()).max(16 * columns.len()).clamp(1, part.len());
        let places: Vec<(usize, usize)> = columns.iter().map(|&at| self.columns[at]).collect();
        let (first, start) = places.first().copied().unwrap_or_default();
        let is_run = places.iter().zip(start..).all(|(&place, j)| place == (first, j));
        let mut buffer = if is_run {
            zeros::<T>(step, self.arrays[first].width)?
        } else {
            zeros::<T>(columns.len(), step)?
        };
        self.source.with(|file| {
            for rows in steps(part, step) {
                let mut cells = if is_run {
                    let (array, out) = (&self.arrays[first], flat_mut(&mut buffer));
                    let read = array.read(&file, rows.start, &mut out[..rows.len() * array.width]);
                    read.map_err(|error| self.source.error(error))?;
                    buffer.slice_mut(s![..rows.len(), start..start + columns.len()])
                } else {
                    self.gather(&file, &rows, &places, &mut buffer)?;
                    buffer.slice_mut(s![.., ..rows.len()]).reversed_axes()
                };
                let mut converts: Vec<C> = columns.iter().map(|_| C::default()).collect();
                if C::KEEPS_DIGITS && any_beyond(cells.view(), INEXACT) {
                    self.convert_specials(&file, rows.start, &places, &mut cells, &mut converts)?;
                }
                visit(cells, converts)?;
            }
            Ok(())
        })
    }

    /// Fills a row of `out` for each place.
    fn gather<T: Real>(
        &self,
        file: &Reader,
        rows: &Range<usize>,
        places: &[(usize, usize)],
        out: &mut Array2<T>,
    ) -> Result<()> {
        let mut outs: Vec<_> = places.iter().zip(out.rows_mut()).collect();
        outs.sort_by_key(|(place, _)| place.0);
        outs.par_chunk_by_mut(|a, b| a.0.0 == b.0.0).try_for_each(|outs| {
            let array = &self.arrays[outs[0].0.0];
            let mut values = zeros::<T>(rows.len(), array.width)?;
            array.read(file, rows.start, flat_mut(&mut values)).map_err(|error| self.source.error(error))?;
            for ((_, j), out) in outs {
                out.slice_mut(s![..rows.len()]).assign(&values.column(*j));
            }
            Ok(())
        })
    }

    fn convert_specials<T: Real>(
        &self,
        file: &Reader,
        first_row: usize,
        places: &[(usize, usize)],
        cells: &mut ArrayViewMut2<'_, T>,
        converts: &mut [impl Convert],
    ) -> Result<()> {
        for ((mut cells, convert), &(array, j)) in cells.axis_iter_mut(Axis(1)).zip(converts).zip(places) {
            let (array @ Array { element, width, .. }, count) = (self.arrays[array], cells.len());
            let mut bytes = Vec::new();
            for (row, cell) in cells.iter_mut().enumerate().filter(|(_, cell)| is_special(cell.f64())) {
                if !matches!(element.kind, 'i' | 'u') {
                    *cell = T::of(convert.number(cell.f64()));
                    continue;
                }
                if bytes.is_empty() {
                    let read = element.bytes(array.reader(file, first_row * width), count * width);
                    bytes = read.map_err(|error| self.source.error(error))?;
                }
                let bits = u64::from_ne_bytes(bytes.as_chunks().0[row * width + j]);
                *cell = T::of(convert.integer(if element.kind == 'i' {
                    (bits as i64).into()
                } else {
                    bits.into()
                }));
            }
        }
        Ok(())
    }
}

/// NaN, infinity, or so large that an integer may have lost digits.
fn is_special(cell: f64) -> bool {
    cell.is_nan() | (cell.abs() >= INEXACT)
}
