"""scikit-learn's `Pipeline`, and the few of its transformers that are nothing but numbers, as stored fields."""

import re
from dataclasses import dataclass
from importlib import import_module
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np

from nearfit.estimators.base import Estimator
from nearfit.runtime.stored import Shape, require
from nearfit.storage.fields import is_stored

# Each class's module in scikit-learn, and the fitted attributes without which it cannot transform.
_TRANSFORMERS = {
    "StandardScaler": ("preprocessing", {"mean_", "scale_"}),
    "MinMaxScaler": ("preprocessing", {"min_", "scale_"}),
    "MaxAbsScaler": ("preprocessing", {"scale_"}),
    "RobustScaler": ("preprocessing", {"center_", "scale_"}),
    "Normalizer": ("preprocessing", set[str]()),
    "SimpleImputer": ("impute", {"statistics_", "_fit_dtype", "_fill_dtype"}),
    "PCA": ("decomposition", {"components_", "mean_", "explained_variance_"}),
}
# A part of `SimpleImputer`, and no step by itself.
_PARTS = {"MissingIndicator": ("impute", {"features_", "_n_features", "_precomputed"})}
_DTYPES = {"_fit_dtype", "_fill_dtype"}
_OTHER_PRIVATE = {"_sklearn_output_config", "_fit_svd_solver", "_n_features", "_precomputed"}
# Each of these is None, or an array whose last axis runs over the step's columns.
_BY_COLUMN = {"mean_", "scale_", "min_", "center_", "statistics_", "components_"}
_FITTED_NAME = re.compile(r"[a-z][a-z_]*_")


def _class_named(name: str) -> Any:
    return getattr(import_module(f"sklearn.{(_TRANSFORMERS | _PARTS)[name][0]}"), name)


def _is_fitted_name(name: str) -> bool:
    return bool(_FITTED_NAME.fullmatch(name)) or name in _DTYPES | _OTHER_PRIVATE


@dataclass(frozen=True, eq=False)
class StoredTransformer:
    """One of scikit-learn's transformers, by the name of its class."""

    kind: str
    arguments: dict[str, Any]
    fitted: dict[str, Any]
    indicator: "StoredTransformer | None"

    @classmethod
    def of(cls, step: Any) -> Self:
        """From a fitted transformer."""
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(step)
        fitted = {name: value for name, value in vars(step).items() if _is_fitted_name(name)}
        fitted |= {name: fitted[name].str for name in _DTYPES & fitted.keys()}
        indicator = fitted.pop("indicator_", None)
        arguments = step.get_params(deep=False)
        if isinstance(arguments.get("random_state"), np.random.RandomState):  # It matters only to fitting.
            arguments["random_state"] = None
        return cls(type(step).__name__, arguments, fitted, None if indicator is None else cls.of(indicator))

    def _check_state(self) -> None:
        require(self.kind in _TRANSFORMERS | _PARTS, f"a step is a {self.kind}")
        _, needed = (_TRANSFORMERS | _PARTS)[self.kind]
        require(needed <= self.fitted.keys() and all(map(_is_fitted_name, self.fitted)), "a step is not whole")
        require(bool(self.arguments.get("add_indicator")) == (self.indicator is not None), "a step is not whole")
        for name in _BY_COLUMN & self.fitted.keys():
            values = self.fitted[name]
            has_columns = isinstance(values, np.ndarray) and values.shape[-1:] == (self.fitted.get("n_features_in_"),)
            may_be_none = self.kind in ("StandardScaler", "RobustScaler")
            require(has_columns or (values is None and may_be_none), f"a step's {name} has the wrong shape")

    def restored(self) -> Any:
        """The fitted transformer."""
        step = _class_named(self.kind)(**self.arguments)
        step._validate_params()
        vars(step).update(self.fitted | {name: np.dtype(self.fitted[name]) for name in _DTYPES & self.fitted.keys()})
        if self.kind == "SimpleImputer":
            step.indicator_ = None if self.indicator is None else self.indicator.restored()
        return step


@dataclass(frozen=True, eq=False)
class StoredPipeline:
    """A pipeline's steps in order. Its `memory` names a folder on the machine that fitted it, and is not kept."""

    names: Annotated[list[str], Shape("n_steps")]
    steps: "Annotated[list[_Step], Shape('n_steps')]"
    verbose: bool

    @classmethod
    def of(cls, pipeline: Any) -> Self:
        """From a fitted pipeline. A step that cannot be stored is refused by name."""
        steps = [_stored_step(name, step) for name, step in pipeline.steps]
        return cls([name for name, _ in pipeline.steps], steps, bool(pipeline.verbose))

    def restored(self) -> Any:
        """The fitted pipeline."""
        from sklearn.pipeline import Pipeline

        steps = [
            step.restored() if isinstance(step, StoredPipeline | StoredTransformer) else step for step in self.steps
        ]
        for step in steps:
            if isinstance(step, Estimator):
                step._require_fitted()
        pipeline = Pipeline(list(zip(self.names, steps, strict=True)), verbose=self.verbose)
        pipeline._validate_steps()
        return pipeline


_Step: TypeAlias = StoredPipeline | StoredTransformer | Estimator | Literal["passthrough"] | None


def is_pipeline(model: object) -> bool:
    """Whether a model is scikit-learn's own `Pipeline`, and not a subclass."""
    return (type(model).__module__, type(model).__name__) == ("sklearn.pipeline", "Pipeline")


def _stored_step(name: str, step: Any) -> Any:
    kind: type = type(step)
    if step is None or isinstance(step, str):
        return step
    if is_pipeline(step):
        return StoredPipeline.of(step)
    if isinstance(step, Estimator) and is_stored(kind):
        step._require_fitted()
        return step
    if kind.__name__ in _TRANSFORMERS and kind is _class_named(kind.__name__):
        return StoredTransformer.of(step)
    raise ValueError(
        f"The step {name!r} is a {kind.__name__}, which a model file cannot hold. A pipeline may have nearfit's "
        f"estimators and scikit-learn's {', '.join(_TRANSFORMERS)}."
    )
