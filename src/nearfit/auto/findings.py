"""The warning that carries each of a fit's findings."""


class FindingWarning(UserWarning):
    """Something was noticed about the training rows that bears on the estimate.

    An auto model's `fit` raises one for each of its `findings_`: an order in time, copies, a repeated identifier, a
    column that gives the target away, or a model that is no better than guessing.

    Examples
    --------
    >>> import warnings, nearfit
    >>> warnings.simplefilter("default", nearfit.FindingWarning)
    """
