//! Dual coordinate ascent in random order (Hsieh et al., 2008; Shalev-Shwartz and Zhang, 2013).
//!
//! Every row has a residual r, and w = −Xᵀr / ridge. A step solves for one [`row`]'s residual with the others held.
//!
//! That is slow where rows share a column that the ridge holds only loosely, such as a frequent word, and impossible
//! for a free intercept. Those columns are tied by a spring κ to a centre that follows them with momentum (Lin, Mairal
//! and Harchaoui, 2015), so that w = (κ·centre − Xᵀr) / (ridge + κ). [`Tuning`] says how stiff they are.

use super::Fit;
use super::row::{TwoSided, softmax_judge, softmax_step};
use super::tuning::{Progress, Tuning};
use crate::backend::Loss;
use crate::backend::rows::uniform;
use crate::error::Result;
use crate::real::Real;
use crate::simd::{SimdLevel, prefetch, with_simd};
use crate::solver::linear::context::Solution;
use crate::solver::linear::objective::Point;
use crate::solver::linear::problem::Intercept;
use crate::sparse::{Lines, sparse_dot};

/// Springs weaker than this share of the ridge are left out.
const WEAKEST: f64 = 0.1;
/// The most sweeps between measurements of the gap.
const MEASURING: usize = 24;
/// The intercept gives way by this share of what a row's columns do, or enough for its class to move it.
const INTERCEPT_GIVE: f64 = 0.05;
const CLASS_GIVE: f64 = 10.0;
/// Rows between a fetch and its use.
const AHEAD: usize = 4;

#[derive(Clone, Copy)]
struct Row {
    /// Where its values lie, and its place among the softmax's dual values.
    start: usize,
    len: u32,
    class: u32,
    place: usize,
    weight: f64,
    /// Σ give·x², without the intercept's.
    give: f64,
    dual: f64,
}

/// A parameter's centre, and its value when that was set.
#[derive(Clone, Copy, Default)]
struct Anchor {
    centre: f64,
    before: f64,
}

struct Dual<'a, T: Real> {
    x: &'a Lines<'a, T>,
    loss: Option<TwoSided>,
    outputs: usize,
    /// Those that take part in sweeps come first. The others rest at a bound.
    rows: Vec<Row>,
    active: usize,
    /// About the furthest that a margin may yet move.
    slack: f64,
    probabilities: Vec<f64>,
    /// For each column: its coefficients, and then its give, 1 / (ridge + κ).
    table: Vec<f64>,
    ridge: Vec<f64>,
    squares: Vec<f64>,
    /// The columns that have springs, with their κ, and an anchor for every coefficient.
    springs: Vec<(usize, f64)>,
    anchors: Vec<Anchor>,
    /// For each output: b, its give, its κ and its anchor.
    intercepts: Vec<(f64, f64, f64, Anchor)>,
    draws: u64,
}

pub(super) fn solve<T: Real>(mut fit: Fit<'_>, x: &Lines<'_, T>) -> Result<Option<Solution>> {
    let mut dual = Dual::new(&fit, x);
    let (mut due, mut tuning) = (fit.referee.goal(fit.objective.cold_value()), Tuning::new(dual.loss));
    loop {
        fit.note_sweep()?;
        fit.iterations += 1;
        let (rows, centres) = (dual.sweep(), dual.strain());
        let estimate = rows.gap + centres.gap;
        if estimate <= due || !estimate.is_finite() || fit.sweeps.is_multiple_of(MEASURING) || fit.is_spent()
        {
            let (point, below) = dual.measure(&fit);
            if let Some(ending) = fit.judge(&point, below) {
                return Ok(fit.solution(&point, ending));
            }
            // Resting rows can hold most of the gap, and then the estimate says little about it.
            let goal = fit.referee.goal(point.value);
            due = (estimate * goal / fit.referee.gap()).max(goal).min(0.5 * estimate);
        }
        dual.move_centres(tuning.momentum(estimate, dual.is_on_course()));
        if let Some(share) = tuning.share(rows, centres) {
            dual.set_springs(&fit, share);
        }
    }
}

