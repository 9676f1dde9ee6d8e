//! How few principal components does a linear SVC need to read handwritten digits nearly as well as with more?

mod common;

use common::{Outcome, Rows, save};
use eigenfit::plot::Plot;
use eigenfit::prelude::*;

fn main() {
    common::run(digits);
}

fn digits() -> Outcome {
    let device = Device::prefer_gpu();
    let Rows { x, labels } = Rows::parse(include_str!("../data/digits.csv"))?;

    let candidates =
        [6, 8, 10, 12, 14].map(|k| Pipeline::new().pca(Pca::new(k)).classify(LinearSvc::new().c(0.01)));
    let search = GridSearch::new(candidates)
        .folds(StratifiedKFold::new(10))
        .choose(Rule::WithinOneDeviation)
        .fit(&device, &x, &labels)?;

    println!("device: {}\n\n{search}", search.comparison.report.device);
    println!(
        "the simplest within one standard deviation of the best: {} components\n",
        search.comparison.choice().features
    );
    save(Plot::search(&search.comparison)?.title("Digits: accuracy by number of components"), "digits_scores")
}
