"""Tunes the C library's allocator, in processes that are wholly ours."""

import ctypes
import sys

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """A call's rows are copied several times on their way, each time into a block of megabytes.

    glibc gives such blocks back to the system at once, and to fault their pages in again takes
    longer than the copying.
    """
    if sys.platform == "linux":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it allows
        mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)
        mallopt(_M_TOP_PAD, 64 * 2**20)  # or a thread's heap, of this size, goes once it is empty
