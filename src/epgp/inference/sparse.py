"""Lines in a full model: alone (S-EPGP), or beside a dense background."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from epgp.arrays import Array
from epgp.compute.features import features
from epgp.compute.ridge import Ridge
from epgp.inference.dense import (
    Effort,
    fit_dense,
    fluctuation,
    initial_model,
    learn,
    reaches_far,
    resolvable_frequency,
)
from epgp.inference.evidence import Design, Evidence, Model
from epgp.inference.line_fit import CLEAR_GAIN, Backdrop, LineFit, polish, pruned
from epgp.inference.line_search import grow
from epgp.inference.observations import NOISE_FLOOR, Observations, of_kind
from epgp.priors.finite import modes, trends
from epgp.priors.lines import Lines, line_parts
from epgp.priors.parts import Part
from epgp.priors.space import Space

_BACKGROUND = Effort(features=3000, flops=3e10, rounds=2)
_REFINING_READINGS = 6000
# Readings times parameters. So many lines leave the background little, and are slow to refine.
_REFINING_ENTRIES = 8e5
_LINE_KINDS = ("lines", "slopes")
# The prior deviation, in units of the noise, that leaves a weight to the data alone.
_FLAT = 1e5


@dataclass(frozen=True, eq=False)
class Solution:
    """A conditioned model, and the lines in it."""

    state: Evidence
    lines: Lines
    price: float = 0.0  # of having searched for the lines' frequencies

    @property
    def loss(self) -> float:
        return self.state.loss + self.price


def _reach(space: Space, data: Observations) -> float:
    return max(resolvable_frequency(chart, data.size) for chart in space.charts)


def _companions(space: Space, data: Observations) -> list[Part]:
    """What lines cannot stand for: isolated modes, and a large offset."""
    variance = fluctuation(data)
    return modes(space) + (trends(space, variance, degree=0) if variance < 0.5 else [])


def _floor(data: Observations, noise: Array) -> float:
    """The least factor on the noise variances that the noise groups allow."""
    return 1.0 if of_kind(data.groups, "known").any() else NOISE_FLOOR**2 * np.exp(-noise.max())


def without_lines(space: Space, data: Observations) -> LineFit:
    """The start of a search under white noise."""
    row_scales, others = 1 / data.spread, None
    if basis := [block for part in _companions(space, data) for block in part.basis]:
        matrix = features(basis, data.probes) * row_scales[:, None]
        others = Ridge(matrix * (_FLAT / np.abs(matrix).max()), data.values * row_scales)
    floor = _floor(data, np.zeros(1))
    backdrop = Backdrop(space, data, row_scales, others, floor, _reach(space, data))
    fit = LineFit(backdrop, Lines.none(space.system.dimension), 1.0)
    fit.update_variances()
    return fit


def _parts(fit: LineFit) -> list[Part]:
    return line_parts(fit.backdrop.space, fit.lines, fit.basis, fit.weights)


def _solution(state: Evidence, fit: LineFit) -> Solution:
    variances = [np.exp(part.theta) for part in state.model.parts if part.kind == "lines"]
    lines = replace(fit.lines, variance=variances[0]) if variances else fit.lines
    # The slopes pay for a frequency's precision within a unit range; this pays for the range.
    price = fit.frequencies.sum() * np.log(fit.backdrop.reach) + CLEAR_GAIN * len(lines)
    return Solution(state, lines, float(price))


def lines_alone(fit: LineFit, data: Observations) -> Solution:
    """A white-noise fit as a model of all the data, with each group's noise learned."""
    space = fit.backdrop.space
    parts = (*_companions(space, data), *_parts(fit)) or tuple(trends(space, 1.0))
    noise = np.where(of_kind(data.groups, "known"), 0.0, np.log(fit.level))
    return _solution(learn(Model(parts, noise), data, 6), fit)


def _backdrop(space: Space, state: Evidence, data: Observations) -> tuple[Model, Backdrop]:
    """A model without its lines, and its covariance on the data."""
    rest = tuple(part for part in state.model.parts if part.kind not in _LINE_KINDS)
    model = Model(rest, state.model.noise)
    others = Evidence(model, Design.of(model.basis, data)).ridge if rest else None
    floor = min(_floor(data, model.noise), 1.0)
    row_scales = np.exp(-0.5 * model.noise)[data.group] / data.spread
    return model, Backdrop(space, data, row_scales, others, floor, _reach(space, data))


def with_background(
    fit: LineFit, data: Observations, rng: np.random.Generator, effort: Effort = _BACKGROUND
) -> Solution:
    """The lines as they are, and a dense background that stands for the lines not found."""
    space = fit.backdrop.space
    share = float(np.sum(fit.residual**2) / np.sum(fit.backdrop.values**2))
    start = initial_model(space, data, rng, max(share, NOISE_FLOOR**2))
    start = replace(start, parts=(*start.parts, *_parts(fit)))
    return _solution(fit_dense(space, data, rng, start, effort), fit)


def lines_on_dense(fit: LineFit, data: Observations, rng: np.random.Generator) -> Solution:
    """Lines on a background, refined under its covariance.

    Under white noise, lines bend to fit what belongs to the background.
    """
    space, solution = fit.backdrop.space, with_background(fit, data, rng)
    sample = data.thinned(_REFINING_READINGS)
    for _ in range(3 if sample.size * fit.parameters <= _REFINING_ENTRIES else 0):
        model, backdrop = _backdrop(space, solution.state, sample)
        before = LineFit(backdrop, solution.lines, 1.0)
        before.update_variances()
        fit = pruned(polish(LineFit(backdrop, solution.lines, 1.0), 5))
        for grown in () if reaches_far(space, data) else islice(grow(fit, rng), 3):
            if grown.loss > fit.loss - CLEAR_GAIN:
                break
            fit = grown
        if before.loss - fit.loss < CLEAR_GAIN:
            break
        state = solution.state
        steps = _BACKGROUND.steps(data.size, len(state.scales), state.ridge.by_reflections) - 1
        model = replace(model, parts=(*model.parts, *_parts(fit)))
        trial = _solution(learn(model, data, min(steps, 3)), fit)
        gain = solution.loss - trial.loss
        solution = trial if gain > 0 else solution
        if gain < 0.1 * data.size:
            break
    return solution


def resettled(solution: Solution, space: Space, data: Observations) -> Solution:
    """A solution whose model was carried to other coefficients, with its lines brought along."""
    if not len(solution.lines):
        return solution
    model, backdrop = _backdrop(space, solution.state, data)
    part = next(part for part in solution.state.model.parts if part.kind == "lines")
    z = np.concatenate([block.frequencies[:, 0] for block in part.basis])
    fit = polish(LineFit(backdrop, replace(solution.lines, z=z), 1.0), 8)
    return _solution(learn(replace(model, parts=(*model.parts, *_parts(fit))), data, 4), fit)
