"""Evaluation of poles: a ladder of radial functions, and its derivatives."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from epgp.arrays import Array
from epgp.basis.poles import Poles

# A pole itself is read at this distance, so that every value is finite.
_NEAREST = 1e-14
_NEGLIGIBLE, _LARGEST = -45.0, 100.0


def _power(order: float, squares: Array) -> Array:
    """g_ν for κ = 0, from r²."""
    if order > 0 or order % 1:
        return np.asarray(2 ** (order - 1) * math.gamma(order) * squares**-order)
    count = int(-order)
    logarithm = 0.5 * (np.log(squares) - sum(1 / j for j in range(1, count + 1)))
    return np.asarray(-((-squares / 2) ** count) / math.factorial(count) * logarithm)


def _scaled_bessel(order: int, arguments: Array) -> Array:
    """exp(z)·K_n(z). The functions of a real argument are several times faster."""
    if not arguments.imag.any():
        return np.asarray((special.k0e, special.k1e)[order](arguments.real))
    if not arguments.real.any():
        x = np.abs(arguments.imag)
        first, second = ((special.j0, special.y0), (special.j1, special.y1))[order]
        values = np.pi / 2 * 1j ** (order + 1) * (first(x) + 1j * second(x)) * np.exp(-1j * x)
        return np.asarray(np.where(arguments.imag < 0, values, values.conj()))
    return np.asarray(special.kve(order, arguments))


def ladder(order: float, count: int, rates: Array, squares: Array) -> list[Array]:
    """exp(κr)·g at ν = order, order + 1 and so on. Each is −d/d(r²/2) of the one before."""
    if not rates.any():
        rungs = [_power(order, squares)]
        for below in order + np.arange(count - 1):
            rungs.append(
                2 * below * rungs[-1] / squares if below > 0 else _power(below + 1, squares)
            )
        return rungs
    radii, orders = np.sqrt(squares), order + np.arange(count)
    if order % 1:
        known = {-0.5: np.sqrt(np.pi / 2) / rates, 0.5: np.sqrt(np.pi / 2) / radii}
    else:
        known = {0.0: _scaled_bessel(0, rates * radii)}
        if orders.any():
            known[1.0] = _scaled_bessel(1, rates * radii) * rates / radii
    while (top := max(known)) < np.abs(orders).max():
        known[top + 1] = (rates**2 * known[top - 1] + 2 * top * known[top]) / squares
    return [known[n] if n >= 0 else known[-n] * (rates / radii) ** (2 * n) for n in orders]


def _hermite_terms(powers: list[int]) -> Iterator[tuple[float, list[int], int]]:
    """∂^β g_ν = Σ factor·ξ^α·g_{ν+n}: each factor, α and n."""
    for pairs in itertools.product(*(range(power // 2 + 1) for power in powers)):
        step = sum(powers) - sum(pairs)
        left = [p - 2 * k for p, k in zip(powers, pairs, strict=True)]
        below = math.prod(map(math.factorial, (*pairs, *left))) * 2 ** sum(pairs)
        yield (-1) ** step * math.prod(map(math.factorial, powers)) / below, left, step


def _derivatives(block: Poles, offsets: list[Array], squares: Array, rates: Array) -> Array:
    expansions = [list(_hermite_terms(orders)) for orders in block.exponents.tolist()]
    steps = [step for terms in expansions for *_, step in terms]
    rungs = ladder(block.order + min(steps), max(steps) - min(steps) + 1, rates, squares)
    values = np.zeros((*squares.shape, len(expansions)), dtype=np.result_type(*rungs))
    powers = [
        list(itertools.accumulate([offset] * top, np.multiply))
        for offset, top in zip(offsets, block.exponents.max(axis=0), strict=True)
    ]
    for place, terms in enumerate(expansions):
        for factor, left, step in terms:
            factors = (own[power - 1] for own, power in zip(powers, left, strict=True) if power)
            values[..., place] += math.prod(factors, start=factor) * rungs[step - min(steps)]
    return values


def pole_terms(block: Poles, points: Array) -> Array:
    """What the coefficients multiply, at some points: (points, n, G, M)."""

    def apart(direction: Array) -> Array:
        axes = np.flatnonzero(direction)
        return np.asarray(
            sum((points[:, a, None, None] - block.centres[..., a]) * direction[a] for a in axes)
        )

    offsets = list(map(apart, block.metric))
    squares = np.maximum(sum(offset**2 for offset in offsets), _NEAREST**2)
    if not block.rates.any() and not block.frequencies.any() and block.onset is None:
        return _derivatives(block, offsets, squares, block.rates)
    logs = np.tensordot(points, block.frequencies, (1, 2))
    logs -= (block.frequencies * block.centres).sum(axis=2)
    logs -= block.rates * (np.sqrt(squares) - block.depths)
    live = logs.real > _NEGLIGIBLE
    if block.onset is not None:
        live &= apart(np.eye(points.shape[1])[block.onset]) > 1e-15
    logs.real = np.minimum(logs.real, _LARGEST)
    values = np.zeros((*live.shape, len(block.exponents)), dtype=complex)
    rates = np.broadcast_to(block.rates, live.shape)[live]
    found = _derivatives(block, [offset[live] for offset in offsets], squares[live], rates)
    values[live] = found * np.exp(logs[live])[:, None]
    return values
