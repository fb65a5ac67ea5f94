"""The units of a model: for each name, the first that a table states."""

from __future__ import annotations

from typing import Any

import pandas as pd

from epgp.equations.combinations import Combination
from epgp.equations.variables import space_names
from epgp.errors import DataError, EPGPError
from epgp.labels import DATES, EPOCH_OF, Labels
from epgp.pde import PDE
from epgp.tables.epochs import epoch_shift
from epgp.tables.units import combination_unit, conversion, derived_unit


def _scaled(cells: pd.Series, factor: float, offset: float) -> pd.Series:
    if cells.dtype.kind in "iufc":
        return cells * factor + offset

    def scaled(cell: Any) -> Any:
        try:
            return (float(cell) if isinstance(cell, str) else cell) * factor + offset
        except (TypeError, ValueError):
            return cell  # It is refused later, with its row.

    return cells.astype(object).map(scaled)


class ModelUnits:
    def __init__(self, pde: PDE, labels: Labels) -> None:
        self._pde, self._labels = pde, labels
        self._fields = (*pde.unknowns, *pde.inputs)
        self.units = dict(labels.units)
        self.conversions = dict.fromkeys(labels.conversions)
        self._converted: dict[str, None] = {}
        self._combinations: dict[str, Combination] = {}

    def add_combination(self, name: str, combination: Combination) -> None:
        self._combinations[name] = combination
        for angle in combination.angles:
            if (conversion(unit := self.units.get(angle, ""), "rad") or (1, 0))[0] != 1:
                raise DataError(
                    f"The column {angle!r} is in {unit}, but {name!r} takes it for radians. "
                    f"Convert it in the expression, as in `cos({angle}*pi/180)`.",
                    "columns",
                )

    def start_table(self) -> None:
        self._converted = {}

    def converted(
        self, name: str, cells: pd.Series, unit: str, are_points: bool = False
    ) -> pd.Series:
        """Cells of a `unit` in the model's."""
        pde = self._pde
        if not unit and name not in (*pde.variables, *self._fields) and self._converted:
            raise DataError(
                f"The column {name!r} has no unit, but {', '.join(self._converted)} had to be "
                "converted. Put its unit in its header."
            )
        target = self._target(name, unit) if unit else ""
        self.units[name] = self.units.get(name) or target
        if (change := self._conversion(name, unit, target)) == (1, 0):
            return cells
        if are_points and not any(map(self._labels.unit, [name, *self._peers(name)])):
            raise DataError(
                f"The points have {name} in {unit} beside columns in {target}, and the model's "
                "unit is not known. Give them all in the unit of the data."
            )
        self._converted[name] = self.conversions[f"{name} from {unit} to {target}"] = None
        return _scaled(cells, change[0], change[1] and change[1] * self._zeros(name, unit, target))

    def _zeros(self, name: str, unit: str, target: str) -> float:
        """How often the zero of a temperature scale enters a column: once for `u` or `(u + v)/2`,
        and not at all for `u - v`."""
        if name in (*self._pde.variables, *self._fields):
            return 1.0
        try:
            level = sum(self._pde.operator(name).subs(dict.fromkeys(self._pde.frequencies, 0)))
            return float(level)
        except (EPGPError, TypeError):
            if name.isidentifier() and name not in self._combinations:
                return 1.0
        raise DataError(
            f"The column {name!r} is in {unit}, whose zero is not that of {target}, and it may be "
            f"a temperature or a difference of them. Give it in {target}.",
            "columns",
        )

    def from_first_epoch(self, name: str, cells: pd.Series, epoch: str) -> pd.Series:
        """Times in the model's unit, counted from the first epoch that a table stated."""
        first = self.units.setdefault(f"{EPOCH_OF}{name}", epoch)
        return _scaled(cells, 1, epoch_shift(name, epoch, first, self.units[name]))

    def as_difference(self, name: str, cells: pd.Series, unit: str) -> pd.Series:
        """Deviations of a quantity in the model's unit."""
        return _scaled(
            cells, self._conversion(str(cells.name), unit, self.units.get(name, ""))[0], 0.0
        )

    def _peers(self, name: str) -> list[str]:
        """The names that must share this one's unit: space, or the components of one vector."""
        variables = self._pde.variables
        if name in variables:
            return list(space) if name in (space := space_names(variables)) else []
        stems = [name.removesuffix(v) for v in variables if name.endswith(v) and name != v]
        return [s + v for s in stems for v in variables if s + v in self._pde.unknowns]

    def _target(self, name: str, unit: str) -> str:
        """The model's unit for a column that states `unit`."""
        if unit == DATES:
            return unit
        if known := self.units.get(name):
            return known
        if name in self._combinations:
            # A factor with no stated unit may be a sensitivity, and not a pure number.
            derived = combination_unit(self._pde, self.units, self._combinations[name])
            return derived if derived and conversion(unit, derived) else unit
        if name not in (*self._pde.variables, *self._fields):
            derived = derived_unit(self._pde, self.units, name)
            return derived or unit
        for other in filter(None, map(self.units.get, self._peers(name))):
            # Time may go by a name that does not say so, and is then no part of space.
            timed = other != unit and [u for u in (unit, other) if u == DATES or conversion(u, "s")]
            if not (name in self._pde.variables and timed and len(timed) == 1):
                return other
        # The u and v of a flow are components too, though their names do not say so. An input
        # is mostly compared with an unknown of its kind.
        alike = self._fields if name in self._fields else ()
        units = filter(None, map(self.units.get, alike))
        return next((other for other in units if conversion(unit, other)), unit)

    def _conversion(self, name: str, unit: str, target: str) -> tuple[float, float]:
        found = conversion(unit, target) if unit and target else (1.0, 0.0)
        if found is None:
            raise DataError(
                f"The column {name!r} is in {unit!r}, which cannot be converted to {target!r}, "
                "the unit that the other columns call for. Convert it, or map it to its name with "
                f"the right unit, as in '{name} ({target})'.",
                "columns",
            )
        return found
