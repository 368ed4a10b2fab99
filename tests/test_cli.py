import gzip
import io
import json
import signal
import subprocess
import sys
import time

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import nearfit
from nearfit.reading import chunks, source

from support import needs_posix, people, public_data, python, run

TABLE = pl.DataFrame(people())


def frame(result):
    return pl.read_csv(io.StringIO(result.stdout))


@pytest.fixture
def fitted(folder):
    TABLE.write_csv("t.csv")
    return run("fit", "t.csv", "--target", "label", "--drop", "price", "--out", "m", "--model", "knn")


def test_fit_says_what_it_did(fitted):
    assert all(word in fitted.stdout for word in ("classification", "one-SE", "±", "baseline"))
    assert all(word in fitted.stderr for word in ("Read 80 rows", "id (identifier)", "holds the training rows"))


def test_predict_evaluate_and_explain(fitted):
    found = frame(run("predict", "m", "t.csv", "--keep", "id"))
    assert found.columns == ["id", "prediction", "p_no", "p_yes"]
    assert_allclose(found["p_yes"], nearfit.load("m").predict_proba(TABLE)[:, 1])
    assert (
        json.loads(run("evaluate", "m", "t.csv", "--json").stdout)["estimate"]
        == (found["prediction"] != TABLE["label"]).mean()
    )
    assert any(
        line.startswith("5 ") and "1003" in line
        for line in run("explain", "m", "t.csv", "--row", 3).stdout.splitlines()
    )
    one_row = TABLE[7].drop("id", "label")[:, ::-1].write_csv(separator=";")
    assert frame(run("predict", "m", "-", stdin=one_row))["p_yes"][0] == pytest.approx(found["p_yes"][7])


@pytest.mark.parametrize("out", ["p.parquet", "p.csv.gz", "p.tsv", "p.xlsx", "p.jsonl"])
def test_predicting_in_chunks(fitted, monkeypatch, out):
    expected = frame(run("predict", "m", "t.csv"))["p_yes"].to_list() * 60
    pl.concat([TABLE] * 60).write_csv("big.csv")
    for module, name, value in (
        (source, "_FIRST_BLOCK", 5000),
        (source, "_BLOCK", 20_000),
        (chunks, "_CHUNK_CELLS", 1000),
    ):
        monkeypatch.setattr(module, name, value)
    run("predict", "m", "big.csv", "--out", out)
    assert_allclose(nearfit.read_table(out)["p_yes"], expected)


def test_a_workbook_holds_text_as_text(fitted):
    notes = ["=1+1", "{=1+1}", "http://example.com", "007", "1.10"]
    TABLE[:5].with_columns(note=pl.Series(notes)).write_csv("new.csv")
    run("predict", "m", "new.csv", "--keep", "note", "--out", "p.xlsx")
    cells = openpyxl.load_workbook("p.xlsx").active["A"][1:]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in cells] == [(note, "s", None) for note in notes]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("predict m t.csv --out", "old.xls"),
        ("predict m t.csv --out", "old.nearfit"),
        ("predict m t.csv --out", "old.zip"),
        ("fit t.csv --target label --out", "old.csv"),
        ("fit t.csv --target label --report", "old.xlsx"),
    ],
)
def test_an_output_never_takes_the_name_of_another_kind_of_file(fitted, folder, command, name):
    (folder / name).write_text("precious")
    assert "writ" in run(*command.split(), name, fails=True).stderr
    assert (folder / name).read_text("utf-8") == "precious"


@pytest.mark.parametrize("words", [("Y", "N"), ("TRUE", "FALSE"), ("1", "0")])
def test_other_words_for_yes_and_no(folder, words):
    TABLE.write_csv("t.csv")
    TABLE.with_columns(pl.col("label").replace(["yes", "no"], words)).write_csv("new.csv")
    for target in ("label", "price"):
        run("fit", "t.csv", "--target", target, "--model", "knn", "--out", "m")
        assert run("evaluate", "m", "new.csv").stdout == run("evaluate", "m", "t.csv").stdout


def test_values_unlike_the_training_rows_are_counted(fitted):
    assert "Unlike" not in run("predict", "m", "t.csv").stderr
    changed = TABLE.with_columns(pl.col("size") * 100, count=None)
    changed[0, "colour"], changed[1, "label"] = "pink", "maybe"
    changed.write_csv("new.csv")
    said = run("evaluate", "m", "new.csv").stderr
    assert said.count("Unlike") == 1
    for part in ("size (80 of 80 far outside", "count (80 of 80 empty)", "colour (1 of 80 of a new", "'maybe' (1)"):
        assert part in said
    assert "'pink'" in run("explain", "m", "new.csv").stderr
    with pytest.warns(nearfit.UnfamiliarValuesWarning, match="size"):
        nearfit.load("m").predict(changed)
    TABLE.with_columns(label="colour").write_csv("new.csv")
    assert "None of the labels" in run("evaluate", "m", "new.csv", fails=True).stderr


