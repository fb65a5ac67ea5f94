"""The lowest modes of a problem, each as a fit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import sympy
from scipy.linalg import qr, solve_triangular

from epgp.arrays import Array
from epgp.compute.evaluation import evaluate
from epgp.compute.features import Probe
from epgp.diagnostics.exactness.check import PRECISE
from epgp.inference.eigen.pencil import Pencil, homogeneous_problem
from epgp.inference.eigen.polishing import Pinned, polished, unrefined
from epgp.inference.eigen.survey import RitzPairs, RitzSurvey
from epgp.inference.fitted import Fitted
from epgp.inference.result import result
from epgp.precision import NEGLIGIBLE, ROUNDING
from epgp.problem.estimates import Alternative, Coefficients
from epgp.problem.problem import Problem
from epgp.problem.readings import Readings
from epgp.problem.request import Request
from epgp.problem.surroundings import Around, surroundings
from epgp.region import build_region
from epgp.solutions.poles.families import obstacle

# Ritz values that are nearer than this share of their size are polished together.
_NEIGHBOURS = 1e-3
# The default tolerance on a mode's residual, and the residual from which there is no mode.
_TOLERANCE, _NO_MODE = 1e-8, 0.1
# A mode's size is integrated until it changes by so little, or costs so many points times features.
_SIZE_TOLERANCE, _MOST_ENTRIES = NEGLIGIBLE, 1e6


def _around(problem: Problem) -> Around | None:
    rows = problem.with_conditions(0, problem.typical)
    parts = rows.space(problem.typical).parts
    return (
        None if any(obstacle(own.system) for own in parts) else surroundings(rows, problem.typical)
    )


@dataclass(eq=False)
class ModeSearch:
    """Refines Ritz pairs into modes. Each starts from the poles that the one before needed."""

    problem: Problem
    pencil: Pencil
    around: Around | None
    survey: RitzSurvey
    request: Request
    goal: Request  # with the tolerance that is within reach
    has_failed: bool = False  # whether a Ritz value has led to no mode

    def _pins(self, pairs: RitzPairs) -> tuple[Readings, ...]:
        """A pinned reading for each mode, at the points where the modes differ most, by pivoted
        QR."""
        pde, points = self.problem.pde, self.survey.probe.points
        shapes, frame = np.linalg.qr(pairs.shapes)[0], self.survey.space.system.frame
        rows, pins = qr(shapes.T, mode="r", pivoting=True)[1][: len(pairs.values)], []
        for number, (unknown, point) in enumerate(zip(*np.divmod(rows, len(points)), strict=True)):
            operator = sympy.ImmutableMatrix.eye(len(pde.unknowns))[int(unknown), :]
            given = frame.positions(points[[point]]), np.ones((1, 1)), np.zeros((1, 1))
            pins.append(Readings((pde.unknowns[unknown],), operator, *given, np.array([number])))
        return tuple(pins)

    def _orthonormal(self, pinned: Pinned, vectors: Array) -> tuple[Array, float]:
        """Values at the pins for orthogonal modes with a mean square of 1, and the relative error
        of the cubature behind that."""
        system, basis, grams = pinned.data.space.system, pinned.model.basis, list[Array]()
        weights = pinned.solutions[0] @ vectors
        identity = system.scaled(sympy.ImmutableMatrix(np.diag(self.survey.is_fixed * 1)))
        while True:
            rule = self.survey.cubature.rule(len(grams))
            probe = Probe(system.frame.normalised(rule.positions), identity)
            fields = np.array([evaluate(basis, own, probe) for own in weights.T])
            grams.append(
                fields * np.tile(rule.weights, identity.rows) @ fields.T / rule.weights.sum()
            )
            change = float(np.abs(grams[-1] - grams[-2:][0]).max() / np.abs(grams[-1]).max())
            if grams[1:] and (
                change < _SIZE_TOLERANCE or probe.size * len(weights) > _MOST_ENTRIES
            ):
                break
        vectors = solve_triangular(np.linalg.cholesky(grams[-1]), vectors.T, lower=True).T
        return vectors * np.sign(
            vectors[np.abs(vectors).argmax(axis=0), range(len(weights.T))]
        ), change

    def _frozen(self, pinned: Pinned, vectors: Array, std: float, mixed: Array) -> Iterator[Fitted]:
        """The modes with these `vectors` of values at the pins, and an eigenvalue of this `std`.

        Their uncertainty includes that of their size, and an admixture of the neighbouring modes,
        whose values at the pins are `mixed`.
        """
        vectors, doubt = self._orthonormal(pinned, vectors)
        system, model = pinned.data.space.system, pinned.model
        nothing = Alternative(system, (), np.zeros(0))
        for own in vectors.T:
            fit = pinned.with_pins(own)
            found = result(fit.annotated(wide=model), self.request, np.random.default_rng(0))
            errors = pinned.solutions[0] @ np.column_stack([doubt * own, np.abs(own).max() * mixed])
            pairs = tuple(
                (Alternative(system, tuple(model.basis), 2 * e), nothing) for e in errors.T
            )
            covariance = np.full((len(system.values),) * 2, std**2)
            yield replace(
                found,
                count=0,
                readings=fit.readings[len(own) :],
                log_evidence=0.0,
                coefficients=Coefficients(covariance, (), pairs),
            )

    def _rigid(self, pins: tuple[Readings, ...]) -> list[Fitted]:
        """The modes with the eigenvalue zero. Solutions merge there, so they come from the system
        with that value given."""
        pde, region = self.problem.pde, self.problem.enclosure.region
        still = pde.with_parameters({pde.learned[0]: 0})
        inside = self.survey.space.system.frame.positions(self.survey.probe.points)
        region = build_region(
            still, region.texts, region.box, [(1, np.arange(len(inside)), inside)]
        )
        problem = replace(homogeneous_problem(still, region), readings=pins)
        pinned = unrefined(problem, _around(problem), self.request)
        _, sizes, turn = np.linalg.svd(np.linalg.qr(pinned.solutions[1], "r"))
        vectors = turn[np.count_nonzero(sizes > PRECISE) :].T
        return list(self._frozen(pinned, vectors, 0.0, vectors[:, :0])) if vectors.size else []

    def _of_cluster(self, pairs: RitzPairs) -> Iterator[Fitted]:
        pencil, pins = self.pencil, self._pins(pairs)
        is_zero = np.abs(pairs.values) < 3 * pairs.residuals + NEGLIGIBLE * pencil.unit
        rigid = self._rigid(pins) if is_zero.any() and pencil.power > 0 else []
        yield from rigid
        values = pencil.eigenvalue(pairs.values)
        places, margins = values.argsort().argsort(), self._margins(pairs)
        limits = np.sort(pencil.eigenvalue(pairs.values + np.outer([-1, 1], margins)), None)[
            [0, -1]
        ]
        left = np.setdiff1d(
            range(len(values)), np.abs(pairs.values).argsort()[: len(rigid)]
        ).tolist()
        while left:
            value, place = values[left[0]], int(places[left[0]])
            size = (
                abs(value) + abs(float(pencil.eigenvalue(pencil.unit))) * (pencil.power == 1) / 30
            )
            problem = replace(self.problem, readings=pins, typical=np.array([value]))
            root, fit = polished(problem, self.around, self.goal, place, size, limits)
            deviations = np.hypot(root.errors, root.shifts)
            doubt = deviations[place] / size
            is_none = max(fit.check.worst, 3 * doubt) > _NO_MODE
            self.has_failed |= is_none
            if not (self.problem.layout or is_none):
                self.problem = replace(fit.problem, readings=())
                self.goal = replace(
                    self.goal, tolerance=max(3 * fit.check.worst, self.goal.tolerance or 0)
                )
            gaps = np.abs(root.shifts - root.shifts[place])
            is_same = gaps <= 2 * (root.errors + root.errors[place]) + ROUNDING * size
            is_same &= np.isin(range(len(gaps)), places[left])
            left = [own for own in left if not is_same[places[own]]]
            std = float(deviations[is_same].max())
            others = root.vectors[:, ~is_same] * (std / np.maximum(gaps[~is_same], std))
            if not is_none:
                yield from self._frozen(root.pinned, root.vectors[:, is_same], std, others)

    def _margins(self, pairs: RitzPairs) -> Array:
        sizes = _NEIGHBOURS * np.abs(pairs.values) + NEGLIGIBLE * self.pencil.unit
        return np.asarray(sizes + pairs.residuals)

    def modes(self, pairs: RitzPairs) -> Iterator[Fitted]:
        margins = self._margins(pairs)
        is_apart = np.abs(np.diff(pairs.values)) > margins[1:] + margins[:-1]
        for own in np.split(np.arange(len(pairs.values)), 1 + np.flatnonzero(is_apart)):
            yield from self._of_cluster(pairs.take(own)) if len(own) else ()


def find_modes(problem: Problem, count: int, request: Request) -> tuple[list[Fitted], bool]:
    """Up to `count` of the modes with the longest waves; and whether they are known to lack
    none."""
    pencil = Pencil.of(problem)
    around = _around(problem := pencil.at(problem, pencil.unit))
    survey = RitzSurvey(problem, around, pencil, count, request.seed)
    pairs, is_whole = survey.lowest()
    goal = replace(request, tolerance=request.tolerance or _TOLERANCE)
    search, (low, high) = ModeSearch(problem, pencil, around, survey, request, goal), pencil.bounds
    name = problem.pde.learned[0]
    found = (own for own in search.modes(pairs) if low <= own.estimates[name].value <= high)
    fits = sorted(islice(found, count), key=lambda own: own.estimates[name].value)
    return fits, is_whole and not search.has_failed
