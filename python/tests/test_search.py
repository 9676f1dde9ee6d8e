"""GridSearchCV against scikit-learn's search over the same estimators."""

import numpy as np
import pandas as pd
import pytest
from eigenfit import PCA, GridSearchCV, LinearSVC, LogisticRegression, StandardScaler
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, decomposition, linear_model, model_selection, preprocessing, svm
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, StratifiedKFold, TimeSeriesSplit
from sklearn.pipeline import Pipeline, make_pipeline

PIPELINE = Pipeline([("scale", StandardScaler()), ("pca", PCA()), ("model", LogisticRegression())])
GRID = {"pca__n_components": [2, 0.9], "model__C": [0.01, 1.0]}


def assert_same_search(X, y, estimator=PIPELINE, grid=GRID, fit=None, batched=True, **params):
    ours = GridSearchCV(estimator, grid, **params).fit(X, y, **fit or {})
    theirs = model_selection.GridSearchCV(estimator, grid, **params).fit(X, y, **fit or {})
    assert ours.batched_ == batched
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    assert {name for name in vars(theirs) if name.endswith("_")} <= set(vars(ours))
    for key, expected in theirs.cv_results_.items():
        if "_test_" in key or "_train_" in key:
            assert_allclose(ours.cv_results_[key], expected, atol=1e-4, err_msg=key)
    for name in ("best_index_", "best_params_", "n_splits_", "multimetric_"):
        assert getattr(ours, name, None) == getattr(theirs, name, None)
    if ours.refit:
        assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-6)
        assert ours.score(X, y) == pytest.approx(theirs.score(X, y))
    return ours


@pytest.mark.parametrize(
    "cv",
    [
        None,
        KFold(3, shuffle=True, random_state=4),
        StratifiedKFold(3, shuffle=True, random_state=7),
        ShuffleSplit(3, test_size=0.3, random_state=0),
        TimeSeriesSplit(3),
        [(np.arange(300) < 200, np.arange(-50, 0))],
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_any_splitter(problem, cv):
    assert_same_search(*problem(classes=3), cv=cv, return_train_score=True)


@pytest.mark.parametrize(
    ("scoring", "refit"),
    [
        (["accuracy", "roc_auc", "neg_log_loss", "f1_macro", "balanced_accuracy", "recall"], "roc_auc"),
        ({"mine": make_scorer(f1_score), "brier": "neg_brier_score"}, False),
        ("average_precision", lambda results: 1),
        (lambda model, X, y: {"a": model.score(X, y), "b": model[-1].coef_[0, 0]}, "a"),
    ],
)
def test_any_scorer(problem, scoring, refit):
    assert_same_search(*problem(), scoring=scoring, refit=refit, cv=3, n_jobs=1, return_train_score=True)


def test_the_label_1_is_positive_as_in_scikit_learn(problem):
    X, y = problem()
    assert_same_search(X, y + 1, scoring="f1", cv=3)


@pytest.mark.parametrize("scoring", [None, "neg_brier_score"])
def test_groups_and_weights(problem, scoring):
    X, y = problem()
    fit = {"groups": np.arange(300) % 11, "sample_weight": np.arange(300) % 4}
    grid = {"C": [0.01, 1], "class_weight": [None, "balanced"]}
    assert_same_search(X, y, LogisticRegression(), grid, fit, cv=GroupKFold(3), scoring=scoring)


def test_a_grid_may_swap_and_skip_steps(problem):
    grid = [{"pca": ["passthrough", PCA(3, whiten=True)], "scale": [None]}, {"model": [LinearSVC(C=0.1)]}]
    assert_same_search(*problem(classes=3), grid=grid, cv=3)


def test_scikit_learns_steps_are_batched_and_come_back_usable(problem):
    X, y = problem()
    frame = pd.DataFrame(X, columns=list("abcdef"))
    steps = preprocessing.StandardScaler(), decomposition.PCA(), linear_model.LogisticRegression(tol=1e-12)
    pipeline = make_pipeline(*steps).set_output(transform="pandas")
    search = assert_same_search(frame, y, pipeline, {"pca__n_components": [2, 4]}, cv=3)
    best = search.best_estimator_
    assert type(best) is Pipeline
    assert not any(hasattr(step, "n_features_in_") for step in steps)
    assert list(search.feature_names_in_) == list("abcdef")
    assert_array_equal(best[-1].feature_names_in_, best[:-1].transform(frame).columns)
    again = clone(best).fit(frame, y)
    for step, name in [(0, "scale_"), (1, "components_"), (1, "mean_"), (2, "coef_"), (2, "intercept_")]:
        assert_allclose(getattr(best[step], name), getattr(again[step], name), atol=1e-8)


def test_other_steps_and_step_parameters_are_handed_over(problem):
    X, y = problem()
    other = clone(PIPELINE).set_params(scale=preprocessing.MinMaxScaler())
    assert_same_search(X, y, other, cv=3, batched=False)
    assert_same_search(X, y, fit={"model__sample_weight": np.arange(300) % 3}, cv=3, batched=False)
    joint = svm.LinearSVC(multi_class="crammer_singer", random_state=0)
    assert_same_search(X, y, joint, {"C": [0.001, 0.01]}, error_score="raise", batched=False)
    with config_context(enable_metadata_routing=True):
        model = (
            LogisticRegression().set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        )
        assert_same_search(X, y, model, {"C": [0.1, 1]}, {"sample_weight": np.arange(300) % 3}, batched=False)


@pytest.mark.parametrize("scale", [StandardScaler(), preprocessing.MaxAbsScaler()])
def test_one_std_takes_the_simplest_on_both_routes(problem, scale):
    grid = {"scale": [scale], "pca__n_components": [6, 5, 4, 1], "model__C": [100, 10]}
    search = GridSearchCV(PIPELINE, grid, refit="one_std").fit(*problem())
    results = pd.DataFrame(search.cv_results_)
    best = results.loc[results.mean_test_score.idxmax()]
    near = results[results.mean_test_score >= best.mean_test_score - best.std_test_score]
    assert 1 < len(near) < len(results)
    assert search.best_index_ == near.sort_values(["param_pca__n_components", "param_model__C"]).index[0]
    assert search.best_score_ == results.mean_test_score[search.best_index_]


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
@pytest.mark.parametrize("grid", [{"pca__n_components": [2, 99]}, {"model__C": [1, -1]}])
def test_a_candidate_that_cannot_be_fitted_gets_the_error_score(problem, grid):
    with pytest.warns(FitFailedWarning):
        search = GridSearchCV(PIPELINE, grid, cv=KFold(2).split(range(300))).fit(*problem())
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [False, True]
    with pytest.raises(ValueError, match="n_components|'C'"):
        GridSearchCV(PIPELINE, grid, error_score="raise").fit(*problem())


def test_a_fold_with_one_class_is_an_error_that_names_the_other(problem):
    X, _ = problem()
    with pytest.raises(ValueError, match="class 'rare'"):
        GridSearchCV(PIPELINE, GRID, cv=KFold(3)).fit(X, ["rare"] * 5 + ["usual"] * 295)


def test_a_misspelt_rule_is_refused(problem):
    with pytest.raises(ValueError, match="refit='one_sd'"):
        GridSearchCV(PIPELINE, GRID, refit="one_sd").fit(*problem())


def test_an_exception_in_refit_comes_through(problem):
    with pytest.raises(ZeroDivisionError):
        GridSearchCV(PIPELINE, GRID, refit=lambda results: 1 // 0).fit(*problem())
