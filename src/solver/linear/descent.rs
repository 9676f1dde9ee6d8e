//! One model's way to its optimum, as a state machine that says which pass it needs next.
//!
//! A better Hessian is bought once the passes made with the present one have cost as much, unless the rate of
//! progress says that the end is nearer than that. The cost is then within a small factor of the best choice's.

use super::curvature::Block;
use super::factor::Grade;
use super::history::History;
use super::ladder::{Form, Rung, ladder};
use super::line::{Line, Verdict};
use super::metric::{Metric, Rescale, Step};
use super::objective::{Objective, Point};
use super::rare::Rare;
use super::survey::Survey;
use super::*;
use crate::backend::cpu::ROUGH_COLUMNS;
use crate::real::Precision;

/// A Hessian is stale once the objective has fallen by this share since it was taken.
const STALE: f64 = 3e-3;
/// Past this factor of doubt in a decrement, more precision is cheaper than more iterations.
const MOST_DOUBT: f64 = 1e3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Need {
    /// The objective and its gradient at `trial`.
    Gradient,
    /// The current rung's Hessian at `point`.
    Curvature,
    /// Exact Newton steps in `f64`, to settle what the decrement cannot.
    Finish,
    Nothing(Stop),
}

/// The rows that a model is being fitted to.
#[derive(Clone, Copy)]
pub(super) struct Stage {
    /// On the sample, the number of its rows.
    pub sample_rows: Option<f64>,
    /// How many rows of X one row of the sample stands for, at most.
    pub inflation: f64,
    pub precision: Precision,
    /// Whether a slow SVC stops early, to be solved near its [`margin`].
    pub hands_over: bool,
}

pub(super) struct Descent {
    pub objective: Objective,
    pub need: Need,
    pub point: Point,
    pub trial: Vec<f64>,
    /// Whether its passes run in `f64` whatever the rows are stored in.
    pub precise: bool,
    pub iterations: usize,
    /// Whether it is still at its start, where every row has the same curvature.
    pub unmoved: bool,
    pub rungs: Vec<Rung>,
    pub rare: Rare,
    level: usize,
    /// Whether `f64` Hessians may come from rounded rows; see [`Grade::Rough`].
    may_round: bool,
    most_iterations: usize,
    stage: Stage,
    start_value: f64,
    metric: Option<Metric>,
    history: History,
    /// The step being tried.
    search: Option<Line>,
    /// Whether the optimum is reached, and that step only refines it.
    closing: bool,
    last_length: f64,
    /// For an L1 model, whose Hessian is singular when few rows lie near the boundary.
    damping: f64,
    /// Since the Hessian was taken: the fall of the objective, and the estimated gap after each step.
    fallen: f64,
    gaps: Vec<f64>,
    /// The fall in each step.
    falls: Vec<f64>,
    pass_cost: f64,
    /// The cost of passes since the Hessian was taken, of everything on this rung, and of everything.
    spent: [f64; 3],
}

impl Descent {
    pub fn new(problem: &Problem, problems: &Problems, survey: &Survey<'_>, stage: Stage) -> Self {
        let objective = Objective::new(problem, problems, survey);
        let (rungs, level) = ladder(&objective, survey, problems.models.len());
        let (cold, start_value) = objective.start();
        let warm =
            problem.start.as_ref().map(|start| objective.parameters(&start.0, &start.1, &survey.origin));
        // A warm start belongs to a working set, which was chosen to fit a Hessian.
        let level = if warm.is_some() { level.max(1).min(rungs.len() - 1) } else { level };
        let (unmoved, trial) = (warm.is_none(), warm.unwrap_or(cold));
        Self {
            may_round: objective.is_smooth() && objective.columns >= ROUGH_COLUMNS,
            objective,
            need: Need::Gradient,
            point: Point::default(),
            trial,
            precise: false,
            iterations: 0,
            unmoved,
            rungs,
            rare: Rare::default(),
            level,
            most_iterations: problem.most_iterations,
            stage,
            start_value,
            metric: None,
            history: History::default(),
            search: None,
            closing: false,
            last_length: 1.0,
            damping: 0.0,
            fallen: 0.0,
            gaps: Vec::new(),
            falls: Vec::new(),
            pass_cost: 0.0,
            spent: [0.0; 3],
        }
    }

