//! Runs the passes that a batch of models asks for, each once for all the models that need it.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::curvature;
use super::descent::{Descent, Need, Stage};
use super::finish::finish;
use super::ladder::{Form, pass_cost};
use super::objective::batch;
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
}

/// Fits every model. Call it inside [`Passes::install`].
pub(crate) fn solve(passes: &Passes<'_>, census: &Census, problems: &Problems) -> Result<Vec<Solution>> {
    let survey = Survey::new(passes, census)?;
    let sample = survey.sample.as_ref().map(|sample| passes.over_sample(sample, census));
    let driver = Driver { passes, sample, survey: &survey, problems };
    let inflation = survey.sample.as_ref().map_or(1.0, |sample| sample.inflation);
    let stage = Stage { sample_rows: None, inflation, precision: passes.precision() };
    let (mut solutions, mut wave, mut entries) = (Vec::new(), Vec::new(), 0.0);
    for (index, problem) in problems.models.iter().enumerate() {
        let model = Descent::new(problem, problems, &survey, stage);
        entries += model.rung().entries + 60.0 * model.trial.len() as f64;
        wave.push(model);
        if entries >= KEPT_ENTRIES || index + 1 == problems.models.len() {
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
    fn solve(&self, mut models: Vec<Descent>, stage: Stage) -> Result<Vec<Solution>> {
        let sampled = models.iter().any(|model| model.rung().on_sample);
        if sampled && self.survey.sparse.contains(&true) {
            self.survey.measure(self.passes, &self.problems.weightings)?;
        }
        if let Some(sample) = &self.sample {
            let rows = sample.rows() as f64;
            // With fewer rows per feature, a sample's optimum is no nearer than the start.
            let gains = |model: &&mut Descent| {
                model.rung().on_sample && rows >= 20.0 * model.objective.columns as f64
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
        let mut finished = || {
            let weightings = &self.problems.weightings;
            let (steps, stop) =
                finish(self.passes, self.survey, weightings, &model.objective, &mut model.point)?;
            model.iterations += steps;
            Ok::<_, Error>(stop)
        };
        let stop = match model.need {
            // Polishing only goes downhill, so the optimum stands however it ends.
            Need::Nothing(Stop::Optimum) if small && self.problems.polish => {
                finished().map(|_| Stop::Optimum)?
            }
            Need::Nothing(stop) => stop,
            _ => finished()?,
        };
        let (map, intercept) = model.objective.model(&model.point.theta, &self.survey.origin);
        Ok(Solution { map, intercept, objective: model.point.value, iterations: model.iterations, stop })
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
                let rung = (need == Need::Curvature).then(|| (model.rung().form, model.rung().on_sample));
                groups.entry((rung, model.precise)).or_default().push(model);
            }
            for ((rung, precise), mut group) in groups {
                let source =
                    self.sample.as_ref().filter(|_| rung.is_some_and(|rung| rung.1)).unwrap_or(passes);
                let double = precise.then(|| source.in_double());
                let source = double.as_ref().unwrap_or(source);
                let served = match rung {
                    None => self.gradients(source, rows, &mut group),
                    Some((Form::Diagonal, _)) => self.diagonals(source, &mut group),
                    Some((form, sampled)) => self.hessians(source, form, sampled, &mut group),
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
            let moments = self.survey.moments(model.objective.target.weighting).expect("measured above");
            model.take_curvature(
                curvature::diagonal(&model.objective, moments, model.progress()),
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
            let scatters = passes.curvature(request, pairs.clone())?;
            part.par_iter_mut().zip(scatters.par_chunks(pairs.len())).for_each(|(same, scatters)| {
                same.par_iter_mut().for_each(|model| {
                    let blocks = curvature::dense(&model.objective, self.survey, form, sampled, scatters);
                    model.take_curvature(blocks, &self.survey.spread);
                });
            });
        }
        Ok(())
    }
}
