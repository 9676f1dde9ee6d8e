//! Every pass on every device, against the reference.

mod awkward;
mod storage;

use std::sync::Arc;

use eigenfit::backend::*;
use eigenfit::{Device, Error, Precision, Real, Values};
use ndarray::{Array2, ArrayView2, Axis, ShapeBuilder, s};
use rand_mt::Mt;

use crate::common::{assert_close, devices};

const GROUPS: usize = 3;

fn every_device() -> Vec<Device> {
    let narrower = SimdLevel::available().into_iter().skip(1).map(|level| Device::cpu().with_simd(level));
    devices().into_iter().chain(narrower).collect()
}

fn draw(rng: &mut Mt) -> f64 {
    f64::from(rng.next_u32()) / f64::from(u32::MAX) * 2.0 - 1.0
}

/// Rows with an offset of 1,000 deviations, and what travels with them.
struct Case<T> {
    x: Array2<T>,
    classes: usize,
    labels: Vec<u32>,
    weights: Vec<f64>,
    groups: Vec<u32>,
}

impl<T: Real> Case<T> {
    fn new(n: usize, p: usize, classes: usize) -> Self {
        let rng = &mut Mt::new((n * 31 + p) as u32);
        Self {
            x: Array2::from_shape_simple_fn((n, p), || T::of(1000.0 + draw(rng))),
            classes,
            labels: (0..n).map(|_| rng.next_u32() % classes as u32).collect(),
            weights: (0..n).map(|i| if i % 7 == 3 { 0.0 } else { 1.5 + draw(rng) }).collect(),
            // Runs, then shuffled rows.
            groups: (0..n)
                .map(|i| (if 2 * i < n { 6 * i / n } else { rng.next_u32() as usize } % GROUPS) as u32)
                .collect(),
        }
    }

    fn rows(&self, weighted: bool) -> RowData<'_> {
        let (weights, groups) = (weighted.then_some(&*self.weights), Some(&*self.groups));
        RowData { weights, groups, n_groups: GROUPS, ..RowData::labelled(&self.labels, self.classes) }
    }
}

fn map(outputs: usize, p: usize, centre: f64) -> Affine {
    let rng = &mut Mt::new(outputs as u32);
    Affine {
        origin: (0..p).map(|_| centre + draw(rng) / 3.0).collect(),
        coef: Array2::from_shape_simple_fn((outputs, p), || 3.0 * draw(rng) / (p as f64).sqrt()),
        bias: (0..outputs).map(|_| draw(rng)).collect(),
    }
}

fn weightings() -> Vec<Weighting> {
    let by_group = |by_group: [f64; GROUPS]| Weighting { by_group: by_group.to_vec(), by_class: vec![] };
    vec![
        Weighting::default(),
        by_group([1.0, 0.0, 1.0]),
        Weighting { by_class: vec![0.5, 3.0], ..by_group([1.0, 2.0, 0.0]) },
    ]
}

fn batch(loss: Loss, models: usize, p: usize, centre: f64) -> Batch {
    let target = |m: usize| Target {
        weighting: m % 3,
        positive: (m as u32 + 1) % 2,
        is_bit: m % 4 == 2,
        positive_weight: 1.0 + (m % 4) as f64,
    };
    Batch {
        loss,
        map: map(models * loss.width(), p, centre),
        targets: (0..models).map(target).collect(),
        weightings: weightings(),
    }
}

fn every_pass(p: usize, classes: usize, centre: f64) -> Vec<Pass> {
    let mut nearest = batch(Loss::SquaredHinge, 1, p, centre);
    nearest.targets[0] = Target { weighting: 2, positive: 1, positive_weight: 3.0, is_bit: false };
    let mut passes = vec![
        Pass::Moments { weightings: weightings(), skip_nan: false },
        Pass::Scatter(weightings()),
        Pass::Project(map(1, p, centre)),
        Pass::Project(map(19, p, centre)),
        Pass::Gradient(batch(Loss::Logistic, 1, p, centre)),
        Pass::Nearest { batch: nearest.clone(), count: 3, at_kink: false },
        Pass::Nearest { batch: nearest, count: 3, at_kink: true },
        Pass::Curvature { batch: batch(Loss::Softmax(classes), 2, p, centre), pairs: vec![(0, 0), (1, 0)] },
        Pass::Evaluate { batch: batch(Loss::Softmax(classes), 4, p, centre), keep_scores: false },
    ];
    for (loss, models) in
        [(Loss::Logistic, 7), (Loss::SquaredHinge, 3), (Loss::Squares, 18), (Loss::Softmax(classes), 3)]
    {
        passes.push(Pass::Gradient(batch(loss, models, p, centre)));
    }
    for loss in [Loss::Logistic, Loss::SquaredHinge] {
        passes.push(Pass::Curvature { batch: batch(loss, 2, p, centre), pairs: vec![(0, 0)] });
    }
    if classes == 2 {
        passes.push(Pass::Evaluate { batch: batch(Loss::Logistic, 5, p, centre), keep_scores: true });
    }
    passes
}

