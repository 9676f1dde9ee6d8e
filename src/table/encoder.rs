//! Learns from the training rows which columns to use, and how.

use std::cmp::Reverse;
use std::collections::HashSet;

use rayon::prelude::*;

use super::cell::word_of;
use super::fitted::{Encoding, FittedEncoder, LeftOut, Reason, Source};
use super::roles::{Hint, hint, is_date};
use super::store::{Finder, Kind, Table};
use crate::error::{Error, Result};
use crate::threads::on_threads;

/// Training rows summed by one thread at a time.
const BLOCK: usize = 4096;
/// Text that rarely repeats is still a category up to this many values, as in a very small table.
const FEW: usize = 10;

/// Chooses the features of a table: numbers as they are, text one-hot, missing values filled.
#[derive(Clone, Debug, PartialEq)]
pub struct Encoder {
    ignore: Vec<String>,
    keep: Vec<String>,
    max_categories: usize,
}

impl Default for Encoder {
    fn default() -> Self {
        Self { ignore: Vec::new(), keep: Vec::new(), max_categories: 100 }
    }
}

/// The numbers of one column on the training rows.
#[derive(Clone, Copy)]
struct Summary {
    present: usize,
    /// Divided by the number of training rows, so that it cannot overflow.
    sum: f64,
    least: f64,
    greatest: f64,
}

impl Summary {
    const EMPTY: Self = Self { present: 0, sum: 0.0, least: f64::INFINITY, greatest: f64::NEG_INFINITY };

    /// Neither side holds NaN, so plain comparisons serve.
    #[inline]
    fn merge(&mut self, other: Self) {
        self.present += other.present;
        self.sum += other.sum;
        self.least = if other.least < self.least { other.least } else { self.least };
        self.greatest = if other.greatest > self.greatest { other.greatest } else { self.greatest };
    }
}

/// One read of the rows. `values` gives each column's words as numbers, and is empty for a text column.
fn summarise(table: &Table, rows: &[usize], values: &[Vec<f64>]) -> Vec<Summary> {
    let (empty, share) = (vec![Summary::EMPTY; values.len()], 1.0 / rows.len() as f64);
    let parts = rows.par_chunks(BLOCK).map(|rows| {
        let mut part = empty.clone();
        for &row in rows {
            for ((summary, &cell), values) in part.iter_mut().zip(table.cells.row(row)).zip(values) {
                let value = word_of(cell).and_then(|word| values.get(word).copied()).unwrap_or(cell);
                if !value.is_nan() {
                    summary.merge(Summary { present: 1, sum: value * share, least: value, greatest: value });
                }
            }
        }
        part
    });
    parts.collect::<Vec<_>>().into_iter().fold(empty, |mut total, part| {
        total.iter_mut().zip(part).for_each(|(total, part)| total.merge(part));
        total
    })
}

/// An encoding and the number of missing values, or why there is none.
type Verdict = std::result::Result<(Encoding, usize), Reason>;

impl Encoder {
    /// Uses every column that suits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Never uses these columns: the target, weights and groups belong here. Each must exist.
    pub fn ignore(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.ignore.extend(columns.into_iter().map(Into::into));
        self
    }

    /// Uses these columns even if they look like identifiers, dates or free text, or are constant.
    pub fn keep(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.keep.extend(columns.into_iter().map(Into::into));
        self
    }

    /// The most categories of one column that get a feature; the most frequent do. Default 100.
    pub fn max_categories(self, max_categories: usize) -> Self {
        Self { max_categories, ..self }
    }

    /// Learns from `rows`, or from all rows. A stray word in a numeric column is an error on any row.
    pub fn fit(&self, table: &Table, rows: Option<&[usize]>) -> Result<FittedEncoder> {
        if self.max_categories == 0 {
            return Err(Error::parameter("max_categories", 0, "it must be at least 1"));
        }
        let mut rows = rows.map_or_else(|| (0..table.rows()).collect(), <[usize]>::to_vec);
        table.check_rows(&rows)?;
        if rows.is_empty() {
            return Err(Error::shape("training rows", "at least 1", 0));
        }
        on_threads(|| {
            rows.par_sort_unstable();
            self.learn(table, &rows)
        })
    }

