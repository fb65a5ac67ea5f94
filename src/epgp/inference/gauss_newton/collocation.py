"""An inexact equation at collocation points, linearised about one field."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array, at_most, from_parts
from epgp.basis.blocks import Basis
from epgp.basis.frame import Frame
from epgp.basis.system import System
from epgp.compute.features import Probe, superpose, total
from epgp.equations.inexact import InexactEquation
from epgp.precision import NEGLIGIBLE, SLIGHT, TINY
from epgp.problem.enclosure import Enclosure
from epgp.problem.readings import Readings
from epgp.region import Region
from epgp.region.grading import Corner
from epgp.region.lattice import lattice
from epgp.settings import LEAST_SHARE, SOME_POINTS
from epgp.solutions.space import Space

# The share of Chebyshev's crowding towards the faces, where a residual could otherwise hide.
_CROWDING = 0.85


@dataclass(frozen=True, eq=False)
class Collocation:
    """An equation at some positions of one layer, whose box has the half-widths `scale`.

    The `weights` discount its residual near singular corners. The `tapers` discount the derivatives
    near corners and small holes, which would otherwise set the size of its terms everywhere.
    """

    equation: InexactEquation
    positions: Array
    scale: Array
    weights: Array
    tapers: Array


def _spread(region: Region, system: System, count: int, shift: float) -> Array:
    """About `count` positions in the region, a little denser near the faces of the box."""
    share = 1.0
    for _ in range(2):
        even = 2 * lattice(int(count / share), system.dimension, shift) - 1
        points = np.sin(_CROWDING * np.pi / 2 * even) / np.sin(_CROWDING * np.pi / 2)
        inside = region.contains(positions := system.frame.positions(points))
        share = max(float(inside.mean()), 0.01)
    return np.asarray(positions[inside] if inside.any() else positions)


def singular_corners(region: Region) -> list[Corner]:
    """The corners that have poles."""
    return [own for own in region.grading.corners if own.count] if region.grading else []


def _weights(region: Region, frame: Frame, positions: Array, order: int) -> Array:
    """The weight of the residual at each position. At the distance r from a singular corner, its
    effect on the far field is a power of r."""
    weights = np.ones(len(positions))
    for corner in singular_corners(region):
        distances = np.linalg.norm((positions - corner.position) / frame.scale, axis=1)
        weights = np.minimum(weights, distances ** (corner.power * (1 + order)))
    return weights


def collocations(
    enclosure: Enclosure, system: System, counts: Iterable[int], shift: float
) -> list[Collocation]:
    """Each inexact equation in each layer, at about that layer's count of lattice points."""
    found = []
    for (part, own), count in zip(enclosure.parts(system), counts, strict=False):
        positions = _spread(part.region, own, count, shift)
        for equation in own.pde.inexact:
            weights = _weights(enclosure.region, system.frame, positions, equation.order)
            tapers = weights * enclosure.region.details.scales(positions) ** equation.order
            found.append(Collocation(equation, positions, own.frame.scale, weights, tapers))
    return found


@dataclass(frozen=True, eq=False)
class State:
    """A field and the learned coefficients of its space. `draws` (features, s) are samples of the
    weights' posterior, less its mean."""

    space: Space
    basis: Basis
    weights: Array
    draws: Array

    @property
    def values(self) -> Array:
        return self.space.system.values

    def at(self, values: Array) -> State:
        """The exact equations have no learned coefficient, so their solutions stay."""
        system = replace(self.space.system, values=values)
        return replace(self, space=replace(self.space, system=system)) if len(values) else self

    def read(self, probe: Probe) -> Array:
        """(rows, 1 + s, n): the field and the draws, complex if they are."""
        copies = self.space.system.copies
        parts = superpose(self.basis, np.column_stack([self.weights, self.draws]), probe)
        parts[:, 0] += total(self.space.particular, probe)
        parts = parts.reshape(copies, -1, len(probe.points), parts.shape[1]).swapaxes(2, 3)
        return from_parts(parts)

    def linearised(self, sites: Iterable[Collocation]) -> list[Linearised]:
        return [self._linearised(site) for site in sites]

    def _linearised(self, site: Collocation) -> Linearised:
        system, equation = self.space.system, site.equation
        pde, balance = system.pde, system.frame.balance
        points = system.frame.normalised(site.positions)
        operator = system.scaled(equation.operator(pde.frequencies, len(pde.unknowns)))
        jets = self.read(Probe(points, operator))
        # A level says nothing of a term's size: u − 293 varies as much as u does.
        unknown = replace(self, space=replace(self.space, particular=()))
        field = unknown.read(Probe(at_most(points, SOME_POINTS), system.identity))[:, 0]
        # A derivative that happens to vanish must not make its term look small.
        variations = balance * np.maximum(
            field.std(axis=1), LEAST_SHARE * np.abs(field).max(axis=1)
        )
        variations = np.where(variations > NEGLIGIBLE * balance, variations, 10 * balance)
        least = [0.1 * variations[u] / np.prod(site.scale**orders) for u, orders in equation.jets]
        levels = jets[:, 0].mean(axis=1) * [not any(orders) for _, orders in equation.jets]
        varying = np.abs(jets[:, 0] - levels[:, None]) * site.tapers
        usual = np.hypot(np.sqrt(np.mean(varying**2, axis=1)), least)
        return Linearised(site, self.values, jets[:, 0], jets[:, 1:], usual)


