"""Drawings, slits, junctions and modes, against exact answers and against NGSolve.

    python -m benchmarks.parts [PART ...]

The parts are points, modes and bracket.
"""

from __future__ import annotations

import argparse
import runpy
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np

import epgp
from benchmarks.reporting import run_parts, show

SQUARE = ["x = -1", "x = 1", "y = -1", "y = 1"]
ROOT, ANGLE = "sqrt(sqrt(x^2 + y^2))", "atan2(y, x)"
Errors = tuple[np.ndarray, np.ndarray]  # relative, with their deviations


def _field_errors(posterior: epgp.Posterior, truth: Callable, low: float = -1) -> Errors:
    x, y = np.random.default_rng(0).uniform([[-1], [low]], 1, (2, 2000))
    field, true = posterior.predict({"x": x, "y": y}), truth(x + 1j * y)
    size = np.sqrt(np.mean(true**2))
    return (field.mean.to_numpy().T - true) / size, field.std.to_numpy().T / size


def _laplace(is_slit: bool) -> Errors:
    walls = [f"u = {ROOT}*sin({ANGLE}/2) on {w}" for w in SQUARE if is_slit or w != "y = -1"]
    walls += ["u_n = 0 on y = 0 where x < 0"] + ["u = 0 on y = 0 where x > 0"] * (not is_slit)
    found = epgp.fit(epgp.catalog.laplace(), conditions=walls)
    return _field_errors(found, lambda z: np.sqrt(z).imag, -is_slit)


def _crack(is_opening: bool) -> Errors:
    """In plane stress with a Poisson's ratio of 1/3, for which Kolosov's constant is 2."""
    xx, yy, xy = "(3*u_x + v_y)", "(3*v_y + u_x)", "(u_y + v_x)"
    c, s, whole = f"cos({ANGLE}/2)", f"sin({ANGLE}/2)", f"cos({ANGLE})"
    value = f"(2 - {whole})*[{c}, {s}]" if is_opening else f"[{s}*(4 + {whole}), -{c}*{whole}]"
    walls = [f"[u, v] = {ROOT}*{value} on {own}" for own in SQUARE]
    pde = epgp.PDE(f"{xx}_x + {xy}_y = 0; {xy}_x + {yy}_y = 0")

    def truth(z: np.ndarray) -> np.ndarray:
        root, cosine = np.sqrt(z), np.cos(np.angle(z))
        if is_opening:
            return (2 - cosine) * np.array([root.real, root.imag])
        return np.array([root.imag * (4 + cosine), -root.real * cosine])

    faces = f"[{xy}, {yy}] = 0 on y = 0 where x < 0"
    return _field_errors(epgp.fit(pde, conditions=[*walls, faces]), truth)


def _checkerboard(ratio: float) -> Errors:
    """By Keller's duality, it conducts as the geometric mean."""
    quarters = "x > 0 and y > 0", "x < 0 and y > 0", "x < 0 and y < 0", "x > 0 and y < 0"
    k = dict(zip(quarters, [ratio, 1, ratio, 1], strict=True))
    conditions = ["u = 0 on x = -1", "u = 1 on x = 1", "u_n = 0 on y = 1", "u_n = 0 on y = -1"]
    pde = epgp.PDE("(k*u_x)_x + (k*u_y)_y = 0", parameters={"k": k})
    current = epgp.fit(pde, conditions=conditions).integral("k*u_n", "x = 1")
    return np.array([current.mean / ratio**0.5 - 1]), np.array([current.std / ratio**0.5])


def _modes(equation: str, conditions: list[str], truth: list[float], **options: object) -> Errors:
    variables = "x" if "xxxx" in equation else "x y"
    pde = epgp.PDE(equation, variables=variables, parameters={"lam": epgp.Unknown()})
    found = [own.parameters["lam"] for own in epgp.modes(pde, conditions, len(truth), **options)]
    values, stds = np.array([(own.value, own.std) for own in found]).T
    return values / truth - 1, stds / truth


def _table(title: str, tasks: dict[str, Callable[[], Errors]]) -> None:
    def rows() -> Iterator[str]:
        for name, task in tasks.items():
            start, (errors, stds) = time.perf_counter(), task()
            figures = f"{np.abs(errors).max():.0e} | {np.median(stds):.0e}"
            cover = np.mean(np.abs(errors) <= 1.96 * stds + 1e-14)
            yield f"{name} | {figures} | {cover:.0%} | {time.perf_counter() - start:.1f}"

    show(title, "problem | largest error | median deviation | inside 95% | seconds", rows())


