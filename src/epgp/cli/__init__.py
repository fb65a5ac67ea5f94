"""The command line."""

from epgp.cli.commands import app

__all__ = ["app", "main"]


def main() -> None:
    app(prog_name="epgp")
