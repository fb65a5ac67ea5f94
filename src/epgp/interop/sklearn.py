"""`epgp.fit` as a scikit-learn regressor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from epgp.api.domain import Domain
from epgp.api.fitting import fit
from epgp.errors import DataError
from epgp.extras import require
from epgp.pde import PDE
from epgp.tables.headers import candidate_names, match_headers, split_unit
from epgp.tables.readings import StatedNoise
from epgp.tables.shapes.reading import Shapes
from epgp.tables.units import conversion

require("sklearn", "sklearn", "The regressor")

from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402


def _headers(y: Any) -> list[str]:
    names = list(y.columns) if hasattr(y, "columns") else [getattr(y, "name", None)]
    return list(map(str, names)) if all(isinstance(name, str) for name in names) else []


def _by_name(
    role: str, headers: Sequence[str], names: Sequence[str], others: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The columns' headers and names. They go by order only where no header says otherwise."""
    matched = match_headers(headers, names)
    if sorted(matched) == sorted(names):
        return list(headers), matched
    taken = (*names, *others)
    pairs = list(zip(headers, matched, names, strict=False))
    if any(own != name and candidate_names(header, taken) for header, own, name in pairs):
        raise DataError(
            f"{role} has the columns {', '.join(headers)}, but it needs {', '.join(names)}. "
            "Name all the columns after them, or none."
        )
    units = [split_unit(header)[1] for header in headers] or [""] * len(names)
    renamed = [f"{n} [{unit}]" if unit else n for n, unit in zip(names, units, strict=True)]
    return renamed, list(names)


class EPGPRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A regressor whose predictions solve `pde`, which is a `PDE` or its text.

    `X` has a column for each variable: by name, with or without units, or else in the order of
    `pde.variables`. Do not rescale it, since the equations hold in its units. Any inputs are
    further columns, and `predict` takes their new rows for a plan. `y` likewise has a
    column for each of `quantities`, by default the unknowns. `parameters` sets coefficients, so
    that a grid search can vary them. The other arguments are those of `epgp.fit`. After `fit`,
    `posterior_` is the `Posterior`.
    """

    def __init__(
        self,
        pde: PDE | str,
        *,
        quantities: str | Sequence[str] | None = None,
        parameters: Mapping[str, Any] | None = None,
        conditions: Sequence[str] = (),
        shapes: Shapes = None,
        domain: Domain | None = None,
        method: str = "auto",
        lines: int | None = None,
        noise: StatedNoise = None,
        errors: str | Sequence[str] = "auto",
        exact: bool = True,
        seed: int = 0,
    ) -> None:
        self.pde = pde
        self.quantities = quantities
        self.parameters = parameters
        self.conditions = conditions
        self.shapes = shapes
        self.domain = domain
        self.method = method
        self.lines = lines
        self.noise = noise
        self.errors = errors
        self.exact = exact
        self.seed = seed

    def _system(self) -> PDE:
        if not isinstance(self.pde, PDE):
            return PDE(self.pde, parameters=self.parameters)
        return self.pde.with_parameters(self.parameters) if self.parameters else self.pde

    def fit(self, X: Any, y: Any) -> EPGPRegressor:
        pde, headers = self._system(), _headers(y)
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, dtype=float)
        features = *pde.variables, *pde.inputs
        if X.shape[1] != len(features):
            raise DataError(
                f"X has {X.shape[1]} feature(s), but the variables"
                f"{' and inputs' * bool(pde.inputs)} are {', '.join(features)}. "
                "Give a column for each."
            )
        wanted = pde.unknowns if self.quantities is None else self.quantities
        wanted = [wanted] if isinstance(wanted, str) else list(wanted)
        targets = y.reshape(len(y), -1)
        if targets.shape[1] != len(wanted):
            raise DataError(
                f"y has {targets.shape[1]} column(s) for {', '.join(wanted)}. "
                "Name its columns in `quantities`."
            )
        given = list(getattr(self, "feature_names_in_", ()))
        self._positions, self.variables_ = _by_name("X", given, features, pde.unknowns)
        self._targets, self.quantities_ = _by_name("y", headers, wanted, pde.unknowns)
        self._is_flat = y.ndim == 1
        table = dict(zip([*self._positions, *self._targets], [*X.T, *targets.T], strict=True))
        options = ("conditions", "domain", "method", "lines", "noise", "errors", "exact", "seed")
        settings = {name: getattr(self, name) for name in options}
        self.posterior_ = fit(pde, table, shapes=self.shapes, progress=False, **settings)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean and, if asked, the field's standard deviation without sensor noise."""
        check_is_fitted(self, "posterior_")
        X = validate_data(self, X, reset=False, dtype=float)
        points = dict(zip(self._positions, X.T, strict=True))
        posterior = (
            self.posterior_.update(points) if self.posterior_.pde.inputs else self.posterior_
        )
        field = posterior.predict(points, self.quantities_)
        # Each column of y has its own unit, and the model may have taken another's.
        changes = [
            conversion(self.posterior_.unit(name), split_unit(header)[1])
            for header, name in zip(self._targets, self.quantities_, strict=True)
        ]
        factors, offsets = np.transpose([change or (1.0, 0.0) for change in changes])

        def shaped(values: Any) -> Any:
            return np.array(values)[:, 0] if self._is_flat else np.array(values)

        mean = shaped(field.mean * factors + offsets)
        return (mean, shaped(field.std * factors)) if return_std else mean
