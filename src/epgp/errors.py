"""The errors and the warning that the library raises on purpose."""

from typing import Literal

from epgp.printable import printable

# The arguments that a refusal may blame. The command line has words of its own for each.
Option = Literal[
    "parameters",
    "variables",
    "unknowns",
    "domain",
    "conditions",
    "method",
    "tolerance",
    "noise",
    "columns",
    "positions",
    "header",
    "rate",
    "sensors",
    "runs",
    "shapes",
    "over",
    "at",
    "errors",
]


class EPGPError(ValueError):
    """A refusal. It names the cause and the remedy; `options` are the arguments at fault."""

    def __init__(self, message: str, *options: Option) -> None:
        super().__init__(printable(message))
        self.options = options


class EquationError(EPGPError):
    """An equation, expression or condition cannot be read, or is out of scope."""


class DataError(EPGPError):
    """A table, a file or a set of points cannot be used."""


class LimitError(EPGPError):
    """A job is past a stated limit of size, time or memory."""


class FitWarning(UserWarning):
    """A fit was returned, but falls short of what was asked of it."""
