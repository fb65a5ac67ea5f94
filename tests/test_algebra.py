"""The decomposition against independent truth.

`data/systems.json` holds the components that Macaulay2 1.26's `solvePDE` found, and the number
of independent Taylor polynomials of solutions up to each order (`affine_hilbert`). Everything
here is checked in exact arithmetic, with SymPy or modulo a prime.
"""

import itertools
import json
import math
import pickle
import random
from pathlib import Path

import pytest
import sympy
from flint import nmod_mat, nmod_poly
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy.polys.groebnertools import groebner

from epgp import PDE, EPGPError, Unknown, catalog
from epgp.errors import LimitError

RECORDS = {
    record["name"]: record
    for record in json.loads((Path(__file__).parent / "data" / "systems.json").read_text())
}
TOO_HARD = RECORDS.pop("binomial_amult207")


def build(record):
    return PDE(record["equations"], variables=record["variables"], unknowns=record["unknowns"])


def recorded(pde, text):
    """A polynomial of the test data, in which `dx` is the frequency of `x`."""
    names = {f"d{v}": s for v, s in zip(pde.variables, pde.frequencies, strict=True)}
    return sympy.sympify(text, locals=names)


def canonical(pde, generators):
    ring = sympy.ring(pde.frequencies, sympy.QQ, "grevlex")[0]
    return frozenset(groebner([ring(generator) for generator in generators], ring))


def assert_multipliers_solve(pde):
    """A derivative of B exp(z.x) replaces B by dB/dx + z B."""
    n = len(pde.variables)
    field = sympy.QQ.frac_field(*pde.parameter_symbols) if pde.learned else sympy.QQ
    ring, *gens = sympy.ring([*pde.frequencies, *sympy.symbols(pde.variables)], field, "grevlex")
    for component in pde.components:
        ideal = groebner([ring(generator) for generator in component.ideal], ring)
        for multiplier in component.multipliers:
            entries = [ring(entry) for entry in multiplier]
            assert any(entry.rem(ideal) for entry in entries)
            for row in pde.matrix.tolist():
                total = ring.zero
                for operator, entry in zip(row, entries, strict=True):
                    for powers, coefficient in ring(operator).terms():
                        term = entry * coefficient
                        for j in range(n):
                            for _ in range(powers[j]):
                                term = term.diff(gens[n + j]) + gens[j] * term
                        total += term
                assert not total.rem(ideal)


def modular(expression, symbols, prime):
    """A polynomial as (exponents, coefficient) pairs."""
    terms = sympy.ring(symbols, sympy.ZZ)[0](expression).terms()
    return [(powers, int(coefficient) % prime) for powers, coefficient in terms]


def value(terms, point, prime):
    return sum(c * math.prod(map(pow, point, powers)) for powers, c in terms) % prime


def chart_points(pde, chart, prime, rng, count):
    """All branches modulo `prime`, over `count` choices of the free frequencies that have them."""
    symbols = [*pde.frequencies, chart.root]
    minimal = modular(chart.minimal_polynomial, symbols, prime)
    ratios = [[modular(part, symbols, prime) for part in pair] for pair in chart.coordinates]
    points = []
    for attempt in itertools.count():
        point = [rng.randrange(1, prime) for _ in pde.variables]
        coefficients = [0] * (chart.branches + 1)
        for powers, c in minimal:
            coefficients[powers[-1]] += value([(powers, c)], point, prime)
        roots = nmod_poly(coefficients, prime).roots()
        if len(roots) < chart.branches:
            if not points and attempt >= (200 if chart.free else 0):
                break
            continue
        for root, _ in roots:
            at = [*point, int(root)]
            for j, (top, bottom) in zip(chart.dependent, ratios, strict=True):
                inverse = pow(value(bottom, at, prime), -1, prime)
                point[j] = value(top, at, prime) * inverse % prime
            points.append(list(point))
        if len(points) >= count * chart.branches:
            break
    return points


def split_points(pde, charts, counts):
    """A prime over which every chart has all its branches, and points of each chart."""
    rng, prime = random.Random(0), 2**40
    while True:
        prime = sympy.nextprime(prime)
        points = [chart_points(pde, c, prime, rng, n) for c, n in zip(charts, counts, strict=True)]
        if all(points):
            return prime, points


