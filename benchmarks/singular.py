"""Problems with holes, corners, open space and point sources.

python -m benchmarks.singular [NAME ...] [--data FOLDER] [--tolerance RESIDUAL]

With FOLDER, `holes` is measured against PINNacle's finite elements in `holes/data.csv`, and
`acoustic` is run on `acoustic/data.csv`.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import h1vp, hankel1, jvp, kv, lpmv, spherical_jn

import epgp
from benchmarks.reporting import show
from benchmarks.scoring import Problem

RIM = "x^2 + y^2 = 1"
HOLES = np.array([x + 1j * y for x in (-0.3, 0.3) for y in (-0.3, 0.3)])


def _problem(
    name: str,
    pde: epgp.PDE,
    conditions: Sequence[str],
    points: dict,
    truth: dict,
    target: float,
    **domain,
) -> Problem:
    tables = pd.DataFrame(points), pd.DataFrame(truth)
    return Problem(name, pde, None, domain or None, tuple(conditions), *tables, True, target)


def _ring(inner: float, outer: float, count: int = 500) -> tuple[np.ndarray, dict]:
    rng = np.random.default_rng(0)
    z = rng.uniform(inner, outer, count) * np.exp(2j * np.pi * rng.random(count))
    return z, {"x": z.real, "y": z.imag}


def _sides(low: float, high: float) -> list[str]:
    return [f"{name} = {end}" for name in "xy" for end in (low, high)]


def annulus() -> Problem:
    (z, points), walls = _ring(1, 2), [f"u = 0 on {RIM}", "u = 1 on x^2 + y^2 = 4"]
    return _problem("annulus", epgp.catalog.laplace(), walls, points, {"u": np.log2(abs(z))}, 1e-10)


def l_shape() -> Problem:
    """The value is Gopal and Trefethen's."""
    walls = ["x < 1 or y < 1", *(f"u = x^2 on {name} = {at}" for name in "xy" for at in (0, 1, 2))]
    point = {"x": [0.99], "y": [0.99]}
    return _problem("l-shape", epgp.catalog.laplace(), walls, point, {"u": [1.0267919261]}, 1e-8)


def series_round_holes(z: np.ndarray) -> np.ndarray:
    """Least squares on a Taylor series, and Laurent series at the holes and their mirror images."""
    across = [sign - HOLES.conj()[HOLES.real * sign > 0] for sign in (1, -1)]
    centres = np.concatenate([HOLES, *across, *(1j * own for own in across)])

    def terms(at: np.ndarray) -> np.ndarray:
        near = 0.1 / (at[:, None] - centres)
        powers = np.hstack([(at[:, None] / 0.7) ** np.arange(48), *(near**n for n in range(1, 21))])
        return np.hstack([powers.real, powers.imag, np.log(abs(near))])

    side = 0.5 + 0.5j * np.cos(np.linspace(0, np.pi, 300))
    square = np.outer(1j ** np.arange(4), side).ravel()
    rims = (HOLES[:, None] + 0.1 * np.exp(2j * np.pi * np.arange(150) / 150)).ravel()
    values = np.append(np.ones(len(square)), np.zeros(len(rims)))
    return terms(z) @ np.linalg.lstsq(terms(np.append(square, rims)), values, rcond=1e-13)[0]


def holes() -> Problem:
    z = np.random.default_rng(0).uniform(-0.5, 0.5, (600, 2)) @ [1, 1j]
    z = z[abs(z[:, None] - HOLES).min(axis=1) > 0.1]
    walls = [f"u = 1 on {side}" for side in _sides(-0.5, 0.5)]
    walls += [f"u = 0 on (x - ({c.real}))^2 + (y - ({c.imag}))^2 = 0.01" for c in HOLES]
    points, truth = {"x": z.real, "y": z.imag}, {"u": series_round_holes(z)}
    return _problem("holes", epgp.catalog.laplace(), walls, points, truth, 5e-5)


def cylinder() -> Problem:
    r2 = "(x^2 + y^2)"
    out, turn = (f"(log({r2}/0.04)/2 {sign} (0.5 - 0.02/{r2}))" for sign in "-+")
    values = {
        "u": f"(x^2*{out} + y^2*{turn} - 0.2*y)/{r2}",
        "v": f"(x*y*({out} - {turn}) + 0.2*x)/{r2}",
    }
    walls = [
        f"{u} = {f} on {wall}"
        for u, f in values.items()
        for wall in (*_sides(-1, 1), f"{r2} = 0.04")
    ]
    z, points = _ring(0.2, 1)
    r, unit, bend = abs(z), z / abs(z), 0.5 - 0.02 / abs(z) ** 2
    flow = unit * (
        unit.real * (np.log(5 * r) - bend) + 1j * (0.2 / r - unit.imag * (np.log(5 * r) + bend))
    )
    stokes = "laplace(u) = p_x; laplace(v) = p_y; u_x + v_y = 0"
    pde = epgp.PDE(stokes, variables="x y", unknowns="u v p")
    return _problem("cylinder", pde, walls, points, {"u": flow.real, "v": flow.imag}, 1e-8)


