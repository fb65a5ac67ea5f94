"""Pools whose models have the same poles, where the pilots show that sources explain the runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.inference.runs.pool import Member, Pool
from epgp.inference.runs.sources import SharedPoles, with_places_known
from epgp.inference.runs.stated import StatedRuns
from epgp.inference.runs.trials import SharedCoefficients
from epgp.model.model import Model
from epgp.model.noise import NOISE_FLOOR
from epgp.model.observations import nested_sample
from epgp.model.sources import Pole, SourceTerm
from epgp.search.fit import Fit
from epgp.search.sources.finding import PoleFinder
from epgp.search.sources.hull import Hull
from epgp.search.sources.listing import Source
from epgp.search.sources.moves import finder_under, open_hull, plain_model, priced_sources
from epgp.search.spectrum_moves import dense_model
from epgp.settings import (
    CHANCE_NATS,
    FEW_READINGS,
    FEW_STEPS,
    HOPE,
    MANY_POINTS,
    SOME_STEPS,
    TOLERANCE,
)
from epgp.solvers.data import Data
from epgp.solvers.evidence import Design
from epgp.solvers.optimiser import maximise

# The poles are sought in so many runs, and then placed by so many, with so many readings each.
_PURSUED_RUNS, _PLACED_RUNS, _ROWS = 10, 256, MANY_POINTS


def _data(stated: StatedRuns, run: int, pilot: Data) -> Data:
    """The data of one run, in the frame and at the coefficients of a `pilot`."""
    member = Member.of(stated, pilot)
    problem = replace(member.problem, readings=stated.of_run(run), stream=None, wild=())
    return Data(problem, member.space)


def _finder(data: Data) -> PoleFinder:
    assert (hull := Hull.of(data)) is not None
    return finder_under(hull, plain_model(data), data.held.sample(_ROWS))


def _finders(runs: Sequence[tuple[StatedRuns, int]], count: int, pilot: Data) -> list[PoleFinder]:
    chosen = nested_sample(len(runs), min(count / len(runs), 1))
    return [_finder(_data(runs[n][0], runs[n][1], pilot)) for n in chosen]


def _on_one_side(found: SharedPoles) -> list[Pole]:
    """The poles, mirrored to the side of the larger coordinates where that fits as well. Readings
    in a plane cannot tell a pole from its mirror image, though the domain may."""
    hull, poles = found.finders[0].hull, list(found.poles)
    for number, pole in enumerate(poles if hull.is_flat else ()):
        both = np.vstack([pole.place, image := hull.mirrored(pole.place[None])[0]])
        step, is_inside = image - pole.place, hull.is_in_domain(both)
        if (
            hull.admits(both).all()
            and is_inside[0] == is_inside[1]
            and step[np.abs(step).argmax()] > 0
        ):
            others = [*poles[:number], replace(pole, place=image), *poles[number + 1 :]]
            if SharedPoles.of(found.finders, others).objective < found.objective + TOLERANCE:
                poles = others
    return poles


@dataclass(frozen=True, eq=False)
class Located:
    """The `poles`, whose places have these `deviations`. Beside them the field may have a
    background."""

    pilot: Data
    runs: Sequence[tuple[StatedRuns, int]]
    poles: SharedPoles
    deviations: Array
    has_background: bool
    rng: np.random.Generator

    @staticmethod
    def of(
        pilots: Sequence[Fit],
        families: Sequence[Sequence[StatedRuns]],
        values: Array,
        rng: np.random.Generator,
    ) -> Located | None:
        """The poles that the runs share, or None unless a pilot has poles, and shared ones explain
        the pilots as well as their own models do."""
        found = [own for own in pilots if own.model.terms_of(SourceTerm) and open_hull(own.data)]
        stated = [own for family in families for own in family]
        runs = [(own, run) for own in stated for run in own.runs[own.counts >= FEW_READINGS]]
        if not found or len(runs) < 2 or any(not own.counts.max() for own in stated):
            return None
        pilot = found[0].data.on(found[0].problem.changed(found[0].data.space, values))
        few = _finders(runs, _PURSUED_RUNS, pilot)
        starts = (SharedPoles.of(few, own.model.terms_of(SourceTerm)[0].poles) for own in found)
        best = min(
            (own.refined(FEW_STEPS) for own in starts), key=lambda own: own.objective + own.price
        )
        poles = SharedPoles.of(
            _finders(runs, _PLACED_RUNS, pilot), _on_one_side(best.pursued())
        ).refined()
        has_background = any(own.model.family != {"sources"} for own in found)
        located = Located(pilot, runs, poles, poles.deviations, has_background, rng)
        return located if all(map(located._explains, pilots)) else None

    def _explains(self, fit: Fit) -> bool:
        """Whether a pilot loses little by the shared poles, which cost it no search."""
        system = replace(
            fit.data.space.system,
            frame=self.pilot.space.system.frame,
            values=self.pilot.space.system.values,
            radiation=self.pilot.space.system.radiation,
        )
        data = Data(replace(fit.problem, stream=None), fit.problem.space_of(system))
        model = with_places_known(self._model(data), self.deviations)
        own = (
            maximise(model, Design.of(model.basis, data.held), SOME_STEPS).log_evidence / data.size
        )
        return own > fit.evidence_per_reading() - HOPE - CHANCE_NATS / data.size

    def _model(self, data: Data) -> Model:
        finder, rest = _finder(data), plain_model(data)
        found = finder.solved(self.poles.poles)
        share = max(found.squares / finder.readings.size, NOISE_FLOOR**2)
        noise = rest.noise.times(share).with_kind_at("known", 0.0)
        if self.has_background:
            rest = dense_model(
                data, self.rng, min(share * float(rest.noise.factors.mean()) ** 2, 1)
            )
        return Model((*rest.terms, priced_sources(finder.hull, found.poles)), noise)

    def pool(self, family: Sequence[StatedRuns], count: int) -> Pool:
        """The pool of a family. While the coefficients are learned, each run may move the poles
        freely."""
        data = _data(family[0], family[0].typical_runs[0], self.pilot)
        pool = Pool.of(data, self._model(data), family, count, np.zeros(0, dtype=int)).learned()
        return pool if len(family[0].runs) + len(family) < 3 else pool.cleaned()

    def _at(self, values: Array) -> SharedPoles:
        pilot = self.pilot.on(self.pilot.problem.changed(self.pilot.space, values))
        return SharedPoles.of(_finders(self.runs, _PLACED_RUNS, pilot), self.poles.poles).refined()

    def settled(self, shared: SharedCoefficients | None) -> Located:
        """The poles at the shared coefficients, whose doubt joins that of the places."""
        if shared is None:
            return self
        poles = self._at(shared.values)
        squares, now = poles.deviations**2, replace(self, poles=poles)
        for ahead, _ in shared.sides:
            pairs = zip(now._at(ahead).poles, poles.poles, strict=True)
            squares += np.array([other.place - own.place for other, own in pairs]) ** 2
        return replace(now, deviations=np.sqrt(squares))

    def placed(self, pool: Pool) -> Pool:
        """The pool with the poles at their last places, which no run may move by more than their
        doubt."""
        (old,), finder = pool.model.terms_of(SourceTerm), _finder(pool.data)
        new = priced_sources(finder.hull, finder.solved(self.poles.poles).poles)
        terms = (replace(new, theta=old.theta) if own is old else own for own in pool.model.terms)
        model = with_places_known(replace(pool.model, terms=tuple(terms)), self.deviations)
        return replace(pool, model=model).learned()

    @cached_property
    def sources(self) -> tuple[Source, ...]:
        return self.poles.listed(self.deviations)
