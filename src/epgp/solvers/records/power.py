"""The variances of a record's waves in bands of frequency, by maximising Whittle's likelihood."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.charts import adjoint
from epgp.model.noise import NoiseGroup, of_kind
from epgp.precision import TINY
from epgp.settings import CLEAR_DEVIATIONS, STRUCTURE_PRICE
from epgp.solutions.waves import FORCED, INNER, OUTER, STEADY, Waves
from epgp.solvers.records.circulant import Frames, transform
from epgp.solvers.records.record import Record

# Nats for cutting a band in two, and the most bins of a band that its variances are learned from.
_CUT_PRICE, _SAMPLED_BINS, _FIRST_STEPS = 4.0, 128, 4
# The variance of a direction is shrunk towards its band's mean with the weight of so many
# observations. At one frequency m sensors give only m numbers, too few for all directions.
_EVENNESS = 0.5
# In amplitude, relative to the readings' variation. Less noise would stall the iterations.
_LEAST_NOISE = 1e-4
# Relative to the strongest band: sensors that get this share of the waves' power are blind to them,
# or may miss them. A spectrum that they miss falls with this power of the frequency.
_BLIND, _HIDDEN, _HIDDEN_SLOPE = 1e-20, 1e-2, 4
_ALL = np.ones(1, dtype=bool)


def _cut(power: Array) -> Array:
    """The starts of the bands in a run of 2ⁿ bins (bins, channels). The tree of its halves is
    pruned to the least Whittle loss, with a price for each cut."""
    means, cuts = power + TINY, np.ones(len(power), dtype=bool)
    best, size = np.log(means).mean(axis=1), 1
    while len(means) > 1:
        means, size = (means[::2] + means[1::2]) / 2, 2 * size
        whole, halves = size * np.log(means).mean(axis=1), best[::2] + best[1::2] + _CUT_PRICE
        cuts.reshape(-1, size)[whole < halves, 1:] = False
        best = np.minimum(whole, halves)
    return np.flatnonzero(cuts)


def band_edges(power: Array) -> Array:
    """Bands of about even power, none wider than an octave. The steady bin is one of its own."""
    edges, low = [np.zeros(1, dtype=int)], 1
    while low < len(power):
        run = power[low : 2 * low]
        starts = low + _cut(np.pad(run, ((0, low - len(run)), (0, 0)), "symmetric"))
        edges.append(starts[starts < len(power)])
        low *= 2
    return np.append(np.concatenate(edges), len(power))


@dataclass(frozen=True, eq=False)
class BandPower:
    """For each band between the `edges`: the variances of the `waves` and of each channel's shared
    `errors`. The `white` noise is the same in all. `price` is that of learning them, in nats."""

    edges: Array
    waves: Array
    errors: Array
    white: Array
    price: float = 0.0

    @property
    def bands(self) -> Array:
        """The band of each bin."""
        return np.repeat(np.arange(len(self.edges) - 1), np.diff(self.edges))

    @property
    def occupied(self) -> Array:
        """The bins that have waves."""
        return np.flatnonzero(self.waves.max(axis=1)[self.bands])


@dataclass(frozen=True, eq=False)
class Snapshots:
    """The transform's `values` (bins, channels) at a few bins of each band between the `edges`.

    The channels of a noise group have the same noise and errors.
    """

    record: Record
    groups: tuple[NoiseGroup, ...]
    waves: Waves
    edges: Array
    bins: Array
    values: Array

    @staticmethod
    def of(
        record: Record,
        groups: tuple[NoiseGroup, ...],
        waves: Waves,
        filled: Array,
        most: int = _SAMPLED_BINS,
    ) -> Snapshots:
        spectra = transform(filled)[:-1]
        edges = band_edges(np.abs(spectra) ** 2)
        ends = zip(edges[:-1], edges[1:], np.diff(edges) // (most + 1) + 1, strict=True)
        bins = np.concatenate([np.arange(low + step // 2, high, step) for low, high, step in ends])
        return Snapshots(record, groups, waves, edges, bins, spectra[bins])

    @cached_property
    def _band(self) -> Array:
        return np.searchsorted(self.edges, self.bins, "right") - 1

    @cached_property
    def _responses(self) -> tuple[Frames, Array]:
        record = self.record
        return record.responses(self.waves.at(record.frequencies(self.bins)), True)

    @property
    def _matrix(self) -> Array:
        return self._responses[1]

    @cached_property
    def _values(self) -> Array:
        """Within the frames."""
        return self._responses[0].reduce(self.values[..., None])[..., 0]

    @cached_property
    def _members(self) -> tuple[Array, Array]:
        """For the channels, and for the vectors of the frames: whether they are of each group."""
        group, every = self.record.group, np.arange(len(self.groups))
        return 1.0 * (group[:, None] == every), 1.0 * (group[self._owners, None] == every)

    @property
    def _owners(self) -> Array:
        return self._responses[0].owners

    @cached_property
    def _outside(self) -> tuple[Array, Array]:
        """By band and channel, the power that lies outside the frames, and in how many dimensions.
        The channels of a group have equal shares of both."""
        (frames, _), (channels, vectors) = self._responses, self._members
        left = self.values - frames.expand(self._values[..., None])[..., 0]
        shares = (channels / np.maximum(channels.sum(axis=0), 1)).T
        dimensions = np.tile(channels.sum(axis=0) - vectors.sum(axis=0), (len(self.bins), 1))
        return self._by_band(np.abs(left) ** 2 @ channels) @ shares, self._by_band(
            dimensions
        ) @ shares

    def _by_band(self, values: Array) -> Array:
        """Sums over each band's bins. The steady one is real, and counts half."""
        sums = np.add.reduceat(values, np.searchsorted(self.bins, self.edges[:-1]))
        sums[0] /= 2
        return np.asarray(sums)

    @cached_property
    def _counts(self) -> Array:
        return np.bincount(self._band)

    def _covariance(self, power: BandPower) -> Array:
        matrix, own = self._matrix, np.arange(len(self._owners))
        covariance = (matrix * power.waves[self._band, None]) @ adjoint(matrix)
        covariance[:, own, own] += (power.white + power.errors)[:, self._owners][self._band]
        return np.asarray(covariance)

    def losses(self, power: BandPower) -> Array:
        """The negative log-likelihood of each band's snapshots. What was filled in is no reading,
        so the determinant counts by the share that was read (after Szegő's limit)."""
        covariance = self._covariance(power)
        duals = np.linalg.solve(covariance, self._values[..., None])[..., 0]
        misfit, share = (self._values.conj() * duals).real.sum(axis=1), self.record.share
        (squares, dimensions), noise = self._outside, power.white + power.errors
        outside = np.sum(squares / noise + share * dimensions * np.log(noise), axis=1)
        return np.asarray(
            self._by_band(misfit + share * np.linalg.slogdet(covariance)[1]) + outside
        )

    def _start(self, shared: tuple[str, ...]) -> BandPower:
        """The starting power: the noise from the quietest band, and the waves from the power in
        their own band."""
        power = self._by_band(np.abs(self.values) ** 2) / self._counts[:, None]
        quietest = (power * (1 + CLEAR_DEVIATIONS / np.sqrt(self._counts))[:, None])[1:].argmin(
            axis=0
        ) + 1
        white = self._held_white(np.diagonal(power[quietest]) / self.record.share)
        kinds, level = self.waves.columns[0], (power / white).mean(axis=1) + 1
        shapes = np.select([kinds == OUTER, kinds >= FORCED], [0.1, 1e-3], 1.0)
        seen = (np.abs(self._matrix) ** 2 @ shapes) @ (1 / white[self._owners])
        seen = self._by_band(seen) / self._counts
        # Where the sensors are blind, as those of a rate are to what is steady, the waves are taken
        # to be as large as where most was read.
        usual = seen[1 + np.argmax((level * np.diff(self.edges))[1:])]
        seen = np.where(seen > _BLIND * usual, seen, usual)
        waves = np.outer(level * len(white) / np.maximum(seen, TINY), shapes)
        # Steady solutions may be as large as all else that was read.
        steady = (power / white).mean(axis=1) @ np.diff(self.edges) * len(white) / seen[0]
        waves[:, kinds == STEADY] = 0
        waves[0, kinds == STEADY] = 2 * steady
        allowed = np.append("offset" in shared, np.full(len(level) - 1, "drift" in shared))
        return BandPower(self.edges, waves, np.outer(1e-3 * level * allowed, white), white)

    def _held_white(self, white: Array) -> Array:
        """The noise's variance, averaged in each group and floored. It is 1 where it was stated."""
        group = self.record.group
        sizes = np.array([g.variation * g.scale for g in self.groups])[group] / self.record.spread
        np.maximum.at(floor := np.zeros(len(self.groups)), group, (_LEAST_NOISE * sizes) ** 2)
        means = np.bincount(group, white)[group] / np.bincount(group)[group]
        return np.maximum(np.where(of_kind(self.groups, "known")[group], 1.0, means), floor[group])

    def improved(self, power: BandPower) -> BandPower:
        """The power after MacKay's update of every variance."""
        precision, share = np.linalg.inv(self._covariance(power)), self.record.share
        duals, solved = (precision @ self._values[..., None])[..., 0], precision @ self._matrix
        counts = np.einsum("kcw,kcw->kw", self._matrix.view(float), solved.view(float))
        counts = share * power.waves * self._by_band(counts[:, ::2] + counts[:, 1::2])
        squares = np.abs((duals.conj()[:, None] @ self._matrix)[:, 0]) ** 2
        waves = self._updated(power.waves, counts, power.waves * self._by_band(squares))
        (channels, vectors), (outside, dimensions) = self._members, self._outside
        noise = power.white + power.errors
        left = self._by_band(np.einsum("kcc->kc", precision).real) @ vectors
        left = share * (left + (dimensions / noise) @ channels)[:, self.record.group]
        unexplained = self._by_band(np.abs(duals) ** 2) @ vectors + (outside / noise**2) @ channels
        unexplained = unexplained[:, self.record.group]
        sizes = np.diff(self.edges) / self._counts
        white = self._held_white(power.white * (sizes @ unexplained) / (sizes @ left))
        errors = power.errors * np.clip(unexplained / left, 0.03, 30)
        price = 0.5 * float(np.log1p(np.maximum(counts, 0)).sum())
        return BandPower(self.edges, waves, errors, white, price)

    def _updated(self, variances: Array, counts: Array, squares: Array) -> Array:
        """MacKay's update of the waves' variances: a level for each kind of wave, and a factor for
        each direction that is shrunk towards 1."""
        kinds, nodes = self.waves.columns
        peers, fellows = kinds[:, None] == kinds, nodes[:, None] == nodes
        mean, counts = peers / peers.sum(axis=0), np.maximum(counts, 0) + TINY
        change = np.clip((squares @ peers) / (counts @ peers), 0.03, 30)
        level = variances @ mean
        shapes = (variances / np.maximum(level, TINY)) * (squares @ fellows) / change
        shapes = (shapes + _EVENNESS) / (counts @ fellows + _EVENNESS)
        return np.where(kinds == STEADY, variances, level * change * shapes / (shapes @ mean))

    def _without_idle_errors(self, power: BandPower) -> BandPower:
        gains = self.losses(replace(power, errors=0 * power.errors)) - self.losses(power)
        # One that is below the noise matters little, and is what an unfinished filling leaves.
        is_kept = (gains > STRUCTURE_PRICE) & (power.errors > power.white).any(axis=1)
        return replace(power, errors=power.errors * is_kept[:, None])

    def _without_idle_waves(self, power: BandPower) -> BandPower:
        gains = self.losses(replace(power, waves=0 * power.waves)) - self.losses(power)
        is_kept = (gains > _CUT_PRICE) | (self.edges[:-1] == 0)
        return replace(power, waves=power.waves * is_kept[:, None])

    def learned(self, shared: tuple[str, ...], steps: int, forced: Array = _ALL) -> BandPower:
        """The band powers after so many `steps` of MacKay's update.

        Short waves can imitate noise. So the noise is held fixed at first, and a band keeps its
        waves only if they raise the likelihood by a price. Any forced waves are kept to the bands
        that are `forced`.
        """
        start = self._start(shared)
        kept = forced[:, None] | (self.waves.columns[0] < FORCED)
        power = replace(start, waves=start.waves * kept, errors=0 * start.errors)
        for _ in range(_FIRST_STEPS):
            power = replace(self.improved(power), white=power.white)
        power = replace(self._without_idle_waves(power), errors=start.errors)
        for step in range(steps):
            power = self.improved(power)
            if step == steps // 2:
                power = self._without_idle_waves(self._without_idle_errors(power))
        bands = power.waves.any(axis=1).sum() + power.errors.any(axis=1).sum()
        power = self._with_hidden_waves(self._with_offsets_averaged(power))
        return replace(power, price=power.price + _CUT_PRICE * bands)

    def _with_hidden_waves(self, power: BandPower) -> BandPower:
        """The power with waves that fade before they reach any sensor, as short ones do in deep
        water. The spectrum is continued as ω⁻⁴ from the last band that was seen, up to the level
        that the noise would hide."""
        if not (is_inner := self.waves.columns[0] == INNER).any():
            return power
        noise = (power.white + power.errors)[:, self._owners][self._band]
        seen = ((np.abs(self._matrix) ** 2 @ is_inner) / noise).sum(axis=1)
        seen, widths = self._by_band(seen) / self._counts + TINY, np.diff(self.edges)
        levels = (learned := power.waves[:, is_inner].mean(axis=1)).copy()
        peak = 1 + int(np.argmax((levels * seen * widths)[1:]))
        middles = self.edges[:-1] + widths / 2
        for band in range(peak + 1, len(levels)):
            falling = levels[band - 1] * (middles[band - 1] / middles[band]) ** _HIDDEN_SLOPE
            levels[band] = max(levels[band], min(falling, 1 / (seen[band] * widths[band] ** 0.5)))
        is_hidden = (seen < _HIDDEN * seen[peak]) & (levels > _HIDDEN**2 * levels[peak])
        added = np.outer((levels - learned) * is_hidden, is_inner)
        return replace(power, waves=power.waves + added)

    def _with_offsets_averaged(self, power: BandPower) -> BandPower:
        """The power with the offsets' variance at its posterior mean, which for ν degrees of
        freedom is about ν/(ν − 2) times the mode."""
        errors = power.errors.copy()
        precision = np.diagonal(np.linalg.inv(self._covariance(power)[0])).real
        outside = 2 * self._outside[1][0] / (power.white + errors[0])
        freedom = errors[0, self._owners] @ precision + errors[0] @ outside
        errors[0] *= max(freedom / max(freedom - 2, 0.3), 1)
        return replace(power, errors=errors)
