//! Reading a table from a file or a stream. The first bytes tell the format, so the name does not matter.

mod fields;
mod layout;
mod npz;
mod sparse;
mod svmlight;
mod text;

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;

pub use self::sparse::SparseFile;
use super::store::{Column, Kind, Rows, Table};
use super::stored::{Format, Source, Stored};
use crate::error::{Error, Result};
use crate::files::file_error;
use crate::threads::on_threads;

/// What went wrong in a file; its name is added at the end.
type Problem = Box<dyn std::error::Error + Send + Sync>;
type Outcome<T> = std::result::Result<T, Problem>;

/// How to read a table. All but `text` are for CSV and TSV. What is `None` is found from the first lines.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReadOptions {
    /// A label such as `windows-1252` or `shift_jis`. Without it: UTF-8, or what a byte-order mark says.
    pub encoding: Option<String>,
    /// The character between fields.
    pub delimiter: Option<char>,
    /// The decimal mark, `.` or `,`.
    pub decimal: Option<char>,
    /// Whether a row names the columns. Without one they are `column_1`, `column_2`, ….
    pub header: Option<bool>,
    /// How many lines lie above the header, or above the data if there is no header.
    pub skip_lines: Option<usize>,
    /// Columns to read as text, whatever they hold: only an empty cell is missing. Names that the file lacks do no harm.
    pub text: Vec<String>,
    /// Keeps rows of empty cells and of totals, as predictions need.
    pub every_row: bool,
}

impl ReadOptions {
    fn check(&self) -> Result<Option<&'static encoding_rs::Encoding>> {
        let separates =
            |c: &char| matches!(c, '\t' | '\u{1}') || c.is_ascii_punctuation() && !"\".+-".contains(*c);
        if let Some(c) = self.delimiter.filter(|c| !separates(c) && *c != ' ') {
            return Err(Error::parameter(
                "delimiter",
                format!("{c:?}"),
                "use a tab, a space or a mark such as , ; |",
            ));
        }
        if let Some(c) = self.decimal.filter(|c| !matches!(c, '.' | ',')) {
            return Err(Error::parameter("decimal", format!("{c:?}"), "it must be '.' or ','"));
        }
        let look_up = |label: &String| {
            encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
                Error::parameter(
                    "encoding",
                    label,
                    "use a label such as windows-1252, utf-16le, shift_jis or gbk",
                )
            })
        };
        // UTF-8 passes undecoded, so that a bad byte is an error and not a replacement character.
        Ok(self.encoding.as_ref().map(look_up).transpose()?.filter(|&found| found != encoding_rs::UTF_8))
    }
}

/// What a file holds.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Contents {
    Table(Table),
    Sparse(SparseFile),
}

impl Contents {
    /// Reads what [`Table::read`] does, an svmlight or libsvm file, or a sparse matrix that SciPy saved as `.npz`.
    pub fn read(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Self> {
        let path = path.as_ref();
        if path == Path::new("-") {
            return read_named(Box::new(io::stdin()), 0, Path::new("standard input"), options);
        }
        let file = File::open(path).map_err(|error| file_error(path, error))?;
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        read_named(Box::new(file), size, path, options)
    }

    fn into_table(self, name: &Path) -> Result<Table> {
        match self {
            Self::Table(table) => Ok(table),
            Self::Sparse(_) => Err(file_error(name, "this is a sparse matrix, not a table")),
        }
    }
}

impl Table {
    /// Reads CSV, TSV, Parquet, `.npy` or safetensors into memory, gzipped or not. The path `-` is standard input.
    pub fn read(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Self> {
        Contents::read(&path, options)?.into_table(path.as_ref())
    }

    /// The same from any stream, which errors call `name`.
    pub fn from_reader(reader: impl Read + Send, name: &str, options: &ReadOptions) -> Result<Self> {
        read_named(Box::new(reader), 0, Path::new(name), options)?.into_table(Path::new(name))
    }

    /// Leaves Parquet, a folder of it, `.npy` or safetensors on disk, and reads blocks where they are used.
    ///
    /// It gives what [`Table::read`] does, or an error once a file has changed.
    pub fn open(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Self> {
        let path = path.as_ref();
        let stored = match format_on_disk(path).map_err(|error| file_error(path, error))? {
            Some(format) => Stored::open(format, Source::on_disk(path)?)?,
            None if path.is_dir() => Stored::folder(path)?,
            None => return Err(file_error(path, "only Parquet, .npy and safetensors files can be streamed")),
        };
        Self::of_stored(stored, options).with_rows(path)
    }

    /// Whether `path` is of a kind that [`Table::open`] takes.
    pub fn can_open(path: impl AsRef<Path>) -> bool {
        path.as_ref().is_dir() || matches!(format_on_disk(path.as_ref()), Ok(Some(_)))
    }

    fn of_stored((stored, columns): (Stored, Vec<Column>), options: &ReadOptions) -> Self {
        let mut table = Self::new(columns, Rows::Stored(Arc::new(stored)));
        for at in Vec::from_iter(options.text.iter().filter_map(|name| table.position(name).ok())) {
            if let column @ Column { kind: Kind::Number, .. } = &mut table.columns[at] {
                (column.kind, column.precision) = (Kind::Text, None);
            }
        }
        table
    }

    fn with_rows(self, name: &Path) -> Result<Self> {
        let is_empty = self.rows() == 0 || self.columns.is_empty();
        if is_empty { Err(file_error(name, "the table has no rows of data")) } else { Ok(self) }
    }
}

/// The bytes that tell a binary format, and those that tell svmlight from a table.
const MAGIC: u64 = 32;
const FIRST_LINES: u64 = 1 << 16;

type Stream<'a> = Box<dyn Read + Send + 'a>;

/// The first bytes of a stream, and the whole stream again.
fn peek(mut stream: Stream<'_>, bytes: u64) -> io::Result<(Vec<u8>, Stream<'_>)> {
    let mut start = Vec::new();
    stream.by_ref().take(bytes).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(stream))))
}

