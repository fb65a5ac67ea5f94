"""The commands. Each imports the numerics itself, so that `--help` is fast."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import epgp
from epgp.cli import arguments as given_as
from epgp.cli import options
from epgp.cli.safety import check_inputs, check_outputs, short_messages
from epgp.errors import EPGPError

if TYPE_CHECKING:
    from collections.abc import Callable

    from pandas import DataFrame

    from epgp.api.posterior import Posterior
    from epgp.pde import PDE

# Without markup, brackets in users' equations and headers are printed as they were typed.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"epgp {epgp.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    """Gaussian processes that solve linear constant-coefficient differential equations."""


def _build_pde(
    equations: str,
    variables: str | None,
    unknowns: str | None,
    given: list[str] | None,
    learned: list[str] | None,
    inputs: list[str] | None,
) -> "PDE":
    values, guesses = options.parse_coefficients(given or [], learned or [])

    from epgp.pde import PDE, Unknown

    return PDE(
        equations,
        variables=options.parse_names(variables),
        unknowns=options.parse_names(unknowns),
        parameters={**values, **{name: Unknown(guess) for name, guess in guesses.items()}},
        inputs=options.parse_inputs(inputs or []),
    )


@app.command()
def explain(
    equations: given_as.Equations,
    variables: given_as.Variables = None,
    unknowns: given_as.Unknowns = None,
    given: given_as.Given = None,
    learned: given_as.Learned = None,
    inputs: given_as.Inputs = None,
) -> None:
    """Print a system's characteristic varieties and multipliers."""
    with short_messages():
        typer.echo(_build_pde(equations, variables, unknowns, given, learned, inputs).explain())


@app.command()
def fit(
    equations: given_as.Equations,
    data: given_as.Data = None,
    given: given_as.Given = None,
    learned: given_as.Learned = None,
    inputs: given_as.Inputs = None,
    columns: given_as.Columns = None,
    positions: given_as.Positions = None,
    header: given_as.Header = None,
    missing: given_as.Missing = None,
    rate: given_as.Rate = None,
    at: given_as.At = None,
    output: given_as.Output = None,
    save: given_as.Save = None,
    quantities: given_as.Quantities = None,
    variables: given_as.Variables = None,
    unknowns: given_as.Unknowns = None,
    noise: given_as.Noise = None,
    sensors: given_as.Sensors = None,
    runs: given_as.Runs = None,
    errors: given_as.Errors = "auto",
    exact: given_as.Exact = True,
    tolerance: given_as.Tolerance = None,
    reading_std: given_as.ReadingStd = False,
    domain: given_as.Domain = None,
    conditions: given_as.Conditions = None,
    shapes: given_as.Shapes = None,
    method: given_as.Method = "auto",
    lines: given_as.Lines = None,
    seed: given_as.Seed = 0,
    device: given_as.Device = "cpu",
) -> None:
    """Fit measurements or conditions, and predict the field.

    Predictions have columns such as u and u_std. The summary goes to standard error.
    With --save, predictions are made only if --at, -o or -q asks for them.
    """
    with short_messages():
        noise_levels, box = options.parse_noise(noise or []), options.parse_domain(domain or [])
        mapping = options.parse_columns(columns or [])
        points_file, values = options.parse_points(at or [])
        check_inputs(equations, data or [])
        outlines = options.parse_shapes(shapes or [])
        read = [*(data or []), points_file, positions, *options.shape_files(outlines)]
        check_outputs([output, save], read)

        from epgp.api.fitting import checked_request, fit_tables
        from epgp.api.warning import warn_of
        from epgp.cli import predictions
        from epgp.compute.blas import one_thread_pool
        from epgp.compute.devices import find_device
        from epgp.progress import showing_progress
        from epgp.storage.models import check_model_name
        from epgp.tables.formats import check_table_format
        from epgp.tables.intake import Tables, stated_labels

        if output is not None:
            check_table_format(output)
        if save is not None:
            check_model_name(save)
        pde = _build_pde(equations, variables, unknowns, given, learned, inputs)
        pde = pde.named_by(conditions, box)
        method = "s-epgp" if lines and method == "auto" else method
        request = checked_request(
            method, lines, seed, options.parse_errors(errors), exact, tolerance
        )
        with one_thread_pool(), showing_progress(None):
            labels = stated_labels(pde, sensors, header, missing, positions, runs)
            tables = Tables.read(pde, data, noise_levels, 0, labels, mapping, rate)
            tables = tables.with_shapes(outlines)
            needed = predictions.needed_columns(pde, tables.labels, quantities or [])
            asked = predictions.asked_for(points_file, values, pde, tables.labels, needed)
            wanted = None if asked is None else predictions.reach_beyond(tables, asked)
            posterior = fit_tables(tables, conditions, box, request, find_device(device), wanted)
        warn_of(posterior._complaints)
        typer.echo(posterior.summary(), err=True)
        table = None
        if save is None or at or output or quantities:
            points = predictions.completed(
                asked, predictions.measured_at(tables, needed, posterior), posterior
            )
            table = predictions.tabulate(posterior, points, quantities or [], reading_std)
        _hand_over(posterior, save, table, output)


