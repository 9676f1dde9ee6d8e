//! A nearly hard margin, solved on the rows that lie near it.
//!
//! Under a weak penalty the hinge is close to a wall, and Newton steps meet one row at a time. But only the few rows at
//! the wall decide the optimum. They are fetched and solved by [`interior`], and rows that the result puts inside the
//! margin are added until none is left out.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::batch::in_waves;
use super::interior::{Found, Program};
use super::ladder::{ladder, pass_cost};
use super::objective::{Objective, batch};
use super::saddle::Side;
use super::survey::Survey;
use super::*;
use crate::backend::{NearRow, Passes};
use crate::error::Result;

/// The most values in the rows that one model, or all those in flight, may fetch.
const MOST_VALUES: usize = 1 << 24;
/// Of a matrix that is factored as a second try.
const LARGEST_ORDER: usize = 4096;
/// Iterations that descent gets first, at least: with an L2 term, and with an L1 term, whose steps cost more.
const PATIENCE: [usize; 2] = [16, 4];
/// The most that a proof of an optimum may cost, in iterations.
const PROOF: usize = 400;

pub(super) fn is_possible(objective: &Objective) -> bool {
    objective.loss == Loss::SquaredHinge
        && objective.is_constrained()
        && objective.is_smooth() == (objective.ridge[1] > 0.0)
}

/// Rows to fetch at first, at this value of the objective.
///
/// About one per column lies on a hard margin. A row on the wrong side adds its weight to the objective, and has
/// neighbours inside the margin.
fn first_count(objective: &Objective, value: f64) -> usize {
    (4 * objective.columns + 100).max((3.0 * value / objective.row_weight) as usize)
}

/// Whether [`near_margin`] would cost less than `iterations` of descent have, which cost `spent`.
pub(super) fn is_cheaper(objective: &Objective, value: f64, iterations: usize, spent: f64) -> bool {
    let (rows, side) =
        (objective.rows().min(first_count(objective, value) as f64), objective.columns as f64 + 1.0);
    // Rows that were left out usually call for two more rounds.
    let (order, rounds) = (rows.min(side), if rows < objective.rows() { 3.0 } else { 1.0 });
    is_possible(objective)
        && iterations >= PATIENCE[usize::from(!objective.is_smooth())]
        && rows * side <= MOST_VALUES as f64
        && 40.0 * rounds * (order + 100.0) * (2.0 * rows * side + order * order) <= spent
}

/// Solves the models, by descent where that is quick.
pub(super) fn solve(
    passes: &Passes<'_>,
    survey: &Survey<'_>,
    problems: &Problems,
    models: Vec<&Problem>,
) -> Result<Vec<Solution>> {
    let mut solutions = in_waves(passes, survey, problems, &models, true)?;
    if problems.loss != Loss::SquaredHinge {
        return Ok(solutions);
    }
    let objective = |i: usize| Objective::new(models[i], problems, survey);
    let is_doubtful = |objective: &Objective,
                       Solution { map, intercept, objective: value, .. }: &Solution| {
        let (rungs, level) = ladder(objective, survey, models.len());
        let iteration = pass_cost(objective, survey.rows, models.len()) + rungs[level].cost / 2.0;
        objective.has_hard_margin(&objective.parameters(map, intercept, &survey.origin), *value)
            && is_cheaper(objective, *value, PROOF, PROOF as f64 * iteration)
    };
    let is_hard = |i: usize, solution: &Solution| match objective(i) {
        objective if solution.stop == Stop::Optimum => is_doubtful(&objective, solution),
        objective => is_possible(&objective) && solution.iterations < models[i].most_iterations,
    };
    let mut hard: Vec<_> = solutions.iter_mut().enumerate().filter(|(i, found)| is_hard(*i, found)).collect();
    let fetched = hard.iter().map(|(i, found)| 2 * first_count(&objective(*i), found.objective)).max();
    let at_once = MOST_VALUES / (passes.columns() * passes.rows().min(fetched.unwrap_or(1)));
    for some in hard.chunks_mut(at_once.max(1)) {
        some.par_iter_mut()
            .try_for_each(|(i, solution)| near_margin(passes, survey, problems, &objective(*i), solution))?;
    }
    // What is left has too many rows inside the margin for it to be hard, or meets rounding. Descent goes on.
    hard.retain(|(_, solution)| solution.stop != Stop::Optimum);
    let resume = |(i, solution): &(usize, &mut Solution)| Problem {
        start: Some(Arc::new((solution.map.clone(), solution.intercept.clone()))),
        most_iterations: models[*i].most_iterations.saturating_sub(solution.iterations),
        ..models[*i].clone()
    };
    let resumed: Vec<Problem> = hard.iter().map(resume).collect();
    let found = in_waves(passes, survey, problems, &Vec::from_iter(&resumed), false)?;
    for ((i, solution), found) in hard.into_iter().zip(found) {
        let iterations = solution.iterations + found.iterations;
        // Descent cannot vouch for a hard margin that the interior-point method failed to prove.
        let unproved = solution.stop == Stop::NoProgress && is_doubtful(&objective(i), &found);
        if !unproved || found.objective < solution.objective {
            *solution = Solution { stop: if unproved { Stop::NoProgress } else { found.stop }, ..found };
        }
        solution.iterations = iterations;
    }
    Ok(solutions)
}

