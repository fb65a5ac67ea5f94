"""The wider prior whose covariance a fit reports."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from epgp.basis.exponentials import are_exponentials
from epgp.compute.features import Probe
from epgp.model.finite import Packets, nothing
from epgp.model.kernels.term import KernelTerm
from epgp.model.lines import LineTerm
from epgp.model.model import Model
from epgp.model.noise import Noise
from epgp.model.observations import Observations
from epgp.model.poles import PoleTerm
from epgp.model.sources import SourceTerm
from epgp.model.terms import Term
from epgp.problem.enclosure import region_points
from epgp.search.sources.cavity import RADII, Cavity
from epgp.search.sources.hull import Hull
from epgp.search.sources.listing import mirror_images
from epgp.search.sources.moves import needs_shell
from epgp.search.sources.shell import shell_depths
from epgp.settings import (
    FEW_LINES,
    FEW_READINGS,
    MOST_POINTS,
    OVERSAMPLING,
    RESERVE_POWER,
    RESERVE_VARIANCE,
    SPARSE_LINES,
)
from epgp.solvers.data import Data
from epgp.solvers.evidence import Conditioned
from epgp.solvers.fields import FeatureField, Field, Seen
from epgp.solvers.optimiser import condition
from epgp.solvers.ridge import RidgeFit
from epgp.uncertainty.prior.reference import (
    bands,
    broad_reference,
    neighbours,
    polynomials,
    rings,
    siblings,
    sources,
    twins,
)
from epgp.uncertainty.prior.reserves import NOISE_ROWS, RegionPosterior, scale_prior
from epgp.uncertainty.prior.rivals import pooled

# The values in the region at which the posterior variance is read.
_TARGETS = 160
# Blind directions whose shares of the signal's variance are well below this are not enlarged.
_LARGE = 0.2
# A spectrum that was learned from so many determined weights needs no reserve.
_MANY_WEIGHTS = 300
# Among sources, the field is taken to have this many times the readings' variance.
_INSIDE_VARIANCE = 900.0
# The few readings near a body seldom meet the peaks of its field, so its packets count again.
_PACKET_RESERVE = 3.0


def _targets(data: Data) -> Probe:
    system = data.space.system
    inside = region_points(
        data.problem.enclosure.region, system, max(_TARGETS // system.unknowns, 40)
    )
    return Probe(inside, system.identity)


def _over_region(model: Model, fit: Conditioned, data: Data) -> RegionPosterior:
    targets = _targets(data)
    has_every_row = fit.design.data is not None and len(fit.design.values) == fit.rows
    if model is fit.model and isinstance(fit, RidgeFit) and has_every_row:
        return RegionPosterior(fit, targets)
    return RegionPosterior.of(model, data.held.sample(MOST_POINTS), targets)


def averaged_noise(fit: Conditioned, data: Data, spent: int) -> Noise:
    if data.size > NOISE_ROWS + data.problem.condition_rows:
        return fit.model.noise
    return _over_region(fit.model, fit, data).noise(spent)


def _reserves(
    posterior: RegionPosterior,
    model: Model,
    reference: Sequence[Term],
    data: Data,
    rng: np.random.Generator,
) -> Iterator[Term]:
    usual, most = scale_prior(RESERVE_POWER), RESERVE_VARIANCE
    count = sum(len(term.lines) for term in model.terms_of(LineTerm))
    poles = sum(len(term.poles) for term in model.terms_of(SourceTerm))
    is_sparse = model.family in ({"lines"}, {"sources"})
    odds = (SPARSE_LINES / (count + 2 * poles)) ** 3 if is_sparse else 0.0
    if posterior.fit.determined("spectrum") < _MANY_WEIGHTS:
        # Many lines stand for a continuum, and what they take for noise may be more of it.
        if odds and count > FEW_LINES:
            yield from map(posterior.like_the_noise, neighbours(model, data, rng))
        time = data.problem.pde.time
        for band in bands(reference, [] if time is None else [time]):
            yield from posterior.reserve(band.weighted(most), scale_prior(RESERVE_POWER, odds))
        for twin in twins(model, data, rng):
            yield from posterior.reserve(twin, scale_prior(1.0))
    for ring, is_open in rings(model, data, rng):
        yield from [ring] if is_open else posterior.reserve(ring.weighted(most), usual)
    for family in polynomials(data):
        # A trend beside a few lines is likelier than a whole spectrum is.
        prior = scale_prior(RESERVE_POWER, np.sqrt(odds))
        yield from posterior.reserve(family.weighted(most), prior, is_shared=False)
    for family in siblings(model, data):
        yield from posterior.reserve(family.weighted(most), usual, is_shared=False)


def _undetermined_terms(
    reference: Sequence[Term], noise: Noise, data: Data, rows: Observations
) -> Iterator[Term]:
    """Terms for the solutions that the conditions do not determine, found under the broad
    `reference` prior. A prior learned from conditions would have switched them off."""
    signal = data.held.fluctuation
    plain = RegionPosterior.of(Model(tuple(reference), noise), rows, _targets(data))
    if all(are_exponentials(term.basis) for term in reference):
        yield from plain.blind_directions(signal, _LARGE / 10)
    elif np.trace(plain.covariance) > (_LARGE / 10) ** 2 * signal:
        yield from reference


def _unseen(
    posterior: RegionPosterior,
    best: Model,
    model: Model,
    reference: Sequence[Term],
    data: Data,
    rng: np.random.Generator,
) -> Iterator[Term]:
    """The reserves that the measurements cannot rule out, beside the averaged `model`."""
    signal = data.held.fluctuation
    for band in sources(best, signal):
        yield from posterior.reserve(band, scale_prior(RESERVE_POWER))
    yield from (own.weighted(_PACKET_RESERVE) for own in best.terms_of(Packets))
    for change, is_alike in mirror_images(best, data):
        yield from [change] if is_alike else posterior.reserve(change, scale_prior(1.0))
    hull = Hull.of(data)
    for inner in (term for term in best.terms_of(PoleTerm) if term.kind == "inner"):
        cavity = Cavity.of(hull)
        assert cavity is not None
        radius = cavity.radii(data.space.system.frame.normalised(inner.spots[0].positions)).mean()
        yield cavity.silent_sources(radius, _INSIDE_VARIANCE * signal, rng)
        # The variance among the poles would make every other reserve seem negligible.
        points = np.vstack([posterior.targets.points, posterior.data.sample(_TARGETS // 4).points])
        posterior = RegionPosterior(
            posterior.fit, replace(posterior.targets, points=points[cavity.radii(points) > 0.99])
        )
        for other in (own for own in RADII if own > 1.01 * radius):
            shell = cavity.shell(other, 0, RESERVE_VARIANCE * signal)
            yield from posterior.reserve(shell, scale_prior(RESERVE_POWER))
    if hull and needs_shell(hull) and (data.space.is_open or "shell" in best.family):
        for depth in shell_depths(hull, RESERVE_VARIANCE * signal):
            yield from posterior.reserve(depth, scale_prior(RESERVE_POWER))
    if data.space.charts:
        yield from _reserves(posterior, best, reference, data, rng)
        # Only exponentials can be summed into single functions.
        poles = [term for term in model.terms if not are_exponentials(term.basis)]
        rest = model.without(*poles).plus(nothing(data.space))
        smooth = RegionPosterior.of(rest, posterior.data, posterior.targets) if poles else posterior
        yield from smooth.blind_directions(max(signal, posterior.variation), _LARGE)


def widened(fits: Sequence[Conditioned], data: Data, rng: np.random.Generator) -> Model:
    """The prior for the covariance: the average of some `fits`, with reserves and averaged
    noise."""
    best, model, measured = fits[0], pooled(fits), data.size - data.problem.condition_rows
    reference = broad_reference(data, best.field, rng) if data.space.charts else ()
    noise, added = model.noise, list[Term]()
    if measured:
        posterior = _over_region(model, best, data)
        noise = posterior.with_offsets(noise if noise.pinned else posterior.noise(0))
        added += _unseen(posterior, best.model, model, reference, data, rng)
    if reference and data.problem.enclosure.soft and measured < FEW_READINGS:
        rows = max(OVERSAMPLING * sum(term.size for term in reference), MOST_POINTS / 2)
        found = _undetermined_terms(reference, best.model.noise, data, data.held.sample(int(rows)))
        added += (term.weighted(1 - measured / FEW_READINGS) for term in found)
    return Model((*model.terms, *added), noise) if added or noise is not model.noise else model


def spread_of(model: Model, data: Data) -> Field:
    """A field with the model's posterior covariance. Rows in memory are solved for when needed."""
    if data.stream or model.terms_of(KernelTerm):
        return condition(model, data.design(model, data.size)).field
    prior = FeatureField.before_data(model)
    return prior.given(Seen.of(data.held, model.noise), prior.weights)
