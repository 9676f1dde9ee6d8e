//! Works out from the first lines of delimited text its delimiter, its header and what each column holds.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use super::fields::{Fields, NOT_UTF8};
use super::{Outcome, ReadOptions};
use crate::table::cell::{Notation, is_gap, is_missing, parse_with, tidy};
use crate::table::roles::suggests_identifier;
use crate::table::store::{Column, Finder, Kind};

/// In order of preference.
const DELIMITERS: [u8; 4] = *b"\t;|,";
/// The sample is this many records, or fewer if they are long.
const SAMPLE_RECORDS: usize = 1000;
const SAMPLE_BYTES: usize = 1 << 17;
/// The header is sought among this many records, however long.
pub(super) const TOP_RECORDS: usize = 40;

pub(super) struct Layout {
    pub delimiter: u8,
    pub columns: Vec<Column>,
    /// For each column, whether marks such as `NA` are text in it.
    pub literal: Vec<bool>,
    pub every_row: bool,
    /// A record may lack the nameless columns at the end, and no others.
    pub least_fields: usize,
    /// The bytes and the lines above the data.
    pub above: (usize, usize),
    pub notes: Vec<String>,
}

struct Cell {
    text: String,
    /// Its value with a decimal point, and with a decimal comma.
    readings: [Option<f64>; 2],
}

impl Cell {
    fn number(&self) -> Option<f64> {
        self.readings[0].or(self.readings[1])
    }

    fn is_present(&self) -> bool {
        !is_missing(&self.text) && !is_gap(&self.text)
    }

    fn is_word(&self) -> bool {
        self.is_present() && self.number().is_none()
    }
}

/// A record that is not a blank line.
struct Record {
    cells: Vec<Cell>,
    is_text: bool,
    starts_quoted: bool,
    /// The bytes and the lines before it, and up to its end.
    start: (usize, usize),
    end: (usize, usize),
}

fn sample(head: &[u8], delimiter: u8, skip_lines: usize) -> Vec<Record> {
    let (mut fields, mut records) = (Fields::new(head, delimiter), Vec::new());
    while !fields.is_done()
        && records.len() < if fields.at < SAMPLE_BYTES { SAMPLE_RECORDS } else { TOP_RECORDS }
    {
        let (start, mut cells, mut is_text) = ((fields.at, fields.line), Vec::new(), true);
        loop {
            // A broken quote is reported when the data is read.
            let Ok(bytes) = fields.text() else { return records };
            is_text &= str::from_utf8(bytes).is_ok() && !bytes.contains(&0);
            let text = tidy(&String::from_utf8_lossy(bytes)).into_owned();
            cells.push(Cell { readings: [false, true].map(|comma| parse_with(&text, comma)), text });
            if !fields.advance() {
                break;
            }
        }
        if start.1 >= skip_lines && (cells.len() > 1 || !head[start.0..fields.at].trim_ascii().is_empty()) {
            records.push(Record {
                cells,
                is_text,
                starts_quoted: head[start.0] == b'"',
                start,
                end: (fields.at, fields.line),
            });
        }
    }
    records
}

/// The commonest number of fields; the larger of equals.
fn usual_width(records: &[Record]) -> usize {
    let mut counts = BTreeMap::new();
    records.iter().for_each(|record| *counts.entry(record.cells.len()).or_insert(0) += 1);
    counts.into_iter().max_by_key(|&(_, count)| count).map_or(0, |(width, _)| width)
}

/// The right delimiter gives records of one width, with numbers in them.
fn plausibility(records: &[Record]) -> usize {
    let width = usual_width(records);
    let full = records.iter().take(TOP_RECORDS).filter(|record| width > 1 && record.cells.len() >= width);
    full.map(|record| 1 + usize::from(record.cells.iter().any(|cell| cell.number().is_some()))).sum()
}

/// Whether all records have the same two or more fields. The first may lack one, as R's header does, or add NumPy's `#`.
fn is_regular(records: &[Record]) -> bool {
    let Some((first, rest @ [second, ..])) = records.split_first() else { return false };
    let (width, names) = (second.cells.len(), first.cells.len() - usize::from(first.cells[0].text == "#"));
    let is_short = names + 1 == width && (width > 2 || first.starts_quoted);
    width > 1 && (names == width || is_short) && rest.iter().all(|record| record.cells.len() == width)
}

