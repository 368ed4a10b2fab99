"""scikit-learn's classifier and regressor, with a `score` that takes Dask collections too."""

from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from nearfit.estimators.targets import gathered
from nearfit.runtime.arrays import UserData


class Classifier(ClassifierMixin):
    """Gives an `Estimator` that predicts labels its `score`."""

    def score(self, X: UserData, y: UserData, sample_weight: UserData = None) -> float:
        """The share of rows that are predicted rightly.

        Parameters
        ----------
        X : array-like of n_queries rows
            The rows, in any form that `predict` takes.
        y : array-like of shape (n_queries,) or (n_queries, n_outputs)
            Their true labels. With several outputs, a row is right only if all of them are.
        sample_weight : array-like of shape (n_queries,), default=None
            How much each row counts. None counts each once.

        Returns
        -------
        float
            The accuracy, from 0 to 1.
        """
        self._check_alignment(X, y=y, sample_weight=sample_weight)
        predictions = gathered(self.predict(X))
        return float(accuracy_score(gathered(y), predictions, sample_weight=gathered(sample_weight)))


class Regressor(RegressorMixin):
    """Gives an `Estimator` that predicts numbers its `score`."""

    def score(self, X: UserData, y: UserData, sample_weight: UserData = None) -> float:
        """The coefficient of determination, R².

        Parameters
        ----------
        X : array-like of n_queries rows
            The rows, in any form that `predict` takes.
        y : array-like of shape (n_queries,) or (n_queries, n_outputs)
            Their true targets.
        sample_weight : array-like of shape (n_queries,), default=None
            How much each row counts. None counts each once.

        Returns
        -------
        float
            1 less the squared error over that of predicting the mean of y, averaged over the outputs.
            1 is perfect, and a model worse than the mean scores below 0.
        """
        self._check_alignment(X, y=y, sample_weight=sample_weight)
        predictions = gathered(self.predict(X))
        return float(r2_score(gathered(y), predictions, sample_weight=gathered(sample_weight)))
