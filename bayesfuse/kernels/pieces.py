"""A tensor in pieces along its first axis, which fit the processor's cache."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

_PIECE_CELLS = 2**17
_KEPT_CELLS = 2**22
_GOLDEN = (math.sqrt(5) - 1) / 2

WHOLE = slice(None)


def cuts_of(shape: Sequence[int]) -> list[slice]:
    """Return the stretches of the first axis that make up the pieces."""
    step = max(1, _PIECE_CELLS // math.prod(shape[1:]))
    if shape[0] <= 2 * step:
        return [WHOLE]
    return [slice(start, start + step) for start in range(0, shape[0], step)]


def evenly(entries: np.ndarray, cells_each: int, cells: int = _KEPT_CELLS) -> np.ndarray:
    """Return all `entries`, or enough to hold about so many `cells`, spread among them.

    The step is irrational, so it cannot keep time with any pattern in the entries.
    """
    count = max(2, cells // cells_each)
    if len(entries) <= count:
        return entries
    return entries[np.unique((np.arange(count) * _GOLDEN % 1 * len(entries)).astype(int))]


def largest_size(values: np.ndarray) -> float:
    """Return the largest absolute value that is not NaN, without a copy of the values."""
    return float(max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)))


def root_mean_square(values: np.ndarray) -> float:
    """Return the size of the observed values, however near to overflow their squares are."""
    largest = largest_size(values)
    total = count = 0
    for cut in cuts_of(values.shape):
        piece = np.divide(values[cut], largest, dtype=float, order="C").ravel()
        piece = piece if np.isfinite(piece.sum()) else piece[~np.isnan(piece)]
        total, count = total + np.einsum("i,i", piece, piece), count + len(piece)
    return largest * math.sqrt(total / count)


class Pieces:
    """Yields each of the `cuts` with what `make` gives for it, afresh whenever it is read."""

    def __init__(self, cuts: list[slice], make: Callable[[slice], np.ndarray]) -> None:
        self._cuts, self._make = cuts, make

    @classmethod
    def whole(cls, tensor: np.ndarray) -> "Pieces":
        """Return a tensor as one piece."""
        return cls([WHOLE], lambda _: tensor)

    def __iter__(self) -> Iterator[tuple[slice, np.ndarray]]:
        return ((cut, self._make(cut)) for cut in self._cuts)

    def map(self, change: Callable[[slice, np.ndarray], np.ndarray]) -> "Pieces":
        """Return the pieces after a change."""
        return Pieces(self._cuts, lambda cut: change(cut, self._make(cut)))

    def remembered(self) -> "Pieces":
        """Return the pieces for reading more than once. Only so many cells are kept."""
        kept: dict[slice, np.ndarray] = {}

        def make(cut: slice) -> np.ndarray:
            piece = kept[cut] if cut in kept else self._make(cut)
            if len(kept) * piece.size < _KEPT_CELLS:
                kept[cut] = piece
            return piece

        return Pieces(self._cuts, make)

    def joined(self) -> np.ndarray:
        """Return the whole tensor."""
        pieces = [piece for _, piece in self]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
