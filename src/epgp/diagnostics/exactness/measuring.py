"""Measuring a fitted field against its conditions, its exact rows and its sources."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
import sympy
from scipy.spatial import KDTree

from epgp.arrays import Array, at_most, from_parts
from epgp.basis.blocks import Basis, basis_size
from epgp.basis.charts import adjoint
from epgp.basis.exponentials import exponential_blocks
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.system import System
from epgp.compute.evaluation import evaluate
from epgp.compute.features import Probe, exponentials, total
from epgp.diagnostics.exactness.gauge import Gauge
from epgp.equations.inexact import InexactEquation
from epgp.precision import NUMERICAL_ZERO
from epgp.problem.enclosure import importance, readings_at
from epgp.problem.readings import Readings, probe_of, real_values
from epgp.region import Boundary, Region
from epgp.region.quadrature import source_quadrature
from epgp.settings import MOST_POINTS, USUAL_POINTS
from epgp.solutions.fourier import fourier_lattice
from epgp.solvers.fields import Field

# The distance, in a box of width 2, within which exact rows are close.
_CLOSE = 0.1
# As a share of the box: how long after a sudden start its walls are first checked.
_SETTLED = 0.01
# Residuals are relative to the field's amplitude within these bounds, where the readings have the
# size 1. Resonance inflates the amplitude, and a thin layer hides it from the points inside.
_BLOWN_UP, VANISHED = 100.0, 1e-3


def root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.mean(np.abs(values) ** 2)))


@dataclass(frozen=True, eq=False)
class Residuals:
    """The residuals of one quantity at scaled `points` (n, d). `errors` are in units of the scaled
    unknowns, and `relative` is their root mean square over the size of the field."""

    points: Array
    errors: Array
    relative: float

    @property
    def worst_point(self) -> Array:
        return np.asarray(self.points[np.abs(self.errors).argmax()])


@dataclass(frozen=True, eq=False)
class MeanField:
    """The mean of a fit, with its size and its frequencies at scaled points `inside` the region.

    A residual is relative to the size that its terms would have in a generic field of that size and
    those frequencies. The actual terms would not do: a flux can be zero everywhere.
    """

    system: System
    field: Field
    particular: Basis
    inside: Array
    gauge: Gauge = Gauge()

    def gauged(self, gauge: Gauge) -> MeanField:
        """The mean less its projection on the `gauge`, which the conditions leave arbitrary."""
        if gauge.mixing is None:
            return self
        probe = Probe(self.sample, self.system.identity)
        known = (*self.particular, *gauge.cancelling(probe, self.at(probe)))
        return replace(self, particular=known, gauge=gauge)

    def at(self, probe: Probe) -> Array:
        return np.asarray(self.field.mean(probe) + total(self.particular, probe))

    def read(self, operator: sympy.ImmutableMatrix, positions: Array) -> Array:
        """(n, rows): an operator on the mean, in the user's units."""
        system = self.system
        found = self.at(Probe(system.frame.normalised(positions), system.scaled(operator)))
        return from_parts(found.reshape(system.copies, operator.rows, -1)).T

    @property
    def sample(self) -> Array:
        """An even sample of the points inside."""
        return at_most(self.inside, USUAL_POINTS)

    def jets(self, points: Array) -> Array:
        """(1 + d, unknowns, n): the mean, and its derivative along each axis."""
        dimension, unknowns = self.system.dimension, self.system.unknowns
        orders = np.eye(dimension + 1, dimension, -1, dtype=int)
        rows = np.eye((dimension + 1) * unknowns).reshape(-1, dimension + 1, unknowns)
        probe = Probe(points, PolynomialMatrix(orders, rows.swapaxes(0, 1)))
        return self.at(probe).reshape(dimension + 1, unknowns, -1)

    @cached_property
    def _scales(self) -> tuple[float, Array]:
        values = self.jets(self.sample)
        sizes = np.sqrt(np.mean(values**2, axis=2)).max(axis=1)
        # A large constant must not hide the residuals of what varies.
        amplitude = float(max(values[0].std(axis=1).max(), 1e-2 * sizes[0]))
        # Points that all lie on a zero of the field tell its slope, and no frequency.
        if amplitude <= NUMERICAL_ZERO * sizes.max():
            amplitude = float(sizes.max()) or 1.0
        return amplitude, sizes[1:] / amplitude

    @property
    def amplitude(self) -> float:
        return self._scales[0]

    @property
    def frequencies(self) -> Array:
        return self._scales[1]

    @cached_property
    def _reference(self) -> float:
        """The amplitude, unless the field has blown up far past its readings and its known part."""
        given = self.particular[: len(self.particular) - len(self.gauge.basis)]
        known = total(given, Probe(self.sample, self.system.identity))
        return min(self.amplitude, _BLOWN_UP * max(1.0, float(np.abs(known).max())))

    def residuals(
        self, blocks: Sequence[Readings], weights: Array | float = 1.0
    ) -> Iterator[Residuals]:
        """The residuals of each quantity in some blocks, times the `weights` of their points."""
        copies = self.system.copies
        for block in blocks:
            probe, shape = probe_of(self.system, block), (copies, *block.values.shape)
            terms = probe.term_sizes(self.frequencies).reshape(shape)[0]
            terms = np.where(terms > 0, terms, terms.max() or 1.0)
            reached = self.field.mean(probe) + total(block.felt(self.particular), probe)
            parts = (reached - real_values(block.values, copies)).reshape(shape)
            points = self.system.frame.normalised(block.positions)
            differences, terms = from_parts(parts), terms / weights
            for errors, wanted in zip(differences / terms, block.values / terms, strict=True):
                size = max(self._reference, root_mean_square(wanted) or VANISHED)
                yield Residuals(points, errors, root_mean_square(errors) / size)

    def swings(self, block: Readings) -> Residuals:
        """How far the mean oscillates between close exact rows, beyond the range of their values.

        Solutions that vanish at every row can be huge between them.
        """
        points, values = self.system.frame.normalised(block.positions), block.values[0]
        distances, nearest = (np.asarray(found)[:, 1] for found in KDTree(points).query(points, 2))
        own = np.flatnonzero(distances < _CLOSE)
        if not len(own):
            return Residuals(points[:1], np.zeros(1), 0.0)
        steps = block.positions[nearest[own]] - block.positions[own]
        # At the golden section, no wave that vanishes at every row has a node.
        between = replace(block.take(own), positions=block.positions[own] + 0.382 * steps)
        (found,) = self.residuals([between])
        size = probe_of(self.system, between).operator.row_sizes(self.frequencies)[0]
        allowed = (
            3 * np.abs(values[nearest[own]] - values[own]).max() + np.abs(values).max()
        ) / size
        excess = np.where(np.abs(found.errors) > max(allowed, 1), np.abs(found.errors), 0)
        return Residuals(found.points, excess, root_mean_square(excess))

    def of_equation(self, equation: InexactEquation, positions: Array) -> float:
        """The residual of a linear equation, over the size of its terms. In a field that has come
        to rest, each still counts as if it changed once over the box."""
        pde, values, frame = self.system.pde, self.system.values, self.system.frame
        jets = self.read(equation.operator(pde.frequencies, len(pde.unknowns)), positions).T
        sizes = np.zeros(len(positions))
        for slope, own, (unknown, orders) in zip(equation.slopes, jets, equation.jets, strict=True):
            usual = self.amplitude * frame.balance[unknown] / np.prod(frame.scale**orders)
            factor = replace(equation, residual=slope)(positions, values, jets)
            sizes += np.abs(factor) * (np.abs(own) + usual)
        return root_mean_square(equation(positions, values, jets) / sizes)

    def of_condition(self, region: Region, boundary: Boundary, count: int) -> Residuals:
        """A condition's residuals at fresh points; for a vector, of its worst component."""
        positions = region.sample(boundary, count, 1)
        if region.is_sudden and not boundary.shape.involves_time:
            # At the start itself the field has its initial values, which a wall need not suit.
            (start, end), time = region.box[:, ~region.is_space], positions[:, ~region.is_space]
            positions[:, ~region.is_space] = np.maximum(time, start + _SETTLED * (end - start))
        blocks = readings_at(boundary, positions, self.system.values, self.read)
        weights = (importance(region, self.system.pde, boundary, block) for block in blocks)
        each = (self.residuals([block], own) for block, own in zip(blocks, weights, strict=True))
        return max(chain(*each), key=lambda found: found.relative)


