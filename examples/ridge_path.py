"""As alpha falls, the coefficients grow from 0 to least squares. One factorisation gives the whole path."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes

import nearfit

X, y = load_diabetes(return_X_y=True, as_frame=True)
model = nearfit.RidgeCV(rule="one_se").fit(X, y)

_, (path, curve) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
model.plot_path(path, x="dof")
model.selection_.plot(curve, x="dof")
plt.show()
