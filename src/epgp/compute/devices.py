"""The large operations on a PyTorch device, written against the array API."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.fft

from epgp.arrays import Array
from epgp.basis.polynomials import monomials
from epgp.compute.atoms import Atoms
from epgp.compute.features import MAX_EXPONENT, tiles
from epgp.errors import EPGPError

# Entries that are worked on at a time: enough to fill a GPU.
_ENTRIES = 1 << 23


@dataclass(frozen=True)
class Device:
    """Where PyTorch is to work. Only a chunk of points is there at any time."""

    name: str

    @property
    def _xp(self) -> Any:
        import array_api_compat.torch

        return array_api_compat.torch

    @property
    def memory(self) -> float:
        """The device's own memory, in bytes. The processor has none beside the machine's."""
        import torch

        is_gpu = self.name.startswith("cuda")
        return float(torch.cuda.get_device_properties(self.name).total_memory) if is_gpu else np.inf

    def _put(self, array: Array) -> Any:
        return self._xp.asarray(np.array(array, dtype=float), device=self.name)

    def _get(self, array: Any) -> Array:
        from array_api_compat import to_device

        return np.from_dlpack(to_device(array, "cpu"))

    def _columns(self, atoms: Atoms, points: Array, width: int) -> Iterator[tuple[slice, Any]]:
        """The atoms' real columns, a chunk at a time."""
        xp, z = self._xp, atoms.frequencies
        exponents, places = np.unique(atoms.exponents, axis=0, return_inverse=True)
        waves, rates, shift = map(self._put, (z.imag.T, z.real.T, np.abs(z.real).sum(axis=1)))
        owners = xp.asarray(places.ravel(), device=self.name)
        for tile in tiles(len(points), max(2 * len(atoms), width), _ENTRIES):
            where = self._put(points[tile])
            sizes = xp.exp(xp.clip(where @ rates - shift, -100.0, MAX_EXPONENT))
            sizes *= xp.take(self._put(monomials(points[tile], exponents)), owners, axis=1)
            phases = where @ waves
            parts = xp.stack([sizes * xp.cos(phases), sizes * xp.sin(phases)], axis=-1)
            yield tile, xp.reshape(parts, (where.shape[0], 2 * len(atoms)))

    def products(
        self, atoms: Atoms, points: Array, weights: Array, values: Array
    ) -> tuple[Array, Array]:
        """AᵀA and Aᵀ·valuesᵀ, where A holds the atoms' real columns with rows times `weights`."""
        size = 2 * len(atoms)
        gram, projection = (
            self._put(np.zeros((size, size))),
            self._put(np.zeros((size, len(values)))),
        )
        for tile, columns in self._columns(atoms, points, 0):
            columns = columns * self._put(weights[tile, None])
            gram += columns.T @ columns
            projection += columns.T @ self._put(values[:, tile].T)
        return self._get(gram), self._get(projection)

    def combinations(self, atoms: Atoms, points: Array, mixing: Array) -> Array:
        """A·mixing."""
        result, matrix = np.empty((len(points), mixing.shape[1])), self._put(mixing)
        for tile, columns in self._columns(atoms, points, mixing.shape[1]):
            result[tile] = self._get(columns @ matrix)
        return result

    def squares(self, atoms: Atoms, points: Array, mixing: Array) -> Array:
        """The squared length of each row of A·mixing."""
        result, matrix = np.empty(len(points)), self._put(mixing)
        for tile, columns in self._columns(atoms, points, mixing.shape[1]):
            result[tile] = self._get(self._xp.sum((columns @ matrix) ** 2, axis=1))
        return result


@dataclass(frozen=True)
class Arrays:
    """Where an iteration keeps its arrays: on a `device`, or else in NumPy; and in which
    precision."""

    device: Device | None = None
    is_single: bool = False

    @property
    def xp(self) -> Any:
        return self.device._xp if self.device else np

    @property
    def fft(self) -> Any:
        return self.xp.fft if self.device else scipy.fft

    def _type(self, name: str) -> str:
        singles = {"float64": "float32", "complex128": "complex64"}
        return singles.get(name, name) if self.is_single else name

    def put(self, array: Array) -> Any:
        array = np.ascontiguousarray(array, dtype=self._type(array.dtype.name))
        return self.xp.asarray(array, device=self.device.name) if self.device else array

    def get(self, array: Any) -> Array:
        return self.device._get(array) if self.device else np.asarray(array)


def find_device(name: object) -> Device | None:
    """The device of that name; None for "cpu", which is NumPy. "torch:cpu" runs the GPU's code on
    the processor."""
    if not isinstance(name, str) or name.split(":")[0] not in ("cpu", "cuda", "torch"):
        raise EPGPError(f'The device {name!r:.40} is unknown. Use "cpu", "cuda" or "cuda:1".')
    if name == "cpu":
        return None
    device = Device(name.removeprefix("torch:"))
    try:
        device._get(device._put(np.zeros(1)))
    except ImportError as error:
        raise EPGPError(
            f'The device {name!r} needs PyTorch. Run `pip install "epgp[gpu]"`, or use "cpu".'
        ) from error
    except (AssertionError, RuntimeError, TypeError) as error:
        raise EPGPError(
            f"The device {name!r} is not available: {str(error).splitlines()[0].rstrip('.')}. "
            'Check the GPU and its driver, or use device="cpu".'
        ) from error
    return device
