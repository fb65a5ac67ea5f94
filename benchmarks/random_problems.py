"""Suites of `benchmarks.trials`. Each draws a problem and its answer from a generator."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import epgp
from benchmarks.random_fields import LAWS, Law, Rng, drift, ripples


@dataclass(frozen=True)
class Trial:
    """`run` fits, and returns the errors and their deviations, relative to the truth's size.
    A `reference` does the same by the best method there is."""

    label: str
    run: Callable[[], tuple[np.ndarray, np.ndarray]]
    reference: Callable[[], tuple[np.ndarray, np.ndarray]] | None = None


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def rates(rng: Rng) -> Trial:
    """Two coefficients of an oscillator, from 3 to 600 periods at even or at random times."""
    slow, periods = log_uniform(rng, 0.01, 100), log_uniform(rng, 3, 600)
    fast, length = slow * rng.uniform(1.15, 3), 2 * np.pi * periods / slow
    count, noise = max(int(periods * rng.uniform(8, 20)), 40), log_uniform(rng, 0.003, 0.2)
    t = length * (np.linspace(0, 1, count) if rng.random() < 0.6 else np.sort(rng.random(count)))
    low, high = rng.uniform(0.3, 1, (2, 1)) * np.cos(
        np.outer([slow, fast], t + length * rng.random())
    )
    kind = rng.choice(["damped", "two tones", "coupled"])
    if kind == "damped":
        rate = rng.uniform(0.3, 3) / length
        text, clean = "y'' + a*y' + b*y = 0", {"y": np.exp(-rate * t) * low}
        truth = np.array([2 * rate, slow**2 + rate**2])
    elif kind == "two tones":
        text, clean = "y'''' + a*y'' + b*y = 0", {"y": low + high}
        truth = np.array([slow**2 + fast**2, (slow * fast) ** 2])
    else:
        text = "f'' = -a*f - b*(f - g); g'' = -a*g - b*(g - f)"
        clean = {"f": low + high, "g": low - high}
        truth = np.array([slow**2, (fast**2 - slow**2) / 2])
    data = {name: values + rng.normal(0, noise, count) for name, values in clean.items()}

    def run() -> tuple[np.ndarray, np.ndarray]:
        pde = epgp.PDE(text, parameters=dict.fromkeys("ab", epgp.Unknown()))
        found = epgp.fit(pde, {"t": t, **data}).parameters
        values, deviations = np.transpose([(found[n].value, found[n].std) for n in "ab"]) / truth
        return values - 1, deviations

    return Trial(f"{kind}, {periods:.0f} periods, {count} rows, noise {noise:.1g}", run)


def _layout(rng: Rng, law: Law) -> tuple[str, np.ndarray]:
    size, count = len(law.variables), int(log_uniform(rng, 12, 1200))
    kinds = ["sensors", "sensors", "snapshots"] if "t" in law.variables else ["rim", "tracks"]
    kind, points = rng.choice(["scattered", *kinds]), rng.random((count, size))
    if kind == "sensors":
        points = fixed_sensors(rng, law, rng.integers(2, 5 * size - 2), log_uniform(rng, 30, 1500))
    elif kind == "snapshots":
        points[:, 0] = rng.integers(steps := rng.integers(2, 5), size=count) / (steps - 1)
    elif kind == "rim":
        np.put_along_axis(
            points, rng.integers(size, size=(count, 1)), rng.integers(2, size=(count, 1)), 1
        )
    elif kind == "tracks":
        starts, ends = rng.random((2, rng.integers(2, 6), size))
        track = rng.integers(len(starts), size=count)
        points = starts[track] + points[:, :1] * (ends - starts)[track]
    return kind, points


def fixed_sensors(rng: Rng, law: Law, count: int, steps: float) -> np.ndarray:
    """Each sensor's rows in turn, at even times from 0 to 1."""
    places, times = rng.random((count, len(law.variables) - 1)), np.linspace(0, 1, int(steps))
    return np.array([(time, *place) for place in places for time in times])


def field_trial(
    label: str, law: Law, table: np.ndarray, test: np.ndarray, truth: np.ndarray, end: float = 1
) -> Trial:
    """`table` has the positions, and then the readings. Time runs to `end`, and space to 1."""

    def run() -> tuple[np.ndarray, np.ndarray]:
        domain = {name: (0, end if name == "t" else 1) for name in law.variables}
        data = dict(zip(f"{law.variables}u", table.T, strict=True))
        posterior = epgp.fit(epgp.PDE(law.text), data, domain=domain)
        found = posterior.predict(dict(zip(law.variables, test.T, strict=True)))
        errors, deviations = found.mean["u"].to_numpy() - truth, found.std["u"].to_numpy()
        return errors / truth.std(), deviations / truth.std()

    return Trial(f"{law.text}, {label}", run)


