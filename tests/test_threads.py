"""Threads under errors, Ctrl-C and forks."""

import gc
import multiprocessing
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import pytest
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits

from nearfit.runtime.blas import serial_blas
from nearfit.runtime.threads import thread_map, using_threads
from nearfit.search.dense import points
from nearfit.search.dense.distances import points_of
from nearfit.search.dense.rows import DenseRows

from support import needs_fork, needs_posix, python


@pytest.fixture(autouse=True)
def two_threads():
    with using_threads(2):
        yield


def on_caller_and_helper(on_caller, on_helper):
    """A `thread_map` in which each of the two threads is sure to take one item."""
    both_started = threading.Barrier(2, timeout=30)

    def work(_):
        both_started.wait()
        return on_caller() if threading.current_thread() is threading.main_thread() else on_helper()

    return thread_map(work, range(2))


def press_ctrl_c():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def test_the_error_is_the_one_that_a_loop_would_raise():
    finished = []

    def work(item):
        time.sleep(0.2 if item == 0 else 0)
        finished.append(item)
        raise ValueError(f"item {item}")

    with pytest.raises(ValueError, match="item 0"):
        thread_map(work, range(100))
    assert max(finished) <= 1


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("caller_fails", [True, False])
def test_no_thread_outlives_a_failed_call(error, caller_fails):
    finished = []

    def fail():
        raise error

    def slow():
        time.sleep(0.1)
        finished.append(True)

    with pytest.raises(error):
        on_caller_and_helper(*((fail, slow) if caller_fails else (slow, fail)))
    assert finished


@needs_posix
def test_no_thread_outlives_repeated_ctrl_c():
    finished = []

    def keep_pressing():
        for _ in range(4):
            time.sleep(0.05)
            press_ctrl_c()
        time.sleep(0.2)
        finished.append(True)

    with pytest.raises(KeyboardInterrupt):
        on_caller_and_helper(lambda: None, keep_pressing)
    assert finished


@pytest.mark.parametrize("nested_threads", [1, 2])
@needs_posix
def test_ctrl_c_stops_a_long_item_at_its_nested_calls(nested_threads):
    signal.siginterrupt(signal.SIGINT, False)  # as importing polars does
    steps = []

    def step(number):
        steps.append(number)
        if number == 3:
            press_ctrl_c()
        time.sleep(0.01)

    def fold():
        with using_threads(nested_threads):
            thread_map(step, range(3000))

    with pytest.raises(KeyboardInterrupt):
        on_caller_and_helper(lambda: None, fold)
    taken = len(steps)
    time.sleep(0.05)
    assert len(steps) == taken < 300
    assert thread_map(abs, [-1, -2, -3]) == [1, 2, 3]


@needs_posix
def test_a_caught_ctrl_c_during_a_search_of_converted_queries():
    code = """
        import os, signal, threading, time
        import numpy as np, nearfit
        rng = np.random.default_rng(0)
        model = nearfit.NearestNeighbors(metric="manhattan", n_jobs=2).fit(rng.normal(size=(400_000, 40)))
        queries = rng.integers(3, size=(150_000, 40))
        expected = model.kneighbors(queries[:100])[1]
        for _ in range(2):
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                model.kneighbors(queries)
            except KeyboardInterrupt:
                before = time.process_time()
                time.sleep(0.3)
                print(time.process_time() - before < 0.02)
        print(np.array_equal(model.kneighbors(queries[:100])[1], expected))
    """
    assert python(code).split() == ["True"] * 3


@pytest.mark.parametrize("kind", [points.EUCLIDEAN, points.COSINE])
def test_points_keep_their_rows_alive(kind):
    X = np.ones((3, 2))
    rows, described = weakref.ref(X), points_of(X, kind)
    del X
    gc.collect()
    assert rows().ctypes.data == described.address


def test_threads_serve_after_the_main_thread_has_ended():
    code = """
        import threading
        from nearfit.runtime.threads import thread_map, using_threads

        def serve():
            threading.main_thread().join()
            with using_threads(2):
                print(*thread_map(abs, [-1, -2]))

        with using_threads(2):
            thread_map(abs, [-1, -2])
        threading.Thread(target=serve).start()
    """
    assert python(code) == "1 2\n"


@contextmanager
def held_by_another_thread(lock, seconds):
    entered, finished = threading.Event(), threading.Event()

    def hold():
        with lock:
            entered.set()
            finished.wait(seconds)

    thread = threading.Thread(target=hold)
    thread.start()
    entered.wait()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def succeeds_in_a_child(check):
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode == 0


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@needs_fork
def test_a_child_has_helpers_of_its_own():
    on_caller_and_helper(int, int)
    assert succeeds_in_a_child(lambda: on_caller_and_helper(int, int))


@pytest.mark.parametrize("lock", [global_compiler_lock, ffi.lib._lock], ids=["numba", "llvm"])
@needs_fork
def test_a_fork_while_another_thread_compiles(lock):
    def take_lock():
        with lock:
            pass

    with held_by_another_thread(lock, 0.2):
        assert succeeds_in_a_child(take_lock)


@pytest.mark.skipif(not hasattr(cached_property(int), "lock"), reason="this Python's cached properties take no lock")
@needs_fork
def test_a_fork_while_another_thread_builds_an_index():
    with held_by_another_thread(DenseRows.space.lock, 100):
        assert succeeds_in_a_child(lambda: DenseRows(np.eye(3), points.EUCLIDEAN, 2.0, None).space)


@pytest.fixture
def two_blas_threads():
    with threadpool_limits(2, "blas"):
        OpenBLASController.clear_controlling_thread()
        yield


def test_the_last_thread_to_leave_frees_blas(two_blas_threads):
    with ThreadPoolExecutor(1) as other:
        other.submit(serial_blas.__enter__).result()
        with serial_blas:
            other.submit(serial_blas.__exit__).result()
            assert blas_threads() == {1}
        assert blas_threads() == {2}


@needs_fork
def test_a_child_keeps_only_its_own_hold_on_blas(two_blas_threads):
    def is_free():
        assert blas_threads() == {2}

    def is_held_until_it_leaves():
        assert blas_threads() == {1}
        serial_blas.__exit__()
        is_free()

    with held_by_another_thread(serial_blas, 100):
        assert succeeds_in_a_child(is_free)
        with serial_blas:
            assert succeeds_in_a_child(is_held_until_it_leaves)
