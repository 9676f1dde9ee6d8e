//! PCA's conventions, choice of solver and errors.

use eigenfit::backend::{Reference, RowData};
use eigenfit::synthetic::Synthetic;
use eigenfit::{Data, Device, Error, FittedPca, Pca, PcaSolver, RowSummary};
use ndarray::{Array2, Axis, ShapeBuilder, s};

use crate::common::{assert_close, dataset, devices, noise};
use crate::exact::*;

const SOLVERS: [PcaSolver; 3] = [PcaSolver::Auto, PcaSolver::Covariance, PcaSolver::Power];

fn iris() -> Array2<f64> {
    dataset("iris").0
}

#[test]
fn iris_matches_scikit_learn_to_rounding_level() {
    for (device, solver) in devices().iter().flat_map(|device| SOLVERS.map(|solver| (device, solver))) {
        let (pca, scores) = Pca::new(2).solver(solver).fit_transform(device, &iris()).unwrap();
        assert_close(pca.explained_variance(), &[4.228241706035, 0.2426707479286], 1e-11);
        assert_close(&pca.explained_variance_ratio(), &[0.9246187232017, 0.05306648311707], 1e-11);
        assert_close(&pca.cumulative_ratio(), &[0.9246187232017, 0.9776852063188], 1e-11);
        assert_close(&pca.singular_values(), &[25.09996044218, 6.013147382309], 1e-11);
        assert_close(&[pca.noise_variance()], &[0.05102229650818], 1e-11);
        assert_close(
            pca.components().row(0),
            &[0.3613865917854, -0.08452251406457, 0.8566706059498, 0.3582891971516],
            1e-11,
        );
        assert_close(
            pca.components().row(1),
            &[0.6565887712868, 0.730161434785, -0.1733726627959, -0.07548101991746],
            1e-11,
        );
        assert_close(scores.row(0), &[-2.68412562597, 0.3193972465851], 1e-6);
        assert_eq!(
            (pca.rank(), pca.weight(), pca.solver() == PcaSolver::Power),
            (2, 150.0, solver == PcaSolver::Power)
        );
    }
}

#[test]
fn a_fraction_keeps_the_fewest_components_that_exceed_it() {
    let falling: Vec<f64> = (1..80).map(|i| 1.0 / f64::from(i)).collect();
    let total: f64 = falling.iter().sum();
    for (rows, columns) in [(400, 80), (80, 400)] {
        let x = with_variances(rows, columns, &falling);
        for (solver, count) in
            SOLVERS.into_iter().flat_map(|solver| [1, 3, 40, 78].map(|count| (solver, count)))
        {
            let share = falling[..count].iter().sum::<f64>() / total;
            let kept =
                |share| Pca::fraction(share).solver(solver).fit(&Device::cpu(), &x).unwrap().n_components();
            assert_eq!((kept(share - 1e-9), kept(share + 1e-9)), (count, count + 1));
        }
    }
}

#[test]
fn all_components_give_the_rows_back() {
    for (rows, columns) in [(60, 7), (7, 60), (2, 1)] {
        let x = Synthetic::new(rows, columns).raw(true).matrix::<f64>();
        for (device, whiten) in devices().iter().flat_map(|device| [(device, false), (device, true)]) {
            let (pca, scores) = Pca::all().whiten(whiten).fit_transform(device, &x).unwrap();
            assert_close(&scores, &pca.transform(device, &x).unwrap(), 1e-5);
            assert_close(&pca.inverse_transform(device, &scores).unwrap(), &x, 1e-5);
            assert_close(pca.cumulative_ratio().last().map(std::slice::from_ref).unwrap(), &[1.0], 1e-12);
        }
    }
}

#[test]
fn integer_weights_equal_repeated_rows() {
    for (rows, columns) in [(90, 8), (12, 40)] {
        let mut x = Synthetic::new(rows, columns).raw(true).matrix::<f64>();
        let weights: Vec<f64> = (0..rows).map(|row| (row % 4) as f64).collect();
        x[[4, 1]] = 1e12;
        let repeated = x.select(Axis(0), &(0..rows).flat_map(|row| vec![row; row % 4]).collect::<Vec<_>>());
        for (device, solver) in devices().iter().flat_map(|device| SOLVERS.map(|solver| (device, solver))) {
            let pca = Pca::new(3).solver(solver);
            let (a, b) =
                (pca.fit(device, &x.weighted(&weights)).unwrap(), pca.fit(device, &repeated).unwrap());
            assert_variances(&a, &variances(&repeated), 1e-10);
            assert_close(a.components(), b.components(), 1e-8);
            assert_close(a.mean(), b.mean(), 1e-12);
            assert_close(&a.singular_values(), &b.singular_values(), 1e-10);
            assert_close(&[a.noise_variance()], &[b.noise_variance()], 1e-8);
        }
    }
}

#[test]
fn layouts_backends_and_thread_counts_agree() {
    for (rows, columns) in [(3000, 500), (150, 3000)] {
        let x = Synthetic::new(rows, columns).matrix::<f32>();
        let mut by_column = Array2::zeros(x.dim().f());
        by_column.assign(&x);
        for pca in [PcaSolver::Covariance, PcaSolver::Power].map(|solver| Pca::new(4).solver(solver)) {
            let [one, three] =
                [1, 3].map(|threads| pca.fit(&Device::cpu().with_threads(threads), &x).unwrap());
            assert_eq!(one, three);
            let reference = Device::cpu().attach(Reference::new(x.view(), RowData::default()));
            for other in [pca.fit(&Device::cpu(), &by_column).unwrap(), pca.fit_passes(&reference).unwrap()] {
                assert_variances(&other, one.explained_variance(), 1e-5);
                assert_close(other.components(), one.components(), 1e-2);
            }
        }
    }
}

