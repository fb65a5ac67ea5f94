"""Structural identifiability: which combinations of the coefficients can change what is
observed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from epgp.arrays import Array
from epgp.basis.charts import Chart, adjoint
from epgp.basis.polynomials import PolynomialMatrix
from epgp.precision import DIFFERENCE_STEP, NEGLIGIBLE, SLIGHT, TINY
from epgp.problem.problem import Problem
from epgp.problem.readings import count_readings, probe_of, real_values, remainders
from epgp.solutions.determined import DeterminedSpace
from epgp.solutions.space import Space

# A front may have to move far before any sensor sees it.
_LONG_STEP = 1.0
# The slowest modes of an open start, whose rates show the coefficients.
_MODES = 4


def _charts(space: Space) -> list[Chart]:
    return [chart for part in space.parts for chart in part.system.charts]


def _norms(rows: Array) -> Array:
    return np.asarray(np.linalg.norm(rows, axis=1, keepdims=True) + TINY)


def _fingerprint(problem: Problem, space: Space, points: list[Array], size: Array) -> Array:
    """A vector that determines the observable solutions, and does not depend on the multipliers'
    basis. Its Jacobian in the coefficients has the rank of the identifiable combinations."""
    system, is_layered = space.system, problem.pde.layering
    anywhere = np.linspace(0.7, 1.9, system.dimension) * (1 + 1j)
    measured = count_readings(problem.measured) * system.copies
    marks, operators = [(problem.observations(space).values / size)[:measured]], []
    for block in remainders(system, space.particular, problem.readings):
        probe, values = probe_of(system, block), real_values(block.values, system.copies)
        operator, rows = probe.operator, probe.operator(anywhere)
        if block.is_measured:
            marks.append(probe.points)
            if is_layered:
                # The scale of an operator matters only where something is read.
                norm = np.linalg.norm(rows) or 1
                marks += [rows / norm, np.log(norm) * values.any()]
        elif probe.mixing is not None:
            # A condition says the same after it is multiplied by any factor.
            mixed = probe.mixing @ rows
            marks.append(np.column_stack([mixed, values]) / _norms(mixed))
            operator = operator.with_coefficients(operator.coefficients / _norms(rows))
        operators.append(operator)
    observed = system.identity if is_layered else PolynomialMatrix.stack(operators)
    for wall in getattr(space, "walls", ()):
        marks.append((rows := wall.operator(anywhere)) / _norms(rows))
    if isinstance(space, DeterminedSpace) and space.modes:
        marks.append(np.arcsinh(space.modes.frequencies[:_MODES, 0].real))
    for chart, old in zip(_charts(space), points, strict=True):
        z = chart.nearest(old)
        seen = chart.solutions(z).apply(observed).coefficients
        left, sizes, _ = np.linalg.svd(seen.reshape(len(z), -1, seen.shape[-1]), False)
        left = left * (sizes > NEGLIGIBLE * np.abs(observed.row_sizes(z)).max())[:, None]
        visible = left.any(axis=(1, 2))[:, None]
        marks += [visible * z / (np.abs(old) + NEGLIGIBLE), left @ adjoint(left)]
    flat = np.concatenate([np.ravel(mark) for mark in marks])
    return np.concatenate([flat.real, flat.imag])


def determined_powers(problem: Problem, values: Array) -> Array:
    """Rows of exponents a, such that the observed quantities depend on the coefficients only
    through the products Π values^a.

    They span the row space of a Jacobian in the logarithms, and are in reduced echelon form with
    the last coefficients as pivots.
    """
    space, rng = problem.space(values), np.random.default_rng(0)
    points = []
    for chart in _charts(space):
        z = chart.points(rng.normal(size=(3, chart.dimension)) * (1 + 2j)).reshape(
            -1, len(problem.box[0])
        )
        points.append(z[np.isfinite(z).all(axis=1)])
    columns, size = [], problem.observations(space).spread
    for change in np.eye(len(values)):
        # A jump must move far enough to pass a reading.
        for step in (DIFFERENCE_STEP, _LONG_STEP)[: 1 + problem.enclosure.has_fronts]:
            beside = (values * np.exp(sign * step * change) for sign in (1, -1))
            ahead, behind = (
                _fingerprint(problem, problem.changed(space, own), points, size) for own in beside
            )
            if np.linalg.norm(column := (ahead - behind) / (2 * step)) > SLIGHT:
                break
        columns.append(column)
    jacobian = np.array(columns).T
    norms = np.linalg.norm(jacobian, axis=0)
    norms = np.where(norms > NEGLIGIBLE, norms, np.inf)
    _, sizes, rows = np.linalg.svd(jacobian / norms, full_matrices=False)
    return _echelon(rows[sizes > SLIGHT] * np.where(np.isfinite(norms), norms, 0))


def _echelon(rows: Array) -> Array:
    rows, done = rows / np.abs(rows).max(axis=1, keepdims=True, initial=TINY), 0
    for column in reversed(range(rows.shape[1])):
        if done < len(rows) and np.abs(rows[done:, column]).max() > NEGLIGIBLE:
            pivot = done + int(np.abs(rows[done:, column]).argmax())
            rows[[done, pivot]] = rows[[pivot, done]]
            rows[done] /= rows[done, column]
            others = np.arange(len(rows)) != done
            rows[others] -= np.outer(rows[others, column], rows[done])
            done += 1
    return np.asarray(np.where(np.abs(rows) > 1e-5, rows, 0)[::-1])


def pivots(powers: Array) -> Array:
    """Whether each coefficient leads a row. Holding the others fixed loses nothing."""
    leading = [np.flatnonzero(row)[-1] for row in powers]
    return np.isin(np.arange(powers.shape[1]), leading)


def unseen_moves(powers: Array) -> Iterator[Array]:
    """A basis of the null space of `powers`: changes of the log coefficients that no reading
    shows."""
    leading = pivots(powers)
    for column in np.flatnonzero(~leading):
        move = np.eye(len(leading))[column]
        move[leading] = -powers[:, column]
        yield move


def _is_simple(numbers: Array) -> bool:
    return all(abs(Fraction(x).limit_denominator(4) - x) < 1e-3 for x in numbers)


def combination(names: Sequence[str], powers: Array, values: Array) -> tuple[str, float, Array]:
    """A row of `determined_powers` as text, with its value and its gradient in the coefficients."""
    used = np.flatnonzero(powers)[::-1]
    slopes = powers / values * values[used[0]]
    if not _is_simple(powers) and _is_simple(slopes):
        terms = (
            f"{slopes[i]:+.3g}*{names[i]}".replace("+1*", "+").replace("-1*", "-") for i in used
        )
        text = " ".join(f"{term[0]} {term[1:]}" for term in terms).removeprefix("+ ")
        return text, float(np.round(slopes, 3) @ values), slopes
    powers = np.round(powers, 3)
    factors = (
        "*/"[int(powers[i] < 0)]
        + names[i]
        + (f"^{abs(powers[i]):g}" if abs(powers[i]) != 1 else "")
        for i in used
    )
    value = float(np.prod(np.abs(values) ** powers) * np.prod(np.sign(values)[powers % 2 == 1]))
    return "".join(factors)[1:], value, value * powers / values
