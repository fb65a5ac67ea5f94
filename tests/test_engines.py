"""Every engine gives what direct evaluation gives."""

import signal
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from epgp.basis.exponentials import Exponentials
from epgp.basis.polynomials import PolynomialMatrix, exponents_up_to
from epgp.compute import evaluation, threads
from epgp.compute.atoms import taken_apart
from epgp.compute.devices import find_device
from epgp.compute.features import Probe, features
from epgp.compute.grids import Grid
from epgp.compute.nufft import wave_field
from epgp.compute.sums import WeightedRows, batch_sums, cheapest_engine


def mixed_basis(dimension, waves=30):
    """Plane waves with two images, and a few growing, polynomial and unpaired functions."""
    rng = np.random.default_rng(0)

    def block(nodes, images, degree, growth, frequency):
        exponents = exponents_up_to(degree, range(dimension), dimension)
        real, imaginary = rng.standard_normal((2, nodes, images, dimension))
        parts = rng.standard_normal((2, nodes, images, len(exponents), 2, 2))
        z = growth * real + 1j * frequency * imaginary
        return Exponentials(z, parts[0] + 1j * parts[1], exponents)

    trend = replace(block(1, 1, 2, 0, 0), paired=False)
    return [block(2, 1, 0, 1, 2), block(waves, 2, 0, 0, 3), trend, block(2, 1, 1, 0, 2)]


def operator(dimension):
    exponents = exponents_up_to(1, range(dimension), dimension)
    shape = (len(exponents), 3, 2)
    return PolynomialMatrix(exponents, np.random.default_rng(1).standard_normal(shape))


def scattered(count, dimension, fixed=0):
    points = np.random.default_rng(2).uniform(-1, 1, (count, dimension))
    points[:, :fixed] = 0.3
    return points


def grid_of(*shape):
    return Grid(tuple(np.linspace(-0.9, 1, size) ** 3 for size in shape))


def assert_close(found, expected):
    assert np.abs(found - expected).max() < 1e-10 * np.abs(expected).max()


def check_sums(engine, points, weights, device=None):
    dimension = points.shape[1]
    basis, probe = mixed_basis(dimension), Probe(points, operator(dimension))
    values = np.random.default_rng(3).standard_normal((3, len(points)))
    matrices = features(basis, [probe]).reshape(3, len(points), -1) * weights[:, None]
    found = batch_sums(basis, WeightedRows(probe, weights, values), 1e-13, device, engine)
    for sums, matrix, own in zip(found, matrices, values, strict=True):
        rows, factor = np.column_stack([matrix, own]), (sums + sums).factor()
        assert len(factor) <= rows.shape[1]
        assert_close(factor.T @ factor, 2 * rows.T @ rows)


@pytest.mark.parametrize("engine", ["qr", "direct", "atoms", "nufft"])
@pytest.mark.parametrize(("dimension", "fixed"), [(1, 0), (2, 0), (4, 1)])
def test_gram_engines(engine, dimension, fixed):
    check_sums(engine, scattered(700, dimension, fixed), np.linspace(0.5, 2, 700))


def test_gram_on_a_shuffled_grid():
    points = np.random.default_rng(0).permutation(grid_of(6, 11, 1, 9).points(slice(None)))
    batch = WeightedRows(Probe(points, operator(4)), np.full(len(points), 2.0), points.T[:3])
    atoms, _ = taken_apart(mixed_basis(4), operator(4))
    assert cheapest_engine(atoms, 100, batch, 1e-12) == "grid"
    check_sums("grid", points, batch.weights)


def test_a_few_other_features_do_not_disable_the_nufft():
    points = scattered(300_000, 3)
    batch = WeightedRows(Probe(points, operator(3)), np.ones(len(points)), points.T)
    atoms, _ = taken_apart(mixed_basis(3, waves=500), operator(3))
    assert cheapest_engine(atoms, 2048, batch, 1e-12) == "nufft"
    assert cheapest_engine(atoms, 2048, batch, 1e-20) == "qr"


def weights_and_field(basis, probe):
    matrix = features(basis, [probe])
    weights = np.random.default_rng(4).standard_normal(matrix.shape[1])
    return weights, matrix @ weights


@pytest.mark.parametrize(("dimension", "fixed"), [(2, 0), (3, 0), (4, 1)])
def test_field_by_nufft(monkeypatch, dimension, fixed):
    monkeypatch.setattr(evaluation, "transform_cost", lambda *_: 0.0)
    basis, probe = (
        mixed_basis(dimension),
        Probe(scattered(5000, dimension, fixed), operator(dimension)),
    )
    weights, expected = weights_and_field(basis, probe)
    assert_close(evaluation.evaluate(basis, weights, probe), expected)


@pytest.mark.parametrize("shape", [(40,), (7, 12, 5), (1, 4, 5, 6)])
def test_field_on_a_grid(shape):
    grid, basis, rows = grid_of(*shape), mixed_basis(len(shape)), operator(len(shape))
    weights, expected = weights_and_field(basis, Probe(grid.points(slice(None)), rows))
    assert_close(evaluation.evaluate_on_grid(basis, weights, grid, rows), expected)


def test_torch_engine(device):
    device = find_device(device)
    check_sums("device", scattered(700, 3), np.linspace(0.5, 2, 700), device)
    basis, probe = mixed_basis(3), Probe(scattered(300, 3), operator(3))
    weights, expected = weights_and_field(basis, probe)
    assert_close(evaluation.evaluate(basis, weights, probe, device), expected)


def test_ctrl_c_stops_all_threads(monkeypatch):
    monkeypatch.setattr(threads, "spare_threads", lambda: 3)
    done = []

    def work(item):
        done.append(item)
        time.sleep(0.002)
        if item > 10 and threading.current_thread() is threading.main_thread():
            signal.default_int_handler(signal.SIGINT, None)

    with pytest.raises(KeyboardInterrupt):
        threads.for_each(work, range(3000))
    assert len(done) < 1000


@pytest.mark.parametrize("reach", [1e2, 1e4, 1e5])
def test_nufft_is_not_asked_for_more_than_rounding_allows(reach):
    rng = np.random.default_rng(0)
    waves, points = rng.uniform(-reach, reach, (50, 1)), scattered(400, 1)
    amplitudes = np.exp(2j * np.pi * rng.random((50, 1)))
    expected = (np.exp(1j * points @ waves.T) @ amplitudes).real.T
    assert_close(wave_field(waves, amplitudes, points, 1e-15), expected)
