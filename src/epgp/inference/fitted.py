"""Everything that a fit found. It is plain data."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials
from epgp.basis.system import System
from epgp.inference.closing.shortfall import Shortfall
from epgp.inference.coefficients.estimates import Coefficients, Estimate
from epgp.inference.fields import Field
from epgp.inference.readings import Readings, count_readings, observe, remainders
from epgp.inference.task import ANY_ERRORS, Errors
from epgp.labels import NO_LABELS, Labels
from epgp.model.noise import Noise
from epgp.model.observations import Observations
from epgp.pde import Unknown
from epgp.region import Region, build_region
from epgp.region.surfaces import Surface

# A fit keeps its readings up to this number, and beyond it a sample.
KEPT_READINGS = 20000


@dataclass(frozen=True)
class Request:
    """How the user asked for a prior to be learned."""

    method: Literal["auto", "epgp", "s-epgp"] = "auto"
    lines: int | None = None
    seed: int = 0
    errors: Errors = ANY_ERRORS
    exact: bool = True


@dataclass(frozen=True, eq=False)
class Fitted:
    system: System
    field: Field  # gives the mean
    spread: Field  # gives the covariance: the same, or that of a wider prior
    particular: tuple[
        Exponentials, ...
    ]  # the known part of the field, from sources and wall values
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
    # The fit with a random source, where the data show that the law is only nearly true.
    relaxed: Fitted | None = None

    @property
    def measured(self) -> tuple[Readings, ...]:
        return tuple(block for block in self.readings if block.is_measured)

    @property
    def keeps_every_reading(self) -> bool:
        return count_readings(self.measured) == self.count

    @property
    def complaints(self) -> tuple[str, ...]:
        missed = self.shortfall.complaints if self.shortfall else ()
        return (*(f"{text} The deviations include this." for text in missed), *self.warnings)

    @cached_property
    def region(self) -> Region:
        frame = self.system.frame
        box = np.array([frame.centre - frame.scale, frame.centre + frame.scale])
        # Points known to be inside tell each wall's side, as the data did for the fit.
        places = [(1, np.arange(len(self.inside)), frame.positions(self.inside))]
        return build_region(self.system.pde, self.conditions, box, places)

    def walls(self) -> tuple[Surface, ...]:
        return self.region.fences

    def observations(self) -> Observations:
        return observe(
            self.system, remainders(self.system, self.particular, self.readings), self.noise.groups
        )

    @property
    def estimates(self) -> dict[str, Estimate]:
        """Every named coefficient. Those that were given have no doubt."""
        pde = self.system.pde
        variances = np.diagonal(self.coefficients.covariance) if self.coefficients else np.zeros(0)
        learned = {
            name: Estimate(float(value), float(np.sqrt(variance)))
            for name, value, variance in zip(
                pde.learned, self.system.values, variances, strict=True
            )
        }
        return {
            name: learned[name] if isinstance(value, Unknown) else Estimate(float(value), 0.0)
            for name, value in pde.parameters.items()
        }

    def deviations(self, kind: str) -> dict[str, float]:
        """The noise of each group of that kind, in the user's units."""
        return {
            group.name: group.scale * float(factor)
            for group, factor in zip(self.noise.groups, self.noise.factors, strict=True)
            if group.stated == kind
        }
