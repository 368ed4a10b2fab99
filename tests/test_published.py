"""Published values on public data sets."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq

from nearfit import KNeighborsClassifier, KNeighborsClassifierCV, LinearRegression, Ridge

from support import public_data, run


def parts(name, target):
    if name.endswith(".npz"):
        arrays = np.load(public_data(name))
        return [arrays[key] for key in ("X_train", "y_train", "X_test", "y_test")]
    table = pd.read_csv(public_data(name))
    train, y = table.pop("split") == "train", table.pop(target)
    return table[train], y[train], table[~train], y[~train]


@pytest.mark.parametrize(
    ("name", "target", "options", "error"),
    [
        ("textbook/vowel.csv", "y", {}, 1 - 260 / 462),
        ("textbook/zip_digits.npz", None, {}, 0.0563),
        ("tables/pendigits.csv", "class", {}, 0.0226),
        ("embeddings/banking77_minilm.npz", None, {"metric": "cosine"}, 0.0795),
        *(
            (f"series/{name}.npz", None, options, error)
            for name, window, errors in [
                ("GunPoint", 0, (0.0867, 0.0867, 0.0933)),
                ("OSULeaf", 0.07, (0.4793, 0.3884, 0.4091)),
                ("Coffee", 0, (0, 0, 0)),
            ]
            for options, error in zip(
                [{}, {"metric": "dtw", "metric_params": {"window": window}}, {"metric": "dtw"}], errors, strict=True
            )
        ),
    ],
)
def test_one_neighbour(name, target, options, error):
    X, y, queries, truth = parts(name, target)
    assert 1 - KNeighborsClassifier(1, **options).fit(X, y).score(queries, truth) == pytest.approx(error, abs=5e-5)


def test_phoneme_leaving_one_out():
    table = pd.read_csv(public_data("tables/phoneme.csv"))
    y = table.pop("class")
    model = KNeighborsClassifierCV([1], cv="loo").fit((table - table.mean()) / table.std(), y)
    assert model.selection_.mean[0] == pytest.approx(0.0896, abs=5e-5)


def test_mixture():
    table, lattice = pd.read_csv(public_data("textbook/mixture.csv")), np.load(public_data("textbook/mixture.npz"))
    X, y = table[["x1", "x2"]].to_numpy(), table["y"]
    assert ((LinearRegression().fit(X, y).predict(X) > 0.5) != y).mean() == 0.27
    assert [round(1 - KNeighborsClassifier(k).fit(X, y).score(X, y), 3) for k in (15, 7)] == [0.155, 0.145]
    ones = KNeighborsClassifier(7).fit(X, y).predict(lattice["xnew"])
    assert lattice["marginal"] @ np.where(ones, 1 - lattice["prob"], lattice["prob"]) == pytest.approx(0.2245, abs=5e-5)


def test_prostate():
    table = pd.read_csv(public_data("textbook/prostate.csv"))
    train, y = table.pop("train"), table.pop("lpsa")
    X = (table - table.mean()) / table.std()
    alpha = brentq(lambda alpha: Ridge(alpha).fit(X[train], y[train]).dof_ - 5, 1, 100)
    errors = [
        ((m.fit(X[train], y[train]).predict(X[~train]) - y[~train]) ** 2).mean()
        for m in (LinearRegression(), Ridge(alpha))
    ]
    assert [round(alpha, 1), *np.round(errors, 3)] == [24.0, 0.521, 0.490]


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("12411-0001.csv", (69, 2)),
        ("API_SP.DYN.LE00.IN_DS2_en_csv_v2.csv", (264, 61)),
        ("AirQualityUCI.csv", (9357, 15)),
        ("Concrete_Data.xls", (1030, 9)),
        ("ENB2012_data.csv", (768, 10)),
        ("ENB2012_data.xlsx", (768, 10)),
        ("SeoulBikeData.csv", (8760, 14)),
        ("bikes.csv", (310, 10)),
        ("deaths.xlsx", (10, 6)),
        ("heart.csv", (303, 14)),
    ],
)
def test_files_as_their_owners_saved_them(name, shape):
    from nearfit import read_table

    assert read_table(public_data(f"messy/{name}")).shape == shape


@pytest.mark.parametrize(
    ("name", "target", "message"),
    [
        ("AirQualityUCI.csv", "C6H6(GT)", "--missing -200"),
        ("Algerian_forest_fires_dataset_UPDATE.csv", "Classes", "Line 127 repeats"),
    ],
)
def test_files_that_need_an_answer(name, target, message):
    assert message in run("fit", public_data(f"messy/{name}"), "--target", target, fails=True).stderr


def test_molecules_beat_the_majority():
    found = json.loads(
        run("fit", public_data("objects/mutag.jsonl"), "--target", "label", "--metric", "wl", "--json").stdout
    )
    assert found["estimate"] < 0.7 * found["baseline"]
