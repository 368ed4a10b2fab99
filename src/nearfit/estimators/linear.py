"""Ordinary least squares."""

from typing import ClassVar, Self

from sklearn.utils._param_validation import StrOptions

from nearfit.estimators.base import fitting
from nearfit.estimators.linear_base import SHARED_CONSTRAINTS
from nearfit.estimators.linear_rows import DiagnosedLinear
from nearfit.estimators.linear_terms import naming_gaps
from nearfit.estimators.targets import group_codes
from nearfit.linear.design import Design
from nearfit.linear.running import RunningSums
from nearfit.linear.solve import solve, solve_positive
from nearfit.regression.inference import infer
from nearfit.regression.robust import CLASSICAL, CLUSTER, COVARIANCE_TYPES, count_clusters
from nearfit.runtime.arrays import Ints, UserData


class LinearRegression(DiagnosedLinear):
    """Ordinary least squares, with all that it takes to write up a regression.

    Minimises ‖Xw + b - y‖² over the coefficients w and the intercept b. If columns are dependent, the answer is
    the one of least norm. The rows or the columns must number at most 30,000, unless X is sparse.

    In a table, a column of text or categories becomes an indicator for each level but the first: in a categorical's own
    order, or else in sorted order. A column of dates becomes days. A table may have 10,000 such *terms*.

    Parameters
    ----------
    fit_intercept : bool, default=True
        Whether to fit an intercept. Beside one, a column that varies only by rounding counts as constant, and gets a
        coefficient of 0. Without one, the first category has a term for every level.
    cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"}, default="nonrobust"
        The kind of standard error, as in statsmodels with `use_t=True`. The HC kinds allow for uneven noise, and HC3
        is the most cautious. "cluster" also allows for noise that the rows of each of `fit`'s `groups` share.
    copy_X : bool, default=True
        Accepted as in scikit-learn, and ignored: X is never changed.
    tol : float, default=1e-6
        Accepted as in scikit-learn, and ignored: the answer always has full accuracy.
    n_jobs : int, default=None
        The number of threads that pass over the rows. None and -1 use every core that the process is allowed.
    positive : bool, default=False
        Whether to forbid negative coefficients. Such a fit has no standard errors.

    Attributes
    ----------
    terms_ : list of str
        The names that go with `coef_`, such as "height" and "species = Gentoo".
    reference_levels_ : dict of str to str
        For each category, the level against which the others are measured.
    coef_ : ndarray of shape (n_terms,) or (n_targets, n_terms)
        The coefficients. They have two axes if y had, and each figure below then has an axis for the targets.
    intercept_ : float
        The intercept, or 0.0 if none is fitted.
    coef_se_, coef_t_, coef_p_ : ndarray of the shape of `coef_`
        The coefficients' standard errors, the coefficients over them, and the two-sided p values. A figure that the
        data cannot give is NaN, and `summary` says why.
    intercept_se_, intercept_t_, intercept_p_ : float
        The same for the intercept.
    r2_, adjusted_r2_ : float
        R² on the training rows. It is about the mean if there is an intercept or the terms add up to one; else about 0.
    f_, f_p_ : float
        The F test of all the terms together, and its p value. It follows `cov_type`.
    joint_tests_ : dict of str to (f, dof, denominator_dof, p)
        The same for the terms of each category.
    log_likelihood_, aic_, bic_ : float
        Under normal noise, whose variance does not count as a parameter.
    vif_ : ndarray of shape (n_terms,)
        Each term's variance inflation factor, weighted as the fit is.
    aliased_ : list of str
        The terms that are constant or take part in a dependency. They have no errors or tests.
    n_clusters_ : int or None
        The number of clusters. Tests then have one fewer degrees of freedom than this.
    target_mean_, typical_weight_ : float
        The weighted mean of the targets, and the geometric mean of the weights.
    columns_ : list of Column
        How each column of a table was read. Empty if X was a matrix, or a frame of numbers.
    rank_ : int or None
        The rank of X, after centring if there is an intercept. None with `positive`, and for sparse data of over
        2,000 rows and columns that is solved by iteration.
    residual_sd_ : float
        The estimated standard deviation of the noise, in a row of weight 1.
    residual_dof_ : int
        Its degrees of freedom: the rows with a positive weight, less the rank and the intercept.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names. Present only if X was a data frame whose column names are all strings.
    n_samples_fit_ : int
        The number of rows seen in `fit`.

    Examples
    --------
    >>> from nearfit import LinearRegression
    >>> model = LinearRegression().fit([[1], [2], [3], [4]], [3.1, 4.9, 7.2, 8.8])
    >>> model.coef_.round(2), model.coef_se_.round(2)
    (array([1.94]), array([0.09]))
    >>> model.predict([[5]]).round(2)
    array([10.85])
    >>> plots = {"soil": ["clay", "sand", "clay", "sand", "sand"], "rain": [1, 2, 3, 5, 4]}
    >>> model = LinearRegression(cov_type="HC3").fit(plots, [2.1, 1.9, 4.0, 5.2, 3.8])
    >>> model.terms_, model.reference_levels_
    (['soil = sand', 'rain'], {'soil': 'clay'})
    """

    _parameter_constraints: ClassVar = {
        **SHARED_CONSTRAINTS,
        "cov_type": [StrOptions(set(COVARIANCE_TYPES))],
        "positive": ["boolean"],
    }

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        cov_type: str = CLASSICAL,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.cov_type = cov_type
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive

    def _clusters(self, groups: UserData, design: Design) -> Ints | None:
        if groups is None:
            if self.cov_type == CLUSTER:
                raise ValueError('cov_type="cluster" needs each row\'s cluster: pass groups to fit.')
            return None
        if self.cov_type != CLUSTER:
            raise ValueError('groups are for cluster-robust errors. Set cov_type="cluster" to use them.')
        clusters = group_codes(groups, design.n_rows)
        if count_clusters(clusters, design.weights) < 2:
            raise ValueError("Cluster-robust errors need at least two clusters, but all the rows are in one.")
        return clusters

    @fitting
    def fit(self, X: UserData, y: UserData, sample_weight: UserData = None, groups: UserData = None) -> Self:
        """Find the coefficients, their standard errors and the tests.

        Parameters
        ----------
        X : {data frame, dict of columns, array-like, sparse matrix, Dask collection} of shape (n_rows, n_features)
            Finite numbers or, in a frame or a dict, categories and dates too. Gaps are refused. X is never changed,
            and a NumPy array or memory map is read in place.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The targets.
        sample_weight : float or array-like of shape (n_rows,), default=None
            The weight of each row's squared error. None gives every row 1.
            Weights are precisions, so scaling them all changes no standard error.
        groups : array-like of shape (n_rows,), default=None
            Each row's cluster, for `cov_type="cluster"`.

        Returns
        -------
        self
            The fitted estimator.
        """
        if self.positive and self.cov_type != CLASSICAL:
            raise ValueError("A fit with positive=True has no standard errors, so it takes no cov_type.")
        with naming_gaps(X):
            design, y = self._read(X, y, sample_weight, may_iterate=not self.positive and self.cov_type == CLASSICAL)
            clusters = self._clusters(groups, design)
            # Iteration gives no errors, so it serves only a plain matrix, for which they may not be wanted.
            may_iterate = self._terms is None and self.cov_type == CLASSICAL
            solution = solve_positive(design, 0.0) if self.positive else solve(design, 0.0, may_iterate=may_iterate)
        self._adopt([solution], design.n_rows, one_target=y.ndim == 1)
        self._adopt_inference(infer(design, solution, self._category_places, self.cov_type, clusters), solution.dof)
        self._keep_sums(design, solution.summary)
        return self

    def _add_rows(self, X: UserData, y: UserData, sample_weight: UserData) -> None:
        if self.cov_type != CLASSICAL:
            raise ValueError("Robust errors need every row's residual, so partial_fit cannot give them. Call fit.")
        with naming_gaps(X):
            super()._add_rows(X, y, sample_weight)

    def _solve_from(self, sums: RunningSums, *, is_flat: bool) -> None:
        solution = sums.solve(0.0, positive=self.positive)
        self._adopt([solution], sums.n_rows, one_target=is_flat)
        self._adopt_inference(infer(sums, solution, self._category_places), solution.dof)
