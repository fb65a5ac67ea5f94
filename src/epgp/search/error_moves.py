"""The moves of sensors' offsets, gains and drift.

A field can absorb errors that its noise model lacks, and then hides them from every test. So the
first model has them all, and drops those that the evidence does not support.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from epgp.model.channels import surprise
from epgp.model.model import Model
from epgp.model.noise import SHARED_KINDS, SharedError, SharedKind
from epgp.search.moves import Move, Stage
from epgp.settings import FEW_STEPS, OFFSET_PRICE, STRUCTURE_PRICE
from epgp.solvers.data import Data
from epgp.solvers.optimiser import condition
from epgp.solvers.ridge import RidgeFit

_MORE_ERRORS = "offsets and drift"
# Nats that learning the other hyperparameters again may win back after an error is dropped.
_RECOVERY = 15.0
# A series is tested whole, for an offset, and in parts, for a drift.
_STRETCHES = (1, 8)


def with_errors(model: Model, data: Data, kinds: Sequence[SharedKind]) -> Model:
    channels, noise = data.held.channels, model.noise
    assert channels is not None
    prices = dict.fromkeys(SHARED_KINDS, STRUCTURE_PRICE) | {"offset": OFFSET_PRICE}
    is_priced = not data.problem.errors.stated
    shared = (
        noise.error(kind)
        or SharedError.start(kind, noise.groups, channels, is_priced * prices[kind])
        for kind in SHARED_KINDS
        if kind in kinds or noise.error(kind)
    )
    return replace(model, noise=replace(noise, shared=tuple(shared)))


def _without(fit: RidgeFit, error: SharedError) -> Model | None:
    model = replace(fit.model, noise=fit.model.noise.without(error))
    return model if condition(model, fit.design).loss < fit.loss + _RECOVERY else None


def _surprise(fit: RidgeFit) -> float:
    """The negative log p-value of a χ² test on the means of the whitened residuals, over whole
    channels and over their parts."""
    design = fit.design.whole or fit.design
    if (channels := design.channels) is None:
        return 0.0
    errors = fit.model.noise.covariance(design.group, channels)
    residuals = errors.whiten(design.values - design.matrix @ fit.weights)
    # A reading that is alone in its channel shows no shared error, but a bin of a stream does.
    rows = channels.chain[channels.lengths > bool(design.data)]
    if not len(rows):
        return 0.0
    channels, residuals = channels.take(rows), residuals[rows]
    return max(surprise(channels.stretches(n), channels.loading, residuals) for n in _STRETCHES)


def error_moves(stage: Stage) -> Iterator[Move]:
    fit, data = stage.fit, stage.data
    if not isinstance(fit, RidgeFit):
        return
    # A sensor with a drift or a gain has an offset too, even if the field could account for it.
    shared = fit.model.noise.shared
    for error in (e for e in shared[::-1] if e.price and (e.kind != "offset" or e is shared[-1])):
        hope = max(error.price, STRUCTURE_PRICE)
        yield Move(f"no {error.kind}", partial(_without, fit, error), hope, steps=FEW_STEPS)
    # More rows, or a stiffer model, can reveal errors that were too small to show in the first fit.
    kinds = data.problem.errors.shared
    is_open = len(fit.model.noise.shared) < len(kinds) and _MORE_ERRORS not in stage.gains
    # The sample of a large table has only a reading or two from each of very many sensors.
    has_series = data.held.has_series or (data.stream and data.held.has_repeats)
    if is_open and has_series and (gain := _surprise(fit) - STRUCTURE_PRICE) > 0:
        propose = partial(with_errors, fit.model, data, kinds)
        # One of the kinds may be idle, and is dropped next.
        yield Move(_MORE_ERRORS, propose, gain, slack=STRUCTURE_PRICE * (gain > _RECOVERY))
