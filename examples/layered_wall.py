"""A day's heat passes through plaster, insulation and brick. The truth is by transfer matrices."""

import numpy as np

import epgp

edges, k, c = [0, 0.02, 0.12, 0.32], [1, 0.05, 2], [1.5e6, 5e4, 2e6]
layers = ["x < 0.02", "0.02 < x < 0.12", "x > 0.12"]
materials = {"k": dict(zip(layers, k, strict=True)), "c": dict(zip(layers, c, strict=True))}
conditions = [
    "T = 10*cos(2*pi*t/86400) on x = 0",
    "k*T_x + 8*T = 0 on x = 0.32",
    "periodic t in (0, 86400)",
]
posterior = epgp.fit(epgp.PDE("c*T_t = (k*T_x)_x", parameters=materials), conditions=conditions)

state, omega = np.array([1, -8]), 2 * np.pi / 86400
for width, conductivity, capacity in zip(np.diff(edges)[::-1], k[::-1], c[::-1], strict=True):
    q = np.sqrt(1j * omega * capacity / conductivity)
    cosh, sinh = np.cosh(q * width), -np.sinh(q * width)
    state = np.array([[cosh, sinh / (conductivity * q)], [conductivity * q * sinh, cosh]]) @ state
t = np.linspace(0, 86400, 49)
far_face = posterior.predict({"t": t, "x": 0.32}).mean["T"]
error = np.abs(far_face - (10 / state[0] * np.exp(1j * omega * t)).real).max()
print(f"largest error on the far face: {error:.1e} K")
posterior.plot(path="layered_wall.png")
