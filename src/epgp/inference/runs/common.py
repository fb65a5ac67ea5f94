"""What all runs have in common: a mean field, and each sensor's offset and gain.

Under the covariance of each run's own field and noise, these are one more ridge regression. The
evidence chooses their variances, and whether they are there at all.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Basis
from epgp.compute.blas import cholesky, product, solve_triangle, triangle
from epgp.compute.ridge import CovarianceRoot
from epgp.inference.ode.estimation import placeholder
from epgp.inference.runs.pool import Pool
from epgp.model.model import Model
from epgp.model.noise import Noise, NoiseGroup, variations
from epgp.model.terms import Grouped, Hyperprior, Term
from epgp.precision import NUMERICAL_ZERO
from epgp.problem.batches import channel_keys
from epgp.settings import (
    CLEAR_DEVIATIONS,
    CLOSE_NATS,
    MANY_STEPS,
    SOME_STEPS,
    STRUCTURE_PRICE,
    USUAL_POINTS,
)
from epgp.solvers.data import Data
from epgp.solvers.evidence import Design
from epgp.solvers.optimiser import maximise
from epgp.solvers.ridge import RidgeFit
from epgp.solvers.runs.design import SensorErrors
from epgp.solvers.runs.fit import BatchFit

# Fewer runs would pass much of their own fields for a common one.
_FEWEST_RUNS, _MOST_CHANNELS, _ROUNDS = 8, 1000, SOME_STEPS
# In deviations of the score test for a mean.
_CLEAR = CLEAR_DEVIATIONS
# The deviations at which the search starts: of offsets, over a column's variation, and of gains.
_FIRST_OFFSET, _FIRST_GAIN = 0.05, 0.03
# The share of the residuals' squares that gains must explain.
_GAINS_SHARE = 0.1
_UNIT_NOISE = Noise((NoiseGroup("", "known", "known", 1.0, 1.0),), np.zeros(1))


def _channels(pool: Pool) -> SensorErrors:
    """Zero errors for the noisy channels that several runs share."""
    pde, keys = pool.data.problem.pde, [np.zeros(0, dtype=np.int64)]
    for batch in (batch for own in pool.members for batch in own.batches):
        noisy = (b for b in batch.sensors if np.any(b.deviations != 0))
        own = np.unique(np.concatenate([keys[0], *(channel_keys(pde, b) for b in noisy)]))
        keys += [own] * min(len(batch.runs), 2)
    distinct, counts = np.unique(np.concatenate(keys), return_counts=True)
    shared = distinct[counts > 1]
    is_wanted = {"offset", "gain"} & set(pool.data.problem.errors.kinds)
    copies = pool.data.space.system.copies
    return SensorErrors.none(
        copies, shared if is_wanted and len(shared) <= _MOST_CHANNELS else None
    )


def _term(sizes: Array, groups: Array) -> Term:
    """Independent weights whose deviations start at these `sizes`, with a factor for each group."""
    groups = np.unique(groups, return_inverse=True)[1]
    theta = np.zeros(groups.max() + 1)
    return Grouped(
        kind="errors",
        basis=placeholder(len(sizes)).basis,
        theta=theta,
        hyperprior=Hyperprior.around(theta),
        membership=np.eye(len(theta))[groups],
        shifts=2 * np.log(sizes),
        is_approximate=False,
    )


def _regression(
    rows: Array, columns: Array, terms: list[Term], steps: int = MANY_STEPS
) -> tuple[RidgeFit, float]:
    """The regression of the last column of whitened `rows` on some others; and its gain in evidence
    over none."""
    values, count = rows[:, -1].copy(), len(rows)
    design = Design(rows[:, columns], values, np.zeros(count, dtype=int), np.array([count]), 0.0)
    fit = maximise(Model(tuple(terms), _UNIT_NOISE), design, steps, 0.0)
    assert isinstance(fit, RidgeFit)
    return fit, fit.log_evidence + 0.5 * (values @ values + count * np.log(2 * np.pi))


def _root(fit: RidgeFit) -> Array:
    """Columns whose outer products sum to the weights' posterior covariance."""
    root = CovarianceRoot(fit.ridge.design).times(np.diag(fit.model.scales))
    return np.ascontiguousarray(root.T)


