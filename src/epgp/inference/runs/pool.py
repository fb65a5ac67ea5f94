"""Runs under one prior, whose hyperparameters are learned from a sample of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Basis
from epgp.inference.runs.screening import screened
from epgp.inference.runs.stated import StatedRuns, like
from epgp.model.model import Model
from epgp.model.noise import Noise, SharedError
from epgp.model.observations import nested_sample
from epgp.problem.batches import Batch
from epgp.problem.problem import Problem
from epgp.problem.readings import noise_groups, remainders, sample_readings
from epgp.progress import tick
from epgp.search.moves import Stage, step_cost
from epgp.search.spectrum_moves import more_nodes
from epgp.settings import (
    CLOSE_NATS,
    FLOPS_PER_NAT,
    FULL,
    HELD_ROWS,
    TIED_NATS,
    TOLERANCE,
    USUAL_STEPS,
)
from epgp.solutions.space import Space
from epgp.solvers.data import Data
from epgp.solvers.evidence import Design
from epgp.solvers.optimiser import ascend, promised_gain
from epgp.solvers.ridge import RidgeFit
from epgp.solvers.runs.design import BatchDesign, SensorErrors, Statement
from epgp.solvers.runs.fit import RunsFit
from epgp.solvers.runs.ridge import BatchRidge, allows_gaps

# The sample has at most so many runs, readings, batches and systems, and so many operations for one
# value of the evidence.
_RUNS, _READINGS, _BATCHES, _SYSTEMS, _FLOPS = 2000, 2e6, 200, 32, 1e11
# How often the shared spectrum's nodes may be doubled.
_DOUBLINGS = 2
# The quantile of the runs' levels that the prior itself has.
_USUAL = 0.75


@dataclass(frozen=True, eq=False)
class Member:
    """The runs of one system, and the `batches` of those that are in the sample."""

    stated: StatedRuns
    problem: Problem
    space: Space
    batches: tuple[Batch, ...] = ()

    @staticmethod
    def of(stated: StatedRuns, data: Data) -> Member:
        """The member in the frame, and at the coefficients, of the `data`."""
        if stated.pde is data.problem.pde or stated.typical.enclosure is data.problem.enclosure:
            return Member(stated, data.problem, data.space)
        problem = like(stated.typical, data.problem)
        space = problem.space_of(replace(data.space.system, pde=problem.pde))
        return Member(stated, problem, replace(space, window=data.space.window))

    def at(self, values: Array) -> Member:
        return replace(self, space=self.problem.changed(self.space, values))

    def statement(self, errors: SensorErrors) -> Statement:
        return Statement(self.space.system, self.space.particular, self.problem.conditions, errors)


def shared_noise(noise: Noise, members: Sequence[Member]) -> Noise:
    """The noise with the columns that one run lacks. Gains are left to the runs together, and
    errors within a run keep their sizes."""
    for own in members:
        system, known = own.space.system, own.space.particular
        blocks = remainders(system, known, sample_readings(own.stated.readings[:50], 0.0))
        count = len(noise.groups)
        noise = noise.including(noise_groups(system, (*blocks, *own.problem.conditions)))
        noise = replace(
            noise, theta=np.append(noise.theta[:count], Noise.start(noise.groups).theta[count:])
        )
    kept = (own for own in noise.shared if own.kind != "gain")
    shared = tuple(replace(SharedError.fixed(own.kind, own.theta), price=own.price) for own in kept)
    return replace(noise, shared=shared, pinned=bool(shared))


def _affordable(model: Model, sizes: Sequence[int]) -> int:
    """How many batches with these numbers of rows fit in the budget."""
    costs = np.cumsum([step_cost(model, size, len(model.scales)) for size in sizes])
    return int(np.clip(np.searchsorted(costs, _FLOPS), 1, _BATCHES))


def _sampled(members: Sequence[Member], model: Model, left_out: Array) -> list[Member]:
    runs = np.concatenate([own.stated.runs[own.stated.counts > 0] for own in members])
    runs, count = np.setdiff1d(runs, left_out), sum(own.stated.counts.sum() for own in members)
    longest = max(own.stated.counts.max() for own in members)
    share = min(_RUNS / len(runs), _READINGS * max(longest / HELD_ROWS, 1) / count, 1)
    runs, found = runs[nested_sample(len(runs), share)], []
    for place, own in enumerate(members):
        if len(chosen := np.intersect1d(runs, own.stated.runs)):
            for batch in own.stated.numbered.batches(chosen, allows_gaps(model.noise)):
                size = len(batch.values)
                kept = np.isin(np.arange(size), nested_sample(size, HELD_ROWS / size))
                found.append((place, batch if kept.all() else batch.thinned(kept)))
    found.sort(key=lambda own: -own[1].values.size)
    found = found[: _affordable(model, [len(batch.values) for _, batch in found])]
    return [
        replace(own, batches=tuple(batch for owner, batch in found if owner == place))
        for place, own in enumerate(members)
    ]


@dataclass(frozen=True, eq=False)
class Pool:
    """A sample of runs under one `model`. `data` are those of a typical run.

    `levels` has a row for each run of the fit, with its factors on the variances of the field and
    of the noise. The runs scatter about the field with the `common` weights. `doubt` is a root of
    the covariance of those weights, followed by the offsets.
    """

    data: Data
    model: Model
    members: Sequence[Member]
    levels: Array
    errors: SensorErrors
    common: Array | None = None
    doubt: Array | None = None

    @staticmethod
    def of(
        data: Data, model: Model, family: Sequence[StatedRuns], count: int, left_out: Array
    ) -> Pool:
        """The pool of the runs of a `family` among that `count`, but for some that are
        `left_out`."""
        chosen = nested_sample(len(family), min(_SYSTEMS / len(family), 1))
        members = [Member.of(family[place], data) for place in chosen]
        model = replace(model, noise=shared_noise(model.noise, members))
        data = replace(data, stream=None, groups=model.noise.groups)
        errors = SensorErrors.none(data.space.system.copies)
        return Pool(data, model, _sampled(members, model, left_out), np.ones((count, 2)), errors)

    def _designs(self) -> Iterator[tuple[int, BatchDesign]]:
        for place, own in enumerate(self.members):
            statement = own.statement(self.errors)
            for batch in own.batches:
                yield place, statement.design(batch, self.model.basis, self.model.noise.groups)

    def _deviations(self, design: BatchDesign, rng: np.random.Generator) -> BatchDesign:
        """Each run less its own draw of the common field. Less the mean alone, the runs would seem
        to scatter too little."""
        if self.common is None or self.doubt is None:
            return design
        draws = rng.standard_normal((self.doubt.shape[1], len(design.batch.runs)))
        draws, size = self.doubt @ draws, len(self.common)
        known = design.rows.matrix @ (self.common[:, None] + draws[:size])
        return replace(
            design, values=design.values - known - design.offset_columns(self.errors) @ draws[size:]
        )

    @cached_property
    def designs(self) -> list[BatchDesign]:
        rng = np.random.default_rng(0)
        whole = (self._deviations(design, rng) for _, design in self._designs())
        parts = [part for design in whole for part in design.by_level(self.levels)]
        parts.sort(key=lambda own: -own.values.size)
        return parts[: _affordable(self.model, [len(own.values) for own in parts])]

    @cached_property
    def fit(self) -> RunsFit:
        return RunsFit(self.model, self.designs)

    @property
    def has_sensor_errors(self) -> bool:
        return bool(self.errors.offset_stds.any() or self.errors.gain_stds.any())

    @property
    def is_costly(self) -> bool:
        """Whether even one batch is past the budget, as large and precise runs are."""
        size = max(len(own.values) for own in self.designs)
        return step_cost(self.model, size, len(self.model.scales)) > 2 * _FLOPS

    @property
    def run_count(self) -> int:
        return sum(len(own.batch.runs) for own in self.designs)

    @property
    def values(self) -> Array:
        return self.data.space.system.values

    @cached_property
    def loss(self) -> float:
        """The loss for the coefficients, profiled over the hyperparameters to second order. With
        those fixed, many runs would seem to determine a coefficient that only trades against a
        variance."""
        return self.conditional_loss - promised_gain(self.fit)

    @property
    def conditional_loss(self) -> float:
        """The loss given the conditions. As for one run, their own density does not count."""
        chosen, loss = self.data.condition_groups, self.fit.loss
        if self.data.space.is_finite or not chosen.any():
            return loss
        for own in self.designs:
            values = np.nan_to_num(own.values[:, 0])
            rows = replace(own.rows, values=values).of_groups(chosen, self.model.noise.groups)
            loss += len(own.batch.runs) * RidgeFit(self.model, rows).log_evidence
        return loss

    def at(self, values: Array) -> Pool:
        tick()
        space = self.data.problem.changed(self.data.space, values)
        members = [
            replace(own, space=space) if own.space is self.data.space else own.at(values)
            for own in self.members
        ]
        return replace(self, data=self.data.on(space), model=self.model.on(space), members=members)

    def relearned(self, steps: int, nats: float = TIED_NATS) -> Pool:
        """The pool after Newton steps in the hyperparameters, until they gain fewer than so many
        `nats`."""
        fit = ascend(self.fit, nats, steps)
        other = replace(self, model=fit.model)
        vars(other).update(designs=self.designs, fit=fit)
        return other

    def learned(self) -> Pool:
        tick("Learning from the runs")
        return self.relearned(
            2 if self.is_costly else USUAL_STEPS, 0.2 + CLOSE_NATS * self.fit.rows / 4
        )

    def afresh(self) -> None:
        return None

    def mean(self) -> tuple[Basis, Array]:
        return (), np.zeros(0)

    def noisy_run(self) -> int:
        """A run whose residuals are larger than those of three quarters of the runs."""
        fits = self.fit.batches
        sizes = np.concatenate(
            [np.mean(own.errors**2, axis=0) * own.solver.design.level[1] for own in fits]
        )
        runs = np.concatenate([own.batch.runs for own in self.designs])
        return int(runs[np.argsort(sizes)[3 * len(sizes) // 4]])

    def with_more_nodes(self, rng: np.random.Generator) -> Pool:
        """The pool with more nodes, by the rule for one run, since each has weights of its own."""
        pool = self
        for _ in range(0 if self.is_costly else _DOUBLINGS):
            fit = RidgeFit(pool.model, Design.of(pool.model.basis, pool.data.held))
            move = next(more_nodes(Stage(fit, pool.data, FULL, rng)), None)
            if not move or move.gain < TOLERANCE + move.cost / FLOPS_PER_NAT:
                break
            assert (model := move.propose()) is not None
            if (finer := replace(pool, model=model).learned()).fit.loss > pool.fit.loss:
                break
            pool = finer
        return pool

    def cleaned(self) -> Pool:
        """The pool, learned again without wild readings and with a level for each run. If a few
        large runs have set the prior, it is scaled down to the usual ones."""
        pool = self._screened()
        runs = np.concatenate([batch.runs for own in pool.members for batch in own.batches])
        usual = np.quantile(pool.levels[runs], _USUAL, axis=0, method="higher")
        usual[1] = (
            usual[1]
            if pool.model.noise.of_kind("learned").any() and not pool.model.noise.pinned
            else 1
        )
        if (usual >= 1).all() or self.is_costly:
            return pool if pool is self else pool.learned()
        levels = pool.levels.copy()
        levels[runs] /= np.minimum(usual, 1)
        return replace(pool, levels=levels).learned()._screened().learned()

    def _screened(self) -> Pool:
        model, levels, kept = (
            self.model,
            self.levels.copy(),
            [list[tuple[Batch, Array]]() for _ in self.members],
        )
        count = sum(batch.values.size for own in self.members for batch in own.batches)
        count *= "wild" in self.data.problem.errors.kinds

        def solve(own: BatchDesign) -> BatchRidge:
            return BatchRidge(own, model.noise, own.rows.matrix, model.scales * own.level[0] ** 0.5)

        rng = np.random.default_rng(0)
        for place, design in self._designs():
            found, batch = (
                screened(self._deviations(design, rng), solve, levels, count),
                design.batch,
            )
            values = np.where(np.isin(batch.entries, found.wild), np.nan, batch.values)
            kept[place].append((replace(batch, values=values), found.is_bad))
        marks = np.concatenate([is_bad for own in kept for _, is_bad in own])
        # Bad runs would teach their faults. Where many seem so, they are no exceptions.
        are_few = marks.mean() < 1 - _USUAL
        good = [[b.take(~(is_bad & are_few)) for b, is_bad in own] for own in kept]
        members = [
            replace(own, batches=tuple(batch for batch in batches if len(batch.runs)))
            for own, batches in zip(self.members, good, strict=True)
        ]
        is_same = (levels == self.levels).all() and all(
            np.array_equal(old.values, new.values, equal_nan=True)
            for own, batches in zip(self.members, good, strict=True)
            for old, new in zip(own.batches, batches, strict=True)
        )
        return self if is_same else replace(self, members=members, levels=levels)
