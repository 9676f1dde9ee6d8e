//! What only the GPU has: chunks, tiles, budgets, counters and failures.

mod costs;
mod embedded;
mod failures;
mod kernels;
mod units;
mod whole_fits;

use eigenfit::backend::*;
use eigenfit::{Data, Device, Real};
use ndarray::{Array2, ArrayView2};

use crate::common::{assert_close, noise};

const CLASSES: usize = 3;

/// Seeded rows with offsets, and everything that can travel with them.
struct Problem {
    x: Array2<f32>,
    labels: Vec<u32>,
    groups: Vec<u32>,
    weights: Vec<f64>,
}

impl Problem {
    fn new(rows: usize, columns: usize) -> Self {
        Self {
            x: (noise(rows, columns, 1) + 100.0).mapv(|v| v as f32),
            labels: (0..rows).map(|i| (i * i / 3 % CLASSES) as u32).collect(),
            groups: (0..rows).map(|i| (i / 2 % 5) as u32).collect(),
            weights: (0..rows).map(|i| ((i + 1) % 7) as f64 * 0.3).collect(),
        }
    }

    fn rows(&self) -> RowData<'_> {
        let (weights, groups) = (Some(&*self.weights), Some(&*self.groups));
        RowData { weights, groups, n_groups: 5, ..RowData::labelled(&self.labels, CLASSES) }
    }

    /// Holds every pass that shaders run to the reference.
    fn check(&self, device: &Device, x: &impl Data) {
        let (passes, reference) =
            (device.prepare(x, self.rows()).unwrap(), Reference::new(self.x.view(), self.rows()));
        for pass in every_pass(self.x.ncols(), 100.0) {
            assert_agrees(&passes, &reference, &pass.into());
        }
    }
}

fn map(outputs: usize, columns: usize, origin: f64) -> Affine {
    let coef = noise(outputs, columns, 2) * (2.0 / (columns as f64).sqrt());
    Affine { origin: vec![origin + 0.1; columns], coef, bias: noise(1, outputs, 3).into_iter().collect() }
}

fn weightings() -> Vec<Weighting> {
    vec![
        Weighting { by_group: vec![3.0, 0.0, 1.0, 1.0, 0.5], by_class: vec![2.0, 1.0, 0.25] },
        Weighting::default(),
    ]
}

fn batch(loss: Loss, models: usize, columns: usize, origin: f64) -> Batch {
    let target = |m: usize| Target {
        weighting: m % 2,
        positive: (m % CLASSES) as u32,
        positive_weight: 1.5,
        is_bit: m % CLASSES == 2,
    };
    let map = map(models * loss.width(), columns, origin);
    Batch { loss, map, targets: (0..models).map(target).collect(), weightings: weightings() }
}

fn every_pass(columns: usize, origin: f64) -> Vec<Pass> {
    let batch = |loss, models| batch(loss, models, columns, origin);
    vec![
        Pass::Moments { weightings: weightings(), skip_nan: false },
        Pass::Scatter(weightings()),
        Pass::Gradient(batch(Loss::Logistic, 1)),
        Pass::Gradient(batch(Loss::Squares, 1)),
        Pass::Gradient(batch(Loss::SquaredHinge, 70)),
        Pass::Gradient(batch(Loss::Squares, 9)),
        Pass::Gradient(batch(Loss::Softmax(CLASSES), 2)),
        Pass::Curvature { batch: batch(Loss::Logistic, 2), pairs: vec![(0, 0)] },
        Pass::Curvature { batch: batch(Loss::Softmax(CLASSES), 1), pairs: vec![(0, 0), (2, 1)] },
        Pass::Gradient(batch(Loss::Logistic, 3)),
        Pass::Moments { weightings: weightings(), skip_nan: true },
        Pass::Evaluate { batch: batch(Loss::Softmax(CLASSES), 6), keep_scores: true },
        Pass::Project(map(17, columns, origin)),
    ]
}

#[track_caller]
fn assert_agrees(backend: &Passes<'_>, reference: &Reference<'_>, request: &Request) {
    println!("{} of {} × {}", request.pass.name(), backend.rows(), backend.columns());
    assert_same(backend.run(request).unwrap(), reference.run(request).unwrap());
}

#[track_caller]
fn assert_same(found: Reply, expected: Reply) {
    assert_within(found, expected, 2e-5)
}

#[track_caller]
fn assert_within(found: Reply, expected: Reply, tolerance: f64) {
    match (found, expected) {
        (Reply::Moments(found), Reply::Moments(expected)) if found.len() == expected.len() => {
            for (found, expected) in found.iter().zip(&expected) {
                assert_close(&found.weight, &expected.weight, tolerance);
                assert_close(&found.mean, &expected.mean, tolerance);
                assert_close(&found.squares, &expected.squares, tolerance);
            }
        }
        (Reply::Scatter(found), Reply::Scatter(expected)) if found.len() == expected.len() => {
            for (found, expected) in found.iter().zip(&expected) {
                assert_close(&[found.weight], &[expected.weight], tolerance);
                assert_close(&found.mean, &expected.mean, tolerance);
                assert_close(&found.matrix, &expected.matrix, tolerance);
            }
        }
        (Reply::Gradient(found), Reply::Gradient(expected)) => {
            assert_close(&found.loss, &expected.loss, tolerance);
            let whole = |g: &Gradient| g.coef.iter().chain(&g.bias).copied().collect::<Vec<f64>>();
            assert_close(&whole(&found), &whole(&expected), tolerance);
        }
        (Reply::Evaluate(found), Reply::Evaluate(expected)) if found.len() == expected.len() => {
            for (found, expected) in found.iter().zip(&expected) {
                // Rounding may turn a near tie.
                let moved = (&found.confusion - &expected.confusion).abs().sum() / expected.confusion.sum();
                assert!(moved <= if found.scores.len() > 5000 { 1e-3 } else { tolerance }, "{moved}");
                assert_close(&[found.log_loss], &[expected.log_loss], tolerance);
                let flat =
                    |all: &Evaluation| Vec::from_iter(all.scores.iter().flat_map(|s| [s.0, s.1.into(), s.2]));
                assert_close(&flat(found), &flat(expected), tolerance);
            }
        }
        (Reply::Project(found), Reply::Project(expected)) => {
            assert_close(&f64::unwrap(found), &f64::unwrap(expected), tolerance)
        }
        (found, expected) => panic!("found {found:?}, expected {expected:?}"),
    }
}

fn plain<T: Real>(x: ArrayView2<'_, T>) -> Reference<'static> {
    Reference::new(x, RowData::default())
}

/// A device of the test's own, as a host program would have, with WebGPU's default limits and no features.
fn own_device() -> Option<(wgpu::Device, Device)> {
    crate::common::gpu()?;
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default())).unwrap();
    Some((device.clone(), Device::from_wgpu(device, queue)))
}
