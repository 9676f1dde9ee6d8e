//! Finding fields and the ends of records in delimited text.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};
use memchr::{memchr, memrchr2};

use crate::table::cell::Notation;

pub(super) const NOT_UTF8: &str =
    "is not UTF-8 text; name the file's encoding, as in --encoding windows-1252, or save it as UTF-8";
pub(super) const UNCLOSED: &str = "opens a quote that is not closed";

/// The length of the whole records at the start of `bytes`, judging quotes as [`Fields`] does.
pub(super) fn whole_records(bytes: &[u8], delimiter: u8) -> usize {
    // A last carriage return may be half of a line end.
    let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
    let (mut end, mut at) = (0, 0);
    loop {
        let quote = memchr(b'"', &bytes[at..]).map_or(bytes.len(), |offset| at + offset);
        end = memrchr2(b'\n', b'\r', &bytes[at..quote]).map_or(end, |offset| at + offset + 1);
        if quote == bytes.len() {
            return end;
        }
        let before = bytes[..quote].iter().rfind(|&&byte| byte != b' ' || byte == delimiter);
        let mut quoted = before.is_none_or(|&byte| byte == delimiter || matches!(byte, b'\n' | b'\r'));
        at = quote + 1;
        while quoted {
            let Some(offset) = memchr(b'"', &bytes[at..]) else { return end };
            quoted = bytes.get(at + offset + 1) == Some(&b'"');
            at += offset + 1 + usize::from(quoted);
        }
    }
}

pub(super) fn line_ends(bytes: &[u8]) -> usize {
    let ends = |&at: &usize| bytes[at] == b'\n' || bytes.get(at + 1) != Some(&b'\n');
    memchr::memchr2_iter(b'\n', b'\r', bytes).filter(ends).count()
}

/// A cursor over text that ends in a line end. Reading a field leaves it on the delimiter or line end that follows.
pub(super) struct Fields<'a> {
    bytes: &'a [u8],
    delimiter: u8,
    pub at: usize,
    /// Line ends passed.
    pub line: usize,
    reader: Reader,
    unquoted: Vec<u8>,
}

impl<'a> Fields<'a> {
    pub fn new(bytes: &'a [u8], delimiter: u8) -> Self {
        let reader = ReaderBuilder::new().delimiter(delimiter).build();
        Self { bytes, delimiter, at: 0, line: 0, reader, unquoted: vec![0; 256] }
    }

    pub fn is_done(&self) -> bool {
        self.at >= self.bytes.len()
    }

    #[inline]
    fn ends_field(&self, byte: u8) -> bool {
        byte == self.delimiter || byte == b'\n' || byte == b'\r'
    }

    /// The field, if it is a plain finite number. Finding its end by parsing it reads each byte once.
    #[inline]
    pub fn number(&mut self, notation: Notation) -> Option<f64> {
        let mut rest = &self.bytes[self.at..];
        while let [b' ', tail @ ..] = rest
            && self.delimiter != b' '
        {
            rest = tail;
        }
        let quoted = rest.first() == Some(&b'"');
        let rest = &rest[usize::from(quoted)..];
        let (value, len): (f64, usize) = if notation.decimal_comma {
            let mut copy = [0; 32];
            let is_plain = |byte: u8| byte != b'.' && (notation.known || byte != b',');
            let in_number = |byte: &&u8| is_plain(**byte) && (quoted || !self.ends_field(**byte));
            for (to, &byte) in copy.iter_mut().zip(rest.iter().take_while(in_number)) {
                *to = if byte == b',' { b'.' } else { byte };
            }
            fast_float2::parse_partial(copy).ok()?
        } else {
            fast_float2::parse_partial(rest).ok()?
        };
        let end = len + usize::from(quoted);
        let whole = self.ends_field(*rest.get(end)?) && (!quoted || rest[len] == b'"');
        if !whole || !value.is_finite() || !notation.can_forget(&rest[..len], value) {
            return None;
        }
        self.at = self.bytes.len() - rest.len() + end;
        Some(value)
    }

    /// The field without its quotes.
    pub fn text(&mut self) -> Result<&[u8], &'static str> {
        while self.bytes[self.at] == b' ' && self.delimiter != b' ' {
            self.at += 1;
        }
        if self.ends_field(self.bytes[self.at]) {
            return Ok(&[]);
        }
        self.reader.reset();
        let (start, mut len) = (self.at, 0);
        loop {
            let (result, read, written) =
                self.reader.read_field(&self.bytes[self.at..], &mut self.unquoted[len..]);
            (self.at, len) = (self.at + read, len + written);
            match result {
                ReadFieldResult::Field { .. } if read > 0 => break,
                ReadFieldResult::OutputFull => self.unquoted.resize(2 * self.unquoted.len(), 0),
                _ => return Err(UNCLOSED),
            }
        }
        self.at -= 1;
        let raw = &self.bytes[start..self.at];
        if raw.first() == Some(&b'"') {
            let lines = line_ends(raw);
            // Otherwise a stray quote would silently swallow every row up to the next quote.
            let closed = || {
                raw.trim_ascii_end().ends_with(b"\"") && raw.iter().filter(|&&b| b == b'"').count() % 2 == 0
            };
            if lines > 0 && !closed() {
                return Err(UNCLOSED);
            }
            self.line += lines;
        }
        Ok(&self.unquoted[..len])
    }

    /// Steps over the delimiter or line end, and says whether the record goes on.
    #[inline]
    pub fn advance(&mut self) -> bool {
        let byte = self.bytes[self.at];
        self.at += 1;
        if byte != self.delimiter {
            self.at += usize::from(byte == b'\r' && self.bytes.get(self.at) == Some(&b'\n'));
            self.line += 1;
        }
        byte == self.delimiter
    }
}
