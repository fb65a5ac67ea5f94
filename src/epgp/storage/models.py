"""Model files: one versioned archive, from which no code is ever run."""

import json
import os
import zipfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from epgp.arrays import Array
from epgp.compute.blas import one_thread_pool
from epgp.errors import DataError, LimitError
from epgp.inference.fitted import Fitted
from epgp.inference.runs.cohorts import FittedRuns
from epgp.storage import schema, version_1
from epgp.storage.archive import DOCUMENT, Archive, as_stored, write_archive
from epgp.storage.checking import check_fit, check_numbers
from epgp.storage.reading.fits import fit_of
from epgp.storage.runs import runs_document, runs_of
from epgp.storage.writing import document_of

FORMAT, VERSION = "epgp-model", 4
_OTHER_FILES = {".csv", ".tsv", ".txt", ".dat", ".xlsx", ".parquet", ".nc", ".wav", ".png", ".py"}
_OTHER_FILES |= {".tab", ".xlsm", ".pq", ".nc4", ".cdf", ".mat", ".dxf", ".geojson"}


def check_model_name(path: str | os.PathLike[str]) -> None:
    """A model under a table's name is a slip, and could replace measurements."""
    if (suffix := Path(path).suffix.lower()) in _OTHER_FILES:
        raise DataError(f"A model is no {suffix} file. Give it a name such as model.epgp.")


def write_model(fitted: Fitted | FittedRuns, path: str | os.PathLike[str]) -> None:
    check_model_name(path)
    arrays: dict[int, tuple[int, Array]] = {}

    def encoded(value: Array | np.generic) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        return arrays.setdefault(id(value), (len(arrays), value))[0]

    header = {"format": FORMAT, "version": VERSION, "written_by": f"epgp {version('epgp')}"}
    document = document_of(fitted) if isinstance(fitted, Fitted) else runs_document(fitted)
    model = msgspec.to_builtins(document, enc_hook=encoded)
    stored = [as_stored(array) for _, array in arrays.values()]
    # What could not be opened again is not written.
    try:
        text = json.dumps({**header, "model": model}, allow_nan=False)
        _checked_fit(json.loads(text)["model"], stored.__getitem__)
    except ValueError as error:
        raise DataError(f"This model cannot be saved: {error!s:.200}.") from error
    write_archive(path, text, stored)


def read_model(path: str | os.PathLike[str]) -> Fitted | FittedRuns:
    foreign = f"{path} is not an epgp model. Make one with `epgp fit --save` or `.save(path)`."
    try:
        stream = Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    with stream:
        try:
            if not zipfile.is_zipfile(stream):
                stream.seek(0)
                if DOCUMENT.encode() in stream.read(64):
                    raise ValueError("it is cut short")
                raise _Unsuitable(foreign)
            with zipfile.ZipFile(stream) as content:
                if DOCUMENT not in content.namelist():
                    raise _Unsuitable(foreign)
                return _unpacked(Archive(content), path, foreign)
        except _Unsuitable as error:
            raise DataError(str(error)) from None
        except (LimitError, MemoryError) as error:
            raise LimitError(
                f"{path} is too large. {str(error) or 'It does not fit in memory.'}"
            ) from None
        except Exception as error:  # Damage can surface as almost any type.
            raise DataError(
                f"{path} is damaged ({type(error).__name__}: {error!s:.100}). "
                "Copy it again, or fit and save again."
            ) from error


class _Unsuitable(Exception):
    """The file may be sound, but it is not for this reader."""


def _unpacked(archive: Archive, path: object, foreign: str) -> Fitted | FittedRuns:
    document = archive.document()
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _Unsuitable(foreign)
    if document["version"] > VERSION:
        raise _Unsuitable(
            f"{path} is in the newer format version {document['version']}; this epgp reads "
            f"version {VERSION}. Upgrade epgp."
        )
    model = document["model"]
    if document["version"] == 1:
        model = version_1.migrated(model, archive.array)
    return _checked_fit(model, archive.array)


def _checked_fit(model: Any, array: Callable[[int], Array]) -> Fitted | FittedRuns:
    def decoded(_: type, value: Array | int) -> Array:
        return value if isinstance(value, np.ndarray) else array(value)

    def opened(document: schema.Document) -> Fitted:
        check_fit(fitted := fit_of(document))
        return fitted

    document = msgspec.convert(model, schema.Document, dec_hook=decoded)
    with one_thread_pool(), np.errstate(all="ignore"):
        check_numbers(document)
        fitted = opened(document)
        return runs_of(document.runs, fitted, opened) if document.runs else fitted
