"""One diffusion problem with a closed-form answer, which each feature changes by itself.

The field is built from v, which solves v_t = k·(v_ξξ + v_yy) + sources and is 1 at ξ = 0.
Sources and a hole add terms to v. Layers stretch the coordinate, ξ = ∫dx/m, and the nonlinear law
is Kirchhoff's transform, v = u + a·u²/2. Conditions take their values from the formula for u.
The variables are t and x. A hole makes them x and y, and beside a long record all three.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd
import sympy as sp

import epgp
from benchmarks.random_fields import Rng, drift

FEATURES = {
    "wall": "a flat wall that the prior can have built in",
    "condition": "a condition that acts as data: the initial value, or the value on the hole",
    "radiation": "a nonlinear condition",
    "source": "a source that is spread in space",
    "point": "a point source",
    "hole": "a hole with a singularity in it",
    "layers": "two materials",
    "nonlinear": "an inexact equation",
    "coefficient": "an unknown coefficient in the equation",
    "film": "an unknown coefficient in a condition",
    "place": "a sensor whose place is unknown",
    "offsets": "an offset for each sensor",
    "drift": "a drift for each sensor",
    "gain": "a gain for each sensor",
    "wild": "wild values",
    "directions": "sensors that each read along a direction of their own",
    "derivative": "sensors that read a derivative",
    "misfit": "a source that the stated law lacks",
    "record": "a long record of a broad band",
    "spots": "single readings at scattered points",
    "complex": "a complex field",
    "large": "a table that is streamed",
    "update": "the last rows come by an update",
    "file": "the model is saved and loaded",
}
# The band of a record has no short formula. It enters through x = 1, and can meet one linear,
# homogeneous condition on v at x = 0. Any two of these features combine, but not all three.
IMPOSSIBLE = [
    {"record", "wall", "film"},
    {"record", "wall", "radiation"},
    {"record", "film", "radiation"},
    {"record", "film", "nonlinear"},
]
# The parameter that a feature makes unknown, and its true value.
UNKNOWNS = {"coefficient": ("k", 0.13), "film": ("h", 0.4), "place": ("a", 0.47)}
K, FILM, PLACE = (value for _, value in UNKNOWNS.values())
KIRCHHOFF, EMISSION, INTERFACE, STRETCH = 0.3, 0.05, 0.62, 2.5
HOLE, RADIUS, POINT = (0.3, 0.5), 0.1, (0.77, 0.3)
# The first three are relative to the spread of a column, and the gain to each reading. The misfit
# is the amplitude of a pattern in v that solves no stated law.
NOISE, OFFSET, DRIFT, GAIN, MISFIT = 0.01, 0.1, 0.05, 0.04, 0.05

t, x, y = sp.symbols("t x y", real=True)


def _text(formula: sp.Expr) -> str:
    """As `epgp` reads it: `Max`, `Abs` and `I` are in lower case."""
    return str(formula).lower()


class Manufactured:
    """The statement, the readings and the truth of the problem with these features."""

    def __init__(self, features: Iterable[str], rng: Rng) -> None:
        self.features, self.rng = frozenset(features), rng
        if strangers := self.features - FEATURES.keys():
            raise ValueError(f"{', '.join(strangers)} is not among {', '.join(FEATURES)}.")
        if any(three <= self.features for three in IMPOSSIBLE):
            raise ValueError("A long record can meet only one condition, which is linear.")
        self.is_plane, self.is_record = "hole" in self, "record" in self
        self.is_timed = self.is_record or not self.is_plane
        # Tables are streamed from 6000 readings on, and an update leaves a quarter for later.
        many = 1150 if "update" in self else 850
        self.steps = many if "large" in self else 700 if self.is_record else 20
        self.domain = {"x": (0.0, 1.0)}
        if self.is_timed:
            self.domain = {"t": (0.0, self.steps - 1.0 if self.is_record else 1.0), **self.domain}
        if self.is_plane:
            self.domain["y"] = (0.0, 1.0)
        # A sensor's readings follow each other in time, or else along a track.
        self.along = "t" if self.is_timed else "y"
        self.frequency = 0.3 if self.is_record else 5.0
        self.unknowns = dict(UNKNOWNS[name] for name in UNKNOWNS if name in self)

    def __contains__(self, feature: str) -> bool:
        return feature in self.features

    # The truth

    @cached_property
    def _xi(self) -> sp.Expr:
        return x + (1 / STRETCH - 1) * sp.Max(x - INTERFACE, 0) if "layers" in self else x

    def _diffusion_wave(self, distance: sp.Expr, phase: float = 0) -> sp.Expr:
        depth = distance * np.sqrt(self.frequency / (2 * K))
        return sp.exp(-depth) * sp.sin(self.frequency * t - depth + phase)

    def _modes(self) -> sp.Expr:
        """Solutions without sources, which vanish at ξ = 0."""
        xi, shapes = self._xi, [0.5 * self._xi]
        if self.is_plane:
            shapes += [sp.sinh(2 * xi) * sp.cos(2 * y + 1) / 4, sp.sin(3 * xi) * sp.exp(-3 * y)]
        elif not self.is_record:
            shapes += [sp.sin(n * xi) * sp.exp(-K * n**2 * t) * 2.5 / n for n in (2.6, 6.0)]
            shapes += [0.5 * (self._diffusion_wave(1 - xi) - self._diffusion_wave(1 + xi))]
        weights = self.rng.uniform(0.6, 1, len(shapes))
        if "complex" in self:
            weights = weights * np.exp(1j * self.rng.uniform(-1.5, 1.5, len(shapes)))
        return sum(sp.sympify(w) * shape for w, shape in zip(weights, shapes, strict=True))

    def _mirrored(self, place: tuple[float, float], dipole: float = 0) -> sp.Expr:
        """The steady response to a unit source there, and to its negative image behind ξ = 0."""

        def response(across: sp.Expr) -> sp.Expr:
            if not self.is_plane:
                return -sp.Abs(across) / (2 * K)
            square = across**2 + (y - place[1]) ** 2
            return (dipole * (y - place[1]) / square - sp.log(square) / 2) / (2 * np.pi * K)

        centre = self._xi.subs(x, place[0])
        return response(self._xi - centre) - response(self._xi + centre)

    @cached_property
    def _formula(self) -> sp.Expr:
        """v, less the band of a record."""
        xi, v = self._xi, 1 + self._modes()
        if "source" in self:
            v += 0.3 * xi * (2 - xi) / (2 * K)
            if self.is_timed:
                v += 0.3 * (self._diffusion_wave(0) - self._diffusion_wave(xi))
        if "point" in self:
            v += 0.2 * self._mirrored(POINT)
        if "hole" in self:
            v += 0.3 * self._mirrored(HOLE, dipole=0.1)
        if "misfit" in self:
            phase = 0.7 * self.frequency * (t if self.is_timed else y)
            v += MISFIT * sp.sin(7 * xi) * sp.sin(phase)
        return v

    @cached_property
    def _band(self) -> tuple[np.ndarray, np.ndarray]:
        """Frequencies, and their amplitudes in the real and the imaginary part of v. They are
        projected so that the band vanishes at t = 0, and leaves the initial value as it is."""
        frequencies = self.rng.uniform(0.005, 1.5, 400)
        parts = self.rng.normal(size=(2, 400, 2)) / (12 + 30 * frequencies[:, None])
        start = self._profiles(np.linspace(0, 1, 40), frequencies)
        start, parts = np.hstack([start.real, -start.imag]), parts.reshape(800, 2)
        parts -= np.linalg.lstsq(start, start @ parts, rcond=1e-14)[0]
        return frequencies, parts[:400] + 1j * parts[400:]

    def _profiles(self, xi: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
        """Of size 1 at ξ = 1. At ξ = 0 they vanish, or meet the film's k·v_ξ = h·v."""
        z = np.sqrt(1j * frequencies / K)
        reflection = (K * z - FILM) / (K * z + FILM) if "film" in self else -1
        ends = np.exp(np.outer(np.append(xi, 1), z))
        profiles = ends + reflection / ends
        return profiles[:-1] / profiles[-1]

    def _from_kirchhoff(self, v):
        return ((1 + 2 * KIRCHHOFF * v) ** 0.5 - 1) / KIRCHHOFF if "nonlinear" in self else v

    @cached_property
    def _evaluate(self):
        variables = [sp.Symbol(name, real=True) for name in self.domain]
        return sp.lambdify(variables, [self._formula, self._xi])

    def truth(self, points: pd.DataFrame) -> np.ndarray:
        v, xi = self._evaluate(*(points[name].to_numpy() for name in self.domain))
        if self.is_record:
            frequencies, amplitudes = self._band
            times, when = np.unique(points["t"], return_inverse=True)
            places, where = np.unique(xi, return_inverse=True)
            waves = np.exp(1j * np.outer(times, frequencies))[when]
            parts = ((waves * self._profiles(places, frequencies)[where]) @ amplitudes).real
            v = v + (parts @ [1, 1j] if "complex" in self else parts[:, 0])
        return self._from_kirchhoff(v)

    def _slope(self, points: pd.DataFrame, name: str) -> np.ndarray:
        before, after = (points.assign(**{name: points[name] + step}) for step in (-1e-6, 1e-6))
        return (self.truth(after) - self.truth(before)) / 2e-6

    # The statement

    @property
    def pde(self) -> epgp.PDE:
        c, m = ("c*", "m*") if "layers" in self else ("", "")
        w = f"(1 + {KIRCHHOFF}*u)*" if "nonlinear" in self else ""
        terms = [f"k*({m}{w}u_x)_x"]
        if self.is_plane:
            terms += [f"{K}*{c}({w}u_y)_y"]
        if "source" in self:
            swing = f" + {self.frequency}*cos({self.frequency}*t)" if self.is_timed else ""
            terms += [f"0.3*{c}(1{swing})"]
        if "point" in self:
            terms += [f"0.2*delta(x - {POINT[0]}{f', y - {POINT[1]}' if self.is_plane else ''})"]
        parameters = {"k": K} | dict.fromkeys(self.unknowns, epgp.Unknown())
        if "layers" in self:
            parameters["m"] = {f"x < {INTERFACE}": 1, f"x > {INTERFACE}": STRETCH}
            parameters["c"] = {f"x < {INTERFACE}": 1, f"x > {INTERFACE}": 1 / STRETCH}
        text = f"{f'{c}{w}u_t' if self.is_timed else 0} = {' + '.join(terms)}"
        return epgp.PDE(text, variables=list(self.domain), parameters=parameters)

    def _exchange(self, u: sp.Expr) -> str:
        """The condition of a film, of radiation, or of both."""
        end, outwards = (0, -1) if self.is_record else (1, 1)
        terms = {"k*u_n": K * outwards * u.diff(x)}
        if "film" in self:
            terms["h*(u - 1)"] = FILM * (u - 1)
        elif self.is_record:
            terms = {"u": u}
        if "radiation" in self:
            terms[f"{EMISSION}*u^4"] = EMISSION * u**4
        return f"{' + '.join(terms)} = {_text(sum(terms.values()).subs(x, end))} on x = {end}"

    @property
    def conditions(self) -> list[str]:
        u, stated = self._from_kirchhoff(self._formula), []
        rim = f"(x - {HOLE[0]})^2 + (y - {HOLE[1]})^2"
        if "hole" in self:
            stated.append(f"{rim} > {RADIUS}^2")
        if "wall" in self:
            stated.append(f"u = {self._from_kirchhoff(1)} on x = 0")
        if "condition" in self and self.is_timed:
            stated.append(f"u = {_text(u.subs(t, 0))} on t = 0")
        elif "condition" in self:
            stated.append(f"u = {_text(u)} on {rim} = {RADIUS}^2")
        if "film" in self or "radiation" in self:
            stated.append(self._exchange(u))
        return stated

    @property
    def options(self) -> dict:
        """The other arguments of `fit`."""
        options, columns = {"conditions": self.conditions, "domain": self.domain}, {}
        if "directions" in self:
            columns["slant"] = "nx*u_x + ny*u_y" if self.is_plane else "nx*u_x + ny*u"
        if "place" in self:
            columns["stray"] = "u at x=a"
        if "gain" in self:
            # Left to choose, a fit that knows no gains could pass by taking them for drift.
            kinds = {"gain": "gain", "offsets": "offset", "drift": "drift", "wild": "wild"}
            options["errors"] = [kind for name, kind in kinds.items() if name in self]
        return options | {"sensors": "sensor", "columns": columns or None}

    # The readings

    def _accessible(self, points: pd.DataFrame) -> pd.DataFrame:
        if self.is_plane:
            points = points[np.hypot(points.x - HOLE[0], points.y - HOLE[1]) > 1.2 * RADIUS]
        if self.is_plane and "point" in self:
            points = points[np.hypot(points.x - POINT[0], points.y - POINT[1]) > 0.05]
        return points.reset_index(drop=True)

    def scattered(self, count: int) -> pd.DataFrame:
        """Points among the sensors."""
        shares = {name: self.rng.uniform(0.08, 0.92, count) for name in self.domain}
        return self._accessible(pd.DataFrame(shares) * [end for _, end in self.domain.values()])

    def _layout(self) -> pd.DataFrame:
        """A row for each reading, with its position, its sensor and the header of its column."""
        count = 32 if self.is_plane and self.is_timed else 8
        places = 0.02 + 0.96 * (np.arange(count) + self.rng.uniform(0.2, 0.8, count)) / count
        sensors = pd.DataFrame({"x": places, "header": "u"})
        if "derivative" in self:
            sensors.loc[1::4, "header"] = "u_x"
        if "directions" in self:
            sensors.loc[2::4, "header"] = "slant"
        if "place" in self:
            sensors.loc[count] = [PLACE, "stray"]
        if self.is_plane and self.is_timed:
            sensors["y"] = (0.618 * sensors.index + self.rng.random()) % 1
        angles = self.rng.uniform(0, 2 * np.pi, len(sensors))
        sensors = sensors.assign(sensor=sensors.index, nx=np.cos(angles), ny=np.sin(angles))
        series = pd.DataFrame({self.along: np.linspace(*self.domain[self.along], self.steps)})
        rows = sensors.merge(series, how="cross")
        if "spots" in self:
            spots = self.scattered(20)
            rows = pd.concat([rows, spots.assign(header="u", sensor=len(sensors) + spots.index)])
        return self._accessible(rows)

    def _exact(self, header: str, rows: pd.DataFrame) -> np.ndarray:
        if header == "slant":
            other = self._slope(rows, "y") if self.is_plane else self.truth(rows)
            return (rows.nx * self._slope(rows, "x") + rows.ny * other).to_numpy()
        return self._slope(rows, "x") if header == "u_x" else self.truth(rows)

    def _errors(self, rows: pd.DataFrame) -> np.ndarray:
        """Those that add, relative to the spread of the column."""
        sensor, step = rows.sensor.to_numpy(), rows.groupby("sensor").cumcount().to_numpy()
        # A large table is noisier, so that it asks for no more detail than a small one.
        noise = NOISE * (5 if "large" in self and not self.is_record else 1)
        errors, count = self.rng.normal(0, noise, len(rows)), sensor.max() + 1
        if "offsets" in self:
            errors += self.rng.normal(0, OFFSET, count)[sensor]
        if "drift" in self:
            errors += DRIFT * drift(self.rng, (count, self.steps), 0.2 * self.steps)[sensor, step]
        if "wild" in self:
            struck = self.rng.choice(len(rows), 1 + len(rows) // 100, replace=False)
            errors[struck] += 10 ** self.rng.uniform(0.5, 3, len(struck))
        return errors

    def tables(self) -> list[pd.DataFrame]:
        """One for each kind of reading."""
        tables = []
        for header, rows in self._layout().groupby("header", sort=False):
            exact, errors = self._exact(header, rows), self._errors(rows)
            if "complex" in self:
                errors = (errors + 1j * self._errors(rows)) / np.sqrt(2)
            gains = 1 + self.rng.normal(0, GAIN, rows.sensor.max() + 1) * ("gain" in self)
            kept = [name for name in self.domain if (name, header) != ("x", "stray")]
            kept += ["sensor", "nx", "ny"] if header == "slant" else ["sensor"]
            values = gains[rows.sensor] * exact + exact.std() * errors
            tables.append(rows[kept].assign(**{header: values}))
        return tables
