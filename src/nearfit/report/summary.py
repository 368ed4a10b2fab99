"""A fitted model's facts in words and tables, for the terminal and the page alike."""

from collections import Counter
from typing import Any

import numpy as np

from nearfit.auto.ensemble import TABLE
from nearfit.auto.estimators import AutoModel
from nearfit.auto.explain import shares_of_blend
from nearfit.auto.scores import Estimate
from nearfit.encoding.checkpoint import RECOMMENDED
from nearfit.runtime.text import abridged


def task_of(model: Any) -> str:
    return "classification" if hasattr(model, "classes_") else "regression"


def headline(estimate: Estimate) -> str:
    ours, baseline = estimate.scores[estimate.model], estimate.scores["baseline"]
    if estimate.loss == "error":
        return (
            f"Expect {ours['error'].text('error')} of new rows to be classified wrongly. "
            f"Always guessing the most common class gets {baseline['error'].mean:.1%} wrong."
        )
    return (
        f"Expect predictions for new rows to be off by {ours['rmse'].text('rmse')} (root mean square). "
        f"Always guessing the mean is off by {baseline['rmse'].text('rmse').split(' ±')[0]}."
    )


def choices(model: AutoModel) -> list[list[str]]:
    """What was chosen, as (subject, choice) rows."""
    ensemble, rows = model._ensemble, []
    classes = f", {ensemble.n_classes:,} classes" if ensemble.n_classes else ""
    rows.append(["task", f"{task_of(model)}, {model.n_samples_fit_:,} rows{classes}"])
    if ensemble.main_view is not None:
        vote = ensemble.votes[ensemble.main_view]
        picks = f"best {vote.selection.best}, one-SE {vote.selection.one_se}"
        settings = "".join(f", {name} {value}" for name, value in (vote.model.metric_params or {}).items())
        learned = ", learned column weights" if ensemble.main_view == TABLE and ensemble.feature_weights else ""
        rows.append(["k", f"{vote.model.n_neighbors} ({picks}), {vote.model.weights} weights"])
        rows.append(["distance", f"{vote.model.metric}{settings}{learned}"])
    if ensemble.linear:
        selection = ensemble.linear.selection
        rows.append(
            ["alpha", f"{ensemble.linear.alpha:.4g} (best {selection.best:.4g}, one-SE {selection.one_se:.4g})"]
        )
    if len(shares := shares_of_blend(ensemble)) > 1:
        rows.append(["blend", ", ".join(f"{name} {share:.0%}" for name, share in shares.items())])
    return rows


def coefficient_rows(model: AutoModel, most: int, most_classes: int = 6) -> list[list[Any]]:
    """The straight linear model's coefficients, in each column's own units, with a heading row."""
    slopes, classes = model._ensemble.slopes, getattr(model, "classes_", None)
    if not slopes:
        return []
    titles = (
        ["coefficient"]
        if classes is None
        else [f"score for {label}" for label in classes[len(classes) == 2 :][:most_classes]]
    )
    rows = [[term, *(f"{value:.6g}" for value in np.asarray(values)[: len(titles)])] for term, values in slopes.items()]
    # When they do not all fit, the rare levels of a category give way first.
    seen, ranks = Counter[str](), []
    for term, *_ in rows:
        seen[term.split(" = ")[0]] += 1
        ranks.append(seen[term.split(" = ")[0]])
    shown = [rows[place] for place in sorted(np.argsort(ranks, kind="stable")[:most])]
    more = [[f"… and {len(rows) - most:,} more", *[""] * len(titles)]] * (len(rows) > most)
    return [["term", *titles], *shown, *more]


def reading_notes(model: AutoModel) -> list[str]:
    """Which columns were dropped, and which encoder read text or images."""
    words = model.treatments_.items()
    dropped = [f"{name} ({how.removeprefix('dropped: ')})" for name, how in words if how.startswith("dropped")]
    notes = [f"Dropped {abridged(dropped)}."] if dropped else []
    for name, encoder in model._intake.media.items():
        better = f" For better features, install the 'embed' extra and use --encoder {RECOMMENDED[encoder.kind]}."
        notes.append(f"Encoded {name!r} by {encoder.description}." + better * (encoder.encoder is None))
    return notes


def as_json(estimate: Estimate) -> dict[str, Any]:
    def number(value: float) -> float | None:
        return value if np.isfinite(value) else None

    models = {
        name: {loss: {"estimate": number(score.mean), "se": number(score.se)} for loss, score in own.items()}
        for name, own in estimate.scores.items()
    }
    task = "classification" if estimate.loss == "error" else "regression"
    main = {
        "task": task,
        "loss": estimate.loss,
        "estimate": estimate.mean,
        "se": number(estimate.se),
        "baseline": estimate.baseline,
    }
    return main | {"model": estimate.model, "method": estimate.method, "n_scored": estimate.n_rows, "models": models}
