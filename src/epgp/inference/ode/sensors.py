"""The offsets, gains and drift of the sensors that read a path."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

import numpy as np
import scipy

from epgp.inference.gauss_newton.starts import has_several_sensors
from epgp.inference.ode.dynamics import Unsolved
from epgp.inference.ode.estimation import PathEstimate, noise_like
from epgp.inference.ode.fields import near_readings
from epgp.inference.ode.minima import likely_minimum
from epgp.inference.ode.path import Path
from epgp.inference.ode.starts import Starts
from epgp.model.model import Model
from epgp.model.noise import Noise
from epgp.precision import TINY
from epgp.problem.readings import levelled
from epgp.search.error_moves import with_errors
from epgp.settings import STRUCTURE_PRICE
from epgp.solvers.data import Data

# As a share of a column's deviation: a misfit that may be due to an offset of any size; and the
# factor by which that must lower it.
GROSS, _BETTER = 0.1, 3.0
# In nats, the prior against each negative coefficient. With offsets, a mirror image fits as well.
_ODD_SIGN = 4.0


def priced(noise: Noise, data: Data) -> Noise:
    """The noise with prices on its shared errors. Where each column has one sensor, only the law
    shows its offset, which then costs as much as a drift."""
    if data.problem.errors.stated or has_several_sensors(data):
        return noise
    return replace(noise, shared=tuple(replace(own, price=STRUCTURE_PRICE) for own in noise.shared))


def _nearby(estimate: PathEstimate, data: Data) -> PathEstimate:
    """The estimate with the shared errors that were stated, or else that the evidence asks for near
    the path."""
    errors, plain = data.problem.errors, estimate.learned(estimate.noise)
    first, *rest = errors.shared
    rest = rest if errors.stated or estimate.has_pattern else []
    # A sensor with a drift or a gain has an offset too.
    choices = [(first, *own) for n in range(len(rest) + 1) for own in combinations(rest, n)]
    fits = [] if errors.stated else [plain]
    for kinds in choices[-1:] if errors.stated else choices:
        start = min(fits, key=lambda fit: fit.loss, default=plain).model
        start = start if {own.kind for own in start.noise.shared} <= set(kinds) else plain.model
        fits.append(estimate.learned(with_errors(start, data, kinds).noise))
    if (best := min(fits, key=lambda fit: fit.loss)) is plain:
        return estimate
    return replace(estimate, noise=priced(best.model.noise, data)).settled()


def _levelled(estimate: PathEstimate, data: Data, mismatch: float) -> Iterator[PathEstimate]:
    """Fits with offsets of any size. A nonlinear law depends on the level, so they start from fits
    to the channels less their means, less their minima, and less their maxima."""
    seen, own, problem = estimate.seen, estimate.problem, estimate.problem.problem
    assert (channels := seen.channels) is not None
    for level in (scipy.ndimage.mean, scipy.ndimage.minimum, scipy.ndimage.maximum):
        offsets, labels = np.zeros(seen.size), channels.labels
        offsets[channels.chain] = level(seen.values[channels.chain], labels, np.unique(labels))[
            labels
        ]
        blocks = levelled(problem.measured, offsets, problem.copies)
        readings = tuple(
            replace(block, values=np.asarray(block.levels), levels=None) for block in blocks
        )
        with suppress(Unsolved):
            shifted = replace(own, problem=replace(problem, readings=readings))
            found = likely_minimum(shifted, estimate.wanted, mismatch)
            noise = with_errors(
                Model((), noise_like(seen, found.residuals)), data, ["offset"]
            ).noise
            error, sizes = noise.shared[0], np.hypot(offsets, estimate.sizes) / seen.scales
            prior, theta = error.hyperprior, np.log(seen.group_means(sizes**2) + TINY)
            is_free = prior.upper > prior.lower
            prior = replace(
                prior, upper=np.where(is_free, np.maximum(prior.upper, theta + 3), prior.upper)
            )
            error = replace(error, theta=np.where(is_free, theta, error.theta), hyperprior=prior)
            noise = priced(replace(noise, shared=(error,)), data)
            path = found.path
            smoothed = replace(own, dynamics=path.scheme.dynamics)
            yield _nearby(
                replace(estimate, problem=smoothed, path=path, noise=noise).settled(), data
            )


def with_sensor_errors(estimate: PathEstimate) -> tuple[PathEstimate, list[tuple[Path, float]]]:
    """The best estimate with any shared errors, and the paths of others with their log odds.

    An offset that is far from the first fit must explain most of the misfit.
    """
    errors = estimate.problem.problem.errors
    if not errors.shared or not estimate.seen.has_series:
        return estimate, []
    data = near_readings(estimate).data
    problem = replace(data.problem, readings=data.problem.measured)
    data, found = replace(data, problem=problem, groups=estimate.noise.groups), [estimate]
    with suppress(Unsolved):
        if (nearby := _nearby(estimate, data)) is not estimate:
            found = [nearby] if errors.stated else [nearby, estimate]
    starts = Starts(estimate.problem, estimate.seen.group)

    def oddness(own: PathEstimate) -> int:
        return int(starts.odd_signs(own.path.values).sum())

    def score(own: PathEstimate) -> float:
        return own.evidence - _ODD_SIGN * oddness(own)

    is_gross = "offset" in errors.shared and estimate.misfit > GROSS and estimate.has_pattern
    if is_gross and (found[0].has_pattern or oddness(found[0])):
        mismatch = np.inf if oddness(found[0]) else starts.mismatch
        far = _levelled(estimate, data, mismatch)
        found += (
            own for own in far if _BETTER * own.misfit < estimate.misfit or not own.has_pattern
        )
    best = max(found, key=score) if found[1:] else found[0]
    others = (own for own in found if own.noise.shared and oddness(own) <= oddness(best))
    return best, [(own.path, score(own) - score(best)) for own in others if not own.is_like(best)]
