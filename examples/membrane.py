"""A square membrane is filmed for three frames, up to t = 0.1, and predicted up to t = 1. Its edges
are fixed, and the prior has that built in. The truth is the sine series of its initial shape,
sin(4*pi*x)*y*(1 - y)."""

import matplotlib.pyplot as plt
import numpy as np

import epgp


def truth(t, x, y):
    return np.sin(4 * np.pi * x) * sum(
        8 / k**3 * np.sin(k * y) * np.cos(t * np.hypot(4 * np.pi, k))
        for k in np.pi * np.arange(1, 200, 2)
    )


axis = np.linspace(0, 1, 15)
t, x, y = (part.ravel() for part in np.meshgrid([0, 0.05, 0.1], axis, axis))
posterior = epgp.fit(
    epgp.catalog.wave(2),
    {"t": t, "x": x, "y": y, "u": truth(t, x, y)},
    conditions=[f"u = 0 on {edge}" for edge in ("x = 0", "x = 1", "y = 0", "y = 1")],
    domain={"t": (0, 1)},
)

axis = np.linspace(0, 1, 60)
u = posterior.predict_grid(t=[0, 0.3, 0.65, 1], x=axis, y=axis).mean["u"]
error = float(np.sqrt(((u - truth(u.t.values[:, None, None], axis[:, None], axis)) ** 2).mean()))
print(f"root-mean-square error: {error:.1e}")

u.plot.imshow(x="x", y="y", col="t", size=2.6, aspect=0.95)
plt.savefig("membrane.png")
