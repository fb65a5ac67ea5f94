"""A membrane shaped as a 45 degree sector of a disc. Its two straight sides are built into the
prior, and its arc becomes exact readings. The truth is a Bessel mode, read with noise at 80
points."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import jn_zeros, jv

import epgp

K = jn_zeros(4, 2)[-1]
rng = np.random.default_rng(0)


def scatter(count):
    t, r, angle = rng.random(count), np.sqrt(rng.random(count)), rng.uniform(0, np.pi / 4, count)
    points = {"t": t, "x": r * np.cos(angle), "y": r * np.sin(angle)}
    return points, jv(4, K * r) * np.sin(4 * angle) * np.cos(K * t)


sensors, readings = scatter(80)
posterior = epgp.fit(
    epgp.catalog.wave(2),
    {**sensors, "u": readings + rng.normal(0, 0.001, 80)},
    conditions=["u = 0 on y = 0", "u = 0 on y = x", "u = 0 on x^2 + y^2 = 1"],
    domain={"t": (0, 1), "x": (0, 1), "y": (0, 0.75)},
    method="epgp",
)

points, truth = scatter(300)
error = np.abs(posterior.predict(points).mean["u"] - truth).max()
print(f"largest error: {error:.1e}")

figure, axes = plt.subplots(1, 2, figsize=(9, 3), layout="compressed")
for ax, time in zip(axes, (0.55, 0.85), strict=True):
    posterior.plot(at={"t": time}, ax=ax)
figure.savefig("sector.png")
