"""The sources that a fit has learned, with their deviations and their mirror images."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.poles import summed
from epgp.compute.features import features
from epgp.model.model import Model
from epgp.model.sources import SourceTerm
from epgp.model.terms import Term, fixed_term
from epgp.precision import TINY
from epgp.search.sources.hull import Hull
from epgp.solutions.poles.families import families
from epgp.solvers.data import Data
from epgp.solvers.evidence import Conditioned
from epgp.solvers.ridge import RidgeFit

# A source is listed if so many deviations of its place are under half its distance from the data.
_SURE = 2.0


@dataclass(frozen=True, eq=False)
class Source:
    """A learned point source, in the user's units. Its place is NaN in variables along which it
    extends."""

    kind: str
    place: Array
    place_std: Array
    strength: complex
    strength_std: float


def learned_sources(fit: Conditioned, data: Data, widening: float) -> Iterator[Source]:
    """The poles of a fit, with the deviations of their places and strengths. The strength of
    several weights is their norm.

    A pole whose distance is not determined stands for a plane wave or a trend, and is left out.
    """
    frame, model = data.space.system.frame, fit.model
    for term in model.terms_of(SourceTerm):
        assert isinstance(fit, RidgeFit)
        own = model.per_term(np.arange(len(model.scales)))[term]
        picks = np.zeros((len(model.scales), len(own)))
        picks[own, np.arange(len(own))] = model.scales[own]
        ends = np.cumsum([block.size for block in term.basis])[:-1]
        roots = np.split(widening * fit.ridge.doubt(picks).root, ends, 1)
        means = np.split(fit.weights[own], ends)
        for number, pole in enumerate(term.poles):
            weights, shift, moves = means[2 * number], means[2 * number + 1], roots[2 * number + 1]
            metric = families(data.space.system)[0].metric
            reach = np.linalg.norm(metric @ shift) + _SURE * np.linalg.norm(moves @ metric.T)
            if reach > np.linalg.norm(metric @ (pole.place - data.held.points.mean(axis=0))) / 2:
                continue
            place = frame.positions(pole.place + shift)
            place_std = np.linalg.norm(moves, axis=0) * frame.scale
            length = np.linalg.norm(weights)
            root = roots[2 * number] - moves @ term.imitations[number].T
            std = np.linalg.norm(root @ weights) / (length + TINY)
            strength = float(weights[0] if len(weights) == 1 else length)
            yield Source(
                "dipole" if pole.kind.is_dipole else "monopole",
                place,
                place_std,
                strength,
                float(std),
            )


def mirror_images(model: Model, data: Data) -> Iterator[tuple[Term, bool]]:
    """For each pole beside flat data: the change of the field if it were its mirror image, and
    whether that leaves the readings the same."""
    hull, held = Hull.of(data), data.held
    if hull is None or not hull.is_flat:
        return
    for pole in (pole for term in model.terms_of(SourceTerm) for pole in term.poles):
        if hull.admits(place := hull.mirrored(pole.place[None]))[0]:
            here = pole.kind.poles(data.space, pole.place[None]).combined(pole.weights[:, None])
            there = pole.kind.poles(data.space, place)
            wanted, given = (
                features([own], held.probes) / held.scales[:, None] for own in (here, there)
            )
            weights = np.linalg.lstsq(given, wanted)[0]
            change = summed(
                [there.combined(weights), replace(here, coefficients=-here.coefficients)]
            )
            is_alike = np.linalg.norm(given @ weights - wanted) < 0.02 * np.linalg.norm(wanted)
            yield fixed_term("reserve", [change], 0.0), bool(is_alike)