impl Row {
    #[inline(always)]
    fn entries<'a, T: Real>(&self, x: &'a Lines<'_, T>) -> (&'a [u32], &'a [T]) {
        (&x.indices[self.start..][..self.len as usize], &x.values[self.start..][..self.len as usize])
    }

    #[inline(always)]
    fn fetch<T: Real>(&self, x: &Lines<'_, T>) {
        let (indices, values) =
            (x.indices.as_ptr().wrapping_add(self.start), x.values.as_ptr().wrapping_add(self.start));
        [indices.addr(), indices.addr() + 64, values.addr(), values.addr() + 64, values.addr() + 128]
            .into_iter()
            .for_each(prefetch);
    }

    #[inline(always)]
    fn sign(&self) -> f64 {
        2.0 * f64::from(self.class) - 1.0
    }

    /// Its product with the coefficients of a single output.
    #[inline(always)]
    fn dot<T: Real>(&self, x: &Lines<'_, T>, table: &[[f64; 2]]) -> f64 {
        sparse_dot(self.entries(x), |j| table[j][0])
    }
}

impl<'a, T: Real> Dual<'a, T> {
    fn new(fit: &Fit<'_>, x: &'a Lines<'a, T>) -> Self {
        let (objective, start) = (&fit.objective, fit.start());
        let (outputs, columns, mut rows) =
            (objective.outputs(), objective.columns, Vec::with_capacity(x.len()));
        let mut squares = vec![0.0; columns];
        for (row, (weight, class)) in (0..x.len()).map(|row| (row, fit.row(row))).filter(|row| row.1.0 > 0.0)
        {
            x.line(row).for_each(|(j, value)| squares[j] += weight * value * value);
            let (start, len) = (x.starts[row], x.parts(row).0.len() as u32);
            rows.push(Row { start, len, class, place: rows.len() * outputs, weight, give: 0.0, dual: 0.0 });
        }
        let mut probabilities = vec![0.0; if outputs > 1 { rows.len() * outputs } else { 0 }];
        rows.iter()
            .filter(|_| outputs > 1)
            .for_each(|row| probabilities[row.place + row.class as usize] = 1.0);
        let loss = match objective.loss {
            Loss::Softmax(_) => None,
            Loss::Logistic => Some(TwoSided::Logistic),
            _ => Some(if fit.problem.is_hinge { TwoSided::Hinge } else { TwoSided::SquaredHinge }),
        };
        let mut dual = Self {
            x,
            loss,
            outputs,
            active: rows.len(),
            rows,
            slack: f64::INFINITY,
            probabilities,
            table: vec![0.0; columns * (outputs + 1)],
            ridge: objective.ridge[1..=columns].to_vec(),
            squares,
            springs: Vec::new(),
            anchors: vec![Anchor::default(); columns * outputs],
            intercepts: vec![Default::default(); outputs],
            draws: 0,
        };
        for (intercept, output) in dual.intercepts.iter_mut().zip(start.chunks_exact(objective.stride())) {
            intercept.3 = Anchor { centre: output[0], before: output[0] };
        }
        dual.set_springs(fit, 0.0);
        if fit.problem.start.is_some() {
            dual.warm(&start);
        }
        dual
    }

    /// Takes the residuals of the model `theta`.
    fn warm(&mut self, theta: &[f64]) {
        let (outputs, stride) = (self.outputs, theta.len() / self.outputs);
        let mut z = vec![0.0; outputs];
        for i in 0..self.rows.len() {
            let (row, (indices, values)) = (self.rows[i], self.rows[i].entries(self.x));
            for (z, output) in z.iter_mut().zip(theta.chunks_exact(stride)) {
                *z = output[0]
                    + indices.iter().zip(values).map(|(&j, x)| x.f64() * output[1 + j as usize]).sum::<f64>();
            }
            if let Some(loss) = self.loss {
                self.rows[i].dual = loss.step(row.sign() * z[0], 0.0, 0.0).0;
                z[0] = -row.sign() * self.rows[i].dual;
            } else {
                softmax_step(&mut z, &mut self.probabilities[row.place..][..outputs], |_| 0.0);
            }
            self.push(&row, &z);
        }
    }

