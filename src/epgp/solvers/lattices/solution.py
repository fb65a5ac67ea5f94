"""A lattice conditioned on every row: the posterior mean, and draws of its error.

A draw is a field from the prior, read at the rows with fresh noise, and estimated just as the true
one is (Matheron's rule). Its error is a sample of the posterior if the iteration has converged. If
it has not, the error is larger by what the mean lacks too.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from epgp.arrays import Array
from epgp.compute.memory import require_memory
from epgp.problem.stream import Stream
from epgp.solvers.lattices.normal import NormalEquations, StoppingRule
from epgp.solvers.lattices.prior import LatticePrior
from epgp.solvers.lattices.sums import lattice_sums


@dataclass(frozen=True, eq=False)
class LatticeSolution:
    """The `mean` of all weights; and for each draw, the `truths` and their `estimates`."""

    prior: LatticePrior
    mean: Array
    truths: Array
    estimates: Array
    information: Array  # (functions, sites): the precision that the readings alone would give
    covariance: Array  # of the weights of the prior's slopes
    steps: int
    last_gain: float  # the fall in χ² over the last steps

    @property
    def errors(self) -> Array:
        return np.asarray(self.truths - self.estimates)

    @property
    def determined(self) -> float:
        """The effective number of weights, tr(I − D⁻¹H⁻¹), by Hutchinson's estimate."""
        variances = np.append(self.prior.variances, self.prior.border_variances)
        return max(float((self.truths[0].conj() * self.estimates[0]).real @ (1 / variances)), 1.0)

    @property
    def coefficient_steps(self) -> Array:
        """The weights of the slopes: a Gauss–Newton step in the learned coefficients."""
        prior = self.prior
        return np.asarray(prior.split(self.mean[None])[1][0, prior.trend.size : prior.dense_size])


def solved(
    prior: LatticePrior, stream: Stream, draws: int, effort: StoppingRule
) -> LatticeSolution:
    """The solution with so many `draws`: one pass over the rows, and then conjugate gradients."""
    size, border = prior.variances.size, len(prior.border_variances)
    require_memory(
        4 * prior.cells + size * (3 * border + 14 * (draws + 1)),
        f"Resolving the {prior.lattice.size:,} weights that these readings call for",
        "Fit the region in parts.",
        stream.device.memory if stream.device else np.inf,
    )
    sums = stream.tally(partial(lattice_sums, prior, draws)).rounded(prior.accuracy / 2)
    normal = NormalEquations(prior, sums, 1 + draws, stream.device)
    slopes = size + np.arange(prior.trend.size, prior.dense_size)
    targets = np.vstack([sums.targets, np.zeros((len(slopes), size + border))])
    targets[1 + draws + np.arange(len(slopes)), slopes] = 1
    del sums
    truths = np.zeros_like(targets)
    for number in range(draws):
        truths[1 + number] = prior.drawn(number)
    found = normal.solve(targets, truths, effort)
    own, inverse = slice(1, 1 + draws), found.vectors[1 + draws :, slopes].real.astype(float)
    return LatticeSolution(
        prior,
        found.vectors[0].astype(complex),
        truths[own],
        found.vectors[own],
        normal.information,
        (inverse + inverse.T) / 2,
        len(found.gains),
        found.last_gain,
    )
