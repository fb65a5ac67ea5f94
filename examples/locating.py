"""A buried magnet is located from 60 noisy readings on the ground, unasked."""

import numpy as np

import epgp

rng = np.random.default_rng(0)
place, moment = np.array([0.3, -0.2, -0.5]), np.array([1.0, 0.5, 2.0])
points = np.column_stack([rng.uniform(-1, 1, (60, 2)), np.zeros(60)])
apart = points - place
r = np.linalg.norm(apart, axis=1, keepdims=True)
field = 3 * apart * (apart @ moment)[:, None] / r**5 - moment / r**3
field += rng.normal(0, 0.05, field.shape)

readings = dict(zip(["x", "y", "z", "Bx", "By", "Bz"], [*points.T, *field.T], strict=True))
posterior = epgp.fit(epgp.catalog.magnetostatics(), readings)
print(posterior.sources())

error = np.linalg.norm(posterior.sources().loc[0, ["x", "y", "z"]] - place)
print(f"error of the place: {error:.1e}")
posterior.plot("Bz", path="locating.png")
