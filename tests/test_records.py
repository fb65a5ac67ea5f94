"""Long records at fixed sensors: bands, cycles and tones, with gaps."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import epgp
from benchmarks.records import microphones, thermometers
from epgp.solvers.records.circulant import Circulant, Frames
from epgp.solvers.records.gaps import Gaps
from tests.seeds import seeded


@cache
def soil():
    problem = thermometers(length=0.1)
    return problem, problem.fit()


@seeded(3)
def test_gaps_get_their_conditional_mean(seed):
    rng, steps, bins = np.random.default_rng(seed), 48, np.arange(1, 9)
    roots = rng.normal(size=(8, 2, 4)).view(complex)
    blocks = 100 * roots @ roots.conj().swapaxes(1, 2) + np.eye(2)
    circulant = Circulant(np.ones((steps // 2 + 1, 2)), bins, blocks, Frames(np.arange(2)))
    matrix = (circulant @ np.eye(2 * steps).reshape(steps, 2, -1)).reshape(2 * steps, -1)
    assert circulant.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])
    series, missing = rng.normal(size=(steps, 2)), rng.random((steps, 2)) < 0.1
    missing[30:] = True
    gaps = Gaps(circulant.inverse, missing, np.zeros((missing.sum(), 0)), np.zeros(0))
    gradients, filled = (circulant.inverse @ series[..., None])[missing], series.copy()
    filled[missing] += gaps.corrections(gradients, 1e-20, 200)[:, 0]
    seen = matrix[:, ~missing.ravel()]
    expected = seen @ np.linalg.solve(seen[~missing.ravel()], series[~missing])
    np.testing.assert_allclose(filled.ravel(), expected, atol=1e-6)


@seeded(1)
def test_sound_between_microphones(seed):
    problem = microphones(seed, 0.04)
    posterior = problem.fit()
    assert "stationary" in posterior.summary()
    assert problem.error(posterior) < 0.02
    assert problem.coverage(posterior) > 0.85
    assert posterior.noise["u"] == pytest.approx(0.01, rel=0.1)


def test_a_thermometer_that_was_left_out():
    problem, posterior = soil()
    assert problem.error(posterior) < 0.01
    assert 0.88 < problem.coverage(posterior) < 0.995
    assert posterior.cross_validate()["z"].between(0.6, 1.4).all()
    assert posterior.leave_one_out()["z"].std() == pytest.approx(1, abs=0.1)


def test_mean_and_samples_solve_the_equation_and_agree_with_the_deviations():
    problem, posterior = soil()
    points = problem.points[::300].assign(z=lambda table: np.linspace(0.1, 0.9, len(table)))
    steps = {"t": 20.0, "z": 2e-4}

    def fields(name, sign):
        moved = points.assign(**{name: points[name] + sign * steps[name]})
        return np.vstack([posterior.predict(moved).mean["u"], posterior.sample(moved, 2)["u"]])

    rate = (fields("t", 1) - fields("t", -1)) / (2 * steps["t"])
    curvature = (fields("z", 1) - 2 * fields("z", 0) + fields("z", -1)) / steps["z"] ** 2
    np.testing.assert_allclose(rate, 8e-7 * curvature, atol=1e-4 * np.abs(rate).max())
    spread = posterior.sample(points, 300)["u"].std("sample")
    np.testing.assert_allclose(spread, posterior.predict(points).std["u"], rtol=0.2)


@seeded(2)
def test_gaps_offsets_and_wild_values(seed):
    problem, rng = thermometers(seed, 0.1), np.random.default_rng(seed)
    data, offsets = problem.data, rng.normal(0, 0.2, 7)
    data["u"] += np.repeat(offsets, len(data) // 7)
    share = data["t"] / data["t"].max()
    is_lost = share.between(0.3, 0.36) | (share.between(0.5, 0.9) & (data["z"] == 0.1))
    data = data[~is_lost & (rng.random(len(data)) > 0.05)].reset_index(drop=True)
    data.loc[wild := [40, 3000, 7000], "u"] = [-5000, 60, -20]
    posterior = replace(problem, data=data).fit()
    found, table = posterior.predict(problem.points), posterior.sensors()
    errors, in_gap = (
        (found.mean - problem.truth)["u"],
        share[: len(problem.points)].between(0.3, 0.36),
    )
    assert np.mean(errors.abs() < 4 * found.std["u"]) > 0.98
    assert errors[~in_gap].std() < 0.02
    assert found.std["u"][in_gap].max() > 2 * found.std["u"].median()
    assert sorted(table["wild_rows"].sum()) == wild
    assert (np.abs(table["offset"] - offsets) < 4 * table["offset_std"]).all()


def test_a_diffusivity_is_learned_from_rounded_stamps():
    data = soil()[0].data.assign(t=lambda table: (table["t"] / 86400).round(3))
    unknown = epgp.PDE("u_t = k*u_zz", parameters={"k": epgp.Unknown()})
    k = epgp.fit(unknown, data).parameters["k"]
    assert abs(k.value - 8e-7 * 86400) < 4 * k.std < 0.02 * k.value


def test_a_record_is_saved_and_continued(tmp_path):
    problem, whole = soil()
    is_early = problem.data["t"] < 0.6 * problem.data["t"].max()
    early = replace(problem, data=problem.data[is_early]).fit()
    early.save(tmp_path / "m")
    loaded, points = epgp.load(tmp_path / "m"), problem.points[:1000:50]
    pd.testing.assert_frame_equal(loaded.predict(points).std, early.predict(points).std)
    # The period would repeat the record there.
    with pytest.raises(epgp.EPGPError, match="too far outside"):
        loaded.predict(problem.points)
    assert problem.error(loaded.update(problem.data[~is_early])) < 1.1 * problem.error(whole)


def test_a_pure_tone_in_half_a_second_of_audio():
    rng, source = np.random.default_rng(0), np.array([1.0, 0.6, 0.8])

    def heard(t, places):
        distance = np.linalg.norm(places - source, axis=1)
        u = np.cos(2 * np.pi * 440 * (t - distance / 343)) / distance
        return pd.DataFrame(places, columns=[*"xyz"]).assign(t=t, u=u)

    places = rng.uniform(0, 0.2, (12, 3))
    data = heard(np.tile(np.arange(4000) / 8000, 12), np.repeat(places, 4000, axis=0))
    data["u"] += rng.normal(0, 0.01, len(data))
    test = heard(rng.uniform(0, 0.5, 100), rng.dirichlet(np.ones(12), 100) @ places)
    found = epgp.fit(epgp.PDE("u_tt = 343^2*(u_xx + u_yy + u_zz)"), data).predict(test)
    errors = found.mean["u"] - test["u"]
    assert errors.std() < 0.02 * test["u"].std()
    assert np.mean(errors.abs() < 4 * found.std["u"]) > 0.9
