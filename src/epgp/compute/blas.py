"""Large products and factorisations, all through SciPy's BLAS and without copies."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from threading import Lock

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack
from threadpoolctl import ThreadpoolController

from epgp.arrays import Array

# The columns of a block of reflections.
_QR_BLOCK = 64
# Smaller operations do not repay waking the other threads.
_PARALLEL_FLOPS = 1e8
# If the calling thread loses that share of so many seconds, BLAS stays on one thread for that many
# times as long.
_LOST_SHARE, _WATCHED_SECONDS, _PATIENCE = 0.25, 0.08, 20
_spare_threads: ContextVar[int] = ContextVar("spare_threads", default=0)
_limit_lock = Lock()


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    """How many threads the user's settings allow BLAS."""
    if counts := [library["num_threads"] for library in _libraries().info()]:
        return int(max(counts))
    # threadpoolctl does not see every BLAS: Apple's Accelerate is one.
    setting = os.environ.get("OMP_NUM_THREADS", "")
    return int(setting) if setting.isdecimal() else os.cpu_count() or 1


def spare_threads() -> int:
    """The threads that `one_thread_pool` has taken from BLAS; none outside it."""
    return _spare_threads.get()


@contextmanager
def one_thread_pool() -> Iterator[None]:
    """Keep BLAS on one thread, except in the large operations of this module.

    Idle BLAS threads spin. On small matrices they cost far more than they give, the more so as
    the NumPy and SciPy wheels each bring a pool of their own.

    OpenBLAS has one limit for the process, and MKL has one for each thread. So that either is
    restored, only one thread at a time sets it; others work under the limit that they find.
    """
    threads = thread_count()  # This can take long, and Ctrl-C must not leave the lock held.
    if not _limit_lock.acquire(blocking=False):
        yield
        return
    token = _spare_threads.set(threads)
    try:
        with _libraries().limit(limits=1):
            yield
    finally:
        _spare_threads.reset(token)
        _limit_lock.release()


@dataclass
class _Contention:
    """Whether other work competes for the cores.

    BLAS threads spin while they wait for each other, so one that loses its core stalls them all.
    The calling thread gets less processor time than passes. It then works alone for a while.
    """

    seconds: float = 0.0
    lost: float = 0.0
    alone_until: float = 0.0

    @contextmanager
    def watched(self) -> Iterator[None]:
        start, busy = time.perf_counter(), time.thread_time()
        yield
        now = time.perf_counter()
        self.seconds += now - start
        self.lost += now - start - (time.thread_time() - busy)
        if self.seconds > _WATCHED_SECONDS:
            if self.lost > _LOST_SHARE * self.seconds:
                self.alone_until = now + _PATIENCE * min(self.seconds, 1.0)
            self.seconds = self.lost = 0.0


_contention = _Contention()


@contextmanager
def all_cores(flops: float) -> Iterator[None]:
    """Inside `one_thread_pool`, give the threads back for an operation that is large enough, unless
    the machine is busy."""
    threads = _spare_threads.get()
    if flops < _PARALLEL_FLOPS or threads < 2 or time.perf_counter() < _contention.alone_until:
        yield
        return
    with _libraries().limit(limits=threads), _contention.watched():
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
    with all_cores(2 * left.size * right.shape[1]):
        return np.asarray(gemm(1.0, a, b, trans_a=turn_a, trans_b=turn_b).T)


def gram(matrix: Array) -> Array:
    """The upper triangle of matrixᵀ·matrix; the lower one is zero."""
    if 0 in matrix.shape:
        return np.zeros((matrix.shape[1],) * 2, order="F")
    array, turned = _fortran(matrix)
    with all_cores(matrix.size * matrix.shape[1]):
        return np.asarray(blas.dsyrk(1.0, array, trans=not turned))


def add_gram(upper: Array, matrix: Array) -> Array:
    """upper + gram(matrix), written over `upper` if that is in Fortran order."""
    array, turned = _fortran(matrix)
    with all_cores(matrix.size * matrix.shape[1]):
        return np.asarray(blas.dsyrk(1.0, array, 1.0, upper, trans=not turned, overwrite_c=True))


class Householder:
    """A QR decomposition whose Q is kept as reflections."""

    def __init__(self, matrix: Array, overwrite: bool = False) -> None:
        size = min(matrix.shape)
        with all_cores(matrix.size * size):
            self._packed, self._blocks, _ = lapack.dgeqrt(min(_QR_BLOCK, size), matrix, overwrite)
        self.triangle: Array = np.asfortranarray(np.triu(self._packed[:size]))

    def apply(self, targets: Array, transposed: bool = False) -> Array:
        """Q·targets, or Qᵀ·targets, where Q is square."""
        columns, turn = targets.reshape(len(targets), -1), "T" if transposed else "N"
        with all_cores(2 * self._packed.size * columns.shape[1]):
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
    with all_cores(len(upper) * targets.size):
        if turned:
            return np.asarray(blas.dtrsm(1.0, upper, array, side=1, trans_a=not transposed).T)
        return np.asarray(blas.dtrsm(1.0, upper, array, trans_a=transposed))


def cholesky(matrix: Array) -> Array | None:
    """The upper factor, from the upper triangle, which may be overwritten; None on failure."""
    with all_cores(len(matrix) ** 3 / 3):
        factor, failed = lapack.dpotrf(matrix, overwrite_a=True)
    return None if failed else np.asarray(factor)


def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """The singular value decomposition, by divide and conquer or, where that does not converge, by
    the slower QR iteration."""
    try:
        return linalg.svd(matrix)
    except linalg.LinAlgError:
        return linalg.svd(matrix, lapack_driver="gesvd")
