"""Write docs/api.md from the docstrings: python -m tools.write_api"""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import epgp
from epgp.api.integrals import Integral
from epgp.api.quantities import Prediction
from epgp.api.runs.operator import Operator
from epgp.problem.estimates import Estimate

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
INTRODUCTION = """# API

Everything public is imported from `epgp`, as is `__version__`.
The adapters in `epgp.interop` are under [Ecosystem](ecosystem.md).
This page is made from the docstrings, by `python -m tools.write_api`."""
# The other members of a PDE serve the library itself.
PDE_MEMBERS = "equations variables unknowns parameters inputs layers shapes components explain "
PDE_MEMBERS += "is_controllable parametrization with_parameters"


def _signature(item: object) -> str:
    """Without its types, which the text explains."""
    own = inspect.signature(item)
    kept = [p.replace(annotation=p.empty) for n, p in own.parameters.items() if n != "self"]
    return str(own.replace(parameters=kept, return_annotation=own.empty))


def _text(item: object) -> Iterator[str]:
    for part in (inspect.getdoc(item) or "").split("\n\n"):
        if part.startswith(">>>"):
            yield f"```pycon\n{part}\n```"
        elif part.startswith("Args:"):
            entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", part, re.MULTILINE)
            yield "\n".join(f"- `{name}`: {' '.join(text.split())}" for name, text in entries)
        else:
            yield part


def _entry(level: int, name: str, item: object, is_called: bool) -> Iterator[str]:
    yield f"{'#' * level} `{name}`"
    if is_called:
        yield f"```text\n{name}{_signature(item)}\n```"
    yield from _text(item)


def _parts() -> Iterator[str]:
    yield INTRODUCTION
    made = epgp.fit, epgp.modes, epgp.load, epgp.PDE, epgp.Unknown, epgp.Prior
    given = epgp.Posterior, Prediction, Estimate, Integral, Operator
    for item in (*made, *given, epgp.EPGPError, epgp.FitWarning):
        yield from _entry(2, item.__name__, item, item in made)
        members = PDE_MEMBERS.split() if item is epgp.PDE else vars(item)
        for name in members if item in (epgp.PDE, epgp.Prior, epgp.Posterior) else ():
            if not name.startswith("_"):
                own = vars(item)[name]
                yield from _entry(3, f"{item.__name__}.{name}", own, inspect.isfunction(own))
    yield from _entry(2, "catalog", epgp.catalog, False)
    for name, own in vars(epgp.catalog).items():
        if inspect.isfunction(own) and own.__module__ == "epgp.catalog" and name[0] != "_":
            yield from _entry(3, f"catalog.{name}", own, True)


def page() -> str:
    return "\n\n".join(filter(None, _parts())) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
