"""A sample of a large table that depends neither on the rows' order nor on their partition.

Each row has a key, a hash of its numbers, and the sample is the rows with the smallest keys.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from epgp.arrays import Array
from epgp.compute.hashing import mixed, row_keys
from epgp.pde import PDE
from epgp.problem.readings import Readings
from epgp.settings import HELD_ROWS, TILE_ENTRIES
from epgp.tables.readings import StatedNoise, table_readings

# A column, and whether its readings are exact. Each is sampled, however rare it is.
Stratum = tuple[str, bool]
# Each column keeps at least so many readings in a sample, for its noise.
_FEWEST = 48


def _index(blocks: Sequence[Readings], length: int) -> tuple[Array, dict[Stratum, Array]]:
    """Each row's key, and the rows of each stratum."""
    keys, strata = np.zeros(length, dtype=np.uint64), dict[Stratum, Array]()
    for block in blocks:
        place = row_keys(block.positions)
        exact = np.broadcast_to(block.deviations == 0, block.values.shape)
        for name, values, zero in zip(block.names, block.values, exact, strict=True):
            keys[block.rows] += mixed(place, values.real)
            for is_exact in (k for k in (False, True) if (zero == k).any()):
                earlier = strata.get((name, is_exact), block.rows[:0])
                strata[name, is_exact] = np.append(earlier, block.rows[zero == is_exact])
    return keys, strata


def _chosen(
    blocks: Sequence[Readings], length: int, quotas: Mapping[Stratum, int]
) -> tuple[Array, Counter[Stratum]]:
    """The sampled rows in the order of their keys, and the size of each stratum."""
    keys, strata = _index(blocks, length)
    chosen = [np.zeros(0, dtype=int)]
    for stratum, rows in strata.items():
        quota = min(quotas.get(stratum, HELD_ROWS), len(rows))
        chosen.append(rows[np.argpartition(keys[rows], quota - 1)[:quota]])
    # The outermost rows give the sample the table's box, and one complex value makes it complex.
    marks = [
        np.fmax(
            np.vstack([b.positions.T, -b.positions.T, np.abs(b.values.imag).max(axis=0)]), -np.inf
        )
        for b in blocks
    ]
    # The extreme values tell whether the table has wild ones.
    for name in dict.fromkeys(name for block in blocks for name in block.names):
        own = [(b.values[b.names.index(name)].real, b.rows) for b in blocks if name in b.names]
        values, rows = map(np.concatenate, zip(*own, strict=True))
        ties = (rows[values == extreme] for extreme in (values.min(), values.max()))
        chosen += [tied[[keys[tied].argmin()]] for tied in ties]
    for axis, top in enumerate(np.max([m.max(axis=1) for m in marks], axis=0) if marks else ()):
        rows = np.concatenate([b.rows[m[axis] == top] for b, m in zip(blocks, marks, strict=True)])
        chosen.append(rows[[keys[rows].argmin()]])
    rows = np.unique(np.concatenate(chosen))
    counts = Counter({stratum: len(own) for stratum, own in strata.items()})
    return rows[np.argsort(keys[rows], kind="stable")], counts


@dataclass(frozen=True, eq=False)
class SampleCandidates:
    """The rows of a stretch of a table that may end up in its sample. Adding those of consecutive
    stretches gives the candidates of both."""

    pde: PDE
    noise: StatedNoise
    candidates: pd.DataFrame
    rows: Array  # the candidates' numbers in the stretch
    lengths: tuple[int, ...]  # of the parts that were added
    counts: Counter[Stratum]

    @staticmethod
    def of(pde: PDE, noise: StatedNoise, frame: pd.DataFrame) -> SampleCandidates:
        if len(frame) > TILE_ENTRIES:
            halves = frame.iloc[: len(frame) // 2], frame.iloc[len(frame) // 2 :]
            first, second = (SampleCandidates.of(pde, noise, half) for half in halves)
            return replace(first + second, lengths=(len(frame),))
        rows, counts = _chosen(table_readings(pde, frame, noise), len(frame), {})
        return SampleCandidates(pde, noise, frame.iloc[rows], rows, (len(frame),), counts)

    def __add__(self, later: SampleCandidates) -> SampleCandidates:
        frames = [survey.candidates for survey in (self, later) if len(survey.rows)]
        both = SampleCandidates.of(self.pde, self.noise, pd.concat(frames or [self.candidates]))
        rows = np.append(self.rows, later.rows + sum(self.lengths))[both.rows]
        lengths, counts = self.lengths + later.lengths, self.counts + later.counts
        return replace(both, rows=rows, lengths=lengths, counts=counts)

    def sample(self, share: float, table: int) -> list[Readings]:
        """About this share of the readings."""
        quotas = {key: max(round(share * count), _FEWEST) for key, count in self.counts.items()}
        every = table_readings(self.pde, self.candidates, self.noise)
        chosen, _ = _chosen(every, len(self.rows), quotas)
        blocks = table_readings(self.pde, self.candidates.iloc[chosen], self.noise, table)
        return [replace(block, rows=self.rows[chosen][block.rows]) for block in blocks]