/// Asserts |found − expected| ≤ `tolerance` × (1 + the largest expected magnitude), for data of unit spread.
#[track_caller]
fn assert_near<'a>(
    found: impl IntoIterator<Item = &'a f64>,
    expected: impl IntoIterator<Item = &'a f64>,
    tolerance: f64,
) {
    let with_one = |values: Vec<f64>| [values, vec![1.0]].concat();
    let (found, expected) = (found.into_iter().copied().collect(), expected.into_iter().copied().collect());
    assert_close(&with_one(found), &with_one(expected), tolerance);
}

fn assert_same(found: Reply, expected: &Reply, tolerance: f64) {
    // Means are compared in deviations, and are meaningless without weight.
    let same_means = |found: &[f64], expected: &[f64], weight: f64| {
        assert!(
            weight == 0.0 || found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance),
            "{found:?} for {expected:?}"
        );
    };
    match (found, expected) {
        (Reply::Moments(found), Reply::Moments(expected)) if found.len() == expected.len() => {
            for (a, b) in found.iter().zip(expected) {
                assert_near(&a.weight, &b.weight, tolerance);
                same_means(&a.mean, &b.mean, b.weight[0]);
                assert_near(&a.squares, &b.squares, tolerance);
            }
        }
        (Reply::Scatter(found), Reply::Scatter(expected)) if found.len() == expected.len() => {
            for (a, b) in found.iter().zip(expected) {
                assert_near([&a.weight], [&b.weight], tolerance);
                same_means(&a.mean, &b.mean, b.weight);
                assert_near(&a.matrix, &b.matrix, tolerance);
            }
        }
        (Reply::Gradient(a), Reply::Gradient(b)) => {
            assert_near(&a.loss, &b.loss, tolerance);
            assert_near(a.coef.iter().chain(&a.bias), b.coef.iter().chain(&b.bias), tolerance);
        }
        (Reply::Project(a), Reply::Project(Values::F64(b))) => assert_near(&f64::unwrap(a), b, tolerance),
        (Reply::Evaluate(found), Reply::Evaluate(expected)) if found.len() == expected.len() => {
            for (a, b) in found.iter().zip(expected) {
                assert_near(&a.confusion, &b.confusion, tolerance);
                assert_near([&a.log_loss], [&b.log_loss], tolerance);
                let flat = |e: &Evaluation| -> Vec<f64> {
                    e.scores.iter().flat_map(|&(z, y, s)| [z, y.into(), s]).collect()
                };
                assert_near(&flat(a), &flat(b), tolerance);
            }
        }
        (Reply::Nearest(found), Reply::Nearest(expected)) if found.rows.len() == expected.rows.len() => {
            assert_near(
                found.sums.iter().chain([&found.hinge]),
                expected.sums.iter().chain([&expected.hinge]),
                tolerance,
            );
            for (a, b) in found.rows.iter().zip(&expected.rows) {
                assert_eq!((a.position, a.sign, a.weight), (b.position, b.sign, b.weight));
                assert_near(a.x.iter().chain([&a.margin]), b.x.iter().chain([&b.margin]), tolerance);
            }
        }
        (found, expected) => assert_eq!(&found, expected),
    }
}

/// Runs the requests on each of several layouts of the same values.
fn check<T: Real>(
    layouts: &[ArrayView2<'_, T>],
    rows: RowData<'_>,
    requests: impl IntoIterator<Item = impl Into<Request>>,
) {
    let reference = Reference::new(layouts[0], rows);
    let cases: Vec<(Request, Reply)> = requests
        .into_iter()
        .map(Into::into)
        .map(|request| (request.clone(), reference.run(&request).unwrap()))
        .collect();
    for (d, device) in every_device().iter().enumerate() {
        for x in layouts {
            let passes = device.prepare(x, rows).unwrap();
            for (i, (request, expected)) in cases.iter().enumerate() {
                let precision = if request.precise { Precision::Double } else { passes.precision() };
                let tolerance = if precision == Precision::Double { 1e-10 } else { 2e-5 };
                let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                    assert_same(passes.run(request).unwrap(), expected, tolerance)
                }));
                let (name, shape, strides) = (request.pass.name(), x.dim(), x.strides());
                assert!(
                    outcome.is_ok(),
                    "device {d}, request {i} ({name}), {:?} {shape:?} by {strides:?}",
                    T::PRECISION
                );
            }
        }
    }
}

