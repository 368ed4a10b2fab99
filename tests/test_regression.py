"""Least squares to write up, beside statsmodels."""

import copy
import json
import pickle
import tracemalloc

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from statsmodels.stats.outliers_influence import variance_inflation_factor

import nearfit
from nearfit import LinearRegression

from support import people, public_data, run

KINDS = ["nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"]
TABLES = {"insurance": "charges", "saratoga": "price", "computers": "price", "abalone": "rings", "diamonds": "price"}
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:nearfit")


def close(ours, theirs):
    assert_allclose(ours, np.asarray(theirs), rtol=1e-8, atol=1e-300)


def indicators(X, intercept=True):
    """The design that R or patsy would make."""
    blocks, has_constant = [pd.Series(1.0, X.index, name="intercept")] * intercept, intercept
    for name, cells in X.items():
        if cells.dtype.kind in "biuf":
            blocks.append(cells)
        else:
            blocks.append(pd.get_dummies(cells, prefix=name, prefix_sep=" = ", drop_first=has_constant))
            has_constant = True
    return pd.concat(blocks, axis=1).astype(float)


def fit_both(X, y, weights=None, intercept=True, kind="nonrobust", design=None):
    groups = np.arange(len(y)) % 23 if kind == "cluster" else None
    ours = LinearRegression(fit_intercept=intercept, cov_type=kind).fit(X, y, weights, groups)
    design = indicators(X, intercept) if design is None else design
    options = {"groups": groups} if kind == "cluster" else None
    peer = sm.WLS(y, design, 1.0 if weights is None else weights)
    return ours, peer.fit(cov_type=kind, cov_kwds=options, use_t=True)


def with_intercept(model, figure):
    values = getattr(model, f"coef_{figure}")
    return np.append(getattr(model, f"intercept_{figure}"), values) if model.fit_intercept else values


def compare_terms(ours, theirs):
    for figure, expected in {"": theirs.params, "se_": theirs.bse, "t_": theirs.tvalues}.items():
        close(with_intercept(ours, figure), expected)
    # Far in the tail, p moves t² times as much as t does.
    close(np.log(with_intercept(ours, "p_") + 1e-300) - 1, np.log(theirs.pvalues + 1e-300) - 1)
    close(ours.conf_int(0.9), theirs.conf_int(0.1))


def compare_fits(ours, theirs):
    close([ours.r2_, ours.adjusted_r2_, ours.residual_sd_**2], [theirs.rsquared, theirs.rsquared_adj, theirs.scale])
    close([ours.log_likelihood_, ours.aic_, ours.bic_], [theirs.llf, theirs.aic, theirs.bic])


def real_table(name):
    table = pl.read_parquet(public_data(f"suite/{name}.parquet")).drop_nulls()
    table = pd.DataFrame(table.sample(min(1500, len(table)), seed=0).to_dict(as_series=False))
    return table.drop(columns=TABLES[name]), table[TABLES[name]].to_numpy(float)


def made_up(n=120, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=n), "soil": rng.choice(["sand", "clay", "loam"], n), "z": rng.random(n)})
    return X, (X.x + (X.soil == "loam") + rng.normal(size=n) * (0.3 + X.z)).to_numpy()


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("name", TABLES)
def test_every_figure_agrees_with_statsmodels(name, is_weighted, intercept):
    X, y = real_table(name)
    weights = np.random.default_rng(0).uniform(0.2, 5, len(y)) if is_weighted else None
    design = indicators(X, intercept)
    for kind in KINDS:
        ours, theirs = fit_both(X, y, weights, intercept, kind, design)
        assert ours.terms_ == list(design)[intercept:]
        compare_terms(ours, theirs)
        compare_fits(ours, theirs)
        if (intercept or kind == "nonrobust") and (kind != "cluster" or len(ours.terms_) < 23):
            # statsmodels' robust F loses digits to uneven units, which cannot change the true one.
            _, scaled = fit_both(X, y, weights, intercept, kind, design / design.abs().mean())
            close([ours.f_, ours.f_p_], [scaled.fvalue, scaled.f_pvalue])
        assert ours.joint_tests_
        for category, test in ours.joint_tests_.items():
            own = np.eye(design.shape[1])[design.columns.str.startswith(f"{category} = ")]
            expected = theirs.f_test(own if category in ours.reference_levels_ else own[1:] - own[0])
            close(test, [expected.fvalue, expected.df_num, expected.df_denom, expected.pvalue])
        new = theirs.get_prediction(design[:20], weights=2.0)
        close(ours.predict_interval(X[:20], 0.9, sample_weight=2.0), new.conf_int(obs=True, alpha=0.1))
        if kind != "cluster":
            close(ours.predict_interval(X[:20], mean=True), new.conf_int())

    roots = np.ones(len(y)) if weights is None else np.sqrt(weights)
    influence = sm.OLS(y * roots, design.mul(roots, axis=0)).fit().get_influence()
    close(ours.leverage(X, y, weights), influence.hat_matrix_diag)
    assert_allclose(ours.cooks_distance(X, y, weights), influence.cooks_distance[0], rtol=1e-8, atol=1e-13)
    internal = ours.studentised_residuals(X, y, weights, external=False)
    assert_allclose(internal, influence.resid_studentized_internal, rtol=1e-8, atol=1e-10)
    if intercept and not is_weighted:
        close(ours.vif_, [variance_inflation_factor(design.to_numpy(), 1 + j) for j in range(len(ours.terms_))])


