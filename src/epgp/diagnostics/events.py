"""Real events among suspected wild values: spikes at several sensors that one wave could cause.

A wave exp(z·x) of the frequency ω in time reaches a place Δx away after the delay −Im z·Δx/ω. Two
spikes are *linked* if they are of like size and length, and lie apart by such a delay. Wild values
are linked only by chance, so the number of links that a spike has is tested as binomial.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.special import bdtrc

from epgp.arrays import Array
from epgp.compute.features import tiles
from epgp.compute.hashing import row_keys
from epgp.model.observations import Observations
from epgp.precision import TINY
from epgp.settings import BLOCK_ENTRIES, MOST_POINTS
from epgp.solutions.space import Space
from epgp.solutions.waves import INNER, Waves

# A group is tried as an event if its p-value among independent wild values is below this.
UNUSUAL = 0.1
# In e-folds: how much a wave may fade between two sensors that both see it.
_FADING = 3.5
# The frequencies of a spike, as shares of the highest that its samples resolve.
_BAND = np.array([0.1, 0.2, 0.4, 0.7, 1.0])
# A delay is known to so many steps, and to this share of the longest one.
_STEPS_OFF, _SHARE_OFF = 1.0, 0.06
# The log of the ratio by which the lengths of one event's spikes may differ.
_LONGER = np.log(2.7)
# The share of tables that have wild values of a given size, and of those in which they are bursts.
_FAULTY, _BURSTS = 0.02, 0.2
# Samples below this share of a spike's peak do not count towards its length.
_FLANK = 0.2
# Of more pairs of spikes, an even sample is compared.
_MOST_PAIRS = 50_000


@dataclass(frozen=True, eq=False)
class Spikes:
    """Runs of suspects that follow each other in a channel, in the order of time.

    Each has the scaled point and the size of its peak, its `samples`, and half its length in time.
    `labels` gives the run of each suspect, or −1.
    """

    points: Array
    sizes: Array
    samples: Array
    lengths: Array
    labels: Array

    @staticmethod
    def of(suspects: Observations, misses: Array, axis: int, step: float) -> Spikes:
        channels, labels = suspects.channels, np.full(suspects.size, -1)
        assert channels is not None
        chain, first = channels.chain, np.flatnonzero(channels.steps > 2.5 * step)
        runs, sizes = np.cumsum(channels.steps > 2.5 * step) - 1, np.abs(misses / suspects.scales)
        peaks = chain[np.lexsort((-sizes[chain], runs))[first]]
        ends = np.maximum.reduceat(channels.order[chain], first) - channels.order[chain[first]]
        order = np.argsort(suspects.points[peaks, axis], kind="stable")
        labels[chain] = np.argsort(order)[runs]
        samples = np.bincount(runs, sizes[chain] > _FLANK * sizes[peaks][runs])
        peaks, samples = peaks[order], np.maximum(samples[order], 1)
        return Spikes(suspects.points[peaks], sizes[peaks], samples, ends[order] / 2, labels)


def _longest(delays: Array) -> Array:
    return np.asarray(np.nan_to_num(np.abs(delays)).max(axis=1, initial=0))


@dataclass(frozen=True, eq=False)
class Delays:
    """The travel times of the waves that make up a spike in a series with this `step`."""

    space: Space
    axis: int
    step: float

    @cached_property
    def _waves(self) -> Array:
        """The waves' scaled frequencies (n, d), in every layer."""
        whole, found = self.space.system.frame.scale, [np.zeros((0, self.space.system.dimension))]
        for part in self.space.parts:
            ratio = part.system.frame.scale / whole
            top = np.pi / self.step * ratio[self.axis]
            for _, z, kinds in Waves(Space(part.system), self.axis, top).points(top * _BAND):
                found.append(z[:, kinds == INNER].reshape(-1, len(whole)) / ratio)
        z = np.vstack(found)
        return np.asarray(z[np.isfinite(z).all(axis=1)])

    def _of(self, apart: Array) -> Array:
        """The delays (pairs, waves) between points so far `apart`; NaN where the wave fades."""
        z, apart = self._waves, apart * (np.arange(apart.shape[1]) != self.axis)
        is_seen = np.abs(apart) @ np.abs(z.real).T < _FADING
        return np.where(is_seen, -(apart @ z.imag.T) / z.imag[:, self.axis], np.nan)

    def longest(self, apart: Array) -> Array:
        return _longest(self._of(apart))

    def link(self, apart: Array, lengths: Array) -> Array:
        """Whether points that lie so far `apart` (n, d) can see one spike of that half length."""
        linked = np.zeros(len(apart), dtype=bool)
        for tile in tiles(len(apart), len(self._waves) + 1, BLOCK_ENTRIES):
            lags, delays = apart[tile, self.axis], self._of(apart[tile])
            longest = _longest(delays)
            slack = _STEPS_OFF * self.step + lengths[tile] / 2 + _SHARE_OFF * longest
            fits = np.abs(delays - lags[:, None]) <= slack[:, None]
            # A logger's glitch strikes all its sensors at once, however far apart they are.
            is_glitch = (np.abs(lags) < self.step / 2) & (longest > 3 * self.step)
            linked[tile] = fits.any(axis=1) & ~(is_glitch & (lengths[tile] == 0))
        return linked


