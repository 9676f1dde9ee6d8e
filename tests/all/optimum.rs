//! An independent judge of linear fits: the objectives as documented, and plain Newton steps from a given model.

use eigenfit::FittedClassifier;
use ndarray::{Array1, Array2, ArrayView2, Axis, Zip, aview1, concatenate, s};

/// An objective, in the terms of the documentation.
#[derive(Clone, Copy, Debug)]
pub struct Spec {
    pub hinge: bool,
    pub c: f64,
    pub l1_ratio: f64,
    pub intercept: bool,
}

impl Spec {
    pub const LOGISTIC: Self = Self { hinge: false, c: 1.0, l1_ratio: 0.0, intercept: true };
    pub const SVC: Self = Self { hinge: true, ..Self::LOGISTIC };

    pub fn classifier(self) -> eigenfit::Classifier {
        let Self { hinge, c, l1_ratio, intercept } = self;
        match hinge {
            true => eigenfit::LinearSvc::new().c(c).l1(l1_ratio == 1.0).intercept(intercept).into(),
            false => eigenfit::LogisticRegression::new().c(c).l1_ratio(l1_ratio).intercept(intercept).into(),
        }
    }
}

struct Objective<'a> {
    spec: Spec,
    /// X, after a column of ones, or of zeros without an intercept.
    design: Array2<f64>,
    labels: &'a [u32],
    weights: Vec<f64>,
}

impl Objective<'_> {
    /// One row's loss, with its first and second derivatives by the decision values.
    fn row(&self, z: &[f64], label: usize) -> (f64, Vec<f64>, Vec<f64>) {
        let n = z.len();
        let sign = |k: usize| if label == k + usize::from(n == 1) { 1.0 } else { -1.0 };
        if self.spec.hinge {
            let gap = |k: usize| (1.0 - sign(k) * z[k]).max(0.0);
            let second = (0..n * n).map(|i| if i / n == i % n && gap(i / n) > 0.0 { 2.0 } else { 0.0 });
            let first = (0..n).map(|k| -2.0 * sign(k) * gap(k));
            return ((0..n).map(|k| gap(k).powi(2)).sum(), first.collect(), second.collect());
        }
        if n == 1 {
            let margin = sign(0) * z[0];
            let wrong = 1.0 / (1.0 + margin.exp());
            let loss = (-margin).max(0.0) + (-margin.abs()).exp().ln_1p();
            return (loss, vec![-sign(0) * wrong], vec![wrong * (1.0 - wrong)]);
        }
        let top = z.iter().copied().fold(f64::MIN, f64::max);
        let total: f64 = z.iter().map(|z| (z - top).exp()).sum();
        let p = |k: usize| (z[k] - top).exp() / total;
        let second = (0..n * n).map(|i| p(i / n) * (f64::from(i / n == i % n) - p(i % n)));
        (
            total.ln() + top - z[label],
            (0..n).map(|k| p(k) - f64::from(k == label)).collect(),
            second.collect(),
        )
    }

    /// The L2 and L1 factors of parameter `i`.
    fn penalty(&self, i: usize) -> (f64, f64) {
        let on = f64::from(self.spec.hinge || !i.is_multiple_of(self.design.ncols())) / self.spec.c;
        (on * (1.0 - self.spec.l1_ratio), on * self.spec.l1_ratio)
    }

    fn rows(&self, theta: &Array2<f64>) -> Vec<(f64, Vec<f64>, Vec<f64>)> {
        let z = self.design.dot(&theta.t());
        z.rows()
            .into_iter()
            .zip(self.labels)
            .map(|(z, &label)| self.row(&z.to_vec(), label as usize))
            .collect()
    }

    fn value(&self, theta: &Array2<f64>) -> f64 {
        let penalty = theta
            .iter()
            .enumerate()
            .map(|(i, v)| self.penalty(i).0 * v * v / 2.0 + self.penalty(i).1 * v.abs());
        self.rows(theta).iter().zip(&self.weights).map(|(row, weight)| row.0 * weight).chain(penalty).sum()
    }

    /// The Newton step on the variables that are not held at zero, and its decrement.
    ///
    /// If it `admits`, the one that pulls hardest may leave zero.
    fn step(&self, theta: &Array2<f64>, admits: bool) -> (Array2<f64>, f64) {
        let ((outputs, side), rows) = (theta.dim(), self.rows(theta));
        let weighted =
            |of: &dyn Fn(usize) -> f64| Array1::from_shape_fn(rows.len(), |i| of(i) * self.weights[i]);
        let (mut gradient, mut hessian) = (Vec::new(), Array2::zeros((theta.len(), theta.len())));
        for k in 0..outputs {
            gradient.extend(weighted(&|i| rows[i].1[k]).dot(&self.design));
            for l in (0..outputs).filter(|&l| l == k || !self.spec.hinge) {
                let block = (&self.design.t() * &weighted(&|i| rows[i].2[k * outputs + l])).dot(&self.design);
                hessian.slice_mut(s![k * side..(k + 1) * side, l * side..(l + 1) * side]).assign(&block);
            }
        }
        let held = theta.iter().enumerate().filter(|&(i, &v)| admits && v == 0.0 && self.penalty(i).1 > 0.0);
        let admitted = held.map(|(i, _)| i).max_by(|&a, &b| gradient[a].abs().total_cmp(&gradient[b].abs()));
        for (i, &v) in theta.iter().enumerate() {
            let (l2, l1) = self.penalty(i);
            hessian[[i, i]] = (hessian[[i, i]] + l2) * (1.0 + 1e-13) + 1e-200;
            if v == 0.0 && l1 > 0.0 && (gradient[i].abs() <= l1 || admitted != Some(i)) {
                (gradient[i], hessian[[i, i]]) = (0.0, 1e200);
            } else {
                gradient[i] += l2 * v + l1 * if v == 0.0 { -gradient[i].signum() } else { v.signum() };
            }
        }
        let is_held = hessian.diag().mapv(|entry| entry == 1e200);
        let mut step = eliminate(hessian, gradient.clone());
        step.iter_mut().zip(is_held).filter(|(_, is_held)| *is_held).for_each(|(step, _)| *step = 0.0);
        let decrement = aview1(&step).dot(&aview1(&gradient));
        (Array2::from_shape_vec(theta.dim(), step).unwrap(), decrement)
    }
}

