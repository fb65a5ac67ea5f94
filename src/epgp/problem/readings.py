"""Measurements in the user's units, and their translation into scaled observations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy

from epgp.arrays import Array, from_parts
from epgp.basis.blocks import Basis
from epgp.basis.exponentials import exponential_blocks
from epgp.basis.frame import Frame, coupled_groups, natural_scales
from epgp.basis.polynomials import monomials
from epgp.basis.system import System, numeric
from epgp.compute.features import Probe, total
from epgp.compute.hashing import mixed, row_keys
from epgp.equations.formulas import Formula
from epgp.equations.residuals import Tangent
from epgp.model.channels import Channels
from epgp.model.noise import NoiseGroup, NoiseKind, of_kind
from epgp.model.observations import Observations, nested_sample
from epgp.pde import PDE
from epgp.precision import CANCELLED, NUMERICAL_ZERO, ROUNDING
from epgp.settings import FEW_READINGS, LEAST_SHARE
from epgp.solutions.modes import decays
from epgp.solutions.responses.drives import uncorrected

# In the order of rows, each table begins this far after the one before.
_TABLE_GAP = 2.0**36


@dataclass(frozen=True, eq=False)
class Readings:
    """Some linear expressions in the unknowns, each read at the same positions.

    With `mixing`, there is one name, and each position reads its own combination of the rows of
    `operator`, as a sensor with a direction or a normal derivative on a curved wall does. A complex
    one has a factor for the real part of each row, and then for each imaginary part.
    """

    names: tuple[str, ...]
    operator: sympy.ImmutableMatrix
    positions: Array  # (n, d)
    values: Array  # (names, n)
    deviations: Array  # (names, n), or anything that broadcasts to it; NaN where learned
    rows: Array  # (n,), the rows' numbers in their table
    table: int | None = 0  # which table they came from; none for a condition
    mixing: Array | None = None  # (n, rows of the operator)
    formula: Formula | None = None  # the values, where they depend on learned coefficients
    sensors: Array | None = None  # (n,), a key for each row's label or track; 0 for none
    weights: Array | None = None  # (n,), on the values of the formula
    tangent: Tangent | None = None  # which gives `mixing` and the values, of a nonlinear condition
    # A sensor's coordinates that depend on learned coefficients, by axis. Until the readings are
    # settled, those of the `positions` are provisional, or NaN.
    place: tuple[tuple[int, Formula], ...] = ()
    levels: Array | None = None  # (names, n): the values as a fit expects them, for gains
    is_logged: bool = False  # whether its values are a wall's that follow an input
    runs: Array | None = None  # (n,), which independent experiment each row belongs to

    def felt(self, known: Basis) -> Basis:
        """The blocks of the `known` field that these readings see. A wall whose values follow an
        input sees it as logged, and so without the responses to its corrections."""
        return uncorrected(known) if self.is_logged else known

    @property
    def is_measured(self) -> bool:
        return self.table is not None

    def sizes(self, rows: Array) -> Array:
        """(names, ...): the size of each name, from those of the rows of the operator."""
        if self.mixing is None:
            return rows
        # The factors of other conditions are weights or the entries of a normal.
        has_units = self.is_measured or self.tangent is not None
        factors = np.abs(self.mixing[:, : len(rows)]).max(0, initial=0) if has_units else 1
        return np.asarray((rows.T * factors).max(axis=-1).T[None])

    def settled(self, coefficients: Array) -> Readings:
        """The readings with the place or the values that these learned coefficients give."""
        if self.place:
            positions = self.positions.copy()
            for axis, formula in self.place:
                positions[:, axis] = formula.unchecked(positions[:1], coefficients)
            return replace(self, positions=positions)
        if self.formula is None:
            return self
        if self.tangent is not None:
            return replace(self.linearised(self.tangent, coefficients), formula=None)
        values = self.formula(self.positions, coefficients)[None]
        return replace(
            self, values=values * (1 if self.weights is None else self.weights), formula=None
        )

    def linearised(self, tangent: Tangent, coefficients: Array) -> Readings:
        mixing, values = tangent.rows(self.positions, coefficients)
        block = replace(self, mixing=mixing, values=values[None], tangent=tangent)
        return block if self.weights is None else block.weighted(self.weights)

    def weighted(self, weights: Array) -> Readings:
        """The readings, which must have `mixing`, each multiplied by its weight."""
        assert self.mixing is not None
        mixing = self.mixing * weights[:, None]
        return replace(self, values=self.values * weights, mixing=mixing, weights=weights)

    def quantity(self, row: int) -> Readings:
        """The readings of one of the names."""
        if self.mixing is not None:
            return self
        deviations = np.broadcast_to(self.deviations, self.values.shape)
        return replace(
            self,
            names=(self.names[row],),
            operator=self.operator[row, :],
            values=self.values[[row]],
            deviations=deviations[[row]],
            levels=None if self.levels is None else self.levels[[row]],
        )

    def take(self, kept: Array | slice) -> Readings:
        deviations = np.broadcast_to(self.deviations, self.values.shape)
        return replace(
            self,
            positions=self.positions[kept],
            values=self.values[:, kept],
            deviations=deviations[:, kept],
            rows=self.rows[kept],
            mixing=None if self.mixing is None else self.mixing[kept],
            sensors=None if self.sensors is None else self.sensors[kept],
            runs=None if self.runs is None else self.runs[kept],
            weights=None if self.weights is None else self.weights[kept],
            tangent=self.tangent and self.tangent.take(kept),
            levels=None if self.levels is None else self.levels[:, kept],
        )


def count_readings(readings: Sequence[Readings]) -> int:
    return sum(block.values.size for block in readings)


def places(readings: Sequence[Readings]) -> list[tuple[int, Array, Array]]:
    """For messages on a region: each block's table, counted from 1, its rows and its positions."""
    return [((block.table or 0) + 1, block.rows, block.positions) for block in readings]


