"""Closed-form kernels against their defining integrals, and the fields they give."""

import itertools

import numpy as np
import pytest
import sympy

import epgp
from epgp.basis.frame import Frame
from epgp.basis.polynomials import PolynomialMatrix, exponents_up_to
from epgp.basis.system import System
from epgp.compute.features import Probe, features
from epgp.model.kernels import find_kernel
from epgp.model.kernels.gaussian import HEAD_START
from epgp.model.noise import NoiseGroup
from epgp.model.observations import Observations
from epgp.search.kernel_moves import kernel_model
from epgp.solvers.evidence import Design
from epgp.solvers.fields import Seen
from epgp.solvers.optimiser import maximise

GAUSSIAN = [
    ("u_t = 0.05*u_xx", "t x"),
    ("u_t = 0.05*u_xx - 0.4*u_x - 0.7*u", "x t"),
    ("u_t = 0.05*u_xx + 0.02*u_xy + 0.03*u_yy + 0.2*u_y + 0.3*u", "t x y"),
    ("u_t = -q_x; q = -0.05*u_x", "t x"),
    ("u_t + 2*u_x = 0", "t x"),
    ("u_x + v_y = 0", "x y"),
]
BESSEL = [
    ("u_xx + u_yy + 25*u = 0", "x y"),
    ("2*u_xx + u_xy + u_yy + 9*u = 0", "x y"),
    ("u_xx + u_yy + u_zz + 9*u = 0", "x y z"),
]


def system_of(equations, variables, copies=1):
    pde = epgp.PDE(equations, variables=variables)
    size, balance = len(pde.variables), 1.0 + np.arange(len(pde.unknowns))
    frame = Frame(np.zeros(size), np.linspace(1, 1.3, size), balance)
    return System(pde, frame, np.zeros(0), copies)


def random_probes(system, rng):
    exponents = exponents_up_to(2, range(system.dimension), system.dimension)
    operator = PolynomialMatrix(exponents, rng.normal(size=(len(exponents), 2, system.unknowns)))
    points = rng.uniform(-1, 1, (7, system.dimension))
    return [Probe(points[:4], operator), Probe(points[3:], operator, rng.normal(size=(4, 2)))]


def gaussian_rule(measure):
    size = len(measure.lengths)
    axis = np.linspace(-10, 10, 121)
    normal = np.array(list(itertools.product(axis, repeat=size)))
    weights = np.exp(-0.5 * (normal**2).sum(axis=1))
    start = np.diag(measure.lengths**2) + 4 * HEAD_START * measure.diffusion
    s = 1j * normal @ np.linalg.inv(np.linalg.cholesky(start))
    weights /= weights.sum()
    if measure.time is None:
        return s, weights
    decay = np.einsum("ni,ij,nj->n", s, measure.diffusion, s)
    z = np.insert(s, measure.time, measure.rate + s @ measure.drift + decay, axis=1)
    return z, weights * np.exp(2 * decay.real - 2 * abs(measure.rate))


def sphere_rule(measure):
    circle = np.exp(2j * np.pi * np.arange(80) / 80)
    if len(measure.axes) == 2:
        return 1j * np.column_stack([circle.real, circle.imag]) @ measure.axes.T, np.ones(80) / 80
    heights, weights = np.polynomial.legendre.leggauss(40)
    rings = np.outer(np.sqrt(1 - heights**2), circle).ravel()
    directions = np.column_stack([rings.real, rings.imag, np.repeat(heights, 80)])
    return 1j * directions @ measure.axes.T, np.repeat(weights, 80) / 160


def integral(kernel, probes, z, weights):
    rows = []
    for probe in probes:
        symbol = probe.operator(z) @ kernel.multipliers(z)
        waves = np.exp(probe.points @ z.T) * np.sqrt(weights)
        values = np.einsum("nf,frp->rnfp", waves, symbol)
        if probe.mixing is not None:
            values = np.einsum("rnfp,nr->nfp", values, probe.mixing)
        rows.append(values.reshape(probe.size, -1))
    return (np.vstack(rows) @ np.vstack(rows).conj().T).real


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize("case", GAUSSIAN + BESSEL)
def test_kernel_is_its_integral(case, copies):
    system, rng = system_of(*case, copies), np.random.default_rng(0)
    kernel = find_kernel(system)
    kernel = kernel.with_lengths(rng.uniform(0.6, 1.0, len(kernel.lengths)))
    probes = random_probes(system, rng)
    z, weights = (gaussian_rule if case in GAUSSIAN else sphere_rule)(kernel.measure)
    assert np.abs(system.equations(z) @ kernel.multipliers(z)).max() < 1e-9
    expected = integral(kernel, probes, z, weights)
    size = np.abs(expected).max()
    assert np.abs(kernel.covariance(probes, probes) - expected).max() < 1e-11 * size
    diagonal = np.concatenate([kernel.diagonal(probe) for probe in probes])
    assert np.abs(diagonal - np.diagonal(expected)).max() < 1e-11 * size
    design = features([kernel.features()], probes)
    assert np.abs(design @ design.T - expected).max() < 0.05 * size


