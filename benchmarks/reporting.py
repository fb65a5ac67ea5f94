"""The table, the plot and the choice of parts and seeds that the benchmarks share."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence

from matplotlib.figure import Figure

Curves = Mapping[str, Sequence[tuple[float, float]]]


def parse_with_seeds(parser: ArgumentParser, count: int, first: int = 0) -> Namespace:
    """The options, whose `seeds` are a range."""
    parser.add_argument("--seeds", type=int, default=count, help="data sets for each task")
    parser.add_argument("--first", type=int, default=first, help="the first seed")
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    options.seeds = range(options.first, options.first + options.seeds)
    return options


def run_parts(
    parser: ArgumentParser, parts: Mapping[str, Callable[[], None]], wanted: Sequence[str]
) -> None:
    """Run the `wanted` parts, or else all but the last, which runs only on request."""
    if strays := set(wanted) - set(parts):
        parser.error(f"no part {', '.join(strays)}; choose among {', '.join(parts)}")
    for name in wanted or list(parts)[:-1]:
        parts[name]()


def show(title: str, header: str, rows: Iterable[str]) -> None:
    """A Markdown table, printed a row at a time as the results come in."""
    print(f"\n{title}\n\n| {header} |\n|{'---|' * (header.count('|') + 1)}", flush=True)
    for row in rows:
        print(f"| {row} |", flush=True)


def error_against_time(panels: Mapping[str, Curves], path: str) -> None:
    """A panel for each task, and in it the (seconds, error) pairs of each method."""
    figure = Figure((max(2.6 * len(panels), 7), 3), layout="constrained")
    labels: dict[str, object] = {}
    for axes, (task, curves) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        for label, pairs in curves.items():
            labels.setdefault(label, None)
            colour = f"C{list(labels).index(label)}"
            (labels[label],) = axes.loglog(*zip(*pairs, strict=True), "o-", color=colour, ms=4)
        axes.set(title=task, xlabel="seconds")
    figure.axes[0].set_ylabel("error")
    figure.legend(labels.values(), labels, loc="outside lower center", ncols=len(labels))
    figure.savefig(path, dpi=80)
