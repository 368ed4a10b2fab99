"""`AutoRegressor`."""

from functools import partial

from sklearn.utils.validation import column_or_1d

from nearfit.auto.estimate import USUAL_LEVEL, RowLosses, interval_losses
from nearfit.auto.intake import Inputs
from nearfit.auto.model import AutoModel, require_level
from nearfit.auto.predictor import Predictor
from nearfit.auto.target import Numbers
from nearfit.estimators.scoring import Regressor
from nearfit.estimators.targets import number_targets
from nearfit.runtime.arrays import Array, Floats, UserData
from nearfit.runtime.stored import require


class AutoRegressor(Regressor, AutoModel):
    """A blend of models that predicts numbers, with intervals, from raw tables, vectors, text and images.

    It encodes each column, tunes itself, and estimates its own error on new rows.

    Parameters
    ----------
    model : {"auto", "knn", "linear"}, default="auto"
        "auto" blends neighbours, ridge, kernel ridge and trees. "knn" and "linear" fit just the one, on standardised
        columns.
    members : list of {"knn", "local", "linear", "kernel", "trees"}, default=None
        The members that the blend may use, for speed or simplicity. None allows all. Those that earn no weight on
        held-out rows are dropped either way.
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
        `se` and `baseline` give the headline loss, which is the mean squared error.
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
    >>> from nearfit import AutoRegressor
    >>> X = {"rooms": [1, 2, 3, 4, 5] * 8, "town": ["Ely", "Hay"] * 20}
    >>> y = [100 * rooms + (50 if town == "Ely" else 0) for rooms, town in zip(X["rooms"], X["town"])]
    >>> model = AutoRegressor().fit(X, y)
    >>> model.predict({"rooms": 3, "town": "Ely"}).round()
    array([350.])
    >>> model.predict_interval(X).shape
    (40, 2)
    """

    def _learn_target(self, y: UserData, n_rows: int) -> tuple[Numbers, Floats]:
        values = self._known_targets(y, n_rows)
        if n_rows > 1 and values.min() == values.max():
            raise ValueError(f"The target is {values[0]:g} in every row, so there is nothing to learn.")
        return Numbers.of(values), values.copy()

    def _known_targets(self, y: UserData, n_rows: int) -> Floats:
        values: Floats = column_or_1d(number_targets(self, y, n_rows), warn=True)
        return values

    def _check_state(self) -> None:
        require(isinstance(self._blend.target, Numbers), "its target is not numbers")
        super()._check_state()

    def predict(self, X: UserData) -> Floats:
        """Predict each row's number.

        Parameters
        ----------
        X : rows in any form that `fit` takes, or a dict of one row

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self._outputs(self._read(X))[:, 0]

    def _bounds(self, inputs: Inputs, level: float) -> Floats:
        """Each row's prediction, lower bound and upper bound."""
        require_level(level)
        return self._answer(inputs, partial(Predictor.bounds, level=level))

    def _losses(self, inputs: Inputs, y: Array) -> RowLosses:
        predictions, lower, upper = self._bounds(inputs, USUAL_LEVEL).T
        return self._losses_beside_members(predictions[:, None], inputs, y) | interval_losses(lower, upper, y)

    def predict_interval(self, X: UserData, level: float = 0.9) -> Floats:
        """Give bounds that hold the truth for about `level` of new rows.

        A row's interval is wider where held-out errors were larger, is lopsided where they were, and widens beyond the
        training range of a column. It is infinite if the held-out rows were too few for the level.

        Parameters
        ----------
        X : rows in any form that `fit` takes, or a dict of one row
        level : float, default=0.9
            Between 0 and 1.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and upper bounds.
        """
        return self._bounds(self._read(X), level)[:, 1:]

    def predict_with_interval(self, X: UserData, level: float = 0.9) -> Floats:
        """Give what `predict` and `predict_interval` do, in the time of the second.

        Parameters
        ----------
        X : rows in any form that `fit` takes, or a dict of one row
        level : float, default=0.9
            Between 0 and 1.

        Returns
        -------
        ndarray of shape (n_rows, 3)
            The prediction, the lower bound and the upper bound.
        """
        return self._bounds(self._read(X), level)
