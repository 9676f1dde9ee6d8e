//! The search along a step for a point that meets the weak Wolfe conditions.
//!
//! A full step is nearly always taken. It fails when it crosses a kink that the Hessian did not see: rows that enter
//! the hinge, or an outlier that changes sides. The next point then has to lie at the kink, not short of it.

use crate::solver::linear::history::Step;
use crate::solver::linear::objective::{Objective, Point};
use crate::vector::{difference, dot};

const MOST_FAILURES: usize = 50;

#[derive(Clone, Copy)]
struct Probe {
    length: f64,
    change: f64,
    slope: f64,
}

pub(super) struct Line {
    pub step: Step,
    /// The multiple of the step to evaluate next.
    pub length: f64,
    pub failures: usize,
    /// The change of the objective at the last point judged.
    pub change: f64,
    /// The longest probe that was too short, and the last that was too long.
    short: Probe,
    long: Option<Probe>,
    /// Whether the last probe that was too long had nearly the slope of the one before it.
    saturated: bool,
}

#[derive(PartialEq)]
pub(super) enum Verdict {
    Accept,
    Retry,
    Fail,
}

impl Line {
    pub fn new(step: Step) -> Self {
        let short = Probe { length: 0.0, change: 0.0, slope: -step.decrement };
        Self { step, length: 1.0, failures: 0, change: 0.0, short, long: None, saturated: false }
    }

    /// A change within the loss's rounding `noise` is taken from the slopes at both ends, which are far more exact.
    fn probe(&self, objective: &Objective, from: &Point, to: &Point, noise: f64) -> Probe {
        let (length, direction) = (self.length, &self.step.direction);
        let bend = dot(&difference(&to.gradient, &from.gradient), direction);
        let (mut smooth_slope, mut lasso_slope) = (-self.step.decrement, 0.0);
        if !objective.is_smooth() {
            smooth_slope -= objective.lasso_change(&from.theta, &self.step.from(from, 1.0));
            lasso_slope =
                objective.lasso_change(&self.step.from(from, 0.999 * length), &to.theta) / (0.001 * length);
        }
        let (measured, slope) = (to.value - from.value, smooth_slope + bend + lasso_slope);
        let change = if measured.is_nan() {
            f64::INFINITY
        } else if measured.abs() > noise * from.value {
            measured
        } else {
            length * (smooth_slope + 0.5 * bend) + objective.lasso_change(&from.theta, &to.theta)
        };
        Probe { length, change, slope }
    }

    /// Judges `to`, the point at the current length, and chooses the next length if it is not taken.
    pub fn judge(&mut self, objective: &Objective, from: &Point, to: &Point, noise: f64) -> Verdict {
        let (probe, decrement) = (self.probe(objective, from, to, noise), self.step.decrement);
        self.change = probe.change;
        // A kink can be too near to stop short of. Just past it the objective is no worse, and the Hessian sees it.
        if self.length < 1e-6 && (0.0..=1e-14 * from.value).contains(&probe.change) && probe.slope > 0.0 {
            return Verdict::Accept;
        }
        let previous = self.long;
        if probe.change > -1e-4 * probe.length * decrement {
            self.saturated = previous.is_some_and(|long| probe.slope > 0.7 * long.slope);
            self.long = Some(probe);
        } else if self.failures == 0 || probe.slope >= -0.9 * decrement || self.failures >= MOST_FAILURES / 2
        {
            return Verdict::Accept;
        } else {
            self.short = probe;
        }
        self.failures += 1;
        let (short, long) = (self.short, self.long.unwrap_or(probe));
        let span = long.length - short.length;
        let share = self.estimate(short, long, previous.filter(|previous| previous.length > long.length));
        let share = if share.is_nan() || self.failures.is_multiple_of(6) { 0.3 } else { share };
        self.length = short.length + span * share.clamp(if short.length > 0.0 { 0.05 } else { 1e-3 }, 0.99);
        let is_lost_in_noise = self.failures > 4 && probe.change.abs() <= noise * 1e-4 * from.value;
        if self.failures < MOST_FAILURES && !is_lost_in_noise { Verdict::Retry } else { Verdict::Fail }
    }

    /// Where the minimum lies, as a share of the way from `short` to `long`.
    fn estimate(&self, short: Probe, long: Probe, longer: Option<Probe>) -> f64 {
        let (span, bend) = (long.length - short.length, long.slope - short.slope);
        if !long.change.is_finite() {
            return 0.0;
        }
        // How far back from `long` the two tangents meet: a half for a parabola.
        let back = (long.change - short.change - short.slope * span) / (bend * span);
        if back > 0.6 || self.saturated {
            return (1.0 - back).max(-short.slope / (2.0 * back * bend));
        }
        // The slope is linear past a kink in the hinge, so two probes past it find its zero.
        let secant = longer.map(|longer| {
            1.0 - long.slope * (longer.length - long.length) / (longer.slope - long.slope) / span
        });
        secant.filter(|share| *share > 0.0).unwrap_or_else(|| 1.0 - (2.0 * back).min(1.0) * long.slope / bend)
    }
}
