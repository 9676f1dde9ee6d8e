//! One model's way to its optimum, as a state machine that says which pass it needs next.

mod ending;

use super::line::{Line, Verdict};
use super::metric::Metric;
use super::pace::{Advice, Pace};
use crate::backend::Loss;
use crate::real::Precision;
use crate::solver::linear::context::Context;
use crate::solver::linear::cost::{self, Form, Ladder, Rung};
use crate::solver::linear::hessian::factor::Grade;
use crate::solver::linear::history::{History, Rescale};
use crate::solver::linear::objective::{Objective, Point};
use crate::solver::linear::problem::Problem;
use crate::solver::linear::stop::{Ending, Referee, Ruling, SampleProof};
use crate::vector::{difference, dot};

/// A Hessian is singular if damping overstates a curvature this many times. The rounding of the gradient alone then gives
/// a decrement of up to this share of the objective.
const SINGULAR: f64 = 1e6;
const ROUNDED_SLOPE: f64 = 1e-15;
/// A sample is not worth more steps than this.
const MOST_SAMPLE_STEPS: usize = 60;
/// A step that should gain this share of the objective is long beside the errors of a rough gradient.
const LONG_STEP: f64 = 1e-4;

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
    /// Whether its Hessian cannot rule out rows that are separated, and too far down the loss's tail to show.
    pub is_blind: bool,
    has_descended_twice: bool,
    /// Whether its Hessian is singular, and no slope is left but rounding.
    is_level: bool,
    /// Whether a Hessian has shown them.
    saw_huge_cells: bool,
    /// Whether `point` came from a rough pass, and whether such passes have misled it.
    is_rough: bool,
    shuns_rough: bool,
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
            is_blind: objective.unpenalised && !ladder.top().is_exact(),
            ladder,
            grade: context.passes.precision().pick(Grade::Single, double),
            metric: None,
            history: History::default(),
            is_unresolved: false,
            pace: Pace::default(),
            sample_rows: None,
            damping: 0.0,
            proof_below: f64::INFINITY,
            examine_below: if objective.unpenalised && !problem.is_loose() { ending::SETTLED } else { 0.0 },
            examined: Vec::new(),
            is_level: false,
            saw_huge_cells: false,
            has_descended_twice: problem.is_loose(),
            is_rough: false,
            shuns_rough: objective.unpenalised || !objective.is_smooth(),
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

    pub fn outlier_columns(&self) -> Vec<usize> {
        if self.rung().form.is_dense() {
            return Vec::new();
        }
        cost::outlier_columns(&self.context.survey, &self.objective, self.iterations)
    }

    fn outliers(&self) -> &[usize] {
        self.metric.as_ref().map_or(&[], Metric::outliers)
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

    /// Whether the gradient that it needs may be rough, since the end is still far.
    pub fn only_steers(&self) -> bool {
        let is_far = match &self.task {
            Task::Start => self.unmoved && self.point.theta.is_empty(),
            Task::Line(line) => line.step.decrement > LONG_STEP * self.point.value,
            Task::Proof(..) => false,
        };
        is_far && self.grade == Grade::Single && !self.shuns_rough
    }

    /// Takes the result of a gradient pass that cost `cost`.
    pub fn take_gradient(&mut self, new: Point, cost: f64, is_rough: bool) {
        let is_worse = |start: f64| new.value.is_nan() || new.value > start * (1.0 + 1e-5);
        self.need = match std::mem::replace(&mut self.task, Task::Start) {
            Task::Proof(proof, best, rounds) => self.prove(proof, new, best, rounds),
            Task::Line(line) => {
                self.pace.pay_for_pass(cost);
                self.search(line, new, is_rough)
            }
            // The start misled, as when the sample lacks an outlier.
            Task::Start if !self.unmoved && is_worse(self.objective.cold_value()) => {
                (self.trial, self.metric, self.unmoved) = (self.objective.cold_start(), None, true);
                Need::Gradient
            }
            Task::Start => {
                self.pace.pay_for_pass(cost);
                (self.point, self.is_rough) = (new, is_rough);
                self.plan()
            }
        };
    }

    /// Takes the Hessian at `point`, which `make` may fail to factor.
    pub fn take_curvature(&mut self, make: impl FnOnce(&Self) -> Option<Metric>) {
        let had = self.outliers().len();
        self.metric = None;
        self.metric = make(self);
        self.pace.pay_for_hessian(self.rung().cost);
        // The cruder a Hessian, the more the recent steps still add to it.
        self.history.keep(match self.rung().form {
            Form::Diagonal => usize::MAX,
            _ if self.outliers().len() > had => 0,
            _ if self.is_unresolved => usize::MAX,
            Form::ClassRows => 6,
            _ => 0,
        });
        self.need = if self.metric.is_some() { self.plan() } else { self.recover() };
    }

    /// Whether a step that has next to nothing to gain turned the slope around.
    fn straddles(&self, new: &Point) -> bool {
        let step = difference(&new.theta, &self.point.theta);
        let (before, after) = (dot(&self.point.gradient, &step).abs(), dot(&new.gradient, &step));
        after >= 0.01 * before && before <= 100.0 * self.referee.goal(self.point.value)
    }

    fn search(&mut self, mut line: Line, new: Point, is_rough: bool) -> Need {
        // Where coefficients cancel, rounding them moves the objective more than a step does.
        if (self.is_rough || is_rough) && line.failures > 1 {
            self.shuns_rough = true;
            return self.restart();
        }
        let is_exact = self.grade == Grade::Double && self.rung().is_exact() && self.sample_rows.is_none();
        if is_exact && (self.pace.is_idle() || line.failures > 2) && self.straddles(&new) {
            let clues = self.clues(&line.step);
            if let Ruling::Over(ending) = self.referee.rule_between(&self.objective, &self.point, &new, clues)
            {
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
                let [mut step, mut change] =
                    [difference(&new.theta, &old.theta), difference(&new.gradient, &old.gradient)];
                self.outliers().iter().for_each(|&i| (step[i], change[i]) = (0.0, 0.0));
                self.history.push(step, change);
                self.history.keep(if self.rung().form == Form::ClassRows { 10 } else { usize::MAX });
                (self.point, self.unmoved, self.iterations) = (new, false, self.iterations + 1);
                self.is_rough = is_rough;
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
        // Along exactly dependent columns the slope is only rounding, which the history would chase to any size.
        self.is_level = false;
        if self.grade == Grade::Double && step.overstatement > SINGULAR && self.objective.is_smooth() {
            let plain = metric.step(&self.objective, &self.point, &History::default(), Rescale::Never);
            if plain.decrement.abs() <= ROUNDED_SLOPE * value {
                (step, self.is_level) = (plain, true);
            }
        }
        if !step.is_finite() || step.decrement < -1e-6 * goal {
            return self.recover();
        }
        step.decrement = step.decrement.abs();
        self.is_unresolved =
            self.grade == Grade::Double && step.overstatement > 1.0 && self.objective.is_smooth();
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
            // The curvature of a huge cell's row changes with every step.
            Advice::Keep if self.pace.has_moved() && !self.outlier_columns().is_empty() => Need::Curvature,
            Advice::Keep => self.follow(Line::new(step)),
        }
    }
}
