//! `fit`: its figures, its split, and awkward targets.

use eigenfit::prelude::*;
use ndarray::Axis;
use serde_json::json;

use super::{Folder, assert_has, matrix, numbers};
use crate::common::{assert_close, dataset, gpu, noise};

#[test]
fn fit_equals_the_library_on_the_training_rows() {
    let ((x, labels), device, folder) = (dataset("breast_cancer"), Device::cpu(), Folder::new());
    let mut split = TrainTest::new().seed(3).stratified(&labels).unwrap();
    split.train.sort_unstable();
    let pick =
        |rows: &[usize]| (x.select(Axis(0), rows), rows.iter().map(|&row| labels[row]).collect::<Vec<_>>());
    let (train, test) = (pick(&split.train), pick(&split.test));
    let candidates =
        [0.01, 1.0].map(|c| Pipeline::from(LogisticRegression::new().c(c)).scale(StandardScaler::new()));
    let search =
        GridSearch::new(candidates).metric(Metric::LogLoss).folds(StratifiedKFold::new(5).shuffle(3));
    let search = search.fit(&device, &train.0, &train.1).unwrap();
    let probabilities = search.model.probabilities(&device, &test.0).unwrap();
    let loss = eigenfit::metrics::log_loss(&test.1, &probabilities, &[0, 1], None).unwrap();
    let per_deviation = &search.model.coefficients().row(0) * &train.0.std_axis(Axis(0), 0.0);

    for (device, tolerance) in [("cpu", 1e-6)].into_iter().chain(gpu().map(|_| ("gpu", 5e-3))) {
        let found =
            folder.json(&format!("fit breast_cancer.csv -t diagnosis --C 0.01,1 --seed 3 --device {device}"));
        assert!(found["device"].as_str().unwrap().starts_with(device));
        assert_close(
            &numbers(&found["candidates"][1]["folds"]),
            &search.comparison.choice().score().folds,
            tolerance,
        );
        assert_close(&numbers(&found["coefficients"][0]["per_deviation"]), &per_deviation, tolerance);
        assert_close(&[found["scores"]["log_loss"].as_f64().unwrap()], &[loss], tolerance);
        assert_eq!(
            (&found["baseline"]["accuracy"], &found["baseline"]["roc_auc"]),
            (&json!(90.0 / 143.0), &json!(0.5))
        );
        assert_has(&found["notes"].to_string(), "the largest C of the grid");
    }
}

#[test]
fn each_example_file_gives_a_report() {
    let folder = Folder::new();
    for (arguments, plots) in [
        ("breast_cancer.csv -t diagnosis --components 2,5,0.9", 8),
        ("iris.csv -t species --penalty elasticnet --l1-ratio 0.3 --rule one-se", 5),
        ("digits.csv -t digit --classifier svc --components 10 --C 0.01 --no-scale", 3),
    ] {
        assert_has(&folder.run(&format!("fit {arguments} --report report.html")), "training rows only");
        assert_eq!(folder.read("report.html").matches("<svg").count(), plots);
    }
}

#[test]
fn the_common_export_gives_the_same_model() {
    let folder = Folder::new();
    let plain = folder.read("breast_cancer.csv");
    let lines: Vec<&str> = plain.lines().collect();
    folder.table("export.csv", &format!("\u{feff}id,{},", lines[0]), 569, |row| {
        format!("{},{}", 842_302 + 7 * row, lines[row + 1])
    });
    let found = folder.json("fit export.csv -t diagnosis --C 1 -o model.json");
    assert_eq!(
        found["coefficients"],
        folder.json("fit breast_cancer.csv -t diagnosis --C 1")["coefficients"]
    );
    assert_eq!(found["left_out"][0], json!({"column": "id", "reason": "an identifier"}));
    assert!(
        folder
            .run("predict model.json export.csv")
            .starts_with("id,prediction,probability_B,probability_M\n842302,M,")
    );
}

#[test]
fn the_positive_class_turns_the_signs_and_is_saved() {
    let folder = Folder::new();
    let fit = |more: &str| folder.json(&format!("fit breast_cancer.csv -t diagnosis --C 1 {more}"));
    let (last, first) = (fit("-o m.json"), fit("-o b.json --positive B"));
    let turned: Vec<f64> = numbers(&last["coefficients"][0]["per_unit"]).iter().map(|value| -value).collect();
    assert_close(&numbers(&first["coefficients"][0]["per_unit"]), &turned, 1e-6);
    assert_eq!(first["scores"]["recall"], json!(last["confusion"][0][0].as_f64().unwrap() / 90.0));
    let (m, b) =
        (folder.run("predict m.json breast_cancer.csv"), folder.run("predict b.json breast_cancer.csv"));
    assert!(b.starts_with("prediction,probability_M,probability_B\nM,"));
    assert_close(matrix(&b, 1).column(1), matrix(&m, 1).column(0), 1e-6);
    folder.refuses(1, "fit breast_cancer.csv -t diagnosis --positive X", "\"B\", \"M\"");
    folder.refuses(1, "fit iris.csv -t species --positive setosa", "needs two classes");
}

