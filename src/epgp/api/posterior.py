"""The result of a fit."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
import pandas as pd

from epgp.api.data import numbers, positions
from epgp.api.process import Process, Quantities
from epgp.api.summary import summarise
from epgp.arrays import Array
from epgp.compute.blas import one_thread_pool
from epgp.errors import DataError
from epgp.inference.fitted import Fitted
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
        self._process = Process(fitted.system, fitted.field)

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

    def _read(
        self, where: Array, names: list[str], wrap: Callable[[Array], Table]
    ) -> Prediction[Table]:
        process = self._process
        probe = process.probe(where, names)

        def deviation() -> Table:
            with one_thread_pool():
                variance = process.field.variance(probe)
            return wrap(
                np.sqrt(variance.reshape(process.system.copies, len(names), len(where)).sum(axis=0))
            )

        with one_thread_pool():
            mean = process.joined(process.field.mean(probe), len(names))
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

    def summary(self) -> str:
        """What was fitted, how, and how far to trust it."""
        return summarise(self._fitted, self.noise)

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
