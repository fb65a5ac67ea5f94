"""The solutions of a system with layers: each layer has its own."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.charts import Chart
from epgp.basis.confined import Support
from epgp.basis.exponentials import Exponentials
from epgp.solutions.nodes import Nodes
from epgp.solutions.space import Space


@dataclass(frozen=True, eq=False, kw_only=True)
class LayeredSpace(Space):
    """The charts are those of all `layers`. Isolated and polynomial solutions come only from the
    `parts`.

    Nothing joins the layers here: the conditions on their interfaces are readings.
    """

    layers: dict[Space, Support]

    @property
    def parts(self) -> tuple[Space, ...]:
        return tuple(self.layers)

    def placed(self, part: Space, block: Block) -> Block:
        return self.layers[part].confined(block)

    @cached_property
    def _owners(self) -> dict[Chart, Space]:
        return {chart: part for part in self.layers for chart in part.charts}

    @property
    def charts(self) -> tuple[Chart, ...]:
        return tuple(self._owners)

    @property
    def is_unbounded(self) -> bool:
        return False

    @property
    def is_finite(self) -> bool:
        return all(part.is_finite for part in self.layers)

    def isolated_solutions(self) -> list[Exponentials]:
        return []

    def polynomial_solutions(self, degree: int) -> Exponentials:
        every = self.system.polynomial_solutions(0)
        return replace(every, coefficients=every.coefficients[..., :0])

    def waves(self, chart: Chart, z: Array) -> Block:
        return self.placed(part := self._owners[chart], part.solutions(chart, z))

    def nodes(self, chart: Chart, free: Array, volume: Array, shares: Array | None = None) -> Nodes:
        return self._owners[chart].nodes(chart, free, volume, shares)

    def nearest(self, chart: Chart, z: Array) -> Array:
        return self._owners[chart].nearest(chart, z)
