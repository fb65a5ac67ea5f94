"""The solutions that a prior may use."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from epgp.arrays import Array
from epgp.basis.charts import Chart
from epgp.basis.exponentials import Exponentials
from epgp.basis.system import System


@dataclass(frozen=True, eq=False)
class Space:
    """All solutions of a system."""

    system: System

    @property
    def charts(self) -> tuple[Chart, ...]:
        """The charts that have free frequencies."""
        return tuple(chart for chart in self.system.charts if chart.dimension)

    def isolated_solutions(self) -> list[Exponentials]:
        return self.system.isolated_solutions()

    def polynomial_solutions(self, degree: int) -> Exponentials:
        return self.system.polynomial_solutions(degree)

    def solutions(self, chart: Chart, z: Array) -> Exponentials:
        return chart.solutions(z)

    def derivatives(self, chart: Chart, solutions: Exponentials) -> Exponentials:
        return chart.derivatives(solutions, chart.tangents(solutions.frequencies[:, 0]))
