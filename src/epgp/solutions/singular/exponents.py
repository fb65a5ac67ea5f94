"""The exponents λ of the fields r^λ·g(θ) that meet the conditions round a vertex.

In each sector such a field is a sum of the system's profiles with f = ζ^λ. The highest terms of
the conditions on the rays between the sectors give a matrix M(λ), which is singular at the
exponents (Kondratiev's pencil). Corners, changes of condition and junctions are all such vertices.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from epgp.arrays import Array
from epgp.basis.system import System
from epgp.precision import CANCELLED, HALF_DIGITS, NEGLIGIBLE, SLIGHT, SOLVED, TINY
from epgp.region.grading import Vertex
from epgp.solutions.singular.profiles import profiles

# Exponents are sought up to this far above the bound for finite energy.
HIGHEST = 8.0
# The most steps of successive linear problems, and the longest step, so as not to skip a root.
_STEPS, _LONGEST = 14, 0.4
# A root that moves far under this relative change is spurious. The shift makes the pencil regular.
_SHAKE, _SHIFT = 1e-10, 0.013 + 0.029j


@dataclass(frozen=True, eq=False)
class _Pencil:
    """The matrix M(λ) of a vertex. Each term adds factor·λ(λ − 1)…(λ − order + 1)·ζ^λ to an
    entry."""

    size: int
    entries: Array
    factors: Array
    orders: Array
    logs: Array  # of ζ

    def __call__(self, exponents: Array) -> Array:
        """M(λ) at each exponent: (n, size, size)."""
        steps = exponents[:, None] - np.arange(self.orders.max())
        falling = np.cumprod(np.column_stack([np.ones(len(exponents)), steps]), axis=1)
        terms = self.factors * falling[:, self.orders] * np.exp(np.outer(exponents, self.logs))
        return np.reshape(terms @ np.eye(self.size**2)[self.entries], (-1, self.size, self.size))

    def steps(self, exponents: Array) -> Array:
        """The steps δ (n, size) at which the linearisation M(λ) + δ·M′(λ) is singular, from the
        shortest up."""
        slopes = (self(exponents + SLIGHT) - self(exponents - SLIGHT)) / (2 * SLIGHT)
        # The tangent may be singular, and so is M at a root. A mixture of both is not.
        values = self(exponents) + _SHIFT * slopes
        noise = np.random.default_rng(0).normal(size=slopes.shape[1:])
        values += CANCELLED * noise * (np.abs(values).max(axis=2, keepdims=True) + CANCELLED)
        found = _SHIFT - 1 / (np.linalg.eigvals(np.linalg.pinv(values, 0.0) @ slopes) + 1e-30)
        return np.take_along_axis(found, np.abs(found).argsort(axis=1), axis=1)

    def roots(self, starts: Array) -> Array:
        """The roots of det M, by Newton's method for eigenvalues (Ruhe's successive linear
        problems)."""
        found = [starts[:0]]
        for _ in range(_STEPS):
            steps = self.steps(starts)[:, 0]
            starts = starts + steps / np.maximum(np.abs(steps) / _LONGEST, 1)
            found.append(starts[is_done := np.abs(steps) < NEGLIGIBLE])
            # Smooth solutions have the whole exponents.
            starts = _distinct(starts[~is_done & ~_is_whole(starts)])
            if not len(starts):
                break
        return _distinct(np.concatenate(found))


def _is_whole(exponents: Array) -> Array:
    return np.asarray(np.abs(exponents - np.round(exponents.real)) < HALF_DIGITS)


def _distinct(exponents: Array) -> Array:
    """The distinct exponents, with one of each conjugate pair."""
    own = exponents.real + 1j * np.abs(exponents.imag)
    return np.asarray(own[~np.tril(np.abs(own[:, None] - own) < HALF_DIGITS, -1).any(axis=1)])


@lru_cache(maxsize=256)
def _layer(system: System, place: int | None) -> System:
    return system if place is None else replace(system, pde=[*system.pde.layers.values()][place])


def _pencil(vertex: Vertex, system: System) -> tuple[_Pencil, int] | None:
    """A vertex's pencil, and the order of the energy. None unless the conditions are as many as the
    solutions."""
    scale, layers = system.frame.scale, [_layer(system, own.layer) for own in vertex.sectors]
    if not all(found := list(map(profiles, layers))):
        return None
    middles = (own.middle / scale / np.linalg.norm(own.middle / scale) for own in vertex.sectors)
    blocks = [own.block(0 * way, -way) for own, way in zip(found, middles, strict=True) if own]
    firsts = np.cumsum([0, *(own.coefficients.shape[-1] for own in blocks)])
    terms, row = list[Array](), 0
    for edge in vertex.edges:
        way = edge.direction / scale / np.linalg.norm(edge.direction / scale)
        for constraint in edge.boundary.constraints:
            mixing, parts = np.kron(np.eye(system.copies), constraint.mixing(edge.normal[None])), []
            for sector in edge.sectors:
                own = layers[sector].scaled(constraint.operator)
                block = blocks[sector].apply(own.with_coefficients(mixing @ own.coefficients))
                image, term, copy, column = np.nonzero(block.coefficients[0])
                (j, k), zeta = block.exponents[term].T, block.coordinates @ way
                factors = block.coefficients[0, image, term, copy, column]
                sizes = np.abs(factors) / np.abs(own.coefficients).max()
                factors = factors * zeta[0].imag ** j / zeta[image] ** k
                given = row + copy, firsts[sector] + column, factors, k, np.log(zeta[image]), k - j
                parts.append(np.array(given)[:, sizes > SOLVED * sizes.max(initial=0)])
            every, row = np.hstack(parts), row + system.copies
            highest = every[:, every[5].real == every[5].real.max(initial=0)]
            highest[2] /= np.abs(highest[2]).max(initial=TINY)
            terms.append(highest)
    if row != 2 * firsts[-1]:
        return None
    rows, columns, factors, orders, logs, _ = np.hstack(terms)
    entries = (row * rows + columns).real.astype(int)
    both = (np.append(own, own.conj()) for own in (factors, orders.real.astype(int), logs))
    pencil = _Pencil(row, np.append(entries, entries + row // 2), *both)
    return pencil, max(own.energy_order for own in found if own)


@lru_cache(maxsize=512)
def _roots(size: int, least: int, *arrays: bytes) -> Array:
    kinds = zip(arrays, (int, complex, int, complex), strict=True)
    pencil = _Pencil(size, *(np.frombuffer(own, dtype=kind) for own, kind in kinds))
    starts = np.add.outer(least + np.arange(0.23, HIGHEST, 0.5), [0.02j, 1j][: 1 + (size > 2)])
    found = pencil.roots(starts.ravel())
    if size > 2 and len(found):  # Exponents may lie close together.
        others = (found[:, None] + (steps := pencil.steps(found + 1e-4) + 1e-4))[
            np.abs(steps) < 0.3
        ]
        found = _distinct(np.append(found, pencil.roots(_distinct(others))))
    is_kept = (found.real > least) & (found.real < least + HIGHEST) & ~_is_whole(found)
    found = np.sort_complex(found[is_kept & (np.abs(found.imag) < HIGHEST)])
    if len(found):
        # Rounding splits the multiple roots at whole numbers. With one of those, a fit could hide
        # a point force in the vertex. Unlike true roots, they move with a small change of M.
        noise = np.random.default_rng(1).normal(size=len(pencil.factors))
        moves = replace(pencil, factors=pencil.factors * (1 + _SHAKE * noise)).steps(found)[:, 0]
        found = found[np.abs(moves) < 0.01 * np.abs(found - np.round(found.real))]
    both = np.column_stack([found, found.conj()])
    is_real = found.imag < HALF_DIGITS
    both[is_real] = found.real[is_real, None]
    return np.asarray(both[np.column_stack([np.ones(len(found), dtype=bool), ~is_real])])


@lru_cache(maxsize=512)
def exponents_at(vertex: Vertex, system: System) -> tuple[Array, int]:
    """The exponents of f that are not integers, by rising real part; and the bound that their real
    parts exceed, so that the field's energy is finite."""
    if (found := _pencil(vertex, system)) is None:
        return np.zeros(0, dtype=complex), 0
    pencil, order = found
    arrays = pencil.entries, pencil.factors.round(14), pencil.orders, pencil.logs.round(14)
    return _roots(pencil.size, order - 1, *(own.tobytes() for own in arrays)), order - 1
