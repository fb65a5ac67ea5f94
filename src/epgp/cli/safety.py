"""Mistakes and Ctrl-C end in a short message, and leave existing files as they were."""

import os
import signal
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import typer

from epgp.errors import DataError, EPGPError, Option
from epgp.printable import printable
from epgp.tables.files import check_destination

# The status that shells give to a program that Ctrl-C has ended.
INTERRUPTED = 128 + signal.SIGINT
# The command line's words for the library's arguments.
_OPTIONS: dict[Option, str] = {
    "parameters": "--set NAME=VALUE or --learn NAME",
    "variables": "--variables",
    "unknowns": "--unknowns",
    "domain": "--domain",
    "conditions": "--condition TEXT",
    "method": "--method or --lines",
    "tolerance": "--tolerance",
    "noise": "--noise",
    "columns": '--column "HEADER=NAME"',
    "positions": "--positions TABLE",
    "header": '--header "NAME NAME ..."',
    "rate": "--rate SAMPLES_PER_SECOND",
    "sensors": "--sensors COLUMN",
    "runs": "--runs COLUMN",
    "shapes": "--shape NAME=FILE",
    "over": "--over WALL",
    "at": "--at NAME=VALUE",
    "errors": "--errors auto, none or a list",
}


def _fail(message: object, arguments: Sequence[Option] = ()) -> NoReturn:
    typer.echo(printable(f"Error: {message}"), err=True)
    if arguments:
        typer.echo(
            f"On the command line: {'; '.join(map(_OPTIONS.__getitem__, arguments))}.", err=True
        )
    raise typer.Exit(1)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    typer.echo(printable(f"Warning: {' '.join(str(message).split())}"), err=True)


@contextmanager
def _unwrapping_interrupts() -> Iterator[None]:
    """Imports and compiled code may wrap the interrupt in an error of their own."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, KeyboardInterrupt):
            cause = cause.__context__
        if cause is None:
            raise
        raise KeyboardInterrupt from None


@contextmanager
def short_messages() -> Iterator[None]:
    try:
        with _unwrapping_interrupts(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            yield
    except KeyboardInterrupt:
        typer.echo("Interrupted.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    except BrokenPipeError:
        raise  # Typer ends quietly when the reader, such as `head`, has left.
    except EPGPError as refusal:
        _fail(refusal, refusal.options)
    except OSError as refusal:
        _fail(refusal)
    except MemoryError:
        _fail("out of memory. Use fewer rows or fewer points.")
    except Exception as fault:
        if os.environ.get("EPGP_TRACEBACK"):
            raise
        _fail(
            f"unexpected {type(fault).__name__}: {fault!s:.200}\n"
            "This is a fault in epgp. Set EPGP_TRACEBACK=1 for the details, and report them."
        )


def check_inputs(equations: str, data: Sequence[Path]) -> None:
    """Name the slips that would otherwise end in a puzzling message about the equations."""
    if any("=" in str(path) and not path.exists() for path in data):
        order = "Put the equations first" if "=" not in equations and "." in equations else ""
        raise EPGPError(
            f"{order or 'Put the equations in quotes'}, as in: "
            'epgp fit "u_t = k*u_xx" data.csv --learn k'
        )


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Refuse outputs that cannot be written, or that would replace an input or each other."""
    named = [path for path in outputs if path is not None]
    for place, output in enumerate(named):
        check_destination(output)
        if output.is_file() and any(p and p.exists() and output.samefile(p) for p in inputs):
            raise DataError(f"{output} is also an input, and would be lost. Choose another output.")
        if any(p and p.is_dir() and output.resolve().is_relative_to(p.resolve()) for p in inputs):
            raise DataError(f"{output} lies in a folder that is an input. Choose another output.")
        if any(output.resolve() == other.resolve() for other in named[:place]):
            raise DataError(f"{output} is named for two outputs. Give each its own file.")
