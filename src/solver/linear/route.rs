//! Which method each model of a batch takes.

use std::sync::Arc;

use rayon::prelude::*;

use super::context::{Context, Solution};
use super::cost::{self, Form, Ladder};
use super::problem::{Problem, Problems, Start};
use super::{coordinate, margin, span, working};
use crate::backend::{Census, Passes};
use crate::error::Result;
use crate::solver::dense::reserve_buffers;
use crate::vector::{add_scaled, difference};

/// How near the optimum of the squared hinge a plain one starts.
const HINGE_START: f64 = 0.01;

/// Fits every model. Call it inside [`Passes::install`].
///
/// A method that shrinks the problem fills in the solutions that it finds, and leaves the others to descent.
pub(crate) fn solve(passes: &Passes<'_>, census: &Census, problems: &Problems) -> Result<Vec<Solution>> {
    reserve_buffers()?;
    let context = Context::new(passes.draft(), census, problems)?;
    let tried = coordinate::solve(&context, &problems.models)?;
    // What is left goes on from there. A plain hinge starts with a rough fit of the squared one.
    let resume = |(model, tried): (&Problem, &Option<Solution>)| Problem {
        tolerance: if model.is_hinge { HINGE_START } else { model.tolerance },
        start: tried.as_ref().map_or(model.start.clone(), Solution::as_start),
        most_iterations: model.most_iterations - tried.as_ref().map_or(0, |tried| tried.iterations),
        ..model.clone()
    };
    let is_over = |model: &Problem, tried: &Solution| {
        tried.ending.is_optimum()
            || tried.iterations >= model.most_iterations
            || (model.is_hinge && !cost::kink_fits(&context.objective(model)))
    };
    let is_open: Vec<bool> = problems
        .models
        .iter()
        .zip(&tried)
        .map(|(model, tried)| !tried.as_ref().is_some_and(|tried| is_over(model, tried)))
        .collect();
    let open = || {
        problems
            .models
            .iter()
            .zip(&tried)
            .zip(&is_open)
            .filter(|(_, is_open)| **is_open)
            .map(|(pair, _)| pair)
    };
    let rest = Problems {
        models: open().map(resume).collect(),
        weightings: problems.weightings.clone(),
        ..*problems
    };
    let context = Context { problems: &rest, ..context };
    let mut found = by_passes(&context, &Vec::from_iter(open().map(|(model, _)| model)))?.into_iter();
    passes.watch().note(None);
    let last = |(tried, is_open): (Option<Solution>, bool)| match is_open {
        true => found.next().map(|found| Solution {
            iterations: found.iterations + tried.map_or(0, |tried| tried.iterations),
            ..found
        }),
        false => tried,
    };
    Ok(tried.into_iter().zip(is_open).filter_map(last).collect())
}

/// Solves the context's models, and then the plain hinges among the `originals` that they stand for.
fn by_passes(context: &Context<'_>, originals: &[&Problem]) -> Result<Vec<Solution>> {
    let mut found: Vec<Option<Solution>> = vec![None; originals.len()];
    on_working_sets(context, &mut found)?;
    span::solve(context, &mut found)?;
    along_paths(context, &mut found)?;
    let mut found: Vec<Solution> = found.into_iter().flatten().collect();
    let mut hinges: Vec<_> = originals.iter().zip(&mut found).filter(|(model, _)| model.is_hinge).collect();
    // Each holds rows of its own.
    for some in hinges.chunks_mut(rayon::current_num_threads().min(8)) {
        some.par_iter_mut()
            .try_for_each(|(model, solution)| margin::hinge::solve(context, model, solution))?;
    }
    Ok(found)
}

/// The L1 models that have too many columns to start on a Hessian.
fn on_working_sets(context: &Context<'_>, found: &mut [Option<Solution>]) -> Result<()> {
    let models = &context.problems.models;
    let is_wide = |problem: &Problem| {
        Ladder::new(context, &context.objective(problem), models.len()).rung().form == Form::Diagonal
    };
    let mut wide: Vec<_> = models.iter().zip(found).filter(|(p, _)| p.l1 > 0.0 && is_wide(p)).collect();
    for some in wide.chunks_mut(working::at_once(context.passes.columns(), context.problems.loss.width())) {
        some.par_iter_mut().try_for_each(|(problem, found)| {
            working::solve(context, problem).map(|solution| **found = solution)
        })?;
    }
    Ok(())
}

/// Descent for all that are left. Where it pays, models that differ only in C go in turn from the strongest penalty,
/// and each starts from the one before.
fn along_paths(context: &Context<'_>, found: &mut [Option<Solution>]) -> Result<()> {
    let models = &context.problems.models;
    let (mut paths, mut alone): (Vec<Vec<usize>>, Vec<Vec<usize>>) = Default::default();
    for (index, model) in models.iter().enumerate().filter(|(index, _)| found[*index].is_none()) {
        let is_alike = |path: &&mut Vec<usize>| {
            let first = &models[path[0]];
            (first.target, first.intercept, &first.units) == (model.target, model.intercept, &model.units)
        };
        if model.l1 > 0.0 || model.l2 == 0.0 || !cost::follows_path(context, model) {
            alone.push(vec![index]);
        } else if let Some(path) = paths.iter_mut().find(is_alike) {
            path.push(index);
        } else {
            paths.push(vec![index]);
        }
    }
    paths.iter_mut().for_each(|path| path.sort_by(|&a, &b| models[b].l2.total_cmp(&models[a].l2)));
    paths.append(&mut alone);
    for turn in 0..paths.iter().map(Vec::len).max().unwrap_or(0) {
        paths.retain(|path| turn < path.len());
        let pose = |path: &Vec<usize>| {
            let (model, log_l2) = (&models[path[turn]], |i: usize| models[i].l2.ln());
            let start = match path[..turn] {
                [.., a, b] => found[a].as_ref().zip(found[b].as_ref()).map(|(earlier, last)| {
                    onwards(earlier, last, ((model.l2.ln() - log_l2(b)) / (log_l2(b) - log_l2(a))).min(1.0))
                }),
                [last] => found[last].as_ref().and_then(Solution::as_start),
                [] => model.start.clone(),
            };
            Problem { start, ..model.clone() }
        };
        let solutions = margin::solve(context, &paths.iter().map(pose).collect::<Vec<_>>())?;
        paths.iter().zip(solutions).for_each(|(path, solution)| found[path[turn]] = Some(solution));
    }
    Ok(())
}

/// Goes on beyond `last` by a `share` of the way from `earlier`: coefficients grow about evenly with the logarithm of C.
fn onwards(earlier: &Solution, last: &Solution, share: f64) -> Arc<Start> {
    let (mut map, mut intercept) = (last.map.clone(), last.intercept.clone());
    map.coef.scaled_add(share, &(&last.map.coef - &earlier.map.coef));
    add_scaled(&mut map.bias, share, &difference(&last.map.bias, &earlier.map.bias));
    add_scaled(&mut intercept, share, &difference(&last.intercept, &earlier.intercept));
    Arc::new(Start { map, intercept })
}
