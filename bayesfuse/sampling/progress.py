"""Signs of life during work that has no steps to count."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from rich.console import Console


def busy(task: str, shown: bool) -> AbstractContextManager[Any]:
    """Show a spinner, which vanishes at the end, in a terminal or a notebook."""
    return Console().status(f"{task} (the first run also compiles)") if shown else nullcontext()
