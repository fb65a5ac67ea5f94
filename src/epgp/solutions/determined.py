"""The space of a field that its conditions determine: it has no free waves."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from epgp.basis.blocks import Block
from epgp.basis.charts import Chart
from epgp.basis.confined import Support
from epgp.basis.exponentials import Exponentials
from epgp.solutions.space import Space


@dataclass(frozen=True, eq=False)
class DeterminedSpace(Space):
    """The field is its `particular` part, plus decaying `modes` if the start is not stated."""

    modes: Block | None = None

    @property
    def charts(self) -> tuple[Chart, ...]:
        return ()

    @property
    def is_unbounded(self) -> bool:
        return False

    @property
    def is_finite(self) -> bool:
        return True

    def placed(self, part: Space, block: Block) -> Block:
        if not self.system.partition:
            return block
        size = self.system.dimension
        return Support(self.system, 0, np.zeros(size), np.ones(size)).confined(block)

    def isolated_solutions(self) -> list[Exponentials]:
        return []

    def polynomial_solutions(self, degree: int) -> Exponentials:
        every = self.system.polynomial_solutions(0)
        return replace(every, coefficients=every.coefficients[..., :0])
