"""Whatever the grammar draws gets a finite answer or an `EPGPError`, and no warning from NumPy."""

from contextlib import suppress

import numpy as np
import pytest

import epgp
from tests.grammar import Grammar
from tests.seeds import seeded


def assert_answered_or_refused(problem, path):
    try:
        posterior = problem.fit()
    except epgp.EPGPError:
        return
    points = {name: np.linspace(*ends, 5)[1:-1] for name, ends in posterior.domain.items()}
    found = posterior.predict(points)
    assert np.isfinite(found.mean.to_numpy()).all()
    assert np.isfinite(found.std.to_numpy()).all()
    assert np.isfinite(posterior.sample(points, 2).to_dataarray()).all()
    assert " nan" not in posterior.summary()
    for table in (posterior.spectrum, posterior.sources, posterior.leave_one_out):
        with suppress(epgp.EPGPError):
            table()
    posterior.save(path)
    again = epgp.load(path).predict(points)
    assert np.isfinite(again.std.to_numpy()).all()
    assert (abs(again.mean - found.mean) <= found.std + 1e-9 * abs(found.mean)).all(axis=None)


@pytest.mark.filterwarnings("error", "ignore::epgp.FitWarning")
@seeded(1)
def test_a_random_problem_is_answered_or_refused(seed, tmp_path):
    assert_answered_or_refused(Grammar(seed).problem(), tmp_path / "model.epgp")
