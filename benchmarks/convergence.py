"""How the error falls with features, readings and noise, for harmonic fields on the unit disc.

python -m benchmarks.convergence [--seeds 5] [--first 0] [--plot FILE]

A *geometric* rate is in digits for each ten features or readings, until the error is within a digit
of its least. An *algebraic* one is the slope on logarithmic axes.
"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import epgp
from benchmarks.reporting import parse_with_seeds, show
from epgp.api.fitting import stated_problem
from epgp.api.posterior import Posterior
from epgp.inference.loop import fit_pass
from epgp.inference.passes import History, Pass
from epgp.inference.result import result
from epgp.inference.rows.refinement import by_poles
from epgp.problem.request import Request
from epgp.problem.surroundings import surroundings
from epgp.search.fit import Fit
from epgp.search.moves import Stage
from epgp.search.spectrum_moves import dense_model, redrawn
from epgp.settings import FULL
from epgp.solvers.data import Data
from epgp.solvers.optimiser import maximise

LAPLACE, SQUARE = epgp.catalog.laplace(), dict.fromkeys("xy", (-1, 1))
NOISY_READINGS = 400
Curve = np.ndarray  # (2, n): what was varied, and the relative error


@dataclass(frozen=True)
class Case:
    """The field is the real part of `function`, outside the radius `hole`, and `text` spells it."""

    function: Callable[[np.ndarray], np.ndarray]
    text: str
    hole: float = 0.0
    has_poles: bool = False
    is_geometric: bool = True

    @property
    def rims(self) -> list[float]:
        return [radius for radius in (1.0, self.hole) if radius]

    def readings(self, count: int, rng: np.random.Generator, noise: float = 0.0) -> pd.DataFrame:
        z = np.sqrt(rng.uniform(self.hole**2, 1, count)) * np.exp(2j * np.pi * rng.random(count))
        values = self.function(z).real
        values += noise * np.sqrt(np.mean(values**2)) * rng.standard_normal(count)
        return pd.DataFrame({"x": z.real, "y": z.imag, "u": values})

    def error(self, posterior: Posterior) -> float:
        test = self.readings(2000, np.random.default_rng(2**20))
        misses = posterior.predict(test).mean["u"] - test["u"]
        return float(np.linalg.norm(misses) / np.linalg.norm(test["u"]))

    def fitted(self, table: pd.DataFrame, **options: float) -> Posterior:
        """Poles come with a stated hole. No others compete, since one would be the answer."""
        region = [f"x^2 + y^2 > {self.hole**2}", "x^2 + y^2 < 1"] * self.has_poles
        return epgp.fit(LAPLACE, table, domain=SQUARE, conditions=region, method="epgp", **options)


_ALONG, _ACROSS = "(1 - 0.6*x - 0.8*y)", "(0.8*x - 0.6*y)"
_HOLE = Case(lambda z: np.log(z - 0.25), "log((x - 0.25)^2 + y^2)/2", 0.5)
CASES = {
    "entire": Case(lambda z: np.exp(3 * z), "exp(3*x)*cos(3*y)"),
    "singularity nearby": Case(lambda z: np.log(z - 1.5), "log((x - 1.5)^2 + y^2)/2"),
    "kink": Case(
        lambda z: -1j * (1 - z * (0.6 - 0.8j)) * np.log(1 - z * (0.6 - 0.8j)),
        f"{_ALONG}*atan2({_ACROSS}, {_ALONG}) + {_ACROSS}*log({_ALONG}^2 + {_ACROSS}^2)/2",
        is_geometric=False,
    ),
    "hole, without poles": replace(_HOLE, is_geometric=False),
    "hole, with poles": replace(_HOLE, has_poles=True),
}


def by_features(case: Case, sizes: Sequence[int], seed: int = 0) -> Curve:
    """From values on the rims. Poles come in levels, up to about the largest size."""
    rims = [f"u = {case.text} on x^2 + y^2 = {r**2}" for r in case.rims]
    problem, rng = stated_problem(LAPLACE, (), rims, None), np.random.default_rng(seed)
    none, history = np.zeros(0), History(problem)

    def with_spectrum(size: int) -> Fit:
        data = Data(problem.with_conditions(0, none, 4 * size), problem.space(none))
        model = dense_model(data, rng, features=size)
        for _ in range(3):
            fit = maximise(model, data.design(model, data.size))
            model = redrawn(Stage(fit, data, FULL, rng), size, 1.0)
        return Fit(data=data, fits=[fit])

    def point(outcome: Fit) -> tuple[int, float]:
        return len(outcome.fits[0].model.scales), case.error(Posterior(result(outcome, None, rng)))

    def taken(step: Pass) -> Fit:
        history.add(step, fit_pass(step, Request(), rng))
        return history.last

    if case.has_poles:
        passes = by_poles(problem, surroundings(problem, none), 1.0, history)
        outcomes = map(taken, islice(passes, len(sizes) - 1))
    else:
        outcomes = map(with_spectrum, sizes)
    return np.transpose(list(map(point, outcomes)))


def by_readings(case: Case, counts: Sequence[int], seed: int = 0) -> Curve:
    """From exact values at even steps along the rims."""
    turn, errors = np.random.default_rng(seed).random(), []
    for count in counts:
        each = count // len(case.rims)
        z = np.outer(case.rims, np.exp(2j * np.pi * (turn + np.arange(each) / each))).ravel()
        table = pd.DataFrame({"x": z.real, "y": z.imag, "u": case.function(z).real})
        errors.append(case.error(case.fitted(table, noise=0)))
    return np.array([counts, errors])


def by_noise(case: Case, levels: Sequence[float], seed: int = 0) -> Curve:
    """From readings at uniform random points. The noise is learned."""
    tables = (case.readings(NOISY_READINGS, np.random.default_rng(seed), own) for own in levels)
    return np.array([levels, [case.error(case.fitted(table)) for table in tables]])


def rate(curve: Curve, is_geometric: bool) -> float:
    reached = 1 + np.argmax(curve[1] < 10 * curve[1].min())
    varied, errors = curve[:, : reached if is_geometric else None]
    return float(
        np.polyfit(-varied / 10 if is_geometric else np.log10(varied), np.log10(errors), 1)[0]
    )


STUDIES = {
    "features": (by_features, (12, 20, 32, 48, 72, 108, 160, 240)),
    "readings": (by_readings, (12, 20, 32, 48, 72, 108, 160, 240)),
    "noise": (by_noise, (1e-1, 3e-2, 1e-2, 3e-3, 1e-3)),
}


def _rows(seeds: range, figure: Figure) -> Iterator[str]:
    panels = figure.subplots(1, len(STUDIES), sharey=True)
    for name, case in CASES.items():
        cells = [name]
        for axes, (label, (study, values)) in zip(panels, STUDIES.items(), strict=True):
            curves = np.array([study(case, values, seed) for seed in seeds])
            is_geometric = case.is_geometric and study is not by_noise
            rates = [rate(curve, is_geometric) for curve in curves]
            worst = min(rates) if is_geometric or study is by_noise else max(rates)
            cells.append(f"{np.median(rates):.2f}, {worst:.2f}" + " digits" * is_geometric)
            varied, errors = np.median(curves, axis=0)
            axes.loglog(varied, errors, "o-", ms=3, label=name)
            axes.fill_between(varied, curves[:, 1].min(0), curves[:, 1].max(0), alpha=0.2)
            axes.set_xlabel(label)
            axes.set_xticks(values[::2], [f"{value:g}" for value in values[::2]])
            axes.minorticks_off()
        yield " | ".join(cells)
    panels[0].set_ylabel("relative error")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot")
    options, figure = parse_with_seeds(parser, 5), Figure((10, 3.8), layout="constrained")
    warnings.simplefilter("ignore", epgp.FitWarning)
    show("Rates, and the worst", " | ".join(["Field", *STUDIES]), _rows(options.seeds, figure))
    if options.plot:
        figure.savefig(options.plot, dpi=80)


if __name__ == "__main__":
    main()
