"""The roots of y'''' + 2y'' + y = 0 are double, so its solutions include t*cos(t) and t*sin(t).
The algebra finds these terms, and eight exact readings before t = 6 fix the growth up to t = 20."""

import matplotlib.pyplot as plt
import numpy as np

import epgp


def truth(t):
    return t * np.cos(t) + np.sin(t)


t = np.random.default_rng(0).uniform(0, 6, 8)
pde = epgp.PDE("y'''' + 2*y'' + y = 0")
posterior = epgp.fit(pde, {"t": t, "y": truth(t)}, noise=0, domain={"t": (0, 20)})

times = np.linspace(0, 20, 200)
error = np.abs(posterior.predict({"t": times}).mean["y"] - truth(times)).max()
print(f"largest error: {error:.1e}")

figure, ax = plt.subplots(figsize=(7, 3.2), layout="constrained")
posterior.plot(ax=ax)
ax.plot(times, truth(times), "k--", linewidth=1, label="truth")
ax.legend(fontsize="small")
figure.savefig("double_roots.png")
