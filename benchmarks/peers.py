"""The default fit beside a DeepXDE PINN and a GPyTorch GP, on the same data.

python -m benchmarks.peers [TASK ...]

Each run has a process of its own, so that its peak memory is its own. The PINN follows DeepXDE's
examples: a tanh network, Adam and then L-BFGS, on the equations' residual and the observations. It
trains for ten times our time, and for 20 s at least in all. The GP knows no equation: it has an RBF
kernel with a length for each variable, trained for each column by L-BFGS on the exact evidence.
"""

from __future__ import annotations

import argparse
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy

import numpy as np
import pandas as pd
import sympy

from benchmarks import beyond, problems
from benchmarks.isolation import isolated
from benchmarks.scoring import Problem, timed_fit

TASKS = {**problems.TASKS, "kovasznay": beyond.kovasznay}
LARGEST = ["spring", "heat-1d-100", "wave-box-2048", "membrane", "maxwell-waves-100", "kovasznay"]
LEAST_SECONDS = 20.0
# With five noisy points, one draw of the noise says little.
SEEDS = {"spring": 5}


def _measured(problem: Problem) -> list[str]:
    return [name for name in problem.truth if name in problem.data]


def _arrays(problem: Problem) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    variables = list(problem.pde.variables)
    data = problem.data[variables], problem.data[_measured(problem)], problem.points[variables]
    return tuple(table.to_numpy(copy=True) for table in data)


def _polynomial(node, symbols):
    """An expression of sums and products, on tensors."""
    if node.kind in ("number", "symbol"):
        return node.number if node.kind == "number" else symbols[node.index]
    return {"+": sum, "*": math.prod}[node.kind](_polynomial(n, symbols) for n in node.arguments)


def _residuals(problem: Problem) -> Callable:
    import deepxde as dde

    def derivative(x, y, unknown, orders):
        axes = np.repeat(np.arange(len(orders)), orders).tolist()
        if len(axes) == 2:
            return dde.grad.hessian(y, x, component=unknown, i=axes[0], j=axes[1])
        return dde.grad.jacobian(y, x, i=unknown, j=axes[0]) if axes else y[:, unknown, None]

    rows = [
        [
            (float(coefficient), unknown, orders)
            for unknown, entry in enumerate(row)
            for orders, coefficient in sympy.Poly(entry, *problem.pde.frequencies).terms()
            if coefficient
        ]
        for row in problem.pde.matrix.tolist()
    ]

    def residuals(x, y):
        found = [sum(c * derivative(x, y, *term) for c, *term in row) for row in rows if row]
        for equation in problem.pde.inexact:
            jets = [derivative(x, y, *jet) for jet in equation.jets]
            found.append(_polynomial(equation.residual, [*x.T[..., None], *jets]))
        return found

    return residuals


def pinn(name: str, seed: int, budget: float) -> tuple[float, float]:
    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde as dde

    dde.config.set_random_seed(0)
    dde.config.set_default_float("float64")
    problem = TASKS[name](seed=seed)
    points, values, tests = _arrays(problem)
    both = np.vstack([points, tests])
    low, high = both.min(axis=0), both.max(axis=0)
    box = dde.geometry.Hypercube(low, high) if len(low) > 1 else dde.geometry.Interval(*low, *high)
    seen = [dde.icbc.PointSetBC(points, values[:, [k]], k) for k in range(values.shape[1])]
    data = dde.data.PDE(box, _residuals(problem), seen, num_domain=min(200 * len(low) ** 2, 2000))
    network = dde.nn.FNN(
        [len(low), 32, 32, 32, len(problem.truth.columns)], "tanh", "Glorot uniform"
    )
    model, start = dde.Model(data, network), time.perf_counter()
    model.compile("adam", lr=1e-3, verbose=0)
    while time.perf_counter() - start < budget / 2:
        model.train(iterations=100, verbose=0)
    # L-BFGS can only be stopped between its runs of iterations.
    dde.optimizers.set_LBFGS_options(maxiter=150)
    dde.optimizers.LBFGS_options.update(iter_per_step=150, fun_per_step=190)
    model.compile("L-BFGS", verbose=0)
    while time.perf_counter() - start < budget:
        model.train(verbose=0)
    seconds = time.perf_counter() - start
    return seconds, problem.field_error(
        pd.DataFrame(model.predict(tests), columns=list(problem.truth))
    )


