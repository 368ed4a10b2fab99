"""From a format-1 manifest to the records of the current format.

Format 1 is a dump of each object's attributes. This turns its records into those of the current format, which are then
checked and built like any others. The rules by which format 1 made features are frozen here.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from nearfit.runtime.arrays import Array
from nearfit.storage.fields import fields_of
from nearfit.storage.format_1.auto import auto_model, table_encoder
from nearfit.storage.values import Json, Parser, Record
from nearfit.tables.table import Text
from nearfit.tables.zones import from_clock, from_instants

_CONVERTERS: dict[str, Callable[[Record], Record]] = {
    "AutoClassifier": auto_model,
    "AutoRegressor": auto_model,
    "TableEncoder": table_encoder,
}


def _added_fields(record: Record) -> dict[str, Any]:
    """Values for the fields that format 1 lacks, which say what its models did."""
    no_network = {"encoder_": None, "revision_": None}
    if record.kind == "ImageEncoder":
        return no_network | {"recipe_": Record("ImageRecipe", {"pooling": "cls", "bit_depth": "stored"})}
    if record.kind == "TextEncoder":
        recipe = None if record.fields["encoder"] is None else Record("TextRecipe", {"pooling": ("mean",)})
        return no_network | {"recipe_": recipe, "terms_": None, "idf_": None}
    if "_kept" in record.fields:  # A neighbour model, which dropped its rows of weight 0.
        return {"_weightless_X": None}
    return {}


def _cells(cells: list[str | None] | Array, zone: str | None) -> Record | Array:
    if isinstance(cells, list):
        return Record("Text", vars(Text.from_cells(cells)))
    if cells.dtype.kind != "M":
        return cells
    dates = from_instants(cells, zone) if zone else from_clock(cells, None)
    return Record("Dates", vars(dates))


class _Parser(Parser):
    def _tagged(self, tag: str, content: Json) -> Any:
        if tag == "frame":
            return {name: _cells(cells, zone) for name, cells, zone in self.parse(content)}
        value = super()._tagged(tag, content)
        if isinstance(value, Record):
            value.fields = _added_fields(value) | value.fields
        return value


def read_format_1(model: Json, fetch: Callable[[str], Array]) -> Record:
    """The record, in the current format, of a format-1 manifest's model."""
    record: Record = _Parser(fetch).parse(model)
    if record.kind in _CONVERTERS:
        record = _CONVERTERS[record.kind](record)
    # The dump also holds whatever else scikit-learn or the user had set on the model.
    fields = fields_of(getattr(import_module("nearfit"), record.kind))
    return Record(record.kind, {name: value for name, value in record.fields.items() if name in fields})
