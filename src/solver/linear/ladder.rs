//! The Hessians that a model can use, from the cheapest to the exact one, and what each costs.
//!
//! Costs count floating-point operations at the rate of a matrix product, and come from shapes alone, so the same
//! input takes the same path on every run.

use super::objective::Objective;
use super::survey::Survey;
use crate::backend::Loss;
use crate::backend::cpu::ROUGH_COLUMNS;

/// The most entries in one model's Hessian: 4,096 parameters coupled to each other.
const MOST_ENTRIES: f64 = 4100.0 * 4100.0;
/// Operations in the time that one value takes to come from memory.
const READ: f64 = 28.0;
/// Operations in the time of one loss with its derivative.
const LOSS: f64 = 60.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Form {
    /// Column variances, with a low-rank sketch of the covariance.
    Diagonal,
    /// One matrix per class of a softmax.
    Blocks,
    /// The whole Hessian.
    Joint,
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
    pub fn is_exact(&self) -> bool {
        self.form == Form::Joint && !self.on_sample
    }
}

/// One model's share of a gradient pass that serves `models` models.
pub(super) fn pass_cost(objective: &Objective, rows: f64, models: usize) -> f64 {
    let (columns, outputs) = (objective.columns as f64 + 1.0, objective.outputs() as f64);
    let arithmetic = rows * outputs * (4.0 * columns + LOSS);
    arithmetic + (rows * columns * READ + 5e5) / models as f64 + 400.0 * outputs * columns + 1e5
}

/// About the trace of the loss's Hessian over the ridge. If it is small, the ridge rules all but a few directions.
pub(super) fn stiffness(objective: &Objective, survey: &Survey<'_>) -> f64 {
    let per_row = if objective.loss == Loss::SquaredHinge { 2.0 } else { 0.25 };
    let columns = survey
        .spread
        .iter()
        .zip(&objective.ridge[1..=objective.columns])
        .filter(|column| column.0.is_finite());
    objective.weight * per_row * columns.map(|(spread, ridge)| spread * spread / ridge).sum::<f64>()
}

/// The rungs by rising cost, and the one to start on.
pub(super) fn ladder(objective: &Objective, survey: &Survey<'_>, models: usize) -> (Vec<Rung>, usize) {
    let (side, outputs) = (objective.columns as f64 + 1.0, objective.outputs() as f64);
    let rounded = if objective.columns >= ROUGH_COLUMNS { 0.6 } else { 1.0 };
    let rung = |form: Form, on_sample: bool| {
        let rows =
            survey.sample.as_ref().filter(|_| on_sample).map_or(survey.rows, |s| s.labels.len() as f64);
        let (scatters, blocks, order) = match form {
            Form::Joint if outputs > 1.0 => (outputs * (outputs - 1.0) / 2.0, 1.0, outputs * side),
            _ => (outputs, outputs, side),
        };
        let entries = blocks * order * order;
        let cost = scatters * (rows * side * (side * rounded + READ) + 1e5)
            + rows * outputs * LOSS
            + entries * (order + 300.0);
        Rung { form, on_sample, cost, entries }
    };
    let kinds = [(Form::Blocks, true), (Form::Joint, true), (Form::Blocks, false), (Form::Joint, false)];
    let mut rungs = vec![Rung { form: Form::Diagonal, on_sample: false, cost: 0.0, entries: 0.0 }];
    for (form, on_sample) in kinds {
        let next = rung(form, on_sample);
        let exists = (!on_sample || survey.sample.is_some()) && (form == Form::Joint || outputs > 1.0);
        let fits = next.entries <= MOST_ENTRIES * if form == Form::Blocks { 2.0 } else { 1.0 };
        // An L1 model ends on a joint Hessian, so it keeps the sample's.
        let is_detour =
            form == Form::Blocks && !objective.is_smooth() && rungs.iter().any(|r| r.form == Form::Joint);
        if exists && fits && !is_detour {
            // A joint Hessian of the sample stays only if it is the cheaper way up.
            rungs.retain(|rung| rung.cost < next.cost);
            rungs.push(next);
        }
    }
    // The first rung needs tens of passes on correlated columns. A whole Hessian saves most of them, blocks fewer.
    let pass = pass_cost(objective, survey.rows, models);
    let easy = objective.is_smooth()
        && !objective.unpenalised
        && (survey.uncorrelated || (objective.columns >= 256 && stiffness(objective, survey) <= 500.0));
    let worth = |rung: &Rung| match rung.form {
        _ if easy => 3.0,
        Form::Blocks => 15.0,
        _ => 25.0,
    };
    let mut start = usize::from(rungs.get(1).is_some_and(|rung| rung.cost <= worth(rung) * pass));
    let cheap = |rung: &Rung, start: &Rung| rung.on_sample == start.on_sample && rung.cost <= 2.0 * pass;
    while start > 0 && rungs.get(start + 1).is_some_and(|rung| cheap(rung, &rungs[start])) {
        start += 1;
    }
    (rungs, start)
}
