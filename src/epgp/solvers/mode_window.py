"""The window on which isolated modes are normalised: the whole box, or the part near the data."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from epgp.arrays import Array
from epgp.compute.features import MIN_EXPONENT
from epgp.errors import DataError
from epgp.model.finite import modes
from epgp.model.model import Model
from epgp.model.noise import Noise
from epgp.problem.problem import Problem
from epgp.settings import DECISIVE_NATS, FIRST_ROWS
from epgp.solutions.modes import decays
from epgp.solutions.space import Space
from epgp.solvers.evidence import Design
from epgp.solvers.optimiser import maximise

# In e-folds over the box. Slower modes are scaled well enough on all of it.
_NOTICEABLE_DECAY = 4.0


def window_round(space: Space, positions: Array) -> Array:
    """The scaled box (2, d) of some positions, widened by the fastest mode's time constant."""
    seen = space.system.frame.normalised(np.array([positions.min(axis=0), positions.max(axis=0)]))
    fastest = max(np.abs(block.frequencies.real).max() for block in space.isolated_solutions())
    return np.asarray(np.clip(seen + np.array([[-1], [1]]) / max(fastest, 0.5), -1, 1))


def windowed_space(problem: Problem, values: Array) -> Space:
    """The problem's space, with its modes normalised on a window round the readings if the evidence
    clearly prefers that.

    Modes that are bounded on the whole box are the safer prior: the fast mode of a stiff system
    would otherwise fit the noise of the first reading, and explode just before it.
    """
    space, positions = problem.space(values), problem.positions
    blocks = space.isolated_solutions()
    if not blocks or not len(positions):
        return space
    seen = space.system.frame.normalised(np.array([positions.min(axis=0), positions.max(axis=0)]))
    falls = np.concatenate([decays(block, seen).ravel() for block in blocks])
    if falls.max() < _NOTICEABLE_DECAY:
        return space
    if falls.min() > -0.95 * MIN_EXPONENT and not space.charts:
        raise DataError(
            f"The domain reaches {falls.min():.0f} time constants past the data, in the direction "
            "in which every solution grows. Narrow the domain, or check the coefficients."
        )
    near = replace(space, window=window_round(space, positions))
    data = problem.observations(space).sample(FIRST_ROWS)
    models = [Model(tuple(modes(option)), Noise.start(data.groups)) for option in (space, near)]
    wide_loss, near_loss = (maximise(model, Design.of(model.basis, data)).loss for model in models)
    return near if near_loss < wide_loss - min(DECISIVE_NATS, 1 + data.size / 2) else space
