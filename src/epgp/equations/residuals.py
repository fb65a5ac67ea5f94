"""Conditions that are nonlinear or have variable coefficients, and their linearisation.

Such a condition is a residual F(x, θ, r) = 0, where r are the readings of some linear operators on
the field: its jets, or forms such as k·T_x. Reading j is the symbol −1 − j, so the other symbols
keep the numbers that they have in every formula.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce

import numpy as np

from epgp.arrays import Array
from epgp.equations import expressions, tree
from epgp.equations.evaluation import JUMP, SIDE, Evaluator, Parameters, Value, entries
from epgp.equations.expressions import ZERO, Expression, negative, number, product, total
from epgp.equations.forms import Form
from epgp.errors import EPGPError
from epgp.settings import MOST_STEPS

# As shares of their size: how far readings are moved to come within the domain of a residual.
_NUDGES = np.outer(np.logspace(-14, 2, 17), [1, -1]).ravel()
# The most steps towards a zero of the residual, and the largest relative change of a reading in one
# step.
_PROJECTIONS, _LARGEST_CHANGE = 100, 0.5


def reading(place: int) -> Expression:
    return expressions.symbol(-1 - place)


def readings_in(residual: Expression) -> list[int]:
    return sorted(-1 - symbol for symbol in residual.symbols if symbol < 0)


def with_readings(residual: Expression, others: Mapping[int, Expression]) -> Expression:
    return residual.substituted({-1 - place: other for place, other in others.items()})


def is_affine(residual: Expression) -> bool:
    """Whether it is linear in the readings, with any coefficients."""
    is_rough = any(own.kind in expressions.ROUGH and readings_in(own) for own in residual.walk())
    slopes = (residual.derivative(-1 - place) for place in readings_in(residual))
    return not is_rough and not any(map(readings_in, slopes))


class ResidualEvaluator(Evaluator):
    """Where an expression stops being linear with constant coefficients, the linear forms in it
    become readings. `rows` has the form of each."""

    def __init__(
        self,
        variables: Sequence[str],
        unknowns: Sequence[str],
        parameters: Parameters,
    ) -> None:
        super().__init__(variables, unknowns, parameters, with_normal=True)
        self.rows: list[Form] = []

    def read(self, form: Form) -> Expression:
        if not form.has_unknown:
            return form.known
        if form.operator not in self.rows:
            self.rows.append(form.operator)
        return total(reading(self.rows.index(form.operator)), form.known)

    def _as_reading(self, form: Form) -> Form:
        return self._source(self.read(form)) if form.has_unknown else form

    def _argument(self, node: tree.Node, role: str) -> Form:
        return self._as_reading(self.scalar(node, role))

    def evaluate(self, node: tree.Node) -> Value:
        if not isinstance(node, tree.Product):
            return super().evaluate(node)
        # Constant factors go first, and so stay in a row: in `r*k*T_r`, k may have layers.
        factors = sorted(
            map(self.evaluate, node.factors), key=lambda v: any(f.has_source for f in entries(v))
        )
        return reduce(lambda left, right: self._multiply(left, right, node), factors)

    def _is_field(self, form: Form) -> bool:
        return form.has_unknown or bool(readings_in(form.source))

    def _times(self, left: Form, right: Form, node: tree.Node) -> Form:
        if all(form.has_unknown or form.has_source for form in (left, right)):
            left, right = self._as_reading(left), self._as_reading(right)
        return super()._times(left, right, node)

    def _partial(self, form: Form, *variables: str) -> Form:
        """A partial derivative, by the chain rule."""
        for variable in variables:
            source, form = form.source, super()._partial(form, variable)
            for place in readings_in(source) if variable in self._variables else ():
                change = self.read(super()._partial(self.rows[place], variable))
                form += self._source(product(source.derivative(-1 - place), change))
        return form

    def _call(self, node: tree.Call) -> Value:
        """The jump of a nonlinear f is f(r + [r]/2) − f(r − [r]/2), as a reading r on an interface
        is the mean of its two sides."""
        found = super()._call(node)
        if node.function != JUMP or JUMP in self._own_names or not isinstance(found, Form):
            return found
        inner, side = self.read(entries(self.evaluate(node.arguments[0]))[0]), self._scalars[SIDE]
        if not readings_in(found.source):
            return found
        jumps = {place: self.read(self.rows[place].scaled(side)) for place in readings_in(inner)}
        after, before = (
            with_readings(inner, {p: total(reading(p), product(half, j)) for p, j in jumps.items()})
            for half in (number(0.5), number(-0.5))
        )
        return self._source(total(after, negative(before)))


@lru_cache(maxsize=256)
def _with_slopes(residual: Expression, count: int, is_complex: bool) -> list[Expression]:
    """The residual, and its derivative in each reading. A complex reading counts as two real ones,
    since `abs` has no complex derivative."""
    if is_complex:
        parts = {
            p: total(reading(p), product(number(1j), reading(count + p))) for p in range(count)
        }
        residual, count = with_readings(residual, parts), 2 * count
    return [residual, *(residual.derivative(-1 - place) for place in range(count))]


@dataclass(frozen=True, eq=False)
class Tangent:
    """A residual F, linearised at each of n positions about the readings `jets` (n, J).

    F(r) = 0 becomes F'(jets)·r = F'(jets)·jets − F(jets), which is one step of Newton's method.
    """

    text: str
    residual: Expression
    jets: Array

    @property
    def _parts(self) -> Array:
        jets = self.jets
        return np.hstack([jets.real, jets.imag]) if np.iscomplexobj(jets) else jets

    def take(self, kept: Array | slice) -> Tangent:
        return replace(self, jets=self.jets[kept])

    def _evaluated(self, formulas: Sequence[Expression], positions: Array, values: Array) -> Array:
        symbols, zeros = [*positions.T, *values, *self._parts.T[::-1]], np.zeros(len(positions))
        with np.errstate(all="ignore"):
            return np.array([zeros + own.evaluate(symbols) for own in formulas], self.jets.dtype)

    def at(self, positions: Array, values: Array) -> tuple[Array, Array]:
        """F (n,), NaN where it has no value, and F' (n, J or 2J), which is zero at a cusp."""
        formulas = _with_slopes(self.residual, self.jets.shape[1], np.iscomplexobj(self.jets))
        found = self._evaluated(formulas, positions, values)
        return found[0], np.where(np.isfinite(found[1:]), found[1:], 0).T

    def rows(self, positions: Array, values: Array) -> tuple[Array, Array]:
        """The linearised condition: its factors F'(jets), and its value F'(jets)·jets − F(jets).

        Readings outside the domain of F, as under a root, are nudged until they are inside.
        """
        tangent, sizes = self, np.abs(self.jets).max(axis=0, initial=0)
        for nudge in _NUDGES:
            residuals, slopes = tangent.at(positions, values)
            if not (is_outside := ~np.isfinite(residuals)).any():
                return slopes, (slopes * tangent._parts).sum(axis=1) - residuals
            moved = self.jets + nudge * np.where(sizes > 0, sizes, 1)
            tangent = tangent._where(is_outside, moved)
        raise EPGPError(f"`{self.text}` has no finite value on its surface. Correct the formula.")

    def towards(self, jets: Array, positions: Array, values: Array, is_wary: bool) -> Tangent:
        """A damped step of Newton's method, to the `jets` of the field that this tangent gave.

        The step is halved where it would cross a pole of F, as of c/(K + c), onto another branch.
        If it `is_wary`, it crosses no turning point either, past which T⁴ has a false root, and is
        then projected onto the nearest zero of F. Without that, a T that is ten times too large
        would shrink by only a quarter in each solve.
        """
        signs = self._signs(positions, values, is_wary)

        def is_near(other: Tangent) -> Array:
            return np.asarray(~(signs * other._signs(positions, values, is_wary) < 0).any(axis=0))

        end = replace(self, jets=jets)
        for _ in range(MOST_STEPS):
            if (is_kept := is_near(end)).all():
                break
            end = end._where(~is_kept, (end.jets + self.jets) / 2)
        if not is_wary:
            return end
        zero = end._projected(positions, values)
        # Where every reading has to change much, the field says nothing about the nearest zero.
        is_like = (np.abs(zero.jets - end.jets) < _LARGEST_CHANGE * np.abs(end.jets)).any(axis=1)
        return end._where(is_like & is_near(zero), zero.jets)

    def _where(self, chosen: Array, jets: Array) -> Tangent:
        return replace(self, jets=np.where(chosen[:, None], jets, self.jets))

    def _signs(self, positions: Array, values: Array, with_slopes: bool) -> Array:
        """(k, n): the signs of the divisors in F and, `with_slopes`, of F'. They are zero for
        complex readings, which can go round a zero."""
        powers = (own.arguments for own in self.residual.walk() if own.kind == "^")
        formulas = [ZERO, *(base for base, exponent in powers if exponent.number.real < 0)]
        formulas += _with_slopes(self.residual, self.jets.shape[1], False)[1:] * with_slopes
        signs = np.sign(self._evaluated(formulas, positions, values).real)
        return np.asarray(signs * np.isrealobj(self.jets))

    def _projected(self, positions: Array, values: Array) -> Tangent:
        """The tangent at a zero of the residual, reached by short Gauss–Newton steps of least norm,
        in shares of each reading."""
        tangent, count, lengths = self, self.jets.shape[1], np.ones(len(positions))
        for _ in range(_PROJECTIONS):
            (residuals, slopes), sizes = tangent.at(positions, values), np.abs(tangent.jets)
            scaled = slopes * np.tile(sizes, slopes.shape[1] // count)
            with np.errstate(all="ignore"):
                shares = -(scaled.conj() * residuals[:, None]).real
                shares = np.nan_to_num(shares / np.sum(np.abs(scaled) ** 2, axis=1, keepdims=True))
            longest = np.abs(shares).max(axis=1)
            if (lengths * np.minimum(longest, _LARGEST_CHANGE)).max(initial=0) < 1e-3:
                break
            shares *= (lengths / np.maximum(longest / _LARGEST_CHANGE, 1))[:, None]
            steps = shares[:, :count] + (1j * shares[:, count:] if shares[0, count:].size else 0)
            trial = replace(self, jets=tangent.jets + sizes * steps)
            is_better = np.abs(trial.at(positions, values)[0]) < np.abs(residuals)
            tangent, lengths = tangent._where(is_better, trial.jets), lengths / (4 - 3 * is_better)
        return tangent