fn column_major<T: Real>(x: &Array2<T>) -> Array2<T> {
    Array2::from_shape_fn(x.dim().f(), |at| x[at])
}

#[test]
fn passes_match_the_reference_at_the_edges_of_tiles() {
    fn sizes<T: Real>(sizes: &[(usize, usize)]) {
        for (i, &(n, p)) in sizes.iter().enumerate() {
            let case = Case::<T>::new(n, p, 2 + i % 3);
            check(
                &[case.x.view(), column_major(&case.x).view()],
                case.rows(i % 2 == 1),
                every_pass(p, case.classes, 1000.0),
            );
        }
    }
    sizes::<f32>(&[
        (1, 1),
        (1, 5),
        (15, 2),
        (16, 3),
        (17, 4),
        (95, 15),
        (96, 16),
        (97, 17),
        (257, 47),
        (129, 49),
        (4099, 7),
        (211, 401),
        (70, 531),
        (600, 131),
    ]);
    sizes::<f64>(&[(2, 1), (7, 7), (8, 8), (9, 9), (255, 24), (2049, 5), (131, 97), (1103, 263)]);
}

#[test]
fn strided_and_reversed_views_match_the_reference() {
    // Long rows are read where they lie, and short ones through a panel.
    for (n, p) in [(301, 21), (37, 277)] {
        let case = Case::<f32>::new(n, p, 2);
        let spread =
            |(i, j): (usize, usize)| if i % 2 + j % 2 == 0 { case.x[[i / 2, j / 2]] } else { f32::NAN };
        let spread = Array2::from_shape_fn((2 * n, 2 * p), spread);
        let margin = Array2::from_shape_fn((n + 4, p + 4), |at| case.x.get(at).copied().unwrap_or(f32::NAN));
        let (turned, flipped) =
            (column_major(&margin), Array2::from_shape_fn((n, p), |(i, j)| case.x[[n - 1 - i, j]]));
        let layouts = [
            spread.slice(s![..;2, ..;2]),
            margin.slice(s![..n, ..p]),
            turned.slice(s![..n, ..p]),
            flipped.slice(s![..;-1, ..]),
        ];
        check(&layouts, case.rows(true), every_pass(p, 2, 1000.0));
    }
}

#[test]
fn batches_of_any_size_match_the_reference() {
    for (n, p) in [(300, 2), (70, 128), (19, 8192)] {
        let case = Case::<f32>::new(n, p, 2);
        let passes = [1, 7, 1000].map(|models| Pass::Gradient(batch(Loss::Logistic, models, p, 1000.0)));
        check(
            &[case.x.view()],
            case.rows(true),
            passes.into_iter().chain([Pass::Project(map(70, p, 1000.0))]),
        );
    }
    // Up to twelve outputs read long rows or columns in place; the last rows here do not fill a vector.
    let case = Case::<f32>::new(1030, 531, 2);
    let passes = [3, 7, 12, 13].map(|models| Pass::Gradient(batch(Loss::Logistic, models, 531, 1000.0)));
    check(&[case.x.view(), column_major(&case.x).view()], case.rows(true), passes);
    let (case, batch) = (Case::<f32>::new(500, 9, 100), batch(Loss::Softmax(100), 2, 9, 1000.0));
    check(
        &[case.x.view()],
        case.rows(false),
        [Pass::Gradient(batch.clone()), Pass::Evaluate { batch, keep_scores: false }],
    );
}

#[test]
fn many_curvatures_match_the_reference() {
    for (n, p) in [(2500, 3), (130, 16), (97, 43)] {
        let case = Case::<f32>::new(n, p, 12);
        let pairs = (0..12).flat_map(|k| (0..=k).map(move |l| (k, l))).collect();
        let passes = [
            Pass::Curvature { batch: batch(Loss::Logistic, 70, p, 1000.0), pairs: vec![(0, 0)] },
            Pass::Curvature { batch: batch(Loss::Softmax(12), 1, p, 1000.0), pairs },
        ];
        check(&[case.x.view(), column_major(&case.x).view()], case.rows(true), passes);
    }
}

