//! Pipelines and searches: equal to fitting step by step and fold by fold, and blind to held-out rows.

use eigenfit::Error;
use eigenfit::metrics::{accuracy, log_loss, roc_auc};
use eigenfit::prelude::*;
use eigenfit::synthetic::Synthetic;
use ndarray::{Array2, Axis, s};
use proptest::prelude::*;

use crate::common::{assert_close, dataset, devices, seeded};

fn pick<T: Copy>(all: &[T], rows: &[usize]) -> Vec<T> {
    rows.iter().map(|&row| all[row]).collect()
}

fn candidates() -> Vec<Pipeline> {
    let scaled = || Pipeline::new().scale(StandardScaler::new());
    let balanced = LogisticRegression::new().class_weight(ClassWeight::Balanced);
    vec![
        balanced.c(0.1).into(),
        scaled().classify(LogisticRegression::new().l1_ratio(0.5).c(0.3)),
        scaled().classify(LinearSvc::new().c(0.1)),
        scaled().pca(Pca::new(2)).classify(LinearSvc::new().l1(true)),
        scaled().pca(Pca::new(4).whiten(true)).classify(LogisticRegression::new().intercept(false)),
        Pipeline::new().scale(StandardScaler::new().with_mean(false)).classify(LinearSvc::new()),
        Pipeline::new().pca(Pca::fraction(0.99)),
    ]
}

/// Stratified, repeated shuffles, time-ordered, with repeated rows, and leave-one-out.
fn folds(kind: usize, labels: &[u32]) -> Vec<Split> {
    let n = labels.len();
    match kind {
        0 => StratifiedKFold::new(3).shuffle(1).split(labels).unwrap(),
        1 => (0..3).map(|seed| TrainTest::new().seed(seed).split(n).unwrap()).collect(),
        2 => (2..5)
            .map(|i| Split { train: (0..n * i / 6).collect(), test: (n * i / 6..n * (i + 1) / 6).collect() })
            .collect(),
        3 => vec![Split { train: (0..n).map(|row| row * 2 / 3).collect(), test: (n * 2 / 3..n).collect() }],
        _ => KFold::new(n).split(n).unwrap(),
    }
}

fn decisions(model: &FittedClassifier<u32>, x: &Array2<f64>) -> Array2<f64> {
    model.decision_values(&Device::cpu(), x).unwrap()
}

#[test]
fn a_pipeline_equals_its_steps_in_turn() {
    let (x, labels) = Synthetic::new(300, 6).classes(3).raw(true).labelled::<f64>();
    let cpu = Device::cpu();
    for (device, pipeline) in
        devices().iter().flat_map(|device| candidates().into_iter().map(move |c| (device, c)))
    {
        let model = pipeline.fit(device, &x, &labels).unwrap();
        model.check().unwrap();
        let scaled = model.scaler().map_or(x.clone(), |scaler| scaler.transform(&cpu, &x).unwrap());
        let features = model.pca().map_or(scaled.clone(), |pca| pca.transform(&cpu, &scaled).unwrap());
        if let Some(pca) = model.pca() {
            let expected = Pca::new(pca.n_components()).fit(&cpu, &scaled).unwrap();
            assert_close(pca.components(), expected.components(), 1e-6);
        }
        let expected = pipeline.classifier().fit(&cpu, &features, &labels).unwrap();
        assert_close(model.last_step().coefficients(), expected.coefficients(), 1e-4);
        assert_close(&decisions(&model, &x), &decisions(&expected, &features), 1e-4);
        assert_close(&decisions(&model, &x), &decisions(&model.last_step(), &features), 1e-9);
        let by_hand = x.dot(&model.coefficients().t()) + ndarray::aview1(model.intercept());
        assert_close(&decisions(&model, &x), &by_hand, 1e-8);
    }
}

