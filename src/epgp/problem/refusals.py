"""The features that cannot be combined in one fit."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass

from epgp.errors import DataError, EPGPError, Option
from epgp.pde import PDE


@dataclass(frozen=True)
class Refusal:
    """The `message` may name the `{learned}` coefficients, or the first `{inexact}` equation."""

    features: Set[str]
    message: str
    option: Option | None = None
    error: type[EPGPError] = EPGPError


_LINES = 'Lines need linear equations with constant coefficients. Leave out method="s-epgp".'
_PRIOR = "A prior needs linear equations with constant coefficients. Use `fit`."

REFUSALS = (
    Refusal({"lines", "inexact equations"}, _LINES, "method"),
    Refusal({"lines", "layers"}, _LINES, "method"),
    Refusal(
        {"given prior", "coefficients"},
        "A prior needs a value for {learned}. Give one, or use `fit`.",
    ),
    Refusal({"given prior", "inexact equations"}, _PRIOR),
    Refusal({"given prior", "layers"}, _PRIOR),
    Refusal({"given prior", "nonlinear conditions"}, "A prior needs linear conditions. Use `fit`."),
    Refusal(
        {"infinity", "inexact equations"},
        "A condition at infinity cannot go with `{inexact}`, which is met only inside the domain. "
        "State the condition on the faces of a large domain.",
    ),
    Refusal(
        {"coefficients", "no data", "exact equations"},
        "There are no data to learn {learned} from: coefficients are not learned from conditions "
        "alone. Give readings, with noise=0 if they are exact. For eigenvalues, use `modes`.",
        error=DataError,
    ),
)


def refuse_combinations(pde: PDE, features: Set[str]) -> None:
    for refusal in (own for own in REFUSALS if own.features <= features):
        inexact = next((equation.text for equation in pde.inexact), "")
        message = refusal.message.format(learned=", ".join(pde.learned), inexact=inexact)
        raise refusal.error(message, *filter(None, [refusal.option]))