def plain_gp(name: str, seed: int) -> tuple[float, float]:
    import gpytorch
    import torch
    from linear_operator.utils.errors import NotPSDError

    class Model(gpytorch.models.ExactGP):
        def __init__(self, points, values):
            floor = gpytorch.constraints.GreaterThan(1e-8)
            super().__init__(
                points, values, gpytorch.likelihoods.GaussianLikelihood(noise_constraint=floor)
            )
            radial = gpytorch.kernels.RBFKernel(ard_num_dims=points.shape[1])
            self.mean = gpytorch.means.ConstantMean()
            self.kernel = gpytorch.kernels.ScaleKernel(radial)

        def forward(self, points):
            return gpytorch.distributions.MultivariateNormal(self.mean(points), self.kernel(points))

    def predict(points, values, tests):
        model = Model(points, values).double()
        model.likelihood.noise = 0.01
        evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        optimiser = torch.optim.LBFGS(
            model.parameters(), max_iter=30, line_search_fn="strong_wolfe"
        )

        def loss():
            optimiser.zero_grad()
            value = -evidence(model(points), values)
            value.backward()
            tried.append((value.item(), deepcopy(model.state_dict())))
            return value

        # On exact data a step can make the kernel matrix singular. The best state so far stands.
        tried = []
        with suppress(NotPSDError):
            optimiser.step(loss)
        model.load_state_dict(min(tried, key=lambda state: state[0])[1])
        with torch.no_grad(), gpytorch.settings.skip_posterior_variances():
            return model.eval()(tests).mean

    problem = TASKS[name](seed=seed)
    points, values, tests = map(torch.tensor, _arrays(problem))
    centre, scale, sizes = points.mean(0), points.std(0), values.std(0)
    start = time.perf_counter()
    # GPyTorch would otherwise change to inexact solves past 800 rows.
    with gpytorch.settings.max_cholesky_size(10**6):
        columns = [
            size * predict((points - centre) / scale, column / size, (tests - centre) / scale)
            for column, size in zip(values.T, sizes, strict=True)
        ]
    mean = pd.DataFrame(torch.stack(columns, 1).numpy(), columns=list(problem.truth))
    return time.perf_counter() - start, problem.field_error(mean)


def ours(name: str, seed: int) -> tuple[float, float]:
    return timed_fit(TASKS[name](seed=seed))


def medians(job: Callable, name: str, seeds: range, *arguments: float) -> np.ndarray:
    """Of seconds, error and peak megabytes."""
    runs = (isolated(job, name, seed, *arguments) for seed in seeds)
    return np.median([(*result, megabytes) for result, megabytes in runs], axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=LARGEST)
    names = parser.parse_args().tasks
    print("| Problem | Method | Error | Time, s | Peak memory, MB | Error over ours |")
    print("|---|---|---|---|---|---|")
    for name in names:
        seeds = range(SEEDS.get(name, 1))
        runs = {"epgp": medians(ours, name, seeds)}
        seconds, our_error, _ = runs["epgp"]
        budget = max(10 * seconds, LEAST_SECONDS / len(seeds))
        runs["DeepXDE PINN"] = medians(pinn, name, seeds, budget)
        if _measured(problem := TASKS[name]()) == list(problem.truth):
            runs["GPyTorch GP"] = medians(plain_gp, name, seeds)
        for label, (seconds, error, megabytes) in runs.items():
            cells = f"{error:.1e} | {seconds:.2f} | {megabytes:.0f} | {error / our_error:.2g}"
            print(f"| `{name}` | {label} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
