"""The singular solutions at given spots, for every course in time that a level allows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.poles import Poles, polynomial_product, side_by_side
from epgp.basis.polynomials import exponents_up_to
from epgp.solutions.poles.families import Family, decaying, families, normalised
from epgp.solutions.poles.layout import Spots
from epgp.solutions.poles.reflections import with_images
from epgp.solutions.poles.switching import Pulse, inverse_transform
from epgp.solutions.space import Space


@dataclass(frozen=True, eq=False)
class Courses:
    """How poles vary in scaled time: as exp(rate·t) for each of the `rates`.

    With an `onset` they are zero before it, and have that course at the distance of their depth.
    """

    rates: Array
    onset: float | None = None

    @property
    def profiles(self) -> list[list[Pulse]]:
        phases = ((rate, size) for rate in self.rates for size in (1, 1j)[: 1 + bool(rate.imag)])
        return [[Pulse(rate, size)] for rate, size in phases]


STEADY = Courses(np.zeros(1, dtype=complex))


def _multipoles(block: Poles, spots: Spots) -> Poles:
    """Second derivatives in the last direction follow from the others, by the equation."""
    size, count = len(block.metric), block.coefficients.shape[-1]
    if spots.across is not None:
        return side_by_side([block, block.differentiated(np.tile(spots.across, (block.nodes, 1)))])
    powers = exponents_up_to(spots.order, range(size), size)
    powers = powers[powers[:, -1] < 2]
    picks = np.kron(np.eye(len(powers))[:, None], np.eye(count))
    exponents, terms = polynomial_product((block.exponents, block.coefficients), (powers, picks))
    return replace(block, exponents=exponents, coefficients=terms)


def _at_rates(space: Space, family: Family, spots: Spots, rates: Array, start: float) -> Poles:
    """A node for each spot and each rate, on one copy."""
    centres = np.repeat(space.system.frame.normalised(spots.positions), len(rates), axis=0)
    others = np.zeros(centres.shape, dtype=complex)
    if family.time is not None:
        centres[:, family.time], others[:, family.time] = start, np.tile(rates, len(spots.depths))
    block = family.poles(centres, others, np.repeat(spots.depths, len(rates)))
    return normalised(_multipoles(decaying(block) if space.is_open else block, spots))


def _blocks(space: Space, family: Family, spots: Spots, courses: Courses) -> Iterator[Poles]:
    if courses.onset is not None and family.diffuses:
        nodes, weights = inverse_transform(courses.profiles, 1.5 - courses.onset)
        block = _at_rates(space, family, spots, nodes, courses.onset)
        terms = block.coefficients[..., None] * np.tile(weights, (len(spots.depths), 1))[:, None, None, None, None]
        terms = np.kron(np.eye(family.copies), terms.reshape(*terms.shape[:4], -1))
        yield replace(block, coefficients=terms, paired=False, onset=family.time).grouped(len(nodes))
        return
    rates = courses.rates[courses.rates.real == 0]
    if family.copies == 2 and family.time is not None:
        rates = np.unique(np.append(rates, rates.conj()))
    others = np.outer(rates, family.time_direction) if family.time is not None else np.zeros((1, family.metric.shape[1]))
    is_flat = family.shape(others)[2] == 0
    for own in filter(len, (rates[is_flat], rates[~is_flat])):
        yield family.on_copies(_at_rates(space, family, spots, own, 0.0))


def dense_poles(space: Space, spots: Spots, courses: Courses) -> Sequence[Poles]:
    """In each block, the features are in the order of the spots."""
    if space.images is None:
        return ()
    blocks = (b for family in families(space.system) for b in _blocks(space, family, spots, courses))
    return [with_images(block, space.images) for block in blocks]
