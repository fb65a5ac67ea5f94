"""The time series of fixed sensors, with the fit and its band."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from epgp.api.plots.inputs import draw_input
from epgp.api.plots.panels import draw_band, draw_readings, real_parts
from epgp.api.plots.scene import Scene
from epgp.arrays import Array

MOST_PANELS = 8
_FEWEST_TIMES, _MOST_TIMES = 300, 20_000


def shown_sensors(scene: Scene) -> list[Array]:
    """The sensors to draw: of many, some that are spread over their order."""
    chosen = np.linspace(0, len(scene.places) - 1, min(len(scene.places), MOST_PANELS))
    return [scene.places[int(place)] for place in chosen.round()]


def draw_series(scene: Scene, quantity: str, rows: Array, ax: Axes) -> tuple[float, float]:
    """Draw one sensor's readings with their 95% predictive band, and return the range of times.

    Of a very long record, only the start is drawn.
    """
    places, read = scene.series(rows, quantity)
    low, high = scene.domain[scene.time]
    if len(rows) > _MOST_TIMES:
        places, read = places[: _MOST_TIMES // 10], read[: _MOST_TIMES // 10]
        low, high = places[scene.time].iloc[[0, -1]]
    fixed = {name: float(places[name].iloc[0]) for name in scene.domain if name != scene.time}
    times = np.linspace(low, high, max(len(read), _FEWEST_TIMES))
    where = pd.DataFrame({**fixed, scene.time: times})[list(scene.domain)].to_numpy()
    points = pd.DataFrame(scene.coordinates.positions(where), columns=list(scene.pde.variables))
    name, part = next(iter(real_parts(scene, quantity).items()))
    process = scene.posterior._process
    factors = {own: scene.factors(rows, own, times) for own in process.quantity(name).combined}
    reader, at = scene.posterior._reader([name], len(points), factors), process.points(points)
    mean, std = reader.mean(at)[0].real, reader.reading_deviation(at)[0]
    draw_band(ax, scene.drawn(scene.time, times), mean, std, "95% of readings")
    draw_readings(ax, scene.drawn(scene.time, places[scene.time]), part(read), "readings")
    ax.margins(x=0.01)
    ax.set_title(scene.caption(fixed), fontsize="medium")
    ax.set_ylabel(scene.label(name))
    scene.name_axis(ax.xaxis, scene.time)
    return low, high


def draw_every_series(scene: Scene, quantity: str, panels: Any) -> None:
    sensors = shown_sensors(scene)[: panels.size]
    inputs, span = list(scene.pde.inputs.values()), None
    count = min(len(sensors) + len(inputs), panels.size)
    for place, ax in enumerate(panels.flat):
        if place >= count:
            ax.remove()
        elif place < len(sensors):
            span = draw_series(scene, quantity, sensors[place], ax)
        else:
            draw_input(scene, inputs[place - len(sensors)], ax, span)
        if place + panels.shape[1] < count:
            ax.set_xlabel("")
    first = panels.flat[0]
    first.figure.legend(*first.get_legend_handles_labels(), loc="outside lower center", ncols=3)
