"""Steady problems on a line by spectral elements, for coefficients and shapes that vary in any way.

At each rate s, each unknown is a Legendre series on each piece of a mesh, and the equations hold at
Gauss's points. A piece's solutions are fixed by their values at its ends, and one banded system
joins the pieces and meets the conditions. Pieces are halved until their last terms are negligible.
At a singular end the equation is also imposed just beside it, which only a bounded solution meets.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.polynomial import legendre
from scipy.linalg import solve_banded

from epgp.arrays import Array
from epgp.basis.piecewise import differentiation
from epgp.basis.polynomials import PolynomialMatrix
from epgp.basis.system import System
from epgp.equations.expressions import Expression
from epgp.precision import SLIGHT, TINY
from epgp.settings import MANY_STEPS
from epgp.solutions.responses.courses import NoResponse
from epgp.solutions.responses.loads import Evolution, Load
from epgp.solutions.responses.meshes import FormulaMesh, Mesh
from epgp.solutions.responses.segments import Row, rows_of
from epgp.solutions.responses.varying import Varying

# The pieces of all rates together, which bound the memory.
_MOST_PIECES = 30_000
# The share of a piece from a singular end at which the equation is imposed once more.
_BESIDE = 1e-7
# The relative residual that a stated condition may have at a singular end.
_MET = 1e-5


@cache
def _gauss(points: int) -> Array:
    return np.asarray((legendre.leggauss(points)[0] + 1) / 2)


@cache
def _integrals(points: int, order: int, size: int) -> Array:
    """(size, points + order): Legendre series whose derivative of that order is a Legendre
    polynomial or zero. They keep the equations well conditioned."""
    found = np.hstack(
        [np.eye(points + order, order), legendre.legint(np.eye(points), order, scl=0.5)]
    )
    return np.pad(found, ((0, size - len(found)), (0, 0)))


@cache
def _readers(shares: tuple[float, ...], size: int, orders: int) -> Array:
    """(orders, ..., size): the derivatives of a series at shares of a piece of width 1."""
    powers = legendre.legvander(2 * np.array(shares) - 1, size - 1)
    return np.array([powers @ differentiation(size, order) for order in range(orders)])


@dataclass(frozen=True, eq=False)
class SteadyLayer:
    """The steady problems in one layer. `sources` has each load's shape in each equation.

    The first loads have initial values, the `starts` (pieces, degrees, unknowns, loads) on the
    `mesh`. The responses start from rest, so −A·start is a further source.
    """

    outline: FormulaMesh
    sources: Sequence[Sequence[Expression]]
    mesh: Mesh
    starts: Array

    @property
    def medium(self) -> Varying:
        return self.outline.medium

    @property
    def size(self) -> int:
        """The length of the series."""
        return int(self.outline.size + self.medium.orders.max())

    @cached_property
    def jets(self) -> list[tuple[int, int]]:
        """The derivatives that are continuous: their orders and their unknowns."""
        return [(k, unknown) for unknown, top in enumerate(self.medium.orders) for k in range(top)]

    def start(self, mesh: Mesh, shares: Array, orders: int) -> Array:
        """(orders, pieces, shares, unknowns, loads): the starts' derivatives."""
        coarse, shape = self.mesh, (orders, len(mesh.nodes), len(shares), *self.starts.shape[2:])
        series = self.starts.reshape(*self.starts.shape[:2], -1)
        if not series.any():
            return np.zeros(shape)
        size = np.flatnonzero(series.any(axis=(0, 2)))[-1] + 1
        own = np.searchsorted(coarse.ends[:, 1], mesh.ends.mean(axis=1))
        # The places themselves are too coarsely rounded for a narrow piece.
        within = mesh.ends[:, :1] - coarse.ends[own, :1] + np.outer(mesh.widths, shares)
        within /= coarse.widths[own, None]
        powers = legendre.legvander(2 * within - 1, size - 1)
        slopes = (differentiation(size, order) @ series[:, :size] for order in range(orders))
        units = coarse.widths[:, None, None]
        found = [powers @ (slope / units**k)[own] for k, slope in enumerate(slopes)]
        return np.reshape(found, shape)

    def _equations(self, mesh: Mesh, shares: Array) -> tuple[Array, Array]:
        """The collocation equations at some shares of each piece: their rows (pieces, shares,
        equations, ·) on the weights of the `_integrals`, and their right sides for each load."""
        medium, outline = self.medium, self.outline
        places = outline.inside(mesh.places(shares), mesh.ends)
        constant, timed = medium.at(places)
        terms = constant + outline.rates[mesh.nodes, None, None, None] * timed
        terms /= (mesh.widths ** np.arange(len(terms))[:, None])[..., None, None, None]
        sizes = np.abs(terms).max(axis=(0, -1))[..., None]
        terms, readers = terms / sizes, _readers(tuple(shares), self.size, len(terms))
        rows = []
        for unknown, order in enumerate(medium.orders):
            own = (readers @ _integrals(outline.size, order, self.size)).swapaxes(0, 1)
            factors = terms[..., unknown].transpose(2, 1, 3, 0).reshape(len(shares), -1, len(terms))
            rows.append((factors @ (own + 0j)).reshape(len(shares), len(places), -1, own.shape[2]))
        wanted = np.zeros((*sizes.shape[:3], len(self.sources)))
        for load, shapes in enumerate(self.sources):
            for row, shape in enumerate(shapes):
                wanted[..., row, load] = medium.evaluated(shape, places)
        start = self.start(mesh, shares, len(terms))
        wanted[..., : start.shape[-1]] -= np.einsum("kesiu,kesul->esil", constant, start)
        return np.concatenate(rows, axis=3).swapaxes(0, 1), wanted / sizes

    @cached_property
    def _clamps(self) -> Array:
        """(2, half of the jets, weights): the lower derivatives at each end of a piece."""
        points, orders = self.outline.size, self.medium.orders
        readers, found = _readers((0.0, 1.0), self.size, orders.max()), []
        for k, unknown in ((k, own) for k, own in self.jets if 2 * k < orders[own]):
            each = (readers[k] @ _integrals(points, order, self.size) for order in orders)
            found.append(np.hstack([own * (n == unknown) for n, own in enumerate(each)]))
        return np.stack(found, axis=1)

    def is_singular(self, side: int) -> bool:
        count = len(self.medium.singular[side])
        if count and 2 * count != len(self.jets):
            raise NoResponse("Only some of the equations are singular at an end.")
        return bool(count)

    def solutions(self, mesh: Mesh) -> Array:
        """(pieces, size, unknowns, jets + loads): on each piece, the series with one of the lower
        derivatives at an end equal to 1, and a particular one for each load."""
        points, count, free = self.outline.size, len(mesh.nodes), len(self.jets)
        rows, wanted = self._equations(mesh, _gauss(points))
        matrix = np.empty((count, rows.shape[3], rows.shape[3]), dtype=complex)
        targets = np.zeros((count, rows.shape[3], free + len(self.sources)), dtype=complex)
        matrix[:, :free], targets[:, :free, :free] = self._clamps.reshape(free, -1), np.eye(free)
        matrix[:, free:] = rows.reshape(count, -1, rows.shape[3])
        targets[:, free:, free:] = wanted.reshape(count, -1, len(self.sources))
        for side in filter(self.is_singular, (0, 1)):
            own = np.flatnonzero(mesh.ends[:, side] == self.mesh.ends[-side, side])
            if not len(own):
                continue
            rows, wanted = self._equations(mesh.take(own), np.array([abs(side - _BESIDE)]))
            singular, half = self.medium.singular[side], side * free // 2 + np.arange(free // 2)
            matrix[own[:, None], half] = rows[:, 0, singular]
            targets[own[:, None], half, free:] = wanted[:, 0, singular]
        weights, found = np.linalg.solve(matrix, targets), []
        for order in self.medium.orders:
            part, weights = np.split(weights, [points + order], axis=1)
            found.append((_integrals(points, order, self.size) @ part.view(float)).view(complex))
        return np.stack(found, axis=2)

    def at_end(self, mesh: Mesh, series: Array, side: int, orders: int) -> Array:
        """(orders, pieces, unknowns, columns): the derivatives of some series at one end."""
        readers = _readers((side,), self.size, orders)[:, 0]
        units = mesh.widths ** np.arange(orders)[:, None]
        return np.asarray(np.tensordot(readers, series, (1, 1)) / units[..., None, None])

    def read(self, mesh: Mesh, series: Array, side: int, operator: PolynomialMatrix) -> Array:
        """(pieces, rows, columns): an operator at one end, on series whose last columns are the
        loads'. Those include their starts."""
        axis, rates = self.medium.segment.axis, self.outline.rates[mesh.nodes]
        in_space, in_time = operator.exponents[:, axis], operator.exponents[:, 1 - axis]
        jets = self.at_end(mesh, series, side, in_space.max() + 1)[in_space]
        jets *= (rates ** in_time[:, None])[..., None, None]
        start = self.start(mesh, np.array([float(side)]), in_space.max() + 1)[in_space, :, 0]
        loads = jets[..., -len(self.sources) :]
        loads[..., : start.shape[-1]] += start * (in_time == 0)[:, None, None, None]
        return np.asarray(np.einsum("tqu,teuc->eqc", operator.coefficients, jets))

    @property
    def has_fading_sources(self) -> bool:
        """Whether the sources vanish towards every open end."""
        if not len(sides := self.medium.segment.infinite_sides):
            return True
        sizes = np.abs(self._equations(self.mesh, np.linspace(0.1, 0.9, 9))[1])
        ends, tolerance = np.minimum(-sides, 0), 100 * self.outline.tolerance
        return bool((sizes[ends, ends] <= tolerance * sizes.max(axis=(0, 1))).all())

    @cached_property
    def continuity(self) -> PolynomialMatrix:
        """The operator that reads the `jets`."""
        orders, unknowns = np.transpose(self.jets)
        rows = np.eye(len(orders))[..., None] * np.eye(len(self.medium.orders))[unknowns]
        return PolynomialMatrix(np.outer(orders, np.arange(2) == self.medium.segment.axis), rows)


