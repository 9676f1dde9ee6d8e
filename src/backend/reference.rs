//! The passes in plain `f64` ndarray code: slow, short, and sharing no arithmetic with the fast backends.

use ndarray::{Array1, Array2, ArrayView1, ArrayView2, Axis, s};

use super::*;
use crate::real::Number;
use crate::view::{Values, View};

/// The backend that tests compare the others with. It does not validate its input.
pub struct Reference<'a> {
    x: Array2<f64>,
    data: RowData<'a>,
}

fn apply(map: &Affine, x: &Array2<f64>) -> Array2<f64> {
    (x - &ArrayView1::from(&map.origin)).dot(&map.coef.t()) + ArrayView1::from(&map.bias)
}

fn scatter(x: &Array2<f64>, weights: &Array1<f64>) -> Scatter {
    let weight = weights.sum();
    let mean = if weight > 0.0 { weights.dot(x) / weight } else { Array1::zeros(x.ncols()) };
    let centred = x - &mean;
    let matrix = (&centred.t() * weights).dot(&centred);
    Scatter { weight, mean: mean.to_vec(), matrix }
}

fn log_softmax(z: ArrayView1<'_, f64>) -> Array1<f64> {
    let top = z.fold(f64::NEG_INFINITY, |a, &b| a.max(b));
    z.mapv(|v| v - top) - z.mapv(|v| (v - top).exp()).sum().ln()
}

/// One row's loss with its first and second derivatives by the decision values.
fn derivatives(
    loss: Loss,
    target: &Target,
    label: u32,
    z: ArrayView1<'_, f64>,
) -> (f64, Array1<f64>, Array2<f64>) {
    let (t, s) = if target.is_positive(label) { (1.0, target.positive_weight) } else { (-1.0, 1.0) };
    let single = |s: f64, value: f64, first: f64, second: f64| {
        (s * value, ndarray::array![s * first], ndarray::array![[s * second]])
    };
    match loss {
        Loss::Squares => single(1.0, z[0] * z[0] / 2.0, z[0], 1.0),
        Loss::SquaredHinge => {
            let gap = (1.0 - t * z[0]).max(0.0);
            single(s, gap * gap, -2.0 * t * gap, if gap > 0.0 { 2.0 } else { 0.0 })
        }
        Loss::Logistic => {
            let log_p = log_softmax(ndarray::array![t * z[0], 0.0].view());
            single(s, -log_p[0], -t * log_p[1].exp(), log_p.sum().exp())
        }
        Loss::Softmax(classes) => {
            let log_p = log_softmax(z);
            let p = log_p.exp();
            let first = Array1::from_shape_fn(classes, |k| p[k] - f64::from(k == label as usize));
            let second = Array2::from_shape_fn((classes, classes), |(k, l)| {
                p[k] * if k == l { 1.0 - p[k] } else { p[l] }
            });
            (-log_p[label as usize], first, second)
        }
    }
}

impl<'a> Reference<'a> {
    /// Copies `x` as `f64`.
    pub fn new<T: Number>(x: ArrayView2<'_, T>, data: RowData<'a>) -> Self {
        Self { x: x.mapv(T::f64), data }
    }

    fn weights(&self, weighting: &Weighting) -> Array1<f64> {
        (0..self.x.nrows()).map(|row| self.data.weighted(row, weighting)).collect()
    }

