"""One pass over the rows, which sums up what a lattice's solution leaves of them.

Each sum is taken twice: for the readings, and for a draw whose model is right by construction. The
second says what to expect of the first, wherever the rows lie and however far the iteration got.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from epgp.arrays import Array
from epgp.compute.hashing import rounded
from epgp.compute.statistics import robust_deviation
from epgp.diagnostics.held_out import wild_limit
from epgp.diagnostics.outliers import spiked
from epgp.model.noise import NOISE_FLOOR, Noise
from epgp.model.observations import Observations
from epgp.precision import NEGLIGIBLE
from epgp.problem.readings import Readings, selected
from epgp.problem.stream import Stream
from epgp.solutions.lattice import Lattice
from epgp.solvers.lattices.design import LatticeDesign
from epgp.solvers.lattices.prior import LatticePrior, observed, random_signs

# The periodogram needs few digits.
_ACCURACY = 1e-3


@dataclass(frozen=True, eq=False)
class Survey:
    """Sums of the residuals r over their deviations σ. The first axis is for the readings and then
    the draw. Surveys of different rows add."""

    counts: Array  # of each noise group
    squares: Array  # Σ (r/σ)² of each noise group
    projections: Array  # Aᵀ(r/σ²), on the lattice of frequencies that the prior lacks
    offsets: Array  # Σ r/σ² of each channel, with both over its column's scale
    precisions: Array  # Σ 1/σ² of each channel, likewise, and once
    wild: tuple[Readings, ...]

    def __add__(self, other: Survey) -> Survey:
        return Survey(*(own + vars(other)[name] for name, own in vars(self).items()))

    @property
    def ratios(self) -> Array:
        """For each group, the variance of the noise over that which the prior assumed. What the
        iteration has not fitted counts as noise, even if the draw is left with more."""
        return np.asarray((self.squares[0] + NEGLIGIBLE) / (self._expected + NEGLIGIBLE))

    @property
    def _expected(self) -> Array:
        return np.asarray(np.minimum(self.squares[1], self.counts))

    @property
    def ratio(self) -> float:
        return float(self.squares[0].sum() / self._expected.sum())

    @property
    def ratio_beyond(self) -> float:
        """The ratio of variances to expect at frequencies that the prior lacks.

        It is at least 1: too large a noise shrinks the prior's own waves, and their remainder must
        not pass for new ones. It also covers what the iteration has left, by which the draw's
        residuals exceed its noise.
        """
        return max(self.ratio, 1.0, float(self.squares[1].sum() / self.counts.sum()))


def _residuals(prior: LatticePrior, vectors: Array, chunk: Readings, data: Observations) -> Array:
    """(2, readings), from the mean and the draw's estimate less its truth."""
    (probe,), (waves, border) = data.probes, prior.split(vectors)
    design = prior.design(probe)
    fitted = design.values(probe, waves) + border[:, : prior.dense_size] @ prior.dense_columns(
        probe
    )
    if prior.offset_count:
        offsets = np.pad(border[:, prior.dense_size :], ((0, 0), (0, 1)))
        fitted += offsets[:, prior.offsets.labels(data)] * data.scales
    noise = random_signs(chunk, prior.space.system.copies, 1)[0] * data.deviations(prior.noise)
    return np.asarray([data.values, noise] - fitted)


def _typical_scores(prior: LatticePrior, vectors: Array, sample: Sequence[Readings]) -> Array:
    """(2, groups): the robust deviation of the residuals over their σ."""
    parts = list(observed(prior.space, prior.noise, bool(prior.offset_count), sample))
    scores = np.hstack(
        [_residuals(prior, vectors, *p) / p[1].deviations(prior.noise) for p in parts]
    )
    group = np.concatenate([data.group for _, data in parts])
    each = (scores[:, group == index] for index in range(len(prior.noise.groups)))
    found = [robust_deviation(own, 1) if own.size else np.ones(2) for own in each]
    return np.asarray(np.maximum(np.transpose(found), NOISE_FLOOR))


def _of_chunk(
    prior: LatticePrior,
    vectors: Array,
    typical: Array,
    ahead: Lattice | None,
    robust: Noise | None,
    total: int,
    chunk: Readings,
    data: Observations,
) -> Survey:
    (probe,), deviations = data.probes, data.deviations(prior.noise)
    misses, groups = _residuals(prior, vectors, chunk, data), len(data.groups)
    is_wild = spiked(data, misses[0], robust, total) if robust else np.zeros(data.size, dtype=bool)
    # At the rim of the readings the iteration is slowest, and the draw is missed too. Such rows are
    # not wild, and must not set the noise of all.
    is_wild &= np.abs(misses[0]) > wild_limit(total) * np.abs(misses[1])
    limit = wild_limit(total) * typical[:, data.group]
    scores = np.clip(misses / deviations, -limit, limit) * ~is_wild
    labels, count = prior.offsets.labels(data), len(prior.offsets.keys) + 1
    projections, loadings = np.zeros((2, 0, 0)), data.scales / deviations
    if ahead:
        design = LatticeDesign(ahead, probe.operator, ahead.levels(prior.box, _ACCURACY), _ACCURACY)
        projections = design.projections(probe, scores / deviations)
    return Survey(
        np.bincount(data.group, ~is_wild, groups),
        np.array([np.bincount(data.group, own**2, groups) for own in scores]),
        projections,
        np.array([np.bincount(labels, own * loadings, count)[:-1] for own in scores]),
        np.bincount(labels, ~is_wild * loadings**2, count)[:-1],
        selected([chunk], is_wild, prior.space.system.copies),
    )


def _of_rows(prior: LatticePrior, work: partial[Survey], readings: Sequence[Readings]) -> Survey:
    parts = observed(prior.space, prior.noise, bool(len(prior.offsets.keys)), readings)
    zero = np.zeros(())
    return sum((work(*part) for part in parts), Survey(zero, zero, zero, zero, zero, ()))


def surveyed(
    prior: LatticePrior,
    vectors: Array,
    ahead: Lattice | None,
    stream: Stream,
    sample: Sequence[Readings],
    leniency: float,
) -> Survey:
    """The survey of one pass over the rows. The `vectors` are the mean, and a draw's estimate less
    its truth.

    A reading is wild on the robust scale of a `sample` of the rows, times the `leniency`. With a
    leniency of 0, none is.
    """
    typical = _typical_scores(prior, vectors, sample)
    sizes = typical[0].clip(1) * leniency
    robust = replace(prior.noise, theta=prior.noise.theta + 2 * np.log(sizes))
    work = partial(
        _of_chunk, prior, vectors, typical, ahead, robust if leniency else None, stream.count
    )
    *sums, wild = vars(stream.tally(partial(_of_rows, prior, work))).values()
    counts, squares, projections, offsets, precisions = sums
    squares, precisions = (
        rounded(own[..., None], _ACCURACY**2)[..., 0] for own in (squares, precisions)
    )
    projections, offsets = (rounded(own, _ACCURACY**2) for own in (projections, offsets))
    return Survey(counts, squares, projections, offsets, precisions, wild)