#[test]
fn a_batched_search_equals_fitting_each_candidate_on_each_fold() {
    for kind in 0..5 {
        proptest!(seeded(2), |(seed in 0u64..1000, classes in 2usize..4, extra in 0usize..20)| {
            let n = extra + if kind == 4 { 25 } else { 150 };
            let (x, labels) = Synthetic::new(n, 5).classes(classes).raw(true).seed(seed).labelled::<f64>();
            let labels: Vec<u32> = (0..n).map(|row| if row < 9 { (row % classes) as u32 } else { labels[row] }).collect();
            let weights: Vec<f64> = (0..n).map(|row| 1.0 + (row % 3) as f64).collect();
            let (splits, cpu) = (folds(kind, &labels), Device::cpu());
            let search = GridSearch::new(candidates()).folds(splits.clone()).keep_fold_models(true);
            let devices = if kind == 4 { vec![cpu.clone()] } else { devices() };
            let found: Vec<_> = devices.iter().map(|device| search.fit(device, &x.weighted(&weights), &labels).unwrap()).collect();
            for (c, pipeline) in candidates().iter().enumerate() {
                for (f, Split { train, test }) in splits.iter().enumerate() {
                    let (rows, kept) = (x.select(Axis(0), train), pick(&weights, train));
                    let alone = pipeline.fit(&cpu, &rows.weighted(&kept), &pick(&labels, train)).unwrap();
                    for found in &found {
                        let model = &found.fold_models[c][f];
                        let promise = if model.report().device == "cpu" { 1e-8 } else { 3e-6 };
                        let excess = model.convergence().objective / alone.convergence().objective - 1.0;
                        prop_assert!(excess.abs() <= promise, "{pipeline}, fold {f}: {excess:e}");
                        assert_close(&decisions(model, &rows), &decisions(&alone, &rows), 30.0 * promise.sqrt());
                        let predicted = model.predict(&cpu, &x.select(Axis(0), test)).unwrap();
                        let score = accuracy(&pick(&labels, test), &predicted, Some(&pick(&weights, test))).unwrap();
                        assert_close(&found.comparison.candidates[c].score().folds[f..=f], &[score], 1e-12);
                    }
                }
            }
        });
    }
}

#[test]
fn held_out_rows_cannot_influence_a_folds_model() {
    for rows in [200, 9000] {
        proptest!(seeded(2), |(seed in 0u64..1000, row in 0usize..50, column in 0usize..5)| {
            let (clean, labels) = Synthetic::new(rows, 5).raw(true).seed(seed).labelled::<f32>();
            let (mut x, mut spoiled) = (clean.clone(), labels.clone());
            x.slice_mut(s![..50, ..]).mapv_inplace(|v| -2.0 * v);
            x[[row, column]] = 1e12;
            spoiled[..50].fill(0);
            // The first fold holds the changed rows out; the second trains on them.
            let fold = |test: std::ops::Range<usize>| Split { train: (0..rows).filter(|row| !test.contains(row)).collect(), test: test.collect() };
            let search = GridSearch::new(candidates()).folds(vec![fold(0..50), fold(50..100)]).keep_fold_models(true);
            let wide = clean.slice(s![50.., ..]).mapv(f64::from);
            for device in devices() {
                let (expected, found) = (search.fit(&device, &clean, &labels).unwrap(), search.fit(&device, &x, &spoiled).unwrap());
                for (expected, found) in expected.fold_models.iter().zip(&found.fold_models) {
                    assert_close(&[found[0].convergence().objective], &[expected[0].convergence().objective], 3e-6);
                    assert_close(&decisions(&found[0], &wide), &decisions(&expected[0], &wide), 1e-2);
                }
            }
        });
    }
}

#[test]
fn a_fold_that_holds_most_rows_out_is_blind_to_them_too() {
    let (mut x, labels) = Synthetic::new(900, 5).raw(true).labelled::<f32>();
    x.column_mut(4).fill(14.62);
    let known = x.slice(s![..200, ..]).to_owned();
    x.slice_mut(s![200.., ..]).mapv_inplace(|v| v + 1e12);
    let early = Split { train: (0..200).collect(), test: (200..900).collect() };
    let search = GridSearch::new(candidates()).folds(vec![early]).keep_fold_models(true);
    for device in devices() {
        let found = search.clone().choose(Rule::custom(|_| 2)).fit(&device, &x, &labels).unwrap();
        for (pipeline, models) in candidates().iter().zip(&found.fold_models) {
            let alone = pipeline.fit(&Device::cpu(), &known, &labels[..200]).unwrap();
            assert_close(&[models[0].convergence().objective], &[alone.convergence().objective], 3e-6);
            assert_close(models[0].coefficients(), alone.coefficients(), 1e-2);
        }
    }
}

