import hashlib
import io
import json
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nearfit

from saved_models import LABELS, PRETRAINED, X, cases, fit, outputs
from support import ROOT, python

FIXTURES = sorted((ROOT / "tests" / "formats").glob("*/*.nearfit"))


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


def test_a_saved_model_predicts_exactly_the_same(folder):
    for name, (model, rows, y) in cases(folder).items():
        if name in PRETRAINED:
            continue
        model = fit(model, rows, y)
        nearfit.save(model, name)
        assert_array_equal(outputs(nearfit.load(name), rows), outputs(model, rows), name)


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_models_of_every_released_format_still_open(path, folder):
    if path.stem in PRETRAINED:
        pytest.importorskip("transformers")
    model, expected = nearfit.load(path), json.loads((path.parent / "expected.json").read_text())[path.stem]
    rows = cases(folder)[path.stem][1]
    assert_allclose(outputs(model, rows), expected, rtol=1e-5, atol=1e-7)
    if hasattr(model, "explain"):
        assert "Prediction" in str(model.explain(rows))
        assert "Expect" in nearfit.Report(model).html


def test_every_kind_of_model_has_a_fixture(folder):
    assert {path.stem for path in FIXTURES} >= set(cases(folder))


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


@settings(max_examples=300)
@given(st.sampled_from(["classifier", "regressor", "series", "graphs", "local", "auto_regressor"]), st.data())
def test_a_forged_file_is_refused_or_harmless(tmp_path, name, data):
    parts = members(ROOT / f"tests/formats/1/{name}.nearfit")
    member = data.draw(st.sampled_from(sorted(parts.keys() - {"model.sha256"})))
    if member == "model.json":
        manifest = json.loads(parts[member])
        state = manifest["model"]["object"][1]
        state[data.draw(st.sampled_from(sorted(state)))] = data.draw(
            st.sampled_from([None, -1, 10**9, "x", [], {"array": "arrays/0.npy"}])
        )
        parts[member] = json.dumps(manifest).encode()
    else:
        array, forged = np.load(io.BytesIO(parts[member])), io.BytesIO()
        changes = [
            lambda: array[:1],
            lambda: array.T,
            lambda: np.full_like(array, 99),
            lambda: np.full(array.shape, -np.inf),
        ]
        np.save(forged, data.draw(st.sampled_from(changes))())
        parts[member] = forged.getvalue()
    write(tmp_path / "m", parts, resign=True)
    with suppress(ValueError), np.errstate(all="ignore"):
        assert len(outputs(nearfit.load(tmp_path / "m"), cases(tmp_path)[name][1])) == 5


@pytest.mark.parametrize(
    "fault", ["resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))", "os.fsync = lambda file: os._exit(0)"]
)
def test_a_full_disk_or_a_kill_leaves_the_earlier_file(fault, folder):
    (folder / "m").write_text("earlier")
    python(f"""
        import contextlib, os, resource, numpy, nearfit, nearfit.storage.archive
        model = nearfit.Ridge().fit(numpy.eye(300), numpy.arange(300.0))
        {fault}
        with contextlib.suppress(OSError):
            nearfit.save(model, "m")
    """)
    assert (folder / "m").read_text() == "earlier"
