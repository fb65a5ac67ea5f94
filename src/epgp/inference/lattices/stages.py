"""The stages in which a lattice grows: solve, look at the residuals, and choose the next prior."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array, at_most
from epgp.compute.toeplitz import half_space, whole_box
from epgp.inference.lattices.spectrum import Scores, SiteCells, cell_sums, learned_spectrum
from epgp.inference.lattices.survey import Survey, surveyed
from epgp.model.noise import Noise, SharedError, variations
from epgp.precision import HALF_DIGITS, NEGLIGIBLE, ROUNDED_VARIANCE, ROUNDING, TINY, VANISHING
from epgp.problem.stream import LocalRows, Stream
from epgp.settings import MOST_STEPS, USUAL_POINTS
from epgp.solutions.lattice import Branches, Lattice
from epgp.solvers.data import Data
from epgp.solvers.lattices.normal import StoppingRule
from epgp.solvers.lattices.prior import LatticePrior, Offsets
from epgp.solvers.lattices.solution import LatticeSolution, solved

log = logging.getLogger("epgp")

# Beyond the box and the way that waves travel, the period has this share of the box, or so many of
# the shortest waves, or of the heights of a potential field's box. There the field returns to its
# values on the other side.
_MARGIN, _MARGIN_WAVES, _MARGIN_HEIGHTS = 0.12, 4.0, 15.0
# The first band has so many cycles across the box.
_FIRST_CYCLES = 2.5
# The residuals are searched at so many times the band's sites; the least that a small band is
# raised to; and the most sites that are sampled.
AHEAD, _FEWEST_AHEAD, _SAMPLED_AHEAD = 4.0, 2000, 40_000
# A box whose sides differ by more is taken to be in different units.
_LIKE_UNITS = 30.0
# Relative to a column's size: the least noise that the iteration can use.
_LEAST_NOISE = HALF_DIGITS
# Offsets below this share of the noise are dropped while they fade.
_SMALL_OFFSET = 0.3
# New waves are expected to leave at least this share of the residuals' variance.
_LEAST_LEFT = 0.25
# While waves are still missing, the residuals have long tails, and a wild one is so much larger.
_LENIENCY = 3.0
# A stage takes at most so many steps, and ends when they gain this share of the weights in χ².
_STEPS, _ENOUGH = MOST_STEPS, 0.05


def _within(radius: float, metric: Array, most: Array) -> Array:
    """The sites of the half space with |sites·metric| ≤ radius, and at `most` so large."""
    reach = np.minimum(radius * np.linalg.norm(np.linalg.inv(metric), axis=0), most)
    sites = whole_box(np.maximum(reach, 1).astype(int))
    return np.asarray(sites[half_space(sites) & (np.linalg.norm(sites @ metric, axis=1) <= radius)])


def _at(sites: Array, values: Array, wanted: Array) -> Array:
    """The `values` (rows, sites) at the `wanted` sites, of either sign, and zero at others."""
    reach = np.maximum(np.abs(sites).max(axis=0), np.abs(wanted).max(axis=0))
    places = np.zeros(tuple(2 * reach + 1), dtype=np.int32)
    places[tuple(-sites.T)] = places[tuple(sites.T)] = 1 + np.arange(len(sites))
    places.flat[0] = 1 + np.abs(sites).sum(axis=1).argmin()
    return np.asarray(np.pad(values, ((0, 0), (1, 0)))[:, places[tuple(wanted.T)]])


def _by_branch(lattice: Lattice, values: Array) -> Array:
    """Means over the functions of each branch, along the second axis from the end."""
    members = np.eye(len(lattice.blocks))[:, lattice.owners]
    return np.asarray(members / members.sum(axis=1, keepdims=True) @ values)


def sketched(prior: LatticePrior, stream: Stream) -> LatticeSolution:
    """A rough solution with one draw, which is iterated just far enough to choose the next
    prior."""
    effort = StoppingRule(_ENOUGH * prior.seen, _STEPS // 3, 20 * _ENOUGH * prior.seen, _STEPS)
    return solved(prior, stream, 1, effort)


@dataclass(frozen=True, eq=False)
class Plan:
    """A band of a lattice with some `steps`, and the `variances` (branches, sites) on it.

    The spectrum is alike in all directions of the frequencies times the `metric`.
    """

    steps: Array
    sites: Array
    variances: Array
    metric: Array
    noise: Noise

    @property
    def volume(self) -> float:
        """The volume of its band of frequencies."""
        return len(self.sites) * float(self.steps.prod())

    def on(self, steps: Array) -> Plan:
        """The plan with the same spectral density, on a lattice with other steps."""
        ratios = steps / self.steps
        sites = whole_box(np.ceil(np.abs(self.sites).max(axis=0) / ratios).astype(int))
        sites = sites[half_space(sites)]
        variances = _at(self.sites, self.variances, np.rint(sites * ratios).astype(int))
        kept = variances.any(axis=0)
        return replace(
            self, steps=steps, sites=sites[kept], variances=variances[:, kept] * ratios.prod()
        )


@dataclass(frozen=True, eq=False)
class Setting:
    """What all stages share: the `data`, whose rows in memory are a sample, and the solutions."""

    data: Data
    branches: Branches
    offsets: Offsets

    @cached_property
    def box(self) -> Array:
        """The box of all readings. Where the sample nearly reaches a side, others may."""
        problem = self.data.problem
        every = np.vstack([block.positions for block in (*problem.measured, *problem.wild)])
        points = self.data.space.system.frame.normalised(every)
        ends, sides = np.array([points.min(axis=0), points.max(axis=0)]), np.array([[-1], [1]])
        return np.where((ends * sides > 0.95) & (ends * sides < 1), sides, ends)

    def travel(self, frequencies: Array) -> Array:
        return self.branches.travel(at_most(frequencies, USUAL_POINTS))

    def periods(self, frequencies: Array, waves: float = _MARGIN_WAVES) -> Array:
        """The periods that a band of frequencies (n, f) needs, where the box is 2 wide."""
        shortest = 2 * np.pi / np.abs(frequencies).max(axis=0)
        margins = np.maximum(2 * _MARGIN, waves * shortest)
        margins = np.maximum(margins, np.minimum(_MARGIN_HEIGHTS * self.branches.tails, 2))
        return np.asarray(2 + self.travel(frequencies) + margins)

    def at(self, values: Array) -> Setting:
        """The setting at other values of the learned coefficients, in the same frame."""
        space = self.data.problem.changed(self.data.space, values)
        return Setting(self.data.on(space), replace(self.branches, space=space), self.offsets)

    def first_frequencies(self) -> Array:
        """(f, f): the edge of the first band on each axis. It is round in the user's units."""
        scale = self.data.space.system.frame.scale[list(self.branches.axes)]
        sides = scale / scale.max() if scale.max() < _LIKE_UNITS * scale.min() else 1 + 0 * scale
        return np.diag(np.pi * _FIRST_CYCLES * sides)

    def first_plan(self) -> Plan:
        """A few long waves, with as much variance as the readings, and as much noise."""
        edges = self.first_frequencies()
        steps, metric = 2 * np.pi / self.periods(edges, _MARGIN_WAVES / 2), np.linalg.inv(edges)
        sites = _within(1.0, steps[:, None] * metric, np.inf * steps)
        groups = self.data.held.groups
        variances = np.full((len(self.branches.members), len(sites)), 1 / len(sites))
        noise = Noise(groups, 2 * np.log(variations(groups)))
        return Plan(steps, sites, variances * self.data.held.fluctuation, metric, noise)

    def first_misfit(self) -> float:
        """How well the first plan would predict the rows in memory, by Akaike's criterion."""
        plan, rows = self.first_plan(), Stream((LocalRows(self.data.problem.measured),))
        solution = sketched(self.prior(plan), rows)
        survey = self.surveyed(solution, None, rows)
        return float(
            survey.counts.sum() * np.log(survey.squares[0].sum()) + 2 * solution.determined
        )

    def fitted_to_band(self, plan: Plan) -> Plan:
        """The plan on the lattice that its band needs, unless its own is near enough."""
        needed = self.periods(plan.sites * plan.steps + NEGLIGIBLE)
        needed = np.minimum(needed, 4 * np.pi / plan.steps)
        shares = 2 * np.pi / plan.steps / needed
        return plan if ((shares > 0.95) & (shares < 1.05)).all() else plan.on(2 * np.pi / needed)

    def prior(self, plan: Plan) -> LatticePrior:
        lattice, periods = self.branches.lattice(plan.steps, plan.sites), 2 * np.pi / plan.steps
        travel = self.travel(plan.sites * plan.steps)
        seen = np.ptp(self.box, axis=0)[list(lattice.axes)] + travel / 2
        shortest = periods / np.abs(plan.sites).max(axis=0).clip(1) / 2
        held = self.data.held
        noise = float(np.min(held.deviations(plan.noise) / held.scales))
        return LatticePrior(
            self.branches.space,
            lattice,
            plan.variances[lattice.owners],
            self.branches.trend(plan.steps),
            plan.noise,
            self.offsets,
            self.box,
            # An error in the transforms is amplified by about the number of steps.
            float(np.clip(1e-4 * noise, ROUNDING, 1e-5)),
            travel,
            float(np.prod(np.maximum(seen, shortest) / periods)),
        )

    def surveyed(
        self,
        solution: LatticeSolution,
        ahead: Lattice | None,
        stream: Stream,
        is_near: bool = False,
    ) -> Survey:
        problem, vectors = self.data.problem, np.array([solution.mean, -solution.errors[0]])
        leniency = ("wild" in problem.errors.kinds) * (1.0 if is_near else _LENIENCY)
        return surveyed(solution.prior, vectors, ahead, stream, problem.measured, leniency)