    /// Makes each κ this `share` of its column's squares. The residuals stay as they are.
    fn set_springs(&mut self, fit: &Fit<'_>, share: f64) {
        let (outputs, mut old) = (self.outputs, std::mem::take(&mut self.springs).into_iter().peekable());
        for (j, column) in self.table.chunks_exact_mut(outputs + 1).enumerate() {
            let before = old.next_if(|spring| spring.0 == j).map_or(0.0, |spring| spring.1);
            let spring = Some(share * self.squares[j]).filter(|&spring| spring > WEAKEST * self.ridge[j]);
            self.springs.extend(spring.map(|spring| (j, spring)));
            let spring = spring.unwrap_or(0.0);
            column[outputs] = 1.0 / (self.ridge[j] + spring);
            for k in (0..outputs).filter(|_| spring != before) {
                let anchor = &mut self.anchors[j * outputs + k];
                if before == 0.0 {
                    *anchor = Anchor { centre: column[k], before: column[k] };
                }
                column[k] += column[outputs] * (before - spring) * (column[k] - anchor.centre);
            }
        }
        let mut total = 0.0;
        for row in &mut self.rows {
            let (indices, values) = row.entries(self.x);
            let terms = indices
                .iter()
                .zip(values)
                .map(|(&j, x)| x.f64().powi(2) * self.table[j as usize * (outputs + 1) + outputs]);
            row.give = terms.sum();
            total += row.give;
        }
        let (objective, usual) = (&fit.objective, INTERCEPT_GIVE * total / self.rows.len() as f64);
        let ridge = objective.ridge[objective.columns + 1];
        for ((b, give, spring, anchor), share) in self.intercepts.iter_mut().zip(&objective.shares) {
            if objective.intercept != Intercept::Absent {
                // Σ r, which is 0 before the first step.
                let residuals =
                    if *give > 0.0 { -(ridge * *b + *spring * (*b - anchor.centre)) } else { 0.0 };
                let wanted = usual.max(CLASS_GIVE / (objective.weight * share.min(1.0 - share)));
                *spring = (1.0 / wanted - ridge).max(0.0);
                *give = 1.0 / (ridge + *spring);
                *b = *give * (*spring * anchor.centre - residuals);
            }
        }
        self.active = self.rows.len();
    }

    /// Writes a row's decision values.
    #[inline(always)]
    fn decide(&self, row: &Row, z: &mut [f64]) {
        z.iter_mut().zip(&self.intercepts).for_each(|(z, intercept)| *z = intercept.0);
        let (indices, values) = row.entries(self.x);
        for (&j, x) in indices.iter().zip(values) {
            let column = &self.table[j as usize * (self.outputs + 1)..][..z.len()];
            z.iter_mut().zip(column).for_each(|(z, w)| *z += x.f64() * w);
        }
    }

    /// Moves the parameters as a row's residuals grow by its weight times `change`.
    #[inline(always)]
    fn push(&mut self, row: &Row, change: &[f64]) {
        self.intercepts
            .iter_mut()
            .zip(change)
            .for_each(|((b, give, ..), change)| *b -= *give * row.weight * change);
        let (indices, values) = row.entries(self.x);
        for (&j, x) in indices.iter().zip(values) {
            let (w, give) =
                self.table[j as usize * (change.len() + 1)..][..=change.len()].split_at_mut(change.len());
            let factor = give[0] * x.f64() * row.weight;
            w.iter_mut().zip(change).for_each(|(w, change)| *w -= factor * change);
        }
    }

    /// One step for each active row.
    fn sweep(&mut self) -> Progress {
        for i in 1..self.active {
            self.draws += 1;
            self.rows.swap(i, (uniform(self.draws) * (i + 1) as f64) as usize);
        }
        match self.loss {
            Some(TwoSided::Logistic) => self.sweep_two_sided(TwoSided::Logistic),
            Some(TwoSided::SquaredHinge) => self.sweep_two_sided(TwoSided::SquaredHinge),
            Some(TwoSided::Hinge) => self.sweep_two_sided(TwoSided::Hinge),
            None => with_simd!(SimdLevel::best(), _simd => self.sweep_softmax()),
        }
    }

