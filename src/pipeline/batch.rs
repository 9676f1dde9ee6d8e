//! Fits many pipelines on many sets of rows, sharing every pass that they can share.
//!
//! A scaler never touches X: it only changes the units of the penalty. Pipelines without PCA are therefore one batch
//! over X. Those with PCA are one batch per fold, over that fold's scores on the most components that any keeps.

use std::sync::Arc;

use ndarray::{aview1, s};
use rayon::prelude::*;

use super::Pipeline;
use super::statistics::Statistics;
use crate::backend::{Affine, Census, Moments, Passes, Weighting};
use crate::linear::{Job, LinearModel, fit_batch};
use crate::solver::linear::Units;
use crate::{FittedPca, FittedScaler, Label, Pca, Result, StandardScaler};

/// Scores of folds in flight may hold half as many values as X, within these limits.
const SCORE_VALUES: (usize, usize) = (4 << 20, 64 << 20);

pub(crate) struct Task<'a, L> {
    pub passes: &'a Passes<'a>,
    pub census: &'a Census,
    pub classes: &'a [L],
    pub candidates: &'a [Pipeline],
    pub row_sets: &'a [Weighting],
    /// See [`fit_batch`].
    pub is_final: bool,
}

/// The steps before the classifier, of one candidate on one set of rows.
pub(crate) struct Prepared {
    pub candidate: usize,
    pub rows: usize,
    pub scaler: Option<Arc<FittedScaler>>,
    /// Of the scaled but uncentred columns.
    pub pca: Option<FittedPca>,
    pub units: Arc<Units>,
}

/// One candidate, fitted on one set of rows.
pub(crate) struct Member {
    pub steps: Prepared,
    /// Over the columns of its space.
    pub model: LinearModel,
}

/// Members whose models read the same columns.
pub(crate) struct Space<'a> {
    pub passes: &'a Passes<'a>,
    /// The map from X to those columns, unless they are X's own.
    pub basis: Option<&'a Affine>,
    pub members: Vec<Member>,
}

/// The candidates that have the same scaler.
type Family = (Option<StandardScaler>, Vec<usize>);

