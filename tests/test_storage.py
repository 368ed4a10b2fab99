import hashlib
import io
import json
import zipfile
from contextlib import chdir, suppress

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    QuantileTransformer,
    RobustScaler,
    StandardScaler,
)

import nearfit
from nearfit.estimators.base import stored_state
from nearfit.storage.archive import FORMAT

from saved_models import GAPPY, LABELS, PRETRAINED, X, cases, fit, outputs
from support import ROOT, needs_posix, python, run

FIXTURES = sorted((ROOT / "tests" / "formats").glob("*/*.nearfit"))


def fixture_case(path):
    kind = "Pretrained-" if path.stem in PRETRAINED else ""
    marks = [pytest.mark.thorough] if path.stem.startswith(("auto_large", "auto_levels")) else []
    return pytest.param(path, id=f"{kind}{path.parent.name}-{path.stem}", marks=marks)


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write(path, parts, *, resign=False):
    if resign:
        manifest = json.loads(parts["model.json"])
        manifest["arrays"] = {name: zipfile.crc32(content) for name, content in parts.items()}
        parts["model.json"] = json.dumps(manifest).encode()
        parts["model.sha256"] = hashlib.sha256(parts["model.json"]).hexdigest()
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def shows_itself(model, rows):
    """An auto model explains a row and writes its report."""
    if hasattr(model, "explain"):
        assert "Prediction" in str(model.explain(rows))
        assert "Expect" in nearfit.Report(model).html