fn format_on_disk(path: &Path) -> io::Result<Option<Format>> {
    Ok(if path.metadata()?.is_file() {
        Format::of(&peek(Box::new(File::open(path)?), MAGIC)?.0)
    } else {
        None
    })
}

/// What a file is that starts so, if it is no table that we read.
fn foreign(start: &[u8]) -> Option<&'static str> {
    let is_unprintable = |byte: &u8| matches!(byte, 2..=8 | 14..=25 | 28..=31);
    Some(match start {
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => "a workbook or a zip archive",
        [0x80, 2..=5, ..] => "a Python pickle",
        [b'{', b'"', ..] | [b'[', b'{' | b'[', ..] => "JSON",
        _ if [&b"<!"[..], b"<?xml", b"<html", b"<table"].iter().any(|tag| start.starts_with(tag)) => {
            "HTML or XML"
        }
        _ if start.starts_with(b"\x89HDF") => "HDF5",
        _ if start.starts_with(b"ARROW1\0") || start.starts_with(b"\xff\xff\xff\xff") => "Arrow or Feather",
        _ if start.starts_with(b"SQLite format 3") => "a SQLite database",
        [0x28, 0xb5, 0x2f, 0xfd, ..]
        | [0xfd, b'7', b'z', ..]
        | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => "compressed other than by gzip",
        // A byte-order mark says that it is text.
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => return None,
        _ if start.iter().any(is_unprintable) => "binary data",
        _ => return None,
    })
}

/// `size` is in bytes, or 0 if unknown.
fn read_named(stream: Stream<'_>, mut size: u64, name: &Path, options: &ReadOptions) -> Result<Contents> {
    let (encoding, failed) = (options.check()?, |error: io::Error| file_error(name, error));
    let (mut start, mut stream) = peek(stream, MAGIC).map_err(failed)?;
    if start.starts_with(b"\x1f\x8b") {
        (start, stream) = peek(Box::new(flate2::read::MultiGzDecoder::new(stream)), MAGIC).map_err(failed)?;
        size = 0;
    }
    let whole = |mut stream: Stream<'_>| {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).map(|_| bytes).map_err(failed)
    };
    let (named, unread) = (
        |problem: Problem| file_error(name, problem),
        |what: &str| {
            let advice = "save the table in it as CSV, Parquet, .npy or safetensors";
            file_error(name, format!("this is {what}, which eigenfit does not read; {advice}"))
        },
    );
    let contents = if let Some(format) = Format::of(&start) {
        Contents::Table(Table::of_stored(
            Stored::open(format, Source::in_memory(name, whole(stream)?))?,
            options,
        ))
    } else if let Some(what) = foreign(&start).filter(|_| encoding.is_none()) {
        // A workbook is a zip archive too, but its members are not arrays.
        let (start, stream) = peek(stream, 4 * MAGIC).map_err(failed)?;
        let is_npz = start.starts_with(b"PK") && start.windows(4).any(|part| part == b".npy");
        let found = if is_npz { npz::read(&whole(stream)?).map_err(named)? } else { None };
        Contents::Sparse(
            found.ok_or_else(|| unread(if is_npz { "an archive of dense arrays" } else { what }))?,
        )
    } else {
        let mut decoder = DecodeReaderBytesBuilder::new();
        let decoded = decoder.encoding(encoding).utf8_passthru(true).strip_bom(true).build(stream);
        let (start, decoded) = peek(Box::new(decoded), FIRST_LINES).map_err(failed)?;
        on_threads(|| match options.delimiter.is_none() && svmlight::starts(&start) {
            true => svmlight::read(&whole(decoded)?).map(Contents::Sparse).map_err(named),
            false => text::read(decoded, size, options).map(Contents::Table).map_err(named),
        })?
    };
    match contents {
        Contents::Table(table) => table.with_rows(name).map(Contents::Table),
        Contents::Sparse(file) => {
            Ok(Contents::Sparse(SparseFile { beside: file.beside.with_rows(name)?, ..file }))
        }
    }
}
