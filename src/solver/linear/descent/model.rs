//! One model's way to its optimum, as a state machine that says which pass it needs next.

use super::line::{Line, Verdict};
use super::metric::Metric;
use super::pace::{Advice, Pace};
use crate::backend::Loss;
use crate::real::Precision;
use crate::solver::linear::context::Context;
use crate::solver::linear::cost::{self, Form, Ladder, Rung};
use crate::solver::linear::hessian::factor::Grade;
use crate::solver::linear::hessian::history::{History, Rescale, Step};
use crate::solver::linear::objective::{Objective, Point};
use crate::solver::linear::problem::Problem;
use crate::solver::linear::stop::{Clues, Ending, Referee, Ruling, SampleProof, is_long};
use crate::vector::difference;

/// As shares of the objective: the least decrement that `f32` gradients resolve, and that at which a model with no
/// penalty has settled enough to be examined for separation.
const SINGLE_RESOLUTION: f64 = 1e-12;
const SETTLED: f64 = 1e-9;
/// Where rounding may overstate a curvature this many times, more precision is cheaper than more iterations.
const MOST_OVERSTATEMENT: f64 = 1e3;
const MOST_SAMPLE_STEPS: usize = 60;
/// Rounds of a [`SampleProof`], and the factor by which the decrement must fall before another proof or examination.
const MOST_PROOF_ROUNDS: usize = 30;
const NEXT_TRY: f64 = 30.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    /// The current rung's Hessian at `point`.
    Curvature,
    /// The gradient at `trial` over the sample, in `f64` if true.
    SampleGradient(bool),
    /// Whether `trial`, a step, separates some rows.
    Examination,
    /// The objective and its gradient at `trial`.
    Gradient,
    Nothing,
}

/// What the pass that was asked for belongs to.
enum Task {
    Start,
    Line(Line),
    /// With the least gap and the rounds so far.
    Proof(SampleProof, f64, usize),
}

pub(super) struct Descent<'a> {
    context: &'a Context<'a>,
    pub problem: &'a Problem,
    pub objective: Objective,
    pub need: Need,
    task: Task,
    pub point: Point,
    pub trial: Vec<f64>,
    pub iterations: usize,
    pub ending: Option<Ending>,
    pub referee: Referee,
    pub ladder: Ladder,
    pub grade: Grade,
    metric: Option<Metric>,
    history: History,
    /// Whether even `f64` Hessians miss a direction of little curvature, which only the history then knows.
    is_unresolved: bool,
    pace: Pace,
    /// While it is fitted to the sample, the number of its rows.
    sample_rows: Option<f64>,
    /// Whether it is still at a cold start, where every row has the same curvature.
    pub unmoved: bool,
    /// For an L1 model, whose Hessian is singular when few rows lie near the boundary.
    damping: f64,
    /// The decrement below which to try a [`SampleProof`], or to examine a model with no penalty.
    proof_below: f64,
    examine_below: f64,
    /// The parameters at the last examination.
    examined: Vec<f64>,
    /// Whether a slow SVC stops early, to be solved near its margin.
    hands_over: bool,
}

impl<'a> Descent<'a> {
    /// One of `models` that will share their passes.
    pub fn new(context: &'a Context<'a>, problem: &'a Problem, models: usize, hands_over: bool) -> Self {
        let objective = context.objective(problem);
        let mut ladder = Ladder::new(context, &objective, models);
        let warm = problem.start.as_ref().map(|start| objective.parameters(start, &context.survey.origin));
        // An L1 model's warm start belongs to a working set, which was chosen to fit a Hessian.
        if warm.is_some() && ladder.rung().form == Form::Diagonal {
            ladder.climb(|rung| rung.form == Form::ClassRows || !objective.is_smooth());
        }
        let may_round = objective.is_smooth() && objective.columns >= context.passes.rates().rough_columns;
        let double = if may_round { Grade::Rough } else { Grade::Double };
        Self {
            context,
            problem,
            need: Need::Gradient,
            task: Task::Start,
            point: Point::default(),
            unmoved: warm.is_none(),
            trial: warm.unwrap_or_else(|| objective.cold_start()),
            iterations: 0,
            ending: None,
            referee: Referee::new(problem, &objective, &context.survey),
            ladder,
            grade: context.passes.precision().pick(Grade::Single, double),
            metric: None,
            history: History::default(),
            is_unresolved: false,
            pace: Pace::default(),
            sample_rows: None,
            damping: 0.0,
            proof_below: f64::INFINITY,
            examine_below: if objective.unpenalised && !problem.is_loose() { SETTLED } else { 0.0 },
            examined: Vec::new(),
            hands_over: hands_over && objective.has_margin(),
            objective,
        }
    }

