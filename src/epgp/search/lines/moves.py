"""The moves of lines: more of them, damped ones, a background, and a refinement against it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from epgp.compute.features import features
from epgp.compute.ridge import Ridge
from epgp.diagnostics.residual_tests import has_pattern, tested_groups
from epgp.model.finite import modes, nothing, trends
from epgp.model.lines import Lines, LineTerm, line_term
from epgp.model.model import Model
from epgp.model.noise import NOISE_FLOOR, Noise
from epgp.model.spectrum import resolvable_frequency
from epgp.model.terms import Term
from epgp.precision import EPSILON, NEGLIGIBLE
from epgp.search.lines.growing import LOSS, Checkpoint, LineAdder, LinePursuit
from epgp.search.lines.refining import CLEAR_GAIN, LineFit, Nuisance, polish, pruned
from epgp.search.moves import Move, Stage
from epgp.search.pursuit import Pursuit
from epgp.search.spectrum_moves import dense_model
from epgp.settings import (
    CONTEST_ROWS,
    FEW_LINES,
    FEW_STEPS,
    FIRST_FEATURES,
    HOPE,
    MANY_STEPS,
    SOME_STEPS,
    STRUCTURE_PRICE,
    TOLERANCE,
)
from epgp.solvers.data import Data
from epgp.solvers.evidence import Conditioned, Design
from epgp.solvers.ridge import RidgeFit

# The prior deviation, in units of the noise, that leaves a weight to the data alone.
_FLAT = 1e5
# In nats, the least expected gain of refining lines on a background. Even a slight one may have
# absorbed the residuals of misplaced lines.
_SLIGHT_BACKGROUND = 8.0
# The nats for each reading that one of the first lines should gain, and the share of the variance
# that clear lines leave at most.
_GOOD_PACE, _CLEAR_SHARE = 0.15, 0.1
_REFINED, _SETTLED = "lines refined on their background", "lines settled on every row"
# The operations of a pursuit: in all, for each row, and for each row and squared parameter.
_PURSUIT_FLOPS, _ROW_FLOPS, _PARAMETER_FLOPS = 4e9, 2e7, 60.0
# A refinement whitens about so many candidates, and so many columns for each feature of the lines.
_WHITENED, _WHITENED_PER_FEATURE = 4000, 40


def _companions(data: Data) -> list[Term]:
    """The terms that accompany lines: isolated modes, and a constant for a large level."""
    variance = data.held.fluctuation
    return [*modes(data.space), *(trends(data.space, variance, 0) if variance < 0.5 else ())]


def _nuisance(data: Data, noise: Noise, others: Ridge | None) -> Nuisance:
    is_known = noise.of_kind("known").any()
    floor = 1.0 if is_known else min((NOISE_FLOOR / noise.factors.max()) ** 2, 1.0)
    reach = max(resolvable_frequency(chart, data.held.size) for chart in data.space.charts)
    return Nuisance(data.space, data.held, data.held.errors(noise), others, floor, reach)


def _unit_noise(data: Data) -> Noise:
    """The noise for which a `LineFit` has the factor 1."""
    return data.noise or Noise(data.held.groups, np.zeros(len(data.held.groups)))


def _without_lines(data: Data) -> LineFit:
    held, noise, others = data.held, _unit_noise(data), None
    if basis := [block for term in _companions(data) for block in term.basis]:
        matrix = held.errors(noise).whiten(features(basis, held.probes))
        others = Ridge(matrix, held.values, _FLAT / (np.abs(matrix).max() or 1.0))
    fit = LineFit(_nuisance(data, noise, others), Lines.none(data.space.system.dimension), 1.0)
    fit.update_variances()
    return fit


def _terms(fit: LineFit) -> list[LineTerm]:
    if not len(fit.lines):
        return []
    # The Jacobians' Occam factor is for a frequency within a unit range; this adds the range.
    price = fit.frequencies.sum() * np.log(fit.nuisance.reach) + fit.hurdles.sum()
    price += STRUCTURE_PRICE * fit.lines.damped.any()
    return [line_term(fit.nuisance.space, fit.lines, fit.weights, float(price))]


def _alone(fit: LineFit, data: Data) -> Model:
    terms = (*_companions(data), *_terms(fit)) or tuple(trends(data.space, 1.0))
    return Model(terms, _unit_noise(data).times(fit.factor).with_kind_at("known", 0.0))


def counted_lines(data: Data, count: int, rng: np.random.Generator) -> Model:
    """A model of exactly `count` lines, with no background."""
    start, fits = _without_lines(data), []
    for plain in (True, False) if count <= FEW_LINES else (True,):
        last = Pursuit(start, LineAdder(rng, plain, count), LOSS, -np.inf).run(count)
        fits.append(polish(last, MANY_STEPS))
    return _alone(min(fits, key=LOSS), data)


def refined(model: Model, data: Data, rng: np.random.Generator | None = None) -> Model:
    """The model with its lines refined by generalised least squares, under the covariance of its
    other terms. With `rng`, lines are also added and dropped.

    Under white noise, lines bend to fit what belongs to a background.
    """
    for term in model.terms_of(LineTerm):
        rest = model.without(term)
        others = RidgeFit(rest, Design.of(rest.basis, data.held)).ridge if rest.terms else None
        fit = polish(LineFit(_nuisance(data, model.noise, others), term.lines, 1.0), FEW_STEPS)
        if rng is not None:
            pursuit = Pursuit(pruned(fit), LineAdder(rng), LOSS, CLEAR_GAIN)
            fit = pursuit.run(0 if data.forecast else 3)
        model = rest.plus(*_terms(fit))
    return model if model.terms else model.plus(nothing(data.space))


def stepped(fit: Conditioned, data: Data, length: float = 1.0) -> Model:
    """The model with its lines moved by a Gauss–Newton step, which is their Jacobians' weights."""
    model = fit.model
    for term in model.terms_of(LineTerm):
        assert isinstance(fit, RidgeFit)
        amplitudes, step = term.split(fit.model.per_term(fit.weights)[term])
        lines = term.lines.moved(data.space, term.jacobians, length * np.clip(step, -1, 1))
        model = model.without(term).plus(line_term(data.space, lines, amplitudes, term.price))
    return model


