"""The result of a fit of several runs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from epgp.api.checks import Checks
from epgp.api.integrals import Integral
from epgp.api.posterior import Posterior
from epgp.api.predicting import LAZY_NUMBERS
from epgp.api.process import Quantities, whole_number
from epgp.api.quantities import Prediction
from epgp.api.runs.checks import bad_runs, pooled_residuals, pooled_sensors, run_table
from epgp.api.runs.fitting import under_prior, with_runs
from epgp.api.runs.predicting import JoinedReader, RunsPredictor
from epgp.api.updating import tables_for
from epgp.api.warning import warn_of
from epgp.arrays import Array
from epgp.compute.blas import one_thread_pool
from epgp.compute.devices import Device
from epgp.compute.features import tiles
from epgp.compute.memory import require_memory
from epgp.errors import DataError
from epgp.extras import require
from epgp.inference.fitted import Fitted
from epgp.inference.runs.cohorts import Cohort, FittedRuns, as_prior
from epgp.inference.runs.conditioning import Pooled
from epgp.pde import PDE
from epgp.precision import SLIGHT
from epgp.problem.batches import members, of_runs
from epgp.problem.estimates import Estimate
from epgp.problem.readings import count_readings
from epgp.progress import showing_progress
from epgp.settings import TILE_ENTRIES
from epgp.tables.conventions import read_points
from epgp.tables.readings import StatedNoise, numbers
from epgp.tables.run_labels import run_numbers
from epgp.tables.runs import RunTables

if TYPE_CHECKING:
    import xarray
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from epgp.api.plots import Scene

# The runs of a picture, and those that cross-validation covers.
_SHOWN, _VALIDATED = 4, 8


@dataclass(frozen=True, eq=False)
class _RunChecks(Checks):
    """The residuals are tested in one typical run."""

    typical: Callable[[], Checks]

    @cached_property
    def _verdicts(self) -> tuple[list[str], bool]:
        return self.typical()._verdicts if self.fitted.count else ([], False)


class _Shown(Posterior):
    """One run for a picture. It predicts with the factorisation that the runs share."""

    def __init__(self, fitted: Fitted, whole: RunsPosterior, run: int) -> None:
        super().__init__(fitted)
        self._whole, self._run = whole, run

    def predict(self, points: Any, quantities: Quantities = None) -> Prediction[pd.DataFrame]:
        table = self._process.table(points)
        return self._whole._predicted(table, np.full(len(table), self._run), quantities)


class RunsPosterior(Posterior):
    """The posterior of each of several runs. Points carry the column that tells the runs."""

    def __init__(self, runs: FittedRuns, device: Device | None = None) -> None:
        self._runs, fits = runs, [own.fitted for own in runs.cohorts]
        self._column = fits[0].labels.run_column or "run"
        self._parts = [Posterior(own, device) for own in fits]
        whole = replace(
            fits[0],
            count=sum(own.count for own in fits),
            readings=tuple(block for own in fits for block in own.readings),
            wild=tuple(block for own in fits for block in own.wild),
            log_evidence=float(runs.judged.log_evidences.sum()),
            warnings=(*fits[0].warnings, *runs.warnings, *bad_runs(runs, self._column)),
        )
        super().__init__(whole, device)
        self._checks = _RunChecks(whole, self._typical_checks)
        self._pools = {
            place: Pooled(own, runs.judged.levels)
            for place, own in enumerate(runs.cohorts)
            if own.is_pooled
        }

    def _typical_checks(self) -> Checks:
        runs = next(own.runs for own in self._runs.cohorts if len(own.runs))
        counts = self.runs()["readings"].to_numpy() * ~self._runs.judged.is_bad
        return self._run(int(runs[counts[runs].argmax()]))._checks

    @property
    def _complaints(self) -> list[str]:
        found = super()._complaints
        for cohort, own in zip(self._runs.cohorts[1:], self._parts[1:], strict=True):
            for text in (
                ()
                if cohort.is_pooled or self._runs.judged.is_bad[cohort.runs[0]]
                else own._complaints
            ):
                label = self._runs.labels[cohort.runs[0]]
                found += [f"In the run {label}: {text}"] * (text not in found)
        return found

    @property
    def pde(self) -> PDE:
        return self._runs.pde

    @property
    def domain(self) -> dict[str, tuple[float, float]]:
        """The box round those of all runs."""
        boxes = np.array([own.fitted.system.frame.box for own in self._runs.cohorts])
        ends = zip(boxes[:, 0].min(axis=0).tolist(), boxes[:, 1].max(axis=0).tolist(), strict=True)
        return dict(zip(self.pde.variables, ends, strict=True))

    @cached_property
    def _noise(self) -> dict[str, float]:
        """The median over the runs, where they have noises of their own."""
        each = pd.DataFrame([own.noise for own in self._parts])
        return {
            str(name): own for name, own in each.iloc[self._runs.owners].median().dropna().items()
        }

    @property
    def noise(self) -> dict[str, float]:
        return dict(self._noise)

    @property
    def parameters(self) -> dict[str, Estimate]:
        return {n: own for n, own in super().parameters.items() if n in self.pde.parameters}

    def runs(self) -> pd.DataFrame:
        return run_table(self._runs, self._column)

    def _number(self, label: Any) -> int:
        return int(run_numbers(self._runs.labels, [label], self._column)[0])

    def _run(self, run: int) -> Posterior:
        if (owner := int(self._runs.owners[run])) not in self._pools:
            fitted = self._parts[owner]._fitted
        else:
            with one_thread_pool():
                fitted = self._pools[owner].fitted(run)
        return Posterior(
            replace(fitted, labels=replace(fitted.labels, run_column=None)), self._device
        )

    def run(self, label: Any) -> Posterior:
        return self._run(self._number(label))

    def _located(self, points: Any) -> tuple[pd.DataFrame, Array]:
        """The table, and the number of each row's run."""
        table, labels = read_points(points, self.pde, self._fitted.labels), self._runs.labels
        if self._column not in table.columns and len(labels) > 1:
            raise DataError(f"The points need a column {self._column!r}, which tells their runs.")
        cells = table.get(self._column, np.repeat(labels, len(table)) if len(labels) == 1 else None)
        runs = run_numbers(labels, cells, self._column)
        for name, values in self._runs.constants.items():
            asked = numbers(table, name) if name in table.columns else values[runs]
            for row in np.flatnonzero(np.abs(asked - values[runs]) > SLIGHT * np.abs(values).max())[
                :1
            ]:
                raise DataError(
                    f"The points have {name} = {asked[row]:.6g} in the run {labels[runs[row]]}, "
                    f"which was fitted with {values[runs[row]]:.6g}. Pass a new run to `update`, "
                    "or leave out the column."
                )
        return table, runs

    def _joined(self, table: pd.DataFrame, runs: Array, names: list[str]) -> JoinedReader:
        owners, parts = self._runs.owners[runs], []
        kinds = self._reader(names, len(table)).are_complex
        for rows in members(owners) if len(table) else ():
            own, part = (
                self._parts[owners[rows[0]]],
                table.iloc[rows] if len(rows) < len(table) else table,
            )
            reader, places = (
                own._reader(names, 0, own._process.columns(part, names)),
                own._process.points(part),
            )
            if pooled := self._pools.get(owners[rows[0]]):
                reader = replace(reader, predictor=partial(RunsPredictor, pooled=pooled))
                places = np.column_stack([places, runs[rows]])
            parts.append((reader, rows, places))
        return JoinedReader(parts, len(table), kinds)

    def _predicted(
        self, table: pd.DataFrame, runs: Array, quantities: Quantities
    ) -> Prediction[pd.DataFrame]:
        names, frame = self._process.names(quantities), partial(pd.DataFrame, index=table.index)
        return Prediction(
            self._joined(table, runs, names), names, lambda read, _: read(runs), frame
        )

    def predict(self, points: Any, quantities: Quantities = None) -> Prediction[pd.DataFrame]:
        return self._predicted(*self._located(points), quantities)

    def _on_grid(self, grid: pd.DataFrame, runs: Array, names: list[str]) -> JoinedReader:
        require_memory(
            len(runs) * len(grid) * (4 + 2 * len(grid.columns)),
            f"Predicting {len(runs)} runs at {len(grid)} points",
            "Ask for fewer at a time, or use lazy=True.",
        )
        table = pd.DataFrame({name: np.tile(own, len(runs)) for name, own in grid.items()})
        return self._joined(table, np.repeat(runs, len(grid)), names)

    def _chunk(self, method: str, grid: pd.DataFrame, names: list[str], runs: Array) -> Array:
        return np.asarray(getattr(self._on_grid(grid, runs, names), method)())

    def predict_grid(
        self, quantities: Quantities = None, *, lazy: bool | None = None, **axes: Any
    ) -> Prediction[xarray.Dataset]:
        """The runs are the first axis, which by default has all. Lazy chunks hold whole runs."""
        names, asked = self._process.names(quantities), axes.pop(self._column, self._runs.labels)
        runs = run_numbers(self._runs.labels, np.ravel(asked), self._column)
        lines, columns, dataset = self._grid(names, axes, {self._column: asked})
        grid = pd.MultiIndex.from_product(lines, names=self.pde.variables).to_frame(index=False)
        grid = grid.assign(**{name: own[0] for name, own in columns.items()})
        if lazy is None:
            size = len(runs) * len(grid) * len(names)
            lazy = size > LAZY_NUMBERS and find_spec("dask") is not None
        if not (lazy and len(runs) and len(grid)):
            return Prediction(
                self._on_grid(grid, runs, names), names, lambda read, _: read(runs), dataset
            )
        dask, arrays = (require(name, "dask", "A lazy grid") for name in ("dask", "dask.array"))

        def later(read: Callable[..., Array], kind: type) -> Any:
            # One node of the graph, so that the model is sent once and not with every task.
            job = dask.delayed([partial(self._chunk, read.__name__, grid, names)], traverse=False)[
                0
            ]
            parts = (runs[tile] for tile in tiles(len(runs), len(grid), TILE_ENTRIES))
            each = [
                arrays.from_delayed(job(own), (len(names), len(own) * len(grid)), kind)
                for own in parts
            ]
            return arrays.concatenate(each, axis=1)

        return Prediction(self._on_grid(grid[:1], runs[:1], names), names, later, dataset)

    def sample(
        self, points: Any, n: int = 1, seed: int = 0, quantities: Quantities = None
    ) -> xarray.Dataset:
        """The runs are drawn independently."""
        import xarray

        (table, runs), seed = self._located(points), whole_number("seed", seed, 0)
        groups, count = members(runs), len(self._runs.labels)
        parts = [
            self._run(run).sample(table.iloc[own], n, seed * count + run, quantities)
            for own in groups
            for run in runs[own[:1]].tolist() or [0]
        ]
        joined = xarray.concat(parts, "point").isel(point=np.argsort(np.concatenate(groups)))
        return joined.assign_coords({self._column: ("point", self._runs.labels[runs])})

    def _new_runs(
        self, data: Any, noise: StatedNoise, first: int
    ) -> tuple[RunTables, Iterator[tuple[PDE, Array]]]:
        """The tables of new runs, and their systems. Without columns of inputs, they have those of
        the fit, if its runs all have the same."""
        fitted = replace(self._fitted, labels=replace(self._fitted.labels, run_column=self._column))
        found = RunTables.of(tables_for(fitted, data, noise, first, self.pde), may_lack=not first)
        systems = {own.fitted.system.pde.whole for own in self._runs.cohorts}
        if found.has_inputs or len(systems) > 1:
            return found, found.statements()
        return found, iter([(systems.pop(), np.arange(len(found.labels)))])

    def update(self, new_data: Any, noise: StatedNoise = None) -> Posterior:
        """The posterior with further runs, or further readings of the same runs.

        A shared prior stays as it is, unless coefficients were learned or the runs have different
        inputs. Then all runs are fitted again.
        """
        blocks = (b for own in self._runs.cohorts for b in (*own.fitted.measured, *own.fitted.wild))
        first = 1 + max((block.table or 0 for block in blocks), default=0)
        with one_thread_pool(), showing_progress(None):
            found = RunsPosterior(
                with_runs(self._runs, *self._new_runs(new_data, noise, first)), self._device
            )
        warn_of([text for text in found._fitted.complaints if text not in self._fitted.complaints])
        return found

    def _prior(self, system: PDE | None = None) -> Cohort:
        cohorts = [
            own for own in self._runs.cohorts if system in (None, own.fitted.system.pde.whole)
        ]
        if len({own.fitted.system.pde.whole for own in cohorts}) != 1:
            raise DataError(
                "A learned prior holds for the inputs that it was fitted with. Give those of a "
                "fitted run, or pass a run with others to `update`."
            )
        return cohorts[0] if cohorts[0].is_pooled else as_prior(cohorts[0].fitted)

    def _prior_for(self, sensors: pd.DataFrame) -> Cohort:
        if self._column not in sensors.columns:
            return self._prior()
        owner = self._runs.owners[self._number(sensors[self._column].iloc[0])]
        return self._prior(self._runs.cohorts[owner].fitted.system.pde.whole)

    def _applied(self, data: Any, noise: StatedNoise) -> RunsPosterior:
        """The posterior of new runs alone, under the learned prior."""
        with one_thread_pool(), showing_progress(None):
            found, statements = self._new_runs(data, noise, 0)
            count, cohorts = len(found.labels), []
            judged = self._runs.judged.start(count)
            for pde, runs in statements:
                cohort = under_prior(self._prior(pde), of_runs(found.readings, runs), runs, judged)
                cohorts.append(
                    replace(cohort, fitted=replace(cohort.fitted, labels=found.tables.labels))
                )
        return RunsPosterior(
            FittedRuns(self.pde, found.labels, tuple(cohorts), judged), self._device
        )

    def _labelled(self, parts: Sequence[tuple[Any, pd.DataFrame]]) -> pd.DataFrame:
        """Tables one below the other, with their runs' labels in front."""
        runs = np.concatenate([np.broadcast_to(own, len(table)) for own, table in parts])
        table = pd.concat([table for _, table in parts], ignore_index=True)
        table.insert(0, self._column, self._runs.labels[runs])
        return table

    def leave_one_out(self, data: Any = None, noise: StatedNoise = None) -> pd.DataFrame:
        """Each reading is predicted from the others of its run."""
        if data is not None:
            raise DataError("A fit of runs has kept its readings. Leave out `data`.")
        parts: list[tuple[Any, pd.DataFrame]] = []
        for place, cohort in enumerate(self._runs.cohorts):
            if place in self._pools and cohort.fitted.count:
                with one_thread_pool():
                    table = pooled_residuals(self._pools[place])
                parts.append((table.pop("run").to_numpy(), table))
            elif cohort.fitted.count:
                parts.append((cohort.runs[0], self._parts[place].leave_one_out()))
        if not parts:
            raise DataError("This model has no measurements to hold out.")
        return self._labelled(parts).sort_values(["table", "row"], kind="stable", ignore_index=True)

    def _spread_out(self, count: int) -> list[int]:
        """Up to so many runs, from the first to the last."""
        return sorted({round(own) for own in np.linspace(0, len(self._runs.labels) - 1, count)})

    def cross_validate(self, by: Any = None) -> pd.DataFrame:
        """Within each of up to eight runs, which are spread over them all."""
        fits = ((run, self._run(run)) for run in self._spread_out(_VALIDATED))
        return self._labelled(
            [(run, own.cross_validate(by)) for run, own in fits if own._fitted.count]
        )

    def sensors(self) -> pd.DataFrame:
        """Offsets and gains that runs share; or, where each has its own, a row for each run."""
        cohorts, is_bad = self._runs.cohorts, self._runs.judged.is_bad
        used = [
            n for n, own in enumerate(cohorts) if own.fitted.count and not is_bad[own.runs].all()
        ]
        if all(
            n in self._pools and self._pools[n].shares_sensors(self._pools[used[0]]) for n in used
        ):
            blocks = [
                [b for n in used for b in getattr(cohorts[n].fitted, part)]
                for part in ("readings", "wild")
            ]
            fitted = replace(
                cohorts[used[0]].fitted, readings=tuple(blocks[0]), wild=tuple(blocks[1])
            )
            return pooled_sensors(
                Pooled(replace(cohorts[used[0]], fitted=fitted), self._runs.judged.levels)
            )
        each = (
            (n, pooled_sensors(self._pools[n]) if n in self._pools else self._parts[n].sensors())
            for n in used
        )
        return self._labelled([(cohorts[n].runs[0], table) for n, table in each])

    def _of_one_run(self, name: str) -> NoReturn:
        raise DataError(f"`{name}` describes one run. Call it on `posterior.run(label)`.")

    def spectrum(self, background: bool = False) -> pd.DataFrame:
        if len(self._runs.labels) > 1:
            self._of_one_run("spectrum")
        return self._run(0).spectrum(background)

    def evidence_profile(self, parameter: str | None = None) -> pd.DataFrame:
        if len(self._runs.labels) > 1:
            self._of_one_run("evidence_profile")
        return self._run(0).evidence_profile(parameter)

    def integral(
        self, quantity: str, over: str | None = None, at: Mapping[str, Any] | None = None
    ) -> Integral:
        """The integral of the run that `at` names."""
        left = dict(at or {})
        if self._column not in left and len(self._runs.labels) > 1:
            raise DataError(f"An integral is of one run. Give its {self._column} in `at`.", "at")
        run = self._number(left.pop(self._column)) if self._column in left else 0
        return self._run(run).integral(quantity, over, left)

    def suggest(self, candidates: Any, n: int = 1, quantities: Quantities = None) -> pd.DataFrame:
        """The best further sensors for the run with the most readings."""
        return self._run(int(self.runs()["readings"].argmax())).suggest(candidates, n, quantities)

    def _summary_rows(self) -> list[tuple[str, str]]:
        table, constants, rows = self.runs(), self._runs.constants, []
        counts = table["prior"].value_counts()
        priors = (
            f"{counts[kind]} {text}"
            for kind, text in (("shared", "under a shared prior"), ("own", "fitted alone"))
            if kind in counts
        )
        for heading, sentence in super()._summary_rows():
            if heading == "Domain":
                rows += [
                    (
                        "Inputs",
                        f"{name}: constant in each run, from {own.min():.6g} to {own.max():.6g}",
                    )
                    for name, own in constants.items()
                ]
                rows.append(("Runs", f"{len(table)}, by {self._column}: {' and '.join(priors)}"))
            if heading != "Coefficients" or sentence.partition(" = ")[0] not in constants:
                rows.append((heading, sentence))
        return rows

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file for `epgp.load`. It holds the measurements of every run."""
        from epgp.storage.models import write_model

        write_model(self._runs, path)

    def _scenes(
        self, at: Mapping[str, Any] | None, count: int, is_whole: bool
    ) -> tuple[list[Scene], Mapping[str, Any] | None]:
        """The scenes of the run that `at` names, or else of up to that many; and what is left of
        `at`."""
        from epgp.api.plots import Scene

        runs, scenes = self._spread_out(count), []
        if isinstance(at, Mapping) and self._column in at:
            runs, at = (
                [self._number(at[self._column])],
                {n: v for n, v in at.items() if n != self._column},
            )
        for run in runs:
            cohort = self._runs.cohorts[self._runs.owners[run]]
            if is_whole or not cohort.is_pooled:
                own = self._run(run)
            else:
                read = of_runs(cohort.fitted.measured, np.array([run]))
                own = _Shown(
                    replace(cohort.fitted.with_measured(read), count=count_readings(read), wild=()),
                    self,
                    run,
                )
            scenes.append(
                replace(
                    Scene.of(own, own._fitted, at),
                    title=f"{self._column} = {self._runs.labels[run]}",
                )
            )
        return scenes, at

    def plot(
        self,
        quantity: str | None = None,
        *,
        kind: str = "auto",
        at: Mapping[str, Any] | None = None,
        ax: Axes | None = None,
        path: str | os.PathLike[str] | None = None,
    ) -> Figure:
        """`at` may name one run. Otherwise the field is drawn in up to four, and anything else in
        the first."""
        from epgp.api.plots import FIELD_KINDS, plot

        if kind == "evidence" and len(self._runs.labels) > 1:
            self._of_one_run('kind="evidence"')
        scenes, at = self._scenes(
            at, _SHOWN if kind in FIELD_KINDS and ax is None else 1, kind not in FIELD_KINDS
        )
        return plot(scenes, quantity, kind, at, ax, path)

    def animate(
        self,
        path: str | os.PathLike[str],
        quantity: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        frames: int = 30,
    ) -> None:
        """Write a film over up to so many runs, unless `at` names one."""
        from epgp.api.plots import animate, checked_frames

        scenes, at = self._scenes(at, checked_frames(whole_number("frames", frames, 2)), False)
        animate(scenes, path, quantity, at, frames)

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]} in {len(self._runs.labels)} runs>"


def applied(posterior: Posterior, data: Any, noise: StatedNoise) -> RunsPosterior:
    """The posterior of new runs alone, under the prior that any fit has learned."""
    if not isinstance(posterior, RunsPosterior):
        posterior = RunsPosterior(FittedRuns.of_one(posterior.pde, np.ones(1), posterior._fitted))
    return posterior._applied(data, noise)
