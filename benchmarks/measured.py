"""Measured data sets, with scikit-learn's Gaussian process beside ours.

python -m benchmarks.measured FOLDER [NAME ...] [--no-peer] [--probes] [--emps] [--tracer]

FOLDER holds `<set>/data.csv`, with a column per variable and unknown, and a column `split` that
reads "train" or "test". The data belong to their authors and are not part of this repository.
"""

from __future__ import annotations

import argparse
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

import epgp
from benchmarks.isolation import isolated
from benchmarks.reporting import show
from benchmarks.scoring import Problem


@dataclass(frozen=True)
class MeasuredSet:
    """A parameter of `None` is learned. `target` is in `unit`; `to_unit` converts the data's."""

    folder: str
    equations: str
    variables: str
    unknowns: str
    target: float
    unit: str
    to_unit: float = 1.0
    norm: Literal["rms", "vector", "worst"] = "rms"
    parameters: Mapping[str, float | None] = field(default_factory=dict)
    conditions: tuple[str, ...] = ()


SETS = {
    "solenoid": MeasuredSet(
        "solenoid", "curl(B) = 0; div(B) = 0", "x y z", "Bx By Bz", 0.9, "mT", 1e3, "worst"
    ),
    "soil": MeasuredSet(
        "soil", "T_t = kappa*T_zz", "t z", "T", 0.22, "K", parameters={"kappa": 8.4e-7}
    ),
    "soil-learn": MeasuredSet(
        "soil", "T_t = kappa*T_zz", "t z", "T", 0.22, "K", parameters={"kappa": None}
    ),
    "pendulum": MeasuredSet(
        "pendulum",
        "theta'' + c*theta' + k*theta = 0",
        "t",
        "theta",
        0.021,
        "rad",
        parameters={"c": None, "k": None},
    ),
    "pendulum-sine": MeasuredSet(
        "pendulum",
        "theta'' + c*theta' + k*sin(theta) = 0",
        "t",
        "theta",
        0.008,
        "rad",
        parameters={"c": None, "k": None},
    ),
    "piv": MeasuredSet("piv", "u_x + v_y = 0", "x y", "u v", 11.0, "mm/s", 1e3, "vector"),
    "aeromag": MeasuredSet("aeromag", "laplace(anomaly) = 0", "x y z", "anomaly", 55.6, "nT"),
    "osborne": MeasuredSet("osborne", "laplace(u) = 0", "x y z", "u", 100, "nT"),
    "osborne-above": MeasuredSet(
        "osborne", "laplace(u) = 0", "x y z", "u", 100, "nT", conditions=("u = 0 on z = inf",)
    ),
    "pumping": MeasuredSet(
        "pumping",
        "s_t = D*laplace(s) + q*delta(x, y)",
        "t x y",
        "s",
        0.02,
        "m",
        parameters={"D": None, "q": None},
        conditions=("s = 0 on t = 0", "s = 0 at infinity"),
    ),
}


@dataclass(frozen=True)
class Score:
    """Errors are in the data's units."""

    error: float
    column_errors: dict[str, float]
    seconds: float
    coverage: float  # of the held-out readings by their 95% intervals


def load(folder: str | Path, name: str) -> Problem:
    """The training rows as data, the test rows as truth, and the box round both as the domain."""
    chosen = SETS[name]
    table = pd.read_csv(Path(folder) / chosen.folder / "data.csv")
    variables, unknowns = chosen.variables.split(), chosen.unknowns.split()
    train, test = (table[table["split"] == s].reset_index(drop=True) for s in ("train", "test"))
    parameters = {
        symbol: epgp.Unknown() if value is None else value
        for symbol, value in chosen.parameters.items()
    }
    return Problem(
        name=name,
        pde=epgp.PDE(
            chosen.equations, variables=variables, unknowns=unknowns, parameters=parameters
        ),
        data=train[variables + unknowns],
        domain={axis: (float(table[axis].min()), float(table[axis].max())) for axis in variables},
        conditions=chosen.conditions,
        points=test[variables],
        truth=test[unknowns],
        relative=False,
        target=chosen.target / chosen.to_unit,
        norm=chosen.norm,
    )


