"""The linear Gaussian model of a large field, and its rows in chunks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials
from epgp.compute.features import Probe, features
from epgp.compute.hashing import mixed, row_keys
from epgp.compute.levels import Levels, chebyshev_count
from epgp.compute.toeplitz import Toeplitz
from epgp.model.noise import Noise
from epgp.model.observations import Observations
from epgp.precision import NUMERICAL_ZERO
from epgp.problem.readings import Readings, observe, remainders
from epgp.problem.stream import chunks
from epgp.solutions.lattice import Lattice
from epgp.solutions.space import Space
from epgp.solvers.lattices.design import LatticeDesign

# The prior deviation of a trend, where the readings are of size 1; and of a step in a coefficient.
_TREND, _STEP = 2.0, 100.0


@dataclass(frozen=True, eq=False)
class Offsets:
    """The channels that may have offsets: their rising `keys`, and the noise group of each."""

    keys: Array
    group: Array

    @staticmethod
    def none() -> Offsets:
        return Offsets(np.zeros(0, dtype=np.int64), np.zeros(0, dtype=int))

    def __add__(self, other: Offsets) -> Offsets:
        keys, first = np.unique(np.append(self.keys, other.keys), return_index=True)
        return Offsets(keys, np.append(self.group, other.group)[first])

    def labels(self, data: Observations) -> Array:
        """Each reading's place among the keys; one past the last where it has none."""
        if data.channels is None or not len(self.keys):
            return np.full(data.size, len(self.keys))
        places = np.minimum(np.searchsorted(self.keys, data.channels.key), len(self.keys) - 1)
        return np.where(self.keys[places] == data.channels.key, places, len(self.keys))


@dataclass(frozen=True, eq=False)
class LatticePrior:
    """readings = lattice + border + noise, with independent Gaussian weights.

    The real and the imaginary part of a lattice's weight each have the `variances` (functions,
    sites). The border has the features of the `trend`, the `slopes` of the field in any learned
    coefficients, and then any offsets, over their columns' scales. The readings lie in the scaled
    `box`, and transforms have the relative `accuracy`.
    """

    space: Space
    lattice: Lattice
    variances: Array
    trend: Exponentials
    noise: Noise
    offsets: Offsets
    box: Array
    accuracy: float
    travel: Array  # of waves along the lattice's axes, while they cross the box along the others
    coverage: float  # about what share of the period the readings see
    slopes: tuple[Callable[[Probe], Array], ...] = ()

    @cached_property
    def levels(self) -> Levels:
        """The levels for the products of two of the lattice's functions."""
        return self.lattice.levels(self.box, self.accuracy, products=True)

    @cached_property
    def _single_levels(self) -> Levels:
        return self.lattice.levels(self.box, self.accuracy)

    def design(self, probe: Probe) -> LatticeDesign:
        return LatticeDesign(self.lattice, probe.operator, self._single_levels, self.accuracy)

    @cached_property
    def cells(self) -> int:
        """At most how many numbers a product with the Gram matrix transforms."""
        rates = self.lattice.frequencies * np.ptp(self.box, axis=0)
        levels = [chebyshev_count(rates[:, a], self.accuracy) for a in self.lattice.other_axes]
        return Toeplitz(self.lattice.sites).cells * len(self.noise.groups) * prod(levels)

    @property
    def is_single(self) -> bool:
        """Whether single precision is as accurate as the transforms."""
        return self.accuracy >= float(np.finfo(np.float32).eps)

    @property
    def seen(self) -> float:
        """About how many of the lattice's real weights the readings see."""
        return self.lattice.size * self.coverage

    @property
    def dense_size(self) -> int:
        return self.trend.size + len(self.slopes)

    @property
    def offset_count(self) -> int:
        return len(self.offsets.keys) * bool(self.noise.error("offset"))

    @property
    def border_variances(self) -> Array:
        offsets = self.noise.sizes("offset")[self.offsets.group[: self.offset_count]]
        own = np.repeat([_TREND, _STEP], [self.trend.size, len(self.slopes)])
        return np.asarray(
            np.append(own, np.maximum(offsets, NUMERICAL_ZERO * offsets.max(initial=0))) ** 2
        )

    def dense_columns(self, probe: Probe) -> Array:
        """(dense size, readings): the border without its offsets."""
        return np.vstack([features([self.trend], [probe]).T, *(own(probe) for own in self.slopes)])

    def split(self, vectors: Array) -> tuple[Array, Array]:
        """Vectors (columns, ·) of all weights, as the lattice's and the border's."""
        own, border = np.split(vectors, [self.variances.size], axis=1)
        return own.reshape(len(vectors), *self.lattice.shape), border.real

    def drawn(self, number: int) -> Array:
        """One prior draw of all weights. Each has a fixed size and a random phase or sign, so their
        sums are still nearly Gaussian, while estimates of variances scatter less."""
        rng, border = np.random.default_rng(number), np.sqrt(self.border_variances)
        waves = np.sqrt(2 * self.variances) * np.exp(2j * np.pi * rng.random(self.lattice.shape))
        border[self.trend.size : self.dense_size] = 0  # The coefficients are taken to be right.
        return np.append(waves, border * rng.choice([-1, 1], len(border)))


def observed(
    space: Space, noise: Noise, by_channel: bool, readings: Sequence[Readings]
) -> Iterator[tuple[Readings, Observations]]:
    """Each chunk of the measurements, and its observations without the known part of the field."""
    for chunk in (own for block in readings if len(block.rows) for own in chunks(block)):
        left = remainders(space.system, space.particular, [chunk])
        yield chunk, observe(space.system, left, noise.groups, by_channel)


def random_signs(chunk: Readings, copies: int, count: int) -> Array:
    """(count, observations) of ±1, which stand for draws of the noise. They are bits of a hash of
    each reading, so neither the rows' order nor their partition changes them."""
    places = row_keys(chunk.positions)
    keys = [mixed(places + np.uint64(n), row.real) for n in range(copies) for row in chunk.values]
    bits = np.concatenate(keys)[:, None].view(np.uint8)
    return 2 * np.unpackbits(bits, axis=1, count=count).T.astype(np.int8) - np.int8(1)
