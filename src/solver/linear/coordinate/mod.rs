//! Coordinate descent, for sparse rows on the host that have too many columns for a cheap Hessian.
//!
//! A sweep costs about as much as a pass, but each of its steps sees all those before it. Rows of text are nearly
//! orthogonal, so ten sweeps do the work of a hundred passes. [`dual`] goes row by row under a ridge, and [`primal`]
//! column by column under an L1 term. Threads take whole models, so no result depends on their number.
//!
//! Both work on X as it is stored, with z = b + w·x. A model that they cannot finish goes on by descent.

mod dual;
mod primal;
mod row;
mod tuning;

use rayon::prelude::*;

use super::context::{Context, Method, Solution};
use super::cost;
use super::objective::{Objective, Point};
use super::problem::{Intercept, Problem};
use super::stop::{Clues, Ending, Referee, Ruling};
use crate::backend::RowData;
use crate::error::Result;
use crate::real::{Precision, Real, expect_room};
use crate::sparse::{Lines, Shifts, SparseView};
use crate::vector::{add_scaled, dot};

/// Sweeps in which the gap must halve.
const PATIENCE: usize = 400;

/// One model, and what both methods do to end it.
struct Fit<'a> {
    context: &'a Context<'a>,
    problem: &'a Problem,
    data: RowData<'a>,
    objective: Objective,
    referee: Referee,
    /// Those that it may take before a Hessian would have been cheaper.
    most_sweeps: usize,
    sweeps: usize,
    iterations: usize,
    /// The least gap so far, and the sweeps that it took.
    record: (f64, usize),
}

/// The solution of each model that it suits: an optimum, or else a start for descent.
pub(super) fn solve(context: &Context<'_>, models: &[Problem]) -> Result<Vec<Option<Solution>>> {
    let rows = context
        .passes
        .borrow_rows()
        .and_then(|(x, data)| Some((x.sparse().filter(|x| x.is_finite())?, data)));
    match rows {
        Some((x, data)) if x.precision() == Precision::Single => solve_as::<f32>(context, models, (x, data)),
        Some((x, data)) => solve_as::<f64>(context, models, (x, data)),
        None => Ok(vec![None; models.len()]),
    }
}

fn solve_as<T: Real>(
    context: &Context<'_>,
    models: &[Problem],
    (x, data): (SparseView<'_>, RowData<'_>),
) -> Result<Vec<Option<Solution>>> {
    let budget = |problem| cost::coordinate_sweeps(context, problem, models.len());
    let budgets: Vec<Option<usize>> = models.par_iter().map(budget).collect();
    if budgets.iter().all(Option::is_none) {
        return Ok(vec![None; models.len()]);
    }
    let each = x.dim().0 * (6 + context.problems.loss.width())
        + x.dim().1 * (16 + 7 * context.problems.loss.width());
    expect_room(8.0 * (each * models.len().min(rayon::current_num_threads()) + 2 * x.stored()) as f64)?;
    let rows: Lines<'_, T> = x.lines(&Shifts::default());
    let has_lasso = models.iter().zip(&budgets).any(|(problem, budget)| problem.l1 > 0.0 && budget.is_some());
    let columns = has_lasso.then(|| rows.transposed(x.dim().1));
    let solve = |(problem, budget): (&Problem, Option<usize>)| {
        let fit = Fit::new(context, problem, data, budget?);
        Some(match columns.as_ref().filter(|_| problem.l1 > 0.0) {
            Some((used, columns)) => primal::solve(fit, &rows, (used, columns)),
            None => dual::solve(fit, &rows),
        })
    };
    let found: Vec<_> = models.par_iter().zip(budgets).with_max_len(1).map(solve).collect();
    found.into_iter().map(|found| found.transpose().map(Option::flatten)).collect()
}

impl<'a> Fit<'a> {
    fn new(context: &'a Context<'a>, problem: &'a Problem, data: RowData<'a>, most_sweeps: usize) -> Self {
        let objective = context.objective(problem);
        let referee = Referee::new(problem, &objective, &context.survey);
        Self {
            context,
            problem,
            data,
            objective,
            referee,
            most_sweeps,
            sweeps: 0,
            iterations: 0,
            record: (f64::INFINITY, 0),
        }
    }

    /// A row's weight, and its class: for a two-sided loss, 1 if it is positive and else 0.
    fn row(&self, row: usize) -> (f64, u32) {
        let (target, label) = (self.objective.target, self.data.label(row));
        let weight = self.data.weighted(row, &self.context.problems.weightings[target.weighting]);
        match target.is_positive(label) {
            _ if self.objective.outputs() > 1 => (weight, label),
            true => (weight * target.positive_weight, 1),
            false => (weight, 0),
        }
    }

    /// The parameters to start from, each output's being [b, w, unused].
    fn start(&self) -> Vec<f64> {
        let (objective, origin) = (&self.objective, &self.context.survey.origin);
        let Some(start) = &self.problem.start else { return objective.cold_start() };
        let mut theta = objective.parameters(start, origin);
        for output in theta.chunks_exact_mut(objective.stride()) {
            let is_free = objective.intercept == Intercept::Free;
            output[0] = if is_free {
                output[0] - dot(origin, &output[1..=origin.len()])
            } else {
                output[origin.len() + 1]
            };
        }
        theta
    }

    /// The solver's point, from such parameters and from [Σ r, Xᵀr + ridge·w, unused] for some residuals r.
    fn point(&self, mut theta: Vec<f64>, loss: f64, mut gradient: Vec<f64>) -> Point {
        let (objective, origin) = (&self.objective, &self.context.survey.origin);
        let (last, stride) = (origin.len() + 1, objective.stride());
        for (theta, gradient) in theta.chunks_exact_mut(stride).zip(gradient.chunks_exact_mut(stride)) {
            theta[last] = if objective.is_constrained() { theta[0] } else { 0.0 };
            theta[0] += dot(origin, &theta[1..last]);
            let total = gradient[0];
            gradient[last] = objective.ridge[last] * theta[last];
            add_scaled(&mut gradient[1..last], -total, origin);
        }
        Point { value: loss + objective.penalty(&theta), theta, gradient }
    }

    fn note_sweep(&mut self) -> Result<()> {
        self.sweeps += 1;
        self.context.passes.note_sweep()
    }

    fn is_spent(&self) -> bool {
        self.sweeps >= self.most_sweeps || self.iterations >= self.problem.most_iterations
    }

    /// How the fit ends at a point, if it does. The tangent that its gradient belongs to lies `below` the loss there.
    fn judge(&mut self, point: &Point, below: f64) -> Option<Ending> {
        let clues = Clues::none(self.iterations);
        if let Ruling::Over(ending) = self.referee.rule(&self.objective, point, below, clues) {
            return Some(ending);
        }
        self.context.passes.watch().note(Some(self.referee.standing()));
        if self.referee.gap() < self.record.0 / 2.0 {
            self.record = (self.referee.gap(), self.sweeps);
        }
        let has_stalled = self.sweeps > 2 * self.record.1 + PATIENCE;
        (self.is_spent() || has_stalled || !point.value.is_finite()).then(|| self.referee.interrupt())
    }

    /// `None` if the point is no better than none.
    fn solution(&self, point: &Point, ending: Ending) -> Option<Solution> {
        let (map, intercept) = self.objective.model(&point.theta, &self.context.survey.origin);
        let (objective, iterations) = (point.value, self.iterations);
        objective.is_finite().then_some(Solution {
            map,
            intercept,
            objective,
            iterations,
            ending,
            method: Method::Descent,
        })
    }
}
