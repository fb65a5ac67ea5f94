"""Pictures show the model's own numbers, and users' text as it stands."""

import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver
from matplotlib.text import Text
from PIL import Image

import epgp
from epgp import PDE, EPGPError, Prior

T, X, Y = np.random.default_rng(0).uniform(-0.6, 0.6, (3, 20))
SQUARE = {"x": (-1, 1), "y": (-1, 1)}


@pytest.fixture(scope="module")
def spring():
    data = {"t (s)": T, r"y ($\oops$)": np.cos(2 * T), "<b>note</b>": 0}
    return epgp.fit(PDE("y'' + 4*y = 0"), data, noise=0.01)


@pytest.fixture(scope="module")
def drum():
    wave, wall = PDE("u_tt = u_xx + u_yy"), ["x^2 + y^2 < 1"]
    prior = Prior(wave, domain={"t": (-1, 1), **SQUARE}, conditions=wall, features=32)
    t, x, y = np.random.default_rng(0).uniform(-0.7, 0.7, (3, 300))
    return prior.condition({"t": t, "x": x, "y": y, "u": np.sin(x - t)}, noise=0.01)


def test_band_is_drawn_on_the_given_axis(spring):
    ax = Figure().subplots()
    assert spring.plot("y_t", ax=ax) is ax.figure
    t, mean = ax.lines[0].get_data()
    np.testing.assert_allclose(mean, -2 * np.sin(2 * t), atol=1e-2)
    assert ax.get_xlabel() == "t (s)"


@pytest.mark.parametrize("kind", ["auto", "std", "spectrum", "residuals"])
def test_text_is_not_read_as_mathematics(spring, tmp_path, kind):
    figure = spring.plot(kind=kind, path=tmp_path / "picture.svg")
    labels = [text.get_text() for text in figure.findobj(Text)]
    assert any(labels) and not any(re.search(r"(?<!\\)\$\\oops", label) for label in labels)


def maps_of(posterior, tmp_path, *arguments, **options):
    figure = posterior.plot(*arguments, path=tmp_path / "picture.png", **options)
    return [ax for ax in figure.axes if ax.images]


def shown_at(ax, x, y):
    picture, (left, right, bottom, top) = ax.images[0].get_array(), ax.images[0].get_extent()
    row, column = (y - bottom) / (top - bottom), (x - left) / (right - left)
    return picture[round(row * (len(picture) - 1)), round(column * (picture.shape[1] - 1))]


@pytest.mark.parametrize("slope", [0, 0.7])
def test_data_in_one_plane_are_drawn_in_it(tmp_path, slope):
    x, y = np.random.default_rng(1).uniform(-1, 1, (2, 60))
    z, box = 2 + slope * x, {"z": (0, 9)}
    data = {"x": x, "y": y, "z": z, "u": np.exp(z - 2) * np.cos(y)}
    posterior = epgp.fit(PDE("u_xx + u_yy + u_zz = 0"), data, domain=box, noise=1e-3)
    mean, _ = maps_of(posterior, tmp_path)
    assert mean.get_title() == ("off the plane = 0" if slope else "z = 2")
    assert len(mean.collections[0].get_offsets()) == 60
    assert 0.9 < mean.images[0].norm.vmax / data["u"].max() < 2


def test_what_is_not_known_is_grey_and_does_not_set_the_colours(tmp_path):
    t, x = np.random.default_rng(2).uniform(0, 1, (2, 80))
    data = {"t": t, "x": x, "u": np.exp(-20 * (x - t) ** 2)}
    posterior = epgp.fit(PDE("u_tt = u_xx"), data, domain={"x": (-4, 5)}, noise=0.01)
    mean, _ = maps_of(posterior, tmp_path)
    assert shown_at(mean, 0.5, 4.5) is np.ma.masked
    assert shown_at(mean, 0.5, 0.5) == pytest.approx(1, abs=0.05)
    assert mean.images[0].norm.vmax < 1.3


def test_complex_field_has_amplitude_and_phase(tmp_path):
    data = {"x": X, "y": Y, "p": 2 * np.exp(3j * X)}
    posterior = epgp.fit(PDE("p_xx + p_yy + 9*p = 0"), data, noise=1e-3)
    amplitude, phase, _ = maps_of(posterior, tmp_path)
    assert shown_at(amplitude, 0.2, 0) == pytest.approx(2, abs=0.02)
    assert shown_at(phase, 0.2, 0) == pytest.approx(0.6, abs=0.02)
    level, _ = maps_of(posterior, tmp_path, "20*log10(abs(p))")
    assert shown_at(level, 0.2, 0) == pytest.approx(6.02, abs=0.1)


