"""The solutions whose free frequencies lie on a lattice."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.charts import Chart, adjoint
from epgp.basis.exponentials import Exponentials
from epgp.basis.polynomials import PolynomialMatrix, monomials
from epgp.compute.features import MAX_EXPONENT, MIN_EXPONENT
from epgp.compute.levels import Levels
from epgp.settings import FEW_POINTS
from epgp.solutions.space import Space

# The transforms take up to so many axes.
_MOST_AXES = 3
# A wave that decays has no effect beyond so many e-folds of it.
_FOLDS = 2.0


@dataclass(frozen=True, eq=False)
class Lattice:
    """Solutions with the frequencies i·steps·k along some `axes`, for integer sites k in the half
    space. Each block is one branch of a variety, and has a node at every site.

    A field is Re Σ w·φ, with complex weights w of the `shape` (functions, sites).
    """

    axes: tuple[int, ...]
    steps: Array
    blocks: tuple[Exponentials, ...]

    @cached_property
    def sites(self) -> Array:
        multiples = self.blocks[0].frequencies[:, 0, self.axes].imag / self.steps
        return np.asarray(np.rint(multiples), dtype=int)

    @cached_property
    def owners(self) -> Array:
        """The block of each function."""
        counts = [block.coefficients.shape[-1] for block in self.blocks]
        return np.repeat(np.arange(len(counts)), counts)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.owners), len(self.sites)

    @property
    def size(self) -> int:
        """The number of real weights."""
        return 2 * int(np.prod(self.shape))

    @property
    def frequencies(self) -> Array:
        """(n, d), of all blocks."""
        return np.vstack([block.frequencies[:, 0] for block in self.blocks])

    @property
    def other_axes(self) -> tuple[int, ...]:
        return tuple(a for a in range(self.blocks[0].frequencies.shape[-1]) if a not in self.axes)

    def angles(self, points: Array) -> Array:
        return np.asarray(points[:, self.axes] * self.steps)

    def levels(self, box: Array, accuracy: float, products: bool = False) -> Levels:
        """The interpolation levels along the other axes, from which its functions, or else their
        `products`, are found to an `accuracy` in a `box`."""
        degree = max(int(block.exponents.max(initial=0)) for block in self.blocks)
        return Levels.of(self.other_axes, self.frequencies, degree, box, accuracy, products)

    def profiles(self, operator: PolynomialMatrix, levels: Levels) -> Array:
        """(functions, rows, levels, sites): the operator's factors on exp(i·k·angles)."""
        points, parts = np.zeros((levels.count, operator.exponents.shape[1])), []
        points[:, levels.axes] = levels.points
        for block in self.blocks:
            exponents = points @ block.frequencies[:, 0].T - block.growth[:, 0]
            exponents.real = np.clip(exponents.real, MIN_EXPONENT, MAX_EXPONENT)
            factors = block.apply(operator).coefficients[:, 0].transpose(3, 2, 1, 0)
            parts.append(monomials(points, block.exponents) @ factors * np.exp(exponents))
        return np.concatenate(parts)

    def weighted(self, weights: Array) -> list[Exponentials]:
        """For each block, one real function at each site: its share of a field."""
        each = (weights[self.owners == index].T for index in range(len(self.blocks)))
        return [
            replace(b, coefficients=b.coefficients @ own[:, None, None, :, None], paired=False)
            for b, own in zip(self.blocks, each, strict=True)
        ]


def _roots(chart: Chart, free: Array) -> Array:
    """(n, branches, d), in an order that keeps waves of one direction on one branch."""
    z = chart.points(1j * free)
    own = z[..., chart.dependent].sum(axis=-1)
    return np.take_along_axis(z, np.argsort(own.real + 0.7 * own.imag, axis=1)[..., None], axis=1)


def _solutions(space: Space, chart: Chart, z: Array, free: Array) -> Exponentials:
    """The solutions at some roots, with zero in place of a root that has escaped or is not
    allowed."""
    is_finite = np.asarray(np.isfinite(z).all(axis=1))
    z = np.where(is_finite[:, None], z, 0)
    z[:, chart.free] = 1j * free
    block = space.solutions(chart, z)
    return replace(block, coefficients=block.coefficients * is_finite[:, None, None, None, None])


