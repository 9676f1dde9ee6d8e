//! Parquet files, a row group to a part. The columns of a block are decoded side by side.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{ConvertedType, Type};
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::{ColumnDescriptor, Type as Schema};
use rayon::prelude::*;

use super::Format;
use super::mapping::Mapping;
use crate::files::file_error;
use crate::parts::steps;
use crate::real::{flat_mut, zeros};
use crate::source::{Block, block_rows};
use crate::table::Kind;
use crate::table::parquet_cells::{self, Convert, is_half, kind};
use crate::{AnyLabel, Error, Precision, Real, Result};

struct Shared(Arc<Mapping>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}

struct File {
    mapping: Arc<Mapping>,
    reader: SerializedFileReader<Bytes>,
}

pub(super) struct Parquet {
    files: Vec<File>,
    /// The file, row group and number of rows of each part.
    parts: Vec<(usize, usize, usize)>,
    precisions: Vec<Option<Precision>>,
}

/// The narrowest type that holds a column of numbers or booleans.
fn precision(leaf: &ColumnDescriptor) -> Option<Precision> {
    use ConvertedType as C;
    match (kind(leaf), leaf.physical_type(), leaf.converted_type()) {
        (Kind::Text, Type::BOOLEAN, _)
        | (Kind::Number, Type::FLOAT, _)
        | (Kind::Number, _, C::INT_8 | C::INT_16 | C::UINT_8 | C::UINT_16) => Some(Precision::Single),
        (Kind::Number, ..) => Some(if is_half(leaf) { Precision::Single } else { Precision::Double }),
        _ => None,
    }
}

struct Numbers;

impl Convert for Numbers {}

impl File {
    fn leaves(&self) -> &[Arc<ColumnDescriptor>] {
        self.reader.metadata().file_metadata().schema_descr().columns()
    }

    fn error(&self, error: impl ToString) -> Error {
        file_error(&self.mapping.path, error)
    }

    fn read<T: Real>(
        &self,
        group: usize,
        rows: usize,
        columns: &[usize],
        visit: &mut (dyn FnMut(Block<'_>) -> Result<()> + Send),
    ) -> Result<()> {
        let group = self.reader.get_row_group(group).map_err(|error| self.error(error))?;
        let readers = columns.iter().map(|&at| Ok((group.get_column_reader(at)?, &self.leaves()[at])));
        let mut readers: Vec<_> =
            readers.collect::<std::result::Result<_, ParquetError>>().map_err(|error| self.error(error))?;
        // An odd number of cache lines, so that the columns do not all compete for one cache set.
        let step =
            rows.div_ceil(rows.div_ceil(block_rows(columns.len(), T::PRECISION)).max(1)).next_multiple_of(32)
                + 16;
        let mut buffer = zeros::<T>(columns.len(), step)?;
        for block in steps(0..rows, step) {
            let decoded = readers
                .par_iter_mut()
                .zip(flat_mut(&mut buffer).par_chunks_mut(step))
                .try_for_each(|((reader, leaf), out)| {
                    match parquet_cells::read(reader, leaf, &mut Numbers, &mut out[..block.len()])? {
                        rows if rows < block.len() => {
                            Err(ParquetError::EOF("a column has too few values".into()))
                        }
                        _ => Ok(()),
                    }
                });
            decoded.map_err(|error| self.error(error))?;
            visit(buffer.slice(ndarray::s![.., ..block.len()]).t().into())?;
        }
        Ok(())
    }
}

/// Every data file below `folder`. Names that start with `_` or `.` are the writers' own records.
fn list(folder: &Path, found: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        let (name, path) = (entry.file_name().to_string_lossy().to_lowercase(), entry.path());
        if name.starts_with(['_', '.']) {
            continue;
        }
        if entry.file_type()?.is_dir() {
            list(&path, found)?;
        } else if [".parquet", ".parq", ".pq"].iter().any(|end| name.ends_with(end)) {
            found.push(path);
        }
    }
    Ok(())
}

/// Orders `part.2` before `part.10`.
fn natural_key(path: &Path) -> Vec<(usize, Vec<u8>)> {
    let runs = path.as_os_str().as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run.to_vec())).collect()
}

