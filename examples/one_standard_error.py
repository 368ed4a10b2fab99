"""The lowest point of a noisy curve is partly luck. The one-SE rule takes the simplest model that is as good."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_moons

import nearfit

X, y = make_moons(300, noise=0.35, random_state=0)
model = nearfit.KNeighborsClassifierCV(range(1, 150, 4), weights="uniform", cv=10, rule="one_se").fit(X, y)

_, (by_k, by_dof) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
model.selection_.plot(by_k)
model.selection_.plot(by_dof, x="dof")
plt.show()
