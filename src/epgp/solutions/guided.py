"""Guided waves: the solutions between parallel walls that have given frequencies in time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, product

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.charts import Chart
from epgp.basis.exponentials import Exponentials
from epgp.basis.frame import natural_scales
from epgp.basis.system import null_space, numeric
from epgp.compute.features import Probe, tiles
from epgp.precision import CANCELLED
from epgp.region import Boundary
from epgp.solutions.space import Space
from epgp.solutions.walls.building import facing, flat_wall
from epgp.solutions.walls.dispersion import Dispersion, Ray
from epgp.solutions.walls.images import MEETS, EndlessImages, Orbits, Wall
from epgp.solutions.walls.slabs import Slab
from epgp.solutions.walls.walled import WalledSpace
from epgp.solutions.waves import INNER, OUTER, WaveBasis, Waves, timed_charts

# In e-folds over half the box, beyond those of the mode that decays least: a mode propagates below
# the first, and is evanescent up to the second.
_PROPAGATES, _FADES = 1.0, 12.0
# Evanescent modes, at least and at most. In a plane, they come from a few directions.
_FEWEST_FADING, _MOST_FADING, _FADING_DIRECTIONS = 3, 12, 4
# Limits on the modes and their directions, and on the entries that are polished at a time.
_MOST_MODES, _MOST_DIRECTIONS, _ENTRIES = 64, 96, 1 << 14


@dataclass(frozen=True)
class _Modes:
    """The modes of one ray: its `levels` in the built-in slabs, its direction as a share of a
    `turn`, and the kind of each mode."""

    levels: tuple[int, ...]
    turn: float
    kinds: tuple[int, ...]


def _joined(blocks: Sequence[Exponentials]) -> Exponentials:
    """The nodes of some blocks in one. Those with fewer images get some that are zero."""
    images = np.arange(max(block.frequencies.shape[1] for block in blocks))
    frequencies, coefficients = [], []
    for block in blocks:
        exists = images < block.frequencies.shape[1]
        frequencies.append(block.frequencies[:, images * exists])
        coefficients.append(block.coefficients[:, images * exists] * exists[:, None, None, None])
    exponents = blocks[0].exponents
    return Exponentials(np.concatenate(frequencies), np.concatenate(coefficients), exponents)


@dataclass(frozen=True, eq=False)
class GuidedWaves(Waves):
    """The modes between parallel walls, in each direction along them: those that propagate at the
    frequency `top`, and the first evanescent ones.

    The space's slabs have the same levels at every frequency. The `faces` are the conditions on
    one or two further walls, which complete a slab whose levels change with the frequency.
    """

    faces: tuple[tuple[Boundary, ...], ...] = ()
    former: tuple[Dispersion, ...] = ()  # of each ray, at other coefficients
    _solved: dict[float, tuple[Exponentials, int]] = field(default_factory=dict)

    @staticmethod
    def between(waves: Waves, faces: Sequence[tuple[Boundary, ...]]) -> GuidedWaves | None:
        """Guided waves in place of `waves`, if their space, with at most two of these `faces`, has
        parallel walls that guide some."""
        space = waves.space
        if type(space) not in (Space, WalledSpace) or space.system.dimension < 3:
            return None
        if any(own.order or not own.ideal for own in space.system.pde.components):
            return None
        singles = [(face,) for face in faces]
        for chosen in [*singles, *(a + b for a, b in product(singles, repeat=2) if a != b), ()]:
            guided = GuidedWaves(space, waves.axis, waves.top, faces=chosen)
            if guided._completes_slab and guided._has_modes:
                return guided
        return None

    @cached_property
    def _added(self) -> tuple[Wall, ...]:
        return tuple(flat_wall(self.space.system, face) for face in self.faces)

    @cached_property
    def _walled(self) -> WalledSpace:
        space = (
            self.space if isinstance(self.space, WalledSpace) else WalledSpace(self.space.system)
        )
        return replace(space, walls=(*self._added, *space.walls))

    @cached_property
    def _pair(self) -> tuple[Wall, ...]:
        pairs = facing(self._walled.walls)
        return next((own for own in pairs if set(self._added) <= set(own) and self._added), ())

    @property
    def _slabs(self) -> tuple[Wall | Slab, ...]:
        """A wall or a slab for each pair of parallel walls, which gives the direction across it."""
        return (*self._pair[:1], *self._walled.slabs)

    @property
    def _completes_slab(self) -> bool:
        return bool(self._pair if self.faces else self._walled.slabs)

    @cached_property
    def _stretch(self) -> Array:
        """For each variable, the scaled frequency at which the equations' terms are alike in
        size."""
        system = self.space.system
        matrix = numeric(system.pde, system.pde.matrix, system.values)
        return np.asarray(system.frame.scale / natural_scales(matrix, np.ones(system.dimension))[0])

    @cached_property
    def _along(self) -> Array:
        """(d, 1 or 2): the directions of space that the slabs leave free. Each is as long as a
        normal, so that wavenumbers along and across the walls compare."""
        slabs, stretch = self._slabs, self._stretch
        across = [*(own.dual * stretch for own in slabs), np.eye(len(stretch))[self.axis]]
        free = null_space(np.array(across)) * float(np.linalg.norm(slabs[0].normal / stretch))
        return np.asarray(
            stretch[:, None] * np.where(np.abs(free) > CANCELLED * abs(free).sum(), free, 0)
        )

    def _ray(self, levels: Sequence[int], turn: float) -> Ray:
        origin = np.zeros(self.space.system.dimension, dtype=complex)
        for slab, level in zip(self._walled.slabs, levels, strict=True):
            origin += slab.closest(slab.known[[level]]) * slab.normal
        way = np.array([np.cos(2 * np.pi * turn), np.sin(2 * np.pi * turn)]).round(15)
        direction = self._along @ way[: self._along.shape[1]]
        return Ray(self.space.system, self.axis, origin, direction, self._pair)

    def _levels(self) -> list[tuple[int, ...]]:
        """All combinations of one level for each slab, as indices, with the lowest first."""
        sizes = [
            np.abs(own.known) * np.linalg.norm(own.normal / self._stretch)
            for own in self._walled.slabs
        ]
        every = product(*(own.argsort()[:_MOST_MODES].tolist() for own in sizes))
        return sorted(
            every, key=lambda own: sum(a[b] ** 2 for a, b in zip(sizes, own, strict=True))
        )

    @cached_property
    def _lowest(self) -> list[tuple[tuple[int, ...], complex, int]]:
        """The modes at `top` in one direction: their levels, their wavenumbers in radians over half
        the box, and their kinds."""
        found, least = list[tuple[tuple[int, ...], complex, int]](), np.inf
        for levels in self._levels():
            curves = Dispersion(self._ray(levels, 0), 4)
            for count in (8, 16, 32, _MOST_MODES):
                roots = curves.widened(self.top, count) * np.abs(curves.ray.direction).sum()
                roots = roots[roots != 0]
                decays = roots.real - (least := roots.real.min(initial=least))
                is_inner = (decays < _PROPAGATES) | (3 * roots.real < np.abs(roots.imag))
                if len(roots) < count or is_inner.sum() + _FEWEST_FADING <= count:
                    break
            before = len(found)
            for root, decay, propagates in zip(roots, decays, is_inner, strict=True):
                fading = sum(kind == OUTER for *_, kind in found)
                if propagates or fading < (_MOST_FADING if decay < _FADES else _FEWEST_FADING):
                    found.append((levels, root, INNER if propagates else OUTER))
            if len(found) == before or len(found) > _MOST_MODES:
                break
        return found

    @cached_property
    def _layout(self) -> list[_Modes]:
        count = 2
        if self._along.shape[1] > 1:
            reach = max(abs(root.imag) for _, root, _ in self._lowest) * 2**0.5
            count = _FADING_DIRECTIONS * int(np.ceil((2 * reach + 12) / _FADING_DIRECTIONS))
            count = min(count, _MOST_DIRECTIONS)
        layout = []
        for levels in dict.fromkeys(own for own, *_ in self._lowest):
            kinds = tuple(kind for own, _, kind in self._lowest if own == levels)
            for step in range(count):
                own = kinds[: kinds.count(INNER)] if step * _FADING_DIRECTIONS % count else kinds
                layout += [_Modes(levels, step / count, own)] * bool(own)
        return layout

    @cached_property
    def _curves(self) -> list[Dispersion]:
        found = list[Dispersion]()
        for place, modes in enumerate(self._layout):
            earlier = (
                curves
                for curves, own in zip(found[::-1], self._layout[:place][::-1], strict=True)
                if own.levels == modes.levels and curves.count >= len(modes.kinds)
            )
            ray = self._ray(modes.levels, modes.turn)
            neighbours = (*islice(earlier, 1), *self.former[place : place + 1])
            found.append(Dispersion(ray, len(modes.kinds), neighbours))
        return found

    def _orbits(self, curves: Dispersion, frequencies: Array) -> tuple[Orbits, Array]:
        """The images of a ray's modes, and whether each mode exists."""
        wavenumbers = curves.at(frequencies)
        exists = wavenumbers != 0
        nodes = curves.ray.nodes(frequencies, np.where(exists, wavenumbers, 1j))
        return self._walled.mirrors.orbits(nodes.z[:, 0], nodes.variety), exists.ravel()

    @cached_property
    def _functions(self) -> int:
        """How many solutions a mode has, at most; 0 if some mode misses one of the other walls."""
        orbits, exists = self._orbits(self._curves[0], np.array([self.top]))
        counts = (self._walled.mirrors.combinations(orbits)[0][exists] < MEETS).sum(axis=1)
        return int(counts.max()) if len(counts) and counts.all() else 0

    @property
    def _has_modes(self) -> bool:
        is_timed = any(own.normal[self.axis] for own in self._walled.slabs)
        try:
            return not is_timed and bool(
                0 < self._along.shape[1] <= 2 and self.charts and self._lowest and self._functions
            )
        except EndlessImages:
            return False

    @property
    def crossing(self) -> float:
        """The share of the domain's time that the first mode takes to cross the box at `top`: the
        slope of its wavenumber, which is the inverse of its group velocity."""
        curves, frequencies = self._curves[0], self.top * np.array([0.9, 1])
        change = np.ptp(curves.at(frequencies)[:, 0].imag) * np.abs(curves.ray.direction).sum()
        return float(change / np.ptp(frequencies))

    @cached_property
    def charts(self) -> list[Chart]:
        return timed_charts(Space(self.space.system), self.axis)

    def with_space(self, space: Space, walls: tuple[Probe, ...]) -> GuidedWaves:
        if space is self.space:
            other = replace(self, walls=walls)
            vars(other).update(_curves=self._curves)
        else:
            former = tuple(replace(own, neighbours=()) for own in self._curves)
            other = replace(self, space=space, walls=walls, former=former, _solved={})
        vars(other).update(_layout=self._layout, _functions=self._functions)
        return other

    def _solve(self, frequencies: Array) -> None:
        blocks = []
        for curves in self._curves:
            orbits, exists = self._orbits(curves, frequencies)
            blocks.append(self._walled.mirrors.solutions(orbits, self._functions))
            blocks[-1].coefficients[~exists] = 0
        owners = [np.repeat(range(len(frequencies)), own.count) for own in self._curves]
        block = _joined(blocks).take(np.concatenate(owners).argsort(kind="stable"))
        self._solved.update((own, (block, place)) for place, own in enumerate(frequencies))

    @property
    def _kinds(self) -> Array:
        return np.concatenate([own.kinds for own in self._layout])

    def _free(self, frequencies: Array) -> Iterator[tuple[Block, Array]]:
        kinds = self._kinds
        unknown = np.unique([own for own in frequencies if own not in self._solved])
        for tile in tiles(len(unknown), self._curves[0].count, _ENTRIES):
            self._solve(unknown[tile])
        batches = dict[Exponentials, list[tuple[int, int]]]()
        for row, (block, place) in enumerate(map(self._solved.__getitem__, frequencies)):
            batches.setdefault(block, []).append((row, place))
        rows, parts = [], []
        for block, members in batches.items():
            own, places = np.transpose(members)
            rows.append(np.repeat(own, len(kinds)))
            parts.append(block.take((places[:, None] * len(kinds) + np.arange(len(kinds))).ravel()))
        yield _joined(parts).take(np.concatenate(rows).argsort(kind="stable")), kinds

    def _samples(self) -> Iterator[tuple[Block, Array]]:
        """A block with the shape of one frequency's modes. It is zero, which avoids solving
        them."""
        kinds, size = self._kinds, self.space.system.dimension
        shape = len(kinds), 1, 1, self.space.system.unknowns, self._functions
        frequencies, exponents = np.zeros((len(kinds), 1, size), complex), np.zeros((1, size), int)
        yield Exponentials(frequencies, np.zeros(shape, complex), exponents), kinds

    @cached_property
    def _resting(self) -> tuple[Block, ...]:
        return Waves(self._walled, self.axis, self.top).steady

    def _modulations(self, across: Array) -> Array:
        """The modulations, along the walls alone, so that the modes keep their profiles."""
        shifts = np.insert(across, self.axis, 0, axis=1)
        for slab in self._slabs:
            shifts = shifts - np.outer(shifts @ slab.dual, slab.normal)
        return shifts

    def at(self, frequencies: Array) -> WaveBasis:
        """The basis at these frequencies. The modes already meet the walls, so it is projected onto
        them only if there are forced waves."""
        basis = super().at(frequencies)
        return basis if self.is_forced else replace(basis, walls=())