impl Parquet {
    pub fn folder(path: &Path) -> Result<Self> {
        let mut paths = Vec::new();
        list(path, &mut paths).map_err(|error| file_error(path, error))?;
        if paths.is_empty() {
            return Err(file_error(path, "the folder holds no .parquet files"));
        }
        paths.sort_by_cached_key(|path| natural_key(path));
        Self::new(paths.iter().map(|path| Mapping::open(path)).collect::<Result<_>>()?)
    }

    pub fn new(mappings: Vec<Mapping>) -> Result<Self> {
        let mut all = Self { files: Vec::new(), parts: Vec::new(), precisions: Vec::new() };
        for mapping in mappings.into_iter().map(Arc::new) {
            let bytes = Bytes::from_owner(Shared(mapping.clone()));
            let reader = mapping.read(|| {
                SerializedFileReader::new(bytes).map_err(|error| file_error(&mapping.path, error))
            })?;
            let file = File { mapping, reader };
            let first = all.files.first().unwrap_or(&file);
            if !file.leaves().iter().map(|leaf| leaf.path()).eq(first.leaves().iter().map(|leaf| leaf.path()))
            {
                return Err(
                    file.error(format!("its columns differ from those of {}", first.mapping.path.display()))
                );
            }
            all.precisions.resize(file.leaves().len(), Some(Precision::Single));
            for (known, leaf) in all.precisions.iter_mut().zip(file.leaves()) {
                *known = known.zip(precision(leaf)).map(|(a, b)| a.max(b));
            }
            for (index, group) in file.reader.metadata().row_groups().iter().enumerate() {
                let rows = u32::try_from(group.num_rows())
                    .map_err(|_| file.error("a row group has an impossible size"))?;
                all.parts.extend((rows > 0).then_some((all.files.len(), index, rows as usize)));
            }
            all.files.push(file);
        }
        Ok(all)
    }
}

impl Format for Parquet {
    fn names(&self) -> Vec<String> {
        self.files[0].leaves().iter().map(|leaf| leaf.path().string()).collect()
    }

    fn parts(&self) -> Vec<usize> {
        self.parts.iter().map(|part| part.2).collect()
    }

    fn precision(&self, column: usize) -> Option<Precision> {
        self.precisions[column]
    }

    fn read(
        &self,
        part: usize,
        columns: &[usize],
        precision: Precision,
        visit: &mut (dyn FnMut(Block<'_>) -> Result<()> + Send),
    ) -> Result<()> {
        let (file, group, rows) = self.parts[part];
        let file = &self.files[file];
        file.mapping.read(|| match precision {
            Precision::Single => file.read::<f32>(group, rows, columns, visit),
            Precision::Double => file.read::<f64>(group, rows, columns, visit),
        })
    }

    fn cells(&self, part: usize, column: usize, visit: &mut dyn FnMut(Option<AnyLabel>)) -> Result<()> {
        let (file, group, _) = self.parts[part];
        let file = &self.files[file];
        let mut read = || {
            let schema = file.reader.metadata().file_metadata().schema_descr();
            let only = Schema::group_type_builder(schema.name())
                .with_fields(vec![schema.get_column_root_ptr(column)])
                .build()?;
            for row in file.reader.get_row_group(group)?.get_row_iter(Some(only))? {
                visit(row?.into_columns().pop().and_then(|(_, field)| label(field)));
            }
            Ok(())
        };
        file.mapping.read(|| read().map_err(|error: ParquetError| file.error(error)))
    }
}

fn label(field: Field) -> Option<AnyLabel> {
    Some(match field {
        Field::Null => return None,
        Field::Bool(value) => AnyLabel::Bool(value),
        Field::Byte(value) => AnyLabel::Integer(value.into()),
        Field::Short(value) => AnyLabel::Integer(value.into()),
        Field::Int(value) => AnyLabel::Integer(value.into()),
        Field::Long(value) => AnyLabel::Integer(value),
        Field::UByte(value) => AnyLabel::Integer(value.into()),
        Field::UShort(value) => AnyLabel::Integer(value.into()),
        Field::UInt(value) => AnyLabel::Integer(value.into()),
        Field::ULong(value) if value <= i64::MAX as u64 => AnyLabel::Integer(value as i64),
        Field::Float(value) => AnyLabel::Float(value.into()),
        Field::Double(value) => AnyLabel::Float(value),
        Field::Str(text) => AnyLabel::Text(text),
        other => AnyLabel::Text(other.to_string()),
    })
}
