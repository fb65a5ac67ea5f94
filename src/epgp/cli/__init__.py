"""The command line."""

import io
import signal
import sys

from epgp.cli.commands import app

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
    finally:
        # A second Ctrl-C, while Python shuts down, would print a traceback.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