def refining_moves(stage: Stage, is_counted: bool = False) -> Iterator[Move]:
    """Moves that refine a model's lines. Their number may change, unless it `is_counted`."""
    fit, data = stage.fit, stage.data
    for term in fit.model.terms_of(LineTerm):
        assert isinstance(fit, RidgeFit)
        if fit.design.data is None:
            step, known = (
                term.split(fit.model.per_term(values)[term])[1]
                for values in (fit.weights, fit.ridge.leverages)
            )
            is_off = np.sum(step**2 / np.maximum(1 - known, EPSILON)) > 0.25 * len(step)
            if is_off and _SETTLED not in stage.gains:
                # The Jacobians hold this gain already; the step puts it into the frequencies.
                yield Move(
                    _SETTLED, partial(stepped, fit, data), steps=FEW_STEPS, slack=len(step) + 5
                )
        elif not data.forecast:
            # Lines gain from a background that holds something, or from rows that are new to them.
            hope = HOPE * (fit.rows - CONTEST_ROWS)
            has_background = "spectrum" in fit.model.family
            held = fit.determined("spectrum") + _SLIGHT_BACKGROUND * has_background
            hope = max(hope, min(HOPE * fit.rows, held))
            gain = stage.expected(_REFINED, hope)
            # Every candidate and every trial is whitened by the background.
            size = len(fit.model.scales)
            whitening = 8.0 * fit.rows * min(size, 2 * fit.rows)
            cost = stage.cost(size, 2) + whitening * (_WHITENED + _WHITENED_PER_FEATURE * term.size)
            rng = None if is_counted else stage.rng
            yield Move(_REFINED, partial(refined, fit.model, data, rng), gain, cost, FEW_STEPS)


def _is_outrun(stage: Stage, pursuit: LinePursuit) -> bool:
    """Whether more lines cannot beat the leader: it leaves white residuals, and enough lines to
    match its fit would have a larger Occam factor than it has."""
    fit, leader = stage.fit, stage.leader
    if not (isinstance(fit, RidgeFit) and isinstance(leader, RidgeFit) and pursuit.count):
        return False
    price, data = fit.complexity / pursuit.count, leader.design.data
    gap = (fit.loss - fit.complexity) - (leader.loss - leader.complexity)
    needed = pursuit.count + max(gap, 0) / max(pursuit.pace + price, NEGLIGIBLE)
    if data is None or price * needed <= leader.complexity or leader.freedom.sum() < data.size / 2:
        return False
    misses = leader.residuals
    is_tested = len(list(tested_groups(data, misses))) == len(data.groups)
    return is_tested and not has_pattern(data, misses, leader.model.noise)


