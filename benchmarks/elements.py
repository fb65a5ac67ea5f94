"""Laplace's equation on `l-shape` and `holes` by scikit-fem's quadratic elements.

The time covers refining the mesh, assembly and the sparse direct solve. It leaves out the first,
coarse mesh, and reading the solution.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import skfem
from scipy.spatial import Delaunay
from skfem.models.poisson import laplace

from benchmarks import singular

_RADIUS = 0.1


def _solved(mesh: skfem.Mesh, on_walls: Callable) -> tuple[skfem.Basis, np.ndarray]:
    basis = skfem.Basis(mesh, skfem.ElementTriP2())
    system = skfem.condense(laplace.assemble(basis), x=on_walls(*basis.doflocs), D=basis.get_dofs())
    return basis, skfem.solve(*system)


def l_shape(refinements: int) -> tuple[float, float]:
    """Seconds and error. The mesh is graded by hand: distances from the corner are cubed."""
    start = time.perf_counter()
    mesh = skfem.MeshTri.init_lshaped().refined(refinements)
    mesh = replace(mesh, doflocs=1 + mesh.p * np.abs(mesh.p).max(axis=0) ** 2)
    basis, values = _solved(mesh, lambda x, y: x**2)
    seconds, problem = time.perf_counter() - start, singular.l_shape()
    found = basis.probes(problem.points.to_numpy().T) @ values
    return seconds, problem.field_error(problem.truth.assign(u=found))


def _from_holes(z: np.ndarray) -> np.ndarray:
    """Each point's offset from the nearest hole's centre."""
    offsets = z[:, None] - singular.HOLES
    return offsets[np.arange(len(z)), np.abs(offsets).argmin(axis=1)]


def _coarse_mesh() -> skfem.MeshTri:
    """Two rings of points round each hole, and a grid elsewhere."""
    axis, turn = np.linspace(-0.5, 0.5, 15), np.exp(2j * np.pi * np.arange(16) / 16)
    grid = (axis[:, None] + 1j * axis).ravel()
    rings = _RADIUS * np.append(turn, 1.4 * turn * np.exp(1j * np.pi / 16))
    z = np.append(grid[abs(_from_holes(grid)) > 1.7 * _RADIUS], singular.HOLES[:, None] + rings)
    triangles = Delaunay(points := np.column_stack([z.real, z.imag])).simplices
    is_kept = abs(_from_holes(z[triangles].mean(axis=1))) > _RADIUS
    return skfem.MeshTri(points.T.copy(), triangles[is_kept].T.copy())


def _onto_rims(mesh: skfem.Mesh, nodes: np.ndarray) -> skfem.Mesh:
    z = [1, 1j] @ mesh.doflocs
    offsets = _from_holes(z[nodes])
    z[nodes] += (abs(offsets) < 1.01 * _RADIUS) * offsets * (_RADIUS / abs(offsets) - 1)
    return replace(mesh, doflocs=np.array([z.real, z.imag]))


def holes(refinements: int) -> tuple[float, float]:
    """Seconds and error, with curved elements."""
    mesh, start = _coarse_mesh(), time.perf_counter()
    for _ in range(refinements):
        mesh = mesh.refined()
        mesh = _onto_rims(mesh, mesh.boundary_nodes())
    curved = skfem.MeshTri2.from_mesh(mesh)
    curved = _onto_rims(curved, curved.dofs.get_facet_dofs(curved.boundary_facets()).flatten())
    basis, values = _solved(curved, lambda x, y: 1.0 * (np.maximum(abs(x), abs(y)) > 0.49))
    seconds = time.perf_counter() - start
    # Nodes are more accurate than the rest, so it is read at quadrature points.
    some = np.random.default_rng(0).permutation(basis.dx.size)[:600]
    x, y = np.asarray(basis.global_coordinates()).reshape(2, -1)[:, some]
    found = np.asarray(basis.interpolate(values)).ravel()[some]
    truth, weights = singular.series_round_holes(x + 1j * y), basis.dx.ravel()[some]
    return seconds, float(np.sqrt(weights @ (found - truth) ** 2 / (weights @ truth**2)))
