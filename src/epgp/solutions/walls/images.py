"""The images of a frequency in flat walls, and their combinations that meet the conditions.

A wall couples the frequencies that agree along it: the roots of the varieties along its normal.
Closing one frequency under all walls gives a finite set of images, or shows that there is none.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.charts import Chart, adjoint, companion_roots
from epgp.basis.exponentials import Exponentials
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.system import System, null_space
from epgp.compute.features import Probe, features
from epgp.precision import CANCELLED, NUMERICAL_ZERO, ROUNDING, ROUNDOFF, SLIGHT, SOLVED, TINY
from epgp.region.lattice import lattice

# The order of a cube's group of reflections. Walls with more images are not built in.
MAX_IMAGES = 48
# A combination meets the conditions if it leaves less than this of its terms' size.
MEETS = SOLVED


class EndlessImages(Exception):
    """The images do not close up: these walls cannot be built in together."""


@dataclass(frozen=True, eq=False)
class Wall:
    """The plane normal·x = offset in scaled coordinates, on which `operator` must give zero."""

    normal: Array  # outward, of length 1
    dual: Array  # z·dual is the part of a frequency z that is across the wall
    offset: float
    operator: PolynomialMatrix

    def tangential(self, z: Array) -> Array:
        return np.asarray(z - (z @ self.dual)[..., None] * self.normal)


def polynomials_within(
    system: System, walls: Sequence[Wall], periods: Sequence[Wall], degree: int
) -> Exponentials:
    """The polynomial solutions that meet the walls, and repeat along the periods."""
    every = system.polynomial_solutions(degree)
    if not every.size:
        return every
    points = 2 * lattice(4 * len(every.exponents), system.dimension, 0.3) - 1
    rows = []
    for wall in walls:
        on_wall = points - (points @ wall.normal - wall.offset)[:, None] * wall.normal
        rows.append(
            features([every], [Probe(on_wall, wall.operator)])
            / np.abs(wall.operator.coefficients).max()
        )
    for period in periods:
        here, there = (
            Probe(p, period.operator) for p in (points, points + period.offset * period.normal)
        )
        rows.append(features([every], [here]) - features([every], [there]))
    conditions = np.vstack(rows)
    allowed = null_space(conditions[np.abs(conditions).max(axis=1) > NUMERICAL_ZERO], 1e-10)
    return replace(every, coefficients=every.coefficients @ allowed)


def is_free_across(chart: Chart, wall: Wall) -> bool:
    """Whether the chart's variety allows every frequency across the wall."""
    return len(_expansion(chart.variety.generators, wall.normal)) == 1


def _axis_sizes(z: Array) -> Array:
    """The scale (n, 1, d) of each node's frequencies along each axis. The axes are scaled apart,
    since beside a large rate of decay all waves across a wall would look alike."""
    sizes = np.abs(z).max(axis=1, keepdims=True)
    return np.asarray(1 + sizes)


@cache
def _generic_weights(count: int) -> Array:
    """Weights under which different frequencies have different sums."""
    return np.random.default_rng(0).uniform(0.5, 1.5, count)


def _alike(z: Array) -> Array:
    """(n, G, G): which of each node's frequencies are the same."""
    keys = (
        z / _axis_sizes(z) @ (_generic_weights(z.shape[-1]) * np.exp(1j * np.arange(z.shape[-1])))
    )
    return np.asarray(np.abs(keys[:, :, None] - keys[:, None]) < SLIGHT)


def _expansion(generators: PolynomialMatrix, normal: Array) -> list[PolynomialMatrix]:
    """The Taylor coefficients along `normal` of the generator of least positive degree there."""
    series, size = [generators], np.abs(generators.coefficients).max(initial=0)
    while size:
        parts = [series[-1].gradient[int(axis)] for axis in np.flatnonzero(normal)]
        stacked = PolynomialMatrix.stack(parts)
        split = stacked.coefficients.reshape(len(stacked.exponents), len(parts), generators.rows, 1)
        terms = split * normal[normal != 0][:, None, None] / len(series)
        total = terms.sum(axis=1)
        total[np.abs(total) < ROUNDING * np.abs(terms).sum(axis=1)] = 0
        if not total.any():
            break
        series.append(stacked.with_coefficients(total))
    degrees = np.sum([term.coefficients.any(axis=(0, 2)) for term in series[1:]], axis=0)
    if not np.any(degrees):
        return series[:1]
    row = int(np.where(degrees > 0, degrees, np.inf).argmin())
    return [p.with_coefficients(p.coefficients[:, [row]]) for p in series[: degrees[row] + 1]]


