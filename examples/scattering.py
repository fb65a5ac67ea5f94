"""A plane wave meets a hard disc in open space. The truth is a series of Hankel functions."""

import numpy as np
from scipy.special import h1vp, hankel1, jvp

import epgp

posterior = epgp.fit(
    epgp.PDE("p_xx + p_yy + 100*p = 0"),
    conditions=["p_n = 0 on x^2 + y^2 = 1", "p = exp(10*i*x) at infinity"],
    domain={"x": (-3, 4), "y": (-3, 3)},
)

r, angle, n = np.linspace(1, 3, 60), np.arange(60.0), np.arange(-40, 41)[:, None]
x, y = r * np.cos(angle), r * np.sin(angle)
terms = 1j**n * jvp(n, 10) / h1vp(n, 10) * hankel1(n, 10 * r) * np.exp(1j * n * angle)
truth = np.exp(10j * x) - terms.sum(axis=0)
error = np.abs(posterior.predict({"x": x, "y": y}).mean["p"] - truth).max()
print(f"largest error: {error:.1e}")
posterior.plot(kind="mean", path="scattering.png")
