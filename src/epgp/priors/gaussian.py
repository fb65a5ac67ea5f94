"""A dense prior whose spectrum is a given Gaussian."""

from __future__ import annotations

import numpy as np

from epgp.arrays import Array
from epgp.basis.polynomials import PolynomialMatrix
from epgp.compute.features import Probe, features
from epgp.priors.finite import modes
from epgp.priors.nodes import Band, lattice
from epgp.priors.parts import Part, fixed_part
from epgp.priors.space import Space
from epgp.priors.spectrum import Spectrum, spectrum_part

# The band ends this many standard deviations out, where the density is below 1e-8.
_DEVIATIONS = 6.2


def _variances(space: Space, part: Part) -> Array:
    """The variance of each unknown in the user's units, averaged over the box."""
    system = space.system
    identity = PolynomialMatrix.constant(
        np.diag(np.tile(system.frame.balance, system.copies)), system.dimension
    )
    points = 2 * lattice(64, system.dimension, 0.5) - 1
    values = features(part.basis, [Probe(points, identity)]) ** 2 @ np.exp(part.log_variances)
    return np.asarray(values.reshape(-1, len(points)).mean(axis=1))


def gaussian_parts(
    space: Space, widths: Array, amplitude: float, size: int, rng: np.random.Generator
) -> tuple[Part, ...]:
    """Parts with nothing to learn, whose free frequencies have the deviations `widths`.

    Charts in which time is free describe fields driven from a boundary, and are left out where
    there is another.
    """
    variables = space.system.pde.variables
    places = [
        place
        for place, chart in enumerate(space.charts)
        if chart.primary or "t" not in [variables[axis] for axis in chart.free]
    ]
    parts = modes(space)
    for place in places:
        chart = space.charts[place]
        spectrum = Spectrum(place, chart.free, chart.branches, 1.0)
        own = widths[list(chart.free)]
        theta = spectrum.gaussian(own)
        stretch = spectrum.stretch(theta)
        band = Band.even(_DEVIATIONS * own[0] / stretch[0], stretch)
        belief = spectrum.belief(1.0)
        if part := spectrum_part(space, spectrum, band, size // len(places), belief, theta, rng):
            parts.append(part)
    variances = [_variances(space, part) for part in parts]
    shares = [1 / max(variance.max(), 1e-300) for variance in variances]
    total = (np.array(shares) @ np.array(variances)).max() * space.system.copies
    return tuple(
        fixed_part(part.kind, part.basis, part.log_variances + np.log(share * amplitude**2 / total))
        for part, share in zip(parts, shares, strict=True)
    )
