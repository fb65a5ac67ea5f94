"""Readings at uneven stamps, moved to the lattice by the change of the mean between the two.

The mean depends on the moved values z, so they solve the linear system z + shifts(z) = readings.
"""

from __future__ import annotations

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from epgp.arrays import Array
from epgp.solvers.records.field import RecordField
from epgp.solvers.records.rows import RecordRows

# The root mean square defect that is enough, in units of the noise.
_ENOUGH = 0.03


def moved(
    rows: RecordRows, field: RecordField, rounds: int, tolerance: float, steps: int
) -> RecordField:
    """The field with its readings moved to the lattice.

    Each round solves the system by GMRES with the gaps held fixed, and fills them again. At a gap's
    edge this can overshoot, so the rounds are combined by Anderson mixing.
    """
    border, cells, read = field.border, rows.cells, ~rows.record.missing
    units = np.broadcast_to(np.sqrt(field.prior.power.white), read.shape)[read]

    def shifts(series: Array) -> Array:
        return np.asarray(cells.means(field.prior.shifts(series, cells), read.shape)[read] / units)

    def defect(own: RecordField) -> Array:
        return np.asarray((rows.series - own.filled)[read] / units - shifts(own.stationary))

    def placed(change: Array) -> Array:
        series = np.zeros(read.shape)
        series[read] = change * units
        return series

    size, enough = len(units), _ENOUGH * np.sqrt(len(units))
    operator = LinearOperator((size, size), lambda z: z + shifts(placed(z)), dtype=float)
    series, left, moves, gains = field.filled, defect(field), [], []
    for _ in range(rounds):
        if np.linalg.norm(left) < enough:
            break
        change = gmres(operator, left, atol=enough / 2, restart=10, maxiter=1)[0]
        other = RecordField(border, border.filled(series + placed(change), ~read, tolerance, steps))
        moves.append(other.filled - series)
        gains.append(left - defect(other))
        shares = np.linalg.lstsq(np.transpose(gains), left)[0]
        series, left = series + np.tensordot(shares, moves, 1), left - shares @ gains
    return RecordField(border, series)
