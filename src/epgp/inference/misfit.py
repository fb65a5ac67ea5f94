"""Whether the law is only nearly true: the best fit, tried again with a random source."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import softmax

from epgp.arrays import Array
from epgp.basis.exponentials import exponential_blocks
from epgp.compute.evaluation import evaluate
from epgp.compute.features import Probe
from epgp.diagnostics.exactness.shortfall import Miss, Shortfall
from epgp.diagnostics.held_out import leave_one_out
from epgp.diagnostics.residual_tests import has_pattern, tested_groups
from epgp.inference.coefficients.learning import followed
from epgp.inference.coefficients.record_scan import relaxed_record
from epgp.model.forcing import Forcing, forcing
from epgp.model.model import Model
from epgp.model.noise import Noise
from epgp.model.terms import Term
from epgp.precision import SLIGHT, TINY
from epgp.problem.enclosure import readings_at
from epgp.problem.freezing import frozen
from epgp.problem.readings import noise_groups, remainders
from epgp.progress import tick
from epgp.search.error_moves import error_moves
from epgp.search.fit import Fit
from epgp.search.moves import Move
from epgp.search.search import Search, resumed
from epgp.settings import CONTEST_ROWS, MISFIT_PRICE, SOME_POINTS, SOME_STEPS, USUAL_POINTS
from epgp.solvers.data import Data
from epgp.solvers.evidence import Design
from epgp.solvers.fields import Field
from epgp.solvers.optimiser import condition
from epgp.solvers.ridge import RidgeFit
from epgp.uncertainty.prior.rivals import tempered

# On so few readings no test has any power, and the trial costs little.
_FEW_READINGS = 100
# Radians across the readings that the source reaches beyond the field's own frequencies.
_DETAIL = 24.0
# The share of the field's variance by which two explanations of the readings differ grossly.
_GROSS = 0.25


def _unexplained(strict: Fit) -> float:
    """The residuals' relative variance, if they give a reason to doubt the law, and otherwise 0."""
    held, noise = strict.data.held, strict.noise
    if not strict.data.problem.is_measured:
        return 0.0
    misses = strict.residuals
    if held.size <= _FEW_READINGS and strict.fits[0].model.family:
        # So few can be interpolated, whatever the law lacks.
        misses = leave_one_out(strict.field, held, noise, np.zeros(held.size, bool)).residual
    if not (groups := [rows for _, rows in tested_groups(held, misses)]):
        return 0.0
    rows = np.concatenate(groups)
    is_large = np.mean((misses**2 / held.errors(noise).diagonal)[rows]) > 2
    is_suspect = is_large or len(rows) <= _FEW_READINGS or noise.error("drift")
    if is_suspect or has_pattern(held, misses, noise):
        return float(np.mean((misses / held.scales)[rows] ** 2))
    return 0.0


def _frequencies(field: Field, rng: np.random.Generator) -> Array:
    """A sample of the field's frequencies, with chances in proportion to their amplitudes."""
    blocks = exponential_blocks([block for _, block in field.terms() if block.size])
    if not blocks:
        return np.zeros((1, field.terms()[0][1].frequencies.shape[-1]))
    z = np.concatenate([np.concatenate(block.frequencies) for block in blocks])
    sizes = [np.abs(block.coefficients).sum(axis=(2, 3, 4)).ravel() for block in blocks]
    chances = np.concatenate(sizes) * np.exp(-np.abs(z.real).sum(axis=1)) + TINY
    return np.asarray(rng.choice(z.imag, USUAL_POINTS, p=chances / chances.sum()))


def _with_walls(data: Data, noise: Noise) -> tuple[Data, Noise]:
    """The walls that are built into the solutions, as readings that the source must meet too."""
    problem, space = data.problem, data.space
    region, values = problem.enclosure.region, space.system.values
    boundaries = (boundary for surface in problem.enclosure.exact for boundary in surface)
    count = SOME_POINTS * (space.system.dimension - 1) + 1
    walls = [own for b in boundaries for own in readings_at(b, region.sample(b, count, 0), values)]
    noise = noise.including(
        noise_groups(space.system, remainders(space.system, space.particular, walls))
    )
    problem = replace(problem, readings=(*problem.readings, *walls))
    return replace(data, problem=problem, groups=noise.groups), noise


def _with_source(
    strict: Fit, terms: tuple[Term, ...], variance: float, rng: np.random.Generator
) -> Fit:
    """A fit of those terms and a random source to the readings in memory."""
    best, space = strict.fits[0], strict.data.space
    data, noise = _with_walls(strict.data, best.model.noise)
    extent = np.ptp(strict.data.held.points, axis=0)
    reach = 2.5 * strict.check.mean.frequencies + _DETAIL / np.where(extent > SLIGHT, extent, 2)
    # A drift may be a misfit in disguise. It has paid for the claim that something is amiss, so the
    # source pays only the rest of its price.
    paid = drift.price if (drift := noise.error("drift")) else 0.0
    own, price = _frequencies(best.field, rng), (MISFIT_PRICE - paid) / len(space.parts)
    for part in space.parts:
        ratio = part.system.frame.scale / space.system.frame.scale
        system = part.system
        if system.pde.inexact:
            system = replace(system, pde=frozen(system.pde, system.frame.box))
        source = forcing(system, own * ratio, reach * np.sqrt(ratio), variance, price, rng)
        terms += (replace(source, basis=(space.placed(part, source.basis[0]),)),)
    model = Model(terms, replace(noise, pinned=False))
    start = Move("a random source", partial(replace, model), steps=SOME_STEPS)
    search = Search(replace(data, stream=None), rng, proposers=[error_moves])
    return replace(strict, data=data, fits=search.run([start], data.held.size)[:1])


