//! Model files: the same bits after loading, in every later release, and a clear error for a damaged one.

use eigenfit::prelude::*;
use eigenfit::{AnyLabel, FittedCovariance, FittedPca, FittedScaler, Model, ModelFile};
use ndarray::array;
use serde_json::Value;

use crate::common::{assert_close, dataset};

const VERSION_1: &str = include_str!("../fixtures/model_v1.json");

#[test]
fn every_model_loads_with_the_same_bits() {
    let (x, labels) = dataset("iris");
    let (device, folder) = (Device::cpu(), tempfile::tempdir().unwrap());
    let path = folder.path().join("model.json");
    macro_rules! round_trip {
        ($kind:ty, $model:expr, $apply:ident) => {{
            let model: $kind = $model.unwrap();
            model.save(&path).unwrap();
            let loaded = <$kind>::load(&path).unwrap();
            assert_eq!(loaded, model);
            assert_eq!(loaded.$apply(&device, &x), model.$apply(&device, &x));
        }};
    }
    round_trip!(FittedScaler, StandardScaler::new().fit(&device, &x), transform);
    round_trip!(FittedPca, Pca::new(2).whiten(true).fit(&device, &x), transform);
    round_trip!(FittedClassifier<u32>, LinearSvc::new().fit(&device, &x, &labels), decision_values);
    let unpenalised =
        LogisticRegression::unpenalised().fit(&device, &x.slice(ndarray::s![50.., ..]), &labels[50..]);
    round_trip!(FittedClassifier<u32>, unpenalised, probabilities);
    let pipeline = Pipeline::new().scale(StandardScaler::new()).pca(Pca::new(3));
    round_trip!(FittedPipeline<u32>, pipeline.fit(&device, &x, &labels), probabilities);

    let Model::Classifier(any) = <ModelFile>::load(&path).unwrap().model else {
        panic!("a classifier was saved")
    };
    assert_eq!(any.classes(), [0, 1, 2].map(AnyLabel::Integer));
    assert!(FittedPca::load(&path).unwrap_err().to_string().contains("it holds a classifier, not a PCA"));
    let covariance = Covariance::new().fit(&device, &x).unwrap();
    covariance.save(&path).unwrap();
    assert_eq!(FittedCovariance::load(&path).unwrap(), covariance);
}

/// Every field of `old` is in `new`, which may have more.
fn assert_holds(new: &Value, old: &Value) {
    match old {
        Value::Object(fields) => fields.iter().for_each(|(name, old)| assert_holds(&new[name], old)),
        _ => assert_eq!(new, old),
    }
}

#[test]
fn a_version_1_file_opens_whole() {
    let file = <ModelFile>::from_json(VERSION_1.as_bytes()).unwrap();
    let written: Value = serde_json::from_str(&file.to_json().unwrap()).unwrap();
    assert_holds(&written, &serde_json::from_str(&VERSION_1.replacen('1', "2", 1)).unwrap());
    let Model::Classifier(model) = file.model else { panic!("the fixture is a classifier") };
    assert!(model.scaler().is_some() && model.pca().is_some() && file.encoder.is_some());
    let x = array![[6.0, 3.0, 4.8, 1.8]];
    assert_eq!(model.predict(&Device::cpu(), &x).unwrap(), [AnyLabel::Text("virginica".into())]);
    assert_close(
        model.probabilities(&Device::cpu(), &x).unwrap().row(0),
        &[0.004294200402, 0.393768489044, 0.601937310553],
        1e-9,
    );
}

#[test]
fn a_version_2_file_keeps_its_threshold_in_either_order_of_classes() {
    let file = <ModelFile>::from_json(include_bytes!("../fixtures/model_v2.json")).unwrap();
    let Model::Classifier(model) = file.model else { panic!("the fixture is a classifier") };
    let (device, x) = (Device::cpu(), array![[11.0, 17.0, 0.02], [14.0, 19.0, 0.045], [20.0, 25.0, 0.1]]);
    assert!((0.5..0.8).contains(&model.probabilities(&device, &x).unwrap()[[1, 1]]));
    for model in [model.clone(), model.with_sorted_classes()] {
        assert_eq!(
            model.predict(&device, &x).unwrap(),
            ["B", "M", "M"].map(|name| AnyLabel::Text(name.into()))
        );
    }
}

#[test]
fn a_truncated_newer_or_foreign_file_is_refused() {
    let message = |text: &str| <ModelFile>::from_json(text.as_bytes()).unwrap_err().to_string();
    for end in (0..VERSION_1.trim_end().len()).step_by(37) {
        assert!(message(&VERSION_1[..end]).contains("cut short"), "{end}");
    }
    assert!(
        message(r#"{"format": "eigenfit", "version": 3, "model": 7}"#).contains("needs a newer eigenfit")
    );
    assert!(message(r#"{"format": "other", "version": 1}"#).contains("its format is \"other\""));
    assert!(message("a,b\n1,2\n").contains("not a usable eigenfit model"));
}

#[test]
fn shortening_any_list_makes_a_file_inconsistent() {
    fn lists(value: &Value, path: String, found: &mut Vec<String>) {
        match value {
            Value::Array(items) if !items.is_empty() => found.push(path),
            Value::Object(fields) => {
                fields.iter().for_each(|(key, value)| lists(value, format!("{path}/{key}"), found))
            }
            _ => {}
        }
    }
    let (whole, mut paths): (Value, _) = (serde_json::from_str(VERSION_1).unwrap(), Vec::new());
    lists(&whole["model"], "/model".into(), &mut paths);
    assert!(paths.len() > 15);
    for path in paths {
        let mut damaged = whole.clone();
        damaged.pointer_mut(&path).unwrap().as_array_mut().unwrap().pop();
        let result = <ModelFile>::from_json(damaged.to_string().as_bytes());
        assert!(matches!(result, Err(eigenfit::Error::Model(_))), "{path}");
    }
}
