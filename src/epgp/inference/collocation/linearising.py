"""An inexact equation near one field: its residual, the size of its terms, and its readings."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array, from_parts
from epgp.basis.blocks import Basis
from epgp.basis.system import System
from epgp.compute.features import Probe, superpose, total
from epgp.equations.inexact import InexactEquation
from epgp.problem.readings import Readings
from epgp.region import Region
from epgp.region.lattice import lattice
from epgp.solutions.space import Space

_DIFFERENCE_STEP = 1e-6
# The share of Chebyshev's crowding towards the faces, where a residual could otherwise hide.
_CROWDING = 0.85


def collocation_points(region: Region, system: System, count: int, shift: float) -> Array:
    """About `count` positions in the region, a little denser near the faces of the box."""
    share = 1.0
    for _ in range(2):
        even = 2 * lattice(int(count / share), system.dimension, shift) - 1
        points = np.sin(_CROWDING * np.pi / 2 * even) / np.sin(_CROWDING * np.pi / 2)
        inside = region.contains(positions := system.frame.positions(points))
        share = max(float(inside.mean()), 0.01)
    return np.asarray(positions[inside] if inside.any() else positions)


@dataclass(frozen=True, eq=False)
class Iterate:
    """A field with the coefficients of its space, and `draws` (features, s) of the doubt about
    it."""

    space: Space
    basis: Basis
    weights: Array
    draws: Array

    @property
    def values(self) -> Array:
        return self.space.system.values

    def at(self, values: Array) -> Iterate:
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

    def linearised(self, positions: Array) -> list[Linearised]:
        system = self.space.system
        frame, pde, points = system.frame, system.pde, system.frame.normalised(positions)
        own = self.read(Probe(points[:: 1 + len(points) // 100], system.identity))[:, 0]
        # A derivative that happens to vanish must not make its term look small.
        variations = frame.balance * np.maximum(own.std(axis=1), 1e-3 * np.abs(own).max(axis=1))
        variations = np.where(variations > 1e-9 * frame.balance, 0.1 * variations, frame.balance)
        found = []
        for equation in pde.inexact:
            operator = system.scaled(equation.operator(pde.frequencies, len(pde.unknowns)))
            jets = self.read(Probe(points, operator))
            least = [variations[u] / np.prod(frame.scale**orders) for u, orders in equation.jets]
            usual = np.hypot(np.sqrt(np.mean(np.abs(jets[:, 0]) ** 2, axis=1)), least)
            found.append(
                Linearised(equation, positions, self.values, jets[:, 0], jets[:, 1:], usual)
            )
        return found


@dataclass(frozen=True, eq=False)
class Linearised:
    """An equation at some positions, for `jets` (J, n) whose `usual` sizes are (J,).

    `draws` (J, s, n) are changes of the jets that are as likely as not.
    """

    equation: InexactEquation
    positions: Array
    values: Array
    jets: Array
    draws: Array
    usual: Array

    def residual_of(self, jets: Array) -> Array:
        return self.equation(self.positions, self.values, jets)

    @cached_property
    def jacobian(self) -> Array:
        """(J, n), or (2J, n) in the real and then the imaginary parts: `abs` is not analytic."""
        count, found = len(self.jets), []
        steps = _DIFFERENCE_STEP * (np.abs(self.jets) + 1e-3 * self.usual[:, None])
        for turn in (1, 1j)[: 1 + np.iscomplexobj(self.jets)]:
            changes = turn * np.eye(count)[:, :, None] * steps[:, None]
            ahead, behind = (self.residual_of(self.jets[:, None] + s * changes) for s in (1, -1))
            found.append((ahead - behind) / (2 * steps))
        return np.asarray(np.nan_to_num(np.vstack(found), nan=0.0, posinf=0.0, neginf=0.0))

    @cached_property
    def sizes(self) -> Array:
        """Of the terms at each position, if none of the jets vanished there."""
        sizes = self.usual @ np.abs(self.jacobian).reshape(-1, *self.jets.shape).max(axis=0)
        # Beside a far larger source, the differences round to zero.
        least = _DIFFERENCE_STEP * np.nan_to_num(np.abs(self.residual_of(self.jets)), posinf=0)
        return np.asarray(np.maximum(sizes + 0.1 * np.median(sizes), least) + 1e-300)

    @cached_property
    def relative(self) -> Array:
        """The residual over the size of the terms."""
        return np.asarray(self.residual_of(self.jets) / self.sizes)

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
        """jacobian·jets = jacobian·(these jets) − residual, over the size of the terms.

        Where the field has left the range of the equation's functions, they say nothing.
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
