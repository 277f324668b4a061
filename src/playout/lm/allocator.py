"""How glibc's allocator treats freed memory while a model trains."""

import contextlib
import ctypes
import gc
import os
import platform
from collections.abc import Iterator

import numpy as np
import psutil


@contextlib.contextmanager
def keeping_memory() -> Iterator[None]:
    """Has glibc reuse freed memory, in huge pages. Touching fresh pages can be half of a step."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    # Each kernel that oneDNN keeps splits the free memory, and by default it keeps 1,024.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "64")
    libc, trim_above, most_mappings = ctypes.CDLL(None), -1, -4
    libc.mallopt(trim_above, -1)
    libc.mallopt(most_mappings, 0)
    with contextlib.suppress(MemoryError):
        # NumPy asks for huge pages, and the heap keeps the range. Untouched, it costs nothing.
        np.empty(min(2**33, psutil.virtual_memory().available // 2), np.uint8)
    try:
        yield
    finally:
        libc.mallopt(trim_above, 2**26)
        libc.mallopt(most_mappings, 2**16)
        release_memory()


def release_memory() -> None:
    """Between stages, as what one has freed may not suit the next."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
