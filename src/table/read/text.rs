//! Delimited text in one pass. One thread cuts the stream into pieces of whole records while the others parse.

use std::io::Read;

use ndarray::{Array2, ArrayView1, s};
use rayon::prelude::*;

use super::fields::{Fields, NOT_UTF8, line_ends, whole_records};
use super::layout::{Layout, TOP_RECORDS};
use super::{Outcome, ReadOptions, Stream};
use crate::error::Error;
use crate::real::prefer_huge_pages;
use crate::table::cell::{MISSING, Words, is_missing, parse_with, tidy, word_cell, word_of};
use crate::table::roles::names_totals;
use crate::table::store::{Column, Kind, Rows, Table};

/// Bytes. A piece and its cells stay in a core's cache.
const PIECE: usize = 1 << 19;
/// Bytes, from where a record is taken for a quote that never closes.
const LONGEST_RECORD: usize = 1 << 26;

struct Pieces<'a> {
    stream: Stream<'a>,
    /// Read and not yet handed out.
    held: Vec<u8>,
    ended: bool,
}

impl Pieces<'_> {
    /// Reads on; the text always ends in a line end.
    fn fill(&mut self) -> Outcome<()> {
        let wanted = PIECE.max(self.held.len());
        self.held.reserve(wanted + 1);
        self.ended = self.stream.by_ref().take(wanted as u64).read_to_end(&mut self.held)? < wanted;
        self.held.extend(self.ended.then_some(b'\n'));
        Ok(())
    }

    /// At least this many lines, where there are so many.
    fn head(&mut self, lines: usize) -> Outcome<&[u8]> {
        while !self.ended && line_ends(&self.held) < lines && self.held.len() < LONGEST_RECORD {
            self.fill()?;
        }
        let end = memchr::memrchr2(b'\n', b'\r', &self.held).ok_or("the first line is longer than 64 MiB")?;
        Ok(&self.held[..=end])
    }

    fn wave(&mut self, count: usize, delimiter: u8) -> Outcome<Vec<Vec<u8>>> {
        let mut wave = Vec::new();
        while wave.len() < count && !(self.ended && self.held.is_empty()) {
            if !self.ended {
                self.fill()?;
            }
            let mut end = if self.ended { self.held.len() } else { whole_records(&self.held, delimiter) };
            if end == 0 && self.held.len() > LONGEST_RECORD {
                // The parser then names the line of the open quote.
                end = memchr::memrchr2(b'\n', b'\r', &self.held).ok_or("a line is longer than 64 MiB")? + 1;
            }
            if end > 0 {
                let rest = self.held.split_off(end);
                wave.push(std::mem::replace(&mut self.held, rest));
            }
        }
        Ok(wave)
    }
}

/// The rows of one piece, with words and lines counted from its start.
struct Block {
    cells: Vec<f64>,
    words: Vec<Vec<String>>,
    /// As [`Table::lines`].
    breaks: Vec<(usize, usize)>,
    lines: usize,
    /// The rows of empty cells that were skipped.
    empty: usize,
}

fn cell(text: &str, (column, &is_literal): (&Column, &bool), words: &mut Words) -> f64 {
    if !is_literal && is_missing(text) {
        return MISSING;
    }
    let number = (column.kind == Kind::Number).then_some(text).and_then(|text| column.notation.parse(text));
    number
        .filter(|&value| column.notation.can_forget(text.as_bytes(), value))
        .unwrap_or_else(|| words.cell(text))
}

