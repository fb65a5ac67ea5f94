"""Whether the law is only nearly true: the best fit, tried again with a random source."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from epgp.arrays import Array
from epgp.basis.exponentials import exponential_blocks
from epgp.inference import settings
from epgp.inference.coefficients.learning import followed
from epgp.inference.data import Data
from epgp.inference.enclosure import condition_readings
from epgp.inference.error_moves import error_moves
from epgp.inference.evidence import Design
from epgp.inference.fields import Field
from epgp.inference.leftovers import has_pattern, tested_groups
from epgp.inference.moves import Move
from epgp.inference.optimiser import condition
from epgp.inference.outcome import Found, Outcome
from epgp.inference.readings import noise_groups, remainders
from epgp.inference.search import Search, resumed
from epgp.model.forcing import forcing
from epgp.model.model import Model
from epgp.model.noise import Noise
from epgp.progress import tick

# On so few readings no test has any power, and the trial costs little.
_FEW_READINGS = 100
_WALL_POINTS = 60
# Radians across the readings that the source reaches beyond the field's own frequencies.
_DETAIL = 24.0


def _unexplained(outcome: Outcome) -> float:
    """The residuals' relative variance, if they give a reason to doubt the law, and otherwise 0."""
    held, noise = outcome.data.held, outcome.noise
    if not outcome.data.task.is_measured:
        return 0.0
    misses = outcome.residuals
    if not (groups := [rows for _, rows in tested_groups(held, misses)]):
        return 0.0
    rows = np.concatenate(groups)
    is_large = np.mean((misses**2 / held.errors(noise).diagonal)[rows]) > 2
    is_suspect = is_large or len(rows) <= _FEW_READINGS or noise.error("drift")
    if is_suspect or has_pattern(held, misses, noise):
        return float(np.mean((misses / held.scales)[rows] ** 2))
    return 0.0


def _frequencies(field: Field, rng: np.random.Generator) -> Array:
    """Some of the field's own, drawn by their amplitudes."""
    blocks = exponential_blocks([block for _, block in field.terms() if block.size])
    if not blocks:
        return np.zeros((1, field.terms()[0][1].frequencies.shape[-1]))
    z = np.concatenate([np.concatenate(block.frequencies) for block in blocks])
    sizes = [np.abs(block.coefficients).sum(axis=(2, 3, 4)).ravel() for block in blocks]
    chances = np.concatenate(sizes) * np.exp(-np.abs(z.real).sum(axis=1)) + 1e-300
    return np.asarray(rng.choice(z.imag, 200, p=chances / chances.sum()))


def _with_walls(data: Data, noise: Noise) -> tuple[Data, Noise]:
    """The walls that are built into the solutions, as readings that the source must meet too."""
    task, space = data.task, data.space
    region, values = task.enclosure.region, space.system.values
    boundaries = (boundary for surface in task.enclosure.exact for boundary in surface)
    count = _WALL_POINTS * (space.system.dimension - 1) + 1
    walls = [own for b in boundaries for own in condition_readings(region, b, count, 0, values)]
    noise = noise.including(
        noise_groups(space.system, remainders(space.system, space.particular, walls))
    )
    task = replace(task, readings=(*task.readings, *walls))
    return replace(data, task=task, groups=noise.groups), noise


def relaxed(outcome: Outcome, rng: np.random.Generator) -> Outcome | None:
    """The fit with a random source, if the evidence asks for one."""
    best, system = outcome.fits[0], outcome.data.space.system
    if outcome.data.task.enclosure.region.periods or not (variance := _unexplained(outcome)):
        return None
    tick("Testing the law")
    data, noise = _with_walls(outcome.data, best.model.noise)
    extent = np.ptp(outcome.data.held.points, axis=0)
    reach = 2.5 * outcome.check.gauge.frequencies + _DETAIL / np.where(extent > 1e-6, extent, 2)
    own, space, terms = _frequencies(best.field, rng), outcome.data.space, best.model.terms
    price = settings.MISFIT_PRICE / len(space.parts)
    for part in space.parts:
        ratio = part.system.frame.scale / system.frame.scale
        source = forcing(part.system, own * ratio, reach * np.sqrt(ratio), variance, price, rng)
        terms += (replace(source, basis=(space.placed(part, source.basis[0]),)),)
    noise = replace(noise, pinned=False)
    start = Move("a random source", partial(replace, Model(terms, noise)), steps=10)
    rows = data.held.size
    fit = Search(replace(data, stream=None), rng, proposers=[error_moves]).run([start], rows)[0]
    if data.stream:
        # The rows that gave the reason must nearly bear it out, before all are read again.
        strict = condition(best.model, Design.of(best.model.basis, outcome.data.held))
        if fit.loss > strict.loss + settings.MISFIT_PRICE / 2:
            return None
        if (fit := resumed(fit.model, data, rng, [error_moves])).rows < data.size:
            best, data = strict, data.read_by(fit)
    if fit.loss > best.loss:
        return None
    return followed(replace(outcome, data=data, fits=[fit]))


def distances(strict: Found, loose: Found) -> tuple[tuple[str, float], ...]:
    """For each column, the root mean square at its readings between the two means."""
    few = strict.data.held.sample(settings.CONTEST_ROWS)
    gauges = strict.check.gauge, loose.check.gauge
    apart = np.subtract(*(np.concatenate(list(map(own.mean, few.probes))) for own in gauges))
    found = {few.groups[index].name: apart[rows] for index, rows in tested_groups(few, apart)}
    return tuple((name, float(np.sqrt(np.mean(own**2)))) for name, own in found.items())
