"""Finding all the lowest eigenvalues to a few digits, by a block rational Krylov method.

At some nodes sₖ, the problem is solved with the wall values of many random waves. A combination
Σ cₖ·uₖ with Σ cₖ = 0 meets the homogeneous conditions, and the operator takes it to Σ cₖ·sₖ·uₖ. The
Ritz values of those combinations approach the eigenvalues, each as often as it is repeated.
"""

from __future__ import annotations

import logging
import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eig, null_space

from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials
from epgp.compute.features import Probe, features
from epgp.compute.ridge import REFINED
from epgp.diagnostics.exactness.gauge import Gauge
from epgp.inference.eigen.pencil import Pencil
from epgp.inference.rows.refinement import exact_model, pole_pass
from epgp.model.model import Model
from epgp.precision import NEGLIGIBLE, ROUNDING, SLIGHT, SOLVED, TINY
from epgp.problem.problem import Problem
from epgp.problem.surroundings import Around
from epgp.progress import tick
from epgp.region.cubature import Cubature
from epgp.search.spectrum_moves import dense_model
from epgp.settings import GROWTH, GROWTH_FEATURES
from epgp.solutions.poles.families import families
from epgp.solutions.space import Space
from epgp.solvers.data import Data
from epgp.solvers.evidence import Design
from epgp.solvers.ridge import RidgeFit

log = logging.getLogger(__name__)

# The relative residual to which the random values are met, and its least credible size.
_RESOLVED, _LEAST_RESIDUAL = 3e-4, SOLVED
# A direction counts if it is this many times its noise, and a Ritz value is settled once its
# residual is this share of it. Above the last share, not even its sign is known.
_SIGNAL, _SETTLED, _CREDIBLE = 30.0, 1e-2, 0.9
# Each new node lies so much beyond the last, or that share beside a Ritz value.
_NODE_RATIO, _ASIDE = 3.0, 0.013
# In units of the eigenvalue: nodes on the far side of zero, which find any modes there.
_SCOUTS = 1.1 * 8.0 ** np.arange(6)


@dataclass(frozen=True, eq=False)
class RitzPairs:
    """Values of s with their residuals, and the scaled unknowns (rows, values) at inner points."""

    values: Array
    residuals: Array
    shapes: Array

    def take(self, kept: Array | slice) -> RitzPairs:
        return RitzPairs(self.values[kept], self.residuals[kept], self.shapes[:, kept])