@pytest.mark.parametrize("zone", ["America/New_York", "UTC", None])
def test_times_mean_the_same_in_a_frame_and_in_its_file(folder, zone):
    moments = pd.Series(pd.date_range("2023-02-20", periods=150, freq="7h", tz=zone))
    X = pd.DataFrame({"at": moments, "took": pd.to_timedelta(np.arange(-9, 141) % 40 - 3, "h")})
    model = nearfit.AutoRegressor(model="knn").fit(X, moments.dt.hour + X["took"].dt.days)
    nearfit.save(model, "m")
    assert nearfit.load("m").explain(X).rows.equals(model.explain(X).rows)
    forms = [X, X.assign(at=moments.dt.tz_localize(None))]
    for form in [*forms, X.assign(at=moments.dt.tz_convert("Asia/Kolkata") if zone else moments)]:
        form.to_csv("t.csv", index=False)
        for found in (
            frame(run("predict", "m", "t.csv"))["prediction"],
            model.predict(form),
            model.predict(nearfit.read_table("t.csv")),
        ):
            assert_allclose(found, model.predict(X))


def test_new_series_may_be_longer_or_shorter(folder):
    pl.DataFrame({"t0": [0] * 6, "t1": [0, 1, 0, 5, 5, 6], "t2": [0, 0, 1, 5, 6, 5], "y": list("aaabbb")}).write_csv(
        "t.csv"
    )
    run("fit", "t.csv", "--target", "y", "--metric", "dtw", "--k", 1, "--out", "m")
    for table in ("t0,t1,t2,t3,t4,t5,weight\n0,0,0,5,5,5,1\n0,0,0,0,,,99\n", "t0,t1\n0,5\n0,0\n"):
        assert frame(run("predict", "m", "-", stdin=table))["prediction"].to_list() == ["b", "a"]


def test_a_string_model_from_python(folder):
    nearfit.save(nearfit.KNeighborsClassifier(1, metric="levenshtein").fit(["Müller", "Rossi"], ["de", "it"]), "m")
    found = frame(run("predict", "m", "-", "--keep", "id", stdin="id,name\n1,Rosso\n2,Muller\n"))
    assert found["prediction"].to_list() == ["it", "de"]


def test_arrays_under_other_names(folder):
    y = np.arange(40) % 2
    X = np.random.default_rng(0).normal(size=(40, 3)) + 9 * y[:, None]
    np.savez("unnamed.npz", X, y)
    np.savez("parts.npz", x_train=X, y_train=y, x_test=X[:9], y_test=y[:9])
    np.savez("objects.npz", X=X, y=y.astype(object))
    for name, array in {"X": X, "y": y, "X2": X[:7], "y2": y[:7]}.items():
        np.save(name, array)
    separate = "X.npy --target y.npy --test X2.npy"
    for arguments, n_scored in (("unnamed.npz", 40), ("parts.npz", 9), (f"{separate} --test-target y2.npy", 7)):
        found = json.loads(run("fit", *arguments.split(), "--model", "knn", "--json").stdout)
        assert (found["n_scored"], found["estimate"]) == (n_scored, 0)
    assert "--test-target" in run("fit", *separate.split(), fails=True).stderr
    assert "array.astype(str)" in run("fit", "objects.npz", fails=True).stderr


def test_linear_coefficients_are_in_the_columns_units(folder):
    TABLE.select("size", "count", y=7 + 3 * pl.col("size") - pl.col("count") / 500).write_csv("t.csv")
    found = json.loads(run("fit", "t.csv", "--target", "y", "--model", "linear", "--out", "m", "--json").stdout)
    assert (found["task"], found["loss"]) == ("regression", "mse")
    assert_allclose(
        [found["coefficients"][term][0] for term in ("(intercept)", "size", "count")], [7, 3, -0.002], rtol=5e-3
    )
    assert frame(run("predict", "m", "t.csv")).columns == ["prediction", "lower", "upper"]