@pytest.mark.parametrize("of_auto_models", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_a_saved_model_is_whole_and_predicts_exactly_the_same(of_auto_models, folder):
    for name, (model, rows, y) in cases(folder).items():
        if name in PRETRAINED or name.startswith("auto") != of_auto_models:
            continue
        model = fit(model, rows, y)
        nearfit.save(model, name)
        loaded = nearfit.load(name)
        assert stored_state(loaded).keys() == stored_state(model).keys(), name
        assert_array_equal(outputs(loaded, rows), outputs(model, rows), name)


@pytest.mark.parametrize("path", [fixture_case(path) for path in FIXTURES])
def test_models_of_every_released_format_still_open_and_save_again(path, folder):
    if path.stem in PRETRAINED:
        pytest.importorskip("transformers")
    expected = json.loads((path.parent / "expected.json").read_text("utf-8"))[path.stem]
    rows = cases(folder)[path.stem][1]
    model = nearfit.load(path)
    # A network's last digits differ between processors, and can tip a coordinate that the kernel member rounds.
    assert_allclose(outputs(model, rows), expected, rtol=1e-5, atol=5e-4 if path.stem in PRETRAINED else 1e-7)
    shows_itself(model, rows)
    nearfit.save(model, "again")
    assert json.loads(members("again")["model.json"])["format"] == FORMAT
    assert_array_equal(outputs(nearfit.load("again"), rows), outputs(model, rows))


def test_an_argument_that_a_file_lacks_takes_its_default(folder):
    nearfit.save(nearfit.KNeighborsClassifier(3, leaf_size=7).fit(X, LABELS), "m")
    parts = members("m")
    write("m", parts | {"model.json": parts["model.json"].replace(b'"leaf_size": 7, ', b"")}, resign=True)
    assert nearfit.load("m").get_params() == nearfit.KNeighborsClassifier(3).get_params()


def test_settings_of_scikit_learn_do_not_stop_a_save(folder):
    with sklearn.config_context(enable_metadata_routing=True):
        nearfit.save(nearfit.Ridge().set_fit_request(sample_weight=True).fit(X, X[:, 0]), "ridge")
    assert nearfit.load("ridge").score(X, X[:, 0]) > 0.9
    nearfit.save(nearfit.TableEncoder().set_output(transform="polars").fit(X), "encoder")
    assert nearfit.load("encoder").transform(X).columns[:2] == ["x0", "x1"]


def test_a_users_subclass_is_refused(folder):
    class Mine(nearfit.Ridge):
        pass

    with pytest.raises(ValueError, match="nearfit's own"):
        nearfit.save(Mine().fit(X, X[:, 0]), "m")


def test_every_kind_of_model_has_a_fixture(folder):
    assert {path.stem for path in FIXTURES if path.parent.name == str(FORMAT)} == set(cases(folder))


@pytest.mark.parametrize("option", [{"metric": lambda a, b: 1}, {"weights": np.exp}])
def test_a_function_is_refused_with_the_reason(option, folder):
    with pytest.raises(ValueError, match="stores no code"):
        nearfit.save(nearfit.KNeighborsClassifier(**option).fit(X, LABELS), "m")
    assert not list(folder.iterdir())


def test_newer_altered_and_pickled_files(folder):
    original, pickled = members(ROOT / "tests/formats/1/classifier.nearfit"), io.BytesIO()
    np.save(pickled, np.array([print], object))
    for name, content, resign, message in [
        ("model.json", original["model.json"].replace(b'"format": 1', b'"format": 99'), False, "Upgrade nearfit"),
        ("model.json", original["model.json"].replace(b'"beta": 2', b'"beta": 3'), False, "checksum"),
        ("model.json", original["model.json"].replace(b"KNeighborsClassifier", b"Popen"), True, "damaged"),
        ("arrays/1.npy", original["arrays/1.npy"][:-1] + b"\x7f", False, "changed"),
        ("arrays/1.npy", original["arrays/1.npy"][:-1] + b"\x7f", True, "do not match"),
        ("arrays/1.npy", pickled.getvalue(), True, "damaged"),
    ]:
        write("m", original | {name: content}, resign=resign)
        with pytest.raises(ValueError, match=message):
            nearfit.load("m")


@given(st.data())
def test_a_cut_or_flipped_file_is_refused_or_unchanged(tmp_path, data):
    path = ROOT / "tests/formats/1/classifier.nearfit"
    content = bytearray(path.read_bytes())
    at = data.draw(st.integers(0, len(content) - 1))
    (tmp_path / "cut").write_bytes(content[:at])
    with pytest.raises(ValueError, match="damaged"):
        nearfit.load(tmp_path / "cut")
    content[at] ^= data.draw(st.integers(1, 255))
    (tmp_path / "flipped").write_bytes(content)
    with suppress(ValueError):
        assert_array_equal(outputs(nearfit.load(tmp_path / "flipped"), X), outputs(nearfit.load(path), X))


FORGED = ["classifier", "regressor", "weighted", "strings", "series", "graphs", "local", "least_squares", "ridge_cv"]
FORGED += [
    "ridge_classifier",
    "table_encoder",
    "text_encoder",
    "auto_time_zone",
    "auto_text",
    "auto_vectors",
    "command_line",
]
FORGED_SINCE_FORMAT_2 = [
    "series_encoder",
    "auto_series",
    "auto_runs",
    "auto_subtrees",
    "auto_long_text",
    "regression",
    "kernel_ridge",
    "kernel_ridge_cv",
    "auto_kernels",
    "auto_trees",
    "graph",
    "radius_classifier",
]
FORGED_SINCE_FORMAT_2 += ["outliers", "centroids", "density", "imputer", "gower", "auto_gower", "pipeline"]
N_FORGERIES = 60
VALUES = [None, -1, 0, 10**9, 0.0, 1e308, True, "x", [], {"float": "nan"}, {"float": "inf"}, {"array": "arrays/0.npy"}]
VALUES += [{"dict": []}, {"same": 0}]
CHANGES = [
    lambda array: array[:1],
    lambda array: array[:-1],
    lambda array: array.T,
    lambda array: array[None],
    lambda array: np.full_like(array, 99),
    lambda array: np.full_like(array, -1),
    lambda array: np.zeros_like(array),
    lambda array: np.full(array.shape, np.nan),
    lambda array: np.full(array.shape, -np.inf),
]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """The members and the rows of some models, in format 1 and in the current format."""
    home = tmp_path_factory.mktemp("originals")
    all_cases, found = cases(home), {}
    for name in FORGED + FORGED_SINCE_FORMAT_2:
        model, rows, y = all_cases[name]
        with chdir(home):
            nearfit.save(fit(model, rows, y), home / name)
        if name in FORGED:
            found[name, 1] = members(ROOT / f"tests/formats/1/{name}.nearfit"), rows
        found[name, FORMAT] = members(home / name), rows
    return found


def places(node):
    """Every (container, key) in some JSON, at any depth. Of a long list, only the first few."""
    for key in node if isinstance(node, dict) else range(min(len(node), 4)):
        yield node, key
        if isinstance(node[key], (dict, list)):
            yield from places(node[key])


def forge(parts, rng):
    """Change one array, or change or delete one value of the manifest."""
    if rng.random() < 0.4:
        name, forged = rng.choice(sorted(name for name in parts if name.endswith(".npy"))), io.BytesIO()
        np.save(forged, CHANGES[rng.integers(len(CHANGES))](np.load(io.BytesIO(parts[name]))))
        return parts | {name: forged.getvalue()}
    manifest = json.loads(parts["model.json"])
    all_places = list(places(manifest["model"]))
    container, key = all_places[rng.integers(len(all_places))]
    if rng.random() < 0.15:
        del container[key]
    else:
        container[key] = VALUES[rng.integers(len(VALUES))]
    return parts | {"model.json": json.dumps(manifest).encode()}


@pytest.mark.parametrize(
    ("name", "version"), [(name, 1) for name in FORGED] + [(name, FORMAT) for name in FORGED + FORGED_SINCE_FORMAT_2]
)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.thorough
def test_a_forged_file_is_refused_or_gives_finite_answers(originals, tmp_path, name, version):
    parts, rows = originals[name, version]
    write(tmp_path / "m", parts)
    assert np.isfinite(outputs(nearfit.load(tmp_path / "m"), rows)).all()
    for seed in range(N_FORGERIES):
        write(tmp_path / "m", forge(parts, np.random.default_rng(seed)), resign=True)
        try:
            model = nearfit.load(tmp_path / "m")
            found = outputs(model, rows)
        except ValueError:
            continue
        assert len(found) == 5, seed
        assert np.isfinite(found).all(), seed


@pytest.mark.parametrize(
    "fault", ["resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))", "os.fsync = lambda file: os._exit(0)"]
)
@needs_posix
def test_a_full_disk_or_a_kill_leaves_the_earlier_file(fault, folder):
    (folder / "m").write_text("earlier")
    python(f"""
        import contextlib, os, resource, numpy, nearfit, nearfit.storage.archive
        model = nearfit.Ridge().fit(numpy.eye(300), numpy.arange(300.0))
        {fault}
        with contextlib.suppress(OSError):
            nearfit.save(model, "m")
    """)
    assert (folder / "m").read_text("utf-8") == "earlier"


@pytest.mark.parametrize("strategy", ["median", "constant"])
def test_a_pipeline_keeps_its_names_and_its_answers(strategy, folder):
    frame = pd.DataFrame(GAPPY).add_prefix("x")
    scalers = make_pipeline(RobustScaler(), MinMaxScaler(clip=True), MaxAbsScaler(), StandardScaler(with_std=False))
    steps = SimpleImputer(strategy=strategy), scalers, "passthrough", Normalizer(), PCA(0.9, whiten=True)
    model = make_pipeline(*steps, nearfit.KNeighborsClassifierCV([1, 3])).set_output(transform="pandas")
    nearfit.save(model.fit(frame, LABELS), "m")
    loaded = nearfit.load("m")
    assert repr(loaded) == repr(model)
    assert_array_equal(loaded.predict_proba(frame), model.predict_proba(frame))
    assert loaded[:-1].transform(frame).equals(model[:-1].transform(frame))
    frame.assign(y=LABELS).to_csv("t.csv", index=False)
    assert run("predict", "m", "t.csv").stdout.count("\n") == 31
    assert "error" in run("evaluate", "m", "t.csv", "--target", "y").stdout
    assert python("import nearfit; print(len(nearfit.load('m')))") == "6\n"


def test_any_other_step_is_refused_by_name(folder):
    with pytest.raises(ValueError, match="'quantiletransformer' is a QuantileTransformer"):
        nearfit.save(make_pipeline(QuantileTransformer(n_quantiles=5), nearfit.Ridge()).fit(X, X[:, 0]), "m")
    with pytest.raises(NotFittedError):
        nearfit.save(make_pipeline(StandardScaler(), nearfit.Ridge()), "m")
    assert not list(folder.iterdir())


def test_a_large_model_s_rows_can_be_mapped(folder):
    rows = np.random.default_rng(0).random((30_000, 50), np.float32)
    model = nearfit.KNeighborsRegressor().fit(rows, rows[:, 0])
    nearfit.save(model, "m")
    mapped = nearfit.load("m", mmap=True)
    assert isinstance(mapped._X, np.memmap) and mapped._X.flags.aligned
    assert_array_equal(mapped.predict(rows[:99]), model.predict(rows[:99]))
    nearfit.save(mapped.partial_fit(rows[:9], rows[:9, 1]), "more")
    assert nearfit.load("more").n_samples_fit_ == 30_009
    damaged = bytearray((folder / "m").read_bytes())
    damaged[3_000_000] ^= 1
    (folder / "damaged").write_bytes(damaged)
    with pytest.raises(ValueError, match="damaged"):
        nearfit.load("damaged", mmap=True)
