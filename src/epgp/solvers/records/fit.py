"""A record's prior and its missing readings, learned in turns."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Basis, basis_size
from epgp.compute.statistics import robust_deviation
from epgp.errors import EquationError
from epgp.model.covariance import ErrorCovariance
from epgp.model.model import Model
from epgp.model.noise import NOISE_FLOOR, Noise, SharedError, SharedKind, of_kind, variations
from epgp.model.terms import fixed_term
from epgp.progress import tick
from epgp.settings import CLEAR_DEVIATIONS, CLEAR_NATS, MANY_STEPS, MISFIT_PRICE, SOME_STEPS
from epgp.solutions.guided import GuidedWaves
from epgp.solvers.data import Data
from epgp.solvers.evidence import Conditioned, Curvature, Design
from epgp.solvers.fields import Seen
from epgp.solvers.records.border import Border
from epgp.solvers.records.circulant import transform
from epgp.solvers.records.field import RecordField
from epgp.solvers.records.gaps import bridged, faded
from epgp.solvers.records.power import BandPower, Snapshots
from epgp.solvers.records.record import probes_at
from epgp.solvers.records.rows import RecordRows
from epgp.solvers.records.stamps import moved
from epgp.solvers.records.stationary import Stationary

log = logging.getLogger(__name__)

# The turns between filling the gaps and learning the spectrum, and the rounds for uneven stamps.
_TURNS, _MOVES = 5, 6
# What conditions and exact rows are held to, relative to the readings' variation.
_EXACT = 1e-5
# A record starts with a transient if the held-out errors of its first steps have this many times
# the usual mean square.
_FIRST_STEPS, _UNSETTLED = 3, 3.0
# A misfit that gains fewer nats for each determined weight lies well inside the intervals, and may
# be no more than what an unfinished filling leaves.
_NOTICEABLE = 0.1
# Stamps are rounded if using them makes the residuals larger by this factor.
_ROUNDED = 1.03


@dataclass(frozen=True, eq=False)
class RecordTrial:
    """A record's snapshots and band powers at some values of the coefficients.

    The known part of the field depends on those values, and has changed the series by `shift` since
    they were filled. `mean` conditions the waves at these values on the filled series of the
    `field`.
    """

    rows: RecordRows
    snapshots: Snapshots
    power: BandPower
    field: RecordField | None = None
    shift: Array | float = 0.0

    @staticmethod
    def of(
        rows: RecordRows, series: Array, shared: tuple[SharedKind, ...], steps: int, *most: int
    ) -> RecordTrial:
        tick("Learning the record's spectrum")
        snapshots = Snapshots.of(rows.record, rows.held.groups, rows.waves, series, *most)
        return RecordTrial(rows, snapshots, snapshots.learned(shared, steps))

    @property
    def data(self) -> Data:
        return self.rows.data

    @property
    def values(self) -> Array:
        return self.data.space.system.values

    @cached_property
    def loss(self) -> float:
        return float(self.snapshots.losses(self.power).sum())

    def at(self, values: Array) -> RecordTrial:
        tick()
        rows = self.rows.on(self.data.problem.changed(self.data.space, values))
        if len(rows.waves.columns[0]) != self.power.waves.shape[1]:
            raise EquationError(f"Rounding changes the steady solutions at {values}.")
        return self.on(rows)

    def on(self, rows: RecordRows) -> RecordTrial:
        snapshots, shift = replace(self.snapshots, record=rows.record, waves=rows.waves), self.shift
        if not rows.has_fixed_series:
            change = bridged(rows.series - self.rows.series, rows.record.missing)
            values = snapshots.values + transform(change)[snapshots.bins]
            snapshots, shift = replace(snapshots, values=values), shift + change
        return replace(self, rows=rows, snapshots=snapshots, shift=shift)

    def relearned(self, steps: int) -> RecordTrial:
        power = self.power
        for _ in range(steps):
            power = self.snapshots.improved(power)
        return replace(self, power=power)

    def afresh(self) -> None:
        return None

    def border(self, errors: ErrorCovariance | None = None) -> Border:
        """The border under this power. Its rows have these `errors`, or else the series' noise."""
        rows, record, others = self.rows, self.rows.record, self.rows.others
        waves = rows.waves.at(record.frequencies(self.power.occupied))
        prior = Stationary(record, self.power, waves, rows.known)
        if not len(others):
            return Border(prior, transients=rows.transients)
        held = rows.data.held
        if errors is None:
            channels, noise = held.channels and held.channels.take(others), _noise(rows, self.power)
            errors = noise.covariance(held.group[others], channels).scaled(held.spread[others])
        seen = Seen(probes_at(held.probes, others), held.values[others], errors)
        return Border(prior, seen, rows.transients)

    def mean(self) -> tuple[Basis, Array]:
        assert self.field is not None
        border, filled = self.border(self.field.border.seen.errors), self.field.filled + self.shift
        basis = [block for _, block in RecordField(border, filled).terms()]
        return basis, np.ones(basis_size(basis))


