"""Diffusion from a sudden start, in the plane and in space.

python -m benchmarks.transients [NAME ...] [--plates FIRST:LAST]

Simple bodies are measured against exact series and transforms. `warm-holes`, and random plates of
its kind, are measured against quadratic elements. Errors are relative, and times are CPU seconds.
"""

from __future__ import annotations

import argparse
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import erfc, ive, kve

import epgp
from benchmarks.problems import scatter
from benchmarks.reporting import show
from benchmarks.scoring import Problem
from benchmarks.warm_elements import FIXED, Plate, Wall, solved

Transfer = Callable[[np.ndarray], np.ndarray]

_POINTS, _EARLIEST = 400, 1e-3


def step_response(transfer: Transfer, t: np.ndarray) -> np.ndarray:
    """The inverse Laplace transform of transfer(s)/s, by Talbot's rule. It is 0 before t = 0."""
    angles, is_on = np.pi * np.arange(1, 24)[:, None] / 24, t > 0
    cot, t = 1 / np.tan(angles), np.where(is_on, t, 1)
    s = 9.6 / t * np.vstack([[1], angles * (cot + 1j)])
    slopes = np.vstack([[0.5], 1 + 1j * (angles + (angles * cot - 1) * cot)])
    return is_on * 0.4 / t * (np.exp(s * t) * slopes * transfer(s) / s).real.sum(axis=0)


def slab(t: np.ndarray, x: np.ndarray, width: float = 1.0) -> np.ndarray:
    """From 1, between faces at 0: the series of images."""
    n = np.arange(40)[:, None]
    images = (erfc(own / (2 * np.sqrt(t))) for own in (n * width + x, (n + 1) * width - x))
    return 1 - ((-1.0) ** n * sum(images)).sum(axis=0)


def round_transfer(r: np.ndarray, dimension: int) -> Transfer:
    """From the value on the unit circle or sphere to that at the radius r, on either side."""
    order = dimension / 2 - 1

    def transfer(s: np.ndarray) -> np.ndarray:
        k = np.sqrt(s)
        inner = ive(order, k * r) / ive(order, k) * np.exp(-k.real * abs(1 - r))
        outer = kve(order, k * r) / kve(order, k) * np.exp(-k * abs(1 - r))
        return np.where(r < 1, inner, outer) / r**order

    return transfer


def _points(box: dict, inside: Callable | None = None) -> pd.DataFrame:
    """At times that are spread evenly in their logarithm, up to 1."""
    points = scatter(rng := np.random.default_rng(0), _POINTS, box, inside)
    return points.assign(t=_EARLIEST ** rng.random(len(points)))


def _problem(
    name: str,
    pde: epgp.PDE,
    conditions: list[str],
    table: pd.DataFrame,
    slack: float = 1e-11,
    **box,
) -> Problem:
    """The `slack` is the error of the truth itself, as a share of its largest value."""
    points, domain = table.drop(columns="u"), {"t": (0, 1)} | box
    return Problem(name, pde, None, domain, tuple(conditions), points, table[["u"]], True, slack)


def rectangle(name: str, width: float) -> Problem:
    p = _points({"x": (0, width), "y": (0, 1)})
    t, x, y = (p[own].to_numpy() for own in "txy")
    walls = [f"u = 0 on {side}" for side in ("x = 0", f"x = {width}", "y = 0", "y = 1")]
    truth = p.assign(u=slab(t, x, width) * slab(t, y))
    return _problem(name, epgp.catalog.heat(2), [*walls, "u = 1 on t = 0"], truth)


def round_body(
    name: str, dimension: int, is_open: bool, value: str = "1", steps=((0, 1),)
) -> Problem:
    """The wall's `value` is a sum of `steps`, each a time and a size."""
    names = [*"xyz"[:dimension]]
    box = dict.fromkeys(names, (-2, 2) if is_open else (-1, 1))
    p = _points(box, lambda p: (np.linalg.norm(p, axis=1) > 1) == is_open)
    transfer = round_transfer(np.linalg.norm(p[names], axis=1), dimension)
    truth = sum(size * step_response(transfer, p["t"].to_numpy() - when) for when, size in steps)
    conditions = [f"u = {value} on {' + '.join(f'{own}^2' for own in names)} = 1", "u = 0 on t = 0"]
    conditions += ["u = 0 at infinity"] * is_open
    return _problem(name, epgp.catalog.heat(dimension), conditions, p.assign(u=truth), **box)


