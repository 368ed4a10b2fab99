"""The part of the converter from format 1 that rebuilds the auto models and the table encoder."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nearfit.runtime.arrays import Array, Floats
from nearfit.storage.values import Record

Fields = dict[str, Any]

# The names of the votes that are not on a column.
_TABLE = " table"
_WHOLE = " whole"
_MOST_INDICATORS = {"distance": 12, "plain": 100, "straight": 100, "curved": 100}


class _Feature(NamedTuple):
    kind: str
    number: int
    label: str  # Format 1 keys its column weights by these.


def _number_features(old: Fields, purpose: str) -> list[_Feature]:
    part = old["part"]
    label = old["column"] if part is None else f"{old['column']} ({part or 'days since 1970'})"
    features = [_Feature("value", 0, label)]
    if purpose == "distance" and old["skewed"]:
        features.append(_Feature("rank", 0, f"{label} (rank)"))
    if purpose == "curved" and old["n_bends"] > 0:
        features += [_Feature("bend", number, "") for number in range(min(old["n_bends"], len(old["knots"])) + 1)]
    if old["has_gaps"]:
        features.append(_Feature("gap", 0, f"{label} is missing"))
    return features


def _category_features(old: Fields, purpose: str) -> list[_Feature]:
    labels = [f"{old['column']} = {level or '(empty)'}" for level in old["levels"]]
    if len(labels) == 2:
        return [_Feature("which of two", 0, labels[1])]
    most = _MOST_INDICATORS[purpose]
    features = [_Feature("level", code, labels[code]) for code in range(min(old["n_repeated"], most))]
    if purpose == "distance" or (purpose != "plain" and len(labels) > most):
        n_means = old["means"].shape[1]
        features += [
            _Feature("mean", number, f"{old['column']} (mean target {number + 1})") for number in range(n_means)
        ]
    return features


def _column(treatment: Record, cells: Fields) -> Record:
    fields = dict(treatment.fields)
    fields["name"] = fields.pop("column")
    if treatment.kind == "Categories":
        return Record("CategoryColumn", fields)
    fields["n_bends"] = max(0, fields["n_bends"])
    if fields["part"] is not None:
        fields["part"] = fields["part"] or "days"
        if fields["name"] in cells:
            fields["has_gaps"] = bool(np.isnat(cells[fields["name"]].fields["instants"]).any())
    return Record("NumberColumn", fields)


class _Table:
    """A model's old treatments, as the columns that its encodings share."""

    def __init__(self, treatments: list[Record], cells: Fields) -> None:
        self._treatments = treatments
        self.columns = Record("TableColumns", {"columns": [_column(treatment, cells) for treatment in treatments]})

    def _features(self, purpose: str) -> list[tuple[int, _Feature]]:
        listers = {"Numbers": _number_features, "Categories": _category_features}
        return [
            (place, feature)
            for place, treatment in enumerate(self._treatments)
            for feature in listers[treatment.kind](treatment.fields, purpose)
        ]

    def encoding(self, purpose: str) -> Record:
        """The features for "distance", or for a "plain", "straight" or "curved" model."""
        features = [
            Record("Feature", {"column": place, "kind": kind, "number": number})
            for place, (kind, number, _) in self._features(purpose)
        ]
        bounded = purpose in ("distance", "curved")
        return Record("Encoding", {"columns": self.columns, "features": features, "bounded": bounded})

    def view(self, purpose: str, by_label: dict[str, float]) -> Record:
        """The table as its neighbours see it. A feature whose label has no weight gets the median one."""
        weights = None
        if by_label:
            usual = np.median(list(by_label.values()))
            weights = np.array([by_label.get(own.label, usual) for _, own in self._features(purpose)], np.float32)
        return Record("TableView", {"encoding": self.encoding(purpose), "weights": weights})


def table_encoder(record: Record) -> Record:
    """A `TableEncoder`."""
    old = record.fields
    names = [column.fields["name"] for column in old["_columns"]]
    new = {"_encoding": _Table(old["_treatments"], {}).encoding("distance"), "n_features_in_": len(names)}
    if names != [f"x{place}" for place in range(len(names))]:
        new["feature_names_in_"] = np.array(names, object)
    return Record(record.kind, old | new)


def _members(ensemble: Fields, table: _Table, target: Record) -> list[Record]:
    """The members, in the order of their weights."""
    members = []
    view = table.view(ensemble["distances"], ensemble["feature_weights"])
    for name, vote in ensemble["votes"].items():
        own_view = view if name == _TABLE else Record("BlockView", {"name": name})
        model, selection = vote.fields["model"], vote.fields["selection"]
        members.append(Record("Vote", {"target": target, "view": own_view, "model": model, "selection": selection}))
    if ensemble["local"] is not None:
        local = ensemble["local"].fields
        fields = {"target": target, "view": view, "model": local["model"]}
        members.append(Record("Local", fields))
    return members


