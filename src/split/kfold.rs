//! Splitters that test every row exactly once. Each gives every row the number of the fold that tests it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter::repeat_n;

use ndarray::AsArray;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::folds::expect_plannable;
use super::random::Random;
use super::{Split, counts, encode_view};
use crate::error::{Error, Result};
use crate::labels::Label;
use crate::threads::on_threads;

fn expect_folds(folds: usize, most: usize, of: &str) -> Result<()> {
    if folds < 2 {
        return Err(Error::parameter("folds", folds, "cross-validation needs at least 2"));
    }
    if folds > most {
        return Err(Error::parameter("folds", folds, format!("there are only {most} {of}")));
    }
    expect_plannable(folds, folds)
}

/// Cuts the items, shuffled if there is a seed, into runs of which the first `items % folds` are one longer.
fn blocks(items: usize, folds: usize, seed: Option<u32>) -> Vec<u32> {
    let run = |fold: usize| repeat_n(fold as u32, items / folds + usize::from(fold < items % folds));
    let mut fold_of = Vec::with_capacity(items);
    match seed {
        None => (0..folds).for_each(|fold| fold_of.extend(run(fold))),
        Some(seed) => {
            fold_of.resize(items, 0);
            let order = Random::new(seed).permutation(items);
            (0..folds).flat_map(run).zip(order).for_each(|(fold, item)| fold_of[item] = fold);
        }
    }
    fold_of
}

/// Each fold's rows, in rising order.
pub(super) fn listed(fold_of: &[u32], folds: usize) -> Result<Vec<Split>> {
    let split = |fold: usize| {
        let (test, train) = (0..fold_of.len()).partition(|&row| fold_of[row] as usize == fold);
        Split { train, test }
    };
    on_threads(|| Ok((0..folds).into_par_iter().map(split).collect()))
}

/// Folds of consecutive rows, or of shuffled ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KFold {
    pub(super) folds: usize,
    seed: Option<u32>,
}

impl KFold {
    /// This many folds, unshuffled.
    pub fn new(folds: usize) -> Self {
        Self { folds, seed: None }
    }

    /// Shuffles the rows first; `seed` is scikit-learn's `random_state`.
    pub fn shuffle(self, seed: u32) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// The folds of this many rows.
    pub fn split(&self, rows: usize) -> Result<Vec<Split>> {
        listed(&self.assign(rows)?, self.folds)
    }

    pub(super) fn assign(&self, rows: usize) -> Result<Vec<u32>> {
        expect_folds(self.folds, rows, "rows")?;
        Ok(blocks(rows, self.folds, self.seed))
    }
}

/// Folds in which each class has nearly the same share. A class rarer than the folds is missing from some.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StratifiedKFold {
    pub(super) folds: usize,
    seed: Option<u32>,
}

impl StratifiedKFold {
    /// This many folds, unshuffled.
    pub fn new(folds: usize) -> Self {
        Self { folds, seed: None }
    }

    /// Shuffles each class first; `seed` is scikit-learn's `random_state`.
    pub fn shuffle(self, seed: u32) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// The folds of rows with these labels.
    pub fn split<'a, L: Label + 'a>(&self, labels: impl AsArray<'a, L>) -> Result<Vec<Split>> {
        let (classes, codes) = encode_view(labels.into())?;
        listed(&on_threads(|| self.assign(&codes, &classes))?, self.folds)
    }

