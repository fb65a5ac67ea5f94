"""The process before data, for users who set the spectrum themselves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from epgp.api.domain import Domain
from epgp.api.fitting import checked_pde
from epgp.api.posterior import Posterior
from epgp.api.process import Process, Quantities, whole_number
from epgp.api.stating import stated_problem
from epgp.api.warning import warn_of
from epgp.arrays import Array
from epgp.compute.blas import one_thread_pool
from epgp.errors import DataError, EPGPError, LimitError
from epgp.inference.result import result
from epgp.model.gaussian import gaussian_terms
from epgp.model.model import Model
from epgp.model.noise import Noise
from epgp.model.terms import Term
from epgp.pde import PDE
from epgp.problem.readings import Readings, places
from epgp.problem.stream import Stream
from epgp.region import build_region
from epgp.search.fit import Fit
from epgp.settings import CONDITION_ROWS, MOST_FEATURES, SOME_STEPS
from epgp.solutions.space import Space
from epgp.solvers.data import Data
from epgp.solvers.fields import FeatureField
from epgp.solvers.optimiser import maximise
from epgp.tables.intake import Tables
from epgp.tables.readings import StatedNoise
from epgp.tables.shapes.reading import Shapes, with_shapes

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
        conditions: As in `fit`. Those that cannot be built in exactly are conditioned on.
        shapes: As in `fit`.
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
        conditions: Sequence[str] | None = None,
        shapes: Shapes = None,
        lengthscale: float | Mapping[str, float] | None = None,
        amplitude: float = 1.0,
        features: int = 1024,
        seed: int = 0,
    ) -> None:
        self.pde = pde = with_shapes(checked_pde(pde).named_by(conditions, domain), shapes)
        if pde.inputs:
            raise EPGPError(
                f"A `Prior` has no data, so it cannot know the input `{next(iter(pde.inputs))}`. "
                "Use `epgp.fit`, with conditions and a table of the inputs for a simulation."
            )
        self._amplitude = _positive("amplitude", amplitude)
        self._features = whole_number("features", features, 1)
        if self._features > MOST_FEATURES:
            raise LimitError(f"`features` is past the limit of {MOST_FEATURES}. Use fewer.")
        self._seed = whole_number("seed", seed, 0)
        with one_thread_pool():
            self._problem = stated_problem(pde, (), conditions, domain)
            self._space = self._problem.space(np.zeros(0))
            self._widths = self._space.system.frame.scale / self._lengths(lengthscale)
            if self._problem.enclosure.soft:
                field = self._conditioned(()).fits[0].field
            else:
                field = FeatureField.before_data(Model(self._terms(self._space), Noise.start(())))
        self._process = Process(self._space.system, field, field, self._space.particular)

    def _conditioned(self, readings: tuple[Readings, ...], stream: Stream | None = None) -> Fit:
        copies = (
            2 if any(np.iscomplexobj(block.values) for block in readings) else self._problem.copies
        )
        problem = replace(self._problem, readings=readings, copies=copies)
        problem = problem.with_conditions(CONDITION_ROWS[0], np.zeros(0))
        space = problem.enclosure.space(replace(self._space.system, copies=copies))
        # The conditions are part of this prior, so they must hold as closely as they do in it.
        groups = (replace(own, is_given=False) for own in problem.observations(space).groups)
        data = Data(problem, space, stream, tuple(groups))
        model = Model(self._terms(space), Noise.start(data.held.groups))
        fit = maximise(model, data.design(model, data.held.size))
        if stream:
            fit = maximise(fit.model, data.design(fit.model, data.size), SOME_STEPS)
        return Fit(data=data, fits=[fit])

    def _lengths(self, lengthscale: float | Mapping[str, float] | None) -> Array:
        variables, lengths = self.pde.variables, self._space.system.frame.scale / 4
        if lengthscale is not None and not isinstance(lengthscale, Mapping):
            lengthscale = dict.fromkeys(variables, lengthscale)
        for name, length in (lengthscale or {}).items():
            if name not in variables:
                raise EPGPError(f"`lengthscale` names {name!r}, not one of {', '.join(variables)}.")
            lengths[variables.index(name)] = _positive("lengthscale", length)
        return lengths

    def _terms(self, space: Space) -> tuple[Term, ...]:
        rng = np.random.default_rng(self._seed)
        return gaussian_terms(space, self._widths, self._amplitude, self._features, rng)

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

    def condition(
        self, data: Any, noise: StatedNoise = None, *, columns: Mapping[str, str] | None = None
    ) -> Posterior:
        """The posterior under this prior as it stands. Only noise that is not given is learned."""
        tables = Tables.read(self.pde, data, noise, columns=columns)
        intake = tables.intake
        if not intake.readings:
            raise DataError("There are no data to condition on. Give a table.")
        region = self._problem.enclosure.region
        # Building the region again refuses data on both sides of a wall.
        build_region(self.pde, region.texts, region.box, places(intake.readings))
        for block in intake.readings:
            self._process.check_reach(self._space.system.frame.normalised(block.positions))
        with one_thread_pool():
            stream = tables.stream() if tables.is_large else None
            outcome = self._conditioned(tables.held, stream)
            fitted = result(outcome, None, np.random.default_rng(self._seed))
        warn_of(fitted.complaints)
        return Posterior(tables.recorded(fitted))
