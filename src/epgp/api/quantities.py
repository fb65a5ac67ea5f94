"""Predictions of any quantities. Nonlinear ones come from draws of their linear parts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Generic, TypeVar

import numpy as np
import sympy
from scipy.special import ndtri

from epgp.api.predicting import Places, Predictor, count_of, points_of
from epgp.api.process import known_values
from epgp.arrays import Array, from_parts
from epgp.basis.system import numeric
from epgp.compute.blas import one_thread_pool
from epgp.compute.devices import Device
from epgp.compute.features import tiles
from epgp.equations.quantities import Quantity
from epgp.inference.fitted import Fitted

Table = TypeVar("Table")

_DRAWS, _ENTRIES = 256, 1 << 21
_OUTSIDE_SPAN = 1e-8


class Prediction(Generic[Table]):
    """The posterior mean of some quantities, and their standard deviation.

    `std` is the doubt about the true field, with any misfit of the law. It costs more than the
    mean, and is computed when first read. `reading_std` adds the noise, the offset and the drift
    of a new sensor: compare held-out readings with that. For a complex field each is √E|error|².
    """

    def __init__(
        self,
        reader: Reader,
        names: Sequence[str],
        run: Callable[[Callable[[Places], Array], type], Array],
        table_of: Callable[[Mapping[str, Array]], Table],
    ) -> None:
        """`run` takes a method of the reader, and the type of its numbers, to the places."""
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
    """(size, draws): zero, and then opposite pairs whose covariance is exactly the identity."""
    from scipy.stats import qmc  # Slow to load, and seldom needed.

    half = ndtri(qmc.Sobol(size, rng=0).random(_DRAWS // 2)).T
    half = np.linalg.solve(np.linalg.cholesky(half @ half.T / half.shape[1]), half)
    return np.hstack([np.zeros((size, 1)), half, -half])


@dataclass(frozen=True, eq=False)
class Reader:
    """Some quantities of a fit, as arrays (quantities, points).

    `errors` has the deviation of a new sensor's reading of each observed row, in each real part.
    """

    fitted: Fitted
    quantities: Sequence[Quantity]
    errors: Mapping[sympy.ImmutableMatrix, float]
    device: Device | None

    @cached_property
    def _linear(self) -> list[int]:
        return [place for place, quantity in enumerate(self.quantities) if quantity.is_linear]

    @cached_property
    def _predictor(self) -> Predictor:
        rows = (self.quantities[place].operator for place in self._linear)
        return Predictor(self.fitted, sympy.ImmutableMatrix.vstack(*rows), self.device)

    @property
    def are_complex(self) -> list[bool]:
        value = 1j if self.fitted.system.copies == 2 else 1.0
        known = known_values(self.fitted.system, np.zeros((1, self.fitted.system.dimension)))
        return [
            np.iscomplexobj(q(np.full((len(q.rows), 1, 1), value), known)) for q in self.quantities
        ]

    def _error(self, row: sympy.ImmutableMatrix) -> float:
        """The deviation of a new reading of a row, which is 0 unless observed rows add up to it.

        For Σ c·(observed rows) with the least c, the variance is Σ |c|²σ²/h. The leverages h are 1
        for independent rows. Dividing by them keeps redundant rows from averaging their errors.
        """
        if row in self.errors or not self.errors:
            return self.errors.get(row, 0.0)
        system, rows = self.fitted.system, sympy.ImmutableMatrix.vstack(row, *self.errors)
        terms = system.frame.operator(numeric(system.pde, rows, system.values)).coefficients
        vectors = terms.swapaxes(1, 2).reshape(-1, rows.rows)
        sizes = np.linalg.norm(vectors, axis=0)
        wanted, observed = np.split(vectors / np.where(sizes > 0, sizes, 1), [1], axis=1)
        inverse = np.linalg.pinv(observed)
        if np.linalg.norm(observed @ (factors := inverse @ wanted) - wanted) > _OUTSIDE_SPAN:
            return 0.0
        variances = np.abs(factors[:, 0] * list(self.errors.values())) ** 2
        shares = np.abs(np.diagonal(inverse @ observed)) * sizes[1:] ** 2
        return float(sizes[0] * np.sqrt(np.sum(variances[shares > 0] / shares[shares > 0])))

    def _moments(self, quantity: Quantity, points: Array, has_errors: bool) -> tuple[Array, Array]:
        system, size = self.fitted.system, len(quantity.rows)
        predictor = Predictor(self.fitted, quantity.operator, self.device)
        errors = np.tile([self._error(row) * has_errors for row in quantity.rows], system.copies)
        covariance = predictor.covariance(points) + np.diag(errors**2)
        sizes = np.sqrt(np.einsum("nii->ni", covariance))[..., None] + 1e-300
        values, turn = np.linalg.eigh(covariance / sizes / sizes.swapaxes(1, 2))
        roots = sizes * (turn * np.sqrt(np.maximum(values, 0))[:, None]) @ turn.swapaxes(1, 2)
        normal = _normal_draws(len(errors) + len(system.values))
        parts = predictor.parts(points)[..., None] + (roots @ normal[: len(errors)]).swapaxes(0, 1)
        known = known_values(system, points)
        for name, own in zip(system.pde.learned, normal[len(errors) :], strict=True):
            known[name] = known[name] + self.fitted.estimates[name].std * own
        draws = quantity(from_parts(parts.reshape(system.copies, size, *parts.shape[1:])), known)
        # A root or a logarithm is taken where it exists, if that is so at the mean.
        valid = np.ma.masked_array(
            draws[:, 1:], ~np.isfinite(draws[:, 1:]) | np.isnan(draws[:, :1])
        )
        return np.ma.filled(valid.mean(axis=1), np.nan), np.ma.filled(valid.std(axis=1), np.nan)

    def _read(
        self, linear: Callable[[Places], Array], places: Places, moment: int, has_errors: bool
    ) -> Array:
        with one_thread_pool():
            if len(self._linear) == len(self.quantities):
                return linear(places)
            found = dict(zip(self._linear, linear(places) if self._linear else (), strict=True))
            for place, quantity in enumerate(self.quantities):
                if place not in found:
                    chunks = tiles(count_of(places), _DRAWS * len(quantity.rows), _ENTRIES)
                    parts = (
                        self._moments(quantity, points_of(places, tile), has_errors)
                        for tile in chunks
                    )
                    found[place] = np.concatenate([np.zeros(0), *(part[moment] for part in parts)])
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

        return self._read(linear, places, 1, True)
