"""Large products and factorisations, all through SciPy's BLAS and without copies."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from scipy.linalg import blas, lapack
from threadpoolctl import ThreadpoolController

from epgp.arrays import Array

_QR_BLOCK = 64


@cache
def _numpy_blas() -> ThreadpoolController:
    controller = ThreadpoolController()
    bundled = [
        library["filepath"]
        for library in controller.info()
        if any(part.startswith("numpy") for part in Path(library["filepath"]).parts[-3:-1])
    ]
    return controller.select(filepath=bundled)


@contextmanager
def one_thread_pool() -> Iterator[None]:
    """Keep NumPy's own BLAS on one thread for a while.

    The NumPy and SciPy wheels each bundle a BLAS whose idle threads spin. Calling them in turn
    is several times slower than leaving the cores to one of them.
    """
    with _numpy_blas().limit(limits=1):
        yield


def _fortran(matrix: Array) -> tuple[Array, bool]:
    """The matrix in Fortran order, and whether it had to be transposed for that."""
    return (matrix, False) if matrix.flags.f_contiguous else (np.ascontiguousarray(matrix).T, True)


def product(left: Array, right: Array) -> Array:
    """left @ right, in C order."""
    if right.ndim == 1 or 0 in left.shape or 0 in right.shape:
        return np.asarray(left @ right)
    (a, turn_a), (b, turn_b) = _fortran(right.T), _fortran(left.T)
    gemm = blas.zgemm if np.iscomplexobj(a) or np.iscomplexobj(b) else blas.dgemm
    return np.asarray(gemm(1.0, a, b, trans_a=turn_a, trans_b=turn_b).T)


def gram(matrix: Array) -> Array:
    """The upper triangle of matrixᵀ·matrix; the lower one is zero."""
    if 0 in matrix.shape:
        return np.zeros((matrix.shape[1],) * 2, order="F")
    array, turned = _fortran(matrix)
    return np.asarray(blas.dsyrk(1.0, array, trans=not turned))


class Householder:
    """A QR decomposition whose Q is kept as reflections."""

    def __init__(self, matrix: Array, overwrite: bool = False) -> None:
        size = min(matrix.shape)
        self._packed, self._blocks, _ = lapack.dgeqrt(min(_QR_BLOCK, size), matrix, overwrite)
        self.triangle: Array = np.asfortranarray(np.triu(self._packed[:size]))

    def apply(self, targets: Array, transposed: bool = False) -> Array:
        """Q·targets, or Qᵀ·targets, where Q is square."""
        columns, turn = targets.reshape(len(targets), -1), "T" if transposed else "N"
        result = lapack.dgemqrt(self._packed, self._blocks, columns, trans=turn)[0]
        return np.asarray(result.reshape(targets.shape))


def triangle(matrix: Array) -> Array:
    """The factor R of a QR decomposition, with min(rows, columns) rows."""
    return Householder(matrix).triangle


def solve_triangle(upper: Array, targets: Array, transposed: bool = False) -> Array:
    """R⁻¹·targets, or R⁻ᵀ·targets."""
    if targets.ndim == 1:
        return np.asarray(blas.dtrsv(upper, targets, trans=transposed))
    array, turned = _fortran(targets)
    if turned:
        return np.asarray(blas.dtrsm(1.0, upper, array, side=1, trans_a=not transposed).T)
    return np.asarray(blas.dtrsm(1.0, upper, array, trans_a=transposed))
