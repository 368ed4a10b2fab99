"""Timing, data and printing for the benchmarks."""

import gzip
import os
import platform
import re
import time
import tracemalloc
from pathlib import Path

import numpy as np

from nearfit.runtime.threads import thread_count
from nearfit.search.dense.processor import available_screens

DATA = Path(os.environ.get("NEARFIT_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
FASHION = Path("/usr/share/datasets/fashion-mnist")
ONLY = ""
ALONE = False


def machine():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text("utf-8"))[1] if info.exists() else platform.processor()
    return f"{model}, {thread_count()} threads, screens: {', '.join(available_screens())}"


def wanted(name, *needs):
    """Whether to run a case. Says so if its data is absent."""
    if absent := [str(path) for path in needs if not path.exists() and re.search(ONLY, name)]:
        row(name, f"skipped: no {absent[0]}")
    return bool(re.search(ONLY, name)) and not absent


def header(*titles):
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def timed(work, budget=1.5):
    """The least time of up to five runs, and a result. Slow work runs once."""
    times = []
    time.sleep(0.15)  # The last library's idle threads spin for a while.
    while len(times) < 5 and sum(times) < budget:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def megabytes(work):
    """Peak memory allocated during some work, less the arrays that it returns."""
    tracemalloc.start()
    result = work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return round((peak - sum(part.nbytes for part in result if isinstance(result, tuple))) / 1e6)


def race(name, ours, peers, agrees, *notes):
    """One row: nearfit, the fastest peer and the ratio. `agrees` checks our result against that peer's."""
    ours()  # Compiles.
    seconds, result = timed(ours)
    if ALONE:
        return row(name, seconds, "", "", "", *notes)
    times = {peer: timed(work) for peer, work in peers.items()}
    fastest = min(times, key=lambda peer: times[peer][0])
    assert agrees(result, times[fastest][1]), f"{name}: the answers differ"
    beside = f"{times['scikit-learn'][0] / seconds:.1f}x" if "scikit-learn" in times else ""
    row(name, seconds, f"{fastest} {times[fastest][0]:.3g}", f"**{times[fastest][0] / seconds:.1f}x**", beside, *notes)


def race_header(*notes):
    header("case", "nearfit, s", "fastest peer, s", "ratio", "vs scikit-learn", *notes)


def vectors(kind, n_rows, width, dtype="float32", seed=0):
    """The kind "clustered" is 50 clusters in up to 24 latent dimensions, plus noise."""
    rng = np.random.default_rng(seed)
    if kind == "uniform":
        X = rng.random((n_rows, width), np.float32)
    elif kind == "duplicates":
        X = vectors("clustered", 1 + n_rows // 100, width)[rng.integers(1 + n_rows // 100, size=n_rows)]
    else:
        latent = min(width, 24)
        points = 2 * rng.normal(size=(50, latent))[rng.integers(50, size=n_rows)] + rng.normal(size=(n_rows, latent))
        X = points.astype(np.float32) @ rng.standard_normal((latent, width), np.float32)
        X += 0.3 * rng.standard_normal((n_rows, width), np.float32)
    return ((X - X.min()) * (255 / np.ptp(X)) if dtype == "uint8" else X).astype(dtype, copy=False)


def fashion(n_queries=3000):
    def images(part):
        return np.frombuffer(
            gzip.decompress((FASHION / f"{part}-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16
        )

    return images("train").reshape(-1, 784), images("t10k").reshape(-1, 784)[:n_queries]
