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
_MAX_DOCUMENT_BYTES = 1 << 24
_MAX_MEMBERS = 100_000
_STORED_AS = {"b": "|b1", "i": "<i8", "u": "<i8", "f": "<f8", "c": "<c16"}


def write_archive(path: str | os.PathLike[str], document: Any, arrays: Sequence[Array]) -> None:
    if (size := sum(array.nbytes for array in arrays)) > 0.99 * MAX_BYTES:
        raise LimitError(f"The model takes {size >> 20} MB, more than a model file may hold.")
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        # A bare ZipInfo has a fixed date, so one model always gives the same bytes.
        archive.writestr(zipfile.ZipInfo(DOCUMENT), json.dumps(document, allow_nan=False))
        for number, array in enumerate(arrays):
            member = zipfile.ZipInfo(f"arrays/{number}.npy")
            with archive.open(member, "w", force_zip64=True) as stream:
                stored = array.astype(_STORED_AS[array.dtype.kind], copy=False)
                npy.write_array(stream, stored, version=(1, 0), allow_pickle=False)


class Archive:
    """Sizes are checked before anything is unpacked. Faults raise ordinary errors."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._arrays: dict[int, Array] = {}
        members = archive.infolist()
        size = sum(member.file_size for member in members)
        too_long = archive.getinfo(DOCUMENT).file_size > _MAX_DOCUMENT_BYTES
        if size > MAX_BYTES or len(members) > _MAX_MEMBERS or too_long:
            raise LimitError(
                f"it would unpack to {size >> 20} MB in {len(members)} parts, which is more than "
                "a model file may hold."
            )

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
    if array.dtype.str not in _STORED_AS.values() or max(array.shape, default=0) > MAX_BYTES // 256:
        raise ValueError("an array has a wrong type or length")
    return array
