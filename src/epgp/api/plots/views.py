"""Choosing a view, laying out its panels, and writing it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from PIL import Image

from epgp.api.plots.diagnostics import draw_residuals, draw_spectrum
from epgp.api.plots.evidence import draw_minimum, draw_whole_range
from epgp.api.plots.inputs import draw_input
from epgp.api.plots.panels import Curve, Map, shared_colours
from epgp.api.plots.scene import Fixed, Scene, Subject
from epgp.api.plots.series import draw_every_series, shown_sensors
from epgp.equations.inputs import Input
from epgp.errors import DataError, LimitError
from epgp.problem.readings import count_readings
from epgp.tables.files import check_destination, replacing

Destination = str | os.PathLike[str]
Moment = tuple[Scene, Fixed]

_DIAGNOSTICS = {"spectrum": draw_spectrum, "residuals": draw_residuals}
FIELD_KINDS = ("auto", "mean", "std", "arrows", "streamlines")
_KINDS = (*FIELD_KINDS[:3], "series", *FIELD_KINDS[3:], *_DIAGNOSTICS, "evidence")
_PICTURES = (".png", ".pdf", ".svg")
# Points along each side of a map, for the mean and for the deviation.
_SINGLE, _REPEATED = (137, 61), (85, 33)
_SERIES_HEIGHT = 1.9
_SLICES, _MOST_ROWS, _MOST_FRAMES = 4, 4, 300


def check_picture(path: Destination, suffixes: Sequence[str] = _PICTURES) -> None:
    check_destination(path)
    if Path(path).suffix.lower() not in suffixes:
        raise DataError(f"Cannot draw to {path}. End its name with {' or '.join(suffixes)}.")


def plot(
    scenes: Sequence[Scene],
    quantity: str | None,
    kind: str,
    at: Mapping[str, Any] | None,
    ax: Axes | None,
    path: Destination | None,
) -> Figure:
    """Several `scenes` are runs, whose fields are drawn side by side."""
    if kind not in _KINDS:
        raise DataError(f"The kind {kind!r:.40} is unknown. Use one of {', '.join(_KINDS)}.")
    if ax is not None and not isinstance(ax, Axes):
        raise DataError(f"`ax` is a {type(ax).__name__}. Give one Matplotlib axis.")
    if path is not None:
        check_picture(path)
    canvas = _Canvas(ax, shown=path is None)
    if kind == "evidence":
        _draw_evidence(canvas, scenes[0], quantity)
    else:
        _draw_view(canvas, scenes, quantity, kind, at)
    if path is not None:
        with replacing(path) as draft:
            canvas.figure.savefig(draft, dpi=120, format=Path(path).suffix[1:].lower())
    return canvas.figure


def _draw_evidence(canvas: _Canvas, scene: Scene, name: str | None) -> None:
    """A row for each coefficient. A given axis shows the whole range of the first."""
    profiles, fitted = scene.posterior._profiles, scene.fitted
    names = profiles.chosen(name)[: None if canvas.ax is None else 1]
    found = profiles.of(names)
    panels = canvas.panels(len(names), 2, (11, 0.6 + 3 * len(names)), width_ratios=(2, 3))
    for row, profile in zip(panels, found, strict=True):
        draw_whole_range(fitted, profile, row[-1])
        if canvas.ax is None:
            draw_minimum(fitted, profile, row[0])
    entries = {
        label: handle
        for panel in panels.ravel()
        for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    if canvas.ax is None:
        canvas.figure.legend(entries.values(), entries, loc="outside lower center", ncols=6)
    else:
        canvas.ax.legend(fontsize="small")
    if not fitted.keeps_every_reading:
        kept = count_readings(fitted.measured)
        panels[0, -1].set_title(f"from the {kept} of {fitted.count} readings that were kept")


def _draw_view(
    canvas: _Canvas,
    scenes: Sequence[Scene],
    quantity: str | None,
    kind: str,
    at: Mapping[str, Any] | None,
) -> None:
    scene = scenes[0]
    subjects, fixed = scene.subjects(quantity), scene.fixed(at)
    if kind in ("arrows", "streamlines"):
        subjects = [subject for subject in subjects if subject.directions]
        if not subjects or len(set(scene.space) - set(fixed)) < 2:
            raise DataError(
                f'{kind.capitalize()} need a vector, such as "B" or "u, v", and two free '
                "space variables. Draw another kind."
            )
    ax, first = canvas.ax, subjects[0].components[0]
    if scene.posterior._process.quantity(first).columns and kind not in _DIAGNOSTICS:
        if kind not in ("auto", "series") or not scene.has_series:
            raise DataError(
                f"{first!r} has a direction only at its sensors. Draw the unknowns, or write its "
                "expression with numbers."
            )
        kind = "series"
    names = [name for block in scene.fitted.measured for name in block.names]
    if quantity is None and first not in names:
        first = next(
            (name for name in names if name in scene.posterior._process.combinations), first
        )
    if kind == "series" and not scene.has_series:
        raise DataError("These data have no sensors that stand still over time. Draw another kind.")
    if scenes[1:] and kind != "series":
        return _draw_runs(canvas, _moments(scenes, fixed), subjects[0], kind)
    if kind == "series" or (kind == "auto" and scene.has_series and ax is None and not fixed):
        canvas.series_rows = (len(shown_sensors(scene)) + len(scene.pde.inputs) + 1) // 2
    if kind in _DIAGNOSTICS:
        _DIAGNOSTICS[kind](scene, canvas.panels(1, 1, (7, 4))[0, 0])
    elif kind != "series":
        _draw_field(canvas, scene, subjects, scene.at_the_data(fixed), kind)
    if canvas.series_rows:
        draw_every_series(scene, first, canvas.series_panels())
    return None


class _Canvas:
    """The user's axis, or a figure that is made once its layout is known.

    Below the other panels it leaves room for some rows of series.
    """

    figure: Figure

    def __init__(self, ax: Axes | None, shown: bool) -> None:
        self.ax, self._shown, self.series_rows = ax, shown, 0
        self._below: Any = None

    def panels(self, rows: int, columns: int, size: tuple[float, float], **options: Any) -> Any:
        if self.ax is not None:
            self.figure = self.ax.figure.figure
            return np.array([[self.ax]])
        heights = size[1], _SERIES_HEIGHT * self.series_rows
        size = size[0], sum(heights)
        layout: Any = "constrained" if self.series_rows else "compressed"
        if self._shown:
            from matplotlib import pyplot

            self.figure = pyplot.figure(figsize=size, layout=layout)
        else:
            self.figure = Figure(figsize=size, layout=layout)
        above: Any = self.figure
        if self.series_rows:
            parts: Any = self.figure.subfigures(2, height_ratios=heights)
            above, self._below = parts
        return above.subplots(rows, columns, squeeze=False, **options)

    def series_panels(self) -> Any:
        rows, self.series_rows = self.series_rows, 0
        if self._below is None:
            return self.panels(rows, 2, (11, 0.5 + _SERIES_HEIGHT * rows), sharex=True)
        return self._below.subplots(rows, 2, squeeze=False)


def _chosen(maps: Mapping[str, Map], kind: str) -> list[Map]:
    """The mean of a complex field is its amplitude and its phase."""
    left_out = {"mean": ["std"], "std": ["mean", "phase"]}.get(kind, [])
    return [item for part, item in maps.items() if part not in left_out]


def _draw_field(
    canvas: _Canvas, scene: Scene, subjects: Sequence[Subject], fixed: Fixed, kind: str
) -> None:
    free, is_single = len(scene.free(fixed)), canvas.ax is not None
    if free == 1:
        names = (name for subject in subjects for name in subject.components)
        curves = (curve for name in names for curve in Curve.every(scene, name, fixed))
        is_timed = scene.free(fixed) == [scene.pde.variables[scene.pde.input_axis]]
        inputs = list(scene.pde.inputs.values()) if is_timed and not is_single else []
        _draw_bands(canvas, list(islice(curves, 1 if is_single else 2 * _MOST_ROWS)), kind, inputs)
    elif is_single or free == 2:
        fixed = scene.centred(fixed, 2, time_first=True)
        rows = [
            _chosen(next(Map.every([(scene, fixed)], subject, *_SINGLE)), kind)[
                : 1 if is_single else None
            ]
            for subject in subjects[: 1 if is_single else _MOST_ROWS]
        ]
        _draw_maps(canvas, rows, [[shared_colours([item]) for item in row] for row in rows], kind)
    else:
        fixed = scene.centred(fixed, 3, time_first=False)
        name = _sweep(scene, fixed)
        moments = [(scene, {**fixed, name: at}) for at in scene.slices(name, _SLICES)]
        _draw_slices(canvas, moments, subjects[0], kind)


def _moments(scenes: Sequence[Scene], fixed: Fixed) -> list[Moment]:
    """A slice for each run, with at most two free variables."""
    return [(own, own.centred(own.at_the_data(fixed), 2, time_first=True)) for own in scenes]


def _draw_runs(canvas: _Canvas, moments: Sequence[Moment], subject: Subject, kind: str) -> None:
    if len(moments[0][0].free(moments[0][1])) > 1:
        return _draw_slices(canvas, moments, subject, kind)
    bands = [next(Curve.every(scene, subject.components[0], fixed)) for scene, fixed in moments]
    for panel, (scene, fixed) in zip(_draw_bands(canvas, bands, kind), moments, strict=True):
        panel.set_title(scene.caption(fixed))
    return None


def _draw_bands(
    canvas: _Canvas, bands: Sequence[Curve], kind: str, inputs: Sequence[Input] = ()
) -> Any:
    heights = [2.0] * len(bands) + [0.9] * len(inputs)
    size = 7.5, 1.8 + sum(heights)
    panels = canvas.panels(len(heights), 1, size, sharex=True, height_ratios=heights)[:, 0]
    for place, band in enumerate(bands):
        band.draw(panels[place], kind, legend=not place)
    for panel, own in zip(panels[len(bands) :], inputs, strict=True):
        draw_input(bands[0].scene, own, panel)
    for above, below in pairwise(panels):
        above.set_xlabel("")
        below.set_title("")
    return panels


def _draw_maps(
    canvas: _Canvas,
    rows: Sequence[Sequence[Map]],
    colours: Sequence[Sequence[tuple[str, Normalize]]],
    kind: str,
) -> None:
    columns = max(map(len, rows))
    panels = canvas.panels(len(rows), columns, (min(5.2 * columns, 13.5), 3.9 * len(rows)))
    for (row, column), panel in np.ndenumerate(panels):
        if column >= len(rows[row]):
            panel.remove()
            continue
        item = rows[row][column]
        image = item.draw(panel, colours[row][column], kind)
        panel.figure.colorbar(image, ax=panel, label=item.label, extend=item.clipped)


def _sweep(scene: Scene, fixed: Fixed) -> str:
    free = scene.free(fixed)
    return scene.time if scene.time in free else free[-1]


def _draw_slices(canvas: _Canvas, moments: Sequence[Moment], subject: Subject, kind: str) -> None:
    slices = list(Map.every(moments, subject, *_REPEATED))
    rows = list(zip(*(_chosen(maps, kind) for maps in slices), strict=True))
    size = (1.6 + 2.6 * len(slices), 0.7 + 2.6 * len(rows))
    panels = canvas.panels(len(rows), len(slices), size, sharex=True, sharey=True)
    for row, maps in zip(panels, rows, strict=True):
        colours = shared_colours(maps)
        for panel, item in zip(row, maps, strict=True):
            image = item.draw(panel, colours, kind)
            panel.label_outer()
        row[0].figure.colorbar(
            image, ax=list(row), label=maps[0].label, pad=0.02, extend=maps[0].clipped
        )
    for panel in panels[1:].ravel():
        panel.set_title("")


def checked_frames(frames: int) -> int:
    if frames > _MOST_FRAMES:
        raise LimitError(f"An animation has at most {_MOST_FRAMES} frames. Ask for fewer.")
    return frames


def _swept(scene: Scene, fixed: Fixed, frames: int) -> list[Moment]:
    if scene.time in scene.free(fixed) and len(scene.free(fixed)) > 3:
        fixed = scene.at_the_data(fixed)
    fixed = scene.centred(fixed, 3, time_first=False)
    if len(scene.free(fixed)) < 2:
        raise DataError("An animation needs two free variables. Draw a still picture.")
    name = _sweep(scene, fixed)
    return [(scene, {**fixed, name: level}) for level in scene.line(name, checked_frames(frames))]


def animate(
    scenes: Sequence[Scene],
    path: Destination,
    quantity: str | None,
    at: Mapping[str, Any] | None,
    frames: int,
) -> None:
    """Write a film over several runs, or else along a variable of one."""
    check_picture(path, [".gif"])
    subject, fixed = scenes[0].subjects(quantity)[0], scenes[0].fixed(at)
    moments = _moments(scenes, fixed) if scenes[1:] else _swept(scenes[0], fixed, frames)
    canvases = [_Canvas(None, shown=False) for _ in moments]
    pictures: list[Image.Image] = []
    places: list[Any] = []

    def capture(figure: Figure) -> None:
        # The first frame's layout is kept, or the axes would jitter as the titles change.
        if places:
            figure.set_layout_engine("none")
            for panel, place in zip(figure.axes, places, strict=True):
                panel.set_position(place)
        figure.set_dpi(80)
        surface: Any = FigureCanvasAgg(figure)
        surface.draw()
        places[:] = places or [panel.get_position(original=True) for panel in figure.axes]
        picture = Image.fromarray(np.asarray(surface.buffer_rgba())).convert("RGB")
        pictures.append(picture.quantize(method=Image.Quantize.MAXCOVERAGE))
        figure.clear()

    if len(scenes[0].free(moments[0][1])) == 1:
        bands = [next(Curve.every(scene, subject.components[0], own)) for scene, own in moments]
        limits = np.concatenate([band.limits for band in bands])
        low, high = np.nanmin(limits), np.nanmax(limits)
        margin = 0.05 * (high - low) or 1.0
        for canvas, band in zip(canvases, bands, strict=True):
            _draw_bands(canvas, [band], "auto")[0].set_ylim(low - margin, high + margin)
            capture(canvas.figure)
    else:
        rows = [list(own.values()) for own in Map.every(moments, subject, *_REPEATED)]
        colours = [shared_colours(column) for column in zip(*rows, strict=True)]
        for canvas, row in zip(canvases, rows, strict=True):
            _draw_maps(canvas, [row], [colours], "auto")
            capture(canvas.figure)
    with replacing(path) as draft:
        pictures[0].save(
            draft, "GIF", save_all=True, append_images=pictures[1:], duration=100, loop=0
        )