@pytest.mark.parametrize("case", GAUSSIAN)
def test_length_derivatives_match_differences(case):
    system = system_of(*case)
    kernel, probes = find_kernel(system), random_probes(system, np.random.default_rng(1))
    lengths = np.linspace(0.5, 0.8, len(kernel.lengths))
    derivatives = kernel.with_lengths(lengths).length_derivatives(probes)
    for step, derivative in zip(1e-5 * np.eye(len(lengths)), derivatives, strict=True):
        up, down = (
            kernel.with_lengths(lengths * np.exp(change)).covariance(probes, probes)
            for change in (step, -step)
        )
        assert np.abs((up - down) / 2e-5 - derivative).max() < 1e-7 * np.abs(up).max()


@pytest.mark.parametrize(
    "equations",
    ["u_tt = u_xx", "u_tt + u_xx = 0", "u_tt + u_xx = u", "u_t = -u_xx", "u_t = u_xxx", "u_tt = 0"],
)
def test_other_varieties_have_no_closed_form(equations):
    assert find_kernel(system_of(equations, "t x")) is None


def heat(t, x):
    return np.exp(-(x**2) / (4 * t + 8)) / np.sqrt(t + 2)


def plane_wave(x, y):
    return np.cos(3 * x + 4 * y + 1)


def fit_closed_form(system, data):
    model = kernel_model(find_kernel(system), [], data)
    return maximise(model, Design.of(model.basis, data))


def readings(system, truth, count, seed, noise=0.0):
    rng = np.random.default_rng(seed)
    probe = Probe(rng.uniform(-1, 1, (count, 2)), system.scaled(sympy.eye(1)))
    values = truth(*system.frame.positions(probe.points).T) + noise * rng.normal(size=count)
    groups = (NoiseGroup("u", "learned", "learned", 1.0, float(values.std())),)
    return Observations((probe,), values, np.ones(count), np.zeros(count, dtype=int), groups)


@pytest.mark.parametrize(
    ("case", "truth", "residual"),
    [
        (("u_t = u_xx", "t x"), heat, lambda u, first, second: first[0] - second[1]),
        (BESSEL[0], plane_wave, lambda u, first, second: second[0] + second[1] + 25 * u),
    ],
)
def test_fields_fit_and_solve_the_equation(case, truth, residual):
    system = system_of(*case)
    fresh = readings(system, truth, 200, 1)
    (probe,) = fresh.probes
    exact = fit_closed_form(system, readings(system, truth, 100, 0))
    assert np.sqrt(np.mean((exact.field.mean(probe) - fresh.values) ** 2)) < 1e-6

    fit = fit_closed_form(system, readings(system, truth, 60, 0, noise=0.02))
    assert 0.012 < fit.model.noise.factors[0] < 0.03
    field, probe = fit.field, probe.take(slice(10))

    def read(shift):
        moved = Probe(probe.points + shift / system.frame.scale, probe.operator)
        return np.column_stack([field.mean(moved), field.scatter(moved, 2, seed=3)])

    step, centre = 1e-3, read(np.zeros(2))
    pairs = [(read(shift), read(-shift)) for shift in step * np.eye(2)]
    first = [(up - down) / (2 * step) for up, down in pairs]
    second = [(up - 2 * centre + down) / step**2 for up, down in pairs]
    assert np.abs(residual(centre, first, second)).max() < 1e-4

    variance = field.variance(probe)
    assert np.allclose(np.diagonal(field.covariance(probe, probe)), variance, rtol=1e-5)
    assert np.allclose(field.scatter(probe, 400, 0).var(axis=1) / variance, 1, atol=0.3)
    assert (field.given(Seen.of(fresh, fit.model.noise)).variance(probe) < variance).all()


def test_diffusion_is_answered_a_quarter_before_the_start_and_not_for_ever():
    system = system_of("u_t = u_xx", "t x")
    data = readings(system, heat, 60, 0)
    field = fit_closed_form(system, data).field
    points = np.column_stack([np.linspace(-1.5, -1, 11), np.full(11, 0.3)])
    probe = Probe(points, data.probes[0].operator)
    assert field.growth(points) == 0
    assert field.growth(10 * points) == np.inf
    error = field.mean(probe) - heat(*system.frame.positions(points).T)
    variance = field.variance(probe)
    assert np.isfinite(variance).all()
    assert (np.abs(error) < 5 * np.sqrt(variance)).all()
