"""Rates of convergence at small sizes, beside those of approximation theory."""

import numpy as np
import pytest

from benchmarks.convergence import CASES, by_features, by_noise, by_readings, rate

SIZES = (12, 20, 32, 48, 72)
# Digits for each ten features: those of a Taylor series of radius 1.5, and a Laurent series of 0.5.
NEARBY, ROUND_A_HOLE = 5 * np.log10(1.5), 2.5 * np.log10(2)


@pytest.mark.parametrize("study", [by_features, by_readings])
def test_analytic_fields_converge_geometrically(study):
    entire, nearby = (study(CASES[name], SIZES) for name in ("entire", "singularity nearby"))
    assert rate(nearby, is_geometric=True) > NEARBY
    assert rate(entire, is_geometric=True) > rate(nearby, is_geometric=True)


@pytest.mark.filterwarnings("ignore::epgp.FitWarning")
@pytest.mark.parametrize("study", [by_features, by_readings])
def test_a_kink_converges_like_a_power(study):
    assert -2.5 < rate(study(CASES["kink"], (*SIZES, 108)), is_geometric=False) < -1.3


@pytest.mark.filterwarnings("ignore::epgp.FitWarning")
@pytest.mark.parametrize("study", [by_features, by_readings])
def test_only_poles_converge_round_a_hole(study):
    assert study(CASES["hole, without poles"], SIZES[:4])[1].min() > 0.3
    assert rate(study(CASES["hole, with poles"], SIZES), is_geometric=True) > 0.8 * ROUND_A_HOLE


@pytest.mark.parametrize("name", ["entire", "hole, with poles"])
def test_the_error_is_nearly_in_proportion_to_the_noise(name):
    assert 0.8 < rate(by_noise(CASES[name], (1e-1, 1e-2, 1e-3)), is_geometric=False) < 1.05
