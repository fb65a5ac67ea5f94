"""Any number of rows reduced to a small design, a chunk at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Basis, Block, basis_size
from epgp.basis.system import System
from epgp.compute.devices import Device
from epgp.compute.memory import require_memory
from epgp.compute.sums import Sums, WeightedRows, batch_sums
from epgp.model.channels import Channels
from epgp.model.noise import Noise, NoiseGroup, given
from epgp.model.observations import Observations
from epgp.problem.readings import Readings, observe, remainders
from epgp.problem.stream import Stream, chunks
from epgp.solvers.bins import BinRows, Bins, Census
from epgp.solvers.evidence import Design

# A coarser transform saves little.
_COARSEST_ACCURACY = 1e-10


@dataclass(frozen=True, eq=False)
class Tally:
    """The sufficient statistics of some readings. Tallies of different readings add."""

    sums: dict[int, Sums]  # by noise group
    counts: Array
    log_spread: float
    binned: Array | float = 0.0  # the sums of any `Bins`

    def __add__(self, other: Tally) -> Tally:
        shared = {key: self.sums[key] + other.sums[key] for key in self.sums.keys() & other.sums}
        return Tally(
            self.sums | other.sums | shared,
            self.counts + other.counts,
            self.log_spread + other.log_spread,
            self.binned + other.binned,
        )

    def design(self, bins: BinRows | None) -> Design:
        sums, log_spread, more = dict(sorted(self.sums.items())), self.log_spread, []
        if bins:
            sums |= {g: sums[g].less(bins.rows[bins.group == g]) for g in np.unique(bins.group)}
            more = [(bins.group, bins.rows / bins.spread[:, None])]
            log_spread += float(np.log(bins.spread).sum())
        blocks = [(label, own.factor()) for label, own in sums.items()] + more
        group = np.concatenate([np.broadcast_to(label, len(rows)) for label, rows in blocks])
        matrix = np.vstack([rows[:, :-1] for _, rows in blocks])
        values = np.concatenate([rows[:, -1] for _, rows in blocks])
        channels = Channels.none(len(values) - len(bins.rows)) + bins.channels if bins else None
        return Design(matrix, values, group, self.counts, log_spread, channels=channels)


def _batches(data: Observations) -> Iterator[tuple[WeightedRows, list[tuple[int, float]]]]:
    """The readings of one probe, with each one's noise group and its factor on the weights."""
    (probe,) = data.probes
    values, spread, group = (
        array.reshape(probe.readings, -1) for array in (data.values, data.spread, data.group)
    )
    alike: dict[bytes, list[tuple[int, int, Array]]] = {}
    for row, labels in enumerate(group):
        for label in np.flatnonzero(np.bincount(labels)):
            own = labels == label
            pattern = np.where(own, spread[row, own.argmax()] / spread[row], 0.0)
            alike.setdefault(pattern.tobytes(), []).append((row, int(label), own))
    for key, members in alike.items():
        rows, own = [row for row, *_ in members], members[0][2]
        weights, part = np.frombuffer(key)[own], probe.take(own)
        if probe.mixing is None:
            operator = probe.operator.with_coefficients(probe.operator.coefficients[:, rows])
            part = replace(part, operator=operator)
        factors = [(label, 1 / spread[row, own.argmax()]) for row, label, _ in members]
        yield WeightedRows(part, weights, values[rows][:, own] * weights), factors


def _census(system: System, groups: tuple[NoiseGroup, ...], readings: Sequence[Readings]) -> Census:
    none, measured = np.zeros(0, dtype=np.int64), (b for b in readings if b.is_measured)
    parts = (chunk for block in measured if len(block.rows) for chunk in chunks(block))
    each = (Census.of(observe(system, [chunk], groups)) for chunk in parts)
    return sum(each, Census(none, none, none, none))


def _tally(
    system: System,
    particular: tuple[Block, ...],
    noise: Noise,
    basis: Basis,
    accuracies: Array,
    bins: Bins | None,
    device: Device | None,
    readings: Sequence[Readings],
) -> Tally:
    groups = noise.groups
    total = Tally({}, np.zeros(len(groups), dtype=int), 0.0)
    for chunk in (chunk for block in readings if len(block.rows) for chunk in chunks(block)):
        data = observe(system, remainders(system, particular, [chunk]), groups, bins is not None)
        data = bins.with_lone_errors(data, noise) if bins else data
        log_spread = float(np.log(data.spread[~given(groups)[data.group]]).sum())
        counts = np.bincount(data.group, minlength=len(groups))
        total += Tally({}, counts, log_spread, bins.sums(basis, data) if bins else 0.0)
        for batch, factors in _batches(data):
            accuracy = min(accuracies[label] for label, _ in factors)
            found = batch_sums(basis, batch, accuracy, device)
            for sums, (label, factor) in zip(found, factors, strict=True):
                total += Tally({label: sums.scaled(factor)}, 0 * total.counts, 0.0)
    return total


def needed_accuracies(sample: Observations, noise: Noise, count: int) -> Array:
    """For each group, the relative accuracy of a Gram matrix at which its error stays well below
    the prior's precision.

    `sample` stands for `count` readings.
    """
    signal = np.maximum(np.abs(sample.values), sample.scales) / sample.spread
    strength = np.bincount(sample.group, signal**2, len(noise.groups)) / noise.factors**2
    needed = 0.3 / (strength * max(count / sample.size, 1) + 1)
    return np.asarray(np.minimum(needed, _COARSEST_ACCURACY))


def reduced_design(
    stream: Stream,
    system: System,
    particular: tuple[Block, ...],
    basis: Basis,
    sample: Observations,
    noise: Noise,
    is_binned: bool,
) -> Design:
    """One pass over the rows, in the noise groups of a `sample` of them. If it `is_binned`,
    the design shows the errors that a sensor's readings share."""
    groups, width = sample.groups, basis_size(basis) + 1
    count = stream.count * system.copies
    require_memory(
        5 * width * (min(len(groups) * width, count) + width),
        f"Fitting {width - 1} features to {len(groups)} columns with their own noise",
        "Fit fewer columns at once.",
    )
    # A sensor that the sample has missed would otherwise count as free of any offset.
    census = stream.tally(partial(_census, system, groups)) if noise.shared else None
    if bins := Bins.of(sample, census) if is_binned or noise.shared else None:
        require_memory(
            8 * width * len(bins.key),
            f"Fitting {width - 1} features to {len(bins.key)} series with offsets of their own",
            "Fit fewer sensors at once, or remove their offsets and give errors=().",
        )
    accuracies = needed_accuracies(sample, noise, count)
    job = partial(_tally, system, particular, noise, basis, accuracies, bins, stream.device)
    total = stream.tally(job)
    return total.design(bins.summary(np.asarray(total.binned), noise) if bins else None)
