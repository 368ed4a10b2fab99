"""What the text and image encoders share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from os import PathLike, fspath
from typing import ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from nearfit.encoding.cache import FeatureCache
from nearfit.encoding.checkpoint import Checkpoint, find_checkpoint
from nearfit.encoding.recipes import ImageRecipe, TextRecipe
from nearfit.estimators.base import Estimator, fitting
from nearfit.runtime.arrays import Array, Matrix, UserData


class MediaEncoder(TransformerMixin, Estimator, ABC):
    """Encodes a column in three steps, so that the slow one runs once however many folds follow.

    `extract` is slow and learns nothing from the rows, `learn` fits on some of its rows, and `finish` gives the
    features. The first `extract` fixes the network, its revision and the recipe.
    """

    kind: ClassVar[str]
    built_in: ClassVar[str]
    _parameter_constraints: ClassVar[dict[str, list[object]]] = {"encoder": [str, PathLike, None]}

    encoder_: str | None
    revision_: str | None
    recipe_: TextRecipe | ImageRecipe | None

    def __init__(self, encoder: str | PathLike[str] | None = None) -> None:
        self.encoder = encoder

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        tags.transformer_tags.preserves_dtype = []
        return tags

    @property
    def description(self) -> str:
        """The features in a few words: the built-in method, or the network and its revision."""
        if self.revision_ is None:
            return self.built_in
        return f"{self.encoder_} at revision {self.revision_[:12]}"

    def fit(self, X: UserData, y: object = None) -> Self:
        """Fix the network and its recipe, or learn the built-in features' vocabulary.

        Parameters
        ----------
        X : array-like of shape (n_samples,) or (n_samples, 1)
            The texts, or the paths of the images.
        y : None, default=None
            Ignored.

        Returns
        -------
        self : object
            The fitted encoder.
        """
        self._fit(X)
        return self

    def fit_transform(self, X: UserData, y: object = None) -> Matrix:
        """Fit on X and return its features, reading each item once.

        Parameters
        ----------
        X : array-like of shape (n_samples,) or (n_samples, 1)
            The texts, or the paths of the images.
        y : None, default=None
            Ignored.

        Returns
        -------
        features : {ndarray, sparse array} of shape (n_samples, n_features_out)
            Sparse only for the built-in text features. A data frame if `set_output` asks for one.
        """
        return self._for_output(self.finish(self._fit(X)))

    def transform(self, X: UserData) -> Matrix:
        """Return the features of X.

        Parameters
        ----------
        X : array-like of shape (n_samples,) or (n_samples, 1)
            The texts, or the paths of the images.

        Returns
        -------
        features : {ndarray, sparse array} of shape (n_samples, n_features_out)
            Sparse only for the built-in text features. A data frame if `set_output` asks for one.
        """
        self._require_fitted()
        return self._for_output(self.finish(self.extract(X)))

    def get_feature_names_out(self, input_features: UserData = None) -> Array:
        """Name the features by the class and their position, as in ``textencoder0``.

        Parameters
        ----------
        input_features : array-like of str or None, default=None
            Ignored.

        Returns
        -------
        names : ndarray of str objects, of shape (n_features_out,)
            A name for each column that `transform` returns.
        """
        self._require_fitted()
        stem = type(self).__name__.lower()
        return np.array([f"{stem}{position}" for position in range(self._count_features())], object)

    @abstractmethod
    def extract(self, X: UserData) -> Matrix:
        """The slow step of encoding, which needs no fit: a row of raw features for each item."""

    def learn(self, extracted: Matrix) -> Self:
        """Fit on some rows of what `extract` returned."""
        self.n_samples_fit_ = extracted.shape[0]
        return self

    def finish(self, extracted: Matrix) -> Matrix:
        """The features, (n_rows, n_features_out), of some rows of what `extract` returned."""
        return extracted

    @abstractmethod
    def _choose_recipe(self, checkpoint: Checkpoint | None) -> TextRecipe | ImageRecipe | None:
        """The recipe for a new fit with this network, or with the built-in features if there is none."""

    @abstractmethod
    def _count_features(self) -> int:
        """The number of columns that `finish` returns."""

    def _for_output(self, features: Matrix) -> Matrix:
        """The features in a form that `set_output` can wrap."""
        return features

    @fitting
    def _fit(self, X: UserData) -> Matrix:
        extracted = self.extract(X)
        self.learn(extracted)
        return extracted

    def _checkpoint(self) -> Checkpoint | None:
        """The network's files, or None for the built-in features. The first call fixes them and the recipe."""
        if "recipe_" in vars(self):
            return None if self.encoder_ is None else find_checkpoint(self.encoder_, self.kind, self.revision_)
        checkpoint = None if self.encoder is None else find_checkpoint(fspath(self.encoder), self.kind)
        self.recipe_ = self._choose_recipe(checkpoint)
        self.encoder_ = None if checkpoint is None else checkpoint.name
        self.revision_ = None if checkpoint is None else checkpoint.revision
        return checkpoint

    def _open_cache(self) -> FeatureCache:
        return FeatureCache(repr((self.encoder_ or self.built_in, self.revision_, self.recipe_)))

    def _check_state(self) -> None:
        super()._check_state()
        if (self.encoder_ is None) != (self.revision_ is None):
            raise ValueError("an encoder must have both a network and a revision, or neither")


def column_items(X: UserData) -> list[object]:
    """The items of a list, a series, or a table of one column. There must be at least one."""
    if isinstance(X, (str, bytes)) or not np.iterable(X):
        raise ValueError("Expected a list or a column, but got a single item. Put it in a list.")
    if isinstance(X, Mapping):
        raise ValueError("Expected a list or a column, but got a dict. Pass one of its values.")
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) == 2:
        if shape[1] != 1:
            raise ValueError(f"Expected one column, but got {shape[1]}.")
        items = list(np.asarray(X)[:, 0])
    elif hasattr(X, "to_pylist"):
        items = X.to_pylist()  # Iterating over an Arrow array gives its own scalars.
    else:
        items = list(X)
    if not items:
        raise ValueError("Found 0 rows to encode, while a minimum of 1 is required.")
    return items
