"""What equations in flux form ask of a field across an interface.

Where f jumps, its derivative along an axis a has the singular part δ·nₐ·[f]. The singular part of
each equation must vanish, and so must any that is differentiated again in space or multiplied by a
coefficient that jumps too.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from epgp.equations import expressions, tree
from epgp.equations.conditions import Relation, relation_of
from epgp.equations.evaluation import SIDE, Evaluator, entries
from epgp.equations.forms import Form
from epgp.equations.parser import parse_equation
from epgp.equations.system import ParsedSystem


@dataclass(frozen=True, eq=False)
class Continuity:
    """A relation in jumps. If the text allows another reading, `doubt` is that equation."""

    relation: Relation
    doubt: str = ""


class _Distributions(Evaluator):
    """The symbol of the side stands for δ."""

    def __init__(self, system: ParsedSystem, layered: Collection[str]) -> None:
        super().__init__(system.variables, system.unknowns, system.parameters, with_normal=True)
        places = {name: len(system.variables) + n for n, name in enumerate(system.learned)}
        self._delta_place, self._layered = places[SIDE], {places[name] for name in layered}
        self.differentiated: list[Form] = []
        self.multiplied: list[Form] = []

    def split(self, form: Form) -> tuple[Form, Form]:
        """The regular and the singular part."""
        place = self._delta_place
        parts = {key: part.subs({place: 0}) for key, part in form.parts.items()}
        source = form.source.substituted({place: expressions.ZERO})
        regular = Form.reduced(parts, form.denominator, source)
        slopes = {key: part.derivative(place) for key, part in form.parts.items()}
        singular = Form.reduced(slopes, form.denominator, form.source.derivative(place))
        return regular, singular.scaled(self._scalars[SIDE])

    def is_layered(self, form: Form) -> bool:
        polynomials = (form.denominator, *form.parts.values())
        return any(own.degrees()[place] > 0 for own in polynomials for place in self._layered)

    def order(self, form: Form) -> int:
        """In space; −1 without an unknown."""
        axes = [self._variables.index(axis) for axis in self._axes]
        powers = (own for part in form.operator.parts.values() for own in part.monoms())
        return max((int(sum(own[axis] for axis in axes)) for own in powers), default=-1)

    def _partial(self, form: Form, *variables: str) -> Form:
        for variable in variables:
            regular, singular = self.split(form)
            form = super()._partial(regular if variable in self._axes else form, variable)
            if variable in self._axes:
                self.differentiated.append(singular)
                form += regular.scaled(self._normal[variable]).scaled(self._scalars[SIDE])
        return form

    def _times(self, left: Form, right: Form, node: tree.Node) -> Form:
        form, factor = (left, right) if left.has_unknown else (right, left)
        if form.has_unknown and self.is_layered(factor):
            form, singular = self.split(form)
            self.multiplied.append(singular)
        return super()._times(form, factor, node)


def continuities(system: ParsedSystem, layered: Collection[str]) -> Iterator[Continuity]:
    """Of a system whose `layered` parameters are symbolic."""
    for text in system.equations:
        reader = _Distributions(system, layered)
        node = parse_equation(text, system.names, system.variables).residual
        regular, fluxes = zip(*map(reader.split, entries(reader.evaluate(node))), strict=True)
        top = max(map(reader.order, regular)) - 1
        has_flux = any(reader.order(flux) == top for flux in fluxes)
        found = [(form, False) for form in (*reader.differentiated, *fluxes)]
        for form in reader.multiplied:
            # In `k*u_xx`, either u_x or k*u_x may be what is continuous.
            is_bare = top > 0 and not reader.is_layered(form)
            found.append((form, reader.order(form) == top and (has_flux or is_bare)))
        for form, is_doubtful in found:
            if form.has_unknown:
                yield Continuity(relation_of(system, form, node.span), text * is_doubtful)
