"""What the tables said about their columns, beyond the numbers."""

from __future__ import annotations

from dataclasses import dataclass

# In place of a unit: the variable was given as dates, and counts seconds since 1970 in UTC.
DATES = "dates"


@dataclass(frozen=True)
class Labels:
    units: tuple[tuple[str, str], ...] = ()  # by name; empty text for a column that stated none
    columns: tuple[tuple[str, str], ...] = ()  # the user's headers, and the names they stand for
    conversions: tuple[str, ...] = ()  # for the summary
    sensor_column: str | None = None
    sensors: tuple[str, ...] = ()  # the labels in it, and the names of tracks

    def unit(self, name: str) -> str:
        return dict(self.units).get(name, "")

    def is_dated(self, name: str) -> bool:
        return self.unit(name) == DATES


NO_LABELS = Labels()
