"""The syntax tree of an expression. It records what was written and attaches no meaning."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from epgp.errors import EquationError, Option

# The characters of the user's text that a message quotes.
_CONTEXT = 40


@dataclass(frozen=True)
class Span:
    """The characters `start:end` of `source`."""

    source: str
    start: int
    end: int

    @property
    def text(self) -> str:
        """The characters, shortened to fit in a message."""
        text = self.source[self.start : self.end]
        return text if len(text) <= _CONTEXT else text[:_CONTEXT] + "..."

    def to(self, last: "Span") -> "Span":
        return Span(self.source, self.start, last.end)

    def error(self, message: str, *options: Option) -> EquationError:
        """An error that shows the source with this span underlined."""
        left = max(0, self.start - _CONTEXT)
        end = min(self.end, self.start + _CONTEXT)
        excerpt = "".join(c if c.isprintable() else " " for c in self.source[left : end + _CONTEXT])
        marks = " " * (self.start - left) + "^" * max(1, end - self.start)
        return EquationError(f"{message}\n    {excerpt}\n    {marks}", *options)


@dataclass(frozen=True)
class _Located:
    span: Span = field(compare=False, repr=False)


@dataclass(frozen=True)
class Number(_Located):
    value: Fraction


@dataclass(frozen=True)
class Name(_Located):
    name: str


@dataclass(frozen=True)
class Derivative(_Located):
    """`operand` differentiated once by each of `variables`, repeats included."""

    operand: "Node"
    variables: tuple[str, ...]
    is_primed: bool = field(default=False, compare=False)  # written with primes alone


@dataclass(frozen=True)
class Call(_Located):
    function: str
    arguments: tuple["Node", ...]


@dataclass(frozen=True)
class Vector(_Located):
    entries: tuple["Node", ...]


@dataclass(frozen=True)
class Negation(_Located):
    operand: "Node"


@dataclass(frozen=True)
class Reciprocal(_Located):
    operand: "Node"


@dataclass(frozen=True)
class Sum(_Located):
    terms: tuple["Node", ...]


@dataclass(frozen=True)
class Product(_Located):
    factors: tuple["Node", ...]


@dataclass(frozen=True)
class Power(_Located):
    base: "Node"
    exponent: "Node"


Node = Number | Name | Derivative | Call | Vector | Negation | Reciprocal | Sum | Product | Power


@dataclass(frozen=True)
class Equation(_Located):
    left: Node
    right: Node

    @property
    def residual(self) -> Node:
        """Left side minus right side."""
        return Sum(self.span, (self.left, Negation(self.right.span, self.right)))


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Derivative() | Negation() | Reciprocal():
            return (node.operand,)
        case Call():
            return node.arguments
        case Vector():
            return node.entries
        case Sum():
            return node.terms
        case Product():
            return node.factors
        case Power():
            return (node.base, node.exponent)
    return ()


def mapped(node: Node, change: Callable[[Node], Node]) -> Node:
    """The node with each of its children changed."""
    parts: dict[str, Any] = {
        name: tuple(map(change, own)) if isinstance(own, tuple) else change(own)
        for name, own in vars(node).items()
        if name in ("operand", "arguments", "entries", "terms", "factors", "base", "exponent")
    }
    return replace(node, **parts)


def terms(node: Node) -> list[Node]:
    """The terms of a sum, each with its sign."""
    if isinstance(node, Negation):
        return [Negation(own.span, own) for own in terms(node.operand)]
    return [own for term in node.terms for own in terms(term)] if isinstance(node, Sum) else [node]


def walk(node: Node) -> Iterator[Node]:
    """`node` and everything below it, in reading order."""
    pending = [node]
    while pending:
        current = pending.pop()
        yield current
        pending.extend(reversed(children(current)))
