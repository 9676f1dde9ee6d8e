//! The shaders against the reference, in every arrangement of rows and tiles.

use std::sync::Arc;

use eigenfit::{Error, Tiles};
use ndarray::{ShapeBuilder, array, s};

use super::*;
use crate::common::gpu;

#[test]
fn sizes_round_every_tile_agree() {
    let Some(device) = gpu() else { return };
    let sizes = [
        (40, 1),
        (513, 3),
        (127, 8),
        (128, 9),
        (129, 16),
        (257, 17),
        (63, 33),
        (64, 64),
        (65, 65),
        (331, 131),
    ];
    for (rows, columns) in sizes {
        let problem = Problem::new(rows, columns);
        problem.check(&device, &problem.x);
    }
}

#[test]
fn every_tile_setting_agrees() {
    let Some(device) = gpu() else { return };
    for problem in [Problem::new(300, 21), Problem::new(70, 133)] {
        for tiles in Tiles::sweep() {
            println!("{tiles}");
            problem.check(&device.clone().with_tiles(tiles), &problem.x);
        }
    }
    let odd = device.with_tiles(Tiles { threads: 100, ..Tiles::default() });
    assert!(matches!(odd.upload(&array![[1f32]]), Err(Error::Parameter { name, .. }) if name == "tiles"));
}

#[test]
fn small_buffers_agree() {
    let Some(device) = gpu() else { return };
    for (rows, columns, limit) in [(23, 5, 1), (301, 13, 4096), (97, 70, 20_000)] {
        let problem = Problem::new(rows, columns);
        problem.check(&device.clone().with_buffer_limit(limit), &problem.x);
    }
}

#[test]
fn folds_that_leave_out_whole_runs_of_rows_agree() {
    let Some(device) = gpu() else { return };
    for (rows, columns) in [(6000, 20), (900, 70)] {
        let mut problem = Problem::new(rows, columns);
        problem.groups = (0..rows).map(|row| (row * 3 / rows) as u32).collect();
        // One row inside a run that is otherwise left out.
        problem.groups[rows / 2] = 0;
        problem.check(&device, &problem.x);
    }
}

#[test]
fn wide_rows_agree() {
    let Some(device) = gpu() else { return };
    // The widest team, the first width beyond it, and more than one invocation's loops could cover.
    for columns in [1030, 2048, 2049, 300_001] {
        let problem = Problem::new(9, columns);
        let passes = device.prepare(&problem.x, problem.rows()).unwrap();
        let reference = Reference::new(problem.x.view(), problem.rows());
        assert_agrees(&passes, &reference, &Pass::Gradient(batch(Loss::Logistic, 1, columns, 100.0)).into());
        assert_agrees(&passes, &reference, &Pass::Project(map(3, columns, 100.0)).into());
    }
}

#[test]
fn views_and_kept_views_agree() {
    let Some(device) = gpu() else { return };
    let (problem, view) = (Problem::new(203, 19), map(6, 19, 100.0));
    let reference = Reference::new(problem.x.view(), problem.rows());
    for device in [device.clone(), device.with_buffer_limit(4096)] {
        let passes = device.prepare(&problem.x, problem.rows()).unwrap();
        let kept = passes.materialised(view.clone()).unwrap();
        for pass in every_pass(6, 0.0) {
            let viewed = Request {
                pass: pass.clone(),
                view: Some(Arc::new(view.clone())),
                precise: false,
                rough: false,
            };
            assert_agrees(&passes, &reference, &viewed);
            assert_same(kept.run(&pass.into()).unwrap(), reference.run(&viewed).unwrap());
        }
        let (second, pass) = (map(2, 6, 0.0), Pass::Scatter(weightings()));
        for precise in [false, true] {
            let request = |map: Affine| Request {
                pass: pass.clone(),
                view: Some(Arc::new(map)),
                precise,
                rough: false,
            };
            let expected = reference.run(&request(second.after(&view))).unwrap();
            assert_same(kept.run(&request(second.clone())).unwrap(), expected);
        }
    }
}

