"""Gaussian processes that solve linear constant-coefficient differential equations exactly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from epgp.errors import EPGPError, FitWarning

if TYPE_CHECKING:
    from epgp import catalog
    from epgp.api.fitting import fit
    from epgp.api.modes import modes
    from epgp.api.posterior import Posterior, load
    from epgp.api.prior import Prior
    from epgp.pde import PDE, Unknown

    __version__: str

__all__ = [
    "PDE",
    "EPGPError",
    "FitWarning",
    "Posterior",
    "Prior",
    "Unknown",
    "catalog",
    "fit",
    "load",
    "modes",
]

# Names load on first use, so that `import epgp` and `epgp --help` do not wait for SciPy and SymPy.
_HOMES = {
    "PDE": "epgp.pde",
    "Unknown": "epgp.pde",
    "fit": "epgp.api.fitting",
    "Posterior": "epgp.api.posterior",
    "load": "epgp.api.posterior",
    "modes": "epgp.api.modes",
    "Prior": "epgp.api.prior",
}


def __getattr__(name: str) -> Any:
    if name == "catalog":
        return import_module("epgp.catalog")
    if name == "__version__":
        return import_module("importlib.metadata").version("epgp")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'epgp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
