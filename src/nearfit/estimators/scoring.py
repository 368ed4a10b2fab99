"""scikit-learn's classifier and regressor, with a `score` that takes Dask collections too."""

from typing import Any

from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from nearfit.estimators.targets import gathered


class Classifier(ClassifierMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are predicted rightly."""
        return float(accuracy_score(gathered(y), gathered(self.predict(X)), sample_weight=gathered(sample_weight)))


class Regressor(RegressorMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R²."""
        return float(r2_score(gathered(y), gathered(self.predict(X)), sample_weight=gathered(sample_weight)))
