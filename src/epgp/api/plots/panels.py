"""Single panels: a band along one variable, and maps over two."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.image import AxesImage
from scipy import ndimage

from epgp.api.plots.scene import Fixed, Scene, Subject
from epgp.arrays import Array

_LINE_POINTS = 500
# Maps are computed coarsely and drawn finely, so that walls have clean edges.
_PIXELS = 320
_ARROWS = 17
_Z95 = 1.96


@dataclass(frozen=True, eq=False)
class Curve:
    """One quantity along the one free variable."""

    scene: Scene
    quantity: str
    fixed: Fixed
    mean: Array
    std: Array

    @staticmethod
    def of(scene: Scene, quantity: str, fixed: Fixed) -> Curve:
        outside = scene.outside(fixed, _LINE_POINTS)
        mean, std = (scene.values([quantity], fixed, _LINE_POINTS, p)[0] for p in ("mean", "std"))
        return Curve(scene, quantity, fixed, np.where(outside, np.nan, mean), std)

    @property
    def limits(self) -> Array:
        parts = (self.mean.real, self.mean.imag)[: 1 + self.scene.is_complex]
        return np.array([part + sign * _Z95 * self.std for part in parts for sign in (-1, 1)])

    def draw(self, ax: Axes, kind: str = "auto", legend: bool = True) -> None:
        scene, (name,) = self.scene, self.scene.free(self.fixed)
        along = scene.drawn(name, scene.line(name, _LINE_POINTS))
        scene.name_axis(ax.xaxis, name)
        ax.set_title(scene.caption(self.fixed))
        ax.margins(x=0.01)
        if kind == "std":
            ax.plot(along, np.where(np.isnan(self.mean), np.nan, self.std))
            ax.set_ylabel(scene.label(f"standard deviation of {self.quantity}", self.quantity))
            return
        places, read = scene.sensors(self.fixed, self.quantity)
        parts = {"real part": np.real, "imaginary part": np.imag}
        for label, part in parts.items() if scene.is_complex else [("mean", np.real)]:
            mean, doubt = part(self.mean), _Z95 * self.std
            colour = ax.plot(along, mean, label=label)[0].get_color()
            first = part is np.real
            if kind != "mean":
                band = ax.fill_between(along, mean - doubt, mean + doubt, color=colour, alpha=0.25)
                band.set(linewidth=0, label="95% interval" if first else None)
            if len(read):
                dots = ax.plot(scene.drawn(name, places[name]), part(read), "o", zorder=1.5)[0]
                dots.set(color=colour if scene.is_complex else "0.15")
                dots.set(markersize=4 if len(read) < 100 else 1.5)
                dots.set_label(("nearby readings" if self.fixed else "readings") if first else "")
        ax.set_ylabel(scene.label(self.quantity))
        if legend:
            ax.legend(fontsize="small", loc="upper right" if self.fixed else "best")


@dataclass(frozen=True, eq=False)
class Map:
    """The "mean" or the "std" of a subject over the two free variables."""

    scene: Scene
    subject: Subject
    fixed: Fixed
    part: str
    components: Array  # (components, n, n)
    shade: Array  # (pixels, pixels), NaN outside the walls

    @staticmethod
    def of(scene: Scene, subject: Subject, fixed: Fixed, part: str, count: int) -> Map:
        values = scene.values(subject.components, fixed, count, part).real
        shade = np.linalg.norm(values, axis=0) if subject.directions else values[0]
        fine = ndimage.zoom(shade, _PIXELS / count, order=1, mode="nearest")
        fine[scene.outside(fixed, _PIXELS)] = np.nan
        return Map(scene, subject, fixed, part, values, fine)

    @property
    def clipped(self) -> str:
        """The end of the colour scale that some values pass."""
        return "max" if self.part == "std" else "neither"

    @property
    def label(self) -> str:
        name = self.subject.name
        if self.part == "std":
            name = f"standard deviation of {name}"
        else:
            name = f"Re {name}" if self.scene.is_complex else name
            name = f"|{name}|" if self.subject.directions else name
        return self.scene.label(name, self.subject.components[0])

    def draw(self, ax: Axes, colours: tuple[str, Normalize], kind: str = "auto") -> AxesImage:
        scene = self.scene
        across, up = scene.free(self.fixed)
        (left, right), (bottom, top) = (
            scene.drawn(n, scene.posterior.domain[n]) for n in (across, up)
        )
        to_scale = "t" not in (across, up) and 1 / 3 < (right - left) / (top - bottom) < 3
        image = ax.imshow(
            self.shade.T,
            *colours,
            origin="lower",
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
        ax.set(xlim=(left, right), ylim=(bottom, top), facecolor="0.8")
        ax.set_title(scene.caption(self.fixed), fontsize="medium")
        scene.name_axis(ax.xaxis, across)
        scene.name_axis(ax.yaxis, up)
        return image

    def _draw_directions(self, ax: Axes, across: str, up: str, kind: str) -> None:
        count = self.components.shape[1]
        outside = self.scene.outside(self.fixed, count)
        x, y = (self.scene.line(name, count) for name in (across, up))
        u, v = (
            np.ma.masked_array(self.components[self.subject.directions.index(name)], outside).T
            for name in (across, up)
        )
        longest = np.hypot(u, v).filled(0).max()
        if not longest > 1e-9 * np.abs(self.components[:, ~outside]).max(initial=0):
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
    if maps[0].part == "std":
        # A corner of great doubt must not wash out the rest.
        return "viridis", Normalize(0, float(np.quantile(values, 0.99)) or 1.0)
    low, high = float(values.min()), float(values.max())
    if maps[0].subject.directions:
        return "YlOrRd", Normalize(0, 1.3 * high or 1.0)
    if min(-low, high) > 0.1 * (peak := max(-low, high)):
        return "RdBu_r", Normalize(-peak, peak)
    return "magma", Normalize(low, high)
