"""`AutoClassifier`."""

import warnings
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import StrOptions

from nearfit.auto.model import AutoModel, require_level
from nearfit.auto.predictor import Predictor
from nearfit.auto.target import Classes, Target
from nearfit.estimators.scoring import Classifier
from nearfit.estimators.targets import encode_labels, label_targets
from nearfit.runtime.arrays import Array, Bools, Floats, Ints, UserData
from nearfit.runtime.stored import require
from nearfit.runtime.text import abridged
from nearfit.tables.labels import UNKNOWN_CLASS, match_classes, one_spelling
from nearfit.tables.table import Text

# A linear model holds one number for each row and class.
_MOST_REGRESSANDS = 1 << 31


def _warn_of_twins(classes: Array) -> None:
    """Point out labels that differ only in case or spacing."""
    names = [label for label in classes.tolist() if isinstance(label, str) and label.strip()]
    usual_spellings = one_spelling(Text.from_cells(names)).to_list()
    for name, usual in zip(names, usual_spellings, strict=True):
        if name != usual and usual in names:
            message = f"The labels {name!r} and {usual!r} are kept as two classes. If they are one, spell them alike."
            warnings.warn(message, stacklevel=5)
            return


def _code_of(label: object, classes: Array) -> int:
    code = int(match_classes(np.array([label], object), classes)[0])
    if code == UNKNOWN_CLASS:
        raise ValueError(f"There is no class {label!r}. The classes are {abridged(list(map(repr, classes.tolist())))}.")
    return code