/// An error is a line, counted from the start of the piece, and what is wrong with it.
fn parse(piece: &[u8], layout: &Layout) -> Result<Block, (usize, String)> {
    let (mut fields, width) = (Fields::new(piece, layout.delimiter), layout.columns.len());
    let mut words: Vec<Words> = (0..width).map(|_| Words::default()).collect();
    let (mut cells, mut breaks, mut next_line) =
        (Vec::with_capacity(piece.len() / 6), Vec::new(), usize::MAX);
    let mut empty = 0;
    while !fields.is_done() {
        let (start, line, first_byte) = (cells.len(), fields.line, fields.at);
        let (mut found, mut filled) = (0, 0);
        loop {
            let column = layout.columns.get(found);
            found += 1;
            if let Some(Column { kind: Kind::Number, notation, .. }) = column
                && let Some(value) = fields.number(*notation)
            {
                cells.push(value);
                filled = found;
            } else {
                let bytes = fields.text().map_err(|problem| (line, problem.into()))?;
                let text = tidy(str::from_utf8(bytes).map_err(|_| (line, NOT_UTF8.into()))?);
                cells.extend(
                    column
                        .zip(layout.literal.get(found - 1))
                        .map(|column| cell(&text, column, &mut words[found - 1])),
                );
                filled = if text.is_empty() { filled } else { found };
            }
            if !fields.advance() {
                break;
            }
        }
        if filled == 0 {
            let has_cells = found > 1 || piece[first_byte..fields.at].contains(&b'"');
            if !(has_cells && layout.every_row) {
                cells.truncate(start);
                empty += usize::from(has_cells);
                continue;
            }
        }
        if found < layout.least_fields || filled > width {
            let (mark, s) = (char::from(layout.delimiter), if found == 1 { "" } else { "s" });
            return Err((
                line,
                format!("has {found} field{s}, but the table has {width} columns, separated by {mark:?}"),
            ));
        }
        cells.resize(start + width, MISSING);
        breaks.extend((line != next_line).then_some((start / width, line)));
        next_line = line + 1;
    }
    Ok(Block {
        cells,
        words: words.into_iter().map(Words::into_list).collect(),
        breaks,
        lines: fields.line,
        empty,
    })
}

/// The table so far.
struct Growing {
    cells: Vec<f64>,
    words: Vec<Words>,
    breaks: Vec<(usize, usize)>,
    /// The number of the next line, from 1.
    line: usize,
    empty: usize,
}

impl Growing {
    fn add(&mut self, wave: &[Vec<u8>], layout: &Layout, file_size: u64) -> Outcome<()> {
        let parsed: Vec<_> = wave.par_iter().with_max_len(1).map(|piece| parse(piece, layout)).collect();
        let (width, old, mut added, mut blocks) = (self.words.len(), self.cells.len(), 0, Vec::new());
        for block in parsed {
            let block = block.map_err(|(line, problem)| format!("line {} {problem}", self.line + line))?;
            self.breaks.extend(
                block.breaks.iter().map(|(row, line)| ((old + added) / width + row, self.line + line)),
            );
            (self.line, added) = (self.line + block.lines, added + block.cells.len());
            self.empty += block.empty;
            blocks.push(block);
        }
        if old == 0 {
            // Room that stays untouched costs nothing, and a failed guess is made good below.
            let bytes: usize = wave.iter().map(Vec::len).sum();
            _ = self.cells.try_reserve_exact((1.5 * added as f64 * file_size as f64 / bytes as f64) as usize);
            prefer_huge_pages(self.cells.spare_capacity_mut());
        }
        self.cells.try_reserve(added).map_err(|_| Error::OutOfMemory { bytes: 8 * (old + added) })?;
        self.cells.par_extend(rayon::iter::repeat_n(0.0, added).with_min_len(1 << 15));

        let mut lists: Vec<Vec<Vec<String>>> = vec![Vec::new(); width];
        for block in &mut blocks {
            lists.iter_mut().zip(block.words.drain(..)).for_each(|(lists, list)| lists.push(list));
        }
        // By column, block and the block's own number for a word.
        let renumbered: Vec<Vec<Vec<f64>>> = (self.words.par_iter_mut().zip(lists))
            .map(|(words, lists)| {
                let renumber =
                    |list: Vec<String>| list.into_iter().map(|word| word_cell(words.code(word))).collect();
                lists.into_iter().map(renumber).collect()
            })
            .collect();
        let mut rest = &mut self.cells[old..];
        let places: Vec<_> =
            blocks.iter().filter_map(|block| rest.split_off_mut(..block.cells.len())).collect();
        places.into_par_iter().zip(blocks).enumerate().for_each(|(b, (place, block))| {
            place.copy_from_slice(&block.cells);
            for (at, new) in renumbered.iter().enumerate().filter(|(_, new)| !new[b].is_empty()) {
                for cell in place[at..].iter_mut().step_by(width) {
                    *cell = word_of(*cell).map_or(*cell, |word| new[b][word]);
                }
            }
        });
        Ok(())
    }
}

