"""Evaluation of poles: a ladder of radial functions, and its derivatives."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from epgp.arrays import Array
from epgp.basis.poles import Poles
from epgp.compute.bessel import scaled_bessels
from epgp.compute.circle import STEP, phasors
from epgp.precision import CANCELLED, ROUNDOFF

# A pole itself is read at this distance, so that every value is finite.
_NEAREST = CANCELLED
# In e-folds: a decay at which a term is skipped, and the growth at which it is capped.
_NEGLIGIBLE, _LARGEST = -45.0, 100.0


def _power(order: float, squares: Array) -> Array:
    """g_ν for κ = 0, from r²."""
    if order > 0 or order % 1:
        return np.asarray(2 ** (order - 1) * math.gamma(order) * squares**-order)
    count = int(-order)
    logarithm = 0.5 * (np.log(squares) - sum(1 / j for j in range(1, count + 1)))
    return np.asarray(-((-squares / 2) ** count) / math.factorial(count) * logarithm)


def ladder(order: float, count: int, rates: Array, squares: Array) -> list[Array]:
    """exp(κr)·g_ν for ν = order, order + 1 and so on, with g_ν = (κ/r)^ν·K_ν(κr), from the `rates`
    κ and the `squares` r². Each g is −d/d(r²/2) of the one before."""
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
        first, *second = scaled_bessels(rates * radii, 1 + bool(orders.any()))
        known = dict(
            zip((0.0, 1.0), [first, *(own * rates / radii for own in second)], strict=False)
        )
    while (top := max(known)) < np.abs(orders).max():
        known[top + 1] = (rates**2 * known[top - 1] + 2 * top * known[top]) / squares
    return [known[n] if n >= 0 else known[-n] * (rates / radii) ** (2 * n) for n in orders]


def _regular_ladder(order: float, count: int, rates: Array, squares: Array) -> list[Array]:
    """exp(−κr)·g_ν likewise, for the regular g_ν, which has ±I_ν in the place of K_ν. Its
    recurrence is stable downwards."""
    radii, top = np.sqrt(squares), order + count - 1
    arguments = rates * radii
    # Below this, the function is its value at the centre to rounding.
    ratios = np.maximum(1e-8 / np.abs(arguments), 1)
    turn = np.exp(np.abs(arguments.real) * ratios - arguments)
    rungs = [
        (-1) ** math.floor(own)
        * (rates / radii / ratios) ** own
        * special.ive(own, arguments * ratios)
        * turn
        for own in (top, top - 1)[:count]
    ]
    for own in top - np.arange(1, count - 1):
        rungs.append((squares * rungs[-2] - 2 * own * rungs[-1]) / rates**2)
    return rungs[::-1]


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
    radial = _regular_ladder if block.is_regular else ladder
    rungs = radial(block.order + min(steps), max(steps) - min(steps) + 1, rates, squares)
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
    # Most terms of a fast rate are negligible, so real numbers tell first which are not.
    paths = (np.sqrt(squares) - block.depths) * (1 if block.is_regular else -1)
    sizes, shifts = block.rates.real * paths, None
    if block.frequencies.any():
        shifts = np.tensordot(points, block.frequencies, (1, 2))
        shifts -= (block.frequencies * block.centres).sum(axis=2)
        sizes += shifts.real
    is_live = sizes > _NEGLIGIBLE
    if block.onset is not None:
        is_live &= apart(np.eye(points.shape[1])[block.onset]) > ROUNDOFF

    def picked(values: Array) -> Array:
        return np.asarray(np.broadcast_to(values, is_live.shape)[is_live])

    rates = picked(block.rates)
    phases = rates.imag * picked(paths)
    if shifts is not None:
        phases += picked(shifts.imag)
    factors = phasors(phases / STEP) * np.exp(np.minimum(picked(sizes), _LARGEST))
    found = _derivatives(block, list(map(picked, offsets)), picked(squares), rates)
    values = np.zeros((is_live.size, len(block.exponents)), dtype=complex)
    values[np.flatnonzero(is_live)] = found * factors[:, None]
    return values.reshape(*is_live.shape, len(block.exponents))
