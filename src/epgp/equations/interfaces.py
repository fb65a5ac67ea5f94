"""What equations in flux form ask of a field across an interface.

Where f jumps, its derivative along an axis a has the singular part δ·nₐ·[f]. The singular part of
each equation must vanish, and so must any that is differentiated again in space or multiplied by a
factor that may jump too: a coefficient with layers, or the field itself.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from epgp.equations import expressions, tree
from epgp.equations.conditions import relation_of
from epgp.equations.evaluation import SIDE, entries
from epgp.equations.expressions import number, product, total
from epgp.equations.forms import Form
from epgp.equations.residuals import ResidualEvaluator, reading, readings_in, with_readings
from epgp.equations.statements import Relation
from epgp.equations.system import ParsedSystem


@dataclass(frozen=True, eq=False)
class Continuity:
    """A jump condition on an interface. If its equation can be read in two ways, `doubt` is that
    equation's text."""

    relation: Relation
    doubt: str = ""


class _Distributions(ResidualEvaluator):
    """Evaluates an equation in the sense of distributions, with the side's symbol for δ.

    It collects the singular parts that must vanish: those that are `differentiated` again, and
    those that are `multiplied` by a factor that may jump, each with whether that factor has layers.
    """

    def __init__(self, system: ParsedSystem, layered: Collection[str]) -> None:
        super().__init__(system.variables, system.unknowns, system.parameters)
        places = {name: len(system.variables) + n for n, name in enumerate(system.learned)}
        self._delta_place, self._layered = places[SIDE], {places[name] for name in layered}
        self.differentiated: list[Form] = []
        self.multiplied: list[tuple[Form, bool]] = []

    def split(self, form: Form) -> tuple[Form, Form]:
        """The regular part, and the factor of δ."""
        place = self._delta_place
        parts = {key: part.subs({place: 0}) for key, part in form.parts.items()}
        source = form.source.substituted({place: expressions.ZERO})
        slopes = {key: part.derivative(place) for key, part in form.parts.items()}
        singular = Form.reduced(slopes, form.denominator, form.source.derivative(place))
        return Form.reduced(parts, form.denominator, source), singular

    def jump(self, form: Form) -> Form:
        """The jump of a form across the interface.

        There a reading is the mean of its two sides, and the side's symbol is ±2. The value on one
        side is therefore the mean plus that symbol times a quarter of the jump.
        """
        side, sides = self._scalars[SIDE], {}
        for place in readings_in(form.source):
            jump = self.read(self.rows[place].scaled(side))
            sides[place] = total(reading(place), product(number(0.25), side.known, jump))
        return replace(form, source=with_readings(form.source, sides)).scaled(side)

    def _linear_parts(self, form: Form) -> list[Form]:
        return [form, *(self.rows[place] for place in readings_in(form.source))]

    def is_layered(self, form: Form) -> bool:
        polynomials = (
            p for f in self._linear_parts(form) for p in (f.denominator, *f.parts.values())
        )
        has_factor = any(p.degrees()[place] > 0 for p in polynomials for place in self._layered)
        return has_factor or bool(self._layered & form.source.symbols)

    def order(self, form: Form) -> int:
        """The order of the highest derivative in space; −1 without an unknown."""
        axes = [self._variables.index(axis) for axis in self._axes]
        parts = (part for own in self._linear_parts(form) for part in own.operator.parts.values())
        powers = (own for part in parts for own in part.monoms())
        return max((int(sum(own[axis] for axis in axes)) for own in powers), default=-1)

    def _regular(self, form: Form, is_layered: bool) -> Form:
        regular, singular = self.split(form)
        self.multiplied.append((singular, is_layered))
        return regular

    def _as_reading(self, form: Form) -> Form:
        regular, singular = map(super()._as_reading, self.split(form))
        return regular + singular.scaled(self._scalars[SIDE])

    def _argument(self, node: tree.Node, role: str) -> Form:
        return self._as_reading(self._regular(self.scalar(node, role), False))

    def _partial(self, form: Form, *variables: str) -> Form:
        for variable in variables:
            regular, singular = self.split(form)
            form = super()._partial(regular if variable in self._axes else form, variable)
            if variable in self._axes:
                self.differentiated.append(singular)
                form += regular.scaled(self._normal[variable]).scaled(self._scalars[SIDE])
        return form

    def _times(self, left: Form, right: Form, node: tree.Node) -> Form:
        def factor(form: Form, other: Form) -> Form:
            may_jump = (is_layered := self.is_layered(other)) or self._is_field(other)
            return self._regular(form, is_layered) if may_jump and self._is_field(form) else form

        return super()._times(factor(left, right), factor(right, left), node)


def continuities(system: ParsedSystem, layered: Collection[str]) -> Iterator[Continuity]:
    """The conditions at the interfaces of a system whose `layered` parameters are symbolic."""
    for text, node in system.residuals.items():
        reader = _Distributions(system, layered)
        regular, fluxes = zip(*map(reader.split, entries(reader.evaluate(node))), strict=True)
        top = max(map(reader.order, regular)) - 1
        has_flux = any(reader.order(flux) == top for flux in fluxes)
        found = [(form, False) for form in (*reader.differentiated, *fluxes)]
        for form, by_layers in reader.multiplied:
            # In `k*u_xx`, either u_x or k*u_x may be what is continuous.
            is_bare = by_layers and top > 0 and not reader.is_layered(form)
            found.append((form, reader.order(form) == top and (has_flux or is_bare)))
        for form, is_doubtful in found:
            if reader.order(form) >= 0:
                relation = relation_of(system, reader.jump(form), reader, node.span)
                yield Continuity(relation, text * is_doubtful)
