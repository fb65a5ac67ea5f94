"""Finding every level between two parallel walls, and showing that none is missing.

A discretised eigenproblem lists the lowest modes with their multiplicities. A scan proposes the
higher ones, and Weyl's law counts them. Newton's method polishes both on the exact conditions.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from epgp.arrays import Array
from epgp.basis.charts import Chart
from epgp.basis.polynomials import PolynomialMatrix
from epgp.errors import EquationError
from epgp.precision import HALF_DIGITS, NEGLIGIBLE
from epgp.solutions.walls.eigenproblem import RESOLVED, SUGGESTED, Symbol, eigenvalues
from epgp.solutions.walls.images import MEETS, Mirrors, Wall, is_free_across, polynomials_within
from epgp.solutions.walls.polishing import newton_step, polished
from epgp.solutions.walls.slabs import Slab, level_count

# The points of a scan between two levels.
_STEPS_PER_LEVEL = 4
# Rounding splits a double eigenvalue, so it need agree with its mode only to this.
_AGREES = 1e-4
# Images that nearly coincide can cancel everywhere, and so meet any condition.
_VANISHING = 1e-3


@dataclass(frozen=True, eq=False)
class Gap:
    """Two walls that face each other, and a chart in which the frequency across them is free.

    Points z of the chart have the level z·dual. `variant` picks their frequencies along the walls.
    """

    mirrors: Mirrors
    chart: Chart
    variant: int = 0

    @property
    def _wall(self) -> Wall:
        return self.mirrors.walls[0]

    @property
    def _spacing(self) -> float:
        return float(np.pi / sum(wall.offset for wall in self.mirrors.walls))

    def _points(self, levels: Array) -> Array:
        """(levels, branches, d), with the branches in an order that changes seldom."""
        axes, wall = list(self.chart.free), self._wall
        free = 1j * np.random.default_rng(self.variant).uniform(0.7, 2.3, len(axes))
        free = free + (levels - free @ wall.dual[axes])[:, None] * wall.normal[axes]
        z = self.chart.points(free)
        order = np.argsort((z.sum(axis=2) * np.exp(-1j)).real, axis=1)
        return np.take_along_axis(z, order[..., None], axis=1)

    def _shifted(self, z: Array, change: Array) -> Array:
        return self.chart.nearest(z + change[:, None] * self._wall.normal)

    def _images(self, z: Array) -> tuple[Array, Array]:
        """The levels (n, G) of the points' images, and how many solutions each image carries."""
        orbits = self.mirrors.orbits(z, self.chart.variety.index)
        return orbits.z @ self._wall.dual, self.mirrors.multipliers(orbits).any(axis=2).sum(axis=2)

    @cached_property
    def _centre(self) -> float:
        """The images lie symmetrically about this real part, which drift moves off zero."""
        return float(
            np.round(self._images(self._points(np.array([1.3j]))[0])[0][0].mean().real, 13)
        )

    def _misses(self, z: Array, skipped: Array | int = 0) -> Array:
        """The smallest singular value of the conditions at each point, after `skipped` others."""
        finite, misses = np.isfinite(z).all(axis=1), np.ones(len(z))
        if finite.any():
            orbits = self.mirrors.orbits(z[finite], self.chart.variety.index)
            values = self.mirrors.combinations(orbits)[0]
            places = np.minimum(np.broadcast_to(skipped, len(z))[finite], values.shape[1] - 1)
            misses[finite] = values[np.arange(len(values)), places]
        return misses

    def allows(self, levels: Array) -> Array:
        """Whether some solution with each of these levels meets both walls."""
        z = self._points(levels)
        misses = self._misses(z.reshape(-1, z.shape[2])).reshape(z.shape[:2])
        return np.asarray(misses.min(axis=1) < MEETS)

    def _polished(self, z: Array) -> Array:
        return polished(z, self._misses, self._shifted, self._wall.dual, self._spacing)

    def _levels_near(self, z: Array) -> Array:
        levels = self._polished(z) @ self._wall.dual
        return np.asarray(levels[np.isfinite(levels)])

    def followed(self, z: Array) -> Array:
        """The points z of other coefficients, continued to the levels of these; NaN where that
        fails. Newton's method starts from the best of the point itself, the point shifted by any
        change of the drift, and a point to either side."""
        dual, aside = self._wall.dual, np.full(len(z), 0.3j * self._spacing)
        drifts = self._images(np.nan_to_num(z))[0].mean(axis=1).real - (z @ dual).real
        starts = np.array([z, *(self._shifted(z, own) for own in (drifts, aside, -aside))])
        misses = self._misses(np.concatenate(starts)).reshape(starts.shape[:2])
        z = starts[misses.argmin(axis=0), np.arange(len(z))]
        found = self._polished(z)
        return np.where((np.abs((found - z) @ dual) < self._spacing)[:, None], found, np.nan)

    def continued(self, levels: Array) -> Array:
        """Some levels of other coefficients, continued to these."""
        z = self._points(levels)
        misses = self._misses(z.reshape(-1, z.shape[2])).reshape(z.shape[:2])
        return np.asarray(
            self.followed(z[np.arange(len(z)), misses.argmin(axis=1)]) @ self._wall.dual
        )

    def _tidied(self, levels: Array) -> Array:
        """Each level once, in rising order, without the real or imaginary part that is rounding."""
        levels, centre = np.append(levels, self._centre), self._centre
        for plain in (centre + 1j * levels.imag, levels.real + 0j, centre + 0 * levels):
            near = np.flatnonzero((plain != levels) & (np.abs(plain - levels) < 1e-5))
            near = near[self.allows(plain[near])] if len(near) else near
            levels[near] = plain[near]
        levels = levels[np.lexsort((levels.real, levels.imag))]
        return np.asarray(
            levels[~np.tril(np.abs(levels - levels[:, None]) < HALF_DIGITS, -1).any(axis=1)]
        )

    def _multiplicities(self, z: Array) -> Array:
        """How many independent functions meet both walls, at points (levels, branches, d)."""
        flat, (first, second) = np.nan_to_num(z).reshape(-1, z.shape[2]), self.mirrors.walls
        orbits = self.mirrors.orbits(flat, self.chart.variety.index)
        misses, multipliers = self.mirrors.combinations(orbits)
        across = (orbits.z @ first.dual)[..., None]
        places = np.append(0, np.sqrt(np.arange(2, 12)) % 1) * np.pi / self._spacing - second.offset
        exponents = across * np.append(places, first.offset)
        waves = np.exp(exponents - exponents.real.max(axis=2, keepdims=True))
        values = np.einsum("ngp,nguc,nc->npuc", waves, multipliers, misses < MEETS)
        sizes = np.linalg.svd(values.reshape(len(flat), -1, values.shape[-1]), compute_uv=False)
        counts = (sizes > _VANISHING).sum(axis=1).reshape(z.shape[:2])
        return np.asarray(counts * np.isfinite(z).all(axis=2))

    @cached_property
    def _is_free(self) -> bool:
        """Whether the variety allows every frequency across the walls. A frequency's only image is
        then its mirror image, and the eigenvalue is level²."""
        return is_free_across(self.chart, self._wall)

    def _eigenvalue(self, z: Array) -> Array:
        return np.asarray((z @ self._wall.dual) ** 2 if self._is_free else z[..., self._axis])

    @property
    def _axis(self) -> int:
        return self.chart.dependent[0]

    def _lowest_modes(self) -> tuple[Array, Array, float] | None:
        """The discretised eigenvalues, their residuals, and the scale of the lowest ones."""
        system, wall, unit = self.mirrors.system, self._wall, 3 * self._spacing
        start, other = self._points(self._centre + unit * np.array([0.23 + 0.77j, 1.7j]))[:, -1]
        shift = self._eigenvalue(start)
        scale = float(abs(self._eigenvalue(other) - shift))
        origin = wall.tangential(start) + self._centre * wall.normal
        along = 0 * origin if self._is_free else scale * np.eye(len(origin))[self._axis]

        def symbol(operator: PolynomialMatrix) -> Symbol:
            return lambda k, mu: operator(
                origin + unit * k[..., None] * wall.normal + mu[..., None] * along
            )

        def equations(k: Array, mu: Array) -> Array:
            rows = symbol(system.equations)(k, mu)
            if not self._is_free:
                return rows
            mirrored = ((unit * k) ** 2 - shift - scale * mu)[..., None, None]
            return np.concatenate([rows, mirrored * np.eye(system.unknowns)], axis=-2)

        operators = [system.equations, *(w.operator for w in self.mirrors.walls)]
        degree = max(2, *(int(operator.exponents.sum(axis=1).max()) for operator in operators))
        ends = [symbol(operator) for operator in operators[1:]]
        found = eigenvalues(equations, ends, degree, unit * np.pi / (2 * self._spacing))
        return None if found is None else (shift + scale * found[0], found[1], scale)

    def _points_of(self, values: Array) -> Array:
        """For each eigenvalue, the point of the chart that is most like a wave; NaN for one that
        belongs to a variety which is free across the walls."""
        wall, index = self._wall, self.chart.variety.index
        if self._is_free:
            return self._points(1j * np.sqrt(-values))[:, 0]
        z = np.tile(self._points(np.array([1.3j]))[0, 0], (len(values), 1))
        z[:, self._axis] = values
        orbits = self.mirrors.orbits(z, -1)
        levels = orbits.z @ wall.dual - self._centre
        likeness = np.where(orbits.variety == index, levels.imag + 1e-3 * levels.real, -np.inf)
        z = orbits.z[np.arange(len(z)), likeness.argmax(axis=1)]
        for chart in self.mirrors.system.charts:
            if is_free_across(chart, wall):
                z[chart.variety.misses(z) < _AGREES] = np.nan
        return np.asarray(z)

    def _weyl_counts(self, z: Array) -> Array:
        """About how many modes lie below each point: one for each half wave between the walls."""
        levels, counts = self._images(np.nan_to_num(z))
        waves = np.abs(levels.imag) * (np.abs(levels.real - self._centre) < np.abs(levels.imag) / 3)
        return np.asarray((waves * counts).sum(axis=1) / (2 * self._spacing))

    def _scanned(self, count: int) -> Array:
        """The levels near the local minima of a scan of `_misses` along the imaginary direction,
        and any others that lie close beside them."""
        top = self._points(np.array([self._centre + 1j * count * self._spacing]))[0]
        series = max(self._weyl_counts(top).max() / (count * self.chart.variety.count), 1)
        step = self._spacing / (_STEPS_PER_LEVEL * round(series))
        z = self._points(self._centre + 1j * step * np.arange(1, _STEPS_PER_LEVEL * count + 2))
        misses = self._misses(z.reshape(-1, z.shape[2])).reshape(z.shape[:2])
        is_valley = (misses[1:-1] <= misses[:-2]) & (misses[1:-1] < misses[2:])
        # Branches that miss alike, as conjugate ones do, lead to the same level.
        is_alike = np.isclose(
            misses[1:-1, :, None], misses[1:-1, None], rtol=NEGLIGIBLE, atol=MEETS
        )
        levels = self._levels_near(z[1:-1][is_valley & ~np.tril(is_alike, -1).any(axis=2)])
        if not len(levels) or self._weyl_counts(top).max() < 1.5 * count:
            return levels
        # Modes of two series can share a valley. The next singular value points to the other one.
        z = self._points(self._tidied(levels))
        known = self._multiplicities(z)
        z, known = z[known > 0], known[known > 0]

        def missing(near: Array) -> Array:
            return self._misses(near, np.resize(known, len(near)))

        steps = newton_step(z, missing(z), missing, self._shifted)
        close = np.abs(steps) < 3 * step
        return np.append(levels, self._levels_near(self._shifted(z[close], steps[close])))

    def _has_modes(self, z: Array, counts: Array, values: Array, scale: float) -> bool:
        """Whether each of the eigenvalues can be matched to a separate function: one at the points
        z, or a polynomial."""
        mirrors, found = self.mirrors, np.repeat(self._eigenvalue(z).ravel(), counts.ravel())
        if self.chart.dimension == 1:
            polynomials = polynomials_within(mirrors.system, mirrors.walls, (), 2)
            found = np.append(found, np.zeros(polynomials.size))
        apart = np.abs(values[:, None] - found) > _AGREES * (scale + np.abs(values[:, None]))
        return (
            len(found) >= len(values)
            and not apart[scipy.optimize.linear_sum_assignment(apart)].any()
        )

    def _complete_count(self, z: Array, counts: Array) -> int:
        """How many levels come before the first at which the count falls behind Weyl's law."""
        expected = self._weyl_counts(z.reshape(-1, z.shape[2])).reshape(counts.shape).sum(axis=1)
        deficits, recent = expected - np.cumsum(counts.sum(axis=1)) + counts.sum(axis=1), 12
        slack = 0.75 * counts.sum(axis=1).min()
        behind = (
            i
            for i in range(recent, len(z))
            if deficits[i] > deficits[:i].max() + slack + 0.25 * np.ptp(deficits[i - recent : i])
        )
        return next(behind, len(z))

    def slab(self, count: int = 0) -> Slab | None:
        """The levels, or about `count` of them; None unless they are complete, and the same all
        along the walls."""
        count = count or level_count(self.chart.dimension)
        lowest = self._lowest_modes() if self._is_free or len(self.chart.dependent) == 1 else None
        if lowest is None or not (lowest[1] < RESOLVED).any():
            return None
        values, residuals = (array[lowest[1] < SUGGESTED] for array in lowest[:2])
        seeds = self._points_of(values)
        levels = self._tidied(np.append(self._levels_near(seeds), self._scanned(count)))
        z = self._points(levels)
        counts = self._multiplicities(z)
        kept = counts.any(axis=1) & Gap(self.mirrors, self.chart, 1).allows(levels)
        levels, z, counts = levels[kept], z[kept], counts[kept]
        # A steady field for every frequency along the walls, such as a static B through
        # conductors, is no mode of the slab: its level changes with that frequency.
        steady = (np.abs(values) < _AGREES * lowest[2]) & (self.chart.dimension > 1)
        required = values[(residuals < RESOLVED) & np.isfinite(seeds).all(axis=1) & ~steady]
        if not len(levels) or not self._has_modes(z, counts, required, lowest[2]):
            return None
        # The rest are conjugates, and give the same real functions.
        levels, z, counts = (array[levels.imag >= 0] for array in (levels, z, counts))
        if len(levels := levels[: self._complete_count(z, counts)]) < count // 2:
            return None
        return Slab(self._wall.normal, self._wall.dual, levels, self._spacing)


def not_built_in(values: Array) -> EquationError:
    return EquationError(
        f"The walls cannot be built in at the coefficients {values}. "
        "Give the coefficients `bounds` that keep clear of these values."
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class MovedSlab(Slab):
    """The slab of a `gap`, whose levels are `known` only at other coefficients. A model needs only
    its own levels continued, so the full set is found lazily."""

    gap: Gap

    def _sought(self, count: int = 0) -> Slab:
        if (slab := self.gap.slab(count)) is None:
            raise not_built_in(self.gap.mirrors.system.values)
        return slab

    @cached_property
    def levels(self) -> Array:
        return self._sought().levels

    def closest(self, across: Array) -> Array:
        distinct, places = np.unique(across, return_inverse=True)
        found = self.gap.continued(distinct)
        if (is_lost := np.isnan(found)).any():
            lost = distinct[is_lost]
            found[is_lost] = self._sought(int(np.abs(lost).max() / self.spacing) + 4).closest(lost)
        return np.asarray(found[places])
