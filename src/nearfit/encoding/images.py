"""Image files to features. Only a batch of decoded images is ever in memory."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import ClassVar, TypeVar

import numpy as np
from PIL import Image, UnidentifiedImageError

from nearfit.encoding.checkpoint import Checkpoint, file_digest
from nearfit.encoding.image_network import ImageNetwork, choose_image_pooling, load_image_network
from nearfit.encoding.media import MediaEncoder, column_items
from nearfit.encoding.pixels import open_image
from nearfit.encoding.pretrained import unit_rows
from nearfit.encoding.recipes import ImageRecipe
from nearfit.runtime import progress
from nearfit.runtime.arrays import Floats, UserData, spans
from nearfit.runtime.image_files import HEIC_SUFFIXES
from nearfit.runtime.threads import thread_map

Result = TypeVar("Result")

_IMAGES_PER_BATCH = 16
# The built-in features. Saved models rely on every one of these numbers.
_SIDE = 128
_HOG_CELL_SIDES = (16, 32)
_LEVELS_PER_CHANNEL = 4
_THUMBNAIL_SIDE = 4
_HISTOGRAM_WEIGHT = 0.4
_THUMBNAIL_WEIGHT = 0.1


class ImageEncoder(MediaEncoder):
    """Turn the paths of image files into feature vectors, for cosine distance or a linear model.

    The built-in features are histograms of oriented gradients (HOG), a colour histogram and a tiny thumbnail, and
    need no download. A pretrained network gives its own pooled vector, at unit length. Features are cached on disk by
    the file's content. JPEG, PNG, BMP, GIF, TIFF, WebP, AVIF, PPM and PGM are read; an unreadable file raises
    ValueError.

    Parameters
    ----------
    encoder : str, path or None, default=None
        None for the built-in features; "pretrained" for facebook/dinov2-small; or the name of a model on the Hugging
        Face hub, or a local folder. All but None need the ``embed`` extra.

    Attributes
    ----------
    encoder_ : str or None
        The network's hub name or full path. None for the built-in features.
    revision_ : str or None
        The hub's commit, or a digest of the folder. `transform` refuses any other.
    recipe_ : ImageRecipe
        The network's pooling, and how images of more than 8 bits are scaled, as they were at fitting.
    n_samples_fit_ : int
        The number of images seen in fitting.

    Examples
    --------
    >>> import tempfile
    >>> from PIL import Image
    >>> from nearfit import ImageEncoder
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     paths = [f"{folder}/linear.png", f"{folder}/radial.png"]
    ...     Image.linear_gradient("L").save(paths[0])
    ...     Image.radial_gradient("L").save(paths[1])
    ...     features = ImageEncoder().fit_transform(paths)
    >>> features.shape
    (2, 2200)
    """

    kind: ClassVar[str] = "image"
    built_in: ClassVar[str] = "HOG and colour features"

    recipe_: ImageRecipe

    def extract(self, X: UserData) -> Floats:
        """The slow step of encoding: the features, (n_images, n_features_out). Raises on an unreadable image."""
        paths = column_items(X)
        features, failures = self.extract_readable(paths)
        if failures:
            row = min(failures)
            raise ValueError(f"Cannot read the image {str(paths[row])!r} in row {row}: {failures[row]}.")
        return features

    def extract_readable(self, paths: Sequence[object]) -> tuple[Floats, dict[int, str]]:
        """Encode the images that can be read, and say why the others cannot. This needs no fit.

        Parameters
        ----------
        paths : sequence of str or path
            The image files.

        Returns
        -------
        features : ndarray of shape (n_images, n_features_out)
            Zeros in the rows of unreadable images.
        failures : dict of int to str
            The reason for each such row, in order of rows.
        """
        network = self._network()
        # Pillow warns of odd metadata, and of sizes for which `open_image` has its own limit.
        with self._open_cache() as feature_cache, warnings.catch_warnings(action="ignore"):
            digests, failures = _try_each(_content_digest, dict(enumerate(paths)))
            cached = {row: feature_cache.get(digest) for row, digest in digests.items()}
            vectors = {row: vector for row, vector in cached.items() if vector is not None}
            uncached = [row for row in digests if row not in vectors]
            with progress.task("Encoding images", len(uncached)) as advance:
                for span in spans(len(uncached), _IMAGES_PER_BATCH):
                    batch = {row: paths[row] for row in uncached[span]}
                    encoded, unreadable = self._encode(batch, network)
                    feature_cache.put([digests[row] for row in encoded], np.array(list(encoded.values())))
                    vectors.update(encoded)
                    failures.update(unreadable)
                    advance(len(batch))

        n_features = len(next(iter(vectors.values()))) if vectors else self._count_features()
        features = np.zeros((len(paths), n_features), np.float32)
        for row, vector in vectors.items():
            features[row] = vector
        return features, dict(sorted(failures.items()))

    def _encode(
        self, paths: Mapping[int, object], network: ImageNetwork | None
    ) -> tuple[dict[int, Floats], dict[int, str]]:
        """By row, the vector of each readable image and the reason for each other."""
        read = partial(open_image, bit_depth=self.recipe_.bit_depth)
        if network is None:
            return _try_each(lambda path: _built_in_features(read(path, _SIDE)), paths)
        prepared, failures = _try_each(lambda path: network.prepare(read(path, network.side)), paths)
        if not prepared:
            return {}, failures
        vectors = network.embed(list(prepared.values()), self.recipe_.pooling)
        return dict(zip(prepared, vectors, strict=True)), failures

    def _choose_recipe(self, checkpoint: Checkpoint | None) -> ImageRecipe:
        if checkpoint is None:
            return ImageRecipe(bit_depth="used")
        return ImageRecipe(choose_image_pooling(checkpoint), bit_depth="used")

    def _network(self) -> ImageNetwork | None:
        checkpoint = self._checkpoint()
        return None if checkpoint is None else load_image_network(checkpoint)

    def _count_features(self) -> int:
        network = self._network()
        return _count_built_in_features() if network is None else network.count_features(self.recipe_.pooling)

    def _check_state(self) -> None:
        super()._check_state()
        if not isinstance(self.recipe_, ImageRecipe):
            raise ValueError("an image encoder has no recipe")


def _built_in_features(image: Image.Image) -> Floats:
    """Edges at two scales, a histogram of colours and a thumbnail, joined in one vector."""
    from skimage.feature import hog  # Slow to import.

    square = image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    grey = np.asarray(square.convert("L"), np.float32) / 255
    edges = [
        unit_rows(hog(grey, pixels_per_cell=(side, side), cells_per_block=(2, 2), block_norm="L1-sqrt"))
        for side in _HOG_CELL_SIDES
    ]

    levels = np.asarray(square) // (256 // _LEVELS_PER_CHANNEL)  # (_SIDE, _SIDE, 3)
    colours = levels @ [_LEVELS_PER_CHANNEL**2, _LEVELS_PER_CHANNEL, 1]
    counts = np.bincount(colours.ravel(), minlength=_LEVELS_PER_CHANNEL**3)
    histogram = unit_rows(np.sqrt(counts))

    tiny = square.resize((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.BOX)
    thumbnail = np.asarray(tiny, np.float32).ravel() / 255 - 0.5

    parts = [*edges, _HISTOGRAM_WEIGHT * histogram, _THUMBNAIL_WEIGHT * thumbnail]
    return np.concatenate(parts).astype(np.float32)


@cache
def _count_built_in_features() -> int:
    return len(_built_in_features(Image.new("RGB", (1, 1))))


def _content_digest(path: Path) -> bytes:
    # Checked first, since opening a pipe would wait for ever.
    if not path.is_file():
        raise ValueError("there is no such file")
    return file_digest(path)


def _try_each(step: Callable[[Path], Result], paths: Mapping[int, object]) -> tuple[dict[int, Result], dict[int, str]]:
    """Run a step on each row's file, in threads. By row, the results, and the reason wherever it failed."""
    results: dict[int, Result] = {}
    failures: dict[int, str] = {}

    def attempt(row: int) -> None:
        path = paths[row]
        if not isinstance(path, (str, PathLike)):
            failures[row] = "there is no such file"
            return
        try:
            results[row] = step(Path(path))
        except UnidentifiedImageError:
            is_heic = str(path).lower().endswith(HEIC_SUFFIXES)
            failures[row] = "convert HEIC to JPEG first" if is_heic else "it is not an image"
        except Exception as error:  # Decoders raise many kinds on damaged files.
            failures[row] = getattr(error, "strerror", None) or str(error)

    thread_map(attempt, list(paths))
    # In order of rows, so that batches do not depend on which thread finished first.
    return dict(sorted(results.items())), failures
