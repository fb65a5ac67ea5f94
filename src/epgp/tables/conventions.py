"""Bringing a table to a model's names, units and dates."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from epgp.errors import DataError, EPGPError
from epgp.labels import DATES, Labels
from epgp.pde import PDE
from epgp.tables.dates import is_time_layout, read_times
from epgp.tables.frames import as_frame
from epgp.tables.headers import candidate_names, find_header, match_headers, split_unit
from epgp.tables.pairs import with_complex_columns, with_whole_times
from epgp.tables.units import conversion, derived_unit


def checked_columns(columns: object) -> tuple[tuple[str, str], ...]:
    pairs = tuple(columns.items()) if isinstance(columns, Mapping) else ()
    texts = all(isinstance(name, str) for _, name in pairs)
    if columns is not None and not (isinstance(columns, Mapping) and texts):
        raise DataError('`columns` must be a dict from header to name, like {"Temp": "T"}.')
    return tuple((str(header).strip(), name.strip()) for header, name in pairs)


class TableReader:
    """Reads tables one after another. The first unit that it meets for a name is the model's.

    `columns` maps headers to names, and `deviations` a quantity to the column of its noise.
    """

    def __init__(
        self,
        pde: PDE,
        labels: Labels,
        columns: Mapping[str, str] | None = None,
        deviations: object = None,
    ) -> None:
        self._pde, self._labels = pde, labels
        self._columns = dict(checked_columns(columns))
        self._unused = dict(self._columns)
        pairs = deviations.items() if isinstance(deviations, Mapping) else ()
        self._deviations = {column: name for name, column in pairs if isinstance(column, str)}
        self._units = dict(labels.units)
        self._conversions = dict.fromkeys(labels.conversions)
        self._seen: list[str] = []
        for header, name in self._columns.items():
            if name not in (*pde.variables, *self._deviations) and not self._is_observed(name):
                raise DataError(
                    f"The column {header!r} is mapped to {name!r}, which is no variable, unknown "
                    f"or expression in them. Put the header first, and then one of "
                    f"{', '.join((*pde.variables, *pde.unknowns))}."
                )

    def finished(self) -> Labels:
        """What is known after the last table."""
        if self._unused:
            raise DataError(
                f"No table has the column {next(iter(self._unused))!r}. The columns are "
                f"{', '.join(dict.fromkeys(self._seen)) or 'none'}."
            )
        return self.labels_so_far

    @property
    def labels_so_far(self) -> Labels:
        return replace(
            self._labels,
            units=tuple(self._units.items()),
            columns=tuple((dict(self._labels.columns) | self._columns).items()),
            conversions=tuple(self._conversions),
        )

    @property
    def expected(self) -> list[str]:
        """The words by which a file's header line is recognised."""
        mapped = (split_unit(h)[0] for h in (*self._columns, *dict(self._labels.columns)))
        own = (*self._pde.variables, *self._pde.unknowns, *self._deviations)
        return list(dict.fromkeys([*own, *mapped]))

    def read(self, source: object, points: bool = False) -> pd.DataFrame:
        """The table in the model's terms. Of `points`, only the positions matter."""
        pde = self._pde
        names = [*pde.variables, *pde.unknowns, *self._deviations]
        frame, described = as_frame(source, self.expected)
        frame = with_complex_columns(frame)
        headers = [str(column).strip() for column in frame.columns]
        self._seen += headers
        matched = match_headers(headers, names, self._mapping(headers, names))
        stated = {}
        for place, (header, name) in enumerate(zip(headers, matched, strict=True)):
            bare, unit = split_unit(header)
            if name == header and unit and not points and self._is_observed(bare):
                name = matched[place] = bare
            # `u(t, x)` lists a function's arguments, not its unit.
            arguments = {part.strip() for part in unit.split(",")} <= set(pde.variables)
            if name == header or (arguments and header.startswith(f"{bare}(")):
                unit = ""
            stated[name] = "1" if unit == "-" else unit or described.get(header, "")
        frame = frame.set_axis(matched, axis="columns")
        if frame.columns.has_duplicates:
            stated = {name: unit for name, unit in stated.items() if matched.count(name) == 1}
        for name in (n for n in pde.variables if n in stated and not is_time_layout(stated[n])):
            frame = with_whole_times(frame, name, names)
        return self._converted(frame, stated, points)

    def _mapping(self, headers: list[str], names: list[str]) -> dict[str, str]:
        for header in self._columns:
            if find_header(header, headers) is not None:
                self._unused.pop(header, None)
        # A model remembers its mapping, but a table that uses the model's own names needs none.
        present = {split_unit(header)[0] for header in headers}
        remembered = {h: name for h, name in self._labels.columns if name not in present}
        own = {h for h in remembered if candidate_names(h, names) == [h] and h in self._units}
        return {h: name for h, name in remembered.items() if h not in own} | self._columns

    def _is_observed(self, name: str) -> bool:
        try:
            self._pde.operator(name)
        except EPGPError:
            return False
        return True

    def _converted(self, frame: pd.DataFrame, stated: dict[str, str], points: bool) -> pd.DataFrame:
        pde = self._pde
        converted: list[str] = []
        wanted = [*pde.variables, *(() if points else pde.unknowns)]
        if not points:
            others = [name for name in stated if name not in (*wanted, *self._deviations)]
            wanted += filter(self._is_observed, others)
        for name in (name for name in wanted if name in stated):
            if name in pde.variables:
                frame[name], stated[name] = self._timed(frame[name], name, stated[name], points)
            if not stated[name] and name not in (*pde.variables, *pde.unknowns) and converted:
                raise DataError(
                    f"The column {name!r} has no unit, but {', '.join(converted)} had to be "
                    "converted. Put its unit in its header."
                )
            target = self._target(name, stated[name]) if stated[name] else ""
            self._units[name] = self._units.get(name) or target
            factor, offset = self._conversion(name, stated[name], target)
            if (factor, offset) != (1, 0):
                if points and not self._labels.unit(name) and not self._labelled_peers(name):
                    raise DataError(
                        f"The points have {name} in {stated[name]} beside columns in {target}, and "
                        "the model's unit is not known. Give them all in the unit of the data."
                    )
                frame[name] = _scaled(frame[name], factor, offset)
                converted.append(name)
                self._conversions[f"{name} from {stated[name]} to {target}"] = None
        for column, name in self._deviations.items():
            if column in stated and name in stated:
                target = self._units.get(name, "")
                factor = self._conversion(column, stated[column] or stated[name], target)[0]
                frame[column] = _scaled(frame[column], factor, 0.0)
        return frame

    def _labelled_peers(self, name: str) -> bool:
        return any(self._labels.unit(peer) for peer in self._peers(name))

    def _timed(self, cells: pd.Series, name: str, unit: str, points: bool) -> tuple[pd.Series, str]:
        cells = read_times(cells, unit)
        dated = cells.dtype.kind == "M"
        # Bare numbers may ask a dated model for seconds since 1970.
        excused = cells.isna().all() or (points and not dated and not unit)
        if name in self._units and dated != (self._units[name] == DATES) and not excused:
            here, there = ("dates", "numbers") if dated else ("numbers", "dates")
            raise DataError(
                f"The column {name!r} holds {here} here, but {there} in the first data. "
                "Use one kind of time throughout."
            )
        if cells.dtype.kind == "m":
            return cells.dt.total_seconds(), "s"
        return cells, DATES if dated else "" if is_time_layout(unit) else unit

    def _peers(self, name: str) -> list[str]:
        """The names that must share this one's unit: space, or the components of one vector."""
        variables = self._pde.variables
        if name in variables:
            return [other for other in variables if "t" not in (name, other)]
        stems = [name.removesuffix(v) for v in variables if name.endswith(v) and name != v]
        return [s + v for s in stems for v in variables if s + v in self._pde.unknowns]

    def _target(self, name: str, unit: str) -> str:
        """The model's unit for a column that states `unit`."""
        if unit == DATES:
            return unit
        if known := self._units.get(name):
            return known
        if name not in (*self._pde.variables, *self._pde.unknowns):
            derived = derived_unit(self._pde, self._units, name)
            return derived or unit
        for other in filter(None, map(self._units.get, self._peers(name))):
            # Time may go by another name than t, and is then no part of space.
            timed = other != unit and [u for u in (unit, other) if u == DATES or conversion(u, "s")]
            if not (name in self._pde.variables and timed and len(timed) == 1):
                return other
        # The u and v of a flow are components too, though their names do not say so.
        alike = self._pde.unknowns if name in self._pde.unknowns else ()
        units = filter(None, map(self._units.get, alike))
        return next((other for other in units if conversion(unit, other)), unit)

    def _conversion(self, name: str, unit: str, target: str) -> tuple[float, float]:
        found = conversion(unit, target) if unit and target else (1.0, 0.0)
        if found is None:
            raise DataError(
                f"The column {name!r} is in {unit!r}, which cannot be converted to {target!r}, "
                "the unit that the other columns call for. Correct the header, or convert it."
            )
        return found


def _scaled(cells: pd.Series, factor: float, offset: float) -> pd.Series:
    if cells.dtype.kind in "iufc":
        return cells * factor + offset

    def scaled(cell: Any) -> Any:
        try:
            return (float(cell) if isinstance(cell, str) else cell) * factor + offset
        except (TypeError, ValueError):
            return cell  # It is refused later, with its row.

    return cells.astype(object).map(scaled)


def read_points(source: object, pde: PDE, labels: Labels) -> pd.DataFrame:
    """A table of positions in the terms of a finished model."""
    return TableReader(pde, labels).read(source, points=True)
