//! What `scipy.sparse.save_npz` writes: a zip archive of `.npy` files.

use std::io::{Cursor, Read};

use ndarray::{Array1, ArrayD};
use ndarray_npy::{ReadNpyExt, ReadableElement};
use zip::ZipArchive;

use super::Outcome;
use super::sparse::{MOST_COLUMNS, SparseFile};
use crate::real::expect_room;
use crate::sparse::Sparse;
use crate::table::{Cells, Table};

struct Archive<'a>(ZipArchive<Cursor<&'a [u8]>>);

impl Archive<'_> {
    fn bytes(&mut self, name: &str) -> Outcome<Vec<u8>> {
        let mut member =
            self.0.by_name(&format!("{name}.npy")).map_err(|error| format!("its array {name:?}: {error}"))?;
        expect_room(3.0 * member.size() as f64)?;
        let mut bytes = Vec::new();
        member.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn whole_numbers(&mut self, name: &str) -> Outcome<Vec<i64>> {
        let bytes = self.bytes(name)?;
        let found = array::<i32, _>(&bytes, i64::from).or_else(|| array(&bytes, |index: i64| index));
        Ok(found.ok_or_else(|| format!("its array {name:?} does not hold integers of 32 or 64 bits"))?)
    }

    fn values(&mut self) -> Outcome<Vec<f64>> {
        let bytes = self.bytes("data")?;
        macro_rules! any_of {
            ($($t:ty),*) => { None$(.or_else(|| array(&bytes, |value: $t| value as f64)))* };
        }
        let found = any_of!(f64, f32, i64, i32, i16, i8, u64, u32, u16, u8)
            .or_else(|| array::<bool, _>(&bytes, f64::from));
        Ok(found.ok_or("its values are not real numbers, or are cut short")?)
    }
}

fn array<T: ReadableElement + Copy, U>(bytes: &[u8], convert: impl Fn(T) -> U) -> Option<Vec<U>> {
    Some(ArrayD::<T>::read_npy(bytes).ok()?.iter().map(|&value| convert(value)).collect())
}

/// Compressed rows, from each value's row and column.
fn by_row(
    (count, width): (usize, usize),
    rows: &[i64],
    columns: &[i64],
    values: &[f64],
) -> Outcome<Sparse<'static, f64>> {
    if rows.len() != values.len() || columns.len() != values.len() {
        return Err("its values and their indices differ in number".into());
    }
    if let Some(row) = rows.iter().find(|row| !(0..count as i64).contains(row)) {
        return Err(format!("it has the row index {row}, but there are {count} rows").into());
    }
    let mut order = Vec::from_iter(0..values.len());
    order.sort_by_key(|&at| rows[at]);
    let starts = Vec::from_iter((0..=count as i64).map(|row| order.partition_point(|&at| rows[at] < row)));
    let (columns, values): (Vec<i64>, Vec<f64>) =
        order.into_iter().map(|at| (columns[at], values[at])).unzip();
    Ok(Sparse::new(width, starts, columns, values)?)
}

/// `None` for any other archive.
pub(super) fn read(bytes: &[u8]) -> Outcome<Option<SparseFile>> {
    let mut archive = Archive(ZipArchive::new(Cursor::new(bytes))?);
    if archive.0.index_for_name("format.npy").is_none() {
        return Ok(None);
    }
    let format = archive.bytes("format")?;
    // Three letters end it, as bytes or as four bytes each.
    let letters = Vec::from_iter(format.iter().copied().filter(|&byte| byte != 0));
    let format = String::from_utf8_lossy(&letters[letters.len().saturating_sub(3)..]).into_owned();
    let (count, width) = match archive.whole_numbers("shape")?[..] {
        [_, width] if width > MOST_COLUMNS as i64 => {
            return Err(format!("it has {width} columns, and the most allowed is {MOST_COLUMNS}").into());
        }
        [count, width] if count >= 0 && width >= 0 => (count as usize, width as usize),
        ref shape => return Err(format!("its shape is {shape:?}, not rows and columns").into()),
    };
    expect_room(32.0 * count as f64)?;
    let values = archive.values()?;
    let x = match &*format {
        "csr" => {
            Sparse::new(width, archive.whole_numbers("indptr")?, archive.whole_numbers("indices")?, values)?
        }
        "csc" => {
            let turned = Sparse::new(
                count,
                archive.whole_numbers("indptr")?,
                archive.whole_numbers("indices")?,
                values,
            );
            let (starts, rows, values) =
                turned.map_err(|error| format!("in its transpose, {error}"))?.into_parts();
            let columns = starts
                .array_windows()
                .zip(0..)
                .flat_map(|([start, end], j)| std::iter::repeat_n(j, end - start));
            by_row(
                (count, width),
                &Vec::from_iter(rows.into_iter().map(i64::from)),
                &Vec::from_iter(columns),
                &values,
            )?
        }
        "coo" if archive.0.index_for_name("coords.npy").is_some() => {
            let places = archive.whole_numbers("coords")?;
            let (rows, columns) = places.split_at(places.len() / 2);
            by_row((count, width), rows, columns, &values)?
        }
        "coo" => {
            by_row((count, width), &archive.whole_numbers("row")?, &archive.whole_numbers("col")?, &values)?
        }
        other => return Err(format!("its format is {other:?}; save it as CSR, CSC or COO").into()),
    };
    if x.dim().0 != count {
        return Err(format!("its row pointer is for {} rows, and its shape for {count}", x.dim().0).into());
    }
    let numbers = Array1::from_iter(0..count as i64);
    let mut beside = Table::from_columns([("row", Cells::Integers(numbers.view()))])?;
    beside.columns[0].is_index = true;
    Ok(Some(SparseFile { x, beside, is_svmlight: false }))
}