    #[inline(always)]
    fn sweep_two_sided(&mut self, loss: TwoSided) -> Progress {
        let (x, table, (mut b, give, ..)) = (self.x, self.table.as_chunks_mut::<2>().0, self.intercepts[0]);
        let (mut kept, mut gap, mut gain, mut furthest) = (0, 0.0, 0.0, 0.0_f64);
        for i in 0..self.active {
            self.rows.get(i + AHEAD).inspect(|row| row.fetch(x));
            let row = &mut self.rows[i];
            let (margin, stiffness) = (row.sign() * (b + row.dot(x, table)), row.weight * (row.give + give));
            if loss.rests(margin, row.dual, self.slack) {
                continue;
            }
            let (dual, share) = loss.step(margin, row.dual, stiffness);
            gap += row.weight * share;
            if dual != row.dual {
                gain += 0.5 * row.weight * stiffness * (dual - row.dual).powi(2);
                furthest = furthest.max(stiffness * (dual - row.dual).abs());
                let (change, (indices, values)) =
                    (row.sign() * row.weight * (dual - row.dual), row.entries(x));
                (row.dual, b) = (dual, b + give * change);
                for (&j, value) in indices.iter().zip(values) {
                    let [w, give] = &mut table[j as usize];
                    *w += value.f64() * *give * change;
                }
            }
            if kept < i {
                self.rows.swap(kept, i);
            }
            kept += 1;
        }
        (self.intercepts[0].0, self.active, self.slack) =
            (b, kept, if self.springs.is_empty() { furthest } else { f64::INFINITY });
        Progress { gap, gain }
    }

    #[inline(always)]
    fn sweep_softmax(&mut self) -> Progress {
        let (mut z, mut gap, mut gain, outputs) = (vec![0.0; self.outputs], 0.0, 0.0, self.outputs);
        for i in 0..self.rows.len() {
            self.rows.get(i + AHEAD).inspect(|row| row.fetch(self.x));
            if let Some(next) = self.rows.get(i + 1) {
                let columns = next.entries(self.x).0.iter().map(|&j| &self.table[j as usize * (outputs + 1)]);
                for first in columns
                    .chain([&self.probabilities[next.place]])
                    .map(|first| std::ptr::from_ref(first).addr())
                {
                    (first..=first + 8 * outputs.min(64)).step_by(64).for_each(prefetch);
                }
            }
            let row = self.rows[i];
            self.decide(&row, &mut z);
            let stiffness = |k: usize| row.weight * (row.give + self.intercepts[k].1);
            gap +=
                row.weight * softmax_step(&mut z, &mut self.probabilities[row.place..][..outputs], stiffness);
            gain += 0.5 * row.weight * row.weight * row.give * z.iter().map(|d| d * d).sum::<f64>();
            self.push(&row, &z);
        }
        Progress { gap, gain }
    }

    /// The coefficients on springs, each with its κ, its ridge and its anchor.
    fn sprung(&self) -> impl Iterator<Item = (f64, f64, f64, Anchor)> {
        self.springs.iter().flat_map(move |&(j, spring)| {
            let (w, anchors) =
                (&self.table[j * (self.outputs + 1)..], &self.anchors[j * self.outputs..][..self.outputs]);
            w.iter().zip(anchors).map(move |(&w, &anchor)| (w, spring, self.ridge[j], anchor))
        })
    }

    /// The energy in the columns' springs is what moving their centres gains.
    fn strain(&self) -> Progress {
        self.sprung().fold(
            Progress { gap: 0.0, gain: 0.0 },
            |Progress { gap, gain }, (w, spring, ridge, anchor)| {
                let stretch = 0.5 * spring * (w - anchor.centre).powi(2);
                Progress { gap: gap + stretch * spring / ridge, gain: gain + stretch }
            },
        )
    }

