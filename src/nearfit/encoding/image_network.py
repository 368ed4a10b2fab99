"""Images to vectors through a pretrained network."""

import inspect
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import TypeAlias

import numpy as np
from PIL import Image

from nearfit.encoding.checkpoint import Checkpoint, explaining_failure
from nearfit.encoding.pretrained import (
    Tensor,
    has_pooled_output,
    hidden_states,
    load_network,
    pooled_output,
    unit_rows,
)
from nearfit.encoding.recipes import POOLED_OUTPUT
from nearfit.runtime.arrays import Array, Floats

# One image as a network takes it: "pixel_values" and any other named inputs, with no axis for the batch.
Prepared: TypeAlias = dict[str, Array]

_CLASS_TOKENS = ("cls_token", "class_embedding")
_FEATURE_MAP_AXES = 4


class ImageNetwork:
    """A network and the processor that sizes and scales its images."""

    # Images are decoded at a reduced size, as long as that keeps twice this many pixels a side.
    side = 256

    def __init__(self, checkpoint: Checkpoint) -> None:
        import transformers

        self._network = load_network(checkpoint, "image")
        self._processor = transformers.AutoImageProcessor.from_pretrained(checkpoint.name, **checkpoint.loading_options)
        self._input_names = {"pixel_values", *inspect.signature(self._network.model.forward).parameters}

    def choose_pooling(self) -> str:
        """The pooling that gives the network's own vector for an image, as `ImageRecipe` names it."""
        self._network.require_no_surplus_weights()
        model = self._network.model
        # ViT's pooler is a dense layer left from pre-training. Its classifiers read the class token itself.
        pooler_is_a_head = hasattr(getattr(model, "pooler", None), "dense")
        if has_pooled_output(self._trial_outputs) and self._network.has_trained_pooler and not pooler_is_a_head:
            return POOLED_OUTPUT
        has_class_token = any(name.endswith(_CLASS_TOKENS) for name, _ in model.named_parameters())
        return "cls" if has_class_token else "mean"

    def count_features(self, pooling: str) -> int:
        """The length of each image's vector."""
        return int(_pool(pooling, self._trial_outputs).shape[1])

    def prepare(self, image: Image.Image) -> Prepared:
        """An RGB image as the network's inputs."""
        inputs = self._processor(images=image, return_tensors="np")
        return {name: np.asarray(batch[0]) for name, batch in inputs.items() if name in self._input_names}

    def embed(self, images: list[Prepared], pooling: str) -> Floats:
        """Unit vectors, of shape (n_images, n_features)."""
        # Some processors keep each image's proportions, and only images of one size can run together.
        rows_by_shape = defaultdict(list)
        for row, image in enumerate(images):
            rows_by_shape[image["pixel_values"].shape].append(row)
        vectors: dict[int, Floats] = {}
        for rows in rows_by_shape.values():
            outputs = self._run([images[row] for row in rows])
            vectors.update(zip(rows, _pool(pooling, outputs), strict=True))
        return unit_rows(np.array([vectors[row] for row in range(len(images))]))

    def _run(self, images: list[Prepared]) -> Mapping[str, Tensor]:
        return self._network.run({name: np.stack([image[name] for image in images]) for name in images[0]})

    @cached_property
    def _trial_outputs(self) -> Mapping[str, Tensor]:
        """The outputs for a blank image, which show what the network offers."""
        return self._run([self.prepare(Image.new("RGB", (self.side, self.side)))])


@lru_cache(4)
def load_image_network(checkpoint: Checkpoint) -> ImageNetwork:
    """A checkpoint's network for images. Raises ValueError if it has none."""
    with explaining_failure(checkpoint.name, "image"):
        return ImageNetwork(checkpoint)


def choose_image_pooling(checkpoint: Checkpoint) -> str:
    """The pooling for a new fit. Raises ValueError if the network gives no vector for an image."""
    network = load_image_network(checkpoint)
    with explaining_failure(checkpoint.name, "image"):
        pooling = network.choose_pooling()
        network.count_features(pooling)
    return pooling


def _pool(pooling: str, outputs: Mapping[str, Tensor]) -> Floats:
    """One vector an image, of shape (n_images, n_features)."""
    if pooling == POOLED_OUTPUT:
        return pooled_output(outputs)
    states = hidden_states(outputs)
    if states.ndim == _FEATURE_MAP_AXES:
        vectors: Floats = states.mean(axis=(2, 3))
    elif pooling == "cls":
        vectors = states[:, 0]
    else:
        vectors = states.mean(axis=1)
    return vectors
