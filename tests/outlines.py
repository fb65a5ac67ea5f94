"""Random outlines, and the files that hold them."""

import json

import ezdxf
import numpy as np
import pandas as pd


def random_polygon(rng):
    """The vertices of a star-shaped outline, and of a hole round the origin."""

    def ring(count, low, high):
        angles = (np.arange(count) + rng.uniform(0, 0.5, count)) * 2 * np.pi / count
        return rng.uniform(low, high, (count, 1)) * np.c_[np.cos(angles), np.sin(angles)]

    return ring(rng.integers(5, 8), 0.8, 1.3), ring(rng.integers(3, 5), 0.15, 0.3)


def area(vertices):
    x, y = vertices.T
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


def write_csv(path, vertices):
    pd.DataFrame(vertices, columns=["x", "y"]).to_csv(path, index=False)
    return path


def write_geojson(path, *loops):
    rings = [[*own.tolist(), own[0].tolist()] for own in loops]
    feature = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": rings}}
    path.write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
    return path


def write_dxf(path, *loops):
    """As loose lines, in no order."""
    drawing = ezdxf.new()
    lines = [pair for own in loops for pair in zip(own, np.roll(own, 1, axis=0), strict=True)]
    for start, end in lines[::2] + [pair[::-1] for pair in lines[1::2]]:
        drawing.modelspace().add_line(start, end)
    drawing.saveas(path)
    return path


def write_sector(path, radius, angle):
    drawing, end = ezdxf.new(), (radius * np.cos(angle), radius * np.sin(angle), 0)
    corners = [(0, 0, 0), (radius, 0, np.tan(angle / 4)), end]
    drawing.modelspace().add_lwpolyline(corners, format="xyb", close=True)
    drawing.saveas(path)
    return path