def taylor_rank(pde, order):
    """The rank of the Taylor coefficients up to `order` of many solutions."""
    n = len(pde.variables)
    orders = [a for a in itertools.product(range(order + 1), repeat=n) if sum(a) <= order]
    # Too few points could only lower the rank, so these counts cannot hide a fault.
    counts = [
        math.comb(order + c.dimension, order)
        * (max(k.branches for k in c.charts) if c.ideal else 3)
        for c in pde.components
    ]
    prime, samples = split_points(pde, [c.charts[0] for c in pde.components], counts)
    symbols = [*pde.frequencies, *sympy.symbols(pde.variables)]
    rows = []
    for component, points in zip(pde.components, samples, strict=True):
        for multiplier in component.multipliers:
            entries = [modular(entry, symbols, prime) for entry in multiplier]
            for z in points:
                rows.append([d for terms in entries for d in derivatives(terms, z, orders, prime)])
    return nmod_mat(rows, prime).rank() if rows else 0


def derivatives(terms, z, orders, prime):
    """Derivative a of x^b exp(z.x) at the origin is a!/(a-b)! z^(a-b)."""
    in_x = {}
    for powers, c in terms:
        b = powers[len(z) :]
        in_x[b] = in_x.get(b, 0) + value([(powers, c)], z, prime)
    totals = [0] * len(orders)
    for b, c in in_x.items():
        factors = [
            [math.perm(i, j) * pow(s, max(i - j, 0), prime) for i in range(orders[-1][0] + 1)]
            for j, s in zip(b, z, strict=True)
        ]
        for index, a in enumerate(orders):
            totals[index] += c * math.prod(map(list.__getitem__, factors, a))
    return [total % prime for total in totals]


@pytest.mark.parametrize("name", RECORDS)
def test_components_equal_macaulay2s(name):
    record, pde = RECORDS[name], build(RECORDS[name])
    for row, texts in zip(pde.matrix.tolist(), record["matrix"], strict=True):
        expected = [recorded(pde, text) for text in texts]
        scale = next(sympy.cancel(a / b) for a, b in zip(row, expected, strict=True) if b != 0)
        assert scale.is_Rational
        assert row == [scale * entry for entry in expected]
    if record["components"] is not None:
        assert len(pde.components) == len(record["components"])
        assert {
            (canonical(pde, c.ideal), c.dimension, len(c.multipliers), c.embedded)
            for c in pde.components
        } == {
            (
                canonical(pde, [recorded(pde, text) for text in c["generators"]]),
                c["dimension"],
                c["n_multipliers"],
                c["embedded"],
            )
            for c in record["components"]
        }


@pytest.mark.parametrize("name", RECORDS)
def test_multipliers_solve_the_system(name):
    pde = build(RECORDS[name])
    assert_multipliers_solve(pde)
    for component in pde.components:
        assert component.embedded or component.kernel_dimension == len(component.multipliers)


@pytest.mark.parametrize("name", RECORDS)
def test_no_solution_is_missing(name):
    record, pde = RECORDS[name], build(RECORDS[name])
    n = len(pde.variables)
    order = 6 if n * len(pde.unknowns) <= 9 else 3 if n > 3 else 4
    assert taylor_rank(pde, order) == record["affine_hilbert"][order]


@pytest.mark.parametrize("name", RECORDS)
def test_every_chart_lies_on_its_variety(name):
    pde = build(RECORDS[name])
    for component in pde.components:
        for chart in component.charts:
            assert len(chart.free) == component.dimension
            prime, (points,) = split_points(pde, [chart], [2])
            for generator in component.ideal:
                terms = modular(generator, pde.frequencies, prime)
                assert not any(value(terms, point, prime) for point in points)


@pytest.mark.parametrize("name", [name for name in RECORDS if "parametric" in RECORDS[name]])
def test_unknown_parameters_specialise_to_the_record(name):
    record, fixed = RECORDS[name], build(RECORDS[name])
    values = record["parametric"]["values"]
    generic = PDE(
        record["parametric"]["equations"],
        variables=record["variables"],
        unknowns=record["unknowns"],
        parameters=dict.fromkeys(values, Unknown()),
    )
    assert_multipliers_solve(generic)
    numbers = {sympy.Symbol(key): sympy.Rational(text) for key, text in values.items()}
    assert {
        (canonical(fixed, [g.subs(numbers) for g in c.ideal]), len(c.multipliers))
        for c in generic.components
    } == {(canonical(fixed, c.ideal), len(c.multipliers)) for c in fixed.components}


@pytest.mark.parametrize(
    ("text", "variables", "charts"),
    [
        ("u_t = u_xx", "x t", [((1,), 1), ((0,), 2)]),
        ("u_xx + u_yy = 0", "t x y", [((1,), 2), ((2,), 2)]),
        ("u_y = u_xx; u_z = u_xxx", "x y z", [((0, 1), 3), ((0, 2), 2), ((1, 2), 1)]),
        ("u_x = 0; u_y = u_zz", "x y z", [((0, 1), 1), ((0, 2), 2)]),
        ("u_x + v_y = 0", "x y", [((), 1)]),
    ],
)
def test_charts_are_complete_with_time_first(text, variables, charts):
    (component,) = PDE(text, variables=variables).components
    assert [(chart.dependent, chart.branches) for chart in component.charts] == charts