impl<L: Label> Task<'_, L> {
    /// Gives each space to `visit`, which returns one result per member. Returns them by candidate, then set of rows.
    pub fn run<R: Send>(&self, visit: impl Fn(&Space<'_>) -> Result<Vec<R>> + Sync) -> Result<Vec<Vec<R>>> {
        let apart = self.far_sets()?;
        let together: Vec<usize> = (0..self.row_sets.len()).filter(|set| !apart.contains(set)).collect();
        let mut results = if together.is_empty() { Vec::new() } else { self.run_sets(&together, &visit)? };
        for set in apart {
            results.extend(Task { passes: &self.passes.in_double(), ..*self }.run_sets(&[set], &visit)?);
        }
        results.sort_by_key(|(place, _)| *place);
        let mut results = results.into_iter().map(|(_, result)| result);
        Ok(self.candidates.iter().map(|_| results.by_ref().take(self.row_sets.len()).collect()).collect())
    }

    /// The sets whose rows may lie far from the median of all rows, which shared passes subtract.
    ///
    /// That median lies among the rows of any set that holds most of the weight. The other sets are measured.
    fn far_sets(&self) -> Result<Vec<usize>> {
        let weight = |set: &Weighting| self.census.class_weights(set).iter().sum::<f64>();
        let total = self.census.weight.sum();
        let (passes, mut all, mut far) = (self.passes.in_double(), None, Vec::new());
        for (index, set) in self.row_sets.iter().enumerate() {
            let kept = Weighting {
                by_group: set.by_group.iter().map(|times| times.min(1.0)).collect(),
                ..set.clone()
            };
            if weight(&kept) < 0.74 * total {
                let all: &Moments = match &all {
                    Some(all) => all,
                    None => all.insert(passes.moments_of(&Weighting::default(), false)?),
                };
                let own = passes.moments_of(set, false)?;
                // The median of all rows is within one of their deviations of their mean.
                let squares =
                    own.variance().into_iter().zip(all.variance()).zip(own.mean.iter().zip(&all.mean));
                let mut squares = squares.map(|((own, all), (a, b))| (own, all + (a - b).powi(2)));
                far.extend(squares.any(|(own, all)| all > 400.0 * own).then_some(index));
            }
        }
        Ok(far)
    }

    /// The results for some sets of rows, each with its candidate and set.
    fn run_sets<R: Send>(
        &self,
        sets: &[usize],
        visit: &(impl Fn(&Space<'_>) -> Result<Vec<R>> + Sync),
    ) -> Result<Vec<((usize, usize), R)>> {
        let (rows, columns) = (self.passes.rows(), self.passes.columns());
        let pcas = || self.candidates.iter().filter_map(|candidate| candidate.pca);
        let scales = self.candidates.iter().any(|candidate| candidate.scaler.is_some());
        // One scatter serves every fold, which can repay it where a single fit would iterate.
        let scatter = pcas().any(|pca| {
            pca.wants_scatter(self.passes)
                || (rows >= columns && columns <= 300 * sets.len() && sets.len() > 1)
        });
        let statistics = Statistics::new(self.passes, self.row_sets, sets, scales, scatter)?;
        let fit = |passes: &Passes<'_>, basis: Option<&Affine>, prepared: Vec<Prepared>| {
            let space = Space { passes, basis, members: self.classify(passes, prepared)? };
            let places = space.members.iter().map(|member| (member.steps.candidate, member.steps.rows));
            Ok(places.zip(visit(&space)?).collect::<Vec<_>>())
        };
        let (plain, reduced) = (self.families(false), self.families(true));
        let mut results = Vec::new();
        if !plain.is_empty() {
            let prepared = sets.iter().flat_map(|&set| plain.iter().map(move |family| (set, family)));
            results = fit(
                self.passes,
                None,
                prepared.flat_map(|(set, family)| self.scale(set, family, &statistics)).collect(),
            )?;
        }
        let spaces: Vec<_> =
            sets.iter().flat_map(|&set| reduced.iter().map(move |family| (set, family))).collect();
        let widest =
            pcas().map(|pca| pca.n_components().unwrap_or(columns)).max().unwrap_or(1).clamp(1, columns);
        let at_once = ((self.passes.stored_values() / 2).clamp(SCORE_VALUES.0, SCORE_VALUES.1)
            / (rows * widest).max(4 * columns.min(rows).pow(2)))
        .max(1);
        for wave in spaces.chunks(at_once) {
            let fit_reduced = |&(set, family): &(usize, &Family)| {
                let (basis, exacting, prepared) = self.reduce(set, family, &statistics)?;
                let double = exacting.then(|| self.passes.in_double());
                fit(
                    &double.as_ref().unwrap_or(self.passes).materialised(basis.clone())?,
                    Some(&basis),
                    prepared,
                )
            };
            // Collected in order, so that the first error is the same at any thread count.
            for found in wave.par_iter().with_max_len(1).map(fit_reduced).collect::<Vec<Result<_>>>() {
                results.extend(found?);
            }
        }
        Ok(results)
    }

    fn families(&self, with_pca: bool) -> Vec<Family> {
        let mut families: Vec<Family> = Vec::new();
        for (index, candidate) in
            self.candidates.iter().enumerate().filter(|(_, c)| c.pca.is_some() == with_pca)
        {
            match families.iter_mut().find(|family| family.0 == candidate.scaler) {
                Some(family) => family.1.push(index),
                None => families.push((candidate.scaler, vec![index])),
            }
        }
        families
    }

    fn scale(&self, set: usize, (scaler, members): &Family, statistics: &Statistics<'_>) -> Vec<Prepared> {
        let scaler =
            scaler.map(|scaler| Arc::new(scaler.of_moments(&statistics.moments(set), self.passes.stored())));
        let units = scaler.as_ref().map(|scaler| Units { anchor: scaler.shift(), scale: scaler.scale() });
        let units = Arc::new(units.unwrap_or_else(|| Units::plain(self.passes.columns())));
        members
            .iter()
            .map(|&candidate| Prepared {
                candidate,
                rows: set,
                scaler: scaler.clone(),
                pca: None,
                units: units.clone(),
            })
            .collect()
    }

    /// The map to a fold's scores, whether it needs `f64`, and the members that use it.
    fn reduce(
        &self,
        set: usize,
        family: &Family,
        statistics: &Statistics<'_>,
    ) -> Result<(Affine, bool, Vec<Prepared>)> {
        let mut prepared = self.scale(set, family, statistics);
        let scale = prepared[0].units.scale.clone();
        let pcas: Vec<Pca> =
            family.1.iter().filter_map(|&candidate| self.candidates[candidate].pca).collect();
        let (scatter, column_scale) = (statistics.scatter(set), family.0.map(|_| &scale[..]));
        let pcas = Pca::fit_many(&pcas, self.passes, &self.row_sets[set], column_scale, scatter.as_ref())?;
        let widest = pcas.iter().max_by_key(|pca| pca.rank()).expect("a family has members");
        let origin = widest.mean().iter().zip(&scale).map(|(mean, scale)| mean * scale).collect();
        let basis = Affine::linear(
            origin,
            &widest.components().slice(s![..widest.rank().max(1), ..]) / &aview1(&scale),
        );
        let exacting = widest.needs_double(self.passes);
        for (member, pca) in prepared.iter_mut().zip(pcas) {
            // Null directions are left out, so their coefficients are 0.
            let variances = pca.explained_variance()[..pca.rank()].iter();
            let scale = variances.map(|variance| if pca.whitens() { variance.sqrt() } else { 1.0 }).collect();
            member.units = Arc::new(Units { anchor: vec![0.0; pca.rank()], scale });
            member.pca = Some(pca);
        }
        Ok((basis, exacting, prepared))
    }

    fn classify(&self, passes: &Passes<'_>, prepared: Vec<Prepared>) -> Result<Vec<Member>> {
        let job = |Prepared { candidate, rows, units, pca, .. }: &Prepared| Job {
            classifier: &self.candidates[*candidate].classifier,
            rows: *rows,
            units: units.clone(),
            is_reduced: pca.is_some(),
        };
        let jobs: Vec<_> = prepared.iter().map(job).collect();
        let models = fit_batch(passes, self.census, self.classes, self.row_sets, &jobs, self.is_final)?;
        Ok(prepared.into_iter().zip(models).map(|(steps, model)| Member { steps, model }).collect())
    }
}
