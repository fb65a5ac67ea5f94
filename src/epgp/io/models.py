"""Model files: one versioned archive, from which no code is ever run."""

import os
import zipfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from epgp.basis.exponentials import Exponentials, basis_size
from epgp.errors import DataError, LimitError
from epgp.inference.fields import FeatureField
from epgp.inference.fitted import Fitted
from epgp.inference.kernel_field import KernelField
from epgp.io.archive import DOCUMENT, Archive, write_archive
from epgp.io.model_codec import MAX_DEGREE, Decoder, Encoder

FORMAT, VERSION = "epgp-model", 2
_OTHER_FILES = {".csv", ".tsv", ".txt", ".dat", ".xlsx", ".parquet", ".nc", ".png", ".py"}


def check_model_name(path: str | os.PathLike[str]) -> None:
    """A model under a table's name is a slip, and could replace measurements."""
    if (suffix := Path(path).suffix.lower()) in _OTHER_FILES:
        raise DataError(f"A model is no {suffix} file. Give it a name such as model.epgp.")


def write_model(fitted: Fitted, path: str | os.PathLike[str]) -> None:
    check_model_name(path)
    if isinstance(fitted.field, FeatureField):
        fitted = replace(fitted, field=fitted.field.compact())
    encoder = Encoder()
    header = {"format": FORMAT, "version": VERSION, "written_by": f"epgp {version('epgp')}"}
    write_archive(path, {**header, "model": encoder.encode(fitted)}, encoder.arrays)


def read_model(path: str | os.PathLike[str]) -> Fitted:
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
                f"{path} is too large: {error or 'it does not fit in memory.'}"
            ) from None
        except Exception as error:  # Damage can surface as almost any type.
            raise DataError(
                f"{path} is damaged ({type(error).__name__}: {error!s:.100}). "
                "Copy it again, or fit and save again."
            ) from error


class _Unsuitable(Exception):
    """The file may be sound, but it is not for this reader."""


def _unpacked(archive: Archive, path: object, foreign: str) -> Fitted:
    document = archive.document()
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _Unsuitable(foreign)
    if document["version"] > VERSION:
        raise _Unsuitable(
            f"{path} is in the newer format version {document['version']}; this epgp reads "
            f"version {VERSION}. Upgrade epgp."
        )
    fitted = Decoder(archive.array).decode(document["model"])
    if not isinstance(fitted, Fitted) or not _is_consistent(fitted):
        raise ValueError("its parts do not fit together")
    return fitted


def _is_consistent(fitted: Fitted) -> bool:
    system, field = fitted.system, fitted.field
    frame, axes = system.frame, (system.dimension,)
    blocks: tuple[Exponentials, ...] = fitted.offset
    checks = [
        system.copies in (1, 2),
        frame.centre.shape == frame.scale.shape == fitted.inside.shape[1:] == axes,
        bool(np.isfinite(frame.centre).all() and (frame.scale > 0).all()),
        frame.balance.shape == (len(system.pde.unknowns),),
        system.values.shape == (len(system.pde.learned),),
        fitted.noise.shape == (len(fitted.groups),),
    ]
    if isinstance(field, FeatureField):
        blocks += field.basis
        size = basis_size(field.basis)
        checks.append(field.scales.shape == field.weights.shape == (size,))
        checks.append(field.design.shape == (len(field.values), size))
        checks.append(len(field.kinds) == len(field.basis))
    elif isinstance(field, KernelField):
        blocks += field.trend
        size = sum(probe.size for probe in field.probes)
        checks.append(field.values.shape == field.variances.shape == (size,))
        checks.append(field.trend_scales.shape == (basis_size(field.trend),))
    for block in blocks:
        shape = (*block.frequencies.shape[:2], len(block.exponents), system.unknowns)
        checks.append(block.coefficients.shape[:4] == shape and block.frequencies.shape[2:] == axes)
        checks.append(bool(((block.exponents >= 0) & (block.exponents <= MAX_DEGREE)).all()))
    if fitted.shortfall:
        checks.append(fitted.shortfall.frequencies.shape == axes)
        for miss in fitted.shortfall.misses:
            checks.append(
                miss.points.shape
                == miss.sizes.shape + miss.fading.shape
                == (len(miss.sizes), *axes)
            )
    for read in fitted.readings:
        checks.append(read.positions.shape == (len(read.rows), *axes))
        checks.append(read.values.shape == (len(read.names), len(read.rows)))
    return all(checks)
