//! When a fit is over. Only this module can make an [`Ending`].
//!
//! The rule is a proof: a duality [`gap`] within the tolerance. It needs no Hessian, so no row can fool it by lending
//! curvature that a step would take away. On many rows, [`sample`] tightens it for the price of a fraction of a pass.
//!
//! A proof rests on the ridge, so it is out of reach with none, or one below the rounding of the gradient. The fit then
//! ends on an estimate, and says so. A model with no penalty is also examined for [`separation`].

mod gap;
mod sample;
mod separation;

use std::fmt;

use serde::{Deserialize, Serialize};

pub(super) use gap::Gauge;
pub(super) use sample::SampleProof;
pub use separation::Separation;
pub(super) use separation::{is_long, reaches_tail};

use super::objective::{Objective, Point};
use super::problem::Problem;
use super::survey::Survey;
use crate::vector::{difference, dot};
use crate::watch::Standing;

/// The share of the tolerance that a bound may use. The rest is for the rounding of the objective and the coefficients.
const USABLE: f64 = 0.8;
/// How many times an estimate takes what a Hessian predicts, and what the last steps gained.
const PREDICTION_MARGIN: f64 = 100.0;
const RECENT_MARGIN: f64 = 10.0;
/// A decrement below this share of the objective leaves nothing that `f64` can resolve.
const ROUNDING: f64 = 1e-18;

/// Why a solver stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Stop {
    /// The distance to the optimum is within the tolerance, which by default is the accuracy promise.
    Optimum,
    /// The limit on iterations was reached first.
    IterationLimit,
    /// Rounding errors ended progress first.
    NoProgress,
    /// There is no penalty and the classes can be separated, wholly or in part, so no optimum exists.
    Separable,
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Optimum => "reached the optimum",
            Self::IterationLimit => "stopped at the limit on iterations",
            Self::NoProgress => {
                "rounding errors ended progress; rescale the columns or add a stronger penalty"
            }
            Self::Separable => "the classes are separable, so no optimum exists",
        })
    }
}

/// The share of a model's objective that lies above the optimum.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Excess {
    /// At most this, between 0 and 1.
    pub share: f64,
    /// Whether a duality gap proves it. Otherwise it is an estimate on the safe side.
    pub proved: bool,
}

impl Excess {
    pub(super) const UNKNOWN: Self = Self { share: 1.0, proved: true };

    pub(super) fn new(gap: f64, objective: f64, proved: bool) -> Self {
        Self { share: (gap / objective).abs().min(1.0), proved }
    }

    fn is_within(self, tolerance: f64) -> bool {
        self.share <= usable(tolerance)
    }
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} to be within {:.1e} of the optimum",
            if self.proved { "proved" } else { "estimated" },
            self.share
        )
    }
}

/// The largest gap that meets a tolerance, as a share of the objective and not of the optimum.
fn usable(tolerance: f64) -> f64 {
    USABLE * tolerance / (1.0 + tolerance)
}

/// How a fit ended.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub(crate) struct Ending {
    stop: Stop,
    excess: Excess,
    separation: Option<Separation>,
}

impl Ending {
    /// For a method that has gone as far as it can.
    pub(super) fn at_last(excess: Excess, tolerance: f64) -> Self {
        let stop = if excess.is_within(tolerance) { Stop::Optimum } else { Stop::NoProgress };
        Self { stop, excess, separation: None }
    }

    /// For a method that could go on.
    pub(super) fn interrupted(excess: Excess) -> Self {
        Self { stop: Stop::IterationLimit, excess, separation: None }
    }

    pub fn stop(&self) -> Stop {
        self.stop
    }

    pub fn is_optimum(&self) -> bool {
        self.stop == Stop::Optimum
    }

    pub fn excess(&self) -> Excess {
        self.excess
    }

    pub fn separation(&self) -> Option<Separation> {
        self.separation
    }
}

/// What descent knows besides the gradient. It bears on estimates alone.
#[derive(Clone, Copy)]
pub(super) struct Clues {
    /// Twice the gain that the Hessian predicts; infinite if its step cannot be trusted.
    pub decrement: f64,
    /// What the last steps gained, if the Hessian is not dense.
    pub recent_fall: f64,
    /// Whether a better kind of Hessian could show a direction that this one hides.
    pub may_see_more: bool,
    pub is_dense: bool,
    /// The least pivot of an L1 model's Hessian, as a share of its diagonal entry.
    pub flattest: f64,
    pub iterations: usize,
}

impl Clues {
    /// Those of a method that has no Hessian, and so ends only on a proof.
    pub fn none(iterations: usize) -> Self {
        let decrement = f64::INFINITY;
        Self { decrement, recent_fall: 0.0, may_see_more: false, is_dense: false, flattest: 0.0, iterations }
    }
}

pub(super) enum Ruling {
    Over(Ending),
    /// Only an estimate can end the fit, and it needs a better Hessian.
    NeedsHessian,
    GoOn,
}

