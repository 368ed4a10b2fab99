import bz2
import datetime
import gzip
import warnings
import zipfile
from contextlib import suppress

import numpy as np
import openpyxl
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal

from nearfit import RowsLeftOutWarning, read_table
from nearfit.reading import quick, source
from nearfit.reading.options import ReadOptions
from nearfit.reading.tables import load_table, table_chunks
from nearfit.reading.target import read_target
from nearfit.tables.raw import Written
from nearfit.tables.table import Text

from support import people

pytestmark = pytest.mark.filterwarnings("ignore::nearfit.RowsLeftOutWarning")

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
    "aligned": text(" ", lambda value: f"{value!s:>12}"),
    "single spaces": text(" "),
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
    "second headings": text(under_header=["Nummer,Größe,Anzahl,Farbe,Tag,Marke,Preis"]),
    "headings over groups": text(above=["who,what,what,what,when,why,why"]),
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
    assert_frame_equal(table.table.to_polars(), CLEAN.drop("label") if hinted else CLEAN)
    (chunk,) = table_chunks("t.csv", ReadOptions(), table.columns[::-1])
    assert_frame_equal(chunk.table.to_polars(), table.table.to_polars(), check_column_order=False)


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
    assert_frame_equal(chunk.table.to_polars(), CLEAN)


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
        read_target(table, "y", None)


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
    assert table.table.to_polars().height == 40
    assert "also has 'Sheet'" in table.notes[1].fact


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


@pytest.mark.parametrize(
    "name", ["clean", "CRLF", "decimal commas", "total", "trailing separators", "blank lines", "aligned"]
)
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
    (folder / "t.csv").write_text("\n".join([",".join(DATA), *body, line, *body[:40]]), "utf-8")
    with pytest.raises(ValueError, match=f"Line {len(body) + 2}\\b.*{message}"):
        read_table("t.csv")


@pytest.mark.parametrize(
    ("content", "message", "option", "first"),
    [
        ("a;b\n3,750;x\n1,200;y\n", "decimal=','", {"decimal": ","}, 3.75),
        ("a;b\n3.750;x\n1.200;y\n", "decimal=','", {"decimal": ","}, 3750),
        (
            "a,b\n01/02/2020,x\n03/04/2020,y\n",
            "dates='day-first'",
            {"dates": "day-first"},
            datetime.datetime(2020, 2, 1),
        ),
    ],
)
def test_what_is_ambiguous_is_never_guessed(content, message, option, first, folder):
    (folder / "t.csv").write_text(content, "utf-8")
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
    (folder / "t.csv").write_text("\n".join(["x,code,y", *rows, "5,007,"]), "utf-8")
    table = load_table("t.csv", ReadOptions(), ["y"])
    assert (table.table.to_polars()["x"].null_count(), table.table.to_polars()["code"][0]) == (3, "007")
    assert "x (3: " in table.notes[-1].fact
    target = read_target(table, "y", None)
    assert (set(target.values), target.present[-1]) == ({"NA", "None", "Yes"}, False)


@pytest.mark.parametrize(
    ("labels", "missing", "is_a_class"),
    [("male female", (), False), ("YES NO", (), False), ("EU APAC", (), True), ("male female", ("none",), True)],
)
def test_na_among_the_classes(labels, missing, is_a_class, folder):
    (folder / "t.csv").write_text("\n".join(["x,y", *(f"1,{y}" for y in [*labels.split(), "NA"] * 4)]), "utf-8")
    target = read_target(load_table("t.csv", ReadOptions(missing=missing), ["y"]), "y", None)
    assert ("NA" in target.values, target.present.all()) == (is_a_class, is_a_class)


def test_zero_padded_classes_keep_their_zeros(folder):
    (folder / "t.csv").write_text("x,y\n" + "1,01\n2,12\n" * 5, "utf-8")
    table = load_table("t.csv", ReadOptions(), ["y"])
    assert set(read_target(table, "y", None).values) == {"01", "12"}


