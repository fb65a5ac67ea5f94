"""Particular solutions, checked by differentiating them with SymPy or by finite differences."""

import numpy as np
import pytest
import sympy

from epgp import PDE, EPGPError, Unknown
from epgp.basis.frame import Frame
from epgp.basis.system import System
from epgp.compute.features import sum_terms
from epgp.solutions.particular import particular_solution


def system_of(pde, values=(), copies=1):
    count = len(pde.variables)
    balance = np.linspace(2, 3, len(pde.unknowns))
    frame = Frame(np.linspace(0.3, 0.6, count), np.linspace(0.8, 0.5, count), balance)
    return System(pde, frame, np.array(values, float), copies)


def field(system, particular, positions):
    points = system.frame.normalised(positions)
    return (
        sum(sum_terms(block, points)[..., 0] for block in particular.basis) * system.frame.balance
    )


def as_sympy(system, particular):
    frame, symbols = system.frame, sympy.symbols(system.pde.variables)
    scaled = (np.array(symbols) - frame.centre) / frame.scale
    total = 0
    for block in particular.basis:
        z, polynomial = block.frequencies[0, 0], block.coefficients[0, 0, ..., 0]
        wave = sympy.exp(scaled @ z - np.abs(z.real).sum())
        total = total + (scaled**block.exponents).prod(axis=1) @ polynomial * wave
    return symbols, total * frame.balance


@pytest.mark.parametrize(
    ("text", "left", "right"),
    [
        ("y'' + 4*y = cos(2*t)", "diff(y, t, 2) + 4*y", "cos(2*t)"),
        ("y'' + pi^2*y = t*sin(pi*t)", "diff(y, t, 2) + pi**2*y", "t*sin(pi*t)"),
        ("y'' + y = cos(1.00000001*t)", "diff(y, t, 2) + y", "cos(1.00000001*t)"),
        ("u_xx + u_yy = x*y - 1", "diff(u, x, 2) + diff(u, y, 2)", "x*y - 1"),
        ("u_t = u_xx/3 + exp(-3*t)*sin(3*x)", "diff(u, t) - diff(u, x, 2)/3", "exp(-3*t)*sin(3*x)"),
        ("u_x + v_y = 0; v_x - u_y = x*cos(y)", "diff(v, x) - diff(u, y)", "x*cos(y)"),
    ],
)
def test_exponential_polynomials_are_solved_exactly(text, left, right):
    system = system_of(PDE(text))
    particular = particular_solution(system)
    assert particular.exact and particular.residual < 1e-11
    symbols, solution = as_sympy(system, particular)
    misfit = sympy.sympify(
        f"{left} - ({right})", dict(zip(system.pde.unknowns, solution, strict=True))
    )
    assert abs(complex(misfit.subs(dict(zip(symbols, (0.7, 0.2), strict=False)))).real) < 1e-11
    assert max(np.abs(block.coefficients).max() for block in particular.basis) < 100


def test_learned_parameters_and_copies():
    pde = PDE("y'/k + y = exp(a*t)", parameters={"k": Unknown(), "a": Unknown()})
    system = system_of(pde, [2, 3], copies=2)
    times = np.array([[0.0], [1.0]])
    expected = np.exp(3 * times) * [0.4, 0]
    np.testing.assert_allclose(field(system, particular_solution(system), times), expected)
    assert particular_solution(system_of(PDE("y' = y"))).basis == ()


@pytest.mark.parametrize(
    ("source", "truth"),
    [
        ("exp(-4*(x^2 + y^2))", lambda x, y: np.exp(-4 * (x**2 + y**2))),
        ("1/(2 + x)", lambda x, y: 1 / (2 + x)),
    ],
)
def test_other_sources_are_approximated(source, truth):
    system = system_of(PDE(f"u_xx + u_yy = {source}"))
    particular = particular_solution(system)
    assert not particular.exact and particular.residual < 1e-8
    points, step = np.random.default_rng(0).uniform(0.2, 1, (20, 2)), 1e-3
    shifts = step * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    around = sum(field(system, particular, points + shift) for shift in shifts)
    laplacian = (around - 4 * field(system, particular, points))[:, 0] / step**2
    np.testing.assert_allclose(laplacian, truth(*points.T), atol=1e-5)


def test_a_curl_has_no_divergence():
    def solve(current):
        pde = PDE(f"curl(B) = {current}; div(B) = 0", variables="x y z")
        return particular_solution(system_of(pde))

    assert solve("[-y, x, sin(x)]").exact
    assert solve("[0, 0, exp(-x^2)]").residual < 1e-8
    for current in ("[x, 0, 0]", "[exp(-x^2), 0, 0]"):
        with pytest.raises(EPGPError, match="No field can have"):
            solve(current)
