//! The folds of a search, and their form as weights on groups of rows.

use ndarray::AsArray;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::kfold::listed;
use super::{GroupKFold, KFold, Split, StratifiedKFold, counts, encode_view};
use crate::error::{Error, Result, expect_count};
use crate::labels::Label;
use crate::threads::on_threads;

/// The most folds × groups of a plan: 2 GiB of factors.
const MOST_FACTORS: usize = 1 << 27;

/// How cross-validation divides the rows. A number converts to that many stratified folds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Folds {
    /// Blocks of rows.
    Plain(KFold),
    /// Equal shares of each class.
    Stratified(StratifiedKFold),
    /// Whole groups.
    Grouped(GroupKFold),
    /// Your own row numbers. Sets may overlap or leave rows out, and a repeated row counts each time.
    Given(Vec<Split>),
}

impl Default for Folds {
    fn default() -> Self {
        5.into()
    }
}

impl From<usize> for Folds {
    fn from(folds: usize) -> Self {
        Self::Stratified(StratifiedKFold::new(folds))
    }
}

impl From<KFold> for Folds {
    fn from(folds: KFold) -> Self {
        Self::Plain(folds)
    }
}

impl From<StratifiedKFold> for Folds {
    fn from(folds: StratifiedKFold) -> Self {
        Self::Stratified(folds)
    }
}

impl From<GroupKFold> for Folds {
    fn from(folds: GroupKFold) -> Self {
        Self::Grouped(folds)
    }
}

impl From<Vec<Split>> for Folds {
    fn from(splits: Vec<Split>) -> Self {
        Self::Given(splits)
    }
}

/// How often the rows of each group count in one fold, for rows that carry their own groups.
#[derive(Clone, Debug, PartialEq)]
pub struct Fold {
    /// In the fit, one per group.
    pub train: Vec<f64>,
    /// In the score, one per group.
    pub test: Vec<f64>,
}

impl Fold {
    /// One fold per group, which it holds out.
    pub fn each_of(groups: usize) -> Vec<Self> {
        let fold = |fold: usize| Self {
            train: (0..groups).map(|group| f64::from(group != fold)).collect(),
            test: (0..groups).map(|group| f64::from(group == fold)).collect(),
        };
        (0..groups).map(fold).collect()
    }

    pub(crate) fn check_all(folds: &[Self], groups: usize) -> Result<()> {
        if folds.is_empty() {
            return Err(Error::shape("number of folds", "at least 1", 0));
        }
        for counts in folds.iter().flat_map(|fold| [&fold.train, &fold.test]) {
            expect_count("groups of a fold", groups, counts.len())?;
            if let Some(count) = counts.iter().find(|count| !(count.is_finite() && **count >= 0.0)) {
                return Err(Error::parameter("a fold's count", count, "it must be finite and not negative"));
            }
        }
        Ok(())
    }
}

/// Folds as weights. Rows with the same part in every fold form one group; no group is empty.
#[derive(Clone, Debug, PartialEq)]
pub struct FoldPlan {
    /// Each row's group.
    pub groups: Vec<u32>,
    /// The number of groups.
    pub n_groups: usize,
    /// How often each group counts in each fold.
    pub folds: Vec<Fold>,
}

impl Folds {
    /// The number of folds.
    pub fn count(&self) -> usize {
        match self {
            Self::Plain(KFold { folds, .. })
            | Self::Stratified(StratifiedKFold { folds, .. })
            | Self::Grouped(GroupKFold { folds, .. }) => *folds,
            Self::Given(splits) => splits.len(),
        }
    }

    /// The row numbers of each fold, for rows with these labels.
    pub fn split<'a, L: Label + 'a>(&self, labels: impl AsArray<'a, L>) -> Result<Vec<Split>> {
        let (classes, codes) = encode_view(labels.into())?;
        let plan = self.plan(&codes, &classes)?;
        match self {
            Self::Given(splits) => Ok(splits.clone()),
            _ => listed(&plan.groups, plan.n_groups),
        }
    }

    /// These folds as groups of rows, for rows whose class numbers are `codes`.
    pub fn plan<L: Label>(&self, codes: &[u32], classes: &[L]) -> Result<FoldPlan> {
        if let Some(code) = codes.iter().max().filter(|&&code| code as usize >= classes.len()) {
            return Err(Error::parameter("labels", code, format!("each must be below {}", classes.len())));
        }
        let groups = match self {
            Self::Plain(folds) => folds.assign(codes.len())?,
            Self::Stratified(folds) => on_threads(|| folds.assign(codes, classes))?,
            Self::Grouped(folds) => {
                expect_count("number of group labels", codes.len(), folds.groups.len())?;
                folds.assign()?
            }
            Self::Given(splits) => return on_threads(|| plan_given(splits, codes.len())),
        };
        let n_groups = self.count();
        Ok(FoldPlan { groups, n_groups, folds: Fold::each_of(n_groups) })
    }
}

