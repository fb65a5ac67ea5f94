"""The pressure of a steady flow, from 100 noisy velocities. The truth is Kovasznay's wake."""

import numpy as np

import epgp

rng, rate = np.random.default_rng(0), 20 - np.hypot(20, 2 * np.pi)
x, y = rng.uniform(-0.5, 1, 100), rng.uniform(-0.5, 1.5, 100)
u = 1 - np.exp(rate * x) * np.cos(2 * np.pi * y)
v = rate / (2 * np.pi) * np.exp(rate * x) * np.sin(2 * np.pi * y)
velocities = {"x": x, "y": y, "u": rng.normal(u, 0.01), "v": rng.normal(v, 0.01)}

navier_stokes = [
    "u*u_x + v*u_y + p_x = (u_xx + u_yy)/40",
    "u*v_x + v*v_y + p_y = (v_xx + v_yy)/40",
    "u_x + v_y = 0",
]
# One value fixes the constant, which no velocity can tell.
gauge = {"x": [0.0], "y": [0.5], "p": [0.0]}
posterior = epgp.fit(epgp.PDE(navier_stokes), [velocities, gauge], noise={"p": 0})

pressure = posterior.predict({"x": x, "y": y}).mean["p"]
error = np.sqrt(np.mean((pressure - (1 - np.exp(2 * rate * x)) / 2) ** 2))
print(f"root-mean-square error of the pressure: {error:.1e}")
posterior.plot("p", path="pressure.png")
