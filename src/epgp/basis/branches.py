"""Solutions in the plane that have a branch cut: functions of a complex coordinate, or Bessel's."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from scipy import special

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.basis.poles import polynomial_product
from epgp.basis.polynomials import PolynomialMatrix
from epgp.precision import VANISHING

# Taylor coefficients, lowest first.
Series = list[Array]
Form = Literal["pole", "logarithm", "integral", "step"]


def _times(first: Series, second: Series) -> Series:
    sums = (sum(first[j] * second[k - j] for j in range(k + 1)) for k in range(len(first)))
    return list(map(np.asarray, sums))


def _power(base: Series, exponent: Array | float) -> Series:
    """The power of a series, by Miller's recurrence."""
    found = [1 / base[0] if np.all(exponent == -1) else np.exp(exponent * np.log(base[0]))]
    for k in range(1, len(base)):
        terms = ((exponent * j - (k - j)) * base[j] * found[k - j] for j in range(1, k + 1))
        found.append(sum(terms) / (k * base[0]))
    return found


def _logarithm(base: Series) -> Series:
    slopes = _times([k * own for k, own in enumerate(base)][1:], _power(base, -1))
    return [np.log(base[0]), *(own / k for k, own in enumerate(slopes, 1))]


def _variable(start: Array, length: int) -> Series:
    """The Taylor series of start + ε."""
    return [start, *(np.array(float(k == 1)) for k in range(1, length))]


def uniformised(zeta: Array, is_endless: bool, length: int = 1) -> Series:
    """The Taylor series of the uniformising variable w, in which both faces of a cut are one smooth
    curve: √ζ for an endless cut, and otherwise Joukowski's variable (√ζ + √(ζ + 1))²."""
    root = _power(_variable(zeta, length), 0.5)
    if is_endless:
        return root
    sums = [a + b for a, b in zip(root, _power(_variable(zeta + 1, length), 0.5), strict=True)]
    return _times(sums, sums)


@dataclass(frozen=True, eq=False, kw_only=True)
class Branched(Block):
    """Functions of ζ = coordinates·(x − centre), which is negative on the cut. Within the `gap` of
    the cut, in scaled units, they are the mean of its two sides."""

    centre: Array  # (d,)
    coordinates: Array  # (G, d), whose imaginary parts are positive multiples of each other
    parameters: Array  # (n, ...), of the nodes
    gap: float

    def take(self, nodes: Array | slice) -> Self:
        return replace(super().take(nodes), parameters=self.parameters[nodes])

    @abstractmethod
    def _terms(self, zeta: Array, offsets: Array) -> Array: ...

    def terms(self, points: Array) -> Array:
        """The basis functions that the coefficients multiply: (points, n, G, M)."""
        offsets = points - self.centre
        zeta = (offsets @ self.coordinates.T)[:, None]
        least = self.gap * np.linalg.norm(self.coordinates.imag, axis=1)
        is_on = np.abs(zeta.imag[:, 0, 0]) <= least[0]
        # The branch points themselves are read a little aside, so that every value is finite.
        is_end = np.minimum(np.abs(zeta), np.abs(zeta + 1)) <= least
        zeta.imag[is_on] = np.where(is_end, least, VANISHING)[is_on]
        found = self._terms(zeta, offsets)
        if is_on.any():
            found[is_on] = (found[is_on] + self._terms(zeta[is_on].conj(), offsets[is_on])) / 2
        return found


