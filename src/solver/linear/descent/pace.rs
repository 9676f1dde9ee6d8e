//! How fast a descent is going, and when that calls for a new Hessian.
//!
//! A better Hessian is bought once the passes made with the present one have cost as much, unless the rate of
//! progress says that the end is nearer than that. The cost is then within a small factor of the best choice's.

use crate::solver::linear::cost::{Form, Rung};

/// A Hessian is stale once the objective has fallen by this share since it was taken.
const STALE: f64 = 3e-3;
/// After a fall by this share, a Newton step is worth several of L-BFGS.
const FAR: f64 = 0.2;

#[derive(PartialEq, Debug)]
pub(super) enum Advice {
    Keep,
    Refresh,
    Climb,
}

#[derive(Default)]
pub(super) struct Pace {
    /// Since the Hessian was taken: the decrement at each point, and the fall of the objective.
    decrements: Vec<f64>,
    fallen: f64,
    /// The fall in each step.
    falls: Vec<f64>,
    /// Whether the last step was cut short.
    pub was_short: bool,
    pass_cost: f64,
    step_cost: f64,
    /// What was spent since the Hessian was taken, on this rung, and in all.
    on_hessian: f64,
    on_rung: f64,
    pub spent: f64,
    /// The least decrement and gap so far, with the fall and the steps since either last halved.
    records: Option<(f64, f64)>,
    idle_fall: f64,
    idle_steps: usize,
    /// Whether a stall has had a new Hessian, and nothing has improved since.
    retried: bool,
}

impl Pace {
    /// The pace on other rows or in other arithmetic, where the Hessian is as stale as it was.
    pub fn restarted(&self) -> Self {
        Self { fallen: self.fallen, ..Self::default() }
    }

    pub fn pay_for_pass(&mut self, cost: f64) {
        self.pass_cost = cost;
        (self.on_hessian, self.on_rung, self.spent) =
            (self.on_hessian + cost, self.on_rung + cost, self.spent + cost);
    }

    pub fn pay_for_hessian(&mut self, cost: f64) {
        (self.on_hessian, self.on_rung, self.spent) = (0.0, self.on_rung + cost, self.spent + cost);
        (self.decrements, self.fallen) = Default::default();
    }

    /// A better rung would not make proximal steps cheaper, but a fresher Hessian makes them fewer.
    pub fn pay_for_step(&mut self, cost: f64) {
        (self.step_cost, self.on_hessian, self.spent) = (cost, self.on_hessian + cost, self.spent + cost);
    }

    pub fn start_rung(&mut self) {
        (self.on_rung, self.idle_steps) = (0.0, 0);
    }

    pub fn note_fall(&mut self, fall: f64, length: f64) {
        self.falls.push(fall);
        (self.fallen, self.idle_fall, self.was_short) =
            (self.fallen + fall, self.idle_fall + fall, length < 1.0);
    }

    /// Notes a point. Halving its decrement or its gap is progress, and so is a fall by more than the `goal`.
    pub fn note_point(&mut self, decrement: f64, gap: f64, goal: f64) {
        self.decrements.push(decrement);
        self.idle_steps += 1;
        let records = match self.records {
            Some(old) if self.idle_fall <= goal && decrement >= old.0 / 2.0 && gap >= old.1 / 2.0 => return,
            Some(old) if self.idle_fall <= goal => (decrement.min(old.0), gap.min(old.1)),
            _ => (decrement, gap),
        };
        (self.records, self.idle_fall, self.idle_steps, self.retried) = (Some(records), 0.0, 0, false);
    }

    /// Whether the last step made no progress.
    pub fn is_idle(&self) -> bool {
        self.idle_steps > 0 || self.retried
    }

    pub fn has_stalled(&self, form: Form) -> bool {
        self.idle_steps > if form == Form::Joint { 12 } else { 60 }
    }

    /// Whether a stall may have a new Hessian: once, until there is progress again.
    pub fn retry(&mut self) -> bool {
        self.idle_steps = 0;
        !std::mem::replace(&mut self.retried, true)
    }

    /// What the last ten steps gained.
    pub fn recent_fall(&self) -> f64 {
        self.falls.iter().rev().take(10).sum()
    }

    pub fn has_moved(&self) -> bool {
        self.decrements.len() > 1
    }

    pub fn is_stale(&self, form: Form, value: f64) -> bool {
        self.fallen > value * if form == Form::Diagonal { 1.0 } else { STALE }
    }

    pub fn has_paid_for(&self, rung: Rung) -> bool {
        self.on_rung >= rung.cost
    }

    /// What to do about the Hessian while the gap is `shortfall` times the goal.
    ///
    /// A short step on a `kinked` loss means that rows have entered it, which the Hessian does not know.
    pub fn advise(&self, rung: Rung, next: Option<Rung>, value: f64, shortfall: f64, kinked: bool) -> Advice {
        let (stale, steps) = (self.is_stale(rung.form, value), self.decrements.len() - 1);
        let span = steps.min(if rung.form == Form::Joint { 2 } else { 4 });
        let rate = (self.decrements[steps] / self.decrements[steps - span]).powf(1.0 / span.max(1) as f64);
        // Even a new Hessian needs two more passes.
        let passes_saved = if rate < 1.0 { shortfall.ln() / -rate.ln() - 2.0 } else { f64::INFINITY };
        // A stale Hessian is refreshed a few times before its kind is blamed.
        let tries = if stale && rung.form != Form::Diagonal { 3.0 } else { 1.0 };
        let repays =
            |next: Rung| self.on_rung >= tries * next.cost && passes_saved * self.pass_cost >= next.cost;
        if (steps >= 2 || stale) && next.is_some_and(repays) {
            return Advice::Climb;
        }
        let kinked = kinked && self.was_short && steps > 0 && rung.is_exact();
        let is_due = match rung.form {
            Form::Diagonal => stale,
            // The uncertain rows change ever more slowly, and each refresh costs the history.
            Form::ClassRows => {
                steps >= 3 && (self.fallen > FAR / 2.0 * value || steps >= self.falls.len() / 3)
            }
            _ => stale || kinked || steps >= if rung.is_exact() { 3 } else { 12 },
        };
        let is_paid =
            self.on_hessian * if kinked || self.fallen > FAR * value { 2.0 } else { 1.0 } >= rung.cost;
        let repays = passes_saved * (self.pass_cost + self.step_cost) >= rung.cost;
        if is_due && is_paid && repays { Advice::Refresh } else { Advice::Keep }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(steps: i32, rate: f64) -> Pace {
        let mut pace = Pace::default();
        for step in 0..steps {
            pace.pay_for_pass(1.0);
            pace.note_point(rate.powi(step), 1.0, 1e-8);
        }
        pace
    }

    #[test]
    fn a_hessian_is_bought_once_passes_have_cost_as_much_and_the_end_is_far() {
        let rung = |form, cost| Rung { form, on_sample: false, cost, entries: 0.0 };
        let advice = |pace: Pace| {
            pace.advise(rung(Form::Diagonal, 0.0), Some(rung(Form::Joint, 20.0)), 1.0, 1e4, false)
        };
        assert_eq!(
            [after(19, 0.9), after(20, 0.9), after(20, 0.1)].map(advice),
            [Advice::Keep, Advice::Climb, Advice::Keep]
        );
    }

    #[test]
    fn slow_progress_is_no_stall() {
        assert!(!after(500, 0.9).has_stalled(Form::Joint) && after(20, 1.0).has_stalled(Form::Joint));
    }
}
