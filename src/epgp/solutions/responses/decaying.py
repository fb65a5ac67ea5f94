"""The decaying modes of one field on a line, which stand in for a start that is not stated.

One steady solve at a rate σ maps each start to σ·(σ − L)⁻¹ of it, for the operator L with its
homogeneous walls. That map has the modes for eigenvectors, with the eigenvalues σ/(σ − λ).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from epgp.arrays import Array
from epgp.basis.elements import Elements
from epgp.equations.expressions import ONE, ZERO
from epgp.precision import NEGLIGIBLE
from epgp.solutions.responses.courses import NoResponse
from epgp.solutions.responses.loads import Load
from epgp.solutions.responses.meshes import Mesh
from epgp.solutions.responses.steady import SteadyLayer, SteadyProblems

# The number of modes, in full and for a sketch.
_MODES, _SKETCHED_MODES = 32, 10
# The radians of the highest mode in a piece, for each of its points.
_RADIANS = 0.55
# A rate at which only the highest derivatives count.
_FAST = 1e16


def _phases(layer: SteadyLayer, mesh: Mesh) -> Array:
    """The phase, in radians, through which a mode of the rate −1 turns in each piece (WKB)."""
    roots = layer.medium.roots(np.array([_FAST]), mesh.ends.mean(axis=1))
    return np.asarray(np.abs(roots[0, :, 0]) / _FAST**0.5 * mesh.widths)


def decaying_modes(problems: SteadyProblems, shift: float) -> tuple[Elements, float]:
    """The slowest modes, each with a mean square of 1; and their error, as the largest last
    Legendre coefficient. The `shift` is about the fastest rate of growth."""
    layer, *others = problems.layers
    if others or layer.medium.orders.tolist() != [2] or len(layer.medium.segment.infinite_sides):
        raise NoResponse("Modes need one field of the second order, in one bounded layer.")
    count, mesh = _SKETCHED_MODES if problems.evolution.is_sketch else _MODES, layer.mesh
    most = _RADIANS * layer.outline.size / (np.pi * count)
    while (is_wide := (phases := _phases(layer, mesh)) > most * phases.sum()).any():
        mesh = mesh.halved(is_wide)[0]
    rate, size = shift + (3 * np.pi / phases.sum()) ** 2, len(mesh.nodes) * layer.size
    starts = np.eye(size).reshape(-1, layer.size, 1, size)
    outline = replace(layer.outline, rates=np.array([rate + 0j]))
    each = SteadyLayer(outline, [[ZERO]] * size, mesh, starts)
    changes = replace(problems, layers=[each], loads=[Load(ONE)] * size).on([mesh])[0]
    values, vectors = np.linalg.eig(np.eye(size) + changes.real.reshape(size, size))
    order = np.argsort(-np.abs(values))[:count]
    if np.abs(values[order].imag).max() > NEGLIGIBLE:
        raise NoResponse("The modes swing.")
    rates, series = rate * (1 - 1 / values[order].real), vectors[:, order].real
    series = np.moveaxis(series.reshape(-1, layer.size, count), 2, 0)[np.argsort(-rates)]
    squares = mesh.widths @ (series**2 @ (1 / (2 * np.arange(layer.size) + 1))).T
    series = series / np.sqrt(squares / mesh.widths.sum())[:, None, None]
    block = Elements.of(
        axis := layer.medium.segment.axis,
        np.repeat(np.arange(count), len(mesh.nodes)),
        np.tile(mesh.ends, (count, 1)),
        series.reshape(-1, layer.size, 1, 1),
    )
    block.frequencies[..., 1 - axis] = np.sort(rates)[::-1, None]
    return replace(block, paired=False), float(np.abs(series[..., -1]).max())
