"""Whether any of a system's finitely many solutions meets all its conditions: a rank test."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from epgp.compute.features import features
from epgp.diagnostics.exactness.check import contradiction
from epgp.equations.residuals import is_affine
from epgp.model.finite import mode_blocks
from epgp.precision import HALF_DIGITS, ROUNDING, SLIGHT
from epgp.problem.problem import Problem
from epgp.problem.readings import probe_of, real_values, remainders
from epgp.solvers.mode_window import window_round


def refuse_unsolvable(problem: Problem) -> None:
    """Raise if the conditions' values lie outside the range of their matrix on the modes."""
    blocks = [block for block in problem.readings if not block.is_measured]
    blocks = [b for b in blocks if b.tangent is None or is_affine(b.tangent.residual)]
    if problem.pde.learned or not blocks or any(c.dimension for c in problem.pde.components):
        return
    space = problem.space(np.zeros(0))
    system, positions = space.system, np.concatenate([block.positions for block in blocks])
    if space.isolated_solutions():
        space = replace(space, window=window_round(space, positions))
    if not (modes := [block for block, _ in mode_blocks(space)]):
        return
    residual = max(part.particular(own).residual for part, own in problem.enclosure.parts(system))
    probes = [probe_of(system, block) for block in blocks]
    # Each row is set against the size of its terms, which no cancellation can make vanish.
    fastest = np.max([np.abs(block.frequencies).max(axis=(0, 1)) for block in modes], axis=0)
    sizes = np.concatenate([np.full(p.size, p.operator.row_sizes(fastest).max()) for p in probes])
    wanted, left = (
        np.concatenate([real_values(block.values, system.copies) for block in given]) / sizes
        for given in (blocks, remainders(system, space.particular, blocks))
    )
    directions, strengths, _ = np.linalg.svd(features(modes, probes) / sizes[:, None])
    dependences = directions[:, np.count_nonzero(strengths > ROUNDING) :]
    misfits = np.abs(dependences @ (dependences.T @ left))
    tolerance = max(HALF_DIGITS, 100 * residual) * np.abs([wanted, left]).max()
    if misfits.max() > tolerance:
        names = np.repeat([block.names[0] for block in blocks], [probe.size for probe in probes])
        raise contradiction(names[misfits > SLIGHT * misfits.max()].tolist())
