"""Problems with nothing in them get their answer, or a refusal that names the cause."""

import warnings

import numpy as np
import pandas as pd
import pytest

import epgp
from tests.seeds import seeded

pytestmark = pytest.mark.filterwarnings("error")
LAPLACE = epgp.PDE("u_xx + u_yy = 0")


@pytest.mark.parametrize("equation", ["u_xx + u_yy = 0", "u_xx + u_yy = 3*u"])
def test_a_problem_that_is_all_zero_has_the_answer_zero(equation):
    posterior = epgp.fit(epgp.PDE(equation), conditions="u = 0 on x^2 + y^2 = 1")
    found = posterior.predict({"x": [0, 0.5], "y": [0, 0.3]})
    assert not found.mean["u"].any()
    assert found.std["u"].max() < 1e-9


def test_a_coefficient_without_data_is_refused():
    pde = epgp.PDE("u_xx + k^2*u = 0", parameters={"k": epgp.Unknown()})
    with pytest.raises(epgp.EPGPError, match="no data to learn k from"):
        epgp.fit(pde, conditions=["u = 0 on x = 0", "u = 0 on x = 1"])


def added_noise(posterior, quantity):
    found = posterior.predict({"x": 0.5, "y": 0.5}, quantity)
    return np.sqrt(found.reading_std.iloc[0, 0] ** 2 - found.std.iloc[0, 0] ** 2)


@seeded(1)
def test_a_combination_of_columns_has_their_noise(seed):
    rng = np.random.default_rng(seed)
    (x, y), (a, b), noise = rng.random((2, 40)), rng.normal(size=2), {"u_x": 0.1, "u_y": 0.03}
    table = {"x": x, "y": y, "u_x": rng.normal(2 * x, 0.1), "u_y": rng.normal(-2 * y, 0.03)}
    posterior = epgp.fit(LAPLACE, table, noise=noise)
    assert added_noise(posterior, f"({a})*u_x + ({b})*u_y") == pytest.approx(
        np.hypot(0.1 * a, 0.03 * b)
    )
    assert added_noise(posterior, "u_xy") == 0


@seeded(1)
def test_one_reading_in_each_of_many_directions_gives_the_noise_of_one_sensor(seed):
    rng = np.random.default_rng(seed)
    rows = []
    for x, y, angle in rng.random((30, 3)) * [1, 1, 2 * np.pi]:
        a, b = np.cos(angle), np.sin(angle)
        rows.append({"x": x, "y": y, f"({a})*u_x + ({b})*u_y": rng.normal(a * x - b * y, 0.1)})
    posterior = epgp.fit(LAPLACE, pd.DataFrame(rows), noise=0.1)
    assert added_noise(posterior, "0.6*u_x + 0.8*u_y") == pytest.approx(0.1, rel=0.2)


@pytest.mark.parametrize(
    ("equation", "data"),
    [
        ("i*u_t = u_xx", {"t": [0.5], "x": [0.5], "u": [1j]}),
        ("u_xxxx = 5000*u", {"x": np.linspace(0, 1, 25), "u": np.ones(25)}),
        ("u_x = v_y; u_y = 1 - v_x", {"x": [0.5], "y": [0.5], "u": [1j], "v": [2]}),
    ],
)
def test_readings_that_do_not_vary_get_an_answer(equation, data):
    pde = epgp.PDE(equation)
    with warnings.catch_warnings(action="ignore", category=epgp.FitWarning):
        posterior = epgp.fit(pde, data, domain=dict.fromkeys(pde.variables, (0, 1)))
    found = posterior.predict(dict.fromkeys(pde.variables, 0.3))
    assert np.isfinite([found.mean["u"][0], found.std["u"][0]]).all()
