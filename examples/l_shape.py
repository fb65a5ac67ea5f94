"""Laplace's equation on an L, whose inner corner is singular. The reference value is from Gopal and
Trefethen, "Solving Laplace problems with corner singularities via rational functions" (2019)."""

import epgp

walls = [f"u = x^2 on {name} = {place}" for name in "xy" for place in (0, 1, 2)]
posterior = epgp.fit(epgp.PDE("u_xx + u_yy = 0"), conditions=["x < 1 or y < 1", *walls])

error = abs(posterior.predict({"x": 0.99, "y": 0.99}).mean["u"][0] - 1.0267919261)
print(f"error beside the corner: {error:.1e}")
posterior.plot(kind="mean", path="l_shape.png")
