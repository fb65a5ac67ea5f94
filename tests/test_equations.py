"""Reading equations: what is understood, and how the rest is refused."""

import contextlib
import pickle
import time
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from epgp import PDE, EPGPError, Unknown
from epgp.errors import EquationError, LimitError

s_t, s_x, s_y, s_z = sympy.symbols("s_t s_x s_y s_z")


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("u_t = u_xx", [[s_t - s_x**2]]),
        ("y'' + 2y' + 2e3y", [[s_t**2 + 2 * s_t + 2000]]),
        ("u_t = 0.1*u_x + 0.2*u_x", [[10 * s_t - 3 * s_x]]),
        ("u_t = -2^2*u + 2**-1*u + 2^3^2*u", [[2 * s_t - 1017]]),
        ("u_t = u/2/4", [[8 * s_t - 1]]),
        ("(u + 2v)_x' = u_{xx}", [[s_t * s_x - s_x**2, 2 * s_t * s_x]]),
        ("u_x = v_y\n\nu_y = (0\n - v_x);", [[s_x, -s_y], [s_y, s_x]]),
        ("u_t + 1 == u_x + 1", [[s_t - s_x]]),
        ("y′ = −2·y", [[s_t + 2]]),
    ],
)
def test_matrix(text, rows):
    assert PDE(text).matrix == sympy.Matrix(rows)


@pytest.mark.parametrize(
    ("vector_form", "variables", "unknowns", "components"),
    [
        ("B_t = -curl(E)", "x y z t", "Bx By Bz Ex Ey Ez", "Bx_t = Ey_z - Ez_y"),
        ("E_t = curl(H); H_t = -curl(E); div(E)", "t x y", "Ex Ey H", "Ex_t = H_y"),
        ("w_t = curl(u)", "t x y", "w ux uy", "w_t = uy_x - ux_y"),
        ("laplace(u) = 2grad(p)", "x y", "ux uy p", "ux_xx + ux_yy = 2p_x"),
        ("curl(curl(A)) = grad(div(A))", "x y z", "Ax Ay Az", "0 = Ax_xx + Ax_yy + Ax_zz"),
        ("u_t + cross([0, 0, 2], u) = 0", "t x y z", "ux uy uz", "ux_t = 2uy"),
        ("u_t + dot([1, 2], grad(u))", "t x y", "u", "u_t + u_x + 2u_y"),
        ("div(B) = Bx_t", "t x y", "Bx By", "Bx_x + By_y = Bx_t"),
    ],
)
def test_vector_calculus(vector_form, variables, unknowns, components):
    pde = PDE(vector_form, variables=variables)
    assert pde.unknowns == tuple(unknowns.split())
    assert pde.matrix[0, :] == PDE(components, variables=variables, unknowns=unknowns).matrix


def test_names_are_inferred_or_kept_in_order():
    inferred = PDE("v_z + u_a = u_t")
    assert (inferred.variables, inferred.unknowns) == (("t", "a", "z"), ("v", "u"))
    listed = PDE("u_theta = u_rr", variables="theta, r, z", unknowns=["f", "u"])
    assert (listed.variables, listed.unknowns) == (("theta", "r", "z"), ("f", "u"))
    assert PDE("u_x1x1 = u_x2").variables == ("x1", "x2")


@pytest.mark.parametrize("name", ["E", "I", "S", "N", "gamma", "beta", "lambda", "κ", "T", "mu_0"])
def test_any_name_is_ordinary(name):
    assert PDE(f"{name}_t = {name}_xx", unknowns=name).matrix[0] == s_t - s_x**2
    pde = PDE(f"u_t = 2{name}*u_xx", parameters={name: Unknown()})
    assert pde.matrix[0] == s_t - 2 * sympy.Symbol(name) * s_x**2
    assert pde.components[0].charts[0].root != sympy.Symbol(name)


def test_frequencies_avoid_the_users_names():
    pde = PDE("u_t = s_x*u_x", parameters={"s_x": Unknown()})
    assert not set(pde.frequencies) & set(pde.parameter_symbols)


@pytest.mark.parametrize(
    "value",
    [0.1, "0.1", "1/10", Fraction(1, 10), Decimal("0.1"), np.float32(0.1), sympy.Float(0.1)],
)
def test_parameters_are_exact(value):
    assert PDE("y' = k*y", parameters={"k": value}).parameters == {"k": sympy.Rational(1, 10)}


