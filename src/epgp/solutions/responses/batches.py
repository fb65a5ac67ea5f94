"""The response of ODEs to their sources, at many values of the learned coefficients at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.signals import Filters, Signal
from epgp.basis.system import System
from epgp.compute.features import Probe
from epgp.precision import NEGLIGIBLE
from epgp.solutions.responses.courses import NoResponse, signal_of
from epgp.solutions.responses.odes import GROWING, by_course

# Relative to a root's size: the offset at which its residue is read, and the rate that stands for
# infinity.
_NEAR, _FAR = 1e-4, 1e7


@dataclass(frozen=True, eq=False)
class OpenResponses:
    """The responses at the readings of some `probes`, for a `system` with open coefficients and
    simple roots.

    They start from rest at the first reading, and so differ from a fit's by a free solution.
    """

    system: System
    probes: Sequence[Probe]

    @cached_property
    def _times(self) -> tuple[Array, Array]:
        every = np.concatenate([probe.points[:, 0] for probe in self.probes])
        return np.unique(every, return_inverse=True)

    @cached_property
    def _signals(self) -> list[Signal]:
        system, times, courses = self.system, self._times[0], by_course(self.system)
        if any(own.symbols - {0} for own in courses) or system.equations.rows != system.unknowns:
            raise NoResponse("A course has a learned coefficient, or a function is free.")
        signals = (signal_of(own, system.frame, 0, system.values, True) for own in courses)
        return [own.since(times[0]).until(times[-1] + NEGLIGIBLE) for own in signals]

    @property
    def pieces(self) -> int:
        """The number of pieces and times that each root's filters cover, as a measure of the
        work."""
        return sum(len(own.widths) + len(self._times[0]) for own in self._signals)

    def _read(self, rates: Array, values: Array, factors: Array) -> list[Array]:
        """For each probe, (batch, k, rows): its operator times A⁻¹·factors, at rates (batch, k)."""
        z = np.concatenate([rates[..., None], values[:, None].repeat(rates.shape[1], 1)], axis=2)
        matrix = self.system.equations(z)
        matrix[~(np.abs(np.linalg.det(matrix)) > 0)] = np.nan
        solved = np.linalg.solve(matrix, factors[:, None, :, None] + 0j)
        return [(probe.operator(rates[..., None]) @ solved)[..., 0] for probe in self.probes]

    def _filtered(self, signal: Signal, roots: Array) -> Array:
        """The signal convolved with exp(root·t): (batch, roots, times). Of two conjugate roots, one
        counts twice and the other is zero."""
        times = self._times[0]
        found = np.zeros((*roots.shape, len(times)), dtype=complex)
        heights = np.where(np.abs(roots.imag) < NEGLIGIBLE * np.abs(roots), 0, np.sign(roots.imag))
        for clock in (1, -1):
            if (own := (heights >= 0) & ((roots.real <= GROWING) == (clock > 0))).any():
                filters = Filters(signal if clock > 0 else signal.reversed, clock * roots[own])
                located = filters.signal.located(clock * times)
                each = np.vstack([filters.at(*located, 0, chunk) for chunk in filters.chunks])
                found[own] = each * (clock * (1 + heights[own]))[:, None]
        return found

    def __call__(self, roots: Array, values: Array) -> Array:
        """The responses (batch, readings), for rows of coefficients and their roots (batch,
        count)."""
        (times, places), count = self._times, roots.shape[1]
        arms, ends = (
            _NEAR * (np.abs(roots.real) + 1),
            np.cumsum([len(p.points) for p in self.probes]),
        )
        far = _FAR * (1 + np.abs(roots).max(axis=1, keepdims=True))
        found = [np.zeros((len(values), p.operator.rows, len(p.points))) for p in self.probes]
        for signal, shapes in zip(self._signals, by_course(self.system).values(), strict=True):
            factors = np.zeros((len(values), self.system.unknowns))
            for row, shape in shapes.items():
                factors[:, row] = shape.evaluate([0.0, *values.T])
            courses, direct = self._filtered(signal, roots), signal.at(*signal.located(times))
            read = self._read(np.hstack([roots + arms, roots - arms, far]), values, factors)
            for total, own, at in zip(found, read, np.split(places, ends), strict=False):
                residues = (own[:, :count] - own[:, count:-1]) * arms[..., None] / 2
                total += (residues.swapaxes(1, 2) @ courses[..., at]).real
                total += own[:, -1, :, None].real * direct[at]
        return np.hstack(
            [
                own.reshape(len(own), -1)
                if p.mixing is None
                else np.einsum("bqn,nq->bn", own, p.mixing)
                for own, p in zip(found, self.probes, strict=True)
            ]
        )
