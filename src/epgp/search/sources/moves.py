"""The moves of poles outside the data: a few learned ones, or a shell of equivalent sources."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from epgp.arrays import Array
from epgp.model.finite import nothing, trends
from epgp.model.model import Model
from epgp.model.noise import NOISE_FLOOR, Noise
from epgp.model.observations import Observations
from epgp.model.poles import PoleTerm
from epgp.model.sources import Pole, SourceTerm, source_term
from epgp.search.moves import Move, Stage
from epgp.search.pursuit import Pursuit
from epgp.search.sources.finding import PoleFinder, PoleFit
from epgp.search.sources.hull import Hull
from epgp.search.sources.listing import learned_sources
from epgp.search.sources.shell import crowding, finer_shell, shell_term
from epgp.search.spectrum_moves import dense_model
from epgp.settings import (
    FEW_STEPS,
    FIRST_FEATURES,
    HOPE,
    INNER_POLE_PRICE,
    MANY_STEPS,
    POLE_PRICE,
    SCAN_ROWS,
    SOME_STEPS,
    STRUCTURE_PRICE,
    TOLERANCE,
)
from epgp.solvers.data import Data
from epgp.solvers.evidence import Conditioned, Design
from epgp.solvers.optimiser import maximise
from epgp.solvers.ridge import RidgeFit

# More poles stand for a distributed source, which a shell serves better.
MOST_POLES = 8
_REFINING, _BACKGROUND = "better places for the poles", "poles on a background"
_FINER = "a finer shell"


def priced_sources(hull: Hull, poles: Sequence[Pole]) -> SourceTerm:
    readings = hull.data.held.sample(SCAN_ROWS)
    term = source_term(hull.data.space, poles, POLE_PRICE, readings)
    inside = hull.is_in_domain(np.array([pole.place for pole in poles])).sum()
    return replace(term, price=term.price + INNER_POLE_PRICE * inside)


def finder_under(hull: Hull, rest: Model, readings: Observations) -> PoleFinder:
    """A finder for poles, which whitens by the covariance of the `rest` of a model."""
    ridge = RidgeFit(rest, Design.of(rest.basis, readings)).ridge
    errors = readings.errors(rest.noise)

    def whiten(columns: Array) -> Array:
        return ridge.whiten(errors.whiten(columns))

    return PoleFinder(hull, readings, whiten)


def plain_model(data: Data) -> Model:
    """A model of one constant, if constants are solutions."""
    terms = tuple(trends(data.space, 1.0, 0)) or (nothing(data.space),)
    return Model(terms, data.noise or Noise.start(data.held.groups))


def _pursued(hull: Hull) -> Model | None:
    """A model of poles from a greedy pursuit, which adds one while the evidence rises."""
    data, plain = hull.data, plain_model(hull.data)
    readings = data.held.sample(SCAN_ROWS)
    finder = finder_under(hull, plain, readings)

    @cache
    def conditioned(found: PoleFit) -> Conditioned:
        noise = plain.noise.times(max(found.squares / readings.size, NOISE_FLOOR**2))
        model = Model(
            (*plain.terms, priced_sources(hull, found.poles)), noise.with_kind_at("known", 0.0)
        )
        return maximise(model, Design.of(model.basis, readings), 2)

    if not (first := finder.extended(PoleFit(finder, (), 0.0, np.zeros((len(finder.values), 0))))):
        return None
    pursuit = Pursuit(first, finder.extended, lambda own: conditioned(own).loss, TOLERANCE)
    best = conditioned(pursuit.run(MOST_POLES - 1))
    # Poles with a wavenumber that may all be infinitely far away are plane waves, and so lines.
    is_far = finder.rates.all() and not any(learned_sources(best, data, 1.0))
    return None if is_far else best.model


def shell_model(hull: Hull, share: float = 1.0) -> Model | None:
    data, plain = hull.data, plain_model(hull.data)
    # Its many variances gain a little by chance, as those of a spectrum do.
    terms = shell_term(hull, share * data.held.fluctuation)
    shell = [replace(term, price=STRUCTURE_PRICE) for term in terms]
    return (
        Model((*plain.terms, *shell), data.noise or Noise.start(data.held.groups, share))
        if shell
        else None
    )


def needs_shell(hull: Hull) -> bool:
    """Whether to try equivalent sources: plane waves fit flat data poorly, and do not decay in open
    space."""
    problem = hull.data.problem
    return not (problem.layout or problem.pde.point_sources) and (
        hull.is_flat or hull.data.space.is_open
    )


def open_hull(data: Data) -> Hull | None:
    """The readings' convex hull, if sources that were not stated may lie outside it.

    Where the equations hold all the way to infinity, the stated sources are all there are.
    """
    problem = data.problem
    is_complete = data.space.is_open and problem.pde.point_sources
    return None if problem.layout or problem.enclosure.soft or is_complete else Hull.of(data)


def source_starts(data: Data) -> list[Move]:
    if (hull := open_hull(data)) is None:
        return []
    starts = [Move("a few poles", partial(_pursued, hull), steps=SOME_STEPS)]
    if needs_shell(hull):
        starts.append(
            Move(
                "a shell of poles",
                partial(shell_model, hull),
                steps=MANY_STEPS,
                rows=data.first_rows,
            )
        )
    return starts


def _refined(hull: Hull, fit: Conditioned, term: SourceTerm) -> Model:
    rest = fit.model.without(term)
    found = finder_under(hull, rest, hull.data.held.sample(fit.rows)).refined(term.poles)
    return rest.plus(priced_sources(hull, found.poles))


def _on_background(hull: Hull, stage: Stage, term: SourceTerm) -> Model | None:
    noise, held = stage.fit.model.noise, hull.data.held
    share = np.mean((held.deviations(noise) / held.scales) ** 2) / held.fluctuation
    share = float(np.clip(share, NOISE_FLOOR**2, 1))
    rest = (
        shell_model(hull, share) if needs_shell(hull) else dense_model(hull.data, stage.rng, share)
    )
    return rest and rest.plus(term)


def _finer(hull: Hull, model: Model, shell: PoleTerm, leverages: Array) -> Model | None:
    finer = finer_shell(hull, shell, leverages)
    return model.without(shell).plus(finer) if finer else None


def source_moves(stage: Stage) -> Iterator[Move]:
    model, rows = stage.fit.model, stage.fit.rows
    if not model.family & {"shell", "sources"} or (hull := Hull.of(stage.data)) is None:
        return
    for shell in (term for term in model.terms_of(PoleTerm) if term.kind == "shell"):
        assert isinstance(stage.fit, RidgeFit)
        leverages = model.per_term(stage.fit.ridge.leverages)[shell]
        # Each depth holds another octave of the field, and so may gain as much as the last.
        gain = 2 * rows * crowding(shell, leverages) ** 2 * stage.hidden_detail
        gain = min(gain, 2 * stage.gains.get(_FINER, np.inf))
        propose = partial(_finer, hull, model, shell, leverages)
        yield Move(_FINER, propose, gain, stage.cost(2 * shell.size), FEW_STEPS)
    for term in model.terms_of(SourceTerm):
        gain = stage.expected(_REFINING, 0.3 * rows + 10)
        yield Move(
            _REFINING,
            partial(_refined, hull, stage.fit, term),
            gain,
            stage.cost(len(model.scales)),
            FEW_STEPS,
        )
        if model.family == {"sources"} and _REFINING not in stage.gains:
            hope = TOLERANCE + STRUCTURE_PRICE + HOPE * rows
            propose = partial(_on_background, hull, stage, term)
            cost = stage.cost(FIRST_FEATURES, 12)
            yield Move(_BACKGROUND, propose, hope, cost, MANY_STEPS, stage.data.first_rows)