def _noise(rows: RecordRows, power: BandPower) -> Noise:
    """The `Noise` that matches a record's band powers. Its drift is the Ornstein–Uhlenbeck process
    with their variance and median frequency. A column that has no series starts with the series'
    mean relative noise."""
    record, groups = rows.record, rows.held.groups
    members = record.group[:, None] == np.arange(len(groups))
    means, has_series = members / np.maximum(members.sum(axis=0), 1), members.any(axis=0)
    units = (record.spread @ means / [group.scale for group in groups]) ** 2 / len(record.values)
    errors, widths = power.errors @ means * units, np.diff(power.edges)
    offsets, drifts = errors[0], 2 * widths[1:] @ errors[1:]
    shared = list[tuple[SharedKind, Array]]()
    if offsets.any():
        shared.append(("offset", np.log(offsets + NOISE_FLOOR**2)))
    if drifts.any():
        # Half of such a drift's variance lies below the frequency 1/τ.
        below = np.cumsum(widths[1:] * errors[1:].sum(axis=1))
        corner = record.frequencies(power.edges[2 + np.searchsorted(below, below[-1] / 2)])
        shared.append(("drift", np.log(np.append(drifts + NOISE_FLOOR**2, 1 / corner))))
    white, squares = power.white @ means, variations(groups) ** 2
    relative = np.mean((white * units * len(record.values) / squares)[has_series])
    kinds = [has_series, of_kind(groups, "known"), of_kind(groups, "learned")]
    white = np.select(kinds, [white, 1.0, relative * squares], (_EXACT * rows.variation) ** 2)
    return Noise(groups, np.log(white), True, tuple(SharedError.fixed(*own) for own in shared))


def _loosened(rows: RecordRows, border: Border, series: Array) -> Border:
    """The border with a larger noise for each group of its rows whose leave-one-out residuals are
    clearly too large. Those of measurements are judged by their median, and a stated noise
    stays."""
    groups, group = rows.held.groups, rows.held.group[rows.others]
    for _ in range(SOME_STEPS):
        scores, errors = np.abs(np.divide(*border.held_out(series))), border.seen.errors
        factors = np.ones(len(groups))
        for index in np.unique(group[~of_kind(groups, "known")[group]]):
            own, is_learned = scores[group == index], groups[index].kind == "learned"
            size = robust_deviation(own) if is_learned else np.sqrt(np.mean(own**2))
            factors[index] = size**2 if size > 1 + CLEAR_DEVIATIONS / np.sqrt(len(own)) else 1
        if factors.max() == 1:
            break
        border = border.with_errors(replace(errors, variances=errors.variances * factors[group]))
    return border


class RecordFit(Conditioned):
    """The stationary prior of a `trial`, whose variances are learned, conditioned on its rows."""

    def __init__(self, trial: RecordTrial, field: RecordField) -> None:
        self.trial, self._field, rows = replace(trial, field=field, shift=0.0), field, trial.rows
        noise, held = _noise(rows, trial.power), rows.held
        # A column without series has the noise that the border ended with.
        theta, is_alone = noise.theta.copy(), ~np.isin(held.group[rows.others], rows.record.group)
        found = np.log(field.border.seen.variances / held.spread[rows.others] ** 2)
        theta[held.group[rows.others][is_alone]] = found[is_alone]
        term = replace(fixed_term("bands", (), 0.0), price=trial.power.price)
        super().__init__(Model((term,), replace(noise, theta=theta)), Design.of((), held))

    @property
    def field(self) -> RecordField:
        return self._field

    @cached_property
    def _deviance(self) -> float:
        """−2·log p(measurements | conditions). Readings that share a cell enter by their mean, and
        their scatter about it is taken to have its expected size."""
        field, rows = self.field, self.trial.rows
        prior, border, filled, cells = field.prior, field.border, field.filled, rows.cells
        energy = np.vdot(filled, prior.precision @ filled[..., None])
        energy += border.scores(filled) ** 2 @ border.signs
        volume = prior.log_determinant + border.log_determinant
        counts, white = np.bincount(cells.channels), prior.power.white
        volume += counts @ np.log(rows.record.spread**2)
        volume += (counts - np.sum(~rows.record.missing, axis=0)) @ (1 + np.log(white))
        measured = self.trial.rows.held.size - rows.data.problem.condition_rows
        given = np.flatnonzero(rows.others >= measured)
        deviance = energy + volume + measured * np.log(2 * np.pi)
        return float(deviance - (border.prior_deviance(given) if len(given) else 0))

    @cached_property
    def log_evidence(self) -> float:
        return -0.5 * self._deviance

    def log_evidence_given(self, chosen: Array) -> float:
        return self.log_evidence

    def curvature(self) -> Curvature:
        size = len(self.model.theta)
        return Curvature(np.zeros(size), np.eye(size), np.eye(size))


Refine = Callable[[RecordTrial], RecordTrial]


