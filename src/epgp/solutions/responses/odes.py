"""The response of linear ODEs to any source: partial fractions of the resolvent A(s)⁻¹."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import eigvals, qr

from epgp.arrays import Array
from epgp.basis.charts import adjoint, null_vectors
from epgp.basis.clusters import clusters
from epgp.basis.exponentials import Exponentials
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.responses import Response
from epgp.basis.signals import Filters
from epgp.basis.system import System
from epgp.equations.expressions import Expression
from epgp.precision import DECAYED, ROUNDING, SLIGHT, TINY
from epgp.solutions.responses.courses import NoResponse, separated, signal_of

# Roots are clustered by discs of this share of max(|Re s|, 1). The other roots must lie so many
# times a cluster's radius away.
_LINKED, _APART = 0.015, 4.0
# A mode that grows faster than this, in scaled time, is filtered backwards.
GROWING = 2.0
# The scaled time up to which the sum round a cluster keeps its digits.
_CLUSTERS_END = 10.0
# A larger scaled root is the rounding of an infinite one.
_INFINITE = 1e15


def _roots(matrix: PolynomialMatrix) -> Array:
    """The roots of a square matrix's determinant, as the eigenvalues of its companion pencil."""
    size, orders = matrix.rows, matrix.exponents[:, 0]
    terms = np.zeros((max(orders.max(), 1) + 1, size, size))
    terms[orders] = matrix.coefficients
    norms = np.abs(terms).max(axis=(1, 2))
    used = np.flatnonzero(norms)
    unit = (norms[used[0]] / norms[used[-1]]) ** (1 / max(int(np.ptp(used)), 1))
    terms *= unit ** np.arange(len(terms))[:, None, None]
    terms /= np.abs(terms).max(axis=(0, 2))[:, None]
    count = size * (len(terms) - 1)
    left, right = np.eye(count, k=size), np.eye(count)
    left[-size:], right[-size:, -size:] = -np.hstack(list(terms[:-1])), terms[-1]
    roots = eigvals(left, right)
    return np.asarray(unit * roots[np.abs(roots) < _INFINITE])


def _circles(roots: Array) -> list[tuple[Array, float, float]]:
    """Clusters of roots that lie well apart: each with its radius and its clearance."""
    links = _LINKED * np.maximum(np.abs(roots.real), 1)
    while True:
        found = []
        for own in clusters(roots, links):
            distances = np.abs(roots - roots[own].mean())
            outer = np.delete(distances, own).min(initial=np.inf)
            found.append((roots[own], float(distances[own].max()), float(outer)))
        if all(outer >= _APART * inner for _, inner, outer in found):
            return found
        links = 2 * links


def _partial_fractions(matrix: PolynomialMatrix) -> tuple[Array, Array, Array, Array]:
    """The rates s_k, the residues R_k and the limit D in A(s)⁻¹ = Σ R_k/(s − s_k) + D; and the
    root, or the centre of the cluster, that each rate stands for.

    The residues of close roots would cancel, so the trapezoidal rule on a circle round them is used
    instead.
    """
    rates, residues = [np.zeros(0)], [np.zeros((0, matrix.rows, matrix.rows))]
    centres = [np.zeros(0)]
    for own, inner, outer in _circles(roots) if len(roots := _roots(matrix)) else ():
        if len(own) == 1:
            at_root, slope = matrix(own[:, None]), matrix.gradient[0](own[:, None])
            rows = matrix.row_sizes(own[:, None])[..., None]
            right = null_vectors(at_root / rows, 1)
            left = adjoint(null_vectors(adjoint(at_root / rows), 1) / rows)
            rates.append(own - (left @ at_root @ right / (left @ slope @ right)).ravel())
            residues.append(right @ left / (left @ slope @ right))
            centres.append(rates[-1])
            continue
        centre = own.mean()
        scale = max(abs(centre.real), 1)
        radius = max(min(outer / 2, scale / 4), 2 * inner)
        ratio = min(outer / radius, radius / (inner + TINY), max(scale / radius, 2))
        count = 2 * int(DECAYED / np.log(ratio) / 2 + 1)
        arms = radius * np.exp(2j * np.pi * (np.arange(count) + 0.5) / count)
        rates.append(centre + arms)
        centres.append(np.full(count, centre))
        residues.append(np.linalg.inv(matrix(rates[-1][:, None])) * arms[:, None, None] / count)
    nodes, parts = np.concatenate(rates) + 0j, np.concatenate(residues) + 0j
    far = (1 + np.abs(nodes).max(initial=0)) * np.array([[30.0], [-70.0]])
    direct = np.linalg.inv(matrix(far))
    first, second = (direct - np.tensordot(1 / (far - nodes), parts, 1)).real
    if np.abs(first - second).max() > SLIGHT * np.abs(direct).max():
        raise NoResponse("The equations differentiate their source.")
    return nodes, parts, first, np.concatenate(centres)


def by_course(system: System) -> dict[Expression, dict[int, Expression]]:
    """For each course in the sources, its factor in each equation that has it."""
    found: dict[Expression, dict[int, Expression]] = {}
    for row, source in enumerate(system.sources):
        for course, factor in separated(source.expression, 0, 1).items():
            found.setdefault(course, {})[row] = factor
    return found


def ode_responses(system: System) -> Iterator[Response]:
    """Responses whose sum solves the equations.

    Where the equations leave functions free, those are zero.
    """
    equations, far = system.equations, np.array([1e3 + 7e2j])
    symbol = equations(far) / equations.row_sizes(far)[:, None]
    if np.linalg.matrix_rank(symbol / (np.abs(symbol).max(axis=0) + TINY)) < equations.rows:
        raise NoResponse("The equations depend on each other.")
    columns = np.sort(qr(symbol, mode="r", pivoting=True)[1][: equations.rows])
    square = equations.with_coefficients(equations.coefficients[..., columns])
    rates, residues, direct, roots = _partial_fractions(square)
    # Of two conjugate rates, one stands for both.
    heights = np.where(np.abs(rates.imag) < ROUNDING * np.abs(rates), 0, np.sign(rates.imag))
    for course, shapes in by_course(system).items():
        factors = np.zeros(equations.rows)
        factors[list(shapes)] = [own.evaluate([0.0, *system.values]) for own in shapes.values()]
        signal = signal_of(course, system.frame, 0, system.values, starts_early=True)
        signal = signal if (rates == roots).all() else signal.until(_CLUSTERS_END)
        for clock, is_own in ((1, roots.real <= GROWING), (-1, roots.real > GROWING)):
            own, limit = is_own & (heights >= 0), direct @ factors * (clock > 0)
            if own.any() or clock > 0:
                steady = np.zeros((own.sum() + 1, 1, 1, system.unknowns, 1), dtype=complex)
                steady[-1, 0, 0, columns, 0] = limit
                steady[:-1, 0, 0, columns, 0] = clock * residues[own] @ factors
                block = Exponentials(
                    0 * steady[:, :, 0, :1, 0], steady, np.zeros((1, 1), dtype=int)
                )
                filters = Filters(signal if clock > 0 else signal.reversed, clock * rates[own])
                found = Response.of(block, filters, 1 + heights[own], 0)
                yield found if clock > 0 else replace(found, clock=-1)
