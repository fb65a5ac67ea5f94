"""A record's prior and its missing readings, learned in turns."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials
from epgp.compute.features import features
from epgp.diagnostics.outliers import suspects
from epgp.inference.coefficients.descent import Optimum, descend
from epgp.inference.coefficients.learning import account, searched_coefficients
from epgp.inference.fitted import Fitted
from epgp.inference.records.coefficients import RecordTrial, scan
from epgp.inference.result import frozen
from epgp.model.noise import Noise, SharedError, SharedKind
from epgp.problem.problem import Problem
from epgp.problem.readings import observe, scaled_system, without
from epgp.problem.request import Request
from epgp.problem.stream import Stream
from epgp.progress import tick
from epgp.search.fit import Fit
from epgp.settings import HELD_ROWS, LONG_RECORD
from epgp.solutions.space import Space
from epgp.solutions.waves import Waves, timed_charts
from epgp.solvers.data import Data
from epgp.solvers.records.field import RecordField
from epgp.solvers.records.power import Snapshots
from epgp.solvers.records.record import MOST_CELLS, Record, are_fixed

log = logging.getLogger(__name__)

# Bins times channels times waves.
_MOST_ENTRIES = 5e7
_TURNS, _SCANNED_BINS = 5, 6


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordOutcome(Fit):
    posterior: RecordField

    @property
    def field(self) -> RecordField:
        return self.posterior

    @cached_property
    def log_evidence(self) -> float:
        field, record = self.field, self.field.record
        filled, counts = field.filled[..., None], (~record.missing).sum(axis=0)
        misfit = np.vdot(filled, field.circulant.inverse @ filled)
        volume = record.share * field.circulant.log_determinant
        units = counts @ np.log(2 * np.pi * record.spread**2)
        return float(-0.5 * (misfit + volume + units) - field.power.price - self.price)

    def fitted(self, request: Request | None, rng: np.random.Generator) -> Fitted:
        power, record = self.field.power, self.field.record
        method = (
            f"stationary EPGP with {len(self.field.bins)} frequencies in "
            f"{power.waves.any(axis=1).sum()} bands, for {len(record.keys)} series at even times"
        )
        return frozen(self, request, self.field, self.noise, method)

    @property
    def noise(self) -> Noise:
        """With the exponential correlation that is most like the errors' own."""
        record, power, groups = self.field.record, self.field.power, self.data.held.groups
        first, steps = np.unique(record.group, return_index=True)[1], len(record.values)
        units = (record.spread[first] / [group.scale for group in groups]) ** 2 / steps
        errors, widths = power.errors[:, first] * units, np.diff(power.edges)
        offsets, drifts = errors[0], 2 * widths[1:] @ errors[1:]
        shared = list[tuple[SharedKind, Array]]()
        if offsets.any():
            shared.append(("offset", np.log(offsets + 1e-300)))
        if drifts.any():
            # Half of such a drift's variance lies below the frequency 1/τ.
            below = np.cumsum(widths[1:] * errors[1:].sum(axis=1))
            corner = record.frequencies(power.edges[2 + np.searchsorted(below, below[-1] / 2)])
            shared.append(("drift", np.log(np.append(drifts + 1e-300, 1 / corner))))
        found = tuple(SharedError.fixed(kind, theta) for kind, theta in shared)
        return Noise(groups, np.log(power.white[first]), shared=found)


def long_record(problem: Problem, typical: Array, stream: Stream | None) -> Problem | None:
    """With every reading, if those are a long record that the equations have waves for."""
    axis, pde = problem.pde.time, problem.pde
    is_plain = (
        not pde.learned
        or problem.is_free
        and not any(block.operator.has(*pde.parameter_symbols) for block in problem.readings)
    )
    if axis is None or not problem.readings or problem.enclosure.soft or not is_plain:
        return None
    system = scaled_system(pde, typical, problem.box, problem.readings, problem.copies)
    if not timed_charts(Space(system), axis) or not are_fixed(
        observe(system, problem.readings), axis
    ):
        return None
    if stream and stream.count > MOST_CELLS / 2:
        return None
    whole = replace(problem, readings=stream.tally(tuple)) if stream else problem
    # Wild values would raise the floor that the frequencies stand out of.
    tame = without(whole.readings, suspects(system, whole.readings))
    record = Record.of(observe(system, tame), axis)
    if record is None or len(record.occupied) < LONG_RECORD:
        return None
    waves = Waves(problem.space(typical), axis, float(record.occupied[-1]))
    entries = len(record.occupied) * len(record.probes)
    is_apt = waves.are_periodic and entries * len(waves.columns[0]) < _MOST_ENTRIES
    return whole if is_apt else None


