"""Reserve terms: simple solutions that the best model lacks, at the size of its signal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import basis_size
from epgp.diagnostics.exactness.measuring import MeanField
from epgp.diagnostics.periodogram import Series
from epgp.model.finite import modes
from epgp.model.forcing import Forcing
from epgp.model.lines import Lines, LineTerm
from epgp.model.model import Model
from epgp.model.spectrum import SpectrumTerm, broad_spectra, resolvable_frequency, spectrum_term
from epgp.model.terms import Term, fixed_term
from epgp.region.lattice import lattice
from epgp.settings import FEW_POINTS
from epgp.solvers.data import Data
from epgp.solvers.fields import Field

# The features of the broad spectrum and its bands, and the lines that get a ring of siblings.
_FEATURES, _BANDS, _STRONGEST_LINES = 500, 3, 8
# In radians over half the record.
_SAME_TONE = 0.5
# In e-folds over half the box.
_STEEPEST = 30.0


def broad_reference(data: Data, field: Field, rng: np.random.Generator) -> tuple[Term, ...]:
    """On every chart, a spectrum that is flat up to the field's frequencies at the readings."""
    space, held = data.space, data.held
    points = np.concatenate([probe.points for probe in held.probes])
    frequencies, bands = MeanField(space.system, field, (), points).frequencies, {}
    for place, chart in enumerate(space.charts):
        corner = 2 + 1.5 * float(np.linalg.norm(frequencies[list(chart.free)]))
        bands[place] = corner, max(3 * corner, resolvable_frequency(chart, _FEATURES / 10))
    spectra = list(broad_spectra(space, bands, 1.0, _FEATURES, rng))
    return (*modes(space), *(t.with_variance(held.fluctuation / len(spectra)) for t in spectra))


def bands(terms: Sequence[Term], times: Sequence[int]) -> Iterator[Term]:
    """Each spectrum, cut into bands that hold falling shares of its variance. `times` are the axes
    along which fast decays are usual."""
    for term in terms:
        if isinstance(term, SpectrumTerm):
            logs, order = term.log_variances[:: term.width], np.argsort(term.radii)
            # Across flat data a wave may grow by hundreds of e-folds just outside the box.
            growth = np.abs(np.delete(term.nodes.z.real, times, axis=1)).sum(axis=1)
            logs = logs - 0.3 * np.maximum(growth - _STEEPEST, 0)
            above = np.logaddexp.accumulate(logs[order][::-1])[::-1]
            labels = np.minimum((above[0] - above) // 1.2, _BANDS)
            for nodes in (order[labels == label] for label in np.unique(labels)):
                variances = np.repeat(logs[nodes], term.width)
                yield fixed_term("spectrum", [term.basis[0].take(nodes)], variances)


def sources(model: Model, variance: float) -> Iterator[Term]:
    """Each frequency band of a model's random source, as a term of that variance."""
    for term in model.terms_of(Forcing):
        (block,), shifts = term.basis, np.asarray(term.shifts)
        for members in term.membership.T > 0:
            part = block.take(members[:: block.width])
            yield fixed_term(term.kind, [part], shifts[members] + np.log(variance))


def twins(model: Model, data: Data, rng: np.random.Generator) -> Iterator[Term]:
    """Copies of the strongest learned spectrum with equal variances for all roots, on each chart
    that has the same free axes.

    Waves that run the other way are as likely beforehand as those that the fit chose.
    """
    spectra = {term: np.exp(term.log_variances).sum() for term in model.terms_of(SpectrumTerm)}
    for term in sorted(spectra, key=spectra.__getitem__)[-1:]:
        shape, band = term.spectrum, replace(term.band, branches=None)
        theta = shape.with_equal_roots(term.theta)
        for place, chart in enumerate(data.space.charts):
            is_new = place != shape.chart or not np.allclose(theta, term.theta, atol=2)
            is_new &= place == shape.chart or not data.problem.pde.layering
            if is_new and (chart.free, chart.branches) == (shape.free, shape.branches):
                given = (replace(shape, chart=place), band, _FEATURES // 2, term.hyperprior, theta)
                if twin := spectrum_term(data.space, *given, rng):
                    yield twin.with_variance(spectra[term])


def neighbours(model: Model, data: Data, rng: np.random.Generator) -> Iterator[Term]:
    """A term of lines scattered round those that were found, where missed ones are likeliest."""
    space = data.space
    for lines in (term.lines for term in model.terms_of(LineTerm)):
        blocks = []
        for place in np.unique(lines.chart):
            chart, z = space.charts[place], np.tile(lines.z[lines.chart == place], (2, 1))
            moved = space.moved(chart, z, 1j * rng.normal(size=(len(z), space.freedom(chart), 1)))
            blocks.append(space.solutions(chart, np.where(np.isfinite(moved), moved, z)))
        yield fixed_term("spectrum", blocks, np.log(data.held.fluctuation / basis_size(blocks)))


def polynomials(data: Data) -> Iterator[Term]:
    """The polynomial solutions up to degree 2."""
    if (block := data.space.polynomial_solutions(2)).size:
        yield fixed_term("reserve", [block], np.log(data.held.fluctuation))


def siblings(model: Model, data: Data) -> Iterator[Term]:
    """For each strong line, the other roots at its free frequencies, such as its reverse wave."""
    space = data.space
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
                    yield fixed_term("reserve", blocks, np.log(variance))


def _tones(lines: Lines, axis: int) -> Iterator[Array]:
    """The lines that share a frequency along an axis, the strongest first."""
    left, along = np.argsort(-lines.variance), lines.z[:, axis]
    along = along.real + 1j * np.abs(along.imag)
    while len(left):
        is_near = np.abs(along[left] - along[left[0]]) < _SAME_TONE
        yield left[is_near]
        left = left[~is_near]


def rings(model: Model, data: Data, rng: np.random.Generator) -> Iterator[tuple[Term, bool]]:
    """For each strong tone at fixed sensors: its waves from every direction, and whether the lines
    interpolate it.

    At one frequency m sensors give 2m numbers. Lines with m parameters or more rule out no other
    direction.
    """
    space, series = data.space, Series.of(data.held)
    if len(series.axes) != 1:
        return
    (axis,) = series.axes
    charts = [chart for chart in space.charts if axis in chart.free and space.freedom(chart) > 1]
    for lines in (term.lines for term in model.terms_of(LineTerm) if charts):
        for own in islice(_tones(lines, axis), _STRONGEST_LINES):
            z, blocks = lines.z[own[0]], []
            for chart in charts:
                cube = lattice(FEW_POINTS, chart.dimension - 1, rng.random(chart.dimension - 1))
                across = 1j * (1 + np.linalg.norm(np.delete(z, axis))) * (2 * cube - 1)
                points = chart.points(np.insert(across, chart.free.index(axis), z[axis], 1))
                points = points[np.isfinite(points).all(axis=2)]
                blocks.append(space.solutions(chart, points))
            variance = min(lines.variance[own].sum(), data.held.fluctuation)
            ring = fixed_term("spectrum", blocks, np.log(2 * variance / basis_size(blocks)))
            yield ring, len(own) * (1 + charts[0].dimension) >= len(series.members) and len(own) > 1
