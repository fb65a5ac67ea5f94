"""Sensors that each read along a direction of their own."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import epgp
from epgp.cli.commands import app

FLOW = epgp.PDE("u_x + v_y = 0; v_x = u_y")
ALONG = {"w": "cos(a)*u + sin(a)*v"}


def flow(count, seed, noise=0.0):
    rng = np.random.default_rng(seed)
    x, y, a = *rng.uniform(-1, 1, (2, count)), rng.uniform(0, 2 * np.pi, count)
    u, v = np.exp(x) * np.cos(y), -np.exp(x) * np.sin(y)
    w = np.cos(a) * u + np.sin(a) * v + rng.normal(0, noise, count)
    return pd.DataFrame({"x": x, "y": y, "a": a, "w": w}), u, v


@pytest.fixture(scope="module")
def fitted():
    return epgp.fit(FLOW, flow(160, 0, 0.01)[0], columns=ALONG)


def test_one_column_with_one_noise_gives_the_whole_field(fitted):
    points, u, _ = flow(200, 1)
    found = fitted.predict(points, ["w", "u", "2*w", "cos(a)*u+sin(a)*v"])
    assert fitted.noise == {"w": pytest.approx(0.01, rel=0.25)}
    assert "Left out" not in fitted.summary()
    for name, truth in ("w", points["w"]), ("u", u):
        assert np.std(found.mean[name] - truth) < 0.01
        assert np.mean(np.abs(found.mean[name] - truth) < 3 * found.std[name]) > 0.9
    assert np.allclose(found.reading_std["w"], np.hypot(found.std["w"], fitted.noise["w"]))
    assert np.allclose(found.reading_std["2*w"], 2 * found.reading_std["cos(a)*u+sin(a)*v"])
    plain = fitted.predict(points.assign(a=0.0), ["w", "u"])
    assert np.allclose(plain.std["w"], plain.std["u"], rtol=1e-4)


def test_the_posterior_takes_directions_everywhere(fitted, tmp_path):
    points = flow(30, 2)[0]
    draws = fitted.sample(points, 3, quantities=["w", "u", "v"])
    a = points["a"].to_numpy()
    assert np.allclose(draws["w"], np.cos(a) * draws["u"] + np.sin(a) * draws["v"])
    grid = fitted.predict_grid(["w", "v"], x=[0, 0.5], y=[0.1, 0.2], a=np.pi / 2).mean
    assert np.allclose(grid["w"], grid["v"])
    assert len(fitted.suggest(points, 2)) == 2
    assert 0.7 < fitted.leave_one_out()["z"].std() < 1.3
    assert fitted.cross_validate()["quantity"].tolist() == ["w"]
    fitted.save(tmp_path / "flow.epgp")
    more = epgp.load(tmp_path / "flow.epgp").update(flow(200, 3, 0.01)[0])
    assert (more.predict(points, "w").std < fitted.predict(points, "w").std).all(axis=None)
    with pytest.raises(epgp.EPGPError, match="needs a"):
        fitted.predict(points[["x", "y"]], "w")


def test_a_header_may_be_the_expression_and_exact_readings_may_share_a_place():
    table, u, v = flow(25, 4)
    x, y = table["x"], table["y"]
    tables = [
        {"x": x, "y": y, "n_x": n, "n_y": 1, "n_x*u + n_y*v": n * u + v} for n in (-1.0, 2.0)
    ] + [{"x": x, "y": y, "x*u + y*v": x * u + y * v}]
    found = epgp.fit(FLOW, tables, noise=0).predict({"x": 0.2, "y": 0.3}, "u").mean["u"][0]
    assert found == pytest.approx(np.exp(0.2) * np.cos(0.3), abs=1e-6)


def test_complex_factors_and_a_learned_coefficient():
    rng = np.random.default_rng(0)
    x, b = rng.uniform(0, 3, (2, 60))
    p = np.exp(2j * x) + 0.5 * np.exp(-2j * x)
    slope = 2j * (np.exp(2j * x) - 0.5 * np.exp(-2j * x))
    table = {"x": x, "b": b, "m": p + 0.5j * b * slope + rng.normal(0, 0.01, (60, 2)) @ [1, 1j]}
    pde = epgp.PDE("p_xx + k^2*p = 0", parameters={"k": epgp.Unknown(1.5)})
    posterior = epgp.fit(pde, table, columns={"m": "p + i*b*p_x/k"})
    assert posterior.parameters["k"].value == pytest.approx(2, abs=0.005)
    found = posterior.predict(table, ["m", "p"])
    assert np.abs(found.mean["p"] - p).max() < 0.02
    assert np.abs(found.mean["m"] - table["m"]).max() < 4 * found.reading_std["m"].max()


def test_a_table_of_positions_gives_directions_and_each_has_its_offset(tmp_path):
    rng, t = np.random.default_rng(1), np.linspace(0, 3, 30)
    places = pd.DataFrame(
        {"name": list("abcdefgh"), "x": np.repeat([0.1, 0.4, 0.6, 0.9], 2), "c": [1.0, -1.0] * 4}
    ).assign(quantity="u + c*v")
    log, offsets = {"t": t}, rng.normal(0, 0.2, 8)
    for own, offset in zip(places.itertuples(), offsets, strict=True):
        u, v = np.sin(3 * own.x) * np.cos(3 * t), np.cos(3 * own.x) * np.sin(3 * t)
        log[own.name] = u + own.c * v + offset + rng.normal(0, 0.01, 30)
    posterior = epgp.fit(epgp.PDE("u_t = v_x; v_t = u_x"), log, positions=places)
    found = posterior.sensors()
    assert list(posterior.noise) == ["u + c*v"]
    assert (np.abs(found["offset"] - offsets) < 4 * found["offset_std"]).all()
    figure = posterior.plot(kind="series", path=tmp_path / "series.png")
    assert len(figure.axes) == 8


@pytest.mark.parametrize(
    ("text", "change", "message"),
    [
        ("cos(b)*u", {}, "needs b"),
        ("a*u*v", {}, "not a sum of known factors"),
        ("a*u + 1", {}, "has no unknown"),
        ("a*u", {"a": np.nan}, "Row 1.*is missing"),
        ("u/a", {"a": 0.0}, "no finite factor"),
    ],
)
def test_refusals(text, change, message):
    with pytest.raises(epgp.EPGPError, match=message):
        epgp.fit(FLOW, flow(9, 0)[0].assign(**change), columns={"w": text})


def test_degrees_are_not_taken_for_radians():
    with pytest.raises(epgp.EPGPError, match="radians"):
        epgp.fit(FLOW, flow(9, 0)[0].rename(columns={"a": "a (deg)"}), columns=ALONG)


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flow(40, 0, 0.001)[0].to_csv("flow.csv", index=False)
    (points := flow(5, 1)[0]).to_csv("points.csv", index=False)
    fit = ["fit", "u_x + v_y = 0; v_x = u_y", "flow.csv", "--column", f"w={ALONG['w']}"]
    for command in (
        [*fit, "--save", "m.epgp", "--at", "points.csv"],
        ["predict", "m.epgp", "points.csv"],
    ):
        result = CliRunner().invoke(app, [*command, "-q", "w", "-o", "out.csv"])
        assert result.exit_code == 0, result.output
        assert np.allclose(pd.read_csv("out.csv")["w"], points["w"], atol=0.01)