#[test]
fn ordinary_data_takes_one_pass_and_power_iteration_a_few() {
    let x = Synthetic::new(20_000, 64).raw(true).matrix::<f32>();
    for device in devices() {
        let all = Pca::all().fit(&device, &x).unwrap();
        assert_eq!((all.solver(), all.report().passes), (PcaSolver::Covariance, 1));
        let power = device.prepare(&x, RowData::default()).unwrap().power_iteration(3).unwrap();
        assert!(power.solver() == PcaSolver::Power && power.report().passes <= 8, "{}", power.report());
        assert_variances(&power, all.explained_variance(), 1e-4);
    }
}

#[test]
fn auto_iterates_on_many_columns_unless_the_spectrum_is_flat() {
    let (device, pca) = (Device::cpu(), Pca::new(12));
    let falling = pca.fit(&device, &Synthetic::new(3000, 2000).matrix::<f32>()).unwrap();
    assert!(falling.solver() == PcaSolver::Power && falling.report().passes <= 16, "{}", falling.report());
    let flat = pca.fit(&device, &noise(6000, 700, 0).mapv(|v| v as f32)).unwrap();
    assert!(
        flat.solver() == PcaSolver::Covariance && (2..=20).contains(&flat.report().passes),
        "{}",
        flat.report()
    );
}

#[test]
fn auto_keeps_no_basis_of_very_long_rows() {
    let fitted = Pca::new(1).fit(&Device::cpu(), &Synthetic::new(300, 100_000).matrix::<f32>()).unwrap();
    assert_eq!(fitted.solver(), PcaSolver::Covariance);
}

#[test]
fn bad_input_is_named() {
    let x = iris();
    let named = |result: eigenfit::Result<FittedPca>, words: &str| {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    };
    for (device, solver) in devices().iter().flat_map(|device| SOLVERS.map(|solver| (device, solver))) {
        for pca in [
            Pca::new(0),
            Pca::new(5),
            Pca::new(usize::MAX),
            Pca::fraction(0.0),
            Pca::fraction(1.0),
            Pca::fraction(f64::NAN),
        ] {
            named(pca.solver(solver).fit(device, &x), "n_components");
        }
        let pca = Pca::new(1).solver(solver);
        named(pca.fit(device, &x.slice(s![..0, ..])), "rows of X");
        named(pca.fit(device, &x.slice(s![.., ..0])), "columns of X");
        named(pca.fit(device, &x.slice(s![..1, ..])), "must be finite and exceed 1");
        named(pca.fit(device, &x.weighted(&[1.0 / 200.0; 150])), "rescale");
        named(pca.fit(device, &x.weighted(&[0.0; 150])), "rescale");
        named(pca.fit(device, &x.weighted(&[-1.0; 150])), "row 0");
        named(pca.fit(device, &x.weighted(&[1.0; 3])), "number of sample weights");
        named(pca.fit(device, &(&x * 1e200)), "too large");
        let fitted = pca.fit(device, &x).unwrap();
        assert!(matches!(
            fitted.transform(device, &x.slice(s![.., ..3])),
            Err(Error::Shape { found: 3, .. })
        ));
        assert!(matches!(fitted.inverse_transform(device, &x), Err(Error::Shape { found: 4, .. })));
        for value in [f64::NAN, f64::INFINITY] {
            let (mut x, error) = (x.clone(), Error::NonFinite { row: 2, column: 3 });
            x[[2, 3]] = value;
            assert_eq!(pca.fit(device, &x), Err(error.clone()));
            assert_eq!(pca.fit(device, &x.slice(s![..3, ..])), Err(error.clone()));
            assert_eq!(fitted.transform(device, &x), Err(error));
        }
    }
}

#[test]
fn a_stored_model_is_checked() {
    let pca = Pca::new(2).whiten(true).fit(&Device::cpu(), &iris()).unwrap();
    let stored = serde_json::to_value(&pca).unwrap();
    let read = |value| serde_json::from_value::<FittedPca>(value).unwrap();
    assert_eq!((read(stored.clone()), pca.check()), (pca, Ok(())));
    for (field, value) in
        [("mean", vec![1.0]), ("explained_variance", vec![1.0]), ("explained_variance", vec![1.0, -1.0])]
    {
        let mut broken = stored.clone();
        broken[field] = value.into();
        assert!(matches!(read(broken).check(), Err(Error::Model(message)) if message.contains(field)));
    }
}

#[test]
fn merged_summaries_give_the_fit_of_all_rows() {
    let (device, x) = (Device::cpu(), iris() + 1e6);
    let of = |rows: std::ops::Range<usize>| RowSummary::of(&device, &x.slice(s![rows, ..])).unwrap();
    let summary = of(0..1).merge(&of(1..100)).unwrap().merge(&of(100..150)).unwrap();
    let pca = Pca::new(2).fit_summary(&device, &summary).unwrap();
    assert_close(pca.explained_variance(), &[4.228241706035, 0.2426707479286], 1e-8);
    assert_close(pca.transform(&device, &x).unwrap().row(0), &[-2.68412562597, 0.3193972465851], 1e-6);
    let narrow = RowSummary::of(&device, &x.slice(s![.., ..3])).unwrap();
    assert!(summary.merge(&narrow).unwrap_err().to_string().contains("columns of X"));
}
