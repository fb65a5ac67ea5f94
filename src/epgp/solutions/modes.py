"""A well-conditioned basis of the solutions at isolated frequencies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.clusters import clusters, contour_solutions
from epgp.basis.exponentials import Exponentials, as_one_node
from epgp.basis.polynomials import PolynomialMatrix
from epgp.compute.features import MIN_EXPONENT, Probe, features
from epgp.precision import NEGLIGIBLE, ROUNDOFF, SLIGHT
from epgp.region.lattice import scaled_lattice
from epgp.settings import USUAL_POINTS

# Contour integrals replace terms that cancel to this share of their size.
_CANCELLATION = SLIGHT


def decays(block: Exponentials, window: Array) -> Array:
    """How many e-folds each term (n, G) falls from its peak on the box to that on a window."""
    rates = block.frequencies.real
    return np.asarray(block.growth - np.maximum(rates * window[0], rates * window[1]).sum(axis=-1))


def _peak_normalised(block: Exponentials, window: Array) -> Exponentials:
    """The block with each term rescaled to peak at about 1 on the window."""
    factors = np.exp(np.minimum(decays(block, window), -MIN_EXPONENT))
    return replace(block, coefficients=block.coefficients * factors[..., None, None, None])


def _values(block: Exponentials, window: Array | None) -> Array:
    """The features at points whose sum of squares stands for the mean over the box or window."""
    dimension, unknowns = block.frequencies.shape[-1], block.coefficients.shape[-2]
    window = np.outer([-1, 1], np.ones(dimension)) if window is None else window
    halves = (window[1] - window[0]) / 2
    points = scaled_lattice(USUAL_POINTS, dimension)
    # Even points would make aliases of some waves, and would miss the fast decays at the ends.
    points += 0.05 * np.sin(np.pi * points)
    fastest = (np.abs(block.frequencies.real) @ halves).max()
    depths = np.append(0, 2.0 ** -np.arange(7, np.log2(1 + fastest) + 1, 0.5))
    ends = np.outer(np.append(depths - 1, 1 - depths), np.ones(dimension))
    points = window.mean(axis=0) + np.vstack([points, ends]) * halves
    identity = PolynomialMatrix.constant(np.eye(unknowns), dimension)
    return np.asarray(features([block], [Probe(points, identity)]) / np.sqrt(len(points)))


def orthonormal_mixing(block: Exponentials, window: Array | None = None) -> tuple[Array, Array]:
    """Combinations of the features that are orthogonal over the box or a window of it, and their
    root mean squares in falling order. This is an SVD of the features' values."""
    _, sizes, directions = np.linalg.svd(_values(block, window), full_matrices=False)
    return directions.T, sizes


def _cluster(block: Exponentials, count: int, window: Array | None) -> Exponentials:
    """The `count` independent complex functions among those of a block, made orthonormal."""
    _, sizes, directions = np.linalg.svd(_values(block, window).view(complex), full_matrices=False)
    mixing = directions[:count].conj().T / np.maximum(sizes[:count], ROUNDOFF * sizes[0])
    return replace(block, coefficients=block.coefficients @ mixing)


def _by_contours(
    equations: PolynomialMatrix, blocks: Sequence[Exponentials], window: Array
) -> list[Exponentials]:
    single = [block.take(np.array([node])) for block in blocks for node in range(block.nodes)]
    roots = np.array([block.frequencies.item() for block in single])
    counts = np.array([block.width // 2 for block in single])
    radii = 2 + (np.abs(roots - roots[:, None]) < 4) @ counts / 3
    # A wide contour is accurate only beside the peak, which will do if the window is there.
    peaks = np.array([decays(block, window).item() < 2 for block in single])
    radii = np.maximum(radii, 0.75 * np.abs(roots.real) * peaks)
    return [
        _cluster(contour_solutions(equations, roots[own], radii[own]), counts[own].sum(), window)
        if len(own) > 1 or len(single[own[0]].exponents) > 1
        else _peak_normalised(single[own[0]], window)
        for own in clusters(roots, radii)
    ]


def orthonormal_modes(
    equations: PolynomialMatrix, blocks: Sequence[Exponentials], window: Array | None
) -> tuple[Exponentials, bool]:
    """Real functions that span the blocks and are orthonormal over the window, by default the box.

    Also whether they are contour integrals, which hold near the box only.
    """
    dimension = equations.exponents.shape[1]
    window = np.outer([-1, 1], np.ones(dimension)) if window is None else window
    joined = as_one_node([_peak_normalised(block, window) for block in blocks])
    mixing, sizes = orthonormal_mixing(joined, window)
    # Conjugate roots give each real solution twice, so half of the features are independent.
    count, is_ode = joined.size // 2, dimension == 1 and equations.rows == equations.columns
    by_contours = is_ode and bool(sizes[count - 1] < _CANCELLATION)
    if by_contours:
        joined = as_one_node(_by_contours(equations, blocks, window))
        mixing, sizes = orthonormal_mixing(joined, window)
    scales = np.maximum(sizes[:count], NEGLIGIBLE * sizes[0])
    return joined.combined(mixing[:, :count] / scales), by_contours
