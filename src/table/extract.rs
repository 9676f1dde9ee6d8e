//! Single columns, as labels, numbers or text.

use std::collections::HashMap;
use std::ops::Range;

use super::cell::{MISSING, Words, loose, loses_digits, number_of, word_of};
use super::store::{Kind, Table};
use crate::error::Result;
use crate::labels::encode;
use crate::threads::on_threads;

/// A column as classes or groups.
#[derive(Clone, Debug, PartialEq)]
pub struct Labels {
    /// The distinct labels: by value if all are numbers, and otherwise as text.
    pub classes: Vec<String>,
    /// The rows that have a label, in rising order.
    pub rows: Vec<usize>,
    /// The class of each of `rows`, as an index into `classes`.
    pub codes: Vec<u32>,
    /// How many rows have no label.
    pub missing: usize,
}

impl Labels {
    /// Pairs of classes that differ only in case, width, spacing or a final period, and so may be slips of typing.
    pub fn lookalikes(&self) -> Vec<(&str, &str)> {
        let mut first = HashMap::new();
        let pairs =
            self.classes.iter().map(|class| (*first.entry(loose(class)).or_insert(&class[..]), &class[..]));
        pairs.filter(|(first, class)| first != class).collect()
    }
}

impl Table {
    /// A column as numbers, such as weights. Missing values are NaN.
    pub fn numbers(&self, name: &str) -> Result<Vec<f64>> {
        let mut numbers = Vec::new();
        self.each_block(&[self.position(name)?], &mut |block| {
            let values = block.word_values(&block.columns[0])?;
            numbers.extend(block.cells_of(&block.columns[0]).iter().map(|&cell| number_of(cell, &values)));
            Ok(())
        })?;
        Ok(numbers)
    }

    /// A column as text, such as identifiers. Integers keep leading zeros and every digit.
    pub fn text(&self, name: &str) -> Result<Vec<Option<String>>> {
        self.text_of(name, 0..self.starts.len() - 1)
    }

    pub(crate) fn text_of(&self, name: &str, parts: Range<usize>) -> Result<Vec<Option<String>>> {
        let mut texts = Vec::new();
        self.each_block_of(parts, &[self.position(name)?], &mut |block| {
            texts.extend(block.cells_of(&block.columns[0]).iter().map(|&cell| block.columns[0].spell(cell)));
            Ok(())
        })?;
        Ok(texts)
    }

    /// A column as classes or groups. In a numeric column, `1` and `1.0` are one class.
    pub fn labels(&self, name: &str) -> Result<Labels> {
        let at = self.position(name)?;
        on_threads(|| self.labels_at(at))
    }

    fn labels_at(&self, at: usize) -> Result<Labels> {
        let (column, mut words) = (&self.columns[at], Words::default());
        let (mut rows, mut keys) = (Vec::new(), Vec::new());
        self.each_block(&[at], &mut |block| {
            let own = &block.columns[0];
            let mut cells = if column.kind == Kind::Number { block.word_values(own)? } else { Vec::new() };
            cells.resize(own.words.len(), MISSING);
            for (cell, word) in cells.iter_mut().zip(own.words) {
                if column.kind != Kind::Number || !cell.is_nan() && loses_digits(word.as_bytes(), *cell) {
                    *cell = words.cell(word);
                }
            }
            for (row, cell) in
                block.rows().zip(block.cells_of(own).iter().map(|&cell| number_of(cell, &cells)))
            {
                if word_of(cell).is_some() || !cell.is_nan() {
                    rows.push(row);
                    // −0 and 0 are one class.
                    keys.push(if cell == 0.0 { 0 } else { cell.to_bits() });
                }
            }
            Ok(())
        })?;
        if rows.is_empty() {
            return Err(column.error("is empty, so no row has a label"));
        }
        let (keys, mut codes) = encode(&keys);
        let all = super::block::BlockColumn { column, at, words: &words.into_list() };
        let mut names: Vec<String> = keys.iter().filter_map(|&key| all.spell(f64::from_bits(key))).collect();
        let numbers: Option<Vec<f64>> = names.iter().map(|name| name.parse().ok()).collect();
        let mut order: Vec<usize> = (0..names.len()).collect();
        order.sort_by_key(|&class| &names[class]);
        if let Some(numbers) = numbers {
            order.sort_by(|&a, &b| numbers[a].total_cmp(&numbers[b]));
        }
        let mut rank = vec![0; order.len()];
        order.iter().zip(0..).for_each(|(&class, place)| rank[class] = place);
        codes.iter_mut().for_each(|code| *code = rank[*code as usize]);
        let classes = order.iter().map(|&class| std::mem::take(&mut names[class])).collect();
        Ok(Labels { classes, missing: self.rows() - rows.len(), rows, codes })
    }
}
