"""Signs of life during work that has no steps to count."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from rich.console import Console
from rich.progress import track


def busy(task: str, shown: bool) -> AbstractContextManager[Any]:
    """Show a spinner, which vanishes at the end, in a terminal or a notebook."""
    return Console().status(f"{task} (the first run also compiles)") if shown else nullcontext()


def counted[T](items: Iterable[T], total: int, message: str, shown: bool) -> Iterable[T]:
    """Pass items through, behind a progress bar that leaves no trace."""
    console = Console(stderr=True)
    is_seen = shown and (console.is_terminal or console.is_jupyter)
    return track(items, message, total, console=console, transient=True, disable=not is_seen)
