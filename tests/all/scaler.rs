//! StandardScaler and Covariance.

use eigenfit::backend::{Passes, RowData};
use eigenfit::synthetic::Synthetic;
use eigenfit::{BlockVisitor, Covariance, Data, Device, Error, FittedScaler, Result, StandardScaler, Work};
use ndarray::{Array2, Axis, ShapeBuilder, array, aview1, s};

use crate::common::{assert_close, devices};
use crate::exact::centred;

#[test]
fn every_layout_and_setting_follows_the_formula() {
    for (rows, columns) in [(1, 3), (700, 1), (301, 7), (5, 300), (70_000, 9)] {
        let x = Synthetic::new(rows, columns).raw(true).matrix::<f64>();
        let mut by_column = Array2::zeros(x.dim().f());
        by_column.assign(&x);
        let doubled = ndarray::concatenate![Axis(1), x, x].as_standard_layout().into_owned();
        let views = [x.view(), by_column.view(), x.slice(s![..;-1, ..;-1]), doubled.slice(s![.., ..columns])];
        for (x, (with_mean, with_std)) in
            views.into_iter().zip([(true, true), (true, true), (false, true), (true, false)])
        {
            let device = Device::cpu();
            let scaler =
                StandardScaler::new().with_mean(with_mean).with_std(with_std).fit(&device, &x).unwrap();
            let mean = x.mean_axis(Axis(0)).unwrap() * f64::from(with_mean);
            let scale = x.std_axis(Axis(0), 0.0).mapv(|v| if with_std && v > 0.0 { v } else { 1.0 });
            let z = scaler.transform(&device, &x).unwrap();
            assert_close(&z, &((&x - &mean) / &scale), 1e-12);
            assert_close(&scaler.inverse_transform(&device, &z).unwrap(), x, 1e-14);
            assert_close(&scaler.affine().at(&x.row(0).to_vec()), z.row(0), 1e-14);
        }
    }
}

#[test]
fn constant_columns_give_zeros_and_tiny_ones_unit_variance() {
    let mut x = Synthetic::new(1000, 3).matrix::<f64>() * 1e-10;
    x.column_mut(1).fill(14.62);
    for device in devices() {
        let single = x.mapv(|v| v as f32);
        let scalers = [
            StandardScaler::new().fit(&device, &x).unwrap(),
            StandardScaler::new().fit(&device, &single).unwrap(),
        ];
        for z in [
            scalers[0].transform(&device, &x).unwrap(),
            scalers[1].transform(&device, &single).unwrap().mapv(f64::from),
        ] {
            assert!(z.column(1).iter().all(|&v| v == 0.0));
            assert_close(&z.var_axis(Axis(0), 0.0), &[1.0, 0.0, 1.0], 1e-5);
        }
        assert!(scalers.iter().all(|scaler| scaler.scale()[1] == 1.0));
    }
}

#[test]
fn ten_million_single_rows_keep_their_mean() {
    let x = Array2::from_shape_fn((10_000_000, 1), |(row, _)| 99.25 + 0.5 * (row % 4) as f32);
    for device in devices() {
        let scaler = StandardScaler::new().fit(&device, &x).unwrap();
        assert_close(scaler.mean(), &[100.0], 1e-8);
        assert_close(&scaler.variance(), &[0.3125], 1e-6);
    }
}

#[test]
fn a_large_mean_is_subtracted_exactly() {
    let x = Synthetic::new(5000, 4).matrix::<f32>() + 1e6;
    for device in devices() {
        let z = StandardScaler::new().fit(&device, &x).unwrap().transform(&device, &x).unwrap();
        assert_close(&z.mapv(f64::from), &(centred(&x) / centred(&x).std_axis(Axis(0), 0.0)), 1e-6);
    }
}

#[test]
fn nan_passes_through_and_infinity_is_refused() {
    let nan = f32::NAN;
    let x = array![[1.0, nan, 4.0], [nan, nan, 4.0], [3.0, nan, 4.0]];
    for device in devices() {
        let scaler = StandardScaler::new().fit(&device, &x).unwrap();
        assert_eq!((scaler.mean(), scaler.weight()), (&[2.0, 0.0, 4.0][..], &[2.0, 0.0, 3.0][..]));
        assert_eq!((scaler.variance(), scaler.check()), (vec![1.0, 0.0, 0.0], Ok(())));
        let z = scaler.transform(&device, &x).unwrap().mapv(|v| if v.is_nan() { 9.0 } else { v });
        assert_eq!(z, array![[-1.0, 9.0, 0.0], [9.0, 9.0, 0.0], [1.0, 9.0, 0.0]]);

        let (mut bad, error) = (x.clone(), Error::NonFinite { row: 1, column: 2 });
        bad[[1, 2]] = f32::NEG_INFINITY;
        assert_eq!(StandardScaler::new().fit(&device, &bad), Err(error.clone()));
        assert_eq!(scaler.transform(&device, &bad), Err(error.clone()));
        assert_eq!(scaler.transform(&device, &Blocks(bad.clone())), Err(error.clone()));
        assert_eq!(scaler.inverse_transform(&device, &bad), Err(error));
        assert!(matches!(
            scaler.transform(&device, &x.slice(s![.., ..2])),
            Err(Error::Shape { found: 2, .. })
        ));
        assert!(matches!(
            scaler.transform(&device, &x.slice(s![..0, ..])),
            Err(Error::Shape { found: 0, .. })
        ));
        assert!(matches!(
            StandardScaler::new().fit(&device, &x.weighted(&[0.0; 3])),
            Err(Error::Parameter { .. })
        ));
        let narrow = StandardScaler::new().fit(&device, &array![[1.0f32, 0.0], [2.0, 1e-3]]).unwrap();
        assert_eq!(narrow.transform(&device, &array![[0.0, f32::MAX]]), Err(Error::Overflow { column: 1 }));
    }
}

