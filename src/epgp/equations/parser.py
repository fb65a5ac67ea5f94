"""A tokenizer and a recursive-descent parser for equations.

    equation = sum ["=" sum]
    sum      = product {("+" | "-") product}
    product  = signed {("*" | "/") signed}         the "*" may be left out between number and name
    signed   = ("+" | "-") signed | derived [("^" | "**") signed]
    derived  = atom {subscript | "'"} ["(" sums ")"]   the arguments belong to a name, as in T'(0)
    atom     = number | date | name | name "(" sums ")" | "(" sum ")" | "[" sums "]"

Sums and products are flat, so only brackets, signs and powers deepen the tree.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from epgp.equations import limits, tree
from epgp.equations.numbers import DATE, DECIMAL, read_date, read_decimal
from epgp.equations.tree import Node, Span
from epgp.equations.variables import TIME_NAMES, primed
from epgp.errors import EquationError

IMAGINARY_UNIT = "i"

# Python counts superscript digits as letters, which would make `c²` a name.
_LETTER = r"[^\W\d_²³¹⁰⁴-⁹]"
_WORD = rf"{_LETTER}(?:{_LETTER}|[0-9])*"
_SUFFIX = rf"_(?:{_LETTER}|[0-9])+"
NAME = re.compile(rf"{_WORD}(?:{_SUFFIX})*")

_SUBSCRIPT = rf"{_SUFFIX}|_\{{\w+\}}"
_TOKEN = re.compile(
    rf"(?P<space>\s+)|(?P<date>{DATE})|(?P<number>{DECIMAL})|(?P<name>{NAME.pattern})"
    rf"|(?P<subscript>{_SUBSCRIPT})|(?P<mark>\*\*|==|[-+*/^=()\[\],'−·′’])"
)
_SPELLINGS = {"**": "^", "==": "=", "−": "-", "·": "*", "′": "'", "’": "'"}
_CLOSING = {"(": ")", "[": "]"}
_BREAK = re.compile(r"[;()\[\]]|\n\s*(?=(?P<line>[^;\n]*))")
# No equation starts with one of the first, but it may with a minus sign.
_OPERATORS, _MINUS = tuple("+*/^=·"), tuple("-−")


@dataclass(frozen=True)
class _Token:
    kind: str  # "number", "date", "name", "subscript", "end", or the punctuation mark itself
    text: str
    span: Span


def split_equations(text: str) -> list[str]:
    """Cut at each `;`, and at each line break that is not inside brackets or beside an operator."""
    pieces, start, depth = [], 0, 0
    for mark in _BREAK.finditer(text):
        if mark[0] in "([":
            depth += 1
            limits.NESTING.check(depth)
        elif mark[0] in ")]":
            depth -= 1
        elif mark[0] == ";" or (depth <= 0 and not _runs_on(text[start : mark.start()], mark)):
            pieces.append(text[start : mark.start()])
            start, depth = mark.end(), 0
        limits.LENGTH.check(mark.start())
    return [" ".join(piece.split()) for piece in [*pieces, text[start:]] if piece.strip()]


def _runs_on(before: str, line_break: re.Match[str]) -> bool:
    """Whether the line after a break continues the text `before` it."""
    before, after = before.strip(), line_break["line"]
    if before.endswith((*_OPERATORS, *_MINUS)) or after.startswith(_OPERATORS):
        return True
    if before and after.startswith(_MINUS) and ("=" in before) != ("=" in after):
        raise EquationError(
            f"The line `{after.strip():.60}` may continue the one above it, or stand alone. To "
            "continue it, end that line with the sign; else end it with `;`."
        )
    return False


def parse_expression(
    text: str | Span, names: Collection[str] = (), variables: Sequence[str] = ()
) -> Node:
    """The tree of one expression, which may be a span of a longer text.

    An underscore starts a subscript unless it is part of one of the declared `names` (`mu_0`).
    A subscript is cut into `variables` or, without those, into names of time such as `tau`. The
    rest is cut into letters, each with any digits after it.
    """
    parser = _Parser(text, names, variables)
    node = parser.sum()
    parser.finish()
    return node


def parse_equation(
    text: str | Span, names: Collection[str] = (), variables: Sequence[str] = ()
) -> tree.Equation:
    """The tree of `left = right`. An expression alone means `expression = 0`."""
    parser = _Parser(text, names, variables)
    first = parser.next
    left = parser.sum()
    right = parser.sum() if parser.accept("=") else tree.Number(parser.next.span, Fraction(0))
    parser.finish()
    return tree.Equation(parser.since(first), left, right)


def names_in(text: str, names: Collection[str]) -> set[str]:
    """The names in any text, without subscripts unless those are part of the declared `names`."""
    return {_stem(word, names) for word in NAME.findall(text)}


def _stem(word: str, names: Collection[str]) -> str:
    declared = (name for name in names if (word + "_").startswith(name + "_"))
    return max(declared, key=len, default=word.partition("_")[0])


def _tokens(span: Span, names: Collection[str]) -> Iterator[_Token]:
    text, position = span.source, span.start
    while position < span.end:
        limits.LENGTH.check(position)
        match = _TOKEN.match(text, position, span.end)
        if match is None:
            raise Span(text, position, position + 1).error(
                f"The character {text[position]!r} has no meaning here. Write equations such as "
                "`u_tt = c^2*u_xx`, with names, numbers, brackets and + - * / ^."
            )
        word, kind = match[0], str(match.lastgroup)
        if kind == "name":
            word = _stem(word, names)
        elif kind == "mark":
            kind = _SPELLINGS.get(word, word)
        if kind != "space":
            yield _Token(kind, word, Span(text, position, position + len(word)))
        position += len(word)
    yield _Token("end", "", Span(text, position, position))


class _Parser:
    def __init__(self, text: str | Span, names: Collection[str], variables: Sequence[str]) -> None:
        span = Span(text, 0, len(text)) if isinstance(text, str) else text
        self.tokens = _tokens(span, [name for name in names if "_" in name])
        self.previous = self.next = next(self.tokens)
        self.depth, self.primed = 0, primed(variables)
        words = variables or [name for name in TIME_NAMES if name[1:]]
        longest_first = sorted(map(re.escape, words), key=len, reverse=True)
        self.variable = re.compile("|".join([*longest_first, rf"{_LETTER}[0-9]*"]))

    def advance(self) -> _Token:
        self.previous, self.next = self.next, next(self.tokens, self.next)
        return self.previous

    def accept(self, *kinds: str) -> _Token | None:
        return self.advance() if self.next.kind in kinds else None

    def since(self, first: _Token) -> Span:
        return first.span.to(self.previous.span)

    def finish(self) -> None:
        span = self.next.span
        if self.next.kind in ("name", "number", "(", "["):
            raise span.error(f"An operator is missing before `{span.text}`. Products need `*`.")
        if self.next.kind == "=":
            raise span.error("This `=` is one too many. Put `;` between equations.")
        if self.next.kind != "end":
            raise span.error(f"`{span.text}` is out of place. Remove it, or check the brackets.")

    def sum(self) -> Node:
        first = self.next
        terms = [self.product()]
        while sign := self.accept("+", "-"):
            term = self.product()
            terms.append(tree.Negation(term.span, term) if sign.kind == "-" else term)
        return terms[0] if len(terms) == 1 else tree.Sum(self.since(first), tuple(terms))

    def product(self) -> Node:
        first = self.next
        factors = [self.signed()]
        while True:
            if self.accept("/"):
                divisor = self.signed()
                factors.append(tree.Reciprocal(divisor.span, divisor))
            elif self.accept("*") or (self.previous.kind, self.next.kind) == ("number", "name"):
                factors.append(self.signed())
            elif len(factors) == 1:
                return factors[0]
            else:
                return tree.Product(self.since(first), tuple(factors))

    def signed(self) -> Node:
        self.depth += 1
        limits.NESTING.check(self.depth)
        first = self.next
        if self.accept("+", "-"):
            node = self.signed()
            if first.kind == "-":
                node = tree.Negation(self.since(first), node)
        else:
            node = self.derived()
            if self.accept("^"):
                exponent = self.signed()
                node = tree.Power(self.since(first), node, exponent)
        self.depth -= 1
        return node

    def derived(self) -> Node:
        first = self.next
        operand = self.atom()
        variables, is_primed = list[str](), True
        while mark := self.accept("subscript", "'"):
            is_primed &= mark.kind == "'"
            for variable in [self.primed] if mark.kind == "'" else self.subscript(mark, first):
                variables.append(variable)
                limits.ORDER.check(len(variables))
        if not variables:
            return operand
        if isinstance(operand, tree.Name) and (bracket := self.accept("(")):
            arguments = self.bracketed(bracket)
            operand = tree.Call(self.since(first), operand.name, arguments)
        return tree.Derivative(self.since(first), operand, tuple(variables), is_primed)

    def subscript(self, mark: _Token, first: _Token) -> Iterator[str]:
        letters, position = mark.text.strip("_{}"), 0
        while position < len(letters):
            match = self.variable.match(letters, position)
            if match is None:
                span = self.since(first)
                raise span.error(
                    f"The subscript of `{span.text}` is not made of variables. If this is one "
                    "name, list it in `parameters` or `unknowns`.",
                    "parameters",
                    "unknowns",
                )
            yield match[0]
            position = match.end()

    def atom(self) -> Node:
        token = self.advance()
        if token.kind == "number":
            return tree.Number(token.span, read_decimal(token.text))
        if token.kind == "date":
            return tree.Number(token.span, read_date(token.text))
        if token.kind == "name":
            if bracket := self.accept("("):
                arguments = self.bracketed(bracket)
                return tree.Call(self.since(token), token.text, arguments)
            return tree.Name(token.span, token.text)
        if token.kind in _CLOSING:
            entries = self.bracketed(token)
            if token.kind == "(" and len(entries) == 1:
                return entries[0]
            return tree.Vector(self.since(token), entries)
        where = "at the end" if token.kind == "end" else f"before `{token.span.text}`"
        raise token.span.error(f"A name, a number or a bracket is missing {where}.")

    def bracketed(self, opening: _Token) -> tuple[Node, ...]:
        entries = [self.sum()]
        while self.accept(","):
            entries.append(self.sum())
        closing = _CLOSING[opening.kind]
        if not self.accept(closing):
            if self.next.kind in ("name", "number", "(", "["):
                self.finish()
            raise opening.span.error(f"This bracket is never closed. Add `{closing}`.")
        return tuple(entries)
