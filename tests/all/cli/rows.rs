//! `predict` and `pca`, and streamed files.

use eigenfit::prelude::*;
use eigenfit::{FittedPca, Model, ModelFile};
use ndarray::{Axis, array, concatenate};

use super::{Folder, assert_has, matrix, numbers};
use crate::common::{assert_close, dataset};

#[test]
fn predict_matches_columns_by_name_and_fills_gaps() {
    let folder = Folder::new();
    let line = |row: usize| format!("{},{},{}", row % 9, ["red", "blue"][row % 2], row % 9 + row % 2 * 3 > 5);
    folder.table("old.csv", "size,colour,y", 90, line);
    folder.run("fit old.csv -t y --C 1 --test-size 0 -o model.json");
    folder.write("new.csv", "Colour,order_no,size\nred,007,0\nblue,008,?\nblue,009,4\ngreen,010,8\n");
    let (found, notes) = folder.expect(0, "predict model.json new.csv");
    assert!(found.starts_with("order_no,prediction,probability_false,probability_true\n007,false,"));
    let p = matrix(&found, 2);
    assert_close(p.row(0), matrix(&folder.run("predict model.json old.csv"), 1).row(0), 1e-12);
    assert_close(p.row(1), p.row(2), 1e-12);
    assert_has(&notes, "\"Colour\" has a category unknown to the model in 1 row");
    assert_has(&notes, "filled 1 missing value with the training mean, in \"size\"");
    folder.write("short.csv", "colour\nred\n");
    folder.refuses(1, "predict model.json short.csv --header", "\"size\" is not in the table");
}

#[test]
fn predict_takes_models_without_an_encoder() {
    let ((x, labels), device, folder) = (dataset("iris"), Device::cpu(), Folder::new());
    let model = LinearSvc::new().fit(&device, &x, &labels).unwrap();
    let expected = model.decision_values(&device, &x).unwrap();
    model.save(folder.path("bare.json")).unwrap();
    let found = folder.run("predict bare.json iris.csv");
    assert!(found.starts_with("prediction,decision_0,decision_1,decision_2\n0,"));
    assert_close(&matrix(&found, 1), &expected, 1e-12);
    folder.refuses(1, "predict bare.json digits.csv", "needs 4 in order");

    let columns = Some(["d", "c", "b", "a"].map(String::from).to_vec());
    ModelFile { columns, ..ModelFile::new(Model::Classifier(model.into())) }
        .save(folder.path("named.json"))
        .unwrap();
    folder.write("new.csv", "a,b,c,d\n0.2,1.4,3.5,5.1\n");
    assert_close(matrix(&folder.run("predict named.json new.csv"), 1).row(0), expected.row(0), 1e-12);
    folder.write("gap.csv", "a,b,c,d\n0.2,1.4,3.5,5.1\n0.2,,3.5,5.1\n");
    folder.refuses(1, "predict named.json gap.csv", "\"b\" has no value in line 3");
}

#[test]
fn pca_scales_leaves_classes_out_and_saves_a_model_of_the_original_units() {
    let ((x, _), device, folder) = (dataset("iris"), Device::cpu(), Folder::new());
    let z = StandardScaler::new().fit(&device, &x).unwrap().transform(&device, &x).unwrap();
    let (pca, scores) = Pca::all().fit_transform(&device, &z).unwrap();
    let found = folder.json("pca iris.csv --components all -o scores.csv --model pca.json --report pca.html");
    assert_close(&numbers(&found["explained_variance"]), pca.explained_variance(), 1e-10);
    assert_close(&matrix(&folder.read("scores.csv"), 0), &scores, 1e-9);
    assert_eq!(folder.run("predict pca.json iris.csv"), folder.read("scores.csv"));
    assert_has(&folder.read("pca.html"), "versicolor");
    let saved = FittedPca::load(folder.path("pca.json")).unwrap();
    assert_close(&saved.inverse_transform(&device, &scores).unwrap(), &x, 1e-9);

    let raw = folder.run("pca iris.csv --no-scale --components 2 -t species -o -");
    assert!(raw.starts_with("species,PC1,PC2\nsetosa,"));
    assert_close(&matrix(&raw, 1), &Pca::new(2).fit_transform(&device, &x).unwrap().1, 1e-9);
    assert_eq!(folder.json("pca iris.csv --keep species")["features"][4], "species=setosa");
}

#[test]
fn a_streamed_file_gives_the_results_of_one_in_memory() {
    let ((x, labels), folder) = (dataset("breast_cancer"), Folder::new());
    let extra =
        ndarray::Array2::from_shape_fn((569, 2), |(row, j)| [f64::from(labels[row]), (row % 3) as f64][j]);
    ndarray_npy::write_npy(folder.path("x.npy"), &concatenate![Axis(1), x, extra]).unwrap();
    let fit = |more: &str| {
        folder.json(&format!("fit x.npy -t column_31 --weights column_32 --components 5,none --C 0.1 {more}"))
    };
    let (memory, streamed) = (fit("-o memory.json"), fit("--stream -o streamed.json --report r.html"));
    assert_eq!((&streamed["streamed"], &streamed["confusion"]), (&true.into(), &memory["confusion"]));
    for figures in ["/candidates/0/folds", "/candidates/1/folds", "/coefficients/0/per_deviation"] {
        assert_close(
            &numbers(streamed.pointer(figures).unwrap()),
            &numbers(memory.pointer(figures).unwrap()),
            1e-4,
        );
    }
    let expected = matrix(&folder.run("predict memory.json x.npy --id column_1"), 0);
    for arguments in ["memory.json x.npy --stream", "streamed.json x.npy --stream", "streamed.json x.npy"] {
        assert_close(&matrix(&folder.run(&format!("predict {arguments} --id column_1")), 0), &expected, 1e-6);
    }
    let scores = |more: &str| matrix(&folder.run(&format!("pca x.npy -t column_31 -o -{more}")), 0);
    assert_close(&scores(" --stream"), &scores(""), 1e-9);

    ndarray_npy::write_npy(folder.path("gap.npy"), &array![[1.0, 2.0], [3.0, f64::NAN], [0.0, 5.0]]).unwrap();
    assert_close(
        &matrix(&folder.run("pca gap.npy --stream -o -"), 0),
        &matrix(&folder.run("pca gap.npy -o -"), 0),
        1e-12,
    );
    folder.run("pca gap.npy --model gap.json");
    assert_eq!(folder.run("predict gap.json gap.npy --stream"), folder.run("predict gap.json gap.npy"));
    folder.refuses(1, "pca iris.csv --stream", "can be streamed");
}

#[test]
fn a_row_of_totals_is_not_data() {
    let folder = Folder::new();
    folder.write("totals.csv", folder.read("iris.csv") + "876.5,458.6,563.7,179.9,Total\n");
    let found = folder.json("pca totals.csv");
    assert_eq!(found["loadings"], folder.json("pca iris.csv")["loadings"]);
    assert_has(&found["notes"].to_string(), "line 152");
    assert_eq!(folder.json("fit totals.csv -t species --C 1")["class_rows"].to_string(), "[50,50,50]");
    folder.write("large.csv", folder.read("iris.csv") + "876.5,400,500,100,Total\n");
    assert_eq!(folder.json("pca large.csv")["rows"], 151);
}
