"""The posterior of each run under a shared prior."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.inference.fitted import Fitted
from epgp.inference.runs.cohorts import Cohort, summed
from epgp.problem.batches import Batch, RunReadings, of_runs
from epgp.problem.estimates import Alternative
from epgp.problem.readings import count_readings
from epgp.solvers.fields import NOTHING, FeatureField, Seen
from epgp.solvers.loadings import Loadings
from epgp.solvers.runs.design import BatchDesign, Statement
from epgp.solvers.runs.ridge import BatchRidge, allows_gaps

# Factorisations that are kept between predictions.
_KEPT = 8


class Conditioning:
    """A prior given the readings of each run of a pooled cohort.

    `columns` are a root of the covariance of the common weights and the offsets. They join the
    prior, and are not scaled by a run's level.
    """

    def __init__(
        self,
        statement: Statement,
        prior: FeatureField,
        cohort: Cohort,
        columns: Array | None = None,
    ) -> None:
        self.statement, self.prior, self._noise = statement, prior, cohort.fitted.noise
        self._columns = columns

    def design(self, batch: Batch) -> BatchDesign:
        return self.statement.design(batch, self.prior.basis, self._noise.groups)

    def field(self, level: float) -> FeatureField:
        """The prior of the runs with that factor on their variance."""
        prior = replace(self.prior, scales=self.prior.scales * np.sqrt(level))
        if self._columns is None:
            return prior
        size = len(self._columns) - self.statement.errors.offsets.size
        common = np.pad(self._columns[:size], ((0, len(prior.scales) - size), (0, 0)))
        loadings = prior.loadings or Loadings.none(len(prior.scales))
        loadings = replace(loadings, extra=common / prior.scales[:, None])
        return FeatureField.of(prior.basis, prior.kinds, prior.scales, loadings)

    def solved(self, design: BatchDesign) -> BatchRidge:
        field, errors = self.field(design.level[0]), self.statement.errors
        if field.loadings is None:
            return BatchRidge(design, self._noise, design.rows.matrix, field.scales)
        matrix = field.standardised(design.rows.matrix.copy())
        if self._columns is not None and errors.offsets.size:
            offsets = self._columns[-errors.offsets.size :]
            matrix[:, -offsets.shape[1] :] += design.offset_columns(errors) @ offsets
        return BatchRidge(design, self._noise, matrix)


class Pooled:
    """The posteriors of a pooled cohort's runs. A batch is factorised when it is first needed."""

    def __init__(self, cohort: Cohort, levels: Array) -> None:
        assert cohort.errors is not None
        self.cohort, self.levels, fitted = cohort, levels, cohort.fitted
        conditions = [block for block in fitted.readings if not block.is_measured]
        statement = Statement(fitted.system, fitted.particular, conditions, cohort.errors)
        assert isinstance(fitted.field, FeatureField) and isinstance(fitted.spread, FeatureField)
        self.mean = Conditioning(statement, fitted.field, cohort)
        is_same = fitted.spread is fitted.field and cohort.doubt is None
        self.spread = (
            self.mean if is_same else Conditioning(statement, fitted.spread, cohort, cohort.doubt)
        )
        pairs = fitted.coefficients.alternatives if fitted.coefficients else ()
        self.sides = [(self._beside(ahead), self._beside(behind)) for ahead, behind in pairs]
        self._solvers: dict[tuple[Conditioning, int], BatchRidge] = {}

    def _beside(self, other: Alternative) -> Conditioning:
        """The conditioning at other coefficients. An alternative's first blocks are the prior's,
        and all of it together meets the conditions."""
        prior, known = self.mean.prior, summed(other.basis, other.weights)
        basis = other.basis[: len(prior.basis)]
        if [own.size for own in basis] == [own.size for own in prior.basis]:
            prior = replace(prior, basis=basis)
        statement = replace(self.mean.statement, system=other.system, particular=known, is_met=True)
        return Conditioning(statement, prior, self.cohort)

    @cached_property
    def readings(self) -> RunReadings:
        return RunReadings.of(self.cohort.fitted.measured)

    @cached_property
    def batches(self) -> list[Batch]:
        """The batches, each of which has runs of one level."""
        has_gaps = allows_gaps(self.cohort.fitted.noise)
        whole = self.readings.batches(self.cohort.runs, has_gaps)
        return [own for batch in whole for own in batch.by_label(self.levels[batch.runs] @ [1, 1j])]

    @cached_property
    def places(self) -> Array:
        """(2, runs of the fit): each run's batch, and its column there."""
        places = np.zeros((2, len(self.levels)), dtype=int)
        for number, batch in enumerate(self.batches):
            places[:, batch.runs] = np.full(len(batch.runs), number), np.arange(len(batch.runs))
        return places

    def solver(self, prior: Conditioning, number: int) -> BatchRidge:
        if (found := self._solvers.get((prior, number))) is None:
            batch = self.batches[number]
            found = prior.solved(
                replace(prior.design(batch), level=tuple(self.levels[batch.runs[0]]))
            )
            self._solvers = dict([*self._solvers.items(), ((prior, number), found)][-_KEPT:])
        return found

    @cached_property
    def exact(self) -> Array:
        """Which of the spread's weights are of exact solutions. The others belong to a misfit of
        the law, and stay out of the mean unless the user asked for them."""
        fitted, prior = self.cohort.fitted, self.spread.prior
        is_strict = not fitted.request or fitted.request.exact
        kinds = [not (is_strict and kind == "forcing") for kind in prior.kinds]
        return np.repeat(kinds, [block.size for block in prior.basis])

    def shares_sensors(self, other: Pooled) -> bool:
        own, theirs = self.mean.statement.errors, other.mean.statement.errors
        return np.array_equal(own.offsets, theirs.offsets) and np.array_equal(
            own.gains, theirs.gains
        )

    @cached_property
    def gain_doubt(self) -> float:
        """The field shares the relative error of the sensors' common gain."""
        errors = self.mean.statement.errors
        return float(np.sqrt(np.mean(errors.gain_stds**2))) if len(errors.keys) else 0.0

    def weights(self, prior: Conditioning, number: int, columns: Array) -> Array:
        solver = self.solver(prior, number)
        return prior.field(solver.design.level[0]).weights_of(solver.weights(columns))

    def _alternatives(self, number: int, column: Array) -> Iterator[tuple[Alternative, ...]]:
        for pair in self.sides:
            yield tuple(
                Alternative(
                    own.statement.system,
                    (*own.prior.basis, *own.statement.particular),
                    np.append(
                        self.weights(own, number, column),
                        np.ones(sum(b.size for b in own.statement.particular)),
                    ),
                )
                for own in pair
            )

    def fitted(self, run: int) -> Fitted:
        """One run as a fit of its own, whose readings are less their sensors' errors."""
        whole, (number, place) = self.cohort.fitted, self.places[:, run]
        column, errors, pde = np.array([place]), self.mean.statement.errors, whole.system.pde
        solver, (level, _) = self.solver(self.spread, number), self.levels[run]
        weights, rows = (
            self.weights(self.mean, number, column)[:, 0],
            ~solver.design.missing[:, place],
        )
        own = RunReadings.of(of_runs(whole.measured, np.array([run]))).blocks
        own = tuple(errors.corrected(pde, block) for block in own)
        wild = tuple(errors.corrected(pde, b) for b in of_runs(whole.wild, np.array([run])))
        fitted = replace(whole.with_measured(own), count=count_readings(own), wild=wild)
        doubt = whole.coefficients
        if doubt:
            pairs = tuple((a, b) for a, b in self._alternatives(number, column))
            doubt = replace(doubt, alternatives=pairs)
        fitted = replace(fitted, noise=solver.noise, coefficients=doubt)
        seen = Seen.of(fitted.observations(), solver.noise) if fitted.readings else NOTHING
        reduced = np.column_stack(
            [solver.matrix * solver.scales, np.nan_to_num(solver.design.values[:, place])]
        )
        spread = replace(
            self.spread.field(level),
            reduced=reduced[rows],
            reduced_errors=solver.errors.take(np.flatnonzero(rows)),
        )
        fitted = replace(fitted, field=self.mean.field(level).given(seen, weights), spread=spread)
        if self.exact.all():
            return fitted
        exact, field = self.exact[: len(weights)], self.mean.field(level)
        field = replace(field, scales=field.scales * exact, weights=weights * exact)
        return replace(
            fitted,
            field=field,
            spread=replace(spread, scales=spread.scales * self.exact),
            relaxed=fitted,
        )
