"""Linear forms in the unknowns, with exact coefficients and arithmetic of bounded size."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from flint import fmpq_mpoly

from epgp.equations import expressions, limits
from epgp.equations.expressions import ZERO, Expression, from_polynomial
from epgp.equations.numbers import check_size

CONSTANT = -1
"""The key of the part of a form that multiplies no unknown."""


@dataclass(frozen=True)
class Form:
    """The sum over j of `parts[j] / denominator`, applied to unknown j, plus `source`.

    The parts are non-zero polynomials in the frequencies and the learned parameters. The
    denominator is a monic polynomial in the parameters that has no factor common to all parts.
    The source holds the known terms that are not rational in the parameters alone.
    """

    parts: Mapping[int, fmpq_mpoly]
    denominator: fmpq_mpoly
    source: Expression = ZERO

    @staticmethod
    def reduced(
        parts: Mapping[int, fmpq_mpoly], denominator: fmpq_mpoly, source: Expression = ZERO
    ) -> "Form":
        parts = {key: part for key, part in parts.items() if not part.is_zero()}
        if denominator.is_one():
            return Form(parts, denominator, source)
        common = denominator
        for part in parts.values():
            common = common.gcd(part)
        common = common * (denominator / common).leading_coefficient()
        parts = {key: part / common for key, part in parts.items()}
        return Form(parts, denominator / common, source)

    @property
    def has_unknown(self) -> bool:
        return any(key != CONSTANT for key in self.parts)

    @property
    def has_source(self) -> bool:
        return self.source != ZERO

    @property
    def is_zero(self) -> bool:
        return not self.parts and not self.has_source

    @property
    def operator(self) -> "Form":
        """The terms that have an unknown."""
        parts = {key: part for key, part in self.parts.items() if key != CONSTANT}
        return Form.reduced(parts, self.denominator)

    @property
    def known(self) -> Expression:
        """The terms that have no unknown."""
        if CONSTANT not in self.parts:
            return self.source
        divisor = expressions.reciprocal(from_polynomial(self.denominator))
        constant = expressions.product(from_polynomial(self.constant), divisor)
        return expressions.total(constant, self.source)

    @property
    def number(self) -> Fraction | None:
        """The value, if the form is a plain number."""
        if self.has_source:
            return None
        if not self.parts:
            return Fraction(0)
        if self.has_unknown or not (self.denominator.is_one() and self.constant.is_constant()):
            return None
        value = self.constant.leading_coefficient()
        return Fraction(int(value.p), int(value.q))

    @property
    def constant(self) -> fmpq_mpoly:
        return self.parts.get(CONSTANT, self.denominator * 0)

    def __neg__(self) -> "Form":
        parts = {key: -part for key, part in self.parts.items()}
        return Form(parts, self.denominator, expressions.negative(self.source))

    def __add__(self, other: "Form") -> "Form":
        common = self.denominator.gcd(other.denominator)
        mine, theirs = other.denominator / common, self.denominator / common
        parts = {key: _product(part, mine) for key, part in self.parts.items()}
        for key, part in other.parts.items():
            parts[key] = _checked(_product(part, theirs) + parts.get(key, 0))
        source = expressions.total(self.source, other.source) if other.has_source else self.source
        return Form.reduced(parts, _product(self.denominator, mine), source)

    def __sub__(self, other: "Form") -> "Form":
        return self + -other

    def scaled(self, factor: "Form") -> "Form":
        """The product with a form that has no unknown, and no source if this one has an unknown."""
        if factor.has_source:
            return Form.reduced({}, self.denominator, expressions.product(self.known, factor.known))
        source = expressions.product(self.source, factor.known) if self.has_source else ZERO
        parts = {key: _product(part, factor.constant) for key, part in self.parts.items()}
        return Form.reduced(parts, _product(self.denominator, factor.denominator), source)

    def reciprocal(self) -> "Form":
        """One over a non-zero form that has no unknown."""
        if self.has_source:
            return Form.reduced({}, self.denominator, expressions.reciprocal(self.known))
        return Form.reduced({CONSTANT: self.denominator}, self.constant)

    def differentiated(self, axis: int) -> "Form":
        """A derivative multiplies by its frequency, and removes the constant part."""
        frequency = self.denominator.context().gen(axis)
        parts = {key: part * frequency for key, part in self.parts.items() if key != CONSTANT}
        return Form.reduced(parts, self.denominator, self.source.derivative(axis))


def _product(left: fmpq_mpoly, right: fmpq_mpoly) -> fmpq_mpoly:
    if right.is_one():
        return left
    # Refuse before expanding: few of that many products of terms could merge.
    limits.TERMS.check(len(left) * len(right) // 100)
    product = _checked(left * right)
    limits.EXPONENT.check(int(product.total_degree()))
    return product


def _checked(polynomial: fmpq_mpoly) -> fmpq_mpoly:
    limits.TERMS.check(len(polynomial))
    for coefficient in polynomial.coeffs():
        check_size(max(abs(int(coefficient.p)), int(coefficient.q)))
    return polynomial
