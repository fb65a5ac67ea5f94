"""Linear functionals of a posterior, such as integrals and jumps, with their variances."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import sympy

from epgp.api.predicting import Predictor
from epgp.api.process import known_values
from epgp.arrays import Array
from epgp.basis.system import System
from epgp.compute.evaluation import evaluate
from epgp.compute.features import Probe, features, tiles
from epgp.equations.integrands import Integrand
from epgp.inference.fitted import Fitted
from epgp.problem.estimates import Alternative
from epgp.region import Region
from epgp.region.surfaces import NUDGE, grain, inside_all
from epgp.settings import BLOCK_ENTRIES, MOST_POINTS
from epgp.solvers.fields import FeatureField, Field

# The points whose covariance is formed at a time.
_COVARIANCE_POINTS = MOST_POINTS


def two_sided_normals(region: Region, positions: Array) -> Array:
    """At positions on a slit or an interface, its normal towards the larger values of the last
    variable that it has; zero elsewhere."""
    normals, units = np.zeros(positions.shape), NUDGE * grain(region.box)
    for own in (b for b in region.boundaries if b.is_face or b in region.interfaces):
        is_on = np.abs(own.shape.distance(positions, units)) <= 1
        is_on &= inside_all(own.where, positions, units, 1.0)
        if is_on.any():
            sign = np.sign(own.plane[0][own.shape.axes[-1]]) if own.plane else 1
            normals[is_on] = sign * own.normals(positions[is_on])
    return normals


def _variance_of_sum(field: Field, parts: list[Probe]) -> float:
    """The variance of the sum of all readings. A field's covariance may lack some of its variance,
    as a record's does in a gap, and that part counts as fully correlated."""
    total = lacking = 0.0
    for first, second in product(parts, parts):
        total += (covariance := field.covariance(first, second)).sum()
        if first is second:
            lacking += np.sqrt(np.maximum(field.variance(first) - covariance.diagonal(), 0)).sum()
    return max(total, 0.0) + lacking**2


