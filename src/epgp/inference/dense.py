"""Fitting the dense prior: learn the spectrum, move the nodes to where it matters, repeat."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from epgp.arrays import Array
from epgp.basis.charts import Chart
from epgp.inference.evidence import Design, Evidence, Model, maximise
from epgp.inference.observations import (
    NOISE_FLOOR,
    Observations,
    initial_noise,
    of_kind,
    with_tolerances,
)
from epgp.priors.finite import modes, trends
from epgp.priors.nodes import Band, is_wavy, wave_speeds
from epgp.priors.parts import Part
from epgp.priors.space import Space
from epgp.priors.spectrum import Quadrature, Spectrum, node_needs, spectrum_part
from epgp.progress import tick

log = logging.getLogger(__name__)

FIRST_READINGS = 450
MAX_FEATURES = 8192
_MIN_FEATURES = 1000
_CHART_PRICE = 4.0
# With fewer readings per feature, a rough solution meets a condition only at the sampled points.
_OVERSAMPLING = 2.4
_SURFACE_FEATURES = 600
_LOOSE = 2 * np.log(1e-2)


def resolvable_frequency(chart: Chart, readings: int) -> float:
    """About the largest free frequency whose waves that many readings could tell apart."""
    return float(2.5 * (readings / chart.variety.count) ** (1 / chart.dimension) + 4)


def fluctuation(data: Observations) -> float:
    """The readings' variance about their means, relative to their size."""
    variances = [
        np.var(values) / np.mean(values**2)
        for index in range(len(data.groups))
        if len(values := data.values[data.group == index]) > 2 and values.any()
    ]
    return max(*variances, 1e-6) if variances else 1.0


def reaches_far(space: Space, data: Observations) -> set[int]:
    """The varieties whose waves cross much of the box between the data and its far side."""
    low = np.min([probe.points.min(axis=0) for probe in data.probes], axis=0)
    high = np.max([probe.points.max(axis=0) for probe in data.probes], axis=0)
    gap = np.maximum(low + 1, 1 - high)
    return {
        chart.variety.index
        for chart in space.charts
        if is_wavy(chart) and (np.where(gap > 1, gap, 0) * wave_speeds(chart)).max() > 0.5
    }


def initial_model(
    space: Space,
    data: Observations,
    rng: np.random.Generator,
    share: float = 1.0,
    features: int = _MIN_FEATURES,
) -> Model:
    """Every chart, with a wide band and a spectrum that has a `share` of the data's variance."""
    variance = share * fluctuation(data)
    parts = [*modes(space), *trends(space, variance)]
    readings = min(data.size, FIRST_READINGS)
    features = min(features, _SURFACE_FEATURES) if data.has_surfaces else features
    # Far from the data only the equations carry information, and they carry it forward in the
    # first chart. Waves that are free in that direction would fit the data, and then run wild.
    closed = reaches_far(space, data)
    shares = np.array(
        [c.variety.count * (c.primary or c.variety.index not in closed) for c in space.charts]
    )
    budget = features + 10 * shares.sum()
    for place, chart in enumerate(space.charts):
        reach = resolvable_frequency(chart, readings)
        spectrum = Spectrum(place, chart.free, chart.branches, reach)
        belief = spectrum.belief(corner=min(0.25 * reach, 6.0))
        theta = belief.mean.copy()
        theta[len(spectrum.knots) + 2] = 0.0
        band = Band.even(reach, np.ones(chart.dimension))
        size = int(budget * shares[place] / shares.sum())
        if size and (part := spectrum_part(space, spectrum, band, size, belief, theta, rng)):
            level = np.log(variance)
            level -= np.log(np.exp(part.log_variances).sum() / chart.variety.count)
            belief = replace(belief, mean=spectrum.shifted(belief.mean, level))
            parts.append(replace(part, belief=belief, theta=spectrum.shifted(theta, level)))
    return Model(tuple(parts), initial_noise(data.groups, share))


