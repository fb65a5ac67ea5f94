"""The moves of the dense prior: redrawing nodes by their leverages, and dropping idle terms."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from epgp.arrays import Array
from epgp.model.finite import Trends, modes, nothing, packets, trends
from epgp.model.lines import LineTerm
from epgp.model.model import Model
from epgp.model.noise import LOG_FLOOR, Noise
from epgp.model.poles import pole_term
from epgp.model.singular import singular_term
from epgp.model.source_free import source_free, source_free_poles
from epgp.model.spectrum import (
    SpectrumTerm,
    broad_spectra,
    node_needs,
    resolvable_frequency,
    spectrum_term,
)
from epgp.model.terms import Term
from epgp.precision import NEGLIGIBLE
from epgp.problem.surroundings import courses, source_free_spots
from epgp.search.moves import Move, Stage
from epgp.settings import (
    DESIGN_ENTRIES,
    EVANESCENT_PRICE,
    FEW_READINGS,
    FIRST_FEATURES,
    FIRST_ROWS,
    FLOPS_PER_NAT,
    OVERSAMPLING,
    SOME_STEPS,
    STRUCTURE_PRICE,
    TREND_PRICE,
    USUAL_FEATURES,
    WIDENING,
)
from epgp.solutions.nodes import is_wavy
from epgp.solutions.space import Space
from epgp.solvers.data import Data
from epgp.solvers.evidence import Conditioned
from epgp.solvers.ridge import RidgeFit

_MORE_NODES, _TIGHTER = "more nodes", "tighter exact rows"
# A learned relative error of exact readings from which on a tighter one is tried.
_LOOSE = 1e-2
# The expected gain of more nodes is so many nats times Σ leverage⁴. Gains vary widely, so it is set
# on the high side.
_NODE_GAIN = 6.0
# Features for each weight that is needed, and the power of the rows by which the need grows.
_MARGIN, _NEED_POWER = 2.5, 0.6
# A chart that needs fewer weights is idle. This share of the nodes is split evenly among charts.
_IDLE_NEED, _EVEN_SHARE = 0.3, 0.06
# More nodes are not offered from this share of the most that are allowed.
_NEARLY_FULL = 0.75
# In e-folds over half the box, the growth from which on a wave explodes just outside it.
_STEEP = 100.0
# The first spectrum is flat up to this share of the resolvable frequency, or this scaled one.
_CORNER_SHARE, _MOST_CORNER = 0.25, 6.0
# Varieties of three dimensions get so many times the entries, since nodes cover them thinly.
_THIN_COVER = 2.15
# More rows count for at most this factor, and the volume of the band grows by this power of it.
_MOST_GROWTH, _BAND_POWER = 4.0, 0.7
# The edge of a band is this outer share of its nodes.
_EDGE_SHARE = 0.03
# Even nodes that are only drawn again are expected to gain this share of what twice as many would.
_LEAST_RISE = 0.08


def _chart_price(space: Space, term: SpectrumTerm) -> float:
    chart = space.charts[term.spectrum.chart]
    has_waves = any(other.variety is chart.variety and is_wavy(other) for other in space.charts)
    return EVANESCENT_PRICE * (has_waves and not chart.primary)


def evanescent_terms(model: Model, space: Space) -> list[SpectrumTerm]:
    return [term for term in model.terms_of(SpectrumTerm) if _chart_price(space, term)]


def dense_poles_of(data: Data, variance: float) -> list[Term]:
    if (layout := data.problem.layout) is None:
        return []
    enclosure, space = data.problem.enclosure, data.space
    if layout.pde:
        space = enclosure.space(replace(space.system, pde=layout.pde))
    timing = courses(enclosure, space.system, layout.refinement)
    poles = pole_term(space, layout.spots, timing, variance)
    return [*poles, *singular_term(space, layout.cuts, variance)]


def dense_model(
    data: Data,
    rng: np.random.Generator,
    share: float = 1.0,
    features: int = FIRST_FEATURES,
) -> Model:
    """Every chart, with a wide band and a spectrum that has a `share` of the data's variance."""
    space, variance, bands = data.space, share * data.held.fluctuation, {}
    for place, chart in enumerate(space.charts):
        # A forecast rests on the equations alone, which carry the data forward in the primary
        # chart. Waves that are free in that direction would fit the data, and then diverge.
        if chart.primary or chart.variety.index not in data.forecast:
            reach = resolvable_frequency(chart, min(data.held.size, FIRST_ROWS))
            bands[place] = min(_CORNER_SHARE * reach, _MOST_CORNER), reach
    if data.is_oversampled:
        features = min(features, int(data.first_rows / OVERSAMPLING))
    spectra = [
        term.tamed(data.held.gains(term.nodes.z))
        for term in broad_spectra(space, bands, variance, features, rng)
    ]
    priced = (
        replace(term, price=_chart_price(space, term) + STRUCTURE_PRICE / len(spectra))
        for term in spectra
    )
    terms = (*modes(space), *trends(space, variance), *priced, *dense_poles_of(data, variance))
    terms += tuple(packets(space, variance))
    if data.problem.enclosure.soft:
        terms += tuple(source_free(space, variance, rng))
        terms += tuple(source_free_poles(space, source_free_spots(data.problem, space), variance))
    noise = Noise.start(data.held.groups, share)
    if space.is_finite and space.system.pde.layering:
        # A thin layer's slope dwarfs the other terms of its flux, which would then pass for noise.
        noise = replace(noise, theta=np.where(noise.of_kind("exact"), LOG_FLOOR, noise.theta))
    return Model(terms or (nothing(space),), data.noise or noise)


