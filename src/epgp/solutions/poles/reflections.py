"""The method of images: mirror symmetries that make a pole meet flat walls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.poles import Poles, summed
from epgp.basis.system import System
from epgp.compute.features import Probe, features
from epgp.precision import NUMERICAL_ZERO
from epgp.settings import FEW_POINTS, MANY_POINTS
from epgp.solutions.poles.families import Family, families, normalised, with_slopes
from epgp.solutions.walls.images import Wall

# The largest group of mirror images, and the relative residual with which they meet their walls.
_MOST_IMAGES, _MEETS = 16, 1e-10


@dataclass(frozen=True, eq=False)
class Reflection:
    """f ↦ mixing·f(matrix·x + shift)."""

    matrix: Array
    shift: Array
    mixing: Array

    def after(self, first: Reflection) -> Reflection:
        shift = first.matrix @ self.shift + first.shift
        return Reflection(first.matrix @ self.matrix, shift, self.mixing @ first.mixing)

    def moves_like(self, other: Reflection) -> bool:
        return np.allclose(self.matrix, other.matrix) and np.allclose(self.shift, other.shift)


def with_images(block: Poles, images: Sequence[Reflection]) -> Poles:
    if not images:
        return block
    return summed([block, *(block.mapped(own.matrix, own.shift, own.mixing) for own in images)])


def _samples(family: Family) -> list[Poles]:
    """Test poles at a generic place and frequency."""
    size = family.metric.shape[1]
    others = np.full((1, size), 0.3 + 0.9j) * ~family.metric.any(axis=0)
    block = family.poles(np.linspace(0.21, 0.37, size)[None], others, np.ones(1))
    return [family.on_copies(normalised(own)) for own in (block, with_slopes(block))]


def _probes(system: System, wall: Wall) -> list[Probe]:
    """The wall's conditions on it, and the equations."""
    points = np.random.default_rng(0).uniform(-1, 1, (FEW_POINTS, system.dimension))
    on_wall = points - np.outer(points @ wall.normal - wall.offset, wall.normal)
    operators = (
        own.with_coefficients(own.coefficients / own.row_sizes(0 * points[0])[:, None])
        for own in (wall.operator, system.equations)
    )
    return list(map(Probe, (on_wall, points), operators))


def _reflection(system: System, wall: Wall, samples: Sequence[Poles]) -> Reflection | None:
    """The reflection in a wall; None if there is none. Its mixing of the unknowns is found by least
    squares, such that a pole plus its image meets the wall."""
    metric, size = samples[0].metric, system.unknowns
    across = np.linalg.pinv(metric.T @ metric) @ wall.normal
    across *= 2 / (across @ wall.normal)
    matrix, shift = np.eye(len(across)) - np.outer(across, wall.normal), wall.offset * across
    probes = _probes(system, wall)
    images = [block.mapped(matrix, shift, np.eye(size)) for block in samples]
    columns = [
        features([replace(b, coefficients=unit @ b.coefficients) for b in images], probes).ravel()
        for unit in np.eye(size**2).reshape(-1, size, size)
    ]
    wanted = -features(samples, probes).ravel()
    mixing = np.linalg.lstsq(np.transpose(columns), wanted, rcond=NUMERICAL_ZERO)[0]
    if np.abs(mixing @ columns - wanted).max() > _MEETS * np.abs(wanted).max():
        return None
    return Reflection(matrix, shift, mixing.reshape(size, size))


def find_images(system: System, walls: Sequence[Wall]) -> tuple[Reflection, ...] | None:
    """The group that the walls' reflections generate, less its identity. None if it is too large,
    if the images miss a wall, or if one of them lies inside the region."""
    samples = [block for family in families(system) for block in _samples(family)]
    if not samples:
        return None
    mirrors = [_reflection(system, wall, samples) for wall in walls]
    size = system.dimension
    group = [Reflection(np.eye(size), np.zeros(size), np.eye(system.unknowns))]
    for known in group:
        for mirror in mirrors:
            if mirror is None or len(group) > _MOST_IMAGES:
                return None
            if not any(map((new := mirror.after(known)).moves_like, group)):
                group.append(new)
    imaged = [with_images(block, group[1:]) for block in samples]
    for probes in (_probes(system, wall) for wall in walls):
        if (
            np.abs(features(imaged, probes)).max()
            > _MEETS * np.abs(features(samples, probes)).max()
        ):
            return None
    # In a wedge whose angle does not divide π, some images lie inside.
    points = np.random.default_rng(0).normal(size=(MANY_POINTS, size)) * 3
    normals, offsets = np.array([w.normal for w in walls]), np.array([w.offset for w in walls])
    inside = points[(points @ normals.T < offsets).all(axis=1)]
    mirrored = ((inside @ own.matrix.T + own.shift) @ normals.T for own in group[1:])
    return None if any((own < offsets).all(axis=1).any() for own in mirrored) else tuple(group[1:])