@given(st.integers(0, 10**6), st.sampled_from(KINDS), st.booleans(), st.booleans(), st.booleans())
def test_matrices_of_several_targets(seed, kind, intercept, is_weighted, is_sparse):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 4)) * (rng.random((60, 4)) < 0.7) * [1, 100, 0.01, 1] + [0, 0, 0, 9]
    Y, weights = rng.normal(size=(60, 2)), rng.random(60) + 0.1 if is_weighted else None
    groups = np.arange(60) % 23 if kind == "cluster" else None
    ours = LinearRegression(fit_intercept=intercept, cov_type=kind)
    ours.fit(sparse.csr_array(X) if is_sparse else X, Y, weights, groups)
    design = sm.add_constant(X) if intercept else X
    _, theirs = fit_both(X, Y[:, 1], weights, intercept, kind, design)
    close(ours.coef_se_[1], theirs.bse[intercept:])
    close([ours.f_[1], ours.r2_[1], ours.bic_[1]], [theirs.fvalue, theirs.rsquared, theirs.bic])
    close(ours.predict_interval(X)[:, 1], theirs.get_prediction(design, weights=1.0).conf_int(obs=True))
    assert "target 1" in ours.summary()


def test_external_residuals_and_a_column_of_ones():
    X, y = made_up()
    design = indicators(X)
    for kind in ("HC1", "nonrobust"):
        ours, theirs = fit_both(design, y, intercept=False, kind=kind, design=design)
        compare_fits(ours, theirs)
        close(ours.f_, theirs.fvalue)
    close(ours.vif_[1:], LinearRegression().fit(X, y).vif_)
    close(ours.studentised_residuals(design, y), sm.OLS(y, design).fit().get_influence().resid_studentized_external)