pub(super) fn expect_plannable(folds: usize, groups: usize) -> Result<()> {
    if folds.saturating_mul(groups) <= MOST_FACTORS {
        return Ok(());
    }
    let allowed = format!(
        "they cut the rows into {groups} distinct parts, and folds × parts may not exceed {MOST_FACTORS}"
    );
    Err(Error::parameter("folds", folds, allowed))
}

fn check_given(splits: &[Split], rows: usize) -> Result<()> {
    if splits.is_empty() {
        return Err(Error::shape("number of folds", "at least 1", 0));
    }
    for (fold, split) in splits.iter().enumerate() {
        for (side, set) in [("training", &split.train), ("test", &split.test)] {
            if set.is_empty() {
                return Err(Error::shape(&format!("{side} rows of fold {fold}"), "at least 1", 0));
            }
            if let Some(row) = set.par_iter().with_min_len(1 << 16).find_first(|&&row| row >= rows) {
                let name = format!("a {side} row of fold {fold}");
                return Err(Error::parameter(&name, row, format!("there are only {rows} rows")));
            }
        }
    }
    Ok(())
}

/// Numbers the groups in order of first appearance, and returns how many there are.
fn renumber(groups: &mut [u32], numbers: usize) -> usize {
    let (mut new, mut count) = (vec![u32::MAX; numbers], 0);
    for group in groups {
        let new = &mut new[*group as usize];
        if *new == u32::MAX {
            *new = count;
            count += 1;
        }
        *group = *new;
    }
    count as usize
}

/// Partition refinement: each mention of a row moves it from its group to that group's child for this set.
fn plan_given(splits: &[Split], rows: usize) -> Result<FoldPlan> {
    check_given(splits, rows)?;
    let (mut groups, mut child) = (vec![0u32; rows], vec![0u32]);
    for set in splits.iter().flat_map(|split| [&split.train, &split.test]) {
        // Groups that were emptied keep their numbers until they outnumber the rows.
        if child.len() > 2 * rows {
            child = vec![0; renumber(&mut groups, child.len())];
            expect_plannable(splits.len(), child.len())?;
        }
        let first_new = child.len() as u32;
        for &row in set {
            let group = groups[row] as usize;
            if child[group] < first_new {
                child[group] = child.len() as u32;
                child.push(0);
            }
            groups[row] = child[group];
        }
    }
    let n_groups = renumber(&mut groups, child.len());
    expect_plannable(splits.len(), n_groups)?;
    let sizes = counts(&groups, n_groups);
    let times = |set: &[usize]| -> Vec<f64> {
        let mut mentions = vec![0; n_groups];
        set.iter().for_each(|&row| mentions[groups[row] as usize] += 1);
        mentions.iter().zip(&sizes).map(|(mentions, size): (&usize, _)| (mentions / size) as f64).collect()
    };
    let folds = splits.par_iter().map(|s| Fold { train: times(&s.train), test: times(&s.test) }).collect();
    Ok(FoldPlan { groups, n_groups, folds })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::backend::rows::uniform;

    fn assert_plans(folds: Folds, codes: &[u32]) {
        let (plan, splits) = (folds.plan(codes, &[0, 1, 2]).unwrap(), folds.split(codes).unwrap());
        let mut patterns = BTreeSet::new();
        for (row, &group) in plan.groups.iter().enumerate() {
            let times = |set: &[usize]| set.iter().filter(|&&other| other == row).count();
            let expected: Vec<_> = splits.iter().map(|s| (times(&s.train), times(&s.test))).collect();
            let found = plan.folds.iter().map(|f| (f.train[group as usize], f.test[group as usize]));
            assert!(found.eq(expected.iter().map(|&(train, test)| (train as f64, test as f64))));
            patterns.insert(expected);
        }
        assert_eq!(plan.n_groups, patterns.len());
    }

    #[test]
    fn a_plan_counts_each_row_as_its_index_sets_do_with_the_fewest_groups() {
        let codes: Vec<u32> = (0..40).map(|row| row % 7 % 3).collect();
        assert_plans(4.into(), &codes);
        assert_plans(KFold::new(40).into(), &codes);
        assert_plans(KFold::new(40).split(40).unwrap().into(), &codes);
        assert_plans(GroupKFold::new(2, &codes).unwrap().into(), &codes);
        for folds in 1..12 {
            let draw = |set: u64, len| (0..len).map(|i| (uniform(set * 99 + i) * 36.0) as usize).collect();
            let splits = (0..folds).map(|fold| Split { train: draw(fold, 50), test: draw(fold + 20, 5) });
            assert_plans(splits.collect::<Vec<_>>().into(), &codes);
        }
    }
}
