"""Typed tables from what Python holds, and the grammar of cells."""

import datetime as dt
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal
from scipy import sparse

from nearfit.tables import dates, zones
from nearfit.tables.columns import Column
from nearfit.tables.labels import infer_task, match_classes, one_spelling
from nearfit.tables.memory import has_names, learn_table, read_known
from nearfit.tables.spelling import category_key
from nearfit.tables.table import Table, Text

from support import people, python

NEW_YORK = ZoneInfo("America/New_York")


def read(cells, kind, **how):
    return read_known({"x": cells}, [Column("x", kind, **how)], by_name=True).to_polars()["x"].to_list()


def test_every_container_gives_the_same_table():
    data = people(30)
    expected, columns = learn_table(pl.DataFrame(data))
    assert [column.kind for column in columns] == ["number"] * 3 + ["text", "date", "text", "number"]
    records = pl.DataFrame(data).to_dicts()
    strings = {name: list(map(str, cells)) for name, cells in data.items()}
    for X in (data, records, strings, pd.DataFrame(data), pd.DataFrame(strings), pl.DataFrame(data).to_arrow()):
        assert has_names(X)
        assert_frame_equal(learn_table(X)[0].to_polars(), expected.to_polars())
        assert_frame_equal(read_known(X, columns, by_name=True).to_polars(), expected.to_polars())
    rows = [list(record.values()) for record in records]
    assert not has_names(rows)
    assert_frame_equal(read_known(rows, columns, by_name=False).to_polars(), expected.to_polars())
    assert_frame_equal(Table.from_polars(expected.to_polars()).to_polars(), expected.to_polars())


@pytest.mark.parametrize(
    ("cell", "kind", "value"),
    [
        (dt.timedelta(hours=5), "number", 5),
        (dt.timedelta(hours=-90, minutes=30), "number", -89.5),
        (np.timedelta64(90, "m"), "number", 1.5),
        (pd.Timedelta(minutes=90), "number", 1.5),
        (Decimal("1.250"), "number", 1.25),
        (np.float32(0.5), "number", 0.5),
        (np.int8(3), "number", 3),
        (True, "number", 1),
        (float("inf"), "number", None),
        (True, "text", "true"),
        (np.False_, "text", "false"),
        (7.0, "text", "7"),
        (2**62 + 1, "text", str(2**62 + 1)),
        (dt.time(6, 30), "time", 6.5),
        (dt.date(2020, 1, 5), "date", dt.datetime(2020, 1, 5)),
        (np.datetime64("2020-01-05T06"), "date", dt.datetime(2020, 1, 5, 6)),
        (pd.Timestamp("2020-01-05 06:00"), "date", dt.datetime(2020, 1, 5, 6)),
        (dt.datetime(2020, 1, 5, 6, tzinfo=NEW_YORK), "date", dt.datetime(2020, 1, 5, 6)),
        (20200105, "date", dt.datetime(2020, 1, 5)),
        *[(gap, kind, None) for gap in (None, pd.NA, pd.NaT, np.nan) for kind in ("number", "date", "time", "text")],
    ],
)
def test_a_value_means_the_same_however_it_arrives(cell, kind, value):
    assert read(cell, kind) == [value]
    assert read([cell, None], kind) == [value, None]
    assert read([cell, np.nan, ""], kind) == [value, None, None]
    assert read(pd.Series([cell]), kind) == [value]
    assert read(pd.Series([cell]).convert_dtypes(), kind) == [value]


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("$1,200", 1200),
        ("1.234,5 €", 1234.5),
        ("12,34,567", 1234567),
        ("(3.5)", -3.5),
        ("3.5-", -3.5),
        ("−1 200", -1200),
        ("12.5%", 0.125),
        ("1,250E+01", 12.5),
        ("１２", 12),
        ("12 kg", 12),
        ("1 days 08:00:00", 32),
        (" n/a ", None),
    ],
)
def test_numbers_as_people_write_them(cell, value):
    assert read(cell, "number", unit="kg") == [value]
    assert read([cell, cell], "number", unit="kg") == [value, value]


def test_a_float_among_decimal_commas_keeps_its_value():
    assert read([1.234, "2,5", "1.000"], "number") == [1.234, 2.5, 1000]


@pytest.mark.parametrize("n_rows", [1, 2, 50])
@pytest.mark.parametrize("kind", ["number", "date", "time"])
def test_a_word_among_numbers_is_refused_by_its_cell(n_rows, kind):
    with pytest.raises(ValueError, match=f"Row {n_rows - 1}, column 'x': 'abc' is not a {kind}") as caught:
        read([None] * (n_rows - 1) + ["abc"], kind)
    assert "--" not in str(caught.value)


def test_a_word_that_was_a_gap_in_training_is_one_later():
    table, columns = learn_table({"x": ["absent", *range(30)]})
    assert np.isnan(table.columns["x"][0])
    assert np.isnan(read_known({"x": "Absent"}, columns, by_name=True).columns["x"][0])


