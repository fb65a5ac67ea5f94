"""How an error in an input changes the known part of a field."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Basis, Block
from epgp.basis.confined import Confined
from epgp.basis.frame import Frame
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.responses import Response
from epgp.basis.signals import Filters, Signal
from epgp.equations.expressions import Expression, symbol

# An error for each of some inputs, by name.
InputErrors = Mapping[str, Signal]


def response_in(block: Block) -> Response | None:
    inner = block.inner if isinstance(block, Confined) else block
    return inner if isinstance(inner, Response) else None


@dataclass(frozen=True, eq=False)
class Drive:
    """One way in which the input `name` drives the field. The `gain` is the derivative of the
    course of some `blocks` with respect to the input's derivative of that `order`. It is a formula
    in time alone."""

    name: str
    order: int
    gain: Expression
    blocks: tuple[Block, ...]
    frame: Frame

    def gains(self, times: Array) -> Array:
        """The gain at scaled times."""
        response = response_in(self.blocks[0])
        assert response is not None
        where = self.frame.centre[response.time] + self.frame.scale[response.time] * times
        return np.asarray(np.nan_to_num(np.real(self.gain.evaluate([where])) + 0 * times))

    def driven_by(self, signal: Signal) -> Iterator[Block]:
        """The blocks with another signal in place of their course."""
        for block in self.blocks:
            own = response_in(block)
            assert own is not None
            filters = _refiltered(own.filters, own.clock, signal)
            orders = self.order * np.eye(1, len(self.frame.scale), own.time, dtype=int)
            slope = PolynomialMatrix(orders, np.eye(own.coefficients.shape[3])[None])
            slope = slope.stretched(1 / self.frame.scale)
            own = replace(own, filters=filters).apply(slope)
            yield block.support.confined(own) if isinstance(block, Confined) else own

    def of_error(self, error: Signal) -> Iterator[Block]:
        if self.gain.symbols or self.gain.number != 1:
            factors = self.gains(error.edges[:-1] + error.widths / 2)
            error = Signal(error.edges, error.coefficients * factors[:, None])
        return self.driven_by(error)


@lru_cache(maxsize=4)
def _refiltered(filters: Filters, clock: int, signal: Signal) -> Filters:
    own = signal if clock > 0 else signal.reversed
    return Filters(own.over(*filters.signal.edges[[0, -1]]), filters.rates)


def drives(known: Basis, frame: Frame) -> list[Drive]:
    """The drives of the responses among some blocks."""
    by_course: dict[Expression, list[Block]] = {}
    for block in known:
        if (own := response_in(block)) and (course := own.filters.signal.course) and course.inputs:
            by_course.setdefault(course, []).append(block)
    found = []
    for course, blocks in by_course.items():
        for node in dict.fromkeys(own for own in course.walk() if own.source):
            assert node.source is not None
            free = course.rewritten(lambda own, node=node: symbol(1) if own == node else own)  # type: ignore[misc]
            gain = free.derivative(1).substituted({1: node})
            found.append(Drive(node.source.name, node.index, gain, tuple(blocks), frame))
    return found


def error_responses(known: Basis, frame: Frame, errors: InputErrors) -> tuple[Block, ...]:
    """What these errors add to the `known` part of a field, to first order."""
    used = (own for own in drives(known, frame) if own.name in errors) if errors else ()
    return tuple(block for own in used for block in own.of_error(errors[own.name]))


def uncorrected(known: Basis) -> Basis:
    """The known part without any `error_responses`, whose signals follow no formula."""
    return [b for b in known if (own := response_in(b)) is None or own.filters.signal.course]
