"""A condition at infinity: the solution that the field tends to, and a rest that decays."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from epgp.basis.blocks import Basis, Block
from epgp.basis.system import System
from epgp.compute.features import Probe, total
from epgp.equations.formulas import Formula
from epgp.errors import EquationError
from epgp.precision import NEGLIGIBLE
from epgp.problem.readings import real_values
from epgp.region import Region
from epgp.region.lattice import lattice
from epgp.settings import USUAL_POINTS
from epgp.solutions.poles.families import families, obstacle
from epgp.solutions.walls.lifting import lifting


def far_field(region: Region, system: System) -> Sequence[Block]:
    """The solution that takes the values which are stated at infinity; empty if those are zero."""
    pde, frame = system.pde, system.frame
    given = [
        (Formula(infinity.text, relation.value, pde.variables, pde.learned), relation.operator)
        for infinity in region.infinities
        for relation in infinity.relations
    ]
    if all(value.is_zero for value, _ in given):
        return ()
    points = 2 * lattice(USUAL_POINTS, system.dimension, 0.3) - 1
    terms = (
        value.exponential_terms(frame.centre, frame.scale, system.values) for value, _ in given
    )
    seeds = np.reshape([z for own in terms for z in own or ()], (-1, system.dimension))
    probes = [Probe(points, system.scaled(operator)) for _, operator in given]
    values = (
        real_values(value(frame.positions(points), system.values), system.copies)
        for value, _ in given
    )
    if (found := lifting(system, (), seeds, probes, np.concatenate(list(values)))) is None:
        text = next(value.text for value, _ in given if not value.is_zero)
        raise EquationError(
            f"In `{text}`, the values must solve the equations, and be polynomials times "
            "exponentials or sines. State another incoming field by its point source."
        )
    return found


def check_open_space(region: Region, system: System, sources: Basis) -> None:
    """Refuse an infinity that the field of the `sources` cannot meet."""
    text = region.infinities[0].text
    if system.pde.has_spread_source:
        raise EquationError(
            f"`{text}` cannot be combined with a source that is spread in space. Put a wall far "
            "away, or write the source with `delta`."
        )
    if not region.open_ends:
        raise EquationError(f"`{text}` has no effect, as walls close the region. Remove it.")
    if sources and all(family.time is None for family in families(system)):
        ends = np.array([sign * np.eye(system.dimension)[axis] for axis, sign in region.open_ends])
        near, far = (
            np.abs(total(sources, Probe(k * ends + 0.1, system.identity))).max() for k in (1e3, 1e7)
        )
        is_wave = system.dimension == 1 and system.copies == 2 and far < 10 * near
        if far > 0.5 * near and far > NEGLIGIBLE and not is_wave:
            raise EquationError(
                f"The field of the point sources does not decay, so `{text}` cannot hold: in the "
                "plane, a net source grows like a logarithm. Add an opposite source, or a wall."
            )


def no_solutions(region: Region, system: System) -> EquationError:
    cause = obstacle(system) or "none of their solutions decays there"
    return EquationError(
        f"`{region.infinities[0].text}` cannot be met for these equations: {cause}."
    )