def source_residuals(system: System, particular: Basis, region: Region) -> Residuals:
    """The equations' residual in the region, as one error of the field at its worst point."""
    sources = system.sources
    rule = source_quadrature(sources, region.box, system.values)
    inside = region.contains(rule.positions)
    positions, shares = rule.positions[inside], rule.shares[inside]
    points, rows = system.frame.normalised(positions), len(sources)
    equations, spread = system.equations, exponential_blocks(particular)
    sizes = equations.row_sizes(np.zeros(system.dimension))[:, None]
    equations = equations.with_coefficients(equations.coefficients / sizes)
    wanted = np.array([source(positions, system.values) for source in sources]) / sizes
    reached = evaluate(spread, np.ones(basis_size(spread)), Probe(points, equations))
    left = reached.reshape(rows, -1) - wanted
    relative = np.sqrt((left**2 @ shares).sum() / ((wanted**2 @ shares).sum() or 1.0))
    error = _response(equations, points, left * shares)
    worst = points[[np.abs(left).max(axis=0).argmax()]]
    return Residuals(worst, np.array([error]), float(relative))


def _response(equations: PolynomialMatrix, points: Array, impulses: Array) -> float:
    """About how large a field the `impulses` (equations, points) drive, by Parseval's identity.

    The symbol is averaged over decays by one e-fold, since a finite box sees no sharper resonance.
    """
    dimension = points.shape[1]
    z = fourier_lattice(MOST_POINTS, np.arange(dimension), dimension, 2.0)
    spectrum = (impulses @ exponentials(points, -z)).T[..., None]
    symbols = equations(z + np.vstack([np.eye(dimension), -np.eye(dimension)])[:, None])
    stiffness = (symbols @ adjoint(symbols)).mean(axis=0)
    return 2 * float(
        np.sqrt(np.abs(adjoint(spectrum) @ np.linalg.pinv(stiffness) @ spectrum).sum())
    )
