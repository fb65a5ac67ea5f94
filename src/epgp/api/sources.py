"""The table of a fit's point sources."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from epgp.api.tips import tip_terms
from epgp.arrays import Array
from epgp.equations.point_sources import PointSource
from epgp.inference.fitted import Fitted
from epgp.precision import SLIGHT, TINY
from epgp.search.sources.listing import Source
from epgp.solutions.poles.point_sources import place_of


def _stated(fitted: Fitted, source: PointSource) -> Source:
    """A stated source, with deviations propagated from the learned coefficients by the delta
    method. A strength that varies is given by its largest value in the domain."""
    system, deviations = fitted.system, np.sqrt(np.diagonal(fitted.covariance))
    where = system.frame.positions(fitted.inside)

    def numbers(values: Array) -> Array:
        strengths = source.strength(where, values) / source.unit(where, values)
        return np.append(place_of(source, values), strengths[np.abs(strengths).argmax()])

    centre = numbers(system.values)
    steps = SLIGHT * np.fmin(deviations, np.abs(system.values)) + TINY
    changes = [numbers(system.values + step) - centre for step in np.diag(steps)]
    slopes = np.reshape(changes, (len(steps), len(centre))) / steps[:, None]
    stds = [
        np.sqrt(np.abs(own[used].conj() @ fitted.covariance[np.ix_(used, used)] @ own[used]))
        for own, used in zip(slopes.T, slopes.T != 0, strict=True)
    ]
    place, place_std = np.full((2, system.dimension), np.nan)
    place[list(source.axes)], place_std[list(source.axes)] = centre[:-1].real, stds[:-1]
    return Source("stated", place, place_std, centre[-1], float(stds[-1]))


def every_source(fitted: Fitted) -> Iterator[Source]:
    """The stated ones, and then the learned ones, the strongest first."""
    yield from (_stated(fitted, source) for source in fitted.system.pde.point_sources)
    yield from sorted(
        fitted.sources, key=lambda source: (source.kind == "dipole", -abs(source.strength))
    )


def source_table(fitted: Fitted) -> pd.DataFrame:
    pde, sources, tips = fitted.system.pde, list(every_source(fitted)), list(tip_terms(fitted))
    others = len(sources)
    sources += [Source("tip", own.place, own.place_std, own.strength, own.std) for own in tips]
    columns: dict[str, object] = {"kind": [source.kind for source in sources]}
    for axis in pde.space or (0,):
        columns[pde.variables[axis]] = [source.place[axis] for source in sources]
        columns[f"{pde.variables[axis]}_std"] = [source.place_std[axis] for source in sources]
    columns["strength"] = [source.strength for source in sources]
    columns["strength_std"] = [source.strength_std for source in sources]
    if tips:
        columns["quantity"] = [""] * others + [own.quantity for own in tips]
        columns["exponent"] = [np.nan] * others + [own.exponent for own in tips]
    return pd.DataFrame(columns)
