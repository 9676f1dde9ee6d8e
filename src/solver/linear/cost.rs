//! What each method costs, and how much memory it may take.
//!
//! The unit is that of [`Rates`]. Costs come from shapes and stated rates alone, so the same input takes the same route
//! on every run. They only choose among methods: a wrong cost makes a fit slow, never wrong.

use super::context::Context;
use super::objective::Objective;
use super::problem::Problem;
use super::survey::Survey;
use crate::backend::{Loss, Rates};

/// One loss with its derivative.
const LOSS: f64 = 60.0;
/// One entry of a vector operation on the host, which runs at the speed of memory.
pub(super) const ENTRY: f64 = 60.0;
/// The vector operations of one step, for each parameter; and with a full history.
const STEP: f64 = 400.0;
const LATE_STEP: f64 = 6000.0;
/// Allocating and scheduling one model's step, or one scatter matrix.
const OVERHEAD: f64 = 1e5;
/// Assembling and copying one entry of a Hessian.
const ASSEMBLY: f64 = 300.0;
/// A rough curvature pass, as a share of an exact one.
const ROUGH: f64 = 0.6;
/// A sweep of coordinate descent, which has one thread and goes at random, in passes.
const SWEEP: f64 = 2.0;
/// About a millisecond.
const UNNOTICED: f64 = 1e8;

/// The most values in one model's Hessian: 4,096 parameters coupled to each other.
const MOST_ENTRIES: f64 = 4100.0 * 4100.0;
/// Values that the models in flight may keep, and that one curvature pass may return.
pub(super) const KEPT_ENTRIES: f64 = 24e6;
pub(super) const RETURNED_ENTRIES: usize = 2_000_000;
/// Values that a model keeps for each parameter, mostly its recent steps.
pub(super) const KEPT_VECTORS: f64 = 60.0;
/// The most values of X that a method may fetch to the host: for [`Form::ClassRows`], and near a margin.
const MOST_COPIED: f64 = 64e6;
pub(super) const MOST_FETCHED: usize = 1 << 24;
/// The same for the plain hinge, which has no other method to fall back on.
pub(super) const MOST_AT_KINK: usize = 1 << 26;