#[test]
fn every_layout_gives_the_same_bits_on_any_number_of_threads() {
    let Some(device) = gpu() else { return };
    let x = Problem::new(3000, 11).x;
    let mut by_columns = Array2::zeros(x.dim().f());
    let mut spaced = Array2::zeros((3000, 22));
    by_columns.assign(&x);
    spaced.slice_mut(s![..;-1, ..;2]).assign(&x);
    let run = |x: ArrayView2<'_, f32>, threads: usize| {
        let passes = device.clone().with_threads(threads).prepare(&x, RowData::default()).unwrap();
        (passes.scatter(weightings()).unwrap(), passes.gradient(batch(Loss::Logistic, 1, 11, 100.0)).unwrap())
    };
    assert_eq!(run(x.view(), 1), run(by_columns.view(), 3));
    assert_eq!(run(x.view(), 2), run(spaced.slice(s![..;-1, ..;2]), 1));
}

#[test]
fn totals_do_not_lose_accuracy_over_many_chunks() {
    let Some(device) = gpu() else { return };
    // Each chunk is one row, so every sum is the second stage's. In plain f32 the ones would vanish.
    let (x, mut weights) = (Array2::<f32>::zeros((600, 1)), vec![1.0; 600]);
    weights[0] = 2f64.powi(26);
    let passes =
        device.with_buffer_limit(1).prepare(&x, RowData { weights: Some(&weights), ..RowData::default() });
    assert_eq!(
        passes.unwrap().moments(vec![Weighting::default()], false).unwrap()[0].weight,
        [2f64.powi(26) + 599.0]
    );
}

#[test]
fn double_input_is_centred_and_scaled_before_it_is_narrowed() {
    let Some(device) = gpu() else { return };
    for (unit, offset) in [(1.0, 1e9), (1e-70, 0.0), (1e70, 1e75)] {
        let mut x = noise(500, 6, 4) * unit + offset;
        // A column of zeros, and one that is 0 in every row that the frame is taken from.
        x.slice_mut(s![.., 4..]).fill(0.0);
        x[[77, 5]] = unit;
        let (passes, reference) = (device.prepare(&x, RowData::default()).unwrap(), plain(x.view()));
        let mut map = map(3, 6, 0.0);
        (map.origin, map.bias) = (x.row(0).to_vec(), vec![0.0; 3]);
        let step = Pass::Gradient(Batch::new(Loss::Squares, map.clone()));
        for pass in
            [Pass::Project(map.clone()), Pass::Scatter(vec![Weighting::default()]), step, Pass::Project(map)]
        {
            assert_agrees(&passes, &reference, &pass.into());
        }
    }
}

#[test]
fn outliers_in_a_batch_do_not_spoil_the_other_rows() {
    let Some(device) = gpu() else { return };
    let map = map(2, 3, 0.0);
    for x in [
        array![[0.5f32, 0.25, 1.0], [-1e12, 0.5, 1.0]],
        array![[0.5, 0.25, 1.0], [1e12, 0., 0.], [1e12, 0., 0.]],
    ] {
        let first = |passes: Passes<'_>| f64::unwrap(passes.project(map.clone()).unwrap()).row(0).to_vec();
        let (expected, resident) = (map.at(&[0.5, 0.25, 1.0]), device.upload(&x).unwrap());
        assert_close(&first(device.prepare(&x, RowData::default()).unwrap()), &expected, 1e-6);
        assert_close(&first(device.prepare(&resident, RowData::default()).unwrap()), &expected, 1e-6);
    }
}

#[test]
fn rows_without_weight_have_no_influence() {
    let Some(device) = gpu() else { return };
    let mut problem = Problem::new(200, 7);
    // Most rows: the centre of a resident matrix is then theirs.
    problem.weights[50..].fill(0.0);
    let clean = problem.x.clone();
    problem.x.slice_mut(s![50.., ..]).fill(1e30);
    let (resident, reference) =
        (device.upload(&problem.x).unwrap(), Reference::new(clean.view(), problem.rows()));
    for passes in [device.prepare(&problem.x, problem.rows()), device.prepare(&resident, problem.rows())] {
        let passes = passes.unwrap();
        for pass in every_pass(7, 100.0).into_iter().filter(|pass| !matches!(pass, Pass::Project(_))) {
            assert_agrees(&passes, &reference, &pass.into());
        }
    }
}

#[test]
fn a_host_program_can_lend_its_device() {
    let Some((_, device)) = own_device() else { return };
    let problem = Problem::new(150, 70);
    problem.check(&device, &problem.x);
    assert!(!device.counters().dispatches.contains_key("gradient_subgroup"));
}
