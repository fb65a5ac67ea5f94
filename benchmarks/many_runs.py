"""Problems with many runs, and one with a body in a flow. Each comes with its truth."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import fft
from scipy.integrate import solve_ivp

SQUARE = [f"u = 0 on {name} = {end}" for name in "xy" for end in (0, 1)]


def long_table(points: pd.DataFrame, **columns: np.ndarray) -> pd.DataFrame:
    """From arrays (runs, points)."""
    count = len(next(iter(columns.values())))
    table = pd.DataFrame({"run": range(count)}).merge(points, "cross")
    return table.assign(**{name: values.ravel() for name, values in columns.items()})


def grid(**axes: np.ndarray) -> pd.DataFrame:
    return pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(index=False)


def rough_sources(rng: np.random.Generator, count: int = 100) -> dict[str, np.ndarray]:
    """The Poisson task of Huang et al., arXiv 2406.17763: sources f with the covariance
    (9 − Δ)⁻², and the five-point solutions u that vanish on the sides. Both are (runs, 128²)."""
    modes = np.arange(128)
    sizes = 384 / (9 + np.pi**2 * np.add.outer(modes**2, modes**2))
    sizes[0, 0] = 0
    f = fft.idctn(sizes * rng.normal(size=(count, 128, 128)), axes=(1, 2), norm="ortho")
    bends = -((2 * 127 * np.sin(np.pi * modes[1:-1] / 254)) ** 2)
    inner = fft.dstn(f[:, 1:-1, 1:-1], 1, axes=(1, 2)) / np.add.outer(bends, bends)
    u = np.pad(fft.idstn(inner, 1, axes=(1, 2)), ((0, 0), (1, 1), (1, 1)))
    return {"u": u.reshape(count, -1), "f": f.reshape(count, -1)}


def flows(rng: np.random.Generator, points: pd.DataFrame, count: int, top: float) -> pd.DataFrame:
    """Divergence-free flows of size 1, with Kolmogorov's spectrum from 1 to `top` waves in a unit
    of length."""
    waves = 2 * np.pi * top ** rng.random(300) * np.exp(2j * np.pi * rng.random(300))
    phases = np.exp(1j * (np.outer(waves.real, points["x"]) + np.outer(waves.imag, points["y"])))
    weights = rng.normal(size=(count, 300, 2)) @ [1, 1j] * np.abs(waves) ** (-4 / 3)
    u, v = ((weights * part @ phases).real for part in (waves.imag, -waves.real))
    return long_table(points, u=u / u.std(), v=v / u.std())


def loudspeakers(rng: np.random.Generator, bins: int = 200) -> tuple[pd.DataFrame, np.ndarray]:
    """60 microphones in the plane z = 0 hear two sources above it from 200 to 2000 Hz, with 10%
    noise. The second result has the sources' places."""
    places = rng.uniform([-0.5, -0.5, 0.8], [0.5, 0.5, 1.5], (2, 3))
    microphones = pd.DataFrame(rng.uniform(-0.4, 0.4, (60, 2)), columns=["x", "y"]).assign(z=0.0)
    k = np.linspace(200, 2000, bins) * 2 * np.pi / 343
    r = np.linalg.norm(microphones.to_numpy() - places[:, None], axis=2)
    strengths = rng.normal(size=(bins, 2, 2)) @ [1, 1j]
    p = np.einsum("ks,ksm->km", strengths, np.exp(1j * np.multiply.outer(k, r)) / r)
    p += 0.1 * p.real.std() * rng.normal(size=(*p.shape, 2)) @ [1, 1j]
    return long_table(microphones, p=p, k=np.repeat(k, 60)), places


@dataclass(frozen=True)
class Pulses:
    """Waves in the unit square with fixed sides, each from one Gaussian bump at rest."""

    amplitudes: np.ndarray  # (runs, 40, 40), of the modes

    @staticmethod
    def draw(rng: np.random.Generator, count: int) -> Pulses:
        x, y, width, height = rng.uniform([0.3, 0.3, 0.05, 0.5], [0.7, 0.7, 0.1, 1.5], (count, 4)).T
        k = np.pi * np.arange(1, 41)
        fall = np.sqrt(4 * np.pi) * width[:, None] * np.exp(-(np.outer(width, k) ** 2) / 4)
        across, along = (fall * np.sin(np.outer(centre, k)) for centre in (x, y))
        return Pulses(np.einsum("r,ri,rj->rij", height, across, along))

    def at(self, points: pd.DataFrame) -> np.ndarray:
        """(runs, points)."""
        k, (t, x, y) = np.pi * np.arange(1, 41), points[["t", "x", "y"]].to_numpy().T[:, None, None]
        modes = np.sin(k[:, None, None] * x) * np.sin(k[:, None] * y)
        modes *= np.cos(np.hypot.outer(k, k)[..., None] * t)
        return np.tensordot(self.amplitudes, modes, 2)


def round_ellipse(rng: np.random.Generator, count: int, a: float, b: float) -> pd.DataFrame:
    """The potential flow, with circulation, round an ellipse with these half-axes, by Joukowski's
    map. The points fill a box of 3 by 2."""
    z = rng.uniform([-1.5, -1], [1.5, 1], (3 * count, 2)) @ [1, 1j]
    z, focus, radius = (
        z[np.hypot(z.real / a, z.imag / b) > 1][:count],
        np.sqrt(a**2 - b**2),
        (a + b) / 2,
    )
    circle = (z + np.sqrt(z - focus) * np.sqrt(z + focus)) / 2
    slope = np.exp(-0.2j) - np.exp(0.2j) * (radius / circle) ** 2 + 0.3j * radius / circle
    velocity = np.conj(slope / (1 - (focus / 2 / circle) ** 2))
    return pd.DataFrame({"x": z.real, "y": z.imag, "Ux": velocity.real, "Uy": velocity.imag})


def predators(rates: np.ndarray, starts: np.ndarray, times: np.ndarray) -> np.ndarray:
    """(2, runs, times): Lotka and Volterra's model from each of the `starts` (2, runs)."""

    def slopes(_: float, state: np.ndarray) -> np.ndarray:
        (x, y), (a, b, c, d) = state.reshape(2, -1), rates
        return np.append(a * x - b * x * y, d * x * y - c * y)

    found = solve_ivp(
        slopes, times[[0, -1]], starts.ravel(), "DOP853", times, rtol=1e-10, atol=1e-12
    )
    return found.y.reshape(*starts.shape, -1)
