"""The dense prior: fixed nodes on a chart, and a spectrum over them that is learned."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.charts import Chart
from epgp.model.terms import Hyperprior, Term, fixed_term
from epgp.precision import NEGLIGIBLE, TINY
from epgp.settings import BAND_MARGIN
from epgp.solutions.nodes import Band, Nodes, radius
from epgp.solutions.space import Space

# In ρ = log(1 + r). The density can then change within an octave.
_KNOT_SPACING = 0.4
# In nats: the prior deviation of the knots' second differences, where they should follow one power.
_ANALYTIC_BEND = 0.05
# In the logarithm. Past it, the sizes of the stretched frequencies would overflow when squared.
_LONGEST_STRETCH = 30.0
# In the readings, the variance of all waves may be at most so many times that of those below this
# radius.
_SWAMPED, _LOW_RADIUS = 1e3, 6.0
# In ρ: how far the knots reach past the resolvable frequency, and the width over which a node's
# need is spread when nodes are drawn again.
_PAST_THE_REACH, _SMOOTHING = 1.5, 0.2
# The hyperprior's density falls as this power beyond what a finite variance needs. Its deviations
# are those of the spline's second and first differences and of its level.
_EXTRA_FALL, _BEND, _SLOPE, _LEVEL = 2.5, 1.2, 3.0, 6.0
# Those of the tails a, b and c, with the mean of c; and those of a root's offset and slope.
_TAIL_DEVIATIONS, _USUAL_GROWTH, _ROOT_OFFSET, _ROOT_SLOPE = (100, 300, 0.2), 0.3, 4.0, 1.5
_TAILS = len(_TAIL_DEVIATIONS)
# A band is cut where it holds this share of the sum of `node_needs`. The next shares are spread
# over all its frequencies, and given to each root, so that none is left without nodes.
_HELD_NEED, _EVEN_SHARE, _ROOT_SHARE = 0.99, 0.15, 0.03
# A feature of leverage 1 is replaced by this many.
_MOST_REPLACEMENTS = 10 / 3
# Nodes are drawn again if a chart keeps less than this share, from at most so many times as many.
_KEPT_SHARE, _MOST_OVERDRAWN = 0.8, 4


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The log of the spectral density on one chart, as a function of hyperparameters.

    With r the size of the stretched free frequencies and ρ = log(1 + r), it is

        spline(ρ) − a·r/reach − b·(r/reach)² − c·growth + offset[root] + slope[root]·ρ.

    The hyperparameters are the spline's knots, (a, b, c) ≥ 0, the offsets, the slopes and the log
    of the stretch of each free variable. The term in c scales each wave on a slightly larger box,
    which keeps fast-growing ones from spoiling predictions just outside the data.
    """

    chart: int  # its place among the charts of the space
    free: tuple[int, ...]
    branches: int
    reach: float  # about the largest frequency that the data can resolve

    @cached_property
    def knots(self) -> Array:
        return np.arange(0, np.log1p(self.reach) + _PAST_THE_REACH, _KNOT_SPACING)

    @property
    def size(self) -> int:
        return len(self.knots) + _TAILS + 2 * self.branches + len(self.free)

    def stretch(self, theta: Array) -> Array:
        logs = theta[-len(self.free) :]
        return np.asarray(np.exp(logs - logs.mean()))

    def shifted(self, theta: Array, change: float) -> Array:
        """Hyperparameters with every log-variance raised by `change`."""
        return np.asarray(theta + change * (np.arange(self.size) < len(self.knots)))

    def with_equal_roots(self, theta: Array) -> Array:
        """Hyperparameters in which every root has the offset and the slope of the strongest."""
        start, theta = len(self.knots) + _TAILS, theta.copy()
        roots = theta[start : start + 2 * self.branches].reshape(2, -1)
        roots[:] = roots[:, [roots[0].argmax()]]
        return theta

    def gaussian(self, widths: Array) -> Array:
        """Hyperparameters of the density exp(−½·Σ (frequency / width)²)."""
        theta = np.zeros(self.size)
        theta[len(self.knots) + 1] = 0.5 * (self.reach / np.exp(np.log(widths).mean())) ** 2
        theta[-len(self.free) :] = np.log(widths)
        return theta

    def hyperprior(self, corner: float) -> Hyperprior:
        """A weak preference for a flat spectrum that falls smoothly beyond `corner`."""
        count, dimension = len(self.knots), len(self.free)
        mean = np.zeros(self.size)
        mean[:count] = -(dimension / 2 + _EXTRA_FALL) * np.log1p(
            (np.expm1(self.knots) / corner) ** 2
        )
        mean[count + 2] = _USUAL_GROWTH
        identity = np.eye(count)
        rows = np.vstack(
            [
                np.diff(identity, 2, axis=0) / _BEND,
                np.diff(identity, 1, axis=0) / _SLOPE,
                identity[:4].mean(axis=0) / _LEVEL,
            ]
        )
        deviations = [*[np.inf] * count, *_TAIL_DEVIATIONS, *[_ROOT_OFFSET] * self.branches]
        deviations += [*[_ROOT_SLOPE] * self.branches, *[0.5] * dimension]
        precision = np.diag(1 / np.array(deviations) ** 2)
        precision[:count, :count] = rows.T @ rows
        lower = np.full(self.size, -np.inf)
        lower[count : count + _TAILS] = 0
        upper = np.full(self.size, np.inf)
        lower[-dimension:], upper[-dimension:] = -_LONGEST_STRETCH, _LONGEST_STRETCH
        return Hyperprior(mean, precision, lower, upper)

    def analytic(self, corner: float) -> Hyperprior:
        """A firm hyperprior for a power times an exponential, the spectrum of an analytic field.

        Such a tail extrapolates to frequencies that the readings do not show.
        """
        prior, count = self.hyperprior(corner), len(self.knots)
        bends = np.diff(np.eye(count), 2, axis=0) / _ANALYTIC_BEND
        prior.precision[:count, :count] += bends.T @ bends
        prior.mean[:count] = 0
        prior.mean[count], prior.upper[count + 1] = self.reach / corner, 0.0
        return prior


