"""A turbulent flow in the plane, from 12,000 tracer particles. It has eddies down to a thirtieth of
the view, and a patch without particles. The fit gives its vorticity, with an error bar."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm

import epgp

rng = np.random.default_rng(0)
# The stream function is a sum of waves, with Kolmogorov's spectrum.
sizes, turns = 2 * np.pi * 30 ** rng.random(1500), rng.uniform(0, 2 * np.pi, (2, 1500))
kx, ky, speeds = sizes * np.cos(turns[0]), sizes * np.sin(turns[0]), 0.15 * sizes ** (-1 / 3)


def phases(points):
    return np.outer(points["x"], kx) + np.outer(points["y"], ky) + turns[1]


particles = pd.DataFrame(rng.random((12_000, 2)), columns=["x", "y"])
particles = particles[np.hypot(particles["x"] - 0.7, particles["y"] - 0.3) > 0.07].copy()
velocity = np.cos(phases(particles)) @ (speeds * [ky, -kx] / sizes).T
particles[["u", "v"]] = velocity + rng.normal(0, 0.01, velocity.shape)

posterior = epgp.fit(epgp.PDE("u_x + v_y = 0"), particles)
print(posterior.summary())

points = pd.DataFrame(rng.uniform(0.05, 0.55, (1000, 2)), columns=["x", "y"])
truth = np.sin(phases(points)) @ (speeds * sizes)
error = np.std(posterior.predict(points, ["v_x - u_y"]).mean["v_x - u_y"] - truth) / np.std(truth)
print(f"relative error of the vorticity: {error:.4f}")

axis = np.linspace(0, 1, 250)
found = posterior.predict_grid(["v_x - u_y"], x=axis, y=axis)
figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.3), layout="constrained")
found.mean["v_x - u_y"].plot(x="x", ax=left, cbar_kwargs={"label": "vorticity"})
found.std["v_x - u_y"].plot(x="x", ax=right, norm=LogNorm(), cbar_kwargs={"label": "its deviation"})
figure.savefig("turbulence.png", dpi=80)
