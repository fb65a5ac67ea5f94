"""The variance of a reserve term, or of the noise, averaged over its posterior given the
readings."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from epgp.arrays import Array
from epgp.basis.blocks import Basis
from epgp.basis.exponentials import combinations
from epgp.compute.blas import product, svd, triangle
from epgp.compute.features import Probe, features
from epgp.model.kernels.term import KernelTerm
from epgp.model.model import Model
from epgp.model.noise import Noise, variations
from epgp.model.observations import Observations
from epgp.model.terms import Term, fixed_term
from epgp.precision import SLIGHT, TINY
from epgp.settings import BLIND_VARIANCE, RESERVE_POWER
from epgp.solvers.evidence import Design
from epgp.solvers.ridge import RidgeFit
from epgp.uncertainty.prior.rivals import tempered

# More readings than this fix their noise well enough; and the principal components of the posterior
# that may be blind directions.
NOISE_ROWS, _DIRECTIONS = 200, 16
# A reserve that would add less than this share to the variance is left out.
_NEGLIGIBLE = 0.05
# The noise may be up to this share of a column's variation.
_MOST_NOISE = 0.15
# The grid on which a reserve's variance is integrated, as shares of its largest.
_SCALES = np.exp(np.arange(-70, 0.1, 0.25))


def scale_prior(power: float, odds: float = 0.0, present: float = 0.0) -> Array:
    """The log prior of a reserve's scale α on the grid `_SCALES`. Its density in log(α + present)
    is ∝ (α + present)^power.

    `odds` are those that α is zero, and `present` is the scale that the model has already.
    """
    prior = np.log(_SCALES) + (power - 1) * np.log(_SCALES + present)
    prior[0] = np.logaddexp(prior[0], np.logaddexp.reduce(prior) + np.log(odds + TINY))
    return np.asarray(prior)


def _mean_scale(
    gains: Array, components: Array, sizes: Array, prior: Array, rows: int
) -> tuple[float, float]:
    """The scale α ≤ 1 at which a reserve adds as much variance as it does on average over the
    posterior of α, and that variance.

    In its eigendirections, the reserve has the signal-to-noise ratios `gains` λ, and the whitened
    residuals have the `components` b. The evidence is Π (1 + αλ)^−½·exp(½·b²·αλ/(1 + αλ)), and the
    added variance is Σ size·α/(1 + αλ).
    """
    ratios = np.outer(_SCALES, gains)
    evidence = 0.5 * (components**2 * ratios / (1 + ratios) - np.log1p(ratios)).sum(axis=1)
    doubts = _SCALES * (sizes / (1 + ratios)).sum(axis=1)
    doubt = float(softmax(tempered(evidence, rows) + prior) @ doubts)
    return float(np.exp(np.interp(doubt, doubts, np.log(_SCALES)))), doubt


class RegionPosterior:
    """A ridge fit with its posterior covariance at some `targets` all over the region."""

    def __init__(self, fit: RidgeFit, targets: Probe) -> None:
        assert fit.design.data is not None
        self.fit, self.data, self.targets = fit, fit.design.data, targets
        self._at_targets = self._read(fit.model.basis) * fit.model.scales
        ridge = fit.ridge
        self._residuals = (
            np.concatenate(ridge.solution) if ridge.in_weight_space else ridge.whiten(ridge.values)
        )
        root, self._spread, self._gains = ridge.doubt(self._at_targets.T)
        self.covariance = product(root.T, root)

    @staticmethod
    def of(model: Model, data: Observations, targets: Probe) -> RegionPosterior:
        terms = (t.as_features() if isinstance(t, KernelTerm) else t for t in model.terms)
        model = replace(model, terms=tuple(terms))
        return RegionPosterior(RidgeFit(model, Design.of(model.basis, data)), targets)

    @property
    def variation(self) -> float:
        """The variance of the posterior mean over the region."""
        mean = (self._at_targets @ self.fit.ridge.solution[0]).reshape(self.targets.readings, -1)
        return float(mean.var(axis=1).mean() * mean.size)

    def _read(self, basis: Basis) -> Array:
        return np.asarray(features(basis, [self.targets]) / np.sqrt(self.targets.size))

    def _directions(self, seen: Array, unseen: Array | float) -> tuple[Array, Array, Array, Array]:
        """The eigendirections of some features, with the gains, components and sizes of
        `_mean_scale` for each.

        `seen` are the features at the whitened readings, and `unseen` those at the targets.
        """
        white, size = self.fit.ridge.whiten(seen), seen.shape[1]
        # Rows of zeros complete the directions where the readings are fewer than the features.
        both = np.pad(
            np.column_stack([white, self._residuals]), ((0, max(size - len(white), 0)), (0, 0))
        )
        reduced = triangle(both)[:size]
        left, values, turn = svd(reduced[:, :-1])
        missed = (unseen - product(self._gains.T, white[: len(self._gains)])) @ turn.T
        return turn.T, values**2, reduced[:, -1] @ left, (missed**2).sum(axis=0)

    def _seen(self, term: Term) -> Array:
        seen = features(term.basis, self.data.probes) * np.exp(0.5 * term.log_variances)
        return self.data.errors(self.fit.model.noise).whiten(seen)

    def like_the_noise(self, term: Term) -> Term:
        """The term at twice the size at which it alone would explain the residuals. Lines that were
        picked to fit the data have absorbed a part of it."""
        unexplained = np.sum(self.fit.ridge.whiten(self._seen(term)) ** 2)
        return term.weighted(min(4 * self.data.size / unexplained, 1.0))

    def reserve(self, term: Term, prior: Array, is_shared: bool = True) -> Iterator[Term]:
        """The term at its posterior-averaged variance: one scale if it `is_shared`, or else one for
        each eigendirection. Nothing if that is negligible."""
        deviations = np.exp(0.5 * term.log_variances)
        unseen = self._read(term.basis) * deviations
        turn, gains, components, sizes = self._directions(self._seen(term), unseen)
        least = _NEGLIGIBLE * np.trace(self.covariance)
        if is_shared:
            scale, doubt = _mean_scale(gains, components, sizes, prior, self.fit.rows)
            if doubt > least:
                yield term.weighted(scale)
            return
        each = zip(gains, components, sizes, strict=True)
        scales, doubts = np.transpose([_mean_scale(*own, prior, self.fit.rows) for own in each])
        if (kept := doubts > least).any():
            block = combinations(term.basis, deviations[:, None] * turn[:, kept])
            yield fixed_term("reserve", [block], np.log(scales[kept]))

    def noise(self, spent: int) -> Noise:
        """The learned noise, averaged over its posterior. Learned coefficients have used up `spent`
        degrees of freedom."""
        noise, group = self.fit.model.noise, self.data.group
        is_learned = noise.of_kind("learned")
        if not 0 < len(rows := np.flatnonzero(is_learned[group])) <= NOISE_ROWS:
            return noise
        most = np.maximum(_MOST_NOISE * variations(noise.groups), 3 * noise.factors)
        ratios, seen = most / noise.factors, np.zeros((len(group), len(rows)))
        seen[rows, np.arange(len(rows))] = ratios[group[rows]]
        gains, components, sizes = (np.append(part, 0) for part in self._directions(seen, 0.0)[1:])
        # The coefficients use up the best determined directions, whose residuals go to the next.
        spent = min(spent, len(rows))
        components[spent], gains[:spent] = np.linalg.norm(components[: spent + 1]), 0
        # The noise's own variance counts too, in case no target depends on it.
        sizes[-1] = 1 / len(rows)
        prior = scale_prior(RESERVE_POWER, present=np.mean(ratios[is_learned] ** -2))
        scale = _mean_scale(gains, components, sizes, prior, self.fit.rows)[0]
        return noise.with_kind_at("learned", np.log(noise.factors**2 + scale * most**2))

    def with_offsets(self, noise: Noise) -> Noise:
        """The noise with the variance of its offsets averaged over its posterior, which is broad
        for few sensors."""
        channels, error = self.data.channels, noise.error("offset")
        if channels is None or error is None or channels.labels[-1] >= NOISE_ROWS:
            return noise
        most = np.maximum(_MOST_NOISE * variations(noise.groups), 3 * noise.sizes("offset"))
        seen, chain = np.zeros((self.data.size, channels.labels[-1] + 1)), channels.chain
        seen[chain, channels.labels] = (most[self.data.group] * self.data.scales)[chain]
        seen = self.data.errors(self.fit.model.noise).whiten(seen)
        gains, components, sizes = (np.append(part, 0) for part in self._directions(seen, 0.0)[1:])
        sizes[-1] = 1 / len(sizes)
        prior = scale_prior(RESERVE_POWER, present=np.mean((noise.sizes("offset") / most) ** 2))
        scale = _mean_scale(gains, components, sizes, prior, self.fit.rows)[0]
        wider = replace(error, theta=np.logaddexp(error.theta, np.log(scale * most**2)))
        return replace(noise, shared=(wider, *noise.shared[1:]))

    def blind_directions(self, signal: float, large: float) -> Iterator[Term]:
        """A term along the posterior's principal components, with variances ∝ their eigenvalues².

        They raise the posterior's total variance to BLIND_VARIANCE times the `signal`, or by much
        less if the eigenvalues are well below `large` times the signal.
        """
        known = float(np.trace(self.covariance))
        variances, turn = (part[..., -_DIRECTIONS:] for part in np.linalg.eigh(self.covariance))
        room = max(BLIND_VARIANCE * signal - known, 0.0)
        added = room * variances**2 / (variances @ variances + (large * signal) ** 2)
        if (kept := added > np.maximum(_NEGLIGIBLE * known / _DIRECTIONS, SLIGHT * signal)).any():
            model = self.fit.model
            mixing = model.scales[:, None] * (self._spread @ turn[:, kept]) / variances[kept]
            yield fixed_term("blind", [combinations(model.basis, mixing)], np.log(added[kept]))
