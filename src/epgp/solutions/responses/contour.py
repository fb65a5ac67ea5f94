"""The inverse Laplace transform on a hyperbola, for transfer functions like those of diffusion.

The contour is s = shift + μ·(1.5 + sin(iu − angle)), with the trapezoidal rule in u (Weideman
and Trefethen, Math. Comp. 2007). Its nodes spread geometrically, so one sum serves every time.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.responses import BRIEF
from epgp.precision import HALF_DIGITS, ROUNDOFF, SLIGHT
from epgp.solutions.responses.courses import NoResponse

_VERTEX = 2.0  # μ times the span
# In units of μ. Without it, the double pole of a steady flux into a closed body would lie on the
# tip of the rule's strip, and cost four digits.
_CLEARANCE = 0.5
# In e-folds: the accuracy of the contour for a scan.
_SKETCH_DEPTH = 14.0
# The defect is measured at one rate only, so it counts so many times.
_SAFETY = 30.0


@dataclass(frozen=True)
class Contour:
    """A hyperbola for the inverse Laplace transform, for scaled times from the `instant` up to the
    `span`, with an error of exp(−depth).

    The transfer function must be bounded in the sector |arg(s − shift)| < π/2 + 2·angle. Only the
    upper half of the contour is kept, since the lower is its conjugate.
    """

    span: float
    angle: float = np.pi / 4
    shift: float = 0.0
    depth: float = 31.0
    instant: float = BRIEF

    @property
    def _step(self) -> float:
        return 2 * np.pi * self.angle / self.depth

    @cached_property
    def _arguments(self) -> Array:
        """The nodes' arguments, which end where a node decays to the error within an instant."""
        fastest = self.depth / self.instant / np.sin(self.angle)
        reach = np.log(2 * fastest * self.span / _VERTEX) + self._step
        return 1j * np.arange(self._step / 2, reach, self._step) - self.angle

    @cached_property
    def rates(self) -> Array:
        """The contour's nodes, and last a probe on the real axis, which has no weight."""
        shape = _CLEARANCE + np.append(1 + np.sin(self._arguments), 2)
        return np.asarray(self.shift + _VERTEX / self.span * shape)

    @cached_property
    def weights(self) -> Array:
        return np.append(self._step / np.pi * _VERTEX / self.span * np.cos(self._arguments), 0)

    @cached_property
    def steady_rates(self) -> Array:
        """The rates at which the steady problem is solved: the `rates`, and one for the limit."""
        return np.append(self.rates, np.abs(self.rates).max())

    def sketched(self) -> Contour:
        return replace(self, depth=_SKETCH_DEPTH, instant=SLIGHT)

    def cut(self, count: int) -> Contour:
        """The contour with only its first `count` nodes, and the instant that those resolve."""
        fastest = np.exp((count - 1) * self._step) * _VERTEX / (2 * self.span)
        return replace(self, instant=float(self.depth / fastest / np.sin(self.angle)))

    def moments(self, transfers: Array) -> Array:
        """Like `defects`, but for H times a rational function that falls like 1/s³, so that the
        test also holds for a contour whose fast nodes are cut off."""
        nodes, probe = self.rates[:-1] - self.shift, self.rates[-1] - self.shift
        fall = np.prod([(1 + k) * probe / (nodes + k * probe) for k in (0, 1, 3)], axis=0)
        sums = transfers[..., :-2] @ (self.weights[:-1] * fall / (probe - nodes))
        return np.asarray(np.abs(sums.real - transfers[..., -2].real))

    def error(self, defect: float) -> float:
        """The relative error of a response, from the largest relative defect of its solutions."""
        if not defect < HALF_DIGITS:
            raise NoResponse("A pole of the transform lies outside the contour.")
        return float(
            _SAFETY * (defect + 10 * np.exp(-self.depth)) + ROUNDOFF * np.exp(2 * self.shift)
        )

    def defects(self, transfers: Array) -> Array:
        """The residuals of Cauchy's integral formula at the probe, for transfer functions (...,
        steady rates).

        That is the error of their response to a step: from the quadrature rule, and from any pole
        that lies on the wrong side of the contour.
        """
        excess = transfers[..., :-1] - transfers[..., -1:].real
        sums = excess[..., :-1] @ (self.weights[:-1] / (self.rates[-1] - self.rates[:-1]))
        return np.asarray(np.abs(sums.real - excess[..., -1].real))
