"""The machine's cores, and sharing compiled work between them."""

import functools
import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from playout.errors import PlayoutError

SHARING_PAYS = 300_000  # simple operations, against the cost of waking a thread


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def require_memory(size: float, what: str, remedy: str, limit: int | None = None) -> None:
    """Refuses before allocating, where the system would kill the process after."""
    limit = limit or (
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if os.name == "posix" else 2**35
    )
    if size > limit:
        raise PlayoutError(
            f"{what} would take {size / 2**30:,.0f} GB, past the limit of this machine's "
            f"{limit / 2**30:.0f} GB. Lower the {remedy}."
        )


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(cores())


def in_threads(kernel: Callable[..., Any], count: int, work: float, *arguments: Any) -> list[Any]:
    """Calls `kernel(start, stop, *arguments)`, which frees the GIL, over shares of range(count)."""
    shares = int(min(count, work // SHARING_PAYS))
    if shares < 2 or (shares := min(shares, cores())) < 2:
        return [kernel(0, count, *arguments)]
    first, *rest = itertools.pairwise(count * i // shares for i in range(shares + 1))
    others = [_pool(os.getpid()).submit(kernel, *share, *arguments) for share in rest]
    return [kernel(*first, *arguments), *(other.result() for other in others)]
