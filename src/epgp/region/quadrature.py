"""A quadrature that interval bounds steer to the jumps, kinks and narrow peaks of formulas.

Cells are halved for as long as some part of a formula may vary in them by much of its whole range.
Each part is watched by itself, so that a weak pulse is not lost beside a strong one. Along a ridge
only a random few cells are followed, and their weights make up for the rest (Russian roulette).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from epgp.arrays import Array
from epgp.equations import expressions
from epgp.equations.expressions import Expression
from epgp.equations.formulas import Formula, describe
from epgp.equations.intervals import bounds
from epgp.region.locating import may_hold
from epgp.region.surfaces import Surface, grain, project, usable_widths
from epgp.settings import FEW_POINTS

# The even cells; the most that one unresolved part keeps in a round; and the most halvings.
_FIRST_CELLS, _CELLS_PER_PART, _DEPTH = 512, 32, 31
# The share of its range by which a part may vary in a cell.
_RESOLVED = 0.2
# As a share of the box: how far round a peak its surroundings lie.
_SURROUNDINGS, _NEIGHBOURS = 1 / 16, FEW_POINTS
_SMOOTH = ("+", "*", "sin", "cos", "symbol", "number")


def _real(node: Expression, is_factor: bool = True) -> Expression:
    """A real expression with the same peaks. A complex factor is replaced by its modulus, and a
    complex number inside a function by its real part."""
    if node.kind in ("real", "imag"):
        return _real(node.arguments[0], is_factor)
    if node.kind == "number":
        return expressions.number(abs(node.number) if is_factor else node.number.real)
    is_factor &= node.kind in ("+", "*")
    arguments = (_real(a, is_factor) if a.is_complex else _plain(a) for a in node.arguments)
    return replace(node, arguments=tuple(arguments))


def _plain(node: Expression) -> Expression:
    return _real(node) if any(own.is_complex for own in node.walk()) else node


def _is_broad(node: Expression) -> bool:
    """Whether it is made of polynomials and waves, which have no narrow features."""
    if node.kind == "^":
        base, exponent = node.arguments
        is_whole = not exponent.symbols and exponent.number.real % 1 == 0
        return is_whole and exponent.number.real > 0 and _is_broad(base)
    return not node.symbols or (node.kind in _SMOOTH and all(map(_is_broad, node.arguments)))


def sharp_parts(formulas: Sequence[Expression], dimension: int, values: Array) -> list[Expression]:
    """The subexpressions that may have a narrow feature. A kink is listed as the step function of
    its crease.

    Symbols past the variables take the `values`, and any after those a typical number.
    """
    parts = list[Expression]()
    for formula in formulas:
        known = dict(enumerate(values, dimension))
        others = (index for index in formula.symbols if index >= dimension)
        numbers = {index: expressions.number(known.get(index, 0.7)) for index in others}
        plain = _plain(formula.substituted(numbers))
        parts += [own for own in plain.walk() if own.kind != "+"]
        parts += [expressions.apply("step", own) for own in plain.creases]
    # A constant factor changes nothing.
    parts = [p for p in parts if p.kind != "*" or sum(bool(a.symbols) for a in p.arguments) > 1]
    return [own for own in dict.fromkeys(parts) if not _is_broad(own)]


@dataclass(frozen=True, eq=False)
class Quadrature:
    """Positions in a `box`, each with its `share` of the whole, and with the `size` of its cell as
    a share of the box. The formulas vary along the `axes`."""

    box: Array
    axes: Array
    positions: Array
    shares: Array
    sizes: Array

    @property
    def is_broad(self) -> Array:
        """Which positions are in cells that no feature made smaller."""
        return np.asarray(self.sizes == self.sizes.max())

    def describe(self, variables: Sequence[str], position: Array) -> str:
        """A position as text, in the variables along which the formulas vary."""
        return describe(list(compress(variables, self.axes)), position[self.axes])

    def take(self, kept: Array) -> Quadrature:
        own = self.positions[kept], self.shares[kept], self.sizes[kept]
        return Quadrature(self.box, self.axes, *own)

    def surroundings(self) -> Array:
        """Positions (neighbours, n, d) round each node, far enough away to lie off a narrow
        peak."""
        turns = np.random.default_rng(0).normal(size=(_NEIGHBOURS // 2, len(self.axes))) * self.axes
        turns *= np.geomspace(0.25, 1, len(turns))[:, None] / np.linalg.norm(turns, axis=1)[:, None]
        steps = _SURROUNDINGS * np.ptp(self.box, axis=0) * np.vstack([turns, -turns])[:, None]
        ahead = self.positions + steps
        is_in = (self.box[0] <= ahead) & (ahead <= self.box[1])
        return np.asarray(np.where(is_in, ahead, self.positions - steps))


def _followed(
    parts: Sequence[Expression], watched: Array, cells: Array, ranges: Array
) -> tuple[Array, Array]:
    """Which parts are still unresolved in which cells (2, n, d), and the probability with which
    each cell is refined. The `ranges` (2, parts) grow, in place, to values that the parts are sure
    to take."""
    unresolved = np.zeros_like(watched)
    for place in np.flatnonzero(watched.any(axis=1)).tolist():
        least, most = bounds(parts[place], *cells[:, watched[place]])
        with np.errstate(invalid="ignore"):
            spreads, is_finite = most - least, np.isfinite(most - least)
        ranges[0, place] = most[is_finite].min(initial=ranges[0, place])
        ranges[1, place] = least[is_finite].max(initial=ranges[1, place])
        whole = spreads[is_finite].max(initial=max(ranges[1, place] - ranges[0, place], 0))
        unresolved[place, watched[place]] = spreads > _RESOLVED * whole
    chances = _CELLS_PER_PART / np.maximum(unresolved.sum(axis=1), _CELLS_PER_PART)
    return unresolved, (unresolved * chances[:, None]).max(axis=0, initial=0)


def adaptive_quadrature(
    parts: Sequence[Expression],
    box: Array,
    fences: Sequence[Surface] = (),
    surface: Surface | None = None,
) -> Quadrature:
    """A rule that resolves these `sharp_parts`, over the box (2, d) or a `surface` in it. Some of
    its positions may lie outside the fences."""
    rng, widths, margin = np.random.default_rng(0), box[1] - box[0], grain(box)
    cut = [] if surface is None or surface.crossing else surface.axes
    axes = np.isin(np.arange(len(widths)), [*cut, *(a for own in parts for a in own.symbols)])
    axes &= widths > 0
    halves = np.array(list(np.ndindex(*(1 + axes))))
    ranges = np.outer([np.inf, -np.inf], np.ones(len(parts)))
    corners, shares, watched = 0.0 * halves[:1], np.ones(1), np.ones((len(parts), 1), dtype=bool)
    leaves = []
    for depth in range(_DEPTH + 1):
        sides, chances = np.where(axes, 0.5**depth, 1), np.ones(len(corners))
        low = box[0] + corners * widths
        cells = np.array([low, low + sides * widths])
        is_fine = (len(halves) / (1 + bool(len(cut)))) ** (depth + 0.5) > _FIRST_CELLS or depth > 9
        # Broad cells are all halved, so the fences can wait.
        is_held = may_hold(surface, fences if is_fine else (), cells[0] - margin, cells[1] + margin)
        if depth == _DEPTH or not axes.any():
            chances *= 0
        elif is_fine:
            watched, chances = _followed(parts, watched & is_held, cells, ranges)
        is_leaf = is_held & (chances == 0)
        unit = rng.random((np.count_nonzero(is_leaf), len(widths)))
        sizes = np.full(len(unit), 0.5**depth)
        leaves.append((low[is_leaf] + unit * sides * widths, shares[is_leaf], sizes))
        # Systematic sampling spreads the cells that are followed evenly.
        sums = np.floor(np.cumsum(np.append(rng.random(), chances * is_held)))
        if not (kept := np.diff(sums) > 0).any():
            break
        corners = (corners[kept, None] + halves * sides / 2).reshape(-1, len(widths))
        shares = np.repeat(shares[kept] / chances[kept] / len(halves), len(halves))
        watched = np.repeat(watched[:, kept], len(halves), axis=1)
    positions, shares, sizes = map(np.concatenate, zip(*leaves, strict=True))
    if surface is not None and len(cut):
        # A cell holds an area of the surface that is its volume over its size.
        positions, shares = project([surface], positions, usable_widths(box)), shares / sizes
        shares /= shares.sum() or 1.0
    elif surface is not None and surface.crossing:
        positions[:, surface.crossing[0]] = surface.crossing[1]
    found = Quadrature(box, axes, positions, shares, sizes)
    return found.take(np.isfinite(positions).all(axis=1))


def source_quadrature(formulas: Sequence[Formula], box: Array, values: Array) -> Quadrature:
    """An adaptive rule for some sources, over the whole box. Every variable is cut at least
    once."""
    parts = sharp_parts([own.expression for own in formulas], box.shape[1], values)
    axes = sorted({axis for own in formulas for axis in own.axes})
    return adaptive_quadrature([*parts, *map(expressions.symbol, axes)], box)
