"""Everything that a fit found. It is plain data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.system import System
from epgp.diagnostics.exactness.shortfall import Shortfall
from epgp.diagnostics.held_out import residuals
from epgp.equations.numbers import as_number
from epgp.errors import DataError
from epgp.labels import NO_LABELS, Labels
from epgp.model.noise import NOISE_FLOOR, Noise, SharedKind
from epgp.model.observations import Observations
from epgp.pde import PDE, Unknown
from epgp.precision import ROUNDING
from epgp.problem.estimates import Coefficients, Estimate
from epgp.problem.readings import (
    Readings,
    count_readings,
    levelled,
    observe,
    places,
    remainders,
    without,
)
from epgp.problem.request import Request
from epgp.region import Region, build_region
from epgp.region.surfaces import Surface
from epgp.search.sources.listing import Source
from epgp.solvers.fields import Field
from epgp.uncertainty.unresolved.detail import Detail

# A fit keeps its readings up to this number, and beyond it a sample.
KEPT_READINGS = 20000


@dataclass(frozen=True, eq=False)
class Fitted:
    system: System
    field: Field  # gives the mean
    spread: Field  # gives the covariance: the same, or that of a wider prior
    particular: tuple[Block, ...]  # the known part of the field, from sources and wall values
    noise: Noise
    log_evidence: float
    count: int  # measured readings
    readings: tuple[Readings, ...]  # all of them or, of a large table, a sample
    inside: Array  # scaled points spread over the region
    method: str
    notes: tuple[str, ...] = ()  # on the choice of method
    request: Request | None = None  # none where the prior was given
    ignored: tuple[str, ...] = ()  # columns
    coefficients: Coefficients | None = None
    conditions: tuple[str, ...] = ()
    condition_notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # on what the deviations do not include
    labels: Labels = NO_LABELS
    shortfall: Shortfall | None = None
    wild: tuple[Readings, ...] = ()  # left out, and not counted
    # Where the law is only nearly true: how far its solutions miss each column, and the fit with a
    # random source, unless this is that fit.
    misfit: tuple[tuple[str, float], ...] = ()
    relaxed: Fitted | None = None
    sources: tuple[Source, ...] = ()  # the learned poles
    residuals: tuple[tuple[str, float], ...] = ()  # of the inexact equations, at fresh points
    detail: Detail | None = None  # what the readings show of the field, and the fit lacks

    @property
    def fullest(self) -> Fitted:
        """The fit that explains the readings best."""
        return self.relaxed or self

    @property
    def measured(self) -> tuple[Readings, ...]:
        return tuple(block for block in self.readings if block.is_measured)

    def with_measured(self, readings: Sequence[Readings]) -> Fitted:
        conditions = (block for block in self.readings if not block.is_measured)
        settled = (block.settled(self.system.values) for block in readings)
        return replace(self, readings=(*settled, *conditions))

    def of_table(self, kept: Sequence[Readings], count: int) -> Fitted:
        """The fit as one of a table of `count` readings, with the `kept` ones in place of the
        sample that it held."""
        if (count := count - count_readings(self.wild)) == self.count:
            return self
        relaxed = self.relaxed and self.relaxed.of_table(kept, count + count_readings(self.wild))
        return replace(self.with_measured(without(kept, self.wild)), count=count, relaxed=relaxed)

    @property
    def keeps_every_reading(self) -> bool:
        return count_readings(self.measured) == self.count

    @property
    def complaints(self) -> tuple[str, ...]:
        missed = self.shortfall.complaints if self.shortfall else ()
        return (*(f"{text} The deviations include this." for text in missed), *self.warnings)

    @cached_property
    def settled(self) -> PDE:
        """The system with any learned tips at their values."""
        pde, tips = self.system.pde, self.system.pde.tips(self.conditions)
        return (
            pde.with_parameters({name: self.estimates[name].value for name in tips})
            if tips
            else pde
        )

    @cached_property
    def region(self) -> Region:
        frame = self.system.frame
        # Points known to be inside tell each wall's side, as the data did for the fit.
        inside = [(1, np.arange(len(self.inside)), frame.positions(self.inside))]
        with suppress(DataError):  # They lie on both sides of a curve that encloses nothing.
            return build_region(self.settled, self.conditions, frame.box, inside)
        return build_region(self.settled, self.conditions, frame.box, places(self.measured))

    def walls(self) -> tuple[Surface, ...]:
        return self.region.fences

    def observations(self) -> Observations:
        """The observations of the readings less the known part. Gains multiply the mean."""
        left = remainders(self.system, self.particular, self.readings)
        data = observe(self.system, left, self.noise.groups)
        if not self.noise.error("gain"):
            return data
        readings = levelled(self.readings, residuals(self.field, data), self.system.copies)
        return replace(data, channels=observe(self.system, readings, data.groups).channels)

    @property
    def covariance(self) -> Array:
        """The covariance of the learned coefficients about their values.

        No deviation is below the rounding of its value. With a `relaxed` fit it is that fit's
        covariance plus the outer product of the difference between the two estimates, and no
        variance is below this fit's own.
        """
        own = self.coefficients.covariance if self.coefficients else np.zeros((0, 0))
        lacking = np.fmax((ROUNDING * self.system.values) ** 2 - np.diagonal(own), 0)
        own = np.asarray(own + np.diag(lacking))
        if self.relaxed is None or not own.size:
            return own
        shift = self.relaxed.system.values - self.system.values
        wider = self.relaxed.covariance + np.outer(shift, shift)
        # Only the first fit has looked for rival minima.
        more = np.fmax(np.diagonal(own) - np.nan_to_num(np.diagonal(wider)), 0)
        return np.asarray(wider + np.diag(more))

    @property
    def estimates(self) -> dict[str, Estimate]:
        """Every named coefficient. Those that were given have a deviation of zero."""
        pde = self.system.pde
        variances, given = np.diagonal(self.covariance), cast(Callable[..., float], as_number)
        learned = {
            name: Estimate(float(value), float(np.sqrt(variance)))
            for name, value, variance in zip(
                pde.learned, self.system.values, variances, strict=True
            )
        }
        return {
            name: learned[name] if isinstance(value, Unknown) else Estimate(given(value), 0.0)
            for name, value in pde.parameters.items()
        }

    def deviations(self, kind: str) -> dict[str, float]:
        """The noise of each group of that kind, in the user's units."""
        return {
            group.name: group.scale * float(factor)
            for group, factor in zip(self.noise.groups, self.noise.factors, strict=True)
            if group.stated == kind
        }

    def shared_errors(self, kind: SharedKind) -> dict[str, float]:
        """The deviation of each column's offsets or drift in the user's units, or of its gains."""
        pairs = zip(self.noise.groups, self.noise.sizes(kind), strict=True)
        return {
            g.name: float(size) * (1 if kind == "gain" else g.scale)
            for g, size in pairs
            if size > 10 * NOISE_FLOOR
        }
