//! One model's objective, in the coordinates that the solver uses.
//!
//! Each output has the parameters [c, w₁ … w_q, b]: c is its decision value at the batch's origin, which lies among
//! the rows, and b the one at the anchor, which may be as far away as a Unix timestamp is from 0. The loss sees c and
//! the penalty sees b, so neither cancels, and steps keep the constraint c + reach·w = b.

use ndarray::{Array2, Axis, aview_mut1, s};

use super::problem::{Intercept, Problem, Problems, Start};
use super::survey::Survey;
use crate::backend::{Affine, Batch, Gradient, Loss, Target, Weighting};
use crate::real::flat_mut;
use crate::vector::{add_scaled, difference, dot, fold_runs, for_each_run};

pub(super) struct Objective {
    pub loss: Loss,
    pub target: Target,
    pub intercept: Intercept,
    /// q: the leading columns that this model uses.
    pub columns: usize,
    /// One per parameter of an output.
    pub ridge: Vec<f64>,
    /// The same; empty without an L1 term.
    pub lasso: Vec<f64>,
    /// The anchor minus the origin.
    pub reach: Vec<f64>,
    /// The share of the weight that lies on each output's class.
    pub shares: Vec<f64>,
    pub weight: f64,
    /// The mean weight of a row.
    pub row_weight: f64,
    pub unpenalised: bool,
}

/// Parameters, with the objective there and the gradient of its smooth part.
#[derive(Clone, Default)]
pub(super) struct Point {
    pub theta: Vec<f64>,
    pub value: f64,
    pub gradient: Vec<f64>,
}

/// A class with no weight starts where it is already negligible.
fn log_share(share: f64) -> f64 {
    share.max(1e-16).ln()
}

impl Objective {
    pub fn new(problem: &Problem, problems: &Problems, survey: &Survey) -> Self {
        let (weighting, target) = (&problems.weightings[problem.target.weighting], problem.target);
        let mut weights = survey.census.class_weights(weighting);
        let mut positive = 0.0;
        for (weight, _) in
            weights.iter_mut().zip(0..).filter(|(_, k)| problems.loss.width() == 1 && target.is_positive(*k))
        {
            *weight *= target.positive_weight;
            positive += *weight;
        }
        let weight: f64 = weights.iter().sum();
        let shares = match problems.loss {
            Loss::Softmax(_) => weights.iter().map(|w| w / weight).collect(),
            _ => vec![positive / weight],
        };
        let last = if let Intercept::Penalised(value) = problem.intercept { 1.0 / value } else { 0.0 };
        let scales = || [0.0].into_iter().chain(problem.units.scale.iter().copied()).chain([last]);
        Self {
            loss: problems.loss,
            target,
            intercept: problem.intercept,
            columns: problem.units.scale.len(),
            ridge: scales().map(|scale| problem.l2 * scale * scale).collect(),
            lasso: if problem.l1 > 0.0 {
                scales().map(|scale| problem.l1 * scale).collect()
            } else {
                Vec::new()
            },
            reach: difference(&problem.units.anchor, &survey.origin),
            shares,
            weight,
            row_weight: weight / survey.census.rows_kept(weighting) as f64,
            unpenalised: problem.l1 == 0.0 && problem.l2 == 0.0,
        }
    }

    pub fn outputs(&self) -> usize {
        self.loss.width()
    }

    /// Parameters per output.
    pub fn stride(&self) -> usize {
        self.columns + 2
    }

    /// Those that its weighting keeps.
    pub fn rows(&self) -> f64 {
        self.weight / self.row_weight
    }

    pub fn is_smooth(&self) -> bool {
        self.lasso.is_empty()
    }

    pub fn is_constrained(&self) -> bool {
        self.intercept != Intercept::Free
    }

    pub fn penalty(&self, theta: &[f64]) -> f64 {
        let of_output = |theta: &[f64]| {
            let ridge = theta.iter().zip(&self.ridge).map(|(theta, ridge)| 0.5 * ridge * theta * theta);
            ridge.sum::<f64>()
                + theta.iter().zip(&self.lasso).map(|(theta, lasso)| lasso * theta.abs()).sum::<f64>()
        };
        let stride = self.stride();
        fold_runs(theta.len() / stride, stride, |k| of_output(&theta[k * stride..][..stride]), |a, b| a + b)
    }