def scattering() -> Problem:
    (z, points), n = _ring(1, 4), np.arange(-45, 46)[:, None]
    terms = 1j**n * jvp(n, 10) / h1vp(n, 10) * hankel1(n, 10 * abs(z)) * (z / abs(z)) ** n
    truth = {"u": np.exp(10j * z.real) - terms.sum(axis=0)}
    conditions = [f"u_n = 0 on {RIM}", "u = exp(10*i*x) at infinity"]
    pde = epgp.catalog.helmholtz(k=10)
    return _problem("scattering", pde, conditions, points, truth, 1e-8, x=(-4, 4), y=(-4, 4))


def _dipole(points: np.ndarray) -> np.ndarray:
    """The standing field of a current along x at (0, 0, 1), for k = 2."""
    apart = points - [0, 0, 1]
    r = np.linalg.norm(apart, axis=1, keepdims=True)
    near = 1j / (2 * r) - 1 / (2 * r) ** 2
    shape = (1 + near) * [1, 0, 0] - (1 + 3 * near) * apart * apart[:, :1] / r**2
    return (np.exp(2j * r) / (4 * np.pi * r) * shape).real


def _vector_harmonics(points: np.ndarray) -> np.ndarray:
    """(points, 3, functions): Mie's M and N of azimuthal order 1, for k = 2."""
    rho, n = 2 * np.linalg.norm(points, axis=1)[:, None], np.arange(1, 30)
    up, phi = 2 * points[:, 2:] / rho, np.arctan2(points[:, 1:2], points[:, :1])
    sine, cos, sin = np.sqrt(1 - up**2), np.cos(phi), np.sin(phi)
    pi = lpmv(1, n, up) / sine
    tau = n * up * pi - (n + 1) * lpmv(1, n - 1, up) / sine
    j = spherical_jn(n, rho)
    slope = j / rho + spherical_jn(n, rho, derivative=True)
    radial = np.hstack([0 * j, cos * n * (n + 1) * sine * pi * j / rho])
    polar = np.hstack([cos * pi * j, cos * tau * slope])
    around = np.hstack([-sin * tau * j, -sin * pi * slope])
    outward = radial * sine + polar * up
    return np.stack(
        [outward * cos - around * sin, outward * sin + around * cos, radial * up - polar * sine], 1
    )


def cavity() -> Problem:
    rng = np.random.default_rng(0)
    wall, inside = (
        own / np.linalg.norm(own, axis=1)[:, None] for own in rng.normal(size=(2, 400, 3))
    )
    inside *= 4 * rng.random((400, 1)) ** (1 / 3)
    design = np.cross(wall[..., None], _vector_harmonics(4 * wall), axis=1).reshape(1200, -1)
    sizes = np.linalg.norm(design, axis=0)
    weights = np.linalg.lstsq(design / sizes, -np.cross(wall, _dipole(4 * wall)).ravel())[0] / sizes
    field = _dipole(inside) + _vector_harmonics(inside) @ weights
    pde = epgp.PDE("curl(curl(E)) - 4*E = [delta(x, y, z - 1), 0, 0]", variables="x y z")
    points = dict(zip("xyz", inside.T, strict=True))
    truth = dict(zip(pde.unknowns, field.T, strict=True))
    return _problem("cavity", pde, ["cross(n, E) = 0 on x^2 + y^2 + z^2 = 16"], points, truth, 1e-6)


def warm_hole() -> Problem:
    """The truth inverts K₀(r√s)/(s·K₀(√s)) by Talbot's rule."""
    (z, points), t = _ring(1, 4, 200), np.random.default_rng(1).uniform(0.1, 3, 200)
    angles = np.pi * np.arange(1, 24)[:, None] / 24
    cot = 1 / np.tan(angles)
    s = 9.6 / t * np.vstack([[1], angles * (cot + 1j)])
    slopes = np.vstack([[0.5], 1 + 1j * (angles + (angles * cot - 1) * cot)])
    terms = np.exp(s * t) * slopes * kv(0, abs(z) * np.sqrt(s)) / kv(0, np.sqrt(s)) / s
    conditions = [f"u = 1 on {RIM}", "u = 0 on t = 0", "u = 0 at infinity"]
    truth, box = {"u": 0.4 / t * terms.real.sum(axis=0)}, {"t": (0, 3), "x": (-4, 4), "y": (-4, 4)}
    return _problem(
        "warm-hole", epgp.catalog.heat(2), conditions, points | {"t": t}, truth, 1e-4, **box
    )


