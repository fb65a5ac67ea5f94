"""The options of a fit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from epgp.model.noise import SHARED_KINDS, SharedKind


@dataclass(frozen=True)
class ErrorKinds:
    """The kinds of error that sensors may have; unless they are `stated`, the evidence chooses."""

    kinds: tuple[str, ...] = ()
    stated: bool = False
    has_levels: bool = False  # for gains to multiply; until then, offsets and drift stand in

    @property
    def shared(self) -> tuple[SharedKind, ...]:
        if "gain" in self.kinds and not self.has_levels:
            return "offset", "drift"
        return tuple(kind for kind in SHARED_KINDS if kind in self.kinds)


ANY_ERRORS = ErrorKinds((*SHARED_KINDS, "wild"))


@dataclass(frozen=True)
class Request:
    """How the user asked for a prior to be learned."""

    method: Literal["auto", "epgp", "s-epgp"] = "auto"
    lines: int | None = None
    seed: int = 0
    errors: ErrorKinds = ANY_ERRORS
    exact: bool = True
    tolerance: float | None = None
