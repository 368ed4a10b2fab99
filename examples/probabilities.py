"""A raw vote calls classes impossible. A pseudo count or a softmax leaves room for doubt."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_moons

import nearfit

X, y = make_moons(200, noise=0.3, random_state=0)
settings = {"raw": {}, "smoothed: pseudo_count=1": {"pseudo_count": 1}, "softened: beta=3": {"beta": 3}}

_, axes = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
for (title, smoothing), ax in zip(settings.items(), axes, strict=True):
    nearfit.plot_probability_map(nearfit.KNeighborsClassifier(5, **smoothing).fit(X, y), X, y, ax=ax)
    ax.set_title(title)
plt.show()