FACTORS = ["{}_x", "{}_y", "({0}_x - {0})", "({0}_y - {0}_xx)", "({0}_xx + {0}_yy)"]


def apply_factors(indices, operand):
    for index in indices:
        operand = FACTORS[index].format(operand)
    return operand


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(*[st.lists(st.integers(0, len(FACTORS) - 1), max_size=2)] * 3)
def test_random_systems_against_sympys_groebner_basis(shared, first, second):
    equations = [apply_factors(shared + own, "u") for own in (first, second)]
    pde = PDE(equations, variables="x y", unknowns="u")
    assert_multipliers_solve(pde)
    leads = [generator.LM for generator in canonical(pde, pde.matrix)]
    standard = [
        (i, j)
        for i in range(7)
        for j in range(7 - i)
        if not any(i >= a and j >= b for a, b in leads)
    ]
    assert taylor_rank(pde, 6) == len(standard)


def test_fixed_values_get_their_own_decomposition():
    generic = PDE(
        "a*f'' + f = u; b*g'' + g = u", unknowns="f g u", parameters={"a": 1, "b": Unknown()}
    )
    assert generic.is_controllable
    assert len(generic.with_parameters({"b": 1}).components) == 2


def test_kernel_of_an_embedded_prime_counts_the_larger_variety_too():
    _, point = PDE("u_xx = 0; u_xy = 0").components
    assert (point.embedded, point.order, point.kernel_dimension) == (True, 1, 3)  # 1, x and y


def test_unmentioned_names_are_free():
    free, constant = PDE("u_x = 0", variables="x y", unknowns="u v").components
    assert (free.dimension, list(free.multipliers[0])) == (2, [0, 1])
    assert (constant.dimension, list(constant.multipliers[0])) == (1, [1, 0])
    assert PDE("u_x = u_x").parametrization() == sympy.eye(1)


def test_components_are_shared_and_can_be_pickled():
    components = PDE("u_t = u_xx").components
    assert PDE("u_t - u_xx").components is components
    assert pickle.loads(pickle.dumps(components))[0].charts == components[0].charts


def test_work_is_bounded(monkeypatch):
    monkeypatch.setattr("epgp.algebra.ring.WORK_LIMIT", 100_000)
    with pytest.raises(LimitError, match="work limit"):
        build(TOO_HARD).explain()


@pytest.mark.parametrize(
    ("pde", "potentials", "rank"),
    [
        (catalog.divergence_free(2), 1, 1),
        (catalog.divergence_free(3), 3, 2),
        (catalog.curl_free(3), 1, 1),
        (catalog.maxwell(sources=True), 4, 3),
    ],
)
def test_parametrization(pde, potentials, rank):
    matrix = pde.parametrization()
    assert matrix.shape == (len(pde.unknowns), potentials)
    assert (pde.matrix * matrix).expand().is_zero_matrix
    assert matrix.subs(dict(zip(pde.frequencies, (2, 3, 5, 7), strict=False))).rank() == rank


def test_no_parametrization_without_controllability():
    with pytest.raises(EPGPError, match="not controllable"):
        catalog.heat().parametrization()


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        ("u_xy = u; u_x = 0", ["Only zero solves"]),
        ("u_tt = u_xx + u_yy", ["s_t^2 = s_x^2 + s_y^2", "u = 1"]),
        ("T_t = 8.4e-7*T_zz", ["s_t = 8.4e-07*s_z^2"]),
        ("y'' + 2y' + 10y = 0", ["s_t = -1 + 3i", "s_t = -1 - 3i"]),
        ("u_x + v_y + w_z; u_y = v_x; u_z = w_x; v_z = w_y", ["(u, v, w) = (s_x, s_y, s_z)"]),
        ("u_xx = 0; u_xy = 0", ["a point, embedded", "u = x"]),
        ("u_x + v_y = 0", ["all frequencies", "(u, v) = (s_y, -s_x)", "controllable"]),
    ],
)
def test_explain(text, phrases):
    explanation = PDE(text).explain()
    assert [phrase for phrase in phrases if phrase not in explanation] == []


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.integers(10**15, 10**17), min_size=2, max_size=2, unique=True))
def test_factors_with_long_coefficients_are_found(numerators):
    a, b = (sympy.Rational(numerator, 10**16) for numerator in numerators)
    pde = PDE(f"u_tt + ({a + b})*u_tx + ({a * b})*u_xx = 0", variables="t x")
    z_t, z_x = pde.frequencies
    speeds = {-sympy.solve(part.ideal[0], z_t)[0] / z_x for part in pde.components}
    assert speeds == {a, b}
