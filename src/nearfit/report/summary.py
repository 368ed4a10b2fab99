"""A fitted model's facts in words and tables, for the terminal and the page alike."""

import math
from collections import Counter
from typing import Any

import numpy as np

from nearfit.auto.estimate import Estimate
from nearfit.auto.model import AutoModel
from nearfit.auto.quality import Quality
from nearfit.encoding.checkpoint import RECOMMENDED
from nearfit.estimators.linear import LinearRegression
from nearfit.runtime.text import abridged, cell_text, rounded
from nearfit.tables.labels import CLASSIFICATION, REGRESSION

_MOST_CLASSES_SHOWN = 6
_RARE = 0.2


def task_of(model: object) -> str:
    """Whether a fitted model is for classification or regression."""
    return CLASSIFICATION if hasattr(model, "classes_") else REGRESSION


def _of_a_rare_class(quality: Quality | None) -> str:
    """What the ranking is worth, if the positive class is so rare that the error rate says little."""
    if quality is None or quality.positive is None or not quality.thresholds:
        return ""
    n_rows = {own.label: own.n_rows for own in quality.classes}
    share = n_rows[quality.positive] / sum(n_rows.values())
    if share > _RARE:
        return ""
    return (
        f"{share:.1%} of the rows are “{cell_text(quality.positive)}”. Among the tenth that the model ranks likeliest, "
        f"that is {quality.scores['lift'].text('lift')} times as common. "
    )


def headline(estimate: Estimate) -> str:
    """What to expect, beside the baseline, in a few sentences."""
    ours, baseline, quality = estimate.scores[estimate.model], estimate.scores["baseline"], estimate.quality
    doubt = "" if quality is None or quality.beats_the_baseline else " The model is not clearly better than that."
    if estimate.loss == "error":
        return (
            f"{_of_a_rare_class(quality)}Expect {ours['error'].text('error')} of new rows to be classified wrongly. "
            f"Always guessing the most common class gets {baseline['error'].mean:.1%} wrong.{doubt}"
        )
    return (
        f"Expect predictions for new rows to be off by {ours['rmse'].text('rmse')} (root mean square). "
        f"Always guessing the mean is off by {rounded(baseline['rmse'].mean)}.{doubt}"
    )


def choices(model: AutoModel) -> list[list[str]]:
    """What was chosen, as (subject, choice) rows."""
    task = f"{task_of(model)}, {model.n_samples_fit_:,} rows"
    if hasattr(model, "classes_"):
        task += f", {len(model.classes_):,} classes"
    rows = [["task", task], *([subject, words] for subject, words in model.choices_.items())]
    if len(model.blend_) > 1:
        rows.append(["blend", ", ".join(f"{name} {share:.0%}" for name, share in model.blend_.items())])
    return rows


def importance_shares(model: AutoModel) -> dict[str, float]:
    """Each column's share of the rise in held-out loss that shuffling brings, largest first."""
    rises = {name: max(rise, 0.0) for name, rise in getattr(model, "importances_", {}).items()}
    total = sum(rises.values())
    return {name: rise / total for name, rise in rises.items()} if total else {}


def _leading_terms(terms: list[str], most: int) -> list[str]:
    """The terms that fit, in their own order. The rare levels of a category give way first."""
    n_seen: Counter[str] = Counter()
    ranks = {}
    for term in terms:
        column = term.split(" = ")[0]
        n_seen[column] += 1
        ranks[term] = n_seen[column]
    leading = set(sorted(terms, key=ranks.__getitem__)[:most])
    return [term for term in terms if term in leading]


def coefficient_rows(model: AutoModel, most: int) -> list[list[str]]:
    """The straight linear model's coefficients, in each column's own units, with a heading row."""
    coefficients = model.coefficients_
    if not coefficients:
        return []
    titles = ["coefficient"]
    if hasattr(model, "classes_"):
        # Two classes have one score, which is the second's.
        scored = model.classes_[1:] if len(model.classes_) == 2 else model.classes_[:_MOST_CLASSES_SHOWN]
        titles = [f"score for {label}" for label in scored]
    rows = [["term", *titles]]
    for term in _leading_terms(list(coefficients), most):
        rows.append([term, *(f"{value:.6g}" for value in coefficients[term][: len(titles)])])
    if len(coefficients) > most:
        rows.append([f"… and {len(coefficients) - most:,} more", *[""] * len(titles)])
    return rows


