"""Conditionals, moves and warm starts on plain arrays: no PyMC and no xarray."""

from contextlib import suppress
from pathlib import Path


def _drop_stale_caches() -> None:
    """Numba checks only a function's own file, so it misses a change in one that it calls."""
    folder = Path(__file__).parent
    edited = max(source.stat().st_mtime for source in folder.glob("*.py"))
    for cache in folder.glob("__pycache__/*.nb[ic]"):
        with suppress(OSError):
            if cache.stat().st_mtime < edited:
                cache.unlink()


_drop_stale_caches()
