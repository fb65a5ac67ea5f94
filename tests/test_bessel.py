"""Radial functions and their derivatives, against mpmath."""

from dataclasses import replace

import mpmath
import numpy as np
import pytest

from epgp.basis.poles import Poles
from epgp.compute.bessel import scaled_bessels
from epgp.compute.radial import pole_terms
from tests.seeds import seeded


@seeded(1)
def test_tabulated_bessel_functions(seed):
    rng = np.random.default_rng(seed)
    z = np.exp(rng.uniform(-20, 16, 30) + 1j * rng.uniform(-np.pi / 2, np.pi / 2, 30))
    for order, found in enumerate(scaled_bessels(z, 2)):
        truth = [complex(mpmath.besselk(order, own) * mpmath.exp(own)) for own in z]
        np.testing.assert_allclose(found, truth, rtol=1e-13)


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("x", [0.0, 0.6])
def test_a_regular_pole_and_its_derivatives(size, x):
    rate, order, depth = 3 + 4j, size / 2 - 1, 0.7
    exponents = np.outer(range(4), np.eye(size, dtype=int)[0])
    block = Poles(
        np.zeros((1, 1, size), dtype=complex),
        np.ones((1, 1, 4, 1, 1)),
        exponents,
        centres=np.zeros((1, 1, size)),
        rates=np.full((1, 1), rate),
        depths=np.full((1, 1), depth),
        metric=np.eye(size),
        order=order,
    )
    found = pole_terms(replace(block, is_regular=True), x * np.eye(size)[:1]).ravel()

    def series(x):
        lead = (rate**2 / 2) ** order / mpmath.gamma(order + 1) * mpmath.exp(-rate * depth)
        return lead * mpmath.hyp0f1(order + 1, (rate * x) ** 2 / 4)

    truth = [complex(own) for own in mpmath.diffs(series, x, 3)]
    np.testing.assert_allclose(found, truth, rtol=1e-12, atol=1e-14)
