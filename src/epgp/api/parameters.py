"""The tables of a fit's learned coefficients: their estimates, and their profile evidence."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from epgp.compute.blas import one_thread_pool
from epgp.errors import DataError
from epgp.inference.fitted import Fitted
from epgp.inference.profiles import Profile, Profiler
from epgp.pde import Unknown
from epgp.problem.placing import coordinates
from epgp.progress import showing_progress
from epgp.tables.coefficient_units import coefficient_units

# In deviations: the distances at which a value is at its bound, and near it.
_AT_BOUND, _NEAR_BOUND = 0.05, 2.0


def learned_names(fitted: Fitted) -> tuple[str, ...]:
    if not (names := fitted.system.pde.learned):
        raise DataError(
            "This model has no learned coefficient. Fit it with `Unknown()` for one, or with "
            "--learn NAME on the command line."
        )
    return names


def units_of(fitted: Fitted, quantities: Sequence[str]) -> list[str]:
    pde, places = fitted.system.pde.whole, coordinates(fitted.readings)
    return coefficient_units(pde, fitted.labels, fitted.conditions, places, quantities)


def bound_cautions(fitted: Fitted, name: str) -> Iterator[str]:
    estimate, unknown = fitted.estimates[name], fitted.system.pde.parameters[name]
    assert isinstance(unknown, Unknown)
    for side, bound in zip(("lower", "upper"), unknown.bounds or (), strict=False):
        if (gap := abs(estimate.value - bound)) <= _NEAR_BOUND * estimate.std:
            where = "at" if gap <= _AT_BOUND * estimate.std else "near"
            yield f"{where} its {side} bound {bound:g}"


def _cautions(fitted: Fitted, name: str) -> Iterator[str]:
    if not np.isfinite(fitted.estimates[name].std):
        yield "not determined: the value is one of many that fit"
        return
    yield from bound_cautions(fitted, name)
    others = tuple(f"{other} is " for other in fitted.system.pde.learned if other != name)
    for note in fitted.coefficients.notes if fitted.coefficients else ():
        if not note.startswith(others):
            yield note.removeprefix(f"{name} is ")


def parameter_table(fitted: Fitted) -> pd.DataFrame:
    names, estimates = learned_names(fitted), fitted.estimates
    rows = [(name, estimates[name], ". ".join(_cautions(fitted, name))) for name in names]
    for text, estimate in fitted.coefficients.combinations if fitted.coefficients else ():
        rows.append((text, estimate, "determined, though its parts are not"))
    table = pd.DataFrame(
        [(text, own.value, own.std) for text, own, _ in rows], columns=["parameter", "value", "std"]
    )
    deviations = table["std"].to_numpy()[: len(names)]
    with np.errstate(all="ignore"):
        correlations = np.clip(fitted.covariance / deviations / deviations[:, None], -1, 1)
    np.fill_diagonal(correlations, np.where(np.isfinite(deviations), 1.0, np.nan))
    table["unit"] = units_of(fitted, [text for text, _, _ in rows])
    table = table.join(pd.DataFrame(correlations, columns=[f"correlation_{n}" for n in names]))
    return table.assign(note=[note for _, _, note in rows])


class Profiles:
    """The profile evidence of each learned coefficient, computed when it is first asked for."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted, self._profiler, self._known = fitted, Profiler(fitted), dict[str, Profile]()

    def chosen(self, name: str | None) -> Sequence[str]:
        """The named coefficient, or all of them."""
        names = learned_names(self._fitted)
        if self._fitted.system.pde.tips(self._fitted.conditions):
            raise DataError("A fit that has learned a tip has no profiles. Give the tip a value.")
        if name is not None and name not in names:
            raise DataError(
                f"{name!r:.40} is no learned coefficient. Name one of {', '.join(names)}."
            )
        return names if name is None else [name]

    def of(self, names: Sequence[str]) -> list[Profile]:
        with one_thread_pool(), showing_progress(None):
            for name in (name for name in names if name not in self._known):
                self._known[name] = self._profiler.profile(learned_names(self._fitted).index(name))
        return [self._known[name] for name in names]

    def table(self, name: str | None) -> pd.DataFrame:
        parts = (
            {"parameter": own.name, "value": own.values, "loss": own.rises, "rival": own.is_rival}
            for own in self.of(self.chosen(name))
        )
        return pd.concat(map(pd.DataFrame, parts), ignore_index=True)
