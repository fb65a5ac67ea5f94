"""When to distrust a fit: leave-one-out residuals, outliers, and an unconstrained rival."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials
from epgp.basis.polynomials import PolynomialMatrix, exponents_up_to
from epgp.compute.features import Probe
from epgp.inference.evidence import Design
from epgp.inference.fields import Field, Seen
from epgp.inference.kernel_moves import kernel_model
from epgp.inference.optimiser import maximise
from epgp.model.kernels import Kernel
from epgp.model.kernels.gaussian import GaussianMeasure
from epgp.model.noise import Noise, NoiseGroup
from epgp.model.observations import Observations
from epgp.model.terms import fixed_term

_RIVAL_READINGS = 500
_FEWEST_READINGS = 20
_PEERS = 20
_INTERPOLATED = 1e-12
# The chance that a clean table has a row named as an outlier.
_FALSE_ALARM = 0.002


@dataclass(frozen=True, eq=False)
class HeldOut:
    """For each reading: its error when predicted from the others, and the deviation expected.

    Outliers do not help to predict the rest.
    """

    residual: Array
    deviation: Array
    outlier: Array


def leave_one_out(field: Field, data: Observations, noise: Noise, complete: bool = True) -> HeldOut:
    """Closed-form residuals. Unless `complete`, the field has seen many more readings than these.

    Outliers are taken out one at a time, as each inflates the noise and its neighbours' residuals.
    """
    sigma = data.deviations(noise)
    if complete:
        diagonal, inverse = field.precision(Seen.of(data, noise))
        diagonal = diagonal * sigma**2

        def solve(values: Array) -> Array:
            return np.asarray(sigma * inverse(sigma * values))

        pull = solve(data.values / sigma)
    else:
        pull = (data.values - np.concatenate([field.mean(p) for p in data.probes])) / sigma
        variance = np.concatenate([field.variance(probe) for probe in data.probes])
        diagonal = np.maximum(1 - variance / sigma**2, 1e-6)
    result = HeldOut(sigma * pull / diagonal, sigma / np.sqrt(diagonal), np.zeros(data.size, bool))
    limit, taken = -ndtri(_FALSE_ALARM / (2 * data.size)), list[Array]()
    known = np.array([group.kind == "known" for group in data.groups])[data.group]
    for _ in range(min(data.size // 10, 200)):
        # Nothing else predicts a reading that the fit interpolates, so it cannot look wild.
        judged = ~result.outlier & (diagonal > _INTERPOLATED)
        scores = judged * np.abs(pull) / np.sqrt(np.maximum(diagonal, 1e-300))
        typical = 1.4826 * np.median(scores[~result.outlier])
        scores /= np.where(known, max(typical, 1.0), max(typical, 0.6 * np.std(scores), 0.3))
        worst = int(scores.argmax())
        # A spectrum that has bent to an outlier is too cautious for some readings, not for all.
        peers = np.argsort(np.abs(diagonal - diagonal[worst]) + result.outlier)[1 : _PEERS + 1]
        if scores[worst] < max(limit, 4.5) * max(1.4826 * np.median(scores[peers]), 1):
            break
        result.outlier[worst] = True
        if complete:
            column = solve(np.eye(1, data.size, worst)[0])
            column = column - sum(earlier * earlier[worst] for earlier in taken)
            taken.append(column / np.sqrt(diagonal[worst]))
            pull, diagonal = (
                pull - column * pull[worst] / diagonal[worst],
                diagonal - taken[-1] ** 2,
            )
    others = ~result.outlier & (diagonal > 0)
    result.residual[others] = sigma[others] * pull[others] / diagonal[others]
    result.deviation[others] = sigma[others] / np.sqrt(diagonal[others])
    return result


def unconstrained_error(points: Array, values: Array) -> float:
    """The leave-one-out error of a plain Gaussian process that knows no equation."""
    spread, count = float(np.std(values)), len(values)
    # The readings may fill only a corner of the box.
    points = 2 * (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-300) - 1
    probe = Probe(points, PolynomialMatrix.constant(np.eye(1), points.shape[1]))
    groups = (NoiseGroup("value", "learned", "learned", 1.0, 1.0),)
    scaled = (values - values.mean()) / spread
    data = Observations((probe,), scaled, np.ones(count), np.zeros(count, dtype=int), groups)
    data = data.sample(_RIVAL_READINGS)
    size = points.shape[1]
    free = GaussianMeasure(np.ones(size), None, 0.0, np.zeros(size), np.zeros((size, size)))
    powers = exponents_up_to(2, range(size), size)
    monomials = np.eye(len(powers), dtype=complex)[None, None, :, None]
    trend = Exponentials(np.zeros((1, 1, size), dtype=complex), monomials, powers, paired=False)
    model = kernel_model(Kernel(free, probe.operator), [fixed_term("trends", [trend], -2.0)], data)
    fit = maximise(model, Design.of(model.basis, data), 8)
    return spread * _root_mean_square(leave_one_out(fit.field, data, fit.model.noise))


def _root_mean_square(held: HeldOut, rows: Array | slice = slice(None)) -> float:
    return float(np.sqrt(np.mean(held.residual[rows][~held.outlier[rows]] ** 2)))


def verdicts(data: Observations, held: HeldOut, measured: Array) -> list[str]:
    """Plain sentences on whether the equations explain the `measured` readings."""
    points = np.concatenate([np.tile(probe.points, (probe.readings, 1)) for probe in data.probes])
    complaints, checked = [], False
    for index, group in enumerate(data.groups):
        rows = np.flatnonzero((data.group == index) & measured)
        rows = rows[~held.outlier[rows]]
        spread = float(np.std(data.values[rows])) if len(rows) else 0.0
        if len(rows) < _FEWEST_READINGS or spread < 1e-6 * group.scale:
            continue
        checked, ours = True, _root_mean_square(held, rows)
        if ours < 1e-3 * spread:
            continue
        theirs = unconstrained_error(points[rows], data.values[rows])
        scatter = np.sqrt(np.mean((held.residual / held.deviation)[rows] ** 2))
        start = f"it predicts a held-out value of {group.name} to {ours:.3g}"
        if ours > theirs * (1.15 + 3 / np.sqrt(min(len(rows), _RIVAL_READINGS))):
            complaints.append(
                f"The equation does not explain the data: {start}, and a Gaussian process that "
                f"knows no equation does so to {theirs:.3g}. Check the equation, any "
                "conditions, the units and the sensors' offsets."
            )
        elif ours > 0.85 * spread:
            complaints.append(
                f"The equation does not explain the data, or they are too few or too noisy: "
                f"{start}, where the values themselves spread by {spread:.3g}."
            )
        elif group.kind == "known" and scatter > 2:
            complaints.append(
                f"The residuals of {group.name} are {scatter:.1f} times what the given noise "
                "allows: the noise is larger, or the equation does not explain the data."
            )
    if complaints and (held.outlier & measured).any():
        complaints.append("The outliers may be the cause: drop them and fit again.")
    if complaints or not checked:
        return complaints or ["There are too few varied readings to test the equation against."]
    return ["The equation predicts held-out readings about as well as a free fit, or better."]
