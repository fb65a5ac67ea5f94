"""A dense prior whose spectrum is a given Gaussian."""

from __future__ import annotations

import numpy as np

from epgp.arrays import Array
from epgp.basis.polynomials import PolynomialMatrix
from epgp.compute.features import Probe, features
from epgp.model.finite import modes
from epgp.model.spectrum import Spectrum, spectrum_term
from epgp.model.terms import Term
from epgp.precision import TINY
from epgp.region.lattice import scaled_lattice
from epgp.solutions.nodes import Band
from epgp.solutions.space import Space

# The band ends this many standard deviations out, where the density is below 1e-8.
_DEVIATIONS = 6.2


def _variances(space: Space, term: Term) -> Array:
    """The variance of each unknown in the user's units, averaged over the box."""
    system = space.system
    identity = PolynomialMatrix.constant(
        np.diag(np.tile(system.frame.balance, system.copies)), system.dimension
    )
    points = scaled_lattice(64, system.dimension)
    values = features(term.basis, [Probe(points, identity)]) ** 2 @ np.exp(term.log_variances)
    return np.asarray(values.reshape(-1, len(points)).mean(axis=1))


def gaussian_terms(
    space: Space, widths: Array, amplitude: float, size: int, rng: np.random.Generator
) -> tuple[Term, ...]:
    """Terms without hyperparameters, whose free frequencies are Gaussian with the deviations
    `widths`. The largest unknown has the root mean square `amplitude` over the box.

    Charts in which time is free describe fields driven from a boundary, and are left out where
    there is another.
    """
    places = [
        place
        for place, chart in enumerate(space.charts)
        if chart.primary or space.system.pde.time not in chart.free
    ]
    terms: list[Term] = [*modes(space)]
    for place in places:
        chart = space.charts[place]
        spectrum = Spectrum(place, chart.free, chart.branches, 1.0)
        own = widths[list(chart.free)]
        theta = spectrum.gaussian(own)
        stretch = spectrum.stretch(theta)
        band = Band.even(_DEVIATIONS * own[0] / stretch[0], stretch)
        hyperprior = spectrum.hyperprior(1.0)
        if term := spectrum_term(
            space, spectrum, band, size // len(places), hyperprior, theta, rng
        ):
            terms.append(term)
    variances = [_variances(space, term) for term in terms]
    shares = [1 / max(variance.max(), TINY) for variance in variances]
    total = (np.array(shares) @ np.array(variances)).max() * space.system.copies
    return tuple(
        term.weighted(share * amplitude**2 / total)
        for term, share in zip(terms, shares, strict=True)
    )
