//! Reading a table from a file or a stream. The first bytes tell the format, so the name does not matter.

mod fields;
mod layout;
mod npy;
#[cfg(feature = "parquet")]
mod parquet;
mod text;

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::store::Table;
use crate::error::{Error, Result};
use crate::files::file_error;
use crate::threads::on_threads;

/// What went wrong in a file; its name is added at the end.
type Problem = Box<dyn std::error::Error + Send + Sync>;
type Outcome<T> = std::result::Result<T, Problem>;

/// How to read CSV and TSV. What is `None` is found from the first lines.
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
    /// Columns to read as text, whatever they hold. Names that the file lacks do no harm.
    pub text: Vec<String>,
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

impl Table {
    /// Reads CSV, TSV, Parquet or `.npy`, gzipped or not. The path `-` is standard input.
    pub fn read(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Self> {
        let path = path.as_ref();
        if path == Path::new("-") {
            return Self::from_reader(io::stdin(), "standard input", options);
        }
        let file = File::open(path).map_err(|error| file_error(path, error))?;
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        read_named(Box::new(file), size, path, options)
    }

    /// The same from any stream, which errors call `name`.
    pub fn from_reader(reader: impl Read + Send, name: &str, options: &ReadOptions) -> Result<Self> {
        read_named(Box::new(reader), 0, Path::new(name), options)
    }
}

type Stream<'a> = Box<dyn Read + Send + 'a>;

/// The first bytes of a stream, and the whole stream again.
fn peek(mut stream: Stream<'_>) -> io::Result<(Vec<u8>, Stream<'_>)> {
    let mut start = Vec::new();
    stream.by_ref().take(8).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(stream))))
}

/// `size` is in bytes, or 0 if unknown.
fn read_named(stream: Stream<'_>, mut size: u64, name: &Path, options: &ReadOptions) -> Result<Table> {
    let encoding = options.check()?;
    let read = || -> Outcome<Table> {
        let (mut start, mut stream) = peek(stream)?;
        if start.starts_with(b"\x1f\x8b") {
            (start, stream) = peek(Box::new(flate2::read::MultiGzDecoder::new(stream)))?;
            size = 0;
        }
        let table = match &start[..] {
            [b'\x93', b'N', b'U', b'M', b'P', b'Y', ..] => npy::read(stream)?,
            #[cfg(feature = "parquet")]
            [b'P', b'A', b'R', b'1', 0..0x20, ..] => parquet::read(stream)?,
            #[cfg(not(feature = "parquet"))]
            [b'P', b'A', b'R', b'1', 0..0x20, ..] => {
                return Err("reading Parquet needs the feature `parquet`".into());
            }
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                return Err("this is a workbook or a zip archive; save the table in it as CSV".into());
            }
            _ => {
                let mut decoder = DecodeReaderBytesBuilder::new();
                let decoded = decoder.encoding(encoding).utf8_passthru(true).strip_bom(true).build(stream);
                text::read(Box::new(decoded), size, options)?
            }
        };
        if table.cells.is_empty() { Err("the table has no rows of data".into()) } else { Ok(table) }
    };
    on_threads(|| read().map_err(|problem| file_error(name, problem)))
}
