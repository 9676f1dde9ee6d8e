//! Gives each row its role: a fold of the training rows, the test set, or none.

use eigenfit::{Fold, Folds, GroupKFold, StratifiedKFold, TrainTest};

use super::Options;
use super::target::{NONE, Target, tally};
use crate::Outcome;
use crate::console::{counted, listed};

pub const TEST: u32 = NONE - 1;
/// Trains in every fold, because a fold could not learn its class without it.
const ALWAYS: u32 = NONE - 2;
/// Not yet given a role.
const OPEN: u32 = NONE - 3;

pub struct Holdout {
    /// For a training row its group in `folds`; otherwise [`TEST`] or [`NONE`].
    pub roles: Vec<u32>,
    pub folds: Vec<Fold>,
    /// Whether the folds are used: they are not if there is nothing to choose, and a test set to score on.
    pub cross_validates: bool,
    pub notes: Vec<String>,
}

pub fn trains(role: u32) -> bool {
    role < TEST
}

impl Holdout {
    pub fn new(target: &Target, options: &Options, has_choice: bool) -> Outcome<Self> {
        let sizes = tally(target.codes.iter().copied(), target.classes.len());
        let role = |&code: &u32| match sizes.get(code as usize) {
            None => NONE,
            Some(1) if target.groups.is_none() => ALWAYS,
            Some(_) => OPEN,
        };
        let mut holdout = Self {
            roles: target.codes.iter().map(role).collect(),
            folds: Vec::new(),
            cross_validates: true,
            notes: Vec::new(),
        };
        if options.test_size > 0.0 && !holdout.hold_out(target, options)? {
            let what = if target.groups.is_some() { "groups" } else { "rows" };
            holdout.notes.push(format!("there are too few {what} to hold out a test set"));
        }
        holdout.cross_validates = has_choice || !holdout.roles.contains(&TEST);
        let folds = holdout.deal(target, options)?;
        holdout.protect_classes(target);
        holdout.cross_validates |= !holdout.roles.contains(&TEST);

        let always = holdout.roles.contains(&ALWAYS);
        holdout.roles.iter_mut().filter(|role| **role == ALWAYS).for_each(|role| *role = folds as u32);
        let tested = tally(holdout.roles.iter().copied(), folds);
        let each = Fold::each_of(folds + usize::from(always)).into_iter().zip(tested);
        holdout.folds = each.filter(|(_, rows)| *rows > 0).map(|(fold, _)| fold).collect();
        if holdout.folds.len() < 2 {
            return Err("cannot cross-validate: the classes are spread over too few rows or groups".into());
        }
        let rare: Vec<&String> =
            target.classes.iter().zip(&sizes).filter(|(_, size)| **size < 10).map(|pair| pair.0).collect();
        if !rare.is_empty() {
            holdout.notes.push(format!(
                "with fewer than 10 rows, a class can hardly be learned or scored: {}",
                listed(rare)
            ));
        }
        Ok(holdout)
    }

    pub fn count(&self, side: fn(u32) -> bool) -> usize {
        self.roles.iter().filter(|&&role| side(role)).count()
    }

    /// The `values` of the rows that have no role yet.
    fn open(&self, values: &[u32]) -> Vec<u32> {
        values.iter().zip(&self.roles).filter(|(_, role)| **role == OPEN).map(|(&value, _)| value).collect()
    }

    fn assign(&mut self, roles: impl IntoIterator<Item = u32>) {
        self.roles.iter_mut().filter(|role| **role == OPEN).zip(roles).for_each(|(role, new)| *role = new);
    }

