//! Applies a fitted encoder to a table.

use std::collections::{HashMap, HashSet};

use ndarray::{Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;

use super::block::Block;
use super::cell::{is_missing, number_of, word_of};
use super::fitted::{Encoding, FittedEncoder, Source};
use super::read::ReadOptions;
use super::store::{Finder, Rows, STRIP, Table};
use crate::error::Result;
use crate::parts::steps;
use crate::real::{Precision, Real, flat_mut, zeros};
use crate::source::block_rows;
use crate::sparse::{Builder, Sparse};
use crate::threads::on_threads;

/// Sparse rows pay from this many features for each column of the table, and in all.
const SPARSE_SHARE: usize = 8;
const FEWEST_SPARSE: usize = 100;

/// How the cells of one column of one block become features.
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
        let (width, missing) = (categories.len() + usize::from(missing), missing.then_some(categories.len()));
        let slot = |word: &String| {
            if is_missing(word) { finder.find_exactly(word).or(missing) } else { finder.find(word) }
        };
        Self { width, by_word: words.par_iter().map(slot).collect(), by_number, missing }
    }

    fn of(&self, cell: f64) -> Option<usize> {
        match word_of(cell) {
            Some(word) => self.by_word[word],
            None if cell.is_nan() => self.missing,
            None => self.by_number.get(&(cell + 0.0).to_bits()).copied(),
        }
    }
}

/// A place in a block's cells and its rule, for each source.
struct Plan(Vec<(usize, Rule)>);

impl Plan {
    /// The block's columns are those of [`FittedEncoder::positions`].
    fn new(encoder: &FittedEncoder, block: &Block<'_>) -> Result<Self> {
        let steps = encoder.sources.iter().zip(&block.columns).map(|(source, column)| {
            let rule = match &source.encoding {
                Encoding::Number { fill } => Rule::Number(block.word_values(column)?, *fill),
                Encoding::OneHot { categories, missing } => {
                    Rule::OneHot(Slots::new(categories, *missing, column.words))
                }
            };
            Ok((column.at, rule))
        });
        steps.collect::<Result<_>>().map(Self)
    }

    /// Writes the features of these rows of cells.
    fn encode_all<T: Real>(&self, cells: ArrayView2<'_, f64>, out: &mut [T]) {
        let outs =
            out.par_chunks_mut((out.len() / cells.nrows().max(1)).max(1)).with_min_len(256).enumerate();
        outs.for_each(|(row, out)| self.encode(cells.row(row), out));
    }

    /// The feature that each cell sets, if any, with its value.
    #[inline]
    fn entries(&self, cells: ArrayView1<'_, f64>) -> impl Iterator<Item = (usize, f64)> {
        let mut next = 0;
        self.0.iter().filter_map(move |(at, rule)| {
            let (first, cell) = (next, cells[*at]);
            match rule {
                Rule::Number(values, fill) => {
                    next += 1;
                    Some((
                        first,
                        Some(number_of(cell, values)).filter(|value| !value.is_nan()).unwrap_or(*fill),
                    ))
                }
                Rule::OneHot(slots) => {
                    next += slots.width;
                    slots.of(cell).map(|slot| (first + slot, 1.0))
                }
            }
        })
    }

