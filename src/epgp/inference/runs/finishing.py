"""From a learned pool, or from a run that is fitted alone, to cohorts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import basis_size, rescaled
from epgp.inference.coefficients.descent import AnyTrial, tried
from epgp.inference.coefficients.uncertainty import mean_of
from epgp.inference.fitted import KEPT_READINGS, Fitted
from epgp.inference.inferring import finished, infer
from epgp.inference.runs.cohorts import Cohort, Judged, summed
from epgp.inference.runs.conditioning import Pooled
from epgp.inference.runs.directions import FEWEST_RUNS, principal_loadings
from epgp.inference.runs.pool import Member, Pool
from epgp.inference.runs.screening import screened
from epgp.inference.runs.stated import StatedRuns
from epgp.inference.runs.trials import LaplaceTrial, SharedCoefficients
from epgp.model.forcing import Forcing
from epgp.model.model import Model
from epgp.problem.batches import RunReadings
from epgp.problem.estimates import Alternative
from epgp.problem.problem import Problem
from epgp.problem.readings import count_readings, observe, remainders
from epgp.problem.request import Request
from epgp.search.fit import Fit
from epgp.settings import FEW_READINGS
from epgp.solvers.evidence import Design
from epgp.solvers.fields import FeatureField, Seen
from epgp.solvers.loadings import Loadings
from epgp.solvers.ridge import RidgeFit
from epgp.solvers.runs.fit import BatchFit
from epgp.solvers.runs.ridge import allows_gaps


def screened_cohort(cohort: Cohort, judged: Judged) -> Cohort:
    """The cohort with its wild readings left out. Each run's levels, evidence and verdict are
    written to `judged`."""
    fitted, pooled = cohort.fitted, Pooled(cohort, judged.levels)
    is_screened = fitted.request and "wild" in fitted.request.errors.kinds
    readings, wild = pooled.readings, [np.zeros(0, dtype=int)]
    for batch in readings.batches(cohort.runs, allows_gaps(fitted.noise)) if fitted.count else ():
        count = fitted.count if is_screened else 0
        found = screened(pooled.mean.design(batch), pooled.mean.solved, judged.levels, count)
        judged.log_evidences[batch.runs], judged.is_bad[batch.runs] = (
            found.log_evidences,
            found.is_bad,
        )
        wild.append(found.wild)
    total = float(judged.log_evidences[cohort.runs].sum())
    if len(entries := np.sort(np.concatenate(wild))):
        kept = readings.take(np.delete(np.arange(fitted.count), entries))
        fitted = replace(
            fitted.with_measured(kept),
            wild=readings.take(entries),
            count=fitted.count - len(entries),
        )
    return replace(cohort, fitted=replace(fitted, log_evidence=total))


def _loadings(pool: Pool) -> Loadings | None:
    """The loadings of the principal directions in the largest batch, whatever the levels of its
    runs."""
    if (pool.levels != 1).any():
        pool = replace(pool, levels=np.ones_like(pool.levels))
    design = pool.designs[0]
    return (
        principal_loadings(BatchFit.of(pool.model, design))
        if len(design.batch.runs) >= FEWEST_RUNS
        else None
    )


def _typical_fit(pool: Pool) -> Fit:
    """The fit of the typical run, less what all runs have in common."""
    problem, space, model = pool.data.problem, pool.data.space, pool.model
    blocks = (
        pool.errors.corrected(problem.pde, b) for b in RunReadings.of(problem.measured).blocks
    )
    problem = replace(problem, readings=(*blocks, *problem.conditions), wild=())
    common = () if pool.common is None else summed(model.basis, pool.common)
    space = replace(space, particular=(*space.particular, *common))
    data = replace(pool.data, problem=problem, space=space)
    return Fit(data=data, fits=[RidgeFit(model, Design.of(model.basis, data.held))])


def _alternative(member: Member, model: Model, common: Array | None, values: Array) -> Alternative:
    """The prior's mean at other coefficients, given the conditions."""
    space = member.problem.changed(member.space, values)
    model, system = model.on(space), space.system
    known = (*space.particular, *(() if common is None else summed(model.basis, common)))
    weights = np.zeros(len(model.scales))
    if conditions := remainders(system, known, member.problem.conditions):
        seen = Seen.of(observe(system, conditions, model.noise.groups), model.noise)
        weights = FeatureField.before_data(model).given(seen).weights
    return Alternative(
        system, (*model.basis, *known), np.append(weights, np.ones(basis_size(known)))
    )


