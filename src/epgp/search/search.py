"""The one search for a model.

Models belong to *families*, by the kinds of terms that approximate a continuum: a spectrum, a
kernel, lines, or lines on a spectrum. The search keeps the best fit of each family, all on the same
rows. Each such fit proposes moves, with the gain that they are expected to bring and their cost.

1. Take the move that promises the most gain over the leader for its cost.
2. Learn its hyperparameters. A new model starts on a few rows, and takes more unless hopeless.
3. If it beats its family's best, it and its moves replace those.
4. When no move is worth its cost, or the budget is spent, the leader takes every row that
   is worth reading; go on at 1.

Proposals are heuristics, but only `Conditioned.loss` decides. `settings` has the numbers.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from epgp.errors import EPGPError
from epgp.model.finite import trends
from epgp.model.kernels import find_kernel
from epgp.model.lines import LineTerm
from epgp.model.model import Model
from epgp.model.noise import given, of_kind
from epgp.progress import tick
from epgp.search.error_moves import error_moves, with_errors
from epgp.search.kernel_moves import kernel_model, kernel_moves
from epgp.search.lines.moves import LineMoves, counted_lines, refining_moves
from epgp.search.moves import Move, Proposer, Stage, step_cost
from epgp.search.sources.moves import source_moves, source_starts
from epgp.search.spectrum_moves import dense_model, for_more_rows, more_nodes, spectrum_moves
from epgp.search.tone_moves import tone_starts
from epgp.settings import (
    CLOSE_NATS,
    CONTEST_ROWS,
    FEW_STEPS,
    FLOPS_PER_NAT,
    FULL,
    HOPE,
    HOPELESS,
    KERNEL_ROWS,
    MANY_STEPS,
    QUICK,
    ROUGH_NATS,
    SOME_STEPS,
    TOLERANCE,
    USUAL_NATS,
    SearchBudget,
)
from epgp.solvers.data import Data
from epgp.solvers.evidence import Conditioned, Design
from epgp.solvers.optimiser import condition, maximise
from epgp.solvers.ridge import RidgeFit

log = logging.getLogger(__name__)

# Newton steps for a new model, for one that has taken more rows, and for one on its last rows.
_FIRST_STEPS, _FURTHER_STEPS, _LAST_STEPS = MANY_STEPS, FEW_STEPS, SOME_STEPS
# The share of a move's operations for a background, or for rows that more will follow.
_MINOR_SHARE = 0.15
# Log-variances this close are the same noise.
_SAME_NOISE = 0.3
# The field can absorb shared errors only if it leaves less than this share of the readings as
# residual degrees of freedom.
_SPARE_SHARE = 0.8

Family = frozenset[str]
PROPOSERS: tuple[Proposer, ...] = (
    error_moves,
    spectrum_moves,
    kernel_moves,
    refining_moves,
    source_moves,
)


@dataclass(eq=False)
class Search:
    data: Data
    rng: np.random.Generator
    budget: SearchBudget = FULL
    proposers: Sequence[Proposer] = PROPOSERS
    _best: dict[Family, Conditioned] = field(default_factory=dict)
    _moves: dict[Family, list[Move]] = field(default_factory=dict)
    _gains: dict[Family, dict[str, float]] = field(default_factory=dict)
    _spent: float = 0.0

    def run(self, starts: Sequence[Move], rows: int) -> list[Conditioned]:
        """The best fit of each family, the leader first.

        The families compete on about that many `rows`.
        """
        for start in starts:
            self._take(start, rows)
        whole = self.data
        while True:
            while move := self._most_promising():
                next(own for own in self._moves.values() if move in own).remove(move)
                self._take(move, rows)
            leader = self._ranked[0]
            self.data = whole.worth_reading(leader.model.noise)
            if leader.rows >= (rows := self.data.size):
                return [fit for fit in self._ranked if fit is leader or fit.model.family]
            self._best, self._moves, self._gains = {}, {}, {}
            self._enter(self._with_more_rows(leader, rows))

    @property
    def _ranked(self) -> list[Conditioned]:
        """The fits by rising loss. One with no family holds only a constant, and comes last."""
        return sorted(self._best.values(), key=lambda fit: (not fit.model.family, fit.loss))

    def _most_promising(self) -> Move | None:
        """The move of most gain over the leader for its cost. Until the leader has a family, any
        move is worth trying."""
        leader, options = self._ranked[0], dict[Move, float]()
        for family, moves in self._moves.items():
            for move in moves:
                gain = move.gain - (self._best[family].loss - leader.loss)
                if self._is_worthwhile(gain, move.cost) or not leader.model.family:
                    options[move] = gain / (move.cost + 1)
        return max(options, key=options.__getitem__, default=None)

    def _is_worthwhile(self, gain: float, cost: float) -> bool:
        is_affordable = self._spent < self.budget.flops or gain == np.inf
        return is_affordable and gain > TOLERANCE + cost / FLOPS_PER_NAT

    def _gain(self, fit: Conditioned) -> float:
        """How far a fit's loss lies below the best of its family."""
        rival = self._best.get(fit.model.family)
        return rival.loss - fit.loss if rival else np.inf

    def _pending(self, name: str, fit: Conditioned) -> float:
        """The expected gain of redrawing the nodes after the move of that `name`."""
        if spectrum_moves not in self.proposers:
            return 0.0
        gains = self._gains.get(fit.model.family, {}) | {name: self._gain(fit)}
        moves = more_nodes(Stage(fit, self.data, self.budget, self.rng, gains))
        return sum(m.gain for m in moves if self._is_worthwhile(m.gain, m.cost))

    def _take(self, move: Move, rows: int) -> None:
        tick(f"Trying {move.name}")
        self._spent += move.cost
        if (model := move.propose()) is None:
            return
        # Fewer rows would not even fix the weights of the lines.
        fixed = 3 * sum(term.size for term in model.terms_of(LineTerm))
        fit = self._learned(model, min(max(move.rows or rows, fixed), rows), move.steps, move.name)
        while fit.rows < self.data.count(rows):
            if self._is_hopeless(fit):
                return
            fit = self._with_more_rows(fit, self.data.towards(rows, fit.rows))
        gain = self._gain(fit)
        log.debug("%s: expected %.0f, gained %.0f, loss %.1f", move.name, move.gain, gain, fit.loss)
        self._gains.setdefault(fit.model.family, {})[move.name] = gain
        if gain > -move.slack:
            self._enter(fit)

    def _is_hopeless(self, fit: Conditioned) -> bool:
        """Whether a fit to some rows trails the leader on them too far for more rows to help.

        The margin is smaller once both have learned the same noise.
        """
        if not self._best or fit.rows < 2 * self.data.first_rows or fit.design.data is None:
            return False
        model = self._ranked[0].model
        behind = fit.loss - condition(model, Design.of(model.basis, fit.design.data)).loss
        is_alike = abs(np.mean(fit.model.noise.theta - model.noise.theta)) < _SAME_NOISE
        return behind > fit.rows * (HOPE if is_alike else HOPELESS)

    def _enter(self, fit: Conditioned) -> None:
        family = fit.model.family
        self._best[family], gains = fit, self._gains.get(family, {})
        stage = Stage(fit, self.data, self.budget, self.rng, gains, self._ranked[0])
        self._moves[family] = [move for propose in self.proposers for move in propose(stage)]

    def _with_more_rows(self, fit: Conditioned, rows: int) -> Conditioned:
        tick(f"Reading {rows} readings")
        model = for_more_rows(Stage(fit, self.data, self.budget, self.rng), rows)
        steps = _LAST_STEPS if rows >= self.data.size else _FURTHER_STEPS
        return self._learned(model, rows, steps, "more rows")

    def _design(self, model: Model, rows: int) -> Design:
        for fit in self._best.values():
            # A stream's design has every sensor's mean only if it was read with shared errors.
            is_apt = fit.design.data or fit.model.noise.shared or not model.noise.shared
            if is_apt and fit.model.basis == model.basis and fit.rows == self.data.count(rows):
                return fit.design
        return self.data.design(model, rows)

    def _precision(self, model: Model, rows: int) -> float:
        """The tolerance of the optimiser, in nats for each reading.

        It is tight before a stream is read, since the spectrum's tail hardly changes the loss but
        sets the cost. It is tight with offsets or drift too, which can replace the field at little
        change of the loss.
        """
        if self.data.stream and rows < self.data.size:
            return CLOSE_NATS
        if rows < min(self.data.size, CONTEST_ROWS):
            return ROUGH_NATS
        return CLOSE_NATS if model.noise.shared else USUAL_NATS

    def _learned(self, model: Model, rows: int, steps: int, move: str) -> Conditioned:
        """The model with its hyperparameters optimised, in as many `steps` as the budget allows."""
        design = self._design(model, rows)
        size = len(design.values) if "kernel" in model.family else len(model.scales)
        is_minor = len(model.family) > 1 or rows < self.data.size
        flops = self.budget.move_flops * (_MINOR_SHARE if is_minor else 1)
        affordable = flops / step_cost(model, len(design.values), size)
        steps = int(np.clip(affordable, 1 if design.data else _FURTHER_STEPS, steps))
        fit = maximise(
            model, design, steps, self._precision(model, rows), partial(self._pending, move)
        )
        log.debug("  %d rows, %d features, noise %s", fit.rows, size, fit.model.noise.factors)
        return fit