def _mix(weights: list[float] | Floats, n_scores: int) -> Record:
    return Record("Mix", {"weights": np.array(weights, np.float64), "offsets": np.zeros(n_scores)})


def _calibrations(ensemble: Fields) -> list[Record]:
    """A vote's scores are taken as they are. A regression onto classes gets its temperature, on the first reading."""
    regressions = [ensemble[name].fields["beta"] for name in ("local", "linear") if ensemble[name] is not None]
    weights = [[1.0] for _ in ensemble["votes"]] + [[1.0] if beta is None else [beta, 0.0] for beta in regressions]
    return [_mix(own, len(ensemble["baseline"])) for own in weights]


def _linear(ensemble: Fields, intake: Fields, table: _Table, target: Record) -> Record:
    old = ensemble["linear"].fields
    names = list(intake["media"])
    if intake["width"] and not ensemble["treatments"]:
        names.append(_WHOLE)
    blocks = {name: ensemble["sparse_columns"].get(name) for name in names}
    kept = {name: old[name] for name in ("coefficients", "intercepts", "means", "alpha", "selection")}
    features = Record("LinearFeatures", {"encoding": table.encoding(ensemble["basis"]), "blocks": blocks})
    new = {"target": target, "features": features, "slopes": ensemble["slopes"]}
    return Record("Linear", kept | new)


def _medians(ensemble: Fields, intake: Fields, cells: Fields) -> Floats | None:
    """What stands in for a gap in a dense vector, from the best record of the training rows that the file has."""
    if not intake["width"] or _WHOLE in ensemble["sparse_columns"]:
        return None
    rows: Array
    if _WHOLE in ensemble["votes"]:
        rows = ensemble["votes"][_WHOLE].fields["model"].fields["_X"]
    elif cells:
        rows = np.column_stack([cells[name] for name, role in intake["roles"].items() if role == "number"])
    else:
        rows = ensemble["linear"].fields["means"][None]
    if sparse.issparse(rows):
        return None
    medians: Floats = np.median(rows[:: len(rows) // 1000 + 1].astype(np.float64), axis=0)
    return medians


def auto_model(record: Record) -> Record:
    """An `AutoClassifier` or an `AutoRegressor`."""
    old = record.fields
    ensemble, intake, cells = old["_ensemble"].fields, old["_intake"].fields, old["_frame"]
    table = _Table(ensemble["treatments"], cells)
    if record.kind == "AutoClassifier":
        positive = int(ensemble["baseline"][1] <= ensemble["baseline"][0])
        target = Record(
            "Classes", {"classes": old["classes_"], "recorded": np.empty(0, np.int64), "positive": positive}
        )
    else:
        target = Record("Numbers", {})
    members = _members(ensemble, table, target)
    if ensemble["linear"] is not None:
        members.append(_linear(ensemble, intake, table, target))
    blend = {
        "name": old["estimate_"].fields["model"],
        "target": target,
        "preparation": Record("Preparation", {"columns": table.columns, "media": ensemble["media"]}),
        "members": members,
        "calibrations": _calibrations(ensemble),
        "mix": _mix(ensemble["weights"], len(ensemble["baseline"])),
        "baseline": ensemble["baseline"],
    }
    held_out = dict(old["_record"].fields)
    held_out["answers"] = held_out.pop("predictions")
    intervals = None
    if record.kind == "AutoRegressor":  # Every row has the same width, from the absolute errors.
        ascending = np.argsort(held_out["answers"])
        misses = np.column_stack([held_out["losses"][ascending]] * 2)
        fields = {"predictions": held_out["answers"][ascending], "misses": misses, "two_sided": False}
        fields |= {"widths": None, "bounded": []}
        intervals = Record("Intervals", fields)
    predictor = {"blend": Record("Blend", blend), "held_out": Record("HeldOut", held_out), "intervals": intervals}
    new = {
        "_intake": Record(
            "Intake", intake | {"media": ensemble["media"], "medians": _medians(ensemble, intake, cells)}
        ),
        "_router": Record("Router", {"general": Record("Predictor", predictor)}),
        "_table": Record("Table", {"n_rows": old["n_samples_fit_"], "columns": cells}),
        "findings_": [],
    }
    return Record(record.kind, old | new)
