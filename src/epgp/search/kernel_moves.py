"""The moves of a closed-form kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from epgp.model.kernels import Kernel
from epgp.model.kernels.term import KernelTerm, kernel_term
from epgp.model.model import Model
from epgp.model.noise import Noise
from epgp.model.observations import Observations
from epgp.model.terms import Term
from epgp.search.moves import Move, Stage
from epgp.settings import FIRST_ROWS, HOPE, MANY_STEPS
from epgp.solvers.evidence import Design
from epgp.solvers.optimiser import condition, maximise

# In half-widths of the box.
_TRIAL_LENGTHS = (0.08, 0.2, 0.5, 1.2)
_OTHER_LENGTH = "another length"


def _best_length(shape: Kernel, others: Sequence[Term], data: Observations) -> Model:
    models = [
        Model((kernel_term(shape, data, length), *others), Noise.start(data.groups))
        for length in _TRIAL_LENGTHS[: None if len(shape.lengths) else 1]
    ]
    design = Design.of(models[0].basis, data)
    return min(models, key=lambda model: condition(model, design).loss)


def kernel_model(shape: Kernel, others: Sequence[Term], data: Observations) -> Model:
    """A model of the kernel and some `others` terms, optimised on a few of the readings."""
    few = data.sample(FIRST_ROWS // 3)
    model = _best_length(shape, others, few)
    return maximise(model, Design.of(model.basis, few), MANY_STEPS).model


def kernel_moves(stage: Stage) -> Iterator[Move]:
    """The move to another length scale, where the noise came out large. The first few rows may have
    taken short waves for noise, and no gradient leads back."""
    model, data = stage.fit.model, stage.data.held
    is_noisy = (model.noise.theta > Noise.start(data.groups).theta + 3).any()
    for term in model.terms_of(KernelTerm) if is_noisy and _OTHER_LENGTH not in stage.gains else ():
        others, rows = model.without(term).terms, data.sample(FIRST_ROWS)
        propose, gain = partial(_best_length, term.shape, others, rows), HOPE * data.size
        yield Move(
            _OTHER_LENGTH, propose, gain, stage.cost(data.size), MANY_STEPS, stage.data.first_rows
        )