    pub(super) fn assign<L: Label>(&self, codes: &[u32], classes: &[L]) -> Result<Vec<u32>> {
        expect_folds(self.folds, codes.len(), "rows")?;
        let step = (1 << 16).max(16 * classes.len());
        // For each part of the rows, how often each class occurs, and the classes in order of first appearance.
        let tally = |codes: &[u32]| {
            let (mut sizes, mut seen) = (vec![0usize; classes.len()], Vec::new());
            for &code in codes {
                if sizes[code as usize] == 0 {
                    seen.push(code as usize);
                }
                sizes[code as usize] += 1;
            }
            (sizes, seen)
        };
        let mut parts: Vec<_> = codes.par_chunks(step).map(tally).collect();
        let (mut sizes, mut by_appearance) = (vec![0; classes.len()], Vec::<usize>::new());
        for (counts, seen) in &mut parts {
            by_appearance.extend(seen.iter().filter(|&&class| sizes[class] == 0));
            // From here on, a part's counts are those of the rows before it.
            counts
                .iter_mut()
                .zip(&mut sizes)
                .for_each(|(count, size)| (*count, *size) = (*size, *size + *count));
        }
        if let Some(largest) = (0..classes.len()).max_by_key(|&class| sizes[class]) {
            expect_folds(
                self.folds,
                sizes[largest],
                &format!("rows in the largest class, {:?}", classes[largest]),
            )?;
        }
        // Deal the classes round the folds like cards, then hand each class its fold numbers in rising order.
        let (mut random, folds) = (self.seed.map(Random::new), self.folds);
        let (mut dealt, mut starts) = (Vec::with_capacity(codes.len()), vec![0; classes.len()]);
        for class in by_appearance {
            let (start, size) = (dealt.len(), sizes[class]);
            for fold in 0..folds {
                let turn = (fold + folds - start % folds) % folds;
                dealt.extend(repeat_n(fold as u32, size / folds + usize::from(turn < size % folds)));
            }
            if let Some(random) = &mut random {
                random.shuffle(&mut dealt[start..]);
            }
            starts[class] = start;
        }
        let mut fold_of = vec![0; codes.len()];
        let parts = fold_of.par_chunks_mut(step).zip(codes.par_chunks(step)).zip(parts);
        parts.for_each(|((fold_of, codes), (mut taken, _))| {
            for (fold, &code) in fold_of.iter_mut().zip(codes) {
                *fold = dealt[starts[code as usize] + taken[code as usize]];
                taken[code as usize] += 1;
            }
        });
        Ok(fold_of)
    }
}

/// Folds that keep the rows of a group, such as one patient's, together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupKFold {
    pub(super) folds: usize,
    seed: Option<u32>,
    pub(super) groups: Vec<u32>,
}

impl GroupKFold {
    /// This many folds of nearly equal size, given each row's group.
    pub fn new<'a, G: Label + 'a>(folds: usize, groups: impl AsArray<'a, G>) -> Result<Self> {
        Ok(Self { folds, seed: None, groups: encode_view(groups.into())?.1 })
    }

    /// Gives each fold an equal number of random groups instead; `seed` is scikit-learn's `random_state`.
    pub fn shuffle(self, seed: u32) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// The folds.
    pub fn split(&self) -> Result<Vec<Split>> {
        listed(&self.assign()?, self.folds)
    }

    pub(super) fn assign(&self) -> Result<Vec<u32>> {
        let distinct = self.groups.iter().max().map_or(0, |&last| last as usize + 1);
        expect_folds(self.folds, distinct, "groups")?;
        let fold_of = match self.seed {
            Some(_) => blocks(distinct, self.folds, self.seed),
            None => balance(&counts(&self.groups, distinct), self.folds),
        };
        Ok(self.groups.iter().map(|&group| fold_of[group as usize]).collect())
    }
}

/// Gives each group, largest first, to the fold with the fewest rows so far.
fn balance(sizes: &[usize], folds: usize) -> Vec<u32> {
    let mut order: Vec<usize> = (0..sizes.len()).collect();
    order.sort_by_key(|&group| sizes[group]);
    let mut loads: BinaryHeap<_> = (0..folds as u32).map(|fold| Reverse((0, fold))).collect();
    let mut fold_of = vec![0; sizes.len()];
    for group in order.into_iter().rev() {
        if let Some(mut lightest) = loads.peek_mut() {
            let Reverse((rows, fold)) = &mut *lightest;
            *rows += sizes[group];
            fold_of[group] = *fold;
        }
    }
    fold_of
}
