"""A round drum is read with noise at 150 points before t = 0.5, and predicted up to t = 1.5. By
then its waves have met the rim, which enters as a condition. The truth is a sum of two Bessel
modes."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import jn_zeros, jv

import epgp

rng = np.random.default_rng(0)


def scatter(count, end):
    t, r = rng.uniform(0, end, count), np.sqrt(rng.random(count))
    angle = rng.uniform(0, 2 * np.pi, count)
    modes = [(0, jn_zeros(0, 2)[-1]), (2, jn_zeros(2, 1)[-1])]
    u = sum(jv(m, k * r) * np.cos(m * angle) * np.cos(k * t + m) for m, k in modes)
    return {"t": t, "x": r * np.cos(angle), "y": r * np.sin(angle)}, u


sensors, readings = scatter(150, end=0.5)
posterior = epgp.fit(
    epgp.catalog.wave(2),
    {**sensors, "u": readings + rng.normal(0, 0.001, 150)},
    conditions=["u = 0 on x^2 + y^2 = 1"],
    domain={"t": (0, 1.5), "x": (-1, 1), "y": (-1, 1)},
    method="epgp",
)

points, truth = scatter(300, end=1.5)
error = np.abs(posterior.predict(points).mean["u"] - truth).max()
print(f"largest error: {error:.1e}")

figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), layout="compressed")
for ax, time in zip(axes, (0.2, 1.5), strict=True):
    posterior.plot(at={"t": time}, ax=ax)
figure.savefig("drum.png")
