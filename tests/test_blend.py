"""The kernel and tree members, and the blend of all the members."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.tree import ExtraTreeRegressor

import nearfit
from nearfit import AutoClassifier, AutoRegressor
from nearfit.trees import boosted, randomised
from nearfit.trees.forest import Forest

from support import needs_fork

RNG = np.random.default_rng(0)
X, QUERIES = RNG.normal(size=(400, 4)), RNG.normal(size=(300, 4))
NOISE = RNG.normal(size=400)


def surface(rows):
    return np.sin(2 * rows[:, 0]) * rows[:, 1] + (rows[:, 2] > 0.5)


Y = surface(X) + 0.1 * NOISE


def fitted_instances(kind, monkeypatch):
    """A list that gathers each scikit-learn model of a kind as it is fitted."""
    models, fit = [], kind.fit
    monkeypatch.setattr(kind, "fit", lambda model, *rows, **more: models.append(model) or fit(model, *rows, **more))
    return models


def test_boosted_arrays_predict_as_their_library_does(monkeypatch):
    models = fitted_instances(HistGradientBoostingRegressor, monkeypatch)
    rows = X.round(1).astype(np.float32)
    found = boosted.boost(rows, Y, None, classes=False, n_rounds=30, rate=0.2, leaves=8, leaf_rows=3, seed=0)
    forest = Forest.of([tree for trees in found.rounds for tree in trees], 4, 1)
    on_thresholds = (QUERIES.round(1) + 0.05).astype(np.float32)
    for queries in (rows, on_thresholds):
        assert_allclose(found.start + forest.predict(queries)[:, 0], models[0].predict(queries), atol=1e-5)


def test_random_arrays_predict_and_find_neighbours_as_their_library_does(monkeypatch):
    models = fitted_instances(ExtraTreeRegressor, monkeypatch)
    rows, queries = X.astype(np.float32), QUERIES.astype(np.float32)
    trees = randomised.randomised_trees(rows, X[:, :2] ** 2, n_trees=9, leaf_rows=4, feature_share=0.5, seed=0)
    forest = Forest.of(trees, 4, 2, 1 / 9)
    assert_allclose(forest.predict(queries), np.mean([tree.predict(queries) for tree in models], axis=0), atol=1e-5)
    shares_a_leaf = [tree.apply(rows) == tree.apply(queries[:1]) for tree in models]
    assert_allclose(forest.closeness(rows, queries[:1]), np.mean(shares_a_leaf, axis=0), atol=1e-6)


@pytest.fixture(scope="module")
def blended():
    return AutoRegressor().fit(X, Y)


def rmse(model):
    return np.sqrt(np.mean((model.predict(QUERIES) - surface(QUERIES)) ** 2))


@pytest.mark.parametrize("member", ["knn", "local", "linear", "kernel", "trees"])
def test_one_member_alone_explains_and_does_not_beat_the_blend_by_much(member, blended, tmp_path):
    model = AutoRegressor(members=[member]).fit(X, Y)
    assert set(model.estimate_.scores) - {"blend", "baseline"} == {member}
    assert rmse(blended) < 1.05 * rmse(model)
    nearfit.save(model, tmp_path / "model")
    assert_array_equal(nearfit.load(tmp_path / "model").predict(QUERIES), model.predict(QUERIES))
    if member != "linear":
        assert model.explain(X[7:8]).neighbors["row"][0] == 7


def test_the_blend_is_exact_where_a_member_is_and_drops_the_others():
    model = AutoRegressor().fit(X, X @ [1, 2, 3, 4])
    assert_allclose(model.predict(2 * QUERIES), 2 * QUERIES @ [1, 2, 3, 4], atol=1e-8)
    assert list(model.blend_) == ["linear"]


def test_effects_that_multiply_are_fitted_in_logarithms():
    model = AutoRegressor().fit(X, np.exp(X @ [0.8, 0.5, -0.4, 0.3] + 0.01 * NOISE))
    assert np.median(np.abs(np.log(model.predict(QUERIES)) - QUERIES @ [0.8, 0.5, -0.4, 0.3])) < 0.01


@pytest.mark.parametrize("members", [[], ["forest"]])
def test_unknown_members_are_refused(members):
    with pytest.raises(ValueError, match="kernel, trees"):
        AutoRegressor(members=members).fit(X, Y)


@pytest.mark.filterwarnings("ignore::nearfit.FindingWarning")
@pytest.mark.parametrize("rows", [X[:10], np.repeat(X[:4], 100, axis=0)], ids=["ten rows", "four distinct rows"])
def test_degenerate_tables_give_a_model(rows):
    y = rows[:, 0] > np.median(rows[:, 0])
    assert_allclose(AutoClassifier().fit(rows, y).predict_proba(QUERIES).sum(axis=1), 1)
    assert np.isfinite(AutoRegressor().fit(rows, rows[:, 0] ** 2).predict(QUERIES)).all()


@pytest.mark.thorough
def test_a_thousand_classes():
    centres = np.random.default_rng(1).normal(size=(1000, 6))
    labels = np.arange(3000) % 1000
    rows = centres[labels] + 0.05 * np.random.default_rng(2).normal(size=(3000, 6))
    assert AutoClassifier(cv=2).fit(rows, labels).score(centres, np.arange(1000)) > 0.98


@pytest.mark.parametrize("n_jobs", [1, 7])
def test_the_threads_do_not_change_the_model(n_jobs, blended):
    assert_allclose(AutoRegressor(n_jobs=n_jobs).fit(X, Y).predict(QUERIES), blended.predict(QUERIES), atol=1e-6)


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_predicts_and_fits(blended):
    expected = blended.predict(QUERIES)
    if not (child := os.fork()):
        agrees = False
        try:
            agrees = (blended.predict(QUERIES) == expected).all() and rmse(AutoRegressor().fit(X[:150], Y[:150])) < 1
        finally:
            os._exit(0 if agrees else 1)
    assert os.waitpid(child, 0)[1] == 0