#[test]
fn scores_are_the_metrics_of_the_folds_models() {
    let (x, labels) = Synthetic::new(300, 4).labelled::<f64>();
    let (splits, cpu) = (folds(0, &labels), Device::cpu());
    let search = GridSearch::new([LogisticRegression::new()])
        .folds(splits.clone())
        .metric(Metric::RocAuc)
        .also_score(Metric::LogLoss);
    let found = search.train_scores(true).keep_fold_models(true).fit(&cpu, &x, &labels).unwrap();
    let candidate = found.comparison.choice();
    for (scores, rows) in [(&candidate.test, &splits[1].test), (&candidate.train, &splits[1].train)] {
        let (p, truth) = (
            found.fold_models[0][1].probabilities(&cpu, &x.select(Axis(0), rows)).unwrap(),
            pick(&labels, rows),
        );
        let expected =
            [roc_auc(&truth, p.column(1), &1, None).unwrap(), log_loss(&truth, &p, &[0, 1], None).unwrap()];
        assert_close(&[scores[0].folds[1], scores[1].folds[1]], &expected, 1e-10);
    }
    let alone = Pipeline::new().cross_validate(&cpu, &x, &labels, splits, Metric::RocAuc).unwrap();
    assert_eq!(&alone, candidate.score());
}

#[test]
fn digits_gives_the_published_table_and_each_rule_its_choice() {
    let (x, labels) = dataset("digits");
    let candidates =
        [6, 8, 10, 12, 14].map(|k| Pipeline::new().pca(Pca::new(k)).classify(LinearSvc::new().c(0.01)));
    let search = GridSearch::new(candidates).folds(10);
    for device in devices() {
        let found = search.clone().choose(Rule::WithinOneDeviation).fit(&device, &x, &labels).unwrap();
        let tolerance = if found.model.report().device == "cpu" { 1e-6 } else { 0.0012 };
        let means: Vec<f64> = found.comparison.candidates.iter().map(|c| c.score().mean).collect();
        assert_close(&means, &[0.774603, 0.845323, 0.878132, 0.901462, 0.910931], tolerance);
        assert_close(&[found.comparison.bound.unwrap()], &[0.871856], 2.0 * tolerance);
        assert_eq!(found.model.pca().unwrap().n_components(), 10);
        assert!(found.to_string().lines().nth(3).unwrap().ends_with("<- chosen"), "{found}");
    }
    let by = |rule| search.clone().choose(rule).compare(&Device::cpu(), &x, &labels);
    assert_eq!(by(Rule::WithinOneError).unwrap().choice().features, 12.0);
    let best = by(Rule::Best).unwrap();
    assert_eq!((best.chosen, best.notes().len()), (4, 1));
    assert!(best.notes()[0].contains("largest number of components"));
    assert_eq!(by(Rule::custom(|c| c.best - 3)).unwrap().chosen, 1);
    assert!(by(Rule::custom(|_| 5)).unwrap_err().to_string().contains("5 candidates"));
}

#[test]
fn breast_cancer_gives_the_published_figures() {
    let (x, labels) = dataset("breast_cancer");
    let Split { train, test } = TrainTest::new().seed(0).split(569).unwrap();
    let (known, truth) = (pick(&labels, &train), pick(&labels, &test));
    for device in devices() {
        let scaler = StandardScaler::new().fit(&device, &x.select(Axis(0), &train)).unwrap();
        let [train, test] =
            [&train, &test].map(|rows| scaler.transform(&device, &x.select(Axis(0), rows)).unwrap());
        let (pca, scores) = Pca::new(2).fit_transform(&device, &train).unwrap();
        assert_close(&pca.explained_variance_ratio(), &[0.433151, 0.195865], 2e-6);
        let confusion = |train: &Array2<f64>, test: &Array2<f64>| {
            let model = LogisticRegressionCv::new().folds(10).fit(&device, train, &known).unwrap().model;
            assert_close(&[model.c()], &[0.359381], 2e-6);
            Confusion::new(&truth, &model.predict(&device, test).unwrap(), None).unwrap()
        };
        assert_eq!(confusion(&train, &test).matrix(), ndarray::array![[89.0, 1.0], [3.0, 50.0]]);
        assert_eq!(
            confusion(&scores, &pca.transform(&device, &test).unwrap()).matrix(),
            ndarray::array![[84.0, 6.0], [3.0, 50.0]]
        );
        // The published 0.916 comes from fitting PCA again on the test rows.
        let refitted = Pca::new(2).fit_transform(&device, &test).unwrap().1;
        assert_close(&[confusion(&scores, &refitted).accuracy()], &[0.916], 5e-4);
    }
}

