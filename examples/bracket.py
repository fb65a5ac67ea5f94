"""An aluminium bracket from a DXF drawing, in mm and MPa. Three bolts hold it, and three pull down.

The reference for its peak stress is from NGSolve's elements of order 7; see benchmarks/parts.py.
"""

import time

import ezdxf
import numpy as np

import epgp

drawing, b = ezdxf.new(), np.tan(np.pi / 8)  # the bulge of a quarter circle
outline = [(0, 0, 0), (110, 0, b), (120, 10, 0), (120, 30, b), (110, 40, 0), (55, 40, -b)]
outline += [(40, 55, 0), (40, 110, b), (30, 120, 0), (10, 120, b), (0, 110, 0)]
drawing.modelspace().add_lwpolyline(outline, "xyb", close=True, dxfattribs={"layer": "rim"})
for centre in [(20, 60), (20, 80), (20, 100), (60, 20), (80, 20), (100, 20)]:
    drawing.modelspace().add_circle(centre, 4.5, dxfattribs={"layer": "holes"})
drawing.saveas("bracket.dxf")

xx, yy = "E/(1 - nu^2)*(u_x + nu*v_y)", "E/(1 - nu^2)*(v_y + nu*u_x)"
xy = "E/(2 + 2*nu)*(u_y + v_x)"
traction = f"[{xx}*nx + {xy}*ny, {xy}*nx + {yy}*ny]"
start = time.perf_counter()
plate = epgp.PDE(
    f"({xx})_x + ({xy})_y = 0; ({xy})_x + ({yy})_y = 0", parameters={"E": 70e3, "nu": 0.33}
)
posterior = epgp.fit(
    plate,
    conditions=[
        f"{traction} = 0 on rim",
        "outside holes",
        "[u, v] = 0 on holes where y > 50",
        f"{traction} = [0, -10] on holes where x > 50",
    ],
    shapes={"rim": "bracket.dxf:rim", "holes": "bracket.dxf:holes"},
)

# On a free edge, the stress along it is the sum of the normal stresses.
angles = np.linspace(np.pi, 1.5 * np.pi, 400)
fillet = {"x": 55 + 15 * np.cos(angles), "y": 55 + 15 * np.sin(angles)}
stress = posterior.predict(fillet, f"{xx} + {yy}")
peak, doubt = (own.iloc[stress.mean.to_numpy().argmax(), 0] for own in (stress.mean, stress.std))
seconds, error = time.perf_counter() - start, abs(peak / 308.76554 - 1)
print(f"peak stress in the fillet: {peak:.3f} ± {doubt:.3f} MPa, relative error {error:.0e}")
figure = posterior.plot(f"{xx} + {yy}", kind="mean")
figure.axes[0].set_title("")
figure.axes[-1].set_ylabel("sum of the normal stresses, MPa")
figure.savefig("bracket.png", dpi=100)
