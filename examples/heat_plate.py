"""A boundary problem for the 2D heat equation, with no data: a square plate cools while its edges
are held at zero. It starts as a product f(x)*f(y), so the truth is the product of two sine
series."""

import matplotlib.pyplot as plt
import numpy as np

import epgp


def rod(t, x):
    return sum(32 / k**3 * np.exp(-k * k * t) * np.sin(k * x) for k in np.pi * np.arange(1, 40, 2))


edges = [f"u = 0 on {edge}" for edge in ("x = 0", "x = 1", "y = 0", "y = 1")]
posterior = epgp.fit(
    epgp.catalog.heat(2),
    conditions=[*edges, "u = 16*x*(1 - x)*y*(1 - y) on t = 0"],
    domain={"t": (0, 0.1)},
)

axis = np.linspace(0, 1, 50)
u = posterior.predict_grid(t=[0.005, 0.02, 0.05, 0.1], x=axis, y=axis).mean["u"]
error = float(abs(u - rod(u.t, u.x) * rod(u.t, u.y)).max())
print(f"largest error: {error:.1e}")

u.plot.imshow(x="x", y="y", col="t", cmap="magma", vmin=0, size=2.6, aspect=0.95)
plt.savefig("heat_plate.png")