def test_the_task_is_said_and_can_be_overridden(folder):
    TABLE.select("size", y=(pl.col("size") // 4).cast(int)).write_csv("t.csv")
    assert "so this is classification" in run("fit", "t.csv", "--target", "y", "--model", "knn").stderr
    assert "regression" in run("fit", "t.csv", "--target", "y", "--model", "knn", "--task", "regression").stdout


def test_digits_can_be_categories(folder):
    TABLE.select("price", zone=pl.col("count") % 4).write_csv("t.csv")
    found = json.loads(run("fit", "t.csv", "--target", "price", "--categorical", "zone", "--json", "--out", "m").stdout)
    assert found["columns"]["zone"].startswith("category, 4 levels")
    assert_allclose(frame(run("predict", "m", "t.csv"))["prediction"], nearfit.load("m").predict(pl.read_csv("t.csv")))


def test_arrays(folder):
    y = np.arange(160) % 8
    X = np.random.default_rng(0).normal(size=(160, 256)).astype(np.float16) + 5 * np.eye(256, dtype=np.float16)[y]
    np.savez("train.npz", X=X[:120], y=y[:120])
    np.savez("test.npz", X=X[120:], y=y[120:])
    np.save("X.npy", X)
    np.save("y.npy", y)
    found = json.loads(run("fit", "train.npz", "--test", "test.npz", "--json").stdout)
    assert found["n_scored"] == 40
    assert all(
        found["models"][name]["top5_error"]["estimate"] <= found["models"][name]["error"]["estimate"] < 0.5
        for name in ("knn", "linear")
    )
    run(
        "fit",
        "X.npy",
        "--target",
        "y.npy",
        "--out",
        "m",
        "--metric",
        "cosine",
        "--k",
        20,
        "--weights",
        "exponential",
        "--bandwidth",
        0.07,
    )
    assert (frame(run("predict", "m", "X.npy"))["prediction"] == y).mean() > 0.9


def test_strings_series_and_graphs(folder):
    y = np.arange(20) % 2
    pl.DataFrame(
        {"id": [f"r{i}" for i in range(20)], "word": ["ab"[c] * 5 + str(i) for i, c in enumerate(y)], "y": y}
    ).write_csv("s.csv")
    series = [[c, *np.roll([0.0] * 6 + [1.0 + c], i % 4 + 2), 0 if i % 3 else "NaN"] for i, c in enumerate(y)]
    (folder / "u.tsv").write_text("\n".join("\t".join(map(str, row)) for row in series), "utf-8")
    assert "20 rows" in run("fit", "-", "--metric", "dtw", stdin=(folder / "u.tsv").read_text("utf-8")).stdout
    graphs = [{"y": int(c), "nodes": ["C"] * 3, "edges": [[0, 1, "x"], [1, 2]][: 1 + c]} for c in y]
    (folder / "g.jsonl").write_text("\n".join(map(json.dumps, graphs)))
    for path, *options in [
        ("s.csv", "--target", "y", "--metric", "levenshtein"),
        ("u.tsv", "--metric", "dtw", "--window", 0, "--window", 1),
        ("g.jsonl", "--target", "y", "--metric", "wl"),
        ("g.jsonl", "--target", "y", "--metric", "graph_edit"),
    ]:
        assert (
            json.loads(run("fit", path, *options, "--out", "m", "--json", "--report", "r.html").stdout)["estimate"] == 0
        )
        assert frame(run("predict", "m", path))["prediction"].to_list() == y.tolist()
        assert "Prediction: 1" in run("explain", "m", path, "--row", 1).stdout


def test_users_text_stays_text(folder):
    labels = pl.col("label").replace({"yes": "=1+1", "no": "-3"})
    TABLE.select(pl.col("size").alias("[red]\x1b[2J"), "colour", labels, note=pl.lit("@cmd")).write_csv("t.csv")
    result = run("fit", "t.csv", "--target", "label", "--model", "linear", "--out", "m")
    assert "[red]\\x1b[2J" in result.stdout
    predicted = frame(run("predict", "m", "t.csv", "--keep", "note"))
    assert (set(predicted["prediction"]), predicted["note"][0]) == ({"'=1+1", "-3"}, "'@cmd")
    pl.read_csv("t.csv").with_columns(label=predicted["prediction"]).write_csv("again.csv")
    assert json.loads(run("evaluate", "m", "again.csv", "--json").stdout)["estimate"] == 0


def test_a_plain_estimator_saved_from_python(folder):
    TABLE.write_csv("t.csv")
    model = nearfit.Ridge().fit(TABLE["size", "count"], TABLE["price"])
    nearfit.save(model, "m")
    assert_allclose(frame(run("predict", "m", "t.csv"))["prediction"], model.predict(TABLE["size", "count"]))
    assert "linear" in run("evaluate", "m", "t.csv", "--target", "price").stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit t.csv --target lable --out old", "Did you mean 'label'"),
        ("fit t.csv --out old", "--target"),
        ("fit absent.csv --target y --out old", "absent.csv: No such file"),
        ("fit header.csv --target y --out old", "no rows"),
        ("fit nan.npz --out old --metric cosine", "NaN"),
        ("fit t.csv --target label --k 500 --out old", "largest usable k"),
        ("fit t.csv --target label --cv many --out old", "--cv"),
        ("fit t.csv --target label --out t.csv", "also an input"),
        ("fit t.csv --target label --out old --report old", "another output"),
        ("fit t.csv --target label --out nowhere/m", "does not exist"),
        ("predict m t.csv --out ./m", "also an input"),
        ("predict m partial.csv --out old", "'size'"),
        ("predict t.csv t.csv --out old", "not a nearfit model"),
        ("explain m t.csv --row 80", "0 to 79"),
    ],
)
def test_a_mistake_gets_one_message_and_loses_nothing(fitted, folder, command, message):
    (folder / "old").write_text("precious")
    (folder / "header.csv").write_text("x,y\n")
    TABLE.drop("size").write_csv("partial.csv")
    np.savez("nan.npz", X=np.full((9, 2), np.nan), y=np.arange(9) % 2)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = run(*command.split(), fails=True)
    assert message in result.stderr.splitlines()[-1]
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_help_imports_nothing_heavy():
    assert python("import sys, nearfit.cli.app; print('numpy' in sys.modules)") == "False\n"


