"""The result of one pass of the loop: the best models for some rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from epgp.arrays import Array
from epgp.diagnostics.exactness.check import ExactnessCheck
from epgp.diagnostics.exactness.gauge import Gauge
from epgp.diagnostics.exactness.measuring import MeanField
from epgp.diagnostics.exactness.shortfall import Shortfall
from epgp.diagnostics.held_out import residuals
from epgp.diagnostics.outliers import OutlierTest
from epgp.model.model import Model
from epgp.model.noise import Noise
from epgp.problem.enclosure import region_points
from epgp.problem.estimates import Basin, Coefficients
from epgp.problem.problem import Problem
from epgp.problem.readings import Readings
from epgp.settings import MOST_POINTS
from epgp.solvers.data import Data
from epgp.solvers.evidence import Conditioned
from epgp.solvers.fields import Field
from epgp.solvers.ridge import RidgeFit


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit:
    """The best models conditioned on the `data`, the leader first."""

    data: Data
    fits: Sequence[Conditioned]
    # Of learned coefficients: their uncertainty, their Occam factor in nats, and where they lie.
    coefficients: Callable[[], Coefficients | None] = lambda: None
    price: float = 0.0
    basin: Basin | None = None
    wide: Model | None = None  # the model that gives the covariance, if that is known already
    spread: Field | None = None  # and its posterior, if that is too
    coarser: tuple[ExactnessCheck, ...] = ()  # of the fits that this one refines, the finest last
    events: tuple[Readings, ...] = ()  # readings that looked like outliers, and may be real
    relaxed: Fit | None = None  # the fit with a random source, where the data ask for one
    law_residuals: tuple[tuple[str, float], ...] = ()  # of inexact equations, at fresh points
    shortfall: Shortfall | None = None  # errors that those residuals, or a drift, may hide
    remarks: tuple[str, ...] = ()  # on how it was chosen, for the summary

    @property
    def problem(self) -> Problem:
        return self.data.problem

    @property
    def model(self) -> Model:
        return self.fits[0].model

    @property
    def field(self) -> Field:
        return self.fits[0].field

    @property
    def noise(self) -> Noise:
        return self.model.noise

    @property
    def log_evidence(self) -> float:
        """log p(measurements | conditions), less the Occam factors of what was learned."""
        if not self.problem.is_measured:
            return 0.0
        errors = sum(error.price for error in self.noise.shared)
        evidence = self.fits[0].log_evidence_given(self.data.condition_groups)
        return evidence - self.model.price - errors - self.price

    def evidence_per_reading(self) -> float:
        """The log evidence for each measurement, which compares fits that have left out other
        outliers."""
        return self.log_evidence / (self.data.size - self.problem.condition_rows)

    @property
    def readings(self) -> tuple[Readings, ...]:
        """The readings at the learned coefficients."""
        return tuple(
            block.settled(self.data.space.system.values) for block in self.problem.readings
        )

    @cached_property
    def check(self) -> ExactnessCheck:
        problem, space = self.problem, self.data.space
        inside = region_points(problem.enclosure.region, space.system, MOST_POINTS)
        mean = MeanField(space.system, self.field, space.particular, inside)
        mean = mean.gauged(Gauge.of(self.data))
        return ExactnessCheck(mean, problem.enclosure, self.readings)

    @cached_property
    def residuals(self) -> Array:
        """The residuals of the readings in memory."""
        for best in self.fits[:1]:
            if isinstance(best, RidgeFit) and best.design.data is self.data.held:
                return best.residuals
        return residuals(self.field, self.data.held)

    @property
    def outlier_test(self) -> OutlierTest:
        space = self.data.space
        return OutlierTest(space.system, space.particular, self.field, self.noise)

    def relative_noise(self) -> Array:
        """The noise of each measurement that is not exact, over its column's size."""
        held, noise = self.data.held, self.noise
        return (held.deviations(noise) / held.scales)[noise.of_kind("learned", "known")[held.group]]

    def annotated(self, **changes: Any) -> Self:
        """The fit with some `changes` that leave its mean the same, so that its check is reused."""
        other = replace(self, **changes)
        vars(other)["check"] = self.check
        return other
