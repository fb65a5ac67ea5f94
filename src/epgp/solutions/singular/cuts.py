"""The solutions that have a branch cut: series at corners and slits, and poles behind slits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.spatial import KDTree

from epgp.arrays import Array
from epgp.basis.branches import Analytic, Branched, FourierBessel, bessel_i, uniformised
from epgp.basis.system import System
from epgp.precision import NEGLIGIBLE
from epgp.region.grading import Vertex
from epgp.settings import FEW_POINTS, MANY_POINTS
from epgp.solutions.poles.families import families
from epgp.solutions.poles.thinning import thinned
from epgp.solutions.singular.exponents import exponents_at
from epgp.solutions.singular.profiles import SingularProfiles, profiles
from epgp.solutions.space import Space

# A cut that ends has (ζ/(ζ + 1))^λ in place of ζ^λ. So many higher powers make up for that.
_BENT = 2


@dataclass(frozen=True, eq=False)
class Cut:
    """A branch cut from a `position` by a `step`, or without end in that direction. It belongs to
    one `part` of a space, and has the first `count` exponents of a `vertex`; without one, it is a
    slit.

    A slit takes up the first `share` of the step. It has a series of that many terms, and poles on
    its second sheet: behind the ordinary poles at some `spots`, which are thinned to a `density`,
    and at some distances from its `tips`, as shares of the step.
    """

    position: Array
    step: Array
    is_endless: bool
    count: int
    gap: float  # the distance in the user's units within which a point is on it
    part: int = 0
    vertex: Vertex | None = None
    share: float = 1.0
    spots: Array = field(default_factory=lambda: np.zeros((0, 2)))
    depths: Array = field(default_factory=lambda: np.zeros(0))  # of the spots, as such shares
    density: float = 1.0
    tips: tuple[Array, ...] = ()
    joints: tuple[bool, ...] = ()  # whether the jump across it goes on up to each tip


@dataclass(frozen=True, eq=False)
class RankedBlock:
    """A block, with the rank of each node in its series, or the depth of each pole."""

    block: Branched
    ranks: Array | float = 0.0
    depths: Array | float = 1.0


def _with_nodes(block: Analytic, sizes: Array, *parameters: Array | float) -> Analytic:
    """The block's one node repeated for each of the `sizes` and divided by it, with these
    `parameters` a, b, p and n."""
    return replace(
        block,
        frequencies=np.repeat(block.frequencies, len(sizes), axis=0),
        coefficients=block.coefficients / sizes[:, None, None, None, None],
        parameters=np.column_stack(np.broadcast_arrays(*parameters, sizes + 0j)[:4]) + 0j,
    )


def _reach(block: Branched) -> float:
    """The largest |ζ| in the box."""
    corners = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]) - block.centre
    return float(np.abs(corners @ block.coordinates.T).max())


def _bessel(system: System, plain: Analytic, orders: Array) -> Iterator[Branched]:
    """The counterparts of the powers of ζ, for an equation with lower terms."""
    for family in families(system)[:1] if len(orders) and plain.is_endless else ():
        (shift,), _, (rate,) = family.shape(np.zeros((1, 2)))
        # ζ is the isotropic coordinate, turned and stretched.
        rate = complex(rate / np.abs(plain.coordinates[0] @ np.linalg.inv(family.metric)[:, 0]))
        rate = rate or NEGLIGIBLE / _reach(plain)
        is_complex = system.copies == 2
        orders = np.tile(orders, 1 + is_complex)
        radii = np.linspace(0.5, 1, 12)[:, None] * _reach(plain)
        sizes = bessel_i(orders, rate, radii)
        sizes = sizes[np.abs(sizes).argmax(axis=0), np.arange(len(orders))]
        columns = np.array([[1], [-1j]][: system.copies]) / sizes[:, None, None, None, None]
        for half, own in enumerate(np.split(np.arange(len(orders)), 1 + is_complex)):
            yield FourierBessel(
                np.tile(shift, (len(own), 1, 1)),
                columns[own],
                np.zeros((1, 2), dtype=int),
                centre=plain.centre,
                coordinates=plain.coordinates.conj() if half else plain.coordinates,
                parameters=orders[own],
                gap=plain.gap,
                rate=rate,
            )


def _powers(
    system: System, found: SingularProfiles, plain: Analytic, exponents: Array
) -> Iterator[RankedBlock]:
    if not found.is_exact:
        orders = exponents.real[exponents.imag == 0]
        yield from (RankedBlock(own, orders) for own in _bessel(system, plain, orders))
    elif plain.is_endless:
        sizes = _reach(plain) ** exponents.real * np.exp(np.pi * np.abs(exponents.imag))
        yield RankedBlock(_with_nodes(plain, sizes, exponents, 0, 0, 0), exponents.real)
    else:
        own = np.add.outer(exponents, np.arange(_BENT + 1)).ravel()
        sizes = np.exp(np.pi * np.abs(own.imag))
        yield RankedBlock(_with_nodes(plain, sizes, own, -own, 0, 0), own.real)


def _single_valued(block: Analytic) -> Analytic:
    """The combinations of a block with a logarithm that are single-valued round the cut. They carry
    a net flux or force through the slit."""
    points = np.random.default_rng(0).normal(size=(FEW_POINTS, 2)) / np.linalg.norm(
        block.coordinates[0]
    )
    turned = replace(block, parameters=block.parameters + [0, 0, 2j * np.pi, 0])
    changes = turned.terms(block.centre + points) - block.terms(block.centre + points)
    values = np.tensordot(changes, block.coefficients, 3)
    jumps = np.ascontiguousarray(values.reshape(-1, values.shape[-1])).view(float)
    _, sizes, turn = np.linalg.svd(jumps)
    scale = np.abs(block.coefficients[:, :, 0]).max() or 1.0
    return block.combined(turn[np.count_nonzero(sizes > NEGLIGIBLE * scale) :].T)


def _second_sheet(system: System, plain: Analytic, cut: Cut) -> tuple[Array, Array]:
    """The places in w of the poles on a slit's second sheet, and their distances from the region.

    By Schwarz's reflection principle, the field's continuation through a face has the mirror image
    of each singularity. An ordinary pole is also singular on both sheets, and a pole on the second
    lets the fit cancel that copy.
    """
    zeta = (system.frame.normalised(cut.spots) - plain.centre) @ plain.coordinates[0] + 1e-200j
    w, slopes = uniformised(zeta, cut.is_endless, 2)
    w = np.append(w, w.conj())
    places, depths = (-w, np.tile(np.abs(slopes), 2) * np.tile(cut.depths, 2))
    if not cut.is_endless:
        places, depths = 1 / w, depths / np.abs(w) ** 2
    along = cut.share * np.sin(np.linspace(0, np.pi / 2, MANY_POINTS)) ** 2
    faces = uniformised(-along + 1e-200j, cut.is_endless)[0]
    faces = np.append(faces, faces.conj())[:, None].view(float)
    gaps = KDTree(faces).query(places[:, None].view(float))[0]
    depths = np.maximum(
        np.minimum(depths, gaps), -places.real if cut.is_endless else 1 - abs(places)
    )
    kept = thinned(places[:, None].view(float), np.maximum(gaps, depths) / cut.density)
    # The series already stands for those deep inside the circle.
    kept = kept if cut.is_endless else kept[np.abs(places[kept]) > 0.5]
    found = [(places[kept], depths[kept])]
    for sign, distances in zip((1, -1), cut.tips, strict=False):
        w = uniformised(distances + 0j, cut.is_endless)[0]
        found.append((-w, w.real) if cut.is_endless else (sign / w, 1 - 1 / w.real))
    return np.concatenate([own for own, _ in found]), np.concatenate([own for _, own in found])


def _of_slit(
    space: Space, found: SingularProfiles, plain: Analytic, cut: Cut
) -> Iterator[RankedBlock]:
    """The series, the logarithms and the second-sheet poles of a slit. At a tip, f behaves like
    ζ^(m − ½), where m is the `energy_order`."""
    system, least, ranks = space.system, found.energy_order - 1, np.arange(cut.count)
    if cut.is_endless and not space.is_open:
        yield from _powers(system, found, plain, least + 0.5 + ranks + 0j)
    if not found.is_exact:
        return
    if least < 0:  # The derivative of an admissible function of the next order.
        size = _reach(plain) if cut.is_endless else 1.0
        plain = replace(
            plain, exponents=plain.exponents + [0, 1], coefficients=size * plain.coefficients
        )
    a, one = max(least, 0), np.ones(1)
    b, far = (0, 0) if cut.is_endless else (a, 1)
    if not cut.is_endless:
        orders = ranks + 1.0 + 2 * a * space.is_open
        sizes = np.maximum(_reach(plain) ** (2 * a - orders), 4.0**-a)
        yield RankedBlock(_with_nodes(plain, sizes, a, b, 0, orders), orders / 2)
        nets = [replace(_with_nodes(plain, one, a, b, 0, 0), form="logarithm")]
        for form in ("logarithm", "integral") if a else ():
            nets.append(replace(_with_nodes(plain, one, 0, 0, 0, 1), form=form))
        nets = nets if least < 0 or not space.is_open else []
        yield from (RankedBlock(own) for own in map(_single_valued, nets) if own.size)
    # The jump does not vanish at a tip where slits meet, or whose faces have different values.
    for sign in (sign for sign, is_joint in zip((1, -1), cut.joints, strict=False) if is_joint):
        powers = np.arange(a + 1.0)
        own = (powers * (sign > 0), powers * (sign < 0), sign * far, 0)
        block = _with_nodes(plain, 1 + 0 * powers, *own)
        yield RankedBlock(replace(block, form="step" if far else "logarithm"))
    places, depths = _second_sheet(system, plain, cut)
    if len(places):
        zeta = np.abs(places) ** 2 if cut.is_endless else np.abs(places - 1 / places) ** 2 / 16
        sizes = np.maximum(zeta, depths**2) ** a / depths
        sizes = sizes * (depths * np.maximum(np.abs(places) * (not far), depths)) ** min(least, 0)
        yield RankedBlock(_with_nodes(plain, sizes, a, b, places, 1), 0.0, depths / depths.max())


def series_of(space: Space, part: Space, cut: Cut) -> Iterator[RankedBlock]:
    """The series of a cut, in the coordinates of the cut's `part` of the space."""
    system, frame = part.system, part.system.frame
    if (found := profiles(system)) is None:
        return
    normal = cut.step[::-1] * [1, -1] / np.linalg.norm(cut.step)
    gap = cut.gap / np.linalg.norm(normal * frame.scale)
    plain = found.block(frame.normalised(cut.position), cut.step / frame.scale, gap)
    plain = replace(plain, is_endless=cut.is_endless)
    if cut.vertex is None:
        yield from _of_slit(part, found, plain, cut)
    elif len(exponents := exponents_at(cut.vertex, space.system)[0]):
        # At other coefficients there may be fewer.
        yield from _powers(
            system, found, plain, exponents[np.minimum(range(cut.count), len(exponents) - 1)]
        )
