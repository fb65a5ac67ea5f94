"""A progress display for long fits, shown on a terminal or in a notebook only."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_DELAY_SECONDS = 1.0
_listener: ContextVar[Callable[[str | None], None] | None] = ContextVar("progress", default=None)


def tick(stage: str | None = None) -> None:
    """Report one more step of work, and the stage that begins with it, if any."""
    listener = _listener.get()
    if listener is not None:
        listener(stage)


@contextmanager
def showing_progress(wanted: bool | None) -> Iterator[None]:
    """Show ticks on standard error. With None, only to a person, and only once a fit is slow."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    if wanted is False or (wanted is None and not (console.is_terminal or console.is_jupyter)):
        yield
        return
    columns = (TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn())
    bar = Progress(*columns, console=console, transient=wanted is None, redirect_stdout=False)
    task = bar.add_task("Fitting", total=None)
    due = time.monotonic() + (0 if wanted else _DELAY_SECONDS)

    def listen(stage: str | None) -> None:
        bar.update(task, advance=1, description=stage)
        if time.monotonic() >= due:
            bar.start()

    token = _listener.set(listen)
    try:
        yield
    finally:
        _listener.reset(token)
        if bar.live.is_started:
            bar.stop()
