"""The container of a model file: a zip of one JSON document and of .npy arrays."""

import io
import json
import os
import zipfile
from collections.abc import Sequence
from typing import Any

from numpy.lib import format as npy

from epgp.arrays import Array
from epgp.errors import LimitError
from epgp.tables.files import replacing

DOCUMENT = "model.json"
MAX_BYTES = 1 << 32
_MAX_DOCUMENT_BYTES = 1 << 27
_MAX_MEMBERS = 100_000
_MAX_LENGTH = 1 << 24
_NPY_HEADER_BYTES = 256
_STORED_AS = {"b": "|b1", "i": "<i8", "u": "<i8", "f": "<f8", "c": "<c16"}


def _check_size(document_bytes: int, all_bytes: int, members: int) -> None:
    if all_bytes > MAX_BYTES or members > _MAX_MEMBERS or document_bytes > _MAX_DOCUMENT_BYTES:
        raise LimitError(
            f"The model has {all_bytes >> 20} MB in {members} parts, with {document_bytes >> 20} "
            f"MB of text and labels. A model file holds at most {MAX_BYTES >> 20} MB in "
            f"{_MAX_MEMBERS} parts, with {_MAX_DOCUMENT_BYTES >> 20} MB of text."
        )


def as_stored(array: Array) -> Array:
    if max(array.shape, default=0) > _MAX_LENGTH:
        raise LimitError(f"An array of the model is longer than a file's limit, {_MAX_LENGTH}.")
    return array.astype(_STORED_AS[array.dtype.kind], copy=False)


def write_archive(path: str | os.PathLike[str], text: str, arrays: Sequence[Array]) -> None:
    """Write an archive of the document's JSON, in ASCII, and of arrays `as_stored`."""
    size = len(text) + sum(array.nbytes + _NPY_HEADER_BYTES for array in arrays)
    _check_size(len(text), size, 1 + len(arrays))
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        # A bare ZipInfo has a fixed date, so one model always gives the same bytes.
        archive.writestr(zipfile.ZipInfo(DOCUMENT), text)
        for number, array in enumerate(arrays):
            member = zipfile.ZipInfo(f"arrays/{number}.npy")
            with archive.open(member, "w", force_zip64=True) as stream:
                npy.write_array(stream, array, version=(1, 0), allow_pickle=False)


class Archive:
    """Sizes are checked before anything is unpacked. Faults raise ordinary errors."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._arrays: dict[int, Array] = {}
        members = archive.infolist()
        size = sum(member.file_size for member in members)
        _check_size(archive.getinfo(DOCUMENT).file_size, size, len(members))

    def _read(self, name: str) -> bytes:
        with self._archive.open(name) as stream:
            return stream.read(self._archive.getinfo(name).file_size + 1)

    def document(self) -> Any:
        return json.loads(self._read(DOCUMENT))

    def array(self, number: int) -> Array:
        if number not in self._arrays:
            self._arrays[number] = _parsed(self._read(f"arrays/{number:d}.npy"))
        return self._arrays[number]


def _parsed(content: bytes) -> Array:
    array = npy.read_array(io.BytesIO(content), allow_pickle=False)
    if array.dtype.str not in _STORED_AS.values() or max(array.shape, default=0) > _MAX_LENGTH:
        raise ValueError("an array has a wrong type or length")
    return array
