"""Texts to vectors through a pretrained network, by a recipe."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from nearfit.encoding.checkpoint import Checkpoint, explaining_failure, file_digest
from nearfit.encoding.declared import declared_recipe
from nearfit.encoding.pretrained import Module, hidden_states, load_network, pooled_output, unit_rows
from nearfit.encoding.recipes import POOLED_OUTPUT, Layer, TextRecipe
from nearfit.runtime.arrays import Bools, Floats, Ints, spans

Tokenizer: TypeAlias = Any

_DEFAULT_MAX_TOKENS = 512
_TOKENS_PER_BATCH = 2048
_TEXTS_TOKENIZED_AT_ONCE = 1 << 16
_POSITION_TABLES = ("position_embeddings", "position_embedding", "wpe")


class TextNetwork:
    """A network, its tokenizer and a recipe."""

    def __init__(self, checkpoint: Checkpoint, recipe: TextRecipe) -> None:
        self._recipe = recipe
        self._network = load_network(checkpoint, "text")
        self._tokenizer = _load_tokenizer(checkpoint)
        self._layers = [_load_layer(checkpoint, layer) for layer in recipe.layers]
        if recipe.pooling == (POOLED_OUTPUT,) and not self._network.has_trained_pooler:
            raise ValueError("It has no weights for its pooled output.")

        max_tokens = recipe.max_tokens or min(_DEFAULT_MAX_TOKENS, self._tokenizer.model_max_length)
        self._max_tokens = min([max_tokens, *_position_limits(self._network.model)])
        # SigLIP reads its vector from the last position, and was trained with every text padded to full length.
        is_siglip = self._network.config.model_type.startswith("siglip")
        self._pads_to_full_length = is_siglip and recipe.pooling == (POOLED_OUTPUT,)
        self._n_unpooled_tokens = 0 if recipe.pools_prefix else self._count_prefix_tokens()
        # A network that cannot read text fails here, where the error is explained.
        self._embed(self._tokenize(["a"]))

    def embed_in_batches(self, texts: list[str]) -> Iterator[tuple[list[str], Floats]]:
        """Batches of the texts, in any order, each with its unit vectors of shape (n_in_batch, n_features)."""
        for span in spans(len(texts), _TEXTS_TOKENIZED_AT_ONCE):
            some_texts = texts[span]
            tokens = self._tokenize(some_texts)
            # Texts of like length share a batch, so that little is padding. The longest go first.
            waiting = sorted(range(len(tokens)), key=lambda row: len(tokens[row]))
            while waiting:
                batch_size = max(1, _TOKENS_PER_BATCH // self._padded_length(len(tokens[waiting[-1]])))
                rows = waiting[-batch_size:]
                del waiting[-batch_size:]
                yield [some_texts[row] for row in rows], self._embed([tokens[row] for row in rows])

    def _tokenize(self, texts: list[str]) -> list[list[int]]:
        texts = [self._recipe.prefix + text for text in texts]
        if self._recipe.lowercase:
            texts = [text.lower() for text in texts]
        tokens: list[list[int]] = self._tokenizer(texts, truncation=True, max_length=self._max_tokens)["input_ids"]
        return tokens

    def _count_prefix_tokens(self) -> int:
        """How many tokens come before a text's own, counting an opening special token but no closing one."""
        if not self._recipe.prefix:
            return 0
        (tokens,) = self._tokenize([""])
        is_closed = bool(tokens) and tokens[-1] in self._tokenizer.all_special_ids
        return len(tokens) - 1 if is_closed else len(tokens)

    def _padded_length(self, longest: int) -> int:
        return self._max_tokens if self._pads_to_full_length else max(1, longest)

    def _embed(self, tokens: list[list[int]]) -> Floats:
        lengths = np.array([len(own) for own in tokens])
        positions = np.arange(self._padded_length(lengths.max()))
        is_token = positions < lengths[:, None]  # (n_texts, n_positions)
        token_ids = np.full(is_token.shape, self._tokenizer.pad_token_id or 0, np.int64)
        token_ids[is_token] = np.concatenate(tokens)

        inputs = {"input_ids": token_ids}
        attends_to_padding = self._pads_to_full_length and "attention_mask" not in self._tokenizer.model_input_names
        if not attends_to_padding:
            inputs["attention_mask"] = is_token.astype(np.int64)
        outputs = self._network.run(inputs)

        if self._recipe.pooling == (POOLED_OUTPUT,):
            vectors = pooled_output(outputs)
        else:
            states = hidden_states(outputs)
            is_pooled = is_token & (positions >= self._n_unpooled_tokens)
            vectors = np.hstack([_pool(name, states, is_pooled) for name in self._recipe.pooling])
        for layer in self._layers:
            vectors = layer(vectors)
        return unit_rows(vectors[:, : self._recipe.max_features])


