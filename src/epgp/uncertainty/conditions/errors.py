"""The error that a linear fit's missed conditions leave, once the problem has amplified them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from epgp.arrays import at_most
from epgp.compute.features import Probe, features
from epgp.diagnostics.exactness.check import CONVERGED, ExactnessCheck
from epgp.diagnostics.exactness.shortfall import Shortfall
from epgp.precision import ROUNDING
from epgp.settings import FEW_POINTS
from epgp.solvers.ridge import RidgeFit
from epgp.uncertainty.conditions.amplification import (
    CLEARLY_LESS,
    amplified_warning,
    corrected_weights,
    distance,
    hidden_errors,
    response,
    row_residuals,
)
from epgp.uncertainty.conditions.refinement import remaining_change

# Continuation from part of a boundary keeps about half of the digits. The conditions fix the field
# if its relative deviation is within this factor of the square root of their residual.
_CONTINUED = 30.0


def is_determined(fit: RidgeFit, check: ExactnessCheck) -> bool:
    """Whether the conditions fix the field, apart from a constant and from its gauge."""
    system, inside = check.mean.system, check.mean.inside
    probe = Probe(at_most(inside, FEW_POINTS), system.identity)
    design = check.mean.gauge.removed(probe, features(fit.model.basis, [probe]) * fit.model.scales)
    design = design.reshape(system.unknowns, len(probe.points), -1)
    design = (design - design.mean(axis=1, keepdims=True)).reshape(probe.size, -1)
    variances = (fit.ridge.doubt_root(design.T) ** 2).sum(axis=0).reshape(system.unknowns, -1)
    doubt = np.sqrt(variances.mean(axis=1).max()) / check.mean.amplitude
    # Values that are exact to rounding also fix a few digits by analytic continuation alone.
    limit = min(CONVERGED, np.sqrt(max(check.worst, ROUNDING)) * _CONTINUED)
    return bool(doubt < max(limit, 10 * check.worst))


def amplified(
    fit: RidgeFit, check: ExactnessCheck, coarser: Sequence[ExactnessCheck], accepted: float
) -> Shortfall | None:
    """The error that missed conditions leave in the field: extrapolated from the `coarser` fits if
    there are any, and otherwise solved for from the residual.

    Errors that no refinement changes, such as rounding, are always solved for.
    """
    mean, noise = check.mean, fit.model.noise
    if not check.enclosure.soft or fit.design.data is None:
        return None
    is_alone = not any(block.is_measured for block in check.readings)
    errors = hidden_errors(fit, mean, check.source_error)
    if is_alone and coarser and is_determined(fit, check):
        found = remaining_change([*coarser[-2:], check])
    else:
        found, errors = Shortfall((), mean.frequencies, ()), np.hypot(errors, row_residuals(fit))
    misses, errors = list(found.misses), errors * noise.of_kind("exact", "zero")
    # The covariance has the response to smaller errors already.
    if (errors > noise.factors).any():
        misses.append(response(fit, errors, mean))
    if is_alone and check.worst >= CONVERGED:
        corrected = replace(mean, field=replace(fit.field, weights=corrected_weights(fit)))
        if replace(check, mean=corrected).worst < CLEARLY_LESS * check.worst:
            misses.append(distance(check, corrected))
    if not misses:
        return None
    complaints = amplified_warning(misses, mean, check.residual, accepted)
    return Shortfall(tuple(misses), found.frequencies, complaints)