#[test]
fn rough_curvature_is_that_of_slightly_rounded_rows() {
    fn sizes<T: Real>(n: usize, p: usize) {
        let mut case = Case::<T>::new(n, p, 2);
        // A copy, an outlier and a constant, which make directions of no curvature and columns of any norm.
        for mut row in case.x.rows_mut() {
            (row[p - 1], row[7]) = (row[0], T::of(3.0));
        }
        case.x[[n / 2, 5]] = T::of(1e9);
        let mut batch = batch(Loss::Logistic, 1, p, 1000.0);
        batch.map.coef.slice_mut(s![.., 5..8]).fill(0.0);
        let reference = Device::cpu().attach(Reference::new(case.x.view(), case.rows(true)));
        let expected = reference.curvature(batch.clone(), vec![(0, 0)]).unwrap().remove(0).matrix;
        let norms = expected.diag().mapv(|v| v.sqrt().max(1e-3));
        for device in every_device() {
            for x in [case.x.clone(), column_major(&case.x)] {
                let passes = device.prepare(&x, case.rows(true)).unwrap();
                let found =
                    passes.roughly(true).curvature(batch.clone(), vec![(0, 0)]).unwrap().remove(0).matrix;
                let error = (&found - &expected) / &norms / norms.view().insert_axis(Axis(1));
                assert!(error.iter().all(|error| error.abs() < 1e-4), "{device:?} {n} × {p}");
                let copies = found[[0, 0]] + found[[p - 1, p - 1]] - 2.0 * found[[0, p - 1]];
                assert!(copies.abs() <= 1e-6 * found[[0, 0]] && found[[7, 7]] == 0.0, "{device:?} {n} × {p}");
            }
        }
    }
    sizes::<f32>(131, 256);
    sizes::<f32>(2400, 289);
    sizes::<f64>(150, 271);
}

#[test]
fn mapped_and_precise_requests_match_the_reference() {
    let case = Case::<f32>::new(523, 37, 3);
    let view = Some(Arc::new(map(6, 37, 1000.0)));
    let mapped = |precise| {
        every_pass(6, 3, 0.0)
            .into_iter()
            .map(|pass| Request { pass, view: view.clone(), precise, rough: false })
            .collect::<Vec<_>>()
    };
    let precise = every_pass(37, 3, 1000.0).into_iter().map(|pass| Request {
        pass,
        view: None,
        precise: true,
        rough: false,
    });
    check(
        &[case.x.view(), column_major(&case.x).view()],
        case.rows(true),
        precise.chain(mapped(false)).chain(mapped(true)),
    );
}

#[test]
fn slabs_of_mapped_rows_merge() {
    // 20 MB once mapped, which is two slabs.
    let (case, view) = (Case::<f32>::new(40_000, 2, 2), Some(Arc::new(map(64, 2, 1000.0))));
    let passes = Device::cpu().prepare(&case.x, case.rows(true)).unwrap();
    let nearest = Pass::Nearest { batch: batch(Loss::SquaredHinge, 1, 64, 0.0), count: 50, at_kink: false };
    for pass in
        [Pass::Moments { weightings: weightings(), skip_nan: false }, Pass::Project(map(2, 64, 0.0)), nearest]
    {
        let request = Request { pass, view: view.clone(), precise: true, rough: false };
        let expected = Reference::new(case.x.view(), case.rows(true)).run(&request).unwrap();
        assert_same(passes.run(&request).unwrap(), &expected, 1e-10);
    }
}

#[test]
fn gradients_match_finite_differences() {
    let case = Case::<f64>::new(200, 6, 3);
    let passes = Device::cpu().prepare(&case.x, case.rows(true)).unwrap();
    for loss in [Loss::Logistic, Loss::SquaredHinge, Loss::Squares, Loss::Softmax(3)] {
        let batch = batch(loss, 3, 6, 1000.0);
        let (gradient, direction) = (passes.gradient(batch.clone()).unwrap(), batch.map.coef.mapv(f64::cos));
        let loss_at = |step: f64| {
            let mut moved = batch.clone();
            moved.map.coef.scaled_add(step, &direction);
            moved.map.bias[0] += step;
            passes.gradient(moved).unwrap().loss.iter().sum::<f64>()
        };
        let slope = (&gradient.coef * &direction).sum() + gradient.bias[0];
        assert_close(&[(loss_at(1e-6) - loss_at(-1e-6)) / 2e-6], &[slope], 1e-6);
    }
}

#[test]
fn thread_counts_give_the_same_bits() {
    for (n, p) in [(30_011, 23), (2100, 531)] {
        let case = Case::<f32>::new(n, p, 2);
        let curvature = Pass::Curvature { batch: batch(Loss::Logistic, 1, p, 1000.0), pairs: vec![(0, 0)] };
        let rough = Request { rough: true, ..curvature.into() };
        for request in every_pass(p, 2, 1000.0).into_iter().map(Request::from).chain([rough]) {
            let run = |threads| {
                Device::cpu().with_threads(threads).prepare(&case.x, case.rows(true))?.run(&request)
            };
            let one = run(1).unwrap();
            assert!([2, 5].iter().all(|&threads| run(threads).unwrap() == one), "{}", request.pass.name());
        }
    }
}
