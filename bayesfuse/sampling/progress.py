"""Signs of life during long work."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from rich.console import Console
from rich.progress import Progress, track


def busy(task: str, shown: bool) -> AbstractContextManager[Any]:
    """Show a spinner, which vanishes at the end, in a terminal or a notebook."""
    return Console().status(f"{task} (the first run also compiles)") if shown else nullcontext()


def counted[T](items: Iterable[T], total: int, message: str, shown: bool) -> Iterable[T]:
    """Pass items through, behind a progress bar that leaves no trace."""
    console = Console(stderr=True)
    is_seen = shown and (console.is_terminal or console.is_jupyter)
    return track(items, message, total, console=console, transient=True, disable=not is_seen)


@contextmanager
def chain_bars(chains: int, shown: bool, theme: Any) -> Iterator[Callable[[Iterable[float]], None]]:
    """Show a bar for each chain, and yield the function to tell what share each has done."""
    with Progress(console=Console(theme=theme), disable=not shown, auto_refresh=False) as bars:
        tasks = [bars.add_task(f"Chain {index}", total=1.0) for index in range(chains)]

        def show(shares: Iterable[float]) -> None:
            for index, share in enumerate(shares):
                stage = "" if share else ": starting"
                bars.update(tasks[index], completed=share, description=f"Chain {index}{stage}")
            bars.refresh()

        yield show
