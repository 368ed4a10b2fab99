"""Memory maps, Dask and the PyTorch screen give the local answers."""

import json
import os
import socket
import sys
import threading
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import nearfit

from support import python, run

RNG = np.random.default_rng(0)
X = RNG.integers(4, size=(700, 5)) + 1e6 * np.eye(5)[4]
NUMBERS = X[:, 0] - X[:, 1] + RNG.normal(size=700)
LABELS = np.digitize(NUMBERS, [-1, 1])
SHARDS = (300, 0, 2, 397, 1), (3, 2)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 2, "threads_per_worker": 1}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as connected:
        yield connected


@pytest.fixture(params=["cluster", "local"])
def scheduler(request, client):
    import dask

    with dask.config.set(scheduler=client if request.param == "cluster" else "threads"):
        yield


def test_neighbours(scheduler):
    sharded, local = (nearfit.NearestNeighbors(9).fit(rows) for rows in (da.from_array(X, SHARDS), X))
    assert_array_equal(sharded.kneighbors(X[:50]), local.kneighbors(X[:50]))
    assert_array_equal(sharded.kneighbors(), local.kneighbors())
    graphs = [model.radius_neighbors_graph(X[:50], np.arange(50) % 3, "distance") for model in (sharded, local)]
    assert_array_equal(*(np.vstack([graph.indices, graph.data]) for graph in graphs))


@pytest.mark.parametrize("cv", [3, "loo"])
@pytest.mark.parametrize("name", ["KNeighborsClassifierCV", "KNeighborsRegressorCV", "RidgeCV", "RidgeClassifierCV"])
@pytest.mark.thorough
def test_curves_and_predictions(scheduler, name, cv, folder):
    y, method = (LABELS, "predict_proba") if "Classifier" in name else (NUMBERS, "predict")
    sharded = getattr(nearfit, name)([1, 4, 11], cv=cv).fit(da.from_array(X, SHARDS), da.from_array(y, 100))
    local = getattr(nearfit, name)([1, 4, 11], cv=cv).fit(X, y)
    assert_allclose(sharded.selection_.mean, local.selection_.mean)
    predicted, expected = getattr(sharded, method)(da.from_array(X, SHARDS)), getattr(local, method)(X)
    assert isinstance(predicted, da.Array)
    assert_allclose(predicted.compute(), expected, atol=1e-8)
    assert_allclose(getattr(local, method)(da.from_array(X, SHARDS)).compute(), expected, atol=1e-8)
    nearfit.save(sharded, "m")
    assert_allclose(getattr(nearfit.load("m"), method)(X), expected, atol=1e-8)


def test_ill_conditioned_coefficients_from_a_data_frame(scheduler):
    table = pd.DataFrame(np.vander(np.linspace(1, 2, 700), 9)[:, :-1]).add_prefix("x")
    sharded, local = (
        nearfit.LinearRegression().fit(rows, NUMBERS) for rows in (dd.from_pandas(table, npartitions=7), table)
    )
    assert_allclose(sharded.coef_, local.coef_, rtol=1e-10)
    assert_allclose(sharded.coef_se_, local.coef_se_, rtol=1e-6)
    parts = dd.from_pandas(table.assign(y=NUMBERS), npartitions=3)
    assert sharded.score(parts[list(table)], parts["y"]) == pytest.approx(local.score(table, NUMBERS))
    assert len(sharded.predict(dd.from_pandas(table, npartitions=3)).compute()) == 700


