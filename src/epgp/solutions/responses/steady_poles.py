"""The steady problem A(s, ∂)U = 0 with given values on the walls, in the plane or in space.

It is solved by least squares on poles (the method of fundamental solutions). The sites at which the
residual is largest are refined until it is small enough, or further digits cost too much.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import sympy
from scipy import linalg
from scipy.linalg import lapack

from epgp.arrays import Array, at_most
from epgp.basis.blocks import Block
from epgp.basis.confined import Support
from epgp.basis.poles import Poles, side_by_side
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.system import System
from epgp.compute.blas import all_cores
from epgp.compute.features import Probe
from epgp.equations.formulas import Formula
from epgp.precision import CANCELLED, EPSILON, NEGLIGIBLE, TINY
from epgp.progress import tick
from epgp.region import Boundary
from epgp.settings import MANY_STEPS, SOME_POINTS
from epgp.solutions.poles.dense import multipoles
from epgp.solutions.poles.families import Family, families
from epgp.solutions.poles.sites import Group, Sites
from epgp.solutions.responses.shapes import steady_values

log = logging.getLogger(__name__)

# With fewer rows for each unknown, their residuals would not tell those between them.
_LEAST_ROWS = 1.5
# A site is refined while it has this share of the largest residual. The share is higher for a face
# that would get its first layer: that is costly, and its residual may be due to a corner.
_CULPRIT, _CULPRIT_IF_BARE = 0.1, 0.7
# The residual that is sought with a few unknowns; how many are few; and how it grows with more.
_BEST, _FEW, _GROWTH = NEGLIGIBLE, 250, 10


def affordable(unknowns: int) -> float:
    """The residual to aim at with so many unknowns: further digits are not worth their cost."""
    return float(_BEST * max(unknowns / _FEW, 1) ** _GROWTH)


@dataclass(frozen=True, eq=False)
class Part:
    """One layer, whose `system` has the frame of the whole. Isotropic distances are `zoom` times as
    long among its `sites` as they are in that frame."""

    system: System
    layer: int
    support: Support | None
    sites: Sites
    zoom: float

    def placed(self, block: Block) -> Block:
        return self.support.confined(block) if self.support else block

    def decays(self, rates: Array) -> Array:
        """The largest κ of its families at each rate, for the distances among its sites."""
        each = [f.shape(np.outer(rates, f.time_direction))[2] for f in families(self.system)]
        return np.asarray(max(each, key=lambda own: np.abs(own).max()) / self.zoom)

    def poles(self, family: Family, group: Group, rates: Array) -> Poles:
        """A node for each rate, and within it for each position."""
        centres = np.tile(self.system.frame.normalised(group.positions), (len(rates), 1))
        centres[:, family.time] = 0
        others = np.outer(np.repeat(rates, len(group.depths)), family.time_direction)
        depths = np.tile(group.depths / self.zoom, len(rates))
        if group.across is None:
            block = family.poles(centres, others, depths)
            return multipoles(replace(block, is_regular=group.kind == "regular"), group.order)
        if group.kind == "plane":
            return replace(family, metric=group.across @ family.metric).poles(
                centres, others, depths
            )
        block = family.poles(centres, others, depths)
        return side_by_side([block, block.differentiated(np.tile(group.across, (len(rates), 1)))])


@dataclass(frozen=True, eq=False)
class SteadyLoad:
    """The values of some constraints on the `walls`. The poles must meet them together with the
    blocks that are `given` for some rates. Each of those has a node for each rate, or one for
    all."""

    walls: Mapping[tuple[Boundary, int], Formula]
    given: Callable[[Array], Sequence[Block]]


@dataclass(frozen=True, eq=False)
class Steady:
    """At each of some rates, poles whose sum solves each load.

    The `blocks` come with their parts, and have a node for each rate and a function for each load.
    Errors and sizes are the largest on the walls, in units of the scaled field.
    """

    blocks: tuple[tuple[int, Poles], ...]
    blame: Array  # (rates, sites, loads): the error at each site
    sizes: Array  # (rates, loads)
    levels: Array
    unknowns: int

    def take(self, rates: slice) -> Steady:
        blocks = tuple((part, block.take(rates)) for part, block in self.blocks)
        return replace(self, blocks=blocks, blame=self.blame[rates], sizes=self.sizes[rates])

    def relative(self, scales: Array | float) -> Array:
        """(rates, sites): the errors over the larger of the sizes and the `scales` of the loads."""
        return np.asarray((self.blame / np.maximum(self.sizes, scales)[:, None]).max(axis=2))


class _Rows(NamedTuple):
    """Readings of one operator. Each is weighted so that its residual is an error of the field."""

    points: Array
    mixing: Array  # (n, rows of the operator)
    weights: Array  # (n, rates)
    values: Array  # (n, loads)
    sites: Array  # to which each belongs


def _least_squares(matrix: Array, targets: Array) -> Array:
    """The least-squares solution, by QR. A ridge at the level of rounding keeps the weights
    finite."""
    size, norms = matrix.shape[1], np.linalg.norm(matrix, axis=0) + 1e-200
    both = np.empty((len(matrix), size + targets.shape[1]), dtype=complex, order="F")
    np.divide(matrix, norms, out=both[:, :size])
    both[:, size:] = targets
    ridge = np.diag((np.arange(both.shape[1]) < size) * complex(CANCELLED)).T
    with all_cores(8 * both.size * size):
        upper = lapack.ztpqrt(0, min(32, size), ridge, both, overwrite_a=True, overwrite_b=True)[0]
    found = linalg.solve_triangular(upper[:size, :size], upper[:size, size:], check_finite=False)
    return np.asarray(found / norms[:, None])


@dataclass(frozen=True, eq=False)
class SteadyProblem:
    """The steady problems of some `loads` in a region, whose layers are the `parts`. The `walls`
    include the interfaces between those."""

    system: System
    parts: Sequence[Part]
    walls: Sequence[Boundary]
    loads: Sequence[SteadyLoad]

    @cached_property
    def _ends(self) -> Array:
        return np.cumsum([0, *(part.sites.count for part in self.parts)])

    @property
    def coarsest(self) -> Array:
        return np.zeros(self._ends[-1], dtype=int)

    def by_part(self, levels: Array) -> Iterator[tuple[Part, Array]]:
        return zip(self.parts, np.split(levels, self._ends[1:-1]), strict=True)

    @cached_property
    def _operators(self) -> dict[sympy.ImmutableMatrix, PolynomialMatrix]:
        given = {own.operator for wall in self.walls for own in wall.constraints}
        return {operator: self.system.scaled(operator) for operator in given}

    def _rows(
        self, number: int, groups: list[Group], levels: Array, rates: Array, decays: Array
    ) -> Iterator[tuple[sympy.ImmutableMatrix, _Rows]]:
        frame, time, sites = self.system.frame, self.system.pde.time, self.parts[number].sites
        rows = sites.rows(groups, decay := decays[np.abs(decays).argmax()])
        units = np.linalg.norm(sites.around.metric, axis=0) * frame.scale
        frequencies = np.maximum(sites.curvatures(rows)[:, None], np.abs(decays))[..., None] * units
        frequencies[..., time] = np.abs(rates)
        weights, owners = sites.weights(rows, decays), sites.owners(rows, levels, decay)
        for wall in self.walls:
            if not (is_on := sites.on(wall)[rows]).any():
                continue
            positions = sites.rim.skin.points[rows[is_on]]
            points, normals = frame.normalised(positions), wall.normals(positions)
            points[:, time] = 0
            for place, own in enumerate(wall.constraints):
                mixing, values = own.mixing(normals), np.zeros((len(points), len(self.loads)))
                for column, load in enumerate(self.loads):
                    if shape := load.walls.get((wall, place)):
                        values[:, column] = shape(positions, self.system.values)
                terms = self._operators[own.operator].row_sizes(frequencies[is_on])
                sizes = (np.abs(mixing)[:, None] * terms).sum(axis=2) + TINY
                blamed = self._ends[number] + owners[is_on]
                yield own.operator, _Rows(points, mixing, weights[is_on] / sizes, values, blamed)

    def _read(self, blocks: Sequence[Block], probe: Probe, rates: int) -> list[Array]:
        """(rates, readings, functions) for each block."""
        found, time = [], self.system.pde.time
        assert time is not None
        for block in blocks:
            own = steady_values(block, probe.operator, time, probe.points)
            if probe.mixing is not None:
                own = np.einsum("nqmf,nq->nmf", own, probe.mixing)
            own = own.reshape(probe.size, min(rates, block.nodes), -1)
            found.append(np.broadcast_to(own.swapaxes(0, 1), (rates, *own.shape[::2])))
        return found

    def assembled(
        self, rates: Array, levels: Array, most: int
    ) -> tuple[list[tuple[int, Poles]], list[_Rows], Array, Array] | None:
        """The poles, the rows, the matrices (rates, rows, unknowns) and their targets. None if
        there would be more than `most` unknowns."""
        layouts, blocks = [], list[tuple[int, Poles]]()
        for number, (part, own) in enumerate(self.by_part(levels)):
            groups = part.sites.groups(own, decays := part.decays(rates))
            layouts.append((number, groups, own, rates, decays))
            every = (part.poles(f, g, rates) for f in families(part.system) for g in groups)
            blocks += [(number, block) for block in every]
        if not 0 < (unknowns := sum(block.size for _, block in blocks) // (2 * len(rates))) <= most:
            return None
        alike = dict[sympy.ImmutableMatrix, list[_Rows]]()
        for operator, rows in (own for layout in layouts for own in self._rows(*layout)):
            alike.setdefault(operator, []).append(rows)
        joined = [_Rows(*map(np.concatenate, zip(*own, strict=True))) for own in alike.values()]
        if sum(len(own.points) for own in joined) < _LEAST_ROWS * unknowns:
            return None
        placed = [self.parts[number].placed(block) for number, block in blocks]
        given, matrices, targets = [load.given(rates) for load in self.loads], [], []
        for operator, rows in zip(alike, joined, strict=True):
            probe = Probe(rows.points, self._operators[operator], rows.mixing)
            weights, left = rows.weights.T[..., None], np.tile(rows.values + 0j, (len(rates), 1, 1))
            for column, known in enumerate(given):
                left[..., [column]] -= np.sum(self._read(known, probe, len(rates)), axis=0)
            matrices.append(np.concatenate(self._read(placed, probe, len(rates)), 2) * weights)
            targets.append(left * weights)
        return blocks, joined, np.concatenate(matrices, 1), np.concatenate(targets, 1)

    def solved(self, rates: Array, levels: Array, most: int) -> Steady | None:
        """One solve for each rate, on the same poles and rows."""
        tick("Solving the steady problems")
        if (assembled := self.assembled(rates, levels, most)) is None:
            return None
        blocks, rows, matrices, targets = assembled
        weights = np.array(list(map(_least_squares, matrices, targets)))
        residuals = np.abs(matrices @ weights - targets) + EPSILON * np.abs(matrices) @ np.abs(
            weights
        )
        summed, counts = [], np.cumsum([block.size // (2 * len(rates)) for _, block in blocks])
        for (number, block), own in zip(blocks, np.split(weights, counts, 1), strict=False):
            terms = block.coefficients @ own.reshape(block.nodes, 1, 1, -1, len(self.loads))
            summed.append(
                (number, replace(block, coefficients=terms).grouped(block.nodes // len(rates)))
            )
        points, given = (
            np.vstack([own.points for own in rows]),
            np.abs(targets).max(axis=1) + TINY,
        )
        few = Probe(at_most(points, SOME_POINTS), self.system.identity)
        placed = [self.parts[number].placed(block) for number, block in summed]
        sizes = np.maximum(np.abs(sum(self._read(placed, few, len(rates)))).max(axis=1), given)
        # Where the field is larger than its values, as behind insulation, so are its errors.
        errors = np.nan_to_num(residuals * (sizes / given)[:, None], nan=np.inf)
        blame = np.zeros((len(levels), len(rates), len(self.loads)))
        np.maximum.at(blame, np.concatenate([own.sites for own in rows]), errors.swapaxes(0, 1))
        found = Steady(tuple(summed), blame.swapaxes(0, 1), sizes, levels, matrices.shape[2])
        log.debug("rate %.1e, %s: %.1e", abs(rates[0]), matrices.shape, found.relative(0).max())
        return found

    def refined(
        self,
        rate: complex,
        first: Steady,
        scales: Array | float,
        goal: Callable[[int], float],
        most: int,
    ) -> Steady:
        """The best solve after adaptive refinement from a `first` one, with at most `most`
        unknowns. The `goal` gives the residual to aim at for a number of unknowns."""
        best, failures = first, 0
        found: Steady | None = first
        while found and failures < 3:
            blame, least = found.relative(scales)[0], goal(found.unknowns)
            if blame.max() < least:
                return found
            is_bare = np.concatenate(
                [p.sites.is_bare(own) for p, own in self.by_part(found.levels)]
            )
            shares = np.where(is_bare, _CULPRIT_IF_BARE, _CULPRIT) / (1 if found is best else 10)
            levels = found.levels + (blame >= np.maximum(shares * blame.max(), least / 2))
            if (levels := np.minimum(levels, MANY_STEPS)).sum() == found.levels.sum():
                break
            if found := self.solved(np.array([rate]), levels, most):
                is_better = found.relative(scales).max() < best.relative(scales).max() / 1.5
                best, failures = (
                    (found, 0) if is_better else (best, failures + (found.unknowns > _FEW))
                )
        return best
