"""The six lowest modes of an L-shaped drum. The reference values are from Trefethen and Betcke,
"Computed eigenmodes of planar regions" (2006)."""

import matplotlib.pyplot as plt

import epgp

drum = epgp.PDE("u_xx + u_yy + lam*u = 0", parameters={"lam": epgp.Unknown()})
outline = [(0, 0), (2, 0), (2, 1), (1, 1), (1, 2), (0, 2)]
modes = epgp.modes(drum, "u = 0 on rim", count=6, shapes={"rim": outline})

values = [mode.parameters["lam"].value for mode in modes]
error = max(abs(a - b) for a, b in zip(values, [9.6397238440, 15.1972519265], strict=False))
print(f"largest error of the first two: {error:.0e}")
figure, panels = plt.subplots(2, 3, figsize=(11, 6), layout="constrained")
for mode, value, panel in zip(modes, values, panels.flat, strict=True):
    mode.plot(kind="mean", ax=panel)
    panel.set_title(f"λ = {value:.9f}")
figure.savefig("drum_modes.png", dpi=80)
