"""Recipes: every choice, apart from the network, that decides an encoder's features.

A recipe is settled at fitting, saved with the model and made part of the feature cache's key. The defaults are the
plain choices for a network that declares nothing.
"""

from collections.abc import Collection
from dataclasses import dataclass

# The network's own vector for the whole input, such as CLIP's projection.
POOLED_OUTPUT = "pooled_output"
# Ways to make one vector from those of the tokens, by their names in sentence-transformers.
TOKEN_POOLINGS = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid", "LeakyReLU", "ELU", "Mish", "Softplus")


@dataclass(frozen=True)
class Layer:
    """A step that follows pooling.

    Attributes
    ----------
    kind : {"dense", "normalize"}
        A linear map and an activation, or scaling to unit length.
    weights_file : str
        Where a dense layer's weights lie within the checkpoint.
    weights_digest : str
        That file's SHA-256, since a folder's revision does not cover its subfolders.
    activation : str
        The name of a class in `torch.nn`.
    """

    kind: str
    weights_file: str = ""
    weights_digest: str = ""
    activation: str = "Identity"

    def __post_init__(self) -> None:
        _require_known("layer", self.kind, ("dense", "normalize"))
        _require_known("activation", self.activation, _ACTIVATIONS)


@dataclass(frozen=True)
class TextRecipe:
    """How a network turns a text into a vector, which is then scaled to unit length.

    Attributes
    ----------
    pooling : tuple of str
        `POOLED_OUTPUT` alone, or any of `TOKEN_POOLINGS`, whose vectors are joined end to end.
    max_tokens : int or None
        Where a text is cut off. None means 512, or the tokenizer's limit if that is lower.
    prefix : str
        Put before every text.
    pools_prefix : bool
        Whether the prefix's tokens count in pooling.
    lowercase : bool
        Whether the text is put in lower case before the tokenizer sees it.
    layers : tuple of Layer
        Applied in order to the pooled vector.
    max_features : int or None
        How many leading entries of the result are kept. None keeps all.
    """

    pooling: tuple[str, ...] = ("mean",)
    max_tokens: int | None = None
    prefix: str = ""
    pools_prefix: bool = True
    lowercase: bool = False
    layers: tuple[Layer, ...] = ()
    max_features: int | None = None

    def __post_init__(self) -> None:
        if not self.pooling:
            raise ValueError("It names no pooling.")
        if self.pooling != (POOLED_OUTPUT,):
            for name in self.pooling:
                _require_known("pooling", name, TOKEN_POOLINGS)
        for limit in (self.max_tokens, self.max_features):
            is_count = isinstance(limit, int) and limit > 0
            if limit is not None and not is_count:
                raise ValueError(f"A length must be a positive whole number, not {limit!r}.")


@dataclass(frozen=True)
class ImageRecipe:
    """How an image's values are read, and how a network's outputs become one vector.

    Attributes
    ----------
    pooling : {"cls", "mean", "pooled_output"}
        The first token, the mean of the tokens, or the network's own vector. A convolutional network has no tokens,
        and gives the mean of its last feature map for both of the first two. The built-in features ignore this.
    bit_depth : {"stored", "used"}
        Which depth sets white in an image of more than 8 bits: that of the file, or that which its values fill.
    """

    pooling: str = "cls"
    bit_depth: str = "stored"

    def __post_init__(self) -> None:
        _require_known("pooling", self.pooling, ("cls", "mean", POOLED_OUTPUT))
        _require_known("bit depth", self.bit_depth, ("stored", "used"))


def _require_known(what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise ValueError(f"The {what} {name!r} is not one that nearfit can follow ({', '.join(known)}).")
