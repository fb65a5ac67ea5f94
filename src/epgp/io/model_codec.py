"""A fit as JSON and arrays, and back. Only the classes listed here are ever built."""

import dataclasses
import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np
import sympy

from epgp.arrays import Array
from epgp.basis.exponentials import Exponentials
from epgp.basis.frame import Frame
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.system import System
from epgp.compute.features import Probe
from epgp.inference.closing.shortfall import Miss, Shortfall
from epgp.inference.coefficients.estimates import Alternative, Coefficients, Estimate
from epgp.inference.fields import FeatureField, Field
from epgp.inference.fitted import Fitted
from epgp.inference.kernel_field import KernelField
from epgp.inference.observations import NoiseGroup
from epgp.inference.readings import Readings
from epgp.labels import Labels
from epgp.pde import PDE, Unknown
from epgp.priors.kernels.bessel import EllipsoidMeasure
from epgp.priors.kernels.gaussian import GaussianMeasure
from epgp.priors.kernels.kernel import Kernel

# The tags are part of the file format: a class may be renamed, but its tag may not.
CLASSES: dict[str, type] = {
    "fit": Fitted,
    "system": System,
    "frame": Frame,
    "unknown": Unknown,
    "labels": Labels,
    "feature-field": FeatureField,
    "kernel-field": KernelField,
    "kernel": Kernel,
    "gaussian-measure": GaussianMeasure,
    "ellipsoid-measure": EllipsoidMeasure,
    "exponentials": Exponentials,
    "polynomial-matrix": PolynomialMatrix,
    "probe": Probe,
    "readings": Readings,
    "noise-group": NoiseGroup,
    "coefficients": Coefficients,
    "estimate": Estimate,
    "alternative": Alternative,
    "shortfall": Shortfall,
    "miss": Miss,
}
_TAGS = {kind: tag for tag, kind in CLASSES.items()}
MAX_DEGREE = 200


class Encoder:
    """Collects the `arrays` that the JSON refers to by number."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._numbers: dict[int, int] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "value": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, tuple | list):
            return [self.encode(item) for item in value]
        if isinstance(value, np.ndarray):
            if self._numbers.setdefault(id(value), len(self.arrays)) == len(self.arrays):
                self.arrays.append(value)
            return {"type": "array", "number": self._numbers[id(value)]}
        if isinstance(value, PDE):
            return self._pde(value)
        if isinstance(value, sympy.MatrixBase):
            return _operator_tables(value)
        fields = {f.name: self.encode(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return {"type": _TAGS[type(value)], **fields}

    def _pde(self, pde: PDE) -> dict[str, Any]:
        parameters = [
            [name, self.encode(value) if isinstance(value, Unknown) else str(value)]
            for name, value in pde.parameters.items()
        ]
        names = {key: list(getattr(pde, key)) for key in ("equations", "variables", "unknowns")}
        return {"type": "pde", **names, "parameters": parameters}


def _operator_tables(matrix: sympy.MatrixBase) -> dict[str, Any]:
    """Each entry as a numerator and a denominator, which list [powers, coefficient]."""
    symbols = sorted(matrix.free_symbols, key=str)

    def table(polynomial: sympy.Expr) -> list[list[Any]]:
        terms = sympy.Poly(polynomial, *symbols).terms() if symbols else [((), polynomial)]
        return [[list(powers), str(sympy.Rational(factor))] for powers, factor in terms]

    return {
        "type": "operator",
        "shape": list(matrix.shape),
        "symbols": [symbol.name for symbol in symbols],
        "entries": [list(map(table, sympy.fraction(sympy.together(e)))) for e in matrix],
    }


def _rational(text: str) -> Fraction:
    numerator, _, denominator = text.partition("/")
    return Fraction(int(numerator), int(denominator or 1))


def _operator(node: dict[str, Any]) -> sympy.ImmutableMatrix:
    symbols = [sympy.Symbol(name) for name in node["symbols"]]

    def term(powers: list[int], factor: str) -> sympy.Expr:
        if not all(type(power) is int and 0 <= power <= MAX_DEGREE for power in powers):
            raise ValueError("an operator has an impossible degree")
        monomial = (symbol**power for symbol, power in zip(symbols, powers, strict=True))
        return sympy.Mul(sympy.Rational(*_rational(factor).as_integer_ratio()), *monomial)

    entries = [
        sympy.Add(*(term(*t) for t in above)) / sympy.Add(*(term(*t) for t in below))
        for above, below in node["entries"]
    ]
    rows, columns = node["shape"]
    if not (type(rows) is type(columns) is int and 0 < rows * columns == len(entries)):
        raise ValueError("an operator has the wrong shape")
    return sympy.ImmutableMatrix(rows, columns, entries)


@cache
def _hints(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


def _conforms(value: Any, hint: Any) -> bool:
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(_conforms(value, part) for part in parts)
    if origin is Literal:
        return value in parts
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        parts = parts[:1] * len(value) if parts[-1] is ... else parts
        return len(parts) == len(value) and all(map(_conforms, value, parts))
    if hint == Array:
        return isinstance(value, np.ndarray)
    return isinstance(
        value, {Field: FeatureField | KernelField, float: int | float}.get(hint, hint)
    )


class Decoder:
    def __init__(self, array: Callable[[int], Array]) -> None:
        self._array = array
        self._pdes: dict[str, PDE] = {}

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return tuple(map(self.decode, node))
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "float":
                return float(node["value"])
            case "array":
                return self._array(node["number"])
            case "operator":
                return _operator(node)
            case "pde":
                return self._pde(node)
        kind = CLASSES[node["type"]]
        fields = {name: self.decode(value) for name, value in node.items() if name != "type"}
        for name, value in fields.items():
            if not _conforms(value, _hints(kind)[name]):
                raise ValueError(f"the {name} of a {node['type']} has the wrong type")
        return kind(**fields)

    def _pde(self, node: dict[str, Any]) -> PDE:
        if (key := repr(node)) not in self._pdes:
            equations, variables, unknowns = (
                list(map(str, node[name])) for name in ("equations", "variables", "unknowns")
            )
            parameters = {
                name: _rational(value) if isinstance(value, str) else self.decode(value)
                for name, value in node["parameters"]
            }
            self._pdes[key] = PDE(
                equations, variables=variables, unknowns=unknowns, parameters=parameters
            )
        return self._pdes[key]
