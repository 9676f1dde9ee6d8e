//! What the training rows of each column hold, added up block by block.

use std::collections::{HashMap, HashSet};

use ndarray::Axis;
use rayon::prelude::*;

use super::block::{Block, BlockColumn};
use super::cell::{INEXACT, number_of, word_of};

/// Training rows summed by one thread at a time.
const RUN: usize = 2048;
/// Distinct values are counted up to here, which bounds the memory.
const MOST_DISTINCT: usize = 1 << 18;

/// The numbers of one column.
#[derive(Clone, Copy)]
pub(super) struct Summary {
    pub present: usize,
    /// Divided by the number of training rows, so that it cannot overflow.
    pub sum: f64,
    pub least: f64,
    pub greatest: f64,
}

impl Default for Summary {
    fn default() -> Self {
        Self { present: 0, sum: 0.0, least: f64::INFINITY, greatest: f64::NEG_INFINITY }
    }
}

impl Summary {
    /// Neither side holds NaN, so plain comparisons serve.
    #[inline]
    pub fn merge(&mut self, other: Self) {
        self.present += other.present;
        self.sum += other.sum;
        self.least = if other.least < self.least { other.least } else { self.least };
        self.greatest = if other.greatest > self.greatest { other.greatest } else { self.greatest };
    }
}

/// One read of these rows of a block. `values` gives each column's words as numbers, and is empty for text.
pub(super) fn summarise(block: &Block<'_>, rows: &[usize], values: &[Vec<f64>], share: f64) -> Vec<Summary> {
    let empty = || vec![Summary::default(); values.len()];
    let add = |summary: &mut Summary, cell: f64, values: &[f64]| {
        let value =
            if cell.is_nan() { word_of(cell).and_then(|word| values.get(word).copied()) } else { Some(cell) };
        if let Some(value) = value.filter(|value| !value.is_nan()) {
            summary.merge(Summary { present: 1, sum: value * share, least: value, greatest: value });
        }
    };
    let parts = rows.par_chunks(RUN).map(|rows| {
        let mut part = empty();
        // A few rows at a time stay in cache in either layout, and a column's sums stay in registers.
        for rows in rows.chunks(if block.cells.stride_of(Axis(0)) == 1 { RUN } else { 16 }) {
            for ((summary, column), values) in part.iter_mut().zip(&block.columns).zip(values) {
                let (cells, mut own) = (block.cells_of(column), *summary);
                rows.iter().for_each(|&row| add(&mut own, cells[row], values));
                *summary = own;
            }
        }
        part
    });
    parts.collect::<Vec<_>>().into_iter().fold(empty(), |mut total, part| {
        total.iter_mut().zip(part).for_each(|(total, part)| total.merge(part));
        total
    })
}

#[derive(Default)]
pub(super) struct Tally {
    /// Of text, only [`Summary::present`].
    pub summary: Summary,
    /// The rows of each word of a text column.
    pub counts: HashMap<String, usize>,
    /// The bits of the numbers of a column whose name suggests an identifier.
    pub distinct: HashSet<u64>,
    /// The last of those numbers, and how many were not above the one before.
    last: Option<f64>,
    pub falls: usize,
    pub has_fractions: bool,
    pub has_letters: bool,
    /// Whether it has more values than were counted, or ones that only an identifier has.
    pub is_countless: bool,
}

impl Tally {
    pub fn count_numbers(
        &mut self,
        block: &Block<'_>,
        column: &BlockColumn<'_>,
        rows: &[usize],
        values: &[f64],
    ) {
        let cells = block.cells_of(column);
        for value in rows.iter().map(|&row| number_of(cells[row], values)).filter(|value| !value.is_nan()) {
            self.falls += usize::from(self.last.replace(value).is_some_and(|last| value <= last));
            self.has_fractions |= value.fract() != 0.0;
            self.is_countless |= value.abs() >= INEXACT || self.distinct.len() > MOST_DISTINCT;
            if !self.is_countless {
                self.distinct.insert((value + 0.0).to_bits());
            }
        }
    }

    pub fn count_words(&mut self, block: &Block<'_>, column: &BlockColumn<'_>, rows: &[usize], all: bool) {
        let (cells, mut by_word, mut by_number) =
            (block.cells_of(column), vec![0; column.words.len()], HashMap::new());
        for cell in rows.iter().map(|&row| cells[row]) {
            match word_of(cell) {
                Some(word) => by_word[word] += 1,
                None if !cell.is_nan() => *by_number.entry(cell.to_bits()).or_insert(0) += 1,
                None => {}
            }
        }
        let numbers =
            by_number.into_iter().filter_map(|(bits, n)| Some((column.spell(f64::from_bits(bits))?, n)));
        let numbers: Vec<(String, usize)> = numbers.collect();
        let words = column.words.iter().zip(by_word).filter(|&(_, n)| n > 0);
        for (word, n) in words.chain(numbers.iter().map(|(word, n)| (word, *n))) {
            self.summary.present += n;
            if let Some(count) = self.counts.get_mut(word) {
                *count += n;
            } else if all || self.counts.len() < MOST_DISTINCT {
                self.counts.insert(word.clone(), n);
            } else {
                self.is_countless = true;
            }
        }
    }
}
