"""A pulse is reflected by a wall at x = 0. The same noisy readings are fitted twice: with the wall
as a few more readings of zero, and with the wall built into the prior. As data, the wall holds at
those readings; as a prior, it holds at all times. The truth is the pulse less its mirror image."""

import matplotlib.pyplot as plt
import numpy as np

import epgp


def truth(t, x):
    return np.exp(-20 * (t + x - 1) ** 2) - np.exp(-20 * (t - x - 1) ** 2)


rng = np.random.default_rng(0)
t, x = rng.uniform(0, 1, (2, 40))
readings = {"t": t, "x": x, "u": truth(t, x) + rng.normal(0, 0.01, 40), "std": 0.01}
zeros = {"t": np.linspace(0, 2, 7), "x": 0, "u": 0, "std": 0}
wave = epgp.catalog.wave()
options = {"noise": {"u": "std"}, "domain": {"t": (0, 2), "x": (0, 1)}}
fits = {
    "wall as data": epgp.fit(wave, [readings, zeros], **options),
    "wall as a prior": epgp.fit(wave, readings, conditions=["u = 0 on x = 0"], **options),
}

figure, rows = plt.subplots(2, 2, figsize=(9, 5), layout="constrained")
errors = {}
for (left, right), (name, posterior) in zip(rows, fits.items(), strict=True):
    u = posterior.predict_grid(t=np.linspace(0, 2, 60), x=np.linspace(0, 1, 30)).mean["u"]
    errors[name] = float(np.sqrt(((u - truth(u.t, u.x)) ** 2).mean()))
    print(f"root-mean-square error, {name}: {errors[name]:.1e}")
    posterior.plot(ax=left)
    posterior.plot(kind="std", ax=right)
    left.set_title(name)
error = max(errors.values())
figure.savefig("wall.png")