/// Whether records that were cut at spaces make a table. Text is full of spaces, so that takes numbers or R's quotes.
fn is_spaced(records: &[Record]) -> Outcome<bool> {
    let has_numbers =
        |record: &Record| record.cells.iter().filter(|cell| cell.number().is_some()).count() > 1;
    let is_padded = |record: &Record| record.cells.iter().rev().skip(1).any(|cell| cell.text.is_empty());
    let rows = records.get(1..).unwrap_or_default();
    if !rows.is_empty() && rows.iter().all(|record| has_numbers(record) && is_padded(record)) {
        return Err(
            "runs of spaces align the columns; save the table with one delimiter between fields".into()
        );
    }
    Ok(is_regular(records) && rows.iter().any(|record| has_numbers(record) || record.starts_quoted))
}

/// Whether each record starts with a name of its own, which the header has no field for.
fn has_row_names(header: &Record, records: &[Record]) -> bool {
    let (width, firsts) = (header.cells.len() + 1, || records.iter().map(|record| &record.cells[0]));
    // Otherwise it is the last name that the header lacks, or the rows end in a delimiter.
    let is_from_r = header.starts_quoted && records.iter().all(|record| record.starts_quoted);
    let counts = records.len() > 2 && firsts().zip(1..).all(|(cell, row)| cell.number() == Some(row.into()));
    (is_from_r || !suggests_identifier(&header.cells[0].text) && (counts || firsts().all(Cell::is_word)))
        && HashSet::<&String>::from_iter(firsts().map(|cell| &cell.text)).len() == records.len()
        && records.iter().all(|record| record.cells.len() == width)
        && records.iter().any(|record| !record.cells[width - 1].text.is_empty())
}

/// Whether the first of these records holds units: words or dashes, and no number, where the others hold numbers.
fn starts_with_units(records: &[Record], every_row: bool) -> bool {
    let Some((first, rest)) = records.split_first() else { return false };
    let is_numeric = |&(at, _): &(usize, &Cell)| {
        column(rest, at).next().is_some() && kind(column(rest, at)) == Kind::Number
    };
    let cells: Vec<&Cell> = first.cells.iter().enumerate().filter(is_numeric).map(|(_, cell)| cell).collect();
    // Dashes are missing values in a row that shares a category with others.
    let recurs = |(at, cell): (usize, &Cell)| column(rest, at).any(|below| below.text == cell.text);
    let may_be_data = every_row || first.cells.iter().enumerate().any(recurs);
    let is_unit = |cell: &&Cell| {
        cell.is_word() || !may_be_data && is_gap(&cell.text) && !matches!(&*cell.text, "." | "None")
    };
    cells.len() > 1 && cells.iter().all(|cell| cell.number().is_none()) && cells.iter().any(is_unit)
}

fn column(records: &[Record], at: usize) -> impl Iterator<Item = &Cell> + Clone {
    records.iter().filter_map(move |record| record.cells.get(at)).filter(|cell| cell.is_present())
}

/// Numbers with a few stray words are still numbers, so that the strays are reported.
fn kind<'a>(cells: impl Iterator<Item = &'a Cell> + Clone) -> Kind {
    let distinct = |word: bool| -> HashSet<&str> {
        cells.clone().filter(|cell| cell.is_word() == word).map(|cell| &cell.text[..]).collect()
    };
    let words = cells.clone().filter(|cell| cell.is_word()).count();
    let few_kinds = || distinct(true).len() < distinct(false).len().min(5);
    if 10 * words <= cells.clone().count() || few_kinds() { Kind::Number } else { Kind::Text }
}

/// Whether most of the numbers that only one decimal mark explains have a comma.
fn has_decimal_comma<'a>(cells: impl Iterator<Item = &'a Cell>) -> Option<bool> {
    let votes =
        cells.map(|cell| i32::from(cell.readings[1].is_some()) - i32::from(cell.readings[0].is_some()));
    Some(votes.sum::<i32>()).filter(|&lead| lead != 0).map(|lead| lead > 0)
}

