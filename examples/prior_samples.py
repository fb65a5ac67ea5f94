"""Samples of a prior solve the equation before any data are seen. Here are three random waves on a
string with fixed ends. The check uses no derivative from the library: a solution of the wave
equation has equal sums over the opposite corners of any rectangle of characteristics."""

import matplotlib.pyplot as plt
import numpy as np

import epgp

ends = ["u = 0 on x = 0", "u = 0 on x = 1"]
prior = epgp.Prior(epgp.catalog.wave(), domain={"t": (0, 2)}, conditions=ends, lengthscale=0.1)
t, x = np.meshgrid(np.linspace(0, 2, 121), np.linspace(0, 1, 61))
u = prior.sample({"t": t, "x": x}, n=3)["u"].to_numpy().reshape(3, *t.shape)

s = 10
across, along = (
    u[:, 2 * s :, s:-s] + u[:, : -2 * s, s:-s],
    u[:, s:-s, 2 * s :] + u[:, s:-s, : -2 * s],
)
error = max(np.abs(across - along).max(), np.abs(u[:, [0, -1]]).max())
print(f"largest violation of the equation or the ends: {error:.1e}")

figure, axes = plt.subplots(1, 3, figsize=(9, 2.6), sharey=True, layout="constrained")
for ax, sample in zip(axes, u, strict=True):
    image = ax.pcolormesh(t, x, sample, cmap="RdBu_r", vmin=-abs(u).max(), vmax=abs(u).max())
    ax.set_xlabel("t")
axes[0].set_ylabel("x")
figure.colorbar(image, ax=axes, label="u")
figure.savefig("prior_samples.png")
