"""A fit in words, for its summary."""

from __future__ import annotations

from collections.abc import Iterator

from epgp.basis.elements import Elements
from epgp.basis.piecewise import Piecewise
from epgp.model.kernels.term import KernelTerm
from epgp.model.lines import LineTerm
from epgp.model.model import Model
from epgp.model.noise import NOISE_FLOOR
from epgp.model.poles import PoleTerm
from epgp.model.sources import SourceTerm
from epgp.problem.request import Request
from epgp.search.fit import Fit
from epgp.search.sources.listing import mirror_images

_POLES = {
    "poles": "{} features of dense poles",
    "singular": "{} singular solutions",
    "shell": "{} features of poles round the data",
    "inner": "{} features of poles inside the sensors",
    "sources": "learned poles ({1})",
}


def described(model: Model) -> str:
    for block in (block for block in model.basis if isinstance(block, Piecewise)):
        return f"collocation on {len(block.edges) - 1} pieces, of degree {len(block.exponents) - 1}"
    poles = [term for term in model.terms if term.kind in _POLES]
    names = [_POLES[term.kind].format(term.size, len(getattr(term, "poles", ()))) for term in poles]
    rest = model.without(*poles)
    return ", with ".join([_smooth_part(rest)] * bool(rest.family or not poles) + names)


def _smooth_part(model: Model) -> str:
    count = sum(len(term.lines) for term in model.terms_of(LineTerm))
    dense = sum(term.size for term in model.terms if term.kind == "spectrum")
    lines = f"S-EPGP with {count} line{'s' * (count != 1)}"
    for term in model.terms_of(KernelTerm):
        return f"EPGP with a {term.shape.description}"
    if tones := sum(term.kind == "tones" for term in model.terms):
        return f"EPGP with {tones} tone{'s' * (tones != 1)} from every direction"
    if dense and count:
        return f"{lines}, on a dense EPGP background of {dense} features"
    if dense or count:
        return f"dense EPGP with {dense} features" if dense else lines
    size = sum(block.size for block in model.basis if block.coefficients.any())
    if any(isinstance(block, Elements) for block in model.basis):
        return f"the {size} slowest modes of an open start"
    if not size:
        return "the field of the sources alone"
    return f"the {size} independent solution{'s' * (size != 1)} of the system"


def method_notes(fit: Fit, request: Request | None, wide: Model) -> Iterator[str]:
    """Why this model was chosen. `wide` is the one that gives the covariance."""
    best, *others = fit.fits
    poles = (pole for term in best.model.terms_of(SourceTerm) for pole in term.poles)
    if min([fit.data.space.system.radiation, *(pole.kind.radiation for pole in poles)]) < 0:
        yield "the data show that waves leave their sources as exp(-ikr)"
    if request is None:
        yield "its spectrum was given"
    elif request.lines:
        yield "the number of lines was given"
    elif best.model.family == {"lines"} and best.model.noise.factors.max() < 10 * NOISE_FLOOR:
        yield "the lines fit the data to rounding"
    elif fit.data.forecast and best.model.terms_of(LineTerm):
        yield "the domain reaches far past the data, so the lines carry the forecast"
    for shell in (term for term in best.model.terms_of(PoleTerm) if term.kind == "inner"):
        spans = zip(fit.problem.pde.variables, shell.spots[0].positions.T, strict=True)
        yield "no regular field explains the readings as well, so sources were placed among them"
        where = ", ".join(f"{name} from {own.min():.3g} to {own.max():.3g}" for name, own in spans)
        yield f"they lie on a shell with {where}; in it and near it the field is unknown"
    for other in others:
        margin = other.loss - best.loss
        yield f"its evidence beats {described(other.model)} by {margin:.1f} nats"
    if any(is_alike for _, is_alike in mirror_images(best.model, fit.data)):
        yield "the readings lie in one plane, so each pole may as well be its mirror image"
    if "blind" in wide.kinds:
        yield "some solutions are invisible to these readings, and stay uncertain"
