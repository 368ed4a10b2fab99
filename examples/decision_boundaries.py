"""A larger k smooths the boundary. The heights and weights are simulated."""

import matplotlib.pyplot as plt
import numpy as np

import nearfit

rng = np.random.default_rng(0)
sex = rng.choice(["female", "male"], 200)
height = rng.normal(np.where(sex == "male", 177, 164), 7)
X = np.column_stack([height, rng.normal(0.7 * height - np.where(sex == "male", 44, 50), 9)])

_, axes = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
for k, ax in zip([1, 9, 75], axes, strict=True):
    nearfit.plot_decision_regions(nearfit.KNeighborsClassifier(k).fit(X, sex), X, sex, ax=ax)
    ax.set(title=f"k = {k}", xlabel="height (cm)", ylabel="weight (kg)")
plt.show()
