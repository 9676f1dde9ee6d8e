//! Applies a fitted encoder to a table.

use std::collections::{HashMap, HashSet};

use ndarray::{Array2, ArrayView1, ArrayViewMut2, Axis, s};
use rayon::prelude::*;

use super::cell::word_of;
use super::fitted::{Encoding, FittedEncoder, Source};
use super::read::ReadOptions;
use super::store::{Finder, STRIP, Table};
use crate::error::Result;
use crate::real::{Real, flat_mut, zeros};
use crate::threads::on_threads;

/// How the cells of one column of one table become features.
enum Rule {
    /// The values of its words, and the fill value.
    Number(Vec<f64>, f64),
    OneHot(Slots),
}

/// Which of a column's features each cell sets.
struct Slots {
    width: usize,
    by_word: Vec<Option<usize>>,
    /// By bits, for a table that holds the categories as numbers.
    by_number: HashMap<u64, usize>,
    missing: Option<usize>,
}

impl Slots {
    fn new(categories: &[String], missing: bool, words: &[String]) -> Self {
        let finder = Finder::new(categories.iter().map(String::as_str));
        let mut by_number = HashMap::new();
        for (slot, category) in categories.iter().enumerate() {
            // Of "1" and "01", the number 1 is the first.
            if let Ok(value) = category.parse::<f64>()
                && (value.to_string() == *category || !by_number.contains_key(&value.to_bits()))
            {
                by_number.insert(value.to_bits(), slot);
            }
        }
        let by_word = words.par_iter().map(|word| finder.find(word)).collect();
        let width = categories.len() + usize::from(missing);
        Self { width, by_word, by_number, missing: missing.then_some(categories.len()) }
    }

    fn of(&self, cell: f64) -> Option<usize> {
        match word_of(cell) {
            Some(word) => self.by_word[word],
            None if cell.is_nan() => self.missing,
            None => self.by_number.get(&(cell + 0.0).to_bits()).copied(),
        }
    }
}

/// A column of the table and its rule, for each source.
struct Plan(Vec<(usize, Rule)>);

impl Plan {
    fn new(encoder: &FittedEncoder, table: &Table) -> Result<Self> {
        encoder.check()?;
        let finder = Finder::new(table.columns().map(|(name, _)| name));
        let names: HashSet<&String> = encoder.sources.iter().map(|source| &source.column).collect();
        let mut taken = HashSet::new();
        let step = |Source { column: name, encoding, .. }: &Source| {
            // A loose match may not take the column of another source, as `X` would for a missing `x`.
            let own =
                |&at: &usize| table.columns[at].name == *name || !names.contains(&table.columns[at].name);
            let at = finder
                .find(name)
                .filter(own)
                .filter(|&at| taken.insert(at))
                .ok_or_else(|| table.lacks(name))?;
            table.columns[at].expect_values()?;
            Ok(match encoding {
                Encoding::Number { fill } => (at, Rule::Number(table.word_values(at)?, *fill)),
                Encoding::OneHot { categories, missing } => {
                    (at, Rule::OneHot(Slots::new(categories, *missing, &table.columns[at].words)))
                }
            })
        };
        encoder.sources.iter().map(step).collect::<Result<_>>().map(Self)
    }

    #[inline]
    fn encode<T: Real>(&self, cells: ArrayView1<'_, f64>, out: &mut [T]) {
        let mut next = 0;
        for (at, rule) in &self.0 {
            let cell = cells[*at];
            match rule {
                Rule::Number(values, fill) => {
                    let value = word_of(cell).map_or(cell, |word| values[word]);
                    out[next] = T::of(if value.is_nan() { *fill } else { value });
                    next += 1;
                }
                Rule::OneHot(slots) => {
                    out[next..next + slots.width].fill(T::of(0.0));
                    if let Some(slot) = slots.of(cell) {
                        out[next + slot] = T::of(1.0);
                    }
                    next += slots.width;
                }
            }
        }
    }
}

/// For each place, the row to swap it with so that `rows` come first, in order. `None` if a row repeats.
fn swaps(rows: &[usize], total: usize) -> Option<Vec<usize>> {
    let (mut place_of, mut row_at): (Vec<usize>, Vec<usize>) = ((0..total).collect(), (0..total).collect());
    let swap = |(place, &row): (usize, &usize)| {
        let from = Some(place_of[row]).filter(|&from| from >= place)?;
        let displaced = row_at[place];
        (row_at[from], place_of[displaced], place_of[row]) = (displaced, from, place);
        Some(from)
    };
    rows.iter().enumerate().map(swap).collect()
}

fn swap_rows(mut x: ArrayViewMut2<'_, f64>, swaps: &[usize]) {
    for (place, &from) in swaps.iter().enumerate().filter(|&(place, &from)| from != place) {
        let (before, after) = x.view_mut().split_at(Axis(0), from);
        let rows = [before.index_axis_move(Axis(0), place), after.index_axis_move(Axis(0), 0)];
        let [a, b] = rows.map(|row| row.into_slice().expect("the rows of a table are contiguous"));
        a.swap_with_slice(b);
    }
}

