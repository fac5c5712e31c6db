"""What every benchmark reports: two costs, and whether our answer is as good as the peer's."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

CORES = 2
QUIET = {"random_seed": 0, "progressbar": False}


class Race(NamedTuple):
    """Costs are in seconds. `as_good` is None where the two answers cannot be compared."""

    task: str
    peer: str
    ours: float
    theirs: float
    quality: str
    as_good: bool | None

    def __str__(self) -> str:
        verdict = {True: "as good", False: "WORSE", None: "not compared"}[self.as_good]
        return (
            f"{self.theirs / self.ours:7.1f} x  {self.task}; {self.peer}\n"
            f"{'':11}{self.ours:.3g} s against {self.theirs:.3g} s; {verdict}: {self.quality}"
        )


def timed(call: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(*arguments, **options), time.perf_counter() - start


def quickest(count: int, call: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Return the quickest of several calls, which leaves out compiling and starting workers."""
    return min((timed(call, *arguments) for _ in range(count)), key=lambda pair: pair[1])


def by_error(ours: float, theirs: float, what: str, slack: float = 1.02) -> tuple[str, bool]:
    return f"{what} {ours:.4g} against {theirs:.4g}", bool(ours <= slack * theirs)
