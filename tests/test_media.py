import io
import json
import shutil
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import nearfit
from nearfit import ImageEncoder, TextEncoder
from nearfit.encoding import images, pretrained
from nearfit.runtime.image_files import find_images

from support import public_data, run

TEXTS = [
    f"{opening} {topic} {row}"
    for row in range(8)
    for opening in ("please help with my", "I lost the")
    for topic in ("card", "parcel")
]


@pytest.fixture(autouse=True)
def empty_feature_cache(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("features")
    monkeypatch.setattr("nearfit.encoding.cache.cache_folder", lambda name: home)


def stripes(upright, seed=0, size=(64, 48)):
    pixels = np.indices(size[::-1])[int(upright)] // 6 % 2 * 150 + np.random.default_rng(seed).integers(
        60, size=size[::-1]
    )
    return Image.fromarray(pixels.astype(np.uint8))


@pytest.fixture
def photos(folder):
    for label in ("flat", "upright"):
        (folder / "photos" / label / ".thumbnails").mkdir(parents=True)
        for seed, (mode, suffix) in enumerate(
            [("L", "png"), ("RGB", "JPG"), ("RGBA", "png"), ("CMYK", "jpeg"), ("P", "gif")] * 2
        ):
            stripes(label == "upright", seed, (60 + 9 * seed, 70)).convert(mode).save(f"photos/{label}/{seed}.{suffix}")
        for junk in ("Thumbs.db", "._0.png", ".thumbnails/0.png"):
            (folder / "photos" / label / junk).write_bytes(b"junk")
    (folder / "photos/flat/broken.jpg").write_bytes(b"junk")
    header = b"IHDR" + struct.pack(">IIBBBBB", 90_000, 90_000, 8, 0, 0, 0, 0)
    (folder / "photos/flat/huge.png").write_bytes(
        b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"
    )


def test_a_real_folder(photos):
    result = run("fit", "photos", "--out", "m", "--report", "r.html", "--json")
    assert all(
        words in result.stderr
        for words in ("Skipped 2", "broken.jpg", "huge.png", "HOG", "--encoder facebook/dinov2-small")
    )
    assert [json.loads(result.stdout)[key] for key in ("n_rows", "estimate")] == [20, 0]
    found = pl.read_csv(io.StringIO(run("predict", "m", "photos").stdout))
    failed = found.filter(pl.col("error").is_not_null())
    assert (found.height, failed["file"].to_list(), failed["prediction"].count()) == (
        22,
        ["photos/flat/broken.jpg", "photos/flat/huge.png"],
        0,
    )
    assert all(label in file for file, label in found.drop_nulls("prediction")["file", "prediction"].rows())
    assert "failed" in run("predict", "m", "photos/flat/broken.jpg").stdout
    shutil.copytree("photos/upright", "test/upright")
    assert json.loads(run("evaluate", "m", "test", "--json").stdout)["estimate"] == 0
    run("explain", "m", "photos/upright/0.png", "--report", "why.html")
    assert Path("why.html").read_text().count("data:image/jpeg") > 1


def test_a_table_of_paths_relative_to_itself(photos):
    names = [f"{label}/{seed}.png" for label in ("flat", "upright") for seed in (0, 2, 5, 7)]
    pl.DataFrame({"picture": names, "age": [3, 1, 4, 1, 5, 9, 2, 6], "y": [name[0] for name in names]}).write_csv(
        "photos/t.csv"
    )
    found = json.loads(run("fit", "photos/t.csv", "--target", "y", "--json").stdout)
    assert found["columns"] == {"picture": "image, by HOG and colour features", "age": "number"}


def test_rotation_and_depth_are_undone(folder):
    image, tags = stripes(True), Image.Exif()
    tags[0x0112] = 6
    image.save("plain.png")
    image.transpose(Image.Transpose.ROTATE_90).save("turned.png", exif=tags)
    Image.fromarray(np.asarray(image).astype(np.uint16) * 257).save("deep.png")
    plain, *others = ImageEncoder().fit_transform(["plain.png", "turned.png", "deep.png"])
    assert_allclose(others, [plain, plain])