def _hand_over(
    posterior: "Posterior", save: Path | None, table: "DataFrame | None", output: Path | None
) -> None:
    from epgp.cli import predictions

    if save is not None:
        posterior.save(save)
        typer.echo(f"Saved the model to {save}", err=True)
    if table is not None:
        predictions.deliver(posterior, table, output)


@app.command()
def update(
    model: given_as.Model,
    data: given_as.Data = None,
    at: given_as.At = None,
    output: given_as.Output = None,
    save: given_as.Save = None,
    quantities: given_as.Quantities = None,
    noise: given_as.Noise = None,
    reading_std: given_as.ReadingStd = False,
) -> None:
    """Add tables to a saved model, and predict the field as `fit` does.

    A table of planned inputs alone gives a forecast. The model's file changes only if --save
    names it.
    """
    with short_messages():
        levels, (points_file, values) = (
            options.parse_noise(noise or []),
            options.parse_points(at or []),
        )
        check_outputs([output], [model])
        check_outputs([output, save], [*(data or []), points_file])

        from epgp.api.posterior import load
        from epgp.cli import predictions
        from epgp.storage.models import check_model_name
        from epgp.tables.formats import check_table_format
        from epgp.tables.intake import Tables

        if output is not None:
            check_table_format(output)
        if save is not None:
            check_model_name(save)
        posterior, table = load(model).update(data, levels), None
        typer.echo(posterior.summary(), err=True)
        if save is None or at or output or quantities:
            pde, labels = posterior.pde, posterior._fitted.labels
            needed = predictions.needed_columns(pde, labels, quantities or [])
            asked = predictions.asked_for(points_file, values, pde, labels, needed)
            new = predictions.measured_at(
                Tables.read(pde, data, levels, 1, labels), needed, posterior
            )
            points = predictions.completed(asked, new, posterior)
            table = predictions.tabulate(posterior, points, quantities or [], reading_std)
        _hand_over(posterior, save, table, output)


@app.command()
def predict(
    model: given_as.Model,
    points: given_as.Points = None,
    at: given_as.At = None,
    output: given_as.Output = None,
    quantities: given_as.Quantities = None,
    readings: given_as.Readings = None,
    noise: given_as.Noise = None,
    reading_std: given_as.ReadingStd = False,
) -> None:
    """Predict from a saved model, at the positions in a table or at given values.

    With --readings, the field is that of new runs under the model's learned prior. They have its
    noise, unless --noise gives another.
    """
    with short_messages():
        points, values = options.parse_points([*(at or []), *([str(points)] if points else [])])
        levels = options.parse_noise(noise or [])
        check_outputs([output], [model, points, readings])
        if noise and readings is None:
            raise EPGPError("--noise is that of new readings. Give --readings, or leave it out.")

        from epgp.api.posterior import load
        from epgp.api.runs.posterior import applied
        from epgp.api.warning import warn_of
        from epgp.cli import predictions
        from epgp.tables.formats import check_table_format

        if output is not None:
            check_table_format(output)
        posterior = load(model)
        if readings is not None:
            posterior = applied(posterior, readings, levels)
            warn_of(posterior._complaints)
        fitted = posterior._fitted
        needed = predictions.needed_columns(posterior.pde, fitted.labels, quantities or [])
        asked = predictions.asked_for(points, values, posterior.pde, fitted.labels, needed)
        where = predictions.completed(asked, None, posterior)
        table = predictions.tabulate(posterior, where, quantities or [], reading_std)
        predictions.deliver(posterior, table, output)


def _report(model: Path, output: Path | None, table_of: "Callable[[Posterior], DataFrame]") -> None:
    with short_messages():
        check_outputs([output], [model])

        from epgp.api.posterior import load
        from epgp.cli import predictions

        posterior = load(model)
        predictions.deliver(posterior, table_of(posterior), output)


@app.command()
def parameters(model: given_as.Model, output: given_as.Output = None) -> None:
    """List the values, deviations and correlations of a saved model's learned coefficients."""
    _report(model, output, lambda posterior: posterior.parameter_table())


@app.command()
def sources(model: given_as.Model, output: given_as.Output = None) -> None:
    """List the place and the strength of each point source and crack tip of a saved model."""
    _report(model, output, lambda posterior: posterior.sources())


