"""Pretrained networks through Transformers. A model's own code is never run."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from nearfit.runtime.arrays import Array
from nearfit.runtime.extras import require

RECOMMENDED = {"image": "facebook/dinov2-small", "text": "sentence-transformers/all-MiniLM-L6-v2"}
_MOST_TOKENS = 512


def _folder_digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for path in folder.iterdir() if path.suffix in (".json", ".safetensors", ".bin", ".txt")):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]


class Network:
    """`revision` is the hub's commit, or a hash of a local folder's files."""

    def __init__(self, name: str, kind: str, revision: str | None) -> None:
        self._torch = require("torch", "embed", f"The encoder {name!r}")
        transformers = require("transformers", "embed", f"The encoder {name!r}")
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        local = Path(name).is_dir()
        options = {"trust_remote_code": False, "revision": None if local else revision}
        try:
            config = transformers.utils.cached_file(name, "config.json", revision=options["revision"])
            self.revision = _folder_digest(Path(name)) if local else Path(config).parent.name
            self._model = transformers.AutoModel.from_pretrained(name, dtype=self._torch.float32, **options)
            preparer = transformers.AutoImageProcessor if kind == "image" else transformers.AutoTokenizer
            self.prepare = preparer.from_pretrained(name, **options)
        except Exception as error:  # The hub's client raises its own kinds.
            raise ValueError(
                f"Cannot load {name!r} as an encoder of {kind}s: {str(error).strip().splitlines()[0]} "
                f"Check the name and the network connection, or give a local folder. "
                f"{RECOMMENDED[kind]} is a good choice."
            ) from None
        if revision not in (None, self.revision):
            raise ValueError(
                f"The model was fitted with {name!r} at revision {revision}, but this is {self.revision}. "
                "Features from different encoders cannot be compared: restore that one, or fit again."
            )
        self._device = "cuda" if self._torch.cuda.is_available() else "cpu"
        self._model.to(self._device).eval()

    def tokens(self, texts: list[str]) -> list[list[int]]:
        most = min(_MOST_TOKENS, self.prepare.model_max_length)
        return self.prepare(texts, truncation=True, max_length=most)["input_ids"]  # type: ignore[no-any-return]

    def _run(self, **inputs: Array) -> Any:
        with self._torch.inference_mode():
            return self._model(
                **{name: self._torch.from_numpy(value).to(self._device) for name, value in inputs.items()}
            )

    def embed_tokens(self, tokens: list[list[int]]) -> Array:
        """The mean over each text's tokens, at unit length."""
        mask = np.arange(max(1, *map(len, tokens))) < np.array(list(map(len, tokens)))[:, None]
        ids = np.full(mask.shape, self.prepare.pad_token_id or 0)
        ids[mask] = np.concatenate(tokens)
        states = self._run(input_ids=ids, attention_mask=mask.astype(np.int64)).last_hidden_state.cpu().numpy()
        return unit_rows(np.einsum("ijk,ij->ik", states, mask.astype(np.float32)))

    def embed_pixels(self, pixels: Array) -> Array:
        """A transformer's class token, or a convolutional network's mean over positions, at unit length."""
        states = self._run(pixel_values=pixels).last_hidden_state
        return unit_rows((states[:, 0] if states.ndim == 3 else states.mean((2, 3))).cpu().numpy())


def unit_rows(rows: Array) -> Array:
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)  # type: ignore[no-any-return]


@lru_cache(4)
def _hub_network(name: str, kind: str, revision: str | None) -> Network:
    return Network(name, kind, revision)


def network(encoder: str, kind: str, revision: str | None = None) -> Network:
    """A folder may change, so it is read afresh."""
    if Path(encoder).is_dir():
        return Network(encoder, kind, revision)
    return _hub_network(encoder, kind, revision)


def resolved(encoder: str, kind: str) -> str:
    """The name to record: "pretrained" stands for the recommended model, and a folder gets its full path."""
    return (
        RECOMMENDED[kind]
        if encoder == "pretrained"
        else str(Path(encoder).resolve())
        if Path(encoder).is_dir()
        else encoder
    )
