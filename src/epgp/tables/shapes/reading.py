"""From the outlines that users give to `Shape`s."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from epgp.equations.limits import Limit
from epgp.equations.parser import NAME
from epgp.equations.shapes import Shape, unit
from epgp.errors import DataError
from epgp.labels import NO_LABELS, Labels
from epgp.pde import PDE
from epgp.precision import NEGLIGIBLE
from epgp.tables.shapes.edges import edges_of, rounding_of
from epgp.tables.shapes.loops import are_reversed, closed_loops
from epgp.tables.shapes.sources import VERTICES, Stroke, strokes_of

Shapes = Mapping[str, Any] | None

_JOINTS = Limit("number of corners and holes in a shape", 2000)
# Edges whose directions and curvatures agree this well are one.
_ALIKE = NEGLIGIBLE


def _joined(name: str, loops: Sequence[Stroke]) -> Shape:
    every = np.concatenate([own.points for own in loops])
    size = max(np.ptp(every.real), np.ptp(every.imag))
    edges = [list(edges_of(own, size, rounding_of(own.points, size))) for own in loops]
    _JOINTS.check(sum(map(len, edges)))
    each = [np.vstack([powers for powers, _ in own]) for own in edges]
    powers, numbers = np.vstack(each), np.repeat(range(len(each)), list(map(len, each)))
    is_first = np.concatenate([np.arange(len(powers)) == 0 for own in edges for powers, _ in own])
    smoothed = sum(count for own in edges for _, count in own)
    shape = Shape(
        name, powers if powers[:, 2:].any() else powers[:, :2], numbers, is_first, smoothed
    )
    sides = np.array([np.arange(len(powers)), shape.previous]), np.array([[-1.0], [1.0]])
    slopes = shape.at(*sides, 1)
    bends = (shape.at(*sides, 2) / slopes).imag / np.abs(slopes)
    is_bent = np.abs(bends[0] - bends[1]) > _ALIKE * 1e3 * (np.abs(bends[0]) + 1 / size)
    is_bent |= np.abs(unit(slopes[0]) - unit(slopes[1])) > _ALIKE
    return replace(shape, is_joint=is_first & is_bent)


def _shape(name: str, strokes: Sequence[Stroke]) -> Shape:
    VERTICES.check(sum(len(own.points) for own in strokes))
    shape = _joined(name, loops := closed_loops(strokes))
    steps = np.array([-1.0, -0.5, 0.0, 0.5])[: 1 if shape.powers.shape[1] == 2 else None]
    pieces = (np.flatnonzero(shape.loops == number)[:, None] for number in range(len(loops)))
    turned = are_reversed([shape.at(own, steps).ravel() for own in pieces])
    pairs = zip(loops, turned, strict=True)
    return _joined(name, [own.backwards() if is_turned else own for own, is_turned in pairs])


def with_shapes(pde: PDE, shapes: Shapes, labels: Labels = NO_LABELS) -> PDE:
    """The system with these outlines, by the names that its conditions and layers use."""
    if shapes is not None and not isinstance(shapes, Mapping):
        raise DataError('`shapes` must name each outline, as in {"rim": "part.dxf"}.', "shapes")
    if shapes and len(pde.space) != 2:
        raise DataError("A shape lies in the plane, and needs two variables of space.", "shapes")
    found = {}
    for name, source in (shapes or {}).items():
        if not (isinstance(name, str) and NAME.fullmatch(name)) or name in pde.names:
            raise DataError(
                f"{name!r:.40} cannot name a shape. Use a word that the equations lack.", "shapes"
            )
        try:
            is_read = isinstance(source, Shape)
            found[name] = source if is_read else _shape(name, strokes_of(source, pde, labels))
        except DataError as error:
            origin = f" ({source})" if isinstance(source, str | os.PathLike) else ""
            raise DataError(f"The shape `{name}`{origin}: {error}") from None
    return pde.with_shapes({name: replace(own, name=name) for name, own in found.items()})