def sample_readings(readings: Sequence[Readings], share: float) -> tuple[Readings, ...]:
    return tuple(block.take(nested_sample(len(block.rows), share)) for block in readings)


def selected(readings: Sequence[Readings], chosen: Array, copies: int) -> tuple[Readings, ...]:
    """The readings that have an observation in the mask `chosen`, as blocks of one quantity
    each."""
    parts = np.split(chosen, np.cumsum([copies * block.values.size for block in readings])[:-1])
    return tuple(
        block.take(own).quantity(row)
        for block, part in zip(readings, parts, strict=False)
        for row, own in enumerate(part.reshape(copies, *block.values.shape).sum(axis=0) > 0)
        if own.any()
    )


def levelled(readings: Sequence[Readings], misses: Array, copies: int) -> tuple[Readings, ...]:
    """The readings with their `levels` set to the values less the residuals `misses`."""
    parts = np.split(misses, np.cumsum([copies * block.values.size for block in readings])[:-1])
    return tuple(
        replace(block, levels=block.values - from_parts(part.reshape(copies, *block.values.shape)))
        for block, part in zip(readings, parts, strict=False)
    )


def without(readings: Sequence[Readings], dropped: Sequence[Readings]) -> tuple[Readings, ...]:
    """The readings less the `dropped` ones, which are blocks of one quantity each."""
    kept: list[Readings] = []
    for block in readings:
        gone = np.zeros(block.values.shape, dtype=bool)
        for other in (o for o in dropped if o.table == block.table and o.names[0] in block.names):
            gone[block.names.index(other.names[0])] |= np.isin(block.rows, other.rows)
        touched = np.asarray(gone.any(axis=0))
        kept.append(block.take(~touched) if touched.any() else block)
        kept += selected([block], (touched & ~gone).ravel(), 1)
    return tuple(block for block in kept if len(block.rows))


def scaled_system(
    pde: PDE, values: Array, box: Array, readings: Sequence[Readings], copies: int = 1
) -> System:
    """The system in a frame where the box (2, d) is [−1, 1] and the readings are of size 1."""
    matrix = numeric(pde, pde.matrix, values)
    half_widths = (box[1] - box[0]) / 2
    natural, balance = natural_scales(matrix, half_widths)
    scale = np.where(half_widths > 0, half_widths, natural)
    frame = Frame(box.mean(axis=0), scale, balance)
    groups = coupled_groups(matrix)
    # For each group of unknowns and each order of derivative, the largest size that was read.
    sizes: dict[int, dict[int, float]] = {}
    for block in readings:
        operator = numeric(pde, block.operator, values)
        units = block.sizes(np.abs(frame.operator(operator).coefficients).swapaxes(0, 1))
        for terms, read in zip(units, block.values, strict=True):
            if (size := _root_mean_square(read)) > 0 and terms.any():
                order = int(operator.exponents[terms.any(axis=1)].sum(axis=1).max())
                for group in set(groups[terms.any(axis=0)]):
                    found = sizes.setdefault(group, {})
                    found[order] = max(found.get(order, 0.0), size / terms.max())
    # The lowest order tells the size best, unless it was read where it happens to vanish.
    levels = {
        group: max(size / 300.0 ** (order - min(found)) for order, size in found.items())
        for group, found in sizes.items()
    }
    unread = max(levels.values(), default=1 / balance.max())
    balance = balance * [levels.get(group, unread) for group in groups]
    return System(pde, replace(frame, balance=balance), values, copies)