def _summed_rows(fit: BatchFit, columns: Array) -> Array:
    """Whitened rows that are sufficient statistics of a batch's runs, for the weights of some
    common `columns`. The values are the last column."""
    solver, count = fit.solver, len(fit.columns)
    if len(solver.gaps):
        total, seen = solver.summed_precision(), ~solver.design.missing.all(axis=1)
        if (factor := cholesky(total[np.ix_(seen, seen)])) is not None:
            values = solve_triangle(factor, solver.duals(fit.errors).sum(axis=1)[seen], True)
            return np.column_stack([product(factor, columns[seen]), values])
    rows = solver.errors.whiten(np.column_stack([columns, fit.values.mean(axis=1)]))
    return np.asarray(np.sqrt(count) * solver.ridge.whiten(rows))


class _Common:
    """The regressions for the mean and the offsets, on a pool from which neither is subtracted
    yet."""

    def __init__(self, pool: Pool, has_mean: bool) -> None:
        self.pool, self.errors = pool, pool.errors
        self.size = len(pool.model.scales) * has_mean

    @cached_property
    def rows(self) -> Array:
        rows = np.zeros((0, self.size + self.errors.offsets.size + 1))
        for fit in self.pool.fit.batches:
            design = fit.solver.design
            columns = design.rows.matrix[:, : self.size], design.offset_columns(self.errors)
            rows = np.vstack([rows, _summed_rows(fit, np.hstack(columns))])
            rows = triangle(rows) if len(rows) > 2 * rows.shape[1] else rows
        return rows

    @cached_property
    def _offsets(self) -> Term:
        groups, noise = np.zeros(len(self.errors.keys), dtype=int), self.pool.model.noise
        for own in self.pool.designs:
            known = np.flatnonzero(own.channels >= 0)
            groups[own.channels[known]] = own.rows.group[known]
        groups = np.repeat(groups, self.errors.offsets.shape[1])
        sizes = _FIRST_OFFSET * variations(noise.groups) * [own.scale for own in noise.groups]
        return _term(sizes[groups], groups)

    def best(self, terms: list[Term]) -> tuple[RidgeFit | None, float]:
        """The best regression with the mean's `terms`, and with offsets if the evidence asks for
        them."""
        kinds, every = self.pool.data.problem.errors, np.arange(self.rows.shape[1] - 1)
        options: list[tuple[RidgeFit | None, float]] = [(None, 0.0)]
        if terms:
            options.append(_regression(self.rows, every[: self.size], terms))
        if "offset" in kinds.kinds and len(self.errors.keys):
            fit, gain = _regression(self.rows, every, [*terms, self._offsets])
            options = [*options * (not kinds.stated), (fit, gain - STRUCTURE_PRICE)]
        return max(options, key=lambda own: own[1])


def _suggests_mean(pool: Pool) -> bool:
    """A score test: whether the weights of different runs tend to point the same way."""
    weights = np.hstack([own.weights for own in pool.fit.batches])[:, :USUAL_POINTS]
    products = np.triu(weights.T @ weights, 1)
    is_clear = products.sum() > _CLEAR * np.linalg.norm(products)
    return bool(pool.run_count >= _FEWEST_RUNS and is_clear)


def _with_common(pool: Pool, fit: RidgeFit, size: int) -> Pool:
    """The pool with the mean and the offsets of a `fit`, whose first `size` weights are the
    mean's."""
    errors, root, width = pool.errors, _root(fit), len(pool.model.scales)
    offsets, rows = fit.weights[size:], root[size:]
    if len(offsets):
        stds, shape = np.linalg.norm(rows, axis=1), errors.offsets.shape
        errors = replace(errors, offsets=offsets.reshape(shape), offset_stds=stds.reshape(shape))
    doubt = np.zeros((width + errors.offsets.size, root.shape[1]))
    doubt[:size], doubt[width : width + len(rows)] = root[:size], rows
    common = np.pad(fit.weights[:size], (0, width - size))
    return replace(pool, errors=errors, common=common, doubt=doubt)


