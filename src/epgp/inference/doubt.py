"""Doubt about the prior itself.

The best model switches off whatever the readings do not ask for, whether they refute it or cannot
see it. It gives the mean. The covariance comes from a wider prior, into which three steps put the
second kind back. They only add solutions, so samples still solve the equations.

1. *Rivals.* The priors of models with a like evidence are averaged.
2. *Reserves.* Each part of a broad reference prior, and the noise, gets the variance that the
   readings leave possible, averaged over its posterior.
3. *Blind directions.* The few functions that hold most of what is still unknown may be larger than
   anything that was read, and share a variance like the signal's.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from scipy.special import logsumexp, softmax

from epgp.arrays import Array
from epgp.basis.exponentials import Basis, combinations
from epgp.basis.polynomials import PolynomialMatrix
from epgp.compute.blas import product, triangle
from epgp.compute.features import Probe, features
from epgp.inference import settings
from epgp.inference.data import Data
from epgp.inference.enclosure import region_points
from epgp.inference.evidence import Conditioned, Design
from epgp.inference.fields import FeatureField, Field, Seen
from epgp.inference.low_rank import LowRank
from epgp.inference.optimiser import condition
from epgp.inference.reference import (
    bands,
    broad_reference,
    neighbours,
    rings,
    small_families,
    twins,
)
from epgp.model.kernels.term import KernelTerm
from epgp.model.lines import LineTerm
from epgp.model.model import Model
from epgp.model.noise import Noise
from epgp.model.observations import Observations
from epgp.model.terms import Term, fixed_term

_TARGETS, _ROWS, _NOISE_ROWS, _DIRECTIONS = 160, 2000, 200, 16
# A reserve that would add less than this share to the variance is left out.
_NEGLIGIBLE = 0.05
# Blind directions whose shares of the signal's variance are well below this are not enlarged.
_LARGE = 0.2
# The noise may be up to this share of a column's variation.
_MOST_NOISE = 0.15
# A spectrum that was learned from so many determined weights needs no reserve.
_MANY_WEIGHTS = 300
# Nats behind the leader.
_HOPELESS = 20.0
_SCALES = np.exp(np.arange(-70, 0.1, 0.25))


def _power(fit: Conditioned) -> float:
    """To which the evidence counts. The fewer the readings, the more the model has bent to them."""
    return settings.EVIDENCE_POWER * fit.rows / (fit.rows + settings.FEW_READINGS)


def _marginal_loss(fit: Conditioned) -> float:
    """With the hyperparameters integrated out, by Laplace's approximation."""
    prior = fit.model.hyperprior.precision + 1e-6 * np.eye(len(fit.model.theta))
    return fit.loss + 0.5 * float(
        np.linalg.slogdet(prior + fit.curvature().joint)[1] - np.linalg.slogdet(prior)[1]
    )


def _calibrated(fit: Conditioned) -> Model:
    """The model, with all variances raised alike if learning stopped at a χ² far above its mean."""
    model, noise = fit.model, fit.model.noise
    if not isinstance(fit, LowRank) or not model.family or noise.of_kind("known").any():
        return model
    if (ratio := fit.ridge.misfit / fit.rows) < 1.5 + 20 / fit.rows:
        return model
    # The spectrum's shape is then unfinished too, so the variances go a little past χ² = rows.
    terms = tuple(term.weighted(ratio**1.25) for term in model.terms)
    return Model(terms, replace(noise, theta=noise.theta + np.log(ratio)))


def _pooled(fits: Sequence[Conditioned]) -> Model:
    if len(fits := [fit for fit in fits if fit.loss < fits[0].loss + _HOPELESS]) == 1:
        return _calibrated(fits[0])
    chances = softmax([-_power(fit) * _marginal_loss(fit) for fit in fits])
    kept = chances > 0.02
    models = [fit.model for fit in compress(fits, kept)]
    chances = chances[kept] / chances[kept].sum()
    pairs = zip(models, chances, strict=True)
    terms = [term.weighted(chance) for model, chance in pairs for term in model.terms]
    theta = logsumexp([model.noise.theta for model in models], axis=0, b=chances[:, None])
    terms.sort(key=lambda term: not isinstance(term, KernelTerm))
    return Model(tuple(terms), replace(models[0].noise, theta=np.asarray(theta)))


def _scale_prior(power: float, odds: float = 0.0, present: float = 0.0) -> Array:
    """On `_SCALES`, the log of a prior ∝ (α + present)^power in log(α + present).

    `odds` are those that α is zero, and `present` is what the model has already.
    """
    prior = np.log(_SCALES) + (power - 1) * np.log(_SCALES + present)
    prior[0] = np.logaddexp(prior[0], logsumexp(prior) + np.log(odds + 1e-300))
    return np.asarray(prior)


