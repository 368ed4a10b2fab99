"""A kernel fades neighbours out with distance, which turns a jumpy average into a smooth curve."""

import matplotlib.pyplot as plt
import numpy as np

import nearfit

rng = np.random.default_rng(0)
x, grid, distances = rng.random((100, 1)), np.linspace(0, 1, 400)[:, None], np.linspace(0, 3, 200)
y = np.sin(4 * x[:, 0]) + rng.normal(0, 0.3, 100)

_, (shapes, fits) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for kernel in (nearfit.epanechnikov, nearfit.tricube, nearfit.gaussian, nearfit.exponential, nearfit.sharp):
    shapes.plot(distances, kernel(distances), label=kernel.__name__)
shapes.set(xlabel="distance / bandwidth", ylabel="weight")
shapes.legend()
fits.scatter(x, y, s=10, color="grey")
for weights in ("uniform", "tricube"):
    fits.plot(grid, nearfit.KNeighborsRegressor(30, weights=weights).fit(x, y).predict(grid), label=weights)
fits.plot(grid, nearfit.LocalLinearRegressor(30, alpha=0).fit(x, y).predict(grid), label="local linear")
fits.legend()
plt.show()
