"""The result of a fit."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from epgp.api.checks import Checks
from epgp.api.integrals import Integral, integral
from epgp.api.notebook import summary_html
from epgp.api.parameters import Profiles, parameter_table
from epgp.api.predicting import LAZY_NUMBERS, lazily
from epgp.api.process import Process, Quantities, whole_number
from epgp.api.quantities import Prediction, Reader
from epgp.api.sources import source_table
from epgp.api.spectrum import spectrum_table
from epgp.api.summary import summarise, summary_rows
from epgp.api.updating import residuals_of, with_data
from epgp.api.warning import warn_of
from epgp.arrays import Array
from epgp.compute.blas import one_thread_pool
from epgp.compute.devices import Device
from epgp.compute.features import Probe
from epgp.compute.grids import Grid
from epgp.compute.memory import require_memory
from epgp.diagnostics.placement import best_sensors
from epgp.errors import DataError
from epgp.inference.fitted import Fitted
from epgp.inference.runs.cohorts import Cohort, as_prior
from epgp.model.noise import SHARED_KINDS
from epgp.pde import PDE
from epgp.precision import VANISHING
from epgp.problem.estimates import Estimate
from epgp.tables.readings import StatedNoise, numbers
from epgp.tables.units import quantity_unit

if TYPE_CHECKING:
    import xarray
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from epgp.api.runs.operator import Operator


class Posterior:
    """A Gaussian process whose mean and samples solve the equations, given the data.

    It comes from `epgp.fit` or `Prior.condition`. A quantity is an unknown or an expression in
    the unknowns, such as `"u_t"`, `"v_x - u_y"`, `"abs(p)"` or `"norm(B)"`.
    """

    def __init__(self, fitted: Fitted, device: Device | None = None) -> None:
        self._fitted, self._device = fitted, device
        self._process = Process.of(fitted)
        self._checks, self._profiles = Checks(fitted), Profiles(fitted)

    @property
    def _complaints(self) -> list[str]:
        return [*self._fitted.complaints, *self._checks.complaints]

    @property
    def pde(self) -> PDE:
        """The system that was fitted."""
        return self._fitted.system.pde.whole

    @property
    def domain(self) -> dict[str, tuple[float, float]]:
        """The box that the fit was made for."""
        ends = self._fitted.system.frame.box.T.tolist()
        return {v: (low, high) for v, (low, high) in zip(self.pde.variables, ends, strict=True)}

    @property
    def log_evidence(self) -> float:
        """The log-density of the data under the fitted prior, in the data's own units."""
        return self._fitted.log_evidence

    @property
    def noise(self) -> dict[str, float]:
        """Each column's independent noise; the root mean square where it was given by row."""
        given: dict[str, list[Array]] = {}
        for block in self._fitted.readings:
            deviations = np.broadcast_to(block.deviations, block.values.shape)
            for name, row in zip(block.names, deviations, strict=True):
                if block.is_measured:
                    given.setdefault(name, []).append(row)
        learned = self._fitted.fullest.deviations("learned")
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
        names = list(self.pde.learned)
        return pd.DataFrame(self._fitted.covariance.copy(), names, names)

    def parameter_table(self) -> pd.DataFrame:
        """A row for each learned `parameter`: its `value`, `std` and `unit`, its correlation with
        each of the others, and a `note` if it is at a bound, has a rival or is not determined.

        Where only combinations such as `k/m` are determined, they have rows too. A unit is given
        where it follows from those of the headers. The warnings of a fit that failed its checks are
        repeated, since the deviations assume that the equations are right.
        """
        table = parameter_table(self._fitted)
        warn_of(self._complaints)
        return table

    def evidence_profile(self, parameter: str | None = None) -> pd.DataFrame:
        """The evidence along a learned `parameter`, by default along each in turn.

        `loss` is by how much the log evidence falls short of the fit's while the parameter is held
        at a `value`, and everything else is learned again. It is about 2 at the ends of a 95%
        interval, and infinite where no fit was found. `rival` marks other minima that fit
        nearly as well. The first call takes some 2 to 20 times as long as the fit did.
        """
        return self._profiles.table(parameter)

    def _reader(
        self, names: list[str], count: int, columns: Mapping[str, Array] | None = None
    ) -> Reader:
        fit, process = self._fitted.fullest, self._process
        require_memory(
            4 * count * len(names) * fit.system.copies,
            f"Predicting {len(names)} quantities at {count} points",
            "Ask for fewer at a time, or use `predict_grid` with lazy=True.",
        )
        offsets, gains, drifts = map(fit.shared_errors, SHARED_KINDS)
        # Part of the errors is unresolved detail. The field's deviation has that already, so it is
        # taken out here.
        detail, errors = dict(fit.detail.columns if fit.detail else ()), {}
        for name, noise in self.noise.items():
            total = math.hypot(noise, offsets.get(name, 0), drifts.get(name, 0))
            errors[name if name in process.combinations else self.pde.operator(name)] = math.sqrt(
                total**2 - min(abs(detail.get(name, 0)), total) ** 2
            )
        quantities = list(map(process.quantity, names))
        factors = [gains.get(name, max(gains.values())) for name in names] if gains else []
        return Reader(self._fitted, quantities, errors, self._device, columns or {}, factors)

    def predict(self, points: Any, quantities: Quantities = None) -> Prediction[pd.DataFrame]:
        """Mean and deviation at the rows of a table, with a column for each quantity.

        A fitted column such as `"nx*Bx + ny*By"` goes by its header, and takes `nx` and `ny` from
        the points.
        """
        names, table = self._process.names(quantities), self._process.table(points)
        reader = self._reader(names, len(table), self._process.columns(table, names))
        places = self._process.points(table)
        return Prediction(
            reader, names, lambda read, _: read(places), partial(pd.DataFrame, index=table.index)
        )

    def predict_grid(
        self, quantities: Quantities = None, *, lazy: bool | None = None, **axes: Any
    ) -> Prediction[xarray.Dataset]:
        """Mean and deviation on a grid. Each variable takes an array, or one number.

        With `lazy`, the Datasets hold Dask arrays, which are computed a chunk at a time when they
        are read or written (`.to_zarr`). That is the default past 5·10⁷ numbers.
        """
        names, frame = self._process.names(quantities), self._fitted.system.frame
        lines, columns, dataset = self._grid(names, axes, {})
        grid = Grid(
            tuple((a - c) / s for a, c, s in zip(lines, frame.centre, frame.scale, strict=True))
        )
        ends = [(axis.min(initial=0), axis.max(initial=0)) for axis in grid.axes]
        self._process.check_reach(np.transpose(ends))
        if lazy is None:
            lazy = grid.size * len(names) > LAZY_NUMBERS and find_spec("dask") is not None
        if lazy and grid.size:
            later = partial(lazily, grid=grid, quantities=len(names))
            return Prediction(
                self._reader(names, 0, columns),
                names,
                lambda read, kind: later(read, dtype=kind),
                dataset,
            )
        return Prediction(
            self._reader(names, grid.size, columns), names, lambda read, _: read(grid), dataset
        )

    def _grid(
        self, names: list[str], axes: dict[str, Any], outer: dict[str, Any]
    ) -> tuple[list[Array], dict[str, Array], Callable[[Mapping[str, Array]], xarray.Dataset]]:
        """The coordinates along each variable, any columns that the quantities need, and a function
        that makes the Dataset, with any `outer` axes first."""
        import xarray

        variables = self.pde.variables
        needed = {column for name in names for column in self._process.quantity(name).columns}
        fixed = {name: axes.pop(name) for name in needed & set(axes) if not np.ndim(axes[name])}
        if lacking := sorted(needed - set(fixed)):
            raise DataError(f"The grid needs one number for each of {', '.join(lacking)} too.")
        columns = self._process.columns(self._process.table(fixed), names) if fixed else {}
        if set(axes) != set(variables):
            raise DataError(
                f"The grid needs exactly the axes {', '.join(variables)}, each an array or one "
                f"number, but it has {', '.join(axes) or 'none'}."
            )
        lines = [self._axis(name, axes[name]) for name in variables]
        given = outer | {name: axes[name] for name in variables}
        coordinates = {n: np.asarray(getattr(own, "magnitude", own)) for n, own in given.items()}
        dimensions = [name for name, own in coordinates.items() if own.ndim]
        shape = [len(coordinates[name]) for name in dimensions]

        def dataset(fields: Mapping[str, Array]) -> xarray.Dataset:
            return xarray.Dataset(
                {n: (dimensions, v.reshape(shape)) for n, v in fields.items()}, coordinates
            )

        return lines, columns, dataset

    def _axis(self, name: str, values: Any) -> Array:
        if np.ndim(values) > 1:
            raise DataError(f"The axis {name} has {np.ndim(values)} dimensions. Give a flat array.")
        line = numbers(self._process.table({name: values}), name)
        if not np.isfinite(line).all() or np.iscomplexobj(line):
            raise DataError(f"The axis {name} must hold finite real numbers.")
        return line

    def integral(
        self, quantity: str, over: str | None = None, at: Mapping[str, Any] | None = None
    ) -> Integral:
        """The integral of a linear quantity in space, with its `.mean` and its `.std`.

        It is taken over the region, or `over` a wall that is named as in a condition, such as
        `"x = 0 where y < 1"` or `"rim"`. There `n` is the outward normal. `at` gives the times, as
        in `{"t": [0, 1]}`, and may hold other variables fixed.
        """
        return integral(self._fitted, quantity, over, at)

    def update(self, new_data: Any, noise: StatedNoise = None) -> Posterior:
        """A new posterior given further tables too, at a cost that earlier rows do not raise.

        Each column keeps its noise unless `noise` gives another; a new column needs it given.
        The prior stays too, unless the rows lie far outside its intervals. It is then learned
        again from all rows or, if those were not kept, there is a `FitWarning`.

        Long records and nonlinear problems are fitted again as a whole. So are those with learned
        coefficients, up to 20,000 earlier readings; past that, the coefficients keep their values.

        New rows of inputs extend the logs and the domain, and the fit is made again. A table of
        planned inputs alone gives a forecast. Past the last reading, it replaces any older plan.
        """
        fitted, is_refitted = with_data(self._fitted, new_data, noise, self._device)
        posterior = Posterior(fitted, self._device)
        # The checks cost as much as the earlier rows, and rows that were no surprise pass them.
        complaints = posterior._complaints if is_refitted else fitted.complaints
        warn_of([text for text in complaints if text not in self._fitted.complaints])
        return posterior

    def operator(
        self, sensors: Any, points: Any, quantities: Quantities = None, *, noise: StatedNoise = None
    ) -> Operator:
        """The map from one new run's readings to its mean at the `points`, under the learned prior.

        `sensors` is a table of positions, with a column `quantity` if there are several unknowns.
        They have the fitted noise, unless `noise` gives another. Called on an array (runs,
        sensors), it gives (runs, points, quantities); its `.std` is the same for every run.
        """
        from epgp.api.runs.operator import Operator, SensorMap

        return Operator(SensorMap.of(self, sensors, noise), points, quantities)

    def _prior_for(self, sensors: pd.DataFrame) -> Cohort:
        return as_prior(self._fitted)

    def sample(
        self, points: Any, n: int = 1, seed: int = 0, quantities: Quantities = None
    ) -> xarray.Dataset:
        """`n` exact solutions at the points, with dimensions (sample, point).

        One seed is one set of functions, wherever they are evaluated.
        """
        return self._process.sample(points, n, seed, quantities)

    def spectrum(self, background: bool = False) -> pd.DataFrame:
        """The terms of the mean, strongest first: lines, modes and trends, then the background.

        A term goes like exp(−damping·x)·cos(frequency·x + phase), with a `frequency_` (radians
        per unit) and a `damping_` column for each variable. `amplitude` is its peak size in the
        domain, and `component` its variety's place in `pde.components`. The terms of a dense
        background only mean something together, so beside lines they are listed only on request.
        """
        table = spectrum_table(self._fitted)
        if background or not (table["kind"] == "line").any():
            return table
        return table[table["kind"].isin(["line", "mode", "forced"])].reset_index(drop=True)

    def leave_one_out(self, data: Any = None, noise: StatedNoise = None) -> pd.DataFrame:
        """Each reading's `residual` when it is predicted from all the others.

        `table` and `row` count from 0. `std` is the size expected of the residual, noise
        included, `z` is their ratio, and `outlier` marks the wild values.

        Past 20,000 readings a fit keeps only a sample, and that is what the result covers. For
        any other rows that were fitted, pass them as `data`, with `noise` if it was by row.
        """
        if data is None:
            return self._checks.residuals.copy()
        return residuals_of(self._fitted, data, noise)

    def sources(self) -> pd.DataFrame:
        """A row for each point source: its `kind`, its place and its `strength`, with deviations.

        Those that were "stated" with `delta` have the strength that was written. A learned
        "monopole" has the factor of exp(ikr)/4πr, or of its like for other equations; a "dipole",
        or the pole of a vector field, has the length of its moment. The "tip" of a slit has a row
        for each unknown: its `quantity` goes like strength·r^`exponent` along the slit's line. If
        the fit failed its checks, their warnings are repeated: such a fit invents sources.
        """
        warn_of(self._complaints)
        return source_table(self._fitted)

    def sensors(self) -> pd.DataFrame:
        """A row for each sensor and quantity: its place, its `offset` ± `offset_std`, the root mean
        square of its `drift`, and its `wild_rows`, counted from 0, which were left out.

        An offset is what the sensor reads too high. Past 20,000 readings, unless they are a long
        record, offsets and drift come from the sample that the fit keeps.
        """
        return self._checks.sensors()

    def runs(self) -> pd.DataFrame:
        """A row for each run: its label, its constant inputs, its `readings`, its `wild` ones and
        its `log_evidence`. Under a shared `prior`, `size` and `noise` are its factors on the
        deviations of the field and of the noise. `bad` marks runs that do not suit the others."""
        raise DataError("This fit has no runs. Name the column that tells them.", "runs")

    def run(self, label: Any) -> Posterior:
        """The posterior of one run, as `fit` gives one for a single experiment."""
        raise DataError("This fit has no runs. Name the column that tells them.", "runs")

    def cross_validate(self, by: Any = None) -> pd.DataFrame:
        """How well the readings of each sensor, or of each other group, follow from the rest.

        `by` is "sensor" (the default where there are any), "row", a variable whose values are held
        out in turn, or a label for each row. The prior and the noise stay as they were fitted, and
        up to 2500 readings take part. `error` and `expected` are root mean squares, `z` is that of
        their ratio and should be near 1, and `coverage` is the share inside the 95% intervals.
        """
        return self._checks.cross_validated(by)

    def suggest(self, candidates: Any, n: int = 1, quantities: Quantities = None) -> pd.DataFrame:
        """The `n` rows of `candidates` where sensors most reduce the variance over the domain.

        A sensor reads `quantities`, by default the observed columns, with their present noise.
        The rows come in the order in which to add them.
        """
        process, noise = self._process, self.noise
        names = process.names(list(noise) or None if quantities is None else quantities)
        table = process.table(candidates)
        if whole_number("n", n, 1) > len(table):
            raise DataError(f"There are only {len(table)} candidates for {n} sensors. Give more.")
        system = self._fitted.system
        deviations = np.tile(
            [max(noise.get(name, 0.0), VANISHING) for name in names], system.copies
        )
        targets = Probe(
            self._fitted.inside[:: system.unknowns], process.operator(self.pde.unknowns)
        )
        weights = np.tile(1 / system.frame.balance, system.copies)
        with one_thread_pool():
            sensors = process.probe_at(table, names)
            best = best_sensors(process.spread, sensors, deviations, targets, weights, n)
        return pd.DataFrame(table.iloc[best])

    def summary(self) -> str:
        """What was fitted, how, and how far to trust it."""
        return summarise(self._summary_rows())

    def _summary_rows(self) -> list[tuple[str, str]]:
        return summary_rows(self._checks, self.noise)

    @property
    def units(self) -> dict[str, str]:
        """The unit of each variable and column whose header gave one; "dates" for dates."""
        return {name: unit for name, unit in self._fitted.labels.units if unit}

    def unit(self, quantity: str) -> str:
        """The unit of any quantity, or empty text if the headers do not tell."""
        return quantity_unit(self.pde, self._fitted.labels, quantity)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file for `epgp.load`. It holds the measurements, or a sample of them."""
        from epgp.storage.models import write_model

        write_model(self._fitted, path)

    def plot(
        self,
        quantity: str | None = None,
        *,
        kind: str = "auto",
        at: Mapping[str, Any] | None = None,
        ax: Axes | None = None,
        path: str | os.PathLike[str] | None = None,
    ) -> Figure:
        """Draw a quantity, or a vector such as `"B"` or `"u, v"`; by default the unknowns.

        `kind` is "auto", "mean", "std", "series", "arrows", "streamlines", "spectrum",
        "residuals" or "evidence"; for the last, `quantity` may name one learned coefficient. What
        the fit knows nothing about is grey.
        `at` holds variables fixed, as in `{"t": 0.5}`. With `ax`, one panel is drawn there.
        With `path`, the picture is written to that file, and pyplot is not involved.
        """
        from epgp.api.plots import Scene, plot

        return plot([Scene.of(self, self._fitted, at)], quantity, kind, at, ax, path)

    def animate(
        self,
        path: str | os.PathLike[str],
        quantity: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        frames: int = 30,
    ) -> None:
        """Write a GIF of a quantity over time or, without `t`, over the last free variable."""
        from epgp.api.plots import Scene, animate

        animate(
            [Scene.of(self, self._fitted, at)],
            path,
            quantity,
            at,
            whole_number("frames", frames, 2),
        )

    def _repr_html_(self) -> str:
        return summary_html(self._summary_rows())

    def __repr__(self) -> str:
        return f"<Posterior of {'; '.join(self.pde.equations)} from {self._fitted.count} readings>"


def load(path: str | os.PathLike[str]) -> Posterior:
    """The posterior that `Posterior.save` wrote. Nothing in the file is run, nor fitted again."""
    from epgp.api.runs.posterior import RunsPosterior
    from epgp.storage.models import read_model

    found = read_model(path)
    return Posterior(found) if isinstance(found, Fitted) else RunsPosterior(found)


def _typical(deviations: Array) -> float:
    return float(deviations[0] if np.ptp(deviations) == 0 else np.sqrt(np.mean(deviations**2)))
