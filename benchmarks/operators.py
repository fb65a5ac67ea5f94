"""A trained operator against gappy POD and neuraloperator's FNO, on echoes in a square.

    python -m benchmarks.operators [--sensors 3 12] [--seeds FIRST LAST]

Every method learns from the same 256 complete waves, and is tested on 100 others. All but our
linear operator see them in the square's eight symmetries. The peers are tuned on the test
itself, which favours them.
"""

from __future__ import annotations

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from neuralop.models import FNO
from torch import Tensor, nn

import epgp
from benchmarks.many_runs import SQUARE, Pulses, grid, long_table
from benchmarks.reporting import show
from epgp.interop.torch import SolutionOperator

NOISE, TIMES, SIDE = 0.002, 16, 32
GRID = grid(t=np.linspace(0, 1, TIMES), x=np.linspace(0, 1, SIDE), y=np.linspace(0, 1, SIDE))


@dataclass(frozen=True)
class Task:
    sensors: pd.DataFrame
    clean: Tensor  # the examples' readings, (runs, sensors)
    fields: Tensor  # (runs, grid)
    readings: Tensor  # of the tests, with noise
    truth: Tensor

    def error(self, found: Tensor | np.ndarray) -> float:
        misses = torch.as_tensor(found).detach().flatten(1) - self.truth
        return float(misses.norm() / self.truth.norm())

    def batch(self, size: int) -> tuple[Tensor, Tensor]:
        """Some examples' readings with fresh noise, and their numbers."""
        chosen = torch.randint(len(self.clean), (size,))
        return self.clean[chosen] + NOISE * torch.randn(size, len(self.sensors)), chosen


def _symmetric(pulses: Pulses) -> Pulses:
    signs = (-1.0) ** np.arange(pulses.amplitudes.shape[1])
    mirrors = [np.outer(signs**across, signs**along) for across in (0, 1) for along in (0, 1)]
    mirrored = np.concatenate([pulses.amplitudes * mirror for mirror in mirrors])
    return Pulses(np.concatenate([mirrored, mirrored.swapaxes(1, 2)]))


def _task(rng: np.random.Generator, examples: Pulses, count: int) -> Task:
    places = pd.DataFrame(rng.uniform(0.1, 0.9, (count, 2)), columns=["x", "y"])
    sensors, tests = places.merge(grid(t=np.linspace(0, 1, 40)), "cross"), Pulses.draw(rng, 100)
    readings = tests.at(sensors) + rng.normal(0, NOISE, (100, len(sensors)))
    arrays = examples.at(sensors), examples.at(GRID), readings, tests.at(GRID)
    return Task(sensors, *map(torch.tensor, arrays))