@dataclass(frozen=True, eq=False)
class Orbits:
    """The images (n, G, d) of each node, itself first, and their varieties; −1 marks padding."""

    z: Array
    variety: Array

    @property
    def signatures(self) -> Array:
        """Numbers of order 1 that two nodes share if they give the same real solutions."""
        weights, sizes = _generic_weights(self.z.shape[-1]), _axis_sizes(self.z)
        values = (self.z / sizes @ weights) * (self.variety >= 0)
        sums = [np.abs(values).sum(axis=1), values.real.sum(axis=1)]
        return np.column_stack([*sums, np.linalg.norm(values, axis=1), np.log(sizes[:, 0])])


@dataclass(frozen=True, eq=False)
class Mirrors:
    """Some flat walls, for a system whose multipliers do not depend on the position."""

    system: System
    walls: Sequence[Wall]

    @cached_property
    def _charts(self) -> list[Chart]:
        return [chart for chart in self.system.charts if chart.primary]

    @cached_property
    def _directions(self) -> list[tuple[Wall, list[list[PolynomialMatrix]]]]:
        distinct: list[Wall] = []
        for wall in self.walls:
            if all(abs(wall.normal @ other.normal) < 1 - NUMERICAL_ZERO for other in distinct):
                distinct.append(wall)
        return [
            (wall, [_expansion(chart.variety.generators, wall.normal) for chart in self._charts])
            for wall in distinct
        ]

    @cached_property
    def only_reflects(self) -> bool:
        """Whether the images are mirror images alone, because all the roots would never close up.
        That is enough where the conditions make the field odd or even, as on a pinned plate."""
        if len(self._directions) < 2 or all(
            len(t) <= 3 for _, own in self._directions for t in own
        ):
            return False
        chart = self._charts[0]
        z = chart.points(1j * _generic_weights(chart.dimension)[None])[:, 0]
        try:
            self._closure(z, chart.variety.index, False)
        except EndlessImages:
            return True
        return False

    def _across(
        self, z: Array, wall: Wall, series: list[list[PolynomialMatrix]], only_reflects: bool
    ) -> Orbits:
        """The frequencies that agree with each of z (n, G, d) along a wall."""
        found, labels = [], []
        for chart, terms in zip(self._charts, series, strict=True):
            # Where every frequency across the wall is allowed, the mirror image will do.
            if len(terms) == 1 or only_reflects:
                steps = -2 * (z @ wall.dual)[..., None]
            else:
                coefficients = np.stack([term(z)[..., 0, 0] for term in terms], axis=-1)
                # A point of this variety is its own root. Rounding there would move the others.
                own = np.abs(coefficients[..., 0]) < ROUNDOFF * terms[0].row_sizes(z)[..., 0]
                coefficients[own, 0] = 0
                steps = companion_roots(coefficients.reshape(-1, len(terms)))
            steps = steps.reshape(*z.shape[:2], -1, 1)
            images = (z[:, :, None] + steps * wall.normal).reshape(len(z), -1, z.shape[-1])
            found.append(images)
            labels.append(np.where(chart.variety.misses(images) < SOLVED, chart.variety.index, -1))
        return Orbits(np.concatenate(found, axis=1), np.concatenate(labels, axis=1))

    def orbits(self, z: Array, variety: Array | int) -> Orbits:
        return self._closure(z, variety, self.only_reflects)

    def _closure(self, z: Array, variety: Array | int, only_reflects: bool) -> Orbits:
        images, labels = z[:, None], np.full((len(z), 1), variety)
        settled = turn = 0
        while settled < len(self._directions):
            known = (labels >= 0).sum()
            direction = self._directions[turn % len(self._directions)]
            new = self._across(images, *direction, only_reflects)
            images = np.concatenate([images, new.z], axis=1)
            labels = np.concatenate([labels, new.variety], axis=1)
            images = np.where(labels[..., None] >= 0, images, images[:, :1])
            repeated = np.tril(_alike(images) & (labels[:, :, None] == labels[:, None]), -1)
            labels = np.where(repeated.any(axis=2), -1, labels)
            # On a characteristic plane a frequency may have no image, and only padding is left.
            width = (labels >= 0).sum(axis=1).max(initial=1)
            order = np.argsort(labels < 0, axis=1, kind="stable")[:, :width]
            images = np.take_along_axis(images, order[..., None], axis=1)
            labels = np.take_along_axis(labels, order, axis=1)
            if labels.shape[1] > MAX_IMAGES:
                raise EndlessImages
            settled, turn = settled + 1 if (labels >= 0).sum() == known else 1, turn + 1
        images.real[np.abs(images.real) < CANCELLED * _axis_sizes(images)] = 0
        return Orbits(images, labels)

    def multipliers(self, orbits: Orbits) -> Array:
        """(n, G, unknowns, r), with zero columns where an image has fewer."""
        most = max(chart.variety.count for chart in self._charts)
        multipliers = np.zeros((*orbits.variety.shape, self.system.unknowns, most), dtype=complex)
        for chart in self._charts:
            own = orbits.variety == chart.variety.index
            found = chart.solutions(orbits.z[own]).coefficients[:, 0, 0]
            multipliers[own, :, : found.shape[-1]] = found
        return multipliers

    def _conditions(self, orbits: Orbits, multipliers: Array) -> Array:
        """The matrix (n, rows, G·r) of the walls' conditions on the images' solutions, with each
        row divided by the size of its terms."""
        z, (nodes, images, _, count) = orbits.z, multipliers.shape
        absent = ~multipliers.any(axis=2).reshape(nodes, -1)
        rows = [absent[:, :, None] * np.eye(images * count)]
        # Only differences count, and a rate that the images share would drown them in rounding.
        growth = (np.abs(z.real) - np.abs(z[:, :1].real)).sum(axis=-1)
        for wall in self.walls:
            exponents = z @ wall.normal * wall.offset - growth
            together = _alike(wall.tangential(z)) & (orbits.variety >= 0)[:, None]
            peaks = np.where(together, exponents.real[:, None], -np.inf).max(axis=2, keepdims=True)
            factors = together * np.exp(np.where(together, exponents[:, None] - peaks, 0))
            values = wall.operator(z) @ multipliers
            sizes = np.abs(factors) @ wall.operator.row_sizes(z) + TINY
            block = np.einsum("ngh,nhqr->ngqhr", factors, values) / sizes[..., None, None]
            rows.append(block.reshape(nodes, -1, images * count))
        return np.concatenate(rows, axis=1)

    def misses(self, orbits: Orbits) -> Array:
        """For each node, the smallest singular value of the conditions on its images."""
        conditions = self._conditions(orbits, self.multipliers(orbits))
        return np.asarray(np.linalg.svd(conditions, compute_uv=False)[:, -1])

    def combinations(self, orbits: Orbits) -> tuple[Array, Array]:
        """The singular values of the conditions on each node's images, from the smallest up; and
        the multipliers (n, G, unknowns, combinations) of the matching combinations of images."""
        multipliers = self.multipliers(orbits)
        nodes, images, _, count = multipliers.shape
        conditions = self._conditions(orbits, multipliers)
        _, misses, vectors = np.linalg.svd(conditions, full_matrices=False)
        mixing = adjoint(vectors)[..., ::-1].reshape(nodes, images, count, -1)
        return misses[:, ::-1], multipliers @ mixing

    def solutions(self, orbits: Orbits, count: int) -> Exponentials:
        """`count` functions per node that meet the conditions; zero where a node has fewer."""
        misses, multipliers = self.combinations(orbits)
        kept = min(count, misses.shape[1])
        coefficients = np.zeros((*multipliers.shape[:3], count), dtype=complex)
        coefficients[..., :kept] = (multipliers * (misses < MEETS)[:, None, None])[..., :kept]
        constant = np.zeros((1, orbits.z.shape[-1]), dtype=int)
        return Exponentials(orbits.z, coefficients[:, :, None], constant)