def test_fixed_sensors_get_their_series(tmp_path):
    t, x = np.meshgrid(np.linspace(0, 2, 30), [0.1, 0.5, 0.8])
    posterior = epgp.fit(
        PDE("u_t = u_xx"), {"t": t, "x": x, "u": np.exp(-t) * np.sin(x)}, noise=0.01
    )
    figure = posterior.plot(path=tmp_path / "picture.png")
    panels = {ax.get_title(): ax for ax in figure.axes if ax.lines}
    assert list(panels) == ["x = 0.1", "x = 0.5", "x = 0.8"]
    fit, readings = (line.get_data() for line in panels["x = 0.5"].lines)
    for times, values in (fit, readings):
        np.testing.assert_allclose(values, np.exp(-times) * np.sin(0.5), atol=0.01)
    band = panels["x = 0.5"].collections[0].get_paths()[0].vertices
    assert 0.019 < np.abs(band[:, 1] - np.exp(-band[:, 0]) * np.sin(0.5)).mean() < 0.03


def test_map_is_the_mean_and_is_masked_outside(drum):
    ax = Figure().subplots()
    drum.plot(at={"t": 0.25}, ax=ax)
    picture = ax.images[0].get_array()
    assert picture.mask.mean() == pytest.approx(1 - np.pi / 4, abs=0.01)
    x, y = np.linspace(-1, 1, len(picture))[[200, 100]]
    expected = drum.predict({"t": 0.25, "x": x, "y": y}).mean["u"][0]
    assert picture[100, 200] == pytest.approx(expected, abs=0.01)


def test_three_variables_give_slices_and_an_animation(drum, tmp_path):
    figure = drum.plot(path=tmp_path / "slices.png")
    assert sum(bool(ax.images) for ax in figure.axes) == 8
    for at in ({}, {"y": 0}):
        drum.animate(tmp_path / "film.gif", at=at, frames=2)
        with Image.open(tmp_path / "film.gif") as film:
            assert film.n_frames == 2


def test_arrows_follow_the_flow():
    prior = Prior(PDE("u_x + v_y = 0"), domain=SQUARE, features=64, lengthscale=2)
    flow = prior.condition({"x": X, "y": Y, "u": -Y, "v": X}, noise=1e-3)
    ax, other = Figure().subplots(2)
    flow.plot(ax=ax)
    (arrows,) = (item for item in ax.collections if isinstance(item, Quiver))
    np.testing.assert_allclose([arrows.U, arrows.V], [-arrows.Y, arrows.X], atol=0.1)
    flow.plot("u, v", kind="streamlines", ax=other)
    assert other.patches


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"kind": "pie"}, "spectrum"),
        ({"kind": "arrows"}, "vector"),
        ({"at": {"x": 0}}, "variables are t"),
        ({"at": {"t": 0}}, "Leave one free"),
        ({"path": "picture.doc"}, ".png"),
    ],
)
def test_impossible_picture_is_refused(spring, options, cause):
    with pytest.raises(EPGPError, match=cause):
        spring.plot(**options)


def test_notebook_forms(spring):
    assert "&lt;b&gt;note" in spring._repr_html_()
    heat = PDE("u_t = kappa*u_xx/2", parameters={"kappa": epgp.Unknown()})
    assert r"\partial_{t} u = \frac{\kappa\, \partial_{x}^{2} u}{2}" in heat._repr_latex_()
    assert r"\kappa s_{x}^{2}" in heat._repr_html_()


def test_holes_are_grey_and_sources_are_marked(tmp_path):
    pde, walls = PDE("-u_xx - u_yy = delta(x - 1.5, y)"), ["x^2 + y^2 = 1", "x^2 + y^2 = 4"]
    posterior = epgp.fit(pde, conditions=[f"u = 0 on {wall}" for wall in walls], tolerance=1e-4)
    mean, _ = maps_of(posterior, tmp_path)
    assert shown_at(mean, 0.3, 0) is np.ma.masked and shown_at(mean, 1.3, 0) > 0.1
    np.testing.assert_allclose(mean.lines[0].get_xydata(), [[1.5, 0]])
