"""Known functions of position: sources, boundary values and the shapes of walls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.equations.expansion import ExponentialTerms, expand
from epgp.equations.expressions import ZERO, Expression, apply
from epgp.equations.variables import time_axis
from epgp.errors import EPGPError
from epgp.precision import CANCELLED

Values = Sequence[float] | Array

# Smaller values are zero. As the units of a fit, the far tail of a pulse would overflow its peak.
_TAIL = 1e-75


@dataclass(frozen=True)
class Formula:
    """A function of the `variables` and of the `learned` parameters, in the user's units.

    The symbols of the expression are the variables and then the parameters. `text` is the
    equation or condition that it was read from.
    """

    text: str = field(compare=False)
    expression: Expression = field(repr=False)
    variables: tuple[str, ...]
    learned: tuple[str, ...] = ()

    @property
    def is_zero(self) -> bool:
        return self.expression == ZERO

    @cached_property
    def axes(self) -> tuple[int, ...]:
        """The variables that it depends on."""
        return tuple(i for i in range(len(self.variables)) if i in self.expression.symbols)

    @property
    def time(self) -> int | None:
        """The place of time among the variables."""
        return time_axis(self.variables)

    @property
    def uses_learned(self) -> bool:
        return len(self.axes) < len(self.expression.symbols)

    @property
    def parts(self) -> tuple[Formula, Formula]:
        """The real and the imaginary part."""
        if not self.expression.is_complex:
            return self, replace(self, expression=ZERO)
        real, imaginary = (apply(part, self.expression) for part in ("real", "imag"))
        return replace(self, expression=real), replace(self, expression=imaginary)

    @cached_property
    def partials(self) -> tuple[Expression, ...]:
        return tuple(map(self.expression.derivative, range(len(self.variables))))

    def __call__(self, positions: Array, values: Values = ()) -> Array:
        """The values (n,) at positions (n, d), with `values` for the learned parameters."""
        results = self.unchecked(positions, values)
        # Rounding may put a point of a wall just past the end of a root, as of sqrt(1 - x^2 - y^2).
        if np.isnan(results).any():
            steps = np.diag(CANCELLED * np.abs(positions).max(axis=0))
            for step in (*steps, *-steps):
                results = np.where(
                    np.isnan(results), self.unchecked(positions + step, values), results
                )
        return self._finite(np.where(np.abs(results) < _TAIL, 0, results), positions, "value")

    def gradient(self, positions: Array, values: Values = ()) -> Array:
        """The derivatives in the variables: (n, d)."""
        return self._finite(self.unchecked_gradient(positions, values), positions, "derivative")

    def unchecked(self, positions: Array, values: Values = ()) -> Array:
        """The values, with NaN or infinity where there is none."""
        return self._evaluate(self.expression, positions, values)

    def unchecked_gradient(self, positions: Array, values: Values = ()) -> Array:
        return np.stack([self._evaluate(p, positions, values) for p in self.partials], axis=1)

    def exponential_terms(
        self, centre: Array, scale: Array, values: Values = ()
    ) -> ExponentialTerms | None:
        """The formula as Σ terms[z][k]·ξ^k·exp(z·ξ), where ξ = (x − centre)/scale.

        A real one has both conjugates. It is None if there is no such sum of moderate length.
        """
        return expand(self.expression, centre, scale, self._numbers(values))

    def _numbers(self, values: Values) -> list[float]:
        if len(values) != len(self.learned) and self.uses_learned:
            raise EPGPError(f"`{self.text}` needs a value for each of {', '.join(self.learned)}.")
        return [float(value) for value in values]

    def _evaluate(self, expression: Expression, positions: Array, values: Values) -> Array:
        symbols = [*np.asarray(positions, dtype=float).T, *self._numbers(values)]
        with np.errstate(all="ignore"):
            return np.full(len(positions), expression.evaluate(symbols))

    def _finite(self, results: Array, positions: Array, what: str) -> Array:
        if not np.isfinite(results).all():
            position = positions[np.argwhere(~np.isfinite(results))[0, 0]]
            raise EPGPError(
                f"`{self.text}` has no finite {what} at {describe(self.variables, position)}. "
                "Correct the formula, or keep the domain away from there."
            )
        return results


def describe(variables: Sequence[str], position: Array) -> str:
    return ", ".join(f"{name} = {x:.6g}" for name, x in zip(variables, position, strict=True))
