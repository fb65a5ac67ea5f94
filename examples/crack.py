"""A crack's tip and its stress intensities, from 150 noisy displacements of a steel plate, in mm
and MPa. The truth is the first term of Williams's series, with K_I = 600 and K_II = 150."""

import numpy as np

import epgp

E, nu, tip = 200e3, 0.3, 1.5
rng = np.random.default_rng(0)
x, y = rng.uniform(-10, 10, (2, 150))
r, angle, kappa = np.hypot(x - tip, y), np.arctan2(y, x - tip), (3 - nu) / (1 + nu)
size, c, s = (1 + nu) / E * np.sqrt(r / (2 * np.pi)), np.cos(angle / 2), np.sin(angle / 2)
u = size * (600 * c * (kappa - np.cos(angle)) + 150 * s * (kappa + 2 + np.cos(angle)))
v = size * (600 * s * (kappa - np.cos(angle)) - 150 * c * (kappa - 2 + np.cos(angle)))
data = {"x": x, "y": y, "u": u + rng.normal(0, 1e-4, 150), "v": v + rng.normal(0, 1e-4, 150)}

# Young's modulus cancels from these.
xx, yy, xy = "(u_x + nu*v_y)", "(v_y + nu*u_x)", "(1 - nu)/2*(u_y + v_x)"
plate = epgp.PDE(
    f"{xx}_x + ({xy})_y = 0; ({xy})_x + {yy}_y = 0", parameters={"nu": nu, "a": epgp.Unknown()}
)
posterior = epgp.fit(plate, data, conditions=f"[{xy}, {yy}] = 0 on y = 0 where x < a")

tips = posterior.sources().set_index("quantity")
K = tips[["strength", "strength_std"]] * E * np.sqrt(2 * np.pi) / 8
print(f"tip at x = {posterior.parameters['a']} mm")
for name, quantity in ("K_I", "jump(v)"), ("K_II", "jump(u)"):
    print("{} = {:.1f} ± {:.1f} MPa·√mm".format(name, *K.loc[quantity]))
error = np.abs(K["strength"][["jump(v)", "jump(u)"]] - [600, 150]).max() / 600
posterior.plot("v", path="crack.png")
