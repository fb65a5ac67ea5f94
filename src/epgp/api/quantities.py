"""Predictions of any quantities. Nonlinear ones come from draws of their linear parts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import sympy
from scipy.special import ndtri

from epgp.api.functionals import at_points
from epgp.api.predicting import Places, Predictor, count_of, points_of
from epgp.api.process import known_values
from epgp.arrays import Array, from_parts
from epgp.basis.system import numeric
from epgp.compute.blas import one_thread_pool
from epgp.compute.devices import Device
from epgp.compute.features import tiles
from epgp.equations.quantities import Quantity
from epgp.errors import DataError
from epgp.inference.fitted import Fitted
from epgp.precision import HALF_DIGITS, TINY
from epgp.settings import TILE_ENTRIES

Table = TypeVar("Table")

# Quasi-random draws, in opposite pairs, for the moments of a nonlinear quantity.
_DRAWS = 256


class Reads(Protocol):
    """Gives some quantities as arrays (quantities, points)."""

    @property
    def are_complex(self) -> list[bool]: ...

    def mean(self, places: Places, /) -> Array: ...

    def deviation(self, places: Places, /) -> Array: ...

    def reading_deviation(self, places: Places, /) -> Array: ...


class Prediction(Generic[Table]):
    """The posterior mean of some quantities, and their standard deviation.

    `std` is the uncertainty of the true field, with any misfit of the law. It costs more than the
    mean, and is computed when first read. `reading_std` adds the noise and the other errors
    of a new sensor: compare held-out readings with that. For a complex field each is √E|error|².
    """

    def __init__(
        self,
        reader: Reads,
        names: Sequence[str],
        run: Callable[[Callable[[Places], Array], type], Array],
        table_of: Callable[[Mapping[str, Array]], Table],
    ) -> None:
        """`run(read, dtype)` evaluates a method of the reader at the places that were asked for."""
        self._reader, self._names, self._run, self._table_of = reader, names, run, table_of
        kinds = reader.are_complex
        means = zip(names, run(reader.mean, complex if any(kinds) else float), kinds, strict=True)
        self.mean = table_of({name: own if kind else own.real for name, own, kind in means})

    def _deviations(self, read: Callable[[Places], Array]) -> Table:
        return self._table_of(dict(zip(self._names, self._run(read, float), strict=True)))

    @cached_property
    def std(self) -> Table:
        return self._deviations(self._reader.deviation)

    @cached_property
    def reading_std(self) -> Table:
        return self._deviations(self._reader.reading_deviation)

    def __repr__(self) -> str:
        return f"Prediction with .mean and .std; the mean is\n{self.mean!r}"


@cache
def _normal_draws(size: int) -> Array:
    """(size, 1 + draws): zero, and then antithetic Sobol draws of a standard normal, whitened so
    that their covariance is exactly the identity."""
    from scipy.stats import qmc  # Slow to load, and seldom needed.

    half = ndtri(qmc.Sobol(size, rng=0).random(_DRAWS // 2)).T
    half = np.linalg.solve(np.linalg.cholesky(half @ half.T / half.shape[1]), half)
    return np.hstack([np.zeros((size, 1)), half, -half])


@dataclass(frozen=True, eq=False)
class Reader:
    """Some quantities of a fit, as arrays (quantities, points).

    `errors` has the deviation of a new sensor's reading of each observed row, in each real part;
    and that of each combination, by name. `columns` are what combinations take from the points.
    """

    fitted: Fitted
    quantities: Sequence[Quantity]
    errors: Mapping[sympy.ImmutableMatrix | str, float]
    device: Device | None
    columns: Mapping[str, Array] = field(default_factory=dict)
    gains: Sequence[float] = ()  # for each quantity, the deviation of a new sensor's gain
    predictor: Callable[[Fitted, sympy.ImmutableMatrix, Device | None], Predictor] = Predictor

    def _known(self, points: Array, tile: slice) -> dict[str, Any]:
        """The variables, coefficients and columns for one tile of the points. A column with one
        entry holds for every point."""
        columns = {
            n: own[..., tile] if own.shape[-1] > 1 else own for n, own in self.columns.items()
        }
        system = self.fitted.system
        return known_values(system, points[:, : system.dimension]) | {
            n: own[..., None] for n, own in columns.items()
        }

    @cached_property
    def _linear(self) -> list[int]:
        return [place for place, quantity in enumerate(self.quantities) if quantity.is_linear]

    @cached_property
    def _predictor(self) -> Predictor:
        rows = (self.quantities[place].operator for place in self._linear)
        return self.predictor(self.fitted, sympy.ImmutableMatrix.vstack(*rows), self.device)

    @property
    def are_complex(self) -> list[bool]:
        value = 1j if self.fitted.system.copies == 2 else 1.0
        known = {name: np.ones(1) for quantity in self.quantities for name in quantity.columns}
        known |= self._known(np.zeros((1, self.fitted.system.dimension)), slice(1))
        return [
            np.iscomplexobj(value if q.has_jump else q(np.full((len(q.rows), 1, 1), value), known))
            for q in self.quantities
        ]

    def _error(self, row: sympy.ImmutableMatrix) -> float:
        """The deviation of a new reading of a row, which is 0 unless observed rows add up to it.

        For Σ c·(observed rows) with the least c, the variance is Σ |c|²σ²/h. The leverages h are 1
        for independent rows. Dividing by them keeps redundant rows from averaging their errors.
        """
        errors = {key: own for key, own in self.errors.items() if not isinstance(key, str)}
        if row in errors or not errors:
            return errors.get(row, 0.0)
        system, rows = self.fitted.system, sympy.ImmutableMatrix.vstack(row, *errors)
        terms = system.frame.operator(numeric(system.pde, rows, system.values)).coefficients
        vectors = terms.swapaxes(1, 2).reshape(-1, rows.rows)
        sizes = np.linalg.norm(vectors, axis=0)
        wanted, observed = np.split(vectors / np.where(sizes > 0, sizes, 1), [1], axis=1)
        inverse = np.linalg.pinv(observed)
        if np.linalg.norm(observed @ (factors := inverse @ wanted) - wanted) > HALF_DIGITS:
            return 0.0
        variances = np.abs(factors[:, 0] * list(errors.values())) ** 2
        shares = np.abs(np.diagonal(inverse @ observed)) * sizes[1:] ** 2
        return float(sizes[0] * np.sqrt(np.sum(variances[shares > 0] / shares[shares > 0])))

    def _joint_covariance(self, predictor: Predictor, points: Array, errors: Array) -> Array:
        """At each point, the covariance of the parts, read with some `errors`, and of the learned
        coefficients in units of their deviations."""
        deviations = np.sqrt(np.diagonal(self.fitted.covariance)) + TINY
        with np.errstate(invalid="ignore"):  # One that is not determined has no correlations.
            correlations = np.nan_to_num(self.fitted.covariance / deviations / deviations[:, None])
        np.fill_diagonal(correlations, 1)
        own = predictor.covariance(points) + np.diag(errors**2)
        cross = predictor.cross_covariance(points) / deviations
        correlations = np.broadcast_to(correlations, (len(points), *correlations.shape))
        return np.block([[own, cross], [cross.swapaxes(1, 2), correlations]])

    def _moment(
        self,
        quantity: Quantity,
        points: Array,
        known: dict[str, Any],
        moment: int,
        has_errors: bool,
    ) -> Array:
        """The mean (`moment` 0) or the deviation (1) of a quantity that is no plain linear row, by
        quasi-Monte Carlo draws of its linear parts. With `has_errors` they are new readings."""
        system, size = self.fitted.system, len(quantity.rows)
        if quantity.has_jump:
            if points.shape[1] > system.dimension:
                raise DataError("A `jump` is that of one run. Take it with `run`.")
            sums = at_points(self.fitted, quantity.root.span.source, points)
            return sums.deviations(self.fitted) if moment else sums.terms(self.fitted)[:, 0]
        predictor = self.predictor(self.fitted, quantity.operator, self.device)
        if quantity.is_combination and not moment:
            return quantity(predictor.mean(points)[..., None], known)[:, 0]
        # The rows of combinations come first. Their sums are read with one error each.
        mixed = sum(own.operator.rows for own, _ in quantity.combined.values())
        errors = np.array([self._error(row) * has_errors for row in quantity.rows])
        errors = np.tile(errors * (np.arange(size) >= mixed), system.copies)
        covariance = self._joint_covariance(predictor, points, errors)
        sizes = np.sqrt(np.einsum("nii->ni", covariance))[..., None] + TINY
        values, axes = np.linalg.eigh(covariance / sizes / sizes.swapaxes(1, 2))
        roots = sizes * (axes * np.sqrt(np.maximum(values, 0))[:, None]) @ axes.swapaxes(1, 2)
        joint = covariance.shape[1]
        normal, of_sums = np.split(
            _normal_draws(joint + system.copies * len(quantity.combined)), [joint]
        )
        of_parts, of_values = np.split((roots @ normal).swapaxes(0, 1), [len(errors)])
        parts = predictor.parts(points)[..., None] + of_parts
        for name, own in zip(system.pde.learned, of_values, strict=True):
            known[name] = known[name] + self.fitted.estimates[name].std * own
        of_sums = from_parts(of_sums.reshape(system.copies, -1, normal.shape[1])) * has_errors
        misread = {
            n: self.errors.get(n, 0) * own
            for n, own in zip(quantity.combined, of_sums, strict=True)
        }
        rows = from_parts(parts.reshape(system.copies, size, *parts.shape[1:]))
        draws = quantity(rows, known, misread)
        # A root or a logarithm is taken where it exists, if that is so at the mean.
        valid = np.ma.masked_array(
            draws[:, 1:], ~np.isfinite(draws[:, 1:]) | np.isnan(draws[:, :1])
        )
        return np.asarray(np.ma.filled(valid.std(axis=1) if moment else valid.mean(axis=1), np.nan))

    def _read(
        self, linear: Callable[[Places], Array], places: Places, moment: int, has_errors: bool
    ) -> Array:
        with one_thread_pool():
            if len(self._linear) == len(self.quantities):
                return linear(places)
            found = dict(zip(self._linear, linear(places) if self._linear else (), strict=True))
            for place, quantity in enumerate(self.quantities):
                if place not in found:
                    parts = [np.zeros(0)]
                    for tile in tiles(count_of(places), _DRAWS * len(quantity.rows), TILE_ENTRIES):
                        known = self._known(points := points_of(places, tile), tile)
                        parts.append(self._moment(quantity, points, known, moment, has_errors))
                    found[place] = np.concatenate(parts)
        return np.array([found[place] for place in range(len(found))])

    def mean(self, places: Places) -> Array:
        return self._read(lambda where: self._predictor.mean(where), places, 0, False)

    def deviation(self, places: Places) -> Array:
        return self._read(lambda where: self._predictor.deviation(where), places, 1, False)

    def reading_deviation(self, places: Places) -> Array:
        def linear(where: Places) -> Array:
            errors = [[self._error(self.quantities[place].operator)] for place in self._linear]
            total = np.sqrt(self.fitted.system.copies) * np.array(errors)
            return np.asarray(np.hypot(self._predictor.deviation(where), total))

        found = self._read(linear, places, 1, True)
        return np.hypot(found, np.abs(self.mean(places).T * self.gains).T) if self.gains else found
