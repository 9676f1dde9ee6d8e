//! Proximal Newton steps whose quadratic model is minimised column by column (Yuan, Ho and Lin, 2012).
//!
//! The Hessian is never formed: each row keeps its curvature, and the model's slope by its decision value. Only the
//! columns that are in use, or whose slope exceeds their lasso, take part. The classes of a softmax step in turn.

use super::Fit;
use super::row::softmax;
use crate::backend::Loss;
use crate::error::Result;
use crate::real::Real;
use crate::solver::linear::context::Solution;
use crate::solver::linear::objective::Point;
use crate::solver::linear::problem::Intercept;
use crate::sparse::{Lines, sparse_dot};

/// A model is minimised until a sweep gains this share of what all have, or for this many sweeps.
const SETTLED: f64 = 1e-3;
const MOST_SWEEPS: usize = 60;
/// Each move goes this many times as far as the minimum, as in successive over-relaxation.
const OVERSHOOT: f64 = 1.35;
const MOST_HALVINGS: usize = 40;
/// Below this share of the objective, a step's gain is lost in rounding.
const UNMEASURABLE: f64 = 1e-13;
/// After a move this long, its rounding would stay in the decision values, so they are computed afresh.
const LONG_MOVE: f64 = 1e3;
/// Every row has at least this share of its weight as curvature.
const LEAST_CURVATURE: f64 = 1e-12;

/// One parameter in a step.
struct Variable {
    /// Among the lines, and in an output's parameters.
    line: usize,
    place: usize,
    ridge: f64,
    lasso: f64,
    value: f64,
    /// Σ h·x and ridge + Σ h·x², for the rows' curvatures h.
    mean: f64,
    curvature: f64,
}

impl Variable {
    /// Moves to the minimum that its curvature gives at this slope of the loss, and returns the move.
    #[inline(always)]
    fn settle(&mut self, slope: f64) -> f64 {
        let free = self.value - (slope + self.ridge * self.value) / self.curvature;
        let new = (free.abs() - self.lasso / self.curvature).max(0.0).copysign(free) + 0.0;
        new - std::mem::replace(&mut self.value, new)
    }

    /// The penalty at `value` + `step`, less that at `value`.
    fn rise(&self, value: f64, step: f64) -> f64 {
        let away = if value * (value + step) > 0.0 {
            step * value.signum()
        } else {
            (value + step).abs() - value.abs()
        };
        if step == 0.0 { 0.0 } else { self.ridge * step * (value + 0.5 * step) + self.lasso * away }
    }
}

struct Primal<'a, T: Real> {
    /// The columns that have values, and their lines.
    used: &'a [u32],
    columns: &'a Lines<'a, T>,
    is_hinge: bool,
    /// Each row's weight and class.
    rows: Vec<(f64, u32)>,
    /// Each output's [b, w, unused], and its decision values.
    theta: Vec<f64>,
    z: Vec<Vec<f64>>,
    /// The largest term that the last steps have added to one of them.
    longest_move: f64,
    /// Each row's ln Σ e^z, where two classes have a first z of 0.
    totals: Vec<f64>,
    /// For one output: each row's probability, and its slope and curvature.
    chances: Vec<f64>,
    model: Vec<[f64; 2]>,
}

