"""Pictures of the profile evidence along a coefficient."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullFormatter, NullLocator

from epgp.api.parameters import units_of
from epgp.api.plots.scene import literal
from epgp.inference.fitted import Fitted
from epgp.inference.profiles import Profile

# In nats: the rise at the ends of a 95% interval, and the height of the close view.
_INTERVAL, _CLOSE = 1.92, 10.0
_MOST_TICKS = 6


def _draw_curve(fitted: Fitted, profile: Profile, ax: Axes) -> None:
    values, rises, rivals = profile.values, profile.rises, profile.is_rival
    is_known, estimate = np.isfinite(rises), fitted.estimates[profile.name]
    ax.axhspan(0, _INTERVAL, color="0.9", label="95% interval")
    ax.plot(values, np.where(is_known, rises, np.nan), ".-", markersize=4, label="profile")
    ax.axvline(estimate.value, color="C1", linewidth=1, label="learned value", zorder=1)
    if rivals.any():
        ax.plot(values[rivals], rises[rivals], "oC3", mfc="none", ms=10, label="rival minimum")
    if not is_known.all():
        top, edge = np.full((~is_known).sum(), 0.98), ax.get_xaxis_transform()
        ax.plot(values[~is_known], top, "x", color="0.5", transform=edge, label="no fit")
    [unit] = units_of(fitted, [profile.name])
    ax.set_xlabel(literal(profile.name + f" ({unit})" * (unit not in ("", "1"))))
    ax.set_ylabel("loss of log evidence")


def _set_scale(ax: Axes, profile: Profile, low: float, high: float) -> None:
    """Linear over a short range, and else logarithmic on either side of zero."""
    scale, largest = profile.scale, max(abs(low), abs(high))
    if scale is None or largest < 30 * max(scale, low, -high):
        ax.xaxis.set_major_locator(MaxNLocator(4))
        ax.ticklabel_format(axis="x", useOffset=False)
    elif low > 0:
        ax.set_xscale("log")
        ax.xaxis.set_minor_formatter(NullFormatter())
    else:
        first = np.floor(np.log10(scale))
        powers = np.arange(first + 1, np.log10(largest))
        stride = int(np.ceil(len(powers) * (1 + (low < 0 < high)) / _MOST_TICKS)) or 1
        ticks = np.outer([-1, 1], 10 ** powers[stride - 1 :: stride])
        ax.set_xscale("asinh", linear_width=scale)
        ax.set_xticks(np.sort(np.append(ticks, 0)))
        ax.xaxis.set_minor_locator(NullLocator())
    if low < high:
        ax.set_xlim(low, high)


def draw_whole_range(fitted: Fitted, profile: Profile, ax: Axes) -> None:
    _draw_curve(fitted, profile, ax)
    _set_scale(ax, profile, *profile.values[[0, -1]])
    rises = profile.rises[np.isfinite(profile.rises)]
    # A few absurd values must not flatten the rest.
    top = min(2 * rises.max(initial=0), 30 * np.quantile([*rises, 0], 0.75))
    ax.set_yscale("symlog", linthresh=1, linscale=0.5)
    ax.set_ylim(1.5 * rises.min(initial=0) - 0.3, max(top, _CLOSE))
    ax.set_title("the whole range")


def draw_minimum(fitted: Fitted, profile: Profile, ax: Axes) -> None:
    """Draw the profile near its minimum, with the parabola that the reported deviation stands
    for."""
    _draw_curve(fitted, profile, ax)
    values, rises, estimate = profile.values, profile.rises, fitted.estimates[profile.name]
    centre, walls = np.abs(rises).argmin(), np.flatnonzero(~(rises < _CLOSE))
    low = values[walls[walls < centre].max(initial=0)]
    high = values[walls[walls > centre].min(initial=len(values) - 1)]
    low, high = min(low, estimate.value), max(high, estimate.value)
    if np.isfinite(estimate.std):
        scores = np.linspace(-5, 5, 101)
        where = estimate.value + estimate.std * scores
        ax.plot(where, scores**2 / 2, "--", color="C1", linewidth=1, label="value ± std")
    _set_scale(ax, profile, low, high)
    ax.set_ylim(rises[(low <= values) & (values <= high)].min(initial=0) - 0.5, _CLOSE)
    ax.set_title(literal(f"{profile.name}{' =' if np.isfinite(estimate.std) else ':'} {estimate}"))
