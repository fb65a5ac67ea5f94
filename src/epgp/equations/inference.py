"""Working out the variables and the unknowns when the user does not list them."""

from collections.abc import Collection, Sequence

from epgp.equations import tree
from epgp.equations.parser import IMAGINARY_UNIT
from epgp.equations.tree import Node
from epgp.equations.variables import DEFAULT_TIME, in_standard_order, space_names

DIFFERENTIAL_OPERATORS = ("laplace", "grad", "div", "curl")


def infer_variables(residuals: Sequence[Node]) -> tuple[str, ...]:
    """The variables that appear in subscripts and primes."""
    found: set[str] = set()
    for node in _all_nodes(residuals):
        if isinstance(node, tree.Derivative):
            found.update(node.variables)
        elif isinstance(node, tree.Call) and node.function in DIFFERENTIAL_OPERATORS:
            raise node.span.error(
                f"`{node.function}` needs to know the variables. List them, as in "
                'variables="t x y".',
                "variables",
            )
    return in_standard_order(found)


def has_only_primes(residuals: Sequence[Node]) -> bool:
    """Whether no derivative names its variable."""
    derivatives = (node for node in _all_nodes(residuals) if isinstance(node, tree.Derivative))
    return all(node.is_primed for node in derivatives)


def source_variables(residuals: Sequence[Node], declared: Collection[str]) -> set[str]:
    """The variables among t, x, y and z that are mentioned, but neither declared nor
    differentiated."""
    nodes = _all_nodes(residuals)
    derivatives = [node for node in nodes if isinstance(node, tree.Derivative)]
    differentiated = {n.name for n in _all_nodes(derivatives) if isinstance(n, tree.Name)}
    mentioned = {node.name for node in nodes if isinstance(node, tree.Name)}
    return (mentioned & {DEFAULT_TIME, "x", "y", "z"}) - differentiated - set(declared)


def infer_unknowns(
    residuals: Sequence[Node], variables: Sequence[str], parameters: Collection[str]
) -> tuple[str, ...]:
    """The differentiated names in order of appearance, with vectors split into components."""
    axes = space_names(variables)
    nodes = _all_nodes(residuals)
    names = dict.fromkeys(node.name for node in nodes if isinstance(node, tree.Name))
    constant_vectors = {
        name for name in names if axes and all(name + axis in parameters for axis in axes)
    }
    differentiated = {
        inner.name
        for node in nodes
        if _differentiates(node)
        for inner in tree.walk(node)
        if isinstance(inner, tree.Name)
    } - {*parameters, *constant_vectors, *variables, "pi"}

    scalars = [*parameters, *variables, "pi", *({IMAGINARY_UNIT} - differentiated)]
    known = dict.fromkeys(scalars, False) | dict.fromkeys(constant_vectors, True)
    shapes = _VectorInference(known, planar=len(axes) == 2)
    shapes.settle(nodes)
    unknowns = [
        name + suffix
        for name in names
        if name in differentiated
        for suffix in (axes if shapes.known.get(name) else [""])
    ]
    return tuple(dict.fromkeys(unknowns))


def flux_factors(residuals: Sequence[Node]) -> set[str]:
    """The names that are differentiated only as factors of a derivative, as `k` in `(k*u_x)_x`."""
    inside: set[str] = set()
    own: set[str] = set()

    def visit(node: Node, is_differentiated: bool, is_factor: bool) -> None:
        if isinstance(node, tree.Name) and is_differentiated:
            (inside if is_factor else own).add(node.name)
        if _differentiates(node):
            is_differentiated, is_factor = True, False
        elif isinstance(node, tree.Product):
            is_factor |= any(map(_differentiates, tree.walk(node)))
        for child in tree.children(node):
            visit(child, is_differentiated, is_factor)

    for residual in residuals:
        visit(residual, False, False)
    return inside - own


def _differentiates(node: Node) -> bool:
    is_operator = isinstance(node, tree.Call) and node.function in DIFFERENTIAL_OPERATORS
    return is_operator or isinstance(node, tree.Derivative)


def _all_nodes(residuals: Sequence[Node]) -> list[Node]:
    return [node for residual in residuals for node in tree.walk(residual)]


class _VectorInference:
    """Which names are vectors: in `B_t = -curl(E)`, `E` must be one, and so must `B`.

    A shape is True for a vector, False for a scalar and None while it is open. The first
    conclusion about a name stands; evaluation reports any contradiction, with its place.
    """

    def __init__(self, known: dict[str, bool], planar: bool) -> None:
        self.known = known
        self.planar = planar

    def settle(self, nodes: Sequence[Node]) -> None:
        self.propagate(nodes)
        # In the plane, curl takes either shape. With no other evidence it takes a vector.
        for node in reversed(nodes):
            if isinstance(node, tree.Call) and node.function == "curl" and self.of(node) is None:
                self.require(node.arguments[0], True)
                self.propagate(nodes)

    def propagate(self, nodes: Sequence[Node]) -> None:
        count = -1
        while count != len(self.known):
            count = len(self.known)
            for node in nodes:
                self.constrain(node)

    def constrain(self, node: Node) -> None:
        match node:
            case tree.Sum() if (shape := self.of(node)) is not None:
                self.require(node, shape)
            case tree.Call(function="curl") if self.planar:
                pass
            case tree.Call(function="div" | "curl" | "dot" | "cross"):
                for argument in node.arguments:
                    self.require(argument, True)
            case tree.Call(function="grad") | tree.Vector():
                for child in tree.children(node):
                    self.require(child, False)

    def of(self, node: Node) -> bool | None:
        match node:
            case tree.Name():
                return self.known.get(node.name)
            case tree.Number(value=0):
                return None
            case tree.Vector() | tree.Call(function="grad"):
                return True
            case tree.Call(function="curl") if self.planar:
                inner = self.of(node.arguments[0])
                return None if inner is None else not inner
            case tree.Call(function="curl" | "cross"):
                return not self.planar
            case tree.Product():
                shapes = [self.of(factor) for factor in node.factors]
                return True if True in shapes else None if None in shapes else False
            case tree.Sum() | tree.Derivative() | tree.Negation() | tree.Call(function="laplace"):
                return next((s for s in map(self.of, tree.children(node)) if s is not None), None)
        return False

    def require(self, node: Node, shape: bool) -> None:
        match node:
            case tree.Name():
                self.known.setdefault(node.name, shape)
            case tree.Call(function="curl") if self.planar:
                self.require(node.arguments[0], not shape)
            case tree.Product() if not any(map(self.of, node.factors)):
                open_factors = [factor for factor in node.factors if self.of(factor) is None]
                if open_factors:
                    self.require(open_factors[-1], shape)
            case tree.Sum() | tree.Derivative() | tree.Negation() | tree.Call(function="laplace"):
                for child in tree.children(node):
                    self.require(child, shape)