def sharp_source() -> Problem:
    r2, (z, _) = "((x - 0.5)^2 + (y - 0.5)^2)", _ring(0, 0.5)
    pde = epgp.PDE(f"-u_xx - u_yy = 4000*(1 - 1000*{r2})*exp(-1000*{r2})")
    walls = [f"u = 0 on {side}" for side in _sides(0, 1)]
    points = {"x": z.real + 0.5, "y": z.imag + 0.5}
    return _problem("sharp-source", pde, walls, points, {"u": np.exp(-1000 * abs(z) ** 2)}, 1e-6)


TASKS: dict[str, Callable[[], Problem]] = {
    task.__name__.replace("_", "-"): task
    for task in (annulus, l_shape, holes, cylinder, scattering, cavity, warm_hole, sharp_source)
}


def _rows(names: Sequence[str], folder: Path | None, tolerance: float | None) -> Iterator[str]:
    annulus().fit()  # Loading the library is no part of a fit.
    for problem in (TASKS[name]() for name in names):
        start = time.perf_counter()
        posterior = problem.fit(tolerance=tolerance)
        seconds = time.perf_counter() - start
        error, inside = problem.error(posterior), problem.coverage(posterior)
        yield f"`{problem.name}` | {error:.1e} | {inside:.0%} | {seconds:.2f}"
        if folder and problem.name == "holes":
            mesh = pd.read_csv(folder / "holes" / "data.csv")
            misses = posterior.predict(mesh).mean["u"] - mesh["u"]
            error = np.linalg.norm(misses) / np.linalg.norm(mesh["u"])
            yield f"`holes`, against the mesh | {error:.1e} | |"


def _dipoles(count: int = 20) -> Iterator[str]:
    """60 readings of B with 1% noise, on a plane 0.5 from a dipole."""
    found = []
    for rng in map(np.random.default_rng, range(100, 100 + count)):
        place, moment = np.append(rng.uniform(-0.5, 0.5, 2), -0.5), rng.normal(size=3)
        points = np.column_stack([rng.uniform(-1, 1, (60, 2)), np.zeros(60)])
        r = np.linalg.norm(apart := points - place, axis=1, keepdims=True)
        field = 3 * apart * (apart @ moment)[:, None] / r**5 - moment / r**3
        field += 0.01 * np.sqrt(np.mean(field**2)) * rng.normal(size=field.shape)
        table = pd.DataFrame(np.hstack([points, field]), columns=[*"xyz", "Bx", "By", "Bz"])
        source = epgp.fit(epgp.catalog.magnetostatics(), table).sources().iloc[0]
        misses = source[[*"xyz"]].to_numpy(float) - place
        found.append([np.linalg.norm(misses), *abs(misses) / source[["x_std", "y_std", "z_std"]]])
    misses, scores = np.split(np.array(found), [1], axis=1)
    inside = np.mean(scores < 1.96)
    yield f"{np.median(misses):.1e}, {misses.max():.1e} | {inside:.0%} | {scores.max():.1f}"


def _acoustic(folder: Path) -> Iterator[str]:
    """Each of four folds of the microphones is predicted from the others."""
    table = pd.read_csv(folder / "acoustic" / "data.csv").rename(
        columns=lambda c: c.replace("p_", "u_")
    )
    pde, misses, inside = epgp.catalog.helmholtz(3, k=33.2214), [], []
    for _, test in table.groupby("fold"):
        found = epgp.fit(pde, table.drop(test.index)).predict(test)
        misses += list(own := abs(found.mean["u"] - test["u_real"] - 1j * test["u_imag"]))
        inside += list(own < 1.73 * found.reading_std["u"])
    sources = epgp.fit(pde, table).sources()
    places = ", ".join(
        f"({x:.2f}, {y:.2f}, {abs(z):.1f})" for x, y, z in sources[[*"xyz"]].to_numpy()
    )
    yield f"{np.sqrt(np.mean(np.square(misses)) / 2):.1f} | {np.mean(inside):.0%} | {places}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--tolerance", type=float)
    given = parser.parse_args()
    show(
        "Solved",
        "Problem | Error | Inside 95% | Time, s",
        _rows(given.names or list(TASKS), given.data, given.tolerance),
    )
    if not given.names:
        show(
            "A dipole", "Error of its place, worst | Inside 95% | Worst, in deviations", _dipoles()
        )
    if given.data and not given.names:
        show("Loudspeakers", "Error of each part | Inside 95% | Sources", _acoustic(given.data))


if __name__ == "__main__":
    main()