@pytest.mark.parametrize("value", [float("nan"), float("inf"), "1/0", "k", None, True, Unknown])
def test_bad_parameter_is_refused(value):
    with pytest.raises(EquationError, match="finite number"):
        PDE("y' = k*y", parameters={"k": value})


@pytest.mark.parametrize(
    "arguments",
    [{"guess": "x"}, {"guess": np.inf}, {"bounds": (2, 1)}, {"bounds": 3}, {"bounds": (0, 1, 2)}]
    + [{"guess": 5, "bounds": (0, 1)}],
)
def test_bad_unknown_is_refused(arguments):
    with pytest.raises(EquationError):
        Unknown(**arguments)


def test_learned_parameters():
    pde = PDE("u_t = u_xx/(2*r) + c*u", parameters={"r": Unknown(1, (0, np.inf)), "c": 3})
    (r,) = pde.parameter_symbols
    assert pde.learned == ("r",)
    assert pde.matrix[0] == 2 * r * s_t - s_x**2 - 6 * r
    assert pde.operator("-u_x/r")[0] == -s_x / r
    assert pde.with_parameters({"r": 0.5}).matrix[0] == s_t - s_x**2 - 3
    with pytest.raises(EquationError, match="division by zero"):
        pde.with_parameters({"r": 0})
    with pytest.raises(EquationError, match="not a parameter"):
        pde.with_parameters({"q": 1})


@pytest.mark.parametrize(
    ("text", "term", "cause"),
    [
        ("u_t = jump(u)", "jump(u)", "between two layers"),
        ("u_t = div(u)", "u", "needs a vector"),
        ("u_t = laplce(u)", "laplce(u)", "Did you mean `laplace`"),
        ("u_t = k*u_xx", "k", "has no value"),
        ("u_t = (u_xx + u", "(", "never closed"),
        ("u_t = u_xx)", ")", "out of place"),
        ("u_t = 2(u_xx)", "(", r"need `\*`"),
        ("grad(p) = div(u)", "div(u)", "is a scalar"),
        ("u_t = u_q", "u_q", "not among the variables"),
        ("u_t = j*u_xx", "j", "imaginary unit is `i`"),
        ("u_t = 2^0.5*u", "2^0.5", "whole number"),
        ("u_t = u = 0", "=", "one too many"),
        ("u_t = mu_0*u", "mu_0", "list it"),
    ],
)
def test_refusal_points_at_the_term(text, term, cause):
    with pytest.raises(EquationError, match=cause) as refusal:
        PDE(text, variables="t x y")
    source, marks = str(refusal.value).splitlines()[-2:]
    assert source[marks.index("^") : len(marks)] == term


@pytest.mark.parametrize(
    ("equations", "names", "cause"),
    [
        ("", {}, "no equation"),
        (3, {}, "not an equation"),
        ("u = 0", {}, "no derivative"),
        ("laplace(u) = 0", {}, "needs to know the variables"),
        ("div(u) = 0", {"variables": "x y", "unknowns": "u"}, "is a scalar"),
        ("u_x = 0", {"unknowns": "u x"}, "used twice"),
        ("u_x = f", {}, "`unknowns`"),
        ("u_x = 0", {"variables": "x 2y"}, "not a usable name"),
    ],
)
def test_wrong_names_are_refused(equations, names, cause):
    with pytest.raises(EquationError, match=cause):
        PDE(equations, **names)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("u_t = (u_xx)^1000000", "exponent"),
        ("u_t = 9^9^9*u", "exponent"),
        ("u_t = (9^400)^400*u", "digits"),
        ("u_t = 1e999999999*u", "digits"),
        ("u_t = " + "(" * 10**5 + "u" + ")" * 10**5, "nesting"),
        ("u_t = " + "-" * 10**5 + "u", "nesting"),
        ("u_" + "x" * 10**6, "order"),
        ("(u_" + "x" * 40 + ")_" + "x" * 40, "order"),
        ("u_t = u" + " + u" * 10**6, "length"),
        ("u_t = (a + b + c + 1)^400*u", "terms"),
    ],
    ids=lambda value: value[:20],
)
def test_limits(text, limit):
    start = time.process_time()
    with pytest.raises(LimitError, match=limit):
        PDE(text, parameters=dict.fromkeys("abc", Unknown()) if "a" in text else None)
    assert time.process_time() - start < 3


