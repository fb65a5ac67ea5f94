"""Responses on a line, for constant coefficients in each layer.

At each rate s, the steady solutions are B·exp(z·x) for the roots z of det A(s, z). Each is anchored
at the end of its layer from which it falls, and one small linear system meets the conditions.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.charts import adjoint, null_vectors
from epgp.basis.decays import Decays
from epgp.basis.exponentials import Exponentials
from epgp.basis.system import System
from epgp.equations.point_sources import PointSource
from epgp.settings import LEAST_SHARE
from epgp.solutions.responses.contour import Contour
from epgp.solutions.responses.courses import NoResponse
from epgp.solutions.responses.loads import Evolution, Load, Solution
from epgp.solutions.responses.segments import (
    CHECKED,
    Row,
    Segment,
    contour_for,
    located,
    rows_of,
    segments_of,
)
from epgp.solutions.responses.shapes import particular_of, sources_of, start_of, steady_values


@dataclass(frozen=True, eq=False)
class _Steady:
    """The steady problems in one `segment`, at some `rates`. Blocks have a node for each."""

    segment: Segment
    rates: Array

    @cached_property
    def waves(self) -> tuple[Array, Array]:
        return self.segment.waves(self.rates)

    @cached_property
    def is_lower(self) -> Array:
        """For each wave, whether it decays towards larger x at fast rates. It is then anchored at
        the segment's lower end."""
        return np.asarray(self.waves[0][-1, :, self.segment.axis].real < 0)

    def _decays(self, anchors: Array, kept: Array, sizes: Array, is_cut: bool) -> Decays:
        return Decays(
            self.waves[0][:, kept],
            sizes[:, kept, None],
            np.zeros((1, 2), dtype=int),
            axis=self.segment.axis,
            anchors=anchors[kept],
            sides=np.where(self.is_lower, 1, -1)[kept],
            is_cut=np.full(np.count_nonzero(kept), is_cut),
        )

    @cached_property
    def free(self) -> Decays:
        """A function for each wave that falls from a wall or an interface."""
        anchors = self.segment.ends[(~self.is_lower).astype(int)]
        kept = np.isfinite(anchors)
        sizes = self.waves[1][..., None] * np.eye(len(kept))[:, None, kept]
        return self._decays(anchors, kept, sizes, False)

    def of_point(self, point: PointSource) -> Decays:
        """A point source's field on an endless line: the residues of A(s, z)⁻¹·exp(z·x) on either
        side."""
        system, axis, (z, right) = self.segment.system, self.segment.axis, self.waves
        (order,), (anchor, strength) = point.orders, located(self.segment, point)
        rows = system.equations.row_sizes(z)[..., None]
        left = adjoint(null_vectors(adjoint(system.equations(z) / rows), 1) / rows)
        slopes = left @ system.equations.gradient[axis](z) @ right[..., None]
        signs = np.where(self.is_lower, 1, -1) * z[..., axis] ** order
        sizes = right * (strength * signs * left[..., 0, point.row] / slopes[..., 0, 0])[..., None]
        return self._decays(
            np.full(z.shape[1], anchor), np.isfinite(z[0, :, 0]), sizes[..., None], True
        )


