"""Pictures show the model's own numbers, and users' text as it stands."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver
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
    spring.plot(kind=kind, path=tmp_path / "picture.svg")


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