@dataclass(frozen=True, eq=False, kw_only=True)
class SpectrumTerm(Term):
    """A spectrum on nodes: each feature's variance is the density times its node's volume."""

    spectrum: Spectrum
    nodes: Nodes
    band: Band

    @property
    def width(self) -> int:
        """Features per node."""
        return self.basis[0].width

    @property
    def free(self) -> Array:
        return np.asarray(self.nodes.z[:, self.spectrum.free].imag)

    @cached_property
    def radii(self) -> Array:
        """The size of each node's stretched free frequencies."""
        return radius(self.free, self.spectrum.stretch(self.theta))

    @cached_property
    def _design(self) -> tuple[Array, Array]:
        """The matrix that takes all hyperparameters but the stretch to the log-density at the
        nodes, and the derivative of the log-density in log r."""
        spectrum, theta, size = self.spectrum, self.theta, self.radii
        rho, count = np.log1p(size), len(spectrum.knots)
        place = np.minimum(rho / _KNOT_SPACING, count - 1)
        left = np.minimum(place.astype(int), count - 2)
        rows = np.arange(len(size))
        design = np.zeros((len(size), spectrum.size - len(spectrum.free)))
        design[rows, left] = 1 - (place - left)
        design[rows, left + 1] = place - left
        design[:, count] = -size / spectrum.reach
        design[:, count + 1] = -((size / spectrum.reach) ** 2)
        design[:, count + 2] = -np.abs(self.nodes.z.real).sum(axis=1)
        offsets = count + _TAILS + self.nodes.root
        design[rows, offsets] = 1
        design[rows, offsets + spectrum.branches] = rho - 1
        rise = (place < count - 1) * (theta[left + 1] - theta[left]) / _KNOT_SPACING
        slope = (rise + theta[offsets + spectrum.branches]) * size / (1 + size)
        return design, slope + design[:, count : count + 2] @ (theta[count : count + 2] * [1, 2])

    @cached_property
    def log_variances(self) -> Array:
        design = self._design[0]
        density = design @ self.theta[: design.shape[1]]
        return np.repeat(density + np.log(self.nodes.volume), self.width)

    @property
    def jacobian(self) -> Array:
        design, slope = self._design
        squares = (self.free / self.spectrum.stretch(self.theta)) ** 2
        shares = squares / np.maximum(squares.sum(axis=1, keepdims=True), TINY)
        stretch = -slope[:, None] * (shares - 1 / shares.shape[1])
        return np.repeat(np.hstack([design, stretch]), self.width, axis=0)

    def on(self, space: Space) -> Term:
        """The nodes keep their free frequencies."""
        chart = space.charts[self.spectrum.chart]
        return replace(self, basis=(space.waves(chart, space.nearest(chart, self.nodes.z)),))

    def with_variance(self, variance: float) -> SpectrumTerm:
        """The term with every variance, and its hyperprior, shifted to give this sum."""
        change = np.log(variance) - np.log(np.exp(self.log_variances).sum())
        mean, theta = (self.spectrum.shifted(v, change) for v in (self.hyperprior.mean, self.theta))
        return replace(self, hyperprior=replace(self.hyperprior, mean=mean), theta=theta)

    def tamed(self, gains: Array) -> SpectrumTerm:
        """The term with its tail a steepened until the highest frequencies no longer dominate
        readings with these `gains` (probes, nodes), as they would those of a high derivative."""
        term, is_low = self, self.radii <= max(np.quantile(self.radii, 0.02), _LOW_RADIUS)
        for rate in 4.0 ** np.arange(1, 6):
            shares = gains**2 * np.exp(term.log_variances[:: self.width])
            if (shares.sum(axis=1) <= _SWAMPED * shares[:, is_low].sum(axis=1)).all():
                break
            theta = self.theta.copy()
            theta[len(self.spectrum.knots)] = rate
            term = replace(self, theta=theta)
        return term

    def damped(self) -> SpectrumTerm:
        """The term with its factor c on the growth at no less than the prior's mean."""
        theta, place = self.theta.copy(), len(self.spectrum.knots) + 2
        theta[place] = max(theta[place], self.hyperprior.mean[place])
        return replace(self, theta=theta)

    def leaning(self, space: Space, lean: Array) -> SpectrumTerm:
        """The term with waves that grow across the box, for a field that is rougher on one side.
        The tail of its density is then about that at r·(1 − lean·x)."""
        chart, z = space.charts[self.spectrum.chart], self.nodes.z.copy()
        fall = np.maximum(-self._design[1], 0)
        z.real[:, chart.free] = 0.5 * np.outer(fall, lean[list(chart.free)])
        z = chart.nearest(z)
        # Waves are scaled to their largest value in the box, which must not shrink its middle.
        growth = np.abs(z.real).sum(axis=1) - np.abs(self.nodes.z.real).sum(axis=1)
        nodes = replace(self.nodes, z=z, volume=self.nodes.volume * np.exp(2 * growth))
        return replace(self, nodes=nodes, basis=(space.waves(chart, nodes.z),))

    def tempered(self, power: float) -> Term:
        """The term with its density, over its peak, raised to a `power`. Below 1, the tail is
        heavier."""
        density = self.log_variances - np.repeat(np.log(self.nodes.volume), self.width)
        lifted = self.log_variances + (1 - power) * (density.max() - density)
        return fixed_term(self.kind, self.basis, lifted)

    def adapted_band(self, leverages: Array, widen: float) -> Band:
        """A band whose density of nodes follows the `node_needs` of these `leverages`, and which
        reaches `widen` times as far."""
        stretch, rho = self.spectrum.stretch(self.theta), np.log1p(self.radii)
        need = node_needs(leverages).reshape(-1, self.width).sum(axis=1) + NEGLIGIBLE
        order = np.argsort(rho)
        edge = rho[order][np.searchsorted(np.cumsum(need[order]), _HELD_NEED * need.sum())]
        even = Band.even(max(np.expm1(edge), 2.0) * BAND_MARGIN * widen, stretch)
        centres = (even.edges[1:] + even.edges[:-1]) / 2
        nearness = np.exp(-0.5 * ((centres[:, None] - rho - 0.5 * np.log(widen)) / _SMOOTHING) ** 2)
        shares = nearness @ need + TINY
        branches = (
            np.bincount(self.nodes.branch, need, self.spectrum.branches) + _ROOT_SHARE * need.sum()
        )
        return replace(
            even,
            shares=(1 - _EVEN_SHARE) * shares / shares.sum() + _EVEN_SHARE * even.shares,
            branches=branches / branches.sum(),
        )


