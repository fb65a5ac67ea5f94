"""Solutions of an ODE whose roots crowd together, as contour integrals of its resolvent.

Sums of tᵏ·exp(λt) cancel badly on a long chain, or where many roots nearly coincide. The integrals
∮ A(z)⁻¹·p(z)·exp(z·t) dz, for polynomials p, span the same solutions (Keldysh's theorem) and do not
cancel. Quadrature turns them into sums of exponentials, which are accurate on and near the box.
"""

from __future__ import annotations

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy.sparse.csgraph import connected_components

from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials
from epgp.basis.polynomials import PolynomialMatrix

# The least number of arcs of a circle, and Gauss's nodes on each.
_ARCS, _NODES_PER_ARC = 8, 24


def clusters(roots: Array, radii: Array) -> list[Array]:
    """The indices of the roots in each connected set of overlapping discs."""
    count, labels = connected_components(np.abs(roots - roots[:, None]) < radii + radii[:, None])
    return [np.flatnonzero(labels == label) for label in range(count)]


def outline(centres: Array, radii: Array) -> tuple[Array, Array]:
    """Gauss-Legendre nodes and weights on the boundary of a union of discs."""
    unit, unit_weights = leggauss(_NODES_PER_ARC)
    # Discs that nearly coincide would leave it to rounding which one bounds the union.
    distinct = ~np.tril(np.abs(centres - centres[:, None]) < 0.05 * radii, -1).any(axis=1)
    centres, radii, nodes, weights = centres[distinct], radii[distinct], [], []
    for own, (centre, radius) in enumerate(zip(centres, radii, strict=True)):
        gaps, others = np.delete(centres, own) - centre, np.delete(radii, own)
        cosines = (radius**2 + np.abs(gaps) ** 2 - others**2) / (2 * radius * np.abs(gaps))
        crossing = np.abs(cosines) < 1
        cuts = np.angle(gaps[crossing]) + np.outer([-1, 1], np.arccos(cosines[crossing]))
        ends = np.unique(np.append(cuts % (2 * np.pi), np.linspace(0, 2 * np.pi, _ARCS + 1)))
        middles, halves = (ends[1:] + ends[:-1]) / 2, np.diff(ends) / 2
        free = (np.abs(radius * np.exp(1j * middles)[:, None] - gaps) > others).all(axis=1)
        arms = radius * np.exp(1j * (middles[free, None] + halves[free, None] * unit))
        nodes.append(centre + arms.ravel())
        weights.append((arms * halves[free, None] * unit_weights).ravel() / (2 * np.pi))
    return np.concatenate(nodes), np.concatenate(weights)


def contour_solutions(equations: PolynomialMatrix, roots: Array, radii: Array) -> Exponentials:
    """Functions that span the solutions of square `equations` at a cluster of their roots."""
    z, weights = outline(roots, radii)
    # They are impulse responses, started where none of their terms grows much.
    start = min((-1, 0, 1), key=lambda t: (np.abs(z.real) - t * z.real).max())
    growth = np.abs(z.real) - start * z.real
    weights = weights * np.exp(growth - growth.max() - 1j * start * z.imag)
    arms = (z - roots.mean()) / np.abs(z - roots.mean()).max()
    powers = arms[:, None] ** np.arange(equations.exponents.max())
    rows = equations.row_sizes(roots.mean()[None])
    resolvents = np.linalg.inv(equations(z[:, None]) / rows[:, None])
    coefficients = np.einsum("g,gur,gk->gurk", weights, resolvents, powers)
    shape = (1, len(z), 1, equations.columns, -1)
    return Exponentials(z[None, :, None], coefficients.reshape(shape), np.zeros((1, 1), dtype=int))
