//! L2 models of far fewer rows than columns, solved in the span of the rows.
//!
//! A ridge leaves no part of w outside that span. With F the rows in the units of the penalty and FFᵀ = LLᵀ, the rows
//! of L pose the same problem in n columns, where exact Hessians are cheap, and its solution v gives w = FᵀL⁻ᵀv. One L
//! serves every C and class of a fold.
//!
//! The diagonal of FFᵀ is raised by more than its rounding, which can only lower the optimum. So a model whose true
//! objective meets the small problem's is proved.

use ndarray::{Array2, aview1, s};

use super::batch::in_waves;
use super::factor::Damped;
use super::ladder::{pass_cost, stiffness};
use super::objective::{Objective, batch};
use super::survey::Survey;
use super::*;
use crate::backend::{Passes, Sample};
use crate::error::Result;
use crate::real::Values;
use crate::solver::wide::WideRows;

/// With fewer columns a Hessian is cheap anyway.
const FEWEST_COLUMNS: usize = 512;
const MOST_ROWS: f64 = 4000.0;

/// The passes that cost as much as solving `models` like this one in the span would; `None` where that cannot be done.
fn worth(objective: &Objective, passes: &Passes<'_>, survey: &Survey<'_>, models: usize) -> Option<usize> {
    let (rows, columns) = (objective.rows(), objective.columns as f64);
    let possible = objective.is_smooth()
        && !objective.unpenalised
        && objective.columns >= FEWEST_COLUMNS
        && rows <= MOST_ROWS.min(columns / 1.5);
    let products = 3.0 * (rows + 100.0) * rows * columns / models as f64;
    let cost = products + 40.0 * (rows + 200.0) * rows * rows * objective.outputs() as f64;
    let rate = if passes.report().device == "cpu" { passes.precision().pick(1.0, 0.5) } else { 20.0 };
    // Each step also runs through the recent ones on the host, at the speed of memory.
    let step =
        pass_cost(objective, survey.rows, models) / rate + 6000.0 * columns * objective.outputs() as f64;
    possible.then_some((cost / step) as usize)
}

/// A rough guess at the passes that descent will take.
fn expected(objective: &Objective, survey: &Survey<'_>) -> usize {
    (10.0 + stiffness(objective, survey).sqrt() / 3.0).min(200.0) as usize
}

/// Fills in the solutions that it finds: by descent while that is cheaper, and then in the span.
pub(super) fn solve(
    passes: &Passes<'_>,
    survey: &Survey<'_>,
    problems: &Problems,
    found: &mut [Option<Solution>],
) -> Result<()> {
    if passes.columns() < FEWEST_COLUMNS || passes.borrow_rows().is_none() {
        return Ok(());
    }
    let alike = |a: &Problem, b: &Problem| {
        a.target.weighting == b.target.weighting
            && a.units == b.units
            && a.l1 == b.l1
            && (a.l2 > 0.0) == (b.l2 > 0.0)
    };
    let (mut groups, mut briefs, mut first) = (Vec::new(), Vec::new(), 0);
    for group in problems.models.chunk_by(alike) {
        let members = first..first + group.len();
        first = members.end;
        let objective = |problem: &Problem| Objective::new(problem, problems, survey);
        let Some(worth) = worth(&objective(&group[0]), passes, survey, group.len()) else { continue };
        let descends = group.iter().all(|problem| expected(&objective(problem), survey) < worth);
        let brief = |(i, problem): (usize, &Problem)| {
            (i, Problem { most_iterations: problem.most_iterations.min(worth), ..problem.clone() })
        };
        briefs.extend(members.clone().zip(group).filter(|_| descends).map(brief));
        groups.push(members);
    }
    let descended =
        in_waves(passes, survey, problems, &Vec::from_iter(briefs.iter().map(|brief| &brief.1)), false)?;
    for ((i, _), solution) in briefs.iter().zip(descended) {
        found[*i] = Some(solution).filter(|solution| solution.stop == Stop::Optimum);
    }
    for group in groups {
        let open: Vec<usize> = group.filter(|&i| found[i].is_none()).collect();
        if !open.is_empty() {
            let models: Vec<&Problem> = open.iter().map(|&i| &problems.models[i]).collect();
            let solutions = in_span(passes, survey, problems, &models)?;
            open.into_iter().zip(solutions).for_each(|(i, solution)| found[i] = solution);
        }
    }
    Ok(())
}

