"""What a search found, in words and as a finished fit."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from epgp.arrays import Array
from epgp.diagnostics.closing.check import CONVERGED, ClosingCheck
from epgp.diagnostics.closing.measuring import MeanField
from epgp.diagnostics.closing.shortfall import Shortfall
from epgp.diagnostics.held_out import residuals
from epgp.problem.ranges import Ranges
from epgp.inference.fitted import Fitted, Request
from epgp.model.kernels.term import KernelTerm
from epgp.model.lines import LineTerm
from epgp.model.model import Model
from epgp.model.noise import NOISE_FLOOR, Noise
from epgp.model.sources import SourceTerm
from epgp.problem.enclosure import region_points
from epgp.progress import tick
from epgp.search.sources.listing import learned_sources, mirror_images
from epgp.solvers.data import Data
from epgp.solvers.evidence import Conditioned
from epgp.solvers.fields import Field
from epgp.solvers.ridge import RidgeFit
from epgp.uncertainty.conditions.errors import amplified
from epgp.problem.estimates import Coefficients
from epgp.uncertainty.prior.widening import spread_of, widened

_POLES = {
    "poles": "{} features of dense poles",
    "shell": "{} features of poles round the data",
    "sources": "learned poles ({1})",
}


def described(model: Model) -> str:
    poles = [term for term in model.terms if term.kind in _POLES]
    names = [_POLES[term.kind].format(term.size, len(getattr(term, "poles", ()))) for term in poles]
    rest = model.without(*poles)
    return ", with ".join([_smooth_part(rest)] * bool(rest.family or not poles) + names)


def _smooth_part(model: Model) -> str:
    count = sum(len(term.lines) for term in model.terms_of(LineTerm))
    dense = sum(term.size for term in model.terms if term.kind == "spectrum")
    lines = f"S-EPGP with {count} line{'s' * (count != 1)}"
    for term in model.terms_of(KernelTerm):
        return f"EPGP with a {term.shape.description}"
    if tones := sum(term.kind == "tones" for term in model.terms):
        return f"EPGP with {tones} tone{'s' * (tones != 1)} from every direction"
    if dense and count:
        return f"{lines}, on a dense EPGP background of {dense} features"
    if dense or count:
        return f"dense EPGP with {dense} features" if dense else lines
    size = sum(block.size for block in model.basis if block.coefficients.any())
    if not size:
        return "the field of the sources alone"
    return f"the {size} independent solution{'s' * (size != 1)} of the system"


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit(ABC):
    """A field that was fitted to some data. `price` is that of learned coefficients."""

    data: Data
    coefficients: Coefficients | None = None
    price: float = 0.0

    @property
    @abstractmethod
    def field(self) -> Field: ...

    @property
    @abstractmethod
    def noise(self) -> Noise: ...

    @property
    @abstractmethod
    def log_evidence(self) -> float:
        """Less the prices of all that was learned."""

    @abstractmethod
    def fitted(self, request: Request | None, rng: np.random.Generator) -> Fitted:
        """With the doubt about its prior, unless that was given."""

    def _shortfall(self, accepted: float) -> Shortfall | None:
        return self.check.shortfall(accepted)

    @cached_property
    def check(self) -> ClosingCheck:
        problem, space = self.data.problem, self.data.space
        inside = region_points(problem.enclosure.region, space.system, 1500)
        mean = MeanField(space.system, self.field, space.particular, inside)
        return ClosingCheck(mean, problem.enclosure, problem.readings)

    @cached_property
    def residuals(self) -> Array:
        """Of the readings in memory."""
        return residuals(self.field, self.data.held)

    def relative_noise(self) -> Array:
        """Of each measurement that is not exact, over its column's size."""
        held, noise = self.data.held, self.noise
        return (held.deviations(noise) / held.scales)[noise.of_kind("learned", "known")[held.group]]

    def _fitted(
        self,
        request: Request | None,
        spread: Field,
        noise: Noise,
        method: str,
        notes: Iterable[str],
    ) -> Fitted:
        problem, space, check = self.data.problem, self.data.space, self.check
        accepted = request and request.tolerance or CONVERGED
        return Fitted(
            system=space.system,
            field=self.field,
            spread=spread,
            particular=space.particular,
            noise=noise,
            log_evidence=self.log_evidence,
            count=sum(block.values.size for block in problem.readings if block.is_measured),
            readings=tuple(block.settled(space.system.values) for block in problem.readings),
            inside=check.mean.inside,
            method=method,
            notes=tuple(notes),
            request=request,
            coefficients=self.coefficients,
            conditions=problem.enclosure.region.texts,
            condition_notes=tuple(check.notes(accepted)),
            shortfall=self._shortfall(accepted),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit(Fit):
    """The best `fits` of a search, the leader first.

    `minimum` has the learned coefficients' ranges, which were varied, and the axes of doubt.
    `coarser` are the checks of the fits that this one refines, the finest last.
    """

    fits: Sequence[Conditioned]
    minimum: tuple[Ranges, Array, Array] | None = None
    wide: Model | None = None  # the model that gives the covariance, if that is known already
    remarks: tuple[str, ...] = ()  # on how it was chosen
    coarser: tuple[ClosingCheck, ...] = ()

    @property
    def field(self) -> Field:
        return self.fits[0].field

    @property
    def noise(self) -> Noise:
        return self.fits[0].model.noise

    @property
    def log_evidence(self) -> float:
        if not self.data.problem.is_measured:
            return 0.0
        best = self.fits[0]
        errors = sum(error.price for error in self.noise.shared)
        return best.log_evidence - best.model.price - errors - self.price

    @cached_property
    def residuals(self) -> Array:
        best = self.fits[0]
        if isinstance(best, RidgeFit) and best.design.data is self.data.held:
            return best.residuals
        return super().residuals

    def with_doubt(self, **changes: Any) -> Fit:
        """With changes that leave the mean the same, and so its check."""
        outcome = replace(self, **changes)
        vars(outcome)["check"] = self.check
        return outcome

    def _shortfall(self, accepted: float) -> Shortfall | None:
        best, missed = self.fits[0], self.check.shortfall(accepted)
        more = isinstance(best, RidgeFit) and amplified(best, self.check, self.coarser, accepted)
        return more + missed if more else missed

    def _notes(self, request: Request | None, wide: Model) -> Iterator[str]:
        best, *others = self.fits
        yield from self.remarks
        poles = (pole for term in best.model.terms_of(SourceTerm) for pole in term.poles)
        if min([self.data.space.system.radiation, *(pole.kind.radiation for pole in poles)]) < 0:
            yield "the data show that waves leave their sources as exp(-ikr)"
        if request is None:
            yield "its spectrum was given"
        elif request.lines:
            yield "the number of lines was given"
        elif best.model.family == {"lines"} and best.model.noise.factors.max() < 10 * NOISE_FLOOR:
            yield "the lines fit the data to rounding"
        elif self.data.forecast and best.model.terms_of(LineTerm):
            yield "the domain reaches far past the data, so the lines carry the forecast"
        for other in others:
            margin = other.loss - best.loss
            yield f"its evidence beats {described(other.model)} by {margin:.1f} nats"
        if any(is_alike for _, is_alike in mirror_images(best.model, self.data)):
            yield "the readings lie in one plane, so each pole may as well be its mirror image"
        if "blind" in wide.kinds:
            yield "some solutions are invisible to these readings, and stay uncertain"

    def fitted(self, request: Request | None, rng: np.random.Generator) -> Fitted:
        model = self.fits[0].model
        wide = self.wide or model
        # Lines that were counted by the user are taken to be all there is.
        if request and not request.lines and not self.wide:
            tick("Weighing the doubt")
            wide = widened(self.fits, self.data, rng)
        spread = self.field if wide is model else spread_of(wide, self.data)
        notes = self._notes(request, wide)
        fitted = self._fitted(request, spread, wide.noise, described(model), notes)
        widening = float((wide.noise.factors / model.noise.factors).max())
        return replace(fitted, sources=tuple(learned_sources(self.fits[0], self.data, widening)))