    pub fn rung(&self) -> Rung {
        self.ladder.rung()
    }

    /// Whether its passes run in `f64` although the rows are `f32`.
    pub fn is_promoted(&self) -> bool {
        self.grade != Grade::Single && self.context.passes.precision() == Precision::Single
    }

    /// Goes on from where it is, on a sample of this many rows or else on all.
    pub fn enter(&mut self, sample_rows: Option<f64>) {
        (self.sample_rows, self.iterations, self.history) = (sample_rows, 0, History::default());
        self.need = self.restart();
    }

    fn restart(&mut self) -> Need {
        if !self.point.theta.is_empty() {
            self.trial = self.point.theta.clone();
        }
        (self.task, self.pace) = (Task::Start, self.pace.restarted());
        Need::Gradient
    }

    /// Moves to `f64` passes. A Hessian that `f32` resolved is kept.
    pub fn promote(&mut self, keeps_hessian: bool) -> Need {
        if !keeps_hessian {
            (self.metric, self.history) = Default::default();
        }
        self.grade = Grade::Double;
        self.restart()
    }

    fn next_rung(&self) -> Option<Rung> {
        self.ladder.next().filter(|rung| rung.on_sample || self.sample_rows.is_none())
    }

    fn climb(&mut self, wanted: impl Fn(&Rung) -> bool) -> Need {
        self.ladder.climb(wanted);
        self.pace.start_rung();
        Need::Curvature
    }

    fn end(&mut self, ending: Option<Ending>) -> Need {
        if self.sample_rows.is_none() {
            (self.ending, self.metric, self.history) = (ending, None, History::default());
        }
        Need::Nothing
    }

    /// Takes the result of a gradient pass that cost `cost`.
    pub fn take_gradient(&mut self, new: Point, cost: f64) {
        let is_worse = |start: f64| new.value.is_nan() || new.value > start * (1.0 + 1e-5);
        self.need = match std::mem::replace(&mut self.task, Task::Start) {
            Task::Proof(proof, best, rounds) => self.prove(proof, new, best, rounds),
            Task::Line(line) => {
                self.pace.pay_for_pass(cost);
                self.search(line, new)
            }
            // The start misled, as when the sample lacks an outlier.
            Task::Start if !self.unmoved && is_worse(self.objective.cold_value()) => {
                (self.trial, self.metric, self.unmoved) = (self.objective.cold_start(), None, true);
                Need::Gradient
            }
            Task::Start => {
                self.pace.pay_for_pass(cost);
                self.point = new;
                self.plan()
            }
        };
    }