/// The solutions that can be proved, for models of one weighting and one set of units.
fn in_span(
    passes: &Passes<'_>,
    survey: &Survey<'_>,
    problems: &Problems,
    models: &[&Problem],
) -> Result<Vec<Option<Solution>>> {
    let Some((x, data)) = passes.borrow_rows() else { return Ok(Vec::new()) };
    let (units, weighting) = (&models[0].units, &problems.weightings[models[0].target.weighting]);
    let factor: Vec<f64> = units.scale.iter().map(|scale| 1.0 / scale).collect();
    let mut rows = WideRows::new((x, data), weighting, &survey.origin, &factor);
    rows.roots.fill(1.0);
    // An intercept that is not free is the decision value of one more row.
    rows.last = Some(&units.anchor);
    let (count, mut gram) = (rows.kept.len(), rows.gram());
    gram.diag_mut().mapv_inplace(|square| square.max(1e-200));
    let Some(Damped { cholesky, .. }) = Damped::new(gram, 2e-15 * (count as f64).sqrt()) else {
        return Ok(Vec::new());
    };

    let lower = cholesky.lower();
    let sample = Sample {
        x: Values::F64(lower.slice(s![..count, ..]).to_owned()),
        labels: rows.kept.iter().map(|&row| data.label(row)).collect(),
        groups: rows.kept.iter().map(|&row| data.group(row)).collect(),
        weights: rows.kept.iter().map(|&row| data.weight(row)).collect(),
        inflation: 1.0,
    };
    let units = Arc::new(Units { anchor: lower.row(count).to_vec(), ..Units::plain(count + 1) });
    let narrowed = |&problem: &&Problem| Problem {
        units: units.clone(),
        target: Target { weighting: 0, ..problem.target },
        start: None,
        ..problem.clone()
    };
    let (weightings, narrow) = (vec![weighting.clone()], passes.over_sample(&sample, survey.census));
    let small = Problems {
        loss: problems.loss,
        weightings,
        models: models.iter().map(narrowed).collect(),
        polish: false,
    };
    let solutions = super::solve(&narrow, &narrow.census()?, &small)?;

    let outputs = problems.loss.width();
    let mut left = Array2::zeros((0, count + 1));
    for coef in solutions.iter().flat_map(|solution| solution.map.coef.rows()) {
        let mut coef = coef.to_vec();
        cholesky.solve_upper(&mut coef);
        left.push_row(aview1(&coef)).expect("one value per row of F");
    }
    let coef = rows.combined(left.view())? * aview1(&factor);
    let objectives: Vec<Objective> =
        models.iter().map(|problem| Objective::new(problem, problems, survey)).collect();
    let widen = |(i, (solution, objective)): (usize, (&Solution, &Objective))| {
        let (origin, bias) = (survey.origin.clone(), solution.map.at(&vec![0.0; count + 1]));
        let mut map = Affine { coef: Array2::zeros((outputs, origin.len())), origin, bias };
        map.coef
            .slice_mut(s![.., ..factor.len()])
            .assign(&coef.slice(s![i * outputs..(i + 1) * outputs, ..]));
        let mut theta = objective.parameters(&map, &solution.intercept, &survey.origin);
        objective.constrain(&mut theta);
        theta
    };
    let thetas: Vec<Vec<f64>> = solutions.iter().zip(&objectives).enumerate().map(widen).collect();

    let trials: Vec<_> = objectives.iter().zip(thetas.iter().map(Vec::as_slice)).collect();
    let measured = passes.in_double().gradient(batch(&trials, &survey.origin, &problems.weightings))?;
    let prove = |(i, ((objective, theta), solution)): (usize, ((&Objective, &[f64]), Solution))| {
        let value = objective.point(theta.to_vec(), &measured, i).value;
        let met = value <= solution.objective * (1.0 + passes.precision().pick(5e-7, 5e-9));
        let (map, intercept) = objective.model(theta, &survey.origin);
        (met && solution.stop == Stop::Optimum).then_some(Solution {
            map,
            intercept,
            objective: value,
            ..solution
        })
    };
    Ok(trials.into_iter().zip(solutions).enumerate().map(prove).collect())
}
