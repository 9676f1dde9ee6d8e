//! Single columns, as labels, numbers or text.

use std::collections::HashMap;

use super::cell::{loose, word_of};
use super::store::{Column, Kind, Table};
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

fn spell(column: &Column, cell: f64) -> Option<String> {
    match word_of(cell) {
        Some(word) => Some(column.words[word].clone()),
        None => (!cell.is_nan()).then(|| (cell + 0.0).to_string()),
    }
}

impl Table {
    /// A column as numbers, such as weights. Missing values are NaN.
    pub fn numbers(&self, name: &str) -> Result<Vec<f64>> {
        let at = self.position(name)?;
        let values = on_threads(|| self.word_values(at))?;
        Ok(self
            .cells
            .column(at)
            .iter()
            .map(|&cell| word_of(cell).map_or(cell, |word| values[word]))
            .collect())
    }

    /// A column as text, such as identifiers. Integers keep leading zeros and every digit.
    pub fn text(&self, name: &str) -> Result<Vec<Option<String>>> {
        let at = self.position(name)?;
        self.columns[at].expect_values()?;
        Ok(self.cells.column(at).iter().map(|&cell| spell(&self.columns[at], cell)).collect())
    }

    /// A column as classes or groups. In a numeric column, `1` and `1.0` are one class.
    pub fn labels(&self, name: &str) -> Result<Labels> {
        let at = self.position(name)?;
        on_threads(|| self.labels_at(at))
    }

    fn labels_at(&self, at: usize) -> Result<Labels> {
        let column = &self.columns[at];
        let values = if column.kind == Kind::Text { Vec::new() } else { self.word_values(at)? };
        let key = |(row, &cell): (usize, &f64)| match word_of(cell) {
            Some(word) => {
                values.get(word).is_none_or(|value| !value.is_nan()).then_some((row, cell.to_bits()))
            }
            None => (!cell.is_nan()).then_some((row, (cell + 0.0).to_bits())),
        };
        let (rows, keys): (Vec<usize>, Vec<u64>) =
            self.cells.column(at).iter().enumerate().filter_map(key).unzip();
        if rows.is_empty() {
            return Err(column.error("is empty, so no row has a label"));
        }
        let (keys, mut codes) = encode(&keys);
        let mut names: Vec<String> =
            keys.iter().filter_map(|&key| spell(column, f64::from_bits(key))).collect();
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
