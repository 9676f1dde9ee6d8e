//! L-BFGS (Liu and Nocedal, 1989), or its proximal form with an L1 term, on the cheapest Hessian that makes good
//! progress, starting from the optimum of a row sample.
//!
//! Each [`model`] says which pass it needs, and this file runs each pass once for all the models that need it.

mod line;
mod metric;
mod model;
mod pace;
mod polish;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use rayon::prelude::*;

use self::metric::Metric;
use self::model::{Descent, Need};
use super::context::{Context, Method, Solution};
use super::cost::{self, Form};
use super::hessian::blocks;
use super::hessian::class_rows::Standardised;
use super::hessian::factor::Grade;
use super::hessian::outliers::Outliers;
use super::hessian::sketch::Sketch;
use super::problem::Problem;
use super::stop::Stop;
use crate::backend::Passes;
use crate::error::{Error, Result};
use crate::real::expect_room;

/// With fewer sampled rows per column, a sample's optimum is no nearer than the start.
const ROWS_PER_COLUMN: f64 = 20.0;

type Group<'g, 'a> = [&'g mut Descent<'a>];

struct Driver<'a> {
    context: &'a Context<'a>,
    sample: Option<&'a Passes<'a>>,
    /// By weighting, for the models in flight.
    sketches: BTreeMap<usize, Option<Arc<Sketch>>>,
    standardised: Option<Arc<Standardised>>,
}

/// The values that a model keeps while it descends.
fn entries(model: &Descent<'_>) -> f64 {
    model.rung().entries + cost::KEPT_VECTORS * (model.objective.outputs() * model.objective.stride()) as f64
}

/// Solves the models, as many at a time as memory allows. With `hands_over`, a slow SVC stops early.
pub(super) fn solve(context: &Context<'_>, models: &[Problem], hands_over: bool) -> Result<Vec<Solution>> {
    let sample = context.survey.sample.as_ref().map(|sample| &sample.passes);
    let mut driver = Driver { context, sample, sketches: BTreeMap::new(), standardised: None };
    let (mut solutions, mut wave, mut kept) = (Vec::new(), Vec::new(), 0.0);
    for (index, problem) in models.iter().enumerate() {
        let model = Descent::new(context, problem, models.len(), hands_over);
        kept += entries(&model);
        wave.push(model);
        if kept >= cost::KEPT_ENTRIES || index + 1 == models.len() {
            expect_room(8.0 * std::mem::take(&mut kept))?;
            solutions.extend(driver.solve(std::mem::take(&mut wave))?);
        }
    }
    Ok(solutions)
}