@dataclass(frozen=True, eq=False)
class SteadyProblems:
    """The steady problems of some `loads` on a whole line."""

    evolution: Evolution
    system: System
    layers: Sequence[SteadyLayer]
    loads: Sequence[Load]

    @cached_property
    def _rows(self) -> list[Row]:
        return rows_of(self.evolution, self.system, [own.medium.segment for own in self.layers])

    def _side(self, row: Row, place: int) -> int:
        segment = self.layers[place].medium.segment
        return int(row.point[0, segment.axis] == segment.ends[1])

    def _is_implied(self, row: Row) -> bool:
        """Whether a row lies on a singular end. It is then only checked, and not imposed, since
        boundedness already fixes the solution there."""
        return any(self.layers[n].is_singular(self._side(row, n)) for n in row.operators)

    def _values(self, row: Row) -> Array:
        """The row's value of each load."""
        position, values = self.system.frame.positions(row.point), self.system.values
        shapes = (load.walls.get(row.key) for load in self.loads)
        return np.array([shape(position, values)[0] if shape else 0.0 for shape in shapes])

    def _condition(
        self, row: Row, meshes: Sequence[Mesh], series: Sequence[Array]
    ) -> Iterator[tuple[int, Array, Array]]:
        """For each layer that a row touches: its index, each node's piece at the row, and the row's
        readings of the series on those pieces."""
        for place, operator in row.operators.items():
            side, mesh = self._side(row, place), meshes[place]
            own = _outermost(mesh, side)
            yield (
                place,
                own,
                self.layers[place].read(mesh.take(own), series[place][own], side, operator),
            )

    def _relations(
        self, meshes: Sequence[Mesh], series: Sequence[Array]
    ) -> Iterator[list[tuple[int, Array, Array]]]:
        """The equations that join the pieces: continuity, the ends and the walls' conditions.

        Each is a list of terms whose sum must vanish. A term has a layer, some pieces, and rows
        (pieces, rows, columns) on the weights of their `solutions`. A load's weight is 1.
        """
        for place, (layer, mesh, own) in enumerate(zip(self.layers, meshes, series, strict=True)):
            inner, free = np.flatnonzero(np.diff(mesh.nodes) == 0), len(layer.jets)
            before, after = (layer.read(mesh, own, side, layer.continuity) for side in (1, 0))
            yield [(place, inner, before[inner]), (place, inner + 1, -after[inner + 1])]
            segment = layer.medium.segment
            for side in (0, 1):
                if layer.is_singular(side) or 2 * side - 1 in segment.infinite_sides:
                    rows = np.eye(free, own.shape[3]).reshape(2, free // 2, -1)[side]
                    pieces = _outermost(mesh, side)
                    yield [(place, pieces, np.tile(rows + 0j, (len(pieces), 1, 1)))]
                elif np.isinf(segment.ends[side]):
                    raise NoResponse("An end has no condition.")
        for row in (own for own in self._rows if not self._is_implied(own)):
            terms = list(self._condition(row, meshes, series))
            terms[0][2][..., -len(self.loads) :] -= self._values(row)
            yield terms

    def _joined(self, meshes: Sequence[Mesh], series: Sequence[Array]) -> list[Array]:
        """For each layer, the series (pieces, size, unknowns, loads) that meet all relations."""
        free, loads = len(self.layers[0].jets), len(self.loads)
        # Weights and rows are numbered along each node's line, which makes the system banded.
        ranks = np.concatenate([mesh.nodes for mesh in meshes]).argsort(kind="stable").argsort()
        firsts = np.split(ranks * free, np.cumsum([len(mesh.nodes) for mesh in meshes])[:-1])
        rows, columns, entries, targets, count = [], [], [], [], 0
        places = []
        for terms in self._relations(meshes, series):
            sizes = np.max([np.abs(own[..., :free]).max(axis=2) for *_, own in terms], axis=0)
            numbers, count = count + np.arange(sizes.size).reshape(sizes.shape), count + sizes.size
            for place, pieces, own in terms:
                spots = firsts[place][pieces, None, None] + np.arange(free)
                rows.append(np.repeat(numbers.ravel(), free))
                columns.append(np.broadcast_to(spots, (*sizes.shape, free)).ravel())
                entries.append((own[..., :free] / sizes[..., None]).ravel())
            targets.append(-sum(own[..., free:] for *_, own in terms) / sizes[..., None])
            middles = np.mean([firsts[place][pieces] for place, pieces, _ in terms], axis=0)
            places.append(np.repeat(middles, sizes.shape[1]))
        if count != free * len(ranks):
            raise NoResponse("The walls have too few or too many conditions.")
        order = np.concatenate(places).argsort(kind="stable")
        column = np.concatenate(columns)
        offsets = order.argsort()[np.concatenate(rows)] - column
        band = np.zeros((np.ptp(offsets) + 1, count), dtype=complex)
        band[offsets - offsets.min(), column] = np.concatenate(entries)
        wanted = np.concatenate([own.reshape(-1, loads) for own in targets])[order]
        weights = solve_banded((offsets.max(), -offsets.min()), band, wanted, check_finite=False)
        return [
            own[..., free:]
            + np.einsum(
                "emuf,efl->emul", own[..., :free], weights[first[:, None] + np.arange(free)]
            )
            for own, first in zip(series, firsts, strict=True)
        ]

    def on(self, meshes: Sequence[Mesh]) -> list[Array]:
        """The series of each layer, on these meshes as they are."""
        pairs = zip(self.layers, meshes, strict=True)
        return self._joined(meshes, [layer.solutions(mesh) for layer, mesh in pairs])

    def _sizes(self, meshes: Sequence[Mesh], solved: Sequence[Array]) -> Array:
        """The sizes (nodes, unknowns, loads) against which errors are measured: those of the steady
        solutions, plus a share of the start's."""
        each = []
        for layer, mesh, own in zip(self.layers, meshes, solved, strict=True):
            each.append(np.maximum.reduceat(np.abs(own).max(axis=1), _outermost(mesh, 0)))
            each[-1][..., 0] += 1e-2 * np.abs(layer.outline.start_series).max(axis=(0, 1))
        sizes = np.max(each, axis=0)
        return np.asarray(sizes + SLIGHT * sizes.max(axis=1, keepdims=True) + TINY)

    def solved(self) -> tuple[list[Mesh], list[Array], float]:
        """The mesh and the series of each layer, and the largest relative size of a last term."""
        meshes = [layer.outline.graded() for layer in self.layers]
        if 2 * sum(len(mesh.nodes) for mesh in meshes) > _MOST_PIECES:
            raise NoResponse("The steady solutions need too many pieces.")
        local = [layer.solutions(mesh) for layer, mesh in zip(self.layers, meshes, strict=True)]
        for left in reversed(range(MANY_STEPS)):
            sizes, tails = self._sizes(meshes, solved := self._joined(meshes, local)), []
            for layer, mesh, own in zip(self.layers, meshes, solved, strict=True):
                ends = layer.outline.size + layer.medium.orders
                last = np.stack([own[:, n - 2 : n, u] for u, n in enumerate(ends)], axis=2)
                tails.append((np.abs(last) / sizes[mesh.nodes, None]).max(axis=(1, 2, 3)))
            tolerance = 10 * self.layers[0].outline.tolerance
            splits = [(own > tolerance) & m.can_halve for own, m in zip(tails, meshes, strict=True)]
            if not (left and any(map(np.any, splits))) or sum(map(len, tails)) > _MOST_PIECES:
                break
            for place, is_split in enumerate(splits):
                if is_split.any():
                    meshes[place], parents = meshes[place].halved(is_split)
                    local[place], new = local[place][parents], np.flatnonzero(is_split[parents])
                    local[place][new] = self.layers[place].solutions(meshes[place].take(new))
        for row in filter(self._is_implied, self._rows):
            ((place, pieces, read),) = self._condition(row, meshes, solved)
            width = meshes[place].widths[pieces, None] * np.ones(2)
            scale = row.operators[place].row_sizes(1 / width) * sizes.max(axis=1)
            if not (
                np.abs(read[:, 0] - self._values(row)) <= max(_MET, 100 * tolerance) * scale
            ).all():
                raise NoResponse("No bounded solution meets the condition at a singular end.")
        return meshes, solved, float(max(own.max() for own in tails))


def _outermost(mesh: Mesh, side: int) -> Array:
    """Each node's first piece, or its last."""
    return np.flatnonzero(np.diff(np.pad(mesh.nodes, (1 - side, side), constant_values=-1)))
