"""A 2D wave in open space, from an initial shape and from an initial speed. The displacement u and
the speed u_t are given at 400 points at t = 0, and nothing is known later. The truth is the Hankel
transform of the solution, integrated numerically."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.integrate import quad_vec
from scipy.special import j0

import epgp

x, y = (part.ravel() for part in np.meshgrid(*2 * [np.linspace(-1.6, 1.6, 20)]))
bump = np.exp(-10 * (x**2 + y**2))
# The initial u and u_t, and the motion that they give to the wavenumber k.
STARTS = {
    "shape": (bump, 0, lambda k, t: np.cos(k * t)),
    "speed": (0, 4 * bump, lambda k, t: 4 * np.sin(k * t) / k),
}
times, axis = np.array([0, 0.2, 0.4, 0.6]), np.linspace(-1, 1, 41)


def truth(motion):
    radius, t = np.hypot(*np.meshgrid(axis, axis)), times[:, None, None]
    return quad_vec(lambda k: k / 20 * np.exp(-k * k / 40) * j0(k * radius) * motion(k, t), 0, 35)[
        0
    ]


figure, rows = plt.subplots(2, 4, figsize=(9, 4.4), sharex=True, sharey=True, layout="compressed")
error = 0.0
for row, (name, (shape, speed, motion)) in zip(rows, STARTS.items(), strict=True):
    start = {"t": 0, "x": x, "y": y, "u": shape, "u_t": speed}
    posterior = epgp.fit(epgp.catalog.wave(2), start, noise=1e-4, domain={"t": (0, 0.6)})
    u = posterior.predict_grid(t=times, x=axis, y=axis).mean["u"].to_numpy()
    error = max(error, np.abs(u - truth(motion)).max())
    for ax, time, frame in zip(row, times, u, strict=True):
        image = ax.pcolormesh(axis, axis, frame.T, cmap="RdBu_r", vmin=-1, vmax=1)
        ax.set(title=f"{name}, t = {time}", aspect="equal")
print(f"largest error: {error:.1e}")

figure.colorbar(image, ax=rows, label="u")
figure.savefig("wave_start.png")
