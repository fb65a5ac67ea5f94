"""A law that is only nearly true: the response to a random source, off the varieties."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from epgp.arrays import Array
from epgp.basis.charts import adjoint
from epgp.basis.exponentials import Exponentials
from epgp.basis.system import System
from epgp.model.terms import Grouped, Hyperprior, Term
from epgp.solutions.nodes import Band
from epgp.solutions.space import Space

# The bands of frequency with a variance each, and the features for each variable.
_BANDS, _FEATURES_PER_AXIS = 4, 240
# In radians over half the box: the width of the sharpest resonance that the box resolves, and the
# distances of the modulating sources from the field's own frequencies.
_RESOLUTION, _MODULATION = 0.7, (1.0, 3.0, 9.0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Forcing(Grouped):
    """Waves that solve no equation, with a variance for each band of their sources."""

    def on(self, space: Space) -> Term:
        return self


def _responses(system: System, frequencies: Array) -> Exponentials:
    """A(iξ)⁺·exp(iξ·x) for orthonormal sources, with Tikhonov's inverse near a resonance."""
    equations, z = system.equations, 1j * frequencies
    sizes = equations.row_sizes(np.ones(system.dimension))[:, None]
    slopes = sum(np.abs(slope(z) / sizes) ** 2 for slope in equations.gradient)
    _, values, rows = np.linalg.svd(equations(z) / sizes, full_matrices=False)
    damping = _RESOLUTION**2 * np.sum(slopes, axis=(1, 2))[:, None] / values.shape[1] + 1e-2
    columns = adjoint(rows) * (values / (values**2 + damping))[:, None]
    return Exponentials(z[:, None], columns[:, None, None], np.zeros((1, z.shape[1]), dtype=int))


def forcing(
    system: System,
    own: Array,
    reach: Array,
    variance: float,
    price: float,
    rng: np.random.Generator,
) -> Forcing:
    """The response to a random source with frequencies up to `reach` (d,), and round some of the
    field's `own` (n, d).

    The second kind models slightly wrong coefficients, or a nonlinear term.
    """
    width = 2 * min(system.equations.rows, system.equations.columns)
    count = _FEATURES_PER_AXIS * system.dimension // min(width, 4)
    top = float(np.exp(np.log(reach).mean()))
    broad, volume = Band.searching(top, system.dimension).draw(count, rng)
    radii = np.log1p(np.linalg.norm(broad, axis=1)) / np.log1p(top)
    scales = np.arange(count // 3) % len(_MODULATION)
    near = rng.choice(own, len(scales))
    near += np.take(_MODULATION, scales)[:, None] * rng.standard_normal(near.shape)
    block = _responses(system, np.vstack([broad * reach / top, near]))
    labels = np.append(np.minimum(_BANDS * radii**2, _BANDS - 1).astype(int), _BANDS + scales)
    labels, volume = np.unique(labels, return_inverse=True)[1], np.append(volume, [1] * len(near))
    totals = np.bincount(labels, volume * (np.abs(block.coefficients) ** 2).sum(axis=(1, 2, 3, 4)))
    theta = np.full(len(totals), np.log(variance / len(totals)))
    return Forcing(
        kind="forcing",
        basis=(block,),
        theta=theta,
        hyperprior=Hyperprior.around(theta, 4.0),
        price=price,
        is_approximate=False,
        membership=np.eye(len(totals))[np.repeat(labels, block.width)],
        shifts=np.repeat(np.log(volume / totals[labels]), block.width),
    )
