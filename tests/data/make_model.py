"""Write the fixture of the current model format. Those of older versions stay as they are."""

from pathlib import Path

import numpy as np

import epgp
from epgp.io.models import VERSION

if __name__ == "__main__":
    t = np.linspace(0, 3, 10)
    y = np.cos(2 * t) + 1e-3 * np.random.default_rng(0).standard_normal(len(t))
    spring = epgp.PDE("y'' + k*y = 0", parameters={"k": epgp.Unknown(3.0)})
    posterior = epgp.fit(spring, {"t (s)": t, "y (mm)": y})
    posterior.save(Path(__file__).with_name(f"model-v{VERSION}.epgp"))