    /// Whether it is an SVC that the interior-point method can take: with a ridge or a lasso, but not both.
    pub fn has_margin(&self) -> bool {
        self.loss == Loss::SquaredHinge && self.is_constrained() && self.is_smooth() == (self.ridge[1] > 0.0)
    }

    /// The best parameters that ignore the columns.
    pub fn cold_start(&self) -> Vec<f64> {
        let mut theta = vec![0.0; self.outputs() * self.stride()];
        for (output, &share) in theta.chunks_exact_mut(self.stride()).zip(&self.shares) {
            output[0] = match self.loss {
                _ if self.is_constrained() => 0.0,
                Loss::Logistic => log_share(share) - log_share(1.0 - share),
                _ => log_share(share),
            };
        }
        theta
    }

    /// The objective there.
    pub fn cold_value(&self) -> f64 {
        let entropy = |share: f64| -share * log_share(share);
        self.weight
            * match self.loss {
                Loss::SquaredHinge | Loss::Squares => 1.0,
                _ if self.is_constrained() => (self.outputs().max(2) as f64).ln(),
                Loss::Logistic => entropy(self.shares[0]) + entropy(1.0 - self.shares[0]),
                Loss::Softmax(_) => self.shares.iter().copied().map(entropy).sum(),
            }
    }

    /// The L1 term at `to` minus that at `from`, summed by parameter so that it does not cancel.
    pub fn lasso_change(&self, from: &[f64], to: &[f64]) -> f64 {
        let parameters = self.lasso.iter().cycle().zip(from.iter().zip(to));
        parameters.map(|(lasso, (from, to))| lasso * (to.abs() - from.abs())).sum()
    }

    /// Adds the penalty to model `index` of a pass's result.
    pub fn point(&self, theta: Vec<f64>, pass: &Gradient, index: usize) -> Point {
        let (stride, rows) = (self.stride(), index * self.outputs()..(index + 1) * self.outputs());
        let (bias, coef) = (&pass.bias[rows.clone()], pass.coef.slice(s![rows, ..self.columns]));
        // Softmax residuals add up to 0 over the classes; what is left is rounding.
        let excess =
            (self.outputs() > 1).then(|| (bias.iter().sum::<f64>(), coef.sum_axis(Axis(0)).to_vec()));
        let mut gradient = vec![0.0; theta.len()];
        for_each_run(&mut gradient, stride, |k, out| {
            out[0] = bias[k];
            aview_mut1(&mut out[1..stride - 1]).assign(&coef.row(k));
            if let Some((bias, coef)) = &excess {
                out[0] -= self.shares[k] * bias;
                add_scaled(&mut out[1..stride - 1], -self.shares[k], coef);
            }
            let terms = self.ridge.iter().zip(&theta[k * stride..]);
            out.iter_mut().zip(terms).for_each(|(out, (ridge, theta))| *out += ridge * theta);
        });
        Point { value: pass.loss[index] + self.penalty(&theta), theta, gradient }
    }

    /// Removes what all classes share from a softmax step, since that changes no probability.
    pub fn centre(&self, step: &mut [f64]) {
        if self.outputs() > 1 {
            let mut sums = vec![0.0; self.stride()];
            step.chunks_exact(self.stride()).for_each(|output| add_scaled(&mut sums, 1.0, output));
            let factor = -1.0 / self.outputs() as f64;
            for_each_run(step, self.stride(), |_, output| add_scaled(output, factor, &sums));
        }
    }

    /// Adds to all classes of a softmax what lowers the penalty most, and returns the fall.
    ///
    /// The loss is flat along such shifts, which neither a Hessian by class nor a damped one knows.
    pub fn balance(&self, point: &mut Point) -> f64 {
        let (outputs, stride) = (self.outputs(), self.stride());
        if outputs == 1 || self.is_smooth() {
            return 0.0;
        }
        let (mut shift, mut sorted) = (vec![0.0; stride], Vec::new());
        for (j, shift) in shift[..=self.columns].iter_mut().enumerate().skip(1) {
            sorted.clear();
            sorted.extend(point.theta[j..].iter().step_by(stride));
            sorted.sort_unstable_by(f64::total_cmp);
            let mean = sorted.iter().sum::<f64>() / outputs as f64;
            // Where the penalty's slope would vanish if this many coefficients lay below the new zero.
            let root = |below: usize| match (2 * below) as f64 - outputs as f64 {
                0.0 if self.ridge[j] == 0.0 => 0.0,
                excess => mean - self.lasso[j] * excess / (self.ridge[j] * outputs as f64),
            };
            *shift = -sorted.iter().enumerate().fold(root(outputs), |zero, (i, w)| zero.max(root(i).min(*w)));
        }
        self.constrain(&mut shift);
        let before = self.penalty(&point.theta);
        for (i, (theta, gradient)) in point.theta.iter_mut().zip(&mut point.gradient).enumerate() {
            *theta += shift[i % stride];
            *gradient += self.ridge[i % stride] * shift[i % stride];
        }
        let fall = before - self.penalty(&point.theta);
        point.value -= fall;
        fall
    }

