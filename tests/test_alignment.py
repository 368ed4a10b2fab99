import numpy as np
import pandas as pd
import pytest

import nearfit
from nearfit.estimators.targets import misaligned

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(40, 2)), columns=["a", "b"])
Y = (X["a"] > 0).astype(int)
SORTED = X.sort_values("b")
NAMES = ["KNeighborsClassifier", "KNeighborsRegressor", "KNeighborsClassifierCV", "KNeighborsRegressorCV"]
NAMES += [
    "LocalLinearRegressor",
    "LinearRegression",
    "Ridge",
    "RidgeCV",
    "RidgeClassifierCV",
    "KernelRidge",
    "KernelRidgeCV",
]

pytestmark = pytest.mark.filterwarnings("error:.*different orders", "ignore::nearfit.GridEdgeWarning")


@pytest.mark.parametrize("name", NAMES)
def test_fit_and_score_warn_of_rows_in_different_orders(name):
    model = getattr(nearfit, name)()
    for method in (model.fit, model.score):
        with pytest.warns(UserWarning, match="X and y have the same index labels") as caught:
            method(SORTED, Y)
        assert caught[0].filename == __file__
        with pytest.warns(UserWarning, match="X and sample_weight"):
            method(X=SORTED, y=Y[SORTED.index], sample_weight=Y + 1)
        method(SORTED, Y[SORTED.index])


def test_groups_are_checked_and_an_ignored_y_is_not():
    with pytest.warns(UserWarning, match="X and groups"):
        nearfit.KNeighborsRegressorCV().fit(SORTED, Y.to_numpy(), None, pd.Series(np.arange(40) // 4))
    nearfit.NearestNeighbors().fit(SORTED, Y)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([0, 1, 2], [2, 0, 1], True),
        (["a", 1, None], [None, "a", 1], True),
        ([0, 0, 1], [0, 1, 0], True),
        (pd.MultiIndex.from_tuples([(0, "a"), (0, "b")]), pd.MultiIndex.from_tuples([(0, "b"), (0, "a")]), True),
        (pd.date_range("2020", periods=3), pd.date_range("2020", periods=3)[::-1], True),
        ([0, 1, 2], [0.0, 1.0, 2.0], False),
        ([0, 0, 1], [0, 1, 1], False),
        ([7, 3, 5], [0, 1, 2], False),
        ([0, 1, 2], [1, 0], False),
        (pd.MultiIndex.from_tuples([(0, "a"), (0, "b")]), [1, 0], False),
        (pd.date_range("2020", periods=3, tz="UTC"), [2, 1, 0], False),
    ],
)
def test_only_the_same_labels_in_another_order_count(first, second, expected):
    rows, values = pd.Series(1, index=first), pd.Series(1, index=second)
    assert (misaligned(rows, y=values) is not None) == expected
    assert (misaligned(rows.to_numpy(), y=rows, groups=values) is not None) == expected
