"""Exact numbers. A rounded coefficient can merge two varieties or lose a polarisation."""

import math
import re
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from numbers import Complex, Rational, Real

import sympy

from epgp.equations import limits
from epgp.errors import EquationError

DECIMAL = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[ T][0-9]{2}(?::[0-9]{2}){1,2}(?:Z|[+-][0-9]{2}:[0-9]{2})?)?"
_RATIO = re.compile(rf"([+-]?{DECIMAL})(?:\s*/\s*({DECIMAL}))?")
_COMPLEX = re.compile(rf"([+-]?{DECIMAL}(?=[+-]))?([+-]?{DECIMAL})\*?[ij]")

PI = Fraction("3.14159265358979323846264338328")


def read_decimal(text: str) -> Fraction:
    """The exact value of a literal such as `2.5e-3`."""
    limits.DIGITS.check(len(text))
    limits.DIGITS.check(abs(int(text.lower().partition("e")[2] or 0)))
    return Fraction(text)


def read_date(text: str) -> Fraction:
    """Seconds since 1970, as a dated variable counts them. With no zone, the date is in UTC."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError as error:
        raise EquationError(f"`{text}` is no date: {error}. Write YYYY-MM-DD HH:MM.") from None
    return Fraction(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def check_size(number: int) -> None:
    """Refuse an integer with too many digits, without writing it out."""
    limits.DIGITS.check(int(number.bit_length() * math.log10(2)))


def snap(value: sympy.Float) -> Fraction:
    """A SymPy float to 15 digits, which undoes the rounding in sums such as 0.1 + 0.2."""
    return read_decimal(str(sympy.Float(value, 15)))


def _exact_real(value: object) -> Fraction | None:
    if isinstance(value, Rational) and not isinstance(value, bool):
        exact = Fraction(int(value.numerator), int(value.denominator))
        check_size(max(abs(exact.numerator), exact.denominator))
        return exact
    if isinstance(value, sympy.Expr) and value.is_number:
        return snap(value.evalf(20)) if value.is_real else None
    if isinstance(value, str | Real | Decimal):
        text = str(value).strip()
        limits.DIGITS.check(len(text))
        if (match := _RATIO.fullmatch(text)) and (divisor := read_decimal(match[2] or "1")):
            return read_decimal(match[1]) / divisor
    return None


def _parts(value: object) -> tuple[object, object]:
    if isinstance(value, sympy.Expr) and value.is_number and value.is_finite:
        return value.as_real_imag()  # type: ignore[no-any-return]
    if isinstance(value, str) and (match := _COMPLEX.fullmatch(value.replace(" ", "")[:5000])):
        return match[1] or 0, match[2]
    is_complex = isinstance(value, Complex) and not isinstance(value, Real)
    return (value.real, value.imag) if isinstance(value, Complex) and is_complex else (value, 0)


def exact_value(name: str, value: object) -> sympy.Expr:
    """The number that a user means, with rational parts. A float is its shortest decimal form."""
    real, imaginary = map(_exact_real, _parts(value))
    if real is None or imaginary is None:
        raise EquationError(
            f"The parameter `{name}` is {value!r:.60}. Give a finite number, a fraction such as "
            '"1/3", or Unknown() to learn it.'
        )
    return sympy.Rational(real) + sympy.I * sympy.Rational(imaginary)


def as_number(value: sympy.Expr) -> complex:
    """A float, unless the value is complex."""
    return float(value) if value.is_real else complex(value)