pub(super) fn solve<T: Real>(
    mut fit: Fit<'_>,
    rows: &Lines<'_, T>,
    (used, columns): (&[u32], &Lines<'_, T>),
) -> Result<Option<Solution>> {
    let (mut theta, count, stride) = (fit.start(), rows.len(), fit.objective.stride());
    for output in theta.chunks_exact_mut(stride).filter(|_| fit.problem.start.is_some()) {
        let is_empty = |j: &usize| used.binary_search(&(*j as u32)).is_err();
        (0..stride - 2).filter(is_empty).for_each(|j| output[1 + j] = 0.0);
    }
    let decide = |theta: &[f64]| -> Vec<Vec<f64>> {
        let of = |output: &[f64]| (0..count).map(|row| output[0] + rows.dot(row, &output[1..])).collect();
        theta.chunks_exact(stride).map(of).collect()
    };
    let mut primal = Primal {
        used,
        columns,
        is_hinge: fit.objective.loss == Loss::SquaredHinge,
        rows: (0..count).map(|row| fit.row(row)).collect(),
        z: decide(&theta),
        longest_move: 0.0,
        theta,
        totals: vec![0.0; count],
        chances: vec![0.0; count],
        model: vec![[0.0; 2]; count],
    };
    loop {
        fit.note_sweep()?;
        if std::mem::take(&mut primal.longest_move) > LONG_MOVE {
            primal.z = decide(&primal.theta);
        }
        let (point, slopes) = primal.measure(&fit);
        if let Some(ending) = fit.judge(&point, 0.0) {
            return Ok(fit.solution(&point, ending));
        }
        fit.iterations += 1;
        let mut sweeps = 0;
        for (output, slopes) in slopes.chunks_exact(stride).enumerate() {
            fit.context.passes.watch().check()?;
            sweeps += primal.step(&fit, output, slopes, point.value);
        }
        fit.sweeps += sweeps / primal.z.len();
    }
}

impl<T: Real> Primal<'_, T> {
    fn is_own(&self, output: usize, class: u32) -> bool {
        class as usize == output + usize::from(self.z.len() == 1)
    }

    /// Sets `chances` and `model` for an output.
    fn expand(&mut self, output: usize) {
        for (row, &(weight, class)) in self.rows.iter().enumerate() {
            let (z, own) = (self.z[output][row], f64::from(self.is_own(output, class)));
            let (slope, curvature) = if self.is_hinge {
                let shortfall = (1.0 - (2.0 * own - 1.0) * z).max(0.0);
                ((2.0 - 4.0 * own) * shortfall, if shortfall > 0.0 { 2.0 } else { 0.0 })
            } else {
                let chance = (z - self.totals[row]).min(0.0).exp();
                self.chances[row] = chance;
                (chance - own, chance * (1.0 - chance))
            };
            self.model[row] = [weight * slope, weight * curvature.max(LEAST_CURVATURE)];
        }
    }

    /// The point, and the slopes of the smooth part in the layout of `theta`.
    fn measure(&mut self, fit: &Fit<'_>) -> (Point, Vec<f64>) {
        let (objective, mut loss, mut all) = (&fit.objective, 0.0, vec![0.0; self.z.len()]);
        for (row, &(weight, class)) in self.rows.iter().enumerate().filter(|row| row.1.0 > 0.0) {
            let (z, sign) = (self.z[0][row], 2.0 * f64::from(class) - 1.0);
            loss += weight
                * if self.is_hinge {
                    (1.0 - sign * z).max(0.0).powi(2)
                } else if all.len() == 1 {
                    let tail = (-z.abs()).exp().ln_1p();
                    self.totals[row] = tail + z.max(0.0);
                    tail + (-sign * z).max(0.0)
                } else {
                    all.iter_mut().zip(&self.z).for_each(|(all, z)| *all = z[row]);
                    self.totals[row] = softmax(&mut all);
                    self.totals[row] - self.z[class as usize][row]
                };
        }
        let (stride, mut slopes) = (objective.stride(), vec![0.0; self.theta.len()]);
        for (output, slopes) in slopes.chunks_exact_mut(stride).enumerate() {
            self.expand(output);
            slopes[0] = self.model.iter().map(|model| model[0]).sum();
            for (line, place) in self.used.iter().map(|&j| 1 + j as usize).enumerate() {
                slopes[place] =
                    self.slope(line) + objective.ridge[place] * self.theta[output * stride + place];
            }
        }
        let mut point = fit.point(self.theta.clone(), loss, slopes.clone());
        // A shift that all classes share changes no probability, so the decision values can stay.
        if objective.balance(&mut point) != 0.0 {
            let outputs = self.theta.chunks_exact_mut(stride).zip(point.theta.chunks_exact(stride));
            outputs.for_each(|(own, balanced)| own[1..stride - 1].copy_from_slice(&balanced[1..stride - 1]));
        }
        (point, slopes)
    }

    #[inline(always)]
    fn slope(&self, line: usize) -> f64 {
        sparse_dot(self.columns.parts(line), |row| self.model[row][0])
    }

    /// One Newton step of an output, at this `value` of the objective. Returns its sweeps.
    fn step(&mut self, fit: &Fit<'_>, output: usize, slopes: &[f64], value: f64) -> usize {
        if self.z.len() > 1 {
            self.expand(output);
        }
        let (objective, first) = (&fit.objective, output * slopes.len());
        let variable = |line: usize, place: usize, penalised: usize, (mean, squares): (f64, f64)| {
            let (ridge, lasso) = (objective.ridge[penalised], objective.lasso[penalised]);
            Variable {
                line,
                place,
                ridge,
                lasso,
                value: self.theta[first + place],
                mean,
                curvature: (ridge + squares).max(1e-300),
            }
        };
        let weight: f64 = self.model.iter().map(|model| model[1]).sum();
        let mut intercept = variable(0, 0, slopes.len() - 1, (weight, weight));
        if objective.intercept == Intercept::Absent {
            intercept.lasso = f64::INFINITY;
        }
        let places = self.used.iter().map(|&j| 1 + j as usize).enumerate();
        let open = places.filter(|&(_, place)| {
            self.theta[first + place] != 0.0 || slopes[place].abs() > objective.lasso[place]
        });
        let mut variables = Vec::from_iter(open.map(|(line, place)| {
            let terms = self.columns.line(line).map(|(row, x)| (self.model[row][1] * x, x));
            variable(
                line,
                place,
                place,
                terms.fold((0.0, 0.0), |sums, (hx, x)| (sums.0 + hx, sums.1 + hx * x)),
            )
        }));
        let at_start: Vec<f64> = self.model.iter().map(|model| model[0]).collect();
        let sweeps = self.minimise(&mut variables, &mut intercept);

        let mut moves = vec![intercept.value - self.theta[first]; self.rows.len()];
        variables.retain(|variable| variable.value != self.theta[first + variable.place]);
        for variable in &variables {
            let step = variable.value - self.theta[first + variable.place];
            for (row, x) in self.columns.line(variable.line) {
                moves[row] += step * x;
                self.longest_move = self.longest_move.max((step * x).abs());
            }
        }
        variables.push(intercept);
        let penalty = |length: f64| {
            let rise = |v: &Variable| {
                v.rise(self.theta[first + v.place], length * (v.value - self.theta[first + v.place]))
            };
            variables.iter().map(rise).sum::<f64>()
        };
        let promised =
            penalty(1.0) + at_start.iter().zip(&moves).map(|(slope, step)| slope * step).sum::<f64>();
        let is_enough = |&length: &f64| {
            let rise = penalty(length) + self.loss_rise(output, &moves, length);
            rise.is_finite() && rise <= 0.01 * length * promised + UNMEASURABLE * value
        };
        let mut lengths = std::iter::successors(Some(1.0), |length| Some(0.5 * length)).take(MOST_HALVINGS);
        let Some(length) = lengths.find(is_enough) else { return sweeps };
        for Variable { place, value, .. } in variables {
            let own = &mut self.theta[first + place];
            *own = if length == 1.0 { value } else { *own + length * (value - *own) };
        }
        for (row, step) in moves.into_iter().enumerate() {
            self.z[output][row] += length * step;
            if self.z.len() > 1 {
                self.totals[row] += (self.chances[row] * (length * step).exp_m1()).ln_1p();
            }
        }
        sweeps
    }

    /// Minimises the quadratic model, and returns the sweeps that it took.
    ///
    /// The intercept follows every move. Its own moves reach the rows' slopes only through each column's `mean`.
    fn minimise(&mut self, variables: &mut [Variable], intercept: &mut Variable) -> usize {
        let (mut total, mut shift, mut gained) =
            (self.model.iter().map(|model| model[0]).sum::<f64>(), 0.0, 0.0);
        for variable in variables.iter_mut() {
            if intercept.lasso == 0.0 || intercept.value != 0.0 {
                let centred = variable.curvature - variable.mean * variable.mean / intercept.curvature;
                variable.curvature = centred.max(1e-3 * variable.curvature);
            }
            variable.curvature /= OVERSHOOT;
        }
        for sweep in 1..=MOST_SWEEPS {
            let step = intercept.settle(total + shift * intercept.mean);
            let mut gain = intercept.curvature * step * step;
            shift += step;
            // Every few sweeps, those at zero get another chance.
            for variable in variables.iter_mut().filter(|variable| variable.value != 0.0 || sweep % 4 == 1) {
                let step = variable.settle(self.slope(variable.line) + shift * variable.mean);
                if step != 0.0 {
                    for (row, x) in self.columns.line(variable.line) {
                        let [slope, curvature] = &mut self.model[row];
                        *slope += step * x * *curvature;
                    }
                    (gain, total) = (gain + variable.curvature * step * step, total + step * variable.mean);
                    shift += intercept.settle(total + shift * intercept.mean);
                }
            }
            gained += gain;
            if gain <= SETTLED * gained {
                return sweep;
            }
        }
        MOST_SWEEPS
    }

    /// The loss after `length` times these moves of an output's decision values, less that before.
    fn loss_rise(&self, output: usize, moves: &[f64], length: f64) -> f64 {
        let rise = |(row, &(weight, class)): (usize, &(f64, u32))| {
            let (step, own) = (length * moves[row], f64::from(self.is_own(output, class)));
            if self.is_hinge {
                let shortfall = |z: f64| (1.0 - (2.0 * own - 1.0) * z).max(0.0).powi(2);
                weight * (shortfall(self.z[output][row] + step) - shortfall(self.z[output][row]))
            } else {
                weight * ((self.chances[row] * step.exp_m1()).ln_1p() - own * step)
            }
        };
        self.rows.iter().enumerate().filter(|row| row.1.0 > 0.0).map(rise).sum()
    }
}
