//! What any adapter can show about speed: the uploads, read-backs, buffers and memory that work takes.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use eigenfit::{Counters, Error, GridSearch, LogisticRegression, Pca, PcaSolver, Pipeline, Tiles};

use super::*;
use crate::common::gpu;

#[test]
fn every_shader_runs_however_small_the_input() {
    let Some(device) = gpu() else { return };
    let (x, portable) = (ndarray::array![[1f32], [2.0]], Tiles { subgroups: false, ..Tiles::default() });
    let passes = device.clone().with_tiles(portable).prepare(&x, RowData::default()).unwrap();
    every_pass(1, 0.0).into_iter().for_each(|pass| drop(passes.run(&pass.into()).unwrap()));
    let ran: Vec<&str> = device.counters().dispatches.into_keys().collect();
    assert_eq!(ran, ["gradient", "moments", "project", "reduce", "scatter", "softmax", "tally"]);
    assert_eq!(passes.report().device, device.name());
    assert!(device.name().starts_with("gpu (") && Device::adapters().contains(&device.adapter().unwrap()));
}

/// The counters before and after each turn of a solver's loop, whose batch shrinks.
fn iterate(device: &Device, rows: usize) -> Vec<Counters> {
    let problem = Problem::new(rows, 20);
    let passes = device.prepare(&problem.x, problem.rows()).unwrap();
    let turn = |models: usize| {
        passes.gradient(batch(Loss::Logistic, models, 20, 100.0)).unwrap();
        device.counters()
    };
    [40, 40, 33, 9, 2, 1, 1].map(turn).into()
}

#[test]
fn an_iteration_is_one_submission_and_one_read_back_and_creates_nothing() {
    let (Some(small), Some(large)) = (gpu(), gpu()) else { return };
    let (small, large) = (iterate(&small, 100), iterate(&large.with_buffer_limit(1 << 19), 10_000));
    for turns in [&small, &large] {
        for [before, after] in turns.array_windows() {
            assert_eq!(
                (after.submissions, after.read_backs),
                (before.submissions + 1, before.read_backs + 1)
            );
            assert_eq!(
                (after.buffers, after.pipelines, after.uploads),
                (before.buffers, before.pipelines, 1)
            );
        }
    }
    let bytes =
        |turns: &[Counters]| turns.iter().map(|counters| counters.read_back_bytes).collect::<Vec<_>>();
    assert_eq!(bytes(&small), bytes(&large));
    assert_eq!(large[6].upload_bytes, 10_000 * 20 * 4);
}

#[test]
fn a_resident_matrix_serves_many_calls_from_one_upload() {
    let Some(device) = gpu() else { return };
    let mut problem = Problem::new(400, 12);
    let x = problem.x.clone();
    let resident = device.upload(&x).unwrap();
    for _ in 0..2 {
        problem.check(&device, &resident);
        problem.labels.reverse();
        problem.weights.iter_mut().for_each(|weight| *weight = *weight * 1e50 + 1e49);
    }
    let passes = device.prepare(&resident, problem.rows()).unwrap();
    passes.materialised(map(3, 12, 100.0)).unwrap().scatter(weightings()).unwrap();
    assert_eq!((device.counters().uploads, device.counters().upload_bytes), (1, 400 * 12 * 4));
    problem.check(&Device::cpu(), &resident);
}

#[test]
fn rows_beyond_the_budget_are_streamed() {
    let Some(device) = gpu() else { return };
    let (problem, budget) = (Problem::new(30_000, 12), 1 << 20);
    let (device, bytes) = (device.with_memory_budget(budget), 4 * problem.x.len() as u64);
    problem.check(&device, &device.upload(&problem.x).unwrap());
    assert!(device.counters().peak_bytes <= budget as u64);

    let passes = device.prepare(&problem.x, problem.rows()).unwrap();
    let sent = || {
        let before = device.counters().upload_bytes;
        passes.scatter(weightings()).unwrap();
        device.counters().upload_bytes - before
    };
    assert_eq!(sent(), bytes);
    assert!(bytes - sent() > budget as u64 / 2, "at least half of the budget holds rows");

    let view = map(2, 12, 100.0);
    let request = Request {
        pass: Pass::Scatter(weightings()),
        view: Some(view.clone().into()),
        precise: false,
        rough: false,
    };
    let found = passes.materialised(view).unwrap().scatter(weightings()).unwrap();
    assert_same(
        Reply::Scatter(found),
        Reference::new(problem.x.view(), problem.rows()).run(&request).unwrap(),
    );

    let too_small = device.with_memory_budget(1000).upload(&problem.x);
    assert!(matches!(too_small, Err(Error::Parameter { name, .. }) if name == "memory budget"));
}

