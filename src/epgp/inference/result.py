"""A fit as frozen data, with every part of its uncertainty."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from epgp.diagnostics.exactness.check import CONVERGED
from epgp.diagnostics.exactness.shortfall import Shortfall
from epgp.inference.fitted import Fitted
from epgp.inference.wording import described, method_notes
from epgp.model.noise import Noise
from epgp.problem.placing import misplaced
from epgp.problem.request import Request
from epgp.progress import tick
from epgp.search.fit import Fit
from epgp.search.sources.listing import learned_sources
from epgp.solvers.fields import Field
from epgp.solvers.ridge import RidgeFit
from epgp.uncertainty.conditions.errors import amplified
from epgp.uncertainty.prior.widening import spread_of, widened


def accepted_residual(request: Request | None) -> float:
    return request and request.tolerance or CONVERGED


def frozen(
    fit: Fit,
    request: Request | None,
    spread: Field,
    noise: Noise,
    method: str,
    notes: Iterable[str] = (),
    amplification: Shortfall | None = None,
) -> Fitted:
    """The fit as a `Fitted`. The `spread` gives the covariance, and `amplification` is the error
    that residuals may hide."""
    problem, space, check = fit.problem, fit.data.space, fit.check
    missed = check.shortfall(accepted := accepted_residual(request))
    return Fitted(
        system=space.system,
        field=fit.field,
        spread=spread,
        particular=tuple(check.mean.particular),
        noise=noise,
        log_evidence=fit.log_evidence,
        count=sum(block.values.size for block in problem.measured),
        readings=fit.readings,
        inside=check.mean.inside,
        method=method,
        notes=(*fit.remarks, *notes),
        request=request,
        coefficients=fit.coefficients(),
        conditions=problem.enclosure.region.texts,
        condition_notes=tuple(check.notes(accepted)),
        shortfall=amplification + missed if amplification else missed,
        warnings=tuple(misplaced(problem.enclosure.region, fit.readings)),
        wild=tuple(block.settled(space.system.values) for block in problem.wild),
        residuals=fit.law_residuals or check.equation_residuals,
    )


def result(fit: Fit, request: Request | None, rng: np.random.Generator) -> Fitted:
    """The frozen fit, with the uncertainty about its prior, unless that was given and there is no
    `request`."""
    best, wide = fit.fits[0], fit.wide or fit.model
    # Lines that were counted by the user are taken to be all there is.
    if request and not request.lines and not fit.wide and not fit.field.series:
        tick("Weighing the doubt")
        wide = widened(fit.fits, fit.data, rng)
    spread = fit.spread or (fit.field if wide is fit.model else spread_of(wide, fit.data))
    accepted, notes = accepted_residual(request), method_notes(fit, request, wide)
    method = fit.field.series.description if fit.field.series else described(fit.model)
    more = fit.shortfall
    if isinstance(best, RidgeFit) and not fit.law_residuals:
        missed = amplified(best, fit.check, fit.coarser, accepted)
        more = missed + more if missed else more
    fitted = frozen(fit, request, spread, wide.noise, method, notes, more)
    widening = float((wide.noise.factors / fit.noise.factors).max())
    return replace(fitted, sources=tuple(learned_sources(best, fit.data, widening)))