/// Gauss-Jordan elimination, which needs no pivoting on a positive definite matrix.
pub fn eliminate(mut matrix: Array2<f64>, mut right: Vec<f64>) -> Vec<f64> {
    for i in 0..right.len() {
        let pivot = matrix.row(i).to_owned();
        for k in (0..right.len()).filter(|&k| k != i) {
            let factor = matrix[[k, i]] / pivot[i];
            matrix.row_mut(k).scaled_add(-factor, &pivot);
            right[k] -= factor * right[i];
        }
    }
    right.iter().enumerate().map(|(i, value)| value / matrix[[i, i]]).collect()
}

/// A model's objective, with the loss unscaled, and the share of it that Newton steps can still remove.
///
/// Panics if those steps do not converge.
pub fn judge(
    spec: Spec,
    x: ArrayView2<f64>,
    labels: &[u32],
    weights: Option<&[f64]>,
    model: &FittedClassifier<u32>,
) -> (f64, f64) {
    let ones = Array2::from_elem((x.nrows(), 1), f64::from(spec.intercept));
    let weights = weights.map_or(vec![1.0; x.nrows()], <[f64]>::to_vec);
    let objective = Objective { spec, design: concatenate![Axis(1), ones, x], labels, weights };
    let mut theta =
        concatenate![Axis(1), aview1(model.intercept()).insert_axis(Axis(1)), model.coefficients()];
    theta = theta.as_standard_layout().into_owned();
    let found = objective.value(&theta);
    let mut best = found;
    for _ in 0..200 {
        let steps = [false, true].map(|admits| objective.step(&theta, admits));
        if steps.iter().all(|(_, decrement)| decrement.abs() <= 1e-11 * best) {
            return (found, found / best - 1.0);
        }
        let follow = |(step, _): &(Array2<f64>, f64)| {
            // The step ends where the first coefficient reaches the L1 term's kink.
            let kinks = theta.iter().zip(step).enumerate().filter(|(i, _)| objective.penalty(*i).1 > 0.0);
            let longest = kinks.map(|(_, (v, d))| v / d).filter(|&length| length > 0.0).fold(1.0, f64::min);
            let trials = (0..30).map(|quarterings| {
                let length = longest * 0.25f64.powi(quarterings);
                Zip::from(&theta)
                    .and(step)
                    .map_collect(|v, d| if v / d == length { 0.0 } else { v - length * d })
            });
            trials
                .map(|trial| (objective.value(&trial), trial))
                .find(|(value, _)| *value < best * (1.0 + 1e-13))
        };
        let Some((value, trial)) = steps.iter().filter_map(follow).min_by(|a, b| a.0.total_cmp(&b.0)) else {
            break;
        };
        (best, theta) = (value.min(best), trial);
    }
    panic!("the judge's own Newton steps did not converge, from {found} to {best}")
}