@app.command()
def sensors(model: given_as.Model, output: given_as.Output = None) -> None:
    """List the offset, the gain, the drift and the wild rows of each sensor of a saved model."""

    def listed(rows: list[int]) -> str:
        return " ".join(str(row + 1) for row in rows)

    def table_of(posterior: "Posterior") -> "DataFrame":
        table = posterior.sensors()
        return table.assign(wild_rows=table["wild_rows"].map(listed))

    _report(model, output, table_of)


@app.command()
def runs(model: given_as.Model, output: given_as.Output = None) -> None:
    """List the readings, the size and the noise of each run of a saved model, and the bad ones."""
    _report(model, output, lambda posterior: posterior.runs())


@app.command()
def cross_validate(
    model: given_as.Model, by: given_as.By = None, output: given_as.Output = None
) -> None:
    """Predict each sensor of a saved model from the others, and list the errors."""
    _report(model, output, lambda posterior: posterior.cross_validate(by))


@app.command()
def integral(
    model: given_as.Model,
    quantities: given_as.Integrands,
    over: given_as.Over = None,
    at: given_as.Times = None,
    output: given_as.Output = None,
) -> None:
    """Integrate quantities of a saved model over its region, or over walls."""

    def table_of(posterior: "Posterior") -> "DataFrame":
        from epgp.cli.answers import integral_table

        file, values = options.parse_points(at or [])
        if file:
            raise EPGPError(f"Cannot read {str(file)!r}. --at takes values, as in --at t=0,1.")
        return integral_table(posterior, quantities, over or [], values)

    _report(model, output, table_of)


@app.command()
def modes(
    equations: given_as.Equations,
    name: given_as.Eigenvalue,
    conditions: given_as.Conditions = None,
    count: given_as.Count = 6,
    bounds: given_as.Bounds = None,
    given: given_as.Given = None,
    shapes: given_as.Shapes = None,
    domain: given_as.Domain = None,
    variables: given_as.Variables = None,
    unknowns: given_as.Unknowns = None,
    tolerance: given_as.Tolerance = None,
    output: given_as.Output = None,
    picture: given_as.Drawing = None,
    save: given_as.SaveEach = None,
    seed: given_as.Seed = 0,
) -> None:
    """List the lowest eigenvalues of a system with homogeneous conditions."""
    with short_messages():
        outlines, box = options.parse_shapes(shapes or []), options.parse_domain(domain or [])
        models = [save.with_stem(f"{save.stem}-{n + 1}") for n in range(count)] if save else []
        check_outputs([output, picture, *models], options.shape_files(outlines))

        from epgp.api.plots.views import check_picture
        from epgp.cli import answers, predictions
        from epgp.storage.models import check_model_name
        from epgp.tables.formats import check_table_format

        for check, path in (
            (check_table_format, output),
            (check_picture, picture),
            (check_model_name, save),
        ):
            if path is not None:
                check(path)
        pde = _build_pde(equations, variables, unknowns, given, [name], None)
        name = pde.learned[0]
        pde = pde.with_parameters({name: epgp.Unknown(bounds=options.parse_bounds(bounds))})
        found = epgp.modes(
            pde,
            conditions or [],
            count,
            shapes=outlines,
            domain=box,
            tolerance=tolerance,
            seed=seed,
        )
        if not found:
            raise EPGPError("No mode was found.")
        for mode, model in zip(found, models, strict=False):
            _hand_over(mode, model, None, None)
        if picture:
            answers.draw_modes(found, name, picture)
            typer.echo(f"Wrote {picture}", err=True)
        predictions.deliver(found[0], answers.mode_table(found, name), output)


@app.command()
def plot(
    model: given_as.Model,
    output: given_as.Picture = Path("epgp-plot.png"),
    quantity: given_as.Drawn = None,
    kind: given_as.Kind = "auto",
    at: given_as.Fixed = None,
    frames: given_as.Frames = 30,
) -> None:
    """Draw or animate a saved model."""
    with short_messages():
        fixed = options.parse_fixed(at or [])
        animated = output.suffix.lower() == ".gif"
        if animated and kind != "auto":
            raise EPGPError("An animation shows the mean and its doubt. Leave out --kind.")
        check_outputs([output], [model])

        from epgp.api.posterior import load

        if animated:
            load(model).animate(output, quantity, at=fixed, frames=frames)
        else:
            load(model).plot(quantity, kind=kind, at=fixed, path=output)
        typer.echo(f"Wrote {output}", err=True)


@app.command()
def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PICTURE", help="A .png, .pdf or .svg file.")
    ] = Path("epgp-demo.png"),
    sensors: Annotated[int, typer.Option(min=1, help="The number of readings.")] = 400,
    seed: given_as.Seed = 0,
) -> None:
    """Reconstruct a 2D wave from scattered, noisy readings, and draw it."""
    with short_messages():
        from epgp.cli.demo import run_demo

        run_demo(output, sensors, seed)
