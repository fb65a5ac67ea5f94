"""Random exact solutions on the unit box, for the trials. None uses `epgp`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter
from scipy.special import hankel1

Rng = np.random.Generator
Field = Callable[[np.ndarray], np.ndarray]
DIFFUSIVITY = 0.05


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=-1, keepdims=True)


def _distance_to_source(rng: Rng, size: int) -> Field:
    """From a point a little outside the box; the positions' last `size` columns are space."""
    source = rng.random(size)
    source[rng.integers(size)] = 0.5 + rng.choice([-1, 1]) * rng.uniform(0.75, 1.5)
    return lambda points: _length(points[:, -size:] - source)[:, 0]


def drift(rng: Rng, shape: tuple[int, int], steps: float) -> np.ndarray:
    """Rows of unit variance, whose correlation falls by e in that many steps."""
    carried, shocks = np.exp(-1 / steps), rng.normal(size=shape)
    shocks[:, 1:] *= np.sqrt(1 - carried**2)
    return lfilter([1], [1, -carried], shocks)


def ripples(rng: Rng, top: float) -> Field:
    distance = _distance_to_source(rng, 2)
    return lambda points: (
        (hankel1(0, top * distance(points)) / np.exp(1j * top * points[:, 0])).real
    )


def _pulse(size: int) -> Callable[[Rng, float], Field]:
    def draw(rng: Rng, top: float) -> Field:
        if size == 2 and rng.random() < 0.5:
            return ripples(rng, top)
        way, start = rng.normal(size=size), np.append(0.4, rng.uniform(0.2, 0.8, size))
        way = np.append(-1, way / _length(way))
        return lambda points: np.exp(-((0.5 * top * (points - start) @ way) ** 2))

    return draw


def _spot(size: int, speed: float = 0.0) -> Callable[[Rng, float], Field]:
    def draw(rng: Rng, top: float) -> Field:
        centre, head_start = rng.uniform(0.2, 0.8, size), 1 / (DIFFUSIVITY * top**2)

        def field(points: np.ndarray) -> np.ndarray:
            age = points[:, :1] + head_start
            apart = _length(points[:, 1:] - centre - speed * (points[:, :1] - 0.5))
            return (age ** (-size / 2) * np.exp(-(apart**2) / (4 * DIFFUSIVITY * age)))[:, 0]

        return field

    return draw


def _radial(size: int, profile: Field) -> Callable[[Rng, float], Field]:
    def draw(rng: Rng, top: float) -> Field:
        distance = _distance_to_source(rng, size)
        return lambda points: profile(distance(points))

    return draw


@dataclass(frozen=True)
class Law:
    """`exponents` maps real wave vectors (n, free) and signs (n, 1) to the columns of z."""

    text: str
    variables: str
    free: int
    exponents: Callable[[np.ndarray, np.ndarray], list[np.ndarray]]
    local: Callable[[Rng, float], Field] | None = None

    def waves(self, rng: Rng, count: int, top: float, signs: tuple[int, ...] = (-1, 1)) -> Field:
        k = rng.normal(size=(count, self.free))
        k *= top * rng.uniform(0.15, 1, (count, 1)) / _length(k)
        z = np.hstack(self.exponents(k, rng.choice(signs, (count, 1))))
        peaks = np.maximum(z.real, 0).sum(axis=1)
        weights = rng.uniform(0.3, 1, count) * np.exp(2j * np.pi * rng.random(count) - peaks)
        return lambda points: np.concatenate(
            [(np.exp(part @ z.T) @ weights).real for part in np.array_split(points, 8)]
        )

    def draw(self, rng: Rng) -> tuple[str, Field]:
        style, top = rng.choice(["few waves", "many waves", "local"]), rng.uniform(4, 16)
        if style == "local" and self.local:
            return style, self.local(rng, top)
        return style, self.waves(rng, rng.integers(1, 4) if style == "few waves" else 40, top)


def _travelling(k: np.ndarray, sign: np.ndarray) -> list[np.ndarray]:
    return [1j * sign * _length(k), 1j * k]


def _decaying_or_driven(k: np.ndarray, sign: np.ndarray) -> list[np.ndarray]:
    along = np.where(sign > 0, 1j, 1 + 1j) * k
    return [DIFFUSIVITY * along**2, along]


def _decaying(speed: float) -> Callable[[np.ndarray, np.ndarray], list[np.ndarray]]:
    return lambda k, _: [-DIFFUSIVITY * _length(k) ** 2 - 1j * speed * k[:, :1], 1j * k]


def _evanescent(k: np.ndarray, sign: np.ndarray) -> list[np.ndarray]:
    return [0.5j * k, 0.5 * sign * _length(k)]


LAWS = (
    Law("u_tt = u_xx", "tx", 1, _travelling, _pulse(1)),
    Law("u_tt = u_xx + u_yy", "txy", 2, _travelling, _pulse(2)),
    Law(f"u_t = {DIFFUSIVITY}*u_xx", "tx", 1, _decaying_or_driven, _spot(1)),
    Law(f"u_t = {DIFFUSIVITY}*(u_xx + u_yy)", "txy", 2, _decaying(0), _spot(2)),
    Law(f"u_t + 0.6*u_x = {DIFFUSIVITY}*u_xx", "tx", 1, _decaying(0.6), _spot(1, 0.6)),
    Law("u_tt + 0.01*u_xxxx = 0", "tx", 1, lambda k, sign: [0.1j * sign * k**2, 1j * k]),
    Law("u_xx + u_yy = 0", "xy", 1, _evanescent, _radial(2, np.log)),
    Law("u_xx + u_yy + u_zz = 0", "xyz", 2, _evanescent, _radial(3, np.reciprocal)),
    Law(
        "u_xx + u_yy + 144*u = 0",
        "xy",
        2,
        lambda k, _: [12j * k / _length(k)],
        _radial(2, lambda r: hankel1(0, 12 * r).real),
    ),
)