/// The index of the header among the records, if there is one, and of the first record of data.
fn find_header(records: &[Record], width: usize, required: bool) -> Outcome<(Option<usize>, usize)> {
    let lower = &records[(records.len() / 2).min(TOP_RECORDS)..];
    let is_numeric =
        |&at: &usize| column(lower, at).next().is_some() && kind(column(lower, at)) == Kind::Number;
    let (numeric, other): (Vec<usize>, Vec<usize>) = (0..width).partition(is_numeric);
    let count = |record: &Record, test: fn(&Cell) -> bool| {
        numeric.iter().filter(|&&at| record.cells.get(at).is_some_and(test)).count()
    };
    let filled = |record: &Record| record.cells.iter().take(width).filter(|cell| cell.is_present()).count();
    let top = &records[..records.len().min(TOP_RECORDS)];
    let is_data = |record: &Record| {
        record.cells.len() >= width
            && 2 * filled(record) > width
            && count(record, |cell| cell.number().is_some()) > count(record, Cell::is_word)
    };
    let data = top.iter().position(is_data);

    // Titles fill few cells, and units or group names repeat. A header that lacks some names is still the first
    // record with most of them, so later rows must do far better to displace it.
    let names = |at: usize| {
        let present = top[at].cells.iter().take(width).filter(|cell| cell.is_present());
        present.map(|cell| &cell.text).collect::<HashSet<_>>().len()
    };
    let above = 0..data.unwrap_or(top.len());
    let most = above.clone().map(names).max().unwrap_or(0);
    let index_first = |at: usize| top[at].cells[0].text.is_empty() && names(at) + 1 == width;
    let heads = |&at: &usize| {
        top[at].cells.iter().any(Cell::is_word) && (3 * names(at) > 2 * most || index_first(at))
    };
    let is_comment = |&at: &usize| top[at].cells[0].text.starts_with('#') && top[at].cells.len() < width;
    let header = above.filter(heads).min_by_key(|at| (is_comment(at), *at));
    let Some(data) = data else { return Ok((header, header.map_or(0, |at| at + 1))) };
    if let Some(at) = header.filter(|&at| 2 * filled(&top[at]) >= width) {
        return Ok((Some(at), at + 1));
    }

    // Names that are numbers, such as 0, 1, 2 or wavelengths, give themselves away by their company or their order.
    let (first, rest) = (&records[data], &records[data + 1..]);
    let values: Vec<f64> = numeric.iter().filter_map(|&at| first.cells[at].number()).collect();
    let counts_up =
        !rest.is_empty() && values.len() >= 3 && values.windows(2).all(|pair| pair[1] == pair[0] + 1.0);
    let heads_categories = |&at: &usize| {
        let below: HashSet<&String> = column(rest, at).map(|cell| &cell.text).collect();
        let repeats = !below.is_empty() && 10 * below.len() <= column(rest, at).count();
        repeats && first.cells[at].is_word() && !below.contains(&first.cells[at].text)
    };
    let named = required || count(first, Cell::is_word) > 0 || other.iter().any(heads_categories);
    let below = || numeric.iter().flat_map(|&at| column(rest, at)).filter_map(Cell::number);
    let is_like_data = || {
        let (least, most) =
            below().fold((f64::MAX, f64::MIN), |(least, most), v| (least.min(v), most.max(v)));
        let reach = (most - least).max(3.0);
        below().all(|value| value.fract() == 0.0)
            && values.iter().all(|v| (least - reach..=most + reach).contains(v))
    };
    if counts_up && !named && !first.cells[0].text.is_empty() && is_like_data() {
        let line = first.start.1 + 1;
        return Err(format!("line {line} could be names or data; say --header or --no-header").into());
    }
    Ok(if named || counts_up { (Some(data), data + 1) } else { (None, 0) })
}

