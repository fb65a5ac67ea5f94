"""Fits of several runs, against the fields and the coefficients that made their data."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import epgp
from benchmarks.many_runs import flows, grid, long_table, loudspeakers, predators
from epgp import PDE, EPGPError, FitWarning, Unknown, fit
from epgp.cli import app
from epgp.model.noise import Noise, NoiseGroup
from epgp.model.observations import Observations
from epgp.problem.batches import Batch
from epgp.solvers.evidence import Design
from epgp.solvers.runs.design import BatchDesign
from epgp.solvers.runs.fit import BatchFit
from epgp.solvers.runs.ridge import BatchRidge
from tests.seeds import seeded

FLOW, SPRING = PDE("u_x + v_y = 0"), PDE("y'' + 0.2*y' + 4.01*y = 0")
WALLS = ["u = W on x = 0", "u = 0 on x = 1"]


def noisy(table, rng, **sizes):
    return table.assign(**{n: table[n] + rng.normal(0, s, len(table)) for n, s in sizes.items()})


def scores(posterior, truth, names=None):
    """The root mean square error, and the coverage."""
    names = names or list(posterior.pde.unknowns)
    found = posterior.predict(truth.drop(columns=names), names)
    errors = (found.mean - truth[names]).abs().to_numpy()
    return np.sqrt(np.mean(errors**2)), np.mean(errors < 1.96 * found.std.to_numpy())


def film(rng, runs, sensors):
    """Readings with a noise of 0.02, and the truth at 30 other points."""
    points = pd.DataFrame(rng.random((sensors + 30, 2)), columns=["x", "y"])
    truth = flows(rng, points, runs, 1.2)
    is_read = truth.index % len(points) < sensors
    return noisy(truth[is_read], rng, u=0.02, v=0.02), truth[~is_read]


def springs(rng, runs, rate=2.0):
    t = np.linspace(0, 10, 25)
    turns = np.exp(np.outer(-0.1 + 1j * np.broadcast_to(rate, runs), t))
    truth = long_table(grid(t=t), y=(rng.normal(size=(runs, 1, 2)) @ [1, 1j] * turns).real)
    return noisy(truth, rng, y=0.05), truth


def rods(rng, runs):
    """Heat between a wall at W, which differs from run to run, and one at 0."""
    points, k = grid(t=np.linspace(0, 2, 12), x=[0.15, 0.4, 0.6, 0.85]), np.pi * np.arange(1, 4)
    modes = np.exp(-0.07 * np.outer(k**2, points["t"])) * np.sin(np.outer(k, points["x"]))
    levels = rng.uniform(0, 3, (runs, 1))
    u = rng.normal(size=(runs, 3)) @ modes + levels * (1 - points["x"].to_numpy())
    truth = long_table(points, u=u, W=levels + 0 * u)
    return noisy(truth, rng, u=0.01), truth


@pytest.fixture(scope="module")
def frames():
    """With gaps, a run of two rows, one that is ten times as large, and wild values."""
    rng = np.random.default_rng(0)
    table, truth = film(rng, 30, 40)
    for own in (table, truth):
        own.loc[own["run"] == 9, ["u", "v"]] *= 10
    table = table[(rng.random(len(table)) > 0.1) & (table["run"] != 5) | (table.index % 70 < 2)]
    table = table.reset_index(drop=True)
    table.loc[[100, 700], "v"] += 4
    return fit(FLOW, table, runs="run"), table, truth


@seeded(2)
@pytest.mark.parametrize("size", [4, 30])
def test_a_batch_with_gaps_is_each_run_solved_alone(seed, size):
    rng, groups = np.random.default_rng(seed), (NoiseGroup("u", "known", "known", 1.0, 1.0),)
    matrix, values, wanted = (rng.normal(size=shape) for shape in ((12, size), (12, 5), (3, size)))
    values[rng.random(values.shape) < 0.3] = np.nan
    zeros, every = np.zeros(12, dtype=int), np.arange(5)
    data = Observations((), 0.0 * zeros, 1.0 + zeros, zeros, groups)
    rows = Design(matrix, data.values, zeros, np.array([12]), 0.0, data)
    design = BatchDesign(rows, values, Batch((), values, values, every), zeros, zeros, zeros)
    solver = BatchRidge(design, Noise(groups, np.zeros(1)), matrix)
    found = BatchFit(solver, every)
    variances = solver.variances(wanted[None], np.repeat(every, 3), np.tile(np.arange(3), 5))
    for run, read in enumerate(values.T):
        own, y = matrix[~np.isnan(read)], read[~np.isnan(read)]
        covariance, prior = np.linalg.inv(np.eye(size) + own.T @ own), np.eye(len(y)) + own @ own.T
        evidence = y @ np.linalg.solve(prior, y) + np.linalg.slogdet(2 * np.pi * prior)[1]
        assert found.weights[:, run] == pytest.approx(covariance @ own.T @ y)
        assert found.log_evidences[run] == pytest.approx(-evidence / 2)
        assert variances.reshape(5, 3)[run] == pytest.approx(
            np.diag(wanted @ covariance @ wanted.T)
        )
        held_out = solver.held_out_precisions(every)[~np.isnan(read), run]
        assert held_out == pytest.approx(np.diag(np.linalg.inv(prior)))


def test_each_run_is_inside_its_intervals(frames):
    posterior, _, truth = frames
    usual, few, large = (truth.query(own) for own in ("run not in (5, 9)", "run == 5", "run == 9"))
    assert scores(posterior, usual)[0] < 0.05 and scores(posterior, usual)[1] > 0.88
    assert scores(posterior, few)[1] > 0.8 and scores(posterior, large)[1] > 0.8
    assert (
        posterior.predict(few).std["u"].median() > 10 * posterior.predict(usual).std["u"].median()
    )
    assert posterior.noise["u"] == pytest.approx(0.02, rel=0.15)
    assert not posterior.runs()["bad"].any() and posterior.runs()["size"][9] > 5
    residuals = posterior.leave_one_out()
    assert residuals.query("outlier")["row"].tolist() == [100, 700]
    assert residuals["z"].std() == pytest.approx(1, abs=0.1)


def test_every_door_gives_the_same_numbers(frames, tmp_path):
    posterior, _, truth = frames
    points, names = truth.query("run == 3"), ["u", "v_x - u_y", "norm(u, v)"]
    wanted = posterior.predict(points, names)
    posterior.save(tmp_path / "model.epgp")
    for other in (posterior.run(3), loaded := epgp.load(tmp_path / "model.epgp")):
        found = other.predict(points, names)
        assert found.mean.values == pytest.approx(wanted.mean.values, abs=1e-8)
        assert found.std.values == pytest.approx(wanted.std.values, rel=1e-6)
    assert loaded.summary() == posterior.summary()
    for lazy in (False, True):
        found = posterior.predict_grid("u", x=points["x"].values, y=points["y"].iloc[0], lazy=lazy)
        assert found.mean["u"].dims == ("run", "x")
        assert float(found.std["u"].sel(run=3)[0]) == pytest.approx(wanted.std["u"].iloc[0])
    draws = posterior.sample(truth[::100], 2, quantities="u_x + v_y")
    assert abs(draws["u_x + v_y"]).max() < 1e-9 and list(draws["run"]) == list(truth["run"][::100])


def test_pictures_have_an_axis_of_runs(frames, tmp_path):
    figure = frames[0].plot("u", kind="mean", path=tmp_path / "all.png")
    assert [panel.get_title() for panel in figure.axes[:2]] == ["run = 0", "run = 10"]
    figure = frames[0].plot("u", at={"run": 4, "y": 0.5}, path=tmp_path / "one.png")
    assert "run = 4" in figure.axes[0].get_title()


def test_the_operator_is_the_mean_of_a_new_run(frames):
    posterior, table, truth = frames
    read, points = table.query("run == 3"), truth.query("run == 3")
    sensors = read.melt(["x", "y"], ["u", "v"], "quantity").sample(frac=1, random_state=0)
    operator, wanted = posterior.operator(sensors, points), posterior.predict(points)
    found = operator(np.tile(sensors["value"], (2, 1)))
    assert found.shape == (2, 30, 2) and found[1] == pytest.approx(wanted.mean.values, abs=1e-9)
    assert operator.std == pytest.approx(wanted.std.values)
    with pytest.warns(FitWarning, match="runs 0"):
        operator(sensors["value"].values[::-1])
    with pytest.raises(EPGPError, match="finite"):
        operator(np.nan * sensors["value"])
    with pytest.raises(EPGPError, match="quantity"):
        posterior.operator(read[["x", "y"]], points)


def test_a_network_starts_at_the_mean_and_keeps_the_equation(frames):
    torch = pytest.importorskip("torch")
    from epgp.interop.torch import SolutionOperator

    posterior, table, truth = frames
    sensors, points = table[:9].assign(quantity="u"), truth[["x", "y"]][:30]
    network = torch.nn.Sequential(torch.nn.Linear(9, 8), torch.nn.Tanh())
    module, read = (
        SolutionOperator(posterior, sensors, network),
        sensors["u"].to_numpy(copy=True)[None],
    )
    start = module(read, points).detach().numpy()
    assert start == pytest.approx(posterior.operator(sensors, points)(read), abs=1e-9)
    torch.nn.init.normal_(module.head.weight)
    where = torch.tensor(points.values, requires_grad=True)
    u, v = module(torch.tensor(read), where)[0].T
    slopes = [torch.autograd.grad(own.sum(), where, retain_graph=True)[0] for own in (u, v)]
    assert np.abs(u.detach().numpy() - start[0, :, 0]).max() > 0.1
    assert (slopes[0][:, 0] + slopes[1][:, 1]).abs().max() < 1e-10 * slopes[0].abs().max()


def test_one_run_is_an_ordinary_fit():
    table, truth = springs(np.random.default_rng(0), 1)
    one, plain = fit(SPRING, table, runs="run"), fit(SPRING, table.drop(columns="run"))
    assert one.predict(truth).mean.equals(plain.predict(truth).mean)
    assert one.predict(truth.drop(columns="run")).std.equals(plain.predict(truth).std)
    found = plain.operator(table[["t"]], truth)(table["y"])
    assert (abs(found - plain.predict(truth).mean) < plain.predict(truth).std / 3).all(axis=None)


@seeded(1)
def test_many_runs_sharpen_the_coefficients_and_a_bad_one_is_named(seed):
    pde = PDE("y'' + c*y' + k*y = 0", parameters={"c": Unknown(), "k": Unknown()})
    table, truth = springs(np.random.default_rng(seed), 100, np.where(np.arange(100) == 7, 3, 2))
    with pytest.warns(FitWarning, match="run 7 does not suit"):
        posterior = fit(pde, table, runs="run")
    k = posterior.parameters["k"]
    assert abs(k.value - 4.01) < 4 * k.std < 0.015
    assert scores(posterior, truth)[0] < 0.02 and scores(posterior, truth)[1] > 0.88
    assert posterior.run(7).parameters["k"].value == pytest.approx(9.01, rel=0.05)


def test_a_constant_input_is_a_coefficient():
    """No single run could tell a from b."""
    truth = grid(T=[1, 1.5, 2, 4], t=np.linspace(0, 3, 25)).eval("y = 2*exp(-(0.3 + 0.2*T)*t)")
    pde = PDE("y' = -(a + b*T)*y", parameters={"a": Unknown(), "b": Unknown()}, inputs="T")
    posterior = fit(pde, noisy(truth, np.random.default_rng(0), y=0.02), runs="T")
    for found, right in zip(posterior.parameters.values(), (0.3, 0.2), strict=True):
        assert abs(found.value - right) < 4 * found.std < 0.06
    with pytest.raises(EPGPError, match="No run has T = 3"):
        posterior.predict({"T": 3, "t": 1})
    with pytest.raises(EPGPError, match="column of the runs"):
        fit(PDE("u_xx + u_yy = k*u", inputs="k"), {"x": 0, "y": 0, "u": 1, "k": 2})


def test_wall_values_offsets_and_a_coefficient_together():
    rng = np.random.default_rng(1)
    (table, truth), offsets = rods(rng, 4), rng.normal(0, 0.1, 4)
    table["u"] += np.resize(offsets, len(table))
    pde = PDE("u_t = k*u_xx", parameters={"k": Unknown()}, inputs="W")
    posterior = fit(pde, table, runs="run", conditions=WALLS)
    k, sensors = posterior.parameters["k"], posterior.sensors()
    assert abs(k.value - 0.07) < 4 * k.std < 0.004
    assert (abs(sensors["offset"] - offsets) < 4 * sensors["offset_std"] + 0.004).all()
    assert scores(posterior, truth)[0] < 0.01
    assert scores(posterior, truth.assign(x=0, u=truth["W"]))[0] < 1e-12


def test_gains_and_a_common_field():
    rng = np.random.default_rng(1)
    (table, truth), gains = film(rng, 60, 30), rng.normal(1, 0.05, 30)
    table["u"] = (table["u"] + 2) * np.resize(gains, len(table))
    posterior = fit(FLOW, table, runs="run")
    found = posterior.sensors().query("quantity == 'u'")
    assert np.std(found["gain"] - gains) < 0.02 and "mean field" in posterior.summary()
    assert scores(posterior, truth.assign(u=truth["u"] + 2))[1] > 0.85


def test_each_run_has_its_own_log_and_its_own_day():
    rng, parts = np.random.default_rng(0), []
    for day in range(2):
        power, y = np.repeat(rng.integers(0, 3, 8), 6), [rng.normal()]
        for own in power[:-1]:
            y.append(3 * own + (y[-1] - 3 * own) * np.exp(-0.125))
        parts.append(
            pd.DataFrame({"day": day, "t": 100 * day + np.arange(48) / 4, "P": power, "y": y})
        )
    truth, pde = pd.concat(parts), PDE("y' = a*(3*P - y)", parameters={"a": Unknown()}, inputs="P")
    posterior = fit(pde, noisy(truth, rng, y=0.05), runs="day")
    assert abs(posterior.parameters["a"].value - 0.5) < 4 * posterior.parameters["a"].std < 0.02
    assert scores(posterior, truth)[0] < 0.02


def test_runs_of_a_nonlinear_ode_share_its_rates():
    """The last run has two rows, and is determined only by what the others teach."""
    t, rates = np.linspace(0, 10, 20), np.array([1.1, 0.4, 0.4, 0.1])
    x, y = predators(rates, np.array([[8.0, 5, 3], [4, 2, 4]]), t)
    truth = long_table(grid(t=t), x=x, y=y)
    pde = PDE("x' = a*x - 0.4*x*y; y' = d*x*y - 0.4*y", parameters={"a": Unknown(), "d": Unknown()})
    posterior = fit(pde, noisy(truth, np.random.default_rng(0), x=0.1, y=0.1)[:42], runs="run")
    for found, right in zip(posterior.parameters.values(), rates[[0, 3]], strict=True):
        assert abs(found.value - right) < 4 * found.std < 0.04 * right
    assert scores(posterior, truth[40:])[0] < 0.4 and scores(posterior, truth)[1] > 0.85


def test_frequencies_share_the_places_of_sources():
    table, places = loudspeakers(np.random.default_rng(2), 6)
    found = fit(PDE("p_xx + p_yy + p_zz + k^2*p = 0", inputs="k"), table, runs="run").sources()
    order = np.argsort(places[:, 0])
    misses = abs(found.sort_values("x")[["x", "y", "z"]].values - places[order])
    assert (misses < 4 * found.sort_values("x")[["x_std", "y_std", "z_std"]].values).all()
    assert misses.max() < 0.05


def test_dask_and_updates_give_the_same_runs():
    frame = pytest.importorskip("dask.dataframe")
    table, truth = springs(np.random.default_rng(0), 12)
    whole = fit(SPRING, table, runs="run").predict(truth).mean
    assert fit(SPRING, frame.from_pandas(table, 5), runs="run").predict(truth).mean.equals(whole)
    later = fit(SPRING, table[:190], runs="run").update(table[190:])
    assert later.predict(truth).mean.values == pytest.approx(whole.values, abs=2e-3)


def test_wide_files_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, turns = np.random.default_rng(0), np.linspace(0, 6, 9)
    basis = lambda x, y: np.array([1 + 0 * x, x, y, x * y])  # noqa: E731
    weights, (x, y) = rng.normal(size=(14, 4)), (np.cos(turns), np.sin(turns))
    wide = pd.DataFrame(weights @ basis(x, y) + rng.normal(0, 1e-3, (14, 9))).add_prefix("S")
    pd.DataFrame({"sensor": wide.columns, "x": x, "y": y}).to_csv("places.csv", index=False)
    wide[:12].assign(Shot=list("abcdefghijkl")).to_csv("shots.csv", index=False)
    wide[12:].to_csv("new.csv", index=False)
    commands = [
        [
            "fit",
            "u_xx + u_yy = 0",
            "shots.csv",
            "--positions",
            "places.csv",
            "--runs",
            "shot",
            "--save",
            "m.epgp",
        ],
        [
            "predict",
            "m.epgp",
            "--at",
            "x=0.2",
            "--at",
            "y=0.3",
            "--at",
            "shot=b,c",
            "-o",
            "old.csv",
        ],
        ["predict", "m.epgp", "--readings", "new.csv", "--at", "x=0.2,y=0.3", "-o", "field.csv"],
        ["runs", "m.epgp", "-o", "runs.csv"],
    ]
    for command in commands:
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    right = weights @ basis(0.2, 0.3)
    assert pd.read_csv("old.csv")["u"].values == pytest.approx(right[1:3], abs=3e-3)
    assert pd.read_csv("field.csv")["u"].values == pytest.approx(right[12:], abs=3e-3)
    assert pd.read_csv("runs.csv")["readings"].tolist() == [9] * 12


@pytest.mark.parametrize(
    ("table", "runs", "words"),
    [
        ({"t": [0, 1], "y": [1, 2]}, "shot", "no table has such a column"),
        ({"t": [0, 1], "y": [1, 2], "shot": [1, None]}, "shot", "Row 2 .* no 'shot'"),
        ({"t": [0, 1], "y": [1, 2]}, "t", "no variable or unknown"),
    ],
)
def test_refusals_name_their_cause(table, runs, words):
    with pytest.raises(EPGPError, match=words):
        fit(SPRING, table, runs=runs)


def test_labels_that_only_look_like_one_number_stay_apart():
    table, _ = springs(np.random.default_rng(0), 2)
    labelled = table.assign(run=table["run"].map({0: "1_12", 1: "11_2"}))
    assert sorted(fit(SPRING, labelled, runs="run").runs()["run"]) == ["11_2", "1_12"]
    with pytest.raises(EPGPError, match="are one number"):
        fit(SPRING, table.assign(run=table["run"].map({0: "1.1", 1: "1.10"})), runs="run")


def test_runs_that_disagree_widen_their_fields_too():
    t = np.linspace(0, 4, 25)
    truth = long_table(grid(t=t), y=1 / (1 + np.outer([1.0, 1.15], t)))
    pde = PDE("y' = -k*y^2", parameters={"k": Unknown()})
    with pytest.warns(FitWarning, match="disagree"):
        posterior = fit(pde, noisy(truth, np.random.default_rng(0), y=0.002), runs="run")
    assert scores(posterior, truth)[1] > 0.8


def test_a_precise_stated_noise_with_gaps():
    _, truth = springs(rng := np.random.default_rng(0), 6)
    table = noisy(truth, rng, y=1e-9)[rng.random(len(truth)) > 0.2]
    error, coverage = scores(fit(SPRING, table, runs="run", noise=1e-9), truth)
    assert error < 1e-8 and coverage > 0.8


def test_a_place_and_a_direction_are_not_mistaken_for_each_other():
    rows = [(run, 1 + run, 2 - run, 1 - run, run, 3.0 + run) for run in (0, 1)]
    table = pd.DataFrame(rows, columns=["run", "x", "y", "a", "b", "w"])
    pde, columns = PDE("u_x = 0; u_y = 0; v_x = 0; v_y = 0"), {"w": "a*u + b*v"}
    found = fit(pde, table, runs="run", columns=columns, noise=0.01).predict(table.iloc[:, :3])
    np.testing.assert_allclose(np.diagonal(found.mean), [3, 4], atol=0.05)
