"""The command line."""

import gc
import io
import os
import sys

from epgp.cli.commands import app
from epgp.cli.safety import INTERRUPTED

__all__ = ["app", "main"]


def main() -> None:
    # On Windows a pipe or a file would get a code page, which lacks most of Unicode.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(
                encoding=None if stream.isatty() else "utf-8", errors="backslashreplace"
            )
    try:
        app(prog_name="epgp")
    except SystemExit as ending:
        # Python's own shutdown takes a while, and after some interrupts it changes the status.
        if ending.code == INTERRUPTED:
            sys.stderr.flush()
            os._exit(INTERRUPTED)
        gc.freeze()  # Collecting the libraries' objects at the end would take a tenth of a command.
        raise
