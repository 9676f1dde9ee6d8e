//! A table's rows, block by block. Everything that reads cells goes through here, wherever they are kept.

use std::ops::Range;

use ndarray::{ArrayView1, ArrayView2};
use rayon::prelude::*;

use super::cell::{MISSING, Words, parse_with, word_of};
use super::store::{Column, Rows, Table};
use crate::error::Result;
use crate::threads::on_threads;

/// Some columns of consecutive rows.
pub(super) struct Block<'a> {
    table: &'a Table,
    pub first_row: usize,
    pub cells: ArrayView2<'a, f64>,
    pub columns: Vec<BlockColumn<'a>>,
}

pub(super) struct BlockColumn<'a> {
    pub column: &'a Column,
    /// Its place in [`Block::cells`].
    pub at: usize,
    /// What its word cells stand for.
    pub words: &'a [String],
}

impl BlockColumn<'_> {
    pub fn spell(&self, cell: f64) -> Option<String> {
        match word_of(cell) {
            Some(word) => Some(self.words[word].clone()),
            None => (!cell.is_nan()).then(|| (cell + 0.0).to_string()),
        }
    }
}

impl Block<'_> {
    pub fn rows(&self) -> Range<usize> {
        self.first_row..self.first_row + self.cells.nrows()
    }

    pub fn cells_of(&self, column: &BlockColumn<'_>) -> ArrayView1<'_, f64> {
        self.cells.column(column.at)
    }

    /// The value of each word of a column that is used as numbers, or an error at its first stray word.
    pub fn word_values(&self, own @ BlockColumn { column, words, .. }: &BlockColumn<'_>) -> Result<Vec<f64>> {
        let values: Vec<Option<f64>> = words.par_iter().map(|word| column.value(word)).collect();
        let stray =
            |(row, &cell): (usize, &f64)| Some(row).zip(word_of(cell).filter(|&w| values[w].is_none()));
        if values.contains(&None)
            && let Some((row, word)) = self.rows().zip(self.cells_of(own)).find_map(stray)
        {
            let advice = match parse_with(&words[word], true).and(parse_with(&words[word], false)) {
                Some(_) => "which has two readings; say which decimal mark the file uses (--decimal)",
                None => {
                    "which is not a finite number; correct it, leave it empty, or read the column as text"
                }
            };
            let (word, place): (String, _) = (words[word].chars().take(60).collect(), self.table.place(row));
            return Err(column.error(format!("holds numbers, but {place} has {word:?}, {advice}")));
        }
        Ok(values.into_iter().map(|value| value.unwrap_or(MISSING)).collect())
    }
}

pub(super) type BlockVisitor<'a> = dyn FnMut(&Block<'_>) -> Result<()> + Send + 'a;

impl Table {
    /// Shows these columns of all rows, in order.
    pub(super) fn each_block(&self, columns: &[usize], visit: &mut BlockVisitor<'_>) -> Result<()> {
        self.each_block_of(0..self.starts.len() - 1, columns, visit)
    }

    pub(super) fn each_block_of(
        &self,
        mut parts: Range<usize>,
        columns: &[usize],
        visit: &mut BlockVisitor<'_>,
    ) -> Result<()> {
        columns.iter().try_for_each(|&at| self.columns[at].expect_values())?;
        on_threads(|| match &self.rows {
            Rows::Held { cells, words } => {
                let column = |&at: &usize| BlockColumn { column: &self.columns[at], at, words: &words[at] };
                let columns = columns.iter().map(column).collect();
                visit(&Block { table: self, first_row: 0, cells: cells.view(), columns })
            }
            Rows::Stored(stored) => parts.try_for_each(|part| {
                let mut first_row = self.starts[part];
                stored.read(part, columns, &mut |cells, words: Vec<Words>| {
                    let words: Vec<Vec<String>> = words.into_iter().map(Words::into_list).collect();
                    let column = |(at, &own): (usize, &usize)| BlockColumn {
                        column: &self.columns[own],
                        at,
                        words: &words[at],
                    };
                    let columns = columns.iter().enumerate().map(column).collect();
                    visit(&Block { table: self, first_row, cells: cells.view(), columns })?;
                    first_row += cells.nrows();
                    Ok(())
                })
            }),
        })
    }
}
