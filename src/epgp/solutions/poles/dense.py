"""The dense poles at given spots, with each of some courses in time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.poles import Poles, polynomial_product, side_by_side, summed
from epgp.basis.polynomials import exponents_up_to
from epgp.compute.features import Probe, features
from epgp.solutions.poles.families import Family, families, normalised, tempered
from epgp.solutions.poles.layout import Spots
from epgp.solutions.poles.reflections import with_images
from epgp.solutions.poles.switching import inverse_transform
from epgp.solutions.space import Space


@dataclass(frozen=True, eq=False)
class Courses:
    """How poles vary in scaled time: as exp(rate·t) for each of the `rates`.

    With an `onset` they are zero before it, and have that course at the distance of their depth.
    """

    rates: Array
    onset: float | None = None


STEADY = Courses(np.zeros(1, dtype=complex))


def multipoles(block: Poles, order: int) -> Poles:
    """The poles with the derivatives up to an order. Second ones in the last direction follow from
    the others, by the equation."""
    size, count = len(block.metric), block.coefficients.shape[-1]
    powers = exponents_up_to(order, range(size), size)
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
    block = tempered(block) if space.is_open else block
    if spots.across is None:
        return normalised(multipoles(block, spots.order))
    slopes = block.differentiated(np.tile(spots.across, (block.nodes, 1)))
    return normalised(side_by_side([block, slopes]))


def _blocks(space: Space, family: Family, spots: Spots, courses: Courses) -> Iterator[Poles]:
    if courses.onset is not None and family.diffuses:
        nodes, weights = inverse_transform(courses.rates, 1.5 - courses.onset)
        block = _at_rates(space, family, spots, nodes, courses.onset)
        terms = (
            block.coefficients[..., None]
            * np.tile(weights, (len(spots.depths), 1))[:, None, None, None, None]
        )
        terms = np.kron(np.eye(family.copies), terms.reshape(*terms.shape[:4], -1))
        yield replace(block, coefficients=terms, paired=False, onset=family.time).grouped(
            len(nodes)
        )
        return
    rates = courses.rates[courses.rates.real == 0]
    if family.copies == 2 and family.time is not None:
        rates = np.unique(np.append(rates, rates.conj()))
    others = (
        np.outer(rates, family.time_direction)
        if family.time is not None
        else np.zeros((1, family.metric.shape[1]))
    )
    is_flat = family.shape(others)[2] == 0
    for own in filter(len, (rates[is_flat], rates[~is_flat])):
        yield family.on_copies(_at_rates(space, family, spots, own, 0.0))


def decays(space: Space, block: Poles) -> Array:
    """Whether each function of a block's first node, with its images, decays at infinity."""
    size = space.system.dimension
    if block.rates.any():
        return np.ones(block.coefficients.shape[-1], dtype=bool)
    first = replace(with_images(block.take(slice(1)), space.images or ()), paired=False)
    rays = np.random.default_rng(0).standard_normal((6, size)) * block.metric.any(axis=0)
    near, far = (
        np.abs(features([first], [Probe(k * rays, space.system.identity)])).max(axis=0)
        for k in (1e2, 1e6)
    )
    return np.asarray(far <= 0.01 * near)


def _balanced(space: Space, block: Poles, anchor: Array) -> Poles:
    """The block with an equal and opposite pole at the `anchor` for each function that would not
    decay, as a source in the plane grows like a logarithm."""
    if (is_fine := decays(space, block)).all():
        return block
    centres = np.broadcast_to(space.system.frame.normalised(anchor), block.centres.shape)
    return summed(
        [block, replace(block, centres=centres, coefficients=-block.coefficients * ~is_fine)]
    )


def dense_poles(space: Space, spots: Spots, courses: Courses, anchor: Array) -> Sequence[Poles]:
    """The blocks of poles at some spots, with their nodes in the spots' order. In open space, the
    opposite poles that cancel any growth lie at the `anchor`, which may be any pole's place."""
    if space.images is None:
        return ()
    turned = (replace(f, radiation=f.radiation * spots.radiation) for f in families(space.system))
    blocks = (b for family in turned for b in _blocks(space, family, spots, courses))
    return [
        with_images(_balanced(space, b, anchor) if space.is_open else b, space.images)
        for b in blocks
    ]
