//! SVCs at a nearly hard margin, on problems that are built around a known optimum.

use eigenfit::prelude::*;
use ndarray::{Array1, Array2, Axis, s};

use crate::common::{devices, noise};

struct Built {
    x: Array2<f64>,
    labels: Vec<u32>,
    c: f64,
    l1: bool,
    optimum: Array1<f64>,
}

impl Built {
    /// The first rows lie inside the margin, in pairs of opposite class, so the best intercept is 0. The last two are
    /// zeros of both classes if there is a `conflict`.
    fn new((rows, columns): (usize, usize), c: f64, l1: bool, conflict: bool) -> Self {
        let (draw, active) =
            (|seed| noise(columns, 1, seed).remove_axis(Axis(1)), 2 * (columns / 3).min(rows / 3));
        let scales = draw(1).mapv(|v| 10f64.powf(1.0 + v.tanh() * 2.0));
        let mut w = draw(2) / &scales;
        if l1 {
            w.slice_mut(s![active..]).fill(0.0);
        }
        let slope = |(&w, &other): (&f64, &f64)| match w {
            _ if !l1 => w,
            0.0 => 0.9 * other.tanh(),
            _ => w.signum(),
        };
        let slope: Array1<f64> = w.iter().zip(&draw(3)).map(slope).collect();
        // The optimality conditions: margins are 1 − α/2C, and Σ α·t·x is the penalty's slope.
        let mut alpha =
            Array1::from_shape_fn(rows, |i| if i < active { 1.0 + (i / 2 % 3) as f64 } else { 0.0 });
        for _ in 0..30 {
            alpha *= w.dot(&slope) / alpha.dot(&(1.0 - &alpha / (2.0 * c)));
        }
        let margin =
            |i: usize| if i < active { 1.0 - alpha[i] / (2.0 * c) } else { 1.001 + (i % 97) as f64 / 20.0 };
        let (mut x, along) = (noise(rows, columns, 4) * &scales, &w * &scales * &scales);
        for (i, mut row) in x.rows_mut().into_iter().enumerate() {
            let shortfall = margin(i) - row.dot(&w);
            row.scaled_add(shortfall / along.dot(&w), &along);
        }
        let missing = (slope - alpha.dot(&x)) / alpha.dot(&alpha);
        for (i, mut row) in x.rows_mut().into_iter().enumerate() {
            row.scaled_add(alpha[i], &missing);
            row *= if conflict && i + 2 >= rows { 0.0 } else { (i % 2) as f64 * 2.0 - 1.0 };
        }
        Self { x, labels: (0..rows as u32).map(|i| i % 2).collect(), c, l1, optimum: w }
    }

    fn objective(&self, w: &Array1<f64>, b: f64) -> f64 {
        let shortfall = |(z, &label): (f64, &u32)| (1.0 - (z + b) * (f64::from(label) * 2.0 - 1.0)).max(0.0);
        let loss: f64 = self.x.dot(w).into_iter().zip(&self.labels).map(|row| shortfall(row).powi(2)).sum();
        self.c * loss + if self.l1 { w.abs().sum() + b.abs() } else { (w.dot(w) + b * b) / 2.0 }
    }

    fn check(&self, device: &Device, intercept: bool, exact_zeros: bool) {
        let model = LinearSvc::new().c(self.c).l1(self.l1).intercept(intercept);
        let case = format!("{:?} {model:?} on {device:?}", self.x.dim());
        let model =
            model.fit(device, &self.x, &self.labels).unwrap_or_else(|error| panic!("{case}: {error}"));
        let w = model.coefficients().row(0).to_owned();
        let excess = self.objective(&w, model.intercept()[0]) / self.objective(&self.optimum, 0.0) - 1.0;
        assert!(excess.abs() <= if device.name() == "cpu" { 1e-8 } else { 1e-6 }, "{case}: {excess:e}");
        assert!(model.convergence().iterations < 400, "{case}: {:?}", model.convergence());
        assert!(!exact_zeros || w.mapv(|w| w == 0.0) == self.optimum.mapv(|w| w == 0.0), "{case}: {w}");
    }
}

#[test]
fn a_nearly_hard_margin_is_reached_under_either_penalty() {
    for device in devices() {
        for (i, shape) in [(140, 85), (20, 150), (6000, 24)].into_iter().enumerate() {
            for (c, l1) in [(1e3, true), (1e7, true), (1e6, false)] {
                Built::new(shape, c, l1, false).check(&device, i != 1, true);
            }
        }
    }
}

#[test]
fn a_hard_margin_is_not_hidden_by_rows_that_no_model_can_fit() {
    for (shape, c) in [((12, 9), 1e5), ((40, 16), 1e5), ((200, 50), 1e6)] {
        for l1 in [false, true] {
            Built::new(shape, c, l1, true).check(&Device::cpu(), true, false);
        }
    }
}
