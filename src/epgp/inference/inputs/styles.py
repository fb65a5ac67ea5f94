"""Whether each input is held, straight or smooth between its samples, by the evidence."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from epgp.arrays import Array
from epgp.basis.signals import Signal
from epgp.equations.inputs import STYLES, Input
from epgp.inference.coefficients.minima import RIVAL_NATS
from epgp.inference.inputs.linearised import Linearised
from epgp.search.fit import Fit
from epgp.solutions.responses.drives import InputErrors

# It takes other inputs, and a fit to start from.
Refit = Callable[[Input, Fit], Fit]

# The nats by which another style must beat the one that the log's own samples suggest.
_PRICE = 1.0


def _others(log: Input, fit: Fit) -> Iterator[Input]:
    end = fit.problem.box[1, fit.problem.pde.input_axis]
    for style in (own for own in STYLES if own != log.style and not log.stated):
        other = replace(log, style=style)
        if other.span[1] + 4 * log.rounding >= end and np.ptp(log.values):
            yield other


def _difference(other: Input, log: Input, fit: Fit) -> Signal:
    frame, axis = fit.data.space.system.frame, fit.problem.pde.input_axis
    terms, count = np.zeros((len(log.times) - 1, 6)), len(log.times) - 1
    for sign, own in ((1, other.curve.c), (-1, log.curve.c)):
        terms[:, : len(own)] += sign * own[::-1, :count].T
    terms = terms[:, : max(len(other.curve.c), len(log.curve.c))]
    edges = (log.times - frame.centre[axis]) / frame.scale[axis]
    return Signal(edges, terms * np.diff(log.times)[:, None] ** np.arange(terms.shape[1]))


def _chances(losses: list[float]) -> Array:
    """Of the other styles, from their losses over that of the present one."""
    chances = softmax(-np.append(0, np.add(losses, _PRICE)))[1:]
    return np.where(chances > math.exp(-RIVAL_NATS), chances, 0)


def by_regression(fit: Fit, name: str, refit: Refit) -> tuple[Fit, list[InputErrors]]:
    """The fit with the best style, and each rival's difference times the root of its chance. Other
    styles are first scored as changes of the known part."""
    for _ in range(len(STYLES)):
        log, linear = fit.problem.pde.inputs[name], Linearised.of(fit)
        others, values = list(_others(log, fit)), linear.data.values
        changes = [_difference(other, log, fit) for other in others]
        each = (values - linear.read(linear.blocks({name: own})) for own in changes)
        losses = [linear.loss(own) - linear.loss(values) for own in each]
        if min(losses, default=0) > -_PRICE:
            break
        other = refit(others[int(np.argmin(losses))], fit)
        if _evidence(other, fit) < _evidence(fit, fit):
            break
        fit = other
    pairs = zip(changes, _chances(losses), strict=True)
    return fit, [
        {name: replace(own, coefficients=own.coefficients * p**0.5)} for own, p in pairs if p
    ]


def _evidence(other: Fit, fit: Fit) -> float:
    """On as many readings as the `fit` has, since the two may leave out other outliers."""
    counts = (own.problem.measurement_count for own in (fit, other))
    return (other.relaxed or other).log_evidence * next(counts) / max(next(counts), 1)


def by_fits(fit: Fit, name: str, refit: Refit) -> tuple[Fit, list[tuple[Fit, float]]]:
    """The fit with the best style, and the others with their chances."""
    fits = [fit, *(refit(own, fit) for own in _others(fit.problem.pde.inputs[name], fit))]
    losses = [_PRICE * (own is not fit) - _evidence(own, fit) for own in fits]
    best, chances = fits[int(np.argmin(losses))], softmax(-np.array(losses))
    rivals = zip(fits, chances.tolist(), strict=True)
    return best, [(own, p) for own, p in rivals if own is not best and p > math.exp(-RIVAL_NATS)]