class Turns:
    """Learns the power from the filled series, and fills the series under that power.

    `refine` moves a trial to better coefficients.
    """

    def __init__(self, rows: RecordRows, refine: Refine | None = None) -> None:
        self._rows, self._refine = rows, refine or (lambda trial: trial)
        self._filled = self._stationary = bridged(rows.series, rows.record.missing)
        if isinstance(rows.waves, GuidedWaves):
            # Their long waves look alike, and would need huge variances to follow straight lines.
            self._stationary = faded(rows.series, rows.record.missing)
            self._filled = np.where(rows.record.missing, self._stationary, self._filled)
        self._are_stamps_tested = False

    def trial(self, shared: tuple[SharedKind, ...], steps: int, *most: int) -> RecordTrial:
        return RecordTrial.of(self._rows, self._stationary, shared, steps, *most)

    def _with_stamps(self, field: RecordField, tolerance: float, steps: int) -> RecordField:
        """The field with the readings moved to their cells, unless the stamps turn out to be
        rounded."""
        rows, are_tested, self._are_stamps_tested = self._rows, self._are_stamps_tested, True
        other = moved(rows, field, _MOVES if tolerance < 1 else 1, tolerance, steps)
        if are_tested:
            return other
        duals = (field.border.gradient(own.filled)[~rows.record.missing] for own in (field, other))
        old, new = (np.median(np.abs(own)) for own in duals)
        if new <= _ROUNDED * old:
            return other
        self._rows = replace(rows, record=replace(rows.record, lags=None))
        return field

    def fill(self, trial: RecordTrial, tolerance: float, steps: int) -> RecordFit:
        trial = self._refine(trial)
        rows, missing = trial.rows, trial.rows.record.missing
        self._rows, border, series = rows, trial.border(), self._filled + trial.shift
        field = RecordField(border, border.filled(series, missing, tolerance, steps))
        if rows.record.lags is not None:
            field = self._with_stamps(field, tolerance, steps)
        if border.count and (loose := _loosened(rows, border, field.filled)) is not border:
            field = RecordField(loose, loose.filled(field.filled, missing, tolerance, steps))
        self._filled, self._stationary = field.filled, field.stationary
        fit = RecordFit(trial, field)
        log.debug(
            "record at %s: %d bins, evidence %.1f", trial.values, len(field.prior.bins), -fit.loss
        )
        return fit

    def _takes_transients(self, field: RecordField) -> bool:
        """Add transients to the rows if the first readings' leave-one-out residuals are too large
        for a stationary field, and return whether they were added."""
        read = ~self._rows.record.missing
        duals = field.border.gradient(field.filled) ** 2 / field.prior.precision.variances
        first = duals[read][: _FIRST_STEPS * read.shape[1]].mean()
        if self._rows.has_transients or first < _UNSETTLED * duals[read].mean():
            return False
        rows = replace(self._rows, has_transients=True)
        self._rows = self._rows if rows.obstacle() else rows
        return self._rows is rows

    def _settle(self, shared: tuple[SharedKind, ...]) -> None:
        loss = np.inf
        for _ in range(_TURNS):
            fit = self.fill(self.trial(shared, SOME_STEPS), 3.0, 40)
            gain, loss = loss - fit.loss, fit.loss
            if self._takes_transients(fit.field):
                self._settle(shared)
                return
            if gain < CLEAR_NATS + 0.01 * fit.field.prior.determined:
                return

    def fit(self, first: tuple[SharedKind, ...] = ()) -> RecordFit:
        """The record's fit. It settles with the `first` kinds of shared errors, and only then with
        all: they would otherwise absorb a poor filling of the gaps, and so keep it in place."""
        shared = self._rows.data.problem.errors.shared
        for kinds in dict.fromkeys([first, shared]):
            self._settle(kinds)
            # The first band holds the offsets.
            if not (trial := self.trial(shared, MANY_STEPS)).power.errors[len(first) :].any():
                break
        return self.fill(trial, 0.3, 300)

    def relaxed(self, strict: RecordFit) -> RecordFit | None:
        """The fit with a random source in place of any drift, if that fits the series better.

        The source is tried in the bands that have shared errors, and in those where the problem
        allows none.
        """
        problem, trial = strict.trial.data.problem, strict.trial
        shared, errors = problem.errors.shared, trial.power.errors
        is_open = np.where(np.arange(len(errors)), "drift" not in shared, "offset" not in shared)
        bare = replace(trial, power=replace(trial.power, errors=0 * errors))
        needed = bare.loss - _NOTICEABLE * strict.field.prior.determined
        is_explained = not is_open.any() and trial.loss > needed
        if problem.enclosure.region.periods or is_explained:
            return None
        tick("Testing the law")
        self._filled, self._are_stamps_tested = strict.field.filled, True
        loose = trial.on(trial.rows.forced())
        kinds = tuple(kind for kind in shared if kind != "drift")
        power = loose.snapshots.learned(kinds, MANY_STEPS, is_open | errors.any(axis=1))
        loose = replace(loose, power=power)
        gain = trial.loss + trial.power.price - loose.loss - loose.power.price
        log.debug("record: a random source gains %.1f", gain)
        # Round a hole the source stands in for poles, and is expected.
        price = MISFIT_PRICE * (-1 if problem.enclosure.hollow else 1)
        is_better = gain > price and loose.loss < needed
        return self.fill(loose, 0.3, 300) if is_better else None
