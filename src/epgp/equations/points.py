"""Conditions as textbooks write them, with the place in brackets: `T'(0) = 0`, `u(x, 0) = x`."""

import re
from dataclasses import replace

from epgp.equations import tree
from epgp.equations.parser import names_in
from epgp.equations.system import ParsedSystem
from epgp.equations.tree import Node

_WORD = re.compile(r"([\w{}'′’]+)\s*(\(?)")


def has_places(system: ParsedSystem, text: str) -> bool:
    called = " ".join(word for word, bracket in _WORD.findall(text) if bracket)
    return any(map(system.is_unknown, names_in(called, system.names)))


def without_places(system: ParsedSystem, node: Node) -> tuple[Node, list[tuple[str, Node]]]:
    """The tree with bare unknowns, and for each the variable that it fixes and the value."""
    places = []

    def bare(part: Node) -> Node:
        if isinstance(part, tree.Call) and system.is_unknown(part.function):
            places.append(_place(system.variables, part))
            return tree.Name(part.span, part.function)
        return tree.mapped(part, bare)

    return bare(node), places


def _place(variables: tuple[str, ...], call: tree.Call) -> tuple[str, Node]:
    """The arguments that are variables stay free, so their order does not matter."""
    free = [name for name in variables if tree.Name(call.span, name) in call.arguments]
    fixed = [own for own in call.arguments if not (isinstance(own, tree.Name) and own.name in free)]
    if len(fixed) != 1 or len(free) != len(variables) - 1 or len(call.arguments) != len(variables):
        example = ", ".join(["0", *variables[1:]])
        raise call.span.error(
            f"`{call.span.text}` must fix one variable and name any others, as in "
            f"`{call.function}({example})`. A value at one point of a field is a row of data."
        )
    (variable,) = set(variables) - set(free)
    return variable, replace(fixed[0], span=call.span)
