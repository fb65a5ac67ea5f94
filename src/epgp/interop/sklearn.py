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
from epgp.tables.readings import StatedNoise

require("sklearn", "sklearn", "The regressor")

from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402


class EPGPRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A regressor whose predictions solve `pde`, which is a `PDE` or its text.

    `X` has a column for each variable: by name if it bears their names, else in the order of
    `pde.variables`. Do not rescale it, since the equations hold in its units. `y` has a column
    for each of `quantities`, by default the unknowns. `parameters` sets coefficients, so that a
    grid search can vary them. The other arguments are those of `epgp.fit`. After `fit`,
    `posterior_` is the `Posterior`.
    """

    def __init__(
        self,
        pde: PDE | str,
        *,
        quantities: str | Sequence[str] | None = None,
        parameters: Mapping[str, Any] | None = None,
        conditions: Sequence[str] = (),
        domain: Domain | None = None,
        method: str = "auto",
        lines: int | None = None,
        noise: StatedNoise = None,
        seed: int = 0,
    ) -> None:
        self.pde = pde
        self.quantities = quantities
        self.parameters = parameters
        self.conditions = conditions
        self.domain = domain
        self.method = method
        self.lines = lines
        self.noise = noise
        self.seed = seed

    def _system(self) -> PDE:
        if not isinstance(self.pde, PDE):
            return PDE(self.pde, parameters=self.parameters)
        return self.pde.with_parameters(self.parameters) if self.parameters else self.pde

    def fit(self, X: Any, y: Any) -> EPGPRegressor:
        pde = self._system()
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, dtype=float)
        if X.shape[1] != len(pde.variables):
            raise DataError(
                f"X has {X.shape[1]} feature(s), but the variables are "
                f"{', '.join(pde.variables)}. Give a column for each."
            )
        given = list(getattr(self, "feature_names_in_", ()))
        self.variables_ = given if set(given) == set(pde.variables) else list(pde.variables)
        if any(a != b and a in pde.variables for a, b in zip(given, self.variables_, strict=False)):
            raise DataError(
                f"X has the columns {', '.join(given)}, but the variables are "
                f"{', '.join(pde.variables)}. Name all the columns after them, or none."
            )
        wanted = pde.unknowns if self.quantities is None else self.quantities
        self.quantities_ = [wanted] if isinstance(wanted, str) else list(wanted)
        targets = y.reshape(len(y), -1)
        if targets.shape[1] != len(self.quantities_):
            raise DataError(
                f"y has {targets.shape[1]} column(s) for {', '.join(self.quantities_)}. "
                "Name its columns in `quantities`."
            )
        self._is_flat = y.ndim == 1
        table = dict(zip([*self.variables_, *self.quantities_], [*X.T, *targets.T], strict=True))
        options = ("conditions", "domain", "method", "lines", "noise", "seed")
        settings = {name: getattr(self, name) for name in options}
        self.posterior_ = fit(pde, table, progress=False, **settings)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean and, if asked, the field's standard deviation without sensor noise."""
        check_is_fitted(self, "posterior_")
        X = validate_data(self, X, reset=False, dtype=float)
        points = dict(zip(self.variables_, X.T, strict=True))
        field = self.posterior_.predict(points, self.quantities_)

        def shaped(table: Any) -> Any:
            return np.array(table)[:, 0] if self._is_flat else np.array(table)

        return (shaped(field.mean), shaped(field.std)) if return_std else shaped(field.mean)
