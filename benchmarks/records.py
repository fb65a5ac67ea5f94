"""Long records, and tracks with correlated errors.

python -m benchmarks.records [--seeds 3] [--first 0]
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

import epgp
from benchmarks.isolation import isolated
from benchmarks.random_fields import drift
from benchmarks.reporting import parse_with_seeds, show
from benchmarks.scoring import Problem

DAY, SOUND, DIFFUSIVITY = 86400.0, 343.0, 8e-7


def _logged(times: np.ndarray, places: pd.DataFrame, series: Callable) -> pd.DataFrame:
    """A row for each time at each place."""
    parts = [
        pd.DataFrame({"t": times, **place, "u": series(**place)})
        for place in places.to_dict("records")
    ]
    return pd.concat(parts, ignore_index=True)


def _problem(name: str, text: str, data: pd.DataFrame, test: pd.DataFrame, **more) -> Problem:
    points, truth = test.drop(columns="u"), test[["u"]]
    return Problem(name, epgp.PDE(text), data, None, (), points, truth, **more)


def microphones(seed: int = 0, length: float = 1.0) -> Problem:
    """Eight within 0.3 m hear noise up to 400 Hz from three directions, for `length` times 10 s."""
    rng, count = np.random.default_rng(seed), round(80_000 * length)
    # The sound has a longer period than the record.
    hertz, angles = np.fft.rfftfreq(4 * count, 1 / 8000), rng.uniform(0, 2 * np.pi, (3, 1))
    spectra = rng.normal(size=(3, 2 * len(hertz))).view(complex) * ((hertz > 0) & (hertz < 400))
    spectra /= np.fft.irfft(spectra.sum(axis=0)).std()

    def series(x: float, y: float) -> np.ndarray:
        delays = (x * np.cos(angles) + y * np.sin(angles)) / SOUND
        return np.fft.irfft((spectra * np.exp(-2j * np.pi * hertz * delays)).sum(axis=0))[:count]

    times = np.arange(count) / 8000
    places = pd.DataFrame(rng.uniform(0, 0.3, (8, 2)), None, [*"xy"])
    data = _logged(times, places, series)
    test = _logged(times, pd.DataFrame(rng.dirichlet(np.full(8, 0.5), 8)) @ places, series)
    data["u"] += rng.normal(0, 0.01, len(data))
    text = f"u_tt = {SOUND}^2*(u_xx + u_yy)"
    return _problem("microphones", text, data, test[::40], relative=True, target=0.05)


def thermometers(seed: int = 0, length: float = 1.0) -> Problem:
    """Seven read the soil half-hourly for `length` years, to 0.05 K. The test is another depth."""
    rng, count = np.random.default_rng(seed), round(17_520 * length)
    times, rates = 1800.0 * np.arange(count), 2 * np.pi * np.fft.rfftfreq(4 * count, 1800.0)
    weather = rng.normal(size=2 * len(rates)).view(complex) / np.hypot(1, 4 * DAY * rates)
    weather *= 3 / np.fft.irfft(weather).std()
    cycles = 2 * np.pi / (DAY * np.array([365.25, 1, 0.5]))
    sizes = np.array([10, 5, 1]) * np.exp(2j * np.pi * rng.random(3))

    def series(z: float) -> np.ndarray:
        fading, damped = (np.exp(-z * np.sqrt(1j * own / DIFFUSIVITY)) for own in (rates, cycles))
        regular = (np.exp(1j * np.outer(times, cycles)) @ (sizes * damped)).real
        return 10 + 0.5 * z + regular + np.fft.irfft(weather * fading)[:count]

    data = _logged(times, pd.DataFrame({"z": [0.05, 0.1, 0.3, 0.4, 0.5, 0.6, 1.0]}), series)
    data["u"] += rng.normal(0, 0.05, len(data))
    test = _logged(times, pd.DataFrame({"z": [0.2]}), series)
    text = f"u_t = {DIFFUSIVITY}*u_zz"
    return _problem("thermometers", text, data, test, relative=False, target=0.1)


def slab(
    seed: int = 0,
    steps: int = 2000,
    series: int = 4,
    spots: int = 0,
    first: float = 0,
    is_stated: bool = False,
) -> Problem:
    """Heat of a broad band enters a half-space, which begins at `first` times sin(3x).

    The `spots` are single readings at scattered places and times.
    """
    rng = np.random.default_rng(seed)
    rates = rng.uniform(0.005, 0.8, 400)
    sizes, roots = rng.normal(size=800) / np.tile(4 + 40 * rates, 2), np.sqrt(10j * rates)
    # The band is made to vanish at t = 0.
    start = np.exp(-np.outer(np.linspace(0, 1, 40), roots))
    start = np.hstack([start.real, -start.imag])
    sizes = [1, 1j] @ (sizes - np.linalg.lstsq(start, start @ sizes, 1e-14)[0]).reshape(2, -1)

    def field(t: np.ndarray, x: np.ndarray) -> np.ndarray:
        """(times, places)."""
        band = np.exp(1j * np.outer(t, rates)) @ (sizes * np.exp(-np.outer(x, roots))).T
        return band.real + first * np.outer(np.exp(-0.9 * t), np.sin(3 * x))

    def scattered(count: int) -> pd.DataFrame:
        t, x = rng.uniform([0, 0.1], [steps - 1, 0.9], (count, 2)).T
        return pd.DataFrame({"t": t, "x": x, "u": np.diagonal(field(t, x))})

    times, places, test = np.arange(float(steps)), np.linspace(0.1, 0.9, series), scattered(300)
    rows = {"t": np.repeat(times, series), "x": np.tile(places, steps)}
    data = pd.concat([pd.DataFrame(rows).assign(u=field(times, places).ravel()), scattered(spots)])
    data["u"] += rng.normal(0, 0.005, len(data))
    problem = _problem("slab", "u_t = 0.1*u_xx", data, test, relative=True, target=0.01)
    return replace(problem, conditions=(f"u = {first}*sin(3*x) on t = 0",) * is_stated)


def tracks(seed: int = 0, steps: int = 400) -> Problem:
    """Eight lines over a harmonic field, with errors that last for a sixth of a line."""
    rng, along = np.random.default_rng(seed), np.tile(np.linspace(0, 1, steps), 8)
    source = complex(*rng.uniform([1.3, 0.4], [1.6, 0.7]))

    def table(x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
        z = x + 1j * y
        return pd.DataFrame(
            {"x": x, "y": y, "u": np.log(abs(z - source)) + np.sin(3 * z).real / 40}
        )

    wobble = 0.02 * np.sin(9 * along + np.repeat(rng.uniform(0, 7, 8), steps))
    data = table(along, np.repeat(np.linspace(0, 1, 8), steps) + wobble)
    data["u"] += 0.05 * drift(rng, (8, steps), steps / 6).ravel() + rng.normal(0, 0.005, len(data))
    test = table(*rng.random((2, 300)))
    return _problem("tracks", "u_xx + u_yy = 0", data, test, relative=False, target=0.05)


def _scored(build: Callable[..., Problem], seed: int, length: float) -> tuple[float, float, float]:
    problem, fit = build(seed, length), epgp.fit
    start = time.perf_counter()
    posterior = fit(problem.pde, problem.data)
    return time.perf_counter() - start, problem.error(posterior), problem.coverage(posterior)


def record_rows(seeds: range) -> Iterator[str]:
    for build in (microphones, thermometers):
        found, megabytes = zip(*(isolated(_scored, build, s, 1.0) for s in seeds), strict=True)
        seconds, errors, coverages = np.transpose(found)
        ratio = seconds[0] / isolated(_scored, build, seeds[0], 0.1)[0][0]
        yield (
            f"`{build.__name__}` | {np.median(errors):.1e}, {errors.max():.1e} | "
            f"{coverages.mean():.0%} | {np.median(seconds):.1f}, {seconds.max():.1f} | "
            f"{max(megabytes) / 1e3:.1f} | {ratio:.1f}"
        )


def company_rows(seeds: range) -> Iterator[str]:
    """What stands beside a record should cost little."""

    def scored(**changes: int) -> np.ndarray:
        found = []
        for problem in (slab(seed, **changes) for seed in seeds):
            start = time.process_time()
            error = problem.error(posterior := problem.fit())
            found.append((error, problem.coverage(posterior), time.process_time() - start))
        return np.transpose(found)

    plain = scored()
    for name, changes, target in [
        ("alone", {}, ""),
        ("its initial value", {"is_stated": True}, "ratio 3"),
        ("20 spot readings", {"spots": 20}, "ratio 3"),
        ("500 series", {"series": 500}, "60 s"),
    ]:
        errors, coverages, seconds = scored(**changes) if changes else plain
        ratio = max(seconds / plain[2])
        yield (
            f"{name} | {np.median(errors):.1e}, {errors.max():.1e} | {coverages.mean():.0%} | "
            f"{np.median(seconds):.1f}, {seconds.max():.1f} | {ratio:.1f} | {target}"
        )


def track_rows(seeds: range) -> Iterator[str]:
    for steps in (400, 2000):
        problems = [tracks(seed, steps) for seed in seeds]
        thinned = [replace(problem, data=problem.data[::40]) for problem in problems]
        every, few = (np.array([p.error(p.fit()) for p in own]) for own in (problems, thinned))
        errors = f"{np.median(every):.1e} | {np.median(few):.1e}"
        yield f"{8 * steps} | {errors} | {max(every / few):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    seeds = parse_with_seeds(parser, 3).seeds
    header = "Record | Error, worst | Inside 95% | Time, worst, s | Peak GB | Time over a tenth's"
    show("Long records", header, record_rows(seeds))
    header = "With | Error, worst | Inside 95% | CPU, worst, s | Worst ratio to alone | Target"
    show("Four series of 2000 readings", header, company_rows(seeds))
    show("Tracks", "Rows | Error | Of every fortieth row | Worst ratio", track_rows(seeds))


if __name__ == "__main__":
    main()
