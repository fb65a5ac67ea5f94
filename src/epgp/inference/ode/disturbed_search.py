"""Which disturbances the measurements of an ODE call for, and the starts that lead to them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from epgp.diagnostics.residual_tests import has_pattern
from epgp.inference.ode.disturbances import Disturbance, is_disturbable
from epgp.inference.ode.disturbed import Disturbed
from epgp.inference.ode.dynamics import Unsolved
from epgp.inference.ode.estimation import PathEstimate, noise_like
from epgp.inference.ode.fields import disturbed_near_readings
from epgp.inference.ode.minima import (
    FIRST_WIDTH,
    LARGE,
    LAST_WIDTH,
    SHARPENING,
    PathSearch,
    minima,
    neighbours,
)
from epgp.inference.ode.path import Path
from epgp.inference.ode.rows import PathProblem
from epgp.inference.ode.sensors import priced
from epgp.inference.ode.starts import extended, shot
from epgp.model.model import Model
from epgp.precision import HALF_DIGITS
from epgp.search.error_moves import with_errors
from epgp.settings import DECISIVE_NATS, STARTS

# In nats beyond its price: the gain of a random source that no exact solution will make up.
_DECISIVE = DECISIVE_NATS
# As a share of its equation's terms: a random source that is more likely a wrong minimum.
_STRONG = 0.1
# The factor by which an exact solution may miss the readings more, to keep its coefficients.
_FAR_WORSE = 2.0
# With so many stops among the readings, each descent is dear, and the law is tested before them.
_MANY_STOPS = 50


def _started(
    search: PathSearch, start: Path | Disturbed, errors: Sequence[Disturbance]
) -> Disturbed:
    """A first estimate with the `errors` of the inputs, and with random sources. Those keep the
    first steps near the readings, whether or not they stay."""
    problem, seen = search.problem, search.seen
    path, width = (start, FIRST_WIDTH) if isinstance(start, Path) else (start.path, start.width)
    smooth, path = problem.smoothed(path, width)
    noise = noise_like(seen, smooth.measurements.residuals(path := extended(smooth, path)))
    if isinstance(start, Disturbed) and len(start.noise.groups) == len(noise.groups):
        noise = replace(noise, theta=np.maximum(noise.theta, start.noise.theta))
    return Disturbed(smooth, seen, path, noise, tuple(errors), width=width).with_sources().learned()


def _sharpened(problem: PathProblem, now: Disturbed) -> Disturbed:
    """The settled estimate, after narrowing in stages the jumps that move. With a random source
    they stay wider, as it hides their width."""
    now = now.settled()
    precision = SHARPENING if now.sources else now.precisions.min()
    while problem.dynamics.triggers and now.width > max(LAST_WIDTH * precision, HALF_DIGITS):
        smooth, path = problem.smoothed(now.path, width := now.width / SHARPENING)
        now = replace(now, problem=smooth, width=width).along(path, now.disturbances).settled()
    return now


def _with_shared_errors(now: Disturbed) -> Disturbed:
    """The estimate with the sensors' offsets and gains that were stated, or else that the evidence
    asks for. A drift is left to the random sources."""
    assert now.seen is not None
    errors = now.problem.problem.errors
    kinds = [kind for kind in errors.shared if kind != "drift"]
    if not kinds or not now.seen.has_series:
        return now
    data = disturbed_near_readings(now).data
    problem = replace(data.problem, readings=data.problem.measured)
    data, best = replace(data, problem=problem, groups=now.noise.groups), now
    for count in range(len(kinds) if errors.stated else 1, len(kinds) + 1):
        noise = with_errors(Model((), replace(now.noise, shared=())), data, kinds[:count]).noise
        trial = now.with_parameters(now.theta, priced(noise, data)).learned()
        best = trial if errors.stated or trial.loss < best.loss else best
    return best if best is now else best.settled()


def _is_needed(now: Disturbed) -> bool:
    """Whether the random sources are decisively better than none, in the linearised problem."""
    return now.loss + _DECISIVE < now.without_sources().learned().loss


def _is_sound(now: Disturbed) -> bool:
    """Whether the sources are small and the residuals are noise."""
    assert now.seen is not None
    is_strong = any(np.std(own.log.values) > _STRONG * own.unit for own in now.sources)
    return not is_strong and not has_pattern(now.seen, now.residuals, now.noise)


def _best_of(problem: PathProblem, start: Disturbed) -> Disturbed:
    """The best estimate from a start, with its random sources or without them."""
    found = [_with_shared_errors(start.settled())]
    if not _is_needed(found[0]):
        with suppress(Unsolved):
            found.append(found[0].without_sources().settled())
    return _sharpened(problem, min(found, key=lambda own: own.loss))


def with_input_errors(
    search: PathSearch,
    errors: Sequence[Disturbance],
    earlier: Disturbed | None,
    rng: np.random.Generator,
) -> Disturbed:
    """The estimate with the inputs' errors, from an `earlier` fit or from the likely starts. Where
    those give no sound fit, the minima for the inputs as they stand are starts too."""
    found = list[Disturbed]()

    def descend(starts: Iterable[Path | Disturbed]) -> None:
        for start in starts:
            with suppress(Unsolved):
                found.append(_best_of(search.problem, _started(search, start, errors)))
        found.sort(key=lambda own: own.loss)

    def is_over() -> bool:
        return bool(found) and _is_sound(found[0]) and found[0].precisions.max() < LARGE

    descend([earlier] if earlier else [])
    if found:
        return found[0]
    descend(search.smooth.likely[: not search.smooth.sketch.hidden.any()])
    for start in search.likely() if not is_over() else ():
        search.descend(*start)
    descend(own.path for own in search.ranked[:1])
    with suppress(Unsolved):
        for best in found[:1]:
            path = best.along(best.path, ()).path
            descend(
                neighbours(PathEstimate(best.problem, search.seen, path, best.noise, None), rng)
            )
    if not is_over():
        with suppress(Unsolved):
            descend(own.path for own in minima(search, rng, ())[:STARTS])
    if not found:
        raise Unsolved
    return found[0]


def plainly_inexact(search: PathSearch, earlier: Disturbed | None) -> Disturbed | None:
    """The fit with random sources, if no exact solution can rival it. With unmeasured unknowns, it
    might owe them to a wrong minimum, and so the search for exact solutions comes first."""
    problem, errors = search.problem, search.problem.problem.errors
    if len(problem.stops_between(*problem.hull)) < _MANY_STOPS or not is_disturbable(problem):
        return None
    if (errors.stated and "drift" in errors.kinds) or (
        not earlier and search.smooth.sketch.hidden.any()
    ):
        return None
    with suppress(Unsolved):
        if _is_needed(found := _started(search, earlier or search.smooth.likely[0], ())):
            found = _best_of(problem, found)
            return found if _is_sound(found) and _is_needed(found) else None
    return None


def without_misfit(now: Disturbed) -> Disturbed:
    """The best solution without the random sources.

    The coefficients are held, since one solution through the whole record would bend them to make
    up for what the law lacks. They are freed only if that lowers the noise by a large factor.
    """
    held = replace(now.without_sources(), are_held=True)
    try:
        held = held.settled()
    except Unsolved:
        held = replace(held, path=shot(held.whole_problem, held.path)).closed().learned()
    with suppress(Unsolved):
        free = replace(held, are_held=False).learned()
        if (held.noise.factors > _FAR_WORSE * free.noise.factors).any():
            return free.settled()
    return held
