"""Reading a field in the user's terms: tables of positions and quantities by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy
from scipy.linalg import block_diag

from epgp.api.driving import refuse_uncovered
from epgp.api.warning import warn_of
from epgp.arrays import Array, from_parts
from epgp.basis.blocks import Block
from epgp.basis.confined import Confined
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.system import System
from epgp.compute.blas import one_thread_pool
from epgp.compute.features import MAX_EXPONENT, Probe, total
from epgp.compute.memory import require_memory
from epgp.equations.combinations import Combination
from epgp.equations.formulas import describe
from epgp.equations.numbers import as_number
from epgp.equations.quantities import Quantity
from epgp.errors import DataError, EPGPError
from epgp.inference.fitted import Fitted
from epgp.labels import NO_LABELS, Labels
from epgp.precision import NEGLIGIBLE
from epgp.region.surfaces import Surface, inside_all
from epgp.solvers.fields import Field
from epgp.tables.conventions import read_points
from epgp.tables.dates import describe_position
from epgp.tables.logs import refuse_other_values
from epgp.tables.meanings import combinations
from epgp.tables.readings import factor_values, positions

if TYPE_CHECKING:
    import xarray

Quantities = str | Sequence[str] | None

# A quarter of the box's width, in coordinates where the box is [−1, 1].
MARGIN = 0.5
# In half-widths of the box. Farther out, rounding takes the digits of the waves' phases.
_FARTHEST = 1e9
# From so many half-widths on, a prior that was made for the box says little.
_FAR = 20.0


def whole_number(name: str, value: object, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise EPGPError(f"`{name}` is {value!r:.40}. Give a whole number of at least {least}.")
    return int(value)


def known_values(system: System, points: Array) -> dict[str, Any]:
    """What a quantity may use beside the unknowns: the variables (n, 1), and the coefficients."""
    pde, where = system.pde, system.frame.positions(points).T[..., None]
    given = {n: np.array(as_number(v)) for n, v in pde.parameters.items() if n not in pde.learned}
    if system.partition:
        shares = system.partition.shares(system.frame.positions(points)).T
        learned = dict(zip(pde.parameter_symbols, system.values, strict=True))
        for name in system.partition.layering.coefficients:
            layers = system.partition.layering.layers
            values = [as_number(sympy.S(own.values[name].subs(learned))) for own in layers]
            given[name] = shares @ np.reshape(values, (-1, 1))
    return dict(zip((*pde.variables, *pde.learned), (*where, *system.values), strict=True)) | given


@dataclass(frozen=True, eq=False)
class Process:
    """The mean of a `field` with the covariance of a `spread`, and the system that they solve."""

    system: System
    field: Field
    spread: Field
    particular: tuple[Block, ...]
    labels: Labels = NO_LABELS
    walls: Callable[[], Sequence[Surface]] = tuple  # only needed for far points

    @staticmethod
    def of(fitted: Fitted) -> Process:
        parts = fitted.system, fitted.field, fitted.spread, fitted.particular
        return Process(*parts, fitted.labels, fitted.walls)

    def names(self, quantities: Quantities) -> list[str]:
        if quantities is None:
            return list(self.system.pde.unknowns)
        names = [quantities] if isinstance(quantities, str) else list(dict.fromkeys(quantities))
        if not names:
            raise EPGPError("`quantities` is empty. Name one, or leave it out for the unknowns.")
        return names

    @cached_property
    def combinations(self) -> dict[str, Combination]:
        return combinations(self.system.pde, self.labels)

    def quantity(self, text: str) -> Quantity:
        return self.system.pde.quantity(text, self.combinations)

    def columns(self, table: Any, names: Sequence[str]) -> dict[str, Array]:
        """What some quantities take from a table of points, beside the variables."""
        each = (factor_values(table, self.quantity(name).columns, name) for name in names)
        return {column: values for own in each for column, values in own.items()}

    def operator(self, names: Sequence[str]) -> PolynomialMatrix:
        return self.system.scaled(sympy.Matrix.vstack(*map(self.system.pde.operator, names)))

    def table(self, points: Any) -> Any:
        return read_points(points, self.system.pde, self.labels)

    def points(self, table: Any) -> Array:
        """Scaled, from a table in the model's terms."""
        points = self.system.frame.normalised(positions(table, self.system.pde.variables))
        self.check_reach(points)
        refuse_other_values(self.system.pde, self.labels, table)
        return points

    def probe_at(self, points: Any, names: Sequence[str]) -> Probe:
        """The probe of some linear quantities: all points for the first, and then for the next."""
        table = self.table(points)
        where = self.points(table)
        if not any(self.quantity(name).combined for name in names):
            return Probe(where, self.operator(names))
        known = known_values(self.system, where)
        known |= {name: own[:, None] for name, own in self.columns(table, names).items()}
        operators, factors = [], []
        for name, quantity in zip(names, map(self.quantity, names), strict=True):
            operators.append(
                quantity.operator if quantity.is_combination else self.system.pde.operator(name)
            )
            each = quantity(np.eye(len(quantity.rows))[:, None], known)
            factors.append(np.broadcast_to(each, (len(where), len(quantity.rows))))
        mixing = block_diag(*factors)
        if self.system.copies == 2:
            mixing = np.block([[mixing.real, -mixing.imag], [mixing.imag, mixing.real]])
        operator = self.system.scaled(sympy.Matrix.vstack(*operators))
        return Probe(np.tile(where, (len(names) * self.system.copies, 1)), operator, mixing)

    def _check_layers(self, points: Array) -> None:
        """Refuse points in a layer that the domain does not reach, where nothing was fitted."""
        if not (partition := self.system.partition) or not len(points):
            return
        blocks = (*(block for _, block in self.spread.terms()), *self.particular)
        fitted = [block.support.layer for block in blocks if isinstance(block, Confined)]
        where = self.system.frame.positions(points)
        for place in where[partition.shares(where)[fitted].sum(axis=0) == 0][:1]:
            raise DataError(
                f"The point {describe(self.system.pde.variables, place)} lies in a layer that the "
                "domain does not reach. Fit again with a `domain` that holds it.",
                "domain",
            )

    def check_reach(self, points: Array) -> None:
        """Refuse points far outside the box that lie behind a wall, or that would overflow."""
        self._check_layers(points[(np.abs(points) > 1 + NEGLIGIBLE).any(axis=1)])
        extremes = np.array([points.min(axis=0, initial=0), points.max(axis=0, initial=0)])
        distance, frame = np.abs(extremes).max(axis=0), self.system.frame
        where = frame.positions(extremes)
        refuse_uncovered(self.system.pde, self.labels, where, "there is a point at", " by `update`")
        is_covered = all(block.covers(extremes) for block in self.particular)
        if distance.max() <= 1 + MARGIN + NEGLIGIBLE and is_covered:
            return
        growth = max(self.field.growth(extremes), self.spread.growth(extremes))
        axis = int(distance.argmax())
        name, far = self.system.pde.variables[axis], np.abs(extremes[:, axis]).argmax()
        asked, low, high = (
            describe_position(self.labels, name, frame.centre[axis] + frame.scale[axis] * x)
            for x in (extremes[far, axis], -1, 1)
        )
        outside = f"far outside the domain, where {name} runs from {low} to {high}"
        remedy = "Fit again with a `domain` that holds these points."
        if distance.max() > _FARTHEST or growth > MAX_EXPONENT or not is_covered:
            cause = "the solutions would overflow or lose their digits"
            cause = cause if is_covered else "the solution was not continued so far"
            raise DataError(f"{name} = {asked} is too {outside}: {cause}. {remedy}", "domain")
        for wall in self.walls():
            far = (np.abs(points[:, list(wall.axes)]) > 1 + MARGIN + NEGLIGIBLE).any(axis=1)
            where = frame.positions(points[far])
            if len(behind := where[~inside_all([wall], where, 2 * frame.scale)]):
                raise DataError(
                    f"The point {describe(self.system.pde.variables, behind[0])} lies far behind "
                    f"the wall `{wall.text}`. Check its units, or leave it out."
                )
        if distance.max() > _FAR and self.system.charts:
            doubt = "Check its units. The error bars may be too narrow there"
            warn_of([f"{name} = {asked} is {outside}. {doubt}. {remedy}"])

    def joined(self, values: Array, quantities: int) -> Array:
        """Values of a probe's readings as (quantities, points, ...), complex if the field is."""
        copies = self.system.copies
        shape = (copies, quantities, len(values) // (copies * quantities), *values.shape[1:])
        parts = values.reshape(shape)
        return from_parts(parts)

    def sample(self, points: Any, n: int, seed: int, quantities: Quantities) -> xarray.Dataset:
        import xarray

        names, variables = self.names(quantities), self.system.pde.variables
        table = self.table(points)
        wanted = list(map(self.quantity, names))
        rows = sympy.Matrix.vstack(*(quantity.operator for quantity in wanted))
        probe = Probe(self.points(table), self.system.scaled(rows))
        count = whole_number("n", n, 1)
        require_memory(
            count * (3 * probe.size + self.spread.width * (4 + 2 * self.system.unknowns)),
            f"Drawing {count} samples at {len(table)} points",
            "Draw fewer, or split the points: one seed gives the same functions everywhere.",
        )
        with one_thread_pool():
            draws = self.spread.scatter(probe, count, whole_number("seed", seed, 0))
            draws += self.field.mean(probe)[:, None]
        values = self.joined(draws + total(self.particular, probe)[:, None], rows.rows)
        parts = np.split(values[..., None], np.cumsum([len(q.rows) for q in wanted])[:-1])
        known = {
            k: np.expand_dims(v, -1) for k, v in known_values(self.system, probe.points).items()
        }
        known |= {name: own[:, None, None] for name, own in self.columns(table, names).items()}
        found = (
            quantity(part, known)[..., 0].T for quantity, part in zip(wanted, parts, strict=True)
        )
        return xarray.Dataset(
            {name: (("sample", "point"), own) for name, own in zip(names, found, strict=True)},
            {name: ("point", table[name].to_numpy()) for name in variables},
        )

    def covariance(self, a: Any, b: Any, quantities: Quantities) -> Array:
        names, copies = self.names(quantities), self.system.copies
        first, second = self.probe_at(a, names), self.probe_at(b, names)
        require_memory(
            3 * (first.size * second.size + (first.size + second.size) * self.spread.width),
            f"The covariance of {first.size} by {second.size} readings",
            "Ask for it in blocks, on fewer points.",
        )
        with one_thread_pool():
            matrix = self.spread.covariance(first, second)
        rows, columns = (own.size // (copies * len(names)) for own in (first, second))
        blocks = matrix.reshape(copies, len(names), rows, copies, len(names), columns)
        signs = np.array([1, 1j]) if copies == 2 else np.ones(1)
        total = np.einsum("c,cqadrb,d->aqbr", signs, blocks, signs.conj())
        return np.asarray(total.reshape(rows * len(names), columns * len(names)))
