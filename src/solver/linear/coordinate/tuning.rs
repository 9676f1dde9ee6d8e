//! How stiff the springs of [`dual`](super::dual) are, and how much momentum their centres get.
//!
//! Columns get none while plain sweeps converge fast. After that the springs are kept as stiff as makes the rows
//! and the centres gain alike: weaker ones leave too much to the rows, and stiffer ones hold the coefficients back.

use super::row::TwoSided;

/// A spring's stiffness as a share of its column's squares: at first, and at most.
const FIRST_SHARE: f64 = 3e-3;
const MOST_SHARE: f64 = 2.0;
/// Sweeps between changes of the springs.
const ROUND: usize = 4;

/// What is left to the rows or to the centres, and what their last moves gained.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub gap: f64,
    pub gain: f64,
}

pub(super) struct Tuning {
    /// A round that leaves more than this share of the gap calls for springs.
    too_slow: f64,
    share: f64,
    sweeps: usize,
    /// The gap when this round began, and its mean logarithm of the rows' gain over the centres'.
    gap: f64,
    imbalance: f64,
    /// Since the momentum was last dropped: the sweeps, and the least gap.
    run: f64,
    least: f64,
}

impl Tuning {
    pub fn new(loss: Option<TwoSided>) -> Self {
        // Springs keep a hinge's rows from resting, which makes each sweep several times as dear.
        let too_slow = match loss {
            Some(TwoSided::Hinge) => f64::INFINITY,
            Some(TwoSided::SquaredHinge) => 0.7,
            _ => 0.3,
        };
        Self {
            too_slow,
            share: 0.0,
            sweeps: 0,
            gap: f64::INFINITY,
            imbalance: 0.0,
            run: 0.0,
            least: f64::INFINITY,
        }
    }

    /// Nesterov's momentum, dropped when it has carried the centres too far or has outrun the rows.
    pub fn momentum(&mut self, gap: f64, is_on_course: bool) -> f64 {
        let goes_on = is_on_course && gap < 2.0 * self.least;
        (self.run, self.least) = if goes_on { (self.run + 1.0, self.least.min(gap)) } else { (0.0, gap) };
        self.run / (self.run + 3.0)
    }

    /// Takes a sweep, and gives the springs' new share if it changes.
    pub fn share(&mut self, rows: Progress, centres: Progress) -> Option<f64> {
        self.sweeps += 1;
        self.imbalance += (rows.gain / centres.gain).ln().clamp(-10.0, 10.0) / ROUND as f64;
        if !self.sweeps.is_multiple_of(ROUND) {
            return None;
        }
        let is_slow = rows.gap > self.too_slow * std::mem::replace(&mut self.gap, rows.gap);
        self.share = match std::mem::take(&mut self.imbalance).exp() {
            _ if self.share == 0.0 => is_slow.then_some(FIRST_SHARE)?,
            ratio if ratio > 1.0 && self.share < MOST_SHARE => 3.0 * self.share,
            ratio if ratio < 0.3 => 0.5 * self.share,
            _ => return None,
        };
        Some(self.share)
    }
}