def test_a_code_for_missing_in_the_target_must_be_settled(folder):
    pl.DataFrame({"x": range(50), "y": np.where(np.arange(50) % 10, np.arange(50) / 7, -999)}).write_csv("t.csv")

    def target(*missing):
        table = load_table("t.csv", ReadOptions(missing=missing), ["y"])
        return read_target(table, "y", None).values

    with pytest.raises(ValueError, match="-999 5 times"):
        target()
    assert (len(target("-999")), len(target("none"))) == (45, 50)


def test_limits(folder):
    (folder / "wide.csv").write_text(",".join(f"c{i}" for i in range(100_001)) + "\n" + "1," * 100_000 + "1\n", "utf-8")
    (folder / "long.csv").write_text("a,b\n1," + "x" * (1 << 25), "utf-8")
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
        assert table.written.height == table.table.n_rows
        if header:
            assert len(read_target(table, "y", None).present) == table.written.height


def read_and_warnings(path, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        frame = read_table(path, **options)
    return frame, [str(warning.message) for warning in caught if warning.category is RowsLeftOutWarning]


@settings(max_examples=200)
@given(st.lists(st.lists(CELLS.filter(lambda cell: cell != '"'), min_size=3, max_size=3), min_size=1, max_size=12))
def test_no_row_is_left_out_without_a_word(tmp_path, rows):
    path = tmp_path / "t.csv"
    path.write_text("\n".join(map(";".join, [["a", "b", "y"], *rows])), "utf-8")
    with suppress(ValueError):
        frame, said = read_and_warnings(path, separator=";", header=1)
        assert (frame.height < len(rows)) == bool(said)
    frame, said = read_and_warnings(path, separator=";", header=1, keep_rows=True, categorical=["a", "b", "y"])
    assert (frame.height, said) == (len(rows), [])


NAMES = st.sampled_from(["Ann", "Bo", "Cy Young", "a", "b"])


@settings(max_examples=150)
@given(
    st.lists(st.tuples(NAMES, st.integers(0, 20)), min_size=3, max_size=9), st.sets(st.sampled_from([0, 1, -1])), NAMES
)
def test_records_are_never_left_out(tmp_path, records, absent, last_name):
    rows = [[name, str(score)] for name, score in records] + [[last_name, str(sum(score for _, score in records))]]
    for row in absent:
        rows[row][1] = "absent"
    (tmp_path / "t.csv").write_text("\n".join(map(",".join, [["name", "score"], *rows])), "utf-8")
    frame, said = read_and_warnings(tmp_path / "t.csv")
    assert (frame.columns, frame["name"].to_list(), said) == (["name", "score"], [name for name, _ in rows], [])


@pytest.mark.parametrize(
    "content",
    [
        "k,x\na,1\nb,2\na,3\nb,4\na,10",
        "k,x\na,1\nb,2\nc,3\nd,4\n,10",
        "x\n1\n2\n3\n4\n10",
        "x,y\n100,200\n200,400\n300,600\n400,800\n1000,2000",
        "k,x\na,1234.56\nb,2345.67\na,3456.78\nb,1567.89\na,8604.90",
        "n,x\n" + "\n".join(f"{n},{2**n}" for n in range(40)),
        "name,score\nAnn,absent\nBo,3\nCy,4\nDi,5",
        "name,maths,art\nAnn,absent,sick\nBo,3,1\nCy,4,2\nDi,5,2\nEd,5,7",
        "name,maths,art\nBo,3,1\nCy,4,2\nDi,5,2\nAnn,absent,",
        "x,y\nabsent,absent\n3,1\n4,2\n5,2",
    ],
)
def test_a_row_that_could_be_data_is_kept(content, folder):
    (folder / "t.csv").write_text(content, "utf-8")
    header, *rows = content.splitlines()
    frame, said = read_and_warnings("t.csv")
    assert (frame.columns, frame.height, said) == (header.split(","), len(rows), [])


@pytest.mark.parametrize(
    ("name", "said", "n_more"),
    [("units", "line 2", 1), ("total", "line 42", 1), ("footnotes", "lines 43 to 44", 2), ("empty rows", "3 empty", 3)],
)
def test_rows_left_out_are_warned_of_and_can_be_kept(name, said, n_more, folder):
    (folder / "t.csv").write_text(SAVED[name], "utf-8")
    with pytest.warns(RowsLeftOutWarning, match=f"{said}.*keep_rows=True"):
        read_table("t.csv")
    frame, warned = read_and_warnings("t.csv", keep_rows=True, categorical=list(DATA))
    assert (frame.height, warned) == (40 + n_more, [])


def test_the_header_can_be_stated(folder):
    (folder / "t.csv").write_text("site,Leeds\n2019,2020\n3,4\n5,6\n")
    frame, said = read_and_warnings("t.csv", header=2)
    assert (frame.to_dict(as_series=False), said) == ({"2019": [3, 5], "2020": [4, 6]}, [])
    assert read_table("t.csv", header=0, keep_rows=True).shape == (4, 2)
    with pytest.raises(ValueError, match="no header on line 9"):
        read_table("t.csv", header=9)


@pytest.mark.parametrize("cells", [["✓", "✗"], ["★★★", "☆"], ["😀", "→"], ["Ã©", "§¶"], ["charset=cp1252", "é"]])
@pytest.mark.parametrize("end", ["\n", "\r"])
def test_valid_utf8_is_utf8(cells, end, folder, monkeypatch):
    monkeypatch.setattr(source, "_FIRST_BLOCK", 101)
    (folder / "t.csv").write_bytes(end.join(["a,b", *[",".join(cells)] * 50]).encode())
    assert read_table("t.csv").rows() == [tuple(cells)] * 50


@pytest.mark.parametrize(
    "content", ["mass\n12 kg\n13 kg", "total\n1 200\n3 400", "name\nAda Byron\nBo Li", "at\n2020-01-01 12:00"]
)
def test_spaces_inside_cells_do_not_separate_them(content, folder):
    (folder / "t.txt").write_text(content, "utf-8")
    assert read_table("t.txt").columns == [content.split()[0]]


def test_a_short_row_of_aligned_text_is_refused(folder):
    (folder / "t.dat").write_text("a  b  c\n" + "1  2  3\n" * 20 + "1     3\n4  5  6\n", "utf-8")
    with pytest.raises(ValueError, match="Line 22 has 2 cells"):
        read_table("t.dat")


def test_cells_shifted_among_categories_are_refused(folder):
    rows = [
        f"{n},{'yes' if n % 3 else 'no'},{'good' if n % 4 else 'poor'},{'red' if n % 5 else 'blue'}" for n in range(60)
    ]
    for shifted in ("7,,yes,good", "7,good,red,"):
        (folder / "t.csv").write_text("\n".join(["n,ill,appetite,colour", *rows[:30], shifted, *rows[30:]]), "utf-8")
        with pytest.raises(ValueError, match=r"Line 32 has cells that have shifted.*keep_rows=True"):
            read_table("t.csv")
        assert read_table("t.csv", keep_rows=True).height == 61


def test_a_folder_of_parquet_is_read_as_pyarrow_reads_it(folder):
    parts = {
        "train.parquet/region=n%20w/year=2020/part-0.parquet": [1, 2],
        "train.parquet/region=s/year=2021/000000_0": [3],
        "train.parquet/region=__HIVE_DEFAULT_PARTITION__/year=2021/part-0.parquet": [4],
        "train.parquet/_temporary/0/part-0.parquet": [8],
        "train.parquet/region=s/year=2021/.part-1.parquet": [9],
    }
    for name, values in parts.items():
        pl.DataFrame({"x": values}).write_parquet(folder / "run=1" / name, mkdir=True)
    (folder / "run=1/train.parquet/_SUCCESS").touch()
    for path in ("run=1", "run=1/train.parquet"):
        frame = read_table(path).sort("x")
        assert frame.columns == ["x", "region", "year"]
        assert frame.rows() == [(1, "n w", 2020), (2, "n w", 2020), (3, "s", 2021), (4, None, 2021)]


ARFF = """% A comment
@RELATION my data
@ATTRIBUTE\t'body mass'\tinteger [1,10]
@attribute note string
@attribute day date "yyyy-MM-dd"
@attribute grade{1, 2}
@data
1.5,'café, 50%',2020-01-31,2
% Another
?,x,?,1
{0 3, 1 y, 2 2021-01-01}
"""


def test_arff(folder):
    (folder / "t.arff").write_text(ARFF, "utf-8")
    frame = read_table("t.arff")
    assert frame.columns == ["body mass", "note", "day", "grade"]
    assert frame.rows() == [
        (1.5, "café, 50%", datetime.datetime(2020, 1, 31), "2"),
        (None, "x", None, "1"),
        (3, "y", datetime.datetime(2021, 1, 1), "1"),
    ]
    for row in ("1,x,?,9", "1,50%"):
        (folder / "t.arff").write_text(ARFF + row, "utf-8")
        with pytest.raises(ValueError, match="Line 12 cannot be read as ARFF"):
            read_table("t.arff")


@pytest.mark.parametrize("name", ["t.libsvm", "a1a", "t.txt"])
def test_libsvm(name, folder):
    (folder / name).write_text("+1 1:0.5 3:2 # first\n-1 2:1e-1\n")
    frame = read_table(name)
    assert frame.columns == ["label", "feature_1", "feature_2", "feature_3"]
    assert frame.rows() == [(1, 0.5, 0, 2), (-1, 0, 0.1, 0)]


@pytest.mark.parametrize(
    ("content", "options", "remedy"),
    [
        (b"x\n" + b"1\n2\n3\n" * 9 + b"4 or 5", {}, r"missing=\['4 or 5'\] or categorical=\['x'\]"),
        (b"x\n\x81\x8d\n", {}, "the argument `encoding`"),
        (b"x\n1\n", {"decimal": ";"}, "the argument `decimal`"),
    ],
)
def test_an_error_in_python_names_an_argument(content, options, remedy, folder):
    (folder / "t.csv").write_bytes(content)
    with pytest.raises(ValueError, match=remedy):
        read_table("t.csv", **options)


NUMERIC_DAYS = ["2020-01-31", "2020-02-30", "1/2/20", "13.01.2020", "01-13-2020", "20200131", "43861"]


def joined(*parts):
    return st.lists(st.tuples(*map(st.sampled_from, parts)).map("".join), min_size=1, max_size=30)


@settings(max_examples=150)
@given(
    joined(
        ["", "", "-", "+", "$", "€ ", "(", " "],
        ["", "0", "1", "12", "1,234", "1.234", "1 234", "1'234'567", "12,34,567", "n/a", "1 days 02:00:00"],
        ["", "", ".", ".5", ",5", ".125", ",125", "e3", ",5E-02"],
        ["", "", "%", " %", " €", " kg", "-", ")"],
    ),
    st.sampled_from([None, "kg"]),
)
def test_long_columns_of_numbers_are_read_as_the_grammar_reads_them(cells, unit):
    found = quick._LongColumn(pl.Series([*cells, None])).numbers(unit)
    expected = Written(Text.from_cells([*cells, None])).numbers(unit)
    assert_array_equal([found.with_point, found.with_comma], [expected.with_point, expected.with_comma])


@settings(max_examples=150)
@given(
    joined(
        [
            "2020-01-31",
            "2020-02-30",
            "1/2/20",
            "13.01.2020",
            "01-13-2020",
            "20200131",
            "43861",
            "x",
            "3 May 2020",
            "Sun, May 3rd, 2020",
            "03-MAY-20",
            "May 2020",
        ],
        ["", " 00:00", "T12:30", " 9.05", " 24:00", " 25:00", " 10:61"],
        ["", ":07", ":59.123456", ".30", ":01.1234565"],
        ["", "", "Z", " PM", "AM", "+05:30", "-0800", " UTC", " pm"],
    )
)
def test_long_columns_of_dates_are_read_as_the_grammar_reads_them(cells):
    found = quick._LongColumn(pl.Series([*cells, None])).dates()
    expected = Written(Text.from_cells([*cells, None])).dates()
    assert_array_equal(list(vars(found).values()), list(vars(expected).values()))
