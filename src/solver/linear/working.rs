//! An L1 model of many columns, solved on the few that can be non-zero.
//!
//! Each round solves the problem on a working set of columns, and adds those that one gradient over all columns shows
//! would leave zero. The set is small enough for exact Hessians.

use ndarray::{Array2, Axis};

use super::objective::{Objective, batch};
use super::proximal::slope;
use super::survey::Survey;
use super::*;
use crate::backend::{Census, Passes};
use crate::error::{Error, Result};

const MOST_PARAMETERS: usize = 4000;
/// A set holds up to a quarter of X, or this many values.
const FEW_VALUES: usize = 1 << 21;
/// After this many rounds no column leaves the set, so the rounds end.
const PRUNING_ROUNDS: usize = 12;

/// The models whose sets hold no more than half of X together.
pub(super) fn at_once(columns: usize, outputs: usize) -> usize {
    (columns * outputs / MOST_PARAMETERS / 2).max(2)
}

/// Solves the one model of `problems`. Where the `last` round needed the rows near the margin, so will this.
fn solve_on_set(
    passes: &Passes<'_>,
    census: &Census,
    problems: &Problems,
    last: Option<&Solution>,
) -> Result<Solution> {
    let (survey, problem) = (Survey::new(passes, census, &problems.weightings)?, &problems.models[0]);
    if let Some((last, start)) = last.zip(problem.start.as_ref()) {
        let mut found =
            Solution { map: start.0.clone(), iterations: 0, stop: Stop::IterationLimit, ..last.clone() };
        margin::near_margin(
            passes,
            &survey,
            problems,
            &Objective::new(problem, problems, &survey),
            &mut found,
        )?;
        if found.stop == Stop::Optimum {
            return Ok(found);
        }
    }
    Ok(margin::solve(passes, &survey, problems, vec![problem])?.remove(0))
}

/// `None` if the set grows too large, or the backend cannot select columns.
pub(super) fn solve(
    passes: &Passes<'_>,
    survey: &Survey<'_>,
    problems: &Problems,
    problem: &Problem,
) -> Result<Option<Solution>> {
    let objective = Objective::new(problem, problems, survey);
    let (columns, outputs) = (objective.columns, objective.outputs());
    let mut theta = objective.start().0;
    let (mut set, mut best): (Vec<usize>, Option<Solution>) = Default::default();
    let mut at_margin = margin::is_possible(&objective);
    let on_all_columns = |start: &Solution| {
        let mut whole = Solution { stop: Stop::IterationLimit, ..start.clone() };
        margin::near_margin(passes, survey, problems, &objective, &mut whole)?;
        Ok::<_, Error>((whole.stop == Stop::Optimum).then_some(whole))
    };
    for round in 0.. {
        let request = batch(&[(&objective, &theta)], &survey.origin, &problems.weightings);
        // The residuals at a hard margin are below the rounding of `f32`.
        let hard = best.as_ref().is_some_and(|best| objective.has_hard_margin(&theta, best.objective));
        let gradient = if hard { passes.in_double().gradient(request) } else { passes.gradient(request) };
        let point = objective.point(theta.clone(), &gradient?, 0);
        let slopes = slope(&objective, &point.gradient);
        let pull = |j: usize| {
            slopes[j + 1..].iter().step_by(columns + 1).fold(0.0, |m: f64, g| m.max(g.abs()))
                / objective.lasso[j + 1]
        };
        let outside = (0..columns).filter(|j| set.binary_search(j).is_err());
        let mut wanted: Vec<(f64, usize)> = outside.map(|j| (pull(j), j)).collect();
        if let Some(best) = best.as_ref().filter(|_| wanted.iter().all(|(pull, _)| *pull <= 1.0)) {
            let proved = if hard && at_margin { on_all_columns(best)? } else { None };
            return Ok(proved.or_else(|| Some(best.clone())));
        }
        if round < PRUNING_ROUNDS {
            let in_use = |j: usize| theta[j + 1..].iter().step_by(objective.stride()).any(|&w| w != 0.0);
            set.retain(|&j| in_use(j) || pull(j) > 0.9);
        }
        // Columns near the threshold come too, which saves the last rounds.
        wanted.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        let count = wanted.iter().take_while(|(pull, _)| *pull > 0.9).count().clamp(1, set.len().max(100));
        set.extend(wanted.iter().take(count).map(|(_, j)| j));
        set.sort_unstable();
        let fits = set.len() * outputs <= MOST_PARAMETERS
            && set.len() <= (columns / 4).max(FEW_VALUES / passes.rows());
        let Some(narrow) = fits.then(|| passes.selected(&set)).transpose()?.flatten() else {
            return Ok(None);
        };

        let pick = |all: &[f64]| set.iter().map(|&j| all[j]).collect::<Vec<_>>();
        let start = best.as_ref().map(|Solution { map, intercept, .. }| {
            let map = Affine {
                origin: pick(&map.origin),
                coef: map.coef.select(Axis(1), &set),
                bias: map.bias.clone(),
            };
            Arc::new((map, intercept.clone()))
        });
        let units =
            Arc::new(Units { anchor: pick(&problem.units.anchor), scale: pick(&problem.units.scale) });
        let model =
            Problem { units, start, target: Target { weighting: 0, ..problem.target }, ..problem.clone() };
        let weightings = vec![problems.weightings[problem.target.weighting].clone()];
        let smaller = Problems { loss: problems.loss, weightings, models: vec![model], polish: false };
        let found =
            solve_on_set(&narrow, survey.census, &smaller, best.as_ref().filter(|best| best.near_margin))?;

        let mut coef = Array2::zeros((outputs, survey.origin.len()));
        set.iter().zip(found.map.coef.columns()).for_each(|(&j, column)| coef.column_mut(j).assign(&column));
        let map = Affine { origin: survey.origin.clone(), coef, bias: found.map.at(&pick(&survey.origin)) };
        theta = objective.parameters(&map, &found.intercept, &survey.origin);
        let iterations = found.iterations + best.as_ref().map_or(0, |best| best.iterations);
        let found = best.insert(Solution { map, iterations, ..found });
        // At a hard margin every round is slow, and all columns at once cost as much as a few.
        if at_margin && found.near_margin && columns <= 8 * passes.rows() {
            at_margin = false;
            if let Some(whole) = on_all_columns(found)? {
                return Ok(Some(whole));
            }
        }
        if found.stop != Stop::Optimum {
            break;
        }
    }
    Ok(best)
}
