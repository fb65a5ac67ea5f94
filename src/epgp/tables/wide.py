"""Tables with a column for each sensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from epgp.arrays import Array
from epgp.equations.parser import NAME
from epgp.errors import DataError
from epgp.pde import PDE
from epgp.tables.frames import as_frame
from epgp.tables.headers import is_expected, match_headers, split_unit
from epgp.tables.meanings import factor_columns
from epgp.tables.readings import PLACE, positions
from epgp.tables.wanted import Wanted
from epgp.tables.words import is_value

QUANTITY = "quantity"


@dataclass(frozen=True, eq=False)
class Station:
    """Columns, by their quantities, that were read at one `place`. `label` names the sensor.

    A coordinate that is text is a formula of learned coefficients.
    """

    label: str
    place: Mapping[str, float | str]
    columns: Mapping[str, Array]


def stations_of(columns: Sequence[Station]) -> list[Station]:
    """Single columns joined by their place. Two of one quantity there stay two sensors."""
    joined: list[Station] = []
    for own in columns:
        partners = (
            s for s in joined if s.place == own.place and not s.columns.keys() & own.columns
        )
        if partner := next(partners, None):
            both = {**partner.columns, **own.columns}
            joined[joined.index(partner)] = Station(
                f"{partner.label}, {own.label}", own.place, both
            )
        else:
            joined.append(own)
    return joined


def melted(shared: pd.DataFrame, stations: Sequence[Station]) -> pd.DataFrame:
    """A row for each station in each row. The `shared` columns hold for all of them."""
    table = shared.iloc[np.repeat(np.arange(len(shared)), len(stations))].reset_index(drop=True)
    learned = [{v: at for v, at in s.place.items() if isinstance(at, str)} for s in stations]
    every: list[dict[str, Any]] = [
        {**station.place, **dict.fromkeys(own, np.nan), **station.columns}
        for station, own in zip(stations, learned, strict=True)
    ]
    if any(learned):
        texts = [";".join(f"{v}={formula}" for v, formula in own.items()) for own in learned]
        table[PLACE] = pd.Categorical(texts)[np.tile(np.arange(len(texts)), len(shared))]
    for name in dict.fromkeys(name for own in every for name in own):
        others = shared[name].to_numpy() if name in shared else np.nan
        parts = (np.broadcast_to(own.get(name, others), len(shared)) for own in every)
        table[name] = np.stack(list(parts), axis=1).ravel()
    return table


def _coordinate(pde: PDE, frame: pd.DataFrame, name: str, row: int) -> str:
    """A cell of a table of positions: a formula of the coefficients, or a number."""
    is_formula = frame[name].map(
        lambda cell: (
            bool(set(NAME.findall(str(cell))) & set(pde.parameters)) and not is_value(str(cell))
        )
    )
    if is_formula.iloc[row]:
        return str(frame[name].iloc[row]).strip()
    cells = frame[[name]].mask(is_formula, axis="index")
    return repr(float(positions(cells, [name], np.arange(len(frame)) == row)[row, 0]))


def placed_columns(pde: PDE, source: object) -> dict[str, str]:
    """From a table with a row for each sensor's column: what those stand for, as in `columns`."""
    names = [*pde.variables, QUANTITY]
    frame, described = as_frame(
        source, Wanted(names, is_label=lambda own: not is_expected(own, names))
    )
    frame = frame.reset_index() if frame.index.dtype.kind == "O" else frame
    headers = [str(header).strip() for header in frame.columns]
    frame = frame.set_axis(matched := match_headers(headers, names), axis="columns")
    variables = [name for name in pde.variables if name in matched]
    texts = dict.fromkeys(map(str, frame[QUANTITY])) if QUANTITY in matched else {}
    factors = {text: factor_columns(pde, {"": text}) for text in texts}
    used = dict.fromkeys(name for own in factors.values() for name in own)
    frame = frame.set_axis(matched := match_headers(headers, [*names, *used]), axis="columns")
    others = [name for name in matched if name not in (*names, *used)]
    if not variables or not others or (len(pde.unknowns) > 1 and QUANTITY not in matched):
        raise DataError(
            f"The table of positions has the columns {', '.join(headers)}. It needs first one with "
            f"the sensors' headers, then their places among {', '.join(pde.variables)}, and, with "
            f"several unknowns, one named {QUANTITY}.",
            "positions",
        )
    units = {
        n: split_unit(h)[1] or described.get(h, "") for n, h in zip(matched, headers, strict=True)
    }
    worded = (name for name in others if not frame[name].dropna().map(str).map(is_value).all())
    sensors = frame[next(worded, others[0])]
    if (repeated := sensors.duplicated()).any():
        raise DataError(
            f"The table of positions lists {sensors[repeated].iloc[0]!r} twice.", "positions"
        )
    quantities = frame[QUANTITY] if QUANTITY in matched else [pde.unknowns[0]] * len(frame)
    columns = {}
    for row, (sensor, quantity) in enumerate(zip(sensors, quantities, strict=True)):
        own = [*variables, *(name for name in factors.get(quantity, ()) if name in matched)]
        parts = (f"{v}={_coordinate(pde, frame, v, row)} {units[v]}".strip() for v in own)
        columns[str(sensor).strip()] = f"{quantity} at {', '.join(parts)}"
    return columns