impl Layout {
    /// `head` is the start of the text, up to a line end.
    pub fn find(head: &[u8], options: &ReadOptions) -> Outcome<Self> {
        let announced = match head {
            [b's', b'e', b'p', b'=', mark, b'\r' | b'\n', ..] => DELIMITERS.contains(mark).then_some(*mark),
            _ => None,
        };
        let skip_lines = options.skip_lines.unwrap_or(announced.is_some().into());
        let candidates = match options.delimiter.map(|c| c as u8).or(announced) {
            Some(delimiter) => vec![delimiter],
            None => {
                DELIMITERS.into_iter().filter(|&d| d == b',' || memchr::memchr(d, head).is_some()).collect()
            }
        };
        let sampled = |delimiter| {
            let mut records = sample(head, delimiter, skip_lines);
            let top = records.first().map_or((0, 0), |first| first.start);
            records.retain(|record| record.cells.iter().any(|cell| !cell.text.is_empty()));
            (delimiter, records, top)
        };
        let mut best =
            candidates.into_iter().map(sampled).min_by_key(|sample| Reverse(plausibility(&sample.1)));
        let mut notes = Vec::new();
        if let Some((_, records, _)) =
            best.as_ref().filter(|_| options.delimiter.is_none() && announced.is_none())
            && !is_regular(records)
            && let spaced = sampled(b' ')
            && is_spaced(&spaced.1)?
        {
            notes.push("read spaces as the delimiter".into());
            best = Some(spaced);
        }
        let (delimiter, records, top) =
            best.filter(|sample| !sample.1.is_empty()).ok_or("the file holds no table")?;

        let width = usual_width(&records);
        let (header, mut data) = match (options.header, options.skip_lines) {
            (Some(false), _) => (None, 0),
            (_, Some(_)) => (Some(0), 1),
            (required, None) => find_header(&records, width, required.is_some())?,
        };
        if header.is_none() && options.skip_lines.is_none() {
            // Only a lone cell can be told from a row of data with values missing.
            let is_title = |record: &&Record| {
                record.cells[0].is_word()
                    && width > 2
                    && !(options.every_row && record.cells.len() >= width)
                    && record.cells[1..].iter().all(|cell| cell.text.is_empty())
            };
            data = records.iter().take_while(is_title).count().min(records.len() - 1);
        }
        let mut names: Vec<String> = match header.map(|at| &records[at]) {
            Some(record) if !record.is_text => {
                return Err(format!("line {} {NOT_UTF8}", record.start.1 + 1).into());
            }
            Some(record) => record.cells.iter().map(|cell| cell.text.clone()).collect(),
            None => (1..=width).map(|at| format!("column_{at}")).collect(),
        };
        if delimiter == b' ' && names.len() == width + 1 && names[0] == "#" {
            names.remove(0);
        } else if header.is_some_and(|at| has_row_names(&records[at], &records[data..])) {
            notes.push("the header has no name for the first field, which was read as the row's name".into());
            names.insert(0, String::new());
        }
        if header.is_some() && starts_with_units(&records[data..], options.every_row) {
            let line = records[data].start.1 + 1;
            return Err(format!(
                "line {line} has no numbers, and looks like units or a second header; remove it"
            )
            .into());
        }
        let least_fields = names.iter().rposition(|name| !name.is_empty()).map_or(0, |at| at + 1);
        // NumPy writes its header as a comment.
        if let Some(name) = names[0].strip_prefix("# ") {
            names[0] = name.into();
        }

        let first = header.unwrap_or(data);
        if first > 0 {
            notes.push(format!("skipped the title: the table starts on line {}", records[first].start.1 + 1));
        }
        if header.is_none() && options.header.is_none() {
            notes.push(format!("found no header, so the columns are column_1 to column_{width}"));
        }
        let is_number = |name: &String| parse_with(name, false).is_some();
        if options.header.is_none() && names.iter().all(is_number) && names[0] != "0" {
            notes.push(format!(
                "took the numbers on line {} as the names of the columns",
                records[first].start.1 + 1
            ));
        }
        let above =
            header.map_or_else(|| if data == 0 { top } else { records[data].start }, |at| records[at].end);
        let (columns, literal) = describe(names, &records[data..], delimiter, options);
        if columns.iter().any(|column| column.notation.decimal_comma && column.notation.known) {
            notes.push("read commas as decimal marks".into());
        }
        Ok(Self { delimiter, columns, literal, every_row: options.every_row, least_fields, above, notes })
    }
}

fn describe(
    names: Vec<String>,
    records: &[Record],
    delimiter: u8,
    options: &ReadOptions,
) -> (Vec<Column>, Vec<bool>) {
    let finder = Finder::new(names.iter().map(String::as_str));
    let as_text: HashSet<usize> = options.text.iter().filter_map(|name| finder.find(name)).collect();
    let kinds: Vec<Kind> = (0..names.len())
        .map(|at| if as_text.contains(&at) { Kind::Text } else { kind(column(records, at)) })
        .collect();
    let numeric = (0..names.len()).filter(|&at| kinds[at] == Kind::Number);
    let in_file = has_decimal_comma(numeric.flat_map(|at| column(records, at)));
    // pandas and R leave the names of an index blank.
    let nameless = names.iter().position(|name| !name.is_empty()).unwrap_or(0);
    let describe = |(at, name): (usize, String)| {
        let shown =
            options.decimal.map(|mark| mark == ',').or(has_decimal_comma(column(records, at))).or(in_file);
        let notation = Notation {
            decimal_comma: shown.unwrap_or(delimiter == b';'),
            known: shown.is_some(),
            as_typed: suggests_identifier(&name),
        };
        (Column { notation, is_index: at < nameless, ..Column::new(name, kinds[at]) }, as_text.contains(&at))
    };
    names.into_iter().enumerate().map(describe).collect()
}
