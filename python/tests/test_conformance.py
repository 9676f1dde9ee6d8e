"""scikit-learn's own checks, and its parameters."""

import inspect

import eigenfit
import pytest
from sklearn import decomposition, linear_model, model_selection, preprocessing, svm
from sklearn.utils import estimator_checks

ESTIMATORS = [
    eigenfit.StandardScaler(),
    eigenfit.PCA(),
    eigenfit.LogisticRegression(),
    eigenfit.LinearSVC(),
    eigenfit.LogisticRegressionCV(Cs=3, cv=3),
    eigenfit.GridSearchCV(eigenfit.LogisticRegression(), {"C": [0.1, 1.0]}, cv=2),
]


def _name(estimator):
    return type(estimator).__name__


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=_name)
def test_check_estimator_passes_with_no_expected_failure(estimator):
    results = estimator_checks.check_estimator(estimator, on_fail=None)
    failed = {one["check_name"]: repr(one["exception"]) for one in results if one["status"] == "failed"}
    assert not failed
    assert sum(one["status"] == "passed" for one in results) > 40


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=_name)
def test_column_names_are_checked(estimator):
    estimator_checks.check_dataframe_column_names_consistency(_name(estimator), estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", ESTIMATORS[:2], ids=_name)
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_transformers_name_their_output(estimator, check):
    check(_name(estimator), estimator)


@pytest.mark.parametrize(
    "theirs",
    [
        preprocessing.StandardScaler,
        decomposition.PCA,
        linear_model.LogisticRegression,
        linear_model.LogisticRegressionCV,
        svm.LinearSVC,
        model_selection.GridSearchCV,
    ],
)
def test_parameters_are_scikit_learns_in_order(theirs):
    ours = inspect.signature(getattr(eigenfit, theirs.__name__)).parameters
    given = inspect.signature(theirs).parameters
    assert [name for name in ours if name in given] == list(given)
    assert all(ours[name].kind == parameter.kind for name, parameter in given.items())
    assert ours["device"].default == "auto"
    # The logistic classes take the parameters of two releases, whose defaults differ in form.
    if "Logistic" not in theirs.__name__:
        assert [repr(one.default) for one in ours.values()][:-1] == [
            repr(one.default) for one in given.values()
        ]
