"""The enclosure of a system with layers, and the poles round each of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.confined import Support
from epgp.basis.frame import Frame
from epgp.basis.system import System
from epgp.problem.driving import Driver
from epgp.problem.enclosure import Enclosure, Face
from epgp.region import Region
from epgp.region.grading import Corner
from epgp.region.layers import layer_regions
from epgp.region.skin import find_hollow
from epgp.solutions.layered import LayeredSpace
from epgp.solutions.poles.layout import Layout, Spots, Surroundings, joined_grading
from epgp.solutions.singular.cuts import Cut
from epgp.solutions.space import Space


@dataclass(frozen=True, eq=False, kw_only=True)
class LayeredEnclosure(Enclosure):
    """Each of the `layers` has its periods and its infinity built in. All walls are data."""

    layers: dict[int, Enclosure]

    @staticmethod
    def of(region: Region, system: System, driver: Driver | None) -> LayeredEnclosure:
        assert system.pde.layering is not None
        regions = layer_regions(region, system.pde.layering)
        layers = {
            n: Enclosure(own, hollow=find_hollow(own), driver=driver) for n, own in regions.items()
        }
        hollow = next((own.hollow for own in layers.values() if own.hollow), None)
        found = LayeredEnclosure(region, hollow=hollow, driver=driver, layers=layers)
        for part, own in found.parts(system):
            # This refuses a period or an infinity that the layer cannot have.
            Enclosure(replace(part.region, boundaries=()), driver=driver).planned(own)
        return found

    def parts(self, system: System) -> Iterator[tuple[Enclosure, System]]:
        whole, pieces = system.frame, list(system.pde.layers.values())
        for place, part in self.layers.items():
            half_widths = np.ptp(part.region.box, axis=0) / 2
            scale = np.where(half_widths > 0, half_widths, whole.scale)
            frame = Frame(part.region.box.mean(axis=0), scale, whole.balance)
            yield part, replace(system, pde=pieces[place], frame=frame)

    def space(self, system: System) -> Space:
        whole, layers = system.frame, dict[Space, Support]()
        for place, (part, own) in zip(self.layers, self.parts(system), strict=True):
            box = whole.normalised(own.frame.centre), own.frame.scale / whole.scale
            layers[part.space(own)] = Support(system, place, *box)
        known = (own.confined(block) for part, own in layers.items() for block in part.particular)
        return LayeredSpace(system, tuple(known), layers=layers)

    def known_part(self, system: System, surfaces: Sequence[Face]) -> tuple[Block, ...]:
        return self.space(system).particular


@dataclass(frozen=True, eq=False)
class LayeredSurroundings:
    """The `Surroundings` of each layer. The corners are listed layer by layer."""

    region: Region
    parts: Sequence[Surroundings]

    @property
    def metric(self) -> Array:
        return self.parts[0].metric

    @property
    def is_enclosed(self) -> bool:
        return all(part.is_enclosed for part in self.parts)

    @property
    def corners(self) -> tuple[Corner, ...]:
        return tuple(corner for part in self.parts for corner in part.corners)

    def _with(self, corners: Sequence[Corner]) -> list[tuple[Surroundings, tuple[Corner, ...]]]:
        left = iter(corners)
        return [(part, tuple(islice(left, len(part.corners)))) for part in self.parts]

    def graded(self, corners: tuple[Corner, ...]) -> Region:
        gradings = (part.graded(own).grading for part, own in self._with(corners))
        return replace(self.region, grading=joined_grading([own for own in gradings if own]))

    def layout(self, refinement: int, corners: tuple[Corner, ...], only_hollows: bool) -> Layout:
        spots, cuts, points = list[Spots](), list[Cut](), Counter[object]()
        for place, (part, own) in enumerate(self._with(corners)):
            layout = part.layout(refinement, own, only_hollows)
            spots += [replace(each, part=place) for each in layout.spots]
            cuts += [replace(each, part=place) for each in layout.cuts]
            points.update(layout.points)
        return Layout(tuple(spots), refinement, dict(points), cuts=tuple(cuts))
