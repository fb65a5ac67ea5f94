"""Steady solves by poles at all nodes of a contour, which is chosen to suit what they cost.

The slowest rate sets the accuracy, and so the step of the contour. The rates that resolve all but
the first thousandth of the time come next, from the fastest down, each from the levels of the last.
Faster ones follow while they are cheap. The time that they leave unresolved is the contour's
instant.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.poles import Poles, stacked
from epgp.solutions.responses.contour import Contour
from epgp.solutions.responses.courses import NoResponse
from epgp.solutions.responses.steady_poles import Steady, SteadyProblem, affordable

# The scaled rate up to which solves must succeed.
_LEAST_RATE = 100.0
# Faster than this κ, the rounding of positions spoils a boundary layer.
_FASTEST_DECAY = 3e5
# The most unknowns at a rate that is needed and at another, and in all the rates of one batch.
_MOST, _MOST_IF_FAST, _BATCH = 1600, 700, 700
# What the fast rates may cost, as a share of the needed ones.
_SHARE_OF_WORK = 0.3
# The largest residual with which a rate is kept, and the loosest goal for a fast rate.
_USELESS, _MOST_SLACK = 0.05, 1e-4
# A first solve that misses its goal by less than this factor is not repeated.
_LEEWAY = 5.0
# The least accuracy of the contour, in e-folds; the rates between two tries with fewer poles; and
# the factor within which a rate starts from the probe's poles.
_LEAST_DEPTH, _PATIENCE, _NEAR_PROBE = 8.0, 3, 20.0


@dataclass(frozen=True)
class Effort:
    """How much a sweep does. Without a `tolerance` it takes the digits that are affordable."""

    tolerance: float | None = None
    rate: float = 1e4  # the needed rates reach this scaled one, and this κ
    decay: float = 100.0
    free_work: float = 1e6  # in squared unknowns: what the faster ones may cost in any case
    spread: float = 2.0  # the factor within which the values of κ may share their poles
    depth: float = 31.0  # the most that the contour gets


# While coefficients are learned, and while their range is scanned.
LEARNING = Effort(1e-5, 2e3, 50.0, 1e4, 3.0)
SKETCH = Effort(3e-3, 300.0, 20.0, 0.0, 5.0, 12.0)


@dataclass(frozen=True, eq=False)
class Sweep:
    """The steady solutions at a contour's `steady_rates`, as in `Steady`. The `errors` (rates,
    loads) are absolute, and `error` is the relative one of a typical slow rate."""

    contour: Contour
    blocks: tuple[tuple[int, Poles], ...]
    errors: Array
    sizes: Array
    error: float
    levels: Array  # (rates, sites)

    @property
    def doubts(self) -> Array:
        """The errors at the contour's `rates`. The last node's is its whole size times the
        contour's depth, which stands for the faster nodes that are missing."""
        found = self.errors[:-1].copy()
        found[-2] = self.sizes[-3] * self.contour.depth
        return np.asarray(found)

    def scaled(self, factors: Array, span: float) -> Sweep:
        """The same sweep for loads that are larger by these `factors`, and for a diffusivity that
        is scaled in inverse proportion to the new `span`."""
        contour = replace(
            self.contour, span=span, instant=self.contour.instant * span / self.contour.span
        )
        blocks = tuple(
            (n, replace(b, coefficients=b.coefficients * factors)) for n, b in self.blocks
        )
        errors, sizes = self.errors * np.abs(factors), self.sizes * np.abs(factors)
        return replace(self, contour=contour, blocks=blocks, errors=errors, sizes=sizes)