@pytest.mark.parametrize("kind", KINDS)
def test_robust_errors_ignore_units_offsets_and_near_dependence(kind):
    X, y = made_up()
    plain, _ = fit_both(X, y, kind=kind)
    hard, _ = fit_both(X.assign(x=X.x * 1e-9, z=X.z * 1e-5 + X.x + 1e3), y, kind=kind)
    assert_allclose(hard.coef_t_[1:], plain.coef_t_[1:], rtol=1e-6)
    assert_allclose(hard.f_, plain.f_, rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_aliased_terms_get_no_test_and_the_others_keep_theirs(kind):
    X, y = made_up()
    extra = X.assign(twice=2 * X.x, constant=7.0, is_loam=1.0 * (X.soil == "loam"))
    ours, theirs = fit_both(extra, y, kind=kind, design=indicators(X))
    assert ours.aliased_ == ["x", "soil = loam", "twice", "constant", "is_loam"]
    assert np.isnan(ours.coef_p_).tolist() == [term in ours.aliased_ for term in ours.terms_]
    compare_fits(ours, theirs)
    close(ours.predict(extra), theirs.fittedvalues)
    close([ours.f_, *ours.coef_t_[2:4]], [theirs.fvalue, *theirs.tvalues[3:]])
    close(ours.joint_tests_["soil"][:2], [theirs.tvalues["soil = sand"] ** 2, 1])
    assert "Aliased: x, soil = loam, twice" in ours.summary()
    close(ours.predict_interval(extra), theirs.get_prediction(weights=1.0).conf_int(obs=True))
    assert np.isnan(ours.predict_interval(extra.assign(twice=0.5))).all()


def test_an_intercept_beside_every_indicator_is_aliased():
    X, y = made_up()
    model = LinearRegression().fit(indicators(X, intercept=False), y)
    assert np.isnan(model.intercept_p_)
    close(model.coef_p_[0], LinearRegression().fit(X, y).coef_p_[0])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("rows", "target", "statement"),
    [
        (slice(3), lambda X, y: y, "no more rows than terms"),
        (slice(4), lambda X, y: y, "no more rows than terms"),
        (slice(None), lambda X, y: 0.1 * X.x + 1e3 * X.z + 1e6, "perfect"),
        (slice(None), lambda X, y: 0 * y + 0.3, "perfect"),
        (slice(None), lambda X, y: 0 * y, "perfect"),
    ],
)
def test_no_p_value_is_made_up(rows, target, statement, kind):
    X, y = made_up(seed=1)
    X, y = X[rows], np.asarray(target(X, y))[rows]
    model = LinearRegression(cov_type=kind).fit(X, y, groups=np.arange(len(y)) if kind == "cluster" else None)
    assert np.isnan([*model.coef_p_, model.intercept_p_, model.f_p_, model.aic_]).all()
    assert all(np.isnan(test.p) for test in model.joint_tests_.values())
    assert statement in model.summary()
    assert "nan" not in model.summary()
    with pytest.raises(ValueError, match=statement):
        model.cooks_distance(X, y)


def test_robust_tests_that_the_residuals_cannot_support_are_left_out():
    X, y = made_up()
    X.loc[0, "soil"] = "peat"
    model = LinearRegression(cov_type="HC3").fit(X, y)
    assert [term for term, p in zip(model.terms_, model.coef_p_, strict=True) if np.isnan(p)] == ["soil = peat"]
    close(model.coef_se_[0], LinearRegression(cov_type="HC3").fit(X[1:], y[1:]).coef_se_[0])
    assert np.isnan(model.cooks_distance(X, y)).tolist() == [True] + [False] * 119
    assert "must pass through" in model.summary()
    assert "1 level of just one row" in LinearRegression(cov_type="HC1").fit(X, y).summary()
    model = LinearRegression(cov_type="cluster").fit(X[["soil"]], y, groups=X.soil)
    assert np.isnan([*model.coef_p_, model.f_]).all()
    assert "too few clusters" in model.summary()


@pytest.mark.parametrize(
    ("options", "groups", "message"),
    [
        ({"cov_type": "cluster"}, ["a"] * 120, "at least two clusters"),
        ({"cov_type": "cluster"}, None, "pass groups"),
        ({"cov_type": "cluster"}, [None, *range(119)], "1 gap"),
        ({"cov_type": "cluster"}, [1, 2], "inconsistent"),
        ({}, range(120), "cov_type"),
        ({"cov_type": "HC4"}, None, "HC3"),
        ({"cov_type": "HC1", "positive": True}, None, "no standard errors"),
    ],
)
def test_wrong_requests_for_errors(options, groups, message):
    with pytest.raises(ValueError, match=message):
        LinearRegression(**options).fit(*made_up(), groups=groups)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("other", [[1.0, 2, 4, 3, 9], list("ababa")])
def test_gaps_are_refused_with_their_column_and_count(frame, other):
    gappy = frame({"other": other, "age": [1, None, 3, None, 8]})
    with pytest.raises(ValueError, match=r"'age' \(2\)"):
        LinearRegression().fit(gappy, np.arange(5))
    whole = frame({"other": other, "age": [1, 7, 3, 4, 8]})
    with pytest.raises(ValueError, match=r"'age' \(2\)"):
        LinearRegression().fit(whole, np.arange(5)).predict(gappy)
    with pytest.raises(ValueError, match="1 gap"):
        LinearRegression().fit(whole, [1, 2, np.nan, 4, 5])


