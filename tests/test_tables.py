import bz2
import datetime
import gzip
import zipfile
from contextlib import suppress

import numpy as np
import openpyxl
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from nearfit import read_table
from nearfit.inputs.tables import source
from nearfit.inputs.tables.labels import read_target
from nearfit.inputs.tables.options import ReadOptions
from nearfit.inputs.tables.read import load_table, table_chunks

from support import people

DATA = people(40)
DATA["colour"][3] = "café"
ROWS = [list(DATA), *map(list, zip(*DATA.values(), strict=True))]
CLEAN = pl.DataFrame(DATA).with_columns(pl.selectors.numeric().cast(pl.Float64), pl.col("day").cast(pl.Datetime("us")))


def text(separator=",", cell=str, end="\n", above=(), under_header=(), below=(), trailing=""):
    lines = [separator.join(map(cell, row)) + trailing for row in ROWS]
    return end.join([*above, lines[0], *under_header, *lines[1:], *below]) + end


def only(kind, spell):
    return lambda value: spell(value) if type(value) is kind else str(value)


TOTALS = f"Total,{sum(DATA['size']):.2f},{sum(DATA['count'])},,,,"
SAVED = {
    "clean": text(),
    "semicolons": text(";"),
    "tabs": text("\t"),
    "bars": text("|"),
    "spaces after commas": text(", "),
    "all quoted": text(cell=lambda value: f'"{value}"'),
    "CRLF": text(end="\r\n"),
    "CR": text(end="\r"),
    "no last line end": text()[:-1],
    "blank lines": text(end="\n\n"),
    "empty rows": text(under_header=[",,,,,,"], below=[",,,,,,", "  "]),
    "trailing separators": text(trailing=",,"),
    "an empty first column": "".join(f",{line}\n" for line in text().splitlines()),
    "sep line": text(";", above=["sep=;"]),
    "titles": text(above=["Sales, 2020", "Exported:,2021-01-01", ""]),
    "padded title": text(";", above=["Report;;;;;;", ";;;;;;"]),
    "units": text(under_header=[",cm,pcs,,date,,EUR"]),
    "units as signs": text(under_header=[",-,-,,,,$"]),
    "units in cells": text(cell=only(float, lambda value: f"{value} mm")),
    "full-width digits": text(cell=only(int, lambda value: str(value).replace("1", "１"))),
    "total": text(below=[TOTALS]),
    "unlabelled total": text(below=[TOTALS.removeprefix("Total")]),
    "sums beside an average": text(
        below=[f"All,{np.mean(DATA['size'])},{sum(DATA['count'])},12,,,{sum(DATA['price']):.1f}"]
    ),
    "one sum beside an average": text(below=[f",{np.mean(DATA['size'])},{sum(DATA['count'])},,,,"]),
    "footnotes": text(below=["", "Source: a survey", "* provisional, rounded"]),
    "decimal commas": text(";", only(float, lambda value: str(value).replace(".", ","))),
    "thousands commas": text(cell=only(int, lambda value: f'"{value:,}"')),
    "thousands spaces": text(cell=only(int, lambda value: f"{value:,}".replace(",", "\u202f"))),
    "currency": text(cell=only(float, lambda value: f"${value}")),
    "exponents": text(cell=only(float, lambda value: f"{value:E}")),
    **{
        form: text(";", only(datetime.date, lambda day, form=form: day.strftime(form)))
        for form in (
            "%d.%m.%Y",
            "%m/%d/%Y",
            "%d/%m/%y",
            "%d-%b-%Y",
            "%B %d, %Y",
            "%Y/%m/%d %H:%M",
            "%Y-%m-%dT%H:%M:%S",
        )
    },
}


@pytest.mark.parametrize("name", SAVED)
@pytest.mark.parametrize("hinted", [False, True])
def test_another_way_of_saving_reads_the_same(name, hinted, folder):
    (folder / "t.csv").write_text(SAVED[name], "utf-8", newline="")
    table = load_table("t.csv", ReadOptions(), ["LABEL"] * hinted)
    assert_frame_equal(table.frame, CLEAN.drop("label") if hinted else CLEAN)
    (chunk,) = table_chunks("t.csv", ReadOptions(), table.columns[::-1])
    assert_frame_equal(chunk.frame, table.frame, check_column_order=False)


@pytest.mark.parametrize("n_rows", [30, 3000])
def test_only_a_total_is_taken_for_one(n_rows, folder):
    counts = np.random.default_rng(0).poisson(0.2, (n_rows, 12)) * np.r_[np.ones(11, int), 0]
    counts[:4, -1], counts[-1] = 1, [*range(100, 111), 4]  # One column adds up by chance.
    for rows in (counts, np.vstack([counts[:-1], counts[:-1].sum(axis=0)])):
        pl.DataFrame(rows).write_csv("t.csv")
        assert read_table("t.csv").height == n_rows - (rows is not counts)


