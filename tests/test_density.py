"""Kernel density estimates against sums written out in full."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special
from scipy.spatial.distance import cdist
from sklearn import neighbors as peers

from nearfit import KernelDensity

LOG_KERNELS = {
    "gaussian": lambda t: -t * t / 2,
    "exponential": lambda t: -t,
    "sharp": lambda t: -8 * t,
    "tophat": lambda t: np.log(1.0 * (t < 1)),
    "epanechnikov": lambda t: np.log(np.maximum(1 - t * t, 0)),
    "linear": lambda t: np.log(np.maximum(1 - t, 0)),
    "cosine": lambda t: np.log(np.cos(np.pi * t / 2) * (t < 1)),
    "tricube": lambda t: 3 * np.log(np.maximum(1 - t**3, 0)),
}
X = np.random.default_rng(0).normal(size=(300, 3))
pytestmark = pytest.mark.filterwarnings("ignore:divide by zero")


def log_densities(distances, weights, kernel, bandwidth, width):
    def on_shell(t):
        return np.exp(LOG_KERNELS[kernel](np.float64(t))) * t ** (width - 1)

    moment = sum(integrate.quad(on_shell, *ends, epsabs=0, epsrel=1e-12)[0] for ends in ((0, 1), (1, np.inf)))
    volume = 2 * np.pi ** (width / 2) / special.gamma(width / 2) * moment * bandwidth**width
    return special.logsumexp(LOG_KERNELS[kernel](distances / bandwidth), 1, weights / weights.sum()) - np.log(volume)


@pytest.mark.parametrize("kernel", LOG_KERNELS)
@given(seed=st.integers(0, 10**6), width=st.sampled_from([1, 2, 4, 19]), bandwidth=st.sampled_from([0.01, 0.4, 6.0]))
def test_any_density_matches_the_full_sum(kernel, seed, width, bandwidth):
    rng = np.random.default_rng(seed)
    rows = 1e6 + rng.normal(size=(rng.choice([1, 70, 1500]), width))
    queries = np.vstack([rows[:3], 1e6 + rng.normal(size=(9, width)) * 10.0 ** rng.integers(-1, 3, (9, 1))])
    weights = 10.0 ** rng.integers(-9, 9, len(rows)) * (np.arange(len(rows)) % 5 < 4)
    metric = rng.choice(["euclidean", "cityblock"]) if kernel in ("gaussian", "linear") else "euclidean"
    model = KernelDensity(kernel=kernel, bandwidth=bandwidth, metric=metric).fit(rows, sample_weight=weights)
    expected = log_densities(cdist(queries, rows, metric), weights, kernel, bandwidth, width)
    assert_allclose(model.score_samples(queries), expected, rtol=1e-11, atol=1e-10)


@pytest.mark.parametrize("kernel", ["gaussian", "tophat"])
@pytest.mark.parametrize("bandwidth", [0.9, "scott", "silverman"])
def test_scikit_learn_s_scores_and_samples(kernel, bandwidth):
    ours, theirs = (kind(kernel=kernel, bandwidth=bandwidth).fit(X) for kind in (KernelDensity, peers.KernelDensity))
    assert_allclose(ours.score(X), theirs.score(X))
    assert_allclose(ours.sample(9, 0), theirs.sample(9, 0))


@pytest.mark.parametrize(
    ("kernel", "metric"), [("gaussian", "euclidean"), ("linear", "euclidean"), ("gaussian", "cityblock")]
)
def test_no_bandwidth_is_likelier_than_the_chosen_one(kernel, metric):
    distances = cdist(X, X, metric) + np.diag(np.full(len(X), np.inf))

    def likelihood(bandwidth):
        return log_densities(distances, np.ones(len(X)), kernel, bandwidth, 3).mean()

    chosen = KernelDensity(bandwidth="loo", kernel=kernel, metric=metric).fit(X).bandwidth_
    assert likelihood(chosen) > max(map(likelihood, np.geomspace(0.05, 20, 60))) - 1e-4


def test_the_chosen_bandwidth_follows_the_units_and_ignores_copies():
    plain, scaled, doubled = (KernelDensity(bandwidth="loo").fit(rows).bandwidth_ for rows in (X, 1e5 * X, [*X, *X]))
    assert_allclose([scaled / 1e5, doubled], plain, rtol=5e-3)
    with pytest.raises(ValueError, match="two rows that differ"):
        KernelDensity(bandwidth="loo").fit(np.ones((5, 2)))
