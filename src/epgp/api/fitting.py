"""`fit`: equations and tables in, a posterior out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, cast

from epgp.api.domain import Domain, stated_box
from epgp.api.posterior import Posterior
from epgp.api.process import whole_number
from epgp.api.runs.fitting import fit_runs
from epgp.api.runs.posterior import RunsPosterior
from epgp.api.stating import stated_problem
from epgp.api.warning import warn_of
from epgp.compute.blas import one_thread_pool
from epgp.compute.devices import Device, find_device
from epgp.equations.conditions import split_conditions
from epgp.errors import DataError, EPGPError, LimitError
from epgp.inference.runs.cohorts import FittedRuns
from epgp.inference.tips import infer_with_tips
from epgp.pde import PDE
from epgp.precision import ROUNDING
from epgp.problem.problem import Problem
from epgp.problem.request import ANY_ERRORS, ErrorKinds, Request
from epgp.progress import showing_progress
from epgp.search.lines.growing import MOST_LINES
from epgp.tables.intake import Tables, stated_labels
from epgp.tables.readings import StatedNoise
from epgp.tables.runs import RunTables
from epgp.tables.shapes.reading import Shapes
from epgp.tables.strays import refuse_stray_times

METHODS = ("auto", "epgp", "s-epgp")


def checked_pde(pde: object) -> PDE:
    if not isinstance(pde, PDE):
        raise EPGPError(
            f'The equations must be a PDE, like epgp.PDE("u_t = u_xx"), not {pde!r:.60}.'
        )
    return pde


def _errors(errors: object) -> ErrorKinds:
    if isinstance(errors, str) and errors == "auto":
        return ANY_ERRORS
    kinds = tuple(errors) if isinstance(errors, list | tuple | set) else (errors,)
    if strangers := [kind for kind in kinds if kind not in ANY_ERRORS.kinds]:
        raise EPGPError(
            f'`errors` has {strangers[0]!r:.40}. Give "auto", or a list of any of '
            f"{', '.join(ANY_ERRORS.kinds)}.",
            "errors",
        )
    return ErrorKinds(tuple(kind for kind in ANY_ERRORS.kinds if kind in kinds), stated=True)


def fit(
    pde: PDE,
    data: Any = None,
    *,
    columns: Mapping[Any, str] | None = None,
    positions: Any = None,
    header: str | Sequence[str] | None = None,
    missing: Any = None,
    rate: float | None = None,
    conditions: Sequence[str] | None = None,
    shapes: Shapes = None,
    domain: Domain | None = None,
    method: str = "auto",
    lines: int | None = None,
    noise: StatedNoise = None,
    sensors: str | None = None,
    runs: str | None = None,
    errors: str | Sequence[str] = "auto",
    exact: bool = True,
    tolerance: float | None = None,
    seed: int = 0,
    device: str = "cpu",
    progress: bool | None = None,
) -> Posterior:
    """A posterior whose mean and samples solve `pde`, with all of its settings learned.

    A `FitWarning` says when it fails its own checks.

    Args:
        data: A table or a list of them: DataFrame, dict of arrays, xarray Dataset, Dask DataFrame
            or file path. Columns named after the variables are positions. Those named after an
            unknown or a linear expression (`u_t`) are measurements; empty cells are skipped.
            An input's column may be in any table, and rows with inputs alone extend the domain.
        columns: What headers stand for, as in `{"depth": "z (cm)"}`, or `{"Probe 2": "T at z=0.1"}`
            for a column that one sensor has to itself. A column's number, from 1, may stand for
            its header.
        positions: For many such columns, a table with a row for each: its header, its place, and
            a `quantity` if there are several unknowns.
        header: The names of the columns of a table that has none, as in `"x y u v"`.
        missing: A number or a word, or a list of them, that means "not measured", beside the usual.
        rate: The samples per second of a table with no time. Its first row is at time 0.
        conditions: Boundary and initial conditions, such as `"u = 0 on x = 0"`.
        shapes: Closed curves in the plane by name, for conditions such as `"u = 0 on rim"` and
            `"inside rim"`. Each is a table or a file of vertices, a Shapely geometry, GeoJSON, or
            a DXF drawing; `"part.dxf:holes"` takes one layer.
        domain: The box where answers are wanted, such as `{"t": (0, 3)}`. Variables left out
            take the range of the data, extended to the walls.
        method: "epgp" for a dense spectrum, "s-epgp" for learned lines, or "auto".
        lines: With "s-epgp", how many lines to learn; by default the evidence decides.
        noise: A standard deviation (0 is exact), or a dict from column to one or to the name of
            a column of them. What is not given is learned for each column. An input is exact unless
            the dict gives it a number.
        sensors: The column that tells each row's instrument or track. Without it, rows at one place
            in space are one sensor, and so are runs of rows that move in small steps.
        runs: The column that tells independent experiments, frames or frequencies. Each has its own
            field. They share the learned coefficients, the prior, the sensors' errors and the
            places of sources. An input that is constant within each run is its coefficient.
        errors: Which errors the sensors have beside the noise: "auto" keeps those of "offset",
            "gain", "drift" and "wild" that the evidence asks for, and a list fixes them.
        exact: Where the data show that the law is only nearly true, whether the mean and the
            samples still solve it. The deviations include the misfit either way.
        tolerance: The relative residual to which conditions must hold. By default they are refined
            for as long as that gains digits.
        seed: The same inputs and seed give the same result.
        device: "cpu", or a PyTorch device such as "cuda" for the large operations.
        progress: Whether to show a bar; by default on long fits in a terminal or a notebook.

    >>> start = {"t": [0.0], "y": [1.0], "y'": [0.0]}
    >>> swing = fit(PDE("y'' + 4y = 0"), start, noise=0)
    >>> round(float(swing.predict({"t": 1.5707963}).mean["y"][0]), 6)
    -1.0
    """
    request = checked_request(method, lines, seed, errors, exact, tolerance)
    engine = find_device(device)
    with one_thread_pool(), showing_progress(progress):
        pde = checked_pde(pde).named_by(conditions, domain)
        labels = stated_labels(pde, sensors, header, missing, positions, runs)
        tables = Tables.read(pde, data, noise, 0, labels, columns, rate).with_shapes(shapes)
        posterior = fit_tables(tables, conditions, domain, request, engine)
    warn_of(posterior._complaints)
    return posterior


def checked_request(
    method: str,
    lines: int | None,
    seed: int,
    errors: str | Sequence[str],
    exact: bool,
    tolerance: float | None,
) -> Request:
    if tolerance is not None and not (
        isinstance(tolerance, Real) and ROUNDING <= float(tolerance) < 1
    ):
        raise EPGPError(
            f"`tolerance` is {tolerance!r:.40}. Give a number between {ROUNDING}, which is "
            "rounding, and 1.",
            "tolerance",
        )
    if method not in METHODS:
        raise EPGPError(f"The method {method!r:.40} is unknown. Use one of {', '.join(METHODS)}.")
    count = None if lines is None else whole_number("lines", lines, 1)
    if count and method != "s-epgp":
        raise EPGPError('A number of `lines` needs method="s-epgp". Add that, or leave it out.')
    if count and count > MOST_LINES:
        raise LimitError(f"`lines` is past the limit of {MOST_LINES}. Use fewer.")
    return Request(
        cast(Any, method),
        count,
        whole_number("seed", seed, 0),
        _errors(errors),
        bool(exact),
        tolerance and float(tolerance),
    )


def fit_tables(
    tables: Tables,
    conditions: Sequence[str] | None,
    domain: Domain | None,
    request: Request,
    engine: Device | None,
    wanted: Domain | None = None,
) -> Posterior:
    """`fit` for tables that are already read. Variables that the `domain` leaves out cover the
    `wanted` ranges too."""
    if tables.labels.run_column is not None:
        if len((found := RunTables.of(tables)).labels) > 1:
            return RunsPosterior(fit_runs(found, conditions, domain, request, wanted), engine)
        one = fit_tables(found.only_run(), conditions, domain, request, engine, wanted)._fitted
        one = replace(one, labels=replace(one.labels, run_column=tables.labels.run_column))
        return RunsPosterior(FittedRuns.of_one(tables.pde, found.labels, one), engine)
    pde, whole = tables.pde, tables.intake.readings
    refuse_stray_times(pde, whole, tables.labels, stated_box(pde.variables, domain))

    def stated(own: PDE) -> Problem:
        problem = stated_problem(
            own, tables.held, conditions, domain, whole, tables.labels, wanted, request
        )
        if not problem.readings and not problem.enclosure.drives_field(own):
            raise DataError("There is nothing to fit. Give data, or initial and boundary values.")
        return replace(problem, stream=tables.stream(engine) if tables.is_large else None)

    fitted = infer_with_tips(
        pde, split_conditions(() if conditions is None else conditions), whole, stated, request
    )
    return Posterior(tables.recorded(fitted), engine)
