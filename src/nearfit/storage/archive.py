"""The model file: a zip of `model.json` and .npy arrays, with no pickle."""

import hashlib
import json
import zipfile
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from nearfit.estimators.base import Estimator
from nearfit.reading.limits import require_unpackable
from nearfit.runtime.arrays import Array
from nearfit.runtime.files import atomic_write
from nearfit.storage.codec import Decoder, Encoder

FORMAT = 2
_MANIFEST, _CHECKSUM = "model.json", "model.sha256"


def save(model: Any, path: str | PathLike[str]) -> None:
    """Write a fitted model. An earlier file at `path` stays whole until the new one is.

    A neighbour model *is* its training rows, so sharing the file shares them.
    """
    if not isinstance(model, Estimator):
        raise ValueError(f"Only nearfit's own estimators can be saved, not a {type(model).__name__}.")
    model._require_fitted()
    arrays: dict[int, tuple[str, Array]] = {}
    encoded = Encoder(lambda array: arrays.setdefault(id(array), (f"arrays/{len(arrays)}.npy", array))[0])(model)
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.values():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
        checks = {member.filename: member.CRC for member in archive.infolist()}
        manifest = json.dumps({"format": FORMAT, "arrays": checks, "model": encoded}, allow_nan=False).encode()
        archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest, zipfile.ZIP_DEFLATED, 1)
        archive.writestr(zipfile.ZipInfo(_CHECKSUM), hashlib.sha256(manifest).hexdigest())


class _NewerFormat(ValueError):
    pass


def _read(archive: zipfile.ZipFile) -> Any:
    text = archive.read(_MANIFEST)
    manifest = json.loads(text)
    if manifest["format"] > FORMAT:
        raise _NewerFormat(f"has format {manifest['format']}, but this nearfit reads up to {FORMAT}. Upgrade nearfit.")
    if hashlib.sha256(text).hexdigest().encode() != archive.read(_CHECKSUM):
        raise ValueError("its checksum does not match")

    @cache
    def fetch(name: str) -> Array:
        if archive.getinfo(name).CRC != manifest["arrays"][name]:
            raise ValueError(f"{name} has been changed")
        with archive.open(name) as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):  # Reading to the end is also what checks the CRC.
                raise ValueError(f"{name} is longer than its header says")
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    decode = Decoder(fetch)
    model = decode(manifest["model"])
    if not isinstance(model, Estimator):
        raise ValueError("it holds no model")
    model._require_fitted()
    for part in decode.models:
        if isinstance(part, Estimator):
            part._check_state()
    return model


def load(path: str | PathLike[str]) -> Any:
    """Open a saved model. This runs no code from the file, and raises ValueError if it is damaged."""
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                require_unpackable(sum(member.file_size for member in archive.infolist()), Path(path).stat().st_size)
                return _read(archive)
        except _NewerFormat as error:
            raise ValueError(f"{path} {error}") from None
        except Exception as error:
            raise ValueError(f"{path} is not a nearfit model, or is damaged: {error}") from error