@dataclass(eq=False)
class _Walk:
    """The state of a sweep: the solves that are `found` so far, by the index of their rate."""

    problem: SteadyProblem
    rates: Array
    scales: Array
    least: float
    effort: Effort
    known: Array  # the levels at which each of the first rates was solved for other coefficients
    found: dict[int, Steady] = field(default_factory=dict)
    probe: Steady | None = None  # whose levels the slowest rates have yet to try
    slack: float = 0.0  # the residual that will do at the present rate, if that is a fast one
    relaxed_at: int = 0  # after this many solves, sites with small errors may lose a level

    def goal(self, unknowns: int) -> float:
        return max(self.least, self.slack, self.effort.tolerance or affordable(unknowns))

    @property
    def work(self) -> int:
        return sum(own.unknowns**2 for own in self.found.values())

    def is_useful(self, solved: Steady | None) -> bool:
        return solved is not None and solved.relative(self.scales).max() < _USELESS

    def single(self, rate: complex, levels: Array, most: int) -> Steady | None:
        first = self.problem.solved(np.array([rate]), levels, most)
        return first and self.problem.refined(rate, first, self.scales, self.goal, most)

    def _batch(self, numbers: Array, last: Steady | None) -> Array:
        """The leading rates among `numbers` that can share one set of poles. Unless the `last`
        solve met its goal, that is the first alone."""
        if last is None or last.relative(self.scales).max() > _LEEWAY * self.goal(last.unknowns):
            return numbers[:1]
        numbers = numbers[: max(_BATCH // last.unknowns, 1)]
        if all(part.sites.is_exact(own) for part, own in self.problem.by_part(last.levels)):
            return numbers
        ratios = np.abs(np.log(np.abs(self.rates[numbers] / self.rates[numbers[0]])))
        return np.asarray(numbers[ratios <= 2 * np.log(self.effort.spread)])

    def _first_levels(self) -> Array:
        """The levels for the first and fastest solve: one below the probe's on the faces that have
        no exact solutions, and 0 elsewhere."""
        is_layered = np.concatenate([part.sites.is_layered for part in self.problem.parts])
        return np.asarray(np.maximum((self.probe.levels if self.probe else 0) - 1, 0) * is_layered)

    def step(self, numbers: Array, last: Steady | None, most: int) -> list[Steady]:
        """Solve one or more of the first of these rates."""
        numbers, levels = self._batch(numbers, last), last.levels if last else self._first_levels()
        if numbers[0] < len(self.known):
            levels = self.known[numbers[numbers < len(self.known)]].max(axis=0)
        elif self.probe and abs(self.rates[numbers[0]]) < _NEAR_PROBE * abs(self.rates[0]):
            levels, self.probe = self.probe.levels, None
        elif last and len(self.found) >= self.relaxed_at:
            is_idle = last.relative(self.scales)[0] < self.goal(last.unknowns) / 100
            levels = levels - (is_idle & (levels > 0))
        if (solved := self.problem.solved(self.rates[numbers], levels, most)) is None:
            return []
        is_met = solved.relative(self.scales).max(axis=1) < _LEEWAY * self.goal(solved.unknowns)
        count = int(np.append(is_met, False).argmin())
        if last and (levels < last.levels).any():
            self.relaxed_at = len(self.found) + _PATIENCE * (1 if count else 4)
        each = [solved.take(slice(n, n + 1)) for n in range(min(count + 1, len(numbers)))]
        if count < len(numbers):
            rate = self.rates[numbers[count]]
            each[-1] = self.problem.refined(rate, each[-1], self.scales, self.goal, most)
        each = each if self.is_useful(each[-1]) else each[:-1]
        self.found.update(zip(numbers.tolist(), each, strict=False))
        return each

    def downwards(self, count: int) -> None:
        """Solve the first `count` rates, from the fastest down. If one fails, all faster ones are
        dropped, and the sweep starts again from a quarter of that rate."""
        last = None
        while count:
            if each := self.step(np.arange(count)[::-1], last, _MOST):
                count, last = count - len(each), each[-1]
            else:
                self.found.clear()
                slower = np.abs(self.rates[:count]) < abs(self.rates[count - 1]) / 4
                count, last = int(slower.sum()), None
                if not count or abs(self.rates[count - 1]) < _LEAST_RATE:
                    raise NoResponse("Poles do not meet the walls.")

    def upwards(self, count: int, work: float) -> None:
        """Solve faster rates, up to `count` in all, until the `work` is spent. They matter for ever
        shorter times, so their goal is relaxed in proportion to the rate."""
        needed = abs(self.rates[len(self.found) - 1])
        while (first := len(self.found)) < count and self.work < work:
            self.slack = min(self.least * abs(self.rates[first]) / needed, _MOST_SLACK)
            if not self.step(np.arange(first, count), self.found[first - 1], _MOST_IF_FAST):
                return


def _joined(solves: list[Steady]) -> tuple[tuple[int, Poles], ...]:
    """Blocks with a node for each solve. Poles of low and high order stay apart, for speed."""
    alike = dict[tuple[int, bytes, float, bool, int], list[list[Poles]]]()
    for number, solved in enumerate(solves):
        for part, own in solved.blocks:
            degree = min(int(own.exponents.sum(axis=1).max()), 2) * (not own.is_regular)
            key = part, own.metric.tobytes(), own.order, own.is_regular, degree
            alike.setdefault(key, [[] for _ in solves])[number].append(own)
    return tuple((key[0], stacked(own)) for key, own in alike.items())


def swept(problem: SteadyProblem, contour: Contour, effort: Effort, earlier: Sweep | None) -> Sweep:
    """The steady solutions at all rates, with the span, the angle and the shift of a `contour`. An
    `earlier` sweep on the same nodes gives the levels to start from."""
    known = earlier.levels if earlier else np.zeros((0, 0), dtype=int)
    walk = _Walk(problem, contour.rates, np.zeros(1), 0.0, effort, known[:-2])
    probe = walk.single(contour.rates[-1], known[-2] if earlier else problem.coarsest, _MOST)
    if probe is None or not walk.is_useful(probe):
        raise NoResponse("Poles do not meet the walls.")
    walk.probe, reached = probe, probe.relative(0).max()
    walk.scales, walk.least = probe.sizes[0], max(reached, walk.goal(probe.unknowns))
    depth = (
        earlier.contour.depth
        if earlier
        else 2 - np.log(max(reached, walk.least / 3 * (probe.levels.any())))
    )
    contour = replace(contour, depth=float(np.clip(depth, _LEAST_DEPTH, effort.depth)))
    walk.rates = rates = contour.rates[:-1]
    decays = np.max([np.abs(part.decays(rates)) for part in problem.parts], axis=0)
    is_needed = (np.abs(rates) < effort.rate) | (decays < effort.decay)
    walk.downwards(needed := int(is_needed.sum()))
    if len(walk.found) == needed:
        more = effort.free_work + min(_SHARE_OF_WORK * walk.work, 10 * effort.free_work)
        walk.upwards(int((decays < _FASTEST_DECAY).sum()), walk.work + more)
    solves = [walk.found[number] for number in range(len(walk.found))]
    contour = contour.cut(len(solves))
    # The limit only stands in for the rates that are missing, so it is not refined.
    limit = problem.solved(contour.steady_rates[-1:], solves[-1].levels, _MOST)
    solves += [probe, limit or solves[-1]]
    errors, sizes = (
        np.vstack(own) for own in zip(*((s.blame.max(1), s.sizes) for s in solves), strict=True)
    )
    is_slow = np.abs(contour.steady_rates) < _LEAST_RATE
    error = np.median(np.append((errors / np.maximum(sizes, walk.scales))[is_slow].max(1), reached))
    levels = np.array([own.levels for own in solves])
    return Sweep(contour, _joined(solves), errors, sizes, float(error), levels)