impl<'a> Driver<'a> {
    fn solve(&mut self, mut models: Vec<Descent<'a>>) -> Result<Vec<Solution>> {
        self.sketches.clear();
        if let Some(rows) = self.sample.map(|sample| sample.rows() as f64) {
            let gains = |model: &&mut Descent<'_>| {
                model.unmoved
                    && model.rung().on_sample
                    && rows >= ROWS_PER_COLUMN * model.objective.columns as f64
            };
            let mut warmed: Vec<_> = models.iter_mut().filter(gains).collect();
            warmed.iter_mut().for_each(|model| model.enter(Some(rows)));
            match self.run(true, &mut warmed) {
                // All rows show the same fault, and name its place.
                Ok(()) | Err(Error::Overflow { .. }) => warmed.iter_mut().for_each(|model| model.enter(None)),
                Err(error) => return Err(error),
            }
        }
        self.run(false, &mut Vec::from_iter(&mut models))?;
        models.into_par_iter().map(|model| self.conclude(model)).collect()
    }

    fn conclude(&self, mut model: Descent<'_>) -> Result<Solution> {
        let mut ending = model.ending.expect("a model on all rows ends by the referee");
        if ending.is_optimum()
            && self.context.problems.polish
            && cost::is_small(&model.objective, self.context)
            && !model.problem.is_loose()
        {
            ending = polish::polish(self.context, &mut model)?.unwrap_or(ending);
        }
        let is_unexamined = ending.is_optimum() && model.is_blind;
        if model.objective.unpenalised && (is_unexamined || ending.stop() == Stop::NoProgress) {
            model.trial = model.point.theta.clone();
            ending = model.examine()?.unwrap_or(ending);
        }
        let (map, intercept) = model.objective.model(&model.point.theta, &self.context.survey.origin);
        let method = if model.is_promoted() { Method::PreciseDescent } else { Method::Descent };
        Ok(Solution {
            map,
            intercept,
            objective: model.point.value,
            iterations: model.iterations,
            ending,
            method,
        })
    }

    /// Serves the models, on the sample or on all rows, until none needs anything.
    fn run(&mut self, on_sample: bool, models: &mut Group<'_, 'a>) -> Result<()> {
        loop {
            // Hessians grow, so the later models wait while the earlier ones fill the memory.
            let mut room = cost::KEPT_ENTRIES;
            let open = models.iter_mut().filter(|model| model.need != Need::Nothing);
            let open: Vec<_> = open.take_while(|model| (room > 0.0, room -= entries(model)).0).collect();
            // Gradients come last, so that all models meet again at the next pass over X.
            let Some(need) = open.iter().map(|model| model.need).min() else { return Ok(()) };
            let standings =
                open.iter().map(|model| model.referee.standing()).filter(|s| s.objective.is_finite());
            self.context.passes.watch().note(standings.max_by(|a, b| a.bound.total_cmp(&b.bound)));
            let mut groups: BTreeMap<_, Vec<&mut Descent<'a>>> = BTreeMap::new();
            for model in open.into_iter().filter(|model| model.need == need) {
                let rung = (need == Need::Curvature).then(|| (model.rung().form, model.rung().on_sample));
                groups.entry((rung, model.grade)).or_default().push(model);
            }
            for ((rung, grade), mut group) in groups {
                let served = match rung {
                    Some((Form::Diagonal, _)) => self.diagonals(&mut group),
                    Some((Form::ClassRows, _)) => self.class_rows(&mut group),
                    Some((form, sampled)) => self.hessians(form, sampled, &mut group),
                    None if need == Need::Examination => group
                        .iter_mut()
                        .try_for_each(|model| model.examine().map(|found| model.take_examination(found))),
                    None => self.gradients(on_sample || need != Need::Gradient, &mut group),
                };
                match served {
                    Err(Error::Overflow { .. }) if grade == Grade::Single => {
                        group.iter_mut().for_each(|model| model.need = model.promote(false));
                    }
                    other => other?,
                }
            }
        }
    }

    /// Runs `pass` on the sample or on all rows, in the arithmetic that a model needs.
    fn on<R>(&self, sampled: bool, model: &Descent<'_>, pass: impl FnOnce(&Passes<'_>) -> R) -> R {
        let passes = self.sample.filter(|_| sampled).unwrap_or(self.context.passes);
        let precise = model.is_promoted() || model.need == Need::SampleGradient(true);
        if precise { pass(&passes.in_double()) } else { pass(passes) }
    }

    fn gradients(&self, sampled: bool, models: &mut Group<'_, 'a>) -> Result<()> {
        let trials: Vec<_> = models.iter().map(|model| (&model.objective, &model.trial[..])).collect();
        let (result, rates, rows, rough) = self.on(sampled, models[0], |passes| {
            let rows = self.context.survey.rows.min(passes.rows() as f64);
            let (rates, outputs) = (passes.rates(), models.len() * models[0].objective.outputs());
            let rough = outputs >= rates.rough_outputs && models.iter().all(|model| model.only_steers());
            (passes.roughly(rough).gradient(self.context.batch(&trials)), rates, rows, rough)
        });
        // A task must outweigh its scheduling.
        let (result, count, grain) = (result?, models.len(), 1 + 512 / models[0].trial.len());
        models.par_iter_mut().enumerate().with_min_len(grain).for_each(|(index, model)| {
            let point = model.objective.point(std::mem::take(&mut model.trial), &result, index);
            model.take_gradient(point, cost::pass(&model.objective, rows, rates, count), rough);
        });
        self.context.passes.watch().outcome()
    }

    fn outliers(&self, model: &Descent<'_>) -> Result<Option<Outliers>> {
        let (columns, at) = (model.outlier_columns(), (&model.objective, &model.point.theta[..]));
        if columns.is_empty() {
            Ok(None)
        } else {
            Outliers::new(self.context, &self.context.passes.in_double(), at, &columns)
        }
    }

    fn diagonals(&mut self, models: &mut Group<'_, 'a>) -> Result<()> {
        self.context.measure()?;
        let wants_sketch = |model: &Descent<'_>| {
            model.objective.is_smooth() && model.ladder.next().is_none_or(|next| next.form != Form::ClassRows)
        };
        for index in models.iter().filter(|m| wants_sketch(m)).map(|model| model.objective.target.weighting) {
            if let Entry::Vacant(entry) = self.sketches.entry(index) {
                entry.insert(Sketch::new(self.context, index)?.map(Arc::new));
            }
        }
        let outliers = models.iter().map(|model| self.outliers(model)).collect::<Result<Vec<_>>>()?;
        models.par_iter_mut().zip(outliers).for_each(|(model, outliers)| {
            model.take_curvature(|model| {
                let (objective, index) = (&model.objective, model.objective.target.weighting);
                let moments = self.context.survey.moments(index).expect("measured above");
                let sketch =
                    self.sketches.get(&index).and_then(Option::as_ref).filter(|_| wants_sketch(model));
                Metric::new(
                    blocks::diagonal(objective, moments, sketch, model.point.value),
                    objective,
                    model.grade,
                )
                .map(|metric| metric.with(outliers))
            });
        });
        Ok(())
    }

    fn class_rows(&mut self, models: &mut Group<'_, 'a>) -> Result<()> {
        let rows = match &self.standardised {
            Some(rows) => rows.clone(),
            None => self.standardised.insert(Arc::new(Standardised::new(self.context)?)).clone(),
        };
        models.iter_mut().try_for_each(|model| {
            expect_room(
                8.0 * (model.rung().entries + model.objective.rows() * model.objective.outputs() as f64),
            )?;
            let outliers = self.outliers(model)?;
            model.take_curvature(|Descent { objective, point, .. }| {
                Metric::of_class_rows(rows.blocks(self.context, objective, &point.theta)?, objective)
                    .map(|metric| metric.with(outliers))
            });
            self.context.passes.watch().check()
        })
    }

    fn hessians(&self, form: Form, sampled: bool, models: &mut Group<'_, 'a>) -> Result<()> {
        let (context, pairs) = (self.context, blocks::pairs(form, self.context.problems.loss.width()));
        if sampled && (0..context.passes.columns()).any(|j| context.survey.is_sparse(j)) {
            context.measure()?;
        }
        // Models that have not moved differ only in their penalty or positive class, and share one Hessian.
        let mut shared: BTreeMap<_, Vec<&mut Descent<'a>>> = BTreeMap::new();
        for (index, model) in models.iter_mut().enumerate() {
            let target = model.objective.target;
            let own = (!model.unmoved || target.positive_weight != 1.0).then_some(index);
            shared.entry((own, target.weighting, model.point.theta[0].to_bits())).or_default().push(model);
        }
        let mut shared: Vec<_> = shared.into_values().collect();
        let at_once = (cost::RETURNED_ENTRIES / (pairs.len() * context.passes.columns().pow(2))).max(1);
        for part in shared.chunks_mut(at_once) {
            let points: Vec<_> =
                part.iter().map(|same| (&same[0].objective, &same[0].point.theta[..])).collect();
            let scatters = self.on(sampled, part[0][0], |passes| {
                passes
                    .roughly(part[0][0].grade != Grade::Double)
                    .curvature(context.batch(&points), pairs.clone())
            })?;
            // A Hessian, its factor, and the copy that a proximal step factors.
            expect_room(24.0 * part.iter().flatten().map(|model| model.rung().entries).sum::<f64>())?;
            part.par_iter_mut().zip(scatters.par_chunks(pairs.len())).for_each(|(same, scatters)| {
                same.par_iter_mut().for_each(|model| {
                    model.look_for_huge_cells(scatters);
                    model.take_curvature(|Descent { objective, grade, .. }| {
                        let blocks = blocks::dense(objective, &context.survey, form, sampled, scatters);
                        Metric::new(blocks, objective, *grade)
                    });
                });
            });
        }
        Ok(())
    }
}
