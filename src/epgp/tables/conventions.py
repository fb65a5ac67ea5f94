"""Bringing a table to a model's names, units and dates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from epgp.errors import DataError
from epgp.labels import DATES, Labels
from epgp.pde import PDE
from epgp.tables.dates import Forms, forms_of, read_times, refuse_serial_dates
from epgp.tables.epochs import since_an_epoch
from epgp.tables.fills import CodeCounts, without_codes
from epgp.tables.formats import OWN_RATE
from epgp.tables.frames import Role, as_frame
from epgp.tables.headers import candidate_names, find_header, is_expected, split_place, split_unit
from epgp.tables.layouts import describes_times
from epgp.tables.logs import as_levels
from epgp.tables.meanings import (
    Meaning,
    factor_columns,
    is_observed,
    mapped_meanings,
    meanings_of,
    self_described,
)
from epgp.tables.model_units import ModelUnits
from epgp.tables.pairs import with_complex_columns, with_whole_times
from epgp.tables.rates import COUNTED, checked_rate, with_counted_times
from epgp.tables.readings import DEFINED_AS, RUN, SENSOR, measurements, numbers, positions
from epgp.tables.run_labels import run_keys
from epgp.tables.sensors import key_of, labelled
from epgp.tables.wanted import Wanted, column_name, column_number
from epgp.tables.wide import Station, melted, stations_of


def checked_columns(columns: object) -> dict[str, str]:
    pairs = tuple(columns.items()) if isinstance(columns, Mapping) else ()
    texts = all(isinstance(name, str) for _, name in pairs)
    if columns is not None and not (isinstance(columns, Mapping) and texts):
        raise DataError('`columns` must be a dict from header to name, like {"Temp": "T"}.')
    return {str(header).strip(): name.strip() for header, name in pairs}


@dataclass(frozen=True)
class Traits:
    """What depends on a whole column, by header: its possible date formats, and its counts of fill
    codes. The traits of a table's partitions add up to the table's."""

    forms: Mapping[str, Forms]
    spreads: Mapping[str, CodeCounts]

    def __add__(self, other: Traits) -> Traits:
        forms = {h: own & other.forms.get(h, own) for h, own in self.forms.items()}
        spreads = {
            h: self.spreads[h] + other.spreads[h] for h in self.spreads.keys() & other.spreads
        }
        return Traits({**other.forms, **forms}, {**self.spreads, **other.spreads, **spreads})


class TableReader:
    """Reads tables one after another. The first unit that it meets for a name is the model's.

    `columns` maps headers to what they stand for, and `deviations` a quantity to the column of its
    noise. `rate` gives the times of tables that have none. `width` is how many rows each row of
    the last table became.
    """

    def __init__(
        self,
        pde: PDE,
        labels: Labels,
        columns: Mapping[Any, str] | None = None,
        deviations: object = None,
        rate: float | None = None,
    ) -> None:
        self._pde, self._labels, self._units = pde, labels, ModelUnits(pde, labels)
        self._columns, self._rate = checked_columns(columns), checked_rate(pde, rate)
        pairs = deviations.items() if isinstance(deviations, Mapping) else ()
        self._deviations = {column: name for name, column in pairs if isinstance(column, str)}
        self._map()
        self._sensors, self._fills = dict.fromkeys(labels.sensors), dict.fromkeys(labels.fills)
        self.seen: dict[str, None] = {}
        self.ignored: dict[str, None] = {}
        self.width = 1

    def _map(self) -> None:
        pde, remembered = self._pde, dict(self._labels.columns)
        self._factors = factor_columns(pde, remembered | self._columns)
        self._names = [
            *pde.variables,
            *pde.unknowns,
            *pde.inputs,
            *self._deviations,
            *self._factors,
        ]
        # An earlier table may have had columns of deviations that these do not.
        earlier = [*self._names, *(split_unit(text)[0] for text in remembered.values())]
        self._mapped = mapped_meanings(pde, remembered, earlier)
        self._mapped |= mapped_meanings(pde, self._columns, self._names)

    def finished(self) -> Labels:
        """What is known after the last table."""
        asked = (header for header in self._columns if f"column {header}" not in self._columns)
        if unused := [h for h in asked if find_header(h, list(self.seen)) is None]:
            raise DataError(
                f"No table has the column {unused[0]!r}. The columns are "
                f"{', '.join(self.seen) or 'none'}."
            )
        return self.labels_so_far

    @property
    def labels_so_far(self) -> Labels:
        return replace(
            self._labels,
            units=tuple(self._units.units.items()),
            columns=tuple((dict(self._labels.columns) | self._columns).items()),
            conversions=tuple(self._units.conversions),
            sensors=tuple(self._sensors),
            fills=tuple(self._fills),
        )

    def _mapping(self, headers: list[str]) -> dict[str, Meaning]:
        """The column mappings that apply to these headers. A model remembers its mapping, but a
        table that uses the model's own names needs none."""
        present, units = {split_unit(header)[0] for header in headers}, self._units.units
        return {
            header: own
            for header, own in self._mapped.items()
            if header in self._columns
            or (own.place or own.combination or own.name not in present)
            and not (candidate_names(header, self._names) == [header] and header in units)
        }

    def _role(self, header: str) -> Role:
        """The role of a variable of a dataset."""
        stem = header.removesuffix("_real").removesuffix("_imag")
        (own,) = meanings_of(self._pde, [stem], self._names, self._mapping([stem]))
        if own.is_measured(self._pde) or self_described(self._pde, [stem]):
            return "measured"
        return "shared" if own.name in (*self._names, *self._label_columns) else None

    def _numbered(self, headers: list[str]) -> list[str]:
        """The headers, with `column 4` for a header that is asked for by its number.

        Bare numbers count columns only in a table that has none of them for a header.
        """
        keys = [key for key in self._columns if key.isdecimal()]
        for key in keys if set(keys).isdisjoint(headers) else ():
            if (number := column_number(f"column {key}")) and number <= len(headers):
                name = column_name(number)
                self._columns[name], self._mapped[name] = self._columns[key], self._mapped[key]
        renamed = list(headers)
        for name in self._mapping(headers):
            if (number := column_number(name)) and number <= len(headers) and name not in headers:
                bare, unit = split_unit(own := headers[number - 1])
                # A number that the model only remembers gives way to one of its names.
                is_named = is_expected(own, self._names) or is_observed(self._pde, bare)
                if name in self._columns or not is_named:
                    renamed[number - 1] = f"{name} [{unit}]" if unit else name
        return renamed

    @property
    def _label_columns(self) -> list[str]:
        """The columns of the sensors and of the runs, unless that is an input too."""
        columns = self._labels.sensor_column, self._labels.run_column
        return [name for name in columns if name is not None and name not in self._pde.inputs]

    def _is_header_of(self, column: str, header: str) -> bool:
        """Like other columns, one of labels may differ from its name in case or by a unit."""
        is_alike = find_header(column, [header]) is not None
        return header == column or (is_alike and not is_expected(header, self._names))

    def _wanted(self) -> Wanted:
        names = [*self._names, *self._mapped, *(split_unit(h)[0] for h in self._mapped)]
        names += filter(None, [self._labels.run_column])
        keys = (*self._mapped, *(f"column {key}" for key in self._columns))
        return Wanted(
            names,
            self._labels.header,
            set(filter(None, map(column_number, keys))),
            lambda header: any(self._is_header_of(own, header) for own in self._label_columns),
            counts_rows=self._rate is not None,
        )

    def _opened(self, source: object) -> tuple[pd.DataFrame, list[Meaning]]:
        """The table under its own headers, and what each stands for."""
        frame, described = as_frame(source, self._wanted(), self._role)
        own_rate, given = frame.attrs.get(OWN_RATE), [str(c).strip() for c in frame.columns]
        headers = self._numbered(given)
        for column in (name for name in self._label_columns if name not in headers):
            headers = [column if self._is_header_of(column, own) else own for own in headers]
        described = {new: described.get(old, "") for old, new in zip(given, headers, strict=True)}
        # A recording of one channel needs no name for the only unknown.
        if own_rate and len(self._pde.unknowns) == 1 and headers == ["channel 1"]:
            headers = headers if headers[0] in self._mapped else [*self._pde.unknowns]
        frame = with_complex_columns(frame.set_axis(headers, axis="columns"))
        headers = list(frame.columns)
        if described_here := self_described(self._pde, headers):
            self._columns = {h: h for h in described_here if h not in self._mapped} | self._columns
            self._map()
        meanings = meanings_of(self._pde, headers, self._names, self._mapping(headers))
        names = {own.name for own in meanings}
        # A log may have times of its own, beside readings at a rate.
        is_timed_log = all(names & {*own} for own in (self._pde.inputs, self._pde.variables))
        is_timed_log = is_timed_log and not any(own.is_measured(self._pde) for own in meanings)
        if (rate := self._rate or own_rate) and not is_timed_log:
            frame, meanings = with_counted_times(
                self._pde, frame, meanings, rate, self._label_columns
            )
            headers = list(frame.columns)
        for place in range(len(headers) if self._labels.missing else 0):
            if headers[place] not in (*self._label_columns, COUNTED):
                frame.isetitem(
                    place, without_codes(frame.iloc[:, place], self._labels.missing).array
                )
        for place in (n for n, own in enumerate(meanings) if own.name in self._pde.inputs):
            frame.isetitem(place, as_levels(frame.iloc[:, place]).array)
        pairs = zip(headers, meanings, strict=True)
        return frame, [replace(own, unit=own.unit or described.get(h, "")) for h, own in pairs]

    def traits(self, source: object) -> Traits:
        """The traits of a part of a table."""
        frame, meanings = self._opened(source)
        forms, spreads = {}, {}
        for (header, cells), own in zip(frame.items(), meanings, strict=True):
            is_time = own.name in self._pde.variables or cells.dtype.kind == "O"
            if is_time and (found := forms_of(cells, own.unit)) is not None:
                forms[str(header)] = found
            if cells.dtype.kind in "iuf":
                spreads[str(header)] = CodeCounts.of(numbers(cells.to_frame(), str(header)))
        return Traits(forms, spreads)

    def read(
        self, source: object, points: bool = False, whole: Traits | None = None
    ) -> pd.DataFrame:
        """The table in the model's terms, with a row for each position.

        Of `points`, only the positions matter. A part of a table needs the traits of the `whole`.
        """
        (frame, meanings), pde = self._opened(source), self._pde
        headers, whole = list(frame.columns), whole or Traits({}, {})
        self.seen |= dict.fromkeys(headers)
        self._units.start_table()
        for place, (header, own) in enumerate(zip(headers, meanings, strict=True)):
            if own.name in pde.variables and not own.unit:
                refuse_serial_dates(frame.iloc[:, place], header, own.name)
            is_used = own.name in self._names or own.is_measured(pde)
            if (
                is_used
                and not points
                and header != COUNTED
                and frame.dtypes.iloc[place].kind in "iuf"
            ):
                column, spread = frame.iloc[:, [place]], whole.spreads.get(header)
                frame.isetitem(
                    place, self._without_fill_codes(column, spread, own.name in pde.inputs)
                )
        plain = [place for place, own in enumerate(meanings) if not own.place]
        names = [meanings[place].name for place in plain]
        table = frame.iloc[:, plain].set_axis(names, axis="columns")
        once = [place for place in plain if names.count(meanings[place].name) == 1]
        units = {meanings[place].name: meanings[place].unit for place in once}
        forms = {meanings[place].name: whole.forms.get(headers[place]) for place in once}
        table = self._with_positions(table, units, forms, points)
        for name in (name for name in self._factors if units.get(name)):
            table[name] = self._units.converted(name, table[name], units[name], points)
        combined = {own.name: own.combination for own in meanings if own.combination and not points}
        for name, combination in combined.items():
            self._units.add_combination(name, combination)
        wide = [] if points else [place for place, own in enumerate(meanings) if own.place]
        columns = [self._station(frame.iloc[:, [place]], meanings[place]) for place in wide]
        measured = [] if points else [n for n in units if n in combined or is_observed(pde, n)]
        for name in sorted(measured, key=lambda name: (*pde.unknowns, name).index(name)):
            table[name] = self._units.converted(name, table[name], units[name])
        for name in (name for name in pde.inputs if name in units):
            table[name] = self._units.converted(name, table[name], units[name])
        for deviation, name in self._deviations.items():
            if deviation in units and name in self._units.units:
                unit = units[deviation] or units.get(name, "")
                table[deviation] = self._units.as_difference(name, table[deviation], unit)
        self.width = 1
        table = self._long(table, measured, stations_of(columns)) if columns else table
        texts = {name: own.root.span.source for name, own in combined.items()}
        return (
            table.rename(columns={n: n + DEFINED_AS + text for n, text in texts.items()})
            if texts
            else table
        )

    def _without_fill_codes(
        self, column: pd.DataFrame, spread: CodeCounts | None, is_input: bool
    ) -> Any:
        values = numbers(column, header := str(column.columns[0]))
        spread = spread or CodeCounts.of(values)
        if is_input and spread.low == spread.high and 0 < max(spread.codes, default=0) < 1e19:
            return column[header]  # It is a switch, whose upper level looks like a code.
        for code, count in spread.fills.items():
            self._fills[f"{code:.7g} in {header} ({count} cell{'s' * (count > 1)})"] = None
        return spread.blanked(values) if spread.fills else column[header]

    def _with_positions(
        self,
        table: pd.DataFrame,
        units: dict[str, str],
        forms: dict[str, Forms | None],
        points: bool,
    ) -> pd.DataFrame:
        pde, known = self._pde, self._units.units

        def times(name: str) -> pd.Series:
            is_time = name in pde.variables and pde.variables.index(name) == pde.time
            is_time &= known.get(name, DATES) == DATES
            unit = units[name] if name in pde.variables else split_unit(name)[1]
            return read_times(table[name], unit, forms.get(name), is_time)

        for name in (name for name in pde.variables if name in units):
            table[name], units[name] = since_an_epoch(table[name], units[name])
            unit, _, epoch = units[name].partition(" since ")
            table = with_whole_times(table, name, unit, self._names, times)
            cells, unit = table[name], "" if describes_times(unit) else unit
            is_dated = cells.dtype.kind == "M"
            # Bare numbers may ask a dated model for seconds since 1970.
            is_excused = cells.isna().all() or (points and not is_dated and not unit)
            if name in known and is_dated != (known[name] == DATES) and not is_excused:
                here, there = ("dates", "numbers") if is_dated else ("numbers", "dates")
                raise DataError(
                    f"The column {name!r} holds {here} here, but {there} in the first data. "
                    "Use one kind of time throughout."
                )
            if cells.dtype.kind == "m":
                cells, unit = cells.dt.total_seconds(), "s"
            table[name] = self._units.converted(name, cells, DATES if is_dated else unit, points)
            if epoch and not is_dated:
                table[name] = self._units.from_first_epoch(name, table[name], epoch)
        return table

    def _coordinate(self, name: str, at: float | str, unit: str) -> float | str:
        """A coordinate of a sensor, in the model's unit. A learned coefficient keeps the `unit`."""
        if name in self._factors and not unit:
            return at
        given = [0.0, 1.0] if isinstance(at, str) else [at]
        first, *one = self._units.converted(name, pd.Series(given), unit).tolist()
        if not one:
            return float(first)
        return at if [first, *one] == given else f"({at})*{one[0] - first!r} + {first!r}"

    def _station(self, column: pd.DataFrame, meaning: Meaning) -> Station:
        header, convert = str(column.columns[0]), self._units.converted
        place = {v: self._coordinate(v, at, unit) for v, at, unit in meaning.place}
        if meaning.combination and (
            own := meaning.combination.used_variables
            & {v for v in place if isinstance(place[v], str)}
        ):
            raise DataError(
                f"{header!r} cannot have {min(own)} both as a factor and as a learned place."
            )
        values = convert(meaning.name, pd.Series(measurements(column, header)), meaning.unit)
        return Station(
            header if split_place(header)[0] == meaning.name else split_unit(header)[0],
            place,
            {meaning.name: values.to_numpy()},
        )

    def _long(
        self, table: pd.DataFrame, measured: list[str], stations: list[Station]
    ) -> pd.DataFrame:
        pde, column = self._pde, self._labels.sensor_column
        if measured:
            stations.append(Station("", {}, {name: numbers(table, name) for name in measured}))
        filled = pd.DataFrame(
            {i: pd.DataFrame(dict(s.columns)).notna().any(axis=1) for i, s in enumerate(stations)}
        )
        for place, station in enumerate(stations):
            others = [name for name in pde.variables if name not in station.place]
            if absent := [name for name in others if name not in table.columns]:
                raise DataError(
                    f"Nothing tells {absent[0]} for the column {station.label or measured[0]!r}. "
                    f"Say which column holds {absent[0]} or, if it is fixed, add it to the place "
                    f"of {station.label or measured[0]!r}.",
                    "columns",
                )
            # Faults are named here, while rows still have the file's numbers.
            positions(table, others, filled[place].to_numpy())
        kept = (
            *pde.variables,
            *pde.inputs,
            *self._deviations,
            *self._factors,
            *self._label_columns,
        )
        shared = [name for name in table.columns if name in kept]
        self.ignored |= dict.fromkeys(
            name for name in table.columns if name not in (*shared, *measured)
        )
        long, self.width = melted(table[shared], stations), len(stations)
        axis = pde.time
        # Columns for each instant are no sensors.
        if column not in shared and not any(
            axis is not None and pde.variables[axis] in s.place for s in stations
        ):
            self._sensors |= dict.fromkeys(station.label for station in stations if station.label)
            keys = [key_of(station.label) if station.label else 0 for station in stations]
            long[SENSOR] = np.tile(np.array(keys, dtype=np.int64), len(table))
        return long

    def with_sensors(self, frame: pd.DataFrame, table: int | None) -> pd.DataFrame:
        """The table with keys for the labels of runs and sensors. A whole `table` of one run may
        have tracks for sensors."""
        if (runs := self._labels.run_column) in frame.columns:
            frame, table = frame.assign(**{RUN: run_keys(frame[runs])}), None
        frame, names = labelled(self._pde, self._labels.sensor_column, table, frame)
        self._sensors |= dict.fromkeys(names)
        return frame


def read_points(source: object, pde: PDE, labels: Labels) -> pd.DataFrame:
    """A table of positions in the terms of a finished model."""
    return TableReader(pde, replace(labels, missing=())).read(source, points=True)
