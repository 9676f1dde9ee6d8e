"""Runs scikit-learn's own installed tests of the six classes, with ours in their place.

`python python/tests/upstream.py` takes pytest's arguments. The manual says which kinds fail, and why.
"""

import importlib
import inspect
import re
import sys

import eigenfit
import pytest

# Each class's private module, and the module of its tests.
HOMES = {
    "StandardScaler": ("preprocessing._data", "preprocessing.tests.test_data"),
    "PCA": ("decomposition._pca", "decomposition.tests.test_pca"),
    "LogisticRegression": ("linear_model._logistic", "linear_model.tests.test_logistic"),
    "LogisticRegressionCV": ("linear_model._logistic", "linear_model.tests.test_logistic"),
    "LinearSVC": ("svm._classes", "svm.tests.test_svm"),
    "GridSearchCV": ("model_selection._search", "model_selection.tests.test_search"),
}
NAMED = re.compile(rf"\b({'|'.join(HOMES)})\b")


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if NAMED.search(inspect.getsource(item.function))]


if __name__ == "__main__":
    for name, (home, _) in HOMES.items():
        for module in (home, home.partition(".")[0]):
            setattr(importlib.import_module(f"sklearn.{module}"), name, getattr(eigenfit, name))
    tests = sorted({f"sklearn.{tests}" for _, tests in HOMES.values()})
    sys.exit(
        pytest.main(["--pyargs", *tests, "-p", "no:cacheprovider", *sys.argv[1:]], [sys.modules[__name__]])
    )