def _root_mean_square(values: Array) -> float:
    peak = np.abs(values).max(initial=0)
    return float(peak * np.sqrt(np.mean(np.abs(values / peak) ** 2))) if peak else 0.0


def probe_of(system: System, block: Readings) -> Probe:
    """Where and what a block reads. A complex field's real parts come first."""
    points, operator = system.frame.normalised(block.positions), system.scaled(block.operator)
    if block.mixing is None:
        return Probe(points, operator)
    if np.iscomplexobj(block.mixing):
        mixing = np.vstack([block.mixing.real, block.mixing.imag])
    else:
        mixing = np.kron(np.eye(system.copies), block.mixing)
    return Probe(np.tile(points, (system.copies, 1)), operator, mixing)


def real_values(values: Array, copies: int) -> Array:
    return np.concatenate([values.real.ravel(), values.imag.ravel()][:copies])


def _term_sizes(known: Basis, probe: Probe) -> Array:
    """For each row of a probe, a bound on the exponential terms of `known` before they cancel."""
    sizes = np.zeros(probe.operator.rows)
    low, high = probe.points.min(axis=0, initial=np.inf), probe.points.max(axis=0, initial=-np.inf)
    for block in exponential_blocks(known) if len(probe.points) else ():
        terms = np.abs(block.coefficients).sum(axis=(2, 4))
        terms *= np.exp(-decays(block, np.array([low, high])))[..., None]
        operator = probe.operator.with_coefficients(np.abs(probe.operator.coefficients))
        sizes += np.einsum("ngqu,ngu->q", operator(np.abs(block.frequencies) + 1), terms)
    return sizes if probe.mixing is None else sizes.max(keepdims=True)


def remainders(system: System, known: Basis, readings: Sequence[Readings]) -> list[Readings]:
    """The readings less the `known` part of the field."""
    blocks = [block.settled(system.values) for block in readings]
    if not known:
        return blocks
    left = []
    for block in blocks:
        probe = probe_of(system, block)
        parts = total(block.felt(known), probe).reshape(system.copies, *block.values.shape)
        values = block.values - from_parts(parts)
        # What cancels to rounding is zero, and would otherwise pass for a tiny signal.
        sizes = _term_sizes(known, probe).reshape(-1, len(values)).max(axis=0)
        cancelled = np.abs(values).max(axis=1, initial=0) < CANCELLED * sizes
        left.append(replace(block, values=np.where(cancelled[:, None], 0, values)))
    return left


def _kinds(deviations: Array) -> dict[NoiseKind, Array]:
    return {"learned": np.isnan(deviations), "exact": deviations == 0, "known": deviations > 0}