    fn learn(&self, table: &Table, rows: &[usize]) -> Result<FittedEncoder> {
        let finder = Finder::new(table.columns().map(|(name, _)| name));
        let positions = |names: &[String]| -> Result<HashSet<usize>> {
            names.iter().map(|name| finder.find(name).ok_or_else(|| table.lacks(name))).collect()
        };
        let (ignored, kept) = (positions(&self.ignore)?, positions(&self.keep)?);
        let used: Vec<usize> = (0..table.columns.len()).filter(|at| !ignored.contains(at)).collect();
        let (mut values, mut named_ids) = (vec![Vec::new(); table.columns.len()], HashSet::new());
        for &at in used.iter().filter(|&&at| table.columns[at].kind == Kind::Number) {
            match table.word_values(at) {
                Ok(found) => values[at] = found,
                // An identifier may well have a letter in it, as in `536379` and `C536380`.
                Err(_) if !kept.contains(&at) && hint(&table.columns[at].name) == Hint::Identifier => {
                    named_ids.insert(at);
                }
                Err(error) => return Err(error),
            }
        }
        let summaries = summarise(table, rows, &values);
        let verdicts = used.par_iter().map(|&at| match (table.columns[at].kind, kept.contains(&at)) {
            _ if named_ids.contains(&at) => Err(Reason::Identifier),
            (Kind::Number, keep) => self.judge_numbers(table, at, rows, (summaries[at], &values[at]), keep),
            (Kind::Text, keep) => self.judge_text(table, at, rows, keep),
            (Kind::Date, _) => Err(Reason::Date),
            (Kind::Unsupported, _) => Err(Reason::Unsupported),
        });
        let mut fitted = FittedEncoder { sources: Vec::new(), left_out: Vec::new() };
        for (&at, verdict) in used.iter().zip(verdicts.collect::<Vec<Verdict>>()) {
            let column = table.columns[at].name.clone();
            match verdict {
                Ok((encoding, missing_rows)) => {
                    fitted.sources.push(Source { column, encoding, missing_rows })
                }
                Err(reason) => fitted.left_out.push(LeftOut { column, reason }),
            }
        }
        if fitted.sources.is_empty() {
            let why =
                fitted.left_out.iter().take(10).map(|out| format!("{:?} is {}", out.column, out.reason));
            let why =
                why.reduce(|all, next| all + ", " + &next).map_or(String::new(), |all| format!(" ({all})"));
            return Err(Error::shape(&format!("usable columns{why}"), "at least 1", 0));
        }
        Ok(fitted)
    }

    fn judge_numbers(
        &self,
        table: &Table,
        at: usize,
        rows: &[usize],
        (summary, values): (Summary, &[f64]),
        keep: bool,
    ) -> Verdict {
        let Summary { present, sum, least, greatest } = summary;
        if present == 0 {
            return Err(Reason::Empty);
        }
        if least == greatest && !keep {
            return Err(Reason::Constant);
        }
        // Values alone never condemn a column: a measurement can be whole, distinct and rising.
        let hint = if keep { Hint::None } else { hint(&table.columns[at].name) };
        if hint != Hint::None {
            let value = |cell: f64| word_of(cell).map_or(cell, |word| values[word]);
            let cells = rows.iter().map(|&row| table.cells[[row, at]]).filter(|&cell| !value(cell).is_nan());
            if cells.clone().all(|cell| value(cell).fract() == 0.0) {
                let mut distinct: Vec<u64> = cells.map(f64::to_bits).collect();
                distinct.par_sort_unstable();
                distinct.dedup();
                let many = 2 * distinct.len() > present || distinct.len() > self.max_categories;
                if distinct.len() == present || hint == Hint::Identifier && many {
                    return Err(Reason::Identifier);
                }
            }
        }
        let fill = (sum * (rows.len() as f64 / present as f64)).clamp(least, greatest);
        Ok((Encoding::Number { fill }, rows.len() - present))
    }

    fn judge_text(&self, table: &Table, at: usize, rows: &[usize], keep: bool) -> Verdict {
        let column = &table.columns[at];
        let mut counts = vec![0; column.words.len()];
        rows.iter().filter_map(|&row| word_of(table.cells[[row, at]])).for_each(|word| counts[word] += 1);
        let present: usize = counts.iter().sum();
        let mut seen: Vec<(&String, usize)> =
            column.words.iter().zip(counts).filter(|(_, n)| *n > 0).collect();
        if seen.is_empty() {
            return Err(Reason::Empty);
        }
        if !keep {
            // Sorted, so that held-out rows, which number the words too, cannot change the sample.
            seen.par_sort_unstable();
            let share = |test: fn(&str) -> bool| {
                let sample = seen.iter().step_by(seen.len().div_ceil(1000));
                sample.clone().filter(|(word, _)| test(word)).count() as f64 / sample.count() as f64
            };
            let (named, many) = (hint(&column.name) == Hint::Identifier, seen.len() > self.max_categories);
            let rarely_repeats = 2 * seen.len() > present && (seen.len() > FEW || named);
            if seen.len() == 1 && present == rows.len() {
                return Err(Reason::Constant);
            } else if share(is_date) >= 0.9 {
                return Err(Reason::Date);
            } else if named && (rarely_repeats || many) {
                return Err(Reason::Identifier);
            } else if rarely_repeats {
                let spaced = share(|word| word.contains(' ') || word.len() > 64) >= 0.5;
                return Err(if spaced { Reason::FreeText } else { Reason::Identifier });
            } else if many && share(|word| word.split(' ').count() > 5) >= 0.5 {
                return Err(Reason::FreeText);
            }
        }
        seen.sort_unstable_by_key(|&(word, count)| (Reverse(count), word));
        let mut categories: Vec<String> =
            seen.iter().take(self.max_categories).map(|s| s.0.clone()).collect();
        categories.sort_unstable();
        Ok((Encoding::OneHot { categories, missing: present < rows.len() }, rows.len() - present))
    }
}
