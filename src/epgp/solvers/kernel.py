"""The solver for a model with a closed-form kernel: one Cholesky factor of the covariance."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, lapack

from epgp.compute.blas import product, solve_triangle
from epgp.model.kernels.term import KernelTerm
from epgp.model.model import Model
from epgp.precision import NUMERICAL_ZERO
from epgp.solvers.evidence import Conditioned, Curvature, Design, secants
from epgp.solvers.fields import Seen
from epgp.solvers.kernel_field import KernelField, factorise, solve

# The longest steps in the logarithm of a length and of a variance.
_LENGTH_STEP, _VARIANCE_STEP = 0.7, 8.0


class KernelFit(Conditioned):
    """The kernel is the model's first term. The work is done in the user's units."""

    def __init__(self, model: Model, design: Design) -> None:
        super().__init__(model, design)
        term, data = model.terms[0], design.data
        assert isinstance(term, KernelTerm) and data is not None
        self._kernel, self._seen = term.kernel, Seen.of(data, model.noise)
        self._features = design.matrix * model.scales * data.spread[:, None]
        covariance = self._kernel.covariance(data.probes, data.probes)
        covariance += product(self._features, self._features.T)
        self._factor, self._rounding = factorise(covariance, self._seen.variances)

    @property
    def _deviance(self) -> float:
        white = solve_triangle(self._factor, self._seen.values, transposed=True)
        volume = np.log(np.diagonal(self._factor) ** 2 / self._seen.variances).sum()
        return float(white @ white + volume)

    @cached_property
    def field(self) -> KernelField:
        return KernelField(self._kernel, self.model.basis, self.model.scales, self._seen)

    def curvature(self) -> Curvature:
        """The curvature from tr(C⁻¹C'), aᵀC'a and C'a, for each derivative C' of the covariance and
        a = C⁻¹y."""
        model, seen, features = self.model, self._seen, self._features
        weights, upper = solve(self._factor, seen.values), lapack.dpotri(self._factor)[0].T
        precisions, traces, moves = np.diagonal(upper), [], []
        for change in self._kernel.length_derivatives(seen.probes):
            diagonal = np.diagonal(change)
            traces.append(2 * np.vdot(upper, change) - (1 - self._rounding) * precisions @ diagonal)
            moves.append(change @ weights + self._rounding * diagonal * weights)
        jacobian = block_diag(*(term.jacobian for term in model.terms))
        white = solve_triangle(self._factor, features, True) if features.size else features
        rounding = self._rounding * features**2
        own_traces = ((white**2).sum(axis=0) + precisions @ rounding) @ jacobian
        own_moves = (features * (weights @ features) + rounding * weights[:, None]) @ jacobian
        noise = np.eye(len(model.noise.groups))[self.design.group] * seen.variances[:, None]
        others = np.hstack([own_moves, noise * weights[:, None]])
        other_traces = np.append(own_traces, precisions @ noise)
        # The terms of C sum to C, which gives the kernel's share without cancellation.
        counts = np.array([*traces, self.rows - other_traces.sum(), *other_traces])
        counts[-len(noise.T) :] += 2 * model.noise.prices
        shifts = np.column_stack([*moves, seen.values - others.sum(axis=1), others])
        squares, is_length = weights @ shifts, np.arange(len(counts)) < len(traces)
        change = np.log(np.maximum(squares, NUMERICAL_ZERO) / np.maximum(counts, NUMERICAL_ZERO))
        slopes = secants(np.where(is_length, 0, change))
        white = solve_triangle(self._factor, shifts * np.sqrt(slopes), transposed=True)
        joint = 0.5 * white.T @ white
        separate = np.where(is_length, np.diagonal(joint), 0.5 * np.abs(squares) * slopes)
        reach = np.where(is_length, _LENGTH_STEP, _VARIANCE_STEP)
        return Curvature(0.5 * (counts - squares), joint, np.diag(separate), reach)
