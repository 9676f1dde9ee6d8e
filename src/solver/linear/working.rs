//! An L1 model of many columns, solved on the few that can be non-zero.
//!
//! Each round solves the problem on a working set of columns, and adds those that one gradient over all columns shows
//! would leave zero. The set is small enough for exact Hessians.

use std::sync::Arc;

use ndarray::{Array2, Axis};

use super::context::{Context, Method, Solution};
use super::margin;
use super::problem::{Problem, Problems, Start, Units};
use super::stop::{Ending, Excess, Gauge};
use crate::backend::{Affine, Target};
use crate::error::Result;

const MOST_PARAMETERS: usize = 4000;
/// A set holds up to a quarter of X, or this many values.
const FEW_VALUES: usize = 1 << 21;
/// After this many rounds no column leaves the set, so the rounds end.
const PRUNING_ROUNDS: usize = 12;
/// Columns whose slope is this share of their lasso come too, which saves the last rounds.
const NEARLY: f64 = 0.9;

/// The models whose sets hold no more than half of X together.
pub(super) fn at_once(columns: usize, outputs: usize) -> usize {
    (columns * outputs / MOST_PARAMETERS / 2).max(2)
}

/// Solves `problem` on some columns, from `start`. `None` if the backend cannot select them.
///
/// Where the `last` round needed the rows near the margin, so will this.
fn on_set(
    context: &Context<'_>,
    problem: &Problem,
    set: &[usize],
    start: Option<Arc<Start>>,
    last: Option<&Solution>,
) -> Result<Option<Solution>> {
    let Some(narrow) = context.passes.selected(set)? else { return Ok(None) };
    let (pick, origin) =
        (|all: &[f64]| set.iter().map(|&j| all[j]).collect::<Vec<_>>(), &context.survey.origin);
    let start = start.as_deref().map(|Start { map, intercept }| {
        let map =
            Affine { origin: pick(&map.origin), coef: map.coef.select(Axis(1), set), bias: map.bias.clone() };
        Arc::new(Start { map, intercept: intercept.clone() })
    });
    let done = last.map_or(0, |last| last.iterations);
    let model = Problem {
        units: Arc::new(Units { anchor: pick(&problem.units.anchor), scale: pick(&problem.units.scale) }),
        target: Target { weighting: 0, ..problem.target },
        most_iterations: problem.most_iterations.saturating_sub(done),
        start,
        ..problem.clone()
    };
    let weightings = vec![context.problems.weightings[problem.target.weighting].clone()];
    let smaller = Problems { loss: context.problems.loss, weightings, models: vec![model], polish: false };
    let (inner, model) = (Context::new(&narrow, context.survey.census, &smaller)?, &smaller.models[0]);
    let at_margin = last.filter(|last| last.method == Method::Margin).zip(model.start.as_ref());
    let at_margin =
        at_margin.map(|(last, start)| Solution { map: start.map.clone(), iterations: 0, ..last.clone() });
    let found = match at_margin.map(|from| near_margin(&inner, model, &from)).transpose()?.flatten() {
        Some(found) => found,
        None => margin::solve(&inner, &smaller.models)?.remove(0),
    };
    let mut coef = Array2::zeros((found.map.outputs(), origin.len()));
    set.iter().zip(found.map.coef.columns()).for_each(|(&j, column)| coef.column_mut(j).assign(&column));
    let map = Affine { origin: origin.clone(), coef, bias: found.map.at(&pick(origin)) };
    Ok(Some(Solution { map, iterations: done + found.iterations, ..found }))
}

/// The optimum, if the rows near the margin of `from` give it.
fn near_margin(context: &Context<'_>, problem: &Problem, from: &Solution) -> Result<Option<Solution>> {
    let mut found = Solution { ending: Ending::interrupted(Excess::UNKNOWN), ..from.clone() };
    margin::near_margin(context, problem, &mut found)?;
    Ok(found.ending.is_optimum().then_some(found))
}

/// `None` if the set grows too large, or the backend cannot select columns.
pub(super) fn solve(context: &Context<'_>, problem: &Problem) -> Result<Option<Solution>> {
    let (Context { passes, survey, .. }, objective) = (context, context.objective(problem));
    let (columns, gauge) = (objective.columns, Gauge::new(&objective, survey));
    let (mut set, mut best): (Vec<usize>, Option<Solution>) = Default::default();
    let mut may_take_all = columns <= 8 * passes.rows();
    for round in 0.. {
        let start = best.as_ref().map_or(problem.start.clone(), Solution::as_start);
        let theta = start
            .as_ref()
            .map_or_else(|| objective.cold_start(), |s| objective.parameters(s, &survey.origin));
        let point = match best.as_ref().map_or(Method::Descent, |best| best.method) {
            Method::Descent => context.evaluate(passes, &objective, theta)?,
            _ => context.evaluate(&passes.in_double(), &objective, theta)?,
        };
        let in_use = |j: &usize| point.theta[j + 1..].iter().step_by(objective.stride()).any(|&w| w != 0.0);
        let pulls = gauge.pulls(&objective, &point);
        let mut outside: Vec<usize> = (0..columns).filter(|j| set.binary_search(j).is_err()).collect();
        // The slopes in the set show how exact the slopes are.
        let error = set.iter().fold(0.0, |error, &j| (pulls[j] - 1.0).max(error)).min(1.0 - NEARLY);
        if let Some(best) = best.as_ref().filter(|_| outside.iter().all(|&j| pulls[j] <= 1.0 - error)) {
            let proved = Excess::new(gauge.proved(&objective, &point), point.value, true);
            let endings = [proved, Excess { proved: false, ..best.ending.excess() }];
            let ending = endings.map(|excess| Ending::at_last(excess, problem.tolerance));
            let ending = if ending[0].is_optimum() { ending[0] } else { ending[1] };
            let needs_proof = best.method == Method::Margin && !ending.excess().proved;
            let whole = if needs_proof { near_margin(context, problem, best)? } else { None };
            return Ok(whole.or_else(|| Some(Solution { ending, ..best.clone() })));
        }
        set.retain(|j| round >= PRUNING_ROUNDS || in_use(j) || pulls[*j] > NEARLY);
        set.extend(outside.extract_if(.., |j| in_use(j)));
        outside.sort_unstable_by(|&a, &b| pulls[b].total_cmp(&pulls[a]));
        let count = outside.partition_point(|&j| pulls[j] > NEARLY).clamp(1, set.len().max(100));
        set.extend(outside.iter().take(count));
        set.sort_unstable();
        let fits = set.len() * objective.outputs() <= MOST_PARAMETERS
            && set.len() <= (columns / 4).max(FEW_VALUES / passes.rows());
        best = if fits { on_set(context, problem, &set, start, best.as_ref())? } else { None };
        let Some(found) = &best else { break };
        // At a hard margin every round is slow, and all columns at once cost as much as a few.
        if found.method == Method::Margin
            && std::mem::take(&mut may_take_all)
            && let Some(whole) = near_margin(context, problem, found)?
        {
            return Ok(Some(whole));
        }
        if !found.ending.is_optimum() {
            break;
        }
    }
    Ok(best)
}