pub(super) fn read(stream: Stream<'_>, file_size: u64, options: &ReadOptions) -> Outcome<Table> {
    let mut pieces = Pieces { stream, held: Vec::new(), ended: false };
    let layout =
        Layout::find(pieces.head(options.skip_lines.unwrap_or(0).saturating_add(TOP_RECORDS))?, options)?;
    pieces.held.drain(..layout.above.0);
    let (width, count) = (layout.columns.len(), (4 * rayon::current_num_threads()).clamp(16, 256));
    let words = (0..width).map(|_| Words::default()).collect();
    let mut growing =
        Growing { cells: Vec::new(), words, breaks: Vec::new(), line: layout.above.1 + 1, empty: 0 };
    let mut wave = pieces.wave(count, layout.delimiter)?;
    while !wave.is_empty() {
        let (next, added) =
            rayon::join(|| pieces.wave(count, layout.delimiter), || growing.add(&wave, &layout, file_size));
        wave = added.and(next)?;
    }
    let Layout { mut columns, mut notes, .. } = layout;
    let words: Vec<Vec<String>> = growing.words.into_iter().map(Words::into_list).collect();
    let mut cells = Array2::from_shape_vec((growing.cells.len() / width, width), growing.cells)?;
    if growing.empty > 0 {
        notes.push(format!("skipped rows of empty cells: {}", growing.empty));
    }
    if !options.every_row
        && let Some(&(first, line)) = growing.breaks.last()
        && ends_in_sums(&cells)
    {
        let last = cells.nrows() - 1;
        let is_label =
            |(&cell, words): (&f64, &Vec<String>)| word_of(cell).is_some_and(|at| names_totals(&words[at]));
        let line = line + last - first;
        if cells.row(last).iter().zip(&words).any(is_label) {
            notes.push(format!("skipped line {line}, which holds the totals of the columns"));
            cells.slice_collapse(s![..last, ..]);
        } else {
            notes.push(format!(
                "line {line} equals the sums of the rows above and is kept; remove it if it holds totals"
            ));
        }
    }
    // A column that was blank where its kind was guessed, and then held no number, is text.
    for ((column, words), cells) in columns.iter_mut().zip(&words).zip(cells.columns()) {
        let is_numeric = |word: &String| parse_with(word, true).or(parse_with(word, false)).is_some();
        if !words.is_empty() && !words.iter().any(is_numeric) && cells.iter().all(|cell| cell.is_nan()) {
            column.kind = Kind::Text;
        }
    }
    Ok(Table { lines: growing.breaks, notes, ..Table::new(columns, Rows::Held { cells, words }) })
}

/// Whether the last row adds up the others, in two of its first four numbers.
fn ends_in_sums(cells: &Array2<f64>) -> bool {
    let last = cells.nrows() - 1;
    let adds_up = |column: ArrayView1<'_, f64>| {
        let terms = column.iter().take(last).filter(|value| !value.is_nan() && **value != 0.0);
        let (sum, count) = terms.fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
        // Few terms can add up by chance, and a total may be rounded.
        count >= 5 && (sum - column[last]).abs() <= 1e-4 * sum.abs()
    };
    let numbers: Vec<_> =
        cells.columns().into_iter().filter(|column| column[last].is_normal()).take(4).collect();
    numbers.into_par_iter().filter(|&column| adds_up(column)).count() >= 2
}
