"""Exact solutions of the reference problems.

Each maps a table of positions to a table with one column per unknown. None uses `epgp`.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import fft, special

Solution = Callable[[pd.DataFrame], pd.DataFrame]

MAXWELL_FIELDS = ["Ex", "Ey", "Ez", "Bx", "By", "Bz"]
HEATING_RATES = {"a": 3.0, "b": 1.0}


def _coordinates(points: pd.DataFrame, names: str) -> np.ndarray:
    return points[list(names)].to_numpy(dtype=float).T


def _exponential_derivative(rate: complex, t: np.ndarray, order: int) -> np.ndarray:
    return rate**order * np.exp(rate * t)


def spring(points: pd.DataFrame) -> pd.DataFrame:
    (t,) = _coordinates(points, "t")
    return pd.DataFrame({"y": np.exp(-t) * np.cos(3 * t)})


def double_roots(points: pd.DataFrame) -> pd.DataFrame:
    (t,) = _coordinates(points, "t")
    return pd.DataFrame({"y": t * np.cos(t) + np.sin(t)})


def bipendulum(points: pd.DataFrame) -> pd.DataFrame:
    """Two rods on one moving bar, driven by the potential q = sin(3t)/(t + 1)."""
    (t,) = _coordinates(points, "t")

    def q(order: int) -> np.ndarray:
        return sum(
            special.perm(order, k)
            * (-1) ** k
            * _exponential_derivative(3j, t, order - k).imag
            / (t + 1) ** (k + 1)
            for k in range(order + 1)
        )

    f, f_tt = (q(2) + 4.905 * q(0)) / 10, (q(4) + 4.905 * q(2)) / 10
    return pd.DataFrame({"f": f, "g": (q(2) + 9.81 * q(0)) / 20, "u": f_tt + 9.81 * f})


def heating(points: pd.DataFrame) -> pd.DataFrame:
    (t,) = _coordinates(points, "t")
    a, b = HEATING_RATES["a"], HEATING_RATES["b"]
    g, g_t, g_tt = (_exponential_derivative(-0.1 + 0.5j, t, order).imag for order in range(3))
    f = g + g_t / b
    return pd.DataFrame({"f": f, "g": g, "u": g_t + g_tt / b + a * (f - g)})


def three_tank(points: pd.DataFrame) -> pd.DataFrame:
    (t,) = _coordinates(points, "t")
    f1, f2 = np.exp(-t / 2), np.exp(-t / 4)
    return pd.DataFrame({"f1": f1, "f2": f2, "f3": f2 - f1, "u1": -f1 / 2, "u2": f1 / 2 - f2 / 4})


def heat_1d(points: pd.DataFrame) -> pd.DataFrame:
    t, x = _coordinates(points, "tx")
    polynomial = (
        64 * t**3
        + 125 * (x - 3) * (x - 1) * (x + 2)
        - 50 * t * (x - 2) * (4 * x + 13)
        + 40 * t**2 * (5 * x + 16)
    )
    width = 5 + 4 * t
    return pd.DataFrame({"u": np.sqrt(5) * polynomial * np.exp(-(x**2) / width) / width**3.5})


def heat_plate(points: pd.DataFrame) -> pd.DataFrame:
    t, x, y = _coordinates(points, "txy")
    k = np.pi * np.arange(1, 400, 2)
    decay = 8 / k**3 * np.exp(-np.outer(t, k**2))
    along_x, along_y = ((decay * np.sin(np.outer(s, k))).sum(axis=1) for s in (x, y))
    return pd.DataFrame({"u": 16 * along_x * along_y})


def membrane(points: pd.DataFrame) -> pd.DataFrame:
    t, x, y = _coordinates(points, "txy")
    k = np.pi * np.arange(1, 1000, 2)
    modes = np.sin(np.outer(y, k)) * np.cos(np.outer(t, np.hypot(4 * np.pi, k)))
    return pd.DataFrame({"u": np.sin(4 * np.pi * x) * (modes @ (8 / k**3))})


def _standing_waves(
    amplitudes: np.ndarray, k: np.ndarray, t: np.ndarray, along_x: np.ndarray, along_y: np.ndarray
) -> pd.DataFrame:
    """Sum the modes of a square that starts from rest; `along_*` have shape (points, modes)."""
    u = np.zeros(len(t))
    for row, k_x in enumerate(k):
        u += along_x[:, row] * ((along_y * np.cos(np.outer(t, np.hypot(k_x, k)))) @ amplitudes[row])
    return pd.DataFrame({"u": u})


def wave_box(points: pd.DataFrame) -> pd.DataFrame:
    """The cosine series through a Gaussian bump at 64 x 64 cell centres of [-1, 1]^2."""
    t, x, y = _coordinates(points, "txy")
    cells = 64
    centres = (2 * np.arange(cells) + 1) / cells - 1
    start = np.exp(-10 * np.add.outer((centres - 0.35) ** 2, (centres - 0.25) ** 2))
    amplitudes = fft.dctn(start) / cells**2
    amplitudes[0, :] /= 2
    amplitudes[:, 0] /= 2
    k = np.pi / 2 * np.arange(cells)
    return _standing_waves(amplitudes, k, t, np.cos(np.outer(x + 1, k)), np.cos(np.outer(y + 1, k)))


def wave_bump(points: pd.DataFrame) -> pd.DataFrame:
    t, x, y = _coordinates(points, "txy")
    k = np.pi * np.arange(1, 50, 2)
    # The bump is 1e-11 at the walls, so its sine coefficients are integrals over the whole line.
    profile = 2 * np.sqrt(np.pi / 100) * np.exp(-(k**2) / 400) * np.sin(k / 2)
    amplitudes = np.outer(profile, profile)
    return _standing_waves(amplitudes, k, t, np.sin(np.outer(x, k)), np.sin(np.outer(y, k)))


def wedge(points: pd.DataFrame) -> pd.DataFrame:
    """A Gaussian bump and its seven signed images, each spreading by a Hankel transform."""
    t, x, y = _coordinates(points, "txy")
    nodes, weights = np.polynomial.legendre.leggauss(200)
    k = 14 * (nodes + 1)
    spectrum = 14 * weights * k * np.exp(-(k**2) / 20) / 10 * np.cos(np.outer(t, k))
    u = np.zeros(len(t))
    for sign, a, b in [(1, 1.8, 0.7), (-1, 0.7, 1.8)]:
        for flip_x, flip_y in [(1, 1), (1, -1), (-1, 1), (-1, -1)]:
            distance = np.hypot(x - flip_x * a, y - flip_y * b)
            u += sign * flip_x * flip_y * (spectrum * special.j0(np.outer(distance, k))).sum(axis=1)
    return pd.DataFrame({"u": u})


def drum(points: pd.DataFrame) -> pd.DataFrame:
    t, x, y = _coordinates(points, "txy")
    radius, angle = np.hypot(x, y), np.arctan2(y, x)
    u = np.zeros(len(t))
    modes = [(1, 0, 1, 0, 0), (0.7, 1, 1, 0.4, 1), (0.5, 2, 2, 1, 0.3), (0.3, 0, 3, 0, 2)]
    for c, m, n, p, q in modes:
        k = special.jn_zeros(m, n)[-1]
        u += c * special.jv(m, k * radius) * np.cos(m * angle + p) * np.cos(k * t + q)
    return pd.DataFrame({"u": u})


def maxwell_waves(points: pd.DataFrame) -> pd.DataFrame:
    t, *space = _coordinates(points, "txyz")
    e = np.array([(-2, 0, 1), (1, 1, 0), (1, -1, -1), (3, 2, 1), (-7, 2, 3)], dtype=float)
    k = np.array([(1, 0, 2), (0, 0, 1), (0, -1, 1), (-1, 1, 1), (0, 3, -2)], dtype=float)
    omega = np.linalg.norm(k, axis=1)
    waves = np.cos(np.column_stack(space) @ k.T - np.outer(t, omega))
    polarisations = np.hstack([e, np.cross(k, e) / omega[:, None]])
    return pd.DataFrame(waves @ polarisations, columns=MAXWELL_FIELDS)


def maxwell_pulses(points: pd.DataFrame) -> pd.DataFrame:
    t, x, y, z = _coordinates(points, "txyz")
    field = np.zeros((len(t), 6))
    pulses = [(1, 3**0.5, 1, 1, 1), (1, 3**0.5, -1, 1, 1), (-1, 6**0.5, -1, -2, 1)]
    for sign, w, a, b, c in pulses:
        electric = [a * c - b * w, b * c + a * w, c**2 - w**2]
        magnetic = [w * b + a * c, b * c - w * a, -(a**2) - b**2]
        square = (w * t + a * x + b * y + c * z - 0.3) ** 2
        profile = -0.2 * np.exp(-10 * square) * (1 - 20 * square)
        field += sign * np.outer(profile, electric + magnetic)
    return pd.DataFrame(field, columns=MAXWELL_FIELDS)


def maxwell_hopf(points: pd.DataFrame) -> pd.DataFrame:
    """The Hopf fibration of light, as the Riemann-Silberstein vector E + iB."""
    t, x, y, z = _coordinates(points, "txyz")
    s = t - z
    numerator = np.column_stack(
        [
            s**2 - 1 - x**2 + y**2 + 2j * (x * y - s),
            -2 * x * y - 2 * s + 1j * (1 - s**2 - x**2 + y**2),
            2 * x * s - 2 * y - 2j * (x + y * s),
        ]
    )
    field = numerator / ((1 + x**2 + y**2 + z**2 - t**2 + 2j * t) ** 3)[:, None]
    return pd.DataFrame(np.hstack([field.real, field.imag]), columns=MAXWELL_FIELDS)