def _spectrum(data: Data, rng: np.random.Generator) -> Move:
    return Move(
        "a spectrum", partial(dense_model, data, rng), steps=_FIRST_STEPS, rows=data.first_rows
    )


def _with_shared_errors(data: Data, rows: int, rng: np.random.Generator) -> tuple[Data, Move]:
    """Fit a spectrum with offsets and drift, and drop those that the evidence rejects. Return the
    data with the errors that remain, and the spectrum as a first move."""
    kinds = data.problem.errors.shared
    if not kinds or not data.held.has_series:
        return data, _spectrum(data, rng)
    model, first = dense_model(data, rng), data.first_rows
    for count in dict.fromkeys((data.towards(rows, first), rows)):
        propose = partial(with_errors, model, data, kinds)
        start = Move("sensors' errors", propose, steps=_FIRST_STEPS, rows=first)
        fit = Search(data.sample(count), rng, FULL, [error_moves]).run([start], count)[0]
        model, first = fit.model, count
        is_spare = isinstance(fit, RidgeFit) and fit.freedom.sum() > _SPARE_SHARE * count
        if model.noise.shared or is_spare:
            break
    data = replace(data, noise=model.noise) if model.noise.shared else data
    return data, Move("a spectrum", partial(replace, model), steps=0, rows=first)