@pytest.mark.parametrize(
    ("cells", "terms"),
    [
        (pd.Categorical(["mid", "low", "high"] * 3, ["unused", "low", "mid", "high"]), ["mid", "high"]),
        (pl.Series(["mid", "low", "high"] * 3, dtype=pl.Enum(["low", "mid", "high"])), ["mid", "high"]),
        (pl.Series(["mid", "low", "high"] * 3, dtype=pl.Categorical), ["low", "mid"]),
        (pd.Categorical([10, 4, 6] * 3), ["6", "10"]),
        (["Yes", "No", "yes ", "Yes", "NO", "No", "Yes", "No", "No"], ["Yes"]),
        (["aa", "AA", "Aa"] * 3, ["Aa", "aa"]),
    ],
)
def test_levels_and_their_order(cells, terms):
    frame = pl.DataFrame if isinstance(cells, pl.Series) else pd.DataFrame
    assert LinearRegression().fit(frame({"g": cells}), np.arange(9)).terms_ == [f"g = {level}" for level in terms]


def test_dates_new_rows_and_more_rows(folder):
    table = pl.DataFrame(people()).drop("id", "label")
    X, y = table.drop("price"), table["price"].to_numpy()
    model = LinearRegression().fit(X, y, y)
    assert model.terms_[-1] == f"day (days since {X['day'].min()})"
    close(model.predict(table.row(3, named=True)), model.predict(X)[3:4])
    with pytest.raises(ValueError, match=r"'colour' has levels that were not in the training rows.*'pink'"):
        model.predict(X.with_columns(colour=pl.lit("pink")))
    with pytest.raises(ValueError, match="sample_weight"):
        model.leverage(X, y)

    nearfit.save(LinearRegression().fit(X[:50], y[:50], y[:50]), "half")
    grown = nearfit.load("half").partial_fit(X[50:], y[50:], y[50:])
    close(
        [*grown.coef_p_, grown.aic_, grown.joint_tests_["colour"].f],
        [*model.coef_p_, model.aic_, model.joint_tests_["colour"].f],
    )
    with pytest.raises(ValueError, match="partial_fit cannot"):
        LinearRegression(cov_type="HC1").partial_fit(X, y)
    assert model.fit(X.select("size"), y).terms_ == ["size"]


