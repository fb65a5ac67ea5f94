"""A lattice conditioned on all rows, with enough draws for its error bars."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.compute.statistics import student_factor
from epgp.model.model import Model
from epgp.model.noise import Noise
from epgp.model.observations import Observations
from epgp.model.terms import fixed_term
from epgp.solvers.evidence import Conditioned, Curvature, Design
from epgp.solvers.lattices.field import LatticeField
from epgp.solvers.lattices.solution import LatticeSolution


def posterior_field(solution: LatticeSolution, noise: Noise) -> LatticeField:
    """The posterior of a solution, with its draws enlarged.

    Errors over a deviation from m draws follow Student's t. So the draws are multiplied by the
    ratio of its 97.5% quantile to the Gaussian one, and by more if the `noise` has turned out
    larger than the solution assumed.
    """
    prior, count = solution.prior, len(solution.truths)
    noise = replace(noise, shared=prior.noise.shared)
    factor = float(student_factor(count) / np.sqrt(count))
    factor *= max(float((noise.factors / prior.noise.factors).max()), 1)
    (weights,), mean = prior.split(solution.mean[None])
    draws, errors = prior.split((factor * solution.errors).astype(solution.estimates.dtype))
    own = slice(prior.dense_size, None)
    scales = np.array([g.scale for g in noise.groups])[prior.offsets.group[: prior.offset_count]]
    return LatticeField(
        prior.lattice,
        weights,
        draws,
        prior.trend,
        np.vstack([mean, errors])[:, : prior.trend.size],
        prior.variances,
        prior.travel,
        prior.accuracy,
        noise.with_kind_at("known", 0.0),
        prior.offsets.keys[: prior.offset_count],
        scales * np.array([mean[0, own], np.linalg.norm(errors[:, own], axis=0)]),
    )


class LatticeFit(Conditioned):
    """A `solution`, with a sample of its rows that is `held`, and the `counts` of all in each noise
    group. Noise that was stated is reported as it was, even if the solution needed more."""

    def __init__(
        self, solution: LatticeSolution, field: LatticeField, held: Observations, counts: Array
    ) -> None:
        self.solution, self._field = solution, field
        design = Design.of((), held)
        spread = design.log_spread * counts.sum() / held.size
        model = Model((fixed_term("lattice", (), 0.0),), field.noise)
        super().__init__(model, replace(design, counts=counts, log_spread=spread))

    @property
    def field(self) -> LatticeField:
        return self._field

    @cached_property
    def _deviance(self) -> float:
        """An approximation of yᵀC⁻¹y + log det C.

        At learned variances, yᵀC⁻¹y is the number of readings. log det C is Σ log(1 + S/N) over the
        weights, scaled by the share of them that the readings determine.
        """
        solution, noise = self.solution, self.solution.prior.noise
        ratios = solution.prior.variances * solution.information
        seen = solution.determined / np.sum(ratios / (1 + ratios))
        added = self.design.counts @ (noise.theta * noise.of_kind("known"))
        return float(self.rows + seen * np.log1p(ratios).sum() + added)

    def curvature(self) -> Curvature:
        size = len(self.model.theta)
        return Curvature(np.zeros(size), np.eye(size), np.eye(size))
