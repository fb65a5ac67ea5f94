"""The result of a fit."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
import pandas as pd

from epgp.api.data import numbers, positions
from epgp.api.process import Process, Quantities, named_operator, whole_number
from epgp.api.reports import Checks, spectrum_table
from epgp.api.summary import summarise
from epgp.arrays import Array
from epgp.compute.blas import one_thread_pool
from epgp.compute.features import Probe, superpose, total
from epgp.errors import DataError
from epgp.inference.coefficients.estimates import Estimate
from epgp.inference.fitted import Fitted
from epgp.inference.sensors import best_sensors
from epgp.pde import PDE

if TYPE_CHECKING:
    import xarray

Table = TypeVar("Table")


class Prediction(Generic[Table]):
    """The posterior mean of some quantities, and their standard deviation.

    `std` is the uncertainty of the field itself, without sensor noise. It costs more than the
    mean, and is computed when first read. For a complex field it is √E|f − mean|².
    """

    def __init__(self, mean: Table, deviation: Callable[[], Table]) -> None:
        self.mean = mean
        self._deviation = deviation

    @cached_property
    def std(self) -> Table:
        return self._deviation()

    def __repr__(self) -> str:
        return f"Prediction with .mean and .std; the mean is\n{self.mean!r}"


class Posterior:
    """A Gaussian process whose mean and samples solve the equations, given the data.

    It comes from `epgp.fit` or `Prior.condition`. A quantity is an unknown or any linear
    expression in the unknowns, such as `"u_t"` or `"v_x - u_y"`.
    """

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted
        self._process = Process(fitted.system, fitted.field, fitted.offset)
        self._checks = Checks(fitted)

    @property
    def pde(self) -> PDE:
        return self._fitted.system.pde

    @property
    def domain(self) -> dict[str, tuple[float, float]]:
        """The box that the fit was made for."""
        frame = self._fitted.system.frame
        return {
            name: (float(centre - scale), float(centre + scale))
            for name, centre, scale in zip(
                self.pde.variables, frame.centre, frame.scale, strict=True
            )
        }

    @property
    def log_evidence(self) -> float:
        """The log-density of the data under the fitted prior, in the data's own units."""
        return self._fitted.log_evidence

    @property
    def noise(self) -> dict[str, float]:
        """Each column's standard deviation; the root mean square where it was given by row."""
        given: dict[str, list[Array]] = {}
        for block in self._fitted.readings:
            deviations = np.broadcast_to(block.deviations, block.values.shape)
            for name, row in zip(block.names, deviations, strict=True):
                if block.table >= 0:
                    given.setdefault(name, []).append(row)
        learned = self._fitted.deviations("learned")
        return {
            name: learned.get(name, _typical(np.concatenate(rows))) for name, rows in given.items()
        }

    @property
    def parameters(self) -> dict[str, Estimate]:
        """Each named coefficient's `.value` and `.std`.

        `.std` is 0 for one that was given, and infinite for one that the data cannot fix.
        """
        return self._fitted.estimates

    @property
    def parameter_covariance(self) -> pd.DataFrame:
        """The covariance of the learned coefficients."""
        found, names = self._fitted.coefficients, list(self.pde.learned)
        return pd.DataFrame(None if found is None else found.covariance.copy(), names, names)

    def _coefficient_variance(self, probe: Probe, names: list[str]) -> Array | float:
        """How far the mean moves as the coefficients move by their own deviations."""
        found, variance = self._fitted.coefficients, np.zeros(probe.size)
        for pair in found.alternatives if found else ():
            ahead, behind = (
                superpose(
                    other.basis,
                    other.weights[:, None],
                    Probe(probe.points, named_operator(other.system, names)),
                )[:, 0]
                for other in pair
            )
            variance += ((ahead - behind) / 2) ** 2
        return variance

    def _read(
        self, where: Array, names: list[str], wrap: Callable[[Array], Table]
    ) -> Prediction[Table]:
        process = self._process
        probe = process.probe(where, names)

        def deviation() -> Table:
            with one_thread_pool():
                variance = process.field.variance(probe) + self._coefficient_variance(probe, names)
            return wrap(
                np.sqrt(variance.reshape(process.system.copies, len(names), len(where)).sum(axis=0))
            )

        with one_thread_pool():
            mean = process.joined(
                process.field.mean(probe) + total(process.offset, probe), len(names)
            )
        return Prediction(wrap(mean), deviation)

    def predict(self, points: Any, quantities: Quantities = None) -> Prediction[pd.DataFrame]:
        """Mean and deviation at the rows of a table, with a column for each quantity."""
        names, table = self._process.names(quantities), self._process.table(points)
        return self._read(
            positions(table, self.pde.variables),
            names,
            lambda values: pd.DataFrame(values.T, table.index, names),
        )

    def predict_grid(
        self, quantities: Quantities = None, **axes: Any
    ) -> Prediction[xarray.Dataset]:
        """Mean and deviation on a grid. Each variable takes an array, or one number."""
        import xarray

        names, variables = self._process.names(quantities), self.pde.variables
        if set(axes) != set(variables):
            raise DataError(
                f"The grid needs exactly the axes {', '.join(variables)}, each an array or one "
                f"number, but it has {', '.join(axes) or 'none'}."
            )
        lines = [_axis(name, axes[name]) for name in variables]
        where = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, len(lines))
        dimensions = [name for name in variables if np.ndim(axes[name])]
        shape = [len(axes[name]) for name in dimensions]
        coordinates = {name: np.asarray(axes[name]) for name in variables}

        def wrap(values: Array) -> xarray.Dataset:
            fields = zip(names, values, strict=True)
            return xarray.Dataset(
                {n: (dimensions, v.reshape(shape)) for n, v in fields}, coordinates
            )

        return self._read(where, names, wrap)

    def sample(
        self, points: Any, n: int = 1, seed: int = 0, quantities: Quantities = None
    ) -> xarray.Dataset:
        """`n` exact solutions at the points, with dimensions (sample, point).

        One seed is one set of functions, wherever they are evaluated.
        """
        return self._process.sample(points, n, seed, quantities)

    def spectrum(self) -> pd.DataFrame:
        """The terms of the mean, strongest first: lines, modes and trends, then the background.

        A term goes like exp(−damping·x)·cos(frequency·x + phase), with a `frequency_` (radians
        per unit) and a `damping_` column for each variable. `amplitude` is its peak size in the
        domain, and `component` its variety's place in `pde.components`. Background terms only
        mean something together.
        """
        return spectrum_table(self._fitted)

    def leave_one_out(self) -> pd.DataFrame:
        """Each reading's `residual` when it is predicted from all the others.

        `table` and `row` count from 0. `std` is the size expected of the residual, noise
        included, `z` is their ratio, and `outlier` marks the wild values.
        """
        return self._checks.residuals.copy()

    def suggest(self, candidates: Any, n: int = 1, quantities: Quantities = None) -> pd.DataFrame:
        """The `n` rows of `candidates` where sensors would most reduce the doubt in the domain.

        A sensor reads `quantities`, by default the observed columns, with their present noise.
        The rows come in the order in which to add them.
        """
        process, noise = self._process, self.noise
        names = process.names(list(noise) or None if quantities is None else quantities)
        table = process.table(candidates)
        if whole_number("n", n, 1) > len(table):
            raise DataError(f"There are only {len(table)} candidates for {n} sensors. Give more.")
        system = self._fitted.system
        deviations = np.tile([max(noise.get(name, 0.0), 1e-150) for name in names], system.copies)
        targets = Probe(
            self._fitted.inside[:: system.unknowns], process.operator(self.pde.unknowns)
        )
        weights = np.tile(1 / system.frame.balance, system.copies)
        with one_thread_pool():
            sensors = process.probe_at(table, names)
            return table.iloc[best_sensors(process.field, sensors, deviations, targets, weights, n)]

    def summary(self) -> str:
        """What was fitted, how, and how far to trust it."""
        return summarise(self._checks, self.noise)

    def __repr__(self) -> str:
        return f"<Posterior of {'; '.join(self.pde.equations)} from {self._fitted.count} readings>"


def _typical(deviations: Array) -> float:
    return float(deviations[0] if np.ptp(deviations) == 0 else np.sqrt(np.mean(deviations**2)))


def _axis(name: str, values: Any) -> Array:
    if np.ndim(values) > 1:
        raise DataError(f"The axis {name} has {np.ndim(values)} dimensions. Give a flat array.")
    line = numbers(pd.DataFrame({name: values if np.ndim(values) else [values]}), name)
    if not np.isfinite(line).all() or np.iscomplexobj(line):
        raise DataError(f"The axis {name} must hold finite real numbers.")
    return line