def node_needs(leverages: Array) -> Array:
    """How many features should replace each one: h/(1.3 − h) for its leverage h."""
    return np.asarray(leverages / (1 + 1 / _MOST_REPLACEMENTS - leverages))


def spectrum_term(
    space: Space,
    spectrum: Spectrum,
    band: Band,
    features: int,
    hyperprior: Hyperprior,
    theta: Array,
    rng: np.random.Generator,
) -> SpectrumTerm | None:
    """A spectrum with about so many `features` on a chart; None if the chart adds nothing to the
    others."""
    chart: Chart = space.charts[spectrum.chart]
    wanted = max(features / (2 * chart.variety.count), 4.0)
    count = int(np.ceil(wanted / chart.branches)) * chart.branches
    nodes = space.nodes(chart, *band.draw(count, rng), band.branches)
    if 0 < len(nodes.z) < _KEPT_SHARE * wanted:
        nodes = space.nodes(
            chart,
            *band.draw(int(count * min(wanted / len(nodes.z), _MOST_OVERDRAWN)), rng),
            band.branches,
        )
    if not len(nodes.z):
        return None
    return SpectrumTerm(
        kind="spectrum",
        basis=(space.waves(chart, nodes.z),),
        theta=theta,
        hyperprior=hyperprior,
        spectrum=spectrum,
        nodes=nodes,
        band=band,
    )


def resolvable_frequency(chart: Chart, readings: float) -> float:
    """About the largest free frequency whose waves that many readings could tell apart."""
    return float(2.5 * (readings / chart.variety.count) ** (1 / chart.dimension) + 4)


def broad_spectra(
    space: Space,
    bands: Mapping[int, tuple[float, float]],
    variance: float,
    features: int,
    rng: np.random.Generator,
) -> Iterator[SpectrumTerm]:
    """On each chart that has a (corner, reach), a spectrum that is flat up to that corner."""
    total = sum(space.charts[place].variety.count for place in bands)
    for place, (corner, reach) in bands.items():
        chart = space.charts[place]
        spectrum = Spectrum(place, chart.free, chart.branches, reach)
        hyperprior, count = spectrum.hyperprior(corner), chart.variety.count
        theta = hyperprior.mean.copy()
        theta[len(spectrum.knots) + 2] = 0.0
        band, size = Band.even(reach, np.ones(chart.dimension)), (features // total + 10) * count
        if term := spectrum_term(space, spectrum, band, size, hyperprior, theta, rng):
            yield term.with_variance(variance * count)