#[test]
fn iris_gives_the_published_coefficients_and_a_confident_cross_validated_model() {
    let (x, labels) = dataset("iris");
    let train = TrainTest::new().seed(0).split(100).unwrap().train;
    let (x, labels) = (x.slice(s![.., 2..]).select(Axis(0), &train), pick(&labels, &train));
    for device in devices() {
        let model = LogisticRegression::new().fit(&device, &x, &labels).unwrap();
        assert_close(model.coefficients().row(0), &[2.4109262, 1.0121467], 3e-8);
        assert_close(model.intercept(), &[-7.3018615], 1e-8);
        assert_eq!(LogisticRegressionCv::new().fit(&device, &x, &labels).unwrap().model.c(), 1e4);
    }
}

#[test]
fn a_rare_class_gives_right_scores_or_is_named() {
    let (x, labels) = Synthetic::new(90, 3).classes(3).labelled::<f64>();
    let mut names: Vec<&str> = labels.iter().map(|&k| ["a", "b", "c"][k as usize]).collect();
    names[0] = "rare";
    let (cpu, splits) = (Device::cpu(), KFold::new(3).split(90).unwrap());
    for (device, fit) in devices().iter().flat_map(|d| [(d, Pipeline::new()), (d, LinearSvc::new().into())]) {
        let scores = fit.cross_validate(device, &x, &names, splits.clone(), Metric::Accuracy).unwrap();
        let alone = fit.fit(&cpu, &x.slice(s![30.., ..]), &names[30..]).unwrap();
        let predicted = alone.predict(&cpu, &x.slice(s![..30, ..])).unwrap();
        assert_eq!(scores.folds[0], accuracy(&names[..30], &predicted, None).unwrap());
    }
    let mut two = vec!["common"; 90];
    let named =
        |two: &[&str], metric| match Pipeline::new().cross_validate(&cpu, &x, two, splits.clone(), metric) {
            Err(Error::Class { class, .. }) => class,
            other => panic!("{other:?}"),
        };
    two[0] = "rare";
    assert_eq!(named(&two, Metric::Accuracy), "\"rare\"");
    two[40] = "rare";
    assert_eq!(named(&two, Metric::RocAuc), "\"rare\"");
}

#[test]
fn bad_searches_are_refused() {
    let (x, labels) = Synthetic::new(60, 3).classes(3).labelled::<f32>();
    let searches = [
        (GridSearch::new(Vec::<Pipeline>::new()), "number of candidates"),
        (GridSearch::new([LinearSvc::new()]).metric(Metric::LogLoss), "no probabilities"),
        (GridSearch::new([LinearSvc::new()]).metric(Metric::RocAuc), "needs 2 classes"),
        (GridSearch::new([Pipeline::new().pca(Pca::new(4))]), "n_components = 4"),
        (GridSearch::new([LinearSvc::new().c(-1.0)]), "C = -1"),
    ];
    for (search, expected) in searches {
        let message = search.fit(&Device::cpu(), &x, &labels).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_search_has_the_same_bits_at_any_thread_count() {
    let (x, labels) = Synthetic::new(10_000, 5).labelled::<f32>();
    let search = GridSearch::new(candidates()).folds(3).keep_fold_models(true);
    let on = |threads| search.fit(&Device::cpu().with_threads(threads), &x, &labels).unwrap();
    assert_eq!(on(1), on(5));
}
