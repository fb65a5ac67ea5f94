"""A spherical pulse expands in three dimensions, and is recovered from 500 noisy readings. The
truth is d'Alembert's solution for r*u. The picture shows the plane z = 0."""

import matplotlib.pyplot as plt
import numpy as np

import epgp


def truth(t, x, y, z):
    r = np.sqrt(x**2 + y**2 + z**2)
    return sum(s * np.exp(-4 * s**2) for s in (r - t, r + t)) / (2 * r)


rng = np.random.default_rng(0)
t, (x, y, z) = rng.uniform(0, 0.75, 500), rng.uniform(-1, 1, (3, 500))
data = {"t": t, "x": x, "y": y, "z": z, "u": truth(t, x, y, z) + rng.normal(0, 0.001, 500)}
posterior = epgp.fit(epgp.catalog.wave(3), data, noise=0.001)

axis = np.linspace(-1, 1, 40)
u = posterior.predict_grid(t=[0, 0.25, 0.5, 0.75], x=axis, y=axis, z=0).mean["u"]
error = float(np.sqrt(((u - truth(u.t, u.x, u.y, 0)) ** 2).mean()))
print(f"root-mean-square error: {error:.1e}")

u.plot.imshow(x="x", y="y", col="t", vmax=0.6, size=2.6, aspect=0.95)
plt.savefig("wave_3d.png")
