//! Parquet files as one table, a row group to a part. The columns of a block are decoded side by side.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::io::{BufReader, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};
use rayon::prelude::*;

use super::bytes::{Reader, Source};
use super::folder::Partition;
use super::leaf::{self, Out};
use super::{Convert, Visitor};
use crate::error::Result;
use crate::parts::steps;
use crate::real::{Precision, Real, flat_mut, zeros};
use crate::source::block_rows;
use crate::table::store::{Column, Kind};

impl Length for Reader {
    fn len(&self) -> u64 {
        self.len
    }
}

impl ChunkReader for Reader {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::with_capacity(512, self.starting_at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<bytes::Bytes> {
        if start.saturating_add(length as u64) > self.len {
            return Err(ParquetError::EOF("the file is cut short".into()));
        }
        let mut page = Page(SPARE.take());
        page.0.resize(length, 0);
        self.starting_at(start).read_exact(&mut page.0)?;
        Ok(bytes::Bytes::from_owner(page))
    }
}

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A compressed page is dropped at once, so the next can take its memory, which is then in cache and needs no clearing.
struct Page(Vec<u8>);

impl AsRef<[u8]> for Page {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        if self.0.capacity() <= 4 << 20 {
            _ = SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.0)));
        }
    }
}

#[derive(Debug)]
struct File {
    source: Source,
    metadata: ParquetMetaData,
    /// Its own number for each leaf of the first file.
    order: Vec<usize>,
    partition: Partition,
}

/// A list takes the name of its column, without the levels that Parquet puts inside.
fn name(leaf: &ColumnDescriptor) -> String {
    if leaf.max_rep_level() > 0 { leaf.path().parts()[0].clone() } else { leaf.path().string() }
}

/// The decoders panic on some damaged pages.
fn decoding<R>(work: impl FnOnce() -> parquet::errors::Result<R>) -> parquet::errors::Result<R> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(ParquetError::General("it is damaged".into())))
}

impl File {
    fn open((source, partition): (Source, Partition)) -> Result<Self> {
        let metadata = source.with(|file| {
            decoding(|| ParquetMetaDataReader::new().parse_and_finish(&file))
                .map_err(|error| source.error(format!("this is not a complete Parquet file: {error}")))
        })?;
        Ok(Self { source, metadata, order: Vec::new(), partition })
    }

    fn leaves(&self) -> &[ColumnDescPtr] {
        self.metadata.file_metadata().schema_descr().columns()
    }

    /// Matches its leaves to the first file's, which have these names.
    fn align(&mut self, names: &[String]) -> Result<()> {
        let mut own: HashMap<String, Vec<usize>> = HashMap::new();
        self.leaves()
            .iter()
            .enumerate()
            .rev()
            .for_each(|(at, leaf)| own.entry(name(leaf)).or_default().push(at));
        let differs =
            |name: &String| self.source.error(format!("it and the first file differ in column {name:?}"));
        let find = |name| own.get_mut(name).and_then(Vec::pop).ok_or_else(|| differs(name));
        let order = names.iter().map(find).collect::<Result<_>>()?;
        if let Some(extra) = own.iter().filter(|(_, left)| !left.is_empty()).map(|(name, _)| name).min() {
            return Err(differs(extra));
        }
        self.order = order;
        Ok(())
    }

    /// Runs `work` on the leaf that the first file numbers so.
    fn on_leaf<R>(
        &self,
        at: usize,
        work: impl FnOnce(&ColumnDescPtr) -> parquet::errors::Result<R>,
    ) -> Result<R> {
        let leaf = &self.leaves()[self.order[at]];
        decoding(|| work(leaf))
            .map_err(|error| self.source.error(format!("column {:?} cannot be read: {error}", name(leaf))))
    }

