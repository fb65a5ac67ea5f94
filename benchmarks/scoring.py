"""A problem with a known answer, and how a posterior is scored on it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Literal

import numpy as np
import pandas as pd

import epgp

Box = Mapping[str, tuple[float, float]]
SCORES = "Problem | Error, worst | Inside 95%, worst | Time in s, worst"


@dataclass(frozen=True, eq=False)
class Problem:
    """What a user would hand to `epgp.fit`, with the true field at test points.

    `norm` says how the columns' errors combine: their root mean square, the length of the error
    vector, or the worst column. Where `coefficients` holds the true values of learned
    coefficients, the score is their largest relative error instead.
    """

    name: str
    pde: epgp.PDE
    data: pd.DataFrame | list[pd.DataFrame] | None
    domain: Box | None
    conditions: tuple[str, ...]
    points: pd.DataFrame
    truth: pd.DataFrame
    relative: bool
    target: float
    norm: Literal["rms", "vector", "worst"] = "rms"
    coefficients: Mapping[str, float] = field(default_factory=dict)

    def fit(self, **options: Any) -> epgp.Posterior:
        return epgp.fit(
            self.pde, self.data, domain=self.domain, conditions=self.conditions, **options
        )

    def error(self, posterior: epgp.Posterior) -> float:
        """The figure to compare with `target`."""
        if self.coefficients:
            return max(
                abs(posterior.parameters[name].value / true - 1)
                for name, true in self.coefficients.items()
            )
        return self.field_error(posterior.predict(self.points, list(self.truth)).mean)

    def field_error(self, mean: pd.DataFrame) -> float:
        """The error of any method's prediction at `points`."""
        combine = {"rms": np.mean, "vector": np.sum, "worst": np.max}[self.norm]

        def size(values: np.ndarray) -> float:
            return float(np.sqrt(combine(np.mean(np.abs(values) ** 2, axis=0))))

        error = size(self._residuals(mean))
        return error / size(self.truth.to_numpy()) if self.relative else error

    def coverage(self, posterior: epgp.Posterior) -> float:
        """The share of true values inside the 95% intervals."""
        prediction = posterior.predict(self.points, list(self.truth))
        half_width = 1.96 * prediction.std[list(self.truth)].to_numpy()
        return float(np.mean(np.abs(self._residuals(prediction.mean)) <= half_width))

    def _residuals(self, mean: pd.DataFrame) -> np.ndarray:
        return mean[list(self.truth)].to_numpy() - self.truth.to_numpy()


def timed_fit(problem: Problem, **options: Any) -> tuple[float, float]:
    """The seconds that a fit takes, and its error."""
    import_module("epgp.api.fitting")  # Loading the library is no part of a fit.
    start = time.perf_counter()
    posterior = problem.fit(**options)
    return time.perf_counter() - start, problem.error(posterior)


def over_seeds(
    builders: Mapping[str, Callable[..., Problem]], seeds: Iterable[int], **options: Any
) -> Iterator[str]:
    """Rows of `SCORES`: medians, but the mean for coverage. A seed draws both data and nodes."""
    import_module("epgp.api.fitting")
    for name, build in builders.items():
        found = []
        for seed in seeds:
            problem, start = build(seed=seed), time.perf_counter()
            posterior = problem.fit(seed=seed, **options)
            seconds = time.perf_counter() - start
            found.append((problem.error(posterior), problem.coverage(posterior), seconds))
        errors, inside, seconds = np.transpose(found)
        yield (
            f"`{name}` | {np.median(errors):.1e}, {errors.max():.1e} | "
            f"{inside.mean():.0%}, {inside.min():.0%} | "
            f"{np.median(seconds):.2g}, {seconds.max():.2g}"
        )
