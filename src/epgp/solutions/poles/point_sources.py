"""The field of stated point sources: the fundamental solution, as a sum over the families."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.poles import Poles, polynomial_product
from epgp.basis.polynomials import PolynomialMatrix, exponents_up_to
from epgp.basis.system import System, numeric
from epgp.equations.point_sources import PointSource
from epgp.errors import EquationError
from epgp.precision import NEGLIGIBLE, ROUNDING, TINY
from epgp.solutions.poles.families import Family, families, obstacle


def by_place(sources: Sequence[PointSource]) -> list[list[PointSource]]:
    """The sources grouped by their place. A group is solved as a whole, since only its sum may be
    compatible with the equations, as a current without divergence is."""
    groups: dict[object, list[PointSource]] = {}
    for source in sources:
        groups.setdefault((source.axes, source.place), []).append(source)
    return list(groups.values())


def place_of(source: PointSource, values: Array) -> Array:
    """A source's place in the user's units, along its own axes."""
    nowhere = np.zeros((1, len(source.strength.variables)))
    return np.array([formula(nowhere, values)[0] for formula in source.place])


def _as_columns(polynomial: tuple[Array, Array], shifts: Array, exponents: Array) -> Array:
    """The matrix (n, monomials·rows, shifts·columns) that multiplies a `polynomial` matrix by a
    vector of polynomials, whose monomials are the `shifts`."""
    own, terms = polynomial
    places = ((shifts[:, None] + own)[:, :, None] == exponents).all(axis=-1)
    matrix = np.einsum("sme,nmrc->nersc", places, terms)
    return np.asarray(matrix.reshape(len(terms), len(exponents) * terms.shape[2], -1))


@dataclass(frozen=True, eq=False)
class Site:
    """The sources at one place."""

    system: System
    sources: Sequence[PointSource]

    @property
    def axes(self) -> tuple[int, ...]:
        return self.sources[0].axes

    @cached_property
    def families(self) -> tuple[Family, ...]:
        if not (found := families(self.system, self.axes)):
            raise self.refusal(obstacle(self.system, self.axes))
        return found

    def refusal(self, cause: str) -> EquationError:
        return EquationError(
            f"The point source in `{self.sources[0].strength.text}` has no known field: {cause}."
        )

    def _unit(self, source: PointSource) -> float:
        scales = self.system.frame.scale[list(self.axes)]
        return float(np.prod(scales ** (1.0 + np.array(source.orders))))

    def _terms(self, source: PointSource) -> Iterator[tuple[tuple[complex, ...], complex]]:
        """The frequencies of a source's strength, with their scaled amplitudes."""
        frame = self.system.frame
        found = source.strength.exponential_terms(frame.centre, frame.scale, self.system.values)
        if found is None or not self.is_tonal:
            raise self.refusal(
                "its factor is no sum of exponentials and sines, as only diffusion allows"
            )
        return ((z, sum(own.values()) / self._unit(source)) for z, own in found.items())

    def _multipliers(self, others: Array, sizes: Array) -> list[tuple[Array, Array]]:
        """For each family, the polynomials c such that Σ family.sources·c equals the point sources,
        whose amplitudes are the `sizes` (n, sources). The degree rises until least squares is
        exact.

        The columns of the equations are further terms of the sum. Their part of the field is
        supported at the pole alone, and is dropped.
        """
        system, units = self.system, np.eye(self.system.dimension)[list(self.axes)]
        equations = system.frame.operator(numeric(system.pde, system.pde.matrix, system.values))
        given = [
            m.expanded(others, units) for m in (*(f.sources for f in self.families), equations)
        ]
        orders = np.array([source.orders for source in self.sources])
        rows = np.eye(equations.rows)[[source.row for source in self.sources]]
        wanted = orders, (sizes[..., None] * rows)[..., None]
        scales = equations.row_sizes(others)
        for degree in range(orders.sum(axis=1).max() + 3):
            shifts = exponents_up_to(degree, range(len(units)), len(units))
            sums = [(shifts[:, None] + own).reshape(-1, len(units)) for own, _ in given]
            exponents = np.unique(np.vstack([orders, *sums]), axis=0)
            weights = 1 / np.tile(scales, len(exponents))[..., None]
            parts = [_as_columns(own, shifts, exponents) * weights for own in given]
            matrix = np.concatenate(parts, 2)
            target = _as_columns(wanted, shifts[:1], exponents) * weights
            norms = np.linalg.norm(matrix, axis=1, keepdims=True) + TINY
            found = np.linalg.pinv(matrix / norms, ROUNDING) @ target / norms.swapaxes(1, 2)
            misses = np.abs(matrix @ found - target).max(axis=(1, 2))
            if (misses <= NEGLIGIBLE * np.abs(target).max(axis=(1, 2))).all():
                pieces = np.split(found, np.cumsum([part.shape[2] for part in parts])[:-1], axis=1)
                return [(shifts, own.reshape(len(own), len(shifts), -1, 1)) for own in pieces[:-1]]
        raise self.refusal(
            obstacle(system, self.axes)
            or "it breaks an identity of the equations, as a current with a divergence does"
        )

    def _fields(self, others: Array, sizes: Array) -> Iterator[Poles]:
        """Σ sizes (n, sources)·exp(others·x) times the sources, on one copy, with n nodes."""
        frame, axes, centre = self.system.frame, list(self.axes), np.zeros(self.system.dimension)
        place = place_of(self.sources[0], self.system.values)
        centre[axes] = (place - frame.centre[axes]) / frame.scale[axes]
        for family, (powers, factors) in zip(
            self.families, self._multipliers(others, sizes), strict=True
        ):
            rates = family.shape(others)[2]
            for own in filter(np.any, (rates == 0, rates != 0)):
                count = int(own.sum())
                block = family.poles(np.tile(centre, (count, 1)), others[own], np.zeros(count))
                # The multipliers are in ∂_x, which is w + η·metric on the radial function.
                units = PolynomialMatrix(powers, np.eye(len(powers))[:, None])
                exponents, terms = units.expanded(
                    block.frequencies[:, 0, axes], family.metric[:, axes]
                )
                mixing = (
                    terms
                    @ factors[own, None, :, :, 0]
                    / family.impulse(others[own])[:, None, None, None]
                )
                given = block.exponents, block.coefficients
                exponents, terms = polynomial_product(
                    given, (exponents, mixing.swapaxes(2, 3)[:, None])
                )
                yield replace(block, exponents=exponents, coefficients=terms, paired=False)

    def lasting(self) -> Iterator[Poles]:
        """The fields for sources that have always been on."""
        sizes = dict[tuple[complex, ...], Array]()
        for place, source in enumerate(self.sources):
            for z, size in self._terms(source):
                sizes.setdefault(z, np.zeros(len(self.sources), complex))[place] += size
        if sizes:
            blocks = self._fields(np.array(list(sizes)), np.array(list(sizes.values())))
            yield from (self.families[0].on_copies(own.grouped(own.nodes)) for own in blocks)

    @property
    def is_tonal(self) -> bool:
        """Whether each strength is a sum of exponentials, and so may always have been on."""
        frame, values = self.system.frame, self.system.values
        each = [
            s.strength.exponential_terms(frame.centre, frame.scale, values) for s in self.sources
        ]
        return all(
            own is not None and not np.any([k for p in own.values() for k in p]) for own in each
        )

    def steady(self, rates: Array) -> Iterator[Poles]:
        """The fields in the Laplace domain, with a node for each of the `rates` in time. The
        strengths must be constants."""
        if any(source.strength.axes for source in self.sources):
            raise self.refusal("its factor varies in space")
        box, values = self.system.frame.box, self.system.values
        sizes = [own.strength(box[:1], values)[0] / self._unit(own) for own in self.sources]
        others = np.outer(rates, np.eye(self.system.dimension)[self.system.pde.time])
        return self._fields(others, np.tile(sizes, (len(rates), 1)) + 0j)