    fn reader(&self, file: &Reader, group: usize, at: usize) -> Result<ColumnReader> {
        self.on_leaf(at, |leaf| {
            let group = self.metadata.row_group(group);
            let (chunk, rows) = (group.column(self.order[at]), group.num_rows() as usize);
            let pages = SerializedPageReader::new(Arc::new(file.clone()), chunk, rows, None)?;
            Ok(get_column_reader(leaf.clone(), Box::new(pages)))
        })
    }

    /// The columns that pandas says hold a frame's index.
    fn index_names(&self) -> Option<Vec<String>> {
        let pairs = self.metadata.file_metadata().key_value_metadata()?;
        let text = pairs.iter().find(|pair| pair.key == "pandas")?.value.as_ref()?;
        let pandas: serde_json::Value = serde_json::from_str(text).ok()?;
        Some(
            pandas["index_columns"]
                .as_array()?
                .iter()
                .filter_map(|name| Some(name.as_str()?.into()))
                .collect(),
        )
    }

    fn partition_value(&self, key: &str) -> Option<&String> {
        self.partition.iter().find(|(own, _)| own == key)?.1.as_ref()
    }
}

/// Where a column's cells come from.
#[derive(Debug)]
enum Origin {
    /// A leaf, or one place in its lists of this width.
    Leaf {
        at: usize,
        place: usize,
        width: usize,
    },
    Folder {
        key: String,
        is_number: bool,
    },
}

#[derive(Debug)]
pub(crate) struct Parquet {
    files: Vec<File>,
    /// The file, row group and number of rows of each part.
    parts: Vec<(usize, usize, usize)>,
    origins: Vec<Origin>,
}

impl Parquet {
    pub(super) fn open(files: Vec<(Source, Partition)>) -> Result<(Self, Vec<Column>)> {
        let mut files = files.into_iter().map(File::open).collect::<Result<Vec<_>>>()?;
        let (names, mut parts) =
            (files[0].leaves().iter().map(|leaf| name(leaf)).collect::<Vec<_>>(), Vec::new());
        for (number, file) in files.iter_mut().enumerate() {
            file.align(&names)?;
            for (index, group) in file.metadata.row_groups().iter().enumerate() {
                let rows = u32::try_from(group.num_rows())
                    .map_err(|_| file.source.error("a row group has an impossible size"))?;
                parts.extend((rows > 0).then_some((number, index, rows as usize)));
            }
        }
        let (mut all, mut columns) = (Self { files, parts, origins: Vec::new() }, Vec::new());
        let indices: HashSet<String> = all.files.iter().filter_map(File::index_names).flatten().collect();
        for (at, name) in names.iter().enumerate() {
            let is_list = all.files[0].leaves()[at].max_rep_level() > 0;
            if is_list && at > 0 && names[at - 1] == *name {
                continue;
            }
            let (kind, precision) = all.holds(at, name)?;
            let column =
                Column { precision, is_index: indices.contains(name), ..Column::new(name.clone(), kind) };
            let is_vector = is_list && kind == Kind::Number && names.get(at + 1) != Some(name);
            match if is_vector { all.list_length(at)? } else { None } {
                Some(width) => columns.extend((0..width).map(|place| {
                    all.origins.push(Origin::Leaf { at, place, width });
                    Column { name: format!("{name}[{place}]"), ..column.clone() }
                })),
                None => {
                    all.origins.push(Origin::Leaf { at, place: 0, width: 1 });
                    columns.push(if is_list { Column::new(column.name, Kind::Unsupported) } else { column });
                }
            }
        }
        let mut taken: HashSet<&String> = names.iter().collect();
        for (key, _) in all.files.iter().flat_map(|file| &file.partition).filter(|(key, _)| taken.insert(key))
        {
            let mut values = all.files.iter().filter_map(|file| file.partition_value(key));
            let is_number = values.all(|value| value.parse::<i32>().is_ok());
            all.origins.push(Origin::Folder { key: key.clone(), is_number });
            let column = Column::new(key.clone(), if is_number { Kind::Number } else { Kind::Text });
            let (precision, is_index) = (is_number.then_some(Precision::Double), indices.contains(key));
            columns.push(Column { precision, is_index, ..column });
        }
        Ok((all, columns))
    }