#[test]
fn groups_stay_out_of_the_test_set_and_the_folds() {
    let folder = Folder::new();
    // Only a model that has seen a ward can know its label.
    folder.table("wards.csv", "ward,copy,y", 400, |row| format!("{0},w{0},{1}", row % 40, row % 2));
    assert_eq!(folder.json("fit wards.csv -t y --C 10 --ignore ward")["scores"]["roc_auc"], 1.0);
    let grouped = folder.json("fit wards.csv -t y --C 10 --groups ward");
    assert_eq!((&grouped["scores"]["roc_auc"], &grouped["test_rows"]), (&json!(0.5), &json!(100)));
    assert_eq!(grouped["features"].as_array().unwrap().len(), 30);
    assert!(numbers(&grouped["candidates"][0]["folds"]).iter().all(|&loss| loss > 0.5));
}

#[test]
fn a_weight_equals_repeated_rows() {
    let (folder, x) = (Folder::new(), noise(60, 2, 1));
    let line = |row: usize| format!("{},{}", x[[row, 0]], x[[row, 0]] > x[[row, 1]]);
    folder.table("weighted.csv", "x,y,w", 60, |row| format!("{},{}", line(row), row % 3));
    folder.table("repeated.csv", "x,y", 60, |row| vec![line(row); row % 3].join("\n"));
    let fit = |file: &str| {
        numbers(
            &folder.json(&format!("fit {file} -t y --C 1 --test-size 0"))["coefficients"][0]["per_deviation"],
        )
    };
    assert_close(&fit("weighted.csv --weights w"), &fit("repeated.csv"), 1e-7);
    folder.refuses(1, "fit weighted.csv -t y --weights x", "negative weight");
}

#[test]
fn tiny_files_and_rare_classes_get_finite_scores_and_notes() {
    let folder = Folder::new();
    folder.write("tiny.csv", "x,y\n1,a\n2,a\n8,b\n9,b\n5,\n");
    let tiny = folder.json("fit tiny.csv -t y --report tiny.html");
    assert_eq!(
        (&tiny["scored_on"], &tiny["folds"], &tiny["unlabelled_rows"]),
        (&json!("folds"), &json!(2), &json!(1))
    );
    assert_eq!(tiny["confusion"], json!([[2.0, 0.0], [0.0, 2.0]]));
    let label = |row: usize| ["one", "two", "two"].get(row).unwrap_or(&["a", "b"][row % 2]).to_string();
    folder.table("rare.csv", "x,g,y", 80, |row| {
        format!("{},{},{}", row % 2 * 5 + row % 7, row / 4, label(row))
    });
    for more in ["--seed 0", "--seed 1 --test-size 0.5", "--groups g"] {
        let rare = folder.json(&format!("fit rare.csv -t y --C 1,1.5 {more}"));
        assert!(
            rare["candidates"][0]["mean"].as_f64().unwrap() < 1.5
                && rare["scores"]["log_loss"].as_f64().unwrap() < 1.5
        );
        assert_has(&rare["notes"].to_string(), "fewer than 10 rows");
    }
}

#[test]
fn targets_that_are_not_clean_classes_are_refused_by_name() {
    let folder = Folder::new();
    folder.refuses(1, "fit breast_cancer.csv -t mean_area", "\"mean_area\" has 539 different values");
    folder.refuses(1, "fit iris.csv -t kind", "\"species\"");
    folder.refuses(1, "fit iris.csv -t species --components 9", "--components 9");
    folder.write("one.csv", "x,y\n1,a\n2,a\n");
    folder.refuses(1, "fit one.csv -t y", "only one class");
    folder.write("slip.csv", folder.read("iris.csv").replacen("setosa", "Setosa", 1));
    folder.refuses(1, "fit slip.csv -t species", "\"Setosa\" (line 2) and \"setosa\" (line 3)");
    assert_eq!(
        folder.json("fit slip.csv -t species --C 1 --lookalikes merge")["classes"],
        json!(["setosa", "versicolor", "virginica"])
    );
    assert_eq!(
        folder.json("fit slip.csv -t species --C 1 --lookalikes keep")["class_rows"],
        json!([1, 49, 50, 50])
    );
}

#[test]
fn a_tolerance_saves_passes_and_separation_names_its_column() {
    let folder = Folder::new();
    let passes = |flags: &str| {
        folder.run(&format!("fit digits.csv --target digit -C 1 --out model.json {flags}"));
        let model: serde_json::Value = serde_json::from_str(&folder.read("model.json")).unwrap();
        model["model"]["classifier"]["whole"]["report"]["passes"].as_u64().unwrap()
    };
    assert!(passes("--tolerance 0.1") < passes("--tolerance 0"));
    folder.table("flag.csv", "x,flag,y", 200, |row| {
        format!("{},{},{}", row % 7, u8::from(row % 10 == 1), row % 2)
    });
    folder.refuses(1, "fit flag.csv --target y --penalty none", "by column \"flag\"");
}
