"""Passes over the data: products of a large matrix with a few vectors, which are rows here.

BLAS first repacks the large matrix, which takes longer than so thin a product does. These loops
read it once, in tiles that stay in the processor's registers. Products are formed in the vectors'
precision, and their sums over more than a stretch in double precision.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numba import njit

_STRETCH, _ROWS_A_SUM = 2048, 256
_DOT_TILE, _SUM_TILE = 4, 8
# BLAS is as quick on fewer cells, or on shorter rows.
SMALL, _SHORT = 30_000, 96
# A thread's share of a pass has at least this many cells.
_LEAST_SHARE = 500_000

_helpers: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("helpers", default=None)


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Share this thread's large passes among several cores, which changes no digit of them."""
    with ThreadPoolExecutor(max(count - 1, 1)) as pool:
        token = _helpers.set((pool, count))
        try:
            yield
        finally:
            _helpers.reset(token)


def _in_shares(
    kernel: Any, matrix: np.ndarray, vectors: np.ndarray, axis: int, step: int
) -> np.ndarray:
    """Return a kernel's product, which runs along one axis of the matrix, in whole steps."""
    size, (pool, cores) = matrix.shape[axis], _helpers.get() or (None, 1)
    result, shares = np.zeros((len(vectors), size)), min(cores, matrix.size // _LEAST_SHARE)
    share = step * -(-size // (step * max(shares, 1)))
    own, *rest = ((matrix, vectors, k, min(k + share, size), result) for k in range(0, size, share))
    jobs = [pool.submit(kernel, *arguments) for arguments in rest] if pool else []
    kernel(*own)
    for job in jobs:
        job.result()
    return result


def _suits_blas(matrix: Any, vectors: np.ndarray) -> bool:
    if not isinstance(matrix, np.ndarray):
        return True
    is_minor = matrix.size < SMALL or matrix.shape[1] < _SHORT or len(vectors) < 2
    return is_minor and matrix.dtype == vectors.dtype


def dots(matrix: Any, vectors: np.ndarray) -> np.ndarray:
    """Return ``vectors @ matrix.T``, for a dense or a sparse matrix."""
    if _suits_blas(matrix, vectors):
        return np.ascontiguousarray(vectors @ matrix.T, float)
    return _in_shares(_dots, matrix, vectors, 0, _DOT_TILE)


def sums(matrix: Any, vectors: np.ndarray) -> np.ndarray:
    """Return ``vectors @ matrix``, for a dense or a sparse matrix."""
    if _suits_blas(matrix, vectors):
        return np.ascontiguousarray(vectors @ matrix, float)
    return _in_shares(_sums, matrix, vectors, 1, _STRETCH)


@njit(cache=True, inline="always")
def _four_rows(matrix: np.ndarray, first: int, stretch: slice) -> tuple[np.ndarray, ...]:
    """Return a stretch of four rows; the last row stands in for any beyond it."""
    last = len(matrix) - 1
    return (
        matrix[min(first, last), stretch],
        matrix[min(first + 1, last), stretch],
        matrix[min(first + 2, last), stretch],
        matrix[min(first + 3, last), stretch],
    )


@njit(cache=True, fastmath=True, nogil=True)
def _dots(
    matrix: np.ndarray, vectors: np.ndarray, begin: int, end: int, result: np.ndarray
) -> None:
    size, count, zero = matrix.shape[1], len(vectors), vectors.dtype.type(0)
    for start in range(0, size, _STRETCH):
        stretch = slice(start, start + _STRETCH)
        for i in range(begin, end, _DOT_TILE):
            x0, x1, x2, x3 = _four_rows(matrix, i, stretch)
            for d in range(0, count, _DOT_TILE):
                v0, v1, v2, v3 = _four_rows(vectors, d, stretch)
                a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = e0 = e1 = e2 = e3 = zero
                for t in range(len(x0)):
                    p, q, r, s, w, x, y, z = x0[t], x1[t], x2[t], x3[t], v0[t], v1[t], v2[t], v3[t]
                    a0, a1, a2, a3 = a0 + w * p, a1 + w * q, a2 + w * r, a3 + w * s
                    b0, b1, b2, b3 = b0 + x * p, b1 + x * q, b2 + x * r, b3 + x * s
                    c0, c1, c2, c3 = c0 + y * p, c1 + y * q, c2 + y * r, c3 + y * s
                    e0, e1, e2, e3 = e0 + z * p, e1 + z * q, e2 + z * r, e3 + z * s
                tile = ((a0, a1, a2, a3), (b0, b1, b2, b3), (c0, c1, c2, c3), (e0, e1, e2, e3))
                for m in range(min(_DOT_TILE, count - d)):
                    for n in range(min(_DOT_TILE, end - i)):
                        result[d + m, i + n] += tile[m][n]


@njit(cache=True, fastmath=True, inline="always")
def _mix(weights: tuple[float, ...], values: tuple[float, ...]) -> float:
    (a, b, c, d), (w, x, y, z) = weights, values
    return a * w + b * x + c * y + d * z


@njit(cache=True, inline="always")
def _four(row: np.ndarray, first: int) -> tuple[float, ...]:
    return row[first], row[first + 1], row[first + 2], row[first + 3]


@njit(cache=True, fastmath=True, nogil=True)
def _sums(
    matrix: np.ndarray, vectors: np.ndarray, begin: int, end: int, result: np.ndarray
) -> None:
    (rows, size), count = matrix.shape, len(vectors)
    weights = np.zeros((count + 1, rows + _SUM_TILE), vectors.dtype)
    for d in range(count):
        for i in range(rows):
            weights[d, i] = vectors[d, i]
    # The odd length keeps these rows out of each other's places in the cache.
    totals = np.empty((count + 1, min(size, _STRETCH) + 16), vectors.dtype)
    for first in range(0, rows, _ROWS_A_SUM):
        for start in range(begin, end, _STRETCH):
            stretch, length = slice(start, start + _STRETCH), min(_STRETCH, size - start)
            totals.fill(0)
            for i in range(first, min(first + _ROWS_A_SUM, rows), _SUM_TILE):
                x0, x1, x2, x3 = _four_rows(matrix, i, stretch)
                y0, y1, y2, y3 = _four_rows(matrix, i + 4, stretch)
                for d in range(0, count, 2):
                    p, q = _four(weights[d], i), _four(weights[d], i + 4)
                    r, s = _four(weights[d + 1], i), _four(weights[d + 1], i + 4)
                    upper, lower = totals[d], totals[d + 1]
                    for t in range(length):
                        x, y = (x0[t], x1[t], x2[t], x3[t]), (y0[t], y1[t], y2[t], y3[t])
                        upper[t] += _mix(p, x) + _mix(q, y)
                        lower[t] += _mix(r, x) + _mix(s, y)
            for d in range(count):
                source, target = totals[d], result[d, stretch]
                for t in range(length):
                    target[t] += source[t]
