"""What a search found, in words and as a finished fit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from epgp.arrays import Array
from epgp.inference.closing.check import ClosingCheck
from epgp.inference.closing.measuring import Gauge
from epgp.inference.coefficients.estimates import Coefficients
from epgp.inference.data import Data
from epgp.inference.doubt.widening import spread_of
from epgp.inference.enclosure import region_points
from epgp.inference.evidence import Conditioned
from epgp.inference.fitted import Fitted, Request
from epgp.model.kernels.term import KernelTerm
from epgp.model.lines import LineTerm
from epgp.model.model import Model
from epgp.model.noise import NOISE_FLOOR


def described(model: Model) -> str:
    count = sum(len(term.lines) for term in model.terms_of(LineTerm))
    dense = sum(term.size for term in model.terms if term.kind == "spectrum")
    lines = f"S-EPGP with {count} line{'s' * (count != 1)}"
    for term in model.terms_of(KernelTerm):
        return f"EPGP with a {term.shape.description}"
    if dense and count:
        return f"{lines}, on a dense EPGP background of {dense} features"
    if dense or count:
        return f"dense EPGP with {dense} features" if dense else lines
    size = sum(block.size for block in model.basis if block.coefficients.any())
    return f"the {size} independent solution{'s' * (size != 1)} of the system"


@dataclass(frozen=True, eq=False)
class Outcome:
    """The best `fits` to some data, the leader first. `price` is that of learned coefficients."""

    data: Data
    fits: Sequence[Conditioned]
    coefficients: Coefficients | None = None
    price: float = 0.0

    @cached_property
    def check(self) -> ClosingCheck:
        task, space = self.data.task, self.data.space
        inside = region_points(task.enclosure.region, space.system, 1500)
        gauge = Gauge(space.system, self.fits[0].field, space.particular, inside)
        return ClosingCheck(gauge, task.enclosure, task.readings)

    def relative_noise(self) -> Array:
        """Of each measurement that is not exact, over its column's size."""
        held, noise = self.data.held, self.fits[0].model.noise
        return (held.deviations(noise) / held.scales)[noise.of_kind("learned", "known")[held.group]]

    def _notes(self, request: Request | None, wide: Model) -> Iterator[str]:
        best, *others = self.fits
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
        if "blind" in wide.kinds:
            yield "some solutions are invisible to these readings, and stay uncertain"

    def fitted(self, request: Request | None, wide: Model | None = None) -> Fitted:
        """`wide` is the leader's model with the doubt about it."""
        task, space, best, check = self.data.task, self.data.space, self.fits[0], self.check
        wide = wide or best.model
        return Fitted(
            system=space.system,
            field=best.field,
            spread=best.field if wide is best.model else spread_of(wide, self.data),
            particular=space.particular,
            noise=wide.noise,
            log_evidence=best.log_evidence - best.model.price - self.price,
            count=sum(block.values.size for block in task.readings if block.is_measured),
            readings=tuple(block.settled(space.system.values) for block in task.readings),
            inside=check.gauge.inside,
            method=described(best.model),
            notes=tuple(self._notes(request, wide)),
            request=request,
            coefficients=self.coefficients,
            conditions=task.enclosure.region.texts,
            condition_notes=tuple(check.notes()),
            shortfall=check.shortfall(),
        )
