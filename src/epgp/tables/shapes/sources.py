"""Reading outlines as strokes: chains of segments and arcs."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from epgp.arrays import Array
from epgp.equations.limits import Limit
from epgp.equations.variables import space_names
from epgp.errors import DataError
from epgp.extras import require
from epgp.labels import NO_LABELS, Labels
from epgp.pde import PDE
from epgp.tables.conventions import read_points
from epgp.tables.readings import positions

VERTICES = Limit("number of vertices in a shape", 200_000)
# A spline or an ellipse of a drawing is read at so many points, and at more for each control point.
_CURVE_POINTS, _PER_CONTROL_POINT = 400, 12
_CURVES = ("LINE", "ARC", "CIRCLE", "LWPOLYLINE", "POLYLINE", "ELLIPSE", "SPLINE")
# Lines in these styles mark centres and hidden edges.
_GUIDES = ("CENTER", "DASH", "HIDDEN", "PHANTOM", "DOT", "DIVIDE", "ACAD_ISO")


@dataclass(frozen=True, eq=False)
class Stroke:
    """From each of the complex `points` to the next runs an arc that turns by its `sweep`."""

    points: Array
    sweeps: Array

    @staticmethod
    def through(points: Any) -> Stroke:
        z = np.array([*map(tuple, points)], dtype=float)[:, :2] @ [1, 1j]
        return Stroke(z, np.zeros(len(z) - 1))

    def backwards(self) -> Stroke:
        return Stroke(self.points[::-1], -self.sweeps[::-1])


def _of_geometry(geometry: Any) -> Iterator[Stroke]:
    if hasattr(geometry, "geoms"):
        for part in geometry.geoms:
            yield from _of_geometry(part)
    elif geometry.geom_type == "Polygon":
        yield from _of_geometry(geometry.boundary)
    elif len(geometry.coords) > 1:
        yield Stroke.through(geometry.coords)


def _of_geojson(text: str | bytes) -> list[Stroke]:
    shapely = require("shapely", "shapes", "GeoJSON")
    try:
        return list(_of_geometry(shapely.from_geojson(text)))
    except shapely.errors.ShapelyError as error:
        raise DataError(f"it is no GeoJSON with closed outlines ({error!s:.100}).") from None


def _of_entity(entity: Any) -> Iterator[Stroke]:
    kind = entity.dxftype()
    if kind == "LINE":
        yield Stroke.through([entity.dxf.start, entity.dxf.end])
    elif kind in ("ARC", "CIRCLE"):
        start, end = (entity.dxf.start_angle, entity.dxf.end_angle) if kind == "ARC" else (0, 0)
        span = (end - start) % 360 or 360
        points = Stroke.through(entity.vertices(start + span * np.linspace(0, 1, 3))).points
        # A mirrored arc is stored as seen from below.
        yield Stroke(points, np.full(2, np.radians(span) / 2 * np.sign(entity.dxf.extrusion[2])))
    elif kind == "ELLIPSE":
        yield Stroke.through(entity.vertices(entity.params(_CURVE_POINTS)))
    elif kind == "SPLINE":
        curve = entity.construction_tool()
        yield Stroke.through(curve.approximate(_CURVE_POINTS + _PER_CONTROL_POINT * curve.count))
    else:
        for part in entity.virtual_entities():
            yield from _of_entity(part) if part.dxftype() in _CURVES else ()


def _is_drawn(entity: Any, drawing: Any) -> bool:
    """Whether it is a solid line on a layer that is shown."""
    style = entity.dxf.linetype.upper()
    if entity.dxf.layer in drawing.layers:
        layer = drawing.layers.get(entity.dxf.layer)
        style = layer.dxf.linetype.upper() if style == "BYLAYER" else style
        if layer.is_off() or layer.is_frozen():
            return False
    return not style.startswith(_GUIDES) and entity.dxf.layer.lower() != "defpoints"


def _entities(container: Any, layer: str = "0", depth: int = 0) -> Iterator[Any]:
    """A drawing's curves, with the blocks that it inserts taken apart. Their layer 0 is that of the
    insert."""
    for entity in container:
        if entity.dxftype() not in (*_CURVES, "INSERT"):
            continue
        entity.dxf.layer = layer if entity.dxf.layer == "0" else entity.dxf.layer
        if entity.dxftype() != "INSERT":
            yield entity
            continue
        Limit("nesting depth of a drawing's blocks", 20).check(depth)
        for insert in entity.multi_insert() if entity.mcount > 1 else [entity]:
            yield from _entities(insert.virtual_entities(), entity.dxf.layer, depth + 1)


def _of_drawing(path: Path, layer: str) -> list[Stroke]:
    ezdxf = require("ezdxf", "shapes", "A DXF drawing")
    try:
        drawing = ezdxf.readfile(path)
    except (OSError, ezdxf.DXFError, ValueError, StopIteration) as error:
        raise DataError(f"it cannot be read as DXF ({error!s:.100}).") from None
    strokes, layers = list[Stroke](), dict[str, None]()
    for count, entity in enumerate(_entities(drawing.modelspace())):
        VERTICES.check(count)
        layers[entity.dxf.layer] = None
        if entity.dxf.layer.lower() == layer.lower() if layer else _is_drawn(entity, drawing):
            strokes += _of_entity(entity)
    if layer and not strokes:
        raise DataError(f"it has no lines on the layer {layer!r}, but on {', '.join(layers):.200}.")
    return strokes


def _of_table(table: Any, pde: PDE, labels: Labels) -> Stroke:
    """The loop of a table's vertices, whose last is joined to its first."""
    names = space_names(pde.variables)
    if isinstance(table, Sequence | np.ndarray) and not isinstance(table, str):
        try:
            table = dict(zip(names, np.array(table, dtype=float).T, strict=True))
        except (TypeError, ValueError):
            raise DataError("its vertices must be pairs of numbers, of shape (n, 2).") from None
    # The data's headers may have the same meaning here, but not the numbers of their columns.
    named = tuple(own for own in labels.columns if not own[0].isdigit())
    labels = Labels(labels.units, named, header=names)
    if len(z := positions(read_points(table, pde, labels), names) @ [1, 1j]) < 3:
        raise DataError(f"it has {len(z)} vertices, and needs three or more.")
    return Stroke(np.append(z, z[:1]), np.zeros(len(z)))


def strokes_of(source: Any, pde: PDE, labels: Labels = NO_LABELS) -> list[Stroke]:
    """The strokes of a file, a geometry or a table of vertices. A table is converted to the units
    in `labels`."""
    if isinstance(source, str | os.PathLike):
        stem, _, layer = str(source).rpartition(":")
        path, layer = (Path(stem), layer) if stem.lower().endswith(".dxf") else (Path(source), "")
        if not path.is_file():
            raise DataError("there is no such file. Check the path.")
        if path.suffix.lower() == ".dxf":
            return _of_drawing(path, layer)
        if path.suffix.lower() in (".geojson", ".json"):
            return _of_geojson(path.read_text(encoding="utf-8-sig", errors="replace"))
    if hasattr(source, "geom_type") and isinstance(source.geom_type, str):
        return list(_of_geometry(source))
    source = getattr(source, "__geo_interface__", source)
    if isinstance(source, Mapping) and isinstance(source.get("type"), str):
        return _of_geojson(json.dumps(source, default=lambda own: np.asarray(own).tolist()))
    return [_of_table(source, pde, labels)]
