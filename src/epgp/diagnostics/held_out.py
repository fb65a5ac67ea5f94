"""Readings predicted from the others, in closed form, with the prior and the noise as fitted."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.spatial import KDTree
from scipy.special import ndtri

from epgp.arrays import Array
from epgp.compute.blas import product
from epgp.compute.evaluation import evaluate
from epgp.compute.statistics import robust_deviation
from epgp.model.noise import Noise, of_kind
from epgp.model.observations import Observations
from epgp.precision import CANCELLED, NEGLIGIBLE, NUMERICAL_ZERO, TINY
from epgp.settings import MANY_STEPS
from epgp.solvers.fields import FeatureField, Field, Precision, Seen
from epgp.solvers.kernel_field import KernelField

# The chance that a clean table has a row named as wild.
_FALSE_ALARM = 0.002
# A reading's residual is compared with those of so many round it.
_NEIGHBOURS = 6
# A wild value is off by at least this share of its column's variation.
_LEAST_WILD = 3e-3
# Below this share it must stand out up to ten times as far. On precise data a learned noise is the
# detail that the prior lacks, and that has heavy tails.
_CLEARLY_WILD = 0.1


@dataclass(frozen=True, eq=False)
class HeldOut:
    """For each reading: its error when predicted from others, and the deviation expected."""

    residual: Array
    deviation: Array
    outlier: Array

    @property
    def scores(self) -> Array:
        return np.asarray(self.residual / self.deviation)


def wild_limit(count: int) -> float:
    """The outlier threshold in deviations, with Bonferroni's correction for `count` readings."""
    return float(max(-ndtri(_FALSE_ALARM / (2 * count)), 4.5))


def smallest_wild(data: Observations, noise: Noise) -> Array:
    """For each reading, the least error that can count as wild; infinite for exact ones.

    It is several times any drift, which also absorbs real features that are sharper in places than
    its model allows.
    """
    sizes = _LEAST_WILD * np.array([group.variation for group in data.groups])
    sizes = np.maximum(sizes, wild_limit(data.size) * noise.sizes("drift"))
    sizes *= [group.scale for group in data.groups]
    return np.asarray(np.where(of_kind(data.groups, "learned", "known"), sizes, np.inf)[data.group])


def prominence(errors: Array, data: Observations) -> Array:
    """A factor from 0.1 to 1 on each score, which is low for errors far below the column's
    variation."""
    sizes = np.array([_CLEARLY_WILD * group.variation * group.scale for group in data.groups])
    misses = np.abs(errors)
    shares = np.maximum(misses / (np.maximum(sizes[data.group], misses) + TINY), 0.1)
    return np.where(of_kind(data.groups, "learned")[data.group], shares, 1.0)


def residuals(field: Field, data: Observations) -> Array:
    if isinstance(field, FeatureField):
        means = [evaluate(field.basis, field.weights, probe) for probe in data.probes]
    else:
        means = [field.mean(probe) for probe in data.probes]
    return np.asarray(data.values - np.concatenate(means))


