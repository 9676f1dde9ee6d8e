//! Learns from the training rows which columns to use, and how.

use std::cmp::Reverse;
use std::collections::HashSet;

use rayon::prelude::*;

use super::fitted::{Encoding, FittedEncoder, LeftOut, Reason, Source};
use super::roles::{Hint, hint, is_date};
use super::store::{Kind, Table};
use super::tally::{Summary, Tally, summarise};
use crate::error::{Error, Result};
use crate::threads::on_threads;

/// Text that rarely repeats is still a category up to this many values, as in a very small table.
const FEW: usize = 10;
const MOST_JOINS: usize = 10;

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

/// An encoding, or why there is none.
type Judged<T = Encoding> = std::result::Result<T, Reason>;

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

    /// Uses these columns even if they are a stored index, look like identifiers, dates or free text, or are constant.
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
        table.check_rows(rows.unwrap_or_default())?;
        if rows.map_or(table.rows(), <[usize]>::len) == 0 {
            return Err(Error::shape("training rows", "at least 1", 0));
        }
        on_threads(|| {
            let mut rows = rows.map(<[usize]>::to_vec);
            rows.iter_mut().for_each(|rows| rows.par_sort_unstable());
            self.learn(table, rows.as_deref())
        })
    }

    /// One read of these columns. The `rows` are sorted.
    fn tally(
        table: &Table,
        rows: Option<&[usize]>,
        columns: &[usize],
        kept: &HashSet<usize>,
    ) -> Result<Vec<Tally>> {
        let share = 1.0 / rows.map_or(table.rows(), <[usize]>::len) as f64;
        let hint = |at: &usize| if kept.contains(at) { Hint::None } else { hint(&table.columns[*at].name) };
        let hints: Vec<Hint> = columns.iter().map(hint).collect();
        let mut tallies: Vec<Tally> = columns.iter().map(|_| Tally::default()).collect();
        let mut rest = rows;
        table.each_block(columns, &mut |block| {
            let rows: Vec<usize> = match &mut rest {
                Some(rest) => {
                    let own = rest.split_off(..rest.partition_point(|&row| row < block.rows().end));
                    own.unwrap_or_default().iter().map(|row| row - block.first_row).collect()
                }
                None => (0..block.cells.nrows()).collect(),
            };
            let count = |(j, tally): (usize, &mut Tally)| {
                let column = &block.columns[j];
                if column.column.kind == Kind::Text {
                    tally.count_words(block, column, &rows, kept.contains(&columns[j]));
                    return Ok(Vec::new());
                }
                let values = match block.word_values(column) {
                    // An identifier may well have a letter in it, as in `536379` and `C536380`.
                    Err(_) if hints[j] == Hint::Identifier => {
                        tally.has_letters = true;
                        return Ok(Vec::new());
                    }
                    values => values?,
                };
                if hints[j] != Hint::None {
                    tally.count_numbers(block, column, &rows, &values);
                }
                Ok(values)
            };
            let values: Vec<Result<_>> = tallies.par_iter_mut().enumerate().map(count).collect();
            let values = values.into_iter().collect::<Result<Vec<_>>>()?;
            let summaries = summarise(block, &rows, &values, share).into_iter().zip(&block.columns);
            for (tally, (summary, column)) in tallies.iter_mut().zip(summaries) {
                if column.column.kind == Kind::Number {
                    tally.summary.merge(summary);
                }
            }
            Ok(())
        })?;
        Ok(tallies)
    }

    fn learn(&self, table: &Table, rows: Option<&[usize]>) -> Result<FittedEncoder> {
        let ignored: HashSet<usize> = table.positions(&self.ignore)?.into_iter().collect();
        let kept: HashSet<usize> = table.positions(&self.keep)?.into_iter().collect();
        let used: Vec<usize> = (0..table.columns.len()).filter(|at| !ignored.contains(at)).collect();
        let unread = |at: usize| match table.columns[at].kind {
            _ if table.is_index(at) && !kept.contains(&at) => Some(Reason::Identifier),
            Kind::Date => Some(Reason::Date),
            Kind::Unsupported => Some(Reason::Unsupported),
            Kind::Number | Kind::Text => None,
        };
        let read: Vec<usize> = used.iter().copied().filter(|&at| unread(at).is_none()).collect();
        let (tallies, rows) =
            (Self::tally(table, rows, &read, &kept)?, rows.map_or(table.rows(), <[usize]>::len));
        let verdicts = used.par_iter().map(|&at| {
            unread(at).map_or(Ok(()), Err)?;
            let (column, keep) = (&table.columns[at], kept.contains(&at));
            let (tally, hint) = (&tallies[read.partition_point(|&other| other < at)], hint(&column.name));
            let encoding = match column.kind {
                Kind::Number => self.judge_numbers(tally, hint, rows, keep),
                _ => self.judge_text(tally, hint, rows, keep),
            };
            Ok((encoding?, rows - tally.summary.present))
        });
        let mut fitted = FittedEncoder { sources: Vec::new(), left_out: Vec::new() };
        for (&at, verdict) in used.iter().zip(verdicts.collect::<Vec<Judged<_>>>()) {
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

    fn judge_numbers(&self, tally: &Tally, hint: Hint, rows: usize, keep: bool) -> Judged {
        let (Summary { present, sum, least, greatest }, distinct) = (tally.summary, tally.distinct.len());
        // Values alone never condemn a column: a measurement can be whole, distinct and rising.
        let many = hint == Hint::Identifier && (2 * distinct > present || distinct > self.max_categories);
        // The indices of a few frames that were joined end to end.
        let counts_rows = distinct > 0 && tally.falls <= MOST_JOINS.min(present / 100);
        let names_rows =
            !tally.has_fractions && (tally.is_countless || distinct == present || many || counts_rows);
        match present {
            _ if tally.has_letters => Err(Reason::Identifier),
            0 => Err(Reason::Empty),
            _ if least == greatest && !keep && !tally.is_countless => Err(Reason::Constant),
            _ if names_rows => Err(Reason::Identifier),
            _ => Ok(Encoding::Number { fill: (sum * (rows as f64 / present as f64)).clamp(least, greatest) }),
        }
    }

    fn judge_text(&self, tally: &Tally, hint: Hint, rows: usize, keep: bool) -> Judged {
        let present = tally.summary.present;
        let mut seen: Vec<(&String, usize)> =
            tally.counts.iter().map(|(word, &count)| (word, count)).collect();
        if seen.is_empty() {
            return Err(Reason::Empty);
        }
        if !keep {
            seen.par_sort_unstable();
            let share = |test: fn(&str) -> bool| {
                let sample = seen.iter().step_by(seen.len().div_ceil(1000));
                sample.clone().filter(|(word, _)| test(word)).count() as f64 / sample.count() as f64
            };
            let (named, many) = (hint == Hint::Identifier, seen.len() > self.max_categories);
            let rarely_repeats =
                tally.is_countless || 2 * seen.len() > present && (seen.len() > FEW || named);
            if seen.len() == 1 && present == rows {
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
        Ok(Encoding::OneHot { categories, missing: present < rows })
    }
}
