"""A hot spot and a cold spot spread along a rod. Sixty noisy readings, scattered in space and time,
give the whole history and its uncertainty. The truth is a sum of two heat kernels."""

import numpy as np

import epgp


def truth(t, x):
    return (
        np.exp(-((x - 1) ** 2) / (2 + 4 * t)) - np.exp(-((x + 2) ** 2) / (2 + 4 * t))
    ) / np.sqrt(1 + 2 * t)


rng = np.random.default_rng(0)
t, x = rng.uniform(0, 3, 60), rng.uniform(-5, 5, 60)
data = {"t": t, "x": x, "u": truth(t, x) + rng.normal(0, 0.001, 60)}
posterior = epgp.fit(epgp.catalog.heat(), data, domain={"t": (0, 3), "x": (-5, 5)})

u = posterior.predict_grid(t=np.linspace(0, 3, 30), x=np.linspace(-5, 5, 50)).mean["u"]
error = float(np.sqrt(((u - truth(u.t, u.x)) ** 2).mean()))
print(f"root-mean-square error: {error:.1e}")

posterior.plot(path="heat_1d.png")
