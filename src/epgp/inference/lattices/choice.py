"""Whether a field has more detail than the dense prior resolves, and is fitted on a lattice.

A few stages on the rows in memory tell, and cost little where the answer is no.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.spatial import KDTree

from epgp.arrays import Array
from epgp.diagnostics.held_out import residuals
from epgp.diagnostics.outliers import suspects
from epgp.errors import EPGPError, EquationError
from epgp.inference.coefficients.learning import searched_coefficients
from epgp.inference.lattices.coefficients import Descent
from epgp.inference.lattices.growth import Growth
from epgp.inference.lattices.stages import Setting
from epgp.model.noise import variations
from epgp.model.observations import Observations
from epgp.precision import TINY
from epgp.problem.enclosure import Enclosure
from epgp.problem.problem import Problem
from epgp.problem.readings import scaled_system
from epgp.problem.request import Request
from epgp.problem.stream import LocalRows, Stream
from epgp.search.fit import Fit
from epgp.search.search import search
from epgp.search.spectrum_moves import has_enough_nodes
from epgp.settings import (
    LATTICE_ROWS,
    LATTICE_WEIGHTS,
    MANY_POINTS,
    PER_DECADE,
    STARTS,
    USUAL_FEATURES,
)
from epgp.solutions.lattice import Branches
from epgp.solvers.data import Data
from epgp.solvers.lattices.fit import LatticeFit
from epgp.solvers.lattices.prior import Offsets
from epgp.uncertainty.unresolved.finding import unresolved

# Waves that travel more than so many half widths of the box would need a long, empty period.
_FARTHEST_TRAVEL = 12.0
# Fewer places along the lattice's axes are sensors, whose series are no picture of a field.
_FEWEST_PLACES = 200
# The first stages transform at most so many cells.
_SCOUTED_CELLS = 5e6
# A field that few weights give to this share of its variation is smooth. Beyond the second
# share, it may be too faint for the rows in memory.
_SMOOTH, _FAINT = 1e-3, 0.3
# On a table with more readings, a lattice needs twice the weights to be worth its passes.
_LONG_TABLE = 50_000
# The dense search is tried on so many readings, which show lines, poles and smooth fields. With
# all rows, it is expected to leave less by this factor.
_TRIED_ROWS, _HANDICAP = MANY_POINTS, 1.5
# Neighbouring readings of a rough field differ by this share of their variance.
_ROUGH = 0.1
# Each candidate for the coefficients costs a first stage.
_MOST_CANDIDATES = 96


def _stated(problem: Problem, request: Request) -> Problem | None:
    """The problem as a lattice takes it: without its walls, and without suspected outliers."""
    pde, region, errors = problem.pde, problem.enclosure.region, problem.errors
    is_taken = not (pde.inexact or pde.layering or pde.inputs or problem.enclosure.driver)
    is_taken &= not (pde.learned and (problem.varies_readings or not problem.is_free))
    is_taken &= not (errors.stated and {"gain", "drift"} & set(errors.kinds))
    # On a few tracks a lattice takes offsets and drift for field, which the dense prior does not.
    has_tracks = any(block.sensors is not None for block in problem.measured)
    is_taken &= not (has_tracks and errors.shared and not problem.stream)
    if not is_taken or request.method == "s-epgp" or problem.measurement_count < LATTICE_ROWS:
        return None
    if region.boundaries or region.periods:
        enclosure = Enclosure(replace(region, boundaries=(), periods=()))
        problem = replace(problem, readings=problem.measured, enclosure=enclosure, layout=None)
    system = scaled_system(pde, problem.typical, problem.box, problem.readings, problem.copies)
    return problem.leaving_out(suspects(system, problem.readings) * ("wild" in errors.kinds))


def _growth(problem: Problem, values: Array, descent: Descent | None) -> Growth | None:
    """The growth of a lattice at these `values`, or None if no set of axes suits one. Axes of space
    are preferred, and then those along which waves travel least."""
    data, found = Data.at(problem, values), []
    for branches in Branches.options(data.space):
        setting = Setting(data, branches, Offsets.none())
        places = np.unique(data.held.points[:, branches.axes], axis=0)
        travel = setting.travel(setting.first_frequencies()).max()
        if travel < _FARTHEST_TRAVEL and len(places) > _FEWEST_PLACES:
            found.append(((problem.pde.time in branches.axes, round(travel, 6)), setting))
    whole = problem.stream or Stream((LocalRows(problem.unscreened or ()),))
    best = min(found, key=lambda pair: pair[0])[1] if found else None
    return Growth(best, replace(whole, wild=()), descent) if best else None


def _is_rough(held: Observations) -> bool:
    """Whether the field is rough, by the semivariance of each reading with its nearest
    neighbour."""
    places = np.column_stack([held.points, 100.0 * held.group])
    nearest = np.ravel(KDTree(places).query(places, [2])[1])
    values = held.values / held.scales
    return bool(np.median((values - values[nearest]) ** 2) > _ROUGH * held.fluctuation)


def _log_prediction_variance(growth: Growth) -> float:
    """The log of the variance with which a growth's last stage would predict a new reading."""
    share = growth.stage.solution.determined / growth.survey.counts.sum()
    return float(
        np.mean(growth.stage.plan.noise.theta + np.log(growth.survey.ratios))
        - np.log1p(-min(share, 0.9))
    )


