"""The command line."""

import io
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
    app(prog_name="epgp")
