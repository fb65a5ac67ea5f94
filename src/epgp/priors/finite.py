"""The parts of a prior that need no quadrature: isolated modes, offsets and trends."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials, as_one_node
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.system import null_space
from epgp.compute.features import MIN_EXPONENT, Probe, features
from epgp.priors.nodes import lattice
from epgp.priors.parts import Part, grouped_part
from epgp.priors.space import Space

_NORM_POINTS = 256


def decays(block: Exponentials, window: Array) -> Array:
    """How many e-folds each term (n, G) falls from its peak on the box to that on a window."""
    rates = block.frequencies.real
    return np.asarray(block.growth - np.maximum(rates * window[0], rates * window[1]).sum(axis=-1))


def _raised(block: Exponentials, window: Array) -> Exponentials:
    factors = np.exp(np.minimum(decays(block, window), -MIN_EXPONENT))
    return replace(block, coefficients=block.coefficients * factors[..., None, None, None])


def orthonormal_mixing(block: Exponentials, window: Array | None = None) -> tuple[Array, Array]:
    """Combinations of the features that are orthogonal over the box, or over a window of it, and
    their falling sizes."""
    dimension, unknowns = block.frequencies.shape[-1], block.coefficients.shape[-2]
    corners = np.outer([-1, 1], np.ones(dimension))
    points = np.vstack([2 * lattice(_NORM_POINTS, dimension, 0.5) - 1, corners])
    if window is not None:
        points = window.mean(axis=0) + points * (window[1] - window[0]) / 2
    identity = PolynomialMatrix.constant(np.eye(unknowns), dimension)
    values = features([block], [Probe(points, identity)]) / np.sqrt(len(points))
    _, sizes, directions = np.linalg.svd(values, full_matrices=False)
    return directions.T, sizes


def modes(space: Space) -> list[Part]:
    """The solutions at isolated frequencies, made orthonormal over the box.

    The prior then depends on their span alone, which stays smooth where roots collide.
    """
    blocks = space.isolated_solutions()
    if not blocks:
        return []
    window = space.window
    joined = as_one_node(blocks if window is None else [_raised(b, window) for b in blocks])
    mixing, sizes = orthonormal_mixing(joined, window)
    # Conjugate roots give each real solution twice, so half of the features are independent.
    count = joined.size // 2
    whitened = joined.combined(mixing[:, :count] / np.maximum(sizes[:count], 1e-9 * sizes[0]))
    return [grouped_part("modes", [whitened], np.zeros(count, dtype=int), np.array([1 / count]))]


def trends(space: Space, variance: float, degree: int = 2) -> list[Part]:
    """The polynomial solutions of low degree, with a variance for each degree."""
    every = space.polynomial_solutions(degree)
    if not space.charts or not every.size:
        return []
    shape = every.coefficients.shape
    flat = every.coefficients.real.reshape(-1, shape[-1])
    degrees = np.repeat(every.exponents.sum(axis=1), shape[-2])
    columns, groups = np.zeros((shape[-1], 0)), list[int]()
    for order in range(degree + 1):
        higher = np.where(np.abs(flat) > 1e-13, flat, 0)[degrees > order]
        new = null_space(np.vstack([higher, columns.T, np.zeros(shape[-1])]), 1e-10)
        columns = np.hstack([columns, new])
        groups += [order] * new.shape[1]
    block: Exponentials = replace(every, coefficients=every.coefficients @ columns)
    variances = np.array([1.0] + [0.1 * variance] * degree)
    return [grouped_part("trends", [block], np.array(groups), variances)]