/// The shorter side is cheaper. But columns of very unequal scale drown each other in the products of rows, and rows
/// in those of columns, so the other side may succeed where it fails.
fn by_either_side(program: &Program<'_>, (rows, columns): (usize, usize), promise: f64) -> Option<Found> {
    let (shorter, longer) =
        if rows <= columns { (Side::Rows, Side::Columns) } else { (Side::Columns, Side::Rows) };
    let found = program.solve(shorter);
    if rows.max(columns) > LARGEST_ORDER || found.as_ref().is_some_and(|found| found.gap <= 0.1 * promise) {
        return found;
    }
    found.into_iter().chain(program.solve(longer)).min_by(|a, b| a.gap.total_cmp(&b.gap))
}

/// Replaces `solution` by the optimum, unless that needs too many rows.
pub(super) fn near_margin(
    passes: &Passes<'_>,
    survey: &Survey<'_>,
    problems: &Problems,
    objective: &Objective,
    solution: &mut Solution,
) -> Result<()> {
    let (promise, passes) = (passes.precision().pick(1e-6, 1e-8), passes.in_double());
    let origin = &survey.origin;
    let mut theta = objective.parameters(&solution.map, &solution.intercept, origin);
    let mut count = first_count(objective, solution.objective);
    let (mut set, mut steps, mut solved) = (BTreeMap::<usize, NearRow>::new(), 0, None);
    while count.max(set.len()).min(passes.rows()) * passes.columns() <= MOST_VALUES {
        let near = passes.nearest(batch(&[(objective, &theta)], origin, &problems.weightings), count)?.rows;
        let crowded = near.len() == count && near.iter().all(|row| row.margin < 1.0);
        let complete = near.iter().all(|row| row.margin >= 1.0 || set.contains_key(&row.position));
        if let Some((value, gap)) = solved.filter(|_| complete && !crowded) {
            if gap <= promise || value < solution.objective {
                (solution.map, solution.intercept) = objective.model(&theta, origin);
                solution.objective = value;
            }
            solution.iterations += steps;
            solution.near_margin = true;
            solution.stop = if gap <= promise { Stop::Optimum } else { Stop::NoProgress };
            break;
        }
        count *= if crowded { 2 } else { 1 };
        // A model that is all but optimal has the right rows inside its margin, however many they are.
        if crowded && if solved.is_some() { complete } else { solution.stop == Stop::Optimum } {
            continue;
        }
        let wanted = near.partition_point(|row| row.margin < 1.1).max(first_count(objective, 0.0));
        set.extend(near.into_iter().take(wanted).map(|row| (row.position, row)));
        let program = Program::new(objective, &Vec::from_iter(set.values()), survey);
        let Some(found) = by_either_side(&program, (set.len(), objective.columns), promise) else {
            solution.stop = Stop::NoProgress;
            break;
        };
        (theta, solved, steps) = (found.theta, Some((found.value, found.gap)), steps + found.steps);
    }
    Ok(())
}
