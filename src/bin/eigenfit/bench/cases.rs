//! The passes and fits that benchmarks time.

use eigenfit::backend::{Affine, Batch, Loss, Passes, RowData, Weighting};
use eigenfit::prelude::*;
use eigenfit::synthetic::Synthetic;
use eigenfit::{Fold, Real, Result};
use ndarray::Array2;

const FOLDS: usize = 10;

/// A matrix of `f32` with classes and ten folds.
pub struct Problem {
    pub x: Array2<f32>,
    pub labels: Vec<u32>,
    pub classes: u32,
    groups: Vec<u32>,
}

impl Problem {
    pub fn new(rows: usize, columns: usize, classes: u32) -> Self {
        let (x, labels) = Synthetic::new(rows, columns).classes(classes as usize).labelled();
        Self { x, labels, classes, groups: (0..rows).map(|row| (row * FOLDS / rows) as u32).collect() }
    }

    pub fn rows(&self) -> RowData<'_> {
        RowData {
            groups: Some(&self.groups),
            n_groups: FOLDS,
            ..RowData::labelled(&self.labels, self.classes as usize)
        }
    }
}

pub struct Case {
    pub name: &'static str,
    /// Whether it is a whole fit, and not one pass.
    pub is_fit: bool,
    /// Nominal floating-point operations per element of X and pass.
    pub operations: f64,
    /// Returns some figures of the result, for comparing devices. It takes the number of classes.
    pub run: fn(&Passes<'_>, u32) -> Result<Vec<f64>>,
}

fn map(passes: &Passes<'_>, outputs: usize) -> Affine {
    let coef = Array2::from_shape_fn((outputs, passes.columns()), |(k, j)| {
        ((k * 7 + j * 3) % 11) as f64 / 10.0 - 0.5
    });
    Affine::linear(vec![0.0; passes.columns()], coef)
}

fn gradient(passes: &Passes<'_>, loss: Loss, models: usize) -> Result<Vec<f64>> {
    Ok(passes.gradient(Batch::new(loss, map(passes, models)))?.coef.into_iter().collect())
}

fn pca(passes: &Passes<'_>, components: usize) -> Result<Vec<f64>> {
    Ok(Pca::new(components.min(passes.columns())).fit_passes(passes)?.explained_variance().to_vec())
}

fn classify(passes: &Passes<'_>, classes: u32, classifier: impl Into<Classifier>) -> Result<Vec<f64>> {
    Ok(vec![classifier.into().fit_passes(passes, Vec::from_iter(0..classes))?.convergence().objective])
}

/// The cases for a tall matrix.
pub fn tall(columns: usize, classes: u32) -> Vec<Case> {
    let pass = |name, operations, run| Case { name, is_fit: false, operations, run };
    let fit = |name, operations, run| Case { name, is_fit: true, operations, run };
    vec![
        pass("moments", 4.0, |p, _| Ok(p.moments(vec![Weighting::default()], false)?.remove(0).squares)),
        pass("scatter", columns as f64 + 1.0, |p, _| {
            Ok(p.scatter(vec![Weighting::default()])?.remove(0).matrix.row(0).to_vec())
        }),
        pass("project to 10", 20.0, |p, _| {
            Ok(f32::unwrap(p.project(map(p, 10))?).row(p.rows() - 1).mapv(f64::from).to_vec())
        }),
        pass("power step, 16 vectors", 64.0, |p, _| gradient(p, Loss::Squares, 16)),
        pass("curvature", columns as f64 + 3.0, |p, _| {
            let found = p.roughly(true).curvature(Batch::new(Loss::Logistic, map(p, 1)), vec![(0, 0)])?;
            Ok(found[0].matrix.diag().to_vec())
        }),
        pass("gradient, 1 model", 4.0, |p, _| gradient(p, Loss::Logistic, 1)),
        pass("gradient, 10 models", 40.0, |p, _| gradient(p, Loss::Logistic, 10)),
        pass("gradient, 100 models", 400.0, |p, _| gradient(p, Loss::Logistic, 100)),
        pass("rough gradient of 100", 400.0, |p, _| gradient(&p.roughly(true), Loss::Logistic, 100)),
        pass("softmax gradient", 4.0 * f64::from(classes), |p, k| {
            gradient(p, Loss::Softmax(k as usize), k as usize)
        }),
        fit("PCA, 10 components", columns as f64 + 1.0, |p, _| pca(p, 10)),
        fit("logistic regression", 4.0, |p, k| classify(p, k, LogisticRegression::new())),
        fit("linear SVC", 4.0, |p, k| classify(p, k, LinearSvc::new())),
        fit("10 Cs x 10 folds", 400.0, |p, k| {
            let found = LogisticRegressionCv::new().search().compare_passes(
                p,
                Vec::from_iter(0..k),
                &Fold::each_of(FOLDS),
            )?;
            Ok(found.candidates.iter().map(|candidate| candidate.test[1].mean).collect())
        }),
    ]
}

/// The case for a wide matrix.
pub fn wide() -> Vec<Case> {
    vec![Case { name: "wide PCA, 16 components", is_fit: true, operations: 64.0, run: |p, _| pca(p, 16) }]
}
