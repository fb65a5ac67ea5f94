"""The dispersion of guided waves: their wavenumbers along two parallel walls, at each frequency.

The slab's eigenproblem lists the modes an octave apart, and wherever they cannot be told from their
neighbours', as at a cut-on. Between those frequencies they are interpolated. Newton's method
polishes all of them on the exact conditions.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import scipy

from epgp.arrays import Array
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.system import System
from epgp.precision import HALF_DIGITS, NEGLIGIBLE
from epgp.progress import tick
from epgp.solutions.walls.eigenproblem import SUGGESTED, Symbol, eigenvalues
from epgp.solutions.walls.images import Mirrors, Orbits, Wall
from epgp.solutions.walls.polishing import polished

# One frequency in so many is solved first, and gives the starts for the next.
_STRIDES = (64, 8, 1)
# A mode was followed if it ends within this share of the way from its start to the next mode.
_FOLLOWED = 0.2
# Wavenumbers that differ by this share are the same; and real parts below this share are rounding.
_SAME, _UNDAMPED = HALF_DIGITS, NEGLIGIBLE
# The frequencies at which a neighbour is tried first, and the Newton steps from a near start.
_TRIED, _NEAR_STEPS = 6, 5


def _terms(count: int) -> int:
    """The number of Chebyshev terms that gives good starts for `count` modes."""
    return 12 + 2 * count


def _arranged(roots: Array, count: int) -> Array:
    """The `count` distinct wavenumbers among `roots` (n, any) that are most like waves, sorted by
    Re κ − |Im κ|. Only those with Re κ > 0, or else Re κ = 0 and Im κ > 0, are kept. Zero stands
    for none."""
    roots = np.nan_to_num(np.pad(roots, ((0, 0), (0, count))))
    sizes = np.abs(roots)
    roots.real[np.abs(roots.real) < _UNDAMPED * sizes] = 0
    is_same = np.abs(roots[:, :, None] - roots[:, None]) < _SAME * sizes[..., None]
    is_kept = np.where(roots.real == 0, roots.imag, roots.real) > 0
    is_kept &= ~np.tril(is_same, -1).any(axis=2) & (sizes > _SAME)
    order = np.where(is_kept, roots.real - np.abs(roots.imag), np.inf).argsort(axis=1)
    return np.take_along_axis(roots * is_kept, order[:, :count], axis=1)


@dataclass(frozen=True, eq=False)
class Ray:
    """The frequencies origin + iω·e + κ·direction, for ω on the `axis` of time and wavenumbers κ.

    Without a `pair` of facing walls, they lie on a variety. With one, they are the tangential part
    of points on the varieties whose solutions together meet both walls.
    """

    system: System
    axis: int
    origin: Array
    direction: Array
    pair: tuple[Wall, ...] = ()

    @cached_property
    def _dual(self) -> Array:
        return np.asarray(self.direction / (self.direction @ self.direction))

    @cached_property
    def _mirrors(self) -> Mirrors:
        along = Wall(self.direction, self._dual, 0.0, self.system.identity)
        return Mirrors(self.system, self.pair or (along,))

    @property
    def _spacing(self) -> float:
        return float(np.pi / sum(wall.offset for wall in self.pair))

    def _points(self, frequencies: Array, wavenumbers: Array) -> Array:
        """(n·m, d), for wavenumbers (n, m)."""
        z = self.origin + wavenumbers[..., None] * self.direction
        z[..., self.axis] = 1j * frequencies[:, None]
        return np.asarray(z.reshape(-1, len(self.origin)))

    def _wavenumbers(self, z: Array) -> Array:
        return np.asarray((z - self.origin) @ self._dual)

    def nodes(self, frequencies: Array, wavenumbers: Array) -> Orbits:
        """(n·m, 1, d): a point of a variety for each wavenumber."""
        z = self._points(frequencies, wavenumbers)
        if self.pair:
            orbits = self._mirrors.orbits(z, -1)
            return Orbits(orbits.z[:, :1], orbits.variety[:, :1])
        varieties = [chart.variety for chart in self.system.charts if chart.primary]
        nearest = np.argmin([variety.misses(z) for variety in varieties], axis=0)
        return Orbits(z[:, None], np.array([own.index for own in varieties])[nearest, None])

    def roots(self, frequencies: Array, count: int) -> Array:
        """The wavenumbers (n, count) where there is no pair."""
        orbits = self._mirrors.orbits(self._points(frequencies, 0j * frequencies[:, None]), -1)
        return _arranged(self._wavenumbers(orbits.z) * (orbits.variety >= 0), count)

    def _misses(self, z: Array) -> Array:
        finite, misses = np.isfinite(z).all(axis=1), np.ones(len(z))
        if finite.any():
            misses[finite] = self._mirrors.misses(self._mirrors.orbits(z[finite], -1))
        return misses

    def _polished(self, frequencies: Array, starts: Array, *steps: int) -> Array:
        """The wavenumbers that Newton's method reaches from some `starts`; NaN where a start is
        zero, or leads to no mode."""
        z = self._points(frequencies, np.where(starts == 0, np.nan, starts))

        def shifted(z: Array, change: Array) -> Array:
            return np.asarray(z + change[:, None] * self.direction)

        z = polished(z, self._misses, shifted, self._dual, self._spacing, *steps)
        return self._wavenumbers(z).reshape(starts.shape)

    def followed(self, frequencies: Array, starts: Array) -> tuple[Array, Array]:
        """The wavenumbers near the `starts` (n, m), and at which frequencies all were found."""
        found, others = (
            self._polished(frequencies, starts, _NEAR_STEPS),
            np.hstack([starts, -starts]),
        )
        gaps = np.abs(starts[:, :, None] - others[:, None])
        gaps = np.where(gaps > 0, gaps, np.inf).min(axis=2)
        is_near = (np.abs(found - starts) < _FOLLOWED * gaps) | (starts == 0)
        found = _arranged(found, starts.shape[1])
        return found, is_near.all(axis=1) & ((found == 0) == (starts == 0)).all(axis=1)

    def _suggested(self, frequency: float, count: int) -> Array:
        """The first `count` wavenumbers, as far as the discretised eigenproblem resolves them."""
        tick()
        unit, normal = 3 * self._spacing, self.pair[0].normal
        frequencies, shift = np.array([frequency]), unit * (0.23 + 0.77j)
        origin = self._points(frequencies, np.array([[shift]]))[0]

        def symbol(operator: PolynomialMatrix) -> Symbol:
            return lambda k, mu: operator(
                origin + unit * (k[..., None] * normal + mu[..., None] * self.direction)
            )

        operators = [self.system.equations, *(wall.operator for wall in self.pair)]
        degree = max(int(operator.exponents.sum(axis=1).max()) for operator in operators)
        equations, *ends = map(symbol, operators)
        found = eigenvalues(equations, ends, degree, 1.5 * np.pi, _terms(count))
        values = shift + unit * found[0][found[1] < SUGGESTED] if found else np.zeros(0, complex)
        # Rounding can put a wave that does not decay on either side.
        values.real[np.abs(values.real) < 1e-3 * np.abs(values)] = 0
        return np.asarray(_arranged(values[None], count)[0])

    def lowest(self, frequencies: Array, count: int, starts: Array) -> Array:
        """The first wavenumbers (n, count), from the eigenproblem and from further `starts`."""
        suggested = [self._suggested(own, count + 1) for own in frequencies]
        return _arranged(self._polished(frequencies, np.hstack([suggested, starts])), count)

    def reach(self, count: int) -> float:
        """The wavenumber past which a surface wave may be too thin for the discretised eigenproblem
        of `count` modes to resolve."""
        return 2 * _terms(count) * self._spacing


@dataclass(frozen=True, eq=False)
class Dispersion:
    """The first `count` wavenumbers on a `ray`, as cached functions of the frequency. The curves of
    its `neighbours`, at nearby directions or coefficients, are tried first as starts."""

    ray: Ray
    count: int
    neighbours: tuple[Dispersion, ...] = ()
    _table: dict[float, Array] = field(default_factory=dict)

    def _starts(self, frequencies: Array) -> Array:
        known = sorted(own for own in self._table if own > 0)
        if len(known) < 2:
            none = np.zeros(self.count, dtype=complex)
            return np.array([self._table.get(own, none) for own in frequencies])
        curves = scipy.interpolate.PchipInterpolator(
            known, np.array([self._table[own] for own in known]).view(float)
        )
        return np.ascontiguousarray(curves(frequencies)).view(complex)

    def _unknown(self, frequencies: Array) -> Array:
        return np.array([own for own in frequencies if own not in self._table])

    def _follows(self, frequencies: Array, starts: Array) -> bool:
        if not starts.any():
            return False
        found, is_found = self.ray.followed(frequencies, starts)
        is_found &= starts.any(axis=1)
        self._table.update(zip(frequencies[is_found], found[is_found], strict=True))
        return bool(is_found.all())

    def _solve(self, frequencies: Array, starts: Array) -> None:
        if len(frequencies):
            found = self.ray.lowest(frequencies, self.count, starts)
            self._table.update(zip(frequencies, found, strict=True))

    def _climb(self, top: float) -> None:
        """Solve at the powers of 2 up to `top`. Waves that are too short for the eigenproblem start
        from the power law through the two octaves before."""
        octaves = 2.0 ** np.arange(np.log2(max(top, 2)) + 1)
        self._solve(new := self._unknown(octaves), np.zeros((len(new), 0)))
        for three in zip(octaves, octaves[1:], octaves[2:], strict=False):
            before, last, found = (self._table[own] for own in three)
            starts = last * np.abs(last) / np.where(before == 0, np.inf, np.abs(before))
            is_short = np.abs(starts) > self.ray.reach(self.count)
            if three[2] in new and (is_short & ~np.isclose(found, starts, 1e-4)).any():
                self._solve(np.array(three[2:]), starts[None])

    def _borrow(self, frequencies: Array) -> None:
        for neighbour in self.neighbours:
            if not len(frequencies := self._unknown(frequencies)):
                return
            starts = neighbour._starts(frequencies)[:, : self.count]
            is_tried = np.arange(len(starts))[::-1] % (len(starts) // _TRIED + 1) == 0
            if self._follows(frequencies[is_tried], starts[is_tried]):
                self._follows(frequencies[~is_tried], starts[~is_tried])

    def at(self, frequencies: Array) -> Array:
        """(n, count), with zero where there is no mode."""
        if not self.ray.pair:
            return self.ray.roots(frequencies, self.count)
        wanted = np.unique(frequencies)
        self._borrow(wanted[wanted > 0])
        self._solve(steady := self._unknown(wanted[wanted == 0]), np.zeros((len(steady), 0)))
        if len(wanted := self._unknown(wanted)):
            self._climb(wanted[-1])
        for stride in _STRIDES:
            while len(left := self._unknown(wanted[::stride])):
                starts = self._starts(left)
                self._follows(left, starts)
                # The middle of each stretch that is still open gets the eigenproblem.
                failed = np.flatnonzero([own not in self._table for own in left])
                stretches = np.searchsorted(sorted(self._table), left[failed])
                _, first, sizes = np.unique(stretches, return_index=True, return_counts=True)
                self._solve(left[middles := failed[first + sizes // 2]], starts[middles])
        return np.array([self._table[own] for own in frequencies])

    def widened(self, frequency: float, count: int) -> Array:
        """`count` wavenumbers at one frequency."""
        own, ray = np.array([frequency]), self.ray
        return np.asarray(
            (ray.lowest(own, count, self.at(own)) if ray.pair else ray.roots(own, count))[0]
        )