    pub fn rung(&self) -> Rung {
        self.rungs[self.level]
    }

    /// The objective as a share of that at the start.
    pub fn progress(&self) -> f64 {
        self.point.value / self.start_value
    }

    /// Goes on from where it is, on other rows or in other arithmetic.
    pub fn enter(&mut self, stage: Stage) {
        if !self.point.theta.is_empty() {
            self.trial = self.point.theta.clone();
        }
        (self.stage, self.need, self.search, self.iterations) = (stage, Need::Gradient, None, 0);
        (self.history, self.gaps, self.falls) = Default::default();
        (self.spent, self.closing) = ([0.0; 3], false);
    }

    /// Moves to `f64` passes.
    pub fn promote(&mut self) -> Need {
        let iterations = self.iterations;
        self.enter(self.stage);
        (self.precise, self.metric, self.iterations) = (true, None, iterations);
        Need::Gradient
    }

    pub fn is_single(&self) -> bool {
        self.stage.precision == Precision::Single && !self.precise
    }

    fn grade(&self) -> Grade {
        match self.rung().form {
            _ if self.is_single() => Grade::Single,
            Form::Blocks | Form::Joint if self.may_round && !self.precise => Grade::Rough,
            _ => Grade::Double,
        }
    }

    /// Whether its next Hessian may come from rounded rows, which blur it no more than `f32` sums do.
    pub fn is_rough(&self) -> bool {
        self.grade() != Grade::Double
    }

    fn next_rung(&self) -> Option<Rung> {
        self.rungs
            .get(self.level + 1)
            .copied()
            .filter(|rung| rung.on_sample || self.stage.sample_rows.is_none())
    }

    /// The level that an L1 model must reach before it ends. Its term moves the classes of a softmax together, along
    /// directions whose curvature only the joint Hessian knows.
    fn joint_to_come(&self) -> Option<usize> {
        let first = self.rungs.iter().position(|rung| rung.form == Form::Joint);
        first.filter(|&first| first > self.level && !self.objective.is_smooth())
    }

    fn climb(&mut self) -> Need {
        self.level += 1;
        self.spent[1] = 0.0;
        Need::Curvature
    }

    /// The gap to the optimum that is small enough.
    fn goal(&self) -> f64 {
        match self.stage.sample_rows {
            // A sample's own optimum is about half a row's loss per parameter from the true one.
            Some(rows) => {
                0.05 * self.point.theta.len() as f64 * self.point.value.max(0.01 * self.start_value) / rows
            }
            None => self.stage.precision.pick(1e-6, 1e-8) * self.point.value,
        }
    }

    /// Takes the result of a gradient pass that cost `cost`.
    pub fn take_gradient(&mut self, new: Point, cost: f64) {
        self.pass_cost = cost;
        self.spent.iter_mut().for_each(|spent| *spent += cost);
        self.need = match self.search.take() {
            Some(line) => self.judge(new, line),
            None if !self.unmoved && (new.value.is_nan() || new.value > self.start_value * (1.0 + 1e-5)) => {
                // The sample misled, as when it lacks an outlier.
                (self.trial, self.metric, self.unmoved) = (self.objective.start().0, None, true);
                Need::Gradient
            }
            None => {
                self.point = new;
                self.plan()
            }
        };
    }

    /// Takes the Hessian at `point`.
    pub fn take_curvature(&mut self, blocks: Vec<Block>, spread: &[f64]) {
        let rung = self.rung();
        self.metric = None;
        self.metric = Metric::new(blocks, &self.objective, spread, self.grade());
        self.spent = [0.0, self.spent[1] + rung.cost, self.spent[2] + rung.cost];
        self.fallen = 0.0;
        self.gaps.clear();
        if rung.form != Form::Diagonal {
            self.history = History::default();
        }
        self.need = if self.metric.is_some() { self.plan() } else { self.recover(f64::INFINITY) };
    }