def pooled_cohorts(
    pool: Pool,
    family: Sequence[StatedRuns],
    alone: Array,
    shared: SharedCoefficients | None,
    request: Request,
    judged: Judged,
) -> Iterator[Cohort]:
    """A cohort for each system of the `family`, without the runs that are fitted `alone`.

    The reserves of the prior, the missed conditions and the unresolved detail are a typical run's.
    """
    model, loadings = pool.model, _loadings(pool)
    typical = finished(_typical_fit(pool), request, None, np.random.default_rng(request.seed))
    assert isinstance(wide := typical.spread, FeatureField)
    field = spread = FeatureField.of(model.basis, model.kinds, model.scales, loadings)
    if wide is not typical.field:
        padded = loadings and loadings.padded(len(wide.scales))
        spread = FeatureField.of(wide.basis, wide.kinds, wide.scales, padded)
    notes = [f"the prior was learned from {pool.run_count} runs"] * (pool.run_count > 1)
    notes += ["the runs share a mean field"] * bool(pool.common is not None and pool.common.any())
    if model.terms_of(Forcing):
        notes.append("the law is only nearly true, and the deviations include this")
    if loadings is not None:
        notes.append(f"they teach the covariance of {len(loadings.stretches)} of its weights")
    # Few readings leave a doubt about the noise, over which the typical run's is averaged.
    noise = (
        typical.noise if pool.run_count == 1 or pool.fit.rows < 3 * FEW_READINGS else model.noise
    )
    typical = replace(typical, field=field, spread=spread, noise=noise, notes=tuple(notes))
    common = typical.particular[len(pool.data.space.particular) :]
    for stated in family:
        member, runs = Member.of(stated, pool.data), np.setdiff1d(stated.runs, alone)
        judged.levels[runs] = pool.levels[runs] if loadings is None else 1
        values, doubt = member.space.system.values, None
        if shared:
            sides = tuple(
                (
                    _alternative(member, model, pool.common, a),
                    _alternative(member, model, pool.common, b),
                )
                for a, b in shared.sides
            )
            doubt = replace(shared.doubt, alternatives=sides)
        readings = stated.of_runs(runs)
        fitted = replace(
            typical,
            system=member.space.system,
            particular=(*member.space.particular, *common),
            readings=tuple(own.settled(values) for own in (*readings, *member.problem.conditions)),
            count=count_readings(readings),
            coefficients=doubt,
        )
        yield screened_cohort(Cohort(fitted, runs, pool.errors, pool.doubt), judged)


def fitted_alone(problem: Problem, request: Request) -> Fitted:
    fitted = infer(problem, request)
    if not problem.stream:
        return fitted
    whole = problem.stream.count <= KEPT_READINGS
    return fitted.of_table(
        problem.stream.tally(tuple) if whole else problem.measured, problem.stream.count
    )


def _mean(fitted: Fitted) -> Alternative:
    blocks = (*(block for _, block in fitted.field.terms()), *fitted.particular)
    return Alternative(fitted.system, blocks, np.ones(basis_size(blocks)))


def with_shared_doubt(
    fitted: Fitted,
    stated: StatedRuns,
    trial: AnyTrial | None,
    shared: SharedCoefficients,
    refit: Callable[[Array], Fitted],
) -> Fitted:
    """A fit that was given the shared coefficients, with them restated as learned and uncertain.

    Its `trial` shows how the mean moves with them. A run with no readings has none, and is `refit`.
    """
    system = replace(fitted.system, pde=stated.pde, values=shared.values)

    def framed(own: Alternative, values: Array) -> Alternative:
        ratios = own.system.frame.balance / system.frame.balance
        basis = rescaled(own.basis, np.tile(ratios, system.copies))
        return Alternative(replace(system, values=values), basis, own.weights)

    def moved(values: Array) -> Alternative:
        return framed(
            mean_of(tried(trial, values) or trial) if trial else _mean(refit(values)), values
        )

    if isinstance(trial, LaplaceTrial):  # Its own are wider, and so on the safe side.
        own = trial.fitted.coefficients.alternatives if trial.fitted.coefficients else ()
        pairs = tuple((framed(a, a.system.values), framed(b, b.system.values)) for a, b in own)
    else:
        pairs = tuple((moved(ahead), moved(behind)) for ahead, behind in shared.sides)
    doubt = replace(shared.doubt, alternatives=pairs)
    relaxed = fitted.relaxed and with_shared_doubt(fitted.relaxed, stated, trial, shared, refit)
    return replace(fitted, system=system, coefficients=doubt, relaxed=relaxed)
