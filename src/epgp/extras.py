"""Optional dependencies, imported on use."""

from importlib import import_module
from types import ModuleType

from epgp.errors import EPGPError


class MissingExtraError(EPGPError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'{purpose} needs {module}. Install the extra: pip install "epgp[{extra}]"'
        ) from error