def _leverages(fit: Conditioned) -> dict[SpectrumTerm, Array]:
    if not isinstance(fit, RidgeFit):
        return {}
    leverages = fit.model.per_term(fit.leverages)
    return {term: leverages[term] for term in fit.model.terms_of(SpectrumTerm)}


def _most_features(stage: Stage, rows: int) -> int:
    """The limit on a spectrum's features. It is higher for few rows, where the solve is in data
    space."""
    data, dimension = stage.data, max(chart.dimension for chart in stage.data.space.charts)
    entries = DESIGN_ENTRIES * (1 if dimension < 3 else _THIN_COVER)
    entries *= rows >= data.size and not stage.fit.model.terms_of(LineTerm)
    most = min(max(entries / rows, USUAL_FEATURES), stage.budget.features)
    return int(min(most, rows / OVERSAMPLING) if data.is_oversampled else most)


def redrawn(
    stage: Stage, size: int, growth: float, may_drop: bool = False, learned: Model | None = None
) -> Model:
    """The model on about `size` fresh nodes, in bands for `growth` times as many readings.

    `learned` is the same model with later hyperparameters.
    """
    model, terms = learned or stage.fit.model, []
    own_terms = model.terms_of(SpectrumTerm)
    space = stage.data.space
    leverages = dict(zip(own_terms, _leverages(stage.fit).values(), strict=True))
    needs = np.array([node_needs(own).sum() + NEGLIGIBLE for own in leverages.values()])
    is_kept = (needs > _IDLE_NEED * may_drop) | (needs == needs.max())
    shares = is_kept * (needs / needs.sum() + _EVEN_SHARE / len(needs))
    for (term, own), share in zip(leverages.items(), shares / shares.sum(), strict=True):
        band = term.adapted_band(own, growth ** (_BAND_POWER / len(term.band.stretch)))
        drawn = (term.spectrum, band, int(share * size), term.hyperprior, term.theta, stage.rng)
        if share and (new := spectrum_term(space, *drawn)):
            terms.append(replace(new, price=_chart_price(space, new)))
    return model.without(*leverages).plus(*terms)


def _features_needed(leverages: dict[SpectrumTerm, Array]) -> float:
    return _MARGIN * sum(float(node_needs(own).sum()) for own in leverages.values())


def features_needed(stage: Stage) -> float:
    return _features_needed(_leverages(stage.fit))


def has_enough_nodes(fit: Conditioned) -> bool:
    """Whether a fit has a spectrum, with as many features as its leverages ask for."""
    leverages = _leverages(fit)
    return 0 < _features_needed(leverages) <= sum(term.size for term in leverages)


def _digits(stage: Stage) -> float:
    """The signal-to-noise ratio of the readings, in decimal digits."""
    assert isinstance(fit := stage.fit, RidgeFit)
    squares = fit.ridge.values @ fit.ridge.values * stage.data.held.fluctuation
    return 0.5 * float(np.log10(1 + squares / fit.rows))


