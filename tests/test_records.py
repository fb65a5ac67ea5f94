"""Long records at fixed sensors: bands, cycles and tones, with gaps."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

import epgp
from benchmarks import breadth
from benchmarks.records import microphones, slab, thermometers
from epgp.problem.readings import scaled_system
from epgp.solutions.space import Space
from epgp.solutions.waves import Waves
from epgp.solvers.records.circulant import Circulant, Frames
from epgp.solvers.records.gaps import Gaps
from tests.seeds import seeded

HEAT = epgp.PDE("u_t = 0.1*u_xx")


@cache
def soil():
    problem = thermometers(length=0.1)
    return problem, problem.fit()


@seeded(2)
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


@seeded(1)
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


def inside(posterior, points, truth):
    """The error of the mean, and the share of the truths that its 95% intervals hold."""
    found = posterior.predict(points)
    errors = found.mean["u"].to_numpy() - truth
    return errors.std(), np.mean(np.abs(errors) < 1.96 * found.std["u"].to_numpy())


def logged(stamps, places, rng):
    """Heat of a broad band in a half-space: readings at stamps (places, steps), and the field."""
    rates = rng.uniform(0.005, 1.6, 200)
    sizes = rng.normal(size=400).view(complex) / (4 + 20 * rates)

    def field(t, x):
        return (np.exp(1j * np.outer(t, rates) - np.outer(x, np.sqrt(10j * rates))) @ sizes).real

    data = pd.DataFrame({"t": np.ravel(stamps), "x": np.repeat(places, len(stamps[0]))})
    return data.assign(u=field(data.t, data.x) + rng.normal(0, 0.005, len(data))), field


@seeded(1)
def test_stamps_are_used_with_a_restart_jitter_and_own_clocks(seed):
    rng, steps = np.random.default_rng(seed), np.arange(400.0)
    stamps = steps + 0.5 * (steps > 230) + rng.random((3, 1)) + rng.uniform(-0.3, 0.3, (3, 400))
    data, field = logged(stamps, [0.1, 0.3, 0.6], rng)
    posterior, points = epgp.fit(HEAT, data), {"t": rng.uniform(5, 395, 300), "x": 0.2}
    error, coverage = inside(posterior, points, field(points["t"], [0.2]))
    assert "their own times" in posterior.summary()
    assert error < 0.004
    assert coverage > 0.85


@pytest.mark.parametrize("is_stated", [True, False])
def test_a_record_with_a_transient_and_spot_readings(is_stated):
    problem = slab(steps=400, spots=12, first=5, is_stated=is_stated)
    posterior = problem.fit()
    assert "other rows" in posterior.summary()
    assert problem.error(posterior) < 0.005
    assert problem.coverage(posterior) > 0.85
    first = posterior.predict({"t": 0, "x": (places := np.linspace(0.1, 0.9, 9))})
    errors = np.abs(first.mean["u"].to_numpy() - 5 * np.sin(3 * places))
    assert (errors < (1e-3 if is_stated else 4 * first.std["u"].to_numpy())).all()


def test_spot_readings_narrow_what_one_series_leaves_open():
    """One sensor cannot tell heat from the left from heat from the right."""
    rng = np.random.default_rng(0)
    data, field = logged([np.arange(400.0)], [0.1], rng)
    spots = pd.DataFrame({"t": [200.3, 201.1], "x": 0.4})
    spots["u"] = field(spots.t, spots.x)
    points = pd.DataFrame({"t": [200.3, 100.0], "x": 0.4})
    found = epgp.fit(HEAT, pd.concat([data, spots]), errors=()).predict(points)
    assert found.mean["u"][0] == pytest.approx(spots["u"][0], abs=0.01)
    assert found.std["u"][0] < 0.01 < 0.1 < found.std["u"][1]


def test_many_series_share_their_waves():
    problem = slab(steps=450, series=130)
    posterior = problem.fit()
    assert "for 130 series" in posterior.summary()
    assert problem.error(posterior) < 6e-4
    assert posterior.noise["u"] == pytest.approx(0.005, rel=0.02)


def test_a_condition_that_a_record_cannot_take_is_named():
    data, field = logged([np.arange(400.0)] * 3, [0.1, 0.3, 0.6], np.random.default_rng(0))
    posterior = epgp.fit(HEAT, data, conditions="u_x + u^3 = 0 on x = 9")
    assert "`u_x + u^3 = 0 on x = 9` is left out" in posterior.summary()
    assert inside(posterior, data[["t"]].assign(x=0.2), field(data.t, [0.2]))[0] < 0.004


def test_the_evidence_is_the_density_of_the_readings():
    """That of the dense Gaussian with the record's covariance, so any two fits compare."""
    rng = np.random.default_rng(0)
    data, _ = logged([np.arange(400.0)] * 3, [0.1, 0.3, 0.6], rng)
    data = data[rng.random(len(data)) > 0.1]
    posterior = epgp.fit(HEAT, data, errors=())
    prior = posterior._fitted.field.prior
    read, spread = ~prior.record.missing, prior.record.spread
    matrix = prior.covariance.among(read, np.eye(read.sum()))
    values = posterior._fitted.field.filled[read]
    exact = multivariate_normal(cov=matrix, allow_singular=True).logpdf(values)
    exact -= read.sum(axis=0) @ np.log(spread) + prior.power.price
    assert posterior.log_evidence == pytest.approx(exact, abs=40)


