"""A trained operator: a string is plucked somewhere, and one sensor hears it five times.
That cannot tell a linear map where the pulse began. A network learns it from 300 examples, and its
output still solves the wave equation."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch

import epgp
from epgp.interop.torch import SolutionOperator

rng, k = np.random.default_rng(0), np.pi * np.arange(1, 16)
places, heights = rng.uniform([0.2, 0.5], [0.5, 1.5], (350, 2)).T
modes = 0.35 * heights[:, None] * np.exp(-((0.1 * k) ** 2) / 4) * np.sin(np.outer(places, k))


def strings(points):
    return modes @ (np.cos(np.outer(k, points["t"])) * np.sin(np.outer(k, points["x"])))


line = np.linspace(0, 1, 20)
points = pd.DataFrame({"t": line}).merge(pd.DataFrame({"x": line}), "cross")
sensor = pd.DataFrame({"t": np.linspace(0, 0.33, 5), "x": 0.55})
fields, readings = strings(points), torch.tensor(strings(sensor) + rng.normal(0, 1e-4, (350, 5)))

examples = pd.DataFrame({"run": range(300)}).merge(points, "cross").assign(u=fields[:300].ravel())
walls = ["u = 0 on x = 0", "u = 0 on x = 1"]
posterior = epgp.fit(epgp.PDE("u_tt = u_xx"), examples, runs="run", conditions=walls, noise=1e-4)

torch.manual_seed(0)
layers = torch.nn.Linear(5, 64), torch.nn.GELU(), torch.nn.Linear(64, 64), torch.nn.GELU()
module = SolutionOperator(posterior, sensor, torch.nn.Sequential(*layers), directions=16)
loss, optimiser = module.loss_at(points, fields[..., None]), torch.optim.Adam(module.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=500)
linear = module(readings[300:], points).detach().numpy()[..., 0]
for _ in range(500):
    optimiser.zero_grad()
    loss(readings[:300], slice(300)).log().backward()
    optimiser.step()
    schedule.step()

trained = module(readings[300:], points).detach().numpy()[..., 0]
before, error = (np.std(own - fields[300:]) / np.std(fields) for own in (linear, trained))
print(f"relative error on new strings: {before:.4f} linear, {error:.4f} trained")

worst = np.abs(linear - fields[300:]).max(axis=1).argmax()
figure, panels = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained", sharey=True)
misses = [(own[worst] - fields[300 + worst]).reshape(20, 20) for own in (linear, trained)]
for panel, miss, name in zip(panels, misses, ("linear", "trained"), strict=True):
    limit = np.abs(misses).max()
    image = panel.pcolormesh(line, line, miss, cmap="RdBu_r", vmin=-limit, vmax=limit)
    panel.plot(sensor["x"], sensor["t"], "k.")
    panel.set(title=f"error of the {name} operator", xlabel="x")
panels[0].set_ylabel("t")
figure.colorbar(image)
figure.savefig("trained_operator.png", dpi=80)
