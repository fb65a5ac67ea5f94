"""How the end of a Gauss–Newton step meets the equations and the conditions at fresh points."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from epgp.arrays import Array
from epgp.diagnostics.exactness.measuring import MeanField, root_mean_square
from epgp.inference.gauss_newton.collocation import Linearised, collocations
from epgp.inference.gauss_newton.step import GaussNewtonStep
from epgp.search.fit import Fit
from epgp.settings import MANY_POINTS, STALLED

# The fresh points of each condition. They are read after every step.
_CONDITION_POINTS = 100


def nearest(law: Linearised, other: Linearised, count: int) -> Array:
    """(n, count): for each position of one law, the nearest ones of the other."""
    points, others = (own.positions / law.site.scale for own in (law, other))
    return np.reshape(KDTree(others).query(points, min(count, len(others)))[1], (len(points), -1))


@dataclass(frozen=True, eq=False)
class StepCheck:
    """The residuals of a `fit` that is one step. All are relative to the size of the terms."""

    fit: Fit

    @property
    def step(self) -> GaussNewtonStep:
        assert isinstance(step := self.fit.fits[0], GaussNewtonStep)
        return step

    @property
    def tolerance(self) -> float:
        return self.step.linear.tolerance

    @property
    def size(self) -> int:
        return len(self.step.model.scales)

    @cached_property
    def laws(self) -> list[Linearised]:
        """The linearised equations at fresh points, in the order of the step's own."""
        end, given = self.step.end, self.step.linear.laws
        by_layer = given[:: len(given) // len(end.space.parts)]
        counts = (
            max(MANY_POINTS // len(by_layer), len(own.positions) // 2) + 1 for own in by_layer
        )
        return end.linearised(
            collocations(self.fit.problem.enclosure, end.space.system, counts, 0.31)
        )

    @cached_property
    def mean(self) -> MeanField:
        space, every = self.step.end.space, np.vstack([law.positions for law in self.laws])
        inside = space.system.frame.normalised(np.unique(every, axis=0))
        inside = np.random.default_rng(0).permutation(inside)
        return MeanField(space.system, self.step.field, space.particular, inside)

    @cached_property
    def variation(self) -> MeanField:
        """The mean less its known part, whose level would hide its amplitude and frequencies."""
        return replace(self.mean, particular=())

    @cached_property
    def of_conditions(self) -> float:
        """The largest relative residual of a condition that is not built in."""
        enclosure, size = self.fit.problem.enclosure, max(self.variation.amplitude, 1.0)
        each = (
            self.mean.of_condition(enclosure.region, b, _CONDITION_POINTS) for b in enclosure.soft
        )
        found = (max(own.relative, root_mean_square(own.errors) / size) for own in each)
        return max(found, default=0.0)

    @property
    def residual(self) -> float:
        return max(*(root_mean_square(law.misses) for law in self.laws), self.of_conditions)

    @cached_property
    def excess(self) -> float:
        """The residual over the errors that the step allowed nearby."""
        linear = self.step.linear
        found = (
            root_mean_square(fresh.misses / deviations[nearest(fresh, law, 2)].max(axis=1))
            for fresh, law, deviations in zip(
                self.laws, linear.laws, linear.deviations, strict=True
            )
        )
        return max(*found, self.of_conditions / self.tolerance)

    @property
    def is_resolved(self) -> bool:
        return self.excess < 1.5

    @property
    def looseness(self) -> float:
        """The mean logarithm of the laws' errors over the tolerance."""
        return float(np.log(np.concatenate(self.step.linear.deviations) / self.tolerance).mean())

    def is_stuck_after(self, last: StepCheck | None) -> bool:
        """Whether more features did not help since the `last` step, and the equations are missed at
        the collocation points too. The prior then outweighs them, as it does where a solution
        grows."""
        is_larger = last and self.size > last.size and self.excess > STALLED * last.excess
        if not is_larger or not self.step.has_converged:
            return False
        linear = self.step.linear
        laws = self.step.end.linearised(law.site for law in linear.laws)
        pairs = zip(laws, linear.deviations, strict=True)
        return max(root_mean_square(law.misses / own) for law, own in pairs) > 0.5 * self.excess