@dataclass(frozen=True, eq=False)
class LatticeStage:
    """A `plan`, solved for the readings and for one draw."""

    setting: Setting
    plan: Plan
    solution: LatticeSolution

    def left(self, survey: Survey) -> Array:
        """For each column, the share of its variation that the residuals show as noise."""
        noise = self.plan.noise
        return np.asarray(noise.factors * np.sqrt(survey.ratios) / variations(noise.groups))

    @property
    def _nyquist(self) -> Array:
        return np.asarray(
            self.setting.data.held.nyquist[list(self.setting.branches.axes)] / self.plan.steps
        )

    def _candidates(self, growth: float, readings: int) -> Array:
        """The sites beyond the band at which the residuals are searched. With them, the box holds
        no more weights than there are `readings`, and no alias of a regular grid."""
        plan, prior = self.plan, self.solution.prior
        metric, size = plan.steps[:, None] * plan.metric, len(plan.steps)
        radius = np.linalg.norm(plan.sites @ metric, axis=1).max()
        # The half of a ball of radius 1 holds so many sites.
        density = (1, np.pi / 2, 2 * np.pi / 3)[size - 1] / abs(np.linalg.det(metric))
        held = density * radius**size
        wanted = growth * max(held, min(AHEAD ** (size - 1) * held, _FEWEST_AHEAD / AHEAD))
        most = readings / (2 * prior.lattice.shape[0] * prior.coverage)
        sites = _within((min(wanted, most) / density) ** (1 / size), metric, self._nyquist)
        if not len(sites):
            return sites
        return np.asarray(sites[_at(plan.sites, np.ones((1, len(plan.sites))), sites)[0] == 0])

    def _scores(self, ratio: float) -> Scores:
        """The scores of the band."""
        solution, prior, variances = self.solution, self.solution.prior, self.plan.variances
        lattice = prior.lattice
        weights = prior.split(np.array([solution.mean, solution.estimates[0]]))[0]
        squares = _by_branch(lattice, np.abs(weights) ** 2 / 2) / variances**2
        information = _by_branch(lattice, solution.information)
        floor = 1 / np.maximum(information, ROUNDED_VARIANCE * information.max())
        return Scores.of(variances, floor, squares, ratio, self._counts + 0 * variances)

    @property
    def _counts(self) -> Array:
        """(branches, 1): how many real weights the readings see at a site."""
        prior = self.solution.prior
        return np.asarray(2 * np.bincount(prior.lattice.owners)[:, None] * prior.coverage)

    def _scores_ahead(self, survey: Survey, sampled: Array, shells: Array) -> Scores:
        """The scores beyond the band, of which only the `sampled` sites were searched."""
        prior = self.solution.prior
        squares = np.zeros((2, len(prior.lattice.blocks), len(sampled)))
        if sampled.any():
            squares[..., sampled] = _by_branch(prior.lattice, np.abs(survey.projections) ** 2 / 2)
        usual = cell_sums(shells, squares[1]) / (cell_sums(shells, sampled[None]) + TINY)
        floor = prior.coverage / (usual + VANISHING)
        return Scores.of(0 * floor, floor, squares, survey.ratio_beyond, self._counts * sampled)

    def _noise(self, survey: Survey, share: float) -> Noise:
        """The noise with a `share` of the variances that the residuals show, and any offsets in
        them."""
        noise, prior = self.plan.noise, self.solution.prior
        theta = np.maximum(noise.theta + np.log(share * survey.ratios), 2 * np.log(_LEAST_NOISE))
        noise = Noise(noise.groups, np.where(noise.of_kind("known"), theta.clip(0), theta))
        if not len(prior.offsets.keys):
            return noise
        variances, squares = np.zeros(len(prior.offsets.keys)), survey.offsets**2
        if prior.offset_count:
            variances = prior.border_variances[prior.dense_size :]
            found = prior.split(np.array([self.solution.mean, self.solution.estimates[0]]))[1]
            squares = (found[:, prior.dense_size :] / variances) ** 2
        # The field can imitate much of an offset, so the draw tells what the noise leaves of one.
        group, count = prior.offsets.group, np.ones((1, len(variances)))
        total = cell_sums(group, count) / (cell_sums(group, squares[1:]) + TINY)
        floor = np.maximum(total - variances, 1 / (survey.precisions + TINY))
        ratio = survey.ratio if prior.offset_count else survey.ratio_beyond
        scores = Scores.of(variances[None], floor, squares[:, None], ratio, count)
        sizes = np.zeros(len(noise.groups))
        sizes[group] = scores.clear(group)[0]
        # Unresolved waves pass for offsets. Once they are resolved, such offsets only fade slowly.
        is_fading = sizes[group] < (1 - 2 / np.sqrt(len(group))) * variances
        is_small = sizes < (_SMALL_OFFSET * noise.factors) ** 2
        sizes[group[is_fading & is_small[group]]] = 0
        if not sizes.any():
            return noise
        error = SharedError.fixed("offset", np.log(sizes + _LEAST_NOISE**4))
        return replace(noise, shared=(error,))

    def following(self, stream: Stream, growth: float, is_near: bool) -> tuple[Plan, Survey]:
        """The next plan and its survey, from the residuals on the `stream`. They are searched at
        `growth` times this plan's sites. This plan `is_near` if it is likely to settle."""
        setting, plan, solution = self.setting, self.plan, self.solution
        beyond = self._candidates(growth, stream.count * setting.data.problem.copies)
        sampled = np.random.default_rng(0).random(len(beyond)) * len(beyond) < _SAMPLED_AHEAD
        ahead = setting.branches.lattice(plan.steps, beyond[sampled]) if len(beyond) else None
        survey = setting.surveyed(solution, ahead, stream, is_near)
        sites, old = np.vstack([plan.sites, beyond]), len(plan.sites)
        cells = SiteCells.of(sites, plan.steps[:, None] * plan.metric, float(self._counts.min()))
        scores = self._scores(survey.ratio) + self._scores_ahead(
            survey, sampled, cells.shells[old:]
        )
        spectrum = learned_spectrum(scores, cells, np.arange(len(sites)) >= old)
        band = spectrum.band
        usual = np.linalg.inv(setting.first_frequencies())
        metric = spectrum.metric(sites * plan.steps, plan.steps, (usual, plan.metric))
        # The new waves will take their share of what now counts as noise.
        ratios = (spectrum.variances / (spectrum.floor + TINY))[:, old:]
        left = max(1 - np.sum(self._counts * ratios) / survey.counts.sum(), _LEAST_LEFT)
        # A thin rim of them is as likely to be what the iteration has left.
        noise = self._noise(survey, left if band[old:].sum() > old / 2 else 1.0)
        found = Plan(plan.steps, sites[band], spectrum.variances[:, band], metric, noise)
        log.debug(
            "lattice: %d weights, %.0f determined, %d steps, noise %s, next %d sites of %d, to %s",
            solution.prior.lattice.size,
            solution.determined,
            solution.steps,
            found.noise.factors,
            band.sum(),
            old,
            np.abs(found.sites).max(axis=0) * plan.steps / np.pi,
        )
        return setting.fitted_to_band(found), survey