/// Follows one model's descent, and says when it is over.
pub(super) struct Referee {
    gauge: Gauge,
    tolerance: f64,
    is_loose: bool,
    /// Whether it has a lasso and no ridge, so that a proof needs twice the digits.
    is_lasso: bool,
    /// Whether an estimate will do at once.
    takes_estimate: bool,
    /// The iteration since which the estimate has been within the tolerance.
    estimated_since: Option<usize>,
    /// The gap at the last point, as proved and as estimated.
    proved: f64,
    estimated: f64,
    value: f64,
}

impl Referee {
    pub fn new(problem: &Problem, objective: &Objective, survey: &Survey<'_>) -> Self {
        Self {
            gauge: Gauge::new(objective, survey),
            tolerance: problem.tolerance,
            is_loose: problem.is_loose(),
            is_lasso: problem.l1 > 0.0 && problem.l2 == 0.0,
            takes_estimate: false,
            estimated_since: None,
            proved: f64::INFINITY,
            estimated: f64::INFINITY,
            value: f64::INFINITY,
        }
    }

    pub fn allow_for_huge_cells(&mut self) {
        self.gauge.allow_for_huge_cells();
    }

    /// The gap that is small enough at this value of the objective.
    pub fn goal(&self, value: f64) -> f64 {
        usable(self.tolerance) * value
    }

    /// Rules on a point. `correction` is what [`SampleProof`] has spent on the gradient that it comes with.
    pub fn rule(&mut self, objective: &Objective, point: &Point, correction: f64, clues: Clues) -> Ruling {
        let (goal, predicted) = (self.goal(point.value), PREDICTION_MARGIN * clues.decrement.abs());
        (self.value, self.proved) = (point.value, correction + self.gauge.proved(objective, point));
        self.estimated = self.proved;
        self.takes_estimate = self.is_loose || (self.is_lasso && clues.flattest >= gap::TYPICAL_CURVATURE);
        if self.proved <= goal {
            return Ruling::Over(self.last_word());
        }
        let bounded = correction + self.gauge.estimated(objective, point);
        self.estimated = bounded.max(predicted).max(RECENT_MARGIN * clues.recent_fall);
        if bounded.is_nan() || self.estimated > goal {
            self.estimated_since = None;
            return Ruling::GoOn;
        }
        // A proof gets as many steps again as the estimate took.
        let since = *self.estimated_since.get_or_insert(clues.iterations);
        let at_rounding = clues.is_dense && clues.decrement <= ROUNDING * point.value;
        match self.takes_estimate || at_rounding || clues.iterations >= 2 * since + 10 {
            false => Ruling::GoOn,
            true if clues.may_see_more => Ruling::NeedsHessian,
            true => Ruling::Over(self.last_word()),
        }
    }

    /// Rules on a point with the help of a `probe` beside it.
    ///
    /// A huge cell can make a slope jump across zero between neighbouring floats. Any mixture of the two tangents lies
    /// below the loss too, and the best one is level.
    pub fn rule_between(
        &mut self,
        objective: &Objective,
        point: &Point,
        probe: &Point,
        clues: Clues,
    ) -> Ruling {
        let change = difference(&probe.gradient, &point.gradient);
        let sag = dot(&change, &difference(&probe.theta, &point.theta)).abs();
        let mixed = |share: f64| {
            let slopes =
                point.gradient.iter().zip(&probe.gradient).map(|(a, b)| (1.0 - share) * a + share * b);
            Point { theta: point.theta.clone(), value: point.value, gradient: slopes.collect() }
        };
        let gap = |share: f64| share * sag + self.gauge.estimated(objective, &mixed(share));
        // Shares can be tiny, so the search is over their logarithm.
        let (mut low, mut high) = (-200.0, 0.0);
        for _ in 0..80 {
            let (left, right): (f64, f64) = (0.55 * low + 0.45 * high, 0.45 * low + 0.55 * high);
            if gap(left.exp()) < gap(right.exp()) * (1.0 - 1e-12) { high = right } else { low = left }
        }
        if !(change.iter().all(|v| v.is_finite()) && sag.is_finite()) {
            return Ruling::GoOn;
        }
        self.rule(objective, &mixed(high.exp()), high.exp() * sag, clues)
    }

    /// The gap that has to shrink to the goal before the fit can end.
    pub fn gap(&self) -> f64 {
        if self.takes_estimate || self.proved >= self.value {
            self.proved.min(self.estimated)
        } else {
            self.proved
        }
    }

    fn excess(&self) -> Excess {
        let proved = Excess::new(self.proved, self.value, true);
        let estimated = Excess::new(self.estimated, self.value, false);
        if !proved.is_within(self.tolerance) && estimated.is_within(self.tolerance) {
            estimated
        } else {
            proved
        }
    }

    /// The ending at the last point, when no step helps any more.
    pub fn last_word(&self) -> Ending {
        Ending::at_last(self.excess(), self.tolerance)
    }

    /// The ending at the last point, when no more steps are allowed.
    pub fn interrupt(&self) -> Ending {
        Ending::interrupted(self.excess())
    }

    pub fn standing(&self) -> Standing {
        Standing { objective: self.value, bound: Excess::new(self.proved, self.value, true).share }
    }
}
