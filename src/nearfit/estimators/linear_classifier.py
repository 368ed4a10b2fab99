"""What the ridge classifiers share: each class is a target of +1 for its rows and -1 for the others."""

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from nearfit.estimators.base import predicting
from nearfit.estimators.linear_base import LinearModel, require_numbers
from nearfit.estimators.scoring import Classifier
from nearfit.estimators.targets import encode_labels, label_targets, row_weights
from nearfit.linear.design import Design
from nearfit.runtime.arrays import Array, Floats, Ints, UserData
from nearfit.tuning.ridge import class_columns, class_scores


class LinearClassifier(Classifier, LinearModel):
    """A linear model that predicts the class with the greatest score."""

    class_weight: dict[UserData, float] | str | None

    classes_: Array

    def _read_labels(
        self, X: UserData, y: UserData, sample_weight: UserData, *, may_iterate: bool = False
    ) -> tuple[Design, Array, Ints]:
        """Set `classes_`. Returns the checked design, the labels and their codes."""
        rows = self._training_matrix(X, may_iterate=may_iterate)
        n_rows = rows.shape[0]
        labels = label_targets(self, y, n_rows, many_outputs=False)
        weights = row_weights(sample_weight, n_rows)
        self.classes_, codes = encode_labels(labels)
        if len(self.classes_) < 2:
            raise ValueError("A classifier needs at least 2 classes, but y has only one class.")
        if self.class_weight is not None:
            weights = self._with_class_weights(weights, labels, codes)
        return self._design(rows, class_columns(codes, len(self.classes_)), weights), labels, codes

    def _with_class_weights(self, weights: Floats | None, labels: Array, codes: Ints) -> Floats | None:
        by_class = compute_class_weight(self.class_weight, classes=self.classes_, y=labels, sample_weight=weights)
        # Balancing a class that has no weight divides by zero.
        by_row = np.nan_to_num(by_class, posinf=0)[codes]
        return row_weights(by_row if weights is None else by_row * weights, len(codes))

    @predicting
    def decision_function(self, X: UserData) -> Floats:
        """Each class's score: X @ coef_.T + intercept_.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask collection} of shape (n_queries, n_features)
            Finite numbers, in the columns that `fit` was given.

        Returns
        -------
        ndarray of shape (n_queries, n_classes) or (n_queries,)
            The scores. Two classes have only the second's, which is positive where that class is predicted.
        """
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1:] == (1,) else scores

    @predicting
    def predict(self, X: UserData) -> Array:
        """The class with the greatest score.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask collection} of shape (n_queries, n_features)
            Finite numbers, in the columns that `fit` was given.

        Returns
        -------
        ndarray of shape (n_queries,)
            Labels from `classes_`. A tie goes to the first.
        """
        return self._labels_of(self._scores(X))

    def _labels_of(self, scores: Floats) -> Array:
        labels: Array = self.classes_[class_scores(scores.reshape(len(scores), -1)).argmax(axis=1)]
        return labels

    @property
    def _n_targets(self) -> int:
        return 1 if len(self.classes_) == 2 else len(self.classes_)

    def _check_state(self) -> None:
        super()._check_state()
        if not (isinstance(self.classes_, np.ndarray) and self.classes_.ndim == 1 and len(self.classes_) >= 2):
            raise ValueError("its classes_ does not list two or more classes")
        require_numbers("coef_", np.atleast_2d(self.coef_), (self._n_targets, self.n_features_in_))
