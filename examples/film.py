"""A film of a flow: 200 frames from 40 probes, each frame without a tenth of its readings. The
frames teach one prior together, and the fit gives the vorticity in each."""

import numpy as np
import pandas as pd

import epgp

rng = np.random.default_rng(0)
kx, ky, rates = rng.normal(0, 3.5, (3, 60))
phases = rng.uniform(0, 2 * np.pi, 60)


def waves(points):
    angles = np.outer(points["x"], kx) + np.outer(points["y"], ky)
    return np.exp(1j * (angles + np.outer(points["frame"], 0.2 * rates) + phases)) / 30


probes = pd.DataFrame(rng.random((40, 2)), columns=["x", "y"])
table = pd.DataFrame({"frame": range(200)}).merge(probes, "cross").sample(frac=0.9, random_state=0)
table[["u", "v"]] = (waves(table) @ np.array([ky, -kx]).T).real + rng.normal(0, 0.01, (7200, 2))

posterior = epgp.fit(epgp.PDE("u_x + v_y = 0"), table, runs="frame")
print(posterior.summary())

points = pd.DataFrame(rng.uniform(0.2, 0.8, (500, 2)), columns=["x", "y"])
points["frame"] = rng.integers(0, 200, 500)
truth = (waves(points) @ (kx**2 + ky**2)).imag
error = np.std(posterior.predict(points, "v_x - u_y").mean["v_x - u_y"] - truth) / np.std(truth)
print(f"relative error of the vorticity: {error:.4f}")

# posterior.animate("film.gif", "v_x - u_y") writes the film itself.
posterior.plot("v_x - u_y", kind="mean").savefig("film.png", dpi=70)
