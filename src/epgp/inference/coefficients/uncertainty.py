"""The uncertainty of the coefficients: Laplace's approximation, profile likelihoods and rival
minima."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from epgp.arrays import Array
from epgp.errors import EPGPError
from epgp.inference.coefficients.descent import AnyTrial, Optimum, SomeTrial, tried
from epgp.inference.coefficients.identifiability import combination, unseen_moves
from epgp.problem.estimates import Alternative, Coefficients, Estimate, Rival
from epgp.problem.ranges import Ranges
from epgp.settings import GROWTH, SOME_STEPS, SURE_DEVIATIONS

# A deviation, in the logarithm, from which on the evidence may be far from a parabola.
BROAD = 0.05
# Rises of the loss, in nats: values within the first fit as well, and past the second none is
# tried. The first is 2 for a 95% interval, and 1 for the randomness of a dense prior's nodes.
AS_GOOD, _HOPELESS = 3.0, 8.0
# In the logarithm: how far past the range a profile is followed, and how well its end is located.
_PAST_THE_RANGE, _END_PRECISION = 4.0, 0.7
# The deviations at which the parabola of a narrow minimum is checked.
_FAR = 10.0


@dataclass(frozen=True, eq=False)
class _IntervalEnd:
    """The fit at one end of a profile-likelihood interval. It `is_open` if it lies at the end of
    the search."""

    trial: AnyTrial
    is_open: bool


@dataclass(frozen=True, eq=False)
class _Profile:
    """The profile evidence: the evidence at other coefficients, with the hyperparameters optimised
    again."""

    trial: AnyTrial
    ranges: Ranges

    @cached_property
    def _fresh_loss(self) -> float:
        return (self.trial.afresh() or self.trial).loss

    def rise(self, values: Array) -> tuple[float, AnyTrial]:
        """The rise of the loss at some `values`, and the fit there. The nodes were chosen to suit
        the optimum, so a large rise is checked with new ones."""
        carried = self.trial.at(values).relearned(SOME_STEPS)
        options = [(carried.loss - self.trial.loss, carried)]
        if options[0][0] > AS_GOOD and (fresh := carried.afresh()):
            options.append((fresh.loss - min(self._fresh_loss, self.trial.loss + _HOPELESS), fresh))
        return min(options, key=lambda option: option[0])

    def reach(self, axis: Array) -> _IntervalEnd:
        """The end of the profile-likelihood interval along an `axis`, by steps that double."""
        ranges = self.ranges
        centre = ranges.to_steps(self.trial.values)
        limit = np.maximum(ranges.to_steps(ranges.largest), np.abs(centre)) + _PAST_THE_RANGE
        ends = np.where(axis * centre > 0, limit - np.abs(centre), np.abs(centre) + 0.1)
        room, length = 1 / np.abs(axis / ends).max(), 1.5
        found, good, bad = _IntervalEnd(self.trial, room <= length), 0.0, np.inf

        def rise(length: float) -> float:
            nonlocal found, good, bad
            gap, other = np.inf, self.trial
            with suppress(np.linalg.LinAlgError, EPGPError):
                gap, other = self.rise(ranges.clipped(ranges.to_values(centre + length * axis)))
            if gap < AS_GOOD:
                found, good, bad = _IntervalEnd(other, length == room), length, np.inf
            else:
                bad = min(bad, length)
            return gap

        while length < room and rise(length := min(2 * length, room)) < _HOPELESS:
            pass
        # The end lies between two steps, which may be decades apart.
        while good and _END_PRECISION < (bad - good) * np.abs(axis).max() < np.inf:
            rise((good + bad) / 2)
        return found


def mean_of(trial: AnyTrial) -> Alternative:
    return Alternative.of(trial.data.space, *trial.mean())


class _Shifts:
    """Independent shifts of the coefficients and of the mean, each of one standard deviation. Their
    outer products sum to the covariance."""

    def __init__(self, trial: AnyTrial, ranges: Ranges) -> None:
        self.trial, self.ranges, self.values = trial, ranges, trial.values
        self.profile, self.names = _Profile(trial, ranges), trial.data.problem.pde.learned
        self.shifts: list[Array] = []
        self.pairs: list[tuple[Alternative, Alternative]] = []
        self.rivals: list[tuple[Array, float]] = []
        # Values that fit about as well; and for each coefficient, whether the evidence is flat,
        # flat to one end of the search, or flat to both.
        self.as_good = [self.values]
        self.flat, self.endless, self.undetermined = np.zeros((3, len(self.values)), dtype=bool)
        self.aliased = np.zeros(len(self.values), dtype=bool)

    def _past_dips(self, axis: Array) -> Array:
        """The axis, widened to the parabola that the loss follows far from the optimum.

        A short wave that happens to fit some noise cuts a narrow dip into the true minimum. If the
        loss never follows a wider parabola, the axis stays as it is.
        """
        centre, wider = self.ranges.to_steps(self.values), axis
        while 0 < np.linalg.norm(wider) <= BROAD:
            beside = (self.ranges.to_values(centre + far * wider) for far in (_FAR, -_FAR))
            losses = [
                own.loss if own else np.inf for own in map(partial(tried, self.trial), beside)
            ]
            share = (np.mean(losses) - self.trial.loss) / (_FAR**2 / 2)
            if not share < 0.5:
                return wider if wider is axis or share > 4 else wider / np.sqrt(share)
            wider = 2.5 * wider
        return axis

    def _past_steps(self, axis: Array) -> Array:
        """The axis, widened for a loss that is a staircase, as it is where jumps pass the readings.

        Two deviations must reach the second step on both sides, since the optimum may lie at the
        edge of its stair, or on the one beside the truth's.
        """
        centre, first = self.ranges.to_steps(self.values), 0.0
        while self.trial.data.problem.enclosure.has_fronts and 0 < np.linalg.norm(axis) <= BROAD:
            beside = (tried(self.trial, self.ranges.to_values(centre + n * axis)) for n in (2, -2))
            rise = min(own.loss if own else np.inf for own in beside) - self.trial.loss
            if rise >= (1.5 * first or np.inf) or (not first and 0.5 < rise < _HOPELESS):
                break
            first, axis = first or rise * (rise >= _HOPELESS), GROWTH * axis
        return axis

    def add_axis(self, axis: Array) -> None:
        """Add one principal axis. A broad one is checked by the profile likelihood, whose interval
        replaces it where that is far wider or open at both ends."""
        ranges, values, axis = self.ranges, self.values, self._past_steps(self._past_dips(axis))
        centre, move = ranges.to_steps(values), axis / max(np.linalg.norm(axis), 1)
        shift = np.hypot(values - ranges.origin, ranges.smallest) * axis
        beside = (ranges.to_values(centre + sign * move) for sign in (1, -1))
        ends = [tried(self.trial, own) or self.trial for own in beside]
        if np.linalg.norm(axis) > BROAD:
            reaches = [self.profile.reach(sign * move / 1.5) for sign in (1, -1)]
            limits = [reach.trial.values for reach in reaches]
            farthest = max(limits, key=lambda v: np.linalg.norm((v - values) / ranges.smallest))
            moving = np.abs(axis) > 0.3 * np.abs(axis).max()
            self.as_good += limits
            # A parabola would have risen by 8 nats at four deviations.
            is_far = (np.abs(farthest - values) > SURE_DEVIATIONS * np.abs(shift))[moving].any()
            if is_far or all(reach.is_open for reach in reaches):
                shift, ends = (farthest - values) / 2, [reach.trial for reach in reaches]
                self.flat |= moving
                self.endless |= moving & any(reach.is_open for reach in reaches)
                self.undetermined |= moving & all(reach.is_open for reach in reaches)
        self.shifts.append(shift)
        self.pairs.append((mean_of(ends[0]), mean_of(ends[1])))

    def add_rival(self, rival: Rival, total: float) -> None:
        """Add a rival by model averaging: its distance times the root of its probability,
        odds/`total`."""
        share, values = np.sqrt(rival.odds / total), rival.mean.system.values
        theirs, ours = (
            replace(m, weights=2 * share * m.weights) for m in (rival.mean, mean_of(self.trial))
        )
        self.shifts.append(share * (values - self.values))
        self.pairs.append((theirs, ours))
        moves = np.abs(self.ranges.to_steps(values) - self.ranges.to_steps(self.values))
        if rival.kind == "alias":
            self.aliased |= moves > 0.1 * moves.max()
            self.undetermined |= self.aliased
        elif rival.kind == "valley":
            self.flat |= moves > BROAD
            self.as_good.append(values)
        else:
            self.rivals.append((values, share**2))

    def notes(self) -> Iterator[str]:
        good = np.array([*self.as_good, *(values for values, _ in self.rivals)])
        for place in np.flatnonzero(self.flat & ~self.undetermined):
            yield (
                f"{self.names[place]} is barely determined: values from {good[:, place].min():.3g} "
                f"to {good[:, place].max():.3g}{', or beyond,' * int(self.endless[place])} fit "
                "about as well"
            )
        if self.aliased.any():
            yield (
                "the readings are fitted only by waves that are too short for the sensors, and "
                "those suit many values: check the equations, the conditions and any bounds"
            )
        for values, chance in () if self.flat.all() else self.rivals:
            listed = ", ".join(f"{n} = {v:.6g}" for n, v in zip(self.names, values, strict=True))
            yield f"a rival minimum at {listed} has a chance of {chance:.0%}"


def coefficient_uncertainty(
    optimum: Optimum[SomeTrial], rivals: Sequence[Rival], ranges: Ranges, powers: Array
) -> Coefficients:
    """The covariance of the coefficients, and the means at one deviation from the optimum. `powers`
    are the products of them that the observed quantities depend on."""
    trial, axes = optimum.trial, optimum.axes
    doubt, values = _Shifts(trial, ranges), trial.values
    for axis in axes.T:
        doubt.add_axis(axis)
    for rival in rivals:
        doubt.add_rival(rival, 1 + sum(other.odds for other in rivals))
    # Coefficients that the observed quantities cannot show may still move the others.
    for move in unseen_moves(powers):
        ahead, behind = (mean_of(trial.at(values * np.exp(sign * move))) for sign in (1, -1))
        doubt.pairs.append((ahead, behind))
    root, combinations = np.reshape(doubt.shifts, (-1, len(values))).T, []
    for row in powers[np.count_nonzero(powers, axis=1) > 1]:
        text, value, slope = combination(trial.data.problem.pde.learned, row, values)
        combinations.append((text, Estimate(value, float(np.linalg.norm(slope @ root)))))
    alone = powers[np.count_nonzero(powers, axis=1) == 1].any(axis=0) & ~doubt.undetermined
    covariance = np.where(np.outer(alone, alone), root @ root.T, np.nan)
    covariance[~alone, ~alone] = np.inf
    return Coefficients(covariance, tuple(combinations), tuple(doubt.pairs), tuple(doubt.notes()))
