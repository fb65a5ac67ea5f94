"""The homogeneous solutions, for a system whose source is unknown.

They are added to the responses to the source, so that the sum can meet the conditions. The
conditions then do not constrain the source, and its prior stays stationary.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from epgp.arrays import Array
from epgp.model.poles import PoleTerm, pole_term
from epgp.model.spectrum import broad_spectra
from epgp.model.terms import Grouped, Hyperprior, Term
from epgp.solutions.poles.dense import STEADY
from epgp.solutions.poles.layout import Spots
from epgp.solutions.space import Space

# The largest frequency, and the features for each free one of a chart.
_REACH, _FEATURES = 80.0, 400
# The variance at the start, over that of the readings.
_BROAD = 100.0
# The variance of a pole starts as this power of its depth.
_DEPTH_POWER = 3.0


def without_source(space: Space) -> Space:
    assert (pde := space.system.pde.source_free) is not None
    return Space(replace(space.system, pde=pde))


@dataclass(frozen=True, eq=False, kw_only=True)
class SourceFree(Grouped):
    """Waves on some `charts`, whose variances are a learned factor and power times a broad
    spectrum."""

    charts: tuple[tuple[int, Array], ...]

    def on(self, space: Space) -> Term:
        free = without_source(space)
        each = ((free.charts[place], z) for place, z in self.charts)
        return replace(self, basis=tuple(chart.solutions(chart.nearest(z)) for chart, z in each))


def source_free(space: Space, variance: float, rng: np.random.Generator) -> list[Term]:
    if space.system.pde.source_free is None or not (free := without_source(space)).charts:
        return []
    size = max(chart.dimension for chart in free.charts)
    bands = dict.fromkeys(range(len(free.charts)), (6.0, _REACH ** (1 / size) + 8))
    parts = list(broad_spectra(free, bands, _BROAD * variance, _FEATURES * min(size, 2), rng))
    radii = np.concatenate([np.repeat(own.radii, own.width) for own in parts])
    theta = np.zeros(2)
    return [
        SourceFree(
            kind="source-free",
            basis=tuple(own.basis[0] for own in parts),
            theta=theta,
            hyperprior=Hyperprior.joined(
                [Hyperprior.around(theta[:1]), Hyperprior.around(theta[1:], 1.5)]
            ),
            is_approximate=False,
            membership=np.column_stack([np.ones(len(radii)), np.log1p(radii)]),
            shifts=np.concatenate([own.log_variances for own in parts]),
            charts=tuple((own.spectrum.chart, own.nodes.z) for own in parts),
        )
    ]


@dataclass(frozen=True, eq=False, kw_only=True)
class SourceFreePoles(PoleTerm):
    """Poles of the homogeneous system at corners. Where a source meets a corner, the field goes
    like r²·log r, and smooth solutions alone would force the source to zero there."""

    def on(self, space: Space) -> Term:
        return super().on(without_source(space))


def source_free_poles(space: Space, spots: Sequence[Spots], variance: float) -> list[Term]:
    found = (
        pole_term(without_source(space), spots, STEADY, variance, "source-free") if spots else ()
    )
    theta = [np.append(own.theta[:-1], _DEPTH_POWER) for own in found]
    return [
        SourceFreePoles(**vars(replace(own, theta=start, is_approximate=False)))
        for own, start in zip(found, theta, strict=True)
    ]
