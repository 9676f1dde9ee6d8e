//! Exact Newton steps in `f64`, which take a small problem from the promise to rounding level.

use super::metric::Metric;
use super::model::Descent;
use crate::error::Result;
use crate::solver::linear::context::Context;
use crate::solver::linear::cost::Form;
use crate::solver::linear::hessian::blocks;
use crate::solver::linear::hessian::factor::Grade;
use crate::solver::linear::history::{History, Rescale};
use crate::solver::linear::stop::{Clues, Ending, Ruling};

const MOST_HESSIANS: usize = 4;
/// A decrement below this share of the objective changes no printed digit.
const FINISHED: f64 = 1e-22;

/// Moves a model that has reached its optimum downhill only, and returns its new ending if it has one.
pub(super) fn polish(context: &Context<'_>, model: &mut Descent<'_>) -> Result<Option<Ending>> {
    let is_single = model.grade == Grade::Single;
    let (Descent { objective, point, referee, iterations, problem, .. }, passes) =
        (model, context.passes.in_double());
    if is_single {
        *point = context.evaluate(&passes, objective, std::mem::take(&mut point.theta))?;
    }
    let mut decrement = f64::INFINITY;
    'hessians: for _ in 0..MOST_HESSIANS {
        let pairs = blocks::pairs(Form::Joint, objective.outputs());
        let scatters = passes.curvature(context.batch(&[(objective, &point.theta)]), pairs)?;
        let blocks = blocks::dense(objective, &context.survey, Form::Joint, false, &scatters);
        let Some(mut metric) = Metric::new(blocks, objective, Grade::Double) else { break };
        metric.tune(0.0, referee.goal(point.value));
        for _ in 0..2 {
            let step = metric.step(objective, point, &History::default(), Rescale::Never);
            let before = std::mem::replace(&mut decrement, step.decrement);
            if !step.is_finite()
                || decrement <= FINISHED * point.value
                || decrement >= before
                || *iterations >= problem.most_iterations
            {
                break 'hessians;
            }
            let mut theta = step.from(point, 1.0);
            objective.reconcile(&mut theta);
            let new = context.evaluate(&passes, objective, theta)?;
            if new.value.is_nan() || new.value > point.value * (1.0 + 1e-13) {
                break 'hessians;
            }
            (*point, *iterations) = (new, *iterations + 1);
            // Convergence is quadratic, so the next decrement would be smaller by as much again.
            if decrement * decrement <= FINISHED * point.value * before && before.is_finite() {
                break 'hessians;
            }
        }
    }
    let clues = Clues {
        decrement,
        recent_fall: 0.0,
        may_see_more: false,
        is_dense: true,
        flattest: 0.0,
        iterations: *iterations,
    };
    Ok(match referee.rule(objective, point, 0.0, clues) {
        Ruling::Over(ending) if ending.excess().proved => Some(ending),
        _ => None,
    })
}
