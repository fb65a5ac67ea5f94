"""Laplace's equation on `l-shape` and `holes` by NGSolve's elements of high order, on one core.

As for scikit-fem, the time covers refining or curving the mesh, assembly and the sparse direct
solve. It leaves out the first, coarse mesh, and reading the solution.
"""

from __future__ import annotations

import time

import ngsolve as ng
from netgen.geom2d import SplineGeometry

from benchmarks import singular
from benchmarks.scoring import Problem

# On systems this small, starting the solver's threads would take most of the time.
ng.SetNumThreads(1)


def _solved(mesh: ng.Mesh, order: int, on_walls: ng.CoefficientFunction) -> ng.GridFunction:
    space = ng.H1(mesh, order=order, dirichlet=".*")
    (u, v), field = space.TnT(), ng.GridFunction(space)
    matrix = ng.BilinearForm(ng.grad(u) * ng.grad(v) * ng.dx, symmetric=True).Assemble().mat
    field.Set(on_walls, ng.BND)
    inverse = matrix.Inverse(space.FreeDofs(), inverse="sparsecholesky")
    field.vec.data -= inverse * (matrix * field.vec)
    return field


def _error(problem: Problem, field: ng.GridFunction) -> float:
    points = field.space.mesh(*(problem.points[name].to_numpy() for name in "xy"))
    return problem.field_error(problem.truth.assign(u=field(points).ravel()))


def l_shape(order: int) -> tuple[float, float]:
    """Seconds and error. The corner is marked by hand, and gets as many layers as the order."""
    geometry = SplineGeometry()
    corners = [(0, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2)]
    points = [geometry.AppendPoint(*corner, hpref=corner == (1, 1)) for corner in corners]
    for ends in zip(points, points[1:] + points[:1], strict=True):
        geometry.Append(["line", *ends])
    mesh, start = ng.Mesh(geometry.GenerateMesh()), time.perf_counter()
    mesh.RefineHP(order, factor=0.25)
    field = _solved(mesh, order, ng.x**2)
    return time.perf_counter() - start, _error(singular.l_shape(), field)


def holes(order: int) -> tuple[float, float]:
    """Seconds and error, on one mesh whose elements are curved to the same order."""
    geometry = SplineGeometry()
    geometry.AddRectangle((-0.5, -0.5), (0.5, 0.5), bc="square")
    for centre in singular.HOLES:
        geometry.AddCircle((centre.real, centre.imag), 0.1, leftdomain=0, rightdomain=1, bc="rim")
    mesh, start = ng.Mesh(geometry.GenerateMesh()), time.perf_counter()
    mesh.Curve(order)
    field = _solved(mesh, order, mesh.BoundaryCF({"square": 1}, default=0))
    return time.perf_counter() - start, _error(singular.holes(), field)
