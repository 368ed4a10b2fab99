"""The files of one pretrained model at one revision, on the Hugging Face hub or in a folder."""

import hashlib
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from nearfit.runtime.extras import require

RECOMMENDED = {"image": "facebook/dinov2-small", "text": "sentence-transformers/all-MiniLM-L6-v2"}
# Saved models hold the digest of these files, so this list cannot change.
_DIGESTED_SUFFIXES = (".json", ".safetensors", ".bin", ".txt")
_REVISION_LENGTH = 40
_NOT_FOUND = 404


@dataclass(frozen=True)
class Checkpoint:
    """A pretrained model's files.

    Attributes
    ----------
    name : str
        A name on the hub, or the full path of a folder.
    revision : str
        The hub's commit, or a digest of the network's files in the folder.
    subfolder : str
        Where the network lies within the checkpoint; empty for the top.
    """

    name: str
    revision: str
    subfolder: str

    @property
    def is_folder(self) -> bool:
        """Whether the files lie in a folder of the user's, where they may change."""
        return Path(self.name).is_dir()

    @property
    def loading_options(self) -> dict[str, object]:
        """The arguments with which Transformers reads this revision, and never runs code that comes with it."""
        commit = None if self.is_folder else self.revision
        return {"revision": commit, "subfolder": self.subfolder, "trust_remote_code": False}

    def find(self, file: str) -> Path | None:
        """A file's place on disk, downloaded if need be, or None if the checkpoint has no such file."""
        return _find(self.name, self.revision, file, warn_if_unsure=True)

    def read_json(self, file: str) -> Any:
        """A JSON file's content, or None if the checkpoint has no such file."""
        path = self.find(file)
        return None if path is None else json.loads(path.read_bytes())


def find_checkpoint(encoder: str, kind: str, revision: str | None = None) -> Checkpoint:
    """The checkpoint that an `encoder` argument names, at the given revision or else the latest."""
    name = RECOMMENDED[kind] if encoder == "pretrained" else encoder
    for module in ("torch", "transformers"):
        require(module, "embed", f"The encoder {name!r}")
    with explaining_failure(name, kind):
        # A folder may have changed, so it is read afresh.
        found = _in_folder(Path(name).resolve()) if Path(name).is_dir() else _on_hub(name, revision)
    if revision is not None and found.revision != revision:
        raise ValueError(
            f"The model was fitted with {name!r} at revision {revision}, but this is {found.revision}. "
            "Features from different encoders cannot be compared: restore that one, or fit again."
        )
    return found


@contextmanager
def explaining_failure(name: str, kind: str) -> Iterator[None]:
    """Turn any error in reading a checkpoint into a ValueError that names it and gives a remedy."""
    try:
        yield
    except Exception as error:  # The hub's client, Transformers and PyTorch each raise their own kinds.
        reason = str(error).strip().partition("\n")[0].removesuffix(".")
        raise ValueError(
            f"Cannot load {name!r} as an encoder of {kind}s: {reason}. "
            f"Give the hub name or local folder of a model that fits; {RECOMMENDED[kind]} is a good choice."
        ) from error


def file_digest(path: Path) -> bytes:
    """The SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _in_folder(folder: Path) -> Checkpoint:
    config, subfolder = _network_config(str(folder), None)
    digest = hashlib.sha256()
    for path in sorted(config.parent.iterdir()):
        if path.suffix in _DIGESTED_SUFFIXES:
            digest.update(file_digest(path))
    return Checkpoint(str(folder), digest.hexdigest()[:_REVISION_LENGTH], subfolder)


@cache
def _on_hub(name: str, revision: str | None) -> Checkpoint:
    config, subfolder = _network_config(name, revision)
    # The hub's cache keeps each commit's files in a folder named after it.
    snapshot = config.parents[len(Path(subfolder).parts)]
    return Checkpoint(name, snapshot.name, subfolder)


def _network_config(name: str, revision: str | None) -> tuple[Path, str]:
    """The network's config.json and its subfolder. Early sentence-transformers models keep it below the top."""
    config = _find(name, revision, "config.json")
    if config is not None and "model_type" in json.loads(config.read_bytes()):
        return config, ""
    modules = _find(name, revision, "modules.json")
    subfolder = "" if modules is None else json.loads(modules.read_bytes())[0]["path"]
    if subfolder:
        config = _find(name, revision, f"{subfolder}/config.json")
    if config is None:
        raise ValueError("No config.json was found. Check the name and the network connection.")
    return config, subfolder


def _find(name: str, revision: str | None, file: str, *, warn_if_unsure: bool = False) -> Path | None:
    if Path(name).is_dir():
        path = Path(name, file)
        return path if path.is_file() else None

    import huggingface_hub as hub
    from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError

    try:
        return Path(hub.hf_hub_download(name, file, revision=revision))
    except RemoteEntryNotFoundError:
        return None
    except LocalEntryNotFoundError as error:
        # Either a mirror of the hub has answered that there is no such file, or nothing has answered.
        response = getattr(error.__cause__, "response", None)
        is_absent = response is not None and response.status_code == _NOT_FOUND
        is_remembered_as_absent = hub.try_to_load_from_cache(name, file, revision=revision) is not None
        if warn_if_unsure and not (is_absent or is_remembered_as_absent):
            warnings.warn(f"The hub cannot be reached, so {name!r} is taken to have no {file}.", stacklevel=2)
        return None
