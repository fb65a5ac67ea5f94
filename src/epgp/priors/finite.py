"""The parts of a prior that need no quadrature: isolated modes, offsets and trends."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from epgp.basis.exponentials import Exponentials
from epgp.basis.system import null_space
from epgp.priors.parts import Part, grouped_part
from epgp.priors.space import Space


def modes(space: Space) -> list[Part]:
    """The solutions at isolated frequencies, made orthonormal over the box.

    The prior then depends on their span alone, which stays smooth where roots collide.
    """
    if not space.isolated_solutions():
        return []
    block, by_contours = space.mode_basis()
    kind, groups = "clusters" if by_contours else "modes", np.zeros(block.size, dtype=int)
    return [grouped_part(kind, [block], groups, np.array([1 / block.size]))]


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
