"""The choice among priors: a dense spectrum, a closed form, lines, or lines on a background."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.errors import EPGPError
from epgp.inference.closed_form import ClosedFormFit, fit_closed_form
from epgp.inference.dense import (
    FIRST_READINGS,
    FULL_EFFORT,
    SAMPLE_EFFORT,
    Effort,
    fit_dense,
    reaches_far,
)
from epgp.inference.fields import FeatureField, Field
from epgp.inference.line_fit import LineFit, polish
from epgp.inference.line_search import Checkpoint, Search, grow
from epgp.inference.observations import NoiseGroup, Observations, of_kind
from epgp.inference.sparse import (
    Solution,
    lines_alone,
    lines_on_dense,
    with_background,
    without_lines,
)
from epgp.priors.lines import Lines
from epgp.priors.space import Space

_SEARCH_READINGS = 6000
_KERNEL_READINGS = 2500
# Up to this many lines, a search that ends by itself has found real structure.
_FEW_LINES = 16
_GLANCE = Effort(rounds=0)


@dataclass(frozen=True, eq=False)
class Choice:
    """A fitted prior. `loss` is its negative log evidence, with the price of what it learned."""

    name: str
    result: Solution | ClosedFormFit
    loss: float
    notes: tuple[str, ...] = ()
    groups: tuple[NoiseGroup, ...] = ()

    @property
    def has_lines(self) -> bool:
        return isinstance(self.result, Solution) and len(self.result.lines) > 0

    @cached_property
    def field(self) -> Field:
        result = self.result
        return FeatureField.of(result.state) if isinstance(result, Solution) else result.field

    @property
    def noise(self) -> Array:
        result = self.result
        return result.state.model.noise if isinstance(result, Solution) else result.noise

    @property
    def log_evidence(self) -> float:
        result = self.result
        if isinstance(result, Solution):
            return result.state.log_evidence - result.price
        return result.log_evidence


def described(solution: Solution) -> Choice:
    parts, count = solution.state.model.parts, len(solution.lines)
    dense = sum(part.size for part in parts if part.kind == "spectrum")
    lines = f"{count} line{'s' * (count != 1)}"
    if dense and count:
        name = f"S-EPGP with {lines}, on a dense EPGP background of {dense} features"
    elif dense:
        name = f"dense EPGP with {dense} features"
    elif count:
        name = f"S-EPGP with {lines}"
    else:
        size = sum(block.size for part in parts for block in part.basis if block.coefficients.any())
        name = f"the {size} independent solution{'s' * (size != 1)} of the system"
    return Choice(name, solution, solution.loss, groups=solution.state.design.groups)


def _best(choices: list[Choice]) -> Choice:
    best, *others = sorted(choices, key=lambda choice: choice.loss)
    notes = (f"its evidence beats {c.name} by {c.loss - best.loss:.1f} nats" for c in others)
    return replace(best, notes=(*best.notes, *notes))


def _with_note(choice: Choice, note: str) -> Choice:
    return replace(choice, notes=(*choice.notes, note))


def _spread(
    space: Space,
    data: Observations,
    rng: np.random.Generator,
    kernels: bool,
    effort: Effort = FULL_EFFORT,
) -> list[Choice]:
    """The priors that spread their variance over whole varieties."""
    state = fit_dense(space, data, rng, effort=effort)
    choices = [described(Solution(state, Lines.none(space.system.dimension)))]
    if kernels and data.size <= _KERNEL_READINGS:
        kernel = fit_closed_form(space.system, data.thinned(FIRST_READINGS))
        if kernel and data.size > FIRST_READINGS:
            kernel = fit_closed_form(space.system, data, kernel)
        choices += (
            [Choice(f"EPGP with a {kernel.description}", kernel, kernel.loss, groups=data.groups)]
            if kernel
            else []
        )
    return choices


def _probe(space: Space, data: Observations, rng: np.random.Generator) -> Search:
    """The start of a search for lines, for as long as each one explains a good share."""
    search = Search(without_lines(space, data.thinned(_SEARCH_READINGS)), rng)
    while search.count < _FEW_LINES and search.advance():
        if search.count > 4 and search.slope < 0.15 * search.size:
            break
    return search


def _trusted(search: Search, far: bool) -> Checkpoint:
    """Where to stop. Far from the data, lines that only polish the fit spoil the prediction."""
    settled = search.exact or (search.finished and len(search.best.lines) <= _FEW_LINES)
    return search.knee() if far and not settled else search.best


def _completed(search: Search, rival: float, rng: np.random.Generator) -> Search:
    """The better of this search, taken further, and one that may use damped lines."""
    search.chase(rival)
    if search.exact:
        return search
    free = Search(search.fit(search.path[0]), rng, plain=False)
    free.chase(min(rival, search.best.loss), _FEW_LINES)
    return free if free.best.loss < search.best.loss - 5 else search


def _counted_lines(
    space: Space, data: Observations, count: int, rng: np.random.Generator
) -> Choice:
    start = without_lines(space, data.thinned(_SEARCH_READINGS))
    fits = []
    for plain in (True, False) if count <= _FEW_LINES else (True,):
        *_, last = grow(start, rng, plain, exactly=count)
        fits.append(polish(last, 30))
    fit = min(fits, key=lambda fit: fit.loss)
    return _with_note(described(lines_alone(fit, data)), "the number of lines was given")


def _for_forecast(
    fit: LineFit, data: Observations, rng: np.random.Generator, kernels: bool, effort: Effort
) -> Choice:
    """Clear lines on a background, or no lines at all, as the evidence of a sample prefers."""
    space, sample = fit.backdrop.space, data.thinned(FIRST_READINGS)
    rival = fit_dense(space, sample, rng, effort=_GLANCE)
    if rival.loss < with_background(fit, sample, rng, _GLANCE).loss:
        spread = _best(_spread(space, data, rng, kernels, effort))
        return _with_note(spread, "its evidence beats that of the clearest lines")
    choice = described(with_background(fit, data, rng))
    return _with_note(choice, "the domain reaches far past the data, so only clear lines are kept")


def choose(
    space: Space,
    data: Observations,
    method: str,
    count: int | None,
    rng: np.random.Generator,
    sampled: bool = False,
) -> Choice:
    """Fit the priors that `method` allows, and keep the one with the best evidence."""
    zeros = of_kind(data.groups, "zero")
    # A closed form has no features that could follow a changing coefficient.
    kernels = space.is_unbounded and not space.system.pde.learned and not zeros.any()
    # Nor has it features to reduce further rows to, and those rows will finish the learning.
    kernels, effort = (False, SAMPLE_EFFORT) if sampled else (kernels, FULL_EFFORT)
    if not space.charts or zeros.all():
        if count:
            raise EPGPError("This system has finitely many solutions, and no lines to place.")
        return _best(_spread(space, data, rng, False))
    if method == "epgp":
        return _best(_spread(space, data, rng, kernels, effort))
    if count:
        return _counted_lines(space, data, count, rng)
    search, far = _probe(space, data, rng), bool(reaches_far(space, data))
    if search.exact or method == "s-epgp":
        search = search if far or search.exact else _completed(search, np.inf, rng)
        fit = search.fit(_trusted(search, far))
        choice = described(
            lines_alone(fit, data) if search.exact else with_background(fit, data, rng)
        )
        reason = "fit the data to rounding" if search.exact else "were counted by the evidence"
        return _with_note(choice, f"the lines {reason}")
    clear = search.knee().level < 0.1 * search.path[0].level
    if far and clear:
        return _for_forecast(search.fit(_trusted(search, far)), data, rng, kernels, effort)
    if not zeros.any():
        effort = replace(effort, hopeless=search.best.loss + 0.5 * search.size)
    choices = _spread(space, data, rng, kernels, effort)
    # The search counts the zeros as readings like any other; the evidence does not.
    rival = min(choice.loss for choice in choices) * search.size / (~zeros[data.group]).sum()
    search = _completed(search, rival, rng)
    if search.exact:
        choices.append(described(lines_alone(search.fit(search.best), data)))
    elif len(search.best.lines) and search.best.loss < rival + 0.1 * search.size:
        choices.append(described(lines_on_dense(search.fit(search.best), data, rng)))
    elif clear and len(search.knee().lines) <= _FEW_LINES // 2:
        choices.append(described(lines_on_dense(search.fit(search.knee()), data, rng)))
    else:
        return _with_note(_best(choices), "a search for lines fell far short of it")
    return _best(choices)