@needs_posix
def test_an_interrupt_ends_the_run_quietly(folder):
    rng = np.random.default_rng(0)
    np.savez("t.npz", X=rng.random((200_000, 25)), y=rng.random(200_000))
    command = [sys.executable, "-m", "nearfit", "fit", "t.npz", "--out", "m"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as child:
        child.stderr.readline()
        time.sleep(0.5)
        child.send_signal(signal.SIGINT)
        assert "Traceback" not in child.stderr.read()
    assert (child.returncode, [path.name for path in folder.iterdir()]) == (130, ["t.npz"])


def test_version():
    assert run("--version").stdout == f"nearfit {nearfit.__version__}\n"


@pytest.mark.parametrize(
    ("name", "target", "n_rows", "options"),
    [
        ("auto-mpg.data", "column_1", 398, []),
        ("breast.w.arff", "Class", 699, []),
        ("12411-0001.csv", "Population", 69, []),
        ("API_SP.DYN.LE00.IN_DS2_en_csv_v2.csv", "2000", 264, []),
        ("AirQualityUCI.csv", "C6H6(GT)", 9357, ["--missing", "-200"]),
        ("Concrete_Data.xls", "Concrete compressive strength(MPa, megapascals)", 1030, []),
        ("ENB2012_data.csv", "Y1", 768, []),
        ("ENB2012_data.xlsx", "Y1", 768, []),
        ("SeoulBikeData.csv", "Rented Bike Count", 8760, []),
        ("bikes.csv", "Berri 1", 310, []),
        ("deaths.xlsx", "Age", 10, []),
        ("heart.csv", "target", 303, []),
    ],
)
def test_files_as_their_owners_saved_them(name, target, n_rows, options, folder):
    path = public_data(f"messy/{name}")
    run("fit", path, "--target", target, "--model", "linear", "--out", "m", *options)
    predictions = frame(run("predict", "m", path))["prediction"]
    assert len(predictions) == predictions.count() == n_rows


def test_a_public_file_aligned_with_spaces():
    cars = nearfit.read_table(public_data("messy/auto-mpg.data"))
    assert cars.row(0) == (18, 8, 307, 130, 3504, 12, 70, 1, "chevrolet chevelle malibu")
    assert (cars.shape, cars["column_4"].null_count()) == ((398, 9), 6)


def test_a_public_file_with_shifted_cells_is_refused():
    said = run("fit", public_data("messy/kidney_disease.csv"), "--target", "classification", fails=True).stderr
    assert "Line 42 has cells that have shifted" in said
    assert "line 78" in said


def test_the_header_can_be_stated_and_every_row_kept(fitted, folder):
    (folder / "new.csv").write_text("A title\n" + TABLE.write_csv() + "Total,800,9000,,,,\n", "utf-8")
    result = run("predict", "m", "new.csv")
    assert (frame(result).height, "--keep-rows" in result.stderr, "--header" in result.stderr) == (80, True, True)
    assert frame(run("predict", "m", "new.csv", "--header", 2, "--keep-rows")).height == 81


def test_an_error_names_a_flag(folder):
    (folder / "t.csv").write_text("day,y\n01/02/2020,1\n03/04/2020,2\n")
    assert "Use --dates day-first or" in run("fit", "t.csv", "--target", "y", fails=True).stderr


@pytest.mark.parametrize("last_index", [3, 5000])
def test_libsvm_files(folder, last_index):
    rows = [f"{row % 2} {1 + row % 2}:{1 + row / 50} {last_index}:0.01" for row in range(40)]
    (folder / "train.svm").write_text("\n".join(rows), "utf-8")
    run("fit", "train.svm", "--model", "linear", "--out", "m")
    for new in ("0 1:1.5\n1 2:1.5\n", "0 1:1.5 6000:1\n1 2:1.5\n"):
        (folder / "new.svm").write_text(new, "utf-8")
        assert frame(run("predict", "m", "new.svm"))["prediction"].to_list() == [0, 1]
        assert json.loads(run("evaluate", "m", "new.svm", "--json").stdout)["estimate"] == 0


def test_long_ids_keep_their_digits_in_a_workbook(fitted):
    ids = [1234567890123456001, 1234567890123456002, -1234567890123456003, 7]
    TABLE[:4].with_columns(id=pl.Series(ids)).write_parquet("new.parquet")
    run("predict", "m", "new.parquet", "--keep", "id", "--out", "p.xlsx")
    assert [cell.value for cell in openpyxl.load_workbook("p.xlsx").active["A"][1:]] == [*map(str, ids[:3]), 7]


def test_each_array_is_read_once(folder, monkeypatch):
    np.savez("t.npz", features=np.random.default_rng(0).normal(size=(40, 3)), labels=np.arange(40) % 2)
    names_read = []
    read = np.lib.npyio.NpzFile.__getitem__
    monkeypatch.setattr(np.lib.npyio.NpzFile, "__getitem__", lambda *given: names_read.append(given[1]) or read(*given))
    run("fit", "t.npz", "--model", "linear")
    assert names_read == ["features", "labels"]


def test_output_in_an_encoding_that_lacks_some_letters(folder):
    TABLE.select("price", Łódź="size").write_csv("t.csv")
    arguments = "fit", "t.csv", "--target", "price", "--model", "linear"
    printed = python("from nearfit.cli.app import main; main()", *arguments, PYTHONIOENCODING="ascii")
    assert r"\u0141\xf3d\u017a" in printed


def test_what_is_too_large_is_refused_before_it_is_read(folder):
    (folder / "t.csv.gz").write_bytes(gzip.compress(b"x,y\n") + gzip.compress(b"1,2\n" * (1 << 20)) * 75)
    with (folder / "X.npy").open("wb") as file:  # The header alone.
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (30_001, 30_001)})
    assert "at most 30,000" in run("fit", "X.npy", "--target", "y.npy", "--model", "linear", fails=True).stderr
    blocks = source.text_blocks("t.csv.gz", None, quoted=True)
    with pytest.raises(ValueError, match="unpacks"):
        next(blocks), next(blocks)