def _mean_scale(
    gains: Array, pulls: Array, sizes: Array, prior: Array, power: float
) -> tuple[float, float]:
    """The scale α ≤ 1 on a reserve's variance that adds as much doubt as the mean over α does.

    In its eigendirections, the reserve has the signal-to-noise ratios `gains` λ, and the whitened
    residuals have the components `pulls` b. The evidence is Π (1 + αλ)^−½·exp(½·b²·αλ/(1 + αλ)),
    and the doubt, which is returned too, is Σ size·α/(1 + αλ).
    """
    ratios = np.outer(_SCALES, gains)
    evidence = 0.5 * (pulls**2 * ratios / (1 + ratios) - np.log1p(ratios)).sum(axis=1)
    doubts = _SCALES * (sizes / (1 + ratios)).sum(axis=1)
    doubt = float(softmax(power * evidence + prior) @ doubts)
    return float(np.exp(np.interp(doubt, doubts, np.log(_SCALES)))), doubt


class _View:
    """A model of features alone, read at the data and at `targets` all over the region."""

    def __init__(self, fit: LowRank, targets: Probe) -> None:
        assert fit.design.data is not None
        self.fit, self.data, self.targets = fit, fit.design.data, targets
        self._power = _power(fit)
        self._at_targets = self._read(fit.model.basis) * fit.model.scales
        self._residuals = np.concatenate(fit.ridge.solution)
        root, self._spread = fit.ridge.doubt(self._at_targets.T)
        self.covariance = product(root.T, root)

    @staticmethod
    def of(model: Model, data: Observations, targets: Probe) -> _View:
        terms = (t.as_features() if isinstance(t, KernelTerm) else t for t in model.terms)
        model = replace(model, terms=tuple(terms))
        return _View(LowRank(model, Design.of(model.basis, data)), targets)

    @property
    def variation(self) -> float:
        """The mean's variance over the region, which is more than was read where readings huddle."""
        mean = (self._at_targets @ self.fit.ridge.solution[0]).reshape(self.targets.readings, -1)
        return float(mean.var(axis=1).mean() * mean.size)

    def _read(self, basis: Basis) -> Array:
        return np.asarray(features(basis, [self.targets]) / np.sqrt(self.targets.size))

    def _directions(self, seen: Array, unseen: Array | float) -> tuple[Array, Array, Array, Array]:
        """The eigendirections of some features, with the terms of `_mean_scale` for each.

        The features are `seen` at the whitened readings, and are `unseen` at the targets.
        """
        (weights, errors), size = self.fit.ridge.explain(seen), seen.shape[1]
        white = np.vstack([weights, errors])
        # Rows of zeros complete the directions where the readings are fewer than the features.
        both = np.pad(np.column_stack([white, self._residuals]), ((0, size), (0, 0)))
        reduced = triangle(both)[:size]
        left, values, turn = np.linalg.svd(reduced[:, :-1])
        missed = (unseen - product(self._at_targets, weights)) @ turn.T
        return turn.T, values**2, reduced[:, -1] @ left, (missed**2).sum(axis=0)

    def _seen(self, term: Term) -> Array:
        seen = features(term.basis, self.data.probes) * np.exp(0.5 * term.log_variances)
        return np.asarray(seen / self.data.deviations(self.fit.model.noise)[:, None])

    def like_the_noise(self, term: Term) -> Term:
        """The term at twice the size at which it alone would leave the residuals: lines that were
        picked to fit them have hidden a part."""
        unexplained = np.sum(self.fit.ridge.whiten(self._seen(term)) ** 2)
        return term.weighted(min(4 * self.data.size / unexplained, 1.0))

    def reserve(self, term: Term, prior: Array, is_shared: bool = True) -> Iterator[Term]:
        """The term at the variance that remains possible: one scale, or one for each direction."""
        deviations = np.exp(0.5 * term.log_variances)
        unseen = self._read(term.basis) * deviations
        turn, gains, pulls, sizes = self._directions(self._seen(term), unseen)
        least = _NEGLIGIBLE * np.trace(self.covariance)
        if is_shared:
            scale, doubt = _mean_scale(gains, pulls, sizes, prior, self._power)
            if doubt > least:
                yield term.weighted(scale)
            return
        each = zip(gains, pulls, sizes, strict=True)
        scales, doubts = np.transpose([_mean_scale(*own, prior, self._power) for own in each])
        if (kept := doubts > least).any():
            block = combinations(term.basis, deviations[:, None] * turn[:, kept])
            yield fixed_term("reserve", [block], np.log(scales[kept]))

    def noise(self, spent: int) -> Noise:
        """With the learned noise averaged over its posterior; `spent` readings fixed coefficients."""
        noise, group = self.fit.model.noise, self.data.group
        is_learned = noise.of_kind("learned")
        if not 0 < len(rows := np.flatnonzero(is_learned[group])) <= _NOISE_ROWS:
            return noise
        variations = np.array([max(own.variation, 1e-3) for own in noise.groups])
        most = np.maximum(_MOST_NOISE * variations, 3 * noise.factors)
        ratios, seen = most / noise.factors, np.zeros((len(group), len(rows)))
        seen[rows, np.arange(len(rows))] = ratios[group[rows]]
        gains, pulls, sizes = (np.append(part, 0) for part in self._directions(seen, 0.0)[1:])
        # The coefficients take the sharpest directions, and leave what is in them to the next.
        spent = min(spent, len(rows))
        pulls[spent], gains[:spent] = np.linalg.norm(pulls[: spent + 1]), 0
        # The doubt about the noise's own size counts too, where no target depends on it.
        sizes[-1] = 1 / len(rows)
        prior = _scale_prior(settings.RESERVE_POWER, present=np.mean(ratios[is_learned] ** -2))
        scale = _mean_scale(gains, pulls, sizes, prior, self._power)[0]
        return noise.with_kind_at("learned", np.log(noise.factors**2 + scale * most**2))

    def blind_directions(self, signal: float, large: float) -> Iterator[Term]:
        """The posterior's principal components, with variances ∝ the squares of their own.

        They fill what the present doubt leaves of BLIND_VARIANCE times the `signal`'s variance,
        unless their own shares of it are well below `large`.
        """
        known = float(np.trace(self.covariance))
        variances, turn = (part[..., -_DIRECTIONS:] for part in np.linalg.eigh(self.covariance))
        room = max(settings.BLIND_VARIANCE * signal - known, 0.0)
        added = room * variances**2 / (variances @ variances + (large * signal) ** 2)
        if (kept := added > np.maximum(_NEGLIGIBLE * known / _DIRECTIONS, 1e-6 * signal)).any():
            model = self.fit.model
            mixing = model.scales[:, None] * (self._spread @ turn[:, kept]) / variances[kept]
            yield fixed_term("blind", [combinations(model.basis, mixing)], np.log(added[kept]))