def points() -> None:
    tasks = {"a slit": partial(_laplace, True), "a mixed wall": partial(_laplace, False)}
    tasks |= {"a crack, mode I": partial(_crack, True), "a crack, mode II": partial(_crack, False)}
    tasks |= {f"a checkerboard, ratio {r:g}": partial(_checkerboard, r) for r in (2, 30, 1e3, 1e4)}
    _table("Singular points.", tasks)


def modes() -> None:
    """The L's values are Trefethen and Betcke's, and the plate's is Bjørstad and Tjøstheim's."""
    ell = {"rim": [(0, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2)]}
    values = [9.6397238440219, 15.1972519264543, 2 * np.pi**2]
    beam = ["w = 0 on x = 0", "w_x = 0 on x = 0", "w_xx = 0 on x = 1", "w_xxx = 0 on x = 1"]
    plate = [f"{own} = 0 on {wall}" for wall in SQUARE for own in ("w", "w_n")]
    tasks = {
        "the L, three modes": partial(
            _modes, "laplace(u) + lam*u = 0", ["u = 0 on rim"], values, shapes=ell
        ),
        "a cantilever": partial(_modes, "w_xxxx = lam*w", beam, [1.875104068711961**4]),
        "a clamped square plate": partial(
            _modes, "16*laplace(laplace(w)) = lam*w", plate, [1294.9339795917]
        ),
    }
    _table("Eigenvalues.", tasks)


def _meshed_peak(order: int, size: float) -> float:
    import ngsolve as ng
    from netgen.occ import OCCGeometry, WorkPlane

    path = WorkPlane().MoveTo(0, 0).Direction(1, 0).Line(110).Arc(10, 90).Line(20).Arc(10, 90)
    face = path.Line(55).Arc(15, -90).Line(55).Arc(10, 90).Line(20).Arc(10, 90).Close().Face()
    for x, y in [(20, 60), (20, 80), (20, 100), (60, 20), (80, 20), (100, 20)]:
        hole = WorkPlane().Circle(x, y, 4.5).Face()
        hole.edges.name = "held" if y > 50 else "loaded"
        face -= hole
    mesh = ng.Mesh(OCCGeometry(face, dim=2).GenerateMesh(maxh=size)).Curve(order + 1)
    space = ng.VectorH1(mesh, order=order, dirichlet="held")
    (u, v), field = space.TnT(), ng.GridFunction(space)

    def stress(own: ng.CoefficientFunction) -> ng.CoefficientFunction:
        strain = ng.Sym(ng.Grad(own))
        return 70e3 / 1.33 * (strain + 0.33 / 0.67 * ng.Trace(strain) * ng.Id(2))

    form = ng.BilinearForm(ng.InnerProduct(stress(u), ng.Grad(v)) * ng.dx, symmetric=True)
    load = ng.LinearForm(-10 * v[1] * ng.ds("loaded")).Assemble()
    field.vec.data = form.Assemble().mat.Inverse(space.FreeDofs(), "sparsecholesky") * load.vec
    fillet = 55 + 55j + 15.0000001 * np.exp(1j * np.linspace(np.pi, 1.5 * np.pi, 400))
    return float(ng.Trace(stress(field))(mesh(fillet.real.copy(), fillet.imag.copy())).max())


def bracket() -> None:
    def rows() -> Iterator[str]:
        script = Path(__file__).resolve().parent.parent / "examples" / "bracket.py"
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            ours = runpy.run_path(str(script))
        yield f"epgp | {ours['peak']:.5f} ± {ours['doubt']:.1g} | {ours['seconds']:.1f}"
        for order, size in (4, 5.0), (7, 2.5), (8, 1.5):
            start, peak = time.perf_counter(), _meshed_peak(order, size)
            name = f"NGSolve, order {order}, elements of {size} mm"
            yield f"{name} | {peak:.5f} | {time.perf_counter() - start:.1f}"

    show("The peak stress of a bracket.", "method | MPa | seconds", rows())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parts = {own.__name__: own for own in (points, modes, bracket)}
    run_parts(parser, parts, parser.parse_args().parts or list(parts))


if __name__ == "__main__":
    main()
