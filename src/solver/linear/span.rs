//! L2 models of far fewer rows than columns, solved in the span of the rows.
//!
//! A ridge leaves no part of w outside that span. With F the rows in the units of the penalty and FFᵀ = LLᵀ, the rows
//! of L pose the same problem in n columns, where exact Hessians are cheap, and its solution v gives w = FᵀL⁻ᵀv. One L
//! serves every C and class of a fold.
//!
//! The diagonal of FFᵀ is raised by more than its rounding, which can only lower the optimum. So a model whose true
//! objective meets the small problem's is proved.

use std::sync::Arc;

use ndarray::{Array2, aview1, s};

use super::context::{Context, Solution};
use super::cost::{expected_steps, span_in_steps};
use super::objective::Objective;
use super::problem::{Problem, Problems, Start, Units};
use super::stop::{Ending, Excess};
use super::{descent, margin};
use crate::backend::{Affine, Sample, Target};
use crate::error::Result;
use crate::real::expect_room;
use crate::solver::damped::Damped;
use crate::solver::wide::WideRows;
use crate::view::Values;

/// With fewer columns a Hessian is cheap anyway.
const FEWEST_COLUMNS: usize = 512;
const MOST_ROWS: f64 = 4000.0;

fn is_possible(objective: &Objective) -> bool {
    objective.is_smooth()
        && !objective.unpenalised
        && objective.columns >= FEWEST_COLUMNS
        && objective.rows() <= MOST_ROWS.min(objective.columns as f64 / 1.5)
}

/// Fills in the solutions that it finds: by descent while that is cheaper, and then in the span.
pub(super) fn solve(context: &Context<'_>, found: &mut [Option<Solution>]) -> Result<()> {
    let Context { passes, problems, survey } = context;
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
        let objective = context.objective(&group[0]);
        if !is_possible(&objective) {
            continue;
        }
        let worth = span_in_steps(context, &objective, group.len());
        let descends =
            group.iter().all(|problem| expected_steps(&context.objective(problem), survey) < worth);
        let brief = |(i, problem): (usize, &Problem)| {
            (i, Problem { most_iterations: problem.most_iterations.min(worth), ..problem.clone() })
        };
        briefs.extend(members.clone().zip(group).filter(|_| descends).map(brief));
        groups.push(members);
    }
    let (indices, briefs): (Vec<usize>, Vec<Problem>) = briefs.into_iter().unzip();
    for (i, solution) in indices.into_iter().zip(descent::solve(context, &briefs, false)?) {
        found[i] = Some(solution)
            .filter(|s| s.ending.is_optimum() || s.iterations >= problems.models[i].most_iterations);
    }
    for group in groups {
        let open: Vec<usize> = group.filter(|&i| found[i].is_none()).collect();
        if !open.is_empty() {
            let models: Vec<&Problem> = open.iter().map(|&i| &problems.models[i]).collect();
            let solutions = in_span(context, &models)?;
            open.into_iter().zip(solutions).for_each(|(i, solution)| found[i] = solution);
        }
    }
    Ok(())
}

/// The solutions that can be proved, for models of one weighting and one set of units.
fn in_span(context: &Context<'_>, models: &[&Problem]) -> Result<Vec<Option<Solution>>> {
    let Context { passes, problems, survey } = context;
    let Some((x, data)) = passes.borrow_rows() else { return Ok(Vec::new()) };
    let (units, weighting) = (&models[0].units, &problems.weightings[models[0].target.weighting]);
    let factor: Vec<f64> = units.scale.iter().map(|scale| 1.0 / scale).collect();
    let mut rows = WideRows::new((x, data), weighting, &survey.origin, &factor);
    rows.roots.fill(1.0);
    // An intercept that is not free is the decision value of one more row.
    rows.last = Some(&units.anchor);
    let (count, mut gram) = (rows.kept.len(), rows.gram(passes.watch())?);
    expect_room(24.0 * gram.len() as f64)?;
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
        tolerance: problem.tolerance / 2.0,
        ..problem.clone()
    };
    let (weightings, narrow) = (vec![weighting.clone()], passes.on_host(sample, survey.census));
    let small = Problems {
        loss: problems.loss,
        weightings,
        models: models.iter().map(narrowed).collect(),
        polish: false,
    };
    let census = narrow.census()?;
    let solutions = margin::solve(&Context::new(&narrow, &census, &small)?, &small.models)?;

    let outputs = problems.loss.width();
    let mut left = Array2::zeros((0, count + 1));
    for coef in solutions.iter().flat_map(|solution| solution.map.coef.rows()) {
        let mut coef = coef.to_vec();
        cholesky.solve_upper(&mut coef);
        left.push_row(aview1(&coef)).expect("one value per row of F");
    }
    let coef = rows.combined(left.view(), passes.watch())? * aview1(&factor);
    let objectives: Vec<Objective> = models.iter().map(|problem| context.objective(problem)).collect();
    let widen = |(i, (solution, objective)): (usize, (&Solution, &Objective))| {
        let (origin, bias) = (survey.origin.clone(), solution.map.at(&vec![0.0; count + 1]));
        let mut map = Affine { coef: Array2::zeros((outputs, origin.len())), origin, bias };
        map.coef
            .slice_mut(s![.., ..factor.len()])
            .assign(&coef.slice(s![i * outputs..(i + 1) * outputs, ..]));
        objective.parameters(&Start { map, intercept: solution.intercept.clone() }, &survey.origin)
    };
    let thetas: Vec<Vec<f64>> = solutions.iter().zip(&objectives).enumerate().map(widen).collect();

    let trials: Vec<_> = objectives.iter().zip(thetas.iter().map(Vec::as_slice)).collect();
    let measured = passes.in_double().gradient(context.batch(&trials))?;
    let prove = |(i, solution): (usize, Solution)| {
        let ((objective, theta), small) = (trials[i], solution.ending.excess());
        let value = objective.point(theta.to_vec(), &measured, i).value;
        let gap = (value - solution.objective).max(0.0) + small.share * solution.objective;
        let ending = Ending::at_last(Excess::new(gap, value, small.proved), models[i].tolerance);
        let (map, intercept) = objective.model(theta, &survey.origin);
        ending.is_optimum().then_some(Solution { map, intercept, objective: value, ending, ..solution })
    };
    Ok(solutions.into_iter().enumerate().map(prove).collect())
}
