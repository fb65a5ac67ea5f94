"""Records between parallel walls, whose waves have the dispersion that the walls give them."""

import numpy as np
import pytest

import epgp
from benchmarks.guides import duct, flume
from tests.seeds import seeded


@seeded(1)
def test_water_waves_between_gauges(seed):
    rng = np.random.default_rng(seed)
    depth, tension = 10 ** rng.uniform(-1, 2), rng.choice([0, 0.01])
    problem = flume(seed, depth, steps=150, rate=5, tension=tension)
    posterior = problem.fit()
    assert problem.error(posterior) < 0.015
    assert problem.coverage(posterior) > 0.85
    points = problem.points[::40]
    surface = posterior.predict(points, f"phi_tt + g*phi_z - {tension}*phi_xxz").mean
    bottom = posterior.predict(points.assign(z=-depth), "phi_z").mean
    assert np.abs([surface, bottom]).max() < 1e-9 * problem.truth.std().item()


def test_waves_that_fade_above_the_sensors_widen_the_surface():
    problem = flume(steps=300, rate=5, submerged=1)
    posterior = problem.fit()
    assert problem.error(posterior) > 0.1
    assert problem.coverage(posterior) > 0.85


def test_a_guided_record_is_saved_and_continued(tmp_path):
    problem = flume(steps=200, rate=5)
    early = problem.data.t < 25
    first = epgp.fit(problem.pde, problem.data[early], conditions=problem.conditions)
    first.save(tmp_path / "flume.epgp")
    loaded, points = epgp.load(tmp_path / "flume.epgp"), problem.points[:100].assign(z=-0.2)
    expected = first.predict(points, "phi_x")
    assert loaded.predict(points, "phi_x").std.to_numpy() == pytest.approx(expected.std.to_numpy())
    assert problem.error(loaded.update(problem.data[~early])) < 0.01


def test_a_duct_whose_modes_cut_on():
    problem = duct(steps=250)
    posterior = problem.fit()
    assert problem.error(posterior) < 0.03
    assert problem.coverage(posterior) > 0.85
