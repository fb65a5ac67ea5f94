"""`epgp demo`: two ripples on a pond, reconstructed from readings at random places and times."""

import time
from pathlib import Path

import numpy as np
import typer
from matplotlib.figure import Figure
from scipy import special

from epgp.api.fitting import fit
from epgp.api.plots import check_picture
from epgp.pde import PDE
from epgp.settings import Z95
from epgp.tables.files import replacing

EQUATION = "u_tt = u_xx + u_yy"
DOMAIN = {"t": (0.0, 1.2), "x": (-1.0, 1.0), "y": (-1.0, 1.0)}
# Height and centre of each Gaussian bump that is let go at t = 0.
DROPS = [(1.0, -0.35, 0.3), (-0.8, 0.4, -0.25)]
SHARPNESS = 10.0
NOISE = 0.002
FRAME_TIMES = np.array([0.1, 0.4, 0.7, 1.0])
PIXELS = np.linspace(-1, 1, 61)


def true_wave(t: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The exact field, from the Hankel transform of each bump."""
    nodes, weights = np.polynomial.legendre.leggauss(64)
    half_band = 5 * np.sqrt(SHARPNESS)
    k = half_band * (nodes + 1)
    spectrum = half_band * weights * k * np.exp(-(k**2) / (4 * SHARPNESS)) / (2 * SHARPNESS)
    rings = sum(h * special.j0(np.hypot(x - a, y - b)[..., None] * k) for h, a, b in DROPS)
    return np.asarray((rings * np.cos(t[..., None] * k)) @ spectrum)


def run_demo(picture: Path, sensors: int, seed: int) -> None:
    check_picture(picture)
    rng = np.random.default_rng(seed)
    readings = {name: rng.uniform(low, high, sensors) for name, (low, high) in DOMAIN.items()}
    readings["u"] = true_wave(**readings) + NOISE * rng.standard_normal(sensors)

    typer.echo(f"Fitting {EQUATION} to {sensors} scattered readings with noise {NOISE} ...")
    start = time.perf_counter()
    posterior = fit(PDE(EQUATION, variables="t x y"), readings, domain=DOMAIN, seed=seed)
    typer.echo(f"Done in {time.perf_counter() - start:.1f} s.\n\n{posterior.summary()}\n")

    field = posterior.predict_grid(t=FRAME_TIMES, x=PIXELS, y=PIXELS)
    mean, std = (part["u"].transpose("t", "x", "y").to_numpy() for part in (field.mean, field.std))
    truth = true_wave(*np.meshgrid(FRAME_TIMES, PIXELS, PIXELS, indexing="ij"))
    error = np.linalg.norm(mean - truth) / np.linalg.norm(truth)
    covered = np.mean(np.abs(mean - truth) <= Z95 * std)
    typer.echo(f"True error on {truth.size} unseen points: {error:.2%} of the wave's RMS.")
    typer.echo(f"The 95% intervals hold {covered:.0%} of the true values.")

    with replacing(picture) as draft:
        _draw(truth, mean, std, readings).savefig(draft, dpi=110)
    typer.echo(f"Wrote {picture}")


def _draw(
    truth: np.ndarray, mean: np.ndarray, std: np.ndarray, readings: dict[str, np.ndarray]
) -> Figure:
    """A row each for truth, mean and uncertainty; the fields have shape (time, x, y)."""
    figure = Figure(figsize=(11, 7.8), layout="constrained")
    panels = figure.subplots(3, len(FRAME_TIMES), sharex=True, sharey=True, squeeze=False)
    height = np.abs(truth[1:]).max()
    rows = [
        ("truth", truth, "RdBu_r", -height, height),
        ("posterior mean", mean, "RdBu_r", -height, height),
        ("standard deviation", std, "viridis", 0.0, np.quantile(std, 0.99)),
    ]
    for row, (label, frames, colours, low, high) in zip(panels, rows, strict=True):
        for panel, frame in zip(row, frames, strict=True):
            image = panel.imshow(
                frame.T, origin="lower", extent=(-1, 1, -1, 1), cmap=colours, vmin=low, vmax=high
            )
            panel.set(xticks=[-1, 0, 1], yticks=[-1, 0, 1])
        figure.colorbar(image, ax=list(row), label=label, shrink=0.9)
        row[0].set_ylabel("y")
    for column, instant in zip(panels.T, FRAME_TIMES, strict=True):
        near = np.abs(readings["t"] - instant) < 0.05
        column[0].set_title(f"t = {instant:g}")
        column[1].plot(readings["x"][near], readings["y"][near], "k.", markersize=3)
        column[2].set_xlabel("x")
    figure.suptitle(
        f"{EQUATION} from {len(readings['u'])} readings (dots: those within 0.05 of the frame)"
    )
    return figure
