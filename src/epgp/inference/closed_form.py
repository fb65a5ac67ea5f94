"""Fitting a closed-form kernel: its lengths, amplitude, trend and noise, by the evidence."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag, lapack

from epgp.arrays import Array
from epgp.basis.system import System
from epgp.compute.blas import product, solve_triangle
from epgp.compute.features import features
from epgp.inference.evidence import bounded_step, noise_penalty
from epgp.inference.kernel_field import KernelField, factorise, noise_variances, solve
from epgp.inference.observations import EXACT_PRICE, Observations, noise_belief, of_kind
from epgp.priors.finite import trends
from epgp.priors.kernels import Kernel, find_kernel
from epgp.priors.parts import Belief
from epgp.priors.space import Space
from epgp.progress import tick

_FIRST_READINGS = 130
# In half-widths of the box.
_TRIAL_LENGTHS = (0.08, 0.2, 0.5, 1.2)
_USUAL_LENGTH, _SHORTEST, _LONGEST = 0.6, 3e-3, 50.0
# The longest steps in the logarithm of a length and of a variance.
_LENGTH_STEP, _VARIANCE_STEP = 0.7, 8.0


@dataclass(frozen=True, eq=False)
class ClosedFormFit:
    """`theta` holds the logarithms of the lengths, then of the variances of kernel and trend."""

    field: KernelField
    theta: Array
    noise: Array
    log_evidence: float
    loss: float
    description: str


class _Problem:
    """What stays fixed while the hyperparameters change. These are `theta`, then the noise."""

    def __init__(self, kernel: Kernel, system: System, data: Observations) -> None:
        self.kernel, self.data, self.lengths = kernel, data, len(kernel.lengths)
        parts = trends(Space(system), 1.0)
        self.trend = tuple(block for part in parts for block in part.basis)
        self.design = features(self.trend, data.probes)
        self.membership = parts[0].law.jacobian(parts[0].theta) if parts else np.zeros((0, 0))
        self.trend_start = parts[0].theta if parts else np.zeros(0)
        self.fixed = None if self.lengths else kernel.covariance(data.probes, data.probes)
        self.split = self.lengths + 1 + len(self.trend_start)
        mean, noise = self.guess(_USUAL_LENGTH), noise_belief(data.groups)
        is_length = np.arange(self.split) < self.lengths
        self.own_belief = Belief(
            mean[: self.split],
            np.diag(np.where(is_length, 1.5, 6.0) ** -2),
            np.where(is_length, np.log(_SHORTEST), mean[: self.split] - 60),
            np.where(is_length, np.log(_LONGEST), mean[: self.split] + 40),
        )
        self.belief = Belief(
            mean,
            block_diag(self.own_belief.precision, noise.precision),
            np.append(self.own_belief.lower, noise.lower),
            np.append(self.own_belief.upper, noise.upper),
        )

    def guess(self, length: float) -> Array:
        """Hyperparameters at which the kernel has this length and the variance of the data."""
        data, lengths = self.data, np.full(self.lengths, length)
        kernel = self.kernel.with_lengths(lengths)
        sizes = np.array([group.scale * max(group.variation, 1e-3) for group in data.groups])
        prior = np.concatenate([kernel.diagonal(probe) for probe in data.probes])
        level = float(np.mean(prior / sizes[data.group] ** 2))
        amplitude = -np.log(level) if level > 1e-100 else 0.0
        noise = noise_belief(data.groups).mean
        return np.concatenate([np.log(lengths), [amplitude], self.trend_start, noise])


class _State:
    """The evidence at one choice of the hyperparameters."""

    def __init__(self, problem: _Problem, theta: Array) -> None:
        self.problem, self.theta, data = problem, theta, problem.data
        logs, (amplitude, *trend), self.noise = np.split(theta, [problem.lengths, problem.split])
        self.kernel = problem.kernel.with_lengths(np.exp(logs)).scaled(np.exp(0.5 * amplitude))
        if problem.fixed is None:
            self.covariance = self.kernel.covariance(data.probes, data.probes)
        else:
            self.covariance = np.exp(amplitude) * problem.fixed
        self.trend_scales = np.exp(0.5 * problem.membership @ np.array(trend))
        self.design = problem.design * self.trend_scales
        self.variances = noise_variances(data, self.noise)
        total = product(self.design, self.design.T)
        total += self.covariance
        self.factor, self.share = factorise(total, self.variances)
        white = solve_triangle(self.factor, data.values, transposed=True)
        volume = 2 * np.log(np.diagonal(self.factor)).sum() + data.size * np.log(2 * np.pi)
        self.log_evidence = -0.5 * float(white @ white + volume)
        penalty = problem.own_belief.penalty(theta[: problem.split])
        self.loss = penalty + noise_penalty(data.groups, self.noise) - self.log_evidence

    def sensitivities(self) -> tuple[Array, Array, Array]:
        """For each derivative C' of the covariance: tr(C⁻¹C'), aᵀC'a and C'a, where a = C⁻¹y."""
        problem, data = self.problem, self.problem.data
        weights = solve(self.factor, data.values)
        upper = lapack.dpotri(self.factor)[0].T
        precisions = np.diagonal(upper)
        counts, moves = [], []
        for change in self.kernel.length_derivatives(data.probes):
            diagonal = np.diagonal(change)
            counts.append(2 * np.vdot(upper, change) - (1 - self.share) * precisions @ diagonal)
            moves.append(change @ weights + self.share * diagonal * weights)
        white = solve_triangle(self.factor, self.design, True) if problem.trend else self.design
        rounding = self.share * self.design**2
        trend_counts = ((white**2).sum(axis=0) + precisions @ rounding) @ problem.membership
        trend_moves = self.design * (weights @ self.design) + rounding * weights[:, None]
        noise = np.eye(len(data.groups))[data.group] * self.variances[:, None]
        others = np.hstack([trend_moves @ problem.membership, noise * weights[:, None]])
        other_counts = np.append(trend_counts, precisions @ noise)
        # The terms of C sum to C, which gives the kernel's share without cancellation.
        counts += [data.size - other_counts.sum(), *other_counts]
        shifts = np.column_stack([*moves, data.values - others.sum(axis=1), others])
        return np.array(counts), weights @ shifts, shifts

    def fit(self) -> ClosedFormFit:
        problem, data = self.problem, self.problem.data
        field = KernelField(
            self.kernel, problem.trend, self.trend_scales, data.probes, data.values, self.variances
        )
        theta, description = self.theta[: problem.split], self.kernel.description
        return ClosedFormFit(field, theta, self.noise, self.log_evidence, self.loss, description)


def _quadratic_model(state: _State) -> tuple[Array, Array, Array]:
    """The loss's gradient, its average information, and a curvature for each entry on its own.

    A variance's curvature is taken along MacKay's update, so that one step can mend an error of
    orders of magnitude.
    """
    problem = state.problem
    counts, squares, shifts = state.sensitivities()
    counts[problem.split :] += 2 * EXACT_PRICE * of_kind(problem.data.groups, "exact")
    gradient = 0.5 * (counts - squares) + problem.belief.gradient(state.theta)
    change = np.log(np.maximum(squares, 1e-12) / np.maximum(counts, 1e-12)).clip(-20, 20) + 1e-9
    change[: problem.lengths] = 1e-9
    secants = -np.expm1(-change) / change
    white = solve_triangle(state.factor, shifts * np.sqrt(secants), transposed=True)
    information = 0.5 * white.T @ white
    separate = 0.5 * np.abs(squares) * secants
    separate[: problem.lengths] = np.diagonal(information)[: problem.lengths]
    return gradient, information, separate


def _maximise(state: _State, steps: int) -> _State:
    problem, belief, slack = state.problem, state.problem.belief, 0.1
    reach = np.where(np.arange(len(state.theta)) < problem.lengths, _LENGTH_STEP, _VARIANCE_STEP)
    tolerance = 0.1 + 2e-3 * problem.data.size
    for _ in range(steps):
        tick()
        gradient, information, separate = _quadratic_model(state)
        lower = np.maximum(belief.lower - state.theta, -reach)
        upper = np.minimum(belief.upper - state.theta, reach)
        for length in (1.0, 0.5, 0.2, 0.05):
            hessian = (1 - slack) * information + slack * np.diag(separate) + belief.precision
            step = length * bounded_step(hessian, gradient, lower, upper)
            if abs(gradient @ step) < tolerance:
                return state
            trial = _State(problem, state.theta + step)
            if trial.loss < state.loss:
                break
            slack = min(1.0, 4 * slack)
        else:
            return state
        gain, state, slack = state.loss - trial.loss, trial, max(slack / 3, 0.01)
        if gain < tolerance and length == 1:
            break
    return state


def _first_state(problem: _Problem, earlier: ClosedFormFit | None) -> _State:
    """The earlier fit, or the best trial length where that explained little.

    Few readings cannot tell short waves from noise, and the evidence has no slope towards them.
    """
    belief, candidates, explained = problem.belief, [], False
    if earlier is not None:
        theta = np.append(earlier.theta, earlier.noise)
        if len(earlier.theta) == problem.split and len(theta) == len(belief.mean):
            candidates.append(np.clip(theta, belief.lower, belief.upper))
            explained = bool((earlier.noise < belief.mean[problem.split :] + 3).all())
    if not explained:
        lengths = _TRIAL_LENGTHS if problem.lengths else (_USUAL_LENGTH,)
        candidates += [problem.guess(length) for length in lengths]
    return min((_State(problem, theta) for theta in candidates), key=lambda state: state.loss)


def fit_closed_form(
    system: System, data: Observations, start: ClosedFormFit | None = None
) -> ClosedFormFit | None:
    """The fit of the system's closed-form kernel, or None if it has none.

    `start` is a fit to fewer of the readings, to continue from. The time is cubic in their number.
    """
    kernel = find_kernel(system)
    if kernel is None:
        return None
    sizes = [data.size]
    while start is None and sizes[0] > 1.7 * _FIRST_READINGS:
        sizes.insert(0, max(sizes[0] // 3, _FIRST_READINGS))
    for size in sizes:
        problem = _Problem(kernel, system, data.thinned(size))
        steps = 40 if size < 300 else 12 if start is None or size < 1000 else 5
        start = _maximise(_first_state(problem, start), steps).fit()
    return start
