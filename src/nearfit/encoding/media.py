"""What the text and image encoders share."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin

from nearfit.encoding.pretrained import Network, network, resolved
from nearfit.estimators.base import Estimator


class MediaEncoder(TransformerMixin, Estimator):
    """Encoding has two steps. `extract` is slow and learns nothing, so it runs once however many folds follow."""

    kind: ClassVar[str]
    built_in: ClassVar[str]
    encoder_: str
    revision_: str

    def __init__(self, encoder: str | None = None) -> None:
        self.encoder = encoder

    def _network(self) -> Network:
        if "encoder_" not in vars(self):
            name = resolved(str(self.encoder), self.kind)
            loaded = network(name, self.kind)
            self.encoder_, self.revision_ = name, loaded.revision
            return loaded
        return network(self.encoder_, self.kind, self.revision_)

    @property
    def description(self) -> str:
        return self.built_in if self.encoder is None else f"{self.encoder_} at revision {self.revision_[:12]}"

    def extract(self, X: Any) -> Any:
        raise NotImplementedError

    def learn(self, extracted: Any) -> Self:
        self.n_samples_fit_ = extracted.shape[0]
        return self

    def finish(self, extracted: Any) -> Any:
        return extracted

    def fit(self, X: Any, y: Any = None) -> Self:
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        self._forget()
        extracted = self.extract(X)
        return self.learn(extracted).finish(extracted)

    def transform(self, X: Any) -> Any:
        self._require_fitted()
        return self.finish(self.extract(X))


def items_of(X: Any) -> list[Any]:
    """The items of a list, a series, or a table of one column."""
    if isinstance(X, str) or not np.iterable(X):
        raise ValueError("Expected a list or a column, but got a single item. Put it in a list.")
    if len(getattr(X, "shape", ())) == 2:
        cells = np.asarray(X)
        if cells.shape[1] != 1:
            raise ValueError(f"Expected one column, but got {cells.shape[1]}.")
        return list(cells[:, 0])
    return list(X)
