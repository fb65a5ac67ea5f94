"""Diffusion round circular holes in a square, from rest, by scikit-fem's quadratic elements.

The rims are curved. Time is integrated exactly, on a Krylov space of the shifted inverse.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.linalg import eigh
from scipy.sparse.linalg import splu
from scipy.spatial import Delaunay

# A wall with this h is held at its value.
FIXED = 1e10
_KRYLOV, _POINTS, _RING = 70, 2000, 24


@dataclass(frozen=True)
class Wall:
    """The flux that enters through it is gain − h·u."""

    h: float
    gain: float

    def condition(self, flux: str) -> str:
        if self.h == FIXED:
            return f"u = {self.gain / FIXED!r}"
        return f"{flux} + {self.h!r}*u = {self.gain!r}"


@dataclass(frozen=True)
class Plate:
    """u_t = stretch·u_xx + u_yy − decay·u in a square round the origin, up to the time `end`."""

    half_width: float
    centres: np.ndarray  # complex
    radii: np.ndarray
    rims: list[Wall]
    sides: Wall
    end: float
    stretch: float = 1.0
    decay: float = 0.0

    def nearest(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The hole whose rim is nearest, and the offset from its centre in its radii."""
        hole = (abs(z[..., None] - self.centres) - self.radii).argmin(axis=-1)
        return hole, (z - self.centres[hole]) / self.radii[hole]


def _onto_rims(plate: Plate, mesh, nodes: np.ndarray):
    z = [1, 1j] @ mesh.doflocs
    hole, offsets = plate.nearest(z[nodes])
    on_rim = plate.centres[hole] + plate.radii[hole] * offsets / abs(offsets)
    z[nodes] = np.where(abs(offsets) < 1.01, on_rim, z[nodes])
    return replace(mesh, doflocs=np.array([z.real, z.imag]))


def _mesh(plate: Plate, refinements: int):
    """Two rings of points round each hole, and a grid elsewhere."""
    import skfem

    axis = np.linspace(-plate.half_width, plate.half_width, 41)
    grid, turn = (axis[:, None] + 1j * axis).ravel(), np.exp(2j * np.pi * np.arange(_RING) / _RING)
    rings = np.outer(plate.radii, np.append(turn, 1.25 * turn * np.exp(1j * np.pi / _RING)))
    z = np.append(grid[abs(plate.nearest(grid)[1]) > 1.5], plate.centres[:, None] + rings)
    triangles = Delaunay(points := np.column_stack([z.real, z.imag])).simplices
    is_kept = abs(plate.nearest(z[triangles].mean(axis=1))[1]) > 1
    mesh = skfem.MeshTri(points.T.copy(), triangles[is_kept].T.copy())
    for _ in range(refinements):
        mesh = mesh.refined()
        mesh = _onto_rims(plate, mesh, mesh.boundary_nodes())
    mesh = skfem.MeshTri2.from_mesh(mesh)
    return _onto_rims(plate, mesh, mesh.dofs.get_facet_dofs(mesh.boundary_facets()).flatten())


def solved(plate: Plate, refinements: int = 2) -> pd.DataFrame:
    """t, x, y and u, at quadrature points that are drawn evenly and at times from 1% of the end."""
    import skfem

    basis = skfem.Basis(_mesh(plate, refinements), skfem.ElementTriP2())
    walls = [*plate.rims, plate.sides]

    def on_walls(w, name: str) -> np.ndarray:
        hole, offsets = plate.nearest(w.x[0] + 1j * w.x[1])
        values = np.array([getattr(wall, name) for wall in walls])
        return values[np.where(abs(offsets) < 1.01, hole, -1)]

    def conduction(u, v, _):
        return plate.stretch * u.grad[0] * v.grad[0] + u.grad[1] * v.grad[1] + plate.decay * u * v

    edge = basis.boundary()
    mass = skfem.BilinearForm(lambda u, v, _: u * v).assemble(basis)
    stiffness = skfem.BilinearForm(conduction).assemble(basis)
    stiffness += skfem.BilinearForm(lambda u, v, w: on_walls(w, "h") * u * v).assemble(edge)
    load = skfem.LinearForm(lambda v, w: on_walls(w, "gain") * v).assemble(edge)
    shift = 100 / plate.end
    solve = splu(
        (stiffness + shift * mass).tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0
    ).solve
    vectors, images, first = np.zeros((0, basis.N)), [], solve(load)
    for _ in range(_KRYLOV):
        vector = images[-1] if images else first
        for _ in range(2):
            vector = vector - vectors @ (mass @ vector) @ vectors
        vectors = np.vstack([vectors, vector / np.sqrt(vector @ mass @ vector)])
        images.append(solve(mass @ vectors[-1]))
    inverses, turn = eigh(vectors @ mass @ np.transpose(images))
    rates, modes = 1 / inverses - shift, turn.T @ vectors
    rng = np.random.default_rng(0)
    some = rng.choice(basis.dx.size, _POINTS, p=basis.dx.ravel() / basis.dx.sum())
    x, y = np.asarray(basis.global_coordinates()).reshape(2, -1)[:, some]
    t = plate.end * rng.uniform(0.01, 1, _POINTS)
    shapes = np.array([np.asarray(basis.interpolate(mode)).ravel()[some] for mode in modes])
    courses = -np.expm1(-np.outer(rates, t)) * (modes @ (mass @ first) / inverses / rates)[:, None]
    return pd.DataFrame({"t": t, "x": x, "y": y, "u": (shapes * courses).sum(axis=0)})
