"""Whether each input is held, straight or smooth between its samples, by the evidence."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from epgp.arrays import Array
from epgp.basis.frame import Frame
from epgp.basis.signals import Signal
from epgp.equations.inputs import Input, likely_style
from epgp.inference.inputs.linearised import LinearisedFit
from epgp.problem.problem import Problem
from epgp.search.fit import Fit
from epgp.settings import CLEAR_NATS, UNLIKELY
from epgp.solutions.responses.drives import InputErrors

# Fits again with one input replaced, from an earlier fit.
Refit = Callable[[Input, Fit], Fit]

# The price in nats of a style other than the one that the samples suggest. It is higher if either
# is held, which the samples show more surely than how smooth they are.
_PRICE, _HELD_PRICE = 1.0, CLEAR_NATS


def _price(log: Input) -> float:
    pair = {log.style, likely_style(log.values)}
    return 0.0 if len(pair) == 1 else _HELD_PRICE if "held" in pair else _PRICE


def _others(log: Input, problem: Problem) -> Iterator[Input]:
    end = problem.box[1, problem.pde.input_axis]
    styles = problem.pde.input_styles(problem.enclosure.region.texts)[log.name]
    for style in (own for own in styles if own != log.style and not log.stated):
        other = replace(log, style=style)
        if other.span[1] + 4 * log.rounding >= end and np.ptp(log.values):
            yield other


def _difference(other: Input, log: Input, frame: Frame, axis: int) -> Signal:
    count, degree = len(log.times) - 1, max(len(other.curve.c), len(log.curve.c))
    terms = np.zeros((count, degree))
    for sign, own in ((1, other.curve.c), (-1, log.curve.c)):
        terms[:, : len(own)] += sign * own[::-1, :count].T
    terms[log.gaps] = 0  # They have a doubt of their own.
    edges = (log.times - frame.centre[axis]) / frame.scale[axis]
    return Signal(edges, terms * np.diff(log.times)[:, None] ** np.arange(degree))


@dataclass(frozen=True, eq=False)
class RivalStyle:
    """An input in another style, its `difference` from the present one, and its `chance`."""

    log: Input
    difference: Signal
    chance: float

    @property
    def doubt(self) -> InputErrors:
        own = self.difference
        return {self.log.name: Signal(own.edges, own.coefficients * self.chance**0.5)}


def by_regression(
    log: Input, linear: LinearisedFit, loss: Callable[[Array], float], targets: Array, noise: float
) -> list[RivalStyle]:
    """The rival styles that are not unlikely, by the negative log evidence of the rows' `targets`.

    A style that smooths the log's `noise` gains by that alone. So its gain on a log of pure noise
    is subtracted.
    """
    problem, frame = linear.trial.data.problem, linear.trial.data.space.system.frame
    axis, others = problem.pde.input_axis, list(_others(log, problem))

    def read(change: Signal) -> Array:
        return linear.read(linear.blocks({log.name: change}))

    changes = [_difference(own, log, frame, axis) for own in others]
    losses = np.array([loss(targets - read(own)) for own in changes]) - loss(targets)
    losses += np.array(list(map(_price, others))) - _price(log)
    if noise and others:
        white = replace(log, values=np.random.default_rng(0).normal(0, noise, len(log.times)))
        left = read(_difference(replace(log, values=0 * log.values), white, frame, axis))
        each = (_difference(replace(white, style=own.style), white, frame, axis) for own in others)
        losses -= np.array([loss(left - read(own)) for own in each]) - loss(left)
    chances = softmax(-np.append(0, losses))[1:]
    return [own for own in map(RivalStyle, others, changes, chances) if own.chance > UNLIKELY]


def _evidence(other: Fit, fit: Fit) -> float:
    """The other fit's evidence, on as many readings as the `fit` has, since the two may leave out
    other outliers."""
    own = (other.relaxed or other).log_evidence / max(other.problem.measurement_count, 1)
    return own * fit.problem.measurement_count


def by_fits(fit: Fit, name: str, refit: Refit) -> tuple[Fit, list[tuple[Fit, float]]]:
    """The fit with the best style, and the others with their chances."""
    fits = [fit, *(refit(own, fit) for own in _others(fit.problem.pde.inputs[name], fit.problem))]
    losses = [_price(own.problem.pde.inputs[name]) - _evidence(own, fit) for own in fits]
    best, chances = fits[int(np.argmin(losses))], softmax(-np.array(losses))
    rivals = zip(fits, chances.tolist(), strict=True)
    return best, [(own, p) for own, p in rivals if own is not best and p > UNLIKELY]