def _close_pairs(times: Array, window: float) -> tuple[Array, Array]:
    """The pairs of sorted `times` within a `window`. If they are too many, the first members are a
    sample."""
    starts, ends = np.searchsorted(times, times - window), np.searchsorted(times, times + window)
    counts = ends - starts
    counts *= np.arange(len(times)) % (1 + counts.sum() // _MOST_PAIRS) == 0
    first = np.repeat(np.arange(len(times)), counts)
    return first, np.arange(len(first)) - np.repeat(np.cumsum(counts) - counts - starts, counts)


def event_chances(
    space: Space, seen: Observations, suspects: Observations, misses: Array, thinning: float
) -> Array:
    """For each suspect, the p-value of its links to others if all were independent outliers.

    `seen` is a sample of one in `thinning` of the other readings, and `misses` are the suspects'
    residuals.
    """
    axis, chances = space.system.pde.time, np.full(suspects.size, np.inf)
    if axis is None or not seen.has_series or not (seen.channels and suspects.channels):
        return chances
    if not suspects.channels.labels.any():
        return chances
    delays = Delays(space, axis, seen.channels.usual_step / thinning)
    spikes = Spikes.of(suspects, misses, axis, delays.step)
    points, count = spikes.points, len(spikes.sizes)

    rng, everywhere = np.random.default_rng(0), seen.points[seen.channels.chain]
    random = np.subtract(*rng.choice(everywhere, (2, MOST_POINTS)))
    window = 1.1 * delays.longest(random).max() + 2 * delays.step + spikes.lengths.max()
    window = min(window, span := np.ptp(everywhere[:, axis]) + delays.step)
    random[:, axis] = rng.uniform(-window, window, MOST_POINTS)
    is_elsewhere = np.delete(random, axis, axis=1).any(axis=1)
    by_chance = delays.link(random, rng.choice(spikes.lengths, MOST_POINTS)) & is_elsewhere
    overlap = 1 - np.abs(random[:, axis]) / span
    rate = 2 * window / span * (by_chance @ overlap + 1) / MOST_POINTS

    places = row_keys(np.delete(points, axis, 1).round(9))
    one, other = _close_pairs(points[:, axis], window)
    shapes = np.c_[np.log(spikes.sizes + TINY) / _FADING, np.log(spikes.samples) / _LONGER]
    is_alike = (np.abs(shapes[one] - shapes[other]) < 1).all(axis=1) & (
        places[one] != places[other]
    )
    one, other = one[is_alike], other[is_alike]
    apart = points[other] - points[one]
    linked = delays.link(apart, np.maximum(spikes.lengths[one], spikes.lengths[other]))

    def sensors(pairs: Array) -> Array:
        """For each spike, the number of other sensors in those pairs."""
        distinct = np.unique([one[pairs], places[other[pairs]].view(np.int64)], axis=1)
        return np.bincount(distinct[0], minlength=count)

    def among(members: Array) -> Array:
        """The p-value of each member's links to the other members."""
        pairs = members[one] & members[other]
        links = sensors(pairs & linked)
        links *= links >= sensors(pairs & ~linked & (np.abs(apart[:, axis]) < delays.step / 2))
        alike = KDTree(shapes[members]).query_ball_point(shapes, 1, np.inf, return_length=True)
        tails = bdtrc(np.maximum(links, 1) - 1, np.maximum(alike - 1, 1), min(rate, 1))
        # Bonferroni's correction for the number of such groups. Several of them also show that the
        # table has wild values of this size, which removes the prior odds against those.
        groups = alike / (links + 1)
        return np.where(links > 0, tails * groups * np.clip(groups**2, 1, 1 / _FAULTY), np.inf)

    # Lone wild values do not make bursts any likelier, so those are also tested by themselves.
    own = np.minimum(
        among(np.ones(count, dtype=bool)) * np.where(spikes.samples > 1, _BURSTS, 1),
        among(spikes.lengths > 0) * _BURSTS,
    )
    np.minimum.at(best := own.copy(), other[linked], own[one[linked]])
    return np.where(spikes.labels < 0, chances, best[spikes.labels])