@dataclass(frozen=True, eq=False)
class Branches:
    """The branches of a space over the free frequencies of some `axes`. Each of the `members` is
    the index of a chart, and of one of its roots."""

    space: Space
    axes: tuple[int, ...]
    members: tuple[tuple[int, int], ...]

    @staticmethod
    def options(space: Space) -> list[Branches]:
        """The branches for each set of axes on which every variety of the top dimension has a
        chart."""
        charts, found = space.charts, []
        top = max((chart.dimension for chart in charts), default=0)
        varieties = {chart.variety.index for chart in charts if chart.dimension == top}
        for axes in dict.fromkeys(c.free for c in charts if c.dimension == top <= _MOST_AXES):
            own = {c.variety.index: place for place, c in enumerate(charts) if c.free == axes}
            if set(own) != varieties:
                continue
            free, members = 30 * np.random.default_rng(0).normal(size=(FEW_POINTS, top)), []
            for place in own.values():
                roots = _roots(charts[place], free).swapaxes(0, 1)
                each = (_solutions(space, charts[place], z, free) for z in roots)
                members += [(place, n) for n, block in enumerate(each) if block.coefficients.any()]
            found += [Branches(space, axes, tuple(members))] * bool(members)
        return found

    @property
    def _charts(self) -> list[Chart]:
        return [self.space.charts[place] for place, _ in self.members]

    def lattice(self, steps: Array, sites: Array) -> Lattice:
        free, charts = sites * steps, self.space.charts
        roots = {place: _roots(charts[place], free) for place in dict(self.members)}
        each = (_solutions(self.space, charts[p], roots[p][:, n], free) for p, n in self.members)
        return Lattice(self.axes, steps, tuple(each))

    def continued(self, lattice: Lattice) -> Lattice:
        """The lattice of a space at nearby coefficients, carried to this one. Its multipliers are
        projected on the new ones, so that the same weights give nearly the same field."""
        blocks, free = [], lattice.sites * lattice.steps
        for chart, old in zip(self._charts, lattice.blocks, strict=True):
            new = _solutions(self.space, chart, chart.nearest(old.frequencies[:, 0]), free)
            shape = new.nodes, -1, new.coefficients.shape[-1]
            now, before = (block.coefficients.reshape(shape) for block in (new, old))
            turned = (now @ (adjoint(now) @ before)).reshape(new.coefficients.shape)
            blocks.append(replace(new, coefficients=turned))
        return replace(lattice, blocks=tuple(blocks))

    def travel(self, frequencies: Array) -> Array:
        """How far waves of some free frequencies (n, f) move along each of the f axes while they
        cross the box along the others: their group velocity |∂z/∂k| times their lifetime."""
        found = [np.zeros(len(self.axes))]
        for chart, (_, branch) in zip(self._charts, self.members, strict=True):
            z = _roots(chart, frequencies)[:, branch]
            if len(z := z[np.isfinite(z).all(axis=1)]):
                lives = 2 * _FOLDS / np.maximum(2 * np.abs(z[:, chart.dependent].real), _FOLDS)
                ways = np.abs(chart.tangents(z)[:, chart.dependent]) * lives[..., None]
                # Near a point where branches meet, the velocity has no bound.
                found.append(np.nanquantile(ways.sum(axis=1), 0.95, axis=0))
        return np.asarray(np.max(found, axis=0))

    @cached_property
    def tails(self) -> Array:
        """For each of the f axes: the height of the box, in that axis's scaled units, if a rate of
        decay has a kink at k = 0 as |k| has, and otherwise about 0. With such a kink, the field at
        one height depends on that at another through a kernel that falls only like a power of the
        distance."""
        found, free = [], 1e-4 * np.eye(len(self.axes))
        for chart, (_, branch) in zip(self._charts, self.members, strict=True):
            z = np.nan_to_num(_roots(chart, free)[:, branch])
            found.append(np.abs(chart.tangents(z)[:, chart.dependent].imag).sum(axis=1).max(axis=0))
        return np.asarray(2 * np.max(found, axis=0))

    def trend(self, steps: Array) -> Exponentials:
        """What the site k = 0 would give: the constant solutions or, where fields must decay, waves
        that are far longer than the period."""
        if (constants := self.space.polynomial_solutions(0)).size:
            return constants
        return self.lattice(1e-3 * steps, np.eye(len(steps), dtype=int)[:1]).blocks[0]