@pytest.mark.parametrize("name", ["Ridge", "KNeighborsRegressor"])
def test_partitions_that_dask_fuses(scheduler, name, folder):
    table = pd.DataFrame(RNG.normal(size=(700, 12))).add_prefix("x").assign(y=NUMBERS)
    table.loc[::9, "x1"] = np.nan
    dd.from_pandas(table, npartitions=10).to_parquet(folder / "parts")
    parts = dd.read_parquet(folder / "parts")
    lazy, rows = (frame[["x0", "x1"]].fillna(0) for frame in (parts, table))
    assert len(lazy.to_delayed()) < lazy.npartitions
    local = getattr(nearfit, name)().fit(rows, NUMBERS)
    for model in (local, getattr(nearfit, name)().fit(lazy, parts["y"])):
        assert_allclose(model.predict(lazy).compute(), local.predict(rows))
        assert model.score(lazy, parts["y"]) == pytest.approx(local.score(rows, NUMBERS))
    some = parts[parts["x2"] > 2][["x0", "x1"]].fillna(0).to_dask_array()  # of unknown, and some empty, chunks
    with pytest.warns(UserWarning, match="feature names"):
        assert_allclose(local.predict(some).compute(), local.predict(rows[table["x2"] > 2]))


@pytest.mark.thorough
def test_the_command_line_on_a_cluster(client, folder):
    table = pd.DataFrame(X).add_prefix("x").assign(y=LABELS)
    dd.from_pandas(table, npartitions=3).to_parquet(folder / "parts")
    for model in ("knn", "linear"):
        result = run(
            "fit",
            folder / "parts",
            "--target",
            "y",
            "--model",
            model,
            "--scheduler",
            client.scheduler.address,
            "--json",
            "--out",
            "m",
        )
        assert json.loads(result.stdout)["estimate"] < json.loads(result.stdout)["baseline"]
        assert len(run("predict", "m", "parts").stdout.splitlines()) == 701
    dd.from_pandas(table.assign(y=NUMBERS), npartitions=3).to_parquet(folder / "numbers")
    result = run(
        "fit", folder / "numbers", "--target", "y", "--model", "linear", "--scheduler", client.scheduler.address
    )
    assert "RMSE" in result.stdout
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        assert (
            "No Dask scheduler"
            in run("fit", "parts", "--target", "y", "--model", "knn", "--scheduler", address, fails=True).stderr
        )


@pytest.mark.thorough
def test_a_worker_dies_in_the_middle(client):
    def slow(block):
        time.sleep(0.3)
        return block

    with client.as_current():
        model = nearfit.NearestNeighbors(9).fit(da.from_array(X, (100, 5)).map_blocks(slow, meta=X[:0]))
        before = client.run(os.getpid)
        killer = threading.Timer(0.4, os.kill, (next(iter(before.values())), 9))
        killer.start()
        found = model.kneighbors(da.from_array(X, (100, 5)).map_blocks(slow, meta=X[:0]))
    assert killer.finished.is_set()
    client.wait_for_workers(2, timeout=120)
    assert client.run(os.getpid) != before
    assert_array_equal(found, nearfit.NearestNeighbors(9).fit(X).kneighbors(X))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps memory apart from mapped files")
@pytest.mark.thorough
def test_a_mapped_file_twice_the_memory_cap(folder):
    cap, width = 1 << 30, 512
    rows = np.lib.format.open_memmap("X.npy", "w+", np.float64, (2 * cap // (8 * width), width))
    # Most of the file is a hole, which takes no disk.
    rows[::128] = np.random.default_rng(0).normal(size=rows[::128].shape)
    rows.flush()
    found = python(
        f"""
        import resource
        resource.setrlimit(resource.RLIMIT_DATA, ({cap}, {cap}))
        import numpy as np, nearfit
        X = np.load("X.npy", mmap_mode="r")
        print(nearfit.NearestNeighbors(1).fit(X).kneighbors(X[128:3000:128])[1][-1, 0])
        print(round(nearfit.RidgeCV([1e-3, 1]).fit(X, 3 * X[:, 7]).coef_[7], 3))
        """,
        OMP_NUM_THREADS="2",
    )
    assert found.split() == ["2944", "3.0"]


def test_no_silent_fall_back_from_a_gpu():
    torch = pytest.importorskip("torch")
    with pytest.raises(ValueError, match="CUDA devices"):
        nearfit.NearestNeighbors(device=f"cuda:{torch.cuda.device_count()}").fit(X)
    with pytest.raises(ValueError, match="only dense rows by Euclidean or cosine"):
        nearfit.NearestNeighbors(metric="manhattan", device=torch.device("cpu")).fit(X)