def _relaxed(strict: Fit, variance: float, rng: np.random.Generator) -> tuple[Fit, float]:
    """The fit with a random source, and its log posterior odds against the `strict` one."""
    best = strict.fits[0]
    loose = _with_source(strict, best.model.terms, variance, rng)
    fit, data = loose.fits[0], loose.data
    if data.stream:
        # The source must nearly pay on the rows in memory, before all rows are read again.
        held = condition(best.model, Design.of(best.model.basis, strict.data.held))
        if fit.loss > held.loss + MISFIT_PRICE / 2:
            return loose, held.loss - fit.loss
        if (fit := resumed(fit.model, data, rng, [error_moves])).rows < data.size:
            best, data = held, data.read_by(fit)
    return replace(loose, data=data, fits=[fit]), best.loss - fit.loss


def averaged(strict: Fit, loose: Fit, chance: float) -> Shortfall:
    """The error that model averaging adds. Its variance is the loose fit's `chance` times the
    squared distance between the two means."""
    mean, points = strict.check.mean, strict.check.mean.sample
    other = loose.check.mean
    ratios = np.tile(other.system.frame.balance / mean.system.frame.balance, mean.system.copies)
    apart = np.abs(mean.jets(points)[0] - ratios[:, None] * other.jets(points)[0]).max(axis=0)
    miss = Miss.of(points, np.sqrt(chance) * apart, 0 * points[0])
    return Shortfall((miss,), mean.frequencies, ())


def _source_as_noise(strict: Fit, loose: Fit) -> Fit | None:
    """The exact part of the `loose` fit, refitted with its random source counted as noise. None
    unless the strict mean lies grossly far from the loose one, and this mean lies nearer.

    An exact solution that is forced through a misfit can be worse than none between the readings.
    """
    fit, data, system = loose.fits[0], strict.data, strict.data.space.system
    if system.pde.learned or not isinstance(fit, RidgeFit):
        return None
    probe = Probe(strict.check.mean.inside[::4], system.identity)
    wanted = fit.field.mean(probe)
    distance = np.mean((strict.field.mean(probe) - wanted) ** 2)
    if distance <= _GROSS * wanted.reshape(probe.readings, -1).var(1).mean():
        return None
    held, forced = data.held, fit.model.terms_of(Forcing)
    weights = np.hstack([fit.model.per_term(fit.weights)[term] for term in forced])
    basis = [block for term in forced for block in term.basis]
    missed = np.hstack([evaluate(basis, weights, own) for own in held.probes]) / held.spread
    squares, noise = held.group_means(missed**2), strict.noise
    theta = np.log(noise.factors**2 + squares * noise.of_kind("learned", "known"))
    model = replace(fit.model.without(*forced), noise=replace(noise, theta=theta, pinned=True))
    other = condition(model, data.design(model, data.size))
    is_nearer = np.mean((other.field.mean(probe) - wanted) ** 2) < distance
    return replace(strict, fits=[other], wide=None) if is_nearer else None


def with_misfit(strict: Fit, rng: np.random.Generator) -> Fit:
    """The fit that gives the exact mean, with the `relaxed` one if a random source is needed."""
    if strict.field.series:
        return strict.annotated(relaxed=relaxed_record(strict))
    if not (variance := _unexplained(strict)):
        return strict
    if strict.problem.enclosure.region.periods:
        remark = "a misfit of the law was not tried, as a random source would not be periodic"
        return strict.annotated(remarks=(*strict.remarks, remark))
    tick("Testing the law")
    loose, log_odds = _relaxed(strict, variance, rng)
    if log_odds >= 0:
        return (_source_as_noise(strict, loose) or strict).annotated(relaxed=followed(loose))
    if strict.noise.error("drift"):  # The readings can seldom tell that it is no misfit.
        chance = softmax(tempered(np.array([log_odds, 0.0]), strict.data.held.size))[0]
        return strict.annotated(shortfall=averaged(strict, loose, chance))
    return strict


def distances(strict: Fit, loose: Fit) -> tuple[tuple[str, float], ...]:
    """For each column, the root mean square at its readings between the two means."""
    few = strict.data.held.sample(CONTEST_ROWS)
    means = strict.check.mean, loose.check.mean
    apart = np.subtract(*(np.concatenate(list(map(own.at, few.probes))) for own in means))
    found = {few.groups[index].name: apart[rows] for index, rows in tested_groups(few, apart)}
    return tuple((name, float(np.sqrt(np.mean(own**2)))) for name, own in found.items())