    fn judge(&mut self, new: Point, mut line: Line) -> Need {
        let noise = if self.is_single() { 1e-5 } else { 1e-12 };
        let verdict = line.judge(&self.objective, &self.point, &new, noise);
        if self.closing {
            if line.change <= 0.1 * self.goal() {
                self.point = new;
            }
            return Need::Nothing(Stop::Optimum);
        }
        if verdict == Verdict::Accept {
            self.history.push(
                difference(&new.theta, &self.point.theta),
                difference(&new.gradient, &self.point.gradient),
            );
            (self.point, self.last_length, self.unmoved) = (new, line.length, false);
            let fall = self.objective.balance(&mut self.point) - line.change;
            self.fallen += fall;
            self.falls.push(fall);
            self.iterations += 1;
            if !self.objective.is_smooth() && self.rung().form != Form::Diagonal {
                let raised = (self.damping * (1.0 / line.length).min(100.0)).clamp(1e-7, 1e3);
                self.damping = if line.length < 0.5 { raised } else { self.damping / 3.0 };
            }
            return self.plan();
        }
        if verdict == Verdict::Fail
            || (line.failures > 4 && line.change.abs() <= noise * 1e-4 * self.point.value)
        {
            return self.recover(line.step.decrement);
        }
        if line.failures > 1
            && self.rung().on_sample
            && self.next_rung().is_some_and(|next| self.spent[1] >= next.cost)
        {
            return self.climb();
        }
        self.follow(line)
    }

    fn follow(&mut self, line: Line) -> Need {
        self.trial = line.trial(&self.point);
        self.search = Some(line);
        Need::Gradient
    }

    /// The next remedy when steps no longer help.
    fn recover(&mut self, decrement: f64) -> Need {
        let decrement = if std::mem::take(&mut self.damping) > 0.0 { f64::INFINITY } else { decrement };
        if self.grade() == Grade::Rough {
            self.may_round = false;
            Need::Curvature
        } else if self.stage.sample_rows.is_some() {
            Need::Nothing(Stop::NoProgress)
        } else if self.next_rung().is_some() {
            self.climb()
        } else if self.is_single() {
            self.promote()
        } else if self.rung().is_exact() {
            Need::Finish
        } else if self.fallen > self.goal() {
            self.history = History::default();
            Need::Curvature
        } else {
            Need::Nothing(if 10.0 * decrement <= self.goal() { Stop::Optimum } else { Stop::NoProgress })
        }
    }

    fn is_stale(&self) -> bool {
        self.fallen > self.point.value * if self.rung().form == Form::Diagonal { 1.0 } else { STALE }
    }

    /// An estimate, on the safe side, of how far the objective is above its optimum.
    fn gap(&self, metric: &Metric, step: &Step) -> f64 {
        let rung = self.rung();
        if self.stage.sample_rows.is_some() {
            return step.decrement;
        }
        if !step.settled {
            return 2.0 * self.goal();
        }
        if rung.form == Form::Diagonal {
            // Recent progress is only a guess, which a direction of little curvature can fool. Where a Hessian is
            // within reach, the proof comes from the ridge or from that.
            let recent: f64 = self.falls.iter().rev().take(10).sum();
            let guess = if self.next_rung().is_some() {
                f64::INFINITY
            } else {
                (100.0 * step.decrement).max(10.0 * recent)
            };
            return guess.min(self.ridge_bound(metric, step));
        }
        // The sample's Hessian, not scaled up to all rows, is below the true one.
        let mut doubt = if rung.on_sample { self.stage.inflation.max(4.0) } else { 4.0 };
        doubt *=
            if rung.form == Form::Blocks { 10.0 } else { 1.0 } * if self.is_stale() { 10.0 } else { 1.0 };
        doubt *= (step.blur * (metric.dominance / 10.0).max(1.0)).min(MOST_DOUBT);
        let slopes = metric.reduced(&self.objective, &self.point.gradient);
        let gap = 0.5 * doubt * step.decrement + self.rare.gap(&self.objective, &self.point, &slopes);
        if gap > self.goal() || self.history.pairs.is_empty() || !self.objective.is_smooth() {
            return gap;
        }
        gap.max(
            0.5 * doubt
                * metric.step(&self.objective, &self.point, &History::default(), Rescale::Never).decrement,
        )
    }

