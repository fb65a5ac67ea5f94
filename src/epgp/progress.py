"""A progress display for long fits, shown on a terminal or in a notebook only."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from epgp.printable import printable

# A shorter fit shows no bar.
_DELAY_SECONDS = 1.0
# The active display, which is called with the fields that have changed.
_listener: ContextVar[Callable[..., None] | None] = ContextVar("progress", default=None)


def tick(stage: str | None = None) -> None:
    """Report one more step of work, and the stage that begins with it, if any."""
    listener = _listener.get()
    if listener is not None:
        listener(description=stage)


def show_coefficients(names: Iterable[str], values: Iterable[float]) -> None:
    """Report where a search stands. That stays in view while the stages change."""
    listener = _listener.get()
    if listener is not None:
        pairs = (f"{name} = {value:.4g}" for name, value in zip(names, values, strict=True))
        listener(coefficients=printable(", ".join(pairs)))


@contextmanager
def showing_progress(wanted: bool | None) -> Iterator[None]:
    """Show ticks on standard error. With None, only to a person, and only once a fit is slow."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    if wanted is False or (wanted is None and not (console.is_terminal or console.is_jupyter)):
        yield
        return
    texts = "{task.description}", "step {task.completed}", "{task.fields[coefficients]}"
    stage, steps, values = (TextColumn(text, markup=False) for text in texts)
    columns = BarColumn(10), TimeElapsedColumn(), steps, stage, values
    bar = Progress(*columns, console=console, transient=wanted is None, redirect_stdout=False)
    task = bar.add_task("Fitting", total=None, coefficients="")
    due = time.monotonic() + (0 if wanted else _DELAY_SECONDS)

    def listen(**changes: Any) -> None:
        bar.update(task, advance=1, **changes)
        if time.monotonic() >= due:
            bar.start()

    token = _listener.set(listen)
    try:
        yield
    finally:
        _listener.reset(token)
        if bar.live.is_started:
            bar.stop()