@dataclass(frozen=True, eq=False, kw_only=True)
class Analytic(Branched):
    """The functions Σ B·ηʲ·f⁽ᵏ⁾(ζ), with the `exponents` (j, k), and η = Im ζ of the first image.

    A node's parameters a, b, p and n give f = ζᵃ·(ζ + 1)ᵇ·g(w), with g of one `form`:

    - "pole": (w − p)⁻ⁿ;
    - "logarithm": p + log w + n/2w², which for n = 1 is flat at the tips;
    - "integral": the integral of p + log w over 2ζ + 1;
    - "step": log(1 − p/w).

    The cut ends at ζ = −1 unless it `is_endless`.
    """

    is_endless: bool
    form: Form = "pole"

    def _of_w(self, zeta: Array, p: Array, n: Array, length: int) -> Series:
        w = uniformised(zeta, self.is_endless, length)
        if self.form == "pole":
            return _power([w[0] - p if p.any() else w[0], *w[1:]], -n.real)
        inverse = _power(w, -1)
        if self.form == "step":
            return _logarithm([(k == 0) - p * own for k, own in enumerate(inverse)])
        found = _logarithm(w)
        found[0] = found[0] + p
        if self.form == "logarithm":
            return [a + n * b / 2 for a, b in zip(found, _times(inverse, inverse), strict=True)]
        raised = _times(_variable(zeta + 0.5, length), found)
        return [2 * a - (b - c) / 2 for a, b, c in zip(raised, w, inverse, strict=True)]

    def apply(self, operator: PolynomialMatrix) -> Analytic:
        """The operator's action, by the product rule: ∂ lowers j, or raises k."""
        rows, columns = self.exponents.max(axis=0) + 1
        columns += operator.exponents.sum(axis=1).max()
        own = np.zeros((rows, columns, *self.coefficients[:, :, 0].shape), dtype=complex)
        own[tuple(self.exponents.T)] = np.moveaxis(self.coefficients, 2, 0)
        found = np.zeros((*own.shape[:4], operator.rows, own.shape[-1]), dtype=complex)
        for orders, matrix in zip(operator.exponents, operator.coefficients, strict=True):
            part = matrix @ own
            for axis in np.repeat(np.arange(len(orders)), orders):
                raised = np.roll(part, 1, axis=1) * self.coordinates[:, axis, None, None]
                slopes = np.arange(1, rows) * self.coordinates[0, axis].imag
                raised[:-1] += (part[1:].T * slopes).T
                part = raised
            found += part
        is_used = np.asarray(found.any(axis=(2, 3, 4, 5)))
        is_used[0, 0] |= not is_used.any()
        terms = np.ascontiguousarray(np.moveaxis(found[is_used], 0, 2))
        return replace(self, exponents=np.argwhere(is_used), coefficients=terms)

    def _terms(self, zeta: Array, offsets: Array) -> Array:
        length = self.exponents[:, 1].max() + 1
        a, b, p, n = self.parameters.T[..., None]
        factors = [
            _power(_variable(zeta + shift, length), own if np.ptp(own) else own[0])
            for shift, own in ((0, a), (1, b))
            if own.any()
        ]
        if n.any() or self.form != "pole":
            factors.append(self._of_w(zeta, p, n, length))
        f, *others = factors or [_power(_variable(zeta, length), 0.0)]
        for other in others:
            f = _times(f, other)
        found = np.empty((len(zeta), *self.coefficients.shape[:3]), dtype=complex)
        for place, (j, k) in enumerate(self.exponents.tolist()):
            found[..., place] = f[k] * (math.factorial(k) * zeta.imag[..., :1] ** j)
        return found


@dataclass(frozen=True, eq=False, kw_only=True)
class FourierBessel(Branched):
    """The functions exp(z·(x − centre))·B(∂_ζ, ∂_ζ̄) I_λ(κ|ζ|)·exp(iλ·arg ζ), for the `rate` κ.

    The frequencies are z, and the parameters are the real orders λ.
    """

    rate: complex

    def apply(self, operator: PolynomialMatrix) -> FourierBessel:
        directions = np.vstack([self.coordinates, self.coordinates.conj()])
        own = self.exponents, self.coefficients
        exponents, terms = polynomial_product(operator.expanded(self.frequencies, directions), own)
        return replace(self, exponents=exponents, coefficients=terms)

    def _terms(self, zeta: Array, offsets: Array) -> Array:
        """∂_ζ lowers the order and ∂_ζ̄ raises it, each with the factor κ/2."""
        orders = self.parameters[:, None, None] + np.diff(self.exponents)[:, 0]
        zeta = zeta[..., None]
        sizes = bessel_i(orders, self.rate, np.abs(zeta)) * (self.rate / 2) ** self.exponents.sum(1)
        drifts = np.tensordot(offsets, self.frequencies, (1, 2))[..., None]
        return np.asarray(sizes * np.exp(1j * orders * np.angle(zeta) + drifts))


def bessel_i(orders: Array, rate: complex, radii: Array) -> Array:
    """The modified Bessel function I_ν(κr). A real or an imaginary κ is passed as a real argument,
    which is several times faster."""
    if rate.real:
        return np.asarray(special.iv(orders, (rate if rate.imag else rate.real) * radii))
    turns = np.exp(0.5j * np.pi * np.sign(rate.imag) * orders)
    return np.asarray(turns * special.jv(orders, abs(rate) * radii))
