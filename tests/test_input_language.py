"""Inputs in equations, and their curves."""

from dataclasses import replace

import numpy as np
import pytest

from epgp import PDE, Unknown, fit
from epgp.equations.inputs import STYLES, Input
from epgp.equations.intervals import bounds
from epgp.errors import DataError, EquationError
from epgp.tables.intake import Tables

TIMES = np.linspace(0, 6, 61)
SINE = Input("P", times=TIMES, values=np.sin(TIMES))


def test_each_style_passes_through_the_samples_and_ends_with_them():
    between = TIMES[:-1] + 0.05
    wanted = np.sin(TIMES[:-1]), np.sin(between) * np.cos(0.05), np.sin(between)
    for style, middle in zip(STYLES, wanted, strict=True):
        own = replace(SINE, style=style)
        np.testing.assert_allclose(own(np.nextafter(TIMES, -1)), np.sin(TIMES), atol=1e-12)
        np.testing.assert_allclose(own(between), middle, atol=1e-7)
        assert np.isnan(own([-0.01, 6.05, 6.11])).tolist() == [True, style != "held", True]


def test_a_gap_is_bridged_by_a_line_and_a_log_of_changes_has_none():
    kept = np.delete(TIMES, range(20, 40))
    own = Input("P", "smooth", times=kept, values=np.sin(kept))
    assert own.gaps.tolist() == [19]
    assert own(2.95) == pytest.approx((np.sin(1.9) + np.sin(4.0)) / 2)
    changes = np.cumsum(np.random.default_rng(0).exponential(size=40))
    assert not len(Input("P", "held", times=changes, values=np.arange(40) % 2).gaps)


@pytest.mark.parametrize("style", STYLES)
def test_bounds_hold_the_values_of_a_formula_with_an_input(style):
    rng = np.random.default_rng(1)
    own = Input("P", style, times=TIMES, values=rng.normal(size=61))
    formula = PDE("y' = P", inputs={"P": own}).formula("P^2 - P + t")
    low = rng.uniform(0, 5, (200, 1))
    high = low + 10 ** rng.uniform(-3, 0, (200, 1))
    least, most = bounds(formula.expression, low, high)
    inside = np.array([formula(low + s * (high - low)) for s in np.linspace(0, 1, 50)])
    assert (least <= inside + 1e-9).all() and (inside <= most + 1e-9).all()


def test_an_input_stands_wherever_a_formula_may():
    rod = PDE("u_t = u_xx + P' + P*delta(x - 1)", inputs="P")
    rod = rod.with_inputs({"P": replace(SINE, style="smooth")})
    where = np.array([[0.55, 1.0]])
    assert rod.unknowns == ("u",) and not rod.inexact
    assert abs(rod.sources[0](where)) == pytest.approx(np.cos(0.55))
    assert abs(rod.point_sources[0].strength(where)) == pytest.approx(np.sin(0.55))
    assert rod.sources[0].exponential_terms(np.zeros(2), np.ones(2)) is None
    (wall,) = rod.read_conditions(["u = 2*P on x = 0"])
    assert wall.relations[0].value.evaluate([0.55, 0]) == pytest.approx(2 * np.sin(0.55))
    assert PDE("u' = -P*u", inputs="P").inexact


def test_inputs_survive_every_change_of_a_system():
    pde = PDE("T'' = k*q", parameters={"k": Unknown()}, inputs={"q": "held"})
    logged = pde.with_inputs({"q": Input("q", "held", times=TIMES, values=TIMES)})
    assert logged != pde == PDE("T'' = k*q", parameters={"k": Unknown()}, inputs={"q": "held"})
    assert "inputs={'q': 'held'}" in repr(pde) and "q" in pde._repr_latex_()
    moved = logged.with_parameters({"k": 2}).named_by(["T = 0 on x = 0"], None)
    assert moved.variables == ("x",) and abs(moved.sources[0](np.array([[1.03]]))) == 2
    wall = PDE("u_t = (k*u_x)_x + P", parameters={"k": {"x < 1": 1, "x > 1": 2}}, inputs="P")
    for layer in wall.with_inputs({"P": SINE}).layers.values():
        assert layer.sources[0].expression.inputs == {SINE}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"inputs": {"P": "cubic"}}, "held, linear, smooth"),
        ({"inputs": "P", "parameters": {"P": 1}}, "both a parameter and an input"),
        ({"inputs": "P", "unknowns": "u P"}, "used twice"),
    ],
)
def test_a_misused_input_is_refused(arguments, words):
    with pytest.raises(EquationError, match=words):
        PDE("u_x = P", **arguments)


def test_an_input_needs_a_time_or_runs():
    table = {"x": [0, 1], "y": [0, 1], "u": [1, 2], "P": [3, 4]}
    with pytest.raises(DataError, match="function of time"):
        fit(PDE("u_x = P", inputs="P", variables="x y"), table)


def test_tables_bind_the_logs():
    data = [{"t": [0, 1, 2], "T": [1, 2, 3]}, {"t": [2, 0, 1], "P": [5, 3, np.nan]}]
    tables = Tables.read(PDE("T' = P", inputs="P"), data, {"P": 0.1})
    own = tables.pde.inputs["P"]
    assert (own.times.tolist(), own.values.tolist(), own.noise) == ([0, 2], [3, 5], 0.1)
    assert tables.count == 3 and not tables.intake.ignored
