"""`TableEncoder`: a table of mixed columns to one matrix of numbers."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin

from nearfit.encoding.columns import Encoding, TableColumns
from nearfit.encoding.roles import roles_of
from nearfit.encoding.styles import WEIGHTED
from nearfit.encoding.targets import commonest_classes, shuffled_parts, standardised
from nearfit.estimators.base import Estimator, fitting
from nearfit.estimators.targets import encode_labels
from nearfit.runtime.arrays import Array, Floats, UserData
from nearfit.tables.columns import Column
from nearfit.tables.labels import REGRESSION, infer_task
from nearfit.tables.memory import has_names, learn_table, read_known


def _mean_targets(y: UserData, n_rows: int) -> Floats:
    """What categories take the means of, of shape (n_rows, n_means)."""
    values = np.asarray(y)
    if len(values) != n_rows:
        raise ValueError(f"Found input variables with inconsistent numbers of samples: [{n_rows}, {len(values)}]")
    if values.ndim > 1 or infer_task(values) == REGRESSION:
        return standardised(values.astype(np.float64).reshape(n_rows, -1))
    codes = encode_labels(values)[1]
    return standardised((codes[:, None] == commonest_classes(codes)).astype(np.float64))


class TableEncoder(TransformerMixin, Estimator):
    """Turn numbers, dates, categories and gaps into features for distances, as the auto models do.

    Numbers are standardised, and skewed ones are ranked too. Gaps take the median and a flag. A date becomes days,
    month, weekday and hour. A category gets an indicator for each of its 12 most common levels and, if `fit` is given
    y, its levels' mean targets. Identifiers, free text and constant columns are dropped.

    Attributes
    ----------
    treatments_ : dict of str to str
        What became of each column.
    n_features_in_ : int
        The number of columns seen by `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they had any. Later tables are matched to them by name, in any order.
    n_samples_fit_ : int
        The number of rows seen by `fit`.

    Examples
    --------
    >>> from nearfit import TableEncoder
    >>> encoder = TableEncoder().fit({"size": [1.0, 2.0, 3.0], "colour": ["red", "red", "blue"]})
    >>> encoder.get_feature_names_out().tolist()
    ['size', 'colour = blue']
    >>> encoder.transform({"size": 2.0, "colour": "Blue"})
    array([[0., 1.]], dtype=float32)
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {}

    treatments_: dict[str, str]
    _columns: list[Column]
    _encoding: Encoding

    def fit(self, X: UserData, y: UserData = None) -> Self:
        """Learn each column's treatment.

        Parameters
        ----------
        X : data frame, dict of columns, list of dicts, or array-like of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,), default=None
            Classes or numbers, for the mean targets of categories.

        Returns
        -------
        self : TableEncoder
        """
        self.fit_transform(X, y)
        return self

    @fitting
    def fit_transform(self, X: UserData, y: UserData = None) -> Floats:
        """Learn each column's treatment, and encode the same rows.

        Where a category has fewer than 30 rows to a level, each row gets the mean targets of other rows, so that its
        own target does not leak into its features. There the result differs from that of `transform`.

        Parameters
        ----------
        X : data frame, dict of columns, list of dicts, or array-like of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,), default=None
            Classes or numbers, for the mean targets of categories.

        Returns
        -------
        ndarray of shape (n_rows, n_features_out), float32
        """
        table, self._columns = learn_table(X)
        roles = roles_of(table)
        targets = None if y is None else _mean_targets(y, table.n_rows)
        columns = TableColumns.learn(table, roles, targets)
        self._encoding = Encoding.in_style(columns, WEIGHTED)
        self.treatments_ = columns.describe(roles)
        self.n_features_in_ = len(roles)
        if has_names(X):
            self.feature_names_in_ = np.array(list(roles), object)
        self.n_samples_fit_ = table.n_rows
        if targets is None:
            return self._encoding.matrix(columns.read(table))
        parts = shuffled_parts(table.n_rows)
        return self._encoding.matrix(columns.read_training(table, targets, parts, independent=True))

    def transform(self, X: UserData) -> Floats:
        """Encode rows.

        Parameters
        ----------
        X : data frame, dict of columns or of one row, list of dicts, or array-like of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows, n_features_out), float32
        """
        self._require_fitted()
        by_name = hasattr(self, "feature_names_in_") and has_names(X)
        table = read_known(X, self._columns, by_name, owner=type(self).__name__)
        return self._encoding.matrix(self._encoding.columns.read(table))

    def get_feature_names_out(self, input_features: UserData = None) -> Array:
        """The names of the features.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Not used; the names come from the table seen by `fit`.

        Returns
        -------
        ndarray of shape (n_features_out,), of str
        """
        self._require_fitted()
        return np.array(self._encoding.labels, object)

    def _check_state(self) -> None:
        super()._check_state()
        self._encoding.columns.require_among(self._columns)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.input_tags.categorical = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
