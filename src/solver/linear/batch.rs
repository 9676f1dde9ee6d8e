//! Runs the passes that a batch of models asks for, each once for all the models that need it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use rayon::prelude::*;

use super::curvature;
use super::descent::{Descent, Need, Stage};
use super::finish::finish;
use super::ladder::{Form, ladder, pass_cost};
use super::objective::{Objective, batch};
use super::rare::Rare;
use super::sketch::Sketch;
use super::survey::Survey;
use super::*;
use crate::backend::{Census, Passes};
use crate::error::{Error, Result};

/// Matrix entries that the models in flight may keep, and that one curvature pass may return.
const KEPT_ENTRIES: f64 = 32e6;
const RETURNED_ENTRIES: usize = 2_000_000;
/// A problem is small if its exact Hessian takes about a millisecond.
const SMALL: f64 = 1e8;

struct Driver<'a> {
    passes: &'a Passes<'a>,
    sample: Option<Passes<'a>>,
    survey: &'a Survey<'a>,
    problems: &'a Problems,
    /// By weighting, for the models in flight.
    sketches: BTreeMap<usize, Option<Arc<Sketch>>>,
}

/// Fits every model. Call it inside [`Passes::install`].
pub(crate) fn solve(passes: &Passes<'_>, census: &Census, problems: &Problems) -> Result<Vec<Solution>> {
    let survey = Survey::new(passes, census, &problems.weightings)?;
    let mut found: Vec<Option<Solution>> = problems.models.iter().map(|_| None).collect();
    let starts_on_diagonal = |problem: &Problem| {
        ladder(&Objective::new(problem, problems, &survey), &survey, problems.models.len()).1 == 0
    };
    let sparse = problems.models.iter().zip(&mut found);
    let mut sparse: Vec<_> =
        sparse.filter(|(problem, _)| problem.l1 > 0.0 && starts_on_diagonal(problem)).collect();
    for some in sparse.chunks_mut(working::at_once(passes.columns(), problems.loss.width())) {
        some.par_iter_mut().try_for_each(|(problem, found)| {
            working::solve(passes, &survey, problems, problem).map(|solution| **found = solution)
        })?;
    }
    span::solve(passes, &survey, problems, &mut found)?;
    let left =
        problems.models.iter().zip(&found).filter(|(_, found)| found.is_none()).map(|(problem, _)| problem);
    let mut together = margin::solve(passes, &survey, problems, left.collect())?.into_iter();
    Ok(found.into_iter().filter_map(|found| found.or_else(|| together.next())).collect())
}

/// Solves by descent; see [`Stage::hands_over`].
pub(super) fn in_waves(
    passes: &Passes<'_>,
    survey: &Survey<'_>,
    problems: &Problems,
    models: &[&Problem],
    hands_over: bool,
) -> Result<Vec<Solution>> {
    let sample = survey.sample.as_ref().map(|sample| passes.over_sample(sample, survey.census));
    let mut driver = Driver { passes, sample, survey, problems, sketches: BTreeMap::new() };
    let inflation = survey.sample.as_ref().map_or(1.0, |sample| sample.inflation);
    let stage = Stage { sample_rows: None, inflation, precision: passes.precision(), hands_over };
    let (mut solutions, mut wave, mut entries) = (Vec::new(), Vec::new(), 0.0);
    for (index, problem) in models.iter().enumerate() {
        let model = Descent::new(problem, problems, survey, stage);
        entries += model.rung().entries + 60.0 * model.trial.len() as f64;
        wave.push(model);
        if entries >= KEPT_ENTRIES || index + 1 == models.len() {
            driver.sketch(&wave)?;
            solutions.extend(driver.solve(std::mem::take(&mut wave), stage)?);
            entries = 0.0;
        }
    }
    Ok(solutions)
}

/// Models per task, so that a task outweighs its scheduling.
fn grain(models: &[&mut Descent]) -> usize {
    models.first().map_or(1, |model| 1 + 512 / model.objective.stride() / model.objective.outputs())
}

