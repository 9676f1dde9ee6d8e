//! Passes over extreme, missing and invalid values.

use super::*;

#[test]
fn sums_that_overflow_f32_are_redone_in_f64() {
    let mut case = Case::<f32>::new(300, 5, 2);
    case.x[[7, 2]] = 1e30;
    let passes = Device::cpu().prepare(&case.x, RowData::default()).unwrap();
    let scatter = passes.scatter(vec![Weighting::default()]).unwrap().remove(0);
    assert_close(&[scatter.matrix[[2, 2]]], &[1e60 * 299.0 / 300.0], 1e-6);
}

#[test]
fn labels_beyond_a_models_classes_are_refused() {
    let case = Case::<f32>::new(50, 3, 4);
    let passes = Device::cpu().prepare(&case.x, case.rows(false)).unwrap();
    let outcome = passes.evaluate(batch(Loss::Softmax(3), 1, 3, 1000.0), false);
    assert!(matches!(outcome, Err(Error::Shape { found: 4, .. })), "{outcome:?}");
}

#[test]
fn missing_values_are_skipped_on_request() {
    let mut case = Case::<f32>::new(700, 19, 2);
    case.x.slice_mut(s![..;3, 1..;4]).fill(f32::NAN);
    check(&[case.x.view()], case.rows(true), [Pass::Moments { weightings: weightings(), skip_nan: true }]);
}

#[test]
fn dropped_rows_have_no_influence() {
    let mut case = Case::<f32>::new(400, 9, 2);
    let held_out = case.groups.iter().rposition(|&group| group == 1).unwrap();
    let fold = || vec![weightings().swap_remove(1)];
    let on_fold = |loss| Batch { weightings: fold(), ..Batch::new(loss, map(2, 9, 1000.0)) };
    let mut passes = vec![Pass::Moments { weightings: fold(), skip_nan: false }, Pass::Scatter(fold())];
    for loss in [Loss::Logistic, Loss::SquaredHinge, Loss::Softmax(2)] {
        passes.push(Pass::Gradient(on_fold(loss)));
        passes.push(Pass::Curvature { batch: on_fold(loss), pairs: vec![(0, 0)] });
        passes.push(Pass::Evaluate { batch: on_fold(loss), keep_scores: false });
    }
    case.x.row_mut(held_out).fill(1e12);
    check(&[case.x.view()], case.rows(false), passes);
}

#[test]
fn extreme_units_cost_no_accuracy() {
    let (units, case) = (ndarray::array![1e-30, 1e-10, 1.0, 1e10, 1e30], Case::<f64>::new(300, 5, 2));
    let x = ((&case.x - 1000.0) * &units).mapv(|v| v as f32);
    let mut model = map(3, 5, 0.0);
    (model.origin, model.coef) = (vec![0.0; 5], &model.coef / &units);
    let reference = Device::cpu().attach(Reference::new(x.view(), case.rows(false)));
    let results = |passes: &Passes<'_>| {
        let scatter = passes.scatter(vec![Weighting::default()]).unwrap().remove(0).matrix;
        let gradient = passes.gradient(Batch::new(Loss::Logistic, model.clone())).unwrap().coef;
        let projected = f64::unwrap(passes.project(model.clone()).unwrap());
        [scatter / &units / units.view().insert_axis(Axis(1)), gradient / &units, projected]
    };
    for device in every_device() {
        for (found, expected) in
            results(&device.prepare(&x, case.rows(false)).unwrap()).iter().zip(&results(&reference))
        {
            assert_close(found, expected, 1e-5);
        }
    }
}

#[test]
fn long_sums_and_constant_columns_are_exact() {
    let x =
        Array2::from_shape_fn(
            (1_000_000, 2),
            |(i, j)| if j == 0 { 14.62f32 } else { 99.0 + 2.0 * (i % 2) as f32 },
        );
    for device in devices() {
        let passes = device.prepare(&x, RowData::default()).unwrap();
        let scatter = passes.scatter(vec![Weighting::default()]).unwrap().remove(0);
        for moments in
            [scatter.moments(), passes.moments(vec![Weighting::default()], false).unwrap().remove(0)]
        {
            assert_eq!((moments.weight[0], moments.mean[0], moments.squares[0]), (1e6, 14.62f32.into(), 0.0));
            assert_close(&[moments.mean[1], 100.0 * moments.variance()[1]], &[100.0, 100.0], 1e-9);
        }
    }
}

#[test]
fn non_finite_input_is_named_by_row_and_column() {
    // Row 10 has weight 0.
    for (row, column, value) in [(0, 0, f32::NAN), (10, 4, f32::INFINITY), (298, 18, f32::NEG_INFINITY)] {
        let mut case = Case::<f32>::new(299, 19, 2);
        case.x[[row, column]] = value;
        for device in every_device() {
            for pass in every_pass(19, 2, 1000.0) {
                let (rows, name) = (RowData { first_row: 5000, ..case.rows(true) }, pass.name());
                let outcome = device.prepare(&case.x, rows).and_then(|passes| passes.run(&pass.into()));
                assert_eq!(outcome.err(), Some(Error::NonFinite { row: row + 5000, column }), "{name}");
            }
        }
    }
}

#[test]
fn very_long_rows_are_projected_as_accurately_in_either_layout() {
    let x = crate::common::noise(300, 30_000, 0).mapv(|v| (1.0 + v / 8.0) as f32);
    let map = Affine::linear(vec![0.0; 30_000], Array2::from_elem((2, 30_000), 0.75));
    let expected = x.mapv(f64::from).dot(&map.coef.t());
    for x in [column_major(&x), x] {
        let projected = Device::cpu().prepare(&x, RowData::default()).unwrap().project(map.clone()).unwrap();
        assert_close(&f64::unwrap(projected), &expected, 6e-7);
    }
}
