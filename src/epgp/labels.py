"""What the tables said about their columns, beyond the numbers."""

from __future__ import annotations

from dataclasses import dataclass

# In place of a unit: the variable was given as dates, and counts seconds since 1970 in UTC.
DATES = "dates"
# The key EPOCH_OF + variable, among the units, holds the origin of times that are no dates.
EPOCH_OF = "epoch of "


@dataclass(frozen=True)
class Labels:
    units: tuple[tuple[str, str], ...] = ()  # by name; empty text for a column that stated none
    columns: tuple[tuple[str, str], ...] = ()  # the user's headers, and the names they stand for
    conversions: tuple[str, ...] = ()  # for the summary
    sensor_column: str | None = None
    sensors: tuple[str, ...] = ()  # the labels in it, and the names of tracks and of wide columns
    run_column: str | None = None
    header: tuple[str, ...] = ()  # for tables that have none
    missing: tuple[str, ...] = ()  # the user's own codes for "not measured"
    fills: tuple[str, ...] = ()  # for the summary: the codes that were found
    # For each table with a column per sensor: its number, and how many rows each of its rows
    # became.
    widths: tuple[tuple[int, int], ...] = ()

    def unit(self, name: str) -> str:
        return dict(self.units).get(name, "")

    def width(self, table: int | None) -> int:
        return next((width for number, width in self.widths if number == table), 1)

    def is_dated(self, name: str) -> bool:
        return self.unit(name) == DATES


NO_LABELS = Labels()
