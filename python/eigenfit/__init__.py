"""PCA and linear classifiers as scikit-learn estimators, on any GPU or a tuned CPU path."""

from importlib.metadata import version

from ._encoder import TableEncoder
from ._file import RowFile, open
from ._grid_search import GridSearchCV
from ._inference import Inference
from ._linear import LinearSVC
from ._logistic import LogisticRegression
from ._logistic_cv import LogisticRegressionCV
from ._native import ClassError, ParameterError, adapters
from ._pca import PCA
from ._plain import to_sklearn
from ._saved import load, save
from ._scaler import StandardScaler

__version__ = version("eigenfit")

__all__ = [
    "PCA",
    "ClassError",
    "GridSearchCV",
    "Inference",
    "LinearSVC",
    "LogisticRegression",
    "LogisticRegressionCV",
    "ParameterError",
    "RowFile",
    "StandardScaler",
    "TableEncoder",
    "adapters",
    "load",
    "open",
    "save",
    "to_sklearn",
]

# Pickles name a class by its module, and the private modules may move.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
