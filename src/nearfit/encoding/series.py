"""Series to features."""

from numbers import Integral
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval

from nearfit.encoding.convolutions import Convolutions, Packed
from nearfit.estimators.base import Estimator, fitting
from nearfit.estimators.rows import objects_in
from nearfit.runtime.arrays import Floats, UserData
from nearfit.runtime.stored import Shape, require
from nearfit.runtime.threads import using_threads
from nearfit.search.metrics import Metric

# In standard deviations. Beyond this a value passes every threshold anyway, and float32 sums stay finite.
_FARTHEST = 1e30
_MOST_FEATURES = 1_000_000


def _checked(X: UserData) -> list[Floats]:
    """Each series as (length, n_channels) floats."""
    series: list[Floats] = objects_in(X, Metric.parse("dtw")).tolist()
    widths = {own.shape[1] for own in series}
    if len(widths) > 1:
        raise ValueError(
            f"The series have {min(widths)} to {max(widths)} channels. Each must have shape (length, n_channels)."
        )
    return series


class SeriesEncoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Turn series into features for a linear model, by the dilated convolutions of MiniRocket.

    Each feature is the share of one small filter's outputs that pass a threshold. The filters span from nine points to
    the whole series, and half of them see its steps in place of its values. The series may have several channels and
    any lengths. Standardise the features before ridge.

    Parameters
    ----------
    n_features : int, default=10_000
        The number of features. The time grows in step with it, and with the length of the series.
    random_state : int, RandomState or None, default=0
        Chooses the training series that set the thresholds, and the channels that each filter adds up.
    n_jobs : int, default=None
        The number of threads. None and -1 use every core that the process is allowed.

    Attributes
    ----------
    n_channels_ : int
        The number of channels that every series must have.
    n_samples_fit_ : int
        The number of series seen in fitting.

    References
    ----------
    Dempster, Schmidt and Webb (2021). MiniRocket: a very fast (almost) deterministic transform for time series
    classification. KDD.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from nearfit import RidgeClassifierCV, SeriesEncoder
    >>> waves = [np.sin(np.arange(length) / period) for length in (40, 50, 60) for period in (1, 4)]
    >>> model = make_pipeline(SeriesEncoder(), StandardScaler(), RidgeClassifierCV())
    >>> model.fit(waves, ["fast", "slow"] * 3).predict([np.cos(np.arange(45) / 4)]).tolist()
    ['slow']
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_features": [Interval(Integral, 1, _MOST_FEATURES, closed="both")],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
    }

    _centres: Annotated[Floats, Shape("n_channels")]
    _spreads: Annotated[Floats, Shape("n_channels")]
    _convolutions: Convolutions

    def __init__(self, n_features: int = 10_000, *, random_state: UserData = 0, n_jobs: int | None = None) -> None:
        self.n_features = n_features
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def n_channels_(self) -> int:
        """The number of channels that every series must have."""
        return len(self._centres)

    @property
    def _n_features_out(self) -> int:
        return len(self._convolutions.thresholds)

    def _packed(self, series: list[Floats]) -> Packed:
        """Every channel on one scale, so that a filter may add them up."""
        values = np.concatenate(series)
        with np.errstate(over="ignore"):
            values -= self._centres
            values /= self._spreads
        scaled = values.clip(-_FARTHEST, _FARTHEST, out=values).astype(np.float32, order="C")
        return Packed(scaled, np.cumsum([0, *map(len, series)], dtype=np.int64))

    @fitting
    def fit(self, X: UserData, y: UserData = None) -> Self:
        """Choose the dilations and the thresholds.

        Parameters
        ----------
        X : array-like of shape (n_samples, length) or (n_samples, length, n_channels), or a list of series
            In a list, each is of shape (length,) or (length, n_channels), and the lengths may differ.
        y : ignored, default=None
            Accepted so that the encoder fits in a pipeline.

        Returns
        -------
        self
            The fitted encoder.
        """
        series = _checked(X)
        values = np.concatenate(series)
        peaks = np.abs(values).max(axis=0)
        values /= np.where(peaks > 0, peaks, 1)  # Squares of the values themselves might overflow.
        spreads = peaks * values.std(axis=0)
        self._centres = peaks * values.mean(axis=0)
        self._spreads = np.where(spreads > 0, spreads, 1)
        rng = check_random_state(self.random_state)
        self._convolutions = Convolutions.learn(self._packed(series), self.n_features, rng)
        self.n_samples_fit_ = len(series)
        return self

    def transform(self, X: UserData) -> NDArray[np.float32]:
        """Return the features of some series.

        Parameters
        ----------
        X : array-like of shape (n_queries, length) or (n_queries, length, n_channels), or a list of series
            With the training series' channels, and any lengths.

        Returns
        -------
        ndarray of shape (n_queries, n_features)
            Shares from 0 to 1, in float32.
        """
        self._require_fitted()
        series = _checked(X)
        if series[0].shape[1] != self.n_channels_:
            raise ValueError(
                f"The series have {series[0].shape[1]} channels, but those in training had {self.n_channels_}. "
                "Each must have shape (length, n_channels)."
            )
        with using_threads(self.n_jobs):
            return self._convolutions.features(self._packed(series))

    def _check_state(self) -> None:
        super()._check_state()
        has_channels = self._convolutions.uses.shape[2] == self.n_channels_
        require(has_channels and (self._spreads > 0).all(), "its filters do not match its channels")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
