"""A slow, viscous stream passes a cylinder in a box. The truth is a Stokeslet and a dipole."""

import numpy as np

import epgp

radial = "(log(r2/0.04)/2 - 0.5 + 0.02/r2)"
around = "(log(r2/0.04)/2 + 0.5 - 0.02/r2)"
stream = {"u": f"(x^2*{radial} + y^2*{around})/r2", "v": f"x*y*({radial} - {around})/r2"}
conditions = ["u = 0 on x^2 + y^2 = 0.04", "v = 0 on x^2 + y^2 = 0.04"]
for name, value in stream.items():
    sides = ("x = -1", "x = 1", "y = -1", "y = 1")
    conditions += [f"{name} = {value.replace('r2', '(x^2 + y^2)')} on {side}" for side in sides]

stokes = "laplace(u) = p_x; laplace(v) = p_y; u_x + v_y = 0"
posterior = epgp.fit(epgp.PDE(stokes, variables="x y", unknowns="u v p"), conditions=conditions)

y = np.linspace(0.2, 1, 50)
truth = np.log(y / 0.2) + 0.5 - 0.02 / y**2
error = np.abs(posterior.predict({"x": 0, "y": y}).mean["u"] - truth).max()
print(f"largest error: {error:.1e}")
posterior.plot("u, v", kind="streamlines", path="cylinder.png")
