//! An L1 model of many columns, solved on the few that can be non-zero.
//!
//! Each round solves the problem on a working set of columns, and adds those that one gradient over all columns shows
//! would leave zero. The set is small enough for exact Hessians.

use ndarray::{Array2, Axis};

use super::objective::{Objective, batch};
use super::proximal::slope;
use super::survey::Survey;
use super::*;
use crate::backend::Passes;
use crate::error::Result;

const MOST_PARAMETERS: usize = 4000;
/// After this many rounds no column leaves the set, so the rounds end.
const PRUNING_ROUNDS: usize = 12;

/// The models whose sets hold no more than half of X together.
pub(super) fn at_once(columns: usize, outputs: usize) -> usize {
    (columns * outputs / MOST_PARAMETERS / 2).max(2)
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
    for round in 0.. {
        let request = batch(&[(&objective, &theta)], &survey.origin, &problems.weightings);
        let point = objective.point(theta.clone(), &passes.gradient(request)?, 0);
        let slopes = slope(&objective, &point.gradient);
        let pull = |j: usize| {
            slopes[j + 1..].iter().step_by(columns + 1).fold(0.0, |m: f64, g| m.max(g.abs()))
                / objective.lasso[j + 1]
        };
        let outside = (0..columns).filter(|j| set.binary_search(j).is_err());
        let mut wanted: Vec<(f64, usize)> = outside.map(|j| (pull(j), j)).collect();
        if best.is_some() && wanted.iter().all(|(pull, _)| *pull <= 1.0) {
            break;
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
        let fits = set.len() * outputs <= MOST_PARAMETERS && set.len() <= columns / 4;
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
        let found = batch::solve_directly(&narrow, survey.census, &smaller)?.remove(0);

        let mut coef = Array2::zeros((outputs, survey.origin.len()));
        set.iter().zip(found.map.coef.columns()).for_each(|(&j, column)| coef.column_mut(j).assign(&column));
        let map = Affine { origin: survey.origin.clone(), coef, bias: found.map.at(&pick(&survey.origin)) };
        theta = objective.parameters(&map, &found.intercept, &survey.origin);
        let iterations = found.iterations + best.map_or(0, |best| best.iterations);
        best = Some(Solution { map, iterations, ..found });
        if found.stop != Stop::Optimum {
            break;
        }
    }
    Ok(best)
}