@dataclass(frozen=True, eq=False)
class Linearised:
    """An equation F(jets) = 0 about some `jets` (J, n): the unknowns' values and derivatives.

    `usual` (J,) is how much each jet varies, and `draws` (J, s, n) are samples of their errors.
    """

    site: Collocation
    values: Array
    jets: Array
    draws: Array
    usual: Array

    @property
    def equation(self) -> InexactEquation:
        return self.site.equation

    @property
    def positions(self) -> Array:
        return self.site.positions

    def residual_of(self, jets: Array) -> Array:
        return self.equation(self.positions, self.values, jets)

    @cached_property
    def jacobian(self) -> Array:
        """(J, n), or (2J, n) in the real and then the imaginary parts: `abs` is not analytic."""
        count, found = len(self.jets), []
        steps = SLIGHT * (np.abs(self.jets) + LEAST_SHARE * self.usual[:, None])
        for turn in (1, 1j)[: 1 + np.iscomplexobj(self.jets)]:
            changes = turn * np.eye(count)[:, :, None] * steps[:, None]
            ahead, behind = (self.residual_of(self.jets[:, None] + s * changes) for s in (1, -1))
            found.append((ahead - behind) / (2 * steps))
        return np.asarray(np.nan_to_num(np.vstack(found), nan=0.0, posinf=0.0, neginf=0.0))

    @cached_property
    def sizes(self) -> Array:
        """Σ usual·|∂F/∂jet| at each position: the size of the terms, if no jet vanished there."""
        sizes = self.usual @ np.abs(self.jacobian).reshape(-1, *self.jets.shape).max(axis=0)
        # Beside a far larger source, the differences round to zero.
        least = SLIGHT * np.nan_to_num(np.abs(self.residual_of(self.jets)), posinf=0)
        sizes = np.maximum((sizes + 0.1 * np.median(sizes)) / self.site.weights, least)
        return np.asarray(sizes + TINY)

    @cached_property
    def relative(self) -> Array:
        """The residual over the size of the terms."""
        return np.asarray(self.residual_of(self.jets) / self.sizes)

    @property
    def misses(self) -> Array:
        """The size of the relative residual, and 1 at most."""
        return np.asarray(np.fmin(np.abs(self.relative), 1))

    @cached_property
    def curvature(self) -> Array:
        """The root mean square of what the linearisation leaves out of the draws, over the size of
        the terms. Statistical linearisation adds it to the random source."""
        if self.equation.is_linear or not self.draws.size:
            return np.zeros(len(self.positions))
        ahead, behind = (self.residual_of(self.jets[:, None] + s * self.draws) for s in (1, -1))
        left_out = np.abs((ahead + behind) / (2 * self.sizes) - self.relative)
        return np.asarray(np.sqrt(np.mean(np.fmin(left_out, 1) ** 2, axis=0)))

    def readings(self, system: System, deviations: Array) -> Readings:
        """The linearised equation as readings: jacobian·jets = jacobian·(these jets) − residual,
        over the size of the terms.

        A row is zero where the field has left the domain of the equation's functions.
        """
        is_valid, pde = np.isfinite(self.relative), system.pde
        mixing = np.where(is_valid, self.jacobian / self.sizes, 0)
        parts = np.vstack([self.jets.real, self.jets.imag][: system.copies])
        return Readings(
            (self.equation.text,),
            self.equation.operator(pde.frequencies, len(pde.unknowns)),
            self.positions,
            np.where(is_valid, (mixing * parts).sum(axis=0) - self.relative, 0)[None],
            deviations[None],
            np.arange(len(self.positions)),
            None,
            mixing.T,
        )