    /// Takes the Hessian at `point`, which `make` may fail to factor.
    pub fn take_curvature(&mut self, make: impl FnOnce(&Self) -> Option<Metric>) {
        self.metric = None;
        self.metric = make(self);
        self.pace.pay_for_hessian(self.rung().cost);
        // The cruder a Hessian, the more the recent steps still add to it.
        self.history.keep(match self.rung().form {
            Form::Diagonal => usize::MAX,
            _ if self.is_unresolved => usize::MAX,
            Form::ClassRows => 6,
            _ => 0,
        });
        self.need = if self.metric.is_some() { self.plan() } else { self.recover() };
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

    fn search(&mut self, mut line: Line, new: Point) -> Need {
        let is_stuck = self.pace.is_idle() || line.failures > 2;
        if is_stuck && self.grade == Grade::Double && self.rung().is_exact() && self.sample_rows.is_none() {
            let clues = self.clues(&line.step);
            if let Ruling::Over(ending) = self.referee.rule_between(&self.objective, &self.point, &new, clues) {
                return self.end(Some(ending));
            }
        }
        let noise = if self.grade == Grade::Single { 1e-5 } else { 1e-12 };
        match line.judge(&self.objective, &self.point, &new, noise) {
            Verdict::Fail => self.recover(),
            // A sample's Hessian that is wrong twice in one step misses rows that matter.
            Verdict::Retry
                if line.failures > 1
                    && self.rung().on_sample
                    && self.next_rung().is_some_and(|next| self.pace.has_paid_for(next)) =>
            {
                self.climb(|_| true)
            }
            Verdict::Retry => self.follow(line),
            Verdict::Accept => {
                let (old, length) = (&self.point, line.length);
                self.history
                    .push(difference(&new.theta, &old.theta), difference(&new.gradient, &old.gradient));
                self.history.keep(if self.rung().form == Form::ClassRows { 10 } else { usize::MAX });
                (self.point, self.unmoved, self.iterations) = (new, false, self.iterations + 1);
                self.pace.note_fall(self.objective.balance(&mut self.point) - line.change, length);
                if !self.objective.is_smooth() && self.rung().form.is_dense() {
                    let raised = (self.damping * (1.0 / length).min(100.0)).clamp(1e-7, 1e3);
                    self.damping = if length < 0.5 { raised } else { self.damping / 3.0 };
                }
                self.plan()
            }
        }
    }

    fn follow(&mut self, line: Line) -> Need {
        self.trial = line.step.from(&self.point, line.length);
        self.objective.reconcile(&mut self.trial);
        self.task = Task::Line(line);
        Need::Gradient
    }

    /// The next remedy when steps no longer help.
    fn recover(&mut self) -> Need {
        self.damping = 0.0;
        if self.grade == Grade::Rough && self.rung().form.is_dense() {
            self.grade = Grade::Double;
            Need::Curvature
        } else if self.sample_rows.is_some() {
            Need::Nothing
        } else if self.grade == Grade::Single {
            self.promote(self.ladder.next().is_some() && self.metric.is_some())
        } else if self.ladder.next().is_some() {
            self.climb(|_| true)
        } else if self.pace.retry() {
            self.history = History::default();
            Need::Curvature
        } else {
            self.end(Some(self.referee.last_word()))
        }
    }

    fn plan(&mut self) -> Need {
        if let Some(ending) = Ending::if_separated(&self.objective, &self.context.survey, &self.point) {
            return self.end(Some(ending));
        }
        let (rung, value) = (self.rung(), self.point.value);
        let goal = match self.sample_rows {
            // A sample's own optimum is about half a row's loss per parameter from the true one.
            Some(rows) => {
                0.05 * self.point.theta.len() as f64 * value.max(0.01 * self.objective.cold_value()) / rows
            }
            None => self.referee.goal(value),
        };
        let may_end = self.sample_rows.is_none() && !self.may_see_more();
        let Some(metric) = &mut self.metric else { return Need::Curvature };
        metric.tune(self.damping, if may_end { goal / 4.0 } else { 0.0 });
        let rescale = match rung.form {
            Form::Joint if self.pace.is_stale(rung.form, value) => Rescale::Softer,
            Form::Joint => Rescale::Never,
            _ => Rescale::Freely,
        };
        let mut step = metric.step(&self.objective, &self.point, &self.history, rescale);
        self.pace.pay_for_step(step.cost);
        if !step.is_finite() || step.decrement < -1e-6 * goal {
            return self.recover();
        }
        step.decrement = step.decrement.abs();
        self.is_unresolved = self.grade == Grade::Double && step.overstatement > 1.0 && self.objective.is_smooth();
        if self.damping > 0.0 && 4.0 * step.decrement <= goal {
            // Only an undamped decrement says how far the optimum is.
            self.damping = if self.damping > 1e-12 { self.damping / 100.0 } else { 0.0 };
            return self.plan();
        }
        let gap = if self.sample_rows.is_none() {
            match self.consult(&step, goal) {
                Ok(gap) => gap,
                Err(need) => return need,
            }
        } else if step.decrement <= goal || self.iterations >= MOST_SAMPLE_STEPS {
            self.point.theta = step.from(&self.point, f64::from(step.decrement <= goal));
            self.objective.reconcile(&mut self.point.theta);
            return Need::Nothing;
        } else {
            step.decrement
        };
        self.pace.note_point(step.decrement, gap, goal);
        let kinked = self.objective.loss == Loss::SquaredHinge;
        match self.pace.advise(rung, self.next_rung(), value, gap / goal, kinked) {
            Advice::Climb => self.climb(|_| true),
            Advice::Refresh => Need::Curvature,
            Advice::Keep if self.pace.has_stalled(rung.form) => self.recover(),
            Advice::Keep => self.follow(Line::new(step)),
        }
    }

    /// An L1 term moves the classes of a softmax together, along directions that only the joint Hessian knows.
    fn sees_all(&self) -> impl Fn(&Rung) -> bool + use<> {
        let least = if self.objective.is_smooth() { Form::Blocks } else { Form::Joint };
        move |rung| rung.form >= least
    }

    fn may_see_more(&self) -> bool {
        !self.problem.is_loose() && !self.sees_all()(&self.rung()) && self.sees_all()(&self.ladder.top())
    }

    fn clues(&self, step: &Step) -> Clues {
        let is_dense = self.rung().form.is_dense();
        Clues {
            decrement: if step.is_exact && self.damping == 0.0 { step.decrement } else { f64::INFINITY },
            recent_fall: if is_dense { 0.0 } else { self.pace.recent_fall() },
            may_see_more: self.may_see_more(),
            is_dense,
            iterations: self.iterations,
        }
    }

    /// Puts a point on all rows to the referee. Gives the gap that is left to steps, or what is needed instead.
    fn consult(&mut self, step: &Step, goal: f64) -> Result<f64, Need> {
        let (rung, value, is_single) = (self.rung(), self.point.value, self.grade == Grade::Single);
        let is_late = step.decrement <= 4.0 * goal || self.iterations >= 20;
        if is_single && is_late && step.overstatement > MOST_OVERSTATEMENT && !self.problem.is_loose() {
            // A sample can be singular where all rows are not.
            let has_more = rung.on_sample && self.ladder.next().is_some();
            return Err(if has_more { self.climb(|_| true) } else { self.promote(false) });
        }
        if step.decrement < self.examine_below * value {
            return Err(self.prepare_examination(step));
        }
        let clues = self.clues(step);
        match self.referee.rule(&self.objective, &self.point, 0.0, clues) {
            // A short step leaves coefficients just short of zero.
            Ruling::Over(_) if self.pace.was_short && !self.objective.is_smooth() => {}
            // With no exact Hessian, rows far down a tail only show by where a second descent leaves them.
            Ruling::Over(_) if self.examine_below > 0.0 && !self.ladder.top().is_exact() => {
                (self.examined, self.examine_below) = (self.point.theta.clone(), 0.0);
                self.point.theta.iter_mut().for_each(|theta| *theta /= 2.0);
                self.history = History::default();
                return Err(self.restart());
            }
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
        let inflation =
            sample.map(|sample| sample.inflation).filter(helps).filter(|_| !self.objective.unpenalised);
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
            self.examine_below =
                if is_clear { 0.0 } else { step.decrement / self.point.value / NEXT_TRY };
            self.trial = step.direction.clone();
            Need::Examination
        }
    }

    /// One round of a proof, on the `sampled` objective. Descent goes on if it fails.
    fn prove(&mut self, mut proof: SampleProof, sampled: Point, mut best: f64, rounds: usize) -> Need {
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
}
