"""`partial_fit` for the neighbour classifier and regressors."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from nearfit.estimators.base import stored_state
from nearfit.estimators.growing import Growing
from nearfit.estimators.targets import encode_labels, label_targets, row_weights
from nearfit.estimators.voting import VotingEstimator
from nearfit.estimators.voting_models import VotingClassifier, VotingRegressor
from nearfit.runtime.arrays import Array, Ints, RowChoice, UserData
from nearfit.runtime.text import abridged
from nearfit.voting.joined import JoinedCounter, JoinedFinder

_MOST_LISTED = 5


class GrowingVote(Growing, VotingEstimator):
    """Keeps the targets and the vote in step with the parts."""

    def _merge_targets(self, parts: Sequence[Self]) -> None:
        self._y = np.concatenate([part._y for part in parts])
        if any(part._sample_weight is not None for part in parts):
            weights = [np.ones(len(part._y)) if part._sample_weight is None else part._sample_weight for part in parts]
            self._sample_weight = np.concatenate(weights)

    def _join(self, parts: Sequence[Self]) -> None:
        super()._join(parts)
        self._finder = finder = JoinedFinder([part._finder for part in parts])
        by_output = zip(*(part._counters for part in parts), strict=True)
        self._counters = [JoinedCounter(counters, finder.starts) for counters in by_output]

    def _store_more_targets(self, y: UserData, n_rows: int, kept: RowChoice) -> None:
        """Store a part's targets in place of the earlier ones, which they must be like."""
        earlier = self._y
        self._store_targets(y, n_rows, kept)
        if self._y.shape[1:] != earlier.shape[1:]:
            raise ValueError(
                f"Each row's target has shape {self._y.shape[1:]}, but the earlier ones have {earlier.shape[1:]}."
            )

    def _grow_with_targets(self, X: UserData, y: UserData, sample_weight: UserData) -> Self:
        def read_targets(part: Self, n_rows: int) -> Ints | None:
            part._check_alignment(X, y=y, sample_weight=sample_weight)
            kept = part._store_weights(row_weights(sample_weight, n_rows))
            part._store_more_targets(y, n_rows, slice(None) if kept is None else kept)
            return kept

        return self._grow(X, lambda model, rows: model.fit(rows, y, sample_weight), read_targets)


class GrowingRegressor(GrowingVote, VotingRegressor):
    """A regressor that takes more rows."""

    def partial_fit(self, X: UserData, y: UserData, sample_weight: UserData = None) -> Self:
        """Add rows. The answers are then those of one `fit` on all the rows so far, in order.

        Parameters
        ----------
        X : array-like of n_samples rows
            In the same form as the earlier rows. They are copied.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Counts, as in `fit`. None counts each row once.

        Returns
        -------
        self
            The fitted estimator. After an error it is as it was.
        """
        return self._grow_with_targets(X, y, sample_weight)


def _codes_among(classes: Array, labels: Array, remedy: str) -> Ints:
    """Each label's place among the classes."""
    distinct, places = encode_labels(labels)
    code_of = {label: code for code, label in enumerate(classes.tolist())}
    unknown = [repr(label) for label in distinct.tolist() if label not in code_of]
    if unknown:
        raise ValueError(f"The labels {abridged(unknown, _MOST_LISTED)} are not among the classes. {remedy}")
    codes: Ints = np.array([code_of[label] for label in distinct.tolist()])[places]
    return codes


class GrowingClassifier(GrowingVote, VotingClassifier):
    """A classifier that takes more rows."""

    def _store_more_targets(self, y: UserData, n_rows: int, kept: RowChoice) -> None:
        outputs = label_targets(self, y, n_rows, many_outputs=True)[kept].reshape(-1, np.size(y) // n_rows).T
        if len(outputs) != len(self._classes):
            raise ValueError(f"y has {len(outputs)} outputs, but the earlier rows have {len(self._classes)}.")
        remedy = "To add a class, pass all of them to partial_fit as classes=."
        self._y = np.column_stack([_codes_among(*pair, remedy) for pair in zip(self._classes, outputs, strict=True)])

    def _with_classes(self, classes: UserData) -> Self:
        """A copy of the fitted model that has these classes, which include its own."""
        wanted = [encode_labels(np.asarray(own))[0] for own in (classes if self.outputs_2d_ else [classes])]
        if len(wanted) != len(self._classes):
            raise ValueError(f"classes must have a list for each of the {len(self._classes)} outputs.")
        if all(map(np.array_equal, wanted, self._classes)):
            return self._copy(self.__dict__)
        widened = self._copy(stored_state(self._as_one()))
        new_codes = [_codes_among(*pair, "List every class.") for pair in zip(wanted, self._classes, strict=True)]
        widened._y = np.column_stack([codes[old] for codes, old in zip(new_codes, widened._y.T, strict=True)])
        widened.classes_ = wanted if self.outputs_2d_ else wanted[0]
        widened._prepare()
        return widened

    def partial_fit(self, X: UserData, y: UserData, classes: UserData = None, sample_weight: UserData = None) -> Self:
        """Add rows. The answers are then those of one `fit` on all the rows so far, in order.

        Parameters
        ----------
        X : array-like of n_samples rows
            In the same form as the earlier rows. They are copied.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Their labels. After the first call, one that is not in `classes_` or `classes` is an error.
        classes : array-like of shape (n_classes,), or a list of them with one for each output, default=None
            Every class, also those that have no row yet. A later call may add to them.
        sample_weight : array-like of shape (n_samples,), default=None
            Counts, as in `fit`. None counts each row once.

        Returns
        -------
        self
            The fitted estimator. After an error it is as it was.
        """
        if classes is None:
            return self._grow_with_targets(X, y, sample_weight)
        if self.__sklearn_is_fitted__():
            grown = self._with_classes(classes)._grow_with_targets(X, y, sample_weight)
        else:
            grown = self._copy(self.__dict__)._grow_with_targets(X, y, sample_weight)._with_classes(classes)
        self.__dict__ = grown.__dict__
        return self
