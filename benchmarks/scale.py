"""Speed and memory on large tables, as ratios within one run.

    python -m benchmarks.scale [PART ...]

The parts are wave, maxwell, predict, solenoid, gram, draws, house and start, and on request gpu.
Each case whose memory is reported runs in a process of its own. `solenoid` fits the measured set
in the folder that `--data` names, and otherwise the field of a coil's dipoles.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.linalg import blas

import epgp
from benchmarks import measured, problems, truths
from benchmarks.broad_fields import summed
from benchmarks.isolation import isolated, peak_megabytes
from benchmarks.reporting import run_parts, show
from epgp.compute.blas import one_thread_pool
from epgp.compute.features import Probe
from epgp.compute.sums import WeightedRows, batch_sums

WAVE = "u_tt = u_xx + u_yy"
BOX = {"t": (0.0, 3.0), "x": (-1.0, 1.0), "y": (-1.0, 1.0)}
FEATURES, CHUNK, NOISE = 2048, 8192, 0.01


def pulse(points: pd.DataFrame) -> pd.DataFrame:
    """A ring that closes and opens again. Its spectrum is continuous, so no few lines fit it."""
    squares = (0.5 + 1j * (points["t"] - 1.2)) ** 2 + (points["x"] - 0.2) ** 2 + points["y"] ** 2
    return pd.DataFrame({"u": (0.5 / np.sqrt(squares.to_numpy())).real})


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def syrk_seconds(rows: int) -> float:
    """ΦᵀΦ alone, on all cores: timed on one chunk and scaled by the rows."""
    chunk = np.random.default_rng(0).standard_normal((CHUNK, FEATURES))
    return seconds(lambda: blas.dsyrk(1.0, chunk.T), 4) * rows / CHUNK


def fit_case(name: str, rows: int) -> tuple[float, float, str]:
    if name == "wave":
        pde, box, truth = epgp.PDE(WAVE, variables="t x y"), BOX, pulse
    else:
        problem = problems.maxwell_waves()
        pde, box, truth = problem.pde, problem.domain, truths.maxwell_waves
    rng, fit = np.random.default_rng(0), epgp.fit
    points = problems.scatter(rng, rows, box)
    values = truth(points)
    data = points.join(values + NOISE * values.std().to_numpy() * rng.standard_normal(values.shape))
    start = time.perf_counter()
    posterior = fit(pde, data)
    elapsed, test = time.perf_counter() - start, problems.scatter(rng, 2000, box)
    true = truth(test)
    error = np.linalg.norm(posterior.predict(test).mean - true) / np.linalg.norm(true)
    return elapsed, error, posterior._fitted.method


def curve(name: str, powers: range) -> None:
    def rows() -> Iterable[str]:
        before = None
        for power in powers:
            (elapsed, error, method), peak = isolated(fit_case, name, 10**power)
            growth = f"{elapsed / before:.1f}" if before else ""
            share, before = elapsed / syrk_seconds(10**power), elapsed
            yield (
                f"1e{power} | {elapsed:.1f} | {growth} | {share:.2f} | {peak / 1e3:.2f} "
                f"| {error:.1e} | {method}"
            )

    show(
        f"The default fit of `{name}`, with {NOISE:.0%} noise. The bare product for {FEATURES} "
        f"features is timed on {CHUNK} rows and scaled by the rows.",
        "rows | seconds | over the row above | over the bare product | peak GB | error | method",
        rows(),
    )


@cache
def wave_posterior() -> epgp.Posterior:
    points = problems.scatter(np.random.default_rng(0), 500, BOX)
    prior = epgp.Prior(epgp.PDE(WAVE, variables="t x y"), domain=BOX, features=FEATURES)
    return prior.condition(points.join(pulse(points)), noise=NOISE)


def predict() -> None:
    posterior, rng = wave_posterior(), np.random.default_rng(1)
    z = np.vstack([block.frequencies[:, 0] for block in posterior._fitted.field.basis])
    few, points = rng.uniform(-1, 1, (1000, 3)), problems.scatter(rng, 10**6, BOX)
    direct = 1000 * seconds(lambda: (np.exp(few @ z.T) @ z[:, 0]).real, 5)
    axes = {name: np.linspace(*span, 100) for name, span in BOX.items()}
    times = {
        "1e6 scattered points": seconds(lambda: posterior.predict(points), 2),
        "100³ grid": seconds(lambda: posterior.predict_grid(**axes), 2),
    }
    show(
        f"The mean of {len(z)} waves. Direct complex evaluation is timed on 1000 points and "
        "scaled.",
        "where | seconds | direct, seconds | times faster",
        (f"{name} | {t:.2f} | {direct:.0f} | {direct / t:.0f}" for name, t in times.items()),
    )


def coil() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    points = problems.scatter(rng, 400, dict.fromkeys("xyz", (-1.0, 1.0)))
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    offsets = points.to_numpy()[:, None] - 2 * np.c_[np.cos(angles), np.sin(angles), 0 * angles]
    r = np.linalg.norm(offsets, axis=2, keepdims=True)
    field = (3 * offsets * offsets[..., 2:] / r**5 - np.eye(3)[2] / r**3).sum(axis=1)
    field += NOISE * field.std() * rng.standard_normal(field.shape)
    return points.join(pd.DataFrame(field, columns=["Bx", "By", "Bz"]))


def solenoid_case(folder: str | None, side: int) -> tuple[float, float, str]:
    chosen = measured.SETS["solenoid"]
    pde = epgp.PDE(chosen.equations, variables=chosen.variables, unknowns=chosen.unknowns)
    posterior = epgp.fit(pde, measured.load(folder, "solenoid").data if folder else coil())
    fitting = peak_megabytes()
    axes = {name: np.linspace(*span, side) for name, span in posterior.domain.items()}
    elapsed = seconds(lambda: posterior.predict_grid(**axes).std)
    return elapsed, fitting, posterior._fitted.method


def solenoid(folder: str | None, side: int) -> None:
    (elapsed, fitting, method), peak = isolated(solenoid_case, folder, side)
    show(
        f"Mean and deviation of {'`solenoid`' if folder else 'a synthetic coil'} on a {side}³ "
        "grid.",
        "seconds | peak GB after the fit | peak GB after the grid | method",
        [f"{elapsed:.0f} | {fitting / 1e3:.2f} | {peak / 1e3:.2f} | {method}"],
    )


def direct_seconds(posterior: epgp.Posterior, rows: int) -> float:
    points = np.random.default_rng(2).uniform(-1, 1, (rows, 3))
    basis = posterior._fitted.field.basis
    batch = WeightedRows(
        Probe(points, posterior._process.operator(["u"])), np.ones(rows), points.T[:1]
    )
    with one_thread_pool():
        return seconds(lambda: list(batch_sums(basis, batch, 1e-12, engine="direct")), 2)


def gram() -> None:
    posterior, rows = wave_posterior(), 4 * CHUNK
    ours = direct_seconds(posterior, rows)
    width = sum(block.size for block in posterior._fitted.field.basis)
    bare = syrk_seconds(rows) * (width / FEATURES) ** 2
    show(
        "The direct Gram engine, with its evaluation of the features.",
        "rows × features | seconds | bare syrk, seconds | share of its speed",
        [f"{rows} × {width} | {ours:.2f} | {bare:.2f} | {bare / ours:.0%}"],
    )


def smooth_wave(seed: int) -> tuple[float, float]:
    """The seconds for a million rows of 300 random waves, and for one direct Gram matrix of the
    features that they get."""
    rng, rows = np.random.default_rng(seed), 10**6
    vectors, phases = 4 * rng.normal(size=(2, 300)), rng.uniform(0, 6.3, 300)
    points, vectors = problems.scatter(rng, rows, BOX), np.vstack([np.hypot(*vectors), vectors])
    values = summed(vectors, np.exp(1j * phases) / 12, points)[:, 0]
    data, fit = points.assign(u=values + rng.normal(0, 0.1, rows)), epgp.fit
    start = time.perf_counter()
    posterior = fit(epgp.PDE(WAVE, variables="t x y"), data)
    return time.perf_counter() - start, rows / CHUNK * direct_seconds(posterior, CHUNK)


def draws() -> None:
    ours, direct = np.array([smooth_wave(seed) for seed in range(20261231, 20261241)]).T
    show(
        "Ten draws of a smooth wave with a million rows. The direct Gram matrix is timed on "
        f"{CHUNK} rows and scaled.",
        "median seconds | slowest | largest share of one direct Gram matrix",
        [f"{np.median(ours):.1f} | {ours.max():.1f} | {max(ours / direct):.2f}"],
    )


def house_case(minutes: int) -> tuple[float, float]:
    """A thermostat's log. Gives the CPU time, and the worse coefficient's error in deviations."""
    rng, t, truth = np.random.default_rng(minutes), np.arange(minutes) / 60, {"R": 3.2, "C": 9.0}
    outdoors = 8 - 7 * np.cos(t / 1394) + 3 * np.sin(t / 3.82) + 2 * np.sin(t / 19)
    keep, inside, power = np.exp(-1 / (60 * truth["R"] * truth["C"])), [20.0], [0.0]
    for mean in ((outdoors[1:] + outdoors[:-1]) / 2).tolist():
        inside.append(keep * inside[-1] + (1 - keep) * (mean + truth["R"] * power[-1]))
        power.append(power[-1] if abs(inside[-1] - 20) < 0.4 else 9.0 * (inside[-1] < 20))
    log = {"t": t, "T": inside + rng.normal(0, 0.1, minutes), "To": outdoors, "P": power}
    unknown = dict.fromkeys(truth, epgp.Unknown())
    pde = epgp.PDE("C*T' = (To - T)/R + P", inputs="To P", parameters=unknown)
    fit, start = epgp.fit, time.process_time()
    found = fit(pde, log).parameters
    errors = (abs(found[name].value - value) / found[name].std for name, value in truth.items())
    return time.process_time() - start, max(errors)


def house() -> None:
    results = {days: isolated(house_case, 1440 * days) for days in (7, 91, 365)}
    show(
        "A house with a thermostat, logged every minute. R and C are learned.",
        "days | CPU seconds | peak GB | error, in deviations",
        (f"{n} | {s:.1f} | {peak / 1e3:.2f} | {z:.1f}" for n, ((s, z), peak) in results.items()),
    )


def gpu() -> None:
    rng, pde = np.random.default_rng(0), epgp.PDE(WAVE, variables="t x y")
    points, wanted = (problems.scatter(rng, count, BOX) for count in (10**6, 10**5))
    data = points.join(pulse(points) + NOISE * rng.standard_normal((len(points), 1)))
    times, found = {}, {}
    for device in ("cpu", "cuda"):
        epgp.fit(pde, data[:10000], device=device)  # loads the libraries
        start = time.perf_counter()
        posterior = epgp.fit(pde, data, device=device)
        fitting = time.perf_counter() - start
        times[device] = fitting, seconds(lambda own=posterior: own.predict(wanted).std, 2)
        found[device] = posterior.predict(wanted[:2000])
    jobs = "the default fit", "1e5 means and deviations"
    apart = (found["cuda"].mean - found["cpu"].mean).abs() / found["cpu"].std
    show(
        f"A million rows of `wave`. The two means differ by {apart.max().max():.0e} deviations.",
        "job | processor, seconds | GPU, seconds | times faster",
        (
            f"{job} | {slow:.1f} | {fast:.1f} | {slow / fast:.1f}"
            for job, slow, fast in zip(jobs, times["cpu"], times["cuda"], strict=True)
        ),
    )


def start_up() -> None:
    commands = {
        "python -c pass": ["-c", "pass"],
        "import epgp": ["-c", "import epgp"],
        "the first use of epgp.fit": ["-c", "import epgp; epgp.fit"],
        "epgp --help": ["-m", "epgp", "--help"],
    }
    run = partial(subprocess.run, check=True, capture_output=True)
    show(
        "Starting a process.",
        "what | seconds",
        (
            f"{name} | {seconds(partial(run, [sys.executable, *arguments]), 3):.2f}"
            for name, arguments in commands.items()
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--data", help="the folder of the measured sets")
    parser.add_argument("--side", type=int, default=100, help="points on each axis of `solenoid`")
    options = parser.parse_args()
    parts = {
        "wave": lambda: curve("wave", range(4, 8)),
        "maxwell": lambda: curve("maxwell", range(4, 8)),
        "predict": predict,
        "solenoid": lambda: solenoid(options.data, options.side),
        "gram": gram,
        "draws": draws,
        "house": house,
        "start": start_up,
        "gpu": gpu,
    }
    run_parts(parser, parts, options.parts)


if __name__ == "__main__":
    main()