class AutoClassifier(Classifier, AutoModel):
    """A calibrated blend of models that classifies raw tables, vectors, text and images.

    It encodes each column, tunes itself, and estimates its own error on new rows.

    Parameters
    ----------
    model : {"auto", "knn", "linear"}, default="auto"
        "auto" blends neighbours, ridge, kernel ridge and trees. "knn" and "linear" fit just the one, on standardised
        columns.
    members : list of {"knn", "local", "linear", "kernel", "trees"}, default=None
        The members that the blend may use, for speed or simplicity. None allows all. Those that earn no weight on
        held-out rows are dropped either way.
    positive : label, default=None
        The class of interest, of two: the one that average precision, thresholds and reasons are for. None takes the
        rarer.
    class_weight : "balanced" or dict of label to float, default=None
        Multiplies the weights of each class's rows. The probabilities and the estimate are then for rows in those
        proportions. To flag more rows of a rare class, a lower threshold is simpler.
    cv : int, "loo", splitter or list of index pairs, default=None
        How rows are held out. None chooses settings by leave-one-out, or by 5 folds if there are groups. A splitter
        or index pairs give the folds of the estimate, and those that are left within each choose the settings.
    time : str or None, default="auto"
        The column of dates or numbers that orders the rows. Each held-out row is then predicted from earlier ones only.
        "auto" takes dates, or numbers named as time, that run in the rows' order. None says that there are none.
    rule : {"best", "one_se"}, default="best"
        Whether k and alpha are the best on held-out rows, or the simplest within one standard error of the best.
    metric : str, default=None
        A distance for rows that are vectors, strings, series or graphs, such as "cosine", "levenshtein", "dtw" or
        "wl". The rows are then used as they are.
    metric_params : dict, default=None
        The metric's parameters, such as ``{"window": [0, 0.1]}`` to choose among windows for "dtw".
        Its window is otherwise 0.1 in the blend, and unlimited for the vote alone.
    n_neighbors : int or list of int, default=None
        Candidates for k, in place of twelve from 1 to 100.
    weights : str or list of str, default=None
        Candidates for the vote's kernel, such as "uniform", "distance" or "tricube".
    bandwidth : float, default=None
        The kernel's width. None adapts it to each query.
    encoder : str, default=None
        For columns of text or image paths: "pretrained", a hub name or a local folder. None needs no download.
    random_state : int, RandomState or None, default=0
        The seed of the folds and samples.
    n_jobs : int, default=None
        The number of threads. None uses the cores that the process is allowed. It never changes the model.

    Attributes
    ----------
    estimate_ : Estimate
        The losses of the members, the blend and the baseline on rows that took no part in any choice. Its `mean`,
        `se` and `baseline` give the headline loss, which is the error rate.
    classes_ : ndarray of shape (n_classes,)
        The labels, in sorted order.
    positive_ : label or None
        The class of interest, of two.
    findings_ : list of str
        What was noticed about the data: an order in time, copies, a repeated identifier, a column that gives the target
        away. `fit` also raises each as a `FindingWarning`.
    treatments_ : dict of str to str
        What became of each column.
    importances_ : dict of str to float
        The rise in held-out log loss or squared error when each column is shuffled, largest first. Of more than 60
        columns, it has the 60 that each say most about the target. Empty for vectors, strings, series and graphs.
    time_ : str or None
        The column that ordered the rows; of a year and a month, the year.
    column_weights_ : dict of str to float
        Each column's share of the distance between rows.
    blend_ : dict of str to float
        Each member's share of the blend.
    choices_ : dict of str to str
        The members' settings, in words. `selections_` has the tuning curves behind them.
    n_neighbors_ : int or None
        The vote's k.
    alpha_ : float or None
        The linear member's penalty. `coefficients_` has its terms, per unit of each column.
    held_out_ : HeldOut
        The predictions behind the estimate.
    n_features_in_ : int
        The number of columns seen by `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they had any. Later rows are matched to them by name, in any order.
    n_samples_fit_ : int
        The number of training rows.

    Examples
    --------
    >>> from nearfit import AutoClassifier
    >>> X = {"weight": [2.1, 2.9, 7.4, 8.2] * 10, "colour": ["red", "green"] * 20}
    >>> y = ["light", "light", "heavy", "heavy"] * 10
    >>> model = AutoClassifier().fit(X, y)
    >>> model.predict({"weight": 7.9, "colour": "red"}).tolist()
    ['heavy']
    >>> model.estimate_.mean < model.estimate_.baseline
    True
    """

    _parameter_constraints: ClassVar = {
        **AutoModel._parameter_constraints,
        "class_weight": [StrOptions({"balanced"}), dict, None],
    }

    def __init__(
        self,
        *,
        model: str = "auto",
        members: UserData = None,
        positive: Any = None,
        class_weight: str | dict[Any, float] | None = None,
        cv: UserData = None,
        time: str | None = "auto",
        rule: str = "best",
        metric: str | None = None,
        metric_params: dict[str, Any] | None = None,
        n_neighbors: UserData = None,
        weights: UserData = None,
        bandwidth: float | None = None,
        encoder: str | None = None,
        random_state: UserData = 0,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            model=model,
            members=members,
            cv=cv,
            time=time,
            rule=rule,
            metric=metric,
            metric_params=metric_params,
            n_neighbors=n_neighbors,
            weights=weights,
            bandwidth=bandwidth,
            encoder=encoder,
            random_state=random_state,
            n_jobs=n_jobs,
        )
        self.positive = positive
        self.class_weight = class_weight

    @property
    def positive_(self) -> Any:
        """The class of interest, or None if there are more than two."""
        subject = self._blend.target.subject
        return None if subject is None else self.classes_.tolist()[subject]

    @property
    def classes_(self) -> Array:
        """The labels, in sorted order."""
        self._require_fitted()
        target = self._blend.target
        assert isinstance(target, Classes)
        return target.classes

    def _learn_target(self, y: UserData, n_rows: int) -> tuple[Classes, Ints]:
        classes, codes = encode_labels(label_targets(self, y, n_rows, many_outputs=False))
        if len(classes) < 2:
            raise ValueError(f"Every row has the one class {classes.tolist()[0]!r}, so there is nothing to learn.")
        if self.model != "knn" and n_rows * len(classes) > _MOST_REGRESSANDS:
            raise ValueError(
                f"{len(classes):,} classes on {n_rows:,} rows are too many for a linear model. Use model 'knn'."
            )
        _warn_of_twins(classes)
        if self.positive is None:
            return Classes.of(classes, codes), codes
        if len(classes) > 2:
            raise ValueError(f"A positive class is one of two, but there are {len(classes):,} classes.")
        return Classes.of(classes, codes, _code_of(self.positive, classes)), codes

    def _row_weights(self, sample_weight: UserData, target: Target) -> Floats | None:
        weights = super()._row_weights(sample_weight, target)
        if self.class_weight is None:
            return weights
        weights = np.ones(len(self._y)) if weights is None else weights
        of_classes = np.ones(target.n_classes)
        if isinstance(self.class_weight, dict):
            for label, weight in self.class_weight.items():
                of_classes[_code_of(label, target.labels(np.arange(target.n_classes)))] = weight
        else:
            totals = np.bincount(self._y, weights)
            np.divide(1, totals, out=of_classes, where=totals > 0)
        return super()._row_weights(weights * of_classes[self._y], target)

    def _known_targets(self, y: UserData, n_rows: int) -> Ints:
        return match_classes(label_targets(self, y, n_rows, many_outputs=False), self.classes_)

    def _check_state(self) -> None:
        require(isinstance(self._blend.target, Classes), "it has no classes")
        super()._check_state()

    def predict_proba(self, X: UserData) -> Floats:
        """Give the probability of each class.

        Parameters
        ----------
        X : rows in any form that `fit` takes, or a dict of one row

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            In the order of `classes_`.
        """
        return self._outputs(self._read(X))

    def predict(self, X: UserData) -> Array:
        """Give the likeliest class.

        Parameters
        ----------
        X : rows in any form that `fit` takes, or a dict of one row

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        codes = self._outputs(self._read(X)).argmax(axis=1)
        labels: Array = self.classes_[codes]
        return labels

    def predict_set(self, X: UserData, level: float = 0.9) -> Bools:
        """Give the classes that cannot be ruled out, so that the truth is among them for about `level` of new rows.

        A class is in the set if it is at least as likely as the truth was in that share of the held-out rows. If the
        model is right more often than `level`, its least certain rows get an empty set.

        Parameters
        ----------
        X : rows in any form that `fit` takes, or a dict of one row
        level : float, default=0.9
            Between 0 and 1.

        Returns
        -------
        ndarray of shape (n_rows, n_classes), of bool
            In the order of `classes_`.
        """
        require_level(level)
        return self._answer(self._read(X), partial(Predictor.sets, level=level))