def _scanned(problem: Problem, rng: np.random.Generator) -> Iterator[Growth]:
    """Growths at the values of the coefficients whose long waves explain most."""
    ranges, _, varied = searched_coefficients(problem, rng)
    count, found = int(min(np.prod(PER_DECADE * ranges.decades), _MOST_CANDIDATES)), []
    for values in ranges.candidates(count, varied) if varied.all() else ():
        with suppress(np.linalg.LinAlgError, EPGPError), np.errstate(all="ignore"):
            if growth := _growth(problem, values, Descent(ranges)):
                found.append((growth.setting.first_misfit(), growth))
    found = sorted((own for own in found if np.isfinite(own[0])), key=lambda own: own[0])
    return (growth for _, growth in found[:STARTS])


def _scouted(growth: Growth) -> Growth | None:
    """The growth after its stages on the rows in memory, or on the next sample if those are mostly
    noise. None unless the stages determine enough weights to need a lattice."""
    determined = 0.0
    while determined < 2 * LATTICE_WEIGHTS and growth.left > _SMOOTH:
        is_faint = growth.is_settled and growth.left > _FAINT and growth.has_first_rows
        if growth.is_settled and (not is_faint or determined > LATTICE_WEIGHTS):
            break
        if (prior := growth.prior()).cells > _SCOUTED_CELLS:
            break
        growth.advance(prior, is_faint)
        determined = growth.stage.solution.determined
    # Each stage reads all rows twice, and the dense prior does so about once in all.
    is_long = growth.setting.data.problem.measurement_count > _LONG_TABLE
    return growth if determined > LATTICE_WEIGHTS * (2 if is_long else 1) else None


def _is_sparse(growth: Growth, request: Request, rng: np.random.Generator) -> bool:
    """Whether the dense search, on a few rows, predicts the others as well as the stages do."""
    data = growth.setting.data
    best = search(data.sample(_TRIED_ROWS), request.method, None, rng)[0]
    is_new = ~np.isin(np.arange(data.held.size), data.held.sampled_rows(_TRIED_ROWS))
    misses = np.abs(residuals(best.field, data.held) / data.held.spread)[is_new]
    # Any wild values that are left must not decide.
    squares = np.minimum(misses, 5 * np.median(misses)) ** 2
    handicap = _HANDICAP if growth.left < _FAINT else 1.0
    return bool(np.log(np.mean(squares) / handicap + TINY) < _log_prediction_variance(growth))


def _is_slow(growth: Growth) -> bool:
    """Whether the dense search costs less than a lattice. Waves that travel in time need a long
    period which the readings leave empty, and there the iteration converges slowly."""
    problem = growth.setting.data.problem
    return problem.pde.time is not None and not growth.descent and not problem.stream


def _is_ample(dense: Fit) -> bool:
    """Whether a dense fit leaves a lattice nothing to gain: it is nearly exact, or it explains most
    of the readings and has all the features that it needs."""
    best = dense.fits[0]
    left = (best.model.noise.factors / variations(best.model.noise.groups)).max()
    is_whole = best.model.family == {"kernel"} or has_enough_nodes(best)
    return bool(left < _SMOOTH or (left < _FAINT and is_whole))


def _finished(growth: Growth, problem: Problem) -> Fit:
    growth.finish()
    fit, region = growth.fit(), problem.enclosure.region
    left = dict.fromkeys([*(b.text for b in region.boundaries), *(p.text for p in region.periods)])
    remarks = (f"`{text}` is left out, as a lattice cannot take it" for text in left)
    return replace(fit, remarks=(*fit.remarks, *remarks))


def on_lattice_or(dense: Callable[[], Fit], problem: Problem, request: Request) -> Fit:
    """The fit on a lattice if the field is large, and else the `dense` one.

    Both are tried where the dense prior has features enough, and the lattice has left out a
    condition, has not converged or leaves a pattern.
    """
    if (stated := _stated(problem, request)) is None:
        return dense()
    starts, own, dense = list[Growth | None](), np.random.default_rng(request.seed), cache(dense)
    if not stated.pde.learned:
        starts = [_growth(stated, stated.typical, None)]
    elif _is_rough(Data.at(stated, stated.typical).held):
        starts = [*_scanned(stated, own)]
    if any(start and _is_slow(start) for start in starts) and _is_ample(dense()):
        return dense()
    scouted = []
    # A lattice that overflows or cannot be built is no reason to refuse the dense fit.
    with suppress(np.linalg.LinAlgError, EquationError), np.errstate(all="ignore"):
        scouted = [found for start in starts if start and (found := _scouted(start))]
    if not scouted or _is_sparse(
        growth := min(scouted, key=_log_prediction_variance), request, own
    ):
        return dense()
    fit = _finished(growth, problem)
    assert isinstance(best := fit.fits[0], LatticeFit)
    if best.solution.determined > USUAL_FEATURES:
        return fit
    is_doubted = fit.remarks or unresolved(fit, (), fit.data.stream)
    return max(dense(), fit, key=Fit.evidence_per_reading) if is_doubted else fit


def with_finer_detail(dense: Fit, problem: Problem, request: Request) -> Fit | None:
    """The fit on a lattice, if its evidence beats a `dense` one which leaves detail all over
    the region. Faint detail shows only in all the rows."""
    if dense.field.series or not problem.stream or (stated := _stated(problem, request)) is None:
        return None
    descent = Descent(dense.basin.ranges) if dense.basin else None
    if dense.basin and not dense.basin.varied.all():
        return None
    if (growth := _growth(stated, dense.data.space.system.values, descent)) is None:
        return None
    fit = _finished(growth, problem)
    return (
        fit
        if fit.evidence_per_reading() > (dense.relaxed or dense).evidence_per_reading()
        else None
    )