def fields(rng: Rng) -> Trial:
    """The law and the noise are as assumed. The system, the field and the layout are drawn."""
    law = LAWS[rng.integers(len(LAWS))]
    (style, field), (kind, points) = law.draw(rng), _layout(rng, law)
    test, noise = rng.uniform(0.03, 0.97, (300, len(law.variables))), log_uniform(rng, 1e-3, 0.1)
    values = field(points) + rng.normal(0, noise * field(test).std(), len(points))
    label = f"{style}, {kind}, {len(points)} rows, noise {noise:.1g}"
    return field_trial(label, law, np.column_stack([points, values]), test, field(test))


def sensors(rng: Rng) -> Trial:
    """Fixed sensors with offsets, a drift or wild values, of which the fit is not told."""
    timed = [law for law in LAWS if "t" in law.variables]
    law = timed[rng.integers(len(timed))]
    (style, field), size = law.draw(rng), len(law.variables)
    shape = rng.integers(8, 15) * (size - 1) ** 2, int(log_uniform(rng, 40, 300))
    points, test = fixed_sensors(rng, law, *shape), rng.uniform(0.03, 0.97, (300, size))
    defects = {
        "offsets": rng.normal(0, 0.1, (shape[0], 1)),
        "drift": 0.05 * drift(rng, shape, 0.2 * shape[1]),
        "wild values": (rng.random(shape) < 0.02)
        * rng.choice([3, 1e4])
        * rng.uniform(0.5, 1, shape),
    }
    defect = rng.choice(list(defects))
    errors = field(test).std() * (rng.normal(0, 0.01, shape) + defects[defect])
    table = np.column_stack([points, field(points) + errors.ravel()])
    return field_trial(f"{style}, {defect}, {shape[0]} × {shape[1]}", law, table, test, field(test))


def records(rng: Rng) -> Trial:
    """A few fixed sensors record tones, or a band of frequencies, for 10 to 400 periods."""
    law, is_band = LAWS[rng.integers(3)], rng.random() < 0.5
    size, top, periods = len(law.variables), rng.uniform(3, 7), int(log_uniform(rng, 10, 400))
    # Of diffusion, only the fields that are driven from an end last.
    signs = (-1, 1) if law.text.startswith("u_tt") else (-1,)
    end = 2 * np.pi * periods / abs(law.exponents(np.full((1, 1), top), -np.ones((1, 1)))[0].item())
    field = law.waves(rng, 6 * periods if is_band else rng.integers(1, 4), top, signs)
    field = ripples(rng, top) if size == 3 and not is_band else field
    count, steps = rng.integers(3, 6) * (size - 1) + 2 * (size - 2), periods * rng.integers(4, 13)
    points, noise = fixed_sensors(rng, law, count, steps), log_uniform(rng, 0.003, 0.1)
    between = rng.dirichlet(np.full(count, 0.4), 300) @ points[::steps, 1:]
    test = np.column_stack([rng.uniform(0.05, 0.95, 300) * end, between])
    points[:, 0] *= end
    clean = field(points)
    table = np.column_stack([points, clean + rng.normal(0, noise * clean.std(), len(clean))])
    label = f"{'a band' if is_band else 'tones'}, {periods} periods, {count} × {steps}"
    return field_trial(label, law, table, test, field(test), end)


def events(rng: Rng) -> Trial:
    """A plane pulse of one to five samples passes a few fixed sensors, beside some wild values.
    The truths lie on the pulse, between the sensors."""
    law = LAWS[rng.integers(2)]
    size, steps = len(law.variables), int(log_uniform(rng, 60, 200))
    count, way = rng.integers(2, 9) + 2 * (size - 2), rng.normal(size=size - 1)
    waves, height = law.waves(rng, 2, rng.uniform(2, 6)), log_uniform(rng, 3, 100)
    width, way = rng.uniform(1, 5) * 2 / steps, way / np.linalg.norm(way)

    def field(points: np.ndarray) -> np.ndarray:
        lags = (points[:, 0] - 2 - (points[:, 1:] - 0.5) @ way) / width
        return waves(points) + height * np.exp(-2 * lags**2)

    points = fixed_sensors(rng, law, count, steps) * [4, 1, 1][:size]
    between = rng.dirichlet(np.ones(count), 300) @ points[::steps, 1:]
    test = np.column_stack([2 + (between - 0.5) @ way + width * rng.uniform(-1, 1, 300), between])
    values = field(points) + rng.normal(0, 0.02, len(points))
    values[rng.integers(len(values), size=(wild := rng.integers(3)))] += 3 * height
    label = f"{count} × {steps}, {width * steps / 2:.1f} samples, {wild} wild"
    return field_trial(label, law, np.column_stack([points, values]), test, field(test), 4)
