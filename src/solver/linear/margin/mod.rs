//! A nearly hard margin, solved on the rows that lie near it.
//!
//! Under a weak penalty the hinge is close to a wall, and Newton steps meet one row at a time. But only the few rows at
//! the wall decide the optimum. They are fetched and solved by [`interior`], and rows that the result puts inside the
//! margin are added until none is left out.

pub(super) mod hinge;
mod interior;
mod saddle;

use std::collections::BTreeMap;

use rayon::prelude::*;

use self::interior::{Found, Program};
use self::saddle::Side;
use super::context::{Context, Method, Solution};
use super::cost::{MOST_FETCHED, margin_rows};
use super::descent;
use super::objective::Objective;
use super::problem::{Problem, Start};
use super::stop::Ending;
use crate::backend::NearRow;
use crate::error::Result;
use crate::real::expect_room;
use crate::watch::Watch;

/// Of a matrix that is factored as a second try.
const LARGEST_ORDER: usize = 4096;
/// With fewer iterations allowed, the interior-point method could exceed them.
const FEWEST_ITERATIONS: usize = 100;

/// Solves the models by descent, and near the margin where that is slow or fails.
pub(super) fn solve(context: &Context<'_>, models: &[Problem]) -> Result<Vec<Solution>> {
    let hands_over = models.iter().all(|model| model.most_iterations >= FEWEST_ITERATIONS);
    let mut solutions = descent::solve(context, models, hands_over)?;
    let unfinished = models.iter().zip(&mut solutions).filter(|(model, found)| {
        hands_over && !found.ending.is_optimum() && found.iterations < model.most_iterations
    });
    let mut hard: Vec<_> = unfinished.filter(|(model, _)| context.objective(model).has_margin()).collect();
    let fetched =
        hard.iter().map(|(model, found)| 2 * margin_rows(&context.objective(model), found.objective));
    let at_once =
        MOST_FETCHED / (context.passes.columns() * context.passes.rows().min(fetched.max().unwrap_or(1)));
    for some in hard.chunks_mut(at_once.max(1)) {
        some.par_iter_mut().try_for_each(|(model, solution)| near_margin(context, model, solution))?;
    }
    // What is left has too many rows inside the margin for it to be hard, or meets rounding. Descent goes on.
    hard.retain(|(_, solution)| !solution.ending.is_optimum());
    let resume = |(model, solution): &(&Problem, &mut Solution)| Problem {
        start: solution.as_start(),
        most_iterations: model.most_iterations.saturating_sub(solution.iterations),
        ..(*model).clone()
    };
    let found = descent::solve(context, &Vec::from_iter(hard.iter().map(resume)), false)?;
    for ((_, solution), found) in hard.into_iter().zip(found) {
        *solution = Solution { iterations: solution.iterations + found.iterations, ..found };
    }
    Ok(solutions)
}

/// The shorter side is cheaper. But columns of very unequal scale drown each other in the products of rows, and rows
/// in those of columns, so the other side may succeed where it fails.
fn by_either_side(
    program: &Program<'_>,
    (rows, columns): (usize, usize),
    tolerance: f64,
    watch: &Watch,
) -> Option<Found> {
    let mut sides = [Side::Rows, Side::Columns, Side::CollinearColumns];
    sides[..2].rotate_left(usize::from(rows > columns));
    let mut best: Option<Found> = None;
    for (tries, side) in sides.into_iter().enumerate() {
        let is_good = best.as_ref().is_some_and(|best| best.excess.share <= 0.1 * tolerance);
        if !is_good && (tries == 0 || if side == Side::Rows { rows } else { columns } <= LARGEST_ORDER) {
            best = best
                .into_iter()
                .chain(program.solve(side, watch))
                .min_by(|a, b| a.excess.share.total_cmp(&b.excess.share));
        }
    }
    best
}

/// Replaces `solution` by the optimum, unless that needs too many rows or meets rounding.
pub(super) fn near_margin(context: &Context<'_>, problem: &Problem, solution: &mut Solution) -> Result<()> {
    let (passes, origin) = (context.passes.in_double(), &context.survey.origin);
    let objective: &Objective = &context.objective(problem);
    let start = Start { map: solution.map.clone(), intercept: solution.intercept.clone() };
    let (mut theta, mut count) =
        (objective.parameters(&start, origin), margin_rows(objective, solution.objective));
    let (mut set, mut steps, mut solved) = (BTreeMap::<usize, NearRow>::new(), 0, None);
    while count.max(set.len()).min(passes.rows()) * passes.columns() <= MOST_FETCHED {
        let near = passes.nearest(context.batch(&[(objective, &theta)]), count)?.rows;
        let crowded = near.len() == count && near.iter().all(|row| row.margin < 1.0);
        let complete = near.iter().all(|row| row.margin >= 1.0 || set.contains_key(&row.position));
        if let Some((value, excess)) = solved.filter(|_| complete && !crowded) {
            let ending = Ending::at_last(excess, problem.tolerance);
            if ending.is_optimum() || value < solution.objective {
                let ((map, intercept), iterations) =
                    (objective.model(&theta, origin), solution.iterations + steps);
                *solution =
                    Solution { map, intercept, objective: value, iterations, ending, method: Method::Margin };
            }
            break;
        }
        count *= if crowded { 2 } else { 1 };
        // A model that is all but optimal has the right rows inside its margin, however many they are.
        if crowded && complete {
            continue;
        }
        let wanted = near.partition_point(|row| row.margin < 1.1).max(margin_rows(objective, 0.0));
        set.extend(near.into_iter().take(wanted).map(|row| (row.position, row)));
        // The rows twice, and a square of either side twice.
        let order = set.len().max(objective.columns).min(LARGEST_ORDER);
        expect_room(16.0 * (set.len() * objective.columns + order * order) as f64)?;
        let program = Program::new(objective, &Vec::from_iter(set.values()), &context.survey, false);
        let shape = (set.len(), objective.columns);
        let Some(found) = by_either_side(&program, shape, problem.tolerance, passes.watch()) else { break };
        (theta, solved, steps) = (found.theta, Some((found.value, found.excess)), steps + found.steps);
    }
    passes.watch().outcome()
}