@dataclass(frozen=True, eq=False)
class _Line:
    evolution: Evolution
    system: System
    segments: Sequence[Segment]
    contour: Contour

    @cached_property
    def steady(self) -> list[_Steady]:
        return [_Steady(own, self.contour.steady_rates) for own in self.segments]

    @cached_property
    def rows(self) -> list[Row]:
        return rows_of(self.evolution, self.system, self.segments)

    def _on_walls(self, place: int, block: Block) -> Array:
        """(nodes, rows, functions): the conditions' readings of a block in one segment."""
        found = np.zeros((block.nodes, len(self.rows), block.coefficients.shape[-1]), dtype=complex)
        for number, row in enumerate(self.rows):
            if place in row.operators and block.size:
                read = steady_values(block, row.operators[place], self.evolution.time, row.point)
                found[:, number] = read[0, 0]
        return found

    @cached_property
    def matrix(self) -> Array:
        found = np.concatenate([self._on_walls(n, s.free) for n, s in enumerate(self.steady)], 2)
        if found.shape[1] != found.shape[2]:
            raise NoResponse("The walls have too few or too many conditions.")
        return found

    @cached_property
    def start(self) -> Exponentials | None:
        return start_of(self.evolution, self.system)

    def _particular(self, load: Load, steady: _Steady, start: Block | None) -> Iterator[Block]:
        segment = steady.segment
        for source in sources_of(segment.system, segment.layer, load, start):
            outward = source.frequencies[0, :, segment.axis, None].real * segment.infinite_sides
            if (outward >= 0).any():
                raise NoResponse("A source does not fade towards infinity.")
            yield particular_of(segment.system, source, steady.rates)
        yield from (steady.of_point(own) for layer, own in load.points if layer == segment.layer)

    def solved(self, load: Load, start: Block | None) -> list[list[Block]]:
        """For each segment, blocks whose sum is the steady solution."""
        found = [list(self._particular(load, own, start)) for own in self.steady]
        wanted = np.zeros((*self.matrix.shape[:2], 1), dtype=complex)
        for number, row in enumerate(self.rows):
            if shape := load.walls.get(row.key):
                wanted[:, number] = shape(
                    self.system.frame.positions(row.point), self.system.values
                )
        for place, blocks in enumerate(found):
            for block in filter(None, [*blocks, start]):
                wanted -= self._on_walls(place, block)
        if not wanted.any():
            return found
        sizes = np.abs(self.matrix).max(axis=2, keepdims=True)
        weights = np.linalg.solve(self.matrix / sizes, wanted / sizes)[:, None, None]
        counts = np.cumsum([own.free.coefficients.shape[-1] for own in self.steady])
        for blocks, steady, own in zip(
            found, self.steady, np.split(weights, counts, 3), strict=False
        ):
            blocks.append(replace(steady.free, coefficients=steady.free.coefficients @ own))
        return found

    def error(self, solved: Sequence[Sequence[Block]]) -> float:
        """The contour's defect over the size of the steady solutions, in the worst unknown."""
        time, values = self.evolution.time, []
        for segment, blocks in ((s, b) for s, b in zip(self.segments, solved, strict=True) if b):
            low, high = np.clip(segment.ends, -1, 1)
            points = np.outer(low + (high - low) * CHECKED, np.arange(2) != time)
            values.append(
                sum(steady_values(own, self.system.identity, time, points) for own in blocks)
            )
        if not values:
            return 0.0
        transfers = np.concatenate(values)[..., 0]
        sizes = np.abs(transfers[..., -3:]).max(axis=(0, 2)) + np.abs(transfers[..., 0]).max(axis=0)
        return float((self.contour.defects(transfers) / (sizes + LEAST_SHARE * sizes.max())).max())


def on_line(evolution: Evolution, system: System) -> Solution:
    """The response of diffusion on a line, with constant coefficients in each layer."""
    segments = segments_of(evolution, system)
    contour = contour_for(segments, evolution.span(system))
    line = _Line(
        evolution, system, segments, contour.sketched() if evolution.is_sketch else contour
    )
    evolution.check_infinities(system)
    basis, errors = list[Block](), []
    for load in evolution.loads:
        start = line.start if load is evolution.loads[0] else None
        solved = line.solved(load, start)
        errors.append(0.0 if evolution.is_sketch else line.error(solved))
        for segment, blocks in zip(segments, solved, strict=True):
            found: list[Block] = [evolution.response(load, system, line.contour, b) for b in blocks]
            basis += map(segment.placed, found + [replace(s, paired=False) for s in [start] if s])
    is_unique = all(len(own.infinite_sides) == np.isinf(own.ends).sum() for own in segments)
    return Solution(tuple(basis), line.contour.error(max(errors)), is_unique)