def bare(pool: Pool) -> Pool:
    """The pool with no offsets and no mean."""
    zeros = 0 * pool.errors.offsets
    if pool.doubt is None and not pool.errors.offsets.any():
        return pool
    errors = replace(pool.errors, offsets=zeros, offset_stds=zeros)
    return replace(pool, errors=errors, common=None, doubt=None)


@dataclass(frozen=True, eq=False)
class _GainStep:
    """A Gauss–Newton step in the logarithms of the gains, which lowers the loss by `nats`."""

    fit: RidgeFit
    nats: float
    means: Array  # of each channel's parts, which the step leaves as they are

    @staticmethod
    def of(pool: Pool) -> _GainStep | None:
        """The step for a pool, or None if its readings say nothing about the gains.

        A gain multiplies each reading's leave-one-out prediction, since the reading's own noise
        would bias it. Beside offsets, only what varies from run to run tells the gains.
        """
        errors, size = pool.errors, len(pool.errors.keys)
        parts = [(fit, *_levels(fit, errors)) for fit in pool.fit.batches]
        sums, normal, slopes = np.zeros((2, *errors.offsets.shape)), np.zeros((size, size)), 0.0
        for _, _, cells, levels in parts if errors.offsets.any() else ():
            np.add.at(sums[0], cells, np.nansum(levels, axis=1))
            np.add.at(sums[1], cells, np.isfinite(levels).sum(axis=1))
        means = sums[0] / np.maximum(sums[1], 1)
        for fit, rows, cells, levels in parts:
            spread, members = fit.solver.design.data.spread[rows, None], np.eye(size)[cells[0]]
            levels = np.nan_to_num(levels - means[cells][:, None]) / spread
            normal += members.T @ (fit.solver.precision(rows) * (levels @ levels.T)) @ members
            slopes += (levels * fit.solver.duals(fit.errors)[rows]).sum(axis=1) @ members
        variances, turn = np.linalg.eigh(normal)
        if not (kept := variances > NUMERICAL_ZERO * variances.max(initial=0)).any():
            return None
        root = (turn[:, kept] * np.sqrt(variances[kept])).T
        misses = root @ slopes / variances[kept]
        rows = np.column_stack([root, root @ np.log(errors.gains) + misses])
        term = _term(np.full(size, _FIRST_GAIN), np.zeros(size))
        found = _regression(rows, np.arange(size), [term])[0]
        return _GainStep(found, float(misses @ misses - found.ridge.misfit) / 2, means)

    def taken(self, pool: Pool) -> Pool:
        errors, logs = pool.errors, np.log(pool.errors.gains)
        gains = np.exp(np.clip(self.fit.weights, logs - 0.5, logs + 0.5))
        offsets = errors.offsets - (gains - errors.gains)[:, None] * self.means
        stds = gains * np.linalg.norm(_root(self.fit), axis=1)
        return replace(pool, errors=replace(errors, offsets=offsets, gains=gains, gain_stds=stds))


def _levels(fit: BatchFit, errors: SensorErrors) -> tuple[Array, tuple[Array, Array], Array]:
    """The rows that have a channel, their channels and parts, and each reading of theirs as the
    others predict it."""
    solver, design = fit.solver, fit.solver.design
    rows = np.flatnonzero(design.channels >= 0)
    cells, read = (
        (design.channels[rows], design.parts[rows]),
        design.batch.values[design.readings[rows]],
    )
    read = np.where(design.parts[rows, None], read.imag, read.real)
    read = (read - errors.offsets[cells][:, None]) / errors.gains[cells[0], None]
    misses = solver.duals(fit.errors)[rows] * (design.data.spread / solver.precisions)[rows, None]
    return rows, cells, np.where(design.missing[rows], np.nan, read - misses)


