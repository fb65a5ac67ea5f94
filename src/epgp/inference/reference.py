"""A reference prior: solutions that are about as simple and as large as the fitted signal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from epgp.inference.closing.measuring import Gauge
from epgp.inference.data import Data
from epgp.inference.fields import Field
from epgp.model.finite import modes
from epgp.model.lines import LineTerm
from epgp.model.model import Model
from epgp.model.spectrum import SpectrumTerm, broad_spectra, resolvable_frequency
from epgp.model.terms import Term, fixed_term

_FEATURES, _BANDS, _STRONGEST_LINES = 500, 3, 8


def broad_reference(data: Data, field: Field, rng: np.random.Generator) -> tuple[Term, ...]:
    """On every chart, a spectrum that is flat up to the frequencies of the field at the readings."""
    space, held = data.space, data.held
    points = np.concatenate([probe.points for probe in held.probes])
    frequencies, bands = Gauge(space.system, field, (), points).frequencies, {}
    for place, chart in enumerate(space.charts):
        corner = 2 + 1.5 * float(np.linalg.norm(frequencies[list(chart.free)]))
        bands[place] = corner, max(3 * corner, resolvable_frequency(chart, _FEATURES / 10))
    spectra = list(broad_spectra(space, bands, 1.0, _FEATURES, rng))
    return (*modes(space), *(t.with_variance(held.fluctuation / len(spectra)) for t in spectra))


def bands(terms: Sequence[Term]) -> Iterator[Term]:
    """Each spectrum, cut into bands that hold falling shares of its variance."""
    for term in terms:
        if isinstance(term, SpectrumTerm):
            logs, order = term.log_variances[:: term.width], np.argsort(term.radii)
            above = np.cumsum(np.exp(logs[order])[::-1])[::-1]
            labels = np.minimum(np.log(above[0] / above) // 1.2, _BANDS)
            for nodes in (order[labels == label] for label in np.unique(labels)):
                variances = np.repeat(logs[nodes], term.width)
                yield fixed_term("spectrum", [term.basis[0].take(nodes)], variances)


def small_families(model: Model, data: Data) -> Iterator[Term]:
    """Polynomials, and the waves that agree with a strong line along all but the dependent axes,
    as a wave and its reverse do at one instant."""
    space = data.space
    if (polynomials := space.polynomial_solutions(2)).size:
        yield fixed_term("doubt", [polynomials], np.log(data.held.fluctuation))
    for lines in (term.lines for term in model.terms_of(LineTerm)):
        for line in np.argsort(-lines.variance)[:_STRONGEST_LINES]:
            for free in dict.fromkeys(chart.free for chart in space.charts):
                blocks = []
                for chart in (chart for chart in space.charts if chart.free == free):
                    z = chart.points(lines.z[[line]][:, free])[0]
                    if len(z := z[np.isfinite(z).all(axis=1)]):
                        blocks.append(space.solutions(chart, z))
                if blocks:
                    variance = min(lines.variance[line], data.held.fluctuation)
                    yield fixed_term("doubt", blocks, np.log(variance))