    /// Picks the test rows, and says whether there were enough for that.
    fn hold_out(&mut self, target: &Target, options: &Options) -> Outcome<bool> {
        let splitter = TrainTest::new().fraction(options.test_size).seed(options.seed);
        let held = |count: usize| (options.test_size * count as f64).ceil() as usize;
        let mask = |count: usize, test: Vec<usize>| {
            let mut roles = vec![OPEN; count];
            test.into_iter().for_each(|at| roles[at] = TEST);
            roles
        };
        if let Some(groups) = &target.groups {
            let (groups, names) = (self.open(groups), distinct(self.open(groups)));
            if names.len() < held(names.len()) + 2 {
                return Ok(false);
            }
            let roles = mask(names.len(), splitter.split(names.len())?.test);
            self.assign(groups.iter().map(|group| roles[names.partition_point(|name| name < group)]));
        } else {
            // The draw follows the order of the classes, and `--positive` must not change it.
            let mut codes = self.open(&target.codes);
            codes.iter_mut().for_each(|code| *code ^= u32::from(target.turned));
            let classes =
                tally(codes.iter().copied(), target.classes.len()).iter().filter(|&&size| size > 0).count();
            if held(codes.len()) < classes || codes.len() < held(codes.len()) + 3 * classes {
                return Ok(false);
            }
            self.assign(mask(codes.len(), splitter.stratified(&codes)?.test));
        }
        Ok(true)
    }

    /// Deals the training rows into folds, and returns how many there are.
    fn deal(&mut self, target: &Target, options: &Options) -> Outcome<usize> {
        let (codes, asked) = (self.open(&target.codes), options.folds as usize);
        let (folds, limit): (Folds, _) = match &target.groups {
            Some(groups) => {
                let groups = self.open(groups);
                let count = distinct(groups.clone()).len();
                if count < 2 {
                    return Err(
                        "--groups names a column with one group; cross-validation needs at least 2".into()
                    );
                }
                (
                    GroupKFold::new(asked.min(count), &groups)?.into(),
                    format!("the training rows have {count} groups"),
                )
            }
            None => {
                // Every fold should test at least two classes.
                let mut sizes = tally(codes.iter().copied(), target.classes.len());
                sizes.sort_unstable();
                let second = sizes[sizes.len() - 2];
                let folds = StratifiedKFold::new(asked.min(second).max(2)).shuffle(options.seed);
                (folds.into(), format!("the second largest class has {}", counted(second, "training row")))
            }
        };
        if folds.count() < asked && self.cross_validates {
            self.notes.push(format!("there are {} folds instead of {asked}, because {limit}", folds.count()));
        }
        self.assign(folds.plan(&codes, &target.classes)?.groups);
        Ok(folds.count())
    }

    /// Keeps a row, or its whole group, in every fold's training rows if some fold would otherwise lack its class.
    fn protect_classes(&mut self, target: &Target) {
        loop {
            // For each class: the row to keep, which is a training row if there is one, and whether all folds have it.
            let mut classes: Vec<(Option<usize>, bool)> = vec![(None, false); target.classes.len()];
            for (row, (&code, &role)) in
                target.codes.iter().zip(&self.roles).enumerate().filter(|(_, pair)| *pair.0 != NONE)
            {
                let (first, safe) = &mut classes[code as usize];
                match first.map(|first| self.roles[first]) {
                    None => *first = Some(row),
                    Some(TEST) if trains(role) => *first = Some(row),
                    Some(other) => *safe |= trains(role) && role != other,
                }
                *safe |= role == ALWAYS;
            }
            let unsafe_rows: Vec<usize> =
                classes.iter().filter(|class| !class.1).filter_map(|class| class.0).collect();
            match (&target.groups, &unsafe_rows[..]) {
                // One group at a time, since it may hold other classes that need it.
                (Some(groups), &[row, ..]) => {
                    let members = self
                        .roles
                        .iter_mut()
                        .zip(groups)
                        .filter(|(role, group)| **role != NONE && **group == groups[row]);
                    members.for_each(|(role, _)| *role = ALWAYS);
                    let class = &target.classes[target.codes[row] as usize];
                    self.notes.push(format!("class {class:?} is in so few groups that one of them always trains and is never scored"));
                }
                (_, rows) => return rows.iter().for_each(|&row| self.roles[row] = ALWAYS),
            }
        }
    }
}

fn distinct(mut values: Vec<u32>) -> Vec<u32> {
    values.sort_unstable();
    values.dedup();
    values
}
