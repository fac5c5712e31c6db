"""Saved results: the version that each carries, and writing that cannot spoil an earlier file."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1


def format_stamp() -> dict[str, Any]:
    """Return the attributes that name the format and the release."""
    return {"bayesfuse_format": FORMAT_VERSION, "bayesfuse_version": version("bayesfuse")}


def check_format(attrs: Mapping[Any, Any]) -> None:
    """Refuse what a later release saved in a format that this one does not know."""
    if attrs["bayesfuse_format"] > FORMAT_VERSION:
        raise ValueError(
            f"The result has format {attrs['bayesfuse_format']}, and this bayesfuse reads up to "
            f"{FORMAT_VERSION}. Upgrade bayesfuse."
        )


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a file to write, which takes the place of `path` only once it is complete."""
    target = Path(path)
    unfinished = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        yield unfinished
        unfinished.replace(target)
    finally:
        unfinished.unlink(missing_ok=True)
