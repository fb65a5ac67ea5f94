"""Learned poles: a few point sources outside the data, with the uncertainty of their places."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.poles import Poles, side_by_side, summed
from epgp.compute.features import features
from epgp.model.observations import Observations
from epgp.model.terms import Grouped, Hyperprior, Term
from epgp.precision import SLIGHT, TINY
from epgp.solutions.poles.families import Family, families
from epgp.solutions.poles.reflections import with_images
from epgp.solutions.space import Space


@dataclass(frozen=True)
class PoleKind:
    """The index of a family, whether it is differentiated, and the sign in its exp(±ikr)."""

    family: int
    is_dipole: bool
    radiation: int

    def _family(self, space: Space) -> Family:
        return replace(families(space.system)[self.family], radiation=self.radiation)

    def _slopes(self, space: Space, block: Poles) -> Poles:
        """The derivatives in each variable of space, in the user's units."""
        steps = (block.metric / space.system.frame.scale).T[list(self._family(space).axes)]
        return side_by_side(
            [block.differentiated(np.tile(step, (block.nodes, 1))) for step in steps]
        )

    def bare(self, space: Space, places: Array) -> Poles:
        """The poles without their images in the walls. They are normalised as the fundamental
        solution of (κ² − Δ)ᵐ in the user's units, such as e^{−κr}/4πr."""
        family, size = self._family(space), len(self._family(space).axes)
        block = family.poles(places, 0j * places, np.zeros(len(places)))
        stretch = abs(np.linalg.det(family.metric / space.system.frame.scale)) ** (
            1 - 2 * family.power / size
        )
        radial = (
            (2 * np.pi) ** (size / 2) * 2 ** (family.power - 1) * math.factorial(family.power - 1)
        )
        block = replace(block, coefficients=block.coefficients * stretch / radial)
        return family.on_copies(self._slopes(space, block) if self.is_dipole else block)

    def poles(self, space: Space, places: Array) -> Poles:
        """Poles of this kind at scaled places (n, d)."""
        return with_images(self.bare(space, places), space.images or ())

    def jacobian(self, space: Space, place: Array, weights: Array) -> Poles:
        """How the pole times its weights changes, for a unit of each scaled variable."""
        block = self.bare(space, place[None]).combined(weights[:, None])
        block = self._slopes(space, block)
        # A drift's exponential moves with the pole too, but that only changes the strength.
        moved = replace(block, coefficients=-block.coefficients * space.system.frame.scale)
        return with_images(moved, space.images or ())


@dataclass(frozen=True, eq=False)
class Pole:
    """A pole at a scaled `place`. Its `distance` from the data is in isotropic coordinates."""

    kind: PoleKind
    place: Array
    weights: Array
    distance: float


@dataclass(frozen=True, eq=False, kw_only=True)
class SourceTerm(Grouped):
    """Each pole has a block of functions with one learned variance, and a block of Jacobians.

    Moving a pole away from the readings mostly looks like a change of strength or phase. So each
    Jacobian is made orthogonal, at the readings, to the pole's own functions; `imitations`
    (weights, d) are the coefficients of that projection. Otherwise the prior on the strength would
    seem to fix the place.
    """

    poles: tuple[Pole, ...]
    imitations: tuple[Array, ...]

    def on(self, space: Space) -> Term:
        return replace(self, basis=tuple(_blocks(space, self.poles, self.imitations)))


def _blocks(space: Space, poles: Sequence[Pole], imitations: Sequence[Array]) -> Iterator[Poles]:
    for pole, imitation in zip(poles, imitations, strict=True):
        yield (own := pole.kind.poles(space, pole.place[None]))
        yield summed(
            [pole.kind.jacobian(space, pole.place, pole.weights), own.combined(-imitation)]
        )


def _imitation(space: Space, pole: Pole, data: Observations) -> Array:
    own = pole.kind.poles(space, pole.place[None])
    blocks = own, pole.kind.jacobian(space, pole.place, pole.weights)
    given, wanted = (features([block], data.probes) / data.scales[:, None] for block in blocks)
    return np.asarray(np.linalg.lstsq(given, wanted, rcond=SLIGHT)[0])


def source_term(
    space: Space, poles: Sequence[Pole], price: float, data: Observations
) -> SourceTerm:
    """The term of some poles. `price` is that of each pole's place, beyond the Occam factor of its
    Jacobians. The prior deviation of a place is its distance from the `data`: to first order, such
    a move reaches infinity."""
    imitations = tuple(_imitation(space, pole, data) for pole in poles)
    steps = np.linalg.norm(families(space.system)[0].metric, axis=0)
    members, shifts = [], []
    for number, pole in enumerate(poles):
        members += [number] * len(pole.weights) + [len(poles)] * len(steps)
        shifts += [np.zeros(len(pole.weights)), 2 * np.log(pole.distance / steps)]
    theta = np.log([np.mean(pole.weights**2) + TINY for pole in poles])
    prior = Hyperprior(theta, np.eye(len(theta)) / 4, theta - 20, theta + 20)
    return SourceTerm(
        kind="sources",
        basis=tuple(_blocks(space, poles, imitations)),
        theta=theta,
        hyperprior=prior,
        price=price * len(poles),
        membership=np.eye(len(poles) + 1, len(poles))[members],
        shifts=np.concatenate(shifts),
        labels=("sources", "jacobian") * len(poles),
        poles=tuple(poles),
        imitations=imitations,
    )
