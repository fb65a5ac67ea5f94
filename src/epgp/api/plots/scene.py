"""What a picture shows: the quantities, the fixed variables, and their values on a grid."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import matplotlib.dates
import numpy as np
import pandas as pd

from epgp.arrays import Array
from epgp.errors import DataError
from epgp.inference.fitted import Fitted
from epgp.pde import PDE
from epgp.tables.dates import as_dates, describe_position, read_times
from epgp.tables.units import quantity_unit

if TYPE_CHECKING:
    from epgp.api.posterior import Posterior

Fixed = Mapping[str, float]

# Sensors are shown on a slice if they lie within this share of the domain's width from it.
_NEAR = 0.04
_MOST_SENSORS = 1500


def literal(text: str) -> str:
    """Text that Matplotlib shows as it stands, and does not read as mathematics."""
    return text.replace("$", r"\$")


@dataclass(frozen=True)
class Subject:
    """A scalar, or a vector whose components lie along `directions`."""

    name: str
    components: tuple[str, ...]
    directions: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Scene:
    posterior: Posterior
    fitted: Fitted

    @property
    def pde(self) -> PDE:
        return self.fitted.system.pde

    @property
    def space(self) -> tuple[str, ...]:
        return tuple(name for name in self.pde.variables if name != "t")

    @property
    def is_complex(self) -> bool:
        return self.fitted.system.copies == 2

    def subjects(self, quantity: str | None) -> list[Subject]:
        """What the user named, or all unknowns with their vectors put together."""
        unknowns, space = self.pde.unknowns, self.space
        stems = (name.removesuffix(space[0]) for name in unknowns if space[1:])
        vectors = {
            stem: Subject(stem, tuple(stem + v for v in space), space)
            for stem in stems
            if stem not in unknowns and all(stem + v in unknowns for v in space)
        }
        flow = ("u", "v", "w")[: len(space)]
        if quantity is None:
            if 1 < len(space) == len(flow) and set(flow) <= set(unknowns):
                vectors[""] = Subject(f"({', '.join(flow)})", flow, space)
            taken = {name for vector in vectors.values() for name in vector.components}
            return [*vectors.values(), *(Subject(n, (n,)) for n in unknowns if n not in taken)]
        if not isinstance(quantity, str):
            raise DataError('Name one quantity as text, such as "u_t" or, for a vector, "u, v".')
        if quantity.strip() in vectors:
            return [vectors[quantity.strip()]]
        parts = tuple(part.strip() for part in re.split(r",(?![^()]*\))", quantity))
        for part in parts:
            self.pde.operator(part)
        if 1 < len(parts) == len(space):
            return [Subject(f"({', '.join(parts)})", parts, space)]
        return [Subject(part, (part,)) for part in parts]

    def fixed(self, at: Mapping[str, Any] | None) -> dict[str, float]:
        if at is not None and not isinstance(at, Mapping):
            raise DataError('`at` must be a dict from variable to value, like {"t": 0.5}.')
        found = {}
        for name, value in (at or {}).items():
            if name not in self.pde.variables:
                listing = ", ".join(self.pde.variables)
                raise DataError(f"`at` names {name!r}, but the variables are {listing}.")
            cell = read_times(pd.Series([value], name=name)).iloc[0]
            try:
                found[name] = cell.timestamp() if isinstance(cell, pd.Timestamp) else float(cell)
            except (TypeError, ValueError):
                raise DataError(f"`at` gives {name} as {value!r:.40}. Give one number.") from None
        if len(found) == len(self.pde.variables):
            raise DataError("`at` holds every variable fixed. Leave one free to draw along.")
        return found

    def free(self, fixed: Fixed) -> list[str]:
        return [name for name in self.pde.variables if name not in fixed]

    def centred(self, fixed: Fixed, left: int, time_first: bool) -> dict[str, float]:
        """`fixed`, with more variables held at their middle until only `left` are free."""
        free = self.free(fixed)
        order = sorted(free, key=lambda name: ((name == "t") != time_first, -free.index(name)))
        held = order[: max(0, len(free) - left)]
        return {**fixed, **{name: sum(self.posterior.domain[name]) / 2 for name in held}}

    def line(self, name: str, count: int) -> Array:
        return np.linspace(*self.posterior.domain[name], count)

    def grid(self, fixed: Fixed, count: int) -> pd.DataFrame:
        """Points in the order of an array with one axis for each free variable."""
        free = self.free(fixed)
        axes = np.meshgrid(*(self.line(name, count) for name in free), indexing="ij")
        columns = {name: axis.ravel() for name, axis in zip(free, axes, strict=True)}
        return pd.DataFrame({**columns, **fixed})[list(self.pde.variables)]

    def values(self, names: Sequence[str], fixed: Fixed, count: int, part: str) -> Array:
        """The "mean" or the "std", as (names, count, ...)."""
        table = getattr(self.posterior.predict(self.grid(fixed, count), list(names)), part)
        shape = (len(names), *[count] * len(self.free(fixed)))
        return np.asarray(table[list(names)].to_numpy().T.reshape(shape))

    def outside(self, fixed: Fixed, count: int) -> Array:
        shape = [count] * len(self.free(fixed))
        if not self.fitted.conditions:
            return np.zeros(shape, dtype=bool)
        return np.asarray(
            ~self.fitted.region.contains(self.grid(fixed, count).to_numpy()).reshape(shape)
        )

    def sensors(self, fixed: Fixed, quantity: str | None = None) -> tuple[pd.DataFrame, Array]:
        """The positions and values of the readings near a slice; all, or those of a quantity."""
        variables, domain = list(self.pde.variables), self.posterior.domain
        places, values = [np.zeros((0, len(variables)))], [np.zeros(0)]
        for block in self.fitted.readings:
            if block.is_measured and (quantity is None or quantity in block.names):
                places.append(block.positions)
                values.append(block.values[block.names.index(quantity) if quantity else 0])
        table = pd.DataFrame(np.concatenate(places), columns=variables)
        near = np.ones(len(table), dtype=bool)
        for name, value in fixed.items():
            near &= np.abs(table[name].to_numpy() - value) <= _NEAR * np.ptp(domain[name])
        rows = np.random.default_rng(0).permutation(np.flatnonzero(near))[:_MOST_SENSORS]
        return table.iloc[rows], np.concatenate(values)[rows]

    def label(self, text: str, quantity: str | None = None) -> str:
        """`text` with the unit of `quantity`, which by default is the text itself."""
        name, labels = quantity or text, self.fitted.labels
        unit = "" if labels.is_dated(name) else quantity_unit(self.pde, labels, name)
        return literal(f"{text} ({unit})" if unit else text)

    def caption(self, fixed: Fixed) -> str:
        labels, parts = self.fitted.labels, []
        for name in (name for name in self.pde.variables if name in fixed):
            width = np.ptp(self.posterior.domain[name])
            value = fixed[name] if abs(fixed[name]) > 1e-9 * width else 0.0
            digits = 3 + int(np.log10(max(1, abs(value) / width)))
            unit = "" if labels.is_dated(name) else labels.unit(name)
            parts.append(
                f"{name} = {describe_position(labels, name, value, digits)} {unit}".strip()
            )
        return literal(", ".join(parts))

    def drawn(self, name: str, values: Any) -> Array:
        """Positions as an axis takes them."""
        if self.fitted.labels.is_dated(name):
            return np.asarray(matplotlib.dates.date2num(as_dates(values)))  # type: ignore[no-untyped-call]
        return np.asarray(values, dtype=float)

    def name_axis(self, axis: Any, name: str) -> None:
        axis.set_label_text(self.label(name))
        if self.fitted.labels.is_dated(name):
            dates: Any = matplotlib.dates
            axis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=7))
            axis.set_major_formatter(dates.ConciseDateFormatter(locator))
