//! What a descent does to be allowed to end: it consults the referee, and gets the evidence that the referee lacks.

use super::{Descent, Need, Task};
use crate::backend::Scatter;
use crate::real::Precision;
use crate::solver::linear::cost::{self, Form, Rung};
use crate::solver::linear::hessian::factor::Grade;
use crate::solver::linear::history::{History, Rescale, Step};
use crate::solver::linear::objective::Point;
use crate::solver::linear::problem::promise;
use crate::solver::linear::stop::{Clues, Ending, Ruling, SampleProof, is_long, reaches_tail};

/// As shares of the objective: the least decrement that `f32` gradients resolve, and that at which a model with no
/// penalty has settled enough to be examined for separation.
const SINGLE_RESOLUTION: f64 = 1e-12;
pub(super) const SETTLED: f64 = 1e-9;
/// Where rounding may overstate a curvature this many times, more precision is cheaper than more iterations.
const MOST_OVERSTATEMENT: f64 = 1e3;
/// Rounds of a [`SampleProof`], and the factor by which the decrement must fall before another proof or examination.
const MOST_PROOF_ROUNDS: usize = 30;
const NEXT_TRY: f64 = 30.0;
/// A column holds huge cells if its curvature is this many times what rows of its typical size could give it.
const HUGE_CURVATURE: f64 = 1e4;

