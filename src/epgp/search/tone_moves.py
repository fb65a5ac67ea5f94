"""The move to tones: a few frequencies in time, each with waves from every direction."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from epgp.diagnostics.periodogram import Series
from epgp.model.finite import modes, trends
from epgp.model.model import Model
from epgp.model.noise import Noise
from epgp.model.tones import tone, tone_jacobian
from epgp.search.moves import Move
from epgp.search.sinusoids import Sinusoids, fit_sinusoids
from epgp.settings import SOME_STEPS
from epgp.solutions.waves import Waves, timed_charts
from epgp.solvers.data import Data
from epgp.solvers.evidence import Design
from epgp.solvers.optimiser import maximise
from epgp.solvers.ridge import RidgeFit

# More tones make a band, which a spectrum or a long record serves better.
_MOST_TONES = 6
# A slower damping than this is left to the tone's Jacobian.
_LEAST_RATE = 0.01


def _tones(data: Data, free: Sinusoids) -> Model:
    held, series = data.held, free.series
    rates = free.z[:, 0].real
    frequencies = np.abs(free.z[:, 0].imag) - 1j * rates * (np.abs(rates) > _LEAST_RATE)
    waves = [Waves(data.space, series.axes[0], abs(frequency)) for frequency in frequencies]
    # The Jacobians' Occam factor is for a frequency within a unit range; this adds the range.
    price, variance = float(np.log(np.prod(series.bins))), held.fluctuation / len(waves)
    tones = [tone(*own, variance, price) for own in zip(waves, frequencies, strict=True)]
    others = (*modes(data.space), *trends(data.space, held.fluctuation, 0))
    model = Model((*tones, *others), data.noise or Noise.start(held.groups))
    fit = maximise(model, Design.of(model.basis, held), SOME_STEPS)
    assert isinstance(fit, RidgeFit)
    weights = fit.model.per_term(fit.weights).values()
    return fit.model.plus(*map(tone_jacobian, waves, tones, weights))


def tone_starts(data: Data) -> Iterator[Move]:
    """The first move to tones, if a few sinusoids explain every fixed sensor's series."""
    space, held = data.space, data.held
    series = Series.of(held)
    charts = timed_charts(space, series.axes[0]) if series.axes == (data.problem.pde.time,) else []
    pde = space.system.pde
    if any(chart.dimension > 1 for chart in charts) and not (pde.learned or pde.layering):
        free = fit_sinusoids(series, held.values / held.scales, _MOST_TONES)
        if 0 < len(free.z) < _MOST_TONES:
            yield Move("tones", partial(_tones, data, free))
