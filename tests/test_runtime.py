"""Compiling, caching, threads and processors."""

import multiprocessing
import platform
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nearfit import NearestNeighbors
from nearfit.search.dense.processor import available_screens

from support import ROOT, needs_fork, python

X = np.random.default_rng(0).normal(size=(6000, 40))
COUNT_COMPILATIONS = """
    import numpy as np, nearfit
    from numba.core import event
    X = np.random.default_rng(0).normal(size=({rows}, 20))
    with event.install_recorder("numba:compile") as compiled:
        rows = nearfit.NearestNeighbors(1).fit(X).kneighbors(X)[1]
    print(bool(compiled.buffer), (rows[:, 0] == np.arange(len(X))).all())
"""
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="compiles for x86")


def search(_=None):
    return NearestNeighbors().fit(X).kneighbors(X[:900])[1]


@needs_fork
def test_threads_and_forked_children():
    expected = search()
    with ThreadPoolExecutor(4) as threads, multiprocessing.get_context("fork").Pool(1) as child:
        for found in [*threads.map(search, range(4)), child.apply_async(search).get(120)]:
            assert_array_equal(found, expected)


@pytest.mark.thorough
def test_two_first_runs_at_once_leave_a_sound_cache(tmp_path):
    def once(_=None):
        return python(COUNT_COMPILATIONS.format(rows=20), NEARFIT_CACHE=str(tmp_path)).split()

    with ThreadPoolExecutor(2) as threads:
        assert all(right == "True" for _, right in threads.map(once, range(2)))
    assert once() == ["False", "True"]
    damaged = min((tmp_path / "kernels").iterdir(), key=lambda path: path.stat().st_size)
    damaged.write_bytes(damaged.read_bytes()[:-9])
    assert once() == ["True", "True"]


@pytest.mark.thorough
def test_nowhere_to_write(tmp_path):
    (tmp_path / "file").touch()
    assert python(COUNT_COMPILATIONS.format(rows=20), NEARFIT_CACHE=str(tmp_path / "file")).split() == ["True", "True"]


def test_an_unsupported_screen_is_refused(monkeypatch):
    monkeypatch.setenv("NEARFIT_SCREEN", "abacus")
    with pytest.raises(ValueError, match="does not run here"):
        search()


@pytest.mark.thorough
def test_a_processor_with_no_vector_extensions():
    code = """
        import numpy as np
        from nearfit.search.dense import index, points, processor
        X = np.random.default_rng(0).normal(size=(3000, 19)).astype(np.float16)
        expected = np.argsort(((X[:50, None] - X.astype(float)) ** 2).sum(axis=2), axis=1)[:, :40]
        for method in ("screen", "tree"):
            print(np.array_equal(index.DenseIndex(X, points.EUCLIDEAN, method=method).query(X[:50], 40).rows, expected))
        print(*processor.available_screens())
    """
    assert python(code, NUMBA_CPU_NAME="generic").split() == ["True", "True", "blas"]


@pytest.mark.skipif("vnni" in available_screens(), reason="the contract tests run the real instructions")
@pytest.mark.thorough
def test_avx512_on_a_software_model():
    path = ROOT / "tests" / "avx512_model.py"
    assert python(path.read_text("utf-8"), NEARFIT_CACHE=str(path)).split() == ["True"] * 3 + ["compress", "vpdpbusd"]


@x86_only
@pytest.mark.thorough
def test_amx_on_a_software_model():
    """Most machines lack AMX, so its four instructions are replaced by loops that follow Intel's definitions."""
    code = (ROOT / "tests" / "amx_model.py").read_text("utf-8")
    assert python(code, NEARFIT_CACHE=str(ROOT / "tests" / "amx_model.py")) == "True\n"


@x86_only
def test_amx_compiles_to_its_instructions():
    code = """
        from numba import njit
        from nearfit.search.dense.instruction_sets.amx import AMX
        from nearfit.search.dense.tiles import set_up_step, strip_test

        set_up, test_strip = set_up_step(AMX.set_up), strip_test(AMX.product)

        @njit("int64(int64)")
        def use(n):
            set_up()
            return test_strip((n, n, n, n, n, n, n, n), n, 1.0, n)

        assembly = use.inspect_asm(use.signatures[0])
        print(all(name in assembly for name in ("ldtilecfg", "tileloadd", "tdpbusd", "tilestored")))
    """
    assert python(code, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES="+amx-tile,+amx-int8") == "True\n"
