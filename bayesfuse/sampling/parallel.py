"""Independent pieces of work on several cores."""

from collections.abc import Callable, Sequence

import joblib
from threadpoolctl import threadpool_limits

from bayesfuse.sampling.progress import counted


def in_parallel[T, R](
    work: Callable[[T], R],
    items: Sequence[T],
    cores: int | None,
    message: str,
    shown: bool,
    shared: bool = False,
) -> list[R]:
    """Return `work` of each item, which must carry its own seed.

    Threads serve because the kernels release the interpreter. `joblib.parallel_config` can name
    another backend, unless the work writes to `shared` arrays.
    """
    jobs = min(cores or joblib.cpu_count(), max(len(items), 1))
    with threadpool_limits(1):
        pool = joblib.Parallel(
            jobs, prefer="threads", require="sharedmem" if shared else None, return_as="generator"
        )
        return list(counted(pool(map(joblib.delayed(work), items)), len(items), message, shown))