@pytest.mark.parametrize("spell", [lambda day: f"{day:%Y%m%d}", lambda day: str(day.toordinal() - 693_594)])
def test_dates_written_as_numbers_are_read_where_training_had_dates(spell, folder):
    (folder / "t.csv").write_text(text(), "utf-8")
    (folder / "new.csv").write_text(text(cell=only(datetime.date, spell)), "utf-8")
    (chunk,) = table_chunks("new.csv", ReadOptions(), load_table("t.csv", ReadOptions()).columns)
    assert_frame_equal(chunk.frame, CLEAN)


@pytest.mark.parametrize("last", ["1040,,,Total,,,", ",,,Note: it is late,,,"])
def test_a_last_row_that_only_sounds_like_a_footer_is_kept(last, folder):
    (folder / "t.csv").write_text(text(below=[last]), "utf-8")
    assert read_table("t.csv").height == 41


def test_an_empty_cell_in_a_lone_column_is_a_row(folder):
    (folder / "t.csv").write_text('name\nAda\n""\n\nBo\n\n')
    assert read_table("t.csv")["name"].to_list() == ["Ada", None, "Bo"]


def test_signs_that_add_up_by_chance_are_not_a_total(folder):
    pl.DataFrame({"x": np.arange(40) / 7, "y": [1, -1] * 19 + [1, 1]}).write_csv("t.csv")
    assert read_table("t.csv").height == 40


def test_a_target_with_no_finite_number(folder):
    (folder / "t.csv").write_text("x,y\n1,1e999\n2,1e999\n")
    table = load_table("t.csv", ReadOptions(), ["y"])
    with pytest.raises(ValueError, match="no finite number"):
        read_target(table.written, "y", table.typist, None)


def test_a_category_gets_one_spelling(folder):
    (folder / "t.csv").write_text("x,y\n1,yes\n2,Yes\n3,yes\n4,no\n5,YES \n")
    assert read_table("t.csv")["y"].to_list() == ["yes", "yes", "yes", "no", "yes"]


def test_the_data_is_preferred_to_a_summary_before_it(folder):
    book = openpyxl.Workbook()
    for sheet, rows in ((book.active, ROWS[:3]), (book.create_sheet("Data"), ROWS)):
        for row in rows:
            sheet.append(row)
    book.save("t.xlsx")
    table = load_table("t.xlsx", ReadOptions(), ["price"])
    assert table.frame.height == 40
    assert "also has 'Sheet'" in table.notes[1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(encoding, folder):
    (folder / "t.csv").write_bytes(text(end="\r\n").encode(encoding))
    assert_frame_equal(read_table("t.csv"), CLEAN)


def test_other_formats(folder):
    (folder / "d[1].csv.gz").write_bytes(gzip.compress(text().encode()))
    (folder / "t.tsv.bz2").write_bytes(bz2.compress(text("\t").encode()))
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("t.csv", text())
    pl.DataFrame(DATA).write_parquet("t[1].parquet")
    pl.DataFrame(DATA).write_ndjson("t.jsonl")
    book = openpyxl.Workbook()
    for row in [["A title"], [], *([None, *row] for row in ROWS), [], ["Source: a survey"]]:
        book.active.append(row)
    book.save("t.xlsx")
    for path in folder.iterdir():
        assert_frame_equal(read_table(path), CLEAN)


@pytest.mark.parametrize("name", ["clean", "CRLF", "decimal commas", "total", "trailing separators", "blank lines"])
def test_block_boundaries_change_nothing(name, folder, monkeypatch):
    monkeypatch.setattr(source, "_FIRST_BLOCK", 700)
    monkeypatch.setattr(source, "_BLOCK", 150)
    (folder / "t.csv").write_text(SAVED[name].replace("red", '"r\ned"'), "cp1252", newline="")
    assert_frame_equal(read_table("t.csv"), CLEAN.with_columns(pl.col("colour").replace("red", "r\ned")))


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,2.5,3,red,2020-01-01,no,4.5,extra", "has 8 cells but the header has 7"),
        ("1,2.5,red,2020-01-01,no,4.5", "shifted"),
        ('1,2.5,3,"red,2020-01-01,no,4.5', "opens a quote"),
        ('1,2.5,3,"red,2020-01-01,no,4.5\n1,2.5,3,"red,2020-01-01,no,4.5', "opens a quote"),
        (",".join(DATA), "repeats the header"),
        ("1,2.5 cm,3,red,2020-01-01,no,4.5", "'2.5 cm' is not a number"),
        ("1,2.5,3,red,2020-13-45,no,4.5", "is not a date"),
    ],
)
def test_a_broken_row_is_refused_by_line(line, message, late, folder):
    body = text().splitlines()[1:] * (200 if late else 1)
    (folder / "t.csv").write_text("\n".join([",".join(DATA), *body, line, *body[:40]]))
    with pytest.raises(ValueError, match=f"Line {len(body) + 2}\\b.*{message}"):
        read_table("t.csv")