class LineMoves:
    """Proposes lines from two pursuits: one of undamped waves, and one that allows damping."""

    def __init__(self, data: Data, rng: np.random.Generator) -> None:
        """Run the first pursuit while each line gains much. The lines up to its knee are *clear* if
        they leave under a tenth of the variance."""
        self._data, self._rng = data, rng
        self._pursuit = pursuit = LinePursuit(_without_lines(data), rng)
        self._tried_damped, self._on_background = False, set[int]()
        pursuit.extend(FEW_LINES, _GOOD_PACE * pursuit.size)
        knee = pursuit.knee()
        self._clear = knee if knee.factor < _CLEAR_SHARE * pursuit.path[0].factor else None
        self.are_exact = pursuit.exact
        self.are_forecast = bool(data.forecast and self._clear and not pursuit.exact)
        # Far from the data, lines that only polish the fit spoil the prediction.
        is_settled = pursuit.finished and len(pursuit.best.lines) <= FEW_LINES
        self._latest = pursuit.fit(knee if self.are_forecast and not is_settled else pursuit.best)

    @property
    def start(self) -> Move:
        return Move("a few lines", self._model, steps=SOME_STEPS)

    def _model(self) -> Model:
        """The latest lines as a model, or a dense spectrum if no line was found."""
        model = _alone(self._latest, self._data)
        return model if model.terms else dense_model(self._data, self._rng)

    def _proposed(self, pursuit: LinePursuit, point: Checkpoint) -> Model:
        self._latest = pursuit.fit(point)
        return self._model()

    def _more(self) -> Model:
        self._pursuit.extend(3 * self._pursuit.count // 2 + 2)
        return self._proposed(self._pursuit, self._pursuit.best)

    def _damped(self, goal: float) -> Model | None:
        """A model of damped lines, if they beat the undamped ones.

        Their pursuit stops when a line gains under half of what FEW_LINES lines must each gain to
        reach the loss `goal`.
        """
        plain, self._tried_damped = self._pursuit, True
        pursuit = LinePursuit(plain.fit(plain.path[0]), self._rng, plain=False)
        pursuit.extend(FEW_LINES, (plain.path[0].loss - goal) / (2 * FEW_LINES))
        return (
            self._proposed(pursuit, pursuit.best) if pursuit.best.loss < plain.best.loss else None
        )

    def _with_background(self, fit: LineFit) -> Model | None:
        """These lines beside a dense spectrum, which stands for those not found."""
        if len(fit.lines) in self._on_background:
            return None
        self._on_background.add(len(fit.lines))
        share = np.sum(fit.residual**2) / (np.sum(fit.nuisance.values**2) or 1.0)
        return dense_model(self._data, self._rng, max(share, NOISE_FLOOR**2)).plus(*_terms(fit))

    def __call__(self, stage: Stage) -> Iterator[Move]:
        model, pursuit, rows = stage.fit.model, self._pursuit, stage.fit.rows
        hope = TOLERANCE + STRUCTURE_PRICE + HOPE * rows

        def background(name: str, fit: LineFit, gain: float) -> Move:
            cost = stage.cost(1.5 * FIRST_FEATURES + fit.parameters, 12)
            return Move(
                name,
                partial(self._with_background, fit),
                gain,
                cost,
                MANY_STEPS,
                stage.data.first_rows,
            )

        if rows > pursuit.size or model.family == {"lines", "spectrum"}:
            return
        if model.family <= {"lines"} and self.are_forecast:
            yield background("a background", self._latest, np.inf)
        elif model.family <= {"lines"} and not pursuit.exact:
            yield background("a background", self._latest, hope)
            # All the rounds that the gain takes. Each scores a pool, and refines every line.
            cost = _PURSUIT_FLOPS + rows * (
                _ROW_FLOPS + _PARAMETER_FLOPS * self._latest.parameters**2
            )
            gain = max(pursuit.pace * min(4 * pursuit.count + 20, pursuit.room), 20)
            lead = stage.fit.loss - (stage.leader or stage.fit).loss
            # If more undamped lines cannot win, damped ones must make up the leader's lead.
            inherited = 0.0
            if not pursuit.finished and 0 < lead < gain and _is_outrun(stage, pursuit):
                inherited = lead
            elif not pursuit.finished:
                yield Move("more lines", self._more, gain, cost, 2)
            if not self._tried_damped:
                propose = partial(self._damped, pursuit.best.loss - inherited)
                yield Move("damped lines", propose, 2.0 * rows + inherited, 2 * cost, 2)
        elif self._clear and not (model.family <= {"lines"} or self.are_forecast):
            is_few = len(self._clear.lines) <= FEW_LINES // 2
            yield background("the clear lines", pursuit.fit(self._clear), hope * is_few)
