"""The coefficients of a large field: a scan on its longest waves, then Gauss–Newton steps.

The field's slope in each coefficient is a column of the border, so each stage gives a step. Long
waves have broad minima, and each stage's band is found at the coefficients of the one before.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from epgp.arrays import Array
from epgp.compute.features import Probe
from epgp.inference.coefficients.uncertainty import BROAD
from epgp.inference.lattices.stages import Setting
from epgp.precision import DIFFERENCE_STEP
from epgp.problem.estimates import Alternative, Coefficients
from epgp.problem.ranges import Ranges
from epgp.progress import show_coefficients
from epgp.settings import CLEAR_DEVIATIONS
from epgp.solvers.lattices.design import lattice_values
from epgp.solvers.lattices.field import LatticeField
from epgp.solvers.lattices.solution import LatticeSolution

# In the logarithm: the step of a central difference.
_DIFFERENCE = DIFFERENCE_STEP
# A step of fewer deviations ends the descent.
_ARRIVED = CLEAR_DEVIATIONS
# In the logarithm: the deviation from which a coefficient is not determined.
_UNDETERMINED = 0.3


def _slope(values: Callable[[Probe], Array], probe: Probe) -> Array:
    return np.asarray(values(probe)[0])


@dataclass(eq=False)
class Descent:
    """Gauss–Newton steps in the coefficients, taken in `Ranges.to_steps`. The `slopes` are the
    derivatives of the last stage's mean in them."""

    ranges: Ranges
    slopes: tuple[Callable[[Probe], Array], ...] = ()
    _is_far: bool = True

    def _beside(self, setting: Setting, step: Array) -> Setting:
        place = self.ranges.to_steps(setting.data.space.system.values) + step
        return setting.at(self.ranges.to_values(place))

    def _stepped(self, setting: Setting, solution: LatticeSolution) -> Setting:
        """The setting after the solution's step s, which is damped to sign(s)·log(1 + |s|).

        Where a coefficient is far too small, the field is nearer to linear in it than in its
        logarithm. A step that the noise could have made is shortened too.
        """
        step, doubt = solution.coefficient_steps, np.abs(np.diagonal(solution.covariance))
        step = step * (step**2 + BROAD**2) / (step**2 + BROAD**2 + _ARRIVED**2 * doubt)
        step = np.sign(step) * np.log1p(np.abs(step))
        values = self._beside(setting, step).data.space.system.values
        show_coefficients(setting.data.problem.pde.learned, values)
        return setting.at(self.ranges.clipped(values))

    def moved(self, setting: Setting, solution: LatticeSolution) -> tuple[Setting, bool]:
        """The setting after the solution's step, and whether that was a long one."""
        prior, step, slopes = solution.prior, solution.coefficient_steps, []
        is_far = not len(step) or step @ np.linalg.solve(solution.covariance, step) > _ARRIVED**2
        setting = self._stepped(setting, solution) if len(step) else setting
        weights = prior.split(solution.mean[None])[0] / (2 * _DIFFERENCE)
        for way in _DIFFERENCE * np.eye(len(self.ranges.guess)):
            sides = (self._beside(setting, sign * way).branches for sign in (1, -1))
            blocks = tuple(b for own in sides for b in own.continued(prior.lattice).blocks)
            both = replace(prior.lattice, blocks=blocks), np.hstack([weights, -weights])
            slopes.append(partial(_slope, partial(lattice_values, *both, prior.accuracy)))
        self.slopes, self._is_far = tuple(slopes), bool(is_far)
        return setting, self._is_far

    def finished(
        self, setting: Setting, solution: LatticeSolution, field: LatticeField
    ) -> tuple[LatticeField, Coefficients]:
        """The field in the `setting` after the last step, and the doubt by Laplace's
        approximation."""
        ranges = self.ranges
        field = replace(field, lattice=setting.branches.continued(field.lattice))

        def mean(step: Array) -> Alternative:
            other = self._beside(setting, step)
            basis = other.branches.continued(field.lattice).weighted(field.weights)
            ones = np.ones(sum(block.size for block in basis))
            return Alternative(other.data.space.system, tuple(basis), ones)

        # The last step shows how far the descent may still have to go.
        step = solution.coefficient_steps
        variances, turn = np.linalg.eigh(solution.covariance + self._is_far * np.outer(step, step))
        axes = turn * np.sqrt(np.abs(variances))
        values = setting.data.space.system.values
        root = np.hypot(values - ranges.origin, ranges.smallest)[:, None] * axes
        moves = axes / np.maximum(np.linalg.norm(axes, axis=0), 1)
        pairs, covariance = tuple((mean(own), mean(-own)) for own in moves.T), root @ root.T
        # So broad a minimum is no parabola.
        is_open = np.linalg.norm(axes, axis=1) > _UNDETERMINED
        covariance[is_open], covariance[:, is_open] = np.nan, np.nan
        covariance[is_open, is_open] = np.inf
        notes = ("the search for the coefficients had not converged",) * self._is_far
        return field, Coefficients(covariance, (), pairs, notes)