    #[inline]
    fn encode<T: Real>(&self, cells: ArrayView1<'_, f64>, out: &mut [T]) {
        out.fill(T::default());
        self.entries(cells).for_each(|(feature, value)| out[feature] = T::of(value));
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
    /// `options`, changed to keep every row, and to read categories and identifiers as written: `1.50` stays `1.50`.
    pub fn read_options(&self, mut options: ReadOptions) -> ReadOptions {
        options.every_row = true;
        let one_hot = self.sources.iter().filter(|source| matches!(source.encoding, Encoding::OneHot { .. }));
        options
            .text
            .extend(one_hot.map(|source| &source.column[..]).chain(self.identifiers()).map(String::from));
        options
    }

    /// The column of `table` for each source.
    pub(crate) fn positions(&self, table: &Table) -> Result<Vec<usize>> {
        self.check()?;
        let (finder, mut taken) = (table.finder(), HashSet::new());
        let names: HashSet<&String> = self.sources.iter().map(|source| &source.column).collect();
        let find = |Source { column: name, .. }: &Source| {
            // A loose match may not take the column of another source, as `X` would for a missing `x`.
            let own =
                |&at: &usize| table.columns[at].name == *name || !names.contains(&table.columns[at].name);
            finder.find(name).filter(own).filter(|&at| taken.insert(at)).ok_or_else(|| table.lacks(name))
        };
        self.sources.iter().map(find).collect()
    }

    /// The narrowest type that holds the features of `table`: `f32` if a binary format stores its columns so.
    pub fn precision(&self, table: &Table) -> Result<Precision> {
        Ok(table.precision_of(&self.positions(table)?))
    }

    /// The fill value of each source, if all are numbers.
    pub(crate) fn fills(&self) -> Option<Vec<f64>> {
        let fill =
            |source: &Source| if let Encoding::Number { fill } = source.encoding { Some(fill) } else { None };
        self.sources.iter().map(fill).collect()
    }

    /// Shows the features of one part, in blocks. `columns` are its [`positions`](Self::positions).
    pub(crate) fn encode_part<T: Real>(
        &self,
        table: &Table,
        columns: &[usize],
        part: usize,
        visit: &mut (dyn FnMut(ArrayView2<'_, T>) -> Result<()> + Send),
    ) -> Result<()> {
        let features = self.n_features();
        table.each_block_of(part..part + 1, columns, &mut |block| {
            let plan = Plan::new(self, block)?;
            let mut x = zeros::<T>(block_rows(features, T::PRECISION).min(block.cells.nrows()), features)?;
            steps(0..block.cells.nrows(), x.nrows().max(1)).try_for_each(|rows| {
                let out = &mut flat_mut(&mut x)[..rows.len() * features];
                plan.encode_all(block.cells.slice(s![rows.clone(), ..]), out);
                visit(x.slice(s![..rows.len(), ..]))
            })
        })
    }

    /// The features of `rows`, or of all rows. Columns are found by name, in any order; others are ignored.
    ///
    /// `f32` halves the memory, and keeps too few digits for columns such as timestamps.
    pub fn transform<T: Real>(&self, table: &Table, rows: Option<&[usize]>) -> Result<Array2<T>> {
        table.check_rows(rows.unwrap_or_default())?;
        let (columns, features) = (self.positions(table)?, self.n_features());
        let mut x = zeros::<T>(rows.map_or(table.rows(), <[usize]>::len), features)?;
        let out = flat_mut(&mut x);
        let Some(rows) = rows else {
            table.each_block(&columns, &mut |block| {
                let out = &mut out[block.first_row * features..block.rows().end * features];
                Plan::new(self, block).map(|plan| plan.encode_all(block.cells, out))
            })?;
            return Ok(x);
        };
        let mut outs: Vec<(usize, &mut [T])> = rows.iter().copied().zip(out.chunks_mut(features)).collect();
        on_threads(|| {
            outs.par_sort_unstable_by_key(|out| out.0);
            table.each_block(&columns, &mut |block| {
                let plan = Plan::new(self, block)?;
                let [start, end] =
                    [block.first_row, block.rows().end].map(|row| outs.partition_point(|out| out.0 < row));
                let own = outs[start..end].par_iter_mut().with_min_len(256);
                own.for_each(|(row, out)| plan.encode(block.cells.row(*row - block.first_row), out));
                Ok(())
            })
        })?;
        Ok(x)
    }

    /// Whether so many features are categories that [`transform_sparse`](Self::transform_sparse) is the faster X.
    pub fn is_mostly_zeros(&self) -> bool {
        self.n_features() >= (SPARSE_SHARE * self.sources.len()).max(FEWEST_SPARSE)
    }

    /// The same as [`transform`](Self::transform), without the zeros.
    pub fn transform_sparse<T: Real>(
        &self,
        table: &Table,
        rows: Option<&[usize]>,
    ) -> Result<Sparse<'static, T>> {
        let mut all = Builder::with_room(self.n_features(), table.rows() * self.sources.len())?;
        table.each_block(&self.positions(table)?, &mut |block| {
            let plan = Plan::new(self, block)?;
            block
                .cells
                .rows()
                .into_iter()
                .for_each(|cells| all.push(plan.entries(cells).filter(|entry| entry.1 != 0.0)));
            Ok(())
        })?;
        let all = all.finish();
        match rows {
            Some(rows) => all.select(rows),
            None => Ok(all),
        }
    }

    /// The same as [`transform`](Self::transform), built in the table's own memory unless it needs more.
    ///
    /// List the training rows and then the test rows, and slice the result, to get both without a copy. Each row
    /// of the result is contiguous, but there may be a gap before the next.
    pub fn transform_into(&self, table: Table, rows: Option<&[usize]>) -> Result<Array2<f64>> {
        table.check_rows(rows.unwrap_or_default())?;
        let (features, width) = (self.n_features(), table.columns.len());
        let swaps = || rows.map_or(Some(Vec::new()), |rows| swaps(rows, table.rows()));
        let Some(swaps) = (features <= width && table.stored().is_none()).then(swaps).flatten() else {
            return self.transform(&table, rows);
        };
        let kept = rows.map_or(table.rows(), <[usize]>::len);
        let mut plan = Plan(Vec::new());
        table.each_block(&self.positions(&table)?, &mut |block| {
            Plan::new(self, block).map(|own| plan = own)
        })?;
        let Rows::Held { mut cells, .. } = table.rows else { unreachable!("it is not stored") };
        on_threads(|| {
            flat_mut(&mut cells).par_chunks_mut(width).with_min_len(256).for_each_init(
                || vec![0.0; features],
                |out, cells| {
                    plan.encode(ArrayView1::from(&*cells), out);
                    cells[..features].copy_from_slice(out);
                },
            );
            let mut x = cells.slice_move(s![.., ..features]);
            // Each thread makes every swap, on its own columns.
            let strip = features.div_ceil(rayon::current_num_threads()).max(2 * STRIP);
            let strips: Vec<_> = x.axis_chunks_iter_mut(Axis(1), strip).collect();
            strips.into_par_iter().for_each(|strip| swap_rows(strip, &swaps));
            Ok(x.slice_move(s![..kept, ..]))
        })
    }

    /// The columns with values that are filled, and those with values that have no feature, with the number of rows.
    fn misfits(&self, table: &Table) -> Result<[Vec<(String, usize)>; 2]> {
        let (columns, mut counts) = (self.positions(table)?, vec![0; self.sources.len()]);
        table.each_block(&columns, &mut |block| {
            let Plan(rules) = Plan::new(self, block)?;
            let runs: Vec<_> = block.cells.axis_chunks_iter(Axis(0), 256).collect();
            let count = |cells: &ArrayView2<'_, f64>| -> Vec<usize> {
                let count = |(at, rule): &(usize, Rule)| match rule {
                    Rule::Number(values, _) => cells.column(*at).fold(0, |n, &cell| {
                        n + usize::from(cell.is_nan() && number_of(cell, values).is_nan())
                    }),
                    Rule::OneHot(slots) => {
                        cells.column(*at).fold(0, |n, &cell| n + usize::from(slots.of(cell).is_none()))
                    }
                };
                rules.iter().map(count).collect()
            };
            let add = |a: Vec<usize>, b: Vec<usize>| a.iter().zip(b).map(|(a, b)| a + b).collect();
            let found = runs.par_iter().map(count).reduce(|| vec![0; rules.len()], add);
            counts = add(std::mem::take(&mut counts), found);
            Ok(())
        })?;
        let mut lists = [Vec::new(), Vec::new()];
        for ((source, at), rows) in self.sources.iter().zip(columns).zip(counts).filter(|(_, rows)| *rows > 0)
        {
            let is_text = matches!(source.encoding, Encoding::OneHot { .. });
            lists[usize::from(is_text)].push((table.columns[at].name.clone(), rows));
        }
        Ok(lists)
    }

    /// Each numeric column that has missing values to fill, with the number of such rows.
    pub fn filled(&self, table: &Table) -> Result<Vec<(String, usize)>> {
        self.misfits(table).map(|[filled, _]| filled)
    }

    /// Each text column that has values without a feature, with the number of such rows.
    pub fn unseen(&self, table: &Table) -> Result<Vec<(String, usize)>> {
        self.misfits(table).map(|[_, unseen]| unseen)
    }

    /// [`unseen`](Self::unseen) and [`filled`](Self::filled) as sentences for the user, from one read of the table.
    pub fn notes(&self, table: &Table) -> Result<Vec<String>> {
        const LISTED: usize = 10;
        let [filled, unseen] = self.misfits(table)?;
        let counted =
            |count: usize, what: &str| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
        let mut notes = Vec::from_iter(unseen.into_iter().map(|(column, rows)| {
            let rows = counted(rows, "row");
            format!(
                "column {column:?} has a category unknown to the model in {rows}, where it counts as none"
            )
        }));
        if !filled.is_empty() {
            let values = counted(filled.iter().map(|column| column.1).sum(), "missing value");
            let mut names =
                Vec::from_iter(filled.iter().take(LISTED).map(|column| format!("{:?}", column.0))).join(", ");
            names.extend((filled.len() > LISTED).then(|| format!(" and {} more", filled.len() - LISTED)));
            notes.push(format!("filled {values} with the training mean, in {names}"));
        }
        Ok(notes)
    }
}
