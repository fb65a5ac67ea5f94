"""How large an input may be. Each limit is far above any system that can be solved."""

from dataclasses import dataclass

from epgp.errors import LimitError


@dataclass(frozen=True)
class Limit:
    """A named upper bound."""

    subject: str
    maximum: int

    def check(self, size: int) -> None:
        if size > self.maximum:
            raise LimitError(
                f"The {self.subject} is past the limit of {self.maximum}. "
                "Check the input for a slip, or simplify it."
            )


LENGTH = Limit("length of the text in characters", 200_000)
NESTING = Limit("nesting depth of brackets, signs and powers", 50)
ORDER = Limit("order of a derivative", 64)
EXPONENT = Limit("size of an exponent", 400)
DIGITS = Limit("number of digits in a coefficient", 1000)
TERMS = Limit("number of terms in an expanded expression", 2000)
VARIABLES = Limit("number of variables", 12)
UNKNOWNS = Limit("number of unknowns", 200)
EQUATIONS = Limit("number of equations", 1000)
CONDITIONS = Limit("number of conditions", 200)
LAYERS = Limit("number of layers", 64)
FORMULA = Limit("number of operations in a formula", 20_000)
