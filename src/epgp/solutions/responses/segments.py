"""The layers of a line, their steady waves, and the contour that those allow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.charts import Chart
from epgp.basis.confined import Support
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.system import System
from epgp.equations.point_sources import PointSource
from epgp.precision import CANCELLED, NUMERICAL_ZERO, SLIGHT
from epgp.region import Boundary
from epgp.solutions.responses.contour import Contour
from epgp.solutions.responses.courses import NoResponse
from epgp.solutions.responses.loads import Evolution

# A scaled wavenumber at which only the highest derivatives count.
_SHORT_WAVE = 1e9
# In e-folds: how far the steady waves may grow along the line, and the field over a contour's span
# and over the box.
_AMPLIFIED, _GROWTH, _MOST_GROWTH = 6.0, 6.0, 24.0
# The hyperbola is narrowed through these angles until no wave grows too much along it.
_ANGLES = np.pi / 4 / 2 ** np.array([0, 0.5, 1, 2, 3, 4, 5, 6])
# Shares of a segment at which a solution is checked.
CHECKED = np.array([0.0031, 0.0413, 0.3183, 0.6181, 0.9587, 0.9969])
# The moduli of the scaled rates at which the growth of the steady waves is checked.
_RAY = np.geomspace(1e-2, 1e11, 36)


@dataclass(frozen=True, eq=False)
class Segment:
    """One layer, whose `system` has the frame of the whole. Its scaled `ends` are infinite where
    there is no wall, and the `infinite_sides` are the signs of those with a condition there."""

    system: System
    layer: int
    ends: Array
    infinite_sides: Array
    support: Support | None

    @property
    def axis(self) -> int:
        return self.system.pde.space[0]

    def placed(self, block: Block) -> Block:
        return self.support.confined(block) if self.support else block

    def _charts(self, free: int) -> list[Chart]:
        return [chart for chart in self.system.charts if chart.free == (free,)]

    def roots(self, free: int, frequencies: Array) -> Array:
        """The frequencies (n, roots) of the other variable, at these of the variable `free`."""
        each = (chart.points(frequencies[:, None] + 0j) for chart in self._charts(free))
        return np.concatenate([np.zeros((len(frequencies), 0, 2)), *each], axis=1)[..., 1 - free]

    def waves(self, rates: Array) -> tuple[Array, Array]:
        """The frequencies (rates, waves, 2) and the vectors (rates, waves, unknowns) of the steady
        solutions, from the one that falls fastest to the one that rises fastest."""
        frequencies, vectors = [], []
        for chart in self._charts(1 - self.axis):
            z = chart.points(rates[:, None])
            if chart.variety.order or not np.isfinite(z).all():
                raise NoResponse("The steady waves are repeated.")
            sizes = chart.solutions(np.concatenate(z)).coefficients[:, 0, 0].swapaxes(1, 2)
            frequencies.append(z.repeat(sizes.shape[1], axis=1))
            vectors.append(sizes.reshape(len(rates), -1, self.system.unknowns))
        z, sizes = np.concatenate(frequencies, axis=1), np.concatenate(vectors, axis=1)
        order = np.argsort(z[..., self.axis].real, axis=1)[..., None]
        return np.take_along_axis(z, order, 1), np.take_along_axis(sizes, order, 1)

    def growth(self) -> float:
        """The rate at which a uniform field grows. It raises `NoResponse` unless short waves decay
        almost without oscillating, as in diffusion."""
        even, short = self.roots(self.axis, np.array([0, 1j * _SHORT_WAVE]))
        is_square = self.system.equations.rows == self.system.unknowns
        is_damped = np.abs(short.imag) <= 0.1 * -short.real + SLIGHT * np.abs(short).max(initial=0)
        if not (is_square and len(short) and is_damped.all() and self._charts(1 - self.axis)):
            raise NoResponse("The equations are not of the kind of diffusion.")
        return float(np.nan_to_num(even.real).max(initial=0))

    def amplification(self, rates: Array) -> float:
        """By how many e-folds a steady wave grows across it, as under a drift. The last of the
        rates is a fast real one."""
        roots = np.sort(self.roots(1 - self.axis, rates).real, axis=1)
        length = np.ptp(np.clip(self.ends, -1, 1))
        return float((roots * np.where(roots[-1] < 0, length, -length)).max())


def segments_of(evolution: Evolution, system: System, may_vary: bool = False) -> list[Segment]:
    """The layers of a line, in order. Their coefficients must be constant, unless they `may_vary`
    in space."""
    pde = system.pde
    if not pde.is_linear_on_line or (pde.inexact and not may_vary) or system.copies > 1:
        raise NoResponse("The problem is not real, on a line and with constant coefficients.")
    frame, (axis,), region = system.frame, system.pde.space, evolution.region
    inner, outer = set[float](), {-1: -np.inf, 1: np.inf}
    for wall in evolution.walls:
        if not (wall.shape.crossing and wall.plane and (wall.is_wall or wall in region.interfaces)):
            raise NoResponse("A condition is not on a wall.")
        place = (wall.shape.crossing[1] - frame.centre[axis]) / frame.scale[axis]
        if wall.is_wall:
            outer[int(wall.plane[0][axis])] = place
        else:
            inner.add(place)
    found = []
    for ends in map(np.array, pairwise([outer[-1], *sorted(inner), outer[1]])):
        layer, own, support = 0, system, None
        if system.partition:
            middle = frame.positions(np.full((1, 2), np.clip(ends, -2, 2).mean()))
            layer = int(system.partition.shares(middle).argmax())
            own = replace(system, pde=evolution.layers[layer])
            support = Support(system, layer, np.zeros(2), np.ones(2))
        sides = [sign for _, sign in region.open_ends if np.isinf(ends[int(sign > 0)])]
        found.append(Segment(own, layer, ends, np.array(sides), support))
    if len({own.layer for own in found}) < len(found):
        raise NoResponse("A layer has several parts.")
    return found


@dataclass(frozen=True, eq=False)
class Row:
    """One constraint at its `point`, with its operator on each segment that it touches."""

    key: tuple[Boundary, int]
    point: Array
    operators: dict[int, PolynomialMatrix]


def rows_of(evolution: Evolution, system: System, segments: Sequence[Segment]) -> list[Row]:
    found, frame = [], system.frame
    for wall in evolution.walls:
        assert wall.shape.crossing is not None
        axis, place = wall.shape.crossing
        position = np.where(np.arange(2) == axis, place, frame.centre)[None]
        point = frame.normalised(position)
        sides = {n: s for n, s in enumerate(segments) if point[0, axis] in s.ends}
        for number, own in enumerate(wall.constraints):
            mixing = own.mixing(wall.normals(position)) / len(sides)
            if own.residual is not None:
                slopes = (own.residual.derivative(-1 - row) for row in range(own.operator.rows))
                mixing = mixing * [s.evaluate([*position[0], *system.values]) for s in slopes]
            each = {n: side.system.scaled(own.operator) for n, side in sides.items()}
            mixed = {n: o.with_coefficients(mixing @ o.coefficients) for n, o in each.items()}
            found.append(Row((wall, number), point, mixed))
    return found


def located(segment: Segment, point: PointSource) -> tuple[float, float]:
    """The scaled place and strength of a source. One on a wall lies just inside it, one on an
    interface has half its strength on either side, and one outside the segment has none."""
    frame, values, axis = segment.system.frame, segment.system.values, segment.axis
    place = (point.place[0](frame.box[:1], values)[0] - frame.centre[axis]) / frame.scale[axis]
    strength = point.strength(frame.box[:1], values)[0] / frame.scale[axis] ** (point.orders[0] + 1)
    inside = np.clip(place, *(segment.ends + [CANCELLED, -CANCELLED]))
    share = segment.support.shares(np.full((1, 2), place))[0] if segment.support else 1
    return float(inside), float(
        strength * share * (share < 1 or abs(inside - place) < NUMERICAL_ZERO)
    )


class Medium(Protocol):
    def growth(self) -> float: ...

    def amplification(self, rates: Array) -> float: ...


def contour_for(segments: Sequence[Medium], span: float) -> Contour:
    """The widest contour beside which no steady wave grows by more than `_AMPLIFIED` e-folds. If a
    reaction makes the field grow, the contour is shifted right by that rate, and its span is
    limited."""
    shift = max(own.growth() for own in segments)
    if shift * span < 0.1:
        shift = 0.0
    elif 2 * (shift := 2 ** (np.ceil(4 * np.log2(shift)) / 4)) > _MOST_GROWTH:
        raise NoResponse("The field grows too fast.")
    for angle in _ANGLES:
        ray = shift + np.append(_RAY * np.exp(1j * (np.pi / 2 + 2 * angle)), _RAY[-1])
        if sum(own.amplification(ray) for own in segments) <= _AMPLIFIED:
            longest = max(_GROWTH / shift, 3.5) if shift else np.inf
            return Contour(min(span, longest), float(angle), float(shift))
    raise NoResponse("Drift outruns diffusion too far.")
