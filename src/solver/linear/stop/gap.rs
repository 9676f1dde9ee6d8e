//! How far a point can be above the optimum, from its gradient alone.
//!
//! The loss is convex, so it lies above its tangent. The most that the tangent plus the penalty can fall is the duality
//! gap, and it splits by parameter: slope²/(2·ridge) with a ridge, and a first-order term with only a lasso.
//!
//! The intercept c has no penalty, but nearly every row curves it. What it can gain is charged at a hundredth of that
//! curvature, and its move may tilt every other slope.

use crate::solver::linear::objective::{Objective, Point};
use crate::solver::linear::problem::Intercept;
use crate::solver::linear::survey::Survey;
use crate::vector::{fold_runs, map_runs};

/// The share of its usual curvature that the intercept is granted.
const INTERCEPT_CURVATURE: f64 = 0.01;
/// The furthest that a decision value can move to any effect: e⁻⁵⁰ is lost in rounding.
const LONGEST_MOVE: f64 = 50.0;
/// An estimate grants a coefficient this share of the curvature that its column's typical rows give it.
pub(super) const TYPICAL_CURVATURE: f64 = 1e-5;
/// Under a lasso λ it also grants this many times λ²/F, as a loss that balances λ curves even along its tail.
const LASSO_CURVATURE: f64 = 100.0;
/// Beside huge cells, decision values reach about this many times the usual size.
const HUGE_STRETCH: f64 = 1e4;
/// Stands for no curvature, and can be divided by.
const FLAT: f64 = 1e-200;

/// One parameter of an output, after c.
struct Parameter {
    ridge: f64,
    lasso: f64,
    /// Its entry in the normal of the intercept's constraint.
    normal: f64,
    /// How much of the intercept's slope may pass into its own.
    tilt: f64,
    /// Its column's squared spread, or 0 if few rows differ: those may all lie on the loss's flat tail.
    typical: f64,
    /// The furthest that it can move to any effect, if few rows differ.
    longest_move: f64,
}

impl Parameter {
    /// The most that a move from `w` gains, at this slope of the smooth part and this curvature.
    fn gain(&self, w: f64, slope: f64, curvature: f64) -> f64 {
        let (side, held) = (w.signum(), w.abs());
        let (pull, beyond) = (side * slope + self.lasso, side * slope - self.lasso);
        if self.lasso == 0.0 || pull <= curvature * held {
            return 0.5 * pull * pull / curvature;
        }
        // It reaches zero, and may go on against the lasso.
        held * (pull - 0.5 * curvature * held)
            + 0.5 * (beyond - curvature * held).max(0.0).powi(2) / curvature
    }
}

/// One output at a point.
struct Output<'a> {
    theta: &'a [f64],
    gradient: &'a [f64],
    /// What its intercept is granted.
    curvature: f64,
    /// Of its constraint, and how loosely the slopes determine that.
    multiplier: f64,
    give: f64,
}

/// Measures the gap of one model.
pub(in crate::solver::linear) struct Gauge {
    parameters: Vec<Parameter>,
    /// How many times further than usual an intercept may have to move.
    stretch: f64,
}

impl Gauge {
    pub fn new(objective: &Objective, survey: &Survey<'_>) -> Self {
        let parameter = |i: usize| {
            let seen =
                survey.spread.get(i - 1).copied().filter(|size| i <= objective.columns && size.is_finite());
            let (spread, varied) = seen.map_or((0.0, 0.0), |spread| (spread, survey.varied[i - 1]));
            let is_sparse = seen.is_some() && survey.is_sparse(i - 1);
            Parameter {
                ridge: objective.ridge[i],
                lasso: objective.lasso.get(i).copied().unwrap_or(0.0),
                normal: objective
                    .reach
                    .get(i - 1)
                    .copied()
                    .filter(|_| i <= objective.columns)
                    .unwrap_or(-1.0),
                tilt: 0.5 * spread * varied.sqrt(),
                typical: if is_sparse { 0.0 } else { spread * spread },
                longest_move: if is_sparse && objective.is_smooth() {
                    LONGEST_MOVE / spread
                } else {
                    f64::INFINITY
                },
            }
        };
        let has_b = matches!(objective.intercept, Intercept::Penalised(_));
        Self {
            parameters: (1..=objective.columns + usize::from(has_b)).map(parameter).collect(),
            stretch: 1.0,
        }
    }

    /// A class whose rows all hold huge cells can trade its intercept against their coefficients, over a great distance.
    pub fn allow_for_huge_cells(&mut self) {
        self.stretch = HUGE_STRETCH;
    }

    /// A bound that holds whatever the rows are.
    pub fn proved(&self, objective: &Objective, point: &Point) -> f64 {
        let has_ridge = self.parameters.iter().all(|p| p.ridge > 0.0);
        if has_ridge || objective.is_smooth() {
            let gain = |p: &Parameter, w: f64, slope: f64| p.gain(w, slope, p.ridge.max(FLAT));
            return self.sum(objective, point, gain).0.min(point.value);
        }
        // The optimum's whole lasso term is at most F.
        let (slack, steepest) = self.sum(objective, point, |p, w, slope| p.lasso * w.abs() + slope * w);
        (slack + (steepest - 1.0) * point.value).min(point.value)
    }

    /// The same if no direction is far flatter than its columns' typical rows make it.
    pub fn estimated(&self, objective: &Objective, point: &Point) -> f64 {
        let gain = |p: &Parameter, w: f64, slope: f64| {
            p.gain(w, slope, Self::granted(p, point.value)).min(p.longest_move * slope.abs())
        };
        self.sum(objective, point, gain).0
    }

