//! The kernels on matrix units, and the data that they must leave to plain arithmetic.

use eigenfit::{Fault, LogisticRegression, MatrixUnits, Pca};

use super::failures::in_new_process;
use super::*;
use crate::common::matrix_units;

fn ran(device: &Device) -> Vec<&'static str> {
    device.counters().dispatches.into_keys().collect()
}

#[test]
fn sizes_round_every_tile_agree_with_no_help_from_plain_products() {
    let Some(device) = matrix_units() else { return };
    for (rows, columns) in [(15, 17), (257, 33), (97, 65), (1031, 131)] {
        let problem = Problem::new(rows, columns);
        problem.check(&device, &problem.x);
        problem.check(&device.clone().with_buffer_limit(20_000), &problem.x);
    }
    let (device, narrow, wide) = (matrix_units().unwrap(), Problem::new(333, 29), Problem::new(333, 131));
    let gradient = |loss, models, columns| Pass::Gradient(batch(loss, models, columns, 100.0));
    for (problem, pass) in [
        (&narrow, gradient(Loss::Logistic, 13, 29)),
        (&narrow, gradient(Loss::Squares, 65, 29)),
        (&narrow, gradient(Loss::SquaredHinge, 130, 29)),
        (&wide, gradient(Loss::Logistic, 17, 131)),
        (&wide, gradient(Loss::Softmax(CLASSES), 44, 131)),
        (&wide, Pass::Scatter(weightings())),
    ] {
        let passes = device.prepare(&problem.x, problem.rows()).unwrap();
        assert_agrees(&passes, &Reference::new(problem.x.view(), problem.rows()), &pass.into());
    }
    assert_eq!(
        ran(&device),
        ["batch_units", "moments", "project_units", "reduce", "scatter_units", "softmax"]
    );
}

#[test]
fn rough_passes_are_those_of_slightly_rounded_factors() {
    let Some(device) = matrix_units() else { return };
    for columns in [30, 70] {
        let problem = Problem::new(700, columns);
        let passes = device.prepare(&problem.x, problem.rows()).unwrap();
        for pass in [
            Pass::Curvature { batch: batch(Loss::Logistic, 2, columns, 100.0), pairs: vec![(0, 0)] },
            Pass::Gradient(batch(Loss::Logistic, 20, columns, 100.0)),
        ] {
            let (exact, reference) = (Request::from(pass), Reference::new(problem.x.view(), problem.rows()));
            let found = passes.run(&Request { rough: true, ..exact.clone() }).unwrap();
            assert_ne!(found, passes.run(&exact).unwrap());
            assert_within(found, reference.run(&exact).unwrap(), 7e-4);
        }
    }
    assert!(!ran(&device).contains(&"scatter"));
}

#[test]
fn what_f16_cannot_carry_takes_the_plain_kernels() {
    let spoilers: [fn(&mut Problem); 4] = [
        |problem| problem.x[[77, 3]] = 1e7,
        // No row that gives the columns their scale sees this one's few, tiny values.
        |problem| {
            problem.x.column_mut(5).indexed_iter_mut().for_each(|(i, v)| *v = f32::from(i % 199 == 7) * 1e-9)
        },
        |problem| problem.weights[78] = 1e13,
        |problem| {
            problem.x.column_mut(5).indexed_iter_mut().for_each(|(i, v)| *v = f32::from(i == 8));
            problem.weights[8] = 1e-20;
        },
    ];
    for spoil in spoilers {
        let (Some(device), mut problem) = (matrix_units(), Problem::new(400, 40)) else { return };
        spoil(&mut problem);
        let scatter =
            |device: &Device| device.prepare(&problem.x, problem.rows()).unwrap().scatter(weightings());
        assert_eq!(scatter(&device), scatter(&device.clone().with_matrix_units(MatrixUnits::Off)));
    }
    for columns in [30, 140] {
        let (Some(device), problem) = (matrix_units(), Problem::new(400, columns)) else { return };
        let mut heavy = batch(Loss::Logistic, 20, columns, 100.0);
        heavy.targets[7].positive_weight = 3000.0;
        let gradient =
            |device: &Device| device.prepare(&problem.x, problem.rows()).unwrap().gradient(heavy.clone());
        assert_eq!(gradient(&device), gradient(&device.clone().with_matrix_units(MatrixUnits::Off)));
    }
    // Every row lies far on its own side, so every residual is below the least `f16`.
    let (Some(device), problem) = (matrix_units(), Problem::new(400, 30)) else { return };
    let mut sure = batch(Loss::Logistic, 20, 30, 100.0);
    sure.map.bias.fill(-22.0);
    sure.targets.iter_mut().for_each(|target| target.positive = 9);
    let passes = device.prepare(&problem.x, problem.rows()).unwrap();
    assert_agrees(&passes, &Reference::new(problem.x.view(), problem.rows()), &Pass::Gradient(sure).into());
}

#[test]
fn fits_keep_the_promise() {
    let Some(device) = matrix_units() else { return };
    let (x, labels) = eigenfit::synthetic::Synthetic::new(9000, 40).raw(true).classes(18).labelled::<f32>();
    let objective =
        |device| LogisticRegression::new().fit(device, &x, &labels).unwrap().convergence().objective;
    let variances = |device| Pca::new(40).fit(device, &x).unwrap().explained_variance().to_vec();
    let cpu = Device::cpu();
    assert_close(&[objective(&device)], &[objective(&cpu)], 1e-6);
    assert!(variances(&device).iter().zip(variances(&cpu)).all(|(a, b)| (a / b - 1.0).abs() < 1e-4));
    // Nearly equal columns make large coefficients that cancel, which rough passes cannot follow.
    let mut close = x.clone();
    close.column_mut(1).assign(&(&x.column(0) + &x.column(1) * (1e-3 * x[[0, 0]] / x[[0, 1]])));
    for classifier in [LogisticRegression::new().c(1e6), LogisticRegression::new().tolerance(1e-2)] {
        let [found, expected] =
            [&device, &cpu].map(|on| classifier.fit(on, &close, &labels).unwrap().convergence());
        let allowed = found.excess.unwrap().share.max(expected.excess.unwrap().share) + 2e-7;
        assert_close(&[found.objective], &[expected.objective], allowed);
    }
    assert!(ran(&device).contains(&"project_units") && ran(&device).contains(&"scatter_units"));
}

#[test]
fn units_that_fail_their_trial_are_not_used() {
    let Some(device) = matrix_units() else { return };
    in_new_process("units::units_that_fail_their_trial_are_not_used", &[], || {
        let (device, problem) = (device.with_fault(Fault::WrongProducts), Problem::new(200, 40));
        problem.check(&device, &problem.x);
        assert!(ran(&device).iter().all(|kernel| !kernel.ends_with("_units")));
    });
}

#[test]
fn the_variable_forces_all_or_none() {
    let (Some(_), problem) = (matrix_units(), Problem::new(50, 40)) else { return };
    for (value, expected) in [("on", Some(true)), ("off", Some(false)), ("", Some(false)), ("yes", None)] {
        in_new_process("units::the_variable_forces_all_or_none", &[("EIGENFIT_MATRIX_UNITS", value)], || {
            let device = Device::gpu().unwrap();
            let found =
                device.prepare(&problem.x, problem.rows()).and_then(|passes| passes.scatter(weightings()));
            assert_eq!(found.ok().map(|_| ran(&device).contains(&"scatter_units")), expected);
        });
    }
}
