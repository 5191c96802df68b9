"""Tune glibc's allocator. This affects the whole process, so only the command line does it."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """Make glibc reuse the memory of freed tensors, which avoids page faults on each new one."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_threshold, 2**28)
