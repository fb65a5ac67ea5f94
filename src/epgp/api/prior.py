"""The process before data, for users who set the spectrum themselves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from epgp.api.data import Noise
from epgp.api.domain import Domain, stated_box
from epgp.api.fitting import checked_pde, read_data
from epgp.api.posterior import Posterior
from epgp.api.process import Process, Quantities, whole_number
from epgp.arrays import Array
from epgp.compute.blas import one_thread_pool
from epgp.errors import DataError, EPGPError, LimitError
from epgp.inference.dense import MAX_FEATURES, learn
from epgp.inference.evidence import Model
from epgp.inference.fields import FeatureField
from epgp.inference.fitted import Fitted
from epgp.inference.observations import initial_noise
from epgp.inference.task import Task
from epgp.pde import PDE
from epgp.priors.gaussian import gaussian_parts
from epgp.priors.parts import Part
from epgp.priors.space import Space

if TYPE_CHECKING:
    import xarray


def _positive(name: str, value: object) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < np.inf):
        raise EPGPError(f"`{name}` is {value!r:.40}. Give a positive number.")
    return float(value)


class Prior:
    """A Gaussian process on the solutions of `pde`, with a Gaussian spectrum that you choose.

    Args:
        domain: The box, such as `{"x": (0, 1)}`. A variable left out is centred on 0 and takes
            its scale from the equations.
        conditions: Homogeneous conditions on flat walls that can be built in exactly.
        lengthscale: The distance over which the free variables vary: one number, or a dict by
            variable. By default an eighth of the domain's width.
        amplitude: The root mean square over the domain of the largest unknown.
        features: About how many real features stand for the integral over frequencies.
        seed: Places those features.

    >>> prior = Prior(PDE("u_t = u_xx"), domain={"t": (0, 0.01), "x": (0, 1)}, lengthscale=0.2)
    >>> prior.sample({"t": 0.0, "x": [0.25, 0.5]}, n=3)["u"].shape
    (3, 2)
    """

    def __init__(
        self,
        pde: PDE,
        *,
        domain: Domain,
        conditions: Sequence[str] = (),
        lengthscale: float | Mapping[str, float] | None = None,
        amplitude: float = 1.0,
        features: int = 1024,
        seed: int = 0,
    ) -> None:
        self.pde = checked_pde(pde)
        if pde.learned:
            raise EPGPError(
                f"A prior needs a value for {', '.join(pde.learned)}. Give one, or use `fit`."
            )
        self._amplitude = _positive("amplitude", amplitude)
        self._features = whole_number("features", features, 1)
        if self._features > MAX_FEATURES:
            raise LimitError(f"`features` is past the limit of {MAX_FEATURES}. Use fewer.")
        self._seed = whole_number("seed", seed, 0)
        self._task = Task(pde, (), np.nan_to_num(stated_box(pde.variables, domain)))
        self._space = self._task.space(np.zeros(0))
        self._widths = self._space.system.frame.scale / self._lengths(lengthscale)
        model = Model(self._parts(self._space), np.zeros(0))
        self._process = Process(self._space.system, FeatureField.before_data(model))

    def _lengths(self, lengthscale: float | Mapping[str, float] | None) -> Array:
        variables, lengths = self.pde.variables, self._space.system.frame.scale / 4
        if lengthscale is not None and not isinstance(lengthscale, Mapping):
            lengthscale = dict.fromkeys(variables, lengthscale)
        for name, length in (lengthscale or {}).items():
            if name not in variables:
                raise EPGPError(f"`lengthscale` names {name!r}, not one of {', '.join(variables)}.")
            lengths[variables.index(name)] = _positive("lengthscale", length)
        return lengths

    def _parts(self, space: Space) -> tuple[Part, ...]:
        rng = np.random.default_rng(self._seed)
        return gaussian_parts(space, self._widths, self._amplitude, self._features, rng)

    def sample(
        self, points: Any, n: int = 1, seed: int = 0, quantities: Quantities = None
    ) -> xarray.Dataset:
        """`n` exact solutions at the points, with dimensions (sample, point)."""
        return self._process.sample(points, n, seed, quantities)

    def covariance(self, a: Any, b: Any, quantities: Quantities = None) -> Array:
        """The covariance between two tables of points, for k quantities: (len(a)·k, len(b)·k).

        The quantities of one point are adjacent.
        """
        return self._process.covariance(a, b, quantities)

    def condition(self, data: Any, noise: Noise = None) -> Posterior:
        """The posterior under this prior as it stands. Only noise that is not given is learned."""
        intake = read_data(self.pde, data, noise)
        if not intake.readings:
            raise DataError("There are no data to condition on. Give a table.")
        task = replace(self._task, readings=intake.readings)
        space = replace(self._space, system=replace(self._space.system, copies=task.copies))
        observed = task.observations(space)
        for probe in observed.probes:
            self._process.check_reach(probe.points)
        with one_thread_pool():
            state = learn(Model(self._parts(space), initial_noise(observed.groups)), observed)
        fitted = Fitted(
            space.system,
            FeatureField.of(state),
            observed.groups,
            state.model.noise,
            state.log_evidence,
            task.size,
            task.readings,
            "EPGP with a given Gaussian spectrum",
            ignored=intake.ignored,
        )
        return Posterior(fitted)