def _with_gains(pool: Pool) -> Pool:
    """The pool after a step in the gains. New gains that were not stated must clearly lower the
    residuals: by the evidence alone, they could mimic a field that is stronger at some sensors."""
    kinds = pool.data.problem.errors
    if "gain" not in kinds.kinds or not len(pool.errors.keys) or not (step := _GainStep.of(pool)):
        return pool
    if kinds.stated or pool.errors.gain_stds.any():
        return step.taken(pool) if step.nats > 1 or not pool.errors.gain_stds.any() else pool
    if step.nats < STRUCTURE_PRICE:
        return pool
    other = step.taken(pool)
    before, after = (sum(np.sum(b.errors**2) for b in own.fit.batches) for own in (pool, other))
    return other if before - after > max(_GAINS_SHARE * before, step.nats) else pool


def _with_mean_and_offsets(pool: Pool, terms: list[Term]) -> tuple[Pool, list[Term], float]:
    """The pool with a mean and offsets, the mean's terms, and the loss. Offsets are never tried
    without a mean, whose values at the sensors they would take for their own."""
    common = _Common(plain := bare(pool), bool(terms))
    fit, gain = common.best(terms)
    if fit and not terms:
        return _with_mean_and_offsets(plain, list(pool.model.terms))
    if fit is None:
        return plain, [], plain.fit.loss
    found = _with_common(plain, fit, common.size)
    return found, list(fit.model.terms[: len(terms)]), plain.fit.loss - gain


def with_common_part(pool: Pool) -> Pool:
    """The pool after learning by turns the mean and the offsets, the gains, and the prior of what
    the runs add to them. A costly pool goes without, and its principal directions take up any
    mean."""
    if pool.is_costly:
        return pool
    if not len(pool.errors.keys) and len((errors := _channels(pool)).keys):
        pool = replace(pool, errors=errors)
    before, noise = bare(pool), pool.model.noise
    if (own := noise.error("offset")) and len(pool.errors.keys):
        # Offsets within each run stand in for the common ones, and must now compete with them.
        noise = replace(noise.without(own), pinned=len(noise.shared) > 1)
        pool = replace(pool, model=replace(pool.model, noise=noise))
    terms, loss = list(pool.model.terms) if _suggests_mean(bare(pool)) else [], np.inf
    for _ in range(_ROUNDS if terms or len(pool.errors.keys) else 0):
        start, last = pool, loss
        pool, terms, loss = _with_mean_and_offsets(pool, terms)
        is_settled = pool is start or last - loss < CLOSE_NATS * start.fit.rows
        if is_settled and (pool := _with_gains(known := pool)) is known:
            break
        pool = (pool if is_settled else _with_gains(pool)).learned().cleaned()
    return before if before.model.noise.error("offset") and before.fit.loss < loss else pool


@dataclass(frozen=True, eq=False)
class CommonTrial:
    """A trial of the coefficients whose common mean and sensor errors are integrated out at each
    value. If those were fixed, they would hold the coefficients where they were learned."""

    pool: Pool
    terms: list[Term]

    @staticmethod
    def of(pool: Pool) -> CommonTrial:
        fit = _Common(bare(pool), True).best(list(pool.model.terms))[0]
        return CommonTrial(pool, list(fit.model.terms) if fit else list(pool.model.terms))

    @property
    def data(self) -> Data:
        return self.pool.data

    @property
    def values(self) -> Array:
        return self.pool.values

    @cached_property
    def loss(self) -> float:
        common = _Common(plain := bare(self.pool), True)
        columns = np.arange(sum(own.size for own in self.terms))
        fit, gain = _regression(common.rows, columns, self.terms, 0)
        step = plain.errors.gain_stds.any() and _GainStep.of(_with_common(plain, fit, common.size))
        return plain.conditional_loss - gain - (step.nats if step else 0.0)

    def at(self, values: Array) -> CommonTrial:
        return replace(self, pool=self.pool.at(values))

    def relearned(self, steps: int) -> CommonTrial:
        return self

    def afresh(self) -> None:
        return None

    def mean(self) -> tuple[Basis, Array]:
        return self.pool.mean()