impl Descent<'_> {
    /// An L1 term moves the classes of a softmax together, along directions that only the joint Hessian knows.
    fn sees_all(&self) -> impl Fn(&Rung) -> bool + use<> {
        let least = if self.objective.is_smooth() { Form::Blocks } else { Form::Joint };
        move |rung| rung.form >= least
    }

    pub fn look_for_huge_cells(&mut self, curvatures: &[Scatter]) {
        let most = HUGE_CURVATURE * self.objective.weight;
        self.saw_huge_cells |= curvatures.iter().any(|curvature| {
            let columns = curvature.matrix.diag().into_iter().zip(&self.context.survey.spread);
            columns
                .take(self.objective.columns)
                .any(|(curvature, spread)| curvature.abs() > most * spread * spread)
        });
    }

    /// Their rows' decision values are beyond `f32`, and their curvature hides how flat the other rows are.
    fn meets_huge_cells(&self) -> bool {
        let moments = self.context.survey.moments(self.objective.target.weighting);
        !self.problem.is_loose()
            && (self.saw_huge_cells || moments.is_some_and(|moments| !moments.huge.is_empty()))
    }

    pub(super) fn may_see_more(&self) -> bool {
        !self.problem.is_loose() && !self.sees_all()(&self.rung()) && self.sees_all()(&self.ladder.top())
    }

    pub(super) fn clues(&self, step: &Step) -> Clues {
        let is_dense = self.rung().form.is_dense();
        Clues {
            decrement: if self.is_level {
                0.0
            } else if step.is_exact && self.damping == 0.0 {
                step.decrement * step.overstatement.min(MOST_OVERSTATEMENT)
            } else {
                f64::INFINITY
            },
            recent_fall: if is_dense { 0.0 } else { self.pace.recent_fall() },
            may_see_more: self.may_see_more(),
            is_dense,
            flattest: if self.meets_huge_cells() { 0.0 } else { step.flattest },
            iterations: self.iterations,
        }
    }

    /// Puts a point on all rows to the referee. Gives the gap that is left to steps, or what is needed instead.
    pub(super) fn consult(&mut self, step: &Step, goal: f64) -> Result<f64, Need> {
        let (rung, value, is_single) = (self.rung(), self.point.value, self.grade == Grade::Single);
        // Rows that were rounded to `f32` prove nothing about a finer tolerance, or beside huge cells. Their passes are
        // cheap, so they go on until the gradient alone would do, and one pass in `f64` confirms it.
        let is_draft =
            is_single && (self.problem.tolerance < promise(Precision::Single) || self.meets_huge_cells());
        let is_late = step.decrement <= 4.0 * goal || self.iterations >= 20;
        if is_single && is_late && step.overstatement > MOST_OVERSTATEMENT && !self.problem.is_loose() {
            // A sample can be singular where all rows are not.
            let has_more = rung.on_sample && self.ladder.next().is_some();
            return Err(if has_more { self.climb(|_| true) } else { self.promote(false) });
        }
        if step.decrement < self.examine_below * value {
            return Err(self.prepare_examination(step));
        }
        if self.objective.outputs() > 1 && self.meets_huge_cells() {
            self.referee.allow_for_huge_cells();
        }
        let clues = self.clues(step);
        let is_near = step.decrement <= 4.0 * goal || self.iterations >= self.problem.most_iterations;
        match self.referee.rule(&self.objective, &self.point, 0.0, clues) {
            // A rough point proves nothing, and must not be the last.
            ruling if self.is_rough && (is_near || !matches!(ruling, Ruling::GoOn)) => {
                self.shuns_rough = true;
                return Err(self.restart());
            }
            // A short step leaves coefficients just short of zero.
            Ruling::Over(_) if self.pace.was_short && !self.objective.is_smooth() => {}
            // Rows far down a tail only show by where a second descent leaves them.
            Ruling::Over(_) if self.is_blind && !self.has_descended_twice => {
                self.has_descended_twice = true;
                (self.examined, self.examine_below) = (self.point.theta.clone(), 0.0);
                self.point.theta.iter_mut().for_each(|theta| *theta /= 2.0);
                self.history = History::default();
                return Err(self.restart());
            }
            Ruling::Over(_) if is_draft => return Err(self.promote(true)),
            Ruling::Over(ending) => return Err(self.end(Some(ending))),
            Ruling::NeedsHessian => return Err(self.climb(self.sees_all())),
            Ruling::GoOn => {}
        }
        let is_slow = || cost::margin_is_cheaper(&self.objective, value, self.iterations, self.pace.spent);
        if self.iterations >= self.problem.most_iterations || (self.hands_over && is_slow()) {
            return Err(self.end(Some(self.referee.interrupt())));
        }
        let (gap, sample) = (self.referee.gap(), self.context.survey.sample.as_ref());
        let helps = |inflation: &f64| rung.form.is_dense() || *inflation >= 8.0;
        let inflation = sample
            .map(|sample| sample.inflation)
            .filter(helps)
            .filter(|_| !self.objective.unpenalised && !is_draft);
        let sampled_gap = inflation.map_or(f64::INFINITY, |inflation| 0.55 * inflation * step.decrement);
        if sampled_gap <= goal && gap > goal && step.decrement < self.proof_below && !self.pace.was_short {
            let mut proof = SampleProof::new(inflation.unwrap_or(1.0), &self.point);
            proof.advance(step.direction.clone());
            (self.trial, self.proof_below) = (proof.trial(&self.point), step.decrement / NEXT_TRY);
            self.task = Task::Proof(proof, f64::INFINITY, 0);
            return Err(Need::SampleGradient(step.decrement * goal / gap < SINGLE_RESOLUTION * value));
        }
        if is_single && step.decrement <= SINGLE_RESOLUTION * value {
            return Err(self.promote(true));
        }
        Ok(if sampled_gap > goal { gap.min(sampled_gap) } else { gap })
    }

    /// The examination needs an `f64` step on the best Hessian, taken here.
    fn prepare_examination(&mut self, step: &Step) -> Need {
        let top = self.ladder.top();
        if self.grade == Grade::Single {
            self.promote(false)
        } else if top.is_exact() && !self.rung().is_exact() {
            self.climb(Rung::is_exact)
        } else if top.is_exact() && (self.pace.has_moved() || self.grade == Grade::Rough) {
            self.grade = Grade::Double;
            Need::Curvature
        } else {
            let is_clear = top.is_exact() && !is_long(&self.objective, &self.context.survey, &step.direction);
            self.examine_below = if is_clear { 0.0 } else { step.decrement / self.point.value / NEXT_TRY };
            let is_doubtful = !is_clear || step.overstatement > MOST_OVERSTATEMENT;
            self.is_blind |=
                is_doubtful && reaches_tail(&self.objective, &self.context.survey, &self.point.theta);
            self.trial = step.direction.clone();
            Need::Examination
        }
    }

    /// One round of a proof, on the `sampled` objective. Descent goes on if it fails.
    pub(super) fn prove(
        &mut self,
        mut proof: SampleProof,
        sampled: Point,
        mut best: f64,
        rounds: usize,
    ) -> Need {
        if let Some((spent, corrected, ahead)) = proof.take(&self.objective, &self.point, sampled) {
            let metric = self.metric.as_ref().expect("a proof starts from a step");
            let step = metric.step(&self.objective, &ahead, &proof.history, Rescale::Freely);
            let clues = Clues { recent_fall: 0.0, ..self.clues(&step) };
            if let Ruling::Over(ending) = self.referee.rule(&self.objective, &corrected, spent, clues) {
                return self.end(Some(ending));
            }
            let is_hopeful = spent < 1.5 * self.referee.goal(self.point.value) && step.decrement < 3.0 * best;
            if !(is_hopeful && step.is_finite() && rounds < MOST_PROOF_ROUNDS) {
                return self.plan();
            }
            best = best.min(step.decrement);
            proof.advance(step.direction);
        }
        self.trial = proof.trial(&self.point);
        self.task = Task::Proof(proof, best, rounds + 1);
        self.need
    }

    /// Whether its step in `trial`, or its way since the last examination, separates some rows.
    pub fn examine(&mut self) -> crate::Result<Option<Ending>> {
        let Self { context, objective, point, trial, examined, .. } = self;
        let mut way = point.theta.clone();
        let before = std::mem::replace(examined, point.theta.clone());
        way.iter_mut().zip(before).for_each(|(way, before)| *way -= before);
        let values = |thetas: &[Vec<f64>]| {
            let models = Vec::from_iter(thetas.iter().map(|theta| (&*objective, &theta[..])));
            Ok(context.passes.in_double().gradient(context.batch(&models))?.loss)
        };
        Ending::if_partly_separated(objective, &context.survey, point, [std::mem::take(trial), way], values)
    }

    pub fn take_examination(&mut self, separable: Option<Ending>) {
        self.need = if separable.is_some() { self.end(separable) } else { self.plan() };
    }
}
