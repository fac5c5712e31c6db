"""A tensor in pieces along its first axis, which fit the processor's cache."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

_PIECE_CELLS = 2**16
# Up to this many cells, pieces are kept. Beyond it they are made again whenever they are read.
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


class Pieces:
    """Yields each of the `cuts` with what `make` gives for it. All of them have `size` cells."""

    def __init__(self, cuts: list[slice], make: Callable[[slice], np.ndarray], size: int) -> None:
        self._cuts, self._make, self._size = cuts, make, size
        self._kept: dict[slice, np.ndarray] = {}

    @classmethod
    def whole(cls, tensor: np.ndarray) -> "Pieces":
        """Return a tensor as one piece."""
        return cls([WHOLE], lambda _: tensor, tensor.size)

    def _piece(self, cut: slice) -> np.ndarray:
        piece = self._kept[cut] if cut in self._kept else self._make(cut)
        if self._size <= _KEPT_CELLS or cut == WHOLE:
            self._kept[cut] = piece
        return piece

    def __iter__(self) -> Iterator[tuple[slice, np.ndarray]]:
        return ((cut, self._piece(cut)) for cut in self._cuts)

    def map(self, change: Callable[[slice, np.ndarray], np.ndarray], shrink: int = 1) -> "Pieces":
        """Return the pieces after a change, which makes them `shrink` times smaller."""
        return Pieces(self._cuts, lambda cut: change(cut, self._piece(cut)), self._size // shrink)

    def joined(self) -> np.ndarray:
        """Return the whole tensor."""
        pieces = [piece for _, piece in self]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