def reading_notes(model: AutoModel) -> list[str]:
    """Which columns were dropped, and which encoder read text or images."""
    treatments = model.treatments_.items()
    dropped = [f"{name} ({how.removeprefix('dropped: ')})" for name, how in treatments if how.startswith("dropped")]
    notes = [f"Dropped {abridged(dropped)}."] if dropped else []
    for name, encoder in model.encoders_.items():
        note = f"Encoded {name!r} by {encoder.description}."
        if encoder.encoder is None:
            note += f" For better features, install the 'embed' extra and use --encoder {RECOMMENDED[encoder.kind]}."
        notes.append(note)
    return notes


def _json_number(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _quality_as_json(quality: Quality | None) -> dict[str, Any]:
    if quality is None:
        return {}
    facts: dict[str, Any] = {}
    for name, (mean, se) in quality.scores.items():
        facts |= {name: _json_number(mean), f"{name}_se": _json_number(se)}
    if quality.classes:
        facts["classes"] = [
            {
                "label": label,
                "n_rows": n_rows,
                "recall": _json_number(recall.mean),
                "precision": _json_number(precision.mean),
            }
            for label, n_rows, recall, precision in quality.classes
        ]
    if quality.positive is not None:
        facts |= {"positive": quality.positive, "thresholds": [own._asdict() for own in quality.thresholds]}
    return facts


def as_json(estimate: Estimate) -> dict[str, Any]:
    """An estimate with the keys that `--json` documents."""
    models = {
        name: {loss: {"estimate": _json_number(mean), "se": _json_number(se)} for loss, (mean, se) in scores.items()}
        for name, scores in estimate.scores.items()
    }
    of_intervals = {"coverage": estimate.coverage, "width": estimate.width}
    return {name: _json_number(score.mean) for name, score in of_intervals.items() if score} | {
        "task": CLASSIFICATION if estimate.loss == "error" else REGRESSION,
        "loss": estimate.loss,
        "estimate": estimate.mean,
        "se": _json_number(estimate.se),
        "baseline": estimate.baseline,
        "model": estimate.model,
        "method": estimate.method,
        "n_scored": estimate.n_rows,
        "applies_to": estimate.applies_to or None,
        "alternatives": [
            {"applies_to": applies_to, "estimate": mean, "se": _json_number(se)}
            for applies_to, mean, se in estimate.alternatives
        ],
        "models": models,
        **_quality_as_json(estimate.quality),
    }


def _json_numbers(**values: Any) -> dict[str, float | None]:
    return {name: _json_number(float(value)) for name, value in values.items()}


def regression_as_json(model: LinearRegression) -> dict[str, Any]:
    """The figures of a fit with an intercept and one target, with the keys that `--json` documents."""
    columns = (
        np.append(model.intercept_, model.coef_),
        np.append(model.intercept_se_, model.coef_se_),
        np.append(model.intercept_t_, model.coef_t_),
        np.append(model.intercept_p_, model.coef_p_),
        *model.conf_int().T,
        np.append(np.nan, model.vif_),
    )
    terms = [
        {"term": name, **_json_numbers(coefficient=value, se=se, t=t, p=p, lower=lower, upper=upper, vif=vif)}
        for name, value, se, t, p, lower, upper, vif in zip(["intercept", *model.terms_], *columns, strict=True)
    ]
    return {
        "cov_type": model.cov_type,
        "n_clusters": model.n_clusters_,
        "residual_dof": model.residual_dof_,
        **_json_numbers(residual_sd=model.residual_sd_, r2=model.r2_, adjusted_r2=model.adjusted_r2_),
        **_json_numbers(f=model.f_, f_p=model.f_p_, log_likelihood=model.log_likelihood_),
        **_json_numbers(aic=model.aic_, bic=model.bic_),
        "terms": terms,
        "aliased": model.aliased_,
        "reference_levels": model.reference_levels_,
        "joint_tests": {
            name: {"dof": test.dof, **_json_numbers(f=test.f, p=test.p)} for name, test in model.joint_tests_.items()
        },
    }
