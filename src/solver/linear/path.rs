//! The way to a nearly hard margin, through stronger penalties.
//!
//! Under a weak penalty the hinge is close to a wall, and steps from far away meet one row at a time. Between two
//! penalties a factor of ten apart few rows change sides, so each solution is a few Newton steps from the last.

use super::batch::in_waves;
use super::objective::Objective;
use super::survey::Survey;
use super::*;
use crate::backend::Passes;
use crate::error::Result;

/// A hinge model that needs more iterations than this follows the path instead.
const PATIENCE: usize = 120;
/// Wider models are slow for other reasons, and Newton steps are dear.
const MOST_COLUMNS: usize = 1024;

/// Solves the models, directly where that is quick.
pub(super) fn solve(
    passes: &Passes<'_>,
    survey: &Survey<'_>,
    problems: &Problems,
    models: Vec<&Problem>,
) -> Result<Vec<Solution>> {
    if problems.loss != Loss::SquaredHinge || passes.columns() > MOST_COLUMNS {
        return in_waves(passes, survey, problems, models);
    }
    let run = |models: &[Problem]| in_waves(passes, survey, problems, models.iter().collect());
    let brief = |problem: &Problem| Problem {
        most_iterations: problem.most_iterations.min(PATIENCE),
        ..problem.clone()
    };
    let mut solutions = run(&models.iter().map(|problem| brief(problem)).collect::<Vec<_>>())?;
    let hard = (0..models.len())
        .filter(|&i| solutions[i].stop != Stop::Optimum && models[i].most_iterations > PATIENCE);
    let hard: Vec<(usize, i32)> =
        hard.map(|i| (i, decades(&Objective::new(models[i], problems, survey), &survey.spread))).collect();
    for stage in (0..=hard.iter().map(|(_, first)| *first).max().unwrap_or(-1)).rev() {
        let now = || hard.iter().filter(|(_, first)| *first >= stage);
        let stronger = |&(i, first): &(usize, i32)| {
            let (problem, factor) =
                (if stage > 0 { brief(models[i]) } else { models[i].clone() }, 10f64.powi(stage));
            let start =
                (stage < first).then(|| Arc::new((solutions[i].map.clone(), solutions[i].intercept.clone())));
            Problem { l1: problem.l1 * factor, l2: problem.l2 * factor, start, ..problem }
        };
        let found = run(&now().map(stronger).collect::<Vec<_>>())?;
        for (&(i, _), found) in now().zip(found) {
            solutions[i] = Solution { iterations: solutions[i].iterations + found.iterations, ..found };
        }
    }
    Ok(solutions)
}

/// By how many powers of ten the penalty must grow to rival the loss on every column.
fn decades(objective: &Objective, spread: &[f64]) -> i32 {
    let slack = |(j, spread): (usize, &f64)| {
        let lasso = objective.lasso.get(j + 1).copied().unwrap_or(0.0);
        objective.weight / (objective.ridge[j + 1] / (spread * spread) + lasso / spread)
    };
    let slacks = spread[..objective.columns].iter().enumerate().map(slack).filter(|slack| slack.is_finite());
    (slacks.fold(1.0, f64::max).log10() as i32).min(20)
}
