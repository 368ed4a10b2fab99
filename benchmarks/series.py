"""`SeriesEncoder` beside aeon's MiniRocket, the auto models on series, and the cost of long text.

aeon needs an older numba, so it runs in the interpreter that AEON_PYTHON names.
"""

import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd

import nearfit

from harness import DATA, header, row, timed, wanted

SHAPES = [(50, 150, 1), (1000, 500, 1), (200, 5000, 1), (20_000, 30, 1), (500, 300, 12)]
N_FEATURES = 9996  # MiniRocket takes multiples of 84.
MINIROCKET = """
import json, sys, time
import numpy as np
from aeon.transformations.collection.convolution_based import MiniRocket
n_rows, length, n_channels = json.loads(sys.argv[1])
X = np.random.default_rng(0).normal(size=(n_rows, n_channels, length)).cumsum(axis=2).astype(np.float32)
MiniRocket().fit_transform(X[:9])
times = []
while len(times) < 5 and sum(times) < 1.5:
    start = time.perf_counter()
    MiniRocket(n_jobs=-1).fit_transform(X)
    times.append(time.perf_counter() - start)
print(min(times))
"""


def convolutions():
    header("series × length × channels", "nearfit, s", "MiniRocket, s", "ratio")
    peer = Path(os.environ.get("AEON_PYTHON", "AEON_PYTHON"))
    for shape in SHAPES:
        if wanted(name := " × ".join(f"{size:,}" for size in shape), peer):
            X = np.random.default_rng(0).normal(size=shape).cumsum(axis=1).astype(np.float32)
            encoder = nearfit.SeriesEncoder(N_FEATURES)
            encoder.fit_transform(X[:9])
            # The features are dropped at once, as the peer's are.
            seconds, _ = timed(lambda X=X, encoder=encoder: encoder.fit_transform(X).shape)
            theirs = float(subprocess.check_output([peer, "-c", MINIROCKET, json.dumps(shape)]))
            row(name, seconds, theirs, f"**{theirs / seconds:.1f}x**")


def series():
    header("series, standard split", "vote alone", "blend", "fit, s")
    for path in sorted((DATA / "series").glob("*.npz")):
        if wanted(path.stem):
            data = np.load(path)
            vote = nearfit.AutoClassifier(model="knn", metric="dtw").fit(data["X_train"], data["y_train"])
            start = time.perf_counter()
            blend = nearfit.AutoClassifier(metric="dtw").fit(data["X_train"], data["y_train"])
            seconds = time.perf_counter() - start
            row(path.stem, *(f"{1 - own.score(data['X_test'], data['y_test']):.1%}" for own in (vote, blend)), seconds)


def long_text():
    """Each note is banking77's messages joined at random, with one from its class."""
    header("notes × characters", "CPU-seconds")
    path = DATA / "objects/banking77.csv"
    for n_rows, length in [(100, 1000), (1000, 1000), (10_000, 1000), (1000, 10_000)]:
        if wanted(name := f"{n_rows:,} × {length:,}", path):
            messages, rng = pd.read_csv(path), np.random.default_rng(0)
            texts, codes = messages["text"].to_numpy(), pd.factorize(messages["category"])[0]
            y = rng.integers(4, size=n_rows)
            of_class = [texts[codes == code] for code in range(4)]
            notes = [" ".join([*rng.choice(texts, length // 60), rng.choice(of_class[code])]) for code in y]
            start = time.process_time()
            nearfit.AutoClassifier().fit({"note": notes}, y)
            row(name, time.process_time() - start)
