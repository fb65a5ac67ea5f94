"""Single panels: a band along one variable, and maps over two."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.image import AxesImage
from scipy import ndimage

from epgp.api.plots.scene import Fixed, Scene, Subject, literal
from epgp.arrays import Array
from epgp.precision import NEGLIGIBLE
from epgp.settings import Z95

_LINE_POINTS, _MOST_TIMES = 500, 700
# Maps are computed coarsely and drawn finely, so that walls have clean edges.
_PIXELS = 320
_ARROWS = 17
# Waves that are evaluated for one map of a long record.
_MOST_WAVES = 6e8
GREY = "0.8"


def real_parts(scene: Scene, quantity: str) -> dict[str, Callable[[Any], Any]]:
    """What is drawn of a quantity, and how that follows from its readings."""
    if scene.is_complex(quantity):
        return {f"abs({quantity})": np.abs, f"angle({quantity})": np.angle}
    return {quantity: np.real}


def draw_band(
    ax: Axes, along: Array, mean: Array, std: Array | None, label: str = "95% interval"
) -> None:
    (line,) = ax.plot(along, mean, label="mean", linewidth=1.5 if len(along) < 1000 else 0.8)
    if std is not None:
        band = ax.fill_between(along, mean - Z95 * std, mean + Z95 * std, label=label)
        band.set(color=line.get_color(), alpha=0.25, linewidth=0)


def draw_readings(ax: Axes, along: Array, values: Array, label: str) -> None:
    size = 4 if len(values) < 100 else 1.5
    ax.plot(along, values, "o", zorder=1.5, color="0.15", markersize=size, label=label)


def _without_jumps(quantity: str, values: Array) -> Array:
    """The values, with NaN where a phase wraps from π to −π, so that no line is drawn there."""
    is_jump = np.abs(np.diff(values, prepend=values[0])) > np.pi
    return np.where(is_jump & quantity.startswith("angle("), np.nan, values)


@dataclass(frozen=True, eq=False)
class Curve:
    """One real quantity along the one free variable, with the readings near it."""

    scene: Scene
    quantity: str
    fixed: Fixed
    mean: Array
    std: Array
    places: pd.DataFrame
    read: Array

    @staticmethod
    def every(scene: Scene, quantity: str, fixed: Fixed) -> Iterator[Curve]:
        """The quantity or, of a complex one, its amplitude and its phase."""
        (name,), (places, read) = scene.free(fixed), scene.sensors(fixed, quantity)
        counts = [int(np.clip(scene.distinct(name), _LINE_POINTS, 8 * _LINE_POINTS))]
        for own, part in real_parts(scene, quantity).items():
            mean, std = (scene.values([own], fixed, counts, kind)[0] for kind in ("mean", "std"))
            mean = np.where(scene.outside(fixed, counts), np.nan, _without_jumps(own, mean))
            yield Curve(scene, own, fixed, mean, std, places, part(read))

    @cached_property
    def is_unknown(self) -> Array:
        is_blind = self.scene.is_unknown((self.quantity,), self.mean[None], self.std)
        return np.asarray(is_blind & ~np.isnan(self.mean))

    @property
    def limits(self) -> Array:
        """The values that the vertical axis must hold: the band where anything is known, and the
        readings."""
        shown = ~self.is_unknown | self.is_unknown.all()
        return np.concatenate(
            [*((self.mean + sign * Z95 * self.std)[shown] for sign in (-1, 1)), self.read]
        )

    def draw(self, ax: Axes, kind: str = "auto", legend: bool = True) -> None:
        scene, (name,) = self.scene, self.scene.free(self.fixed)
        along = scene.drawn(name, scene.line(name, len(self.mean)))
        scene.name_axis(ax.xaxis, name)
        ax.set_title(scene.caption(self.fixed))
        ax.margins(x=0.01)
        if kind == "std":
            ax.plot(along, np.where(np.isnan(self.mean), np.nan, self.std))
            ax.set_ylabel(scene.label(f"standard deviation of {self.quantity}", self.quantity))
            return
        draw_band(ax, along, self.mean, None if kind == "mean" else self.std)
        if len(self.read):
            label = "nearby readings" if self.fixed else "readings"
            draw_readings(ax, scene.drawn(name, self.places[name]), self.read, label)
        if self.is_unknown.any():
            grey = ax.fill_between(along, 0, 1, self.is_unknown, transform=ax.get_xaxis_transform())
            grey.set(color=GREY, linewidth=0, zorder=0, label="not known")
            low, high = np.nanmin(self.limits), np.nanmax(self.limits)
            ax.set_ylim(low - 0.2 * (high - low), high + 0.2 * (high - low))
        ax.set_ylabel(scene.label(self.quantity))
        if legend:
            ax.legend(fontsize="small", loc="upper right" if self.fixed else "best")


def _counts(scene: Scene, fixed: Fixed, count: int, follows_time: bool) -> list[int]:
    """Points along each free variable. Time gets about as many as it has readings."""
    free, field = scene.free(fixed), scene.fitted.field
    if field.series and scene.time not in free:
        count = min(count, int(np.sqrt(_MOST_WAVES * (count / 137) ** 2 / field.series.size)) + 9)
    times = (
        int(np.clip(scene.distinct(scene.time), count, _MOST_TIMES))
        if scene.time in free and follows_time
        else count
    )
    return [times if name == scene.time and scene.has_series else count for name in free]


def _zoomed(values: Array, shape: Sequence[int]) -> Array:
    return np.asarray(ndimage.zoom(values, np.divide(shape, values.shape), order=1, mode="nearest"))


@dataclass(frozen=True, eq=False)
class Map:
    """The "mean", the "phase" or the "std" of a subject over the two free variables."""

    scene: Scene
    subject: Subject
    fixed: Fixed
    part: str
    components: Array  # the means (components, m, n)
    shade: Array  # in pixels; NaN outside the walls, and where nothing is known

    @staticmethod
    def every(
        moments: Sequence[tuple[Scene, Fixed]], subject: Subject, fine: int, coarse: int
    ) -> Iterator[dict[str, Map]]:
        """The maps for each moment, by part. The deviation costs more than the mean and varies
        less, so it is `coarse`."""
        for scene, group in groupby(moments, key=lambda own: own[0]):
            slices, names = [fixed for _, fixed in group], subject.components
            means = scene.sliced(names, slices, _counts(scene, slices[0], fine, True), "mean")
            stds = scene.sliced(names, slices, _counts(scene, slices[0], coarse, False), "std")
            yield from map(partial(Map._parts, scene, subject), slices, means, stds)

    @staticmethod
    def _parts(
        scene: Scene, subject: Subject, fixed: Fixed, means: Array, stds: Array
    ) -> dict[str, Map]:
        names, counts = subject.components, means.shape[1:]
        shape = np.maximum(counts, _PIXELS).tolist()
        pixels = np.array([_zoomed(own, shape) for own in means])
        std = _zoomed(np.linalg.norm(stds, axis=0), shape)
        outside = scene.outside(fixed, shape)
        hidden = outside | scene.is_unknown(names, pixels, std)
        has_size = subject.directions or np.iscomplexobj(means)
        shown = np.linalg.norm(pixels, axis=0) if has_size else pixels[0]
        shades = {"mean": np.where(hidden, np.nan, shown)}
        if np.iscomplexobj(means) and not subject.directions:
            shades["phase"] = np.where(hidden, np.nan, np.angle(pixels[0]))
        shades["std"] = np.where(outside, np.nan, std)
        return {
            part: Map(scene, subject, fixed, part, means, shade) for part, shade in shades.items()
        }

    @property
    def is_size(self) -> bool:
        return bool(self.subject.directions) or np.iscomplexobj(self.components)

    @property
    def clipped(self) -> str:
        """The end of the colour scale that some values pass."""
        return "max" if self.part == "std" else "neither"

    @property
    def label(self) -> str:
        name, first = self.subject.name, self.subject.components[0]
        if self.part == "phase":
            return literal(f"phase of {name} (rad)")
        if self.part == "std":
            return self.scene.label(f"standard deviation of {name}", first)
        return self.scene.label(f"|{name}|" if self.is_size else name, first)

    def draw(self, ax: Axes, colours: tuple[str, Normalize], kind: str = "auto") -> AxesImage:
        scene = self.scene
        across, up = scene.free(self.fixed)
        (left, right), (bottom, top) = (scene.drawn(n, scene.domain[n]) for n in (across, up))
        to_scale = scene.time not in (across, up) and 1 / 3 < (right - left) / (top - bottom) < 3
        image = ax.imshow(
            self.shade.T,
            *colours,
            origin="lower",
            interpolation_stage="rgba",
            extent=(left, right, bottom, top),
            aspect="equal" if to_scale else "auto",
        )
        if self.part == "mean" and {across, up} <= set(self.subject.directions) and kind != "mean":
            self._draw_directions(ax, across, up, kind)
        if self.part == "std" or not self.subject.directions:
            places = scene.sensors(self.fixed)[0][[across, up]].drop_duplicates()
            x, y = (scene.drawn(name, places[name]) for name in (across, up))
            size = float(np.clip(900 / max(len(x), 1), 1.5, 14))
            ax.scatter(x, y, size, "black", edgecolors="white", linewidths=0.4 * (size > 4))
        if len(sources := scene.sources(self.fixed)):
            x, y = (scene.drawn(name, sources[name]) for name in (across, up))
            ax.plot(
                x, y, "*", color="lime", markeredgecolor="black", markersize=13, label="sources"
            )
        ax.set(xlim=(left, right), ylim=(bottom, top), facecolor=GREY)
        ax.set_title(scene.caption(self.fixed), fontsize="medium")
        scene.name_axis(ax.xaxis, across)
        scene.name_axis(ax.yaxis, up)
        return image

    def _draw_directions(self, ax: Axes, across: str, up: str, kind: str) -> None:
        count = self.components.shape[1]
        outside = ndimage.zoom(
            np.isnan(self.shade), count / len(self.shade), order=0, mode="nearest"
        )
        x, y = (self.scene.line(name, count) for name in (across, up))
        u, v = (
            np.ma.masked_array(self.components[self.subject.directions.index(name)].real, outside).T
            for name in (across, up)
        )
        longest = np.hypot(u, v).filled(0).max()
        if not longest > NEGLIGIBLE * np.abs(self.components[:, ~outside]).max(initial=0):
            return  # The field is normal to this slice.
        if kind == "streamlines":
            ax.streamplot(x, y, u, v, color="0.15", linewidth=0.7, density=1.1, arrowsize=0.8)
            return
        step = max(1, round(count / _ARROWS))
        few = slice(step // 2, None, step)
        scale = longest * _ARROWS / min(np.ptp(x), np.ptp(y)) / 1.2
        style = {"angles": "xy", "scale_units": "xy", "scale": scale, "pivot": "middle"}
        ax.quiver(x[few], y[few], u[few, few], v[few, few], color="0.1", width=0.005, **style)


def shared_colours(maps: Sequence[Map]) -> tuple[str, Normalize]:
    """One colour scale for maps of one thing, centred on zero where the sign matters."""
    values = np.concatenate([item.shade[np.isfinite(item.shade)] for item in maps])
    if not values.size:
        return "viridis", Normalize(0, 1)
    if maps[0].part == "phase":
        return "twilight", Normalize(-np.pi, np.pi)
    if maps[0].part == "std":
        # A corner with a large deviation must not wash out the rest.
        most = 1.5 * maps[0].scene.typical(maps[0].subject.components)[1]
        return "viridis", Normalize(0, min(float(np.quantile(values, 0.99)), most) or 1.0)
    # The peak of a point source would leave one colour for all the rest.
    tail = 0.005 * bool(len(maps[0].scene.sources({})))
    low, high = np.quantile(values, [tail, 1 - tail]).tolist()
    if maps[0].is_size:
        return "YlOrRd", Normalize(0, (1.3 if maps[0].subject.directions else 1) * high or 1.0)
    if min(-low, high) > 0.1 * (peak := max(-low, high)):
        return "RdBu_r", Normalize(-peak, peak)
    return "magma", Normalize(low, high)
