//! What grows with the rows runs on the device, and the report says so.

use eigenfit::prelude::*;
use eigenfit::synthetic::Synthetic;
use eigenfit::{Fault, Work};

use super::*;
use crate::common::gpu;

fn places(report: &Report) -> Vec<&str> {
    report.passes_by_device.keys().map(String::as_str).collect()
}

#[test]
fn samples_and_working_sets_stay_on_the_device() {
    let Some(device) = gpu() else { return };
    let (x, labels) = Synthetic::new(60_000, 40).labelled::<f32>();
    let (wide, classes) = Synthetic::new(1500, 3000).labelled::<f32>();
    for (classifier, x, labels) in [
        (LogisticRegression::new(), &x, &labels),
        (LogisticRegression::new().l1_ratio(1.0).c(0.02), &wide, &classes),
    ] {
        let [found, expected] = [&device, &Device::cpu()].map(|on| classifier.fit(on, x, labels).unwrap());
        assert_close(&[found.convergence().objective], &[expected.convergence().objective], 1e-6);
        assert_eq!(places(expected.report()), ["cpu"]);
        let Report { passes, passes_by_device, .. } = found.report();
        assert!(passes_by_device["gpu"] > *passes, "{}", found.report());
        assert!(
            passes_by_device.get("cpu").is_none_or(|&on_cpu| 4 * on_cpu < passes_by_device["gpu"]),
            "{}",
            found.report()
        );
    }
    assert_eq!(device.counters().upload_bytes, 4 * (x.len() + wide.len()) as u64);
}

#[test]
fn a_search_scores_its_folds_on_the_device() {
    let Some(device) = gpu() else { return };
    for (classes, metric) in [(2, Metric::RocAuc), (4, Metric::LogLoss)] {
        let (x, labels) = Synthetic::new(70_000, 24).classes(classes).labelled::<f32>();
        let search = GridSearch::new([1e-4, 1.0].map(|c| LogisticRegression::new().c(c))).also_score(metric);
        let [found, expected] = [&device, &Device::cpu()].map(|on| search.compare(on, &x, &labels).unwrap());
        assert_eq!(places(&found.report), ["gpu"]);
        let scores = |all: &eigenfit::Comparison| {
            Vec::from_iter(all.candidates.iter().flat_map(|c| &c.test).map(|s| s.mean))
        };
        assert_close(&scores(&found), &scores(&expected), 2e-4);
    }
}

#[test]
fn the_scaler_skips_nan_on_the_device() {
    let Some(device) = gpu() else { return };
    let mut x = (noise(100_000, 30, 5) + 1e3).mapv(|v| v as f32);
    x.column_mut(1).iter_mut().step_by(3).for_each(|v| *v = f32::NAN);
    x.column_mut(2).fill(f32::NAN);
    x.column_mut(3).fill(14.62);
    let [found, expected] = [&device, &Device::cpu()].map(|on| StandardScaler::new().fit(on, &x).unwrap());
    assert_eq!((places(found.report()), found.weight()), (vec!["gpu"], expected.weight()));
    assert_close(found.mean(), expected.mean(), 1e-9);
    assert_close(&found.scale(), &expected.scale(), 1e-6);
    x[[5, 0]] = 1e30;
    assert_close(&StandardScaler::new().fit(&device, &x).unwrap().mean()[..1], &[1e25], 1e-6);
    x[[9, 4]] = f32::INFINITY;
    assert_eq!(StandardScaler::new().fit(&device, &x), Err(eigenfit::Error::NonFinite { row: 9, column: 4 }));
}

#[test]
fn predictions_end_on_the_device() {
    let Some(device) = gpu() else { return };
    for classes in [2, 3, 37, 1000] {
        let (x, cpu) = (noise(301, 9, 6).mapv(|v| v as f32), Device::cpu());
        let mut map = map(if classes == 2 { 1 } else { classes }, 9, 0.0);
        map.coef *= 30.0;
        let model = FittedClassifier::from_affine(map, Vec::from_iter(0..classes), true).unwrap();
        let before = device.counters().read_back_bytes;
        assert_eq!(model.predict(&device, &x), model.predict(&cpu, &x));
        assert!(device.counters().read_back_bytes - before < 5 * 301);
        let wide = |found: eigenfit::Result<Array2<f32>>| found.unwrap().mapv(f64::from);
        assert_close(&wide(model.probabilities(&device, &x)), &wide(model.probabilities(&cpu, &x)), 3e-5);
        assert_close(
            &wide(model.log_probabilities(&device, &x)),
            &wide(model.log_probabilities(&cpu, &x)),
            1e-6,
        );
    }
}

#[test]
fn auto_iterates_on_the_gpu_and_finishes_double_input_on_the_cpu() {
    if gpu().is_none() || std::env::var_os("EIGENFIT_DEVICE").is_some() {
        return;
    }
    let (auto, immense) =
        (Device::auto().with_fault(Fault::PosesAsCard), Work { passes: 100.0, products: 1e15 });
    for classes in [2, 4] {
        let (x, labels) = Synthetic::new(50_000, 40).classes(classes).labelled::<f64>();
        let passes = x.passes(&auto, RowData::labelled(&labels, classes), immense).unwrap();
        let classifier = Classifier::from(LogisticRegression::new());
        let found = classifier.fit_passes(&passes, Vec::from_iter(0..classes as u32)).unwrap();
        let (expected, excess) =
            (classifier.fit(&Device::cpu(), &x, &labels).unwrap(), found.convergence().excess.unwrap());
        assert_close(&[found.convergence().objective], &[expected.convergence().objective], 1e-8);
        let report = found.report();
        assert!(excess.proved && excess.share <= 1e-8 && report.device.starts_with("gpu"));
        assert!(report.passes_by_device["cpu"] <= 2 && report.passes_by_device["gpu"] > 4, "{report}");
    }
    let (x, pca) = (Synthetic::new(3000, 400).matrix::<f64>(), Pca::new(3).solver(PcaSolver::Power));
    let found = pca.fit_passes(&x.passes(&auto, RowData::default(), immense).unwrap()).unwrap();
    assert_close(found.explained_variance(), pca.fit(&Device::cpu(), &x).unwrap().explained_variance(), 1e-9);
    assert_eq!(places(found.report()), ["cpu", "gpu"]);
}