impl FittedEncoder {
    /// `options`, changed so that categories and identifiers are read as they are written: `1.50` stays `1.50`.
    pub fn read_options(&self, mut options: ReadOptions) -> ReadOptions {
        let one_hot = self.sources.iter().filter(|source| matches!(source.encoding, Encoding::OneHot { .. }));
        options
            .text
            .extend(one_hot.map(|source| &source.column[..]).chain(self.identifiers()).map(String::from));
        options
    }

    /// The features of `rows`, or of all rows. Columns are found by name, in any order; others are ignored.
    ///
    /// `f32` halves the memory, and keeps too few digits for columns such as timestamps.
    pub fn transform<T: Real>(&self, table: &Table, rows: Option<&[usize]>) -> Result<Array2<T>> {
        table.check_rows(rows.unwrap_or_default())?;
        on_threads(|| {
            let plan = Plan::new(self, table)?;
            let mut x = zeros::<T>(rows.map_or(table.rows(), <[usize]>::len), self.n_features())?;
            let outs = flat_mut(&mut x).par_chunks_mut(self.n_features()).with_min_len(256).enumerate();
            outs.for_each(|(i, out)| plan.encode(table.cells.row(rows.map_or(i, |rows| rows[i])), out));
            Ok(x)
        })
    }

    /// The same as [`transform`](Self::transform), built in the table's own memory unless it needs more.
    ///
    /// List the training rows and then the test rows, and slice the result, to get both without a copy. Each row
    /// of the result is contiguous, but there may be a gap before the next.
    pub fn transform_into(&self, mut table: Table, rows: Option<&[usize]>) -> Result<Array2<f64>> {
        table.check_rows(rows.unwrap_or_default())?;
        let (features, width) = (self.n_features(), table.columns.len());
        let swaps = rows.map_or(Some(Vec::new()), |rows| swaps(rows, table.rows()));
        let Some(swaps) = swaps.filter(|_| features <= width) else {
            return self.transform(&table, rows);
        };
        let kept = rows.map_or(table.rows(), <[usize]>::len);
        on_threads(|| {
            let plan = Plan::new(self, &table)?;
            flat_mut(&mut table.cells).par_chunks_mut(width).with_min_len(256).for_each_init(
                || vec![0.0; features],
                |out, cells| {
                    plan.encode(ArrayView1::from(&*cells), out);
                    cells[..features].copy_from_slice(out);
                },
            );
            let mut x = table.cells.slice_move(s![.., ..features]);
            // Each thread makes every swap, on its own columns.
            let strip = features.div_ceil(rayon::current_num_threads()).max(2 * STRIP);
            let strips: Vec<_> = x.axis_chunks_iter_mut(Axis(1), strip).collect();
            strips.into_par_iter().for_each(|strip| swap_rows(strip, &swaps));
            Ok(x.slice_move(s![..kept, ..]))
        })
    }

    /// Each numeric column that has missing values to fill, with the number of such rows.
    pub fn filled(&self, table: &Table) -> Result<Vec<(String, usize)>> {
        on_threads(|| {
            let Plan(steps) = Plan::new(self, table)?;
            let none = || vec![0; steps.len()];
            let add_row = |mut counts: Vec<usize>, row: usize| {
                let cells = table.cells.row(row);
                for (count, (at, rule)) in
                    counts.iter_mut().zip(&steps).filter(|(_, step)| cells[step.0].is_nan())
                {
                    if let Rule::Number(values, _) = rule {
                        *count += usize::from(word_of(cells[*at]).is_none_or(|word| values[word].is_nan()));
                    }
                }
                counts
            };
            let parts = (0..table.rows()).into_par_iter().with_min_len(256).fold(none, add_row);
            let counts = parts.reduce(none, |a, b| a.iter().zip(b).map(|(a, b)| a + b).collect());
            let named = steps.iter().zip(counts).filter(|(_, rows)| *rows > 0);
            Ok(named.map(|((at, _), rows)| (table.columns[*at].name.clone(), rows)).collect())
        })
    }

    /// Each text column that has values without a feature, with the number of such rows.
    pub fn unseen(&self, table: &Table) -> Result<Vec<(String, usize)>> {
        let count = |(at, rule): &(usize, Rule)| {
            let Rule::OneHot(slots) = rule else { return None };
            let rows = table.cells.column(*at).iter().filter(|&&cell| slots.of(cell).is_none()).count();
            (rows > 0).then(|| (table.columns[*at].name.clone(), rows))
        };
        on_threads(|| Ok(Plan::new(self, table)?.0.par_iter().filter_map(count).collect()))
    }
}
