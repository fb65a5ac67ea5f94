"""The README's example runs, and CI uses its test command."""

import re
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text(encoding="utf-8")


def test_example_recovers_the_temperature():
    names = {}
    exec(re.search(r"```python\n(.*?)```", README, re.DOTALL)[1], names)
    truth = np.exp(-0.45) * np.sin([0.75, 1.5])
    np.testing.assert_allclose(names["field"].mean["T"], truth, atol=0.02)


def test_ci_runs_the_readme_command():
    command = next(line for line in README.splitlines() if "bin/pytest" in line)
    assert command in (ROOT / ".ci" / "run").read_text(encoding="utf-8").splitlines()
