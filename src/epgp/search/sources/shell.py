"""Equivalent sources: shells of poles round the domain, at depths that double."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from epgp.arrays import Array
from epgp.basis.blocks import basis_size, split_weights
from epgp.model.poles import PoleTerm, pole_term
from epgp.model.terms import Term, fixed_term
from epgp.search.sources.hull import Hull
from epgp.solutions.poles.dense import STEADY, dense_poles
from epgp.solutions.poles.layout import Spots

# The deepest shell; depth over spacing; and how many depths from the data a pole still matters.
_DEEPEST, _DENSITY, _REACH = 4.0, 1.0, 2.5
# The features of a shell, at first and at most; and the readings that a patch needs for a variance.
_FIRST_FEATURES, _MOST_FEATURES, _PATCH_READINGS = 1300, 4000, 40
# Leverages: that of a face which is in use, and the mean of one that needs finer poles.
_IN_USE, _CROWDED = 0.5, 0.15


def _shell(hull: Hull, depth: float) -> tuple[Array, Array]:
    """Scaled places on the faces of the enlarged box, and the number of each one's face."""
    frame, units = hull.data.space.system.frame, np.linalg.norm(hull.metric, axis=0)
    box = frame.normalised(hull.data.problem.box) + np.outer([-1, 1], depth / units)
    counts = np.ceil((box[1] - box[0]) * units * _DENSITY / depth).astype(int)
    lines = [
        low + (high - low) * (np.arange(n) + 0.5) / n
        for low, high, n in zip(*box, counts, strict=True)
    ]
    faces = [
        np.stack(np.meshgrid(*lines[:axis], box[end, axis], *lines[axis + 1 :]), -1).reshape(
            -1, len(units)
        )
        for axis, end in itertools.product(range(len(units)), range(2))
    ]
    places, face = np.concatenate(faces), np.repeat(np.arange(len(faces)), list(map(len, faces)))
    # Poles only beneath the readings would let the field sag between them.
    kept = (hull.distances(places) < _REACH * depth) & hull.admits(places)
    return places[kept], face[kept]


def _faces(hull: Hull, places: Array, face: Array, depth: float) -> Iterator[Spots]:
    """The poles on each face, in patches that each have a variance of their own."""
    patch = 2 * (_PATCH_READINGS / hull.data.held.size) ** (1 / (len(hull.metric) - 1))
    cells = np.round(places @ hull.metric.T / max(patch, 3 * depth)) * (patch < 0.8)
    for own in (face == number for number in np.unique(face)):
        sites = np.unique(cells[own], axis=0, return_inverse=True)[1].ravel()
        positions = hull.data.space.system.frame.positions(places[own])
        yield Spots(positions, np.full(len(sites), depth), sites)


def shell_term(hull: Hull, variance: float) -> list[PoleTerm]:
    """Shells at depths that halve, for as long as their poles stay few enough."""
    found, spots = list[PoleTerm](), list[Spots]()
    for depth in _DEEPEST / 2 ** np.arange(8):
        spots += _faces(hull, *_shell(hull, depth), depth)
        wider = pole_term(hull.data.space, spots, STEADY, variance / 10, "shell")
        if found and wider[0].size > min(_FIRST_FEATURES, 300 + 2 * hull.data.size):
            break
        found = wider
    return found


def _by_spot(term: PoleTerm, values: Array) -> list[Array]:
    """For each set of spots, a number of each feature as (spots, functions)."""
    parts, count = split_weights(term.basis, values), len(term.basis) // len(term.spots)
    return [
        np.hstack(
            [part.reshape(len(own.site), -1) for part in parts[place * count : (place + 1) * count]]
        )
        for place, own in enumerate(term.spots)
    ]


def crowding(term: PoleTerm, leverages: Array) -> float:
    """The mean leverage of the shallowest poles, on the face where their leverages sum highest."""
    finest = min(own.depths[0] for own in term.spots)
    pairs = zip(term.spots, _by_spot(term, leverages), strict=True)
    return float(max((own for spots, own in pairs if spots.depths[0] == finest), key=np.sum).mean())


def finer_shell(hull: Hull, term: PoleTerm, leverages: Array) -> PoleTerm | None:
    """The shell without its idle faces, and with a shallower layer on faces of high leverage."""
    space, frame, needs = hull.data.space, hull.data.space.system.frame, _by_spot(term, leverages)
    finest = min(own.depths[0] for own in term.spots)

    def located(spots: Sequence[Spots], stretch: float = 0.0) -> Array:
        places = frame.normalised(np.vstack([own.positions for own in spots])) @ hull.metric.T
        return np.column_stack([places, stretch * np.log(np.hstack([own.depths for own in spots]))])

    kept = [spots for spots, own in zip(term.spots, needs, strict=True) if own.sum() > _IN_USE]
    pairs = [
        (spots, own.mean())
        for spots, own in zip(term.spots, needs, strict=True)
        if spots.depths[0] == finest
    ]
    parents = KDTree(located([spots for spots, _ in pairs])[:, :-1])
    is_crowded = np.concatenate(
        [np.full(len(spots.site), need > _CROWDED) for spots, need in pairs]
    )
    width = term.size / sum(len(own.site) for own in term.spots)
    room = _MOST_FEATURES / width - sum(len(own.site) for own in kept)
    for depth in finest / np.array([2, 1.7, 1.4]):
        places, face = _shell(hull, depth)
        chosen = is_crowded[parents.query(places @ hull.metric.T)[1]]
        # Poles that are shallower than the gaps between readings fit each track by itself, and
        # leave nothing between the tracks (Dampney, Geophysics 1969).
        if 0 < chosen.sum() <= room and depth > 0.9 * hull.fill_distance:
            break
    else:
        return None
    spots = [*kept, *_faces(hull, places[chosen], face[chosen], depth)]
    (new,) = pole_term(space, spots, STEADY, float(np.exp(term.hyperprior.mean[0])), "shell")
    # Each pole starts with the variance of the nearest old one, and a new one with less.
    old = np.concatenate([own.mean(axis=1) for own in _by_spot(term, term.log_variances)])
    gaps, nearest = KDTree(located(term.spots, 10)).query(located(spots, 10))
    wanted, starts = np.zeros(new.size), np.cumsum([0, *(len(own.site) for own in spots)])
    for start, own in zip(starts, _by_spot(new, np.arange(new.size)), strict=False):
        wanted[own] = (old[nearest] - 3.0 * (gaps > 1))[start : start + len(own), None]
    theta = np.linalg.lstsq(new.membership, wanted - new.shifts)[0]
    return replace(new, theta=theta, price=term.price)


def shell_depths(hull: Hull, variance: float) -> Iterator[Term]:
    """Each of the coarser shells by itself, with about that variance at the domain."""
    for term in shell_term(hull, 1.0):
        for _, alike in itertools.groupby(term.spots, lambda spots: spots.depths[0]):
            blocks = [
                b
                for spots in alike
                for b in dense_poles(hull.data.space, spots, STEADY, term.spots[0].positions[0])
            ]
            yield fixed_term("reserve", blocks, np.log(variance / np.sqrt(basis_size(blocks))))
