"""The parameters of scikit-learn 1.9 and 1.10 together, and rare classes in its ensembles and scorers."""

import pickle

import eigenfit
import numpy as np
import pytest
from eigenfit import GridSearchCV, LinearSVC, LogisticRegression, LogisticRegressionCV
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.ensemble import BaggingClassifier
from sklearn.metrics import brier_score_loss
from sklearn.model_selection import KFold


def test_alpha_is_the_inverse_of_c(problem):
    X, y = problem()
    for alpha, c in [(4, 0.25), (0, np.inf)]:
        assert_array_equal(
            LogisticRegression(alpha=alpha).fit(X, y).coef_, LogisticRegression(C=c).fit(X, y).coef_
        )
    for both in [LogisticRegression(alpha=2, C=2), LogisticRegressionCV(alphas=3, Cs=4)]:
        with pytest.raises(ValueError, match="but not both"):
            both.fit(X, y)


def test_alphas_bring_the_new_layout_and_cs_keep_the_old(problem):
    X, y = problem(classes=3)
    new = LogisticRegressionCV(alphas=[100, 4, 0.5], cv=4).fit(X, y)
    old = LogisticRegressionCV(Cs=[0.01, 0.25, 2], cv=4).fit(X, y)
    assert_array_equal(new.coef_, old.coef_)
    assert_array_equal(new.scores_[:, 0], old.scores_[0])
    assert_array_equal(new.alphas_, old.alphas_)
    assert_array_equal(old.C_, [new.C_] * 3)
    assert new.alpha_ == old.alpha_ == 1 / new.C_
    assert not hasattr(LogisticRegressionCV(), "C_")


@pytest.mark.parametrize("kind", [LogisticRegression, linear_model.LogisticRegression])
def test_a_grid_stays_one_batch_and_the_simplest_has_the_strongest_penalty(problem, kind):
    name = "alpha" if "alpha" in kind().get_params() else "C"
    values = np.array([1e-3, 1e-2, 1e-4]) ** (1 if name == "alpha" else -1)
    search = GridSearchCV(kind(), {name: values}, refit="one_std").fit(*problem())
    assert search.batched_
    assert search.best_index_ == 1


def test_a_pickle_without_the_new_parameters_still_fits(problem):
    for model, name in [(LogisticRegression(C=3), "alpha"), (LogisticRegressionCV(Cs=2), "alphas")]:
        expected = model.fit(*problem()).coef_
        delattr(model, name)
        assert_array_equal(pickle.loads(pickle.dumps(model)).fit(*problem()).coef_, expected)


def test_scores_of_probabilities_know_a_class_that_a_fold_lacks(problem):
    X, y = problem(103)[0], np.r_[np.arange(100) % 2, 2, 2, 2]
    y[[10, 100]] = y[[100, 10]]
    folds = KFold(5)
    found = LogisticRegressionCV(alphas=[1], cv=folds, scoring="neg_brier_score").fit(X, y).scores_.ravel()
    fits = [(LogisticRegression().fit(X[train], y[train]), test) for train, test in folds.split(X)]
    expected = [
        -brier_score_loss(y[test], fit.predict_proba(X[test]), labels=[0, 1, 2]) for fit, test in fits
    ]
    assert_allclose(found, expected, rtol=1e-4)
    search = GridSearchCV(
        LogisticRegression(), {}, cv=folds, scoring=["neg_brier_score", "accuracy"], refit=False
    )
    assert_allclose(search.fit(X, y).cv_results_["mean_test_neg_brier_score"], np.mean(expected), rtol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "model", [LogisticRegression(), LogisticRegression(class_weight="balanced"), LinearSVC()]
)
def test_a_class_without_weight_is_never_predicted(problem, model, dtype):
    X, y = problem(dtype=dtype)[0], np.arange(300) == 7
    assert not model.fit(X, y, sample_weight=~y).predict(X).any()
    assert BaggingClassifier(model, 10, random_state=0).fit(X, y).score(X, y) > 0.8


def test_errors_have_types_that_survive_a_pickle(problem):
    X, y = problem()
    with pytest.raises(eigenfit.ParameterError) as caught:
        eigenfit.PCA(7).fit(X)
    assert pickle.loads(pickle.dumps(caught.value)).name == "n_components"
    with pytest.raises(eigenfit.ClassError):
        LinearSVC().fit(X, 0 * y)
