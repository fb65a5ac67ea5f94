"""Maxwell's equations tie E to B. Two plane waves cross, and both fields are read with noise at 30
points in space and time. The picture shows them in one plane, and the error is over all six
components at fresh points."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import epgp

WAVEVECTORS = np.array([(3, 1, 0), (-1, 2, 2)])
POLARISATIONS = np.array([(-0.3, 0.9, 0.5), (0.8, 0.4, 0)])


def truth(points):
    omega = np.linalg.norm(WAVEVECTORS, axis=1)
    waves = np.cos(points[["x", "y", "z"]].to_numpy() @ WAVEVECTORS.T - np.outer(points.t, omega))
    electric = waves @ POLARISATIONS
    magnetic = waves / omega @ np.cross(WAVEVECTORS, POLARISATIONS)
    return pd.DataFrame(
        np.hstack([electric, magnetic]), columns=[f + a for f in "EB" for a in "xyz"]
    )


rng = np.random.default_rng(0)
sensors, points = (pd.DataFrame(rng.uniform(-1, 1, (n, 4)), columns=[*"txyz"]) for n in (30, 200))
data = sensors.join(truth(sensors) + rng.normal(0, 0.01, (30, 6)))
posterior = epgp.fit(epgp.catalog.maxwell(), data, noise=0.01)

error = np.sqrt(((posterior.predict(points).mean - truth(points)) ** 2).mean(axis=None))
print(f"root-mean-square error: {error:.1e}")

figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), layout="compressed")
for ax, field in zip(axes, "EB", strict=True):
    posterior.plot(field, at={"t": 0, "z": 0}, ax=ax)
figure.savefig("maxwell.png")
