"""The language of sources and conditions, against NumPy and SymPy."""

import numpy as np
import pytest
import sympy

from epgp import PDE, EPGPError, Unknown
from epgp.errors import EquationError

POINTS = np.random.default_rng(0).uniform(0.2, 0.9, (7, 2))
HEAT = PDE("u_t = k*(u_xx + u_yy)", parameters={"k": Unknown()})
t, x = sympy.symbols("t x", real=True)


def source_of(text):
    return PDE(f"u_t - u_xx = {text}").sources[0]


@pytest.mark.parametrize(
    ("text", "expands"),
    [
        ("3", True),
        ("(1 + x)^3*exp(-2*t)*sin(pi*x + 1)^2", True),
        ("cosh(x)*sinh(t)/exp(x) + 2^t*cos(x)", True),
        ("exp(-x^2)", False),
        ("tan(x)*tanh(t) + log(x)/sqrt(t) + x^t", False),
        ("abs(x - t) + min(x, t, 0.5)*max(x, 0.6)", False),
    ],
)
def test_values_gradients_and_expansions(text, expands):
    formula = source_of(text)
    truth = sympy.sympify(text, {"t": t, "x": x, "min": sympy.Min, "max": sympy.Max})
    exact = np.array(
        [[e.subs({t: a, x: b}) for e in (truth, truth.diff(t), truth.diff(x))] for a, b in POINTS],
        dtype=float,
    )
    np.testing.assert_allclose(formula(POINTS), exact[:, 0], rtol=1e-12)
    np.testing.assert_allclose(formula.gradient(POINTS), exact[:, 1:], rtol=1e-11)
    u = sympy.Function("u")(t, x)
    (written,) = PDE(sympy.Eq(u.diff(t), truth)).sources
    np.testing.assert_allclose(written(POINTS), exact[:, 0], rtol=1e-12)

    centre, scale = np.array([0.5, 0.4]), np.array([2.0, 0.3])
    terms, scaled = formula.exponential_terms(centre, scale), (POINTS - centre) / scale
    assert (terms is not None) == expands
    if expands:
        total = sum(
            c * (scaled**k).prod(axis=1) * np.exp(scaled @ z)
            for z, polynomial in terms.items()
            for k, c in polynomial.items()
        )
        np.testing.assert_allclose(total, exact[:, 0], atol=1e-12)


def test_sources_are_scaled_with_their_rows():
    pde = PDE("u_t = u_xx/(3*k) + x/k^2 + 1", parameters={"k": Unknown()})
    factor = float(pde.matrix[0].coeff(pde.frequencies[0]).subs("k", 2))
    np.testing.assert_allclose(pde.sources[0](POINTS, [2]), factor * (POINTS[:, 1] / 4 + 1))
    assert pde.has_source and not HEAT.has_source
    assert PDE("y' = 1") != PDE("y' = 2")


def test_names_in_sources():
    assert PDE("u_xx = sin(t)*y").variables == ("t", "x", "y")
    assert PDE("x'' + x = cos(t)").unknowns == ("x",)
    assert PDE("y' = exp*t", parameters={"exp": 2}).sources[0](np.array([[3.0]])) == 6
    with pytest.raises(EPGPError, match=r"log\(x - 1\).* t = 0, x = 0.5"):
        source_of("log(x - 1)")(np.array([[0, 2], [0, 0.5]]))
    with pytest.raises(EquationError, match="no unknown"):
        HEAT.operator("u + x")


def test_robin_condition():
    (condition,) = HEAT.read_conditions(["k*u_n + 2*u = t on y = x where 0 < y < 1 and t > 2"])
    (relation,), (_, s_x, s_y), (k,) = condition.relations, HEAT.frequencies, HEAT.parameter_symbols
    terms = dict(zip(map(tuple, relation.normal_powers), relation.operator, strict=True))
    assert terms == {(0, 1, 0): k * s_x, (0, 0, 1): k * s_y, (0, 0, 0): 2}
    assert [level(np.array([[5, 0, 0.25]]))[0] for level in condition.where] == [-0.25, -0.75, -3]


@pytest.mark.parametrize(
    ("text", "term", "cause"),
    [
        ("u = 0", "u = 0", "where it holds"),
        ("u = f on x = 0", "f", "has no value"),
        ("x = 1 on y = 0", "x = 1", "no unknown"),
        ("u = 0 on u = 1", "u = 1", "holds an unknown"),
        ("u = 0 on x = k", "x = k", "learned"),
        ("u = 0 on 1 = 2", "1 = 2", "position"),
        ("u = 0 on x < 0", "<", "one equation"),
        ("u_n = 0 on t = 0", "u_n = 0", "no normal"),
        ("u = sin(x, y) on t = 0", "sin(x, y)", "one argument"),
        ("periodic q in (0, 1)", "q", "not a variable"),
        ("periodic x in (1, 0)", "(1, 0)", "low < high"),
    ],
)
def test_refusal_points_at_the_term(text, term, cause):
    with pytest.raises(EquationError, match=cause) as refusal:
        HEAT.read_conditions([text])
    source, marks = str(refusal.value).splitlines()[-2:]
    assert source[marks.index("^") : len(marks)] == term
