"""Pictures of a fit itself: its frequencies and its residuals."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from epgp.api.plots.scene import Scene, literal
from epgp.errors import DataError
from epgp.precision import NEGLIGIBLE, SLIGHT
from epgp.settings import Z95


def draw_spectrum(scene: Scene, ax: Axes) -> None:
    """Each term's amplitude against its frequency in time or, without time, its wavenumber."""
    table, labels = scene.posterior.spectrum(background=True), scene.fitted.labels
    table = table[table["amplitude"] > NEGLIGIBLE * table["amplitude"].max()]
    timed = bool(scene.time)
    # Diffusion does not oscillate in time; its terms are told apart by their wavenumbers.
    if timed and scene.space:
        turns = table[f"frequency_{scene.time}"].abs() * np.ptp(scene.posterior.domain[scene.time])
        timed = bool(np.average(turns > SLIGHT, weights=table["amplitude"]) > 0.5)
    names = [scene.time] if timed else list(scene.space)
    sizes = np.linalg.norm(table[[f"frequency_{name}" for name in names]], axis=1)
    floor = min(table["amplitude"].min() / 3, table["amplitude"].max() / 300)
    for kind in dict.fromkeys(table["kind"]):
        own = (table["kind"] == kind).to_numpy()
        x, y = sizes[own], table["amplitude"].to_numpy()[own]
        if kind == "background":
            ax.plot(x, y, ".", color="0.6", markersize=3, label=kind, zorder=1)
        else:
            colour = ax.plot(x, y, "o", markersize=5, label=kind)[0].get_color()
            ax.vlines(x, floor, y, colors=colour, linewidth=1)
    unit = "s" if labels.is_dated(names[0]) else labels.unit(names[0])
    title = "angular frequency" if timed else "wavenumber"
    ax.set(xlabel=literal(f"{title} (rad/{unit})" if unit else title), ylabel="amplitude")
    if len(table):
        ax.set(yscale="log", ylim=(floor, 3 * table["amplitude"].max()))
        ax.set_xlim(np.array([-0.03, 1.08]) * (sizes.max() or 1.0))
        ax.legend(fontsize="small")


def draw_residuals(scene: Scene, ax: Axes) -> None:
    """Each reading's leave-one-out residual over its expected size, in the order of the rows."""
    if not scene.fitted.count:
        raise DataError("This model has no measurements, and so no residuals. Draw another kind.")
    table = scene.posterior.leave_one_out()
    lengths = table.groupby("table")["row"].max() + 1
    rows = table["row"] + 1 + table["table"].map(lengths.cumsum() - lengths)
    z = np.real(table["z"].to_numpy())
    ax.axhspan(-Z95, Z95, color="0.9", label="95% expected here")
    ax.axhline(0, color="0.5", linewidth=0.7)
    size = 4 if len(table) < 500 else 1.5
    for name in dict.fromkeys(table["quantity"]):
        own = (table["quantity"] == name).to_numpy()
        ax.plot(rows[own], z[own], "o", markersize=size, label=literal(name))
    if (wild := table["outlier"].to_numpy()).any():
        ax.plot(rows[wild], z[wild], "o", color="red", fillstyle="none", ms=10, label="outlier")
    reach = max(3.5, 1.15 * np.abs(z[np.isfinite(z)]).max(initial=0))
    ax.set(xlabel="row", ylabel="leave-one-out residual / expected size", ylim=(-reach, reach))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(fontsize="small")