@lru_cache(4)
def load_text_network(checkpoint: Checkpoint, recipe: TextRecipe) -> TextNetwork:
    """A checkpoint's network, set to follow a recipe. Raises ValueError if it cannot."""
    with explaining_failure(checkpoint.name, "text"):
        return TextNetwork(checkpoint, recipe)


def choose_text_recipe(checkpoint: Checkpoint) -> TextRecipe:
    """The recipe for a new fit. Raises ValueError if the checkpoint's own cannot be followed."""
    with explaining_failure(checkpoint.name, "text"):
        network = load_network(checkpoint, "text")
        network.require_no_surplus_weights()
        return declared_recipe(checkpoint, network, _load_tokenizer(checkpoint).model_max_length)


def _pool(name: str, states: Floats, is_pooled: Bools) -> Floats:
    """One vector a text, (n_texts, width), from `states` (n_texts, n_positions, width) where `is_pooled`.

    A text with no token to pool gets zeros.
    """
    counts = is_pooled.sum(axis=1, keepdims=True)
    if name == "max":
        vectors = states.max(axis=1, where=is_pooled[:, :, None], initial=-np.inf)
    else:
        weights = _token_weights(name, is_pooled, counts).astype(np.float32)
        vectors = np.einsum("tpw,tp->tw", states, weights)
    pooled: Floats = np.where(counts > 0, vectors, 0)
    return pooled


def _token_weights(name: str, is_pooled: Bools, counts: Ints) -> Floats:
    """Each token's weight in its text's vector, (n_texts, n_positions). `counts` is (n_texts, 1)."""
    rank = is_pooled.cumsum(axis=1)  # 1 for the first pooled token, and `counts` for the last
    match name:
        case "cls":
            weights = np.where(rank == 1, 1.0, 0.0)
        case "lasttoken":
            weights = np.where(rank == counts, 1.0, 0.0)
        case "weightedmean":
            weights = np.arange(1.0, is_pooled.shape[1] + 1)
        case _:
            weights = np.ones(is_pooled.shape)
    weights = np.where(is_pooled, weights, 0.0)
    totals = np.maximum(weights.sum(axis=1, keepdims=True), 1)
    divisors = np.sqrt(totals) if name == "mean_sqrt_len_tokens" else totals
    shares: Floats = weights / divisors
    return shares


@lru_cache(4)
def _load_tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.name, **checkpoint.loading_options)
    # Given no files, Transformers makes a tokenizer to which every word is unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise ValueError("Its tokenizer's vocabulary was not found.")
    return tokenizer


def _position_limits(model: Module) -> list[int]:
    """How many tokens each of a network's learned tables of positions has room for."""
    import torch

    limits = []
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Embedding) and name.endswith(_POSITION_TABLES) and "vision" not in name:
            # RoBERTa and its kin count positions from just after that of padding.
            first_position = 0 if module.padding_idx is None else module.padding_idx + 1
            limits.append(module.num_embeddings - first_position)
    return limits


def _load_layer(checkpoint: Checkpoint, layer: Layer) -> Callable[[Floats], Floats]:
    """The layer as a function from (n_texts, width) to (n_texts, its own width)."""
    if layer.kind == "normalize":
        return unit_rows

    import torch
    from safetensors.torch import load_file

    path = checkpoint.find(layer.weights_file)
    if path is None or file_digest(path).hex() != layer.weights_digest:
        raise ValueError(f"The model was fitted with another {layer.weights_file}: restore that one, or fit again.")
    if path.suffix == ".safetensors":
        stored = load_file(path)
    else:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    # Copied, since the file is mapped into memory and may be replaced.
    weights = {name: weight.float().clone() for name, weight in stored.items()}
    activation = getattr(torch.nn, layer.activation)()

    def apply(vectors: Floats) -> Floats:
        inputs = torch.from_numpy(vectors)
        mapped = torch.nn.functional.linear(inputs, weights["linear.weight"], weights.get("linear.bias"))
        result: Floats = activation(mapped).numpy()
        return result

    return apply