def noise_groups(system: System, readings: Sequence[Readings]) -> tuple[NoiseGroup, ...]:
    """A group for each observed expression and each kind of knowledge about its noise."""
    members: dict[tuple[str, NoiseKind], list[Array]] = {}
    expected: dict[str, float] = {}
    # Beside a few measurements, the conditions are the best sample of the field that there is.
    has_data = count_readings([block for block in readings if block.is_measured]) >= FEW_READINGS
    given = {block.names[0] for block in readings if has_data and not block.is_measured}
    for block in readings:
        operator = system.scaled(block.operator)
        sizes = np.tensordot(
            monomials(np.ones(system.dimension), operator.exponents),
            np.abs(operator.coefficients).sum(axis=2),
            1,
        )
        # The rows of a complex field are the real parts, and then the imaginary ones.
        sizes = block.sizes(sizes[: block.operator.rows])
        deviations = np.broadcast_to(block.deviations, block.values.shape)
        for row, name in enumerate(block.names):
            expected[name] = float(sizes[row]) or 1.0
            for kind, rows in _kinds(deviations[row]).items():
                if rows.any():
                    members.setdefault((name, kind), []).append(block.values[row, rows])
    groups = []
    for (name, kind), pieces in members.items():
        values = np.concatenate(pieces)
        size = _root_mean_square(values)
        # A column of zeros says nothing about its units, but the other columns do.
        scale = size if size > LEAST_SHARE * expected[name] else expected[name]
        variation = float(np.std(values / scale)) if len(values) > 2 and scale == size else 1.0
        # A few zeros among measurements can be chance; a condition or a full column is not.
        certain = kind == "exact" or (kind == "learned" and len(values) > 5)
        vanishes = certain and size <= ROUNDING * expected[name]
        groups.append(
            NoiseGroup(name, "zero" if vanishes else kind, kind, scale, variation, name in given)
        )
    return tuple(groups)


def sensor_keys(system: System, block: Readings) -> Array:
    """Each row's sensor: by its label or else, where there is a time, by its place in space."""
    axis = system.pde.time
    if block.sensors is not None:
        return block.sensors
    if axis is None or not block.is_measured:
        return np.zeros(len(block.rows), dtype=np.int64)
    space = np.delete(system.frame.normalised(block.positions), axis, axis=1)
    return row_keys(space.round(9)).view(np.int64)


def sensor_labels(system: System, readings: Sequence[Readings]) -> Array:
    """For each observation, a number from 0 for its sensor, or −1 if it has none."""
    keys = [np.tile(sensor_keys(system, b), len(b.names) * system.copies) for b in readings]
    distinct, labels = np.unique(np.concatenate(keys), return_inverse=True)
    return np.where(distinct[labels] == 0, -1, labels)


def _channels(system: System, readings: Sequence[Readings], data: Observations) -> Channels | None:
    """A channel for each sensor, each inexact noise group, and each real or imaginary part."""
    axis, keys, orders, parts = system.pde.time, [], [], []
    if axis is None and all(block.sensors is None for block in readings):
        return None
    for block in readings:
        count = len(block.names) * system.copies
        keys.append(np.tile(sensor_keys(system, block), count))
        orders.append(np.tile(block.rows + _TABLE_GAP * (block.table or 0), count))
        parts.append(np.repeat(np.arange(system.copies), block.values.size))
    sensors, kinds = np.concatenate(keys), 2.0 * data.group + np.concatenate(parts)
    is_noisy = of_kind(data.groups, "learned", "known")[data.group] & (sensors != 0)
    key = mixed(sensors.view(np.uint64), kinds).view(np.int64) * is_noisy
    order = np.concatenate(orders) if axis is None else data.points[:, axis]
    each = (np.zeros(b.values.shape) if b.levels is None else b.levels for b in readings)
    levels = np.concatenate([real_values(own, system.copies) for own in each])
    return Channels(key, order, data.scales / data.spread, levels / data.spread)


def observe(
    system: System,
    readings: Sequence[Readings],
    groups: tuple[NoiseGroup, ...] | None = None,
    by_channel: bool = True,
) -> Observations:
    """The readings in the system's frame, in the given noise groups or in their own."""
    groups = noise_groups(system, readings) if groups is None else groups
    index = {(group.name, group.stated): place for place, group in enumerate(groups)}
    spreads, labels = [], []
    for block in readings:
        spread = np.broadcast_to(block.deviations, block.values.shape).astype(float)
        label = np.zeros(spread.shape, dtype=int)
        for row, name in enumerate(block.names):
            for kind, rows in _kinds(spread[row].copy()).items():
                if rows.any():
                    place = label[row, rows] = index[name, kind]
                    scale = groups[place].scale
                    known = np.maximum(spread[row, rows], NUMERICAL_ZERO * scale)
                    spread[row, rows] = known if kind == "known" else scale
        spreads += [spread.ravel()] * system.copies
        labels += [label.ravel()] * system.copies
    data = Observations(
        tuple(probe_of(system, block) for block in readings),
        np.concatenate([real_values(block.values, system.copies) for block in readings]),
        np.concatenate(spreads),
        np.concatenate(labels),
        groups,
    )
    return replace(data, channels=_channels(system, readings, data)) if by_channel else data