def _continua(spectrum: Move, data: Data, rows: int) -> list[Move]:
    """First moves for the priors with a continuum of frequencies: tones, a spectrum, a kernel."""
    space, held, starts = data.space, data.held, [*tone_starts(data.sample(rows)), spectrum]
    # A kernel knows no walls, follows no coefficient, cannot be taken given some rows, and has
    # independent errors.
    is_plain = (
        space.charts
        and space.is_unbounded
        and not data.problem.layout
        and not space.system.pde.learned
    )
    is_plain = is_plain and not given(held.groups).any() and not data.noise
    if is_plain and data.size <= KERNEL_ROWS and (shape := find_kernel(space.system)):
        propose = partial(kernel_model, shape, trends(space, 1.0), held)
        starts.append(Move("a kernel", propose, steps=_FIRST_STEPS, rows=data.first_rows))
    return starts


def search(
    data: Data, method: str, lines: int | None, rng: np.random.Generator
) -> list[Conditioned]:
    """The best models that the user's `method` and number of `lines` allow, the leader first."""
    has_lines = bool(data.space.charts) and not of_kind(data.held.groups, "zero").all()
    if lines and not has_lines:
        raise EPGPError("This system has finitely many solutions, and no lines to place.")
    # Conditions that are fitted by least squares need all their points from the start.
    rows = data.held.size if data.is_oversampled else min(data.held.size, CONTEST_ROWS)
    if lines or method == "epgp" or not has_lines:
        data, spectrum = _with_shared_errors(data, rows, rng)
        if not lines:
            poles = source_starts(data) if method == "auto" or data.space.is_open else []
            return Search(data, rng).run([*_continua(spectrum, data, rows), *poles], rows)
        start = Move("the lines", partial(counted_lines, data, lines, rng), steps=SOME_STEPS)
        proposers = error_moves, partial(refining_moves, is_counted=True)
        return Search(data, rng, FULL, proposers).run([start], data.held.size)
    line_moves = LineMoves(data.sample(rows), rng)
    errors = data.problem.errors
    starts = [] if errors.stated and errors.shared and data.held.has_series else [line_moves.start]
    # Lines that fit to rounding cannot be beaten.
    if not (line_moves.are_exact and starts):
        data, spectrum = _with_shared_errors(data, rows, rng)
        if data.noise:
            line_moves = LineMoves(data.sample(rows), rng)
            starts.append(line_moves.start)
        starts += (
            [*_continua(spectrum, data, rows), *source_starts(data)] if method == "auto" else []
        )
    # Many rows reward the detail between them, which says nothing about a forecast.
    rows = data.first_rows if line_moves.are_forecast else rows
    return Search(data, rng, FULL, (*PROPOSERS, line_moves)).run(starts, rows)


def quick_search(data: Data, rng: np.random.Generator) -> Conditioned:
    """A quick search, for a spectrum alone."""
    data, spectrum = _with_shared_errors(data, data.held.size, rng)
    return Search(data, rng, QUICK).run([spectrum], data.held.size)[0]


def resumed(
    model: Model, data: Data, rng: np.random.Generator, proposers: Sequence[Proposer] = PROPOSERS
) -> Conditioned:
    """The search continued from a model of the rows in memory, until it has read every row."""
    start = Move("the same model", partial(replace, model), steps=_FURTHER_STEPS)
    return Search(data, rng, FULL, proposers).run([start], data.held.size)[0]
