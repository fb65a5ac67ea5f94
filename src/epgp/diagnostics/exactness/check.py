"""The results of the check at fresh points: notes for the summary, warnings, and a variance."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.basis.piecewise import Piecewise
from epgp.diagnostics.exactness.causes import causes, fading, outnumber_solutions, place
from epgp.diagnostics.exactness.corner_limits import limited
from epgp.diagnostics.exactness.measuring import MeanField, Residuals, source_residuals
from epgp.diagnostics.exactness.peaks import Peak, condition_peaks, equation_peaks, source_peaks
from epgp.diagnostics.exactness.shortfall import Miss, Shortfall
from epgp.errors import EquationError
from epgp.precision import ROUNDING
from epgp.problem.enclosure import Enclosure
from epgp.problem.readings import Readings
from epgp.region import Boundary
from epgp.settings import MANY_POINTS, SOME_POINTS
from epgp.solutions.responses.drives import response_in

# Relative residuals. Below the first a built-in wall is reported as exact, and from the second on a
# fit warns.
PRECISE, CONVERGED = 1e-7, 1e-3


def _exact_parts(readings: Sequence[Readings]) -> Iterator[Readings]:
    for block in (block for block in readings if block.is_measured):
        exact = np.broadcast_to(block.deviations == 0, block.values.shape)
        for row in np.flatnonzero(exact.any(axis=1)):
            yield block.take(exact[row]).quantity(int(row))


def row_shortfall(mean: MeanField, readings: Sequence[Readings]) -> Shortfall | None:
    """The residuals of the exact rows among these readings, as a variance and as warnings."""
    blocks, misses, complaints = list(_exact_parts(readings)), [], []
    if not blocks:
        return None
    for block, at_rows in zip(blocks, mean.residuals(blocks), strict=True):
        found = max(at_rows, mean.swings(block), key=lambda residuals: residuals.relative)
        if found.relative > ROUNDING:
            misses.append(Miss.of(found.points, np.abs(found.errors), 0 * found.points[0]))
        if found.relative >= CONVERGED:
            complaints.append(
                f"The exact rows of {block.names[0]} hold only to {found.relative:.1e}, and least "
                f"{'at' if found is at_rows else 'between the rows round'} "
                f"{place(mean.system, found.worst_point)}. The field is singular, as it is at "
                "a re-entrant corner, in a hole or at a jump, or the rows are not exact."
            )
    return Shortfall(tuple(misses), mean.frequencies, tuple(complaints))


@dataclass(frozen=True, eq=False)
class ExactnessCheck:
    """A fit's mean, measured against the conditions, the sources and the exact `readings`."""

    mean: MeanField
    enclosure: Enclosure
    readings: Sequence[Readings]

    @cached_property
    def conditions(self) -> dict[Boundary, Residuals]:
        """The residuals of the conditions that are rows, and of any built-in wall that is
        missed."""
        region, soft = self.enclosure.region, self.enclosure.soft
        # The waves of a record meet its walls, and cost much at each place.
        rows = [b for b in soft if not (b.is_wall and self.mean.field.series)]
        found = {
            b: self.mean.of_condition(region, b, MANY_POINTS if b in rows else SOME_POINTS)
            for b in region.boundaries
        }
        return {b: own for b, own in found.items() if b in soft or own.relative > PRECISE}

    @property
    def worst(self) -> float:
        """The largest relative residual of a condition."""
        return max((found.relative for found in self.conditions.values()), default=0.0)

    @cached_property
    def _source(self) -> Residuals | None:
        whole, found = self.mean.system.frame, list[Residuals]()
        for part, system in self.enclosure.parts(self.mean.system):
            if not (particular := part.particular(system)).exact:
                own = source_residuals(system, particular.basis, part.region)
                points = whole.normalised(system.frame.positions(own.points))
                found.append(replace(own, points=points))
        return max(found, key=lambda own: own.relative, default=None)

    @cached_property
    def peaks(self) -> list[Peak]:
        """The narrow features of the conditions and the equations that the mean misses."""
        mean, enclosure, region = self.mean, self.enclosure, self.enclosure.region
        found = [own for b in region.boundaries for own in condition_peaks(mean, region, b)]
        is_path = any(isinstance(block, Piecewise) for _, block in mean.field.terms())
        for part, system in enclosure.parts(mean.system):
            if not (particular := part.particular(system)).exact:
                found += source_peaks(mean, system, particular.basis, part.region)
            for equation in () if enclosure.driver else system.pde.inexact:
                # Each sample of an input is an edge of a path, which checks all of its pieces.
                if not (is_path and equation.residual.inputs):
                    found += equation_peaks(mean, part.region, equation)
        return [own for own in found if own.miss.sizes.max() > ROUNDING]

    @property
    def equation_residuals(self) -> tuple[tuple[str, float], ...]:
        """The residuals of the inexact equations that a response solves, in the layer where each is
        largest."""
        system, found = self.mean.system, dict[str, float]()
        if not (self.enclosure.driver and system.pde.inexact):
            return ()
        positions = system.frame.positions(self.mean.sample)
        shares = (
            system.partition.shares(positions) if system.partition else [np.ones(len(positions))]
        )
        for layer, own in zip(system.pde.layers.values() or [system.pde], shares, strict=True):
            for equation in layer.inexact if (own == 1).any() else ():
                residual = self.mean.of_equation(equation, positions[own == 1])
                found[equation.text] = max(found.get(equation.text, 0.0), residual)
        return tuple(found.items())

    def _unresolved(self, accepted: float) -> list[Peak]:
        return [peak for peak in self.peaks if peak.relative >= max(accepted, CONVERGED)]

    @property
    def residual(self) -> float:
        """The largest relative residual of a condition or of the source."""
        return max(self.worst, self._source.relative if self._source else 0.0)

    @property
    def source_error(self) -> float:
        """The error of the scaled field, where the source was approximated."""
        return float(self._source.errors.max()) if self._source else 0.0

    def refuse_contradictions(self) -> None:
        """Raise if conditions on one plane are linearly dependent, and are grossly missed."""
        for surface in {b.surface for b, found in self.conditions.items() if found.relative > 0.1}:
            group = [b for b in self.conditions if b.surface == surface and not b.where]
            group = [b for b in group if b.has_constant_coefficients]
            if group[1:] and outnumber_solutions(self.mean.system, group):
                raise contradiction([boundary.text for boundary in group])

    def _complaints(self, accepted: float) -> Iterator[str]:
        system, region = self.mean.system, self.enclosure.region
        peaks = self._unresolved(accepted)
        yield from dict.fromkeys(peak.complaint for peak in peaks)
        if self.worst >= accepted:
            boundary, found = max(self.conditions.items(), key=lambda item: item[1].relative)
            reasons = "; ".join(causes(system, region, self.enclosure.hollow, boundary, found))
            yield f"The conditions hold only to {self.worst:.1e}, for `{boundary.text}`: {reasons}."
        is_named = {own.text for own in peaks} - {b.text for b in region.boundaries}
        if self._source is not None and self._source.relative >= CONVERGED and not is_named:
            yield (
                f"The source is not resolved: it is met only to {self._source.relative:.1e}, and "
                f"is too sharp at {place(system, self._source.worst_point)}. Narrow the domain."
            )

    def _misses(self) -> Iterator[Miss]:
        system = self.mean.system
        lasting, grading = np.zeros(system.dimension), self.enclosure.region.grading
        frame = system.frame
        corners = grading.singularities.scaled(frame.centre, frame.scale) if grading else None
        misses = list[Miss]()
        for boundary, found in self.conditions.items():
            if found.relative > ROUNDING:
                # On a convex region the prior lacks only fine detail, which may fade.
                is_lasting = self.enclosure.hollow or grading
                rate = lasting if is_lasting else fading(system, boundary, found)
                miss = Miss.of(found.points, np.abs(found.errors), rate)
                misses.append(replace(miss, corners=corners))
        if driver := self.enclosure.driver:
            size = np.abs(self.mean.jets(self.mean.sample)[0]).max()
            error = np.array([driver.solution(system).error * size])
            misses.append(Miss(self.mean.inside[:1], error, lasting, corners))
        yield from limited(self.mean, grading, misses) if grading and misses else misses
        if self._source is not None:
            yield Miss(self._source.points, self._source.errors, lasting)
        parts = (part.region for part, _ in self.enclosure.parts(system))
        blur = max(own.blur for own in (self.enclosure.region, *parts))
        blur *= bool(self.conditions)
        responses = filter(None, map(response_in, self.mean.particular))
        if (blur := max([blur, *(own.filters.signal.blur for own in responses)])) > ROUNDING:
            yield Miss(self.mean.inside[:1], np.array([blur * self.mean.amplitude]), lasting)
        yield from (peak.miss for peak in self.peaks)

    def shortfall(self, accepted: float) -> Shortfall | None:
        """All that is missed, as a variance, with a complaint for a residual of `accepted` or
        more."""
        rows, misses = row_shortfall(self.mean, self.readings), tuple(self._misses())
        if not misses:
            return rows
        return Shortfall(misses, self.mean.frequencies, tuple(self._complaints(accepted))) + rows

    def notes(self, accepted: float) -> Iterator[str]:
        region = self.enclosure.region
        yield from (f"{b.text}: exact" for b in region.boundaries if b not in self.conditions)
        yield from (f"{period.text}: exact" for period in region.periods)
        largest = dict[str, float]()  # The two faces of a slit share a line.
        for boundary, found in self.conditions.items():
            line = (
                f"{boundary.text}: {'as data' if boundary in self.enclosure.soft else 'built in'}"
            )
            largest[line] = max(largest.get(line, 0.0), found.relative)
        yield from (
            f"{n}, relative residual {own:.1e} at fresh points" for n, own in largest.items()
        )
        if self._source is not None:
            residual = self._source.relative
            yield f"source: approximated, relative residual {residual:.1e} at fresh points"
        elif self.mean.system.pde.has_source:
            yield "source: exact particular solution"
        if missed := self._unresolved(accepted):
            yield from (f"{own.text}: its peak at {own.place} is not resolved" for own in missed)
        elif (worst := self.residual) >= accepted:
            yield f"the fit has not converged: a residual of {worst:.1e} remains"
        elif self.conditions:
            yield f"the fit converged to a residual of {worst:.1e}"


def contradiction(texts: Sequence[str]) -> EquationError:
    return EquationError(
        f"No solution of the equations meets `{'` and `'.join(dict.fromkeys(texts))}`. "
        "These conditions contradict each other or the equations; drop or correct one."
    )