/// The rows that each class of [`Form::ClassRows`] keeps: about its own, and more of its rivals'.
pub(super) fn class_rows(objective: &Objective) -> usize {
    ((2.5 * objective.rows()) as usize / objective.outputs()).clamp(64, 128)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Form {
    /// Column variances, with a low-rank sketch of the covariance.
    Diagonal,
    /// For each class of a softmax, the rows that hold most of its curvature, and a diagonal for the rest.
    ClassRows,
    /// One matrix per class of a softmax.
    Blocks,
    /// The whole Hessian.
    Joint,
}

impl Form {
    /// Whether it sees every direction of little curvature among the columns.
    pub fn is_dense(self) -> bool {
        self >= Self::Blocks
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Rung {
    pub form: Form,
    pub on_sample: bool,
    pub cost: f64,
    /// Entries of the matrices that it keeps.
    pub entries: f64,
}

impl Rung {
    /// `None` where the form does not apply or does not fit.
    fn new(context: &Context<'_>, objective: &Objective, form: Form, on_sample: bool) -> Option<Self> {
        let (rows, rates) = match on_sample {
            true => context
                .survey
                .sample
                .as_ref()
                .map(|sample| (sample.passes.rows() as f64, sample.passes.rates()))?,
            false => (context.survey.rows, context.passes.rates()),
        };
        Self::at(objective, form, on_sample, rows, rates)
    }

    fn at(objective: &Objective, form: Form, on_sample: bool, rows: f64, rates: Rates) -> Option<Self> {
        let (side, outputs) = (objective.columns as f64 + 1.0, objective.outputs() as f64);
        if form == Form::ClassRows {
            let kept = class_rows(objective) as f64;
            let cost = outputs * (rows * (2.0 * side + 4.0 * LOSS) + kept * kept * (2.0 * side + ASSEMBLY));
            // The kept rows must hold much of a class's curvature, and be cheaper than its block.
            let suits = rates.density.is_none()
                && rows <= 4.0 * kept * outputs
                && side >= 1.5 * kept
                && outputs >= 8.0;
            return (suits && objective.is_smooth() && rows * side <= MOST_COPIED).then_some(Self {
                form,
                on_sample,
                cost,
                entries: outputs * kept * kept,
            });
        }
        let (scatters, blocks, order, most) = match form {
            Form::Joint => ((outputs * (outputs - 1.0) / 2.0).max(1.0), 1.0, outputs * side, MOST_ENTRIES),
            _ if outputs > 1.0 => (outputs, outputs, side, 2.0 * MOST_ENTRIES),
            _ => return None,
        };
        let product =
            rates.squaring(side * side) * if objective.columns >= rates.rough_columns { ROUGH } else { 1.0 };
        let entries = blocks * order * order;
        let cost = scatters * (rows * (product + rates.reading(side)) + OVERHEAD)
            + rows * outputs * LOSS * rates.operation
            + entries * (order + ASSEMBLY);
        (entries <= most).then_some(Self { form, on_sample, cost, entries })
    }

    pub fn is_exact(&self) -> bool {
        self.form == Form::Joint && !self.on_sample
    }
}

/// The Hessians that a model can use, by rising cost, and the one that it is on.
pub(super) struct Ladder {
    rungs: Vec<Rung>,
    level: usize,
}

impl Ladder {
    /// For one of a batch of `models`.
    pub fn new(context: &Context<'_>, objective: &Objective, models: usize) -> Self {
        use Form::*;
        let mut rungs = vec![Rung { form: Diagonal, on_sample: false, cost: 0.0, entries: 0.0 }];
        for (form, on_sample) in
            [(ClassRows, false), (Blocks, true), (Joint, true), (Blocks, false), (Joint, false)]
        {
            let Some(mut next) = Rung::new(context, objective, form, on_sample) else { continue };
            let has = |form: Form| rungs.iter().any(|rung| rung.form == form);
            // An L1 model ends on a joint Hessian, so it keeps the sample's.
            if form == Blocks && !objective.is_smooth() && has(Joint) {
                continue;
            }
            // Blocks add little to class rows unless the columns are nearly dependent, so they are a last resort.
            next.cost *= if has(ClassRows) { 10.0 } else { 1.0 };
            rungs.retain(|rung| rung.cost < next.cost);
            rungs.push(next);
        }
        // The passes that each form saves at the start, where every row has the same curvature.
        let is_easy = objective.is_smooth()
            && !objective.unpenalised
            && (context.survey.uncorrelated
                || (objective.columns >= 256 && stiffness(objective, &context.survey) <= 500.0));
        let saved = |rung: &Rung| match rung.form {
            Diagonal | ClassRows => 0.0,
            _ if is_easy => 3.0,
            Blocks => 15.0,
            Joint => 25.0,
        };
        let pass = pass(objective, context.survey.rows, context.passes.rates(), models);
        let mut level = usize::from(rungs.get(1).is_some_and(|rung| rung.cost <= saved(rung) * pass));
        let is_cheap =
            |rung: &Rung, first: &Rung| rung.on_sample == first.on_sample && rung.cost <= 2.0 * pass;
        while level > 0 && rungs.get(level + 1).is_some_and(|rung| is_cheap(rung, &rungs[level])) {
            level += 1;
        }
        Self { rungs, level }
    }

    pub fn rung(&self) -> Rung {
        self.rungs[self.level]
    }

    pub fn next(&self) -> Option<Rung> {
        self.rungs.get(self.level + 1).copied()
    }

    pub fn top(&self) -> Rung {
        self.rungs[self.rungs.len() - 1]
    }

    /// Moves up to the first rung that is `wanted`, and returns whether there is one.
    pub fn climb(&mut self, wanted: impl Fn(&Rung) -> bool) -> bool {
        let steps = self.rungs[self.level + 1..].iter().position(wanted);
        steps.inspect(|steps| self.level += steps + 1).is_some()
    }
}

/// Whether exact Newton steps in `f64`, on the host, take no time worth saving.
pub(super) fn is_small(objective: &Objective, context: &Context<'_>) -> bool {
    let rates = Rates { density: context.passes.rates().density, ..Rates::HOST };
    Rung::at(objective, Form::Joint, false, context.survey.rows, rates)
        .is_some_and(|rung| rung.cost <= UNNOTICED)
}

/// One model's share of a gradient pass that serves `models` models, with its step.
pub(super) fn pass(objective: &Objective, rows: f64, rates: Rates, models: usize) -> f64 {
    let (side, outputs) = (objective.columns as f64 + 1.0, objective.outputs() as f64);
    let own = rows * outputs * (rates.multiplying(4.0 * side) + LOSS * rates.operation);
    let shared = rates.reading(rows * side) + rates.round_trip;
    own + shared / models as f64 + STEP * outputs * side + OVERHEAD
}

/// About the trace of the loss's Hessian over the ridge. If it is small, the ridge rules all but a few directions.
fn stiffness(objective: &Objective, survey: &Survey<'_>) -> f64 {
    let per_row = if objective.loss == Loss::SquaredHinge { 2.0 } else { 0.25 };
    let columns = survey.spread.iter().zip(&objective.ridge[1..=objective.columns]);
    let columns = columns.filter(|(spread, _)| spread.is_finite());
    objective.weight * per_row * columns.map(|(spread, ridge)| spread * spread / ridge).sum::<f64>()
}

/// Whether a model gains more from the optimum of the C before it than from sharing its passes and its first Hessian.
///
/// With many outputs a pass is bound by its arithmetic, which is not shared.
pub(super) fn follows_path(context: &Context<'_>, problem: &Problem) -> bool {
    context.problems.loss.width() >= 8
        && !Ladder::new(context, &context.objective(problem), 1).rung().form.is_dense()
}

/// The columns with huge cells that get an exact Hessian beside a cheap one: all, unless that would not be cheap.
///
/// L-BFGS copes with one such row in fewer `iterations` than this waits for, and with cheaper ones.
pub(super) fn outlier_columns(survey: &Survey<'_>, objective: &Objective, iterations: usize) -> Vec<usize> {
    let huge = survey.moments(objective.target.weighting).map_or(&[][..], |moments| &moments.huge);
    let huge = &huge[..huge.partition_point(|&j| j < objective.columns)];
    let fits = huge.len() <= 256 && huge.len() * objective.outputs() <= 1024 && objective.outputs() <= 64;
    if fits && objective.is_smooth() && iterations >= 100 { huge.to_vec() } else { Vec::new() }
}

/// Rows to fetch from near the margin at first, at this value of the objective.
///
/// About one per column lies on a hard margin. A row on the wrong side adds its weight to the objective, and has
/// neighbours inside the margin.
pub(super) fn margin_rows(objective: &Objective, value: f64) -> usize {
    (4 * objective.columns + 100).max((3.0 * value / objective.row_weight) as usize)
}

/// Rows to fetch from the kink of a plain hinge at first: those that the sampling error of a model could move across it.
pub(super) fn kink_rows(objective: &Objective) -> usize {
    margin_rows(objective, 0.0).max((2.0 * (objective.rows() * objective.columns as f64).sqrt()) as usize)
}

/// Whether those rows can be fetched.
pub(super) fn kink_fits(objective: &Objective) -> bool {
    kink_rows(objective).min(objective.rows() as usize) * objective.columns <= MOST_AT_KINK
}

/// Whether the interior-point method would cost less than `iterations` of descent have, which cost `spent`.
pub(super) fn margin_is_cheaper(objective: &Objective, value: f64, iterations: usize, spent: f64) -> bool {
    let (rows, side) =
        (objective.rows().min(margin_rows(objective, value) as f64), objective.columns as f64 + 1.0);
    // It takes about 40 steps, and rows that were left out usually call for two more rounds.
    let (order, steps) = (rows.min(side), if rows < objective.rows() { 120.0 } else { 40.0 });
    // Descent mostly ends within this many steps. Those with an L1 term cost more.
    iterations >= if objective.is_smooth() { 16 } else { 4 }
        && rows * side <= MOST_FETCHED as f64
        && steps * (order + 100.0) * (2.0 * rows * side + order * order) <= spent
}

/// The sweeps that coordinate descent gets for a model of sparse rows, if it should be tried at all.
///
/// It needs a penalty, and the intercept where X is 0. Columns with large offsets would make all rows alike.
pub(super) fn coordinate_sweeps(context: &Context<'_>, problem: &Problem, models: usize) -> Option<usize> {
    let (Context { passes, survey, .. }, objective) = (context, context.objective(problem));
    let is_offset = |j: usize| {
        survey.origin[j] != 0.0 && survey.varied[j] > 0.5 && survey.origin[j].abs() > 30.0 * survey.spread[j]
    };
    let suits = !objective.unpenalised
        && (objective.outputs() == 1 || !objective.shares.contains(&0.0))
        && (!objective.is_constrained() || problem.units.anchor.iter().all(|&anchor| anchor == 0.0))
        && !(0..objective.columns).any(is_offset);
    let (ladder, rates) = (Ladder::new(context, &objective, models), passes.rates());
    let sweep = SWEEP * pass(&objective, survey.rows, Rates { density: rates.density, ..Rates::HOST }, 1);
    let hessian =
        ladder.rungs.iter().find(|rung| rung.form.is_dense()).map_or(f64::INFINITY, |rung| rung.cost);
    // A GPU takes passes, but the plain hinge has no method that it could run.
    let is_cheaper =
        if problem.is_hinge { hessian > sweep } else { rates.is_near() && hessian > 3.0 * sweep };
    (suits && is_cheaper && !is_small(&objective, context)).then(|| (50.0 + 20.0 * hessian / sweep) as usize)
}

/// The steps of descent that cost as much as solving `models` like this one in the span of the rows would.
pub(super) fn span_in_steps(context: &Context<'_>, objective: &Objective, models: usize) -> usize {
    let (rows, columns, outputs) = (objective.rows(), objective.columns as f64, objective.outputs() as f64);
    let products = 3.0 * (rows + 100.0) * rows * columns / models as f64;
    let hessians = 40.0 * (rows + 200.0) * rows * rows * outputs;
    let pass = pass(objective, context.survey.rows, context.passes.rates(), models);
    ((products + hessians)
        / (pass * context.passes.precision().pick(1.0, 2.0) + LATE_STEP * columns * outputs)) as usize
}

/// A rough guess at the steps that descent takes without a Hessian.
pub(super) fn expected_steps(objective: &Objective, survey: &Survey<'_>) -> usize {
    (10.0 + stiffness(objective, survey).sqrt() / 3.0).min(200.0) as usize
}
