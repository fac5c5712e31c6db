"""Saved results: the version that each carries, and writing that cannot spoil an earlier file."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from bayesfuse.data.modalities import Modalities

FORMAT_VERSION = 1
KIND = "bayesfuse_result"


def format_stamp() -> dict[str, Any]:
    """Return the attributes that name the format and the release."""
    return {"bayesfuse_format": FORMAT_VERSION, "bayesfuse_version": version("bayesfuse")}


def fusion_stamp(kind: str, data: Modalities, **settings: Any) -> dict[str, Any]:
    """Return the attributes that name a fusion result's format, kind, data and settings."""
    return format_stamp() | {
        KIND: kind,
        "bayesfuse_data": json.dumps(data.describe()),
        "bayesfuse_settings": json.dumps(settings, default=lambda number: number.item()),
    }


def facts_of(result: Any) -> dict[str, Any]:
    """Return what a fusion result knows of its data."""
    return json.loads(result.attrs["bayesfuse_data"])


def settings_of(result: Any) -> dict[str, Any]:
    """Return a result's settings."""
    return json.loads(result.attrs["bayesfuse_settings"])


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
    unfinished = target.with_name(f".{os.getpid()}.{target.name}")
    try:
        yield unfinished
        unfinished.replace(target)
    finally:
        unfinished.unlink(missing_ok=True)