    /// Whether the springs still pull against the way that their parameters have come.
    fn is_on_course(&self) -> bool {
        self.sprung()
            .map(|(w, spring, _, anchor)| spring * (w - anchor.centre) * (w - anchor.before))
            .sum::<f64>()
            > 0.0
    }

    /// Puts each centre beyond its parameter, by a share of that one's last move.
    fn move_centres(&mut self, momentum: f64) {
        let follow = |w: &mut f64, pull: f64, momentum: f64, anchor: &mut Anchor| {
            let next = Anchor { centre: *w + momentum * (*w - anchor.before), before: *w };
            *w += pull * (next.centre - std::mem::replace(anchor, next).centre);
        };
        let outputs = self.outputs;
        for &(j, spring) in &self.springs {
            let (w, give) = self.table[j * (outputs + 1)..][..=outputs].split_at_mut(outputs);
            w.iter_mut()
                .zip(&mut self.anchors[j * outputs..])
                .for_each(|(w, anchor)| follow(w, give[0] * spring, momentum, anchor));
        }
        self.intercepts
            .iter_mut()
            .for_each(|(b, give, spring, anchor)| follow(b, *give * *spring, 0.0, anchor));
    }

    /// The point with the gradient of the rows' tangents, and how far those lie below the loss. It wakes the rows that
    /// no longer rest.
    ///
    /// Xᵀr is summed afresh. The coefficients imply it only up to rounding, which a stiff spring magnifies.
    fn measure(&mut self, fit: &Fit<'_>) -> (Point, f64) {
        let (outputs, stride) = (self.outputs, fit.objective.stride());
        let (mut theta, mut gradient) = (vec![0.0; outputs * stride], vec![0.0; outputs * stride]);
        let (mut z, mut loss, mut below) = (vec![0.0; outputs], 0.0, 0.0);
        let (mut residuals, mut sums) = (z.clone(), vec![0.0; self.ridge.len() * outputs]);
        for i in 0..self.rows.len() {
            self.rows.get(i + AHEAD).inspect(|row| row.fetch(self.x));
            let row = self.rows[i];
            let found = if let Some(two_sided) = self.loss {
                let margin = row.sign() * (self.intercepts[0].0 + row.dot(self.x, self.table.as_chunks().0));
                if i >= self.active && !two_sided.rests(margin, row.dual, self.slack) {
                    self.rows.swap(self.active, i);
                    self.active += 1;
                }
                residuals[0] = -row.weight * row.sign() * row.dual;
                two_sided.judge(margin, row.dual)
            } else {
                let duals = &self.probabilities[row.place..][..outputs];
                for (k, (residual, dual)) in residuals.iter_mut().zip(duals).enumerate() {
                    *residual = row.weight * (dual - f64::from(k == row.class as usize));
                }
                self.decide(&row, &mut z);
                softmax_judge(&mut z, duals, row.class as usize)
            };
            (loss, below) = (loss + row.weight * found.0, below + row.weight * found.1);
            gradient.iter_mut().step_by(stride).zip(&residuals).for_each(|(total, r)| *total += r);
            let (indices, values) = row.entries(self.x);
            let entries = indices.iter().zip(values).map(|(&j, x)| (j as usize, x.f64()));
            match residuals[..] {
                [0.0] => {}
                [residual] => entries.for_each(|(j, x)| sums[j] += x * residual),
                _ => entries.for_each(|(j, x)| {
                    sums[j * outputs..].iter_mut().zip(&residuals).for_each(|(sum, r)| *sum += x * r)
                }),
            }
        }
        for (k, (theta, gradient)) in
            theta.chunks_exact_mut(stride).zip(gradient.chunks_exact_mut(stride)).enumerate()
        {
            theta[0] = self.intercepts[k].0;
            for (j, ridge) in self.ridge.iter().enumerate() {
                theta[1 + j] = self.table[j * (outputs + 1) + k];
                gradient[1 + j] = sums[j * outputs + k] + ridge * theta[1 + j];
            }
        }
        (fit.point(theta, loss, gradient), below.max(0.0))
    }
}
