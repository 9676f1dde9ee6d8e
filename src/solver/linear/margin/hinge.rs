//! The plain hinge, max(0, 1 − margin), which has no curvature for descent to use.
//!
//! Only rows near a margin of 1 meet its kink. The others are merged into their means by class and side, which by
//! convexity gives a small problem whose optimum is a lower bound. A line search towards that
//! optimum gives the next point, and the two meet once no merged row changes its side.

use super::by_either_side;
use super::interior::Program;
use crate::error::{Error, Result};
use crate::real::expect_room;
use crate::solver::linear::context::{Context, Method, Solution};
use crate::solver::linear::cost::{MOST_AT_KINK, kink_rows};
use crate::solver::linear::problem::{Problem, Start};
use crate::solver::linear::stop::{Ending, Excess};
use crate::vector::{add_scaled, difference};

/// Halvings of one step, and the rounds after which each takes more rows whatever its step was.
const MOST_HALVINGS: i32 = 12;
const PATIENCE: usize = 6;

/// Replaces `solution`, which is about the optimum of the squared hinge, by that of the hinge.
pub(in crate::solver::linear) fn solve(
    context: &Context<'_>,
    problem: &Problem,
    solution: &mut Solution,
) -> Result<()> {
    let (passes, origin, objective) =
        (context.passes.in_double(), &context.survey.origin, &context.objective(problem));
    let look = |theta: &[f64], count| passes.near_kink(context.batch(&[(objective, theta)]), count);
    let value_at = |theta: &[f64]| look(theta, 0).map(|found| found.hinge + objective.penalty(theta));
    let start = Start { map: solution.map.clone(), intercept: solution.intercept.clone() };
    let mut theta = objective.parameters(&start, origin);
    let (mut value, mut count, most) =
        (value_at(&theta)?, kink_rows(objective), MOST_AT_KINK / passes.columns());
    let (mut bound, mut proved, mut ending) = (0.0, true, Ending::interrupted(Excess::UNKNOWN));
    for round in 0.. {
        if solution.iterations >= problem.most_iterations {
            break;
        }
        let near = look(&theta, count.min(most))?;
        let (is_whole, rows) = (near.rows.len() < count.min(most), near.with_means(origin));
        let order = rows.len().min(objective.columns);
        expect_room(16.0 * (rows.len() * objective.columns + order * order) as f64)?;
        let program = Program::new(objective, &Vec::from_iter(&rows), &context.survey, true);
        let (mut length, shape) = (0.0, (rows.len(), objective.columns));
        if let Some(found) = by_either_side(&program, shape, problem.tolerance, passes.watch()) {
            solution.iterations += found.steps;
            if found.value * (1.0 - found.excess.share) > bound {
                (bound, proved) = (found.value * (1.0 - found.excess.share), found.excess.proved);
            }
            let (from, step) = (theta.clone(), difference(&found.theta, &theta));
            for share in (0..=MOST_HALVINGS).map(|halvings| 0.5_f64.powi(halvings)) {
                let mut trial = found.theta.clone();
                if share < 1.0 {
                    trial.clone_from(&from);
                    add_scaled(&mut trial, share, &step);
                    objective.reconcile(&mut trial);
                }
                match value_at(&trial)? {
                    lower if lower < value => (theta, value, length) = (trial, lower, share),
                    _ if length > 0.0 => break,
                    _ => {}
                }
                if Ending::at_last(Excess::new(value - bound, value, proved), problem.tolerance).is_optimum()
                {
                    break;
                }
            }
        }
        passes.watch().outcome()?;
        let excess = Excess::new(value - bound, value, proved);
        ending = Ending::at_last(excess, problem.tolerance);
        if ending.is_optimum() || is_whole {
            break;
        }
        ending = Ending::interrupted(excess);
        if length < 0.25 || round >= PATIENCE {
            if count >= most && (length == 0.0 || round >= 4 * PATIENCE) {
                let why =
                    format!("more than {most} rows lie at the margin; the squared hinge has no such limit");
                return Err(Error::parameter("loss", "hinge", why));
            }
            count = count.saturating_mul(2);
        }
    }
    (solution.map, solution.intercept) = objective.model(&theta, origin);
    (solution.objective, solution.ending, solution.method) = (value, ending, Method::Margin);
    Ok(())
}
