"""From residual to error, by solving for it: the fit's response to errors in its exact rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.polynomials import PolynomialMatrix
from epgp.compute.features import Probe, superpose
from epgp.diagnostics.exactness.check import CONVERGED, ExactnessCheck
from epgp.diagnostics.exactness.measuring import VANISHED, MeanField, root_mean_square
from epgp.diagnostics.exactness.shortfall import Miss
from epgp.precision import EPSILON
from epgp.solvers.ridge import RidgeFit

# Random errors of the conditions whose effect is measured, and the points of each condition.
_DRAWS, _SAMPLED_ROWS = 12, 30
# Real errors are correlated, and so act more strongly than independent ones of their size.
_MARGIN = 2.0
# The factor on the prior's deviations. It is about the most that leaves a solve any digits.
_BROADER = 1e9
# A correction counts if it leaves less than this share of the residual at fresh points.
CLEARLY_LESS = 0.5
# An error that is worth a warning, in accepted residuals.
_NOTABLE = 10.0


def row_residuals(fit: RidgeFit) -> Array:
    """The root mean square of each group's residuals, over their spreads."""
    data = fit.design.data
    assert data is not None
    return np.asarray(np.sqrt(data.group_means((fit.residuals / data.spread) ** 2)))


def _slopes(mean: MeanField, probe: Probe) -> float:
    """The root mean square of the gradient of a probe's readings, summed over the axes."""
    few, operator = (
        probe.take(slice(None, None, 1 + len(probe.points) // _SAMPLED_ROWS)),
        probe.operator,
    )
    raised = (
        PolynomialMatrix(operator.exponents + step, operator.coefficients)
        for step in np.eye(mean.system.dimension, dtype=int)
    )
    return sum(root_mean_square(mean.at(replace(few, operator=own))) for own in raised)


def hidden_errors(fit: RidgeFit, mean: MeanField, field_error: float) -> Array:
    """For each group, the root mean square of the errors that no residual shows, over their
    spreads.

    These are the rounding of the features' sum, that of their positions and frequencies, and an
    error of the scaled field's known part.
    """
    design = fit.design.whole or fit.design
    data = design.data
    assert data is not None
    squares = EPSILON**2 * np.einsum("nf,nf,f->n", design.matrix, design.matrix, fit.weights**2)
    # A frequency is rounded alike in all rows, and so acts like √rows times as large an error.
    errors = [
        EPSILON * np.sqrt(data.size) * _slopes(mean, probe)
        + field_error * probe.term_sizes(mean.frequencies)
        for probe in data.probes
    ]
    squares += (np.concatenate(errors) / data.spread) ** 2
    return np.asarray(np.sqrt(data.group_means(squares)))


def response(fit: RidgeFit, errors: Array, mean: MeanField) -> Miss:
    """The root mean square change of the mean when each group's rows get independent `errors`, by
    Monte Carlo."""
    levels, points = (errors / fit.model.noise.factors)[fit.design.group], mean.sample
    draws = levels[:, None] * np.random.default_rng(0).standard_normal((len(levels), _DRAWS))
    weights = fit.model.scales[:, None] * fit.ridge.explain(draws, 2)[0]
    probe = Probe(points, mean.system.identity)
    changes = mean.gauge.removed(probe, superpose(fit.model.basis, weights, probe))
    sizes = np.sqrt(np.mean(changes**2, axis=1)).reshape(-1, len(points)).max(axis=0)
    return Miss.inside(points, _MARGIN * sizes)


def corrected_weights(fit: RidgeFit) -> Array:
    """The weights after one step of iterative refinement, under a prior that is nearly flat.

    A growing solution can be so much larger than the prior allows that the fit misses its rows
    instead. The correction may also just oscillate between the rows, so it must be checked at fresh
    points.
    """
    terms = tuple(term.weighted(_BROADER**2) for term in fit.model.terms)
    residuals = fit.design.values - fit.design.matrix @ fit.weights
    broad = RidgeFit(replace(fit.model, terms=terms), replace(fit.design, values=residuals))
    return fit.weights + broad.weights


def distance(check: ExactnessCheck, other: MeanField) -> Miss:
    """The difference between the checked mean and an `other`. It leaves out what conditions cannot
    fix: constants, and unknowns that none of them names, such as a pressure."""
    mean, system = check.mean, check.mean.system
    operators = (c.operator for b in check.enclosure.region.boundaries for c in b.constraints)
    is_named = np.zeros(system.unknowns, dtype=bool)
    for own in operators:
        is_named |= system.scaled(own).coefficients.reshape(-1, system.unknowns).any(axis=0)
    changes = (mean.jets(mean.sample) - other.jets(mean.sample))[0, is_named]
    changes -= np.median(changes, axis=1, keepdims=True)
    return Miss.inside(mean.sample, np.abs(changes).max(axis=0, initial=0))


def amplified_warning(
    misses: Sequence[Miss], mean: MeanField, residual: float, accepted: float
) -> tuple[str, ...]:
    """A warning if the error is large, although the relative `residual` is accepted."""
    error = max(root_mean_square(miss.sizes) for miss in misses) / max(mean.amplitude, VANISHED)
    if residual >= accepted or error < _NOTABLE * max(accepted, CONVERGED):
        return ()
    return (
        f"The residual is only {residual:.1e}, but the field may be off by {error:.1e} of its "
        "size: the problem amplifies errors, as resonance, fast growth or a junction of layers do.",
    )
