"""Tunes glibc's allocator, from which torch takes a CPU's tensors. Elsewhere this does nothing."""

import ctypes
import platform

_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
# From malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_FROM_HEAP = 32 * 2**20


def reuse_freed_memory() -> None:
    """Keeps what a pass frees for the next one.

    By default it goes back to the system, and each of its pages then faults and is zeroed again.
    """
    if _LIBC:
        _LIBC.mallopt(_M_MMAP_THRESHOLD, _LARGEST_FROM_HEAP)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def trim_heap() -> None:
    """Returns freed memory to the system, after loading or training has used much."""
    if _LIBC:
        _LIBC.malloc_trim(0)
