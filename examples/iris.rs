//! Setosa against versicolor, by logistic regression on petal length and width.

mod common;

use common::{Outcome, Rows, save};
use eigenfit::metrics::accuracy;
use eigenfit::plot::Plot;
use eigenfit::prelude::*;
use ndarray::s;

fn main() {
    common::run(iris);
}

fn iris() -> Outcome {
    let device = Device::prefer_gpu();
    let all = Rows::parse(include_str!("../data/iris.csv"))?;
    let petals = Rows { x: all.x.slice(s![..100, 2..]).to_owned(), labels: all.labels[..100].to_vec() };
    let split = TrainTest::new().seed(0).split(100)?;
    let (train, test) = (petals.select(&split.train), petals.select(&split.test));

    let model = LogisticRegression::new().fit(&device, &train.x, &train.labels)?;
    println!("device: {}", model.report().device);
    println!("{} after {} passes", model.convergence().stop, model.report().passes);
    println!("intercept: {:.7}", model.intercept()[0]);
    println!("coefficients: {:.7}", model.coefficients().row(0));
    println!("test accuracy: {:.3}", accuracy(&test.labels, &model.predict(&device, &test.x)?, None)?);

    let z = model.decision_values(&device, &petals.x)?;
    save(Plot::sigmoid(z.column(0), &petals.labels)?, "iris_sigmoid")?;
    let boundary =
        Plot::decision_boundary(&petals.x, &petals.labels, model.coefficients(), model.intercept())?;
    save(
        boundary.title("Iris: the line where p = 0.5").axes("Petal length (cm)", "Petal width (cm)"),
        "iris_boundary",
    )
}
