"""PCA and linear classifiers as scikit-learn estimators, on any GPU or a tuned CPU path."""

from importlib.metadata import version

from ._file import RowFile, open
from ._grid_search import GridSearchCV
from ._linear import LinearSVC, LogisticRegression
from ._logistic_cv import LogisticRegressionCV
from ._native import adapters
from ._pca import PCA
from ._saved import TableEncoder, load, save
from ._scaler import StandardScaler

__version__ = version("eigenfit")

__all__ = [
    "PCA",
    "GridSearchCV",
    "LinearSVC",
    "LogisticRegression",
    "LogisticRegressionCV",
    "RowFile",
    "StandardScaler",
    "TableEncoder",
    "adapters",
    "load",
    "open",
    "save",
]

# Pickles name a class by its module, and the private modules may move.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
