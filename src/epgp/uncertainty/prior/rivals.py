"""Bayesian model averaging over the priors whose evidence is near the best."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from scipy.special import logsumexp, softmax

from epgp.arrays import Array
from epgp.model.kernels.term import KernelTerm
from epgp.model.model import Model
from epgp.settings import CHANCE_NATS, EVIDENCE_POWER, FEW_READINGS
from epgp.solvers.evidence import Conditioned, marginal_loss
from epgp.solvers.ridge import RidgeFit

# Nats behind the leader.
_HOPELESS = 20.0
# A less likely model is left out of the average.
_LEAST_CHANCE = 0.02


def tempered(log_evidence: Array, rows: int) -> Array:
    """The log evidence of some alternatives, relative to the best, times a power below 1.

    The same data have chosen the model, so their evidence is too sharp, the more so for few rows.
    The discount is at most CHANCE_NATS.
    """
    behind = log_evidence - log_evidence.max()
    power = EVIDENCE_POWER * rows / (rows + FEW_READINGS)
    return np.asarray(np.minimum(power * behind, behind + CHANCE_NATS))


def _calibrated(fit: Conditioned) -> Model:
    """The model with all variances raised alike, if its χ² is far above the number of rows."""
    model, noise = fit.model, fit.model.noise
    if not isinstance(fit, RidgeFit) or not model.family or noise.of_kind("known").any():
        return model
    if (ratio := fit.ridge.misfit / fit.rows) < 1.5 + FEW_READINGS / fit.rows:
        return model
    # The spectrum's shape is then unfinished too, so the variances go a little past χ² = rows.
    terms = tuple(term.weighted(ratio**1.25) for term in model.terms)
    return Model(terms, noise.times(ratio))


def contenders(fits: Sequence[Conditioned]) -> list[Conditioned]:
    """The first of some fits, and those whose evidence comes near its own."""
    return [fits[0], *(fit for fit in fits[1:] if fit.loss < fits[0].loss + _HOPELESS)]


def pooled(fits: Sequence[Conditioned]) -> Model:
    """One model with the terms of all contenders, each weighted by its posterior probability."""
    fits = contenders(fits)
    if len(fits) == 1:
        return _calibrated(fits[0])
    chances = softmax(tempered(-np.array(list(map(marginal_loss, fits))), fits[0].rows))
    # A kernel cannot be conditioned on readings with shared errors.
    is_apt = [not (fit.model.terms_of(KernelTerm) and fits[0].model.noise.shared) for fit in fits]
    kept = (chances > _LEAST_CHANCE) & is_apt
    kept[0] |= not kept.any()
    models = [fit.model for fit in compress(fits, kept)]
    chances = chances[kept] / chances[kept].sum()
    pairs = zip(models, chances, strict=True)
    terms = [term.weighted(chance) for model, chance in pairs for term in model.terms]
    theta = logsumexp([model.noise.theta for model in models], axis=0, b=chances[:, None])
    terms.sort(key=lambda term: not isinstance(term, KernelTerm))
    return Model(tuple(terms), replace(fits[0].model.noise, theta=np.asarray(theta)))