/// A source that shows one row at a time.
struct Blocks(Array2<f32>);

/// A source that only has passes.
struct Opaque(Blocks);

impl Data for Blocks {
    type Element = f32;

    fn passes<'a>(&'a self, device: &Device, rows: RowData<'a>, work: Work) -> Result<Passes<'a>> {
        self.0.passes(device, rows, work)
    }

    fn size(&self) -> (usize, usize) {
        self.0.dim()
    }

    fn for_each_block(&self, _device: &Device, visit: &mut BlockVisitor<'_, f32>) -> Result<()> {
        self.0.axis_chunks_iter(Axis(0), 1).try_for_each(visit)
    }
}

impl Data for Opaque {
    type Element = f32;

    fn passes<'a>(&'a self, device: &Device, rows: RowData<'a>, work: Work) -> Result<Passes<'a>> {
        self.0.passes(device, rows, work)
    }

    fn size(&self) -> (usize, usize) {
        self.0.size()
    }
}

#[test]
fn any_source_of_rows_can_be_transformed() {
    let (x, device) = (Synthetic::new(20, 3).raw(true).matrix::<f32>(), Device::cpu());
    let scaler = StandardScaler::new().fit(&device, &x).unwrap();
    assert_eq!(scaler.transform(&device, &Blocks(x.clone())), scaler.transform(&device, &x));
    assert_eq!(scaler.transform(&device, &Opaque(Blocks(x.clone()))), scaler.transform(&device, &x));
}

#[test]
fn batches_and_weights_equal_the_repeated_rows() {
    let x = Synthetic::new(90, 5).raw(true).matrix::<f64>();
    let weights: Vec<f64> = (0..90).map(|row| (row % 3) as f64).collect();
    let repeated = x.select(Axis(0), &(0..90).flat_map(|row| vec![row; row % 3]).collect::<Vec<_>>());
    let (mean, deviation) = (repeated.mean_axis(Axis(0)).unwrap(), repeated.std_axis(Axis(0), 0.0));
    let standard = centred(&repeated) / &deviation;
    let correlation = standard.t().dot(&standard) / 90.0;
    for device in devices() {
        let fit = |rows: std::ops::Range<usize>| {
            StandardScaler::new()
                .fit(&device, &x.slice(s![rows.clone(), ..]).weighted(&weights[rows]))
                .unwrap()
        };
        for scaler in [fit(0..90), fit(0..7).merge(&fit(7..90)).unwrap()] {
            assert_close(&((&aview1(scaler.mean()) - &mean) / &deviation + 1.0), &[1.0; 5], 1e-6);
            assert_close(&(&aview1(&scaler.scale()) / &deviation), &[1.0; 5], 1e-6);
        }
        for (ddof, divisor) in [(0, 90.0), (1, 89.0)] {
            let covariance = Covariance::new().ddof(ddof).fit(&device, &x.weighted(&weights)).unwrap();
            let scaled = &covariance.matrix() / &deviation / deviation.view().insert_axis(Axis(1));
            assert_close(&scaled, &(&correlation * 90.0 / divisor), 1e-6);
            assert_close(&covariance.correlation(), &correlation, 1e-6);
            assert_close(covariance.mean(), &mean, 1e-6);
            assert_eq!((covariance.check(), covariance.report().passes), (Ok(()), 1));
        }
        assert!(matches!(
            Covariance::new().fit(&device, &x.slice(s![..1, ..])),
            Err(Error::Parameter { .. })
        ));
    }
}

#[test]
fn a_stored_scaler_is_checked() {
    let scaler = StandardScaler::new().fit(&Device::cpu(), &array![[1.0, 2.0], [3.0, 5.0]]).unwrap();
    for (field, value) in [("mean", vec![1.0]), ("weight", vec![2.0]), ("squares", vec![1.0, -1.0])] {
        let mut broken = serde_json::to_value(&scaler).unwrap();
        broken["moments"][field] = value.into();
        assert!(matches!(
            serde_json::from_value::<FittedScaler>(broken).unwrap().check(),
            Err(Error::Model(_))
        ));
    }
}

#[test]
fn a_column_that_is_constant_up_to_rounding_stays_near_zero() {
    let wobble =
        |size: f64, by: f64| Array2::from_shape_fn((10, 1), |(row, _)| size * (1.0 + by * (row % 2) as f64));
    for device in devices() {
        for size in [1.0, -3e-20, 7e15] {
            let (double, single) = (wobble(size, 2e-15), wobble(size, 2e-7).mapv(|v| v as f32));
            let z = StandardScaler::new().fit(&device, &double).unwrap().transform(&device, &double).unwrap();
            assert!(z.iter().all(|z| z.abs() < 1e-3), "{z}");
            let z = StandardScaler::new().fit(&device, &single).unwrap().transform(&device, &single).unwrap();
            assert!(z.iter().all(|z| z.abs() < 1e-3), "{z}");
        }
    }
    let real = wobble(1.0, 1e-12);
    let z =
        StandardScaler::new().fit(&Device::cpu(), &real).unwrap().transform(&Device::cpu(), &real).unwrap();
    assert!(z.iter().all(|z| (z.abs() - 1.0).abs() < 1e-3), "{z}");
}