@pytest.mark.parametrize("out", ["p.xlsx", "p.parquet", "p.csv.gz"])
def test_a_full_disk_gets_one_line_and_leaves_nothing(folder, monkeypatch, out):
    resource = pytest.importorskip("resource")
    X = pl.DataFrame({"x": np.random.default_rng(0).random(20_000)})
    X.write_csv("t.csv")
    nearfit.save(nearfit.Ridge().fit(X, X["x"]), "m")
    run("predict", "m", "t.csv")
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        result = run("predict", "m", "t.csv", "--out", out, fails=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.stderr == f"Error: {out}: File too large.\n"
    assert sorted(path.name for path in folder.iterdir()) == ["m", "t.csv"]


@needs_posix
def test_termination_while_writing_leaves_nothing(folder):
    code = """if True:
        import signal
        from nearfit.runtime.files import atomic_write
        with atomic_write("old") as file:
            file.write(b"half")
            signal.raise_signal(signal.SIGTERM)
    """
    (folder / "old").write_text("precious")
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGTERM
    assert {path.name: path.read_text("utf-8") for path in folder.iterdir()} == {"old": "precious"}


def test_a_command_leaves_pandas_unimported_but_importable():
    program = """
        import sys
        from nearfit.cli.app import _importing
        with _importing():
            import nearfit.cli.fit
        print("pandas" in sys.modules)
        import pandas
        print(nearfit.Ridge().fit(pandas.DataFrame({"x": [0, 1]}), [0, 1]).feature_names_in_)
    """
    assert python(program) == "False\n['x']\n"