    /// Sets each c of a step so that the step keeps the constraint.
    pub fn constrain(&self, step: &mut [f64]) {
        if self.is_constrained() {
            for output in step.chunks_exact_mut(self.stride()) {
                output[0] = output[self.columns + 1] - dot(&self.reach, &output[1..=self.columns]);
            }
        }
    }

    /// Restores the constraint where the rounding of steps has worn it, so that the loss sees the model that the user
    /// gets. A b of exactly 0 stays.
    pub fn reconcile(&self, theta: &mut [f64]) {
        for output in theta.chunks_exact_mut(self.stride()).filter(|_| self.is_constrained()) {
            let [c, w @ .., b] = output else { continue };
            let size: f64 = w.iter().zip(&self.reach).map(|(w, reach)| (w * reach).abs()).sum();
            let drift = *c + dot(&self.reach, w) - *b;
            if drift.abs() > 2.0 * f64::EPSILON * (size + c.abs()) {
                if *b == 0.0 { *c -= drift } else { *b += drift }
            }
        }
    }

    /// The inverse of [`Objective::model`].
    pub fn parameters(&self, Start { map, intercept }: &Start, origin: &[f64]) -> Vec<f64> {
        let mut theta = Vec::with_capacity(self.outputs() * self.stride());
        for ((c, row), &b) in map.at(origin).into_iter().zip(map.coef.rows()).zip(intercept) {
            theta.push(c);
            theta.extend(row.iter().take(self.columns));
            theta.push(if matches!(self.intercept, Intercept::Penalised(_)) { b } else { 0.0 });
        }
        if self.is_smooth() {
            self.centre(&mut theta);
        }
        self.reconcile(&mut theta);
        theta
    }

    /// The decision values and the intercepts that `theta` stands for.
    pub fn model(&self, theta: &[f64], origin: &[f64]) -> (Affine, Vec<f64>) {
        let mut map = batch(&[(self, theta)], origin, &[]).map;
        let at_anchor = |output: &[f64]| match self.intercept {
            Intercept::Free => output[0] + dot(&self.reach, &output[1..=self.columns]),
            _ => output[self.columns + 1],
        };
        let mut intercept: Vec<f64> = theta.chunks_exact(self.stride()).map(at_anchor).collect();
        if self.outputs() > 1 {
            let mean = intercept.iter().sum::<f64>() / self.outputs() as f64;
            intercept.iter_mut().chain(&mut map.bias).for_each(|value| *value -= mean);
        }
        (map, intercept)
    }
}

/// The request for some models at the given parameters.
pub(super) fn batch(models: &[(&Objective, &[f64])], origin: &[f64], weightings: &[Weighting]) -> Batch {
    let loss = models[0].0.loss;
    let mut coef = Array2::zeros((models.len() * loss.width(), origin.len()));
    let output = |row: usize| {
        let (objective, theta) = models[row / loss.width()];
        &theta[row % loss.width() * objective.stride()..][..objective.stride() - 1]
    };
    for_each_run(flat_mut(&mut coef), origin.len(), |row, out| {
        out[..output(row).len() - 1].copy_from_slice(&output(row)[1..])
    });
    let bias = (0..coef.nrows()).map(|row| output(row)[0]).collect();
    // Only the weightings in use travel: leave-one-out has as many as there are rows.
    let mut used: Vec<usize> = models.iter().map(|(objective, _)| objective.target.weighting).collect();
    used.sort_unstable();
    used.dedup();
    let target =
        |target: Target| Target { weighting: used.partition_point(|&w| w < target.weighting), ..target };
    Batch {
        loss,
        map: Affine { origin: origin.to_vec(), coef, bias },
        targets: models.iter().map(|(objective, _)| target(objective.target)).collect(),
        weightings: used.iter().filter_map(|&w| weightings.get(w).cloned()).collect(),
    }
}