def _spectra(state: Evidence) -> list[tuple[Part, Quadrature, Array]]:
    model = state.model
    return [
        (part, part.law, leverages)
        for part, leverages in zip(model.parts, model.per_part(state.ridge.leverages), strict=True)
        if isinstance(part.law, Quadrature)
    ]


def features_needed(state: Evidence) -> float:
    return 2.5 * sum(float(node_needs(leverages).sum()) for *_, leverages in _spectra(state))


def redrawn(
    space: Space, state: Evidence, size: int, growth: float, rng: np.random.Generator
) -> Model:
    """The model on about `size` fresh nodes, for `growth` times as many readings."""
    spectra = _spectra(state)
    needs = np.array([node_needs(leverages).sum() + 1e-9 for *_, leverages in spectra])
    # A chart goes once the data have shown, with readings to spare, that they do not need it.
    decided = growth == 1 and state.freedom.sum() > 20
    kept = (needs > 0.3 * decided) | (needs == needs.max())
    shares = kept * (needs / needs.sum() + 0.06 / len(needs))
    parts = [part for part in state.model.parts if not isinstance(part.law, Quadrature)]
    for (part, law, leverages), share in zip(spectra, shares / shares.sum(), strict=True):
        if share:
            band = law.adapted_band(part.theta, leverages, growth ** (0.7 / len(law.band.stretch)))
            count = int(share * size)
            new = spectrum_part(space, law.spectrum, band, count, part.belief, part.theta, rng)
            parts += [new] if new else []
    return Model(tuple(parts), state.model.noise)


def _can_interpolate(design: Design) -> bool:
    """Whether some weights meet all the exact readings at once."""
    rows = np.array([group.stated == "exact" for group in design.groups], dtype=bool)[design.group]
    matrix, values = design.matrix[rows], design.values[rows]
    misses = values - matrix @ np.linalg.lstsq(matrix, values, rcond=1e-14)[0]
    return bool(np.abs(misses).max(initial=0) < 100 * NOISE_FLOOR)


def learn(model: Model, data: Observations, steps: int = 25) -> Evidence:
    design = Design.of(model.basis, data)
    if design.counts.max() > 3 * design.matrix.shape[1]:
        design = design.compressed()
    tolerance = 0.2 + 1e-3 * data.size
    finite = not {"spectrum", "lines"} & set(model.kinds)
    if finite and _can_interpolate(design):
        # From a larger error, the evidence can settle on leaving exact readings unexplained.
        floor = np.where(of_kind(data.groups, "exact"), 2 * np.log(NOISE_FLOOR), model.noise)
        model = replace(model, noise=floor)
    # The tolerance on zeros follows the other errors down, a stage at a time.
    for _ in range(3):
        noise = with_tolerances(data.groups, model.noise, finite)
        state = maximise(replace(model, noise=noise), design, tolerance, steps)
        model, steps = state.model, steps // 2
        if steps < 2 or (with_tolerances(data.groups, model.noise, finite) > model.noise - 4).all():
            break
    log.debug(
        "%d readings, loss %.1f, noise %s, parts %s",
        data.size,
        state.loss,
        np.round(0.5 * state.model.noise / np.log(10), 1),
        [
            (part.size, round(float(leverages.sum()), 1))
            for part, leverages in zip(
                model.parts, model.per_part(state.ridge.leverages), strict=True
            )
        ],
    )
    return state


