"""Which variable is time. Nothing else in the package looks at a variable's name for that."""

from collections.abc import Iterable, Sequence

TIME_NAMES = ("t", "time", "Time", "TIME", "tau", "τ")
"""Of several, the first is time and the others are space, as an age `tau` is beside `t`. `T` and
`s` are not among them: they are more often a temperature and a length along a curve."""

DEFAULT_TIME = TIME_NAMES[0]


def time_name(variables: Iterable[str]) -> str | None:
    present = set(variables)
    return next((name for name in TIME_NAMES if name in present), None)


def time_axis(variables: Sequence[str]) -> int | None:
    name = time_name(variables)
    return None if name is None else variables.index(name)


def input_axis(variables: Sequence[str]) -> int | None:
    """The variable of which inputs are functions: the only one, or else time."""
    return 0 if len(variables) == 1 else time_axis(variables)


def space_names(variables: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name in variables if name != time_name(variables))


def in_standard_order(variables: Iterable[str]) -> tuple[str, ...]:
    """Time first, then alphabetically."""
    names = sorted(set(variables))
    return tuple(sorted(names, key=lambda name: name != time_name(names)))


def primed(variables: Sequence[str]) -> str:
    """The variable in which a prime differentiates: the only one, or else time."""
    return variables[0] if len(variables) == 1 else time_name(variables) or DEFAULT_TIME