def neighbours(data: Observations, rows: Array) -> Array:
    """For some rows, the nearest other readings: in a series, or else of the same quantity."""
    found = np.zeros((len(rows), min(_NEIGHBOURS + 1, data.size)), dtype=int)
    is_scattered = np.ones(len(rows), dtype=bool)
    if (channels := data.channels) and len(channels.chain):
        sizes, place = np.bincount(channels.labels), np.full(data.size, -1)
        place[channels.chain] = np.arange(len(channels.chain))
        is_scattered = (place[rows] < 0) | (channels.lengths[place[rows]] <= _NEIGHBOURS)
        own = place[rows[~is_scattered]]
        ends = np.cumsum(sizes)[label := channels.labels[own]]
        first = np.clip(own - _NEIGHBOURS // 2, ends - sizes[label], ends - _NEIGHBOURS - 1)
        found[~is_scattered] = channels.chain[first[:, None] + np.arange(found.shape[1])]
    if is_scattered.any():
        places = np.column_stack([data.points, 100.0 * data.group])
        tree = KDTree(places, balanced_tree=False)
        found[is_scattered] = tree.query(places[rows[is_scattered]], found.shape[1])[1]
    order = np.argsort(found == rows[:, None], axis=1, kind="stable")
    return np.take_along_axis(found, order, axis=1)[:, :-1]


def _precision(field: Field, seen: Seen) -> Precision:
    assert isinstance(field, FeatureField | KernelField)
    if isinstance(field, KernelField) and not seen.errors.is_independent:
        field = field.as_features()
    return field.precision(seen)


def _held_out(precision: Precision, values: Array, absent: Array) -> tuple[Array, Array]:
    """Leave-one-out residuals (P·y)ᵢ/Pᵢᵢ and their deviations Pᵢᵢ^−½, for the precision P. The
    `absent` readings predict no other, and are removed from P by a Schur complement."""
    (diagonal, solve), rows = precision, np.flatnonzero(absent)
    # Their values cancel, but huge ones would leave their rounding.
    duals = solve(np.where(absent, 0, values))
    if not len(rows):
        return duals / diagonal, diagonal**-0.5
    units = np.zeros((len(values), len(rows)))
    units[rows, np.arange(len(rows))] = 1
    columns = solve(units)
    block = columns[rows] + np.diag(NEGLIGIBLE * diagonal[rows])
    covariance = np.linalg.inv(block)
    gains = product(columns, covariance)
    left = np.maximum(diagonal - np.einsum("ns,ns->n", gains, columns), NUMERICAL_ZERO * diagonal)
    residual, variance = (duals - gains @ duals[rows]) / left, 1 / left
    residual[rows], variance[rows] = (
        values[rows] + covariance @ duals[rows],
        np.diagonal(covariance),
    )
    return residual, np.sqrt(np.abs(variance))


def leave_one_out_residuals(field: Field, data: Observations, noise: Noise) -> Array:
    precision = _precision(field, Seen.of(data, noise))
    return _held_out(precision, data.values, np.zeros(data.size, dtype=bool))[0]


def _outlier_ratios(held: HeldOut, data: Observations, noise: Noise) -> Array:
    """Each score over the outlier threshold, discounted where the neighbours have large scores
    too."""
    scores, limit = np.abs(held.scores), wild_limit(data.size)
    for index, group in enumerate(data.groups):
        if (own := data.group == index).any():
            # Wild values that are still in the fit have inflated a learned noise.
            scores[own] /= max(robust_deviation(scores[own]), 1.0 if group.kind == "known" else 0.3)
    wildness = scores / limit * (np.abs(held.residual) > smallest_wild(data, noise))
    wildness *= prominence(held.residual, data)
    if len(rows := np.flatnonzero(wildness > 1)):
        around = np.where(held.outlier, 0, scores)[neighbours(data, rows)]
        wildness[rows] /= np.maximum(robust_deviation(around, 1) / 3, 1)
    return np.asarray(wildness)


def leave_one_out(field: Field, data: Observations, noise: Noise, suspects: Array) -> HeldOut:
    """Each reading's residual when all others predict it, except the outliers.

    The outliers start as the `suspects`. The worst are removed first, as each inflates its
    neighbours' residuals.
    """
    if field.series:
        predict = partial(field.series.held_out, data)
    else:
        predict = partial(_held_out, _precision(field, Seen.of(data, noise)), data.values)
    outlier = suspects
    for _ in range(MANY_STEPS):
        held = HeldOut(*predict(outlier), outlier)
        wildness = _outlier_ratios(held, data, noise)
        found = wildness > np.where(outlier, 1, max(1, 0.6 * wildness[~outlier].max(initial=0)))
        if (found == outlier).all() or found.sum() > max(data.size // 10, suspects.sum()):
            break
        outlier = found
    return held


def held_out_groups(
    field: Field, data: Observations, noise: Noise, labels: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """For each label from 0 on: its rows, their errors when all other rows predict them, and a
    root of the covariance of those errors."""
    precision = _precision(field, Seen.of(data, noise))[1](np.eye(data.size))
    duals = precision @ data.values
    for rows in (np.flatnonzero(labels == label) for label in np.unique(labels[labels >= 0])):
        values, turn = np.linalg.eigh(precision[np.ix_(rows, rows)])
        root = turn / np.sqrt(np.maximum(values, CANCELLED * values.max()))
        yield rows, root @ (duals[rows] @ root), root


def holds_out_groups(field: Field) -> bool:
    """Whether the field can hold out groups of readings. A lattice keeps too little of its rows."""
    return not field.series or field.series.is_record


def leave_groups_out(field: Field, data: Observations, noise: Noise, labels: Array) -> HeldOut:
    """The readings of each label predicted from all the others; those below 0 are not."""
    if field.series:
        return HeldOut(*field.series.groups_held_out(data, labels), np.zeros(data.size, dtype=bool))
    held = np.full((2, data.size), np.nan)
    for rows, errors, root in held_out_groups(field, data, noise, labels):
        held[:, rows] = errors, np.linalg.norm(root, axis=1)
    return HeldOut(held[0], held[1], np.zeros(data.size, dtype=bool))


def shared_errors(field: Field, data: Observations, noise: Noise) -> tuple[Array, Array, Array]:
    """Each channel's offset, the deviation of that, and the size of its drift, by rising key.

    Offsets that the noise lacks are taken to be about as large as its independent part.
    """
    if field.series:
        return field.series.shared_errors(data)
    errors, channels = data.errors(noise), data.channels
    assert channels is not None
    chain, labels = channels.chain, channels.labels
    totals = np.bincount(
        labels, (errors.offsets if noise.error("offset") else errors.variances**0.5)[chain]
    )
    sizes, members = totals / np.bincount(labels), np.zeros((data.size, labels[-1] + 1))
    members[chain, labels] = sizes[labels]
    errors = replace(errors, channels=channels, offsets=members.sum(axis=1))
    duals = _precision(field, Seen(data.probes, data.values, errors))[1](
        np.c_[data.values, members]
    )
    left = np.maximum(1 - np.einsum("nc,nc->c", members, duals[:, 1:]), 0)
    drifts = np.bincount(labels, errors.product("drift", duals[:, :1])[chain, 0] ** 2)
    return (
        sizes * (duals[:, 0] @ members),
        sizes * np.sqrt(left),
        np.sqrt(drifts / np.bincount(labels)),
    )


def sensor_gains(field: Field, data: Observations, noise: Noise) -> tuple[Array, Array]:
    """Each channel's gain and the deviation of that, by rising key."""
    errors = data.errors(noise)
    channels, chain = errors.channels, errors.channels.chain
    members, sizes = np.zeros((data.size, channels.labels[-1] + 1)), noise.sizes("gain")
    members[chain, channels.labels] = errors.gains[chain]
    duals = _precision(field, Seen.of(data, noise))[1](np.c_[data.values, members])
    left = np.maximum(1 - np.einsum("nc,nc->c", members, duals[:, 1:]), 0)
    sizes = sizes[data.group[chain[np.isinf(channels.steps)]]]
    return 1 + sizes * (duals[:, 0] @ members), sizes * np.sqrt(left)
