import io
import json
import shutil
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.utils import InputTags, estimator_checks
from sklearn.utils.validation import validate_data

import nearfit
from nearfit import ImageEncoder, TextEncoder
from nearfit.encoding import images
from nearfit.encoding.pixels import open_image
from nearfit.encoding.recipes import ImageRecipe
from nearfit.runtime.image_files import find_images

from support import ROOT, needs_fork, needs_posix, python, run

TEXTS = [
    f"{opening} {topic} {row}"
    for row in range(8)
    for opening in ("please help with my", "I lost the")
    for topic in ("card", "parcel")
]


pytestmark = pytest.mark.usefixtures("empty_feature_cache")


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
    assert Path("why.html").read_text("utf-8").count("data:image/jpeg") > 1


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


def test_copies_of_a_photo_are_held_out_together(folder):
    rng = np.random.default_rng(0)
    for number in range(30):
        (home := folder / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(32, 32), dtype=np.uint8)).save(home / f"{number}.png")
        shutil.copy(home / f"{number}.png", home / f"{number} (1).png")
    assert json.loads(run("fit", "photos", "--model", "knn", "--json").stdout)["estimate"] > 0.25


@needs_posix
def test_links_are_followed_and_phone_photos_named(photos, folder):
    before = len(find_images(Path("photos")))
    shutil.move("photos/flat", "elsewhere")
    Path("photos/flat").symlink_to(folder / "elsewhere")
    Path("photos/flat/loop").symlink_to(folder / "photos")
    Path("photos/flat/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    assert len(find_images(Path("photos"))) == before + 1
    assert "phone.HEIC (convert HEIC" in run("fit", "photos", "--model", "linear").stderr


def ramp(brightest):
    return np.linspace(0, brightest, 64 * 64).round().reshape(64, 64).astype(np.uint16)


def write_netpbm(name, values, white):
    header = b"P%d 64 64 %d\n" % (5 if values.ndim == 2 else 6, white)
    Path(name).write_bytes(header + values.astype(">u2").tobytes())


def write_colour_png(name, values):
    """Pillow cannot write 16 bits of colour."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 64, 64, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = [struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks]
    Path(name).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


@pytest.mark.parametrize(
    ("brightest", "white"), [(4095, 4095), (3000, 4095), (1023, 1023), (16383, 16383), (40000, 65535)]
)
def test_deep_greys_are_the_same_in_every_format(brightest, white, folder):
    values = ramp(brightest)
    Image.fromarray(values).save("a.png")
    for dtype in ("<u2", ">u2", "<i4", "<f4"):
        tifffile.imwrite(f"{dtype[1:]}{ord(dtype[0])}.tif", values.astype(dtype))
    write_netpbm("declared.pgm", values, white)
    write_netpbm("undeclared.pgm", values, 65535)
    files = sorted(folder.iterdir())
    for file in files:
        assert_array_equal(np.asarray(open_image(file, 64))[..., 0], np.round(values / white * 255), file.name)
    features = ImageEncoder().fit_transform(files)
    assert (features == features[0]).all()


@pytest.mark.parametrize("white", [4095, 1023])
def test_deep_colour_is_the_same_in_every_format(white, folder):
    values = np.dstack([ramp(white), ramp(white).T, ramp(white // 2)])
    write_colour_png("a.png", values)
    tifffile.imwrite("little.tif", values, byteorder="<")
    tifffile.imwrite("big.tif", values, byteorder=">", rowsperstrip=16)
    tifffile.imwrite("zipped.tif", values, compression="zlib", predictor=True)
    write_netpbm("declared.ppm", values, white)
    write_netpbm("undeclared.ppm", values, 65535)
    for file in folder.iterdir():
        assert_array_equal(np.asarray(open_image(file, 64)), np.round(values / white * 255), file.name)


def test_negative_and_infinite_values_do_not_blacken_an_image(folder):
    tifffile.imwrite("signed.tif", ramp(4095).astype(np.int16) - 4000)
    fractions = ramp(4095).astype(np.float32) / 4095
    fractions[0, :2] = np.inf, np.nan
    tifffile.imwrite("fractions.tif", fractions)
    for file in folder.iterdir():
        assert len(np.unique(open_image(file, 64))) == 256


def test_a_format_1_model_reads_deep_images_as_it_was_fitted_to(folder):
    Image.fromarray(ramp(4095)).save("deep.png")
    Image.fromarray(np.round(ramp(4095) / 257).astype(np.uint8)).save("dark.png")
    Image.fromarray(np.round(ramp(4095) / 4095 * 255).astype(np.uint8)).save("bright.png")
    new = ImageEncoder().fit(["deep.png"])
    old = ImageEncoder().fit(["deep.png"])
    old.recipe_ = ImageRecipe()
    # The two share a cache, which must not serve either with the other's features.
    assert_array_equal(*old.transform(["deep.png", "dark.png"]))
    assert_array_equal(*new.transform(["deep.png", "bright.png"]))
    model = nearfit.load(ROOT / "tests/formats/1/auto_photos.nearfit")
    deep, dark, bright = model.predict_proba({"image": ["deep.png", "dark.png", "bright.png"]})
    assert_allclose(deep, dark)
    assert not np.allclose(deep, bright)


def test_an_unusable_cache_only_costs_time(folder, empty_feature_cache):
    stripes(True).save("a.png")
    expected = ImageEncoder().fit_transform(["a.png"])
    (empty_feature_cache / "features.sqlite").write_bytes(b"junk" * 1000)
    assert_array_equal(ImageEncoder().fit_transform(["a.png"]), expected)


@needs_fork
def test_a_forked_child_reads_and_writes_the_cache_without_polars(folder):
    for name in "abc":
        stripes(True, ord(name)).save(f"{name}.png")
    code = """
        import multiprocessing, sys, nearfit
        from nearfit.encoding import images
        pictures, texts = nearfit.ImageEncoder().fit(["a.png"]), nearfit.TextEncoder().fit(["a b"])
        def encode(paths):
            return pictures.transform(paths).tolist(), texts.transform(["b", None]).shape[0]
        with multiprocessing.get_context("fork").Pool(1) as pool:
            in_child = pool.apply(encode, [["a.png", "b.png", "c.png"]])
        images.open_image = None
        print(in_child == encode(["a.png", "b.png", "c.png"]), "polars" in sys.modules)
    """
    assert python(code, timeout=60, NEARFIT_CACHE=str(folder / "cache")).split() == ["True", "False"]


def test_cells_that_are_not_strings():
    encoder = TextEncoder().fit(["order 123", "order 456 ?"])
    expected = encoder.transform(["123", "", "", "", "", "order ?"]).toarray()
    cells = [123, None, np.nan, pd.NA, pd.NaT, "order \ud800"]
    assert_array_equal(encoder.transform(cells).toarray(), expected)
    assert_array_equal(encoder.transform(pl.Series(["123", None]).to_arrow()).toarray(), expected[:2])
    for unusable, message in [
        (["a", ["b"]], "row 1"),
        ([b"a"], "got bytes"),
        ("a", "single item"),
        ({"text": ["a"]}, "dict"),
        ([], "0 rows"),
        (np.array([["a", "b"]]), "one column"),
    ]:
        with pytest.raises(ValueError, match=message):
            encoder.transform(unusable)


@pytest.fixture(params=[TextEncoder, ImageEncoder])
def encoder_and_items(request, folder):
    if request.param is TextEncoder:
        return TextEncoder(), TEXTS[:3]
    for seed in range(3):
        stripes(seed % 2, seed).save(f"{seed}.png")
    return ImageEncoder(), [f"{seed}.png" for seed in range(3)]


def test_data_frames_on_request(encoder_and_items):
    encoder, items = encoder_and_items
    plain = encoder.fit_transform(items)
    plain = plain if isinstance(plain, np.ndarray) else plain.toarray()
    names = encoder.get_feature_names_out().tolist()
    table = pd.DataFrame({"item": items, "x": [1, 2, 3]}, index=[7, 5, 9])

    with config_context(transform_output="polars"):
        polars_frame = encoder.fit(items).transform(items)
    pandas_frame = encoder.set_output(transform="pandas").fit_transform(table["item"])
    assert (type(polars_frame), pandas_frame.index.tolist()) == (pl.DataFrame, [7, 5, 9])
    for frame in (polars_frame, pandas_frame):
        assert list(frame.columns) == names
        assert_array_equal(frame.to_numpy(), plain)
    for column in ("item", ["item"]):
        both = make_column_transformer((encoder, column), remainder="passthrough", verbose_feature_names_out=False)
        assert list(both.set_output(transform="pandas").fit_transform(table)) == [*names, "x"]


def test_too_large_a_frame_of_terms_is_refused(monkeypatch):
    monkeypatch.setattr("nearfit.encoding.text.MAX_FRAME_CELLS", 100)
    encoder = TextEncoder().set_output(transform="pandas").fit(TEXTS)
    with pytest.raises(ValueError, match="transform='default'"):
        encoder.transform(TEXTS)


def test_a_failed_fit_keeps_the_earlier_one(encoder_and_items):
    encoder, items = encoder_and_items
    shape = encoder.fit_transform(items).shape
    with pytest.raises(ValueError, match="row 0"):
        encoder.fit([["nested"]])
    with pytest.raises(ValueError, match="'encoder' parameter"):
        encoder.set_params(encoder=3).fit(items)
    assert encoder.transform(items).shape == shape


class FromNumbers:
    """scikit-learn's checks feed rows of numbers, so this makes a text or an image of each row first."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags = InputTags(sparse=True)
        tags.no_validation = True
        return tags

    def extract(self, X):
        rows = X.toarray() if hasattr(X, "toarray") else np.asarray(X, float)
        validate_data(self, rows, reset=not self.__sklearn_is_fitted__(), skip_check_array=True)
        return super().extract([self.item(round(total) % 4) for total in rows.sum(axis=1)])


class TextFromNumbers(FromNumbers, TextEncoder):
    def item(self, number):
        return TEXTS[number]


class ImageFromNumbers(FromNumbers, ImageEncoder):
    def item(self, number):
        if not Path(f"{number}.png").exists():
            stripes(True, number).save(f"{number}.png")
        return f"{number}.png"


@estimator_checks.parametrize_with_checks([TextFromNumbers(), ImageFromNumbers()])
def test_scikit_learn_conventions(estimator, check, folder):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_param_validation,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ],
)
@pytest.mark.parametrize("encoder", [TextFromNumbers, ImageFromNumbers])
def test_scikit_learn_conventions_for_its_own_transformers(encoder, check, folder):
    check(encoder.__name__, encoder())


@pytest.mark.parametrize("encoder", [TextEncoder, ImageEncoder])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_the_tags_keep_scikit_learn_from_feeding_numbers(encoder):
    assert {result["status"] for result in estimator_checks.check_estimator(encoder())} == {"passed"}
