"""A whole fit of several runs.

1. Runs whose unknown parts are the same solutions form a *family*. A typical run of a few families
   gets an ordinary fit, as a *pilot*.
2. A family shares one prior, unless its runs are not linear fits or do far better alone.
3. The coefficients descend on the sum of all losses, from the pilots' values.
4. Every run is screened under its prior, and a few bad ones are fitted alone.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import cast

import numpy as np

from epgp.arrays import Array
from epgp.errors import EPGPError
from epgp.inference.coefficients.descent import AnyTrial
from epgp.inference.coefficients.minima import first_axes
from epgp.inference.coefficients.uncertainty import BROAD
from epgp.inference.fitted import Fitted
from epgp.inference.inferring import best_fit
from epgp.inference.loop import solve
from epgp.inference.profiles.held import Refitted
from epgp.inference.result import frozen
from epgp.inference.runs.cohorts import Cohort, Judged
from epgp.inference.runs.common import CommonTrial, bare, with_common_part
from epgp.inference.runs.finishing import fitted_alone, pooled_cohorts, with_shared_doubt
from epgp.inference.runs.located import Located
from epgp.inference.runs.pool import Pool
from epgp.inference.runs.stated import StatedRuns
from epgp.inference.runs.trials import (
    LaplaceTrial,
    SharedCoefficients,
    carried,
    shared_coefficients,
)
from epgp.model.forcing import Forcing
from epgp.model.kernels.term import KernelTerm
from epgp.model.model import Model
from epgp.precision import ROUNDED_VARIANCE, TINY
from epgp.problem.problem import Problem
from epgp.problem.request import ErrorKinds, Request
from epgp.progress import tick
from epgp.search.fit import Fit
from epgp.search.search import quick_search
from epgp.settings import (
    CONTEST_ROWS,
    FEW_READINGS,
    HELD_ROWS,
    LATTICE_ROWS,
    STRUCTURE_PRICE,
    TOLERANCE,
)
from epgp.solvers.ridge import RidgeFit
from epgp.uncertainty.unresolved.finding import unresolved

Family = Sequence[StatedRuns]
# Applies a function to each problem, here or on a cluster.
Mapper = Callable[[Callable[[Problem], Fitted], list[Problem]], Iterable[Fitted]]

# The runs that may get an ordinary fit, in case the first is not typical.
_PILOTS = 3
# The relative noise from which it is worth asking whether that is detail, or a misfit of the law.
_COARSE = 0.01
_SPARSE = {"lines", "tones", "sources"}
# A pilot is not typical if the runs together have this many times its noise.
_NOISIER = 1.5
# So many runs can each afford a search for the coefficients, a prior of their own, or, if they are
# bad, a second fit.
_SEARCHED_RUNS, _OWN_PRIORS, _BAD_RUNS = 8, 32, 8
# Rows times features of the largest design that a batch may have.
_MOST_ENTRIES = 1.5e8


@dataclass(eq=False)
class Single:
    """A run that is fitted alone."""

    stated: StatedRuns
    run: int
    trial: AnyTrial | None = None


def _is_shareable(fit: Fit, stated: StatedRuns) -> bool:
    """Whether it is a linear fit, whose prior another run could use as it is."""
    problem, inputs = fit.problem, fit.problem.pde.inputs.values()
    if problem.is_collocated or problem.enclosure.region.is_nonlinear or fit.field.series:
        return False
    if problem.corrections or any(own.noise or len(own.gaps) for own in inputs):
        return False
    return problem.is_measured and stated.counts.max() * len(fit.model.scales) < _MOST_ENTRIES


class RunsInference:
    def __init__(self, stated: Sequence[StatedRuns], count: int, request: Request) -> None:
        self._count, self._request = count, request
        self._rng, self._fits = np.random.default_rng(request.seed), dict[int, Fit]()
        families: dict[Hashable, list[StatedRuns]] = {}
        for own in stated:
            families.setdefault(own.family if stated[1:] else own, []).append(own)
        for family in families.values():
            family.sort(key=lambda own: -own.counts.max())
        self._families, self._pde = list(families.values()), stated[0].pde
        self.judged, self.warnings = Judged.start(count), list[str]()

    def _free_fit(self, stated: StatedRuns, run: int) -> Fit:
        if run not in self._fits:
            problem = stated.typical if run == stated.typical_runs[0] else stated.problem(run)
            problem = replace(problem, stream=None) if problem.is_collocated else problem
            self._fits[run] = self._dense_fit(problem, stated) or best_fit(
                problem, self._request, self._rng
            )
        return self._fits[run]

    def _dense_fit(self, problem: Problem, stated: StatedRuns) -> Fit | None:
        """A fit by the search, whose prior many runs can share. None for few runs, for inexact
        equations, or if it leaves detail all over the region which a lattice or a long record might
        resolve."""
        if len(stated.runs) <= _SEARCHED_RUNS or problem.is_collocated:
            return None
        held = replace(problem, stream=None)
        if held.size > CONTEST_ROWS and held.pde.time is not None:
            # The search for sensors' errors is slow on many rows, and precise ones have none.
            fit = solve(replace(held, errors=ErrorKinds()), self._request, self._rng)
            if fit.relative_noise().max(initial=0) < _COARSE**2 and not held.errors.stated:
                return fit
        fit = best_fit(held, self._request, self._rng, solve(held, self._request, self._rng))
        detail = problem.size >= LATTICE_ROWS and unresolved(fit.relaxed or fit, (), None)
        is_coarse = detail and detail.columns and fit.relative_noise().max(initial=0) > _COARSE
        return None if is_coarse else fit

    @cached_property
    def _pilots(self) -> list[Fit]:
        """Fits of typical runs, from families all over their range. One family gets more while the
        coefficients are in doubt."""
        most = max(own[0].counts.max() for own in self._families)
        full = [own[0] for own in self._families if 2 * own[0].counts.max() >= most]
        places = np.unique(np.linspace(len(full) - 1, 0, _PILOTS + 1).round()[:_PILOTS].astype(int))
        fits = [self._free_fit(full[place], full[place].typical_runs[0]) for place in places]
        for run in full[0].typical_runs[1 : 1 + _PILOTS - len(fits)] if self._pde.learned else ():
            if min(map(self._breadth, fits)) > BROAD:
                fits.append(self._free_fit(full[0], run))
        return sorted(fits, key=self._breadth)

    def _frozen(self, fit: Fit) -> Fitted:
        fit = fit.relaxed or fit
        return frozen(fit, self._request, fit.field, fit.noise, "")

    def _breadth(self, fit: Fit) -> float:
        """The largest relative deviation of a coefficient."""
        doubt, values = (fit.relaxed or fit).coefficients(), fit.data.space.system.values
        variances = np.nan_to_num(np.diagonal(doubt.covariance), nan=np.inf) if doubt else values
        return float(np.max(np.sqrt(variances) / (np.abs(values) + TINY), initial=0))

    @property
    def _first_values(self) -> Array:
        return (self._pilots[0].relaxed or self._pilots[0]).data.space.system.values

    @cached_property
    def _noise(self) -> dict[str, float]:
        """The pilot's noise, for runs with too few readings to tell their own."""
        stated = (own for family in self._families for own in family)
        counts = np.concatenate([own.counts for own in stated])
        is_needed = counts.min() < FEW_READINGS <= counts.max()
        return self._frozen(self._pilots[0]).deviations("learned") if is_needed else {}

    def _held_fit(self, stated: StatedRuns, run: int) -> Fit:
        """A run's fit at the first pilot's coefficients, unless a search of its own is affordable
        or needed."""
        is_full = stated.counts[stated.runs == run][0] >= FEW_READINGS
        is_needed = not self._pde.learned or carried(self._pilots[0]) is None
        if run in self._fits or is_needed or (is_full and self._count <= _SEARCHED_RUNS):
            return self._free_fit(stated, run)
        held = replace(stated.problem(run, self._noise), typical=self._first_values, is_held=True)
        return solve(replace(held, stream=None), self._request, self._rng)

    def _models(self, fit: Fit) -> Iterator[Model]:
        """The run's own model, and a dense one if that is particular to the run."""
        if not fit.model.terms_of(KernelTerm):
            yield fit.model
        is_particular = fit.model.family & {"kernel", *_SPARSE}
        if is_particular and self._request.method != "s-epgp":
            data = replace(fit.data, stream=None).sample(CONTEST_ROWS)
            dense, forced = quick_search(data, self._rng).model, fit.model.terms_of(Forcing)
            yield replace(dense.plus(*forced), noise=fit.noise) if forced else dense

    def _pool(self, fit: Fit, family: Family, is_first: bool = True) -> tuple[Pool, Array]:
        """The pool under the best shared model; and the runs that do far better with priors of
        their own.

        A misfit of the law that the first pilot lacks may show in another run.
        """
        fit, none = fit.relaxed or fit, np.zeros(0, dtype=int)
        pools = (Pool.of(fit.data, own, family, self._count, none) for own in self._models(fit))
        pool = min((own.learned() for own in pools), key=lambda own: own.fit.loss)
        pool = pool.cleaned()
        size = len(fit.noise.groups)
        least = np.maximum(_NOISIER * fit.noise.factors, _COARSE)
        if (pool.model.noise.factors[:size] > least).any() and is_first:
            run = pool.noisy_run()
            other = self._held_fit(next(own for own in family if run in own.runs), run)
            if other.relaxed and not other.field.series:
                return self._pool(other, family, False)
        pool = pool.with_more_nodes(self._rng)
        runs = np.concatenate([own.runs[own.counts >= FEW_READINGS] for own in family])
        if len(runs) > _OWN_PRIORS or not fit.model.family & _SPARSE:
            return pool, none
        own, shared = (
            RidgeFit(model, data.design(model, pool.data.size)).log_evidence - model.price
            for model, data in ((fit.model, fit.data), (pool.model, pool.data))
        )
        return pool, runs if own > shared + TOLERANCE + STRUCTURE_PRICE else none

    def _parts(self) -> tuple[list[tuple[Family, Pool, Array]], list[Single]]:
        pools, singles = list[tuple[Family, Pool, Array]](), list[Single]()
        for family in self._families:
            first, every = family[0], np.concatenate([own.runs for own in family])
            alone = every
            if self._located:
                pools.append((family, self._located.pool(family, self._count), alone := every[:0]))
            elif len(every) > 1 and first.counts.max() and not first.typical.is_collocated:
                fit = self._held_fit(first, first.typical_runs[0])
                if _is_shareable(fit, first):
                    pool, alone = self._pool(fit, family)
                    pools.append((family, pool, alone))
            singles += [
                Single(own, run) for own in family for run in np.intersect1d(own.runs, alone)
            ]
        return pools, singles

    @cached_property
    def _located(self) -> Located | None:
        first = self._families[0][0]
        if first.typical.is_collocated or self._pde.time is not None or not first.counts.max():
            return None
        return Located.of(self._pilots, self._families, self._first_values, self._rng)

    def _trial(self, single: Single) -> AnyTrial | None:
        """A run's trial of the coefficients, or None for a run that says nothing about the
        coefficients."""
        if not single.stated.counts[single.stated.runs == single.run][0]:
            return None
        fit = self._held_fit(single.stated, single.run)
        return carried(fit) or LaplaceTrial(self._frozen(fit), fit.data, self._first_values)

    def _coefficients(
        self, parts: Sequence[AnyTrial], singles: int, earlier: SharedCoefficients | None
    ) -> SharedCoefficients:
        """The coefficients that the `parts` share, of which the last are so many `singles`. The
        descent starts from an `earlier` result, or else from each run's own."""
        fits = [own.relaxed or own for own in (*self._pilots, *self._fits.values())]
        basin, own = fits[0].basin, Refitted(self._frozen(fits[0]))
        ranges = basin.ranges if basin else own.ranges
        starts = [fit.data.space.system.values for fit in fits]
        starts += [rival.mean.system.values for rival in (basin.rivals if basin else ())]
        starts = [earlier.values] if earlier else starts
        is_one_system = len(self._families) == len(self._families[0]) == 1
        if basin and (is_one_system or basin.varied.all()):
            axes = basin.axes
        elif not basin and np.isfinite(own.covariance).all():
            variances, turn = np.linalg.eigh(own.covariance)
            axes = turn * np.sqrt(np.clip(variances, ROUNDED_VARIANCE, BROAD**2))
        else:
            axes = first_axes(np.ones(len(self._pde.learned), dtype=bool))
        is_single = np.arange(len(parts)) >= len(parts) - singles
        axes = axes / np.sqrt(min(self._count, 100))
        return shared_coefficients(parts, list(is_single), starts, ranges, axes)

    def _given(self, single: Single, values: Array) -> Fitted:
        return fitted_alone(single.stated.problem(single.run, None, values), self._request)

    def _alone(
        self, singles: Sequence[Single], shared: SharedCoefficients | None, mapper: Mapper
    ) -> Iterator[Cohort]:
        """A cohort for each single run, at the shared coefficients. A run that disagrees with those
        learns its own."""
        is_bad, problems = self.judged.is_bad, []
        for own in singles:
            values = shared.values if shared and not is_bad[own.run] else None
            problems.append(own.stated.problem(own.run, self._noise, values))
        found = mapper(partial(fitted_alone, request=self._request), problems)
        for own, fitted in zip(singles, found, strict=True):
            tick("Fitting the runs")
            if shared and not is_bad[own.run]:
                refit = partial(self._given, own)
                fitted = with_shared_doubt(fitted, own.stated, own.trial, shared, refit)
            self.judged.log_evidences[own.run] = fitted.log_evidence
            self.judged.levels[own.run] = 1
            yield Cohort(fitted, np.array([own.run]))

    def _with_coefficients(
        self, pools: list[Pool], is_used: Sequence[bool], singles: Sequence[Single]
    ) -> tuple[list[Pool], SharedCoefficients]:
        """The pools at the shared coefficients, with their common parts; and those coefficients. A
        pool whose runs are fitted alone has no say in them."""
        for single in singles:
            single.trial = self._trial(single)
        parts: list[AnyTrial] = list(compress(pools, is_used))
        count, shared = len(parts), None
        for _ in range(2):
            told = [own for own in singles if own.trial]
            parts += (own.trial for own in told if own.trial)
            shared = self._coefficients(parts, len(told), shared)
            for single, part in zip(told, shared.parts[count:], strict=True):
                single.trial, self.judged.is_bad[single.run] = part, part is None
            moved = iter(shared.parts)
            every = [
                next(moved) if used else own.at(shared.values)
                for own, used in zip(pools, is_used, strict=True)
            ]
            pools = [with_common_part(cast(Pool, getattr(own, "pool", own))) for own in every]
            if not any(own.has_sensor_errors for own in pools):
                break
            parts = [
                CommonTrial.of(own) if own.has_sensor_errors else bare(own).learned()
                for own in compress(pools, is_used)
            ]
        assert shared is not None
        if shared.is_disputed:
            self.warnings.append(
                "The runs disagree about the coefficients, whose deviations were widened for "
                "that. Check that the same equations hold in all, or fit them one by one."
            )
        return pools, shared

    def cohorts(self, mapper: Mapper) -> list[Cohort]:
        found, singles = self._parts()
        pools, shared = [pool for _, pool, _ in found], None
        if self._pde.learned:
            is_used = [not len(alone) for _, _, alone in found]
            pools, shared = self._with_coefficients(pools, is_used, singles)
        else:
            pools = list(map(with_common_part, pools))
        cohorts: list[Cohort] = []
        located = self._located and self._located.settled(shared)
        for (family, _, alone), pool in zip(found, pools, strict=True):
            pool = located.placed(pool) if located else pool
            cohorts += pooled_cohorts(pool, family, alone, shared, self._request, self.judged)
        if located:
            cohorts = [
                replace(own, fitted=replace(own.fitted, sources=located.sources)) for own in cohorts
            ]
        cohorts += self._alone(singles, shared, mapper)
        return self._with_bad_runs_alone(cohorts, mapper)

    def _with_bad_runs_alone(self, cohorts: list[Cohort], mapper: Mapper) -> list[Cohort]:
        """The cohorts with the worst few bad runs fitted alone, unless they are large. The others
        keep the shared prior."""
        pooled = np.concatenate([own.runs[: len(own.runs) * own.is_pooled] for own in cohorts])
        bad = pooled[self.judged.is_bad[pooled]]
        stated = [own for family in self._families for own in family]
        for run in bad[np.argsort(-self.judged.levels[bad].prod(axis=1))][:_BAD_RUNS]:
            owner = next(own for own in stated if run in own.runs)
            if owner.counts.max() > HELD_ROWS:
                continue
            with suppress(EPGPError):
                (alone,) = self._alone([Single(owner, run)], None, mapper)
                cohorts = [*(own.without(run) for own in cohorts), alone]
        # The first stands for all in the summary.
        return sorted(
            cohorts, key=lambda own: self.judged.is_bad[own.runs].all() + (not len(own.runs))
        )
