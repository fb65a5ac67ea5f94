"""The log of an input, on the time axis of the fit."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes

from epgp.api.plots.scene import Scene
from epgp.equations.inputs import Input
from epgp.settings import MOST_POINTS


def draw_input(scene: Scene, own: Input, ax: Axes, span: tuple[float, float] | None = None) -> None:
    """Draw an input as the fit took it between its samples, with its gaps shaded."""
    variable = scene.pde.variables[scene.pde.input_axis]
    low, high = span or scene.domain[variable]
    times = np.union1d(own.times.clip(low, high), np.linspace(low, high, MOST_POINTS))
    style = "steps-post" if own.style == "held" else "default"
    ax.plot(scene.drawn(variable, times), own(times), "C2", drawstyle=style, linewidth=1)
    gaps = np.column_stack([own.times[own.gaps], own.times[own.gaps + 1]]).clip(low, high)
    ends = scene.drawn(variable, gaps.ravel()).reshape(-1, 2)
    bars = [(start, end - start) for start, end in ends if end > start]
    ax.broken_barh(bars, (0, 1), transform=ax.get_xaxis_transform(), color="0.9", zorder=0)
    ax.margins(x=0.01)
    ax.set_ylabel(scene.label(own.name))
    scene.name_axis(ax.xaxis, variable)
