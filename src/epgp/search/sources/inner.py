"""Equivalent sources inside an array of sensors, where no regular field explains the readings.

The user said that the equations hold there, so such a model must beat every regular one by a price.
Models are compared with their hyperparameters integrated out: a spectrum has dozens, with which it
can imitate nearly anything on one surface, and a shell has one.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from epgp.model.finite import modes, trends
from epgp.model.model import Model
from epgp.progress import tick
from epgp.search.search import resumed
from epgp.search.sources.cavity import RADII, Cavity
from epgp.search.sources.moves import open_hull
from epgp.search.spectrum_moves import dense_model, evanescent_terms
from epgp.settings import HOPE, MANY_STEPS, STRUCTURE_PRICE
from epgp.solvers.data import Data
from epgp.solvers.evidence import Conditioned, Design, marginal_loss
from epgp.solvers.optimiser import condition, maximise

log = logging.getLogger(__name__)


def _backgrounds(data: Data, rng: np.random.Generator) -> Iterator[Model]:
    """Models for the field of sources outside the sensors: a trend alone, or a spectrum without
    evanescent waves."""
    dense = dense_model(data, rng)
    yield replace(dense, terms=(*modes(data.space), *trends(data.space, data.held.fluctuation)))
    yield dense.without(*evanescent_terms(dense, data.space))


def _with_shell(cavity: Cavity, background: Model, data: Data, radius: float) -> Model:
    shell = cavity.shell(radius, data.held.size, data.held.fluctuation)
    return background.plus(replace(shell, price=STRUCTURE_PRICE * (radius < 1)))


def _best_radius(
    cavity: Cavity, background: Model, data: Data, regular: float
) -> tuple[float, float] | None:
    """The marginal loss and the radius of the best shell, unless a `regular` model does as well.

    On one surface, sources at radius r look much like sources at 1/r (Kelvin's transform). So the
    shell must also beat that outer one, or it may have won by its spectrum and not by its side.
    """

    @cache
    def loss(radius: float) -> float:
        model = _with_shell(cavity, background, data, radius)
        found = marginal_loss(maximise(model, Design.of(model.basis, data.held), MANY_STEPS))
        log.debug("a shell at radius %.2f gains %.1f", radius, regular - found)
        return found

    place = len(RADII) // 2
    if loss(RADII[place]) > regular + STRUCTURE_PRICE + HOPE * data.size:
        return None
    for way in (-1, 1):
        while 0 <= place + way < len(RADII) and loss(RADII[place + way]) < loss(RADII[place]):
            place += way
    radius, farthest = RADII[place], cavity.radii(data.held.points).max()
    is_clear = loss(radius) < regular and loss(radius) < loss(farthest / radius)
    return (loss(radius), radius) if is_clear else None


def with_inner_shell(
    fits: Sequence[Conditioned], data: Data, rng: np.random.Generator
) -> list[Conditioned]:
    """The `fits` of a search, or one with an inner shell in their place."""
    if (cavity := Cavity.of(open_hull(data))) is None:
        return list(fits)
    tick("Looking for sources inside the sensors")
    noise = fits[0].model.noise
    data = replace(data.read_by(fits[0]), noise=noise if noise.shared else None)
    few, options = data.sample(data.first_rows), []
    on_few = (condition(fit.model, Design.of(fit.model.basis, few.held)) for fit in fits)
    regular = min(map(marginal_loss, fits if few.size == data.size else on_few))
    for background in _backgrounds(few, rng):
        if found := _best_radius(cavity, background, few, regular):
            regular, radius = found
            options.append(_with_shell(cavity, background, data, radius))
    if not options:
        return list(fits)
    start = maximise(options[-1], Design.of(options[-1].basis, few.held), MANY_STEPS)
    inner = resumed(start.model, data, rng)
    is_better = inner.rows == fits[0].rows and marginal_loss(inner) < marginal_loss(fits[0])
    return [inner] if is_better else list(fits)