def for_more_rows(stage: Stage, rows: int) -> Model:
    """The model with as many nodes as that many readings can use.

    More rows reveal higher frequencies, but slowly, as most spectra fall fast. Precise readings
    need a finer quadrature, which the last rows get at once: it would be their next move.
    """
    if not (leverages := _leverages(stage.fit)):
        return stage.fit.model
    growth = min(rows / stage.fit.rows, _MOST_GROWTH)
    # On very many rows each feature costs a pass over them all, so fewer are taken for granted.
    fewest = np.clip(np.sqrt(1e10 / rows), FIRST_FEATURES / 2, FIRST_FEATURES)
    wanted = _features_needed(leverages) * growth**_NEED_POWER
    if not stage.data.stream and rows >= stage.data.size:
        wanted *= np.clip(_digits(stage) / 2, 1, 2)
    wanted = max(wanted, fewest)
    return redrawn(stage, int(min(wanted, _most_features(stage, rows))), growth)


def has_narrow_band(stage: Stage) -> bool:
    return any(_band_is_narrow(term, own) for term, own in _leverages(stage.fit).items())


def _band_is_narrow(term: SpectrumTerm, leverages: Array) -> bool:
    """Whether the highest frequencies have a high leverage, so that the band should widen."""
    outer = np.argsort(term.radii)[int(np.ceil((1 - _EDGE_SHARE) * (len(term.radii) - 1))) :]
    return bool(leverages.reshape(-1, term.width)[outer].mean() > 0.5)


def more_nodes(stage: Stage) -> Iterator[Move]:
    """The move to twice the nodes. Its expected gain grows with the weights of leverage near 1,
    each of which stands for several frequencies."""
    if stage.awaits_rows or not (leverages := _leverages(stage.fit)):
        return
    fit, present = stage.fit, sum(term.size for term in leverages)
    assert isinstance(fit, RidgeFit)
    most = _most_features(stage, fit.rows)
    narrow = has_narrow_band(stage)
    if present > _NEARLY_FULL * most and not (narrow and _MORE_NODES not in stage.gains):
        return
    coarse = sum(term.price - _chart_price(stage.data.space, term) for term in leverages)
    size = int(min(max(2 * present, _features_needed(leverages), FIRST_FEATURES), most))
    rise = np.clip(size / present - 1, _LEAST_RISE, 1)
    gain = coarse + rise * _NODE_GAIN * sum(float(np.sum(own**4)) for own in leverages.values())
    gain = stage.expected(_MORE_NODES, gain) * stage.hidden_detail
    # A steady field's first band has waves so steep that they explode just outside the box.
    # Drawing the nodes again removes them, which is worth any cost.
    steepest = max(np.abs(term.nodes.z.real).sum(axis=1).max() for term in leverages)
    is_steep = coarse > 0 and stage.data.problem.pde.time is None and steepest > _STEEP
    gain += is_steep * (cost := stage.cost(size)) / FLOPS_PER_NAT
    terms = (t.damped() if is_steep and isinstance(t, SpectrumTerm) else t for t in fit.model.terms)
    model = replace(fit.model, terms=tuple(terms))
    # A chart may be dropped only if the fit has enough residual degrees of freedom to judge it.
    propose = partial(
        redrawn, stage, size, WIDENING**narrow, fit.freedom.sum() > FEW_READINGS, model
    )
    yield Move(_MORE_NODES, propose, gain, cost, slack=is_steep * coarse)


def spectrum_moves(stage: Stage) -> Iterator[Move]:
    if not (leverages := _leverages(stage.fit)):
        return
    model, space, cost = stage.fit.model, stage.data.space, stage.cost(len(stage.fit.model.scales))
    yield from more_nodes(stage)
    # What is dropped before a stream is read also spares its transforms, which repays the trial.
    awaits_stream = stage.awaits_rows and stage.data.stream is not None
    trial_cost = cost * (not awaits_stream)
    idle = evanescent_terms(model, space)
    if 0 < len(idle) < len(leverages) and stage.fit.design.data:
        gain = EVANESCENT_PRICE * len(idle)
        steps = 2 if awaits_stream else SOME_STEPS
        yield Move("no evanescent waves", lambda: model.without(*idle), gain, trial_cost, steps)
    for trend in model.terms_of(Trends) if awaits_stream else ():
        if len(trend.theta) > 1:
            price = -TREND_PRICE
            flat = [replace(t, theta=trend.theta[:1], price=price) for t in trends(space, 1.0, 0)]
            yield Move("no trend", partial(model.without(trend).plus, *flat), -price, steps=1)
    if (
        model.noise.factors[model.noise.of_kind("exact")] > _LOOSE
    ).any() and _TIGHTER not in stage.gains:
        # The evidence can settle on calling a sharp spectrum an error of the exact readings.
        tight = replace(model, noise=model.noise.with_kind_at("exact", 4 * np.log(_LOOSE)))
        yield Move(_TIGHTER, lambda: tight, stage.fit.rows, cost)