def plate_problem(name: str, plate: Plate) -> Problem:
    flux = "u_n" if plate.stretch == 1 else f"{plate.stretch!r}*nx*u_x + ny*u_y"
    holes = zip(plate.rims, plate.centres.tolist(), plate.radii.tolist(), strict=True)
    walls = [
        f"{rim.condition(flux)} on (x - ({c.real!r}))^2 + (y - ({c.imag!r}))^2 = {radius**2!r}"
        for rim, c, radius in holes
    ]
    ends = -plate.half_width, plate.half_width
    walls += [f"{plate.sides.condition(flux)} on {own} = {end}" for own in "xy" for end in ends]
    pde = epgp.PDE(f"u_t = {plate.stretch!r}*u_xx + u_yy - {plate.decay!r}*u")
    return _problem(name, pde, [*walls, "u = 0 on t = 0"], solved(plate), 1e-4, t=(0, plate.end))


def _chequered() -> tuple[np.ndarray, np.ndarray]:
    i, j = np.divmod(np.arange(16), 4)
    return 4 * (i + 1j * j) - 6 - 6j, np.where((i + j) % 2, 0.4, 1.0)


def warm_holes(name: str) -> Problem:
    return plate_problem(name, Plate(8, *_chequered(), [Wall(1, 3)] * 16, Wall(1, 0), 2))


def random_plate(seed: int) -> Problem:
    """Up to 16 holes of any size, with walls of any kind; some with anisotropy or decay."""
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 17)
    centres = rng.permutation(_chequered()[0])[:count] + rng.uniform(-0.4, 0.4, (count, 2)) @ [
        1,
        1j,
    ]

    def wall(value: float) -> Wall:
        h = [FIXED, 0.0, float(np.exp(rng.normal()))][rng.integers(3)]
        return Wall(h, value * (h or 1))

    rims = [wall(float(rng.uniform(0.5, 3))) for _ in centres]
    stretch, decay = (float(rng.choice(own)) for own in ([1, 1, 0.5, 2], [0, 0, 0.5]))
    end = float(rng.choice([0.5, 2, 20]))
    plate = Plate(8, centres, rng.uniform(0.3, 1, count), rims, wall(0), end, stretch, decay)
    return plate_problem(f"{count} holes, stretch {stretch:g}, to t = {end:g}", plate)


TASKS: dict[str, Callable[[str], Problem]] = {
    "square": partial(rectangle, width=1),
    "rectangle": partial(rectangle, width=3),
    "disc": partial(round_body, dimension=2, is_open=False),
    "ball": partial(round_body, dimension=3, is_open=False),
    "cylinder": partial(round_body, dimension=2, is_open=True),
    "sphere": partial(round_body, dimension=3, is_open=True),
    "on-and-off": partial(
        round_body,
        dimension=2,
        is_open=False,
        value="step(t - 0.01)*step(0.2 - t)",
        steps=((0.01, 1), (0.2, -1)),
    ),
    "warm-holes": warm_holes,
}


def _rows(problems: Iterable[Problem]) -> Iterator[str]:
    for problem in problems:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", epgp.FitWarning)
            start = time.process_time()
            posterior = problem.fit()
            seconds = time.process_time() - start
        found, truth = posterior.predict(problem.points), problem.truth["u"].to_numpy()
        errors, std = abs(found.mean["u"].to_numpy() - truth), found.std["u"].to_numpy()
        error, width = (np.linalg.norm(own) / np.linalg.norm(truth) for own in (errors, std))
        inside = np.mean(errors < 1.96 * std + problem.target * abs(truth).max())
        figures = f"{error:.1e} | {width:.1e} | {inside:.0%} | {len(caught)} | {seconds:.1f}"
        yield f"`{problem.name}` | {figures}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--plates")
    given = parser.parse_args()
    problems = (TASKS[name](name) for name in given.names or TASKS)
    if given.plates:
        problems = (random_plate(seed) for seed in range(*map(int, given.plates.split(":"))))
    show("Solved", "Problem | Error | Deviation | Inside 95% | Warnings | Time, s", _rows(problems))


if __name__ == "__main__":
    main()