def test_the_file_holds_nothing_for_each_row(folder):
    for n in (200, 20_000):
        X, y = made_up(n)
        model = LinearRegression(cov_type="cluster").fit(X, y, groups=np.arange(n) // 2)
        nearfit.save(model, str(n))
        assert nearfit.load(str(n)).summary() == model.summary()
        close(nearfit.load(str(n)).predict_interval(X[:5]), model.predict_interval(X[:5]))
    assert abs((folder / "200").stat().st_size - (folder / "20000").stat().st_size) < 200


@pytest.mark.parametrize("kind", ["nonrobust", "HC1", "HC3", "cluster"])
@pytest.mark.thorough
def test_many_levels_stay_sparse(kind):
    rng = np.random.default_rng(0)
    level, x = rng.integers(300, size=60_000), rng.normal(size=60_000)
    y = x + np.sin(level) + rng.normal(size=60_000)
    X = pd.DataFrame({"x": x, "shop": pd.Categorical(level)})
    model = LinearRegression(cov_type=kind).fit(X[:999], y[:999], groups=x[:999] if kind == "cluster" else None)
    tracemalloc.start()
    model.fit(X, y, groups=np.arange(60_000) // 10 if kind == "cluster" else None)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 60_000 * 300 * 8 / 3
    within = [values - (np.bincount(level, values) / np.bincount(level))[level] for values in (x, y)]
    close(model.coef_[0], within[0] @ within[1] / (within[0] @ within[0]))
    with pytest.raises(ValueError, match="'name' has 60,000 levels"):
        model.fit(X.assign(name=[f"n{row}" for row in range(60_000)]), y)


def test_summaries_and_plots_keep_users_text_as_text():
    X, y = made_up()
    X = X.replace("sand", "<script>$a$\x1b[2J")
    model = LinearRegression().fit(X, y)
    summary = model.summary()
    assert "\x1b" not in summary
    assert "<table>" in summary._repr_html_()
    assert "<script>" not in summary._repr_html_()
    assert pickle.loads(pickle.dumps(summary)).sections == copy.copy(summary).sections == summary.sections
    figure = model.plot_diagnostics(X, y)
    assert [len(ax.collections[0].get_offsets()) for ax in figure.axes] == [120] * 4
    plt.close(figure)


def test_the_command_line(folder):
    X, y = made_up()
    table = X.assign(y=y, id=range(120), w=1 + X.z, farm=np.arange(120) % 23)
    untidy = pd.concat([table, table[:2].assign(x=None, id=[200, 201]), table[:1].assign(soil="NA", id=202)])
    untidy.to_csv("t.csv", index=False)
    common = "fit", "t.csv", "--target", "y", "--model", "ols"
    for flags, kind in [
        (["--drop", "farm"], "nonrobust"),
        (["--robust", "--drop", "farm"], "HC3"),
        (["--robust", "hc1", "--drop", "farm"], "HC1"),
        (["--group", "farm"], "cluster"),
    ]:
        result = run(*common, "--weight", "w", *flags, "--json")
        facts = json.loads(result.stdout)
        _, expected = fit_both(X, y, table.w, kind=kind)
        close([term["p"] for term in facts["regression"]["terms"]], expected.pvalues)
        assert 0.8 * np.average(expected.resid**2, weights=table.w) < facts["estimate"] < facts["baseline"]
    assert "Left out 3 rows of 123 for gaps in 'x' (2), 'soil' (1)" in result.stderr
    assert "id (an identifier)" in result.stderr

    printed = run(*common, "--weight", "w", "--group", "farm", "--out", "m", "--report", "r.html").stdout
    assert all(words in printed for words in ("precisions", "23 clusters", "soil = loam", "RMSE"))
    assert (folder / "r.html").read_text("utf-8").count("<img") == 4
    untidy.to_csv("new.csv", index=False)
    result = run("predict", "m", "new.csv", "--out", "p.csv")
    assert "soil = NA has no coefficient" in result.stderr
    predicted = pl.read_csv("p.csv")
    close(predicted["prediction"][:120], expected.fittedvalues)
    assert predicted["error"][-3:].to_list()[0] == "failed: x is empty"
    assert 0.8 < ((predicted["lower"][:120] < y) & (predicted["upper"][:120] > y)).mean() < 1
    assert "90% intervals cover" in run("evaluate", "m", "new.csv").stdout
    table.assign(y=y + 100).to_csv("shifted.csv", index=False)
    assert json.loads(run("evaluate", "m", "shifted.csv", "--json").stdout)["baseline"] == pytest.approx(1e4, rel=0.01)
    assert "Do not use the tests of farm" in run(*common, "--group", "farm", "--categorical", "farm").stdout
    assert "Do not use" not in printed
    assert "only with --model ols" in run("fit", "t.csv", "--target", "y", "--robust", fails=True).stderr
    assert "--k does not work" in run(*common, "--k", 3, fails=True).stderr


@pytest.mark.parametrize(
    ("text", "statement"),
    [
        ("x,y\n1,2\n2,4\n3,6\n4,8\n5,10\n6,12\n", "perfect"),
        ("a,b,c,y\n1,5,2,2\n2,3,7,4\n4,6,1,9\n", "no more rows than terms"),
        ("x,y\n1,2\n", "no more rows than terms"),
        ("t,z,y\n" + "".join(f"{t},{t * 7 % 5},{2 * t + t % 3 / 9}\n" for t in range(1, 40)), "\nt "),
    ],
)
def test_small_files(text, statement, folder):
    (folder / "t.csv").write_text(text)
    assert (
        statement in run("fit", "t.csv", "--target", "y", "--model", "ols", "--report", "r.html", "--out", "m").stdout
    )
    assert run("predict", "m", "t.csv").stdout.count("\n") == text.count("\n")


def test_durations_name_their_unit_and_codes_keep_their_order_beside_gaps(folder):
    X, y = made_up()
    assert LinearRegression().fit(X[["x"]].assign(wait=pd.to_timedelta(X.z, "D")), y).terms_[1] == "wait (hours)"
    names = [f"car {row // 2 if row < 60 else row}" for row in range(120)]
    X.assign(y=y, cyl=["4", "10", "NA"] * 40, car=names).to_csv("t.csv", index=False)
    result = run("fit", "t.csv", "--target", "y", "--model", "ols", "--categorical", "cyl", "--json")
    assert json.loads(result.stdout)["regression"]["reference_levels"] == {"soil": "clay", "cyl": "4"}
    assert "Left out 40 rows" in result.stderr
