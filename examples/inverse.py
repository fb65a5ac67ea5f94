"""An inverse problem: the speed of a wave is unknown, and no guess is given. It is learned with the
field from 80 noisy readings of two pulses that cross at speed 1.5."""

import numpy as np

import epgp

SPEED = 1.5
rng = np.random.default_rng(0)
t, x = rng.uniform(0, 1, 80), rng.uniform(-1, 1, 80)
u = np.exp(-8 * (x - SPEED * t + 0.7) ** 2) - 0.7 * np.exp(-8 * (x + SPEED * t - 0.8) ** 2)
data = {"t": t, "x": x, "u": u + rng.normal(0, 0.01, 80)}
posterior = epgp.fit(epgp.catalog.wave(c=epgp.Unknown()), data)

c = posterior.parameters["c"]
error = abs(c.value / SPEED - 1)
print(f"c = {c.value:.4f} +- {c.std:.4f}; relative error: {error:.1e}")

figure = posterior.plot()
figure.suptitle(f"learned speed {c.value:.3f} ± {c.std:.3f}, true speed {SPEED}")
figure.savefig("inverse.png")
