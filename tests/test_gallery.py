"""Each script of the gallery runs, draws its picture, and stays within its error."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
# Some times the noise where the data are noisy and enough, and near rounding where they are exact.
LARGEST_ERRORS = {
    "bracket": 1e-4,
    "control": 1e-7,
    "crack": 2e-2,
    "cylinder": 1e-9,
    "double_roots": 1e-9,
    "drum": 1e-2,
    "drum_modes": 1e-9,
    "film": 5e-2,
    "heat_1d": 3e-3,
    "heat_drawing": 2e-2,
    "heat_plate": 1e-5,
    "house": 5e-2,
    "inverse": 1e-2,
    "l_shape": 1e-9,
    "layered_wall": 1e-9,
    "locating": 5e-3,
    "logger_year": 1e-1,
    "maxwell": 1e-2,
    "membrane": 3e-4,
    "pressure": 2e-2,
    "prior_samples": 1e-11,
    "scattering": 1e-8,
    "sector": 1e-2,
    "spring": 5e-2,
    "tracer": 1e-2,
    "trained_operator": 2e-2,
    "turbulence": 2e-2,
    "wall": 1e-1,
    "wave_3d": 1e-2,
    "wave_start": 3e-3,
}


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.stem)
def test_script_is_accurate_and_shown(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "import torch" in script.read_text(encoding="utf-8"):
        pytest.importorskip("torch")
    error = runpy.run_path(str(script))["error"]
    plt.close("all")
    assert error < LARGEST_ERRORS[script.stem]
    assert plt.imread(f"{script.stem}.png").std() > 0.05
    gallery = (ROOT / "docs" / "gallery.md").read_text(encoding="utf-8")
    assert f"`examples/{script.name}`" in gallery
