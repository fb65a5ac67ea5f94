"""The commands and their options. Each imports the numerics itself, so that `--help` is fast."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from epgp.cli import options
from epgp.errors import EPGPError

if TYPE_CHECKING:
    from epgp.pde import PDE

# Without markup, brackets in users' equations and headers are printed as they were typed.
app = typer.Typer(
    help="Gaussian processes that solve linear constant-coefficient differential equations.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Equations = Annotated[
    str,
    typer.Argument(
        metavar="EQUATIONS",
        help='Equations split by ";", such as "u_t = k*u_xx". Put -- before a leading minus.',
    ),
]
Variables = Annotated[
    str | None, typer.Option(metavar="NAMES", help='Such as "t x y". Vector operators need them.')
]
Unknowns = Annotated[
    str | None,
    typer.Option(metavar="NAMES", help='Such as "u v p". Default: the differentiated names.'),
]
Given = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="A coefficient's value. Repeatable."),
]
Learned = Annotated[
    list[str] | None,
    typer.Option("--learn", metavar="NAME[=GUESS]", help="A coefficient to learn. Repeatable."),
]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]


@contextmanager
def _refusals_as_messages() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # Typer ends quietly when the reader, such as `head`, has left.
    except (EPGPError, OSError) as refusal:
        typer.echo(f"Error: {refusal}", err=True)
        raise typer.Exit(1) from refusal
    except MemoryError as refusal:
        typer.echo("Error: out of memory. Use fewer rows or fewer points.", err=True)
        raise typer.Exit(1) from refusal


def _build_pde(
    equations: str,
    variables: str | None,
    unknowns: str | None,
    given: list[str] | None,
    learned: list[str] | None,
) -> "PDE":
    values, guesses = options.parse_coefficients(given or [], learned or [])

    from epgp.pde import PDE, Unknown

    return PDE(
        equations,
        variables=options.parse_names(variables),
        unknowns=options.parse_names(unknowns),
        parameters={**values, **{name: Unknown(guess) for name, guess in guesses.items()}},
    )


@app.command()
def explain(
    equations: Equations,
    variables: Variables = None,
    unknowns: Unknowns = None,
    given: Given = None,
    learned: Learned = None,
) -> None:
    """Print a system's characteristic varieties and multipliers."""
    with _refusals_as_messages():
        typer.echo(_build_pde(equations, variables, unknowns, given, learned).explain())


@app.command()
def fit(
    equations: Equations,
    data: Annotated[
        list[Path],
        typer.Argument(
            metavar="DATA", help="CSV files with a column per variable and observed quantity."
        ),
    ],
    given: Given = None,
    learned: Learned = None,
    at: Annotated[
        Path | None,
        typer.Option(metavar="POINTS", help="CSV file of positions. Default: those of the data."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT", help="CSV file. Default: standard output."),
    ] = None,
    quantities: Annotated[
        list[str] | None,
        typer.Option(
            "--quantities",
            "-q",
            metavar="EXPRESSION",
            help='What to predict, such as "v_x - u_y". Repeatable. Default: the unknowns.',
        ),
    ] = None,
    variables: Variables = None,
    unknowns: Unknowns = None,
    noise: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[COLUMN=]STD",
            help="A standard deviation (0 is exact), or a column of them, as in u=sigma. "
            "Repeatable. Default: learned.",
        ),
    ] = None,
    domain: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=LOW:HIGH",
            help="Where answers are wanted. Repeatable. Default: round the data and the points.",
        ),
    ] = None,
    conditions: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help='Such as "u = 0 on x = 0". Repeatable.'),
    ] = None,
    method: Annotated[str, typer.Option(metavar="NAME", help="auto, epgp or s-epgp.")] = "auto",
    seed: Seed = 0,
    device: Annotated[str, typer.Option(metavar="NAME", help="Where to compute.")] = "cpu",
) -> None:
    """Fit measurements and predict the field, with its standard deviation.

    Predictions are CSV, with columns such as u and u_std. The summary goes to standard error.
    """
    with _refusals_as_messages():
        noise_levels = options.parse_noise(noise or [])
        box = options.parse_domain(domain or [])

        from epgp.api import fitting
        from epgp.cli import predictions
        from epgp.io.tables import read_table, write_table

        if output is not None:
            predictions.check_output(output, inputs=data if at is None else [*data, at])
        pde = _build_pde(equations, variables, unknowns, given, learned)
        names = [*pde.variables, *pde.unknowns]
        tables = [read_table(path, names) for path in data]
        points = measured = predictions.positions(data, tables, pde.variables)
        if at is not None:
            points = predictions.positions([at], [read_table(at, names)], pde.variables)
            box = {**predictions.reach_beyond(measured, points), **box}
        posterior = fitting.fit(
            pde,
            tables[0] if len(tables) == 1 else tables,
            conditions=conditions or (),
            domain=box or None,
            method=method,
            noise=noise_levels,
            seed=seed,
            device=device,
        )
        typer.echo(posterior.summary(), err=True)
        field = posterior.predict(points, quantities=quantities or None)
        table = predictions.tabulate(points, field.mean, field.std)
        if output is None:
            table.to_csv(sys.stdout, index=False, lineterminator="\n")
        else:
            write_table(table, output)
            typer.echo(f"Wrote {len(table)} rows to {output}", err=True)


@app.command()
def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PICTURE", help="A .png, .pdf or .svg file.")
    ] = Path("epgp-demo.png"),
    sensors: Annotated[int, typer.Option(min=1, help="The number of readings.")] = 400,
    seed: Seed = 0,
) -> None:
    """Reconstruct a 2D wave from scattered, noisy readings, and draw it."""
    with _refusals_as_messages():
        from epgp.cli.demo import run_demo

        run_demo(output, sensors, seed)