@dataclass(frozen=True, eq=False)
class WeightedSums:
    """A batch of functionals Σ weights·integrand, each over its own `positions` (sums, terms, d).

    A jump is taken in the direction of the `normals` there.
    """

    integrand: Integrand
    positions: Array
    weights: Array  # (sums, terms)
    normals: Array
    gap: float  # how far the two sides of a jump are read from its place

    @property
    def _rows(self) -> sympy.ImmutableMatrix:
        own = self.integrand
        return own.means.col_join(own.jumps) if own.has_jump else own.means

    def _readings(self, system: System) -> tuple[Array, Array, Array]:
        """The scaled points (sums, k, d), the factors on the operator's rows there, and each term's
        constant.

        The factors on real parts come before any on imaginary parts. With a jump, each position is
        read three times: on the surface, and a `gap` to either side.
        """
        points, (count, terms, size) = system.frame.normalised(self.positions), self.positions.shape
        known = known_values(system, points.reshape(-1, size))
        factors = self.integrand.at(known, self.normals.reshape(-1, size)).reshape(count, terms, -1)
        factors, constants = (own * self.weights[..., None] for own in np.split(factors, [-1], 2))
        if self.integrand.has_jump:
            sides = (self.positions + own * self.gap * self.normals for own in (0, 1, -1))
            points, zeros = system.frame.normalised(np.hstack(list(sides))), 0 * factors
            factors = np.block([[factors, zeros], [zeros, factors], [zeros, -factors]])
        return (
            points,
            np.concatenate([factors, 1j * factors][: system.copies], 2),
            constants[..., 0],
        )

    def _folded(self, readings: Array, factors: Array) -> Array:
        """The terms (sums, terms): the readings of the rows times their factors, added up."""
        each = (
            readings.reshape(factors.shape[2], *factors.shape[:2]).transpose(1, 2, 0) * factors
        ).sum(2)
        return np.asarray(each.reshape(len(each), -1, self.weights.shape[1]).sum(axis=1))

    def terms(self, fitted: Fitted) -> Array:
        """(sums, terms): the posterior mean of each term."""
        points, factors, constants = self._readings(fitted.system)
        parts = Predictor(fitted, self._rows, None).parts(points.reshape(-1, points.shape[2]))
        return np.asarray(self._folded(parts, factors) + constants)

    def _sums_of(self, mean: Alternative) -> Array:
        points, factors, constants = self._readings(mean.system)
        probe = Probe(points.reshape(-1, points.shape[2]), mean.system.scaled(self._rows))
        readings = evaluate(mean.basis, mean.weights, probe)
        return np.asarray((self._folded(readings, factors) + constants).sum(1))

    def _variances(self, field: Field, system: System) -> Iterator[Array]:
        """The variances of the real parts, and of any imaginary ones."""
        (points, factors, _), operator = self._readings(system), system.scaled(self._rows)
        count, each, size = points.shape
        for mixing in (factors.real, factors.imag)[: 1 + np.iscomplexobj(factors)]:
            whole = Probe(points.reshape(-1, size), operator, mixing.reshape(-1, operator.rows))
            if isinstance(field, FeatureField):
                sums, owners = np.zeros((count, field.width)), np.arange(count * each) // each
                for tile in tiles(count * each, operator.rows * field.width, BLOCK_ENTRIES):
                    own, firsts = np.unique(owners[tile], return_index=True)
                    sums[own] += np.add.reduceat(features(field.basis, [whole.take(tile)]), firsts)
                yield field.root.squares(field.standardised(sums).T)
                continue
            found = np.zeros(count)
            for place in range(count):
                every = whole.take(slice(place * each, (place + 1) * each))
                parts = [every.take(tile) for tile in tiles(each, 1, _COVARIANCE_POINTS)]
                found[place] = _variance_of_sum(field, parts)
            yield found

    def missed(self, fitted: Fitted) -> Array:
        """The error from missed conditions and unresolved detail: Σ |factor|·deviation, as if all
        points were fully correlated."""
        points, factors, _ = self._readings(fitted.system)
        predictor = Predictor(fitted.fullest, self._rows, None)
        extra = predictor.extra_variances(points.reshape(-1, points.shape[2]))
        extra *= np.reshape(fitted.system.scaled(self._rows).coefficients.any(axis=(0, 2)), (-1, 1))
        return np.asarray(self._folded(np.sqrt(extra), np.abs(factors)).sum(1))

    def spread(
        self, fitted: Fitted, moved: Callable[[System], WeightedSums] | None = None
    ) -> Array:
        """Each sum's posterior deviation, with that from learned coefficients but without `missed`.

        `moved` gives the sums at other values of the coefficients, if their positions depend on
        those.
        """
        if fitted.relaxed:
            apart = (self.terms(fitted.relaxed) - self.terms(fitted)).sum(axis=1)
            return np.asarray(np.hypot(self.spread(fitted.relaxed, moved), np.abs(apart)))
        squares = sum(self._variances(fitted.spread, fitted.system))
        for pair in fitted.coefficients.alternatives if fitted.coefficients else ():
            ahead, behind = ((moved(own.system) if moved else self)._sums_of(own) for own in pair)
            squares += np.abs(ahead - behind) ** 2 / 4
        return np.asarray(np.sqrt(squares))

    def deviations(self, fitted: Fitted) -> Array:
        return np.asarray(np.hypot(self.spread(fitted), self.missed(fitted)))


def at_points(fitted: Fitted, text: str, points: Array) -> WeightedSums:
    """A quantity with a jump, at some scaled points."""
    positions = fitted.system.frame.positions(points)
    normals = two_sided_normals(fitted.region, positions)
    given = positions[:, None], np.ones((len(points), 1)), normals[:, None]
    return WeightedSums(fitted.system.pde.integrand(text), *given, fitted.region.face_gap)