    /// The gap that the ridge alone allows, with the step's decrement for the unpenalised intercept.
    fn ridge_bound(&self, metric: &Metric, step: &Step) -> f64 {
        if !self.objective.is_smooth() || self.objective.unpenalised {
            return f64::INFINITY;
        }
        let gradient = metric.reduced(&self.objective, &self.point.gradient);
        let terms =
            gradient.iter().zip(self.objective.ridge.iter().cycle()).filter(|(_, ridge)| **ridge > 0.0);
        terms.map(|(g, ridge)| g * g / ridge).sum::<f64>() + 100.0 * step.decrement
    }

    fn plan(&mut self) -> Need {
        let may_end = self.stage.sample_rows.is_none() && self.joint_to_come().is_none();
        let slight = if may_end { self.goal() / 4.0 } else { 0.0 };
        self.metric.iter_mut().for_each(|metric| metric.tune(self.damping, slight));
        let Some(metric) = &self.metric else { return Need::Curvature };
        let (rung, on_sample) = (self.rung(), self.stage.sample_rows.is_some());
        if self.objective.unpenalised && self.point.value <= 1e-7 * self.objective.row_weight {
            return Need::Nothing(Stop::Separable);
        }
        let rescale = match rung.form {
            Form::Joint if self.is_stale() => Rescale::Softer,
            Form::Joint => Rescale::Never,
            _ => Rescale::Freely,
        };
        let step = metric.step(&self.objective, &self.point, &self.history, rescale);
        // A better rung would not make steps cheaper, but a fresher Hessian makes them fewer.
        self.spent = [self.spent[0] + step.cost, self.spent[1], self.spent[2] + step.cost];
        if !step.is_descent() || step.decrement < -1e-6 * self.goal() {
            return self.recover(f64::INFINITY);
        }
        let (gap, dominance) = (self.gap(metric, &step), metric.dominance);
        if self.damping > 0.0 && gap <= self.goal() {
            // Only an undamped decrement says how far the optimum is.
            self.damping = if self.damping > 1e-12 { self.damping / 100.0 } else { 0.0 };
            return self.plan();
        }
        self.gaps.push(gap);
        let at_rounding = step.decrement <= 1e-6 * self.goal();
        if rung.form == Form::Diagonal && at_rounding && gap > self.goal() && self.next_rung().is_some() {
            return self.climb();
        }
        let is_late = gap <= 1e4 * self.goal() || self.iterations >= 20;
        if step.blur > MOST_DOUBT && self.is_single() && !on_sample && is_late {
            // A sample can be singular where all rows are not.
            return if rung.on_sample && self.next_rung().is_some() { self.climb() } else { self.promote() };
        }
        if gap <= self.goal() {
            if let Some(need) = self.conclude(&step, gap, dominance) {
                return need;
            }
        } else if let Some(need) = self.reconsider(step.cost) {
            return need;
        }
        let hands_over = self.stage.hands_over
            && margin::is_cheaper(&self.objective, self.point.value, self.iterations, self.spent[2]);
        if hands_over || self.iterations >= if on_sample { 60 } else { self.most_iterations } {
            return Need::Nothing(Stop::IterationLimit);
        }
        let patience = if rung.form == Form::Joint { 25 } else { 100 };
        let is_flat = |steps: usize| self.falls.iter().rev().take(steps).sum::<f64>() <= self.goal();
        let same_gap = self.gaps.len() > patience && self.gaps[self.gaps.len() - 1 - patience] <= 2.0 * gap;
        // Steps that follow the rounding of `f32` can outlast any number of Hessians.
        let stalled = (same_gap || (self.is_single() && self.falls.len() > patience)) && is_flat(patience);
        if stalled { self.recover(step.decrement) } else { self.follow(Line::new(step)) }
    }

