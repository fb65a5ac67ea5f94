"""From the text of command-line options to the arguments of `PDE` and `fit`."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from epgp.errors import EPGPError


def parse_names(text: str | None) -> list[str] | None:
    return None if text is None else text.replace(",", " ").split()


def parse_errors(text: str) -> str | list[str]:
    return text if text == "auto" else [name for name in parse_names(text) or () if name != "none"]


def parse_coefficients(
    given: Sequence[str], learned: Sequence[str]
) -> tuple[dict[str, float], dict[str, float | None]]:
    """The values from `--set`, and the guesses, if any, from `--learn`."""
    set_usage = "--set takes a name and a number, as in --set c=340"
    learn_usage = "--learn takes a name, with or without a guess, as in --learn kappa=1e-6"
    values = {
        name: _number(text, set_usage) for name, text in _assignments(_listed(given), set_usage)
    }
    guesses = {
        name: _number(text, learn_usage) if text else None
        for name, text in _assignments(_listed(learned), learn_usage, value_optional=True)
    }
    if both := sorted(values.keys() & guesses.keys()):
        raise EPGPError(f"{', '.join(both)} is given to both --set and --learn. Choose one.")
    return values, guesses


def parse_inputs(items: Sequence[str]) -> dict[str, Any]:
    usage = "--input takes a name, with or without a style, as in --input P=held"
    words = (word for item in items for word in parse_names(re.sub(r"\s*=\s*", "=", item)) or ())
    return {name: style or None for name, style in _assignments(words, usage, value_optional=True)}


def parse_domain(items: Sequence[str]) -> dict[str, tuple[float | str, float | str]]:
    usage = "--domain takes a variable and a range, as in --domain t=0:3"
    box = {}
    for name, text in _assignments(items, usage):
        ends = text.strip("()[]").split("," if "," in text else ":")
        if len(ends) != 2:
            raise EPGPError(f"{text!r} is not a range. {usage}.")
        box[name] = (_position(ends[0], usage), _position(ends[1], usage))
    return box


def parse_fixed(items: Sequence[str]) -> dict[str, float | str]:
    usage = "--at takes a variable and its value, as in --at t=0.5"
    return {name: _label(text, usage) for name, text in _assignments(_listed(items), usage)}


def parse_points(items: Sequence[str]) -> tuple[Path | None, dict[str, list[float | str]]]:
    """From `--at`: any file, and the values of some variables."""
    usage = (
        "--at takes one file, or a variable and its values, as in --at z=0.2,0.3 or --at 'z (cm)=5'"
    )
    files = [Path(item) for item in items if "=" not in item or Path(item).exists()]
    if len(files) > 1:
        raise EPGPError(f"There are {len(files)} files of points. {usage}.")
    given = (
        part
        for item in items
        if Path(item) not in files
        for part in re.split(r",(?=\s*\w+\s*=)", item)
    )
    values = {
        name: [_label(own, usage) for own in text.split(",")]
        for name, text in _assignments(given, usage)
    }
    return next(iter(files), None), values


def parse_columns(items: Sequence[str]) -> dict[str, str]:
    return dict(_assignments(items, "--column takes a header and a name, as in --column Temp=T"))


def parse_shapes(items: Sequence[str]) -> dict[str, str]:
    return dict(_assignments(items, "--shape takes a name and a file, as in --shape rim=part.dxf"))


def shape_files(shapes: Mapping[str, str]) -> list[Path]:
    """The paths of the shapes, both with and without the name of a layer."""
    return [Path(own) for text in shapes.values() for own in (text, text.rpartition(":")[0]) if own]


def parse_bounds(text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        raise EPGPError(f"Cannot read {text!r}. --bounds takes a range, as in 0:inf.") from None
    return low, high


def parse_noise(items: Sequence[str]) -> float | dict[str, float | str] | None:
    usage = "--noise takes one number, or one entry per column, as in --noise u=0.1 --noise v=sigma"
    if not items:
        return None
    if len(items) == 1 and "=" not in items[0]:
        return _number(items[0], usage)
    levels: dict[str, float | str] = {}
    for column, text in _assignments(items, usage):
        try:
            levels[column] = float(text)
        except ValueError:
            levels[column] = text
    return levels


def _listed(items: Iterable[str]) -> list[str]:
    return [part for item in items for part in item.split(",")]


def _assignments(
    items: Iterable[str], usage: str, *, value_optional: bool = False
) -> list[tuple[str, str]]:
    found: dict[str, str] = {}
    for item in items:
        # The name of a layer's value may hold `<=`.
        name, text = (*map(str.strip, re.split(r"=(?![^\[]*\])", item, maxsplit=1)), "")[:2]
        if not name or not (text or value_optional):
            raise EPGPError(f"Cannot read {item!r}. {usage}.")
        if name in found:
            raise EPGPError(f"{name} is given twice. {usage}.")
        found[name] = text
    return list(found.items())


def _position(text: str, usage: str) -> float | str:
    """A number, or a date for the library to read."""
    return text.strip() if re.match(r"\s*\d{4}-\d\d-\d\d", text) else _number(text, usage)


def _label(text: str, usage: str) -> float | str:
    """A position, or a word that may name a run."""
    is_word = re.fullmatch(r"\s*(?!nan|inf)[^\W\d][\w .-]*", text, re.IGNORECASE)
    return text.strip() if is_word else _position(text, usage)


def _number(text: str, usage: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise EPGPError(f"{text!r} is not a finite number. {usage}.")
    return value
