"""Solutions that no reading can see, such as a static B when only E is measured.

A few lines can fit the data to rounding, and their evidence then shrinks everything else to
nothing. It has no say about these solutions, which keep the variance of the signal.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials, as_one_node
from epgp.compute.features import features
from epgp.inference.dense import fluctuation
from epgp.inference.observations import Observations
from epgp.priors.lines import Lines
from epgp.priors.modes import orthonormal_mixing
from epgp.priors.space import Space

_STRONGEST_LINES = 8
_FIRST_LOOK = 300
_INDEPENDENT, _INVISIBLE = 1e-4, 1e-11


def _families(
    space: Space, lines: Lines, data: Observations
) -> Iterator[tuple[Exponentials, float]]:
    """The likely suspects, with a variance: polynomials, and waves that agree with a line along
    all axes but the dependent ones, as a wave and its reverse do at one instant."""
    yield space.polynomial_solutions(2), fluctuation(data)
    for line in np.argsort(-lines.variance)[:_STRONGEST_LINES]:
        for free in dict.fromkeys(chart.free for chart in space.charts):
            blocks = []
            for chart in (chart for chart in space.charts if chart.free == free):
                z = chart.points(lines.z[[line]][:, free])[0]
                if len(z := z[np.isfinite(z).all(axis=1)]):
                    blocks.append(space.solutions(chart, z))
            if blocks:
                yield as_one_node(blocks), float(lines.variance[line])


def _invisible(family: Exponentials, mixing: Array, data: Observations) -> Array:
    """The combinations of the columns of `mixing` that vanish at every reading."""
    readings = features([family], data.probes) @ mixing / data.scales[:, None] / np.sqrt(data.size)
    padded = np.vstack([readings, np.zeros((mixing.shape[1],) * 2)])
    _, sizes, directions = np.linalg.svd(padded, full_matrices=False)
    return np.asarray(mixing @ directions[sizes < _INVISIBLE].T)


def blind_spots(space: Space, lines: Lines, data: Observations) -> list[Exponentials]:
    """Invisible solutions, each scaled to one prior standard deviation."""
    found, few = [], data.thinned(_FIRST_LOOK)
    for family, variance in _families(space, lines, data):
        if not family.size:
            continue
        mixing, sizes = orthonormal_mixing(family)
        kept = sizes > _INDEPENDENT * sizes[0]
        mixing = mixing[:, kept] / sizes[kept]
        for readings in (few, data):
            mixing = _invisible(family, mixing, readings) if mixing.size else mixing
        if mixing.size:
            found.append(family.combined(mixing * np.sqrt(variance)))
    return found
