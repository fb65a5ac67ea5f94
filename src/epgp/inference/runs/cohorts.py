"""Everything that a fit of several runs found. It is plain data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Basis, split_weights
from epgp.errors import DataError
from epgp.inference.fitted import Fitted
from epgp.pde import PDE
from epgp.problem.batches import of_runs
from epgp.problem.readings import count_readings
from epgp.solvers.fields import FeatureField, Field
from epgp.solvers.kernel_field import KernelField
from epgp.solvers.runs.design import SensorErrors


def summed(basis: Basis, weights: Array) -> Basis:
    """Blocks whose features add up to those of a `basis` times its weights."""
    parts = zip(basis, split_weights(basis, weights[:, None]), strict=True)
    return tuple(block.combined(own) for block, own in parts if own.any())


@dataclass(frozen=True, eq=False)
class Cohort:
    """Some `runs`. Without `errors` it is one run, and `fitted` is its posterior.

    With them, `fitted` has the prior that the runs share, and the readings of all. The common field
    is among its particular blocks. `doubt` is a root of the covariance of that field's weights,
    followed by the offsets.
    """

    fitted: Fitted
    runs: Array
    errors: SensorErrors | None = None
    doubt: Array | None = None

    @property
    def is_pooled(self) -> bool:
        return self.errors is not None

    def without(self, run: int) -> Cohort:
        if run not in self.runs:
            return self
        runs, fitted = self.runs[self.runs != run], self.fitted
        kept, wild = of_runs(fitted.measured, runs), of_runs(fitted.wild, runs)
        fitted = replace(fitted.with_measured(kept), wild=wild, count=count_readings(kept))
        return replace(self, fitted=fitted, runs=runs)


@dataclass(frozen=True, eq=False)
class Judged:
    """Arrays with a row for each run of the fit, which are filled in as the cohorts are finished.
    `levels` (runs, 2) are the factors on the variances of the shared field and noise."""

    levels: Array
    log_evidences: Array
    is_bad: Array

    @staticmethod
    def start(count: int) -> Judged:
        return Judged(np.ones((count, 2)), np.zeros(count), np.zeros(count, dtype=bool))


@dataclass(frozen=True, eq=False)
class FittedRuns:
    """`pde` has the inputs as the user named them. The first cohort has the shared coefficients."""

    pde: PDE
    labels: Array
    cohorts: tuple[Cohort, ...]
    judged: Judged
    warnings: tuple[str, ...] = ()

    @staticmethod
    def of_one(pde: PDE, labels: Array, fitted: Fitted) -> FittedRuns:
        judged = replace(Judged.start(1), log_evidences=np.array([fitted.log_evidence]))
        return FittedRuns(pde, labels, (Cohort(fitted, np.arange(1)),), judged)

    @cached_property
    def owners(self) -> Array:
        """The cohort of each run."""
        owners = np.zeros(len(self.labels), dtype=int)
        for place, cohort in enumerate(self.cohorts):
            owners[cohort.runs] = place
        return owners

    @cached_property
    def constants(self) -> dict[str, Array]:
        """The inputs that are constant within each run, with their value in each."""
        given = [own.fitted.system.pde.parameters for own in self.cohorts]
        names = (name for name in self.pde.inputs if name in given[0])
        return {n: np.array([own[n] for own in given], dtype=float)[self.owners] for n in names}


def _prior(field: Field) -> FeatureField:
    if isinstance(field, KernelField):
        field = field.as_features()
    assert isinstance(field, FeatureField)
    return FeatureField.of(field.basis, field.kinds, field.scales, field.loadings)


def as_prior(fitted: Fitted) -> Cohort:
    """The prior that a fit of one run has learned, for runs that are yet to come."""
    own, pde = fitted.fullest, fitted.system.pde
    if pde.whole.inexact or (fitted.conditions and fitted.region.is_nonlinear):
        raise DataError(
            "The mean of this fit is not linear in the readings, as its equations or conditions "
            "are not linear with constant coefficients. Fit the new readings with `fit`."
        )
    if own.field.series:
        raise DataError(
            "A long record or a lattice has no prior that other readings can use. Fit the new "
            "readings with `fit`."
        )
    noise = replace(own.noise, shared=tuple(e for e in own.noise.shared if e.kind != "gain"))
    prior = replace(own, field=_prior(own.field), spread=_prior(own.spread), noise=noise, wild=())
    none = np.zeros(0, dtype=int)
    return Cohort(
        replace(prior.with_measured(()), count=0), none, SensorErrors.none(own.system.copies)
    )