@dataclass(frozen=True)
class Effort:
    """Limits on the features, on the operations in one round of learning, and on the rounds.

    A fit to all the data whose loss is above `hopeless` is not refined.
    """

    features: int = MAX_FEATURES
    flops: float = 2e11
    rounds: int = 7
    hopeless: float = np.inf

    def feature_limit(self, readings: int, dimension: int) -> int:
        """More features are cheap while the readings are few, as the work is in their space.

        Nodes cover a variety of three dimensions so thinly that more are worth a longer fit.
        """
        entries = 6.5e6 if dimension < 3 else 1.4e7
        return min(int(np.clip(entries / readings, 3072, MAX_FEATURES)), self.features)

    def steps(self, readings: int, size: int, by_reflections: bool) -> int:
        small, large = sorted((readings, size))
        work = 2 * small**2 * min(large, 3 * small) * (3 if by_reflections else 1)
        return int(np.clip(self.flops / work, 1, 8))


FULL_EFFORT = Effort()
SAMPLE_EFFORT = Effort(features=2048, flops=4e10, rounds=1)


def refine(
    space: Space,
    state: Evidence,
    data: Observations,
    rng: np.random.Generator,
    effort: Effort = FULL_EFFORT,
) -> Evidence:
    """From a fit to some of the data, add readings and nodes until the evidence stops improving."""
    for turn in count(1):
        seen = int(state.design.counts.sum())
        if not _spectra(state):
            return state if seen == data.size else learn(state.model, data)
        subset = data.thinned(3 * seen if 4 * seen < data.size else data.size)
        growth, present = subset.size / seen, len(state.scales)
        limit = effort.feature_limit(subset.size, max(chart.dimension for chart in space.charts))
        if data.has_surfaces:
            limit = min(limit, int(subset.size / _OVERSAMPLING))
        spent = present > 0.75 * limit or turn > effort.rounds or state.loss > effort.hopeless
        if growth == 1 and spent:
            break
        wanted = max(features_needed(state) * growth**0.6, 2 * present * (growth == 1))
        size = int(np.clip(wanted, min(_MIN_FEATURES, limit), limit))
        tick(f"Learning the spectrum on {size} features")
        model = redrawn(space, state, size, growth, rng)
        trial = learn(model, subset, effort.steps(subset.size, size, state.ridge.by_reflections))
        gain = state.loss - trial.loss if growth == 1 else np.inf
        state = trial if gain > 2 or (turn == 1 and gain > -5) else state
        if gain < 2 + 0.02 * seen:
            break
    return state


def without_idle_charts(
    space: Space, state: Evidence, data: Observations, steps: int = 6
) -> Evidence:
    """Drop the evanescent charts of a wave equation unless they gain clearly.

    On few data they always gain a little, by fitting chance.
    """
    wavy = {chart.variety.index for chart in space.charts if is_wavy(chart)}
    charts = {id(part): space.charts[law.spectrum.chart] for part, law, _ in _spectra(state)}
    extra = {key for key, c in charts.items() if not c.primary and c.variety.index in wavy}
    if not extra or len(extra) == len(charts):
        return state
    parts = tuple(part for part in state.model.parts if id(part) not in extra)
    trial = learn(Model(parts, state.model.noise), data, steps)
    return trial if trial.loss < state.loss + _CHART_PRICE * len(extra) else state


def fit_dense(
    space: Space,
    data: Observations,
    rng: np.random.Generator,
    model: Model | None = None,
    effort: Effort = FULL_EFFORT,
) -> Evidence:
    """Fit the dense prior, from scratch or from a `model` that may have other parts too."""
    tick("Learning the spectrum")
    start = int(_OVERSAMPLING * _SURFACE_FEATURES) if data.has_surfaces else FIRST_READINGS
    first = data.thinned(start if data.size > 1.4 * start else data.size)
    model = initial_model(space, data, rng) if model is None else model
    state = refine(space, learn(model, first), data, rng, effort)
    exact = of_kind(data.groups, "exact")
    if (state.model.noise[exact] > _LOOSE).any():
        # The evidence can settle on calling a sharp spectrum an error of the exact readings.
        tight = learn(
            replace(state.model, noise=np.where(exact, 2 * _LOOSE, state.model.noise)), data, 8
        )
        state = tight if tight.loss < state.loss else state
    return without_idle_charts(space, state, data) if first is data else state
