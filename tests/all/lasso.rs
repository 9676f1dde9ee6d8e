//! L1 softmax, whose Hessian is singular, on problems that are built around a known optimum.

use eigenfit::prelude::*;
use ndarray::{Array1, Array2, Axis, aview1, concatenate, s};

use crate::common::{devices, noise};
use crate::optimum::eliminate;

/// Each row once for every class, weighted so that `optimum` meets the optimality conditions.
struct Built {
    x: Array2<f64>,
    labels: Vec<u32>,
    weights: Vec<f64>,
    c: f64,
    optimum: Array2<f64>,
}

fn log_probabilities(z: Array2<f64>) -> Array2<f64> {
    let z = &z - &z.mean_axis(Axis(1)).unwrap().insert_axis(Axis(1));
    &z - &z.exp().sum_axis(Axis(1)).ln().insert_axis(Axis(1))
}

impl Built {
    /// The second half of the columns repeats the first, but for a share `apart`.
    fn new((rows, columns, classes): (usize, usize, usize), apart: f64, c: f64) -> Self {
        let (half, draw) = (columns / 2, |rows, seed| noise(rows, columns / 2, seed));
        let x = concatenate![Axis(1), draw(rows, 0), draw(rows, 0) + draw(rows, 1) * apart];
        let x = x.mapv(|v| f64::from(v as f32));
        let contrast = draw(classes, 2) * (0.05 / apart);
        let mut w =
            concatenate![Axis(1), draw(classes, 3) * 0.25 + &contrast, -contrast] / (half as f64).sqrt();
        // What the loss must pull with; an intercept is free.
        let mut pull = Array2::zeros((classes, columns + 1));
        for (mut w, mut pull) in w.columns_mut().into_iter().zip(pull.slice_mut(s![.., 1..]).columns_mut()) {
            let mut order: Vec<usize> = (0..classes).collect();
            order.sort_by(|&a, &b| w[a].total_cmp(&w[b]));
            let median = order[classes / 2];
            w -= w[median];
            pull.assign(&(w.signum() / c));
            pull[median] -= pull.sum();
        }
        let design = concatenate![Axis(1), Array2::ones((rows, 1)), x];
        let mut weights = log_probabilities(x.dot(&w.t())).exp();
        for (mut weights, pull) in weights.columns_mut().into_iter().zip(pull.rows()) {
            weights += &design.dot(&aview1(&eliminate(design.t().dot(&design), pull.to_vec())));
        }
        let each = || (0..rows * classes).map(|i| (i / classes, i % classes));
        Self {
            x: x.select(Axis(0), &each().map(|(row, _)| row).collect::<Vec<_>>()),
            labels: each().map(|(_, class)| class as u32).collect(),
            weights: each().map(|at| weights[at]).collect(),
            c,
            optimum: w,
        }
    }

    fn objective(&self, w: &Array2<f64>, b: &[f64]) -> f64 {
        let logs = log_probabilities(self.x.dot(&w.t()) + aview1(b));
        let own: Array1<f64> = self.labels.iter().enumerate().map(|(i, &k)| logs[[i, k as usize]]).collect();
        w.abs().sum() / self.c - own.dot(&aview1(&self.weights))
    }

    fn check(&self, device: &Device) {
        let (model, single) = (LogisticRegression::new().c(self.c).l1_ratio(1.0), self.x.mapv(|v| v as f32));
        let fits = [
            (model.fit(device, &self.x.weighted(&self.weights), &self.labels), device.name() == "cpu"),
            (model.fit(device, &single.weighted(&self.weights), &self.labels), false),
        ];
        let optimum = self.objective(&self.optimum, &vec![0.0; self.optimum.nrows()]);
        for (fit, double) in fits {
            let case = format!("{:?}, C = {}, f64: {double}, on {device:?}", self.optimum.dim(), self.c);
            let fit = fit.unwrap_or_else(|error| panic!("{case}: {error}"));
            let excess = self.objective(&fit.coefficients().to_owned(), fit.intercept()) / optimum - 1.0;
            assert!((-1e-10..=if double { 1e-8 } else { 1e-6 }).contains(&excess), "{case}: {excess:e}");
            assert!(fit.convergence().iterations < 100, "{case}: {:?}", fit.convergence());
        }
    }
}

#[test]
fn nearly_equal_columns_reach_the_optimum() {
    for device in devices() {
        for shape in [(3000, 2, 3), (1000, 4, 4), (600, 20, 3), (400, 12, 5)] {
            for (apart, c) in [(1e-4, 2e5), (1e-3, 2e4)] {
                Built::new(shape, apart, c).check(&device);
            }
        }
    }
}

#[test]
fn a_weak_penalty_still_settles_what_the_classes_share() {
    for device in devices() {
        for (shape, c) in [((1000, 30, 5), 300.0), ((3000, 40, 4), 100.0), ((300, 60, 7), 300.0)] {
            Built::new(shape, 1.0, c).check(&device);
        }
    }
}
