//! Binary formats, which stay as bytes in their files and are decoded block by block.

mod arrays;
mod bytes;
#[cfg(feature = "parquet")]
mod folder;
#[cfg(feature = "parquet")]
mod leaf;
#[cfg(feature = "parquet")]
mod parquet;

use std::path::Path;

use ndarray::ArrayViewMut2;

pub(super) use self::bytes::Source;
use super::cell::{MISSING, Words};
use super::store::Column;
use crate::error::Result;
use crate::real::Real;

/// How each kind of value becomes a cell. Each column of a block has one.
pub(crate) trait Convert: Default + Send {
    /// Whether infinity and long integers become something other than the nearest number.
    const KEEPS_DIGITS: bool;

    fn number(&mut self, value: f64) -> f64;
    fn integer(&mut self, value: i128) -> f64;
    #[cfg(feature = "parquet")]
    fn boolean(&mut self, value: bool) -> f64;
    #[cfg(feature = "parquet")]
    fn text(&mut self, text: &str) -> f64;
}

/// Cells as plain numbers, for columns that hold nothing else.
#[derive(Default)]
pub(crate) struct Numbers;

impl Convert for Numbers {
    const KEEPS_DIGITS: bool = false;

    fn number(&mut self, value: f64) -> f64 {
        value
    }

    fn integer(&mut self, value: i128) -> f64 {
        value as f64
    }

    #[cfg(feature = "parquet")]
    fn boolean(&mut self, value: bool) -> f64 {
        value.into()
    }

    #[cfg(feature = "parquet")]
    fn text(&mut self, _: &str) -> f64 {
        MISSING
    }
}

impl Convert for Words {
    const KEEPS_DIGITS: bool = true;

    /// Infinity becomes a word, to be refused where it is used.
    #[inline(always)]
    fn number(&mut self, value: f64) -> f64 {
        match value {
            _ if value.is_finite() => value,
            _ if value.is_nan() => MISSING,
            _ => self.cell(if value > 0.0 { "inf" } else { "-inf" }),
        }
    }

    fn integer(&mut self, value: i128) -> f64 {
        if value.unsigned_abs() < 1 << 53 { value as i64 as f64 } else { self.cell(&value.to_string()) }
    }

    #[cfg(feature = "parquet")]
    fn boolean(&mut self, value: bool) -> f64 {
        self.cell(if value { "True" } else { "False" })
    }

    #[cfg(feature = "parquet")]
    fn text(&mut self, text: &str) -> f64 {
        self.cell(&super::cell::tidy(text))
    }
}

/// Takes the cells of some rows, and what converted each column.
pub(crate) type Visitor<'a, T, C> = dyn FnMut(ArrayViewMut2<'_, T>, Vec<C>) -> Result<()> + Send + 'a;

#[derive(Clone, Copy)]
pub(super) enum Format {
    Npy,
    Safetensors,
    Parquet,
}

impl Format {
    /// By the first nine bytes or more.
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [b'\x93', b'N', b'U', b'M', b'P', b'Y', ..] => Some(Self::Npy),
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Some(Self::Safetensors),
            [b'P', b'A', b'R', b'1', 0..0x20, ..] => Some(Self::Parquet),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub(crate) enum Stored {
    Arrays(arrays::Arrays),
    #[cfg(feature = "parquet")]
    Parquet(parquet::Parquet),
}

impl Stored {
    pub(super) fn open(format: Format, source: Source) -> Result<(Self, Vec<Column>)> {
        let arrays = |(arrays, columns)| (Self::Arrays(arrays), columns);
        match format {
            Format::Npy => arrays::Arrays::npy(source).map(arrays),
            Format::Safetensors => arrays::Arrays::safetensors(source).map(arrays),
            #[cfg(feature = "parquet")]
            Format::Parquet => Self::parquet(vec![(source, Vec::new())]),
            #[cfg(not(feature = "parquet"))]
            Format::Parquet => Err(source.error("reading Parquet needs the feature `parquet`")),
        }
    }

    pub(super) fn folder(path: &Path) -> Result<(Self, Vec<Column>)> {
        #[cfg(feature = "parquet")]
        return Self::parquet(folder::list(path)?);
        #[cfg(not(feature = "parquet"))]
        Err(crate::files::file_error(path, "reading a folder needs the feature `parquet`"))
    }

    #[cfg(feature = "parquet")]
    fn parquet(files: Vec<(Source, folder::Partition)>) -> Result<(Self, Vec<Column>)> {
        parquet::Parquet::open(files).map(|(files, columns)| (Self::Parquet(files), columns))
    }

    /// The rows in each part. Parts can be read at the same time.
    pub(super) fn parts(&self) -> Vec<usize> {
        match self {
            Self::Arrays(arrays) => arrays.parts(),
            #[cfg(feature = "parquet")]
            Self::Parquet(files) => files.parts(),
        }
    }

    /// Shows these columns of one part, in blocks.
    pub fn read<T: Real, C: Convert>(
        &self,
        part: usize,
        columns: &[usize],
        visit: &mut Visitor<'_, T, C>,
    ) -> Result<()> {
        match self {
            Self::Arrays(arrays) => arrays.read(part, columns, visit),
            #[cfg(feature = "parquet")]
            Self::Parquet(files) => files.read(part, columns, visit),
        }
    }
}