def _without_constant(record: Record, data: Data) -> tuple[Record, tuple[Exponentials, ...]]:
    """A large mean would take all the digits of the steady bin."""
    block = data.space.polynomial_solutions(0)
    if not block.size:
        return record, ()
    matrix = features([block], record.probes) / record.spread[:, None]
    weights = np.linalg.lstsq(matrix, np.nanmean(record.values, axis=0))[0]
    return record.less(matrix @ weights), (block.combined(weights[:, None]),)


class _Turns:
    """Learns the power from the filled record, and fills the record under that power."""

    def __init__(self, data: Data) -> None:
        axis = data.problem.pde.time
        record = None if axis is None else Record.of(data.held, axis)
        assert record is not None
        top = float(max(*record.occupied, *record.frequencies(np.arange(2))))
        self.data, self.waves = data, Waves(data.space, record.axis, top)
        self.record, self.constant = _without_constant(record, data)
        self.filled, self.groups = self.record.interpolated, data.held.groups

    def trial(self, shared: tuple[SharedKind, ...], steps: int, *most: int) -> RecordTrial:
        tick("Learning the record's spectrum")
        snapshots = Snapshots.of(self.record, self.groups, self.waves, self.filled, *most)
        return RecordTrial(self.data, snapshots, snapshots.learned(shared, steps))

    def fill(self, trial: RecordTrial, tolerance: float, steps: int) -> RecordOutcome:
        self.data, self.waves = trial.data, trial.snapshots.waves
        basis = self.waves.at(self.record.frequencies(trial.power.occupied))
        field = RecordField(self.record, trial.power, basis, self.constant, self.filled)
        outcome = RecordOutcome(data=trial.data, posterior=field.refilled(tolerance, steps))
        self.filled = outcome.field.filled
        log.debug("record: %d bins, evidence %.1f", len(field.bins), outcome.log_evidence)
        return outcome


def fit_record(problem: Problem, rng: np.random.Generator) -> RecordOutcome:
    """For a problem from `long_record`."""
    values, axes = np.zeros(0), np.zeros((0, 0))
    if problem.pde.learned:
        ranges, values, varied = searched_coefficients(problem.sample(HELD_ROWS), rng)
        coarse = _Turns(Data(problem, problem.space(values))).trial((), 0, _SCANNED_BINS)
        start = scan(coarse, ranges, varied).minimum
        values, axes = start.values, start.axes
    turns, shared = _Turns(Data(problem, problem.space(values))), problem.errors.shared

    def refined(trial: RecordTrial) -> RecordTrial:
        nonlocal axes
        if axes.size:
            optimum = descend(trial, ranges, axes, 3)
            trial, axes = optimum.trial, optimum.axes
        return trial

    # Sensors' errors come second, as they would explain a poor filling and so keep it in place.
    for kinds in dict.fromkeys([(), shared]):
        evidence = -np.inf
        for _ in range(_TURNS):
            outcome = turns.fill(refined(turns.trial(kinds, 8)), 3.0, 40)
            gain, evidence = outcome.log_evidence - evidence, outcome.log_evidence
            if gain < 3 + 0.01 * outcome.field.determined:
                break
        if not (trial := turns.trial(shared, 24)).power.errors.any():
            break
    outcome = turns.fill(trial := refined(trial), 0.3, 300)
    if not problem.pde.learned:
        return outcome
    optimum = Optimum(replace(trial, field=outcome.field), axes, 0.0)
    doubt, price = account(optimum, (), ranges, varied)
    return replace(outcome, coefficients=doubt, price=price)
