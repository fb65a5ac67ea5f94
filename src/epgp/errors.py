"""The errors and the warning that the library raises on purpose."""


class EPGPError(ValueError):
    """A refusal. Its message names the cause and the remedy."""


class EquationError(EPGPError):
    """An equation, expression or condition cannot be read, or is out of scope."""


class DataError(EPGPError):
    """A table, a file or a set of points cannot be used."""


class LimitError(EPGPError):
    """A job is past a stated limit of size, time or memory."""


class FitWarning(UserWarning):
    """A fit misses something that it was told is exact. Its deviations include the miss."""