    fn granted(p: &Parameter, value: f64) -> f64 {
        let granted = TYPICAL_CURVATURE * value * p.typical + LASSO_CURVATURE * p.lasso * p.lasso / value;
        (p.ridge + granted).max(FLAT)
    }

    /// For each column, the steepest slope that any output has along it, over its lasso.
    pub fn pulls(&self, objective: &Objective, point: &Point) -> Vec<f64> {
        let mut pulls = vec![0.0_f64; objective.columns];
        for Output { gradient, multiplier, .. } in self.outputs(objective, point) {
            for ((pull, p), slope) in pulls.iter_mut().zip(&self.parameters).zip(&gradient[1..]) {
                *pull = pull.max((slope - multiplier * p.normal).abs() / p.lasso);
            }
        }
        pulls
    }

    /// The intercepts' gains, and each parameter's at the worse end of its slope's range. Also the steepest slope over
    /// its lasso, if that exceeds 1.
    fn sum(
        &self,
        objective: &Objective,
        point: &Point,
        gain: impl Fn(&Parameter, f64, f64) -> f64 + Sync,
    ) -> (f64, f64) {
        let outputs = self.outputs(objective, point);
        let of_output = |k: usize| {
            let Output { theta, gradient, multiplier, curvature, .. } = outputs[k];
            let left = (gradient[0] - multiplier).abs();
            let (mut total, mut steepest) =
                ((0.5 * left * left / curvature).min(self.stretch * LONGEST_MOVE * left), 1.0_f64);
            for ((p, &w), slope) in self.parameters.iter().zip(&theta[1..]).zip(&gradient[1..]) {
                let (slope, range) = (slope - multiplier * p.normal, left * p.tilt);
                if p.lasso == 0.0 {
                    total += gain(p, w, slope.abs() + range);
                } else {
                    total += gain(p, w, slope - range).max(gain(p, w, slope + range));
                    steepest = steepest.max((slope.abs() + range) / p.lasso);
                }
            }
            (total, steepest)
        };
        fold_runs(outputs.len(), objective.stride(), of_output, |a, b| (a.0 + b.0, a.1.max(b.1)))
    }

    /// Any multiplier gives a bound. The slope of c is the obvious one, but its rounding would be multiplied by the
    /// columns' offsets, so these are fitted to all the slopes by least squares.
    fn outputs<'a>(&self, objective: &Objective, point: &'a Point) -> Vec<Output<'a>> {
        let (stride, count) = (objective.stride(), objective.outputs());
        let at_origin = || point.theta.iter().step_by(stride);
        let top = at_origin().fold(f64::MIN, |top, &c| top.max(c));
        let total: f64 = at_origin().map(|c| (c - top).exp()).sum();
        let output = |k: usize| {
            let [theta, gradient] = [&point.theta, &point.gradient].map(|all| &all[k * stride..][..stride]);
            let share = objective.shares[k];
            let mut usual = (objective.weight * share.min(1.0 - share)).min(point.value / count as f64);
            if count > 1 {
                // A class that huge cells set apart has no part in the objective: typical rows and its penalty show that.
                let chance = (theta[0] - top).exp() / total;
                usual = usual.min(
                    (objective.weight * chance * (1.0 - chance))
                        .max(objective.penalty(theta) / self.stretch.powi(2)),
                );
            }
            let curvature = (INTERCEPT_CURVATURE * usual).max(FLAT);
            if !objective.is_constrained() {
                return Output { theta, gradient, curvature, multiplier: 0.0, give: 0.0 };
            }
            let (mut along, mut norm) = (gradient[0] / curvature, 1.0 / curvature);
            for ((p, &w), slope) in self.parameters.iter().zip(&theta[1..]).zip(&gradient[1..]) {
                if w != 0.0 || p.lasso == 0.0 {
                    let weight = p.normal / Self::granted(p, point.value);
                    along += weight * (slope + p.lasso.copysign(w));
                    norm += weight * p.normal;
                }
            }
            Output { theta, gradient, curvature, multiplier: along / norm, give: 1.0 / norm }
        };
        let mut outputs = map_runs(count, stride, output);
        if count > 1 && objective.is_constrained() {
            // Nothing curves the classes' common shift, so no slope may be left along it.
            let (sum, give) =
                outputs.iter().fold((0.0, 0.0), |(sum, give), o| (sum + o.multiplier, give + o.give));
            outputs.iter_mut().for_each(|output| output.multiplier -= sum * (output.give / give));
        }
        outputs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameters_gain_is_the_most_that_any_move_gains() {
        let values = [-2.0, -0.3, 0.0, 0.4, 3.0];
        for (lasso, w, slope) in
            [0.0, 1.0].iter().flat_map(|l| values.map(|w| values.map(|g| (*l, w, g)))).flatten()
        {
            let p = Parameter { ridge: 2.0, lasso, normal: 0.0, tilt: 0.0, typical: 0.0, longest_move: 0.0 };
            let fall = |d: f64| -(slope * d + d * d + lasso * ((w + d).abs() - w.abs()));
            let best = (-5000..=5000).map(|i| fall(f64::from(i) / 1000.0)).fold(0.0, f64::max);
            assert!((p.gain(w, slope, 2.0) - best).abs() < 1e-6, "{lasso} {w} {slope}");
        }
    }
}
