"""The strengths of the leading terms at the tips of slits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from epgp.api.functionals import WeightedSums, two_sided_normals
from epgp.arrays import Array
from epgp.basis.system import System
from epgp.inference.fitted import Fitted
from epgp.region import Boundary
from epgp.region.skin import is_within
from epgp.region.slits import slits_of
from epgp.solutions.singular.profiles import profiles

# The stencils that are tried: their reach from the tip as a share of the slit's length, their
# number of terms, and the step between those terms' powers, which is 1 for most faces.
_REACHES, _TERMS, _RISES = (2e-3, 0.04, 0.2, 0.5), (2, 3, 6), (0.5, 1.0)
# The places at which a stencil reads the jump: twice its most terms.
_POINTS = 12
# The error from missed conditions is read at this share of the slit's length, and multiplied by the
# margin.
_CLEAR, _MARGIN = 0.1, 3.0


@dataclass(frozen=True, eq=False)
class TipTerm:
    """At the distance r from the tip, the `quantity` has the term strength·r^exponent."""

    place: Array
    place_std: Array
    quantity: str
    exponent: float
    strength: complex
    std: float


def _tip_near(fitted: Fitted, tip: Array, system: System) -> Array:
    """Where a tip lies at other values of the coefficients."""
    if not fitted.system.pde.tips(fitted.conditions):
        return tip
    slits = slits_of(replace(fitted, system=system).region)
    tips = (end for own in slits for end in own.ends[own.is_tip])
    return min(tips, key=lambda own: np.abs(own - tip).sum(), default=tip)


def _stencil(exponent: float, reach: float, terms: int, rise: float) -> tuple[Array, Array]:
    """Distances r, and the least-squares weights that extract c₀ from values of the series Σ
    cₖ·r^(exponent + k·rise). Whole powers below `exponent` are fitted too, for the smooth field."""
    powers = np.append(exponent + rise * np.arange(terms), np.arange(0, exponent))
    distances = np.linspace(0.25, 1, _POINTS) ** 2
    return reach * distances, np.linalg.pinv(distances[:, None] ** powers)[0] / reach**exponent


def _term(fitted: Fitted, text: str, tip: Array, step: Array, exponent: float) -> TipTerm:
    """A tip's leading term, by the stencil with the least total error. A narrow one extrapolates
    best, but readings say little so near the tip."""
    normal = two_sided_normals(fitted.region, tip + _CLEAR * step[None])
    integrand, unit = fitted.system.pde.integrand(text), np.linalg.norm(step) ** exponent

    def sums(tip: Array, stencils: Sequence[tuple[Array, Array]]) -> WeightedSums:
        distances, weights = map(np.array, zip(*stencils, strict=True))
        positions = tip + distances[..., None] * step
        gap = fitted.region.face_gap
        return WeightedSums(integrand, positions, weights / unit, normal + 0 * positions, gap)

    reaches = [own for own in _REACHES if is_within(fitted.region, tip + own * step[None])]
    kinds = list(product(reaches, _TERMS, _RISES))
    stencils = [_stencil(exponent, *own) for own in kinds]
    # One more term, and a narrower stencil, tell the error of the extrapolation.
    longer = [_stencil(exponent, reach, terms + 1, rise) for reach, terms, rise in kinds]
    narrower = [_stencil(exponent, reach / 2, terms, rise) for reach, terms, rise in kinds]
    every = sums(tip, stencils + longer + narrower).terms(fitted).sum(axis=1).reshape(3, -1)
    place = partial(_tip_near, fitted, tip)
    spreads = sums(tip, stencils).spread(fitted, lambda system: sums(place(system), stencils))
    errors = np.hypot(spreads, 2 * np.abs(every[1:] - every[0]).max(axis=0))
    # What the fit misses solves the equations too, and so has the same powers.
    clear = np.array([_CLEAR]), np.array([_MARGIN / _CLEAR**exponent])
    std = float(np.hypot(errors.min(), sums(tip, [clear]).missed(fitted)[0]))
    pairs = fitted.coefficients.alternatives if fitted.coefficients else ()
    moves = np.reshape([place(a.system) - place(b.system) for a, b in pairs], (-1, len(tip)))
    strength = every[0, errors.argmin()].item()
    return TipTerm(tip, np.linalg.norm(moves, axis=0) / 2, text, exponent, strength, std)


def _holds(face: Boundary, unknown: int) -> bool:
    """Whether a face prescribes the value of that unknown: a Dirichlet condition."""
    operators = (own.operator for own in face.constraints)
    return any(set(own.todok()) == {(0, unknown)} and own[unknown].is_number for own in operators)


def tip_terms(fitted: Fitted) -> Iterator[TipTerm]:
    """For each tip and unknown, the leading term of the jump across the slit; or, where the faces
    prescribe the unknown, that of its value ahead of the tip."""
    system, pde = fitted.system, fitted.system.pde
    slits = slits_of(fitted.region) if any("where" in own for own in fitted.conditions) else []
    for slit in slits:
        for tip, sign in zip(slit.ends[slit.is_tip], (1, -1), strict=False):
            layer = system.partition.shares(tip[None]).argmax() if system.partition else None
            own = system if layer is None else replace(system, pde=[*pde.layers.values()][layer])
            if (found := profiles(own)) is None:
                continue
            for place, name in enumerate(pde.unknowns):
                exponent = found.energy_order - 0.5 - int(found.offsets[place])
                is_held = any(_holds(face, place) for face in slit.faces)
                text, way = (name, -sign) if is_held else (f"jump({name})", sign)
                yield _term(fitted, text, tip, way * slit.step, exponent)