def _view(model: Model, fit: Conditioned, data: Data) -> _View:
    system = data.space.system
    inside = region_points(data.task.enclosure.region, system, max(_TARGETS // system.unknowns, 40))
    targets = Probe(inside, PolynomialMatrix.constant(np.eye(system.unknowns), system.dimension))
    if model is fit.model and isinstance(fit, LowRank) and len(fit.design.values) == fit.rows:
        if fit.design.data is not None:
            return _View(fit, targets)
    return _View.of(model, data.held.sample(_ROWS), targets)


def averaged_noise(fit: Conditioned, data: Data, spent: int) -> Noise:
    if data.size > _NOISE_ROWS + data.task.condition_rows:
        return fit.model.noise
    return _view(fit.model, fit, data).noise(spent)


def _reserves(
    view: _View, model: Model, reference: Sequence[Term], data: Data, rng: np.random.Generator
) -> Iterator[Term]:
    usual, most = _scale_prior(settings.RESERVE_POWER), settings.RESERVE_VARIANCE
    if view.fit.determined("spectrum") < _MANY_WEIGHTS:
        count = sum(len(term.lines) for term in model.terms_of(LineTerm))
        odds = (settings.SPARSE_LINES / count) ** 3 if model.family == {"lines"} else 0.0
        # Many lines stand for a continuum, and what they take for noise may be more of it.
        yield from map(view.like_the_noise, neighbours(model, data, rng) if 0 < odds < 0.05 else ())
        for band in bands(reference):
            yield from view.reserve(band.weighted(most), _scale_prior(settings.RESERVE_POWER, odds))
        for twin in twins(model, data, rng):
            yield from view.reserve(twin, _scale_prior(1.0))
    for ring, is_open in rings(model, data, rng):
        yield from [ring] if is_open else view.reserve(ring.weighted(most), usual)
    for family in small_families(model, data):
        yield from view.reserve(family.weighted(most), usual, is_shared=False)


def widened(fits: Sequence[Conditioned], data: Data, rng: np.random.Generator) -> Model:
    """The model of the first of some `fits`, with the doubt about it."""
    best, model, signal = fits[0], _pooled(fits), data.held.fluctuation
    view, added = _view(model, best, data), list[Term]()
    noise = model.noise if model.noise.pinned else view.noise(0)
    if data.space.charts:
        reference = broad_reference(data, best.field, rng)
        if measured := data.size - data.task.condition_rows:
            added += _reserves(view, best.model, reference, data, rng)
            added += view.blind_directions(max(signal, view.variation), _LARGE)
        if data.task.enclosure.soft and (share := 1 - measured / settings.FEW_READINGS) > 0:
            # Conditions are no sample of the field: whatever they leave open is open.
            plain = _View.of(Model(reference, best.model.noise), view.data, view.targets)
            added += (term.weighted(share) for term in plain.blind_directions(signal, _LARGE / 10))
    return Model((*model.terms, *added), noise) if added or noise is not model.noise else model


def spread_of(model: Model, data: Data) -> Field:
    """A field with the model's posterior covariance. Rows in memory are solved for when needed."""
    if data.stream or model.terms_of(KernelTerm):
        return condition(model, data.design(model, data.size)).field
    prior = FeatureField.before_data(model)
    return prior.given(Seen.of(data.held, model.noise), prior.weights)
