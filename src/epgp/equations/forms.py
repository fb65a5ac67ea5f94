"""Linear forms in the unknowns, with exact coefficients and arithmetic of bounded size."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from flint import fmpq_mpoly

from epgp.equations import limits
from epgp.equations.numbers import check_size

CONSTANT = -1
"""The key of the part of a form that multiplies no unknown."""


@dataclass(frozen=True)
class Form:
    """The sum over j of `parts[j] / denominator`, applied to unknown j.

    The parts are non-zero polynomials in the frequencies and the learned parameters. The
    denominator is a monic polynomial in the parameters that has no factor common to all parts.
    """

    parts: Mapping[int, fmpq_mpoly]
    denominator: fmpq_mpoly

    @staticmethod
    def reduced(parts: Mapping[int, fmpq_mpoly], denominator: fmpq_mpoly) -> "Form":
        parts = {key: part for key, part in parts.items() if not part.is_zero()}
        if denominator.is_one():
            return Form(parts, denominator)
        common = denominator
        for part in parts.values():
            common = common.gcd(part)
        common = common * (denominator / common).leading_coefficient()
        return Form({key: part / common for key, part in parts.items()}, denominator / common)

    @property
    def has_unknown(self) -> bool:
        return any(key != CONSTANT for key in self.parts)

    @property
    def number(self) -> Fraction | None:
        """The value, if the form is a plain number."""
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
        return Form({key: -part for key, part in self.parts.items()}, self.denominator)

    def __add__(self, other: "Form") -> "Form":
        common = self.denominator.gcd(other.denominator)
        mine, theirs = other.denominator / common, self.denominator / common
        parts = {key: _product(part, mine) for key, part in self.parts.items()}
        for key, part in other.parts.items():
            parts[key] = _checked(_product(part, theirs) + parts.get(key, 0))
        return Form.reduced(parts, _product(self.denominator, mine))

    def __sub__(self, other: "Form") -> "Form":
        return self + -other

    def scaled(self, factor: "Form") -> "Form":
        """The product with a form that has no unknown."""
        parts = {key: _product(part, factor.constant) for key, part in self.parts.items()}
        return Form.reduced(parts, _product(self.denominator, factor.denominator))

    def reciprocal(self) -> "Form":
        """One over a non-zero form that has no unknown."""
        return Form.reduced({CONSTANT: self.denominator}, self.constant)

    def differentiated(self, frequency: fmpq_mpoly) -> "Form":
        """A derivative multiplies by its frequency, and removes the constant part."""
        parts = {key: part * frequency for key, part in self.parts.items() if key != CONSTANT}
        return Form.reduced(parts, self.denominator)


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
