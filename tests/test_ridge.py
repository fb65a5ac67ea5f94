"""The ridge solver and the bounded step, against the textbook's formulas and SciPy."""

import mpmath
import numpy as np
import pytest
from scipy.optimize import lsq_linear

from epgp.compute.bounded import bounded_step
from epgp.compute.ridge import CovarianceRoot, Ridge
from tests.seeds import seeded


def inverse_above_identity(matrix):
    """(I + MᵀM)⁻¹"""
    with mpmath.workdps(60):
        own = mpmath.matrix(matrix.tolist())
        return np.array(((mpmath.eye(own.cols) + own.T * own) ** -1).tolist(), dtype=float)


@pytest.fixture(params=[(20, 8), (14, 16), (8, 20)], ids=str)
def shape(request):
    return request.param


@pytest.mark.parametrize("size", [1, 1e4, 1e9])
def test_tiny_precisions_keep_their_digits(shape, size):
    design = size * np.random.default_rng(0).normal(size=shape)
    found = Ridge(design, np.zeros(len(design))).precisions
    np.testing.assert_allclose(found, np.diag(inverse_above_identity(design.T)), rtol=1e-4)


@pytest.mark.parametrize("size", [1, 1e4, 1e9])
def test_the_doubt_is_the_posterior_covariance_and_its_gains_give_the_mean(shape, size):
    rng = np.random.default_rng(1)
    design, columns = size * rng.normal(size=shape), rng.normal(size=(shape[1], 3))
    ridge = Ridge(design, values := design @ rng.normal(size=shape[1]))
    root, _, gains = ridge.doubt(columns)
    expected = columns.T @ inverse_above_identity(design) @ columns
    np.testing.assert_allclose(root.T @ root, expected, atol=1e-5 * expected.max())
    mean = gains.T @ ridge.whiten(values)[: len(gains)]
    np.testing.assert_allclose(mean, columns.T @ ridge.solution[0], atol=1e-5)


def test_estimated_leverages_are_near_the_exact_ones_at_every_size():
    design = np.random.default_rng(2).normal(size=(300, 400)) * np.geomspace(1e-4, 1e2, 400)
    ridge = Ridge(design, np.zeros(300))
    exact = 1 - np.diag(np.linalg.inv(np.eye(400) + design.T @ design))
    assert ridge.rough_leverages.sum() == pytest.approx(exact.sum(), rel=0.03)
    assert np.abs(np.log(ridge.rough_leverages / exact)).max() < 1.5


@pytest.mark.parametrize("size", [1, 1e4, 1e9])
def test_scales_and_deviations_act_on_the_columns_and_the_rows(shape, size):
    rng = np.random.default_rng(3)
    matrix, values = rng.normal(size=shape), rng.normal(size=shape[0])
    scales, deviations = size * rng.uniform(0.1, 1, shape[1]), rng.uniform(0.1, 1, shape[0])
    design = matrix * scales / deviations[:, None]
    ridge = Ridge(matrix, values, scales, deviations)
    assert ridge.misfit == pytest.approx(values @ inverse_above_identity(design.T) @ values)
    singular = np.linalg.svd(design, compute_uv=False)
    assert ridge.log_determinant == pytest.approx(np.log1p(singular**2).sum())


@pytest.mark.parametrize("size", [1, 1e3, 1e9])
def test_variances_keep_their_digits_at_the_readings_and_away_from_them(size):
    rng = np.random.default_rng(4)
    design = size * rng.normal(size=(5, 20))
    columns = np.hstack([design[:2].T / size, rng.normal(size=(20, 2))])
    _, singular, turn = np.linalg.svd(design)
    shares = 1 / (1 + np.pad(singular, (0, 15)) ** 2)
    found = CovarianceRoot(design).squares(columns)
    np.testing.assert_allclose(found, shares @ (turn @ columns) ** 2, rtol=1e-5)


@seeded(20)
def test_a_bounded_step_is_the_least_squares_solution_in_its_box(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 30)
    matrix = rng.normal(size=(size + 3, size)) * 10 ** rng.uniform(-2, 2, size)
    target, (lower, upper) = rng.normal(size=size + 3), rng.uniform(0.01, 1, (2, size))
    upper[rng.random(size) < 0.2] = np.inf
    expected = lsq_linear(matrix, target, (-lower, upper), method="bvls", tol=1e-14).x
    found = bounded_step(matrix.T @ matrix, -matrix.T @ target, -lower, upper)
    np.testing.assert_allclose(found, expected, atol=1e-5)
