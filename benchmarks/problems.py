"""The synthetic reference problems.

Every builder takes `seed`, which places the random data, and `noise`, a fraction of each column's
root mean square that is added to any noise the problem has of its own. Test points do not depend
on the seed. Targets hold for default settings, `noise=0` and the median over seeds 0 to 4.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd

import epgp
from benchmarks import truths
from benchmarks.scoring import Box, Problem

__all__ = ["TASKS", "Problem"]

Region = Callable[[pd.DataFrame], pd.Series]

TEST_POINTS = 4000
TEST_SEED = 2**20
NO_TARGET = float("nan")
UNIT_SQUARE = {"x": (0.0, 1.0), "y": (0.0, 1.0)}
UNIT_CUBE = {**UNIT_SQUARE, "z": (0.0, 1.0)}
FIXED_EDGES = tuple(f"u = 0 on {axis} = {edge}" for axis in "xy" for edge in (0, 1))


def scatter(
    rng: np.random.Generator, size: int, box: Box, inside: Region | None = None
) -> pd.DataFrame:
    """Uniform points of a box, or of the part of it (a quarter or more) where `inside` holds."""
    drawn = size if inside is None else 8 * size + 100
    points = pd.DataFrame({name: rng.uniform(*span, drawn) for name, span in box.items()})
    return points if inside is None else points[inside(points)].head(size).reset_index(drop=True)


def grid(**axes: np.ndarray) -> pd.DataFrame:
    mesh = np.meshgrid(*axes.values(), indexing="ij")
    return pd.DataFrame({name: values.ravel() for name, values in zip(axes, mesh, strict=True)})


def _test_points(box: Box, inside: Region | None = None) -> pd.DataFrame:
    return scatter(np.random.default_rng(TEST_SEED), TEST_POINTS, box, inside)


def _measure(
    solution: truths.Solution,
    positions: pd.DataFrame,
    rng: np.random.Generator,
    noise: float,
    sensor_noise: float = 0.0,
) -> pd.DataFrame:
    values = solution(positions)
    std = np.hypot(noise * np.sqrt((values.to_numpy() ** 2).mean(axis=0)), sensor_noise)
    return positions.join(values + std * rng.standard_normal(values.shape))


def _problem(
    name: str,
    pde: epgp.PDE,
    solution: truths.Solution,
    data: pd.DataFrame | list[pd.DataFrame] | None,
    domain: Box,
    target: float,
    *,
    points: pd.DataFrame | None = None,
    relative: bool = False,
) -> Problem:
    points = _test_points(domain) if points is None else points
    return Problem(name, pde, data, domain, (), points, solution(points), relative, target)


def _wave() -> epgp.PDE:
    return epgp.PDE("u_tt = u_xx + u_yy", variables="t x y")


def _maxwell() -> epgp.PDE:
    return epgp.PDE(
        "E_t = curl(B); B_t = -curl(E); div(E) = 0; div(B) = 0",
        variables="t x y z",
        unknowns=truths.MAXWELL_FIELDS,
    )


def spring(seed: int = 0, noise: float = 0.0) -> Problem:
    rng = np.random.default_rng(seed)
    data = _measure(truths.spring, grid(t=np.linspace(0, 5, 5)), rng, noise, sensor_noise=0.05)
    pde = epgp.PDE("y'' + 2*y' + 10*y = 0")
    return _problem("spring", pde, truths.spring, data, {"t": (0, 5)}, 8e-2)


def double_roots(seed: int = 0, noise: float = 0.0) -> Problem:
    rng = np.random.default_rng(seed)
    data = _measure(truths.double_roots, scatter(rng, 8, {"t": (0, 6)}), rng, noise)
    pde, domain = epgp.PDE("y'''' + 2*y'' + y = 0"), {"t": (0, 20)}
    return _problem("double-roots", pde, truths.double_roots, data, domain, 1e-8, relative=True)


def heat_1d(seed: int = 0, noise: float = 0.0, size: int = 100) -> Problem:
    rng = np.random.default_rng(seed)
    nodes = grid(t=np.linspace(0, 5, 51), x=np.linspace(-5, 5, 101))
    chosen = nodes.iloc[rng.choice(len(nodes), size, replace=False)].reset_index(drop=True)
    data = _measure(truths.heat_1d, chosen, rng, noise)
    pde, domain = epgp.PDE("u_t = u_xx", variables="t x"), {"t": (0, 5), "x": (-5, 5)}
    target = {16: 3e-2, 50: 1e-5, 100: 1e-7}.get(size, NO_TARGET)
    return _problem(f"heat-1d-{size}", pde, truths.heat_1d, data, domain, target, points=nodes)


def wave_box(seed: int = 0, noise: float = 0.0, size: int = 512, walls: bool = False) -> Problem:
    rng = np.random.default_rng(seed)
    domain = {"t": (0, 3), "x": (-1, 1), "y": (-1, 1)}
    data = _measure(truths.wave_box, scatter(rng, size, domain), rng, noise)
    target = {128: 5e-2, 512: 1e-2, 2048: 7e-4}.get(size, NO_TARGET)
    problem = _problem(f"wave-box-{size}", _wave(), truths.wave_box, data, domain, target)
    if not walls:
        return problem
    conditions = tuple(f"u_n = 0 on {axis} = {edge}" for axis in "xy" for edge in (-1, 1))
    target = 5e-4 if size == 512 else NO_TARGET
    return replace(problem, name="wave-box-walls", conditions=conditions, target=target)


def membrane(seed: int = 0, noise: float = 0.0, walls: bool = False) -> Problem:
    axis = np.linspace(0, 1, 21)
    frames = grid(t=axis[:3], x=axis, y=axis)
    data = _measure(truths.membrane, frames, np.random.default_rng(seed), noise)
    domain, points = {"t": (0, 1), **UNIT_SQUARE}, grid(t=axis, x=axis, y=axis)
    problem = _problem("membrane", _wave(), truths.membrane, data, domain, 4e-3, points=points)
    if not walls:
        return problem
    return replace(problem, name="membrane-walls", conditions=FIXED_EDGES, target=5e-5)


def maxwell_waves(seed: int = 0, noise: float = 0.0, size: int = 100) -> Problem:
    rng = np.random.default_rng(seed)
    domain = {"t": (0, 2), "x": (-1, 1), "y": (-1, 1), "z": (-1, 1)}
    data = _measure(truths.maxwell_waves, scatter(rng, size, domain), rng, noise)
    return _problem(f"maxwell-waves-{size}", _maxwell(), truths.maxwell_waves, data, domain, 1e-9)


def _maxwell_in_cube(
    name: str, solution: truths.Solution, seed: int, noise: float, variant: str
) -> Problem:
    rng = np.random.default_rng(seed)
    start = {"t": (0.0, 0.0), **UNIT_CUBE}
    data: pd.DataFrame | list[pd.DataFrame]
    if variant == "start":
        data = _measure(solution, scatter(rng, 1000, start), rng, noise)
        domain = {"t": (0.0, 0.1), **UNIT_CUBE}
        points = _test_points({"t": domain["t"], **dict.fromkeys("xyz", (0.2, 0.8))})
    else:
        data = [_measure(solution, scatter(rng, 143, start), rng, noise)]
        domain = {"t": (0.0, 1.0), **UNIT_CUBE}
        points = _test_points(domain)
        for normal in "xyz":
            tangential = [f"E{axis}" for axis in "xyz" if axis != normal]
            for side in (0.0, 1.0):
                face = scatter(rng, 143, {**domain, normal: (side, side)})
                data.append(_measure(solution, face, rng, noise)[[*domain, *tangential]])
    name = f"{name}-{variant}"
    return _problem(name, _maxwell(), solution, data, domain, 1e-3, points=points, relative=True)


def maxwell_pulses(
    seed: int = 0, noise: float = 0.0, variant: Literal["start", "faces"] = "start"
) -> Problem:
    return _maxwell_in_cube("maxwell-pulses", truths.maxwell_pulses, seed, noise, variant)


def maxwell_hopf(
    seed: int = 0, noise: float = 0.0, variant: Literal["start", "faces"] = "start"
) -> Problem:
    return _maxwell_in_cube("maxwell-hopf", truths.maxwell_hopf, seed, noise, variant)


def wedge(seed: int = 0, noise: float = 0.0, walls: bool = True) -> Problem:
    def inside(points: pd.DataFrame) -> pd.Series:
        return points["y"] <= points["x"]

    rng = np.random.default_rng(seed)
    domain = {"t": (0, 2), "x": (0, 3), "y": (0, 3)}
    data = _measure(truths.wedge, scatter(rng, 300, domain, inside), rng, noise)
    points = _test_points(domain, inside)
    problem = _problem("wedge", _wave(), truths.wedge, data, domain, 5e-4, points=points)
    conditions = ("u = 0 on y = 0", "u = 0 on y = x") if walls else ()
    return replace(problem, conditions=conditions, relative=True)


def drum(seed: int = 0, noise: float = 0.0, walls: bool = True) -> Problem:
    def inside(points: pd.DataFrame) -> pd.Series:
        return points["x"] ** 2 + points["y"] ** 2 <= 1

    rng = np.random.default_rng(seed)
    domain = {"t": (0, 3), "x": (-1, 1), "y": (-1, 1)}
    data = _measure(truths.drum, scatter(rng, 400, {**domain, "t": (0, 0.5)}, inside), rng, noise)
    points = _test_points(domain, inside)
    problem = _problem("drum", _wave(), truths.drum, data, domain, 1e-5, points=points)
    return replace(problem, conditions=("u = 0 on x^2 + y^2 = 1",) if walls else (), relative=True)


def heat_plate(seed: int = 0, noise: float = 0.0) -> Problem:
    """Conditions only, so `seed` and `noise` change nothing."""
    pde, domain = epgp.PDE("u_t = u_xx + u_yy", variables="t x y"), {"t": (0, 0.2), **UNIT_SQUARE}
    points = _test_points({**domain, "t": (0.01, 0.2)})
    problem = _problem("heat-plate", pde, truths.heat_plate, None, domain, 1e-5, points=points)
    conditions = (*FIXED_EDGES, "u = 16*x*(1 - x)*y*(1 - y) on t = 0")
    return replace(problem, conditions=conditions, relative=True)


def wave_bump(seed: int = 0, noise: float = 0.0) -> Problem:
    """Conditions only, so `seed` and `noise` change nothing."""
    domain = {"t": (0, 4), **UNIT_SQUARE}
    problem = _problem("wave-bump", _wave(), truths.wave_bump, None, domain, 1e-5, relative=True)
    start = ("u = exp(-100*((x - 0.5)^2 + (y - 0.5)^2)) on t = 0", "u_t = 0 on t = 0")
    return replace(problem, conditions=FIXED_EDGES + start)


def disc(seed: int = 0, noise: float = 0.0) -> Problem:
    """Conditions only, so `seed` and `noise` change nothing."""
    points = _test_points(dict.fromkeys("xy", (-1, 1)), lambda at: at["x"] ** 2 + at["y"] ** 2 < 1)
    truth = pd.DataFrame({"u": np.exp(points["x"]) * np.cos(points["y"])})
    rim = ("u = exp(x)*cos(y) on x^2 + y^2 = 1",)
    return Problem("disc", epgp.PDE("u_xx + u_yy = 0"), None, None, rim, points, truth, True, 1e-10)


def bipendulum(seed: int = 0, noise: float = 0.0) -> Problem:
    times = grid(t=np.linspace(1, 6, 25))
    data = _measure(truths.bipendulum, times, np.random.default_rng(seed), noise)
    pde = epgp.PDE("f'' + 9.81*f = u; 2*g'' + 9.81*g = u", unknowns="f g u")
    return _problem("bipendulum", pde, truths.bipendulum, data, {"t": (1, 6)}, 1e-4, relative=True)


def three_tank(seed: int = 0, noise: float = 0.0) -> Problem:
    times = grid(t=np.linspace(1, 6, 25))
    data = _measure(truths.three_tank, times, np.random.default_rng(seed), noise)
    pde = epgp.PDE("f1' = u1; f2' = u1 + u2; f3' = u2", unknowns="f1 f2 f3 u1 u2")
    return _problem("three-tank", pde, truths.three_tank, data, {"t": (1, 6)}, 1e-4, relative=True)


def heating(seed: int = 0, noise: float = 0.0) -> Problem:
    """Scored by the learned rates a and b, which must be within 10%."""
    times = grid(t=np.linspace(-5, 5, 25))
    data = _measure(truths.heating, times, np.random.default_rng(seed), noise, sensor_noise=0.01)
    pde = epgp.PDE(
        "f' = -a*(f - g) + u; g' = -b*(g - f)",
        unknowns="f g u",
        parameters={name: epgp.Unknown() for name in truths.HEATING_RATES},
    )
    problem = _problem("heating", pde, truths.heating, data, {"t": (-5, 5)}, 0.1, relative=True)
    return replace(problem, coefficients=truths.HEATING_RATES)


TASKS: dict[str, Callable[..., Problem]] = {
    "spring": spring,
    "double-roots": double_roots,
    **{f"heat-1d-{size}": partial(heat_1d, size=size) for size in (16, 50, 100)},
    **{f"wave-box-{size}": partial(wave_box, size=size) for size in (128, 512, 2048)},
    "membrane": membrane,
    **{f"maxwell-waves-{size}": partial(maxwell_waves, size=size) for size in (20, 100)},
    "maxwell-pulses-start": partial(maxwell_pulses, variant="start"),
    "maxwell-pulses-faces": partial(maxwell_pulses, variant="faces"),
    "maxwell-hopf-start": partial(maxwell_hopf, variant="start"),
    "maxwell-hopf-faces": partial(maxwell_hopf, variant="faces"),
    "membrane-walls": partial(membrane, walls=True),
    "wave-box-walls": partial(wave_box, walls=True),
    "wedge": wedge,
    "drum": drum,
    "heat-plate": heat_plate,
    "wave-bump": wave_bump,
    "disc": disc,
    "bipendulum": bipendulum,
    "three-tank": three_tank,
    "heating": heating,
}