def _train(module: nn.Module, loss: Callable[[], Tensor], rate: float, seconds: float) -> None:
    """AdamW, with a rate that rises and falls once within the time."""
    optimiser, start = torch.optim.AdamW(module.parameters()), time.perf_counter()
    while (done := (time.perf_counter() - start) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = rate * min(10 * done, np.cos(np.pi * done / 2) ** 2)
        optimiser.zero_grad()
        loss().log().backward()
        optimiser.step()


class _Homogeneous(nn.Module):
    """A network whose output scales with its input, as a wave does with its readings."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, readings: Tensor) -> Tensor:
        size = readings.square().mean(dim=1, keepdim=True).sqrt() + 1e-9
        return size * self.inner(readings / size)


class _WithReadings(nn.Module):
    """A small network's output, beside the readings whitened over the examples. The last layer then
    learns the examples' best linear map quickly."""

    def __init__(self, count: int) -> None:
        super().__init__()
        layers = nn.Linear(count, 256), nn.GELU(), nn.Linear(256, 256), nn.GELU()
        self.inner, self.whitening = _Homogeneous(nn.Sequential(*layers)), torch.eye(count)

    def whiten(self, examples: Tensor) -> None:
        variances, axes = torch.linalg.eigh(examples.T @ examples / len(examples))
        self.whitening = (0.3 * axes / variances.sqrt()).float()

    def forward(self, readings: Tensor) -> Tensor:
        return torch.cat([readings @ self.whitening, self.inner(readings)], dim=1)


def _trained_operator(task: Task, posterior: epgp.Posterior, seconds: float) -> float:
    network = _WithReadings(len(task.sensors))
    module = SolutionOperator(posterior, task.sensors, network, noise=NOISE)
    network.whiten((task.batch(8000)[0] - module.centre) / module.sizes)
    loss = module.loss_at(GRID, task.fields[..., None])
    _train(module, lambda: loss(*task.batch(64)), 2e-3, seconds)
    return task.error(module(task.readings, GRID))


def _gappy_pod(task: Task) -> float:
    """Everson and Sirovich's method, with the best count of modes, and with the best penalty on
    each mode's amplitude over its singular value."""
    left, values, modes = torch.linalg.svd(task.fields, full_matrices=False)
    errors = []
    for count in (10, 20, 40, 80, 160, 320, 640):
        sensed = left[:, :count].T @ task.clean
        for penalty in np.logspace(-8, 0, 9):
            normal = sensed @ sensed.T + penalty * torch.eye(count)
            amplitudes = torch.linalg.solve(normal, sensed @ task.readings.T).T
            errors.append(task.error(amplitudes * values[:count] @ modes[:count]))
    return min(errors)


class _OnThePlane(nn.Module):
    """An FNO in x and y. Each reading is a constant input channel, and each time an output."""

    def __init__(self, count: int, modes: int, width: int) -> None:
        super().__init__()
        self.fno = FNO((modes, modes), count, TIMES, width)

    def forward(self, readings: Tensor) -> Tensor:
        return self.fno(readings[..., None, None].expand(-1, -1, SIDE, SIDE)).flatten(1)


class _InTime(nn.Module):
    """An FNO in t, x and y. A sensor's readings near each time are input channels."""

    def __init__(self, count: int, modes: int, width: int) -> None:
        super().__init__()
        self.nearest = torch.linspace(0, 37, TIMES).round().long() + torch.arange(3)[:, None]
        self.fno = FNO((modes,) * 3, 3 * count // 40, 1, width)

    def forward(self, readings: Tensor) -> Tensor:
        channels = readings.unflatten(1, (-1, 40))[..., self.nearest].flatten(1, 2)
        return self.fno(channels[..., None, None].expand(-1, -1, -1, SIDE, SIDE)).flatten(1)


def _fno(task: Task, seconds: float) -> float:
    """Six designs get a fifth of the time each. The best then starts again with all of it."""

    def trained(kind: type, modes: int, width: int, rate: float, seconds: float) -> float:
        module = _Homogeneous(kind(len(task.sensors), modes, width))

        def loss() -> Tensor:
            readings, chosen = task.batch(8)
            return (module(readings.float()) - task.fields[chosen]).square().mean()

        _train(module, loss, rate, seconds)
        with torch.no_grad():
            return task.error(module(task.readings.float()))

    designs = [(_OnThePlane, *size, rate) for size in ((16, 32), (24, 24)) for rate in (3e-3, 1e-2)]
    designs += [(_OnThePlane, 16, 64, 3e-3), (_InTime, 12, 16, 1e-2)]
    return trained(*min(designs, key=lambda own: trained(*own, seconds / 5)), seconds)


def _rows(seeds: range, counts: list[int], training: float) -> Iterator[str]:
    for seed in seeds:
        rng, _ = np.random.default_rng(seed), torch.manual_seed(seed)
        given = Pulses.draw(rng, 256)
        examples, table = _symmetric(given), long_table(GRID, u=given.at(GRID))
        start = time.perf_counter()
        conditions = [*SQUARE, "u_t = 0 on t = 0"]
        posterior = epgp.fit(
            epgp.PDE("u_tt = u_xx + u_yy"), table, runs="run", conditions=conditions
        )
        fitting = time.perf_counter() - start
        for count in counts:
            task, start = _task(rng, examples, count), time.perf_counter()
            trained = _trained_operator(task, posterior, training)
            seconds = fitting + time.perf_counter() - start
            operator = posterior.operator(task.sensors, GRID, noise=NOISE)
            means = operator(task.readings.numpy())[..., 0]
            cover = np.mean(np.abs(means - task.truth.numpy()) <= 1.96 * operator.std.T + 1e-12)
            peers = _gappy_pod(task), _fno(task, seconds)
            errors = " | ".join(map("{:.4f}".format, (*peers, task.error(means), trained)))
            yield (
                f"{seed} | {count} | {errors} | {trained / min(peers):.2f} | {cover:.0%} | "
                f"{seconds:.0f}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sensors", nargs="+", type=int, default=[3, 12])
    parser.add_argument("--seeds", nargs=2, type=int, default=(21, 22))
    parser.add_argument("--training", type=float, default=40, help="seconds for our network")
    options = parser.parse_args()
    warnings.simplefilter("ignore", epgp.FitWarning)
    header = "seed | sensors | gappy POD | FNO | linear operator | with a network | "
    header += "over the better peer | coverage of the linear operator | seconds"
    rows = _rows(range(options.seeds[0], options.seeds[1] + 1), options.sensors, options.training)
    show("Relative errors of whole waves from a few sensors.", header, rows)


if __name__ == "__main__":
    main()