def _score(problem: Problem, mean: pd.DataFrame, std: pd.DataFrame, seconds: float) -> Score:
    errors = {
        column: float(np.sqrt(np.mean((mean[column].to_numpy() - true.to_numpy()) ** 2)))
        for column, true in problem.truth.items()
    }
    inside = (mean - problem.truth).abs() <= 1.96 * std
    return Score(problem.field_error(mean), errors, seconds, float(inside.mean(axis=None)))


def score_epgp(folder: Path, name: str) -> Score:
    problem = load(folder, name)
    fit = epgp.fit  # The first use imports the library, which is no part of a fit's time.
    start = time.perf_counter()
    posterior = fit(problem.pde, problem.data, domain=problem.domain, conditions=problem.conditions)
    seconds = time.perf_counter() - start
    found = posterior.predict(problem.points)
    return _score(problem, found.mean, found.reading_std, seconds)


def score_scikit_learn(folder: Path, name: str) -> Score:
    """One process per column: RBF with a length per variable, white noise, three starts."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

    warnings.simplefilter("ignore", ConvergenceWarning)
    problem = load(folder, name)
    assert isinstance(problem.data, pd.DataFrame)
    positions = problem.data[list(problem.points)]
    spreads = positions.std().replace(0, 1)
    train, test = ((p - positions.mean()) / spreads for p in (positions, problem.points))
    lengths = RBF(np.ones(train.shape[1]), (1e-2, 1e3))
    kernel = ConstantKernel() * lengths + WhiteKernel(1e-2, (1e-8, 1e1))
    start = time.perf_counter()
    models = {
        column: GaussianProcessRegressor(
            kernel, normalize_y=True, n_restarts_optimizer=2, random_state=0
        ).fit(train, problem.data[column])
        for column in problem.truth
    }
    seconds = time.perf_counter() - start
    found = {column: model.predict(test, return_std=True) for column, model in models.items()}
    mean, std = (pd.DataFrame({c: pair[part] for c, pair in found.items()}) for part in (0, 1))
    return _score(problem, mean, std, seconds)


def probes_left_out(folder: Path) -> Iterator[str]:
    """Each Hall probe of `solenoid`, predicted from the rows of all the others."""
    table, pde = pd.read_csv(folder / "solenoid" / "data.csv"), load(folder, "solenoid").pde
    domain = {axis: (table[axis].min(), table[axis].max()) for axis in pde.variables}
    for probe, test in table.groupby("probe"):
        posterior = epgp.fit(pde, table.drop(test.index), domain=domain, sensors="probe")
        found = posterior.predict(test)
        errors = found.mean - test[list(pde.unknowns)]
        inside = (errors.abs() <= 1.96 * found.reading_std).mean()
        worst = 1e3 * np.sqrt((errors**2).mean().max())
        yield f"{probe} | {worst:.2f} | " + " | ".join(f"{share:.0%}" for share in inside)


def emps(folder: Path) -> Iterator[str]:
    """A positioning stage, from its position and its motor's force, beside the published values."""
    published = {"M": 95.1, "Fv": 203.5, "Fc": 20.4}
    table = pd.read_csv(folder / "emps" / "data.csv")[["t", "q", "F"]]
    unknown = dict.fromkeys([*published, "F0"], epgp.Unknown())
    pde = epgp.PDE("M*q'' + Fv*q' + Fc*sign(q') + F0 = F", parameters=unknown, inputs="F")
    fit, start = epgp.fit, time.process_time()
    found = fit(pde, table).parameters
    seconds = time.process_time() - start
    for name, value in published.items():
        error = found[name].value / value - 1
        yield f"{name} | {found[name]} | {value} | {error:+.1%} | {seconds:.1f}"


