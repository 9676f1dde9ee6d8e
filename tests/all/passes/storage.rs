//! Passes over sparse rows, halves and bytes.

use eigenfit::half::{bf16, f16};
use eigenfit::{Data, Number};

use super::*;
use crate::common::compressed;

/// Holds each device's replies for `x` against the reference's for the same values.
fn check_as<D: Data>(x: &D, dense: ArrayView2<'_, f64>, rows: RowData<'_>, requests: &[Request]) {
    let reference = Reference::new(dense, rows);
    let expected = Vec::from_iter(requests.iter().map(|request| reference.run(request).unwrap()));
    for (d, device) in every_device().iter().enumerate() {
        let passes = device.prepare(x, rows).unwrap();
        for (i, (request, expected)) in requests.iter().zip(&expected).enumerate() {
            println!("device {d}, request {i} ({}), {:?}", request.pass.name(), dense.dim());
            let tolerance = if passes.precision() == Precision::Double { 1e-10 } else { 2e-5 };
            assert_same(passes.run(request).unwrap(), expected, tolerance);
        }
    }
}

/// Rows of very unequal length, some empty. Column 0 is full and has a large offset, and the last one is empty.
fn scattered(n: usize, p: usize, classes: usize) -> Case<f64> {
    let (mut case, rng) = (Case::<f32>::new(n, p, classes), &mut Mt::new(7));
    for ((i, j), value) in case.x.indexed_iter_mut().filter(|((_, j), _)| *j > 0) {
        let share = if i % 97 == 5 || j == 1 { 0.9 } else { 0.03 * (i % 5) as f64 };
        *value = if (draw(rng) + 1.0) / 2.0 < share && j + 1 < p { *value - 1000.0 } else { 0.0 };
    }
    let Case { x, labels, weights, groups, .. } = case;
    Case { x: x.mapv(f64::from), classes, labels, weights, groups }
}

fn about_first_column(mut pass: Pass) -> Request {
    if let Pass::Project(map)
    | Pass::Gradient(Batch { map, .. })
    | Pass::Curvature { batch: Batch { map, .. }, .. }
    | Pass::Evaluate { batch: Batch { map, .. }, .. }
    | Pass::Nearest { batch: Batch { map, .. }, .. } = &mut pass
    {
        map.origin[0] += 1000.0;
    }
    pass.into()
}

#[test]
fn sparse_passes_match_the_reference() {
    for (i, (n, p)) in [(1, 1), (2, 300), (63, 2), (257, 65), (4500, 37), (300, 131)].into_iter().enumerate()
    {
        let case = scattered(n, p, 2 + i % 3);
        let mut requests =
            Vec::from_iter(every_pass(p, case.classes, 0.0).into_iter().map(about_first_column));
        requests.push(about_first_column(Pass::Gradient(batch(Loss::Logistic, 70, p, 0.0))));
        let mut view = map(3, p, 0.0);
        view.origin[0] += 1000.0;
        let on_view = Pass::Gradient(batch(Loss::Logistic, 2, 3, 0.0)).into();
        requests.push(Request { view: Some(Arc::new(view)), ..on_view });
        let rows = case.rows(i % 2 == 1);
        check_as(&compressed::<f32>(&case.x), case.x.view(), rows, &requests);
        check_as(&compressed::<f64>(&case.x), case.x.view(), rows, &requests);
    }
}

#[test]
fn sparse_rows_of_several_bands_give_the_same_gradient_at_any_thread_count() {
    let case = scattered(140_000, 9, 3);
    let (x, request) =
        (compressed::<f32>(&case.x), about_first_column(Pass::Gradient(batch(Loss::Softmax(3), 2, 9, 0.0))));
    check_as(&x, case.x.view(), case.rows(true), std::slice::from_ref(&request));
    let on = |threads| {
        Device::cpu().with_threads(threads).prepare(&x, case.rows(true)).unwrap().run(&request).unwrap()
    };
    assert_eq!(on(1), on(5));
}

#[test]
fn narrow_values_are_read_as_they_are() {
    fn of<T: Number>(narrow: impl Fn(f64) -> T, centre: f64) {
        for (n, p) in [(1, 1), (333, 7), (70, 66)] {
            let case = Case::<f64>::new(n, p, 3);
            let x = case.x.mapv(|value| narrow(value - 1000.0));
            let (dense, turned) = (x.mapv(T::f64), x.t().as_standard_layout().into_owned());
            let requests = Vec::from_iter(every_pass(p, 3, centre).into_iter().map(Request::from));
            // Few values are distinct, so rows tie for the nearest.
            let requests =
                Vec::from_iter(requests.into_iter().filter(|request| request.pass.name() != "nearest"));
            check_as(&x, dense.view(), case.rows(true), &requests);
            check_as(&turned.t(), dense.view(), case.rows(false), &requests[..5]);
        }
    }
    of(|value| f16::from_f64(value + 20.0), 20.0);
    of(|value| bf16::from_f64(value - 3.0), -3.0);
    of(|value| (200.0 + 2.5 * value) as u8, 200.0);
    of(|value| (2.5 * value) as i8, 0.0);
}

#[test]
fn halves_cross_to_the_gpu_at_two_bytes_and_their_faults_are_named() {
    let mut x = crate::common::noise(3000, 16, 0).mapv(|value| f16::from_f64(value * 1e-6));
    let expected = eigenfit::Pca::new(2).fit(&Device::cpu(), &x.mapv(f16::to_f64)).unwrap();
    if let Some(gpu) = crate::common::gpu() {
        let passes = gpu.prepare(&x, RowData::default()).unwrap();
        let variance =
            passes.moments(vec![Weighting::default()], false).unwrap()[0].squares.iter().sum::<f64>()
                / 2999.0;
        assert_close(&[variance], &[expected.total_variance()], 1e-5);
        assert_eq!(gpu.counters().upload_bytes, 2 * 3000 * 16);
    }
    x[[1234, 5]] = f16::INFINITY;
    for device in devices() {
        assert_eq!(expected.transform(&device, &x).unwrap_err(), Error::NonFinite { row: 1234, column: 5 });
    }
}