@pytest.mark.parametrize(
    ("content", "message", "option", "first"),
    [
        ("a;b\n3,750;x\n1,200;y\n", "--decimal", {"decimal": ","}, 3.75),
        ("a;b\n3.750;x\n1.200;y\n", "--decimal", {"decimal": ","}, 3750),
        ("a,b\n01/02/2020,x\n03/04/2020,y\n", "--dates", {"dates": "day-first"}, datetime.datetime(2020, 2, 1)),
    ],
)
def test_what_is_ambiguous_is_never_guessed(content, message, option, first, folder):
    (folder / "t.csv").write_text(content)
    with pytest.raises(ValueError, match=f"Line 2, column 'a'.*{message}"):
        read_table("t.csv")
    assert read_table("t.csv", **option)["a"][0] == first


def test_marks_for_missing_and_what_is_kept_as_written(folder):
    rows = [
        f"{cell},{code},{y}"
        for cell, code, y in zip(
            ["n/a", "?", "#DIV/0!", *range(27)],
            ["007", "010"] * 15,
            ["NA", "None", "Yes", "yes. ", "Yes"] * 6,
            strict=True,
        )
    ]
    (folder / "t.csv").write_text("\n".join(["x,code,y", *rows, "5,007,"]))
    table = load_table("t.csv", ReadOptions(), ["y"])
    assert (table.frame["x"].null_count(), table.frame["code"][0]) == (3, "007")
    assert "x (3: " in table.notes[-1]
    target = read_target(table.written, "y", table.typist, None)
    assert (set(target.values), target.present[-1]) == ({"NA", "None", "Yes"}, False)


def test_zero_padded_classes_keep_their_zeros(folder):
    (folder / "t.csv").write_text("x,y\n" + "1,01\n2,12\n" * 5)
    table = load_table("t.csv", ReadOptions(), ["y"])
    assert set(read_target(table.written, "y", table.typist, None).values) == {"01", "12"}


def test_a_code_for_missing_in_the_target_must_be_settled(folder):
    pl.DataFrame({"x": range(50), "y": np.where(np.arange(50) % 10, np.arange(50) / 7, -999)}).write_csv("t.csv")

    def target(*missing):
        table = load_table("t.csv", ReadOptions(missing=missing), ["y"])
        return read_target(table.written, "y", table.typist, None).values

    with pytest.raises(ValueError, match="-999 5 times"):
        target()
    assert (len(target("-999")), len(target("none"))) == (45, 50)


def test_limits(folder):
    (folder / "wide.csv").write_text(",".join(f"c{i}" for i in range(100_001)) + "\n" + "1," * 100_000 + "1\n")
    (folder / "long.csv").write_text("a,b\n1," + "x" * (1 << 25))
    (folder / "bomb.csv.bz2").write_bytes(bz2.compress(b"a\n") + bz2.compress(b"x" * (1 << 23) + b"\n") * 400)
    for name, message in [("wide.csv", "limit is 100,000"), ("long.csv", "more than"), ("bomb.csv.bz2", "unpacks")]:
        with pytest.raises(ValueError, match=message):
            read_table(name)


CELLS = st.sampled_from(
    ["", "1", "2,5", "1.234", "-", "NA", "x", '"', "Total", "1/2/2020", "13.1.20", "12:30", "1e999", " ", "٣", "5%"]
)


@settings(max_examples=200)
@given(st.lists(st.lists(CELLS, max_size=4), max_size=12), st.sampled_from(",;\t"), st.booleans())
def test_any_file_is_read_or_refused_clearly(tmp_path, rows, separator, header):
    path = tmp_path / "t.csv"
    path.write_text("\n".join(separator.join(row) for row in [["a", "b", "y"]] * header + rows), "utf-8")
    with suppress(ValueError):
        table = load_table(str(path), ReadOptions(), ["y"] * header)
        assert 0 < table.written.height <= len(rows)
        if header:
            assert len(read_target(table.written, "y", table.typist, None).present) == table.written.height
