"""The training recipe of arXiv 2212.14319 (S-EPGP), as a baseline.

It is written from the paper's description: complex128, automatic differentiation, and Adam on the
weight-space negative log evidence. A feature is one multiplier times the mean of exp(z·x) over the
two time roots. Frequencies, their log-variances and the log-noise are all trained.
"""

from __future__ import annotations

import time
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from benchmarks.scoring import Problem


@dataclass(frozen=True)
class Recipe:
    frequencies: int  # for each multiplier
    spread: float
    steps: int
    frequency_rate: float
    variance_rate: float
    noise_rate: float
    noise_variance: float
    restart: int | None = None


RECIPES = {
    "wave-box": Recipe(128, 2.0, 3000, 0.1, 1e-3, 1e-3, 1e-4, restart=500),
    "membrane": Recipe(16, 1.0, 10000, 0.1, 0.1, 0.01, 1e-2),
    "maxwell-waves": Recipe(8, 1.0, 10000, 0.01, 0.01, 0.01, 1e-6),
}


def _maxwell_multipliers(z: torch.Tensor) -> torch.Tensor:
    """Six quadratic solutions (E, B), one for each group of frequencies: (6, n, 6)."""
    rate, wave = z[..., :1], z[..., 1:]
    axes = torch.eye(3, dtype=z.dtype).repeat(2, 1)[:, None].expand_as(wave)
    across = torch.linalg.cross(wave, axes)
    first, second = rate * across, torch.linalg.cross(wave, across)
    electric = torch.cat([first[:3], second[3:]])
    return torch.cat([electric, torch.cat([-second[:3], first[3:]])], dim=-1)


def _features(points: torch.Tensor, waves: torch.Tensor, vector: bool) -> torch.Tensor:
    rate = waves.norm(dim=-1, keepdim=True)
    roots = []
    for sign in (1, -1):
        z = 1j * torch.cat([sign * rate, waves], dim=-1)
        values = torch.exp(points @ z.flatten(0, 1).T)
        if vector:
            values = (values[:, None] * _maxwell_multipliers(z).flatten(0, 1).T).flatten(0, 1)
        roots.append(values)
    return (roots[0] + roots[1]) / 2


def train(problem: Problem, recipe: Recipe, seed: int = 0) -> list[tuple[float, float]]:
    """Pairs of training time and test error, at intervals and at the end."""
    variables, unknowns = list(problem.pde.variables), list(problem.pde.unknowns)
    vector = len(unknowns) > 1
    torch.manual_seed(seed)
    points, tests = (
        torch.tensor(t[variables].to_numpy() + 0j) for t in (problem.data, problem.points)
    )
    values = torch.tensor(problem.data[unknowns].to_numpy().ravel() + 0j)
    shape = (6 if vector else 1, recipe.frequencies, len(variables) - 1)
    waves = (recipe.spread * torch.randn(shape, dtype=torch.float64)).requires_grad_()
    count = shape[0] * shape[1]
    variances = torch.full((count,), -np.log(count), dtype=torch.float64, requires_grad=True)
    noise = torch.tensor(np.log(recipe.noise_variance), requires_grad=True)
    rates = (recipe.frequency_rate, recipe.variance_rate, recipe.noise_rate)
    groups = [
        {"params": [p], "lr": r} for p, r in zip((waves, variances, noise), rates, strict=True)
    ]
    adam = torch.optim.Adam(groups)
    schedule = recipe.restart and torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(
        adam, recipe.restart
    )
    history, elapsed = [], 0.0
    checks = set(np.geomspace(10, recipe.steps, 12).round().astype(int))
    for step in range(1, recipe.steps + 1):
        start = time.perf_counter()
        adam.zero_grad()
        design = _features(points, waves, vector)
        factor = torch.linalg.cholesky(
            design.mH @ design + torch.diag(torch.exp(noise - variances))
        )
        half = torch.linalg.solve_triangular(factor, design.mH @ values[:, None], upper=False)
        misfit = (values.abs().square().sum() - half.abs().square().sum()) / noise.exp()
        volume = 2 * factor.diagonal().real.log().sum() + variances.sum()
        (0.5 * (misfit + volume + (len(values) - count) * noise)).backward()
        if step in checks:
            paused = time.perf_counter()
            with torch.no_grad():
                weights = torch.linalg.solve_triangular(factor.mH, half, upper=True)
                mean = (_features(tests, waves, vector) @ weights).real.reshape(len(tests), -1)
            error = problem.field_error(pd.DataFrame(mean.numpy(), columns=unknowns))
            history.append((elapsed + paused - start, error))
            start += time.perf_counter() - paused
        adam.step()
        if schedule:
            schedule.step()
        elapsed += time.perf_counter() - start
    return history