    /// Each model's target, row weights and decision values.
    fn models<'b>(&self, batch: &'b Batch, x: &Array2<f64>) -> Vec<(&'b Target, Array1<f64>, Array2<f64>)> {
        let (z, width) = (apply(&batch.map, x), batch.loss.width());
        let model = |(m, target): (usize, &'b Target)| {
            (
                target,
                self.weights(&batch.weightings[target.weighting]),
                z.slice(s![.., m * width..(m + 1) * width]).to_owned(),
            )
        };
        batch.targets.iter().enumerate().map(model).collect()
    }

    fn moments(&self, x: &Array2<f64>, weighting: &Weighting) -> Moments {
        let (weights, mut out) = (self.weights(weighting), Moments::empty(x.ncols()));
        for (j, column) in x.columns().into_iter().enumerate() {
            let present: Vec<usize> = (0..x.nrows()).filter(|&row| !column[row].is_nan()).collect();
            let one = scatter(
                &column.select(Axis(0), &present).insert_axis(Axis(1)),
                &weights.select(Axis(0), &present),
            );
            (out.weight[j], out.mean[j], out.squares[j]) = (one.weight, one.mean[0], one.matrix[[0, 0]]);
        }
        out
    }

    fn gradient(&self, x: &Array2<f64>, batch: &Batch) -> Gradient {
        let width = batch.loss.width();
        let mut loss = vec![0.0; batch.targets.len()];
        let mut residuals = Array2::zeros((batch.map.outputs(), x.nrows()));
        for (m, (target, weights, z)) in self.models(batch, x).into_iter().enumerate() {
            for (row, &weight) in weights.iter().enumerate() {
                let (value, first, _) = derivatives(batch.loss, target, self.data.label(row), z.row(row));
                loss[m] += weight * value;
                residuals.slice_mut(s![m * width..(m + 1) * width, row]).assign(&(first * weight));
            }
        }
        let coef = residuals.dot(&(x - &ArrayView1::from(&batch.map.origin)));
        Gradient { loss, coef, bias: residuals.sum_axis(Axis(1)).to_vec() }
    }

    fn curvature(&self, x: &Array2<f64>, batch: &Batch, pairs: &[(usize, usize)]) -> Vec<Scatter> {
        let mut out = Vec::new();
        for (target, weights, z) in self.models(batch, x) {
            let second = |row: usize| derivatives(batch.loss, target, self.data.label(row), z.row(row)).2;
            let second: Vec<_> = (0..x.nrows()).map(second).collect();
            for &pair in pairs {
                out.push(scatter(
                    x,
                    &weights.iter().zip(&second).map(|(weight, second)| weight * second[pair]).collect(),
                ));
            }
        }
        out
    }

    fn evaluate(&self, x: &Array2<f64>, batch: &Batch, keep_scores: bool) -> Vec<Evaluation> {
        let classes = batch.loss.width().max(2);
        let evaluate = |(_, weights, z): (&Target, Array1<f64>, Array2<f64>)| {
            let mut out = Evaluation {
                confusion: Array2::zeros((classes, classes)),
                log_loss: 0.0,
                scores: Vec::new(),
            };
            for (row, &weight) in weights.iter().enumerate().filter(|(_, weight)| **weight > 0.0) {
                let z =
                    if z.ncols() == 1 { ndarray::array![0.0, z[[row, 0]]] } else { z.row(row).to_owned() };
                let predicted = (0..classes).fold(0, |best, k| if z[k] > z[best] { k } else { best });
                let label = self.data.label(row);
                out.confusion[[label as usize, predicted]] += weight;
                out.log_loss -= weight * log_softmax(z.view())[label as usize];
                out.scores.extend(keep_scores.then_some((z[classes - 1], label, weight)));
            }
            out
        };
        self.models(batch, x).into_iter().map(evaluate).collect()
    }
}

impl Backend for Reference<'_> {
    fn info(&self) -> Info {
        let (rows, columns) = self.x.dim();
        Info { rows, columns, precision: Precision::Double, device: "reference".into(), moved_to_cpu: None }
    }

    fn run(&self, request: &Request) -> Result<Reply> {
        let mapped = request.view.as_ref().map(|view| apply(view, &self.x));
        let x = mapped.as_ref().unwrap_or(&self.x);
        Ok(match &request.pass {
            Pass::Census => Reply::Census(self.data.census(x.nrows())),
            Pass::Sample { rates } => Reply::Sample(self.data.sample(View::F64(x.view()), rates)?),
            Pass::Moments { weightings, .. } => {
                Reply::Moments(weightings.iter().map(|w| self.moments(x, w)).collect())
            }
            Pass::Scatter(weightings) => {
                Reply::Scatter(weightings.iter().map(|w| scatter(x, &self.weights(w))).collect())
            }
            Pass::Curvature { batch, pairs, .. } => Reply::Scatter(self.curvature(x, batch, pairs)),
            Pass::Gradient(batch) => Reply::Gradient(self.gradient(x, batch)),
            Pass::Nearest { batch, count, at_kink } => {
                let rows = (View::F64(x.view()), &self.data);
                Reply::Nearest(Nearest::among(rows, apply(&batch.map, x), batch, *count, *at_kink))
            }
            Pass::Project(map) => Reply::Project(Values::F64(apply(map, x))),
            Pass::Evaluate { batch, keep_scores } => Reply::Evaluate(self.evaluate(x, batch, *keep_scores)),
        })
    }
}