    /// What is left to do once the gap looks small enough; `None` for one more step.
    fn conclude(&mut self, step: &Step, gap: f64, dominance: f64) -> Option<Need> {
        let rung = self.rung();
        if self.stage.sample_rows.is_some() {
            self.point.theta = step.from(&self.point, 1.0);
            return Some(Need::Nothing(Stop::Optimum));
        }
        if let Some(joint) = self.joint_to_come() {
            self.level = joint - 1;
            return Some(self.climb());
        }
        if self.can_finish() && (self.objective.unpenalised || dominance > 10.0 * MOST_DOUBT) {
            return Some(Need::Finish);
        }
        // Rows enter and leave the hinge at once, so its Hessian can be stale after the shortest step.
        let hinge = self.objective.loss == Loss::SquaredHinge;
        let doubtful =
            rung.form != Form::Diagonal && (self.is_stale() || (hinge && self.fallen > 1e3 * self.goal()));
        if doubtful && rung.cost <= if hinge { 0.5 } else { 0.2 } * self.spent[2] {
            return Some(Need::Curvature);
        }
        if self.last_length < 1.0 && gap > 1e-4 * self.goal() {
            return None;
        }
        // A last Newton step doubles the digits, and with an L1 term restores the zeros that a short step missed.
        // It must be tried, since a row that has no curvature yet can lie in its way.
        let trusted = rung.is_exact() && !hinge && step.blur == 1.0 && !self.is_stale();
        if (trusted && gap > 1e-6 * self.goal()) || (!self.objective.is_smooth() && self.last_length < 1.0) {
            self.closing = true;
            return Some(self.follow(Line::new(step.clone())));
        }
        Some(Need::Nothing(Stop::Optimum))
    }

    pub fn can_finish(&self) -> bool {
        self.rungs.last().is_some_and(Rung::is_exact)
    }

    /// Asks for a new Hessian if that is likely to be cheaper than going on with this one.
    fn reconsider(&mut self, step_cost: f64) -> Option<Need> {
        let (rung, stale, steps) = (self.rung(), self.is_stale(), self.gaps.len() - 1);
        let span = steps.min(if rung.form == Form::Joint { 2 } else { 4 });
        let rate = (self.gaps[steps] / self.gaps[steps - span]).powf(1.0 / span.max(1) as f64);
        let passes_left =
            if rate < 1.0 { (self.goal() / self.gaps[steps]).ln() / rate.ln() } else { f64::INFINITY };
        let at_stake = (passes_left - 2.0) * self.pass_cost;
        if let Some(next) = self.next_rung() {
            let tried = if stale && rung.form != Form::Diagonal { 3.0 } else { 1.0 };
            if (steps >= 2 || stale) && self.spent[1] >= tried * next.cost && at_stake >= next.cost {
                return Some(self.climb());
            }
        }
        // A short step on the hinge means that rows have entered it.
        let kinked = self.objective.loss == Loss::SquaredHinge
            && self.last_length < 1.0
            && steps > 0
            && rung.is_exact();
        let worthwhile = stale
            || kinked
            || (rung.is_exact() && steps >= 3)
            || (rung.form != Form::Diagonal && steps >= 12);
        // Far from the optimum, a Newton step is worth several of L-BFGS.
        let paid = self.spent[0] * if kinked || self.fallen > 0.2 * self.point.value { 2.0 } else { 1.0 }
            >= rung.cost;
        (worthwhile && paid && (passes_left - 2.0) * (self.pass_cost + step_cost) >= rung.cost)
            .then_some(Need::Curvature)
    }
}
