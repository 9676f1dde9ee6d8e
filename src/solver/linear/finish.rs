//! Exact Newton steps in `f64` until convergence is seen to be quadratic.
//!
//! That takes a small problem to rounding level, and is the proof of an optimum where a small decrement is none. Along
//! the tail of the logistic loss each Newton step only gains a factor of e. The tail is either an outlier's, which ends
//! when its curvature has gone, or, without a penalty, that of separable rows, which never ends.

use super::curvature;
use super::factor::Grade;
use super::history::History;
use super::ladder::Form;
use super::line::{Line, Verdict};
use super::metric::{Metric, Rescale};
use super::objective::{Objective, Point, batch};
use super::survey::Survey;
use super::*;
use crate::backend::Passes;
use crate::error::Result;

const MOST_STEPS: usize = 300;

/// Moves `point` on, and returns the number of steps and why they ended.
pub(super) fn finish(
    passes: &Passes<'_>,
    survey: &Survey<'_>,
    weightings: &[Weighting],
    objective: &Objective,
    point: &mut Point,
) -> Result<(usize, Stop)> {
    let (promise, passes) = (passes.precision().pick(1e-6, 1e-8), passes.in_double());
    let request = |theta: &[f64]| batch(&[(objective, theta)], &survey.origin, weightings);
    let evaluate = |theta: Vec<f64>| -> Result<Point> {
        Ok(objective.point(theta.clone(), &passes.gradient(request(&theta))?, 0))
    };
    *point = evaluate(std::mem::take(&mut point.theta))?;
    let (mut dominance, mut tail) = (f64::INFINITY, 0);
    for steps in 1..=MOST_STEPS {
        let scatters =
            passes.curvature(request(&point.theta), curvature::pairs(Form::Joint, objective.outputs()))?;
        let blocks = curvature::dense(objective, survey, Form::Joint, &scatters);
        drop(scatters);
        let Some(mut metric) = Metric::new(blocks, objective, &survey.spread, Grade::Double) else {
            return Ok((steps, Stop::NoProgress));
        };
        metric.tune(0.0, promise * point.value);
        let newton = |point: &Point| metric.step(objective, point, &History::default(), Rescale::Never);
        let step = newton(point);
        // A step that goes uphill or did not settle has failed, and its decrement says nothing.
        if !step.is_descent() || !step.settled || step.decrement < -1e-3 * promise * point.value {
            return Ok((steps, Stop::NoProgress));
        }
        let settled = metric.dominance <= 1e3 || (steps > 1 && metric.dominance > 0.8 * dominance);
        dominance = metric.dominance;
        let negligible = step.decrement <= (1e-17 * point.value).min(1e-9 * objective.row_weight);
        let mut line = Line::new(step);
        let (new, length) = loop {
            let (length, new) = (line.length, evaluate(line.trial(point))?);
            let verdict = line.judge(objective, point, &new, 1e-12);
            // An outlier's tail goes on below the rounding of the other rows, and its kink can be too near to find.
            let harmless = (0.0..=1e-14 * point.value).contains(&line.change) && (!settled || length < 1e-6);
            if verdict == Verdict::Accept || harmless {
                break (new, length);
            }
            if negligible || verdict == Verdict::Fail {
                let near = 4.0 * line.step.decrement <= promise * point.value;
                return Ok((steps, if near { Stop::Optimum } else { Stop::NoProgress }));
            }
        };
        let step = line.step;
        *point = new;
        let next = newton(point);
        let contraction = next.decrement / step.decrement;
        let small = step.decrement <= (promise * point.value).min(1e-4 * objective.row_weight);
        if settled && (negligible || (length == 1.0 && small && contraction <= 1e-3)) {
            if next.is_descent() && contraction <= 1e-3 {
                let last = evaluate(next.from(point, 1.0))?;
                if last.value <= point.value * (1.0 + 1e-12) {
                    *point = last;
                }
            }
            return Ok((steps, Stop::Optimum));
        }
        tail = if settled && length == 1.0 && contraction > 0.02 { tail + 1 } else { 0 };
        if tail >= 3 && objective.unpenalised && step.decrement <= 1e-7 * objective.row_weight {
            return Ok((steps, Stop::Separable));
        }
        if tail >= 3 && !objective.unpenalised && step.decrement <= 1e-6 * promise * point.value {
            return Ok((steps, Stop::Optimum));
        }
    }
    Ok((MOST_STEPS, Stop::IterationLimit))
}