    /// What a leaf holds in all files together.
    fn holds(&self, at: usize, name: &str) -> Result<(Kind, Option<Precision>)> {
        let mut all: Option<(Kind, Option<Precision>, i16)> = None;
        for file in &self.files {
            let leaf = &file.leaves()[file.order[at]];
            let (Some((kind, own)), depth) = (leaf::holds(leaf), leaf.max_rep_level()) else { continue };
            let known = all.get_or_insert((kind, own, depth));
            if (known.0, known.2) != (kind, depth) {
                return Err(file
                    .source
                    .error(format!("column {name:?} has another type in an earlier file")));
            }
            known.1 = known.1.zip(own).map(|(a, b)| a.max(b));
        }
        Ok(match all {
            Some((kind, precision, ..=1)) => (kind, precision),
            Some(_) => (Kind::Unsupported, None),
            None => (Kind::Number, Some(Precision::Single)),
        })
    }

    fn list_length(&self, at: usize) -> Result<Option<usize>> {
        let Some(&(file, group, _)) = self.parts.first() else { return Ok(None) };
        let file = &self.files[file];
        file.source.with(|bytes| {
            let reader = file.reader(&bytes, group, at)?;
            file.on_leaf(at, |leaf| leaf::list_length(reader, leaf))
        })
    }

    pub(super) fn parts(&self) -> Vec<usize> {
        self.parts.iter().map(|part| part.2).collect()
    }

    pub(super) fn read<T: Real, C: Convert>(
        &self,
        part: usize,
        columns: &[usize],
        visit: &mut Visitor<'_, T, C>,
    ) -> Result<()> {
        let (file, group, rows) = self.parts[part];
        let file = &self.files[file];
        file.source.with(|bytes| {
            let (mut readers, mut reader_of) = (Vec::new(), HashMap::new());
            for &column in columns {
                if let Origin::Leaf { at, width, .. } = self.origins[column]
                    && *reader_of.entry(at).or_insert(readers.len()) == readers.len()
                {
                    readers.push((at, width, file.reader(&bytes, group, at)?));
                }
            }
            let values = readers.iter().map(|reader| reader.1).sum::<usize>().max(columns.len());
            // An odd number of cache lines, so that the columns do not all compete for one cache set.
            let step =
                rows.div_ceil(rows.div_ceil(block_rows(values, T::PRECISION))).next_multiple_of(32) + 16;
            let mut buffer = zeros::<T>(columns.len(), step)?;
            for block in steps(0..rows, step) {
                let mut converts: Vec<C> = columns.iter().map(|_| C::default()).collect();
                let mut outs: Vec<Vec<Out<'_, T, C>>> = readers.iter().map(|_| Vec::new()).collect();
                let cells = flat_mut(&mut buffer).chunks_mut(step).map(|cells| &mut cells[..block.len()]);
                for ((cells, convert), &column) in cells.zip(&mut converts).zip(columns) {
                    match &self.origins[column] {
                        Origin::Leaf { at, place, .. } => {
                            outs[reader_of[at]].push(Out { place: *place, cells, convert })
                        }
                        Origin::Folder { key, is_number } => {
                            cells.fill(T::of(match file.partition_value(key) {
                                Some(value) if *is_number => value.parse().unwrap_or(f64::NAN),
                                value => convert.text(value.map_or("", String::as_str)),
                            }))
                        }
                    }
                }
                readers.par_iter_mut().zip(outs).try_for_each(|((at, width, reader), mut outs)| {
                    file.on_leaf(*at, |leaf| leaf::read(reader, leaf, *width, &mut outs))
                })?;
                visit(buffer.slice_mut(ndarray::s![.., ..block.len()]).reversed_axes(), converts)?;
            }
            Ok(())
        })
    }
}
