"""The strengths of the leading terms at the tips of slits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from epgp.api.functionals import Sums, two_sided_normals
from epgp.arrays import Array
from epgp.inference.fitted import Fitted
from epgp.region import Boundary
from epgp.region.slits import slits_of
from epgp.solutions.singular.profiles import profiles

# The field is read at these shares of a slit's length from its tip. As many half powers of the
# distance pass through the readings.
_DISTANCES = 2e-3 / 4.0 ** np.arange(6)


@dataclass(frozen=True, eq=False)
class TipTerm:
    """At the distance r from the tip, the `quantity` has the term strength·r^exponent."""

    place: Array
    place_std: Array
    quantity: str
    exponent: float
    strength: complex
    std: float


def _term(fitted: Fitted, text: str, tip: Array, step: Array, exponent: float) -> TipTerm:
    positions, first = tip + np.outer(_DISTANCES, step), min(exponent - 0.5, 0.0)
    powers = np.arange(first, exponent, 1.0)
    powers = np.append(powers, exponent + np.arange(len(_DISTANCES) - len(powers)) / 2)
    weights = np.linalg.inv((_DISTANCES / _DISTANCES[0])[:, None] ** powers)[powers == exponent]
    weights /= (_DISTANCES[0] * np.linalg.norm(step)) ** exponent
    normals, gap = two_sided_normals(fitted.region, positions), fitted.region.face_gap
    sums = Sums(fitted.system.pde.integrand(text), positions[None], weights, normals[None], gap)
    # A wider stencil tells the error of the extrapolation.
    wider = replace(sums, positions=2 * sums.positions - tip, weights=weights / 2**exponent)
    strength, other = (own.terms(fitted).sum().item() for own in (sums, wider))
    std = float(np.hypot(sums.deviations(fitted)[0], abs(strength - other)))
    return TipTerm(tip, 0 * tip, text, exponent, strength, std)


def _holds(face: Boundary, unknown: int) -> bool:
    """Whether it gives the value of that unknown."""
    operators = (own.operator for own in face.constraints)
    return any(set(own.todok()) == {(0, unknown)} and own[unknown].is_number for own in operators)


def tip_terms(fitted: Fitted) -> Iterator[TipTerm]:
    """Of the jump of each unknown behind each tip; or, where the faces hold it, of the unknown
    ahead."""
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