@pytest.mark.parametrize(("cells", "kind"), [(["1,200"], "number"), (["01/02/2020"], "date")])
def test_an_ambiguous_cell_is_refused_without_naming_an_option(cells, kind):
    with pytest.raises(ValueError, match=r"Row 0, column 'x'.*Convert the column"):
        read(cells, kind)


def test_training_settles_an_ambiguous_cell():
    assert read("1.200", "number", style=",") == [1200]
    assert read("01/02/2020", "date", style="month-first") == [dt.datetime(2020, 1, 2)]


def test_a_typed_table_is_taken_as_it_is():
    table = Table(2, {"code": Text.from_cells(["1", "2"])})
    assert learn_table(table) == (table, [Column("code", "text")])


def test_the_users_array_is_neither_changed_nor_kept():
    X = np.array([[1.0], [np.inf]])
    table, _ = learn_table(X)
    assert X[1, 0] == np.inf
    X[0, 0] = 9
    assert_array_equal(table.columns["x0"], [1, np.nan])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones((3, 2), complex), "Complex data not supported"),
        (sparse.eye_array(3), "Sparse data"),
        (np.ones((3, 2, 2)), "dim 3"),
        (np.ones((3, 0)), r"0 feature\(s\) \(shape=\(3, 0\)\) while a minimum of 1 is required"),
        ({"a": [1], "b": [1, 2]}, "differ in length"),
        ({"a": [[1], [2]]}, "holds lists"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "same name"),
    ],
)
def test_what_is_not_a_table_is_refused(X, message):
    with pytest.raises(ValueError, match=message):
        learn_table(X)


def test_known_columns_are_matched_by_name_or_position():
    columns = [Column("body mass", "number"), Column("b", "number")]
    assert list(read_known({"b": 1, "other": "x", "Body_Mass": 2}, columns, True).columns) == ["body mass", "b"]
    with pytest.raises(ValueError, match="lacks: 'body mass', 'b'"):
        read_known({"c": 1}, columns, by_name=True)
    with pytest.raises(ValueError, match=r"X has 1 features, but the model is expecting 2.*Reshape"):
        read_known(np.ones(2), columns, by_name=False)


def test_reading_needs_no_polars():
    code = """
        import sys, numpy, pandas
        from nearfit.tables import labels, memory
        X = {"day": ["2020-01-05", "13/01/2020"], "cost": ["$1,200.50", "3"], "mass": ["12 kg", "3 kg"]}
        for form in (X, pandas.DataFrame(X), numpy.eye(2), [{"a": 1}]):
            memory.read_known(form, memory.learn_table(form)[1], by_name=True)
        print("polars" in sys.modules)
    """
    assert python(code) == "False\n"


@given(st.datetimes(dt.datetime(1400, 1, 1), dt.datetime(2500, 1, 1)), st.sampled_from(["minutes", "microseconds"]))
def test_the_short_cut_for_iso_dates_agrees_with_the_grammar(moment, precision):
    cell = moment.isoformat(" ", precision)
    assert dates.read_date(cell) == dates.read_date(cell.replace("-", "/"))


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "America/Sao_Paulo", "UTC"])
def test_zones_agree_with_polars(zone):
    moments = np.arange("2017-01-01", "2018-01-01", np.timedelta64(20, "m"), "M8[us]")
    moments[5] = "NaT"
    series = pl.Series("x", moments)
    placed = series.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    assert zones.from_clock(moments, zone).to_polars("x").equals(placed)
    shown = series.dt.replace_time_zone("UTC").dt.convert_time_zone(zone).dt.replace_time_zone(None)
    assert_array_equal(zones.from_instants(moments, zone).clock, shown.to_numpy())


@settings(max_examples=300)
@given(st.text("aZΣİé１²01.,-'=@ \t\n\x1c\xa0¨", max_size=5), st.booleans())
def test_category_keys_are_those_in_saved_models(text, keep_case):
    key = (
        pl.Series([text])
        .str.strip_chars()
        .str.normalize("NFKC")
        .str.replace_all(r"\s+", " ")
        .str.replace(r"(\pL)\.$", "${1}")
        .str.replace(r"^(-?[0-9]+)[.,]0$", "${1}")
        .str.replace(r"^'([-=+@])", "${1}")
    )
    assert category_key(text, keep_case) == (key if keep_case else key.str.to_lowercase())[0]


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (["a", "b"], "classification"),
        ([True, False], "classification"),
        ([0.5, 1.5] * 9, "regression"),
        ([1.0, 2.0, 5.0, np.nan] * 9, "classification"),
        (list(range(50)), "regression"),
        (list(range(50)) * 3, "classification"),
    ],
)
def test_the_task_follows_from_the_values(y, task):
    assert infer_task(np.array(y)) == infer_task(np.array(y, object)) == task


def test_labels_are_matched_whatever_their_spelling():
    assert match_classes(np.array(["Y", "no.", "maybe"]), np.array(["no", "yes"])).tolist() == [1, 0, -1]
    assert match_classes(np.array(["a", "A", "a."]), np.array(["A", "a", "a."])).tolist() == [1, 0, 2]
    assert one_spelling(Text.from_cells(["Yes", "yes", None, "yes "])).to_list() == ["yes", "yes", None, "yes"]