def test_a_steady_misfit_is_not_taken_for_the_offsets_of_many_sensors():
    """Offsets would average out, and leave the intervals far too narrow."""
    rng = np.random.default_rng(0)
    data, field = logged([np.arange(300.0)] * 12, np.linspace(0.1, 0.9, 12), rng)
    posterior = epgp.fit(HEAT, data.assign(u=data.u + 0.2 * np.sin(4 * data.x)))
    t, x = rng.uniform([5, 0.1], [295, 0.9], (200, 2)).T
    assert "only nearly true" in posterior.summary()
    assert inside(posterior, {"t": t, "x": x}, field(t, x) + 0.2 * np.sin(4 * x))[1] > 0.9


def test_offsets_and_a_start_up_leave_the_coefficients_of_a_rod_unbiased():
    """A heater at one end is switched on and off, from cold. The truth is the cosine series."""
    rng, k, places = np.random.default_rng(0), np.pi * np.arange(200), [0.06, 0.16, 0.28, 0.42]
    rates, modes, rows = 0.05 * k**2 + 0.6, 0 * k, []
    for step in range(600):
        heating = (step % 66 < 33) * np.where(k > 0, 8, 4) / rates
        modes = heating + (modes - heating) * np.exp(-rates * 0.015)
        rows.append(np.cos(np.outer(places, k)) @ modes)
    t, x = (own.ravel() for own in np.meshgrid(0.015 * np.arange(600), places, indexing="ij"))
    u = np.ravel(rows + rng.normal(0, 0.3, 4)) + rng.normal(0, 0.02, len(t))
    pde = epgp.PDE("u_t = a*u_xx - b*u", parameters=dict.fromkeys("ab", epgp.Unknown()))
    found = epgp.fit(pde, {"t": t, "x": x, "u": u}).parameters
    for name, value in {"a": 0.05, "b": 0.6}.items():
        assert abs(found[name].value - value) < 4 * found[name].std < 0.1 * value


def test_the_steady_solutions_of_a_very_long_record_do_not_depend_on_rounding():
    """If their count changes with a coefficient, its descent stalls."""
    pde, box = epgp.PDE("T_t = a*T_zz", parameters={"a": epgp.Unknown()}), [[0, 0], [9e4, 0.25]]
    for value in np.geomspace(1e-4, 1e-1, 60):
        space = Space(scaled_system(pde, np.array([value]), np.array(box), ()))
        assert [block.width // 2 for block in Waves(space, 0, 1.0).steady] == [2]


def test_many_places_at_once_give_what_a_few_at_a_time_give():
    """Many are interpolated from some levels in depth."""
    rng = np.random.default_rng(0)
    pde, data, _ = breadth.record(rng, 1)
    posterior = epgp.fit(pde.with_parameters({"a": 0.002}), data[data["t"] < 500])
    points = pd.DataFrame({"t": rng.uniform(0, 500, 200), "z": rng.uniform(0.05, 0.3, 200)})
    points.loc[:2, "z"] = 0.05, 0.1, 0.3
    many, few = posterior.predict(points), posterior.predict(points[:10])
    assert "stationary" in posterior.summary()
    np.testing.assert_allclose(many.mean[:10], few.mean, atol=1e-9)
    np.testing.assert_allclose(many.std[:10], few.std, rtol=1e-5)