class RitzSurvey:
    def __init__(
        self, problem: Problem, around: Around | None, pencil: Pencil, count: int, seed: int
    ) -> None:
        self._problem, self._around, self._pencil, self._count = problem, around, pencil, count
        self._rng, self._refinement, self._scouts = np.random.default_rng(seed), 1, np.zeros(0)
        self._signal = _SIGNAL
        self.space = problem.space(problem.typical)
        system, region = self.space.system, problem.enclosure.region
        self.cubature = Cubature.of_region(region)
        least = (300 + 20 * count) * len(self.space.parts)
        rule = next(own for own in map(self.cubature.rule, range(20)) if len(own.weights) > least)
        volume, kept = rule.weights.sum(), self._rng.permutation(len(rule.weights))[: 3 * least]
        self.probe = Probe(system.frame.normalised(rule.positions[kept]), system.identity)
        # An unknown that the conditions fix only up to a constant, as a pressure, is left out.
        gauge = Gauge.of(Data(problem.with_conditions(0, problem.typical), self.space))
        open_ = gauge.columns(self.probe).reshape(system.unknowns, -1)
        self.is_fixed = np.abs(open_).max(axis=1, initial=0) < NEGLIGIBLE
        self._weights = np.outer(self.is_fixed, np.sqrt(rule.weights[kept])).reshape(-1, 1)
        # By Weyl's law, the wavenumber below which a scalar field has that many modes.
        size = system.dimension
        ball = np.pi ** (size / 2) / math.gamma(size / 2 + 1)
        self._least = 2 * np.pi * (count / ball / volume) ** (1 / size) * system.frame.scale.max()
        self._bands = np.geomspace(1, 6 * self._least + 20, 24 + 2 * count)
        self._waves = [self._random_waves(part) for part in self.space.parts]
        self._nodes, self._fields, self._errors = list[float](), list[Array](), list[Array]()

    def _random_waves(self, part: Space) -> Exponentials:
        """For each band a sum of plane waves, which need not solve the equations."""
        system, count = part.system, len(self._bands)
        ways = self._rng.standard_normal((count, 6, system.dimension))
        ways *= self._bands[:, None, None] / np.linalg.norm(ways, axis=2, keepdims=True)
        z = 1j * ways * system.frame.scale / self.space.system.frame.scale.max()
        heights = self._rng.standard_normal((count, 6, 1, system.unknowns, 2)).view(complex)
        # A constraint such as div u = 0 restricts the wall values too.
        matrix, symbols = system.pde.matrix, system.pde.parameter_symbols
        rows = [row for row in range(matrix.rows) if not matrix[row, :].has(*symbols)]
        if 0 < len(rows) < matrix.cols:
            constraints = system.scaled(matrix[rows, :])(z)[:, :, None]
            heights -= np.linalg.pinv(constraints) @ (constraints @ heights)
        return Exponentials(z, heights, np.zeros((1, system.dimension), dtype=int), paired=False)

    def _wavenumber(self, space: Space) -> float:
        found = [self._least]
        for part in space.parts:
            zoom = space.system.frame.scale.max() / part.system.frame.scale.max()
            rates = (
                own.shape(np.zeros((1, part.system.dimension)))[2] for own in families(part.system)
            )
            found += [zoom * abs(own[0].imag) for own in rates]
        return float(max(found))

    def _model(self, space: Space) -> tuple[Data, Model] | None:
        """The rows and the model of a solve, or None if it would be too large."""
        problem = replace(self._problem, typical=space.system.values)
        if around := self._around:
            corners = tuple(replace(own, count=2 * self._refinement) for own in around.corners)
            step = pole_pass(problem, space, around, self._refinement, corners)
            return (step.data, step.model) if step and step.data and step.model else None
        size = int(60 * space.system.unknowns * GROWTH**self._refinement)
        data = Data(problem.with_conditions(0, problem.typical, 3 * size), space)
        terms = dense_model(data, self._rng, features=size).terms
        return (data, exact_model(terms, data)) if size < GROWTH_FEATURES else None

    def _solved(self, data: Data, model: Model) -> tuple[Array, Array]:
        """The fields (rows, bands) with the waves' wall values, and their relative residuals."""
        fit = RidgeFit(model, Design.of(model.basis, data.held))
        # Conditions that hold the eigenvalue are read at one value, so that all nodes share them.
        probes, parts = data.on(self.space).held.probes, self.space.parts
        placed = map(self.space.placed, parts, self._waves)
        values = sum(features([own], probes) for own in placed)
        values = values / data.held.deviations(model.noise)[:, None]
        weights, errors = fit.ridge.explain(values, REFINED)
        fields = features(model.basis, [self.probe]) @ (model.scales[:, None] * weights)
        residuals = np.linalg.norm(errors, axis=0) / np.linalg.norm(values, axis=0)
        return fields * self._weights, residuals

    def _add(self, s: float) -> bool:
        """Solve at a node, finely enough for waves as short as its own. False if that fails."""
        tick("Looking for modes")
        space = self._problem.changed(self.space, self._pencil.eigenvalue(np.array([s])))
        is_needed, worst = self._bands <= max(1.2 * self._wavenumber(space), 2), np.inf
        if is_needed.all() and not space.is_finite:
            return False
        while found := self._model(space):
            before, (fields, errors) = worst, self._solved(*found)
            worst = float(np.median(errors[is_needed][-3:]))
            log.debug("node %.4g, %d features: %.1e", s, len(found[1].scales), worst)
            if worst < _RESOLVED or space.is_finite or (worst > before / 2 and worst < _SETTLED):
                self._nodes.append(s)
                self._fields.append(fields)
                self._errors.append(errors + _LEAST_RESIDUAL)
                return True
            self._refinement += 1
        return False

    @property
    def _size(self) -> float:
        """The reach of the nodes, apart from scouts."""
        return float(np.abs(np.setdiff1d(self._nodes, self._scouts)).max())

    def _scout(self, way: float) -> None:
        """Add nodes on the side of zero that has no waves. A mode there clings to a wall or a
        layer, and its eigenvalue may lie far out."""
        if self._pencil.is_signed and not len(self._scouts):
            self._scouts = -way * self._size * _SCOUTS[: None if self.space.is_finite else 1]
            for s in self._scouts:
                self._add(s)

    def _ritz_pairs(self) -> RitzPairs:
        """The real Ritz pairs of the solves so far. A polynomial pencil is linearised by stacking
        u, s·u, and so on."""
        degree, size = self._pencil.degree, self._size
        nodes, fields = np.array(self._nodes) / size, np.array(self._fields)
        powers = nodes[:, None] ** np.arange(degree)
        fields = (powers[:, :, None, None] * fields[:, None]).reshape(
            len(nodes), -1, fields.shape[2]
        )
        # Each field is divided by its error, so that all combinations have a noise of about 1.
        lengths = np.linalg.norm(fields, axis=1)
        noises = np.array(self._errors) * (np.median(lengths, axis=0) + lengths) + TINY
        noises *= np.hypot(1, nodes)[:, None]
        columns, images = [], []
        for own, noise in zip(fields.T, noises.T, strict=True):
            free = powers / noise[:, None]
            mixing = null_space(free.T / np.abs(free).max(axis=0)[:, None]) / noise[:, None]
            columns.append(own @ mixing)
            images.append(own @ (nodes[:, None] * mixing))
        both, sizes, _ = np.linalg.svd(np.block([columns, images]), full_matrices=False)
        plain, image = np.split(both[:, sizes > max(self._signal, ROUNDING * sizes[0])], 2)
        # The nearest square pencil (Ito and Murota) sends unresolved combinations to infinity.
        tests = np.linalg.svd(np.hstack([plain, image]), full_matrices=False)[0][
            :, : len(plain.T)
        ].T
        values, vectors = eig(tests @ image, tests @ plain)
        values, vectors = values[np.isfinite(values)], vectors[:, np.isfinite(values)]
        shapes, image = plain @ vectors, image @ vectors
        residuals = np.linalg.norm(image - shapes * values, axis=0) / np.linalg.norm(shapes, axis=0)
        # Rounding may turn a repeated value into a pair of complex ones.
        shapes = np.where(values.imag < 0, shapes.imag, shapes.real)[: self.probe.size]
        found = RitzPairs(size * values.real, size * (residuals + np.abs(values.imag)), shapes)
        return found.take(np.abs(values.imag) <= 10 * residuals + SLIGHT)

    def _lowest(self) -> tuple[RitzPairs, float, bool]:
        """The Ritz pairs within the bounds, from the longest waves on; the sign of s for short
        waves; and whether the settled ones pass the bounds."""
        pencil, found = self._pencil, self._ritz_pairs()
        found = found.take(found.residuals < _CREDIBLE * (np.abs(found.values) + pencil.unit))
        way = -1.0 if pencil.is_signed and np.sign(found.values).sum() < 0 else 1.0
        found = found.take(np.argsort(way * found.values))
        ends = found.values + np.outer([-1, 1], found.residuals + NEGLIGIBLE * pencil.unit)
        if not pencil.is_signed:
            found, ends = found.take(ends[1] > 0), ends[:, ends[1] > 0].clip(0)
        low, high = np.sort(pencil.eigenvalue(ends), axis=0)
        is_below, is_above = high < pencil.bounds[0], low > pencil.bounds[1]
        is_rising = np.diff(pencil.eigenvalue(way * pencil.unit * np.arange(1.0, 3)))[0] > 0
        is_past = (is_above if is_rising else is_below) & self._are_settled(found)
        return found.take(~is_below & ~is_above), way, bool(is_past.any())

    def _are_settled(self, pairs: RitzPairs) -> Array:
        return np.asarray(pairs.residuals < _SETTLED * (np.abs(pairs.values) + self._pencil.unit))

    def lowest(self) -> tuple[RitzPairs, bool]:
        """The settled pairs, and whether the first `count` are known to be all there are: the next
        has settled too, and a further node has added none."""
        pencil, count = self._pencil, self._count
        for s in _NODE_RATIO ** np.arange(pencil.degree + 1) * pencil.unit:
            self._add(s)
        nothing = RitzPairs(np.zeros(0), np.zeros(0), np.zeros((self.probe.size, 0)))
        found, last, passed = nothing, nothing, 0
        while pencil.degree < len(self._nodes) < 30 + 3 * count:
            found, way, is_past = self._lowest()
            wanted = found.take(slice(count + 1))
            log.debug("Ritz values %s, residuals %s", wanted.values, wanted.residuals)
            is_settled = self._are_settled(wanted)
            # An eigenvalue settles once nodes have passed it. What does not is noise.
            if (
                ~is_settled
                & (wanted.values > min(self._nodes))
                & (wanted.values < max(self._nodes))
            ).any():
                passed += 1
                self._signal *= 3 if passed > count and not self.space.is_finite else 1
            is_whole = is_settled.all() and (is_past or len(is_settled) > count)
            if is_whole and len(last.values) == len(wanted.values):
                changes = np.abs(last.values - wanted.values) - 3 * last.residuals
                if (changes < SLIGHT * (np.abs(wanted.values) + pencil.unit)).all():
                    return found.take(self._are_settled(found)), True
            last = wanted if is_whole else nothing
            if is_whole:
                self._scout(way)
            places = wanted.values if is_whole else wanted.values[~is_settled]
            if not self._add(self._next_node(places, way)):
                break
        return found.take(self._are_settled(found)), False

    def _next_node(self, places: Array, way: float) -> float:
        """The next node: beside that of the `places` which lies farthest from all nodes, or beyond
        the nodes if there are no places."""
        pencil, nodes = self._pencil, np.array(self._nodes)
        reach = _NODE_RATIO * self._size
        if not len(places):
            return float(way * reach)
        places = np.clip(places * (1 + _ASIDE * self._rng.uniform(0.5, 2)), -reach, reach)
        places = np.where(
            np.abs(places) < pencil.unit / 3, pencil.unit * self._rng.uniform(0.3, 0.9), places
        )
        places = places if pencil.is_signed else np.abs(places)
        gaps = np.abs(places[:, None] - nodes).min(axis=1) / (np.abs(places) + pencil.unit)
        return float(places[gaps.argmax()])
