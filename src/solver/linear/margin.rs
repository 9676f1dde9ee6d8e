//! A nearly hard margin, solved on the rows that lie near it.
//!
//! Under a weak penalty the hinge is close to a wall, and Newton steps meet one row at a time. But only the few rows at
//! the wall decide the optimum. They are fetched and solved by [`interior`], and rows that the result puts inside the
//! margin are added until none is left out.

use std::collections::BTreeMap;

use ndarray::Array2;
use rayon::prelude::*;

use super::batch::in_waves;
use super::interior::Program;
use super::ladder::{ladder, pass_cost};
use super::objective::{Objective, batch};
use super::survey::Survey;
use super::*;
use crate::backend::{NearRow, Passes};
use crate::error::Result;

/// The most values in the rows that one model, or all those in flight, may fetch.
const MOST_VALUES: usize = 1 << 24;
/// Iterations that a model gets first, at least.
const PATIENCE: f64 = 24.0;
/// The most that a proof of an optimum may cost, in iterations.
const PROOF: usize = 400;

/// Rows to fetch at first. About one per column lies on a hard margin.
fn first_count(objective: &Objective) -> usize {
    4 * objective.columns + 100
}

/// The iterations that cost as much as solving near the margin would; `None` where that is not possible.
fn patience(objective: &Objective, survey: &Survey<'_>, models: usize) -> Option<usize> {
    let (rows, side) = (survey.rows.min(first_count(objective) as f64), objective.columns as f64 + 1.0);
    let (rungs, level) = ladder(objective, survey, models);
    let proximal = if objective.is_smooth() { 0.0 } else { side.powi(3) };
    let iteration = pass_cost(objective, survey.rows, models) + rungs[level].cost / 2.0 + proximal;
    let possible = objective.loss == Loss::SquaredHinge
        && objective.is_constrained()
        && objective.is_smooth() == (objective.ridge[1] > 0.0)
        && rungs.len() > 1;
    possible.then(|| (40.0 * side * side * (2.0 * rows + side) / iteration).max(PATIENCE) as usize)
}

/// Solves the models, by descent where that is quick.
pub(super) fn solve(
    passes: &Passes<'_>,
    survey: &Survey<'_>,
    problems: &Problems,
    models: Vec<&Problem>,
) -> Result<Vec<Solution>> {
    if problems.loss != Loss::SquaredHinge {
        return in_waves(passes, survey, problems, models);
    }
    let descend = |models: &[Problem]| in_waves(passes, survey, problems, models.iter().collect());
    let brief = |&problem: &&Problem| {
        let patience = patience(&Objective::new(problem, problems, survey), survey, models.len());
        Problem {
            most_iterations: problem.most_iterations.min(patience.unwrap_or(usize::MAX)),
            ..problem.clone()
        }
    };
    let briefs: Vec<Problem> = models.iter().map(brief).collect();
    let mut solutions = descend(&briefs)?;
    let is_hard = |i: usize, solution: &Solution| {
        let patience = briefs[i].most_iterations;
        let doubtful = || {
            let objective = Objective::new(models[i], problems, survey);
            let theta = objective.parameters(&solution.map, &solution.intercept, &survey.origin);
            objective.has_hard_margin(&theta, solution.objective)
        };
        patience < models[i].most_iterations
            && (solution.stop != Stop::Optimum || (patience <= PROOF && doubtful()))
    };
    let mut hard: Vec<_> = solutions.iter_mut().enumerate().filter(|(i, found)| is_hard(*i, found)).collect();
    let at_once = (MOST_VALUES / (passes.columns() * passes.rows().min(1 << 16))).max(1);
    for some in hard.chunks_mut(at_once) {
        some.par_iter_mut().try_for_each(|(i, solution)| {
            near_margin(passes, survey, problems, &Objective::new(models[*i], problems, survey), solution)
        })?;
    }
    // What is left has too many rows inside the margin for it to be hard, or meets rounding. Descent goes on.
    hard.retain(|(_, solution)| solution.stop != Stop::Optimum);
    let resumed = hard.iter().map(|(i, solution)| Problem {
        start: Some(Arc::new((solution.map.clone(), solution.intercept.clone()))),
        most_iterations: models[*i].most_iterations.saturating_sub(solution.iterations),
        ..models[*i].clone()
    });
    let found = descend(&resumed.collect::<Vec<_>>())?;
    for ((_, solution), found) in hard.into_iter().zip(found) {
        *solution = Solution { iterations: solution.iterations + found.iterations, ..found };
    }
    Ok(solutions)
}

/// Replaces `solution` by the optimum, unless that needs too many rows.
fn near_margin(
    passes: &Passes<'_>,
    survey: &Survey<'_>,
    problems: &Problems,
    objective: &Objective,
    solution: &mut Solution,
) -> Result<()> {
    let (promise, passes) = (passes.precision().pick(1e-6, 1e-8), passes.in_double());
    let (side, origin) = (objective.columns + 1, &survey.origin);
    let mut theta = objective.parameters(&solution.map, &solution.intercept, origin);
    // A row on the wrong side adds its weight to the objective, and has neighbours inside the margin.
    let mut count = first_count(objective).max((3.0 * solution.objective / objective.row_weight) as usize);
    let (mut set, mut steps, mut solved) = (BTreeMap::<usize, NearRow>::new(), 0, None);
    while count.max(set.len()).min(passes.rows()) * passes.columns() <= MOST_VALUES {
        let near = passes.nearest(batch(&[(objective, &theta)], origin, &problems.weightings), count)?.rows;
        let crowded = near.len() == count && near.iter().all(|row| row.margin < 1.0);
        let complete = near.iter().all(|row| row.margin >= 1.0 || set.contains_key(&row.position));
        if let Some((value, gap)) = solved.filter(|_| complete && !crowded) {
            if gap <= promise || value < (1.0 - promise) * solution.objective {
                let (map, intercept) = objective.model(&theta, origin);
                let stop = if gap <= promise { Stop::Optimum } else { Stop::NoProgress };
                *solution = Solution {
                    map,
                    intercept,
                    objective: value,
                    iterations: solution.iterations + steps,
                    stop,
                };
            }
            break;
        }
        count *= if crowded { 2 } else { 1 };
        if complete && solved.is_some() {
            continue;
        }
        set.extend(near.into_iter().map(|row| (row.position, row)));
        let mut rows = Array2::zeros((set.len(), side));
        for (mut out, row) in rows.rows_mut().into_iter().zip(set.values()) {
            let centred = [1.0].into_iter().chain(row.x.iter().zip(origin).map(|(x, origin)| x - origin));
            out.iter_mut().zip(centred).for_each(|(out, value)| *out = row.sign * value);
        }
        let found = Program::new(objective, rows, set.values().map(|row| row.weight).collect()).solve();
        let Some(found) = found else { break };
        (theta, solved, steps) = (found.theta, Some((found.value, found.gap)), steps + found.steps);
    }
    Ok(())
}
