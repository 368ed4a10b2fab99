"""Ridge regression and classification that choose alpha on held-out rows."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils._param_validation import StrOptions

from nearfit.estimators.base import fitting, predicting
from nearfit.estimators.linear_base import LinearRegressor, require_numbers
from nearfit.estimators.linear_classifier import LinearClassifier
from nearfit.estimators.linear_scorers import Scorer, class_probabilities
from nearfit.estimators.linear_tuned import TUNING_CONSTRAINTS, TunedRidge
from nearfit.linear.design import Design
from nearfit.runtime.arrays import Floats, UserData
from nearfit.selection.folds import Fold
from nearfit.selection.losses import CLASS_LOSSES, NUMBER_LOSSES
from nearfit.tuning.ridge import fit_temperatures


class RidgeCV(TunedRidge, LinearRegressor):
    """Ridge regression that chooses its penalty on held-out rows.

    Minimises ‖Xw + b - y‖² + alpha ‖w‖² over the coefficients w and the intercept b. One factorisation gives the
    exact held-out predictions at every alpha. The rows or the columns must number at most 30,000.

    Parameters
    ----------
    alphas : float or array-like of shape (n_alphas,), default=None
        The penalties to try, none negative. None takes 50, from 100 times the largest squared singular value of X
        to a thousandth of the smallest, so that the grid suits any units.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is not penalised. Beside one, a column that varies only by rounding
        counts as constant, and gets a coefficient of 0.
    cv : "loo", None, int, splitter or iterable of (train, test) index pairs, default="loo"
        How rows are held out. "loo" and None leave out one row at a time, at little more than the cost of one fit.
        An integer is that many folds, shuffled with a fixed seed. One pair is a tuning set.
    loss : {"mse", "mae"}, default="mse"
        The held-out loss to minimise: the mean squared or absolute error.
    rule : {"best", "one_se"}, default="best"
        "best" takes the largest alpha at the lowest mean loss. "one_se" takes the largest within one standard
        error of that.
    scoring : str or callable, default=None
        A scorer that replaces `loss`: a name from `sklearn.metrics.get_scorer_names()`, such as "r2", the
        result of `make_scorer`, or a function `scorer(estimator, X, y)` for which greater is better. Under folds,
        its values on the folds are averaged. Under leave-one-out it is called once for each alpha, with all the
        held-out predictions as X and an estimator that passes them on. It gets the weights if it takes them.
    gcv_mode : str, default=None
        Accepted as in scikit-learn, and ignored: the fastest method that is accurate for the data is used.
    store_cv_results : bool, default=False
        Whether to keep each held-out row's results in `cv_results_`.
    alpha_per_target : bool, default=False
        Whether each of several targets gets its own alpha. `alpha_`, `best_score_`, `dof_` and `selection_` then
        have an entry for each, and there is no `coef_path_`.
    n_jobs : int, default=None
        The number of threads that pass over the rows. None and -1 use every core that the process is allowed.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients at `alpha_`, fitted on all the rows. They have two axes if there are several targets.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept, or 0.0 if none is fitted.
    alpha_ : float or ndarray of shape (n_targets,)
        The chosen penalty.
    best_score_ : float or ndarray of shape (n_targets,)
        The scorer's greatest held-out value or, without `scoring`, minus the lowest mean loss.
    dof_ : float or ndarray of shape (n_targets,)
        The degrees of freedom, Σ s² / (s² + alpha_) over the singular values s of X.
    selection_ : Selection or list of Selection
        The tuning curve: `candidates` (largest first), `mean`, `se`, `dof`, `fold_losses`, `best`, `one_se` and
        `plot()`. It holds losses, so a score appears as its loss or with its sign changed.
    coef_path_ : ndarray of shape (n_alphas, n_targets, n_features)
        The coefficients at each of `selection_.candidates`. Past a million numbers, only the first targets are kept.
    cv_results_ : ndarray of shape (n_rows, n_alphas) or (n_rows, n_targets, n_alphas)
        With `store_cv_results`, each held-out row's squared errors or, with `scoring`, its predictions. The alphas
        are in the order given.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names. Present only if X was a data frame whose column names are all strings.
    n_samples_fit_ : int
        The number of rows seen in `fit`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from nearfit import RidgeCV
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = RidgeCV([0.001, 0.01, 0.1, 1], scoring="r2").fit(X, y)
    >>> model.alpha_, round(model.best_score_, 3)
    (0.01, 0.494)
    >>> model.predict(X[:2]).round()
    array([204.,  70.])
    """

    _parameter_constraints: ClassVar = {**TUNING_CONSTRAINTS, "loss": [StrOptions(set(NUMBER_LOSSES))]}
    alpha_per_target: bool

    def __init__(
        self,
        alphas: ArrayLike | None = None,
        *,
        fit_intercept: bool = True,
        cv: UserData = "loo",
        loss: str = "mse",
        rule: str = "best",
        scoring: str | Scorer | None = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.loss = loss
        self.rule = rule
        self.scoring = scoring
        self.gcv_mode = gcv_mode
        self.store_cv_results = store_cv_results
        self.alpha_per_target = alpha_per_target
        self.n_jobs = n_jobs

    @fitting
    def fit(self, X: UserData, y: UserData, sample_weight: UserData = None, groups: UserData = None) -> Self:
        """Choose alpha on held-out rows, and then fit all the rows with it.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask collection} of shape (n_rows, n_features)
            Finite numbers. X is never changed, and a NumPy array or memory map is read in place.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The targets.
        sample_weight : float or array-like of shape (n_rows,), default=None
            The weight of each row's squared error, in fitting and in the held-out loss. None gives every row 1.
        groups : array-like of shape (n_rows,), default=None
            Rows that share a value are held out together, so `cv="loo"` leaves out one group at a time.
            A splitter is given them to use as it will.

        Returns
        -------
        self
            The fitted estimator.
        """
        design, targets = self._read(X, y, sample_weight)
        folds = self._folds(design, y, groups)
        one_target = design.n_targets == 1
        if self.alpha_per_target and not one_target:
            self._fit_each_target(design, folds, X)
            return self
        held_out = self._hold_out(design, folds)
        choice = self._choose(held_out, X, design.Y[:, 0] if one_target else design.Y)
        self._record(held_out, choice)
        if self.store_cv_results and targets.ndim == 1:
            self.cv_results_ = self.cv_results_[:, 0]
        self._adopt([choice.solution], design.n_rows, one_target=one_target)
        return self

    def _fit_each_target(self, design: Design, folds: list[Fold] | None, X: UserData) -> None:
        choices = [
            self._choose(self._hold_out(one_target, folds), X, one_target.Y[:, 0])
            for one_target in self._one_design_per_target(design)
        ]
        self.selection_ = [choice.selection for choice in choices]
        self.alpha_ = np.array([choice.alpha for choice in choices])
        self.best_score_ = np.array([choice.best_score for choice in choices])
        self.dof_ = np.array([choice.solution.dof for choice in choices], np.float64)
        if self.store_cv_results:
            self.cv_results_ = np.concatenate([choice.cv_results for choice in choices], axis=1)
        self._adopt([choice.solution for choice in choices], design.n_rows, one_target=False)


class RidgeClassifierCV(TunedRidge, LinearClassifier):
    """A linear classifier: ridge regression onto ±1 for each class, with its penalty chosen on held-out rows.

    The class with the greatest score is predicted. Probabilities are a softmax of the scores, whose temperature is
    fitted on held-out rows. The rows or the columns must number at most 30,000.

    Parameters
    ----------
    alphas : float or array-like of shape (n_alphas,), default=None
        The penalties to try, none negative. None takes 50, from 100 times the largest squared singular value of X
        to a thousandth of the smallest, so that the grid suits any units.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is not penalised. Beside one, a column that varies only by rounding
        counts as constant, and gets a coefficient of 0.
    cv : "loo", None, int, splitter or iterable of (train, test) index pairs, default="loo"
        How rows are held out. "loo" and None leave out one row at a time, at little more than the cost of one fit.
        An integer is that many folds, stratified and shuffled with a fixed seed. One pair is a tuning set.
    loss : {"mse", "mae", "error", "log_loss", "brier"}, default="mse"
        The held-out loss to minimise: the mean squared or absolute gap between the scores and ±1, the error rate,
        or the log loss or Brier score of the probabilities.
    rule : {"best", "one_se"}, default="best"
        "best" takes the largest alpha at the lowest mean loss. "one_se" takes the largest within one standard
        error of that.
    class_weight : dict or "balanced", default=None
        A factor on the weight of each class's rows, by label. "balanced" gives every class the same total weight.
    scoring : str or callable, default=None
        A scorer that replaces `loss`: a name from `sklearn.metrics.get_scorer_names()`, such as "roc_auc", the
        result of `make_scorer`, or a function `scorer(estimator, X, y)` for which greater is better. Under folds,
        its values on the folds are averaged. Under leave-one-out it is called once for each alpha, with all the
        held-out scores as X and an estimator that passes them on. It gets the weights if it takes them.
    store_cv_results : bool, default=False
        Whether to keep each held-out row's results in `cv_results_`.
    n_jobs : int, default=None
        The number of threads that pass over the rows. None and -1 use every core that the process is allowed.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    coef_ : ndarray of shape (n_targets, n_features)
        The coefficients at `alpha_`, fitted on all the rows. There is a target for each class, but two classes have
        only the second's.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercepts, or 0.0 if none is fitted.
    alpha_ : float
        The chosen penalty.
    beta_ : float
        The softmax's inverse temperature.
    best_score_ : float
        The scorer's greatest held-out value or, without `scoring`, minus the lowest mean loss.
    dof_ : float
        The degrees of freedom, Σ s² / (s² + alpha_) over the singular values s of X.
    selection_ : Selection
        The tuning curve: `candidates` (largest first), `mean`, `se`, `dof`, `fold_losses`, `best`, `one_se` and
        `plot()`. It holds losses, so a score appears as its loss or with its sign changed.
    coef_path_ : ndarray of shape (n_alphas, n_targets, n_features)
        The coefficients at each of `selection_.candidates`. Past a million numbers, only the first targets are kept.
    cv_results_ : ndarray of shape (n_rows, n_targets, n_alphas)
        With `store_cv_results`, each held-out row's squared errors or, with `scoring`, its scores. The alphas are
        in the order given.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names. Present only if X was a data frame whose column names are all strings.
    n_samples_fit_ : int
        The number of rows seen in `fit`.

    Examples
    --------
    >>> from nearfit import RidgeClassifierCV
    >>> X, y = [[0], [1], [2], [4], [5], [6]], ["low", "low", "low", "high", "high", "high"]
    >>> model = RidgeClassifierCV([0.1, 1, 10], scoring="roc_auc").fit(X, y)
    >>> model.best_score_
    1.0
    >>> model.predict([[1], [7]]).tolist()
    ['low', 'high']
    >>> model.predict_proba([[3]]).round(2)
    array([[0.5, 0.5]])
    """

    _parameter_constraints: ClassVar = {
        **TUNING_CONSTRAINTS,
        "loss": [StrOptions({*NUMBER_LOSSES, *CLASS_LOSSES})],
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }
    beta_: float

    def __init__(
        self,
        alphas: ArrayLike | None = None,
        *,
        fit_intercept: bool = True,
        cv: UserData = "loo",
        loss: str = "mse",
        rule: str = "best",
        class_weight: dict[UserData, float] | str | None = None,
        scoring: str | Scorer | None = None,
        store_cv_results: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.loss = loss
        self.rule = rule
        self.class_weight = class_weight
        self.scoring = scoring
        self.store_cv_results = store_cv_results
        self.n_jobs = n_jobs

    @fitting
    def fit(self, X: UserData, y: UserData, sample_weight: UserData = None, groups: UserData = None) -> Self:
        """Choose alpha and the temperature on held-out rows, and then fit all the rows.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask collection} of shape (n_rows, n_features)
            Finite numbers. X is never changed, and a NumPy array or memory map is read in place.
        y : array-like of shape (n_rows,)
            Labels of any type, of at least two classes.
        sample_weight : float or array-like of shape (n_rows,), default=None
            The weight of each row's squared error, in fitting and in the held-out loss. None gives every row 1.
        groups : array-like of shape (n_rows,), default=None
            Rows that share a value are held out together, so `cv="loo"` leaves out one group at a time.
            A splitter is given them to use as it will.

        Returns
        -------
        self
            The fitted estimator.
        """
        design, labels, codes = self._read_labels(X, y, sample_weight)
        held_out = self._hold_out(design, self._folds(design, y, groups, codes))
        choice = self._choose(held_out, X, labels)
        self._record(held_out, choice)
        self.beta_ = float(fit_temperatures(held_out, np.array([choice.alpha]))[0])
        self._adopt([choice.solution], design.n_rows, one_target=False)
        return self

    @predicting
    def predict_proba(self, X: UserData) -> Floats:
        """Each class's probability: the softmax of `beta_` times the scores.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask collection} of shape (n_queries, n_features)
            Finite numbers, in the columns that `fit` was given.

        Returns
        -------
        ndarray of shape (n_queries, n_classes)
            The probabilities, in the order of `classes_`. The greatest is always that of the predicted class.
        """
        return class_probabilities(self._scores(X), self.beta_)

    def _check_state(self) -> None:
        super()._check_state()
        require_numbers("coef_", self.coef_, (self._n_targets, self.n_features_in_))
        require_numbers("beta_", self.beta_, (), finite=True)
        if self.beta_ <= 0:
            raise ValueError("its beta_ is not positive")