impl Driver<'_> {
    /// Sketches the covariance for the smooth models that start without a Hessian.
    fn sketch(&mut self, models: &[Descent]) -> Result<()> {
        let mut earlier = std::mem::take(&mut self.sketches);
        for model in
            models.iter().filter(|model| model.rung().form == Form::Diagonal && model.objective.is_smooth())
        {
            let (index, weightings) = (model.objective.target.weighting, &self.problems.weightings);
            if let Entry::Vacant(entry) = self.sketches.entry(index) {
                self.survey.measure(self.passes, weightings)?;
                entry.insert(match earlier.remove(&index) {
                    Some(known) => known,
                    None => Sketch::new(self.passes, self.survey, weightings, index)?.map(Arc::new),
                });
            }
        }
        Ok(())
    }

    fn solve(&self, mut models: Vec<Descent>, stage: Stage) -> Result<Vec<Solution>> {
        let sampled = models.iter().any(|model| model.rung().on_sample);
        if sampled && self.survey.sparse.contains(&true) {
            self.survey.measure(self.passes, &self.problems.weightings)?;
        }
        if let Some(sample) = &self.sample {
            let rows = sample.rows() as f64;
            // With fewer rows per feature, a sample's optimum is no nearer than the start.
            let gains = |model: &&mut Descent| {
                model.unmoved && model.rung().on_sample && rows >= 20.0 * model.objective.columns as f64
            };
            let mut warmed: Vec<&mut Descent> = models.iter_mut().filter(gains).collect();
            warmed.iter_mut().for_each(|model| model.enter(Stage { sample_rows: Some(rows), ..stage }));
            match self.run(sample, rows, &mut warmed) {
                // All rows show the same fault, and name its place.
                Ok(()) | Err(Error::Overflow { .. }) => {
                    warmed.iter_mut().for_each(|model| model.enter(stage))
                }
                Err(error) => return Err(error),
            }
        }
        self.run(self.passes, self.survey.rows, &mut models.iter_mut().collect::<Vec<_>>())?;
        models.into_par_iter().map(|model| self.conclude(model)).collect()
    }

    fn conclude(&self, mut model: Descent) -> Result<Solution> {
        let small = model.can_finish() && model.rungs.last().is_some_and(|rung| rung.cost <= SMALL);
        let polish = small
            && self.problems.polish
            && !model.objective.has_hard_margin(&model.point.theta, model.point.value);
        let promised = model.point.value * (1.0 - self.passes.precision().pick(1e-6, 1e-8));
        let mut finished = || {
            let weightings = &self.problems.weightings;
            let (steps, stop) =
                finish(self.passes, self.survey, weightings, &model.objective, &mut model.point)?;
            model.iterations += steps;
            Ok::<_, Error>(stop)
        };
        let stop = match model.need {
            // Polishing only goes downhill, so the optimum stands however it ends, unless it went too far for that.
            Need::Nothing(Stop::Optimum) if polish => match finished()? {
                stop if model.point.value < promised => stop,
                _ => Stop::Optimum,
            },
            Need::Nothing(stop) => stop,
            _ => finished()?,
        };
        let (map, intercept) = model.objective.model(&model.point.theta, &self.survey.origin);
        Ok(Solution {
            map,
            intercept,
            objective: model.point.value,
            iterations: model.iterations,
            stop,
            near_margin: false,
        })
    }

    /// Serves the models until none needs a gradient or a Hessian.
    fn run(&self, passes: &Passes<'_>, rows: f64, models: &mut [&mut Descent]) -> Result<()> {
        loop {
            // Hessians come first, so that all models meet again at the next gradient pass.
            let wanted = |need: &Need| models.iter().any(|model| model.need == *need);
            let Some(need) = [Need::Curvature, Need::Gradient].into_iter().find(wanted) else {
                return Ok(());
            };
            let mut groups: BTreeMap<_, Vec<&mut Descent>> = BTreeMap::new();
            for model in models.iter_mut().filter(|model| model.need == need) {
                let rung = (need == Need::Curvature)
                    .then(|| (model.rung().form, model.rung().on_sample, model.is_rough()));
                groups.entry((rung, model.precise)).or_default().push(model);
            }
            for ((rung, precise), mut group) in groups {
                let source =
                    self.sample.as_ref().filter(|_| rung.is_some_and(|rung| rung.1)).unwrap_or(passes);
                let double = precise.then(|| source.in_double());
                let source = double.as_ref().unwrap_or(source);
                let served = match rung {
                    None => self.gradients(source, rows, &mut group),
                    Some((Form::Diagonal, ..)) => self.diagonals(source, &mut group),
                    Some((form, sampled, _)) => self.hessians(source, form, sampled, &mut group),
                };
                match served {
                    Err(Error::Overflow { .. }) if group[0].is_single() => {
                        group.iter_mut().for_each(|model| model.need = model.promote());
                    }
                    other => other?,
                }
            }
        }
    }

    fn gradients(&self, passes: &Passes<'_>, rows: f64, models: &mut [&mut Descent]) -> Result<()> {
        let trials: Vec<_> = models.iter().map(|model| (&model.objective, &model.trial[..])).collect();
        let result = passes.gradient(batch(&trials, &self.survey.origin, &self.problems.weightings))?;
        let (count, grain) = (models.len(), grain(models));
        models.par_iter_mut().enumerate().with_min_len(grain).for_each(|(index, model)| {
            let point = model.objective.point(std::mem::take(&mut model.trial), &result, index);
            model.take_gradient(point, pass_cost(&model.objective, rows, count));
        });
        Ok(())
    }

    fn diagonals(&self, passes: &Passes<'_>, models: &mut [&mut Descent]) -> Result<()> {
        self.survey.measure(passes, &self.problems.weightings)?;
        models.par_iter_mut().for_each(|model| {
            let (objective, index) = (&model.objective, model.objective.target.weighting);
            let moments = self.survey.moments(index).expect("measured above");
            let sketch = self.sketches.get(&index).and_then(Option::as_ref).filter(|_| objective.is_smooth());
            model.take_curvature(
                curvature::diagonal(objective, moments, sketch, model.progress()),
                &self.survey.spread,
            );
        });
        Ok(())
    }

    fn hessians(
        &self,
        passes: &Passes<'_>,
        form: Form,
        sampled: bool,
        models: &mut [&mut Descent],
    ) -> Result<()> {
        let pairs = curvature::pairs(form, self.problems.loss.width());
        // Models that have not moved differ only in their penalty or positive class, and share one Hessian.
        let mut shared: BTreeMap<_, Vec<&mut Descent>> = BTreeMap::new();
        for (index, model) in models.iter_mut().enumerate() {
            let target = model.objective.target;
            let own = (!model.unmoved || target.positive_weight != 1.0).then_some(index);
            shared.entry((own, target.weighting, model.point.theta[0].to_bits())).or_default().push(model);
        }
        let mut shared: Vec<_> = shared.into_values().collect();
        let at_once = (RETURNED_ENTRIES / (pairs.len() * passes.columns().pow(2))).max(1);
        for part in shared.chunks_mut(at_once) {
            let points: Vec<_> =
                part.iter().map(|same| (&same[0].objective, &same[0].point.theta[..])).collect();
            let request = batch(&points, &self.survey.origin, &self.problems.weightings);
            let pass = if part[0][0].is_rough() { Passes::rough_curvature } else { Passes::curvature };
            let scatters = pass(passes, request, pairs.clone())?;
            part.par_iter_mut().zip(scatters.par_chunks(pairs.len())).for_each(|(same, scatters)| {
                same.par_iter_mut().for_each(|model| {
                    let mut blocks = curvature::dense(&model.objective, self.survey, form, scatters);
                    model.rare =
                        Rare::new(&mut blocks, &model.objective, &model.point.theta, self.survey, sampled);
                    model.take_curvature(blocks, &self.survey.spread);
                });
            });
        }
        Ok(())
    }
}
