"""What a picture shows: the quantities, the fixed variables, and their values on a grid."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import matplotlib.dates
import numpy as np
import pandas as pd

from epgp.api.plots.coordinates import FLAT, Coordinates, own_coordinates, plane_coordinates
from epgp.api.sources import every_source
from epgp.arrays import Array
from epgp.equations.variables import space_names, time_name
from epgp.errors import DataError
from epgp.inference.fitted import Fitted
from epgp.pde import PDE
from epgp.precision import NEGLIGIBLE
from epgp.problem.readings import Readings
from epgp.settings import LEAST_SHARE, MOST_POINTS, SOME_POINTS
from epgp.tables.dates import as_dates, describe_position
from epgp.tables.readings import SENSOR, numbers
from epgp.tables.units import quantity_unit

if TYPE_CHECKING:
    from epgp.api.posterior import Posterior

Fixed = Mapping[str, float]

_SHORTEST_SERIES, _MOST_SERIES = 8, 200
# A place is greyed out where the deviation exceeds both _BLIND times the field's variation at the
# sensors, and _UNSURE times the mean's distance from its average there.
_BLIND, _UNSURE = 0.7, 0.2


def literal(text: str) -> str:
    """Text that Matplotlib shows as it stands, and does not read as mathematics."""
    return text.replace("$", r"\$")


def _values(block: Readings, quantity: str | None) -> Array:
    if quantity is not None and quantity not in block.names:
        return np.full(len(block.rows), np.nan)
    return np.asarray(block.values[block.names.index(quantity) if quantity else 0])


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
    coordinates: Coordinates
    title: str = ""  # which run it is
    _sizes: dict[tuple[str, ...], tuple[Array, float]] = field(default_factory=dict)

    @staticmethod
    def of(posterior: Posterior, fitted: Fitted, at: Mapping[str, Any] | None) -> Scene:
        """The scene in the plane of the data, unless `at` chooses another."""
        own = own_coordinates(posterior.domain)
        time = time_name(fitted.system.pde.variables)
        is_chosen = isinstance(at, Mapping) and any(name != time for name in at)
        return Scene(posterior, fitted, own if is_chosen else plane_coordinates(fitted, own))

    @property
    def domain(self) -> Mapping[str, tuple[float, float]]:
        return self.coordinates.domain

    @property
    def pde(self) -> PDE:
        return self.fitted.system.pde

    @property
    def time(self) -> str:
        """The name of time; empty if there is none."""
        return time_name(self.pde.variables) or ""

    @property
    def space(self) -> tuple[str, ...]:
        return space_names(self.pde.variables)

    def is_complex(self, quantity: str) -> bool:
        return self.posterior._reader([quantity], 0).are_complex[0]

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
        parts = tuple(
            part.strip() for part in re.split(r",(?![^()]*(?:\([^()]*\)[^()]*)*\))", quantity)
        )
        for part in parts:
            self.posterior._process.quantity(part)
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
            try:
                found[name] = float(
                    numbers(self.posterior._process.table({name: value}), name).item()
                )
            except (TypeError, ValueError):
                raise DataError(f"`at` gives {name} as {value!r:.40}. Give one number.") from None
        if len(found) == len(self.pde.variables):
            raise DataError("`at` holds every variable fixed. Leave one free to draw along.")
        return found

    def free(self, fixed: Fixed) -> list[str]:
        return [name for name in self.domain if name not in fixed]

    @cached_property
    def _readings(self) -> pd.DataFrame:
        """The coordinates of every row that was kept."""
        where = [np.zeros((0, len(self.domain))), *(b.positions for b in self.fitted.measured)]
        return pd.DataFrame(self.coordinates.of(np.vstack(where)), columns=list(self.domain))

    @cached_property
    def places(self) -> list[Array]:
        """The rows of each fixed sensor, in the order of their places; none if sensors move."""
        others = [name for name in self.domain if name != self.time]
        if self.time not in self.domain or not others or not len(self._readings):
            return []
        # Sensors at one place may look in different directions.
        keys = np.concatenate(
            [
                0 * b.rows if b.mixing is None or b.sensors is None else b.sensors
                for b in self.fitted.measured
            ]
        )
        groups = self._readings.assign(**{SENSOR: keys}).groupby([*others, SENSOR]).indices.values()
        series = [np.asarray(rows) for rows in groups if len(rows) >= _SHORTEST_SERIES]
        are_most = 2 * sum(map(len, series)) > len(self._readings)
        return series if are_most and len(series) <= _MOST_SERIES else []

    @property
    def has_series(self) -> bool:
        return bool(self.places)

    def series(self, rows: Array, quantity: str) -> tuple[pd.DataFrame, Array]:
        """The coordinates of some rows and their readings of a quantity, in the order of time."""
        rows = rows[np.argsort(self._readings[self.time].to_numpy()[rows], kind="stable")]
        values = np.concatenate([_values(block, quantity) for block in self.fitted.measured])
        return self._readings.iloc[rows], values[rows]

    def factors(self, rows: Array, name: str, times: Array) -> Array:
        """(terms, times): the factors of a combination, from those of the `rows` that were read at
        about these times."""
        terms = self.posterior._process.combinations[name].operator.rows
        each = (
            b.mixing[:, :terms]
            if b.mixing is not None and name in b.names
            else np.zeros((len(b.rows), terms))
            for b in self.fitted.measured
        )
        own = self._readings[self.time].to_numpy()[rows]
        nearest = np.minimum(np.searchsorted(np.sort(own), times), len(own) - 1)
        return np.asarray(np.vstack(list(each))[rows[np.argsort(own)][nearest]].T)

    def at_the_data(self, fixed: Fixed) -> dict[str, float]:
        """`fixed`, and the data's own level in each variable of space in which they are flat. At
        least two stay free."""
        found, spans = dict(fixed), self._readings.max() - self._readings.min()
        free = [name for name in self.free(fixed) if name != self.time]
        for name in sorted(free, key=lambda name: spans[name] / np.ptp(self.domain[name])):
            others = [spans[other] for other in free if other != name and other not in found]
            # One that spans far less than all the others do is a height, whatever the domain.
            extent = max(np.ptp(self.domain[name]), min(others, default=0))
            if len(others) > 1 and spans[name] <= FLAT * extent:
                found[name] = float(self._readings[name].median())
        return found

    def centred(self, fixed: Fixed, left: int, time_first: bool) -> dict[str, float]:
        """`fixed`, with more variables held amid the data until only `left` are free."""
        free = self.free(fixed)
        order = sorted(
            free, key=lambda name: ((name == self.time) != time_first, -free.index(name))
        )
        held = order[: max(0, len(free) - left)]
        return {**fixed, **{name: float(self.slices(name, 1)[0]) for name in held}}

    def slices(self, name: str, count: int) -> Array:
        """Up to that many slices: the data's own planes if those are few, or else even ones."""
        planes = np.unique(self._readings[name].to_numpy().astype(np.float32), return_index=True)[1]
        if name == self.time or not 0 < len(planes) <= 8:
            return self.line(name, 2 * count + 1)[1::2]
        chosen = np.unique((np.arange(count) + 0.5) * len(planes) // count).astype(int)
        return np.asarray(self._readings[name].to_numpy()[planes[chosen]])

    def line(self, name: str, count: int) -> Array:
        return np.linspace(*self.domain[name], count)

    def distinct(self, name: str) -> int:
        return int(self._readings[name].nunique())

    def grid(self, fixed: Fixed, counts: Sequence[int]) -> pd.DataFrame:
        """Positions in the order of an array with one axis for each free variable."""
        free = self.free(fixed)
        axes = np.meshgrid(*map(self.line, free, counts), indexing="ij")
        columns = {name: axis.ravel() for name, axis in zip(free, axes, strict=True)}
        coordinates = pd.DataFrame({**columns, **fixed})[list(self.domain)].to_numpy()
        return pd.DataFrame(
            self.coordinates.positions(coordinates), columns=list(self.pde.variables)
        )

    def values(self, names: Sequence[str], fixed: Fixed, counts: Sequence[int], part: str) -> Array:
        """The "mean" or the "std", as (names, *counts)."""
        return np.asarray(self.sliced(names, [fixed], counts, part)[0])

    def sliced(
        self, names: Sequence[str], slices: Sequence[Fixed], counts: Sequence[int], part: str
    ) -> Array:
        """`values` for several slices, which are predicted together as they may share their
        places."""
        points = pd.concat([self.grid(own, counts) for own in slices], ignore_index=True)
        table = getattr(self.posterior.predict(points, list(names)), part)[list(names)]
        return np.asarray(table.to_numpy().T.reshape(len(names), -1, *counts).swapaxes(0, 1))

    def outside(self, fixed: Fixed, counts: Sequence[int]) -> Array:
        if not self.fitted.conditions:
            return np.zeros(counts, dtype=bool)
        return np.asarray(
            ~self.fitted.region.contains(self.grid(fixed, counts).to_numpy()).reshape(counts)
        )

    def typical(self, names: tuple[str, ...]) -> tuple[Array, float]:
        """Some quantities' mean where the readings are, and how much they vary there."""
        if names not in self._sizes:
            system = self.fitted.system
            where = np.vstack([block.positions for block in self.fitted.readings])
            where = where if self.fitted.count else system.frame.positions(self.fitted.inside)
            where = where[np.random.default_rng(0).permutation(len(where))[:SOME_POINTS]]
            found = self.posterior.predict(
                pd.DataFrame(where, columns=list(self.pde.variables)), names
            )
            mean, doubt = found.mean.to_numpy(), np.linalg.norm(found.std.median())
            # Where the readings hardly vary, only a deviation far above theirs counts.
            size = max(
                np.linalg.norm(mean.std(axis=0)),
                5 * doubt,
                LEAST_SHARE * np.linalg.norm(mean.mean(axis=0)),
            )
            self._sizes[names] = mean.mean(axis=0), float(size)
        return self._sizes[names]

    def is_unknown(self, names: tuple[str, ...], mean: Array, std: Array) -> Array:
        """Where the fit knows nothing, from the means (names, ...) and their joint deviation."""
        centre, size = self.typical(names)
        distance = np.linalg.norm((mean.T - centre).T, axis=0)
        return np.asarray(~(std <= np.maximum(_BLIND * size, _UNSURE * distance)))

    def sensors(self, fixed: Fixed, quantity: str | None = None) -> tuple[pd.DataFrame, Array]:
        """The coordinates and values of the readings near a slice; all, or those of a quantity."""
        blocks, near = self.fitted.measured, np.ones(len(self._readings), dtype=bool)
        values = np.concatenate([np.zeros(0), *(_values(block, quantity) for block in blocks)])
        for name, value in fixed.items():
            gaps = np.abs(self._readings[name].to_numpy() - value)
            is_flat = (
                len(gaps) > 0 and name in self.at_the_data({}) and np.median(gaps) < np.ptp(gaps)
            )
            near &= (gaps <= FLAT * np.ptp(self.domain[name])) | is_flat
        rows = np.flatnonzero(near & ~np.isnan(values))
        rows = np.random.default_rng(0).permutation(rows)[:MOST_POINTS]
        return self._readings.iloc[rows], values[rows]

    def sources(self, fixed: Fixed) -> pd.DataFrame:
        """The coordinates of the point sources, whatever their distance from a slice."""
        middle = self.coordinates.positions(
            np.array([fixed.get(n, np.mean(own)) for n, own in self.domain.items()])
        )
        places = [
            np.where(np.isnan(own.place), middle, own.place) for own in every_source(self.fitted)
        ]
        return pd.DataFrame(
            self.coordinates.of(np.reshape(places, (-1, len(middle)))), columns=list(self.domain)
        )

    def label(self, text: str, quantity: str | None = None) -> str:
        """`text` with the unit of `quantity`, which by default is the text itself."""
        name, labels = quantity or text, self.fitted.labels
        name = self.space[0] if name in self.domain and name not in self.pde.variables else name
        unit = "" if labels.is_dated(name) else quantity_unit(self.pde, labels, name)
        return literal(f"{text} ({unit})" if unit else text)

    def caption(self, fixed: Fixed) -> str:
        labels, parts = self.fitted.labels, [self.title] * bool(self.title)
        for name in (name for name in self.domain if name in fixed):
            width = np.ptp(self.domain[name])
            value = fixed[name] if abs(fixed[name]) > NEGLIGIBLE * width else 0.0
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
