"""The readings that a search works on: some in memory, and any number more in a stream."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.model.model import Model
from epgp.model.noise import Noise, NoiseGroup
from epgp.model.observations import Observations
from epgp.problem.problem import Problem
from epgp.problem.stream import Stream
from epgp.settings import CONDITION_ROWS, FIRST_ROWS
from epgp.solutions.nodes import is_wavy, wave_speeds
from epgp.solutions.space import Space
from epgp.solvers.evidence import Conditioned, Design
from epgp.solvers.mode_window import windowed_space
from epgp.solvers.streaming import reduced_design


@dataclass(frozen=True, eq=False)
class Data:
    """A problem in a space. Where it holds only a sample, the `stream` has every measurement.

    Where the sensors were found to have shared errors, new models start from that `noise`.
    """

    problem: Problem
    space: Space
    stream: Stream | None = None
    groups: tuple[NoiseGroup, ...] | None = None  # by default the readings' own
    most_rows: int | None = None
    noise: Noise | None = None

    @staticmethod
    def at(problem: Problem, values: Array, stream: Stream | None = None) -> Data:
        """A problem's data, in the space of solutions at these values of the learned
        coefficients."""
        return Data(problem, windowed_space(problem, values), stream)

    @cached_property
    def held(self) -> Observations:
        every = self.problem.observations(self.space, self.groups)
        return every.sample(self.most_rows or every.size)

    @cached_property
    def condition_groups(self) -> Array:
        """Whether each noise group is that of a condition or of an inexact equation."""
        names = {block.names[0] for block in self.problem.conditions}
        return np.array([group.name in names for group in self.held.groups])

    @cached_property
    def _everything(self) -> Stream | None:
        return self.stream and self.stream.including(self.problem.conditions)

    @cached_property
    def size(self) -> int:
        return self._everything.count * self.problem.copies if self._everything else self.held.size

    def design(self, model: Model, rows: int) -> Design:
        """The model's design on about so many `rows`, or on the whole stream if memory has
        fewer."""
        if self._everything is None or rows <= self.held.size:
            return Design.of(model.basis, self.held.sample(rows))
        space, is_binned = self.space, bool(self.problem.errors.shared)
        known = space.system, space.particular
        return reduced_design(
            self._everything, *known, model.basis, self.held, model.noise, is_binned
        )

    def worth_reading(self, noise: Noise) -> Data:
        """The data without the stream, if the sensors drift by more than their noise between the
        rows in memory. Further rows would then only make the field fit the drift."""
        if self.stream and np.median(self.held.errors(noise).drift_ratios) > 1:
            return replace(self, stream=None)
        return self

    def read_by(self, fit: Conditioned) -> Data:
        """The data without the stream, unless the `fit` has read it."""
        return self if fit.rows == self.size else replace(self, stream=None)

    def count(self, rows: int) -> int:
        """How many readings a design on about that many has."""
        return self.held.sample(rows).size if rows <= self.held.size else self.size

    def on(self, space: Space) -> Data:
        """The same readings and noise groups, at other coefficients."""
        return replace(self, space=space, groups=self.held.groups)

    @cached_property
    def is_oversampled(self) -> bool:
        """Whether conditions were sampled densely, to be fitted by least squares."""
        return self.problem.condition_rows > 2 * CONDITION_ROWS[0]

    @property
    def first_rows(self) -> int:
        first = FIRST_ROWS * (3 if self.is_oversampled else 1)
        return first if self.held.size > 1.4 * first else self.held.size

    def towards(self, goal: int, rows: int) -> int:
        """The next number of rows after `rows` on the way to `goal`: their geometric mean while the
        rows are few and the goal is far, and then the goal."""
        goal_in_memory = min(goal, self.held.size)
        is_far = 3 * rows < goal_in_memory and rows < 1.5 * self.first_rows
        return int(np.sqrt(rows * goal_in_memory)) if is_far else goal

    def sample(self, rows: int) -> Data:
        """The data with only about so many readings: those that a design on that many has."""
        return replace(self, stream=None, groups=self.held.groups, most_rows=rows)

    @cached_property
    def forecast(self) -> set[int]:
        """The varieties whose waves must cross much of the box beyond the last reading."""
        points = np.concatenate([probe.points for probe in self.held.probes])
        gap = np.maximum(points.min(axis=0) + 1, 1 - points.max(axis=0))
        return {
            chart.variety.index
            for chart in self.space.charts
            if is_wavy(chart) and (np.where(gap > 1, gap, 0) * wave_speeds(chart)).max() > 0.5
        }
