"""Tune the memory allocator. Only the command does so: a library must not change its host's."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel, to fault it in again later."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_threshold, 2**28)