/// Runs a fit twice, and returns the counters at the start of each pass of the second and at its end.
fn watch(device: Device, fit: &dyn Fn(&Device)) -> Vec<Counters> {
    fit(&device);
    let seen = Arc::new(Mutex::new(vec![device.counters()]));
    let (log, counted) = (seen.clone(), device.clone());
    fit(&device.clone().with_progress(move |_| {
        log.lock().unwrap().push(counted.counters());
        ControlFlow::Continue(())
    }));
    let mut seen = seen.lock().unwrap().clone();
    seen.push(device.counters());
    seen
}

#[test]
fn a_fit_or_search_uploads_once_and_its_loop_creates_nothing() {
    let Problem { x, labels, .. } = Problem::new(2000, 24);
    let candidates = [0.1, 1.0].map(|c| Pipeline::new().classify(LogisticRegression::new().c(c)));
    let fits: [&dyn Fn(&Device); 4] = [
        &|device| drop(Pca::new(3).fit_transform(device, &x).unwrap()),
        &|device| drop(Pca::new(3).solver(PcaSolver::Power).fit(device, &x).unwrap()),
        &|device| drop(LogisticRegression::new().fit(device, &x, &labels).unwrap()),
        &|device| drop(GridSearch::new(candidates.clone()).fit(device, &x, &labels).unwrap()),
    ];
    // A device of its own, so that no other test takes the scratch space that a first run leaves.
    let Some((_, device)) = own_device() else { return };
    for fit in fits {
        let seen = watch(device.clone().with_threads(4), fit);
        let (before, last) = (&seen[0], seen.last().unwrap());
        assert_eq!(
            (last.uploads, last.upload_bytes),
            (before.uploads + 1, before.upload_bytes + 4 * x.len() as u64)
        );
        assert_eq!(last.pipelines, before.pipelines);
        assert!(last.buffers <= before.buffers + 2, "only X and its labels: {before:?}, {last:?}");
        assert!(last.read_backs - before.read_backs <= seen.len() as u64 - 2);
    }
}

#[test]
fn folds_fitted_side_by_side_stay_inside_the_budget() {
    let Some(device) = gpu() else { return };
    let Problem { x, labels, .. } = Problem::new(9000, 16);
    let labels: Vec<bool> = labels.iter().map(|&label| label == 0).collect();
    let search = GridSearch::new([Pipeline::new().pca(Pca::new(2)).classify(LogisticRegression::new())]);
    let device = device.with_memory_budget(1 << 20);
    let compare = |threads| search.compare(&device.clone().with_threads(threads), &x, &labels).unwrap();
    assert_eq!(compare(5), compare(1));
    assert!(device.counters().peak_bytes <= 1 << 20 && device.counters().uploads == 2);
}

#[test]
fn copy_bandwidth_needs_a_gpu() {
    assert!(matches!(Device::cpu().copy_bandwidth(1 << 16), Err(Error::Parameter { .. })));
    assert!(gpu().is_none_or(|device| device.copy_bandwidth(1 << 16).unwrap().is_normal()));
}

#[test]
fn no_submission_holds_much_work() {
    let Some(device) = gpu() else { return };
    let rows = if device.adapter().unwrap().kind == "discrete" { 1 << 17 } else { 1 << 14 };
    // Every row lacks weight under these, so the kernel skips what it is charged for: four submissions' work.
    let (x, groups) = (Array2::<f32>::zeros((rows, 128)), vec![0; rows]);
    let resident = device.upload(&x).unwrap();
    let passes = device
        .prepare(&resident, RowData { groups: Some(&groups), n_groups: 1, ..RowData::default() })
        .unwrap();
    passes.moments(weightings(), false).unwrap();
    let before = device.counters().submissions;
    passes.scatter(vec![Weighting { by_group: vec![0.0], by_class: Vec::new() }; 256]).unwrap();
    assert!(device.counters().submissions - before >= 4);
}