def tracer(folder: Path) -> Iterator[str]:
    """The breakthrough curve at 23 cm, from the step at the inlet or from the curve at 11 cm. That
    is taken as 0 before its samples and as 1 after them."""
    table = pd.read_csv(folder / "tracer" / "data.csv")
    known, wanted = (table[table.split == own][["t", "x", "c"]] for own in ("train", "test"))
    first, times = known[known.x == 11], np.arange(0, 12.1, 1 / 12)
    inlet = {"t": times, "inlet": np.interp(times, first.t, first.c)}
    statements = {
        "the step": ("c = 1 on x = 0", None, known),
        "the curve at 11 cm": ("c = inlet on x = 11", "inlet", [inlet, known[known.x > 11]]),
    }
    for name, (wall, inputs, data) in statements.items():
        unknown = dict.fromkeys("Dv", epgp.Unknown())
        pde = epgp.PDE("c_t = D*c_xx - v*c_x", parameters=unknown, inputs=inputs)
        domain = {"t": (0, 12), "x": (11 if inputs else 0, 23)}
        fit, start = epgp.fit, time.process_time()
        found = fit(
            pde, data, conditions=[wall, "c = 0 on t = 0", "c = 0 on x = inf"], domain=domain
        )
        seconds, far = time.process_time() - start, found.predict(wanted[["t", "x"]])
        errors = np.abs(far.mean["c"].to_numpy() - wanted["c"].to_numpy())
        error, inside = np.sqrt(np.mean(errors**2)), np.mean(errors < 1.96 * far.std["c"])
        yield f"{name} | {error:.3f} | {inside:.0%} | {found.parameters['v']} | {seconds:.1f}"


def _report(scorer: Callable[[Path, str], Score], folder: Path, name: str) -> str:
    try:
        score, megabytes = isolated(scorer, folder, name)
    except epgp.EPGPError as refusal:
        return f"refused: {refusal}"
    chosen = SETS[name]
    columns = ", ".join(f"{c} {e * chosen.to_unit:.3g}" for c, e in score.column_errors.items())
    return (
        f"{score.error * chosen.to_unit:8.3g} {chosen.target:8.3g} {chosen.unit:5} "
        f"{score.seconds:7.1f} {megabytes:9.0f} {score.coverage:7.0%}  {columns}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(SETS)}")
    parser.add_argument("--no-peer", action="store_true", help="leave out scikit-learn")
    parser.add_argument("--probes", action="store_true", help="leave out each Hall probe in turn")
    parser.add_argument("--emps", action="store_true", help="identify the positioning stage")
    parser.add_argument("--tracer", action="store_true", help="predict a breakthrough curve")
    options = parser.parse_intermixed_args()
    if options.emps:
        show("EMPS", "Coefficient | Learned | Published | Error | CPU s", emps(options.folder))
        return
    if options.tracer:
        show("Tracer", "Driven by | Error | Inside 95% | v, cm/h | CPU s", tracer(options.folder))
        return
    names = options.names or list(SETS)
    for name in names:
        if name not in SETS:
            parser.error(f"no set {name}; choose from {', '.join(SETS)}")
        if not (path := options.folder / SETS[name].folder / "data.csv").is_file():
            parser.error(f"{path} is missing")
    scorers = {"epgp": score_epgp}
    if not options.no_peer:
        scorers["scikit-learn"] = score_scikit_learn

    if options.probes:
        show("Probes", "Probe | Error, mT | Bx | By | Bz", probes_left_out(options.folder))
        return
    print("set         method            RMSE   target unit   fit, s  peak, MB  in 95%")
    for name in names:
        for label, scorer in scorers.items():
            print(f"{name:11} {label:13} {_report(scorer, options.folder, name)}", flush=True)


if __name__ == "__main__":
    main()
