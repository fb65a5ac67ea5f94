"""Walls of systems with a free function: by parametrisation, or beside an unknown source."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.many_runs import SQUARE, grid, rough_sources, round_ellipse
from epgp import PDE, Prior, fit

PLANE, SPACE = (PDE("div(U) = 0", variables=names) for names in ("x y", "x y z"))


def coverage(posterior, truth, names):
    found = posterior.predict(truth, names)
    errors = (found.mean - truth[names]).abs().to_numpy()
    return np.sqrt(np.mean(errors**2)), np.mean(errors < 1.96 * found.std.to_numpy())


def test_samples_flow_round_an_ellipse():
    rng = np.random.default_rng(0)
    table, truth = (round_ellipse(rng, count, 0.5, 0.25) for count in (150, 400))
    table += rng.normal(0, [0, 0, 0.02, 0.02], table.shape)
    posterior = fit(PLANE, table, conditions="dot(U, n) = 0 on (x/0.5)^2 + (y/0.25)^2 = 1")
    c, s = np.cos(turns := np.linspace(0, 6, 20)), np.sin(turns)
    draws = posterior.sample({"x": 0.5 * c, "y": 0.25 * s}, 3)
    assert abs(draws["Ux"] * c + 2 * draws["Uy"] * s).max() < 1e-12 < 0.5 < abs(draws["Ux"]).max()
    error, share = coverage(posterior, truth, ["Ux", "Uy"])
    assert error < 0.05 and share > 0.85


@pytest.mark.parametrize(
    ("walls", "flow"),
    [
        # No symmetry about the wall; a flux between two walls; and a wall that moves.
        (
            ["Uy = 0 on y = 0"],
            lambda x, y: ((1 + 2 * y) * np.sin(2 * x), -2 * (y + y**2) * np.cos(2 * x)),
        ),
        (["Uy = 0 on y = 0", "Uy = 0 on y = 1"], lambda x, y: (1 + x * (1 - 2 * y), y**2 - y)),
        (
            ["U = 0 on y = 0", "Ux = 1 on y = 1", "Uy = 0 on y = 1"],
            lambda x, y: (3 * y - 2 * y**2 + x * (2 * y - 6 * y**2 + 4 * y**3), -((y - y**2) ** 2)),
        ),
    ],
)
def test_flat_walls_are_exact_and_leave_the_flow_free(walls, flow):
    rng = np.random.default_rng(0)
    table, truth = (
        pd.DataFrame(rng.random((60, 2)), columns=["x", "y"]),
        grid(x=[0.3, 0.6], y=[0, 0.5]),
    )
    for own, noise in ((table, 1e-3), (truth, 0)):
        own[["Ux", "Uy"]] = np.transpose(flow(own["x"], own["y"])) + rng.normal(
            0, noise, (len(own), 2)
        )
    posterior = fit(PLANE, table, conditions=walls, method="epgp")
    assert posterior.summary().count(": exact") == len(walls)
    assert coverage(posterior, truth, ["Ux", "Uy"])[0] < 3e-3


@pytest.mark.parametrize(
    ("wall", "lowest"), [("Ux = 0 on y = 0", 0), ("dot(U, n) = 0 on y^2 - x^2 = 0.25", -0.7)]
)
def test_a_factor_that_would_hold_the_flow_too_firmly_is_not_used(wall, lowest):
    """It would also stop the flow through the first wall, and that between the branches."""
    box = {"x": (-0.5, 0.5), "y": (lowest, 0.7)}
    inside = {"x": [0.0], "y": [0.2], "Ux": [0.1]}
    assert (
        "as data"
        in fit(PLANE, inside, conditions=wall, domain=box, noise=0.1, method="epgp").summary()
    )


def test_a_pipe_carries_a_flow():
    box = {"x": (-1, 1), "y": (-1, 1), "z": (0, 2)}
    prior = Prior(
        SPACE,
        domain=box,
        conditions=["dot(U, n) = 0 on x^2 + y^2 = 1", "x^2 + y^2 < 1"],
        features=100,
    )
    draws = prior.sample({"x": 0.6, "y": 0.8, "z": [0.5, 1.5]}, 3)
    assert abs(0.6 * draws["Ux"] + 0.8 * draws["Uy"]).max() < 1e-12 < abs(draws["Uz"]).min()
    section = grid(x=np.linspace(-1, 1, 20), y=np.linspace(-1, 1, 20), z=[1]).query(
        "x**2 + y**2 < 1"
    )
    assert prior.sample(section, 20)["Uz"].mean("point").std() > 0.1


def test_a_rough_source_is_free_in_the_corners():
    rng, line = np.random.default_rng(0), np.linspace(0, 1, 128)
    truth = grid(x=line, y=line).assign(**{n: own[0] for n, own in rough_sources(rng, 1).items()})
    table = truth.sample(300, random_state=0).drop(columns="f")
    posterior = fit(PDE("u_xx + u_yy = f", unknowns="u f"), table, conditions=SQUARE, method="epgp")
    error, share = coverage(posterior, truth[::17], ["f"])
    assert error < 0.13 * truth["f"].std() and share > 0.85
    corners = truth.query("x in (0, 1) and y in (0, 1)")
    assert coverage(posterior, corners, ["f"])[0] < 0.6 * np.sqrt(np.mean(corners["f"] ** 2))