def test_text_is_never_run(tmp_path):
    target = tmp_path / "ran"
    code = f"open({str(target)!r}, 'w')"
    for read in (PDE, PDE("y' = y").operator, lambda c: PDE("y' = k*y", parameters={"k": c})):
        with pytest.raises(EquationError):
            read(code)
    assert not target.exists()


def test_operator():
    pde = PDE("div(B) = 0", variables="x y")
    assert pde.operator("curl(B)/2") == sympy.Matrix([[-s_y / 2, s_x / 2]])
    assert pde.operator("Bx - Bx").is_zero_matrix
    for column in ["B", "x", "", "0", "Bx + 1", "Bx_std", "Bx (mT)", "Bx = 0", "sensor id", 3]:
        with pytest.raises(EquationError):
            pde.operator(column)


PIECES = [*"uvkxt_'()[],+-*/^=;. 012", "_x", "div(", "grad(", "curl(", "dot(", "cross(", "e9", "²"]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(EPGPError):
        PDE(f"u_t = {text}", variables="t x y", parameters={"k": 2})
    with contextlib.suppress(EPGPError):
        PDE("u_x = v_y").operator(text)


def test_sympy_equations_become_text_that_reads_back():
    t, x, c = sympy.symbols("t x c")
    u, f = sympy.Function("u")(x, t), sympy.Function("f")(x, t)
    right = c**2 * u.diff(x, 2) - sympy.Derivative(u + f / c, x) + sympy.Float(0.1 + 0.2) * f
    pde = PDE(sympy.Eq(u.diff(t, 2), right), parameters={c: 2})
    assert (pde.variables, pde.unknowns) == (("t", "x"), ("u", "f"))
    assert pde == PDE("u_tt = 4u_xx - u_x - f_x/2 + 0.3f", parameters={"c": 2})
    names = {"variables": pde.variables, "unknowns": pde.unknowns, "parameters": pde.parameters}
    assert PDE(pde.equations, **names) == pde == pickle.loads(pickle.dumps(pde))
    for wrong in (
        sympy.I * sympy.Symbol("i") * u,
        u.subs(x, 0),
        sympy.oo * u,
    ):
        with pytest.raises(EquationError):
            PDE(sympy.Eq(u.diff(t), wrong))


def test_a_negated_sum_from_sympy_keeps_its_brackets():
    t, x = sympy.symbols("t x")
    u = sympy.Function("u")(t, x)
    right = sympy.factor_terms(-u.diff(x) - u)
    assert PDE(sympy.Eq(u.diff(t), right)) == PDE("u_t = -u_x - u")


@pytest.mark.parametrize(
    ("broken", "whole"),
    [
        ("u_t = u_xx\n  + u_yy", "u_t = u_xx + u_yy"),
        ("u_t = u_xx -\r\n\r\n  u", "u_t = u_xx - u"),
        ("u_t\n  = u_xx", "u_t = u_xx"),
        ("u_t = v_x\n-v_t = u_x", "u_t = v_x; -v_t = u_x"),
        ("\nu_x + v_y\n-u_y + v_x\n", "u_x + v_y = 0; -u_y + v_x = 0"),
        ("u_t = v_x;\n-v_t - u_x", "u_t = v_x; -v_t = u_x"),
    ],
)
def test_a_line_break_beside_an_operator_continues_the_equation(broken, whole):
    assert PDE(broken) == PDE(whole)


@pytest.mark.parametrize("text", ["u_t = u_xx\n - u", "u_t\n - u_xx = 0"])
def test_a_line_that_may_or_may_not_continue_is_refused(text):
    with pytest.raises(EquationError, match="may continue"):
        PDE(text)


@pytest.mark.parametrize("source", ["(step(x - 1))_x", "(abs(x))_xx", "(x*sign(x - 1))_x"])
def test_the_derivative_of_a_jump_is_refused(source):
    with pytest.raises(EquationError, match="with `delta`"):
        PDE(f"u_xx = {source}")


@pytest.mark.parametrize(
    ("source", "values"),
    [("(abs(x)^3)_xx", [6, 12]), ("((x - 1)*step(x - 1))_x", [0, 1]), ("(abs(x))_x", [-1, 1])],
)
def test_the_derivative_of_a_kink_is_taken(source, values):
    (formula,) = PDE(f"u_xx = {source}").sources
    np.testing.assert_allclose(np.abs(formula(np.array([[-1.0], [2.0]]))), np.abs(values))
