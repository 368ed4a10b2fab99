"""Loading and running a pretrained network through Transformers. A model's own code is never run."""

import os
import re
import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from nearfit.encoding.checkpoint import Checkpoint
from nearfit.runtime.arrays import Array, Floats

# PyTorch and Transformers are optional, so their types cannot be named.
Module: TypeAlias = Any
Config: TypeAlias = Any
Tensor: TypeAlias = Any

# The names under which a network returns one vector for the whole input, projected ones first.
_POOLED_OUTPUTS = ("image_embeds", "text_embeds", "pooler_output")
# Encoder-decoders that give the decoder its input themselves. Of any other, only the encoder is run.
_SELF_DECODING = ("bart", "bigbird_pegasus", "fsmt", "led", "mbart", "mvp", "plbart")
_TRAINING_ONLY_WEIGHTS = ("mask_token", "num_batches_tracked")
_POOLERS = ("pooler.", "pooler_activation.")

_forked_after_torch = False


class Network:
    """A checkpoint's network, ready to run on texts or on images.

    Attributes
    ----------
    config : transformers.PreTrainedConfig
        The settings of the whole checkpoint.
    model : torch.nn.Module
        The part that is run.
    has_two_towers : bool
        Whether it encodes both texts and images, as CLIP does.
    has_projection : bool
        Whether it is one such tower, saved with its projection.
    has_trained_pooler : bool
        False if the class has a pooling head for which the checkpoint has no weights.
    """

    def __init__(self, checkpoint: Checkpoint, kind: str) -> None:
        import torch
        import transformers

        _avoid_hanging_after_fork()
        options = checkpoint.loading_options
        self.config: Config = transformers.AutoConfig.from_pretrained(checkpoint.name, **options)
        if self.config.model_type == "vit_mae":
            self.config.mask_ratio = 0.0  # It would hide most patches, at random.
        whole, report = _model_class(self.config, kind).from_pretrained(
            checkpoint.name,
            config=self.config,
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # They are refused below, by name.
            **options,
        )
        runs_encoder_only = self.config.is_encoder_decoder and self.config.model_type not in _SELF_DECODING
        self.model: Module = whole.get_encoder() if runs_encoder_only and kind == "text" else whole
        self.has_two_towers = hasattr(whole, "get_text_features") and hasattr(whole, "get_image_features")
        self.has_projection = type(whole).__name__.endswith("WithProjection")
        self._forward = getattr(whole, f"get_{kind}_features") if self.has_two_towers else self.model

        untrained = _untrained_weights(whole, self.model, report)
        self.has_trained_pooler = not any(name.startswith(_POOLERS) for name in untrained)
        self._refuse_weights([name for name in untrained if not name.startswith(_POOLERS)], "lacks, or misshapes,")
        self._surplus_weights = _surplus_weights(whole, report)

        if checkpoint.is_folder:
            # Weights are mapped from their file, and would change if it were written to.
            for weight in self.model.state_dict(keep_vars=True).values():
                weight.data = weight.data.clone()
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model.to(self._device).eval()

    def require_no_surplus_weights(self) -> None:
        """Raise if the checkpoint's layers hold weights that the class would silently leave out."""
        self._refuse_weights(self._surplus_weights, "holds, beyond what the class uses,")

    def _refuse_weights(self, names: list[str], problem: str) -> None:
        if names:
            raise ValueError(
                f"Its weights do not fit Transformers' {type(self.model).__name__}: "
                f"it {problem} {len(names):,} of them, such as {min(names)}."
            )

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Tensor]:
        """The network's named outputs for one batch. Every input and output has a row for each item."""
        import torch

        _avoid_hanging_after_fork()
        tensors = {name: torch.from_numpy(value).to(self._device) for name, value in inputs.items()}
        with torch.inference_mode():
            outputs: Mapping[str, Tensor] = self._forward(**tensors, return_dict=True)
        return outputs


@lru_cache(4)
def load_network(checkpoint: Checkpoint, kind: str) -> Network:
    """A checkpoint's network for "text" or "image". The last few are kept in memory."""
    return Network(checkpoint, kind)


def hidden_states(outputs: Mapping[str, Tensor]) -> Floats:
    """The last layer: (n_items, n_tokens, width), or (n_items, channels, height, width) if it is convolutional."""
    states: Floats = outputs["last_hidden_state"].cpu().numpy()
    return states


def has_pooled_output(outputs: Mapping[str, Tensor]) -> bool:
    """Whether the network gives a vector of its own for the whole input."""
    return any(name in outputs for name in _POOLED_OUTPUTS)


def pooled_output(outputs: Mapping[str, Tensor]) -> Floats:
    """The network's own vector for each input, of shape (n_items, width)."""
    for name in _POOLED_OUTPUTS:
        if name in outputs:
            vectors: Floats = outputs[name].flatten(start_dim=1).cpu().numpy()
            return vectors
    raise ValueError("The network has no pooled output.")


def unit_rows(rows: Array) -> Floats:
    """Each vector along the last axis, scaled to length 1. Zeros stay zeros."""
    lengths = np.linalg.norm(rows, axis=-1, keepdims=True)
    scaled: Floats = rows / np.maximum(lengths, 1e-12)
    return scaled


def _model_class(config: Config, kind: str) -> Any:
    """The class of Transformers that runs a checkpoint with no head for a task."""
    import transformers

    saved_as = (config.architectures or [""])[0]
    if saved_as.endswith("WithProjection"):
        return getattr(transformers, saved_as)
    if kind == "text" and type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING:
        return transformers.AutoModelForTextEncoding  # For T5 and its kin, this leaves out the decoder.
    return transformers.AutoModel


def _untrained_weights(whole: Module, part: Module, report: Mapping[str, Any]) -> list[str]:
    """The names of the weights that Transformers has filled at random, within the part that is run."""
    names = [*report["missing_keys"], *(name for name, *_shapes in report["mismatched_keys"])]
    weights = whole.state_dict(keep_vars=True)
    in_part = {id(weight) for weight in part.state_dict(keep_vars=True).values()}
    return [name for name in names if id(weights[name]) in in_part and not name.endswith(_TRAINING_ONLY_WEIGHTS)]


def _surplus_weights(whole: Module, report: Mapping[str, Any]) -> list[str]:
    """The checkpoint's unused weights within the class's stacks of layers. Heads for tasks lie outside those."""
    modules = dict(whole.named_modules())
    surplus = []
    for name in report["unexpected_keys"]:
        within_base = name.removeprefix(f"{whole.base_model_prefix}.")
        in_stack = re.fullmatch(r"(?P<stack>.+?)\.\d+\..*weight", within_base)
        if in_stack and in_stack["stack"] in modules and not within_base.startswith("decoder."):
            surplus.append(name)
    return surplus


def _avoid_hanging_after_fork() -> None:
    """A forked child inherits PyTorch's OpenMP pool but not its threads, and would wait for them for ever."""
    if _forked_after_torch:
        sys.modules["torch"].set_num_threads(1)


def _note_fork() -> None:
    global _forked_after_torch
    _forked_after_torch = "torch" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
