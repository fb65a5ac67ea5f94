"""Random fields of size 1 with a broad spectrum, as sums of many exact plane waves."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import finufft
import numpy as np
import pandas as pd
from scipy.interpolate import BarycentricInterpolator

import epgp

NOISE, WAVES = 0.01, 50_000
Truth = Callable[[pd.DataFrame], pd.DataFrame]


@dataclass(frozen=True)
class BroadField:
    """Equations, their true field, where it is read, and where it is wanted."""

    equations: str
    truth: Truth
    read: pd.DataFrame
    wanted: pd.DataFrame
    conditions: tuple[str, ...] = ()

    def table(self, rng: np.random.Generator, noise: float = NOISE) -> pd.DataFrame:
        values = self.truth(self.read)
        return self.read.join(values + noise * rng.standard_normal(values.shape))

    def fit(self, table: object, **options: object) -> epgp.Posterior:
        return epgp.fit(epgp.PDE(self.equations), table, conditions=self.conditions, **options)

    def scores(self, posterior: epgp.Posterior) -> tuple[float, float, float]:
        """The error, the coverage of the 95% intervals, and the deviations over the error."""
        found, true = posterior.predict(self.wanted), self.truth(self.wanted)
        errors, deviations = (found.mean - true).to_numpy(), found.std.to_numpy()
        error, usual = (float(np.sqrt(np.mean(own**2))) for own in (errors, deviations))
        return error, float(np.mean(np.abs(errors) < 1.96 * deviations)), usual / error


def random_waves(
    rng: np.random.Generator, dimension: int, cycles: float, slope: float
) -> tuple[np.ndarray, np.ndarray]:
    """Wave vectors (dimension, n) of 1 to so many `cycles` across the unit box, and amplitudes. The
    energy of an octave goes as its wavenumber to the power `slope`."""
    vectors = rng.standard_normal((dimension, WAVES))
    sizes = 2 * np.pi * np.exp(rng.uniform(0, np.log(cycles), WAVES))
    amplitudes = sizes ** (slope / 2) * (rng.standard_normal((WAVES, 2)) @ [1, 1j])
    amplitudes *= np.sqrt(2) / np.linalg.norm(amplitudes)
    return vectors * sizes / np.linalg.norm(vectors, axis=0), amplitudes


def summed(vectors: np.ndarray, amplitudes: np.ndarray, points: pd.DataFrame) -> np.ndarray:
    """Re Σ amplitudes (fields, n)·exp(i·vectors·x): (points, fields)."""
    amplitudes = np.ascontiguousarray(np.atleast_2d(amplitudes), dtype=complex)
    plan = finufft.Plan(3, len(vectors), len(amplitudes), eps=1e-9, isign=1)
    plan.setpts(
        **{name: own.copy() for name, own in zip("xyz", vectors, strict=False)},
        **{name: own.copy() for name, own in zip("stu", points.to_numpy().T, strict=False)},
    )
    return plan.execute(amplitudes).real.reshape(len(amplitudes), -1).T


def _scattered(
    rng: np.random.Generator, count: float, sides: dict[str, float], inset: float = 0.0
) -> pd.DataFrame:
    shares = rng.uniform(inset, 1 - inset, (round(count), len(sides)))
    return pd.DataFrame(shares * list(sides.values()), columns=list(sides))


def flow(rng: np.random.Generator, cycles: float, rows: float, dimension: int = 2) -> BroadField:
    """An incompressible flow with Kolmogorov's spectrum."""
    axes, unknowns = "xyz"[:dimension], list("uvw"[:dimension])
    vectors, amplitudes = random_waves(rng, dimension, cycles, -2 / 3)
    padded = np.pad(vectors, ((0, 3 - dimension), (0, 0))).T
    turns = rng.standard_normal(padded.shape) if dimension == 3 else [0, 0, 1]
    ways = np.cross(padded, turns).T[:dimension]
    amplitudes = amplitudes * ways * np.sqrt(dimension) / np.linalg.norm(ways, axis=0)
    box = dict.fromkeys(axes, 1.0)
    return BroadField(
        " + ".join(f"{u}_{x}" for u, x in zip(unknowns, axes, strict=True)) + " = 0",
        lambda points: pd.DataFrame(summed(vectors, amplitudes, points), columns=unknowns),
        _scattered(rng, rows, box),
        _scattered(rng, 2000, box, 0.03),
    )


def sea(rng: np.random.Generator, cycles: float, rows: float, duration: float) -> BroadField:
    """Waves in the plane, from all directions."""
    vectors, amplitudes = random_waves(rng, 2, cycles, 0)
    vectors, box = np.vstack([np.hypot(*vectors), vectors]), {"t": duration, "x": 1.0, "y": 1.0}
    return BroadField(
        "u_tt = u_xx + u_yy",
        lambda points: pd.DataFrame(summed(vectors, amplitudes, points), columns=["u"]),
        _scattered(rng, rows, box),
        _scattered(rng, 2000, box, 0.03),
    )


def survey(rng: np.random.Generator, cycles: float, along: int) -> BroadField:
    """A potential field on two flight lines for each cycle, which sway and rise about a height of
    one wavelength. Each has `along` readings."""
    (vectors, amplitudes), lines = random_waves(rng, 2, cycles, 0), round(2 * cycles)
    heights = (1 + 0.45 * np.cos(np.linspace(0, np.pi, 14))) / cycles
    layers = 1.5 * amplitudes * np.exp(-np.outer(heights, np.hypot(*vectors)))

    def truth(points: pd.DataFrame) -> pd.DataFrame:
        weights = BarycentricInterpolator(heights, np.eye(len(heights)), rng=0)(points["z"])
        values = weights * summed(vectors, layers, points[["x", "y"]])
        return pd.DataFrame({"u": values.sum(axis=1)})

    x, line = np.tile(np.linspace(0, 1, along), lines), np.repeat(np.arange(lines), along)
    sway, rise = np.sin(np.outer([0.3, 0.2], cycles * x) + rng.uniform(0, 7, (2, lines))[:, line])
    read = {"x": x, "y": (line + 0.5 + 0.2 * sway) / lines, "z": (1 + 0.4 * rise) / cycles}
    wanted = _scattered(rng, 2000, {"x": 1.0, "y": 1.0}, 0.03).assign(z=1 / cycles)
    equations = "u_xx + u_yy + u_zz = 0"
    return BroadField(equations, truth, pd.DataFrame(read), wanted, ("u = 0 on z = inf",))


# Each takes a generator and a factor on the wavelengths across the box. The rows grow to match.
FIELDS: dict[str, Callable[[np.random.Generator, float], BroadField]] = {
    "plane flow": lambda rng, scale: flow(rng, 100 * scale, 2e5 * scale**2),
    "flow in space": lambda rng, scale: flow(rng, 16 * scale, 1e5 * scale**3, 3),
    "sea": lambda rng, scale: sea(rng, 60 * scale, 2e5 * scale**2, 0.25 / scale),
    "survey": lambda rng, scale: survey(rng, 100 * scale, round(1000 * scale)),
}
