"""Exact, fast, self-tuning nearest neighbours and ridge regression."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nearfit.auto.classifier import AutoClassifier as AutoClassifier
    from nearfit.auto.findings import FindingWarning as FindingWarning
    from nearfit.auto.regressor import AutoRegressor as AutoRegressor
    from nearfit.encoding.images import ImageEncoder as ImageEncoder
    from nearfit.encoding.series import SeriesEncoder as SeriesEncoder
    from nearfit.encoding.table import TableEncoder as TableEncoder
    from nearfit.encoding.text import TextEncoder as TextEncoder
    from nearfit.encoding.unfamiliar import UnfamiliarValuesWarning as UnfamiliarValuesWarning
    from nearfit.estimators.binary_trees import BallTree as BallTree
    from nearfit.estimators.binary_trees import KDTree as KDTree
    from nearfit.estimators.centroid import NearestCentroid as NearestCentroid
    from nearfit.estimators.density import KernelDensity as KernelDensity
    from nearfit.estimators.graphs import KNeighborsTransformer as KNeighborsTransformer
    from nearfit.estimators.graphs import RadiusNeighborsTransformer as RadiusNeighborsTransformer
    from nearfit.estimators.graphs import kneighbors_graph as kneighbors_graph
    from nearfit.estimators.graphs import radius_neighbors_graph as radius_neighbors_graph
    from nearfit.estimators.imputer import KNNImputer as KNNImputer
    from nearfit.estimators.kernel_ridge import KernelRidge as KernelRidge
    from nearfit.estimators.kernel_ridge import KernelRidgeCV as KernelRidgeCV
    from nearfit.estimators.linear import LinearRegression as LinearRegression
    from nearfit.estimators.linear_cv import RidgeClassifierCV as RidgeClassifierCV
    from nearfit.estimators.linear_cv import RidgeCV as RidgeCV
    from nearfit.estimators.local import LocalLinearRegressor as LocalLinearRegressor
    from nearfit.estimators.neighbors import KNeighborsClassifier as KNeighborsClassifier
    from nearfit.estimators.neighbors import KNeighborsRegressor as KNeighborsRegressor
    from nearfit.estimators.neighbors_cv import KNeighborsClassifierCV as KNeighborsClassifierCV
    from nearfit.estimators.neighbors_cv import KNeighborsRegressorCV as KNeighborsRegressorCV
    from nearfit.estimators.outliers import LocalOutlierFactor as LocalOutlierFactor
    from nearfit.estimators.radius_models import RadiusNeighborsClassifier as RadiusNeighborsClassifier
    from nearfit.estimators.radius_models import RadiusNeighborsRegressor as RadiusNeighborsRegressor
    from nearfit.estimators.ridge import Ridge as Ridge
    from nearfit.estimators.ridge import RidgeClassifier as RidgeClassifier
    from nearfit.estimators.search import NearestNeighbors as NearestNeighbors
    from nearfit.reading.read_table import RowsLeftOutWarning as RowsLeftOutWarning
    from nearfit.reading.read_table import read_table as read_table
    from nearfit.report.page import Report as Report
    from nearfit.report.regions import plot_decision_regions as plot_decision_regions
    from nearfit.report.regions import plot_probability_map as plot_probability_map
    from nearfit.selection.curve import GridEdgeWarning as GridEdgeWarning
    from nearfit.selection.curve import Selection as Selection
    from nearfit.selection.softmax import softmax as softmax
    from nearfit.storage.archive import load as load
    from nearfit.storage.archive import save as save
    from nearfit.voting.kernels import epanechnikov as epanechnikov
    from nearfit.voting.kernels import exponential as exponential
    from nearfit.voting.kernels import gaussian as gaussian
    from nearfit.voting.kernels import sharp as sharp
    from nearfit.voting.kernels import tricube as tricube

__version__ = "0.2.0"

# Names load on first use, so that `nearfit --help` imports no NumPy.
_MODULES = {
    "auto.classifier": ["AutoClassifier"],
    "auto.findings": ["FindingWarning"],
    "auto.regressor": ["AutoRegressor"],
    "estimators.kernel_ridge": ["KernelRidge", "KernelRidgeCV"],
    "estimators.linear": ["LinearRegression"],
    "estimators.binary_trees": ["BallTree", "KDTree"],
    "estimators.centroid": ["NearestCentroid"],
    "estimators.density": ["KernelDensity"],
    "estimators.graphs": [
        "KNeighborsTransformer",
        "RadiusNeighborsTransformer",
        "kneighbors_graph",
        "radius_neighbors_graph",
    ],
    "estimators.imputer": ["KNNImputer"],
    "estimators.outliers": ["LocalOutlierFactor"],
    "estimators.radius_models": ["RadiusNeighborsClassifier", "RadiusNeighborsRegressor"],
    "estimators.ridge": ["Ridge", "RidgeClassifier"],
    "estimators.linear_cv": ["RidgeCV", "RidgeClassifierCV"],
    "estimators.local": ["LocalLinearRegressor"],
    "estimators.neighbors": ["KNeighborsClassifier", "KNeighborsRegressor"],
    "estimators.neighbors_cv": ["KNeighborsClassifierCV", "KNeighborsRegressorCV"],
    "estimators.search": ["NearestNeighbors"],
    "encoding.series": ["SeriesEncoder"],
    "encoding.table": ["TableEncoder"],
    "encoding.images": ["ImageEncoder"],
    "reading.read_table": ["RowsLeftOutWarning", "read_table"],
    "encoding.text": ["TextEncoder"],
    "report.page": ["Report"],
    "report.regions": ["plot_decision_regions", "plot_probability_map"],
    "encoding.unfamiliar": ["UnfamiliarValuesWarning"],
    "selection.curve": ["GridEdgeWarning", "Selection"],
    "selection.softmax": ["softmax"],
    "storage.archive": ["load", "save"],
    "voting.kernels": ["epanechnikov", "exponential", "gaussian", "sharp", "tricube"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def _where_in_scikit_learn(name: str) -> str | None:
    """The public module that holds scikit-learn's estimator of this name."""
    from sklearn.utils import all_estimators

    kind = dict(all_estimators()).get(name)
    return None if kind is None else str(kind.__module__).partition("._")[0]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"nearfit.{_HOMES[name]}"), name)
    home = _where_in_scikit_learn(name) if name[:1].isupper() else None
    if home is None:
        raise AttributeError(f"module 'nearfit' has no attribute {name!r}")
    message = f"nearfit has no {name}. It is scikit-learn's: from {home} import {name}"
    # `from nearfit import ...` would replace an AttributeError's message, and `hasattr` needs one.
    is_an_import = sys._getframe(1).f_code.co_name == "_handle_fromlist"
    raise ImportError(message) if is_an_import else AttributeError(message)


def __dir__() -> list[str]:
    return __all__
