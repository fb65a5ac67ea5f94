"""The ridge solver, against the textbook's formulas in many digits."""

import mpmath
import numpy as np
import pytest

from epgp.compute.ridge import Ridge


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
