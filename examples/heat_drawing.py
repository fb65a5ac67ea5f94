"""The heat equation melts a drawing. A face is sprayed on as Gaussian dots and given as one noisy
picture of 24 by 24 pixels. Each dot spreads as a heat kernel, which gives the truth."""

import matplotlib.pyplot as plt
import numpy as np

import epgp

mouth = [(0.55 * np.sin(angle), 0.05 - 0.55 * np.cos(angle)) for angle in np.linspace(-1, 1, 7)]
dots = [(-0.35, 0.35), (-0.35, 0.5), (0.35, 0.35), (0.35, 0.5), *mouth]


def truth(t, x, y):
    width = 0.025 + 4 * t
    return 0.025 / width * sum(np.exp(-((x - a) ** 2 + (y - b) ** 2) / width) for a, b in dots)


x, y = (axis.ravel() for axis in np.meshgrid(*2 * [np.linspace(-1, 1, 24)]))
pixels = truth(0, x, y) + np.random.default_rng(0).normal(0, 0.001, x.size)
picture = {"t": 0, "x": x, "y": y, "u": pixels}
posterior = epgp.fit(epgp.catalog.heat(2), picture, noise=0.001, domain={"t": (0, 0.03)})

axis = np.linspace(-1, 1, 80)
u = posterior.predict_grid(t=[0, 0.003, 0.01, 0.03], x=axis, y=axis).mean["u"]
error = float(np.sqrt(((u - truth(u.t, u.x, u.y)) ** 2).mean()))
print(f"root-mean-square error: {error:.1e}")

u.plot.imshow(x="x", y="y", col="t", cmap="magma", vmin=0, size=2.6, aspect=0.95)
plt.savefig("heat_drawing.png")
