//! Malignant against benign tumours, from 30 measurements and from their first two principal components.

mod common;

use common::{Outcome, Rows, save};
use eigenfit::metrics::accuracy;
use eigenfit::plot::Plot;
use eigenfit::prelude::*;

fn main() {
    common::run(breast_cancer);
}

fn breast_cancer() -> Outcome {
    let device = Device::prefer_gpu();
    let all = Rows::parse(include_str!("../data/breast_cancer.csv"))?;
    let split = TrainTest::new().seed(0).split(all.labels.len())?;
    let (mut train, mut test) = (all.select(&split.train), all.select(&split.test));

    // The scaler and the PCA learn from the training rows only.
    let scaler = StandardScaler::new().fit(&device, &train.x)?;
    (train.x, test.x) = (scaler.transform(&device, &train.x)?, scaler.transform(&device, &test.x)?);
    println!("device: {}\n", scaler.report().device);
    println!("{:<24}{:>9}{:>7}{:>7}  confusion", "", "C", "train", "test");
    classify(&device, "30 features", &train, &test)?;

    let pca = Pca::new(2).solver(PcaSolver::Covariance).fit(&device, &train.x)?;
    let reduce =
        |rows: &Rows| Outcome::Ok(Rows { x: pca.transform(&device, &rows.x)?, labels: rows.labels.clone() });
    let reduced = reduce(&train)?;
    classify(&device, "2 principal components", &reduced, &reduce(&test)?)?;
    println!("\nexplained variance ratios: {:.6?}", pca.explained_variance_ratio());

    let power = Pca::new(2).solver(PcaSolver::Power).fit(&device, &train.x)?;
    let variances = power.explained_variance().iter().zip(pca.explained_variance());
    println!(
        "power iteration agrees: variances to {:.0e}, loadings to {:.0e}, in {} passes\n",
        variances.map(|(a, b)| (a / b - 1.0).abs()).fold(0.0, f64::max),
        (&power.components() - &pca.components()).fold(0.0, |largest: f64, d| largest.max(d.abs())),
        power.report().passes,
    );

    let shares = Pca::all().fit(&device, &train.x)?.explained_variance_ratio();
    save(Plot::variance(&shares)?, "breast_cancer_variance")?;
    let scatter = Plot::scatter(&reduced.x, &reduced.labels)?;
    save(scatter.title("Breast cancer: benign (B) and malignant (M)"), "breast_cancer_components")
}

/// Chooses C by ten-fold cross-validation, and prints one line of the table.
fn classify(device: &Device, name: &str, train: &Rows, test: &Rows) -> Outcome {
    let model = LogisticRegressionCv::new().folds(10).fit(device, &train.x, &train.labels)?.model;
    let on_train = accuracy(&train.labels, &model.predict(device, &train.x)?, None)?;
    let confusion = Confusion::new(&test.labels, &model.predict(device, &test.x)?, None)?;
    let counts = confusion.matrix().to_string().replace('\n', "");
    println!("{name:<24}{:>9.6}{on_train:>7.3}{:>7.3}  {counts}", model.c(), confusion.accuracy());
    Ok(())
}