def test_features_are_cached_by_content(folder, monkeypatch):
    stripes(True).save("a.png")
    encoder = ImageEncoder()
    first = encoder.fit_transform(["a.png"])
    shutil.copy("a.png", "b.png")
    stripes(False).save("a.png")
    assert not np.allclose(encoder.transform(["a.png"]), first)
    monkeypatch.setattr(images, "open_image", None)
    assert_allclose(encoder.transform(["b.png"]), first)


def test_text_alongside_other_columns(folder):
    texts = TEXTS * 2
    x = np.random.default_rng(0).normal(size=len(texts))
    table = pl.DataFrame({"message": texts, "x": x})
    model = nearfit.AutoRegressor().fit(table, x + [5 * ("card" in text) for text in texts])
    assert model.estimate_.mean < 0.05 * model.estimate_.baseline
    features = TextEncoder().fit(TEXTS).transform(["my cards", None])
    assert_allclose(features.multiply(features).sum(axis=1).ravel().tolist(), [1, 0])


def test_a_missing_extra_names_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[embed\]"'):
        TextEncoder("some/model").fit(TEXTS)
    with pytest.raises(ImportError, match=r"\[gpu\]"):
        nearfit.NearestNeighbors(device="cuda").fit([[0]])


class TestPretrained:
    @pytest.fixture(autouse=True)
    def extra(self):
        pytest.importorskip("transformers")

    def test_text_matches_the_bare_model_and_pins_its_revision(self, folder):
        import transformers

        name = pretrained.RECOMMENDED["text"]
        tokenizer, bare = transformers.AutoTokenizer.from_pretrained(name), transformers.AutoModel.from_pretrained(name)
        tokenizer.save_pretrained("local")
        bare.save_pretrained("local")
        encoder = TextEncoder("local")
        expected = bare(**tokenizer(TEXTS[2], return_tensors="pt")).last_hidden_state[0].mean(0).detach().numpy()
        assert_allclose(encoder.fit_transform(TEXTS)[2], expected / np.linalg.norm(expected), atol=1e-5)
        nearfit.save(encoder, "m")
        bare.pooler.dense.bias.data += 1
        bare.save_pretrained("local")
        with pytest.raises(ValueError, match="was fitted with"):
            nearfit.load("m").transform(TEXTS)

    def test_a_model_is_never_allowed_to_run_its_own_code(self, folder):
        (folder / "own").mkdir()
        (folder / "own/config.json").write_text(
            '{"model_type": "own", "auto_map": {"AutoConfig": "code.A", "AutoModel": "code.B"}}'
        )
        (folder / "own/code.py").write_text("open('ran', 'w')")
        with pytest.raises(ValueError, match=r"Cannot load .* local folder"):
            TextEncoder("own").fit(TEXTS)
        assert not (folder / "ran").exists()

    def test_scenes(self, folder):
        found = json.loads(run("fit", public_data("scenes"), "--encoder", "pretrained", "--out", "m", "--json").stdout)
        assert found["estimate"] <= 0.01
        assert "facebook/dinov2-small at revision" in found["columns"]["image"]
        assert ",indoor," in run("predict", "m", next(public_data("scenes/indoor").iterdir())).stdout


def test_copies_of_a_photo_are_held_out_together(folder):
    rng = np.random.default_rng(0)
    for number in range(30):
        (home := folder / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(32, 32), dtype=np.uint8)).save(home / f"{number}.png")
        shutil.copy(home / f"{number}.png", home / f"{number} (1).png")
    assert json.loads(run("fit", "photos", "--model", "knn", "--json").stdout)["estimate"] > 0.25


def test_links_are_followed_and_phone_photos_named(photos, folder):
    before = len(find_images(Path("photos")))
    shutil.move("photos/flat", "elsewhere")
    Path("photos/flat").symlink_to(folder / "elsewhere")
    Path("photos/flat/loop").symlink_to(folder / "photos")
    Path("photos/flat/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    assert len(find_images(Path("photos"))) == before + 1
    assert "phone.HEIC (convert HEIC" in run("fit", "photos", "--model", "linear").stderr
